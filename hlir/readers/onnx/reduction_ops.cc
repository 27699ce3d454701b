// ONNX ops that fold elements along axes.
#include <array>

#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

KeepDims KeepsDims(OnnxCall& call) { return call.Flag("keepdims", true) ? kKeepDims : kDropDims; }

Ints ReducedAxes(OnnxCall& call, int64_t input_since) {
  const Ints axes = call.AttributeOrInput("axes", input_since, 1).value_or(Ints{});
  const bool empty_means_none = call.Flag("noop_with_empty_axes", false);
  const Value x = call.Input(0);
  return !axes.empty() || empty_means_none || x.rank() == 0 ? axes : AxesFrom(x, 0);
}

template <Combiner kCombiner, int kAxesInputSince = 18>
Values BuildReduce(OnnxCall& call) {
  const Ints axes = ReducedAxes(call, kAxesInputSince);
  const KeepDims keep = KeepsDims(call);
  return {axes.empty() ? call.Input(0) : Reduce(kCombiner, call.Input(0), axes, keep)};
}

Values BuildReduceMean(OnnxCall& call) {
  const Ints axes = ReducedAxes(call, 18);
  const KeepDims keep = KeepsDims(call);
  return {axes.empty() ? call.Input(0) : ReduceMean(call.Input(0), axes, keep)};
}

Value SumOver(Value x, const Ints& axes, KeepDims keep) {
  return axes.empty() ? x : ReduceSum(x, axes, keep);
}

Value Real(Value x) { return IsFloat(x.dtype()) ? x : Cast(x, kF64); }

Value SumOfMagnitudes(Value x, const Ints& axes, KeepDims keep) {
  return SumOver(Abs(x), axes, keep);
}

Value SumOfSquares(Value x, const Ints& axes, KeepDims keep) { return SumOver(x * x, axes, keep); }

Value Length(Value x, const Ints& axes, KeepDims keep) {
  return Sqrt(SumOfSquares(Real(x), axes, keep));
}

Value LogSum(Value x, const Ints& axes, KeepDims keep) { return Log(SumOver(Real(x), axes, keep)); }

Value LogSumExp(Value x, const Ints& axes, KeepDims keep) {
  if (axes.empty()) return x;
  x = Real(x);
  const Value largest = ReduceMax(x, axes, kKeepDims);
  // This is the sum that a softmax of x has too. An infinite maximum would make NaN of itself.
  const Value shifted = Log(ReduceSum(Exp(x - largest), axes, keep));
  const Value most = Reshape(largest, shifted.shape());
  return Select(Less(Abs(most), InfinityLike(x)), shifted + most, most);
}

// Works in float32 on 16-bit floats.
template <Value (*kFunction)(Value, const Ints&, KeepDims)>
Values BuildComposite(OnnxCall& call) {
  const Ints axes = ReducedAxes(call, 18);
  const Value x = call.Input(0);
  return {Converted(kFunction(Widened(x), axes, KeepsDims(call)), x.dtype())};
}

template <Combiner kCombiner>
Values BuildPosition(OnnxCall& call) {
  const Value x = call.Input(0);
  const std::optional<int> axis = NormalizeAxis(x, call.Int("axis", 0), x.rank());
  if (!axis) return {};
  if (!call.Flag("select_last_index", false)) {
    return {Reduce(kCombiner, x, {*axis}, KeepsDims(call))};
  }
  const Expr extent = x.shape()[*axis];
  const Value reversed = Slice(x, *axis, extent - 1, extent, -1);
  const Value from_end = Reduce(kCombiner, reversed, {*axis}, KeepsDims(call));
  return {call.builder().Extent(extent - 1) - from_end};
}

template <Combiner kCombiner>
Values BuildCumulative(OnnxCall& call) {
  Value x = call.Input(0);
  const Ints given = call.Require(call.KnownInts(1), "an axis");
  if (given.size() != 1) return call.Fail("has ", given.size(), " axes, not one");
  const std::optional<int> axis = NormalizeAxis(x, given[0], x.rank());
  if (!axis) return {};
  const Expr extent = x.shape()[*axis];
  const bool reverse = call.Flag("reverse", false);
  const auto oriented = [&](Value y) {
    return reverse ? Slice(y, *axis, extent - 1, extent, -1) : y;
  };
  x = oriented(x);
  if (call.Flag("exclusive", false)) {
    const Value neutral = ScalarLike(x, kCombiner == Combiner::kSum ? 0 : 1);
    x = Slice(Pad(x, *axis, 1, 0, neutral), *axis, 0, extent);
  }
  return {oriented(Scan(kCombiner, x, *axis))};
}

constexpr auto kReductionOps = std::to_array<OnnxOp>({
    {"ArgMax", 1, BuildPosition<Combiner::kArgMax>},
    {"ArgMin", 1, BuildPosition<Combiner::kArgMin>},
    {"CumProd", 2, BuildCumulative<Combiner::kProduct>},
    {"CumSum", 2, BuildCumulative<Combiner::kSum>},
    {"ReduceL1", 2, BuildComposite<SumOfMagnitudes>},
    {"ReduceL2", 2, BuildComposite<Length>},
    {"ReduceLogSum", 2, BuildComposite<LogSum>},
    {"ReduceLogSumExp", 2, BuildComposite<LogSumExp>},
    {"ReduceMax", 2, BuildReduce<Combiner::kMax>},
    {"ReduceMean", 2, BuildReduceMean},
    {"ReduceMin", 2, BuildReduce<Combiner::kMin>},
    {"ReduceProd", 2, BuildReduce<Combiner::kProduct>},
    {"ReduceSum", 2, BuildReduce<Combiner::kSum, 13>},
    {"ReduceSumSquare", 2, BuildComposite<SumOfSquares>},
});

}  // namespace

absl::Span<const OnnxOp> OnnxReductionOps() { return kReductionOps; }

}  // namespace cinn_like
