#include "hlir/readers/onnx/ops.h"

#include <algorithm>
#include <numeric>

namespace cinn_like {

absl::Span<const OnnxOp> AllOnnxOps() {
  static const std::vector<OnnxOp> kAll = [] {
    std::vector<OnnxOp> all;
    for (absl::Span<const OnnxOp> family : {OnnxActivationOps(),
                                            OnnxAttentionOps(),
                                            OnnxControlOps(),
                                            OnnxDetectionOps(),
                                            OnnxElementwiseOps(),
                                            OnnxIndexOps(),
                                            OnnxLossOps(),
                                            OnnxNormOps(),
                                            OnnxProductOps(),
                                            OnnxQuantizeOps(),
                                            OnnxRandomOps(),
                                            OnnxRecurrentOps(),
                                            OnnxReductionOps(),
                                            OnnxResizeOps(),
                                            OnnxRuntimeAttentionOps(),
                                            OnnxRuntimeFusedOps(),
                                            OnnxRuntimeQuantizedOps(),
                                            OnnxSamplingOps(),
                                            OnnxSelectionOps(),
                                            OnnxSequenceOps(),
                                            OnnxShapeOps(),
                                            OnnxSignalOps(),
                                            OnnxSliceOps(),
                                            OnnxSourceOps(),
                                            OnnxWindowOps()}) {
      all.insert(all.end(), family.begin(), family.end());
    }
    std::ranges::sort(all, {}, &OnnxOp::type);
    return all;
  }();
  return kAll;
}

const OnnxOp* FindOnnxOp(absl::string_view type) {
  const absl::Span<const OnnxOp> all = AllOnnxOps();
  const OnnxOp* found = std::ranges::lower_bound(all, type, {}, &OnnxOp::type);
  return found != all.end() && found->type == type ? found : nullptr;
}

Ints FirstAxes(size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Ints AxesFrom(Value x, int64_t first) {
  const Ints all = FirstAxes(x.rank());
  return {all.begin() + NormalizeAxis(x, first, x.rank()).value_or(0), all.end()};
}

std::vector<bool> MarkAxes(OnnxCall& call, const Ints& axes, int rank) {
  std::vector<bool> marked(rank);
  for (int64_t axis : axes) {
    const std::optional<int> found = NormalizeAxis(call.Input(0), axis, rank);
    if (!found) break;
    if (marked[*found]) call.Fail("names axis ", *found, " twice");
    marked[*found] = true;
  }
  return marked;
}

Value Along(Value vector, int axis, int rank) {
  Shape shape(std::max(rank - axis, 1), 1);
  shape[0] = vector.type().elements();
  return Reshape(vector, shape);
}

Value Unsqueezed(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + std::min(axis, x.rank()), 1);
  return Reshape(x, shape);
}

Value SwapLastAxes(Value x) {
  if (x.rank() < 2) return x;
  Ints axes = AxesFrom(x, 0);
  std::swap(axes[axes.size() - 2], axes.back());
  return Transpose(x, axes);
}

Value MoveAxis(Value x, int64_t from, int64_t to) {
  const std::optional<int> source = NormalizeAxis(x, from, x.rank());
  const std::optional<int> place = NormalizeAxis(x, to, x.rank());
  if (!source || !place) return x;
  Ints axes = FirstAxes(x.rank());
  axes.erase(axes.begin() + *source);
  axes.insert(axes.begin() + *place, *source);
  return Transpose(x, axes);
}

Value Reversed(Value x, int axis) {
  if (axis >= x.rank()) return x;
  const Expr extent = x.shape()[axis];
  return Slice(x, axis, Max(extent - 1, 0), extent, -1);
}

Value At(Value x, int64_t axis, Expr position) {
  const std::optional<int> dropped = NormalizeAxis(x, axis, x.rank());
  if (!dropped) return x;
  Shape shape = x.shape();
  shape.erase(shape.begin() + *dropped);
  return Reshape(Slice(x, axis, position, 1), shape);
}

bool HasRank(OnnxCall& call, Value x, int rank) {
  if (x.rank() != rank) call.Fail(x.type().ToString(), " does not have ", rank, " axes");
  return !call.failed();
}

Values Unravelled(Value positions, const Shape& extents) {
  Values coordinates(extents.size(), positions);
  for (size_t axis = extents.size(); axis-- > 1;) {
    const Value extent = positions.builder().Extent(Max(extents[axis], 1));
    coordinates[axis] = Map(ScalarOp::kRem, {coordinates[0], extent});
    coordinates[0] = coordinates[0] / extent;
  }
  return coordinates;
}

Value Stacked(Values parts, int axis) {
  for (Value& part : parts) part = Unsqueezed(part, axis);
  return Concat(parts, axis);
}

Value ExtentList(Builder& builder, const Shape& extents) {
  if (const std::optional<Ints> sizes = StaticShape(extents)) {
    Tensor tensor(kI64, {std::ssize(*sizes)});
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, Scalar::FromInt(kI64, (*sizes)[i]));
    return builder.Constant(tensor);
  }
  Values parts;
  for (Expr extent : extents) parts.push_back(builder.Iota(1, extent));
  return Concat(parts, 0);
}

}  // namespace cinn_like
