// ONNX ops whose results come from attributes and shapes, not from the elements of the model's
// inputs.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "hlir/ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

Values BuildConstant(OnnxCall& call) {
  Builder& b = call.builder();
  if (auto tensor = call.Attribute<Tensor>("value")) return {b.Constant(*tensor)};
  if (auto real = call.Attribute<double>("value_float")) return {b.Constant(kF32, *real)};
  if (auto integer = call.Attribute<int64_t>("value_int")) return {b.Extent(*integer)};
  if (auto ints = call.Attribute<Ints>("value_ints"))
    return {ExtentList(b, {ints->begin(), ints->end()})};
  if (auto reals = call.Attribute<std::vector<double>>("value_floats")) {
    return {b.Constant(Tensor::FromDoubles(kF32, {std::ssize(*reals)}, *reals))};
  }
  call.RejectUnreadAttributes();
  return call.Fail("has no value");
}

Values BuildConstantOfShape(OnnxCall& call) {
  const Shape shape = call.Require(call.Extents(0, Sign::kNotNegative), "a shape");
  const Tensor value = call.Attribute<Tensor>("value").value_or(Tensor(kF32, {}));
  if (value.size() != 1) return call.Fail("its value is ", value.TypeString(), ", not one element");
  return {BroadcastTo(call.builder().Constant(value.Reshaped({})), shape)};
}

// How many steps of `delta` from `start` stay short of `limit`. It may be too many for a tensor.
double CountSteps(Scalar start, Scalar limit, Scalar delta) {
  if (IsFloat(start.type())) {
    return std::ceil((limit.ToDouble() - start.ToDouble()) / delta.ToDouble());
  }
  // In unsigned arithmetic, where the distance between any two int64s fits.
  const bool up = delta.ToInt() > 0;
  if (up ? limit.ToInt() <= start.ToInt() : limit.ToInt() >= start.ToInt()) return 0;
  const uint64_t distance = static_cast<uint64_t>(limit.ToInt()) - start.ToInt();
  const uint64_t step = delta.ToInt();
  const uint64_t count = ((up ? distance : -distance) - 1) / (up ? step : -step) + 1;
  return static_cast<double>(count);
}

// For whole numbers that depend on open dimensions, or on what a run computes.
Values BuildOpenRange(OnnxCall& call) {
  const Expr start = call.Extent(0);
  const Expr limit = call.Extent(1);
  const Expr delta = call.Extent(2);
  const bool down = ProvablyLess(delta, 0);
  if (delta == 0 || (!down && !ProvablyAtMost(0, delta))) {
    return call.Fail("its delta is ", delta.ToString());
  }
  const Expr count = Max(down ? CeilDiv(start - limit, -delta) : CeilDiv(limit - start, delta), 0);
  Builder& b = call.builder();
  const Value values =
      delta == 1 ? b.Iota(count, start) : b.Iota(count) * b.Extent(delta) + b.Extent(start);
  return {Cast(values, call.Input(0).dtype())};
}

// For any numbers at all. A kernel counts the steps.
Values BuildComputedRange(OnnxCall& call) {
  const auto number = [&](int index) { return Widened(Reshape(call.Input(index), {})); };
  const Value start = number(0), limit = number(1), delta = number(2);
  const Value distance = IsFloat(start.dtype()) ? Cast(limit, kF64) - Cast(start, kF64)
                                                : Cast(Cast(limit, kI64) - Cast(start, kI64), kF64);
  const Value steps = Map(ScalarOp::kCeil, {distance / Cast(delta, kF64)});
  const Expr count = call.context().computed.Count(Cast(Relu(steps), kI64), AnyCount());
  const Value values = Cast(call.builder().Iota(count), start.dtype()) * delta + start;
  return {Converted(values, call.Input(0).dtype())};
}

Values BuildRange(OnnxCall& call) {
  call.Ignore("stash_type");  // 16-bit floats are always computed in float32.
  const DType dtype = call.Input(0).dtype();
  if (!call.IsKnown(0) || !call.IsKnown(1) || !call.IsKnown(2)) {
    const auto is_size = [&](int index) {
      return call.context().known.ExtentsOf(call.Input(index).id()).ok();
    };
    const bool are_whole = is_size(0) && (is_size(1) || (IsInteger(dtype) && call.Extent(0) == 0));
    return are_whole && is_size(2) ? BuildOpenRange(call) : BuildComputedRange(call);
  }
  std::array<Scalar, 3> scalars;
  for (int i = 0; i < scalars.size(); ++i) {
    const Tensor tensor = call.Require(call.KnownInput(i), "a start, a limit and a delta");
    if (tensor.size() != 1 || tensor.dtype() != dtype) {
      return call.Fail("input ", i, " is ", tensor.TypeString(), ", not one ", Name(dtype));
    }
    scalars[i] = tensor.Get(0);
  }
  const auto [start, limit, delta] = scalars;
  if (delta.ToDouble() == 0) return call.Fail("its delta is 0");
  const double steps = CountSteps(start, limit, delta);
  if (!(steps <= kMaxElements)) return call.Fail("has ", steps, " elements");
  const auto count = static_cast<int64_t>(std::max(steps, 0.0));

  Builder& b = call.builder();
  if (IsInteger(dtype) && delta.ToInt() == 1) return {Cast(b.Iota(count, start.ToInt()), dtype)};
  const DType wide = ComputeType(dtype);
  const auto constant = [&](Scalar x) { return b.Constant(Tensor::FromScalar(x.CastTo(wide))); };
  const Value offsets = Map(ScalarOp::kMul, {Cast(b.Iota(count), wide), constant(delta)});
  return {Cast(offsets + constant(start), dtype)};
}

Values BuildShape(OnnxCall& call) {
  const Shape whole = call.Input(0).shape();
  const int64_t rank = std::ssize(whole);
  const auto position = [&](int64_t axis) {
    return whole.begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto first = position(call.Int("start", 0));
  const Shape shape(first, std::max(first, position(call.Int("end", rank))));
  return {ExtentList(call.builder(), shape)};
}

Values BuildSize(OnnxCall& call) {
  return {call.builder().Extent(call.Input(0).type().elements())};
}

Values BuildEyeLike(OnnxCall& call) {
  Builder& b = call.builder();
  const Type like = call.Input(0).type();
  if (like.rank() != 2) return call.Fail(like.ToString(), " is not a matrix");
  const int64_t offset = std::clamp(call.Int("k", 0), -kMaxElements, kMaxElements);
  const Value diagonal = Along(b.Iota(like.shape[0], offset), 0, 2);
  return {
      Cast(Equal(diagonal, b.Iota(like.shape[1])), call.ElementType("dtype").value_or(like.dtype))};
}

// Term k is a coefficient times the cosine of k turns over the window.
Values CosineSum(OnnxCall& call, const std::vector<double>& coefficients) {
  Builder& b = call.builder();
  const Expr size = call.Extent(0, Sign::kNotNegative);
  const Expr period = call.Flag("periodic", true) ? size : size - 1;
  const Value turns = Cast(b.Iota(size), kF64) / Cast(b.Extent(period), kF64);
  Value sum = ScalarLike(turns, coefficients[0]);
  for (int k = 1; k < coefficients.size(); ++k) {
    sum = sum + Map(ScalarOp::kCos, {turns * (2 * std::numbers::pi * k)}) * coefficients[k];
  }
  return {Cast(sum, call.ElementType("output_datatype").value_or(kF32))};
}

Values BuildBlackmanWindow(OnnxCall& call) { return CosineSum(call, {0.42, -0.5, 0.08}); }

Values BuildHammingWindow(OnnxCall& call) {
  if (call.opset() < 29) return CosineSum(call, {25.0 / 46, -21.0 / 46});
  return CosineSum(call, {call.Float("alpha", 0.54F), -call.Float("beta", 0.46F)});
}

Values BuildHannWindow(OnnxCall& call) { return CosineSum(call, {0.5, -0.5}); }

constexpr auto kSourceOps = std::to_array<OnnxOp>({
    {"BlackmanWindow", 1, BuildBlackmanWindow},
    {"Constant", 0, BuildConstant},
    {"ConstantOfShape", 1, BuildConstantOfShape},
    {"EyeLike", 1, BuildEyeLike},
    {"HammingWindow", 1, BuildHammingWindow},
    {"HannWindow", 1, BuildHannWindow},
    {"Range", 3, BuildRange},
    {"Shape", 1, BuildShape},
    {"Size", 1, BuildSize},
});

}  // namespace

absl::Span<const OnnxOp> OnnxSourceOps() { return kSourceOps; }

}  // namespace cinn_like
