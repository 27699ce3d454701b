// ONNX's loss functions.
#include <array>

#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

enum class Reduction : uint8_t { kMean, kSum, kNone };

// `scores` are logarithms of probabilities, [batch, classes, ...], in a type wide enough for sums.
Value NegativeLogLikelihood(OnnxCall& call, Value scores) {
  Builder& b = call.builder();
  const auto reduction = static_cast<Reduction>(call.Choice("reduction", {"mean", "sum", "none"}));
  Value target = call.Input(1);
  Shape shape = scores.shape();
  if (shape.size() >= 2) shape.erase(shape.begin() + 1);
  target = Fitted(target, shape);
  if (scores.rank() < 2 || target.shape() != shape || !IsInteger(target.dtype())) {
    return b.Fail(BadInput("the targets ", target.type().ToString(), " do not fit ",
                           call.Input(0).type().ToString()));
  }
  std::optional<Value> ignored;
  if (const std::optional<int64_t> index = call.Attribute<int64_t>("ignore_index")) {
    ignored = Equal(Cast(target, kI64), b.Extent(*index));
  }
  const auto counted = [&](Value x) { return ignored ? Select(*ignored, ScalarLike(x, 0), x) : x; };
  target = counted(target);
  Value loss = -Reshape(GatherElements(scores, Unsqueezed(target, 1), 1), shape);
  const std::optional<Value> weights = call.OptionalInput(2);
  const Value weight = weights ? Widened(Gather(*weights, target, 0)) : ScalarLike(loss, 1);
  loss = counted(weights ? loss * weight : loss);
  const Ints all = FirstAxes(shape.size());
  if (reduction == Reduction::kNone) return loss;
  if (reduction == Reduction::kSum) return ReduceSum(loss, all);
  if (!weights && !ignored) return ReduceMean(loss, all);
  return ReduceSum(loss, all) / ReduceSum(counted(weight), all);
}

Values BuildNegativeLogLikelihoodLoss(OnnxCall& call) {
  const Value x = call.Input(0);
  return {Converted(NegativeLogLikelihood(call, Widened(x)), x.dtype())};
}

Values BuildSoftmaxCrossEntropyLoss(OnnxCall& call) {
  const Value x = call.Input(0);
  const Value scores = LogSoftmax(Widened(x), 1);
  return {Converted(NegativeLogLikelihood(call, scores), x.dtype()), Converted(scores, x.dtype())};
}

constexpr auto kLossOps = std::to_array<OnnxOp>({
    {"NegativeLogLikelihoodLoss", 3, BuildNegativeLogLikelihoodLoss},
    {"SoftmaxCrossEntropyLoss", 3, BuildSoftmaxCrossEntropyLoss},
});

}  // namespace

absl::Span<const OnnxOp> OnnxLossOps() { return kLossOps; }

}  // namespace cinn_like
