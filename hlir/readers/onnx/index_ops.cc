// ONNX ops that read, write or choose elements by their coordinates.
#include <algorithm>
#include <array>

#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

Values BuildGather(OnnxCall& call) {
  return {Gather(call.Input(0), call.Input(1), call.Int("axis", 0))};
}

Values BuildGatherElements(OnnxCall& call) {
  Value data = call.Input(0);
  const Value indices = call.Input(1);
  const int indexed = NormalizeAxis(data, call.Int("axis", 0), data.rank()).value_or(0);
  for (int axis = 0; axis < std::min(data.rank(), indices.rank()); ++axis) {
    const Expr read = indices.shape()[axis];
    const Expr extent = data.shape()[axis];
    // Where open dimensions leave it unclear whether the data reach so far, a gather checks.
    if (axis != indexed && !ProvablyAtMost(read, extent) && !ProvablyLess(extent, read)) {
      data = Gather(data, call.builder().Iota(read), axis);
    }
  }
  return {GatherElements(data, indices, indexed)};
}

Values BuildGatherNd(OnnxCall& call) {
  return {GatherNd(call.Input(0), call.Input(1), call.Int("batch_dims", 0))};
}

// `scatter` takes the data, the updates and a combiner.
template <typename Scatter>
Values ScatterWithReduction(OnnxCall& call, Scatter scatter) {
  constexpr auto kCombiners = std::to_array<std::optional<Combiner>>(
      {std::nullopt, Combiner::kSum, Combiner::kProduct, Combiner::kMax, Combiner::kMin});
  const int reduction = call.Choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  const Value data = call.Input(0);
  const Value updates = call.Input(2);
  if (reduction < kCombiners.size()) {
    std::optional<Combiner> combiner = kCombiners[reduction];
    if (data.dtype() == kBool && combiner == Combiner::kSum) combiner = Combiner::kMax;
    if (data.dtype() == kBool && combiner == Combiner::kProduct) combiner = Combiner::kMin;
    return {scatter(data, updates, combiner)};
  }
  const auto ones = [](Value like) { return BroadcastTo(like.builder().Extent(1), like.shape()); };
  const DType type = data.dtype();
  const DType wide = IsFloat(type) ? ComputeType(type) : IsSigned(type) ? kI64 : kU64;
  Value sum = scatter(Converted(data, wide), Converted(updates, wide), Combiner::kSum);
  const Value count = Cast(scatter(ones(data), ones(updates), Combiner::kSum), wide);
  if (IsSigned(type)) sum = sum - Map(ScalarOp::kMod, {sum, count});  // The mean rounds down.
  return {Converted(sum / count, type)};
}

Values BuildScatterElements(OnnxCall& call) {
  return ScatterWithReduction(call, [&](Value data, Value updates, std::optional<Combiner> by) {
    return ScatterElements(data, call.Input(1), updates, call.Int("axis", 0), by);
  });
}

Values BuildScatterNd(OnnxCall& call) {
  return ScatterWithReduction(call, [&](Value data, Value updates, std::optional<Combiner> by) {
    return ScatterNd(data, call.Input(1), updates, by);
  });
}

Values BuildTensorScatter(OnnxCall& call) {
  const Value cache = call.Input(0);
  const bool circular = call.Choice("mode", {"linear", "circular"}) == 1;
  const int64_t axis = call.Int("axis", -2);
  if (cache.rank() < 2) return call.Fail(cache.type().ToString(), " has no batch of sequences");
  const Value zeros = BroadcastTo(call.builder().Extent(0), {cache.shape()[0]});
  return {UpdateCache(cache, call.Input(1), call.OptionalInput(2).value_or(zeros), axis, circular)};
}

Values BuildTopK(OnnxCall& call) {
  const Value x = call.Input(0);
  const Shape counts = call.opset() < 10 ? Shape{call.Require(call.Attribute<int64_t>("k"), "k")}
                                         : call.Require(call.Extents(1, Sign::kNotNegative), "k");
  const Order order = call.Flag("largest", true) ? Order::kDescending : Order::kAscending;
  call.Ignore("sorted");
  const std::optional<int> axis = NormalizeAxis(x, call.Int("axis", -1), x.rank());
  if (counts.size() != 1) return call.Fail("its k has ", counts.size(), " elements, not one");
  if (!axis) return {};
  const auto [values, positions] = Sort(x, *axis, counts[0], order);
  return {values, positions};
}

Values BuildOneHot(OnnxCall& call) {
  Builder& b = call.builder();
  Value indices = Cast(call.Input(0), kI64);
  const Expr depth = call.Extent(1, Sign::kNotNegative);
  const Value values = Fitted(call.Input(2), Shape{2});
  const int rank = indices.rank() + 1;
  const std::optional<int> axis = NormalizeAxis(indices, call.Int("axis", -1), rank);
  if (values.shape() != Shape{2})
    call.Fail("its values are ", values.type().ToString(), ", not two");
  if (!axis) return {};
  if (call.opset() >= 11) {
    indices = Select(Less(indices, b.Extent(0)), indices + b.Extent(depth), indices);
  }
  const Value hot = Equal(Unsqueezed(indices, *axis), Along(b.Iota(depth), *axis, rank));
  return {Select(hot, Slice(values, 0, 1, 1), Slice(values, 0, 0, 1))};
}

Values BuildReverseSequence(OnnxCall& call) {
  Builder& b = call.builder();
  const Value x = call.Input(0);
  const int64_t batch_axis = call.Int("batch_axis", 1);
  const int64_t time_axis = call.Int("time_axis", 0);
  if (x.rank() < 2 || std::min(batch_axis, time_axis) != 0 ||
      std::max(batch_axis, time_axis) != 1) {
    return call.Fail("its batch and time must be the first two axes of ", x.type().ToString());
  }
  const Value length = Along(call.Input(1), static_cast<int>(batch_axis), x.rank());
  const Value time = Coordinate(b, x.shape(), static_cast<int>(time_axis));
  const Value source = Select(Less(time, length), length - time - 1, time);
  return {GatherElements(x, BroadcastTo(source, x.shape()), time_axis)};
}

Values BuildTrilu(OnnxCall& call) {
  Builder& b = call.builder();
  const Value x = call.Input(0);
  if (x.rank() < 2) return call.Fail(x.type().ToString(), " holds no matrix");
  const Shape shape = x.shape();
  const Value column = b.Iota(shape.back());
  Value diagonal = Along(b.Iota(shape[x.rank() - 2]), 0, 2);
  if (const std::optional<Value> offset = call.OptionalInput(1)) {
    const Value near = Clamp(Reshape(*offset, {}), b.Extent(-kMaxElements), b.Extent(kMaxElements));
    diagonal = diagonal + near;
  }
  const Value kept = call.Flag("upper", true) ? AtMost(diagonal, column) : AtMost(column, diagonal);
  return {Select(kept, x, ScalarLike(x, 0))};
}

constexpr auto kIndexOps = std::to_array<OnnxOp>({
    {"Gather", 2, BuildGather},
    {"GatherElements", 2, BuildGatherElements},
    {"GatherND", 2, BuildGatherNd},
    {"OneHot", 3, BuildOneHot},
    {"ReverseSequence", 2, BuildReverseSequence},
    {"Scatter", 3, BuildScatterElements},
    {"ScatterElements", 3, BuildScatterElements},
    {"ScatterND", 3, BuildScatterNd},
    {"TensorScatter", 3, BuildTensorScatter},
    {"TopK", 2, BuildTopK},
    {"Trilu", 2, BuildTrilu},
});

}  // namespace

absl::Span<const OnnxOp> OnnxIndexOps() { return kIndexOps; }

}  // namespace cinn_like
