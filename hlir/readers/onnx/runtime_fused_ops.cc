// The norms, activations and products that ONNX Runtime's optimizer writes, in its own domain.
#include <algorithm>
#include <array>

#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

constexpr double kUsualEpsilon = 1e-12F;

Value WithBias(OnnxCall& call, Value x, int index) {
  const std::optional<Value> bias = call.OptionalInput(index);
  return bias ? x + *bias : x;
}

Value InverseRootMeanSquare(Value x, const Ints& axes, double epsilon) {
  return Reciprocal(Sqrt(ReduceMean(x * x, axes, kKeepDims) + epsilon));
}

// It is in the standard domain, though no standard has it.
Values BuildSimplifiedLayerNormalization(OnnxCall& call) {
  const Value x = call.Input(0);
  const Value scale = call.Input(1);
  const Ints axes = AxesFrom(x, call.Int("axis", -1));
  const double epsilon = call.Float("epsilon", 1e-5F);
  call.Ignore("stash_type");  // The statistics are float32 at least.
  const Value y = x.dtype() == scale.dtype()
                      ? RmsNorm(x, axes, epsilon, scale)
                      : Cast(RmsNorm(x, axes, epsilon), scale.dtype()) * scale;
  if (!call.HasOutput(1)) return {y};
  return {y, InverseRootMeanSquare(Widened(x), axes, epsilon)};
}

// The results are the norm, its mean, its inverse deviation, and the sum that was normalised.
template <bool kCentres>
Values BuildSkipNormalization(OnnxCall& call) {
  const Value sum = WithBias(call, call.Input(0) + call.Input(1), kCentres ? 4 : 3);
  const double epsilon = call.Float("epsilon", kUsualEpsilon);
  const Value y = kCentres ? LayerNorm(sum, {-1}, epsilon, call.Input(2), call.OptionalInput(3))
                           : RmsNorm(sum, {-1}, epsilon, call.Input(2));
  if (!call.HasOutput(1) && !call.HasOutput(2)) return {y, y, y, sum};
  const Value wide = Widened(sum);
  Value mean = ReduceMean(wide, {-1}, kKeepDims);
  if (!kCentres) mean = BroadcastTo(ScalarLike(mean, 0), mean.shape());
  return {y, mean, InverseRootMeanSquare(wide - mean, {-1}, epsilon), sum};
}

Values BuildEmbedLayerNormalization(OnnxCall& call) {
  const Value ids = call.Input(0);
  if (ids.rank() != 2) return call.Fail("its tokens are ", ids.type().ToString(), ", not a matrix");
  Builder& b = call.builder();
  const std::optional<Value> positions = call.OptionalInput(8);
  Value sum = Gather(call.Input(2), ids, 0);
  sum = sum + Gather(call.Input(3), positions ? *positions : b.Iota(ids.shape()[1]), 0);
  if (const std::optional<Value> segments = call.OptionalInput(1))
    sum = sum + Gather(call.Input(4), Fitted(*segments, ids.shape()), 0);
  call.Ignore("mask_index_type");  // It only says whether the next result is wanted.
  const std::optional<Value> mask = call.OptionalInput(7);
  const Value lengths = mask ? ReduceSum(Cast(Equal(*mask, ScalarLike(*mask, 1)), kI32), {-1})
                             : BroadcastTo(b.Constant(kI32, 0), {ids.shape()[0]});
  const double epsilon = call.Float("epsilon", kUsualEpsilon);
  return {LayerNorm(sum, {-1}, epsilon, call.Input(5), call.Input(6)), lengths, sum};
}

template <Value (*kGelu)(Value)>
Values BuildBiasedGelu(OnnxCall& call) {
  return {kGelu(WithBias(call, call.Input(0), 1))};
}

Values BuildQuickGelu(OnnxCall& call) {
  const Value x = Widened(call.Input(0));
  return {Converted(x * Sigmoid(x * call.Float("alpha", 1.702F)), call.Input(0).dtype())};
}

Values BuildFusedMatMul(OnnxCall& call) {
  const auto operand = [&](int index, absl::string_view batch, absl::string_view transposed) {
    Value x = call.Input(index);
    // The first axis is then that of the rows.
    if (call.Flag(batch, false) && x.rank() > 2) {
      Ints axes = FirstAxes(x.rank());
      std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
      x = Transpose(x, axes);
    }
    return call.Flag(transposed, false) ? SwapLastAxes(x) : x;
  };
  const Value a = operand(0, "transBatchA", "transA");
  const Value b = operand(1, "transBatchB", "transB");
  const double alpha = call.Float("alpha", 1);
  if (alpha == 1) return {MatMul(a, b)};
  return {Converted(Widened(MatMul(a, b, {.sum = op::Dot::kUnrounded})) * alpha, a.dtype())};
}

constexpr auto kRuntimeFusedOps = std::to_array<OnnxOp>({
    {"SimplifiedLayerNormalization", 2, BuildSimplifiedLayerNormalization},
    {"com.microsoft.BiasGelu", 2, BuildBiasedGelu<Gelu>},
    {"com.microsoft.EmbedLayerNormalization", 9, BuildEmbedLayerNormalization},
    {"com.microsoft.FastGelu", 2, BuildBiasedGelu<GeluTanh>},
    {"com.microsoft.FusedMatMul", 2, BuildFusedMatMul},
    {"com.microsoft.Gelu", 1, BuildBiasedGelu<Gelu>},
    {"com.microsoft.QuickGelu", 1, BuildQuickGelu},
    {"com.microsoft.SkipLayerNormalization", 5, BuildSkipNormalization<true>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 4, BuildSkipNormalization<false>},
});

}  // namespace

absl::Span<const OnnxOp> OnnxRuntimeFusedOps() { return kRuntimeFusedOps; }

}  // namespace cinn_like
