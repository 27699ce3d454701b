#include "hlir/ops.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "absl/strings/str_join.h"
#include "hlir/fitting_ops.h"
#include "hlir/size_requirements.h"

namespace cinn_like {
namespace {

op::View WholeView(const Shape& shape) {
  op::View view{.starts = std::vector<Expr>(shape.size())};
  for (size_t i = 0; i < shape.size(); ++i) view.axes.push_back({shape[i], static_cast<int>(i), 1});
  return view;
}

// Distinct and ascending; nothing after an error.
std::optional<std::vector<int>> NormalizeAxes(Value x, const std::vector<int64_t>& axes) {
  std::vector<int> normal;
  for (int64_t axis : axes) {
    const std::optional<int> found = NormalizeAxis(x, axis, x.rank());
    if (!found) return std::nullopt;
    normal.push_back(*found);
  }
  std::sort(normal.begin(), normal.end());
  if (std::adjacent_find(normal.begin(), normal.end()) == normal.end()) return normal;
  x.builder().Fail(BadInput("axes [", absl::StrJoin(axes, ", "), "] name an axis twice"));
  return std::nullopt;
}

Value Widen(Value x) { return IsNarrowFloat(x.dtype()) ? Cast(x, kF32) : x; }
Value Narrow(Value x, DType type) { return x.dtype() == type ? x : Cast(x, type); }

Value RequireFloat(Value x, absl::string_view op) {
  if (IsFloat(x.dtype())) return x;
  return x.builder().Fail(BadInput(op, ": does not apply to ", Name(x.dtype())));
}

// x over its root mean square, times `scale`, in the wide type.
Value Normalize(Value x, const std::vector<int64_t>& axes, double epsilon,
                std::optional<Value> scale) {
  const Value y = x * Reciprocal(Sqrt(ReduceMean(x * x, axes, kKeepDims) + epsilon));
  return scale ? y * Widen(*scale) : y;
}

}  // namespace

Value Map(ScalarOp op, std::vector<Value> operands) {
  Builder& builder = operands.front().builder();
  Shape shape;
  for (Value operand : operands) {
    absl::StatusOr<Shape> joint = BroadcastShapes(builder, shape, operand.shape());
    if (!joint.ok()) return builder.Fail(Within(Info(op).name, joint.status()));
    shape = *std::move(joint);
  }
  for (Value& operand : operands) operand = BroadcastTo(operand, shape);
  return builder.Add(op::Map{op}, operands);
}

Value Cast(Value x, DType to) {
  if (x.dtype() == to && !IsNarrowFloat(to)) return x;
  return x.builder().Add(op::Map{ScalarOp::kCast, to}, {x});
}

Value Repeated(Value x, int axis, Expr count) {
  if (count == 1 || axis >= x.rank()) return x;
  Shape shape = x.shape();
  Shape copies = shape;
  copies.insert(copies.begin() + axis + 1, 1);
  x = Reshape(x, copies);
  copies[axis + 1] = count;
  shape[axis] = shape[axis] * count;
  return Reshape(BroadcastTo(x, copies), shape);
}

Value SaturatingCast(Value x, DType to) {
  x = x.dtype() == kF64 ? x : Converted(x, kF32);
  const double greatest = Scalar::Greatest(to).ToDouble();
  return Cast(Clamp(x, ScalarLike(x, -greatest), ScalarLike(x, greatest)), to);
}

Value ScalarLike(Value x, double value) { return x.builder().Constant(x.dtype(), value); }

std::optional<int> NormalizeAxis(Value x, int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return static_cast<int>(axis < 0 ? axis + rank : axis);
  x.builder().Fail(BadInput("axis ", axis, " is out of range for ", x.type().ToString()));
  return std::nullopt;
}

Value Reshape(Value x, Shape shape) {
  if (shape == x.shape()) return x;
  x = FittedForReshape(x, shape);
  return x.builder().Add(op::Reshape{std::move(shape)}, {x});
}

Value Transpose(Value x, const std::vector<int64_t>& permutation) {
  if (!NormalizeAxes(x, permutation) || permutation.size() != x.rank()) {
    return x.builder().Fail(BadInput("[", absl::StrJoin(permutation, ", "),
                                     "] does not permute the axes of ", x.type().ToString()));
  }
  const op::View whole = WholeView(x.shape());
  op::View view = whole;
  for (int i = 0; i < x.rank(); ++i)
    view.axes[i] = whole.axes[(permutation[i] + x.rank()) % x.rank()];
  return view == whole ? x : x.builder().Add(std::move(view), {x});
}

absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  Shape joint = a.size() >= b.size() ? a : b;
  const Shape& other = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < other.size(); ++i) {
    Expr& extent = joint[joint.size() - other.size() + i];
    if (extent == 1) extent = other[i];
    if (other[i] != 1 && other[i] != extent) {
      return BadInput("shapes ", ToString(a), " and ", ToString(b), " do not broadcast");
    }
  }
  return joint;
}

Value BroadcastTo(Value x, const Shape& shape) {
  x = FittedForBroadcast(x, shape);
  const Shape from = x.shape();
  if (from == shape) return x;
  if (BroadcastShapes(from, shape).value_or(from) != shape) {
    return x.builder().Fail(BadInput("cannot broadcast ", ToString(from), " to ", ToString(shape)));
  }
  op::View view{.starts = std::vector<Expr>(from.size())};
  int source = static_cast<int>(from.size()) - static_cast<int>(shape.size());
  for (Expr extent : shape) {
    const bool kept = source >= 0 && from[source] == extent;
    view.axes.push_back(kept ? op::View::Axis{extent, source, 1} : op::View::Axis{extent});
    ++source;
  }
  return x.builder().Add(std::move(view), {x});
}

Value Slice(Value x, int64_t axis, Expr start, Expr count, int64_t step) {
  const std::optional<int> sliced = NormalizeAxis(x, axis, x.rank());
  if (!sliced) return x;
  if (step == 0) return x.builder().Fail(BadInput("slice: the step is 0"));
  op::View view = WholeView(x.shape());
  view.axes[*sliced] = {count, *sliced, count == 0 || count == 1 ? 1 : step};
  view.starts[*sliced] = start;
  return view == WholeView(x.shape()) ? x : x.builder().Add(std::move(view), {x});
}

Value Concat(const std::vector<Value>& parts, int64_t axis) {
  const Value first = parts.front();
  const std::optional<int> joined = NormalizeAxis(first, axis, first.rank());
  if (!joined || parts.size() == 1) return first;
  std::vector<Value> fitted = parts;
  for (int other = 0; other < first.rank(); ++other) {
    if (other == *joined) continue;
    Expr extent = first.shape()[other];
    for (Value part : parts) {
      if (part.rank() == first.rank()) extent = SimplerExtent(extent, part.shape()[other]);
    }
    for (Value& part : fitted) part = Fitted(part, other, extent);
  }
  return first.builder().Add(op::Concat{*joined}, fitted);
}

Value Pad(Value x, int64_t axis, Expr before, Expr after, Value fill) {
  const std::optional<int> padded = NormalizeAxis(x, axis, x.rank());
  if (!padded) return x;
  Shape shape = x.shape();
  const Expr kept = shape[*padded] + Min(before, 0) + Min(after, 0);
  if (ProvablyLess(kept, 0)) {
    return x.builder().Fail(
        BadInput("pad: removes more than axis ", axis, " of ", x.type().ToString()));
  }
  const auto border = [&](Expr width) {
    shape[*padded] = width;
    return BroadcastTo(Reshape(fill, {}), shape);
  };
  std::vector<Value> parts;
  if (Max(before, 0) != 0) parts.push_back(border(Max(before, 0)));
  parts.push_back(Slice(x, axis, -Min(before, 0), kept));
  if (Max(after, 0) != 0) parts.push_back(border(Max(after, 0)));
  return Concat(parts, axis);
}

Value Gather(Value data, Value indices, int64_t axis) {
  const std::optional<int> indexed = NormalizeAxis(data, axis, data.rank());
  if (!indexed) return data;
  const op::View whole = WholeView(indices.shape());
  op::View spread{.starts = whole.starts};
  op::Gather gather;
  for (int i = 0; i < data.rank(); ++i) {
    if (i == *indexed) {
      gather.follows.push_back(op::Gather::kIndexed);
      spread.axes.insert(spread.axes.end(), whole.axes.begin(), whole.axes.end());
    } else {
      gather.follows.push_back(static_cast<int>(spread.axes.size()));
      spread.axes.push_back({data.shape()[i]});
    }
  }
  Builder& builder = data.builder();
  if (spread != whole) indices = builder.Add(std::move(spread), {indices});
  return builder.Add(std::move(gather), {data, indices});
}

Value GatherElements(Value data, Value indices, int64_t axis) {
  const std::optional<int> indexed = NormalizeAxis(data, axis, data.rank());
  if (!indexed) return data;
  if (indices.rank() != data.rank()) {
    return data.builder().Fail(BadInput("gather: ranks differ: ", data.type().ToString(), " and ",
                                        indices.type().ToString()));
  }
  op::Gather gather;
  for (int i = 0; i < data.rank(); ++i)
    gather.follows.push_back(i == *indexed ? op::Gather::kIndexed : i);
  return data.builder().Add(std::move(gather), {data, indices});
}

Value Reduce(Combiner combiner, Value x, const std::vector<int64_t>& axes, KeepDims keep) {
  const std::optional<std::vector<int>> reduced = NormalizeAxes(x, axes);
  if (!reduced) return x;
  const Value result = x.builder().Add(op::Reduce{combiner, *reduced}, {x});
  if (!keep) return result;
  Shape shape = x.shape();
  for (int axis : *reduced) shape[axis] = 1;
  return Reshape(result, shape);
}

Value MatMul(Value a, Value b, op::Dot dot) {
  Builder& builder = a.builder();
  const absl::Status mismatch =
      BadInput("cannot multiply ", a.type().ToString(), " by ", b.type().ToString());
  if (a.rank() == 0 || b.rank() == 0) return builder.Fail(mismatch);
  const int depth_axis = std::max(b.rank() - 2, 0);
  const Expr depth = SimplerExtent(a.shape().back(), b.shape()[depth_axis]);
  a = Fitted(a, a.rank() - 1, depth);
  b = Fitted(b, depth_axis, depth);
  if (!builder.status().ok()) return a;
  const Shape left = a.rank() == 1 ? Shape{1, a.shape()[0]} : a.shape();
  const Shape right = b.rank() == 1 ? Shape{b.shape()[0], 1} : b.shape();
  absl::StatusOr<Shape> batch =
      BroadcastShapes(builder, {left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  if (!batch.ok()) return builder.Fail(mismatch);
  const auto batched = [&](Value x, const Shape& shape) {
    Shape full = *batch;
    full.insert(full.end(), shape.end() - 2, shape.end());
    return BroadcastTo(Reshape(x, shape), full);
  };
  const Value product = builder.Add(dot, {batched(a, left), batched(b, right)});
  if (a.rank() > 1) batch->push_back(left[left.size() - 2]);
  if (b.rank() > 1) batch->push_back(right.back());
  return Reshape(product, *batch);
}

Value ReduceMean(Value x, const std::vector<int64_t>& axes, KeepDims keep) {
  const std::optional<std::vector<int>> reduced = NormalizeAxes(x, axes);
  if (!reduced) return x;
  Expr count = 1;
  for (int axis : *reduced) count = count * x.shape()[axis];
  // Neither the sum nor the count of small integers fits their own type.
  const Value wide = IsInteger(x.dtype()) ? Cast(x, IsSigned(x.dtype()) ? kI64 : kU64) : Widen(x);
  const Value sum = ReduceSum(wide, axes, keep);
  return Narrow(sum / Cast(x.builder().Extent(count), sum.dtype()), x.dtype());
}

Value Softmax(Value x, int64_t axis) {
  const Value wide = Widen(RequireFloat(x, "softmax"));
  const Value weights = Exp(wide - ReduceMax(wide, {axis}, kKeepDims));
  return Narrow(weights / ReduceSum(weights, {axis}, kKeepDims), x.dtype());
}

Value LogSoftmax(Value x, int64_t axis) {
  const Value wide = Widen(RequireFloat(x, "log_softmax"));
  const Value shifted = wide - ReduceMax(wide, {axis}, kKeepDims);
  return Narrow(shifted - Log(ReduceSum(Exp(shifted), {axis}, kKeepDims)), x.dtype());
}

Value LayerNorm(Value x, const std::vector<int64_t>& axes, double epsilon,
                std::optional<Value> scale, std::optional<Value> bias) {
  const Value wide = Widen(RequireFloat(x, "layer_norm"));
  const Value y = Normalize(wide - ReduceMean(wide, axes, kKeepDims), axes, epsilon, scale);
  return Narrow(bias ? y + Widen(*bias) : y, x.dtype());
}

Value RmsNorm(Value x, const std::vector<int64_t>& axes, double epsilon,
              std::optional<Value> scale) {
  return Narrow(Normalize(Widen(RequireFloat(x, "rms_norm")), axes, epsilon, scale), x.dtype());
}

Value Gelu(Value x) {
  const Value wide = Widen(RequireFloat(x, "gelu"));
  const Value erf = Map(ScalarOp::kErf, {wide * (std::numbers::sqrt2 / 2)});
  return Narrow(wide * 0.5 * (erf + 1), x.dtype());
}

Value GeluTanh(Value x) {
  const Value wide = Widen(RequireFloat(x, "gelu_tanh"));
  const Value cubic = wide + wide * 0.044715 * wide * wide;
  const Value tanh = Tanh(cubic * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi));
  return Narrow(wide * 0.5 * (tanh + 1), x.dtype());
}

Value RoundedInBlocks(Value x, int64_t block) {
  Shape shape = x.shape();
  const Expr length = shape.back();
  const Value padded = Pad(x, -1, 0, CeilDiv(length, block) * block - length, ScalarLike(x, 0));
  shape.back() = CeilDiv(length, block);
  shape.emplace_back(block);
  const Value blocks = Reshape(padded, shape);
  // The reciprocal of a smaller one would overflow.
  const Value most = Max(ReduceMax(Abs(blocks), {-1}, kKeepDims), ScalarLike(x, 0x1p-120));
  const Value inverse = ScalarLike(x, 127) / most;
  const Value steps = Cast(Map(ScalarOp::kRound, {blocks * inverse}), kI8);
  return Slice(Reshape(Cast(steps, x.dtype()) * (most / 127), padded.shape()), -1, 0, length);
}

}  // namespace cinn_like
