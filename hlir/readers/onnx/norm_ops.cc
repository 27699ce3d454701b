// ONNX ops that scale elements by statistics of their neighbours.
#include <algorithm>
#include <array>

#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"
#include "hlir/window_ops.h"

namespace cinn_like {
namespace {

// ONNX's attributes are float32, and so is this default.
constexpr double kDefaultEpsilon = 1e-5F;

Value Hardmax(Value x, int64_t axis) {
  const std::optional<int> along = NormalizeAxis(x, axis, x.rank());
  if (!along) return x;
  const Value first = Reduce(Combiner::kArgMax, x, {*along}, kKeepDims);
  return Cast(Equal(Coordinate(x.builder(), x.shape(), *along), first), x.dtype());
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
DType StashType(OnnxCall& call) { return call.ElementType("stash_type").value_or(kF32); }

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
  Shape shape(std::max(x.rank() - 1, 1), 1);
  if (x.rank() > 1) shape[0] = x.shape()[1];
  const Value vector = Fitted(call.Input(index), Shape{shape[0]});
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

bool HasChannels(OnnxCall& call, Value x) {
  if (x.rank() < 2) call.Fail(x.type().ToString(), " has no axis of channels");
  return !call.failed();
}

Values BuildInstanceNormalization(OnnxCall& call) {
  const Value x = call.Input(0);
  const Value wide = Widened(x);
  return {LayerNorm(x, AxesFrom(x, 2), call.Float("epsilon", kDefaultEpsilon),
                    PerChannel(call, 1, wide), PerChannel(call, 2, wide))};
}

Values BuildGroupNormalization(OnnxCall& call) {
  const Value x = Widened(call.Input(0));
  const int64_t groups = call.Require(call.Attribute<int64_t>("num_groups"), "'num_groups'");
  const double epsilon = call.Float("epsilon", kDefaultEpsilon);
  StashType(call);
  if (!HasChannels(call, x)) return {};
  Shape shape = x.shape();
  if (groups < 1 || !RequireEqual(call.builder(), shape[1] / groups * groups, shape[1])) {
    return call.Fail("cannot split the channels of ", x.type().ToString(), " into ", groups,
                     " groups");
  }
  shape[1] = shape[1] / groups;
  shape.insert(shape.begin() + 1, groups);
  const Value grouped = Reshape(x, shape);
  Value y = LayerNorm(grouped, AxesFrom(grouped, 2), epsilon);
  // Before opset 21 the scale and the bias have an element for each group.
  if (call.opset() >= 21) y = Reshape(y, x.shape());
  y = y * PerChannel(call, 1, y) + PerChannel(call, 2, y);
  return {Converted(Reshape(y, x.shape()), call.Input(0).dtype())};
}

Values BuildLpNormalization(OnnxCall& call) {
  const Value x = Widened(call.Input(0));
  const Ints axes = {call.Int("axis", -1)};
  const int64_t p = call.Int("p", 2);
  if (p != 1 && p != 2) return call.Fail("p is ", p, ", not 1 or 2");
  const Value norm =
      p == 1 ? ReduceSum(Abs(x), axes, kKeepDims) : Sqrt(ReduceSum(x * x, axes, kKeepDims));
  const Value zero = ScalarLike(x, 0);
  return {Converted(Select(Equal(norm, zero), zero, x / norm), call.Input(0).dtype())};
}

Values BuildMeanVarianceNormalization(OnnxCall& call) {
  const Value x = Widened(call.Input(0));
  Ints axes = call.Attribute<Ints>("axes").value_or(Ints{0, 2, 3});
  if (axes.empty()) axes = FirstAxes(x.rank());
  const Value centered = x - ReduceMean(x, axes, kKeepDims);
  const Value deviation = Sqrt(ReduceMean(centered * centered, axes, kKeepDims));
  return {Converted(centered / (deviation + call.Float("epsilon", 1e-9F)), call.Input(0).dtype())};
}

Values BuildLrn(OnnxCall& call) {
  const Value x = Widened(call.Input(0));
  const int64_t size = call.Require(call.Attribute<int64_t>("size"), "the attribute 'size'");
  if (!HasChannels(call, x)) return {};
  const Shape shape = x.shape();
  const Shape image = {shape[0], 1, shape[1], Product(absl::MakeConstSpan(shape).subspan(2))};
  const Window channels = {{.size = size, .before = (Expr(size) - 1) / 2, .after = size / 2}, {}};
  const Value mean = AveragePool(Reshape(x * x, image), channels, /*count_padding=*/true);
  const Value base = Reshape(mean, shape) * call.Float("alpha", 1e-4F) + call.Float("bias", 1);
  const Value divisor = Map(ScalarOp::kPow, {base, ScalarLike(x, call.Float("beta", 0.75))});
  return {Converted(x / divisor, call.Input(0).dtype())};
}

constexpr auto kNormOps = std::to_array<OnnxOp>({
    {"BatchNormalization", 5, BuildBatchNormalization},
    {"GroupNormalization", 3, BuildGroupNormalization},
    {"Hardmax", 1, BuildSoftmax<Hardmax>},
    {"InstanceNormalization", 3, BuildInstanceNormalization},
    {"LRN", 1, BuildLrn},
    {"LayerNormalization", 3, BuildLayerNormalization},
    {"LogSoftmax", 1, BuildSoftmax<LogSoftmax>},
    {"LpNormalization", 1, BuildLpNormalization},
    {"MeanVarianceNormalization", 1, BuildMeanVarianceNormalization},
    {"RMSNormalization", 2, BuildRmsNormalization},
    {"Softmax", 1, BuildSoftmax<Softmax>},
});

}  // namespace

absl::Span<const OnnxOp> OnnxNormOps() { return kNormOps; }

}  // namespace cinn_like
