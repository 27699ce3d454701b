// ONNX ops that combine elements: reductions, norms and matrix products.
#include <algorithm>
#include <array>
#include <utility>

#include "hlir/ops.h"
#include "hlir/readers/onnx_ops.h"

namespace cinn_like {
namespace {

// ONNX's attributes are float32, and so is this default.
constexpr double kDefaultEpsilon = 1e-5F;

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

Values BuildReduceSumSquare(OnnxCall& call) {
  const Ints axes = ReducedAxes(call, 18);
  const KeepDims keep = KeepsDims(call);
  const Value x = Widened(call.Input(0));
  const Value squares = x * x;
  return {
      Converted(axes.empty() ? squares : ReduceSum(squares, axes, keep), call.Input(0).dtype())};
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

// Before opset 13 these normalise over `axis` and all later axes together.
template <Value (*kFunction)(Value, int64_t)>
Values BuildSoftmax(OnnxCall& call) {
  const Value x = call.Input(0);
  if (call.opset() >= 13) return {kFunction(x, call.Int("axis", -1))};
  const std::optional<int> axis = NormalizeAxis(x, call.Int("axis", 1), x.rank());
  if (!axis) return {};
  const Shape shape = x.shape();
  Shape rows(shape.begin(), shape.begin() + *axis);
  rows.push_back(Product(absl::MakeConstSpan(shape).subspan(*axis)));
  return {Reshape(kFunction(Reshape(x, rows), -1), shape)};
}

// The type of a norm's statistics. We compute them in float32 at least, whatever it says.
DType StashType(OnnxCall& call) {
  const absl::StatusOr<DType> type = OnnxElementType(call.Int("stash_type", 1));
  if (!type.ok()) call.Fail("stash_type: ", type.status().message());
  return type.value_or(kF32);
}

Values BuildLayerNormalization(OnnxCall& call) {
  const Value x = call.Input(0);
  const Ints axes = AxesFrom(x, call.Int("axis", -1));
  const double epsilon = call.Float("epsilon", kDefaultEpsilon);
  const DType stash = StashType(call);
  const Value y = LayerNorm(x, axes, epsilon, call.Input(1), call.OptionalInput(2));
  if (call.output_count() == 1) return {y};
  const Value wide = Widened(x);
  const Value mean = ReduceMean(wide, axes, kKeepDims);
  const Value centered = wide - mean;
  const Value variance = ReduceMean(centered * centered, axes, kKeepDims);
  return {y, Converted(mean, stash), Converted(Reciprocal(Sqrt(variance + epsilon)), stash)};
}

// The result has the type of the scale, which need not be that of the input.
Values BuildRmsNormalization(OnnxCall& call) {
  const Value x = call.Input(0);
  const Value scale = call.Input(1);
  const Ints axes = AxesFrom(x, call.Int("axis", -1));
  const double epsilon = call.Float("epsilon", kDefaultEpsilon);
  StashType(call);
  if (x.dtype() == scale.dtype()) return {RmsNorm(x, axes, epsilon, scale)};
  return {Cast(RmsNorm(x, axes, epsilon), scale.dtype()) * scale};
}

// A vector with one element for each channel, shaped to broadcast against `x` and in its type.
Value PerChannel(OnnxCall& call, int index, Value x) {
  const Value vector = call.Input(index);
  Shape shape(std::max(x.rank() - 1, 1), 1);
  if (x.rank() > 1) shape[0] = x.shape()[1];
  if (vector.shape() != Shape{shape[0]}) {
    call.Fail("input ", index, " is ", vector.type().ToString(), ", but ",
              call.Input(0).type().ToString(), " has ", shape[0].ToString(), " channels");
  }
  return Reshape(Converted(vector, x.dtype()), shape);
}

Values BuildBatchNormalization(OnnxCall& call) {
  const Value x = Widened(call.Input(0));
  const double epsilon = call.Float("epsilon", kDefaultEpsilon);
  const double momentum = call.Float("momentum", 0.9F);
  const auto normalized = [&](Value mean, Value variance) {
    const Value factor = PerChannel(call, 1, x) / Sqrt(variance + epsilon);
    return Converted((x - mean) * factor + PerChannel(call, 2, x), call.Input(0).dtype());
  };
  if (call.opset() < 14 || !call.Flag("training_mode", false)) {
    return {normalized(PerChannel(call, 3, x), PerChannel(call, 4, x))};
  }
  Ints axes = AxesFrom(x, 0);
  std::erase(axes, 1);
  const Value mean = ReduceMean(x, axes, kKeepDims);
  const Value centered = x - mean;
  const Value variance = ReduceMean(centered * centered, axes, kKeepDims);
  const auto running = [&](int index, Value current) {
    const Value mixed = PerChannel(call, index, x) * momentum + current * (1 - momentum);
    return Converted(Reshape(mixed, call.Input(index).shape()), call.Input(index).dtype());
  };
  return {normalized(mean, variance), running(3, mean), running(4, variance)};
}

Values BuildMatMul(OnnxCall& call) { return {MatMul(call.Input(0), call.Input(1))}; }

Value SwapLastAxes(Value x) {
  if (x.rank() < 2) return x;
  Ints axes = AxesFrom(x, 0);
  std::swap(axes[axes.size() - 2], axes.back());
  return Transpose(x, axes);
}

Values BuildGemm(OnnxCall& call) {
  const auto operand = [&](int index, absl::string_view transposed, bool any_rank) {
    const Value x = call.Input(index);
    if (x.rank() != 2 && !any_rank) {
      call.Fail("input ", index, " is ", x.type().ToString(), ", not a matrix");
    }
    return call.Flag(transposed, false) ? SwapLastAxes(x) : x;
  };
  const Value a = operand(0, "transA", /*any_rank=*/call.opset() >= 29);
  const Value b = operand(1, "transB", /*any_rank=*/false);
  const double alpha = call.Float("alpha", 1);
  const double beta = call.Float("beta", 1);
  const std::optional<Value> c = call.OptionalInput(2);
  // The factors are float32, so they would lose digits in any narrower type.
  const DType wide = alpha == 1 && beta == 1 ? a.dtype()
                     : IsFloat(a.dtype())    ? ComputeType(a.dtype())
                                             : kF64;
  const auto scaled = [&](Value x, double factor) {
    return factor == 1 ? Converted(x, wide) : Converted(x, wide) * factor;
  };
  Value y = scaled(MatMul(a, b), alpha);
  if (c && beta != 0) y = y + BroadcastTo(scaled(*c, beta), y.shape());
  return {Converted(y, a.dtype())};
}

constexpr auto kOps = std::to_array<OnnxOp>({
    {"ArgMax", 1, BuildPosition<Combiner::kArgMax>},
    {"ArgMin", 1, BuildPosition<Combiner::kArgMin>},
    {"BatchNormalization", 5, BuildBatchNormalization},
    {"Gemm", 3, BuildGemm},
    {"LayerNormalization", 3, BuildLayerNormalization},
    {"LogSoftmax", 1, BuildSoftmax<LogSoftmax>},
    {"MatMul", 2, BuildMatMul},
    {"RMSNormalization", 2, BuildRmsNormalization},
    {"ReduceMax", 2, BuildReduce<Combiner::kMax>},
    {"ReduceMean", 2, BuildReduceMean},
    {"ReduceMin", 2, BuildReduce<Combiner::kMin>},
    {"ReduceProd", 2, BuildReduce<Combiner::kProduct>},
    {"ReduceSum", 2, BuildReduce<Combiner::kSum, 13>},
    {"ReduceSumSquare", 2, BuildReduceSumSquare},
    {"Softmax", 1, BuildSoftmax<Softmax>},
});

}  // namespace

absl::Span<const OnnxOp> OnnxReductionOps() { return kOps; }

}  // namespace cinn_like
