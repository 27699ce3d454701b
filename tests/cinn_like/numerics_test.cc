// What docs/numerics.md promises of whole programs, on values for which a liberty would show.
#include <cmath>

#include "hlir/einsum.h"
#include "hlir/reference/evaluate.h"
#include "hlir/window_ops.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

Tensor Filled(DType dtype, std::vector<int64_t> shape, double value) {
  Tensor tensor(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, Scalar::FromDouble(dtype, value));
  return tensor;
}

// Positive, and neither whole nor far apart.
Tensor Fractions(DType dtype, std::vector<int64_t> shape) {
  Tensor tensor = RandomIntegers(kF32, shape, 100, 999);
  std::vector<double> values = tensor.ToDoubles();
  for (double& value : values) value /= 700;
  return Tensor::FromDoubles(dtype, std::move(shape), values);
}

// Every op stores its result.
Plan PlanUnfused(const Graph& graph, const Backend& backend, const Restraints& /*restraints*/) {
  return PlanFusion(graph, backend, {.fuses = false});
}

// The kernels and the evaluator both give `value` for every element of every output.
void ExpectEverywhere(double value, const Builder& builder, const TestOptions& options) {
  const Outcome outcome = Execute(builder, options);
  ASSERT_THAT(outcome, MatchesReferenceExactly());
  for (const auto& [name, tensor] : outcome.outputs)
    EXPECT_THAT(tensor.ToDoubles(), ::testing::Each(value)) << name;
}

TEST(Numerics, ASumPastFloat16GetsItsBiasOrScaleFirstUnderAnyPlan) {
  Builder b;
  // Each sum is 64 * 32 * 40, or 81,920.
  const Value x = b.Input("x", kF16, {16, 64});
  const Value w = b.Constant(Filled(kF16, {64, 16}, 40));
  const Value bias = b.Input("bias", kF16, {16});
  const op::Dot unrounded{.sum = op::Dot::kUnrounded};
  b.Output("rows", MatMul(x, w, unrounded) + bias);
  b.Output("one_row", MatMul(Slice(x, 0, 0, 1), w, unrounded) + bias);
  b.Output("scaled", Cast(Cast(MatMul(x, w, unrounded), kF32) * 0.5, kF16));
  b.Output("groups", Convolution(Reshape(x, {2, 128, 4}), b.Input("taps", kF16, {16, 64, 1}), bias,
                                 {WindowAxis()}, /*groups=*/2));
  const NamedTensors inputs = {{"x", Filled(kF16, {16, 64}, 32)},
                               {"bias", Filled(kF16, {16}, -40960)},
                               {"taps", Filled(kF16, {16, 64, 1}, 40)}};
  ExpectEverywhere(40960, b, {.inputs = inputs});
  ExpectEverywhere(40960, b,
                   {.numerics = Numerics::kStrict, .inputs = inputs, .planner = PlanUnfused});
}

TEST(Numerics, NoRewriteStoresASumThatTheModelNeverHolds) {
  Builder b;
  const Value x = b.Input("x", kF16, {16, 64});
  const Value keys = b.Input("keys", kF16, {64, 16});
  const Value values = b.Input("values", kF16, {16, 8});
  // The scale moves behind the dot.
  b.Output("attended", MatMul(Softmax(MatMul(x * 0.125, keys), -1), values));
  // The gains of a batch norm go into the weights, and take a sum of 40,960 out of range.
  std::vector<double> gains(16, 4), means(16, 40952);
  gains[1] = 8;
  means[1] = 40956;
  const auto columns = [&](const std::vector<double>& row) {
    return b.Constant(Tensor::FromDoubles(kF32, {16}, row));
  };
  const Value sum = Cast(MatMul(x, b.Constant(Filled(kF16, {64, 16}, 20))), kF32);
  b.Output("normalised", (sum - columns(means)) * columns(gains));
  b.Output("chained", Einsum("ik,kj,j->i", {x, keys, b.Constant(Filled(kF16, {16}, 0x1p-15))}) - 8);
  ExpectEverywhere(32, b,
                   {.inputs = {{"x", Filled(kF16, {16, 64}, 32)},
                               {"keys", Filled(kF16, {64, 16}, 40)},
                               {"values", Filled(kF16, {16, 8}, 32)}},
                    .planner = PlanUnfused});
}

TEST(Numerics, EqualValuesCancelAndDivideExactly) {
  for (DType dtype : {kF32, kBF16}) {
    Builder b;
    const Value x = b.Input("x", dtype, {64, 24});
    const Value twin = b.Input("twin", dtype, {64, 24});
    const Value share = x / ReduceMax(x, {1}, kKeepDims);
    b.Output("difference", x * x - twin * twin);
    b.Output("root", Sqrt(x * 0.3 - twin * 0.3));
    b.Output("share", ReduceMax(share, {1}) - 1);
    b.Output("angle", Reduce(Combiner::kMin, Map(ScalarOp::kAcos, {share}), {1}));
    const Tensor data = Fractions(dtype, {64, 24});
    ExpectEverywhere(0, b, {.inputs = {{"x", data}, {"twin", data}}});
  }
}

TEST(Numerics, EqualValuesCancelThoughOnlyOneReachesAStep) {
  for (const bool same_inputs : {true, false}) {
    Builder b;
    const Value x = b.Input("x", kF16, {256});
    const Value twin = b.Input("twin", kF16, {256});
    const Value other = same_inputs ? x : twin;
    const Value p = x * x;
    b.Output("step", Map(ScalarOp::kFloor, {p / 4}));
    b.Output("difference", p - other * other);
    b.Output("quotient", p / (other * other) - 1);
    const Value sum = x + 0.3;
    b.Output("other_step", Map(ScalarOp::kFloor, {sum / 4}));
    b.Output("scaled", sum * 3 + -((other + 0.3) * 3));
    const Tensor data = Fractions(kF16, {256});
    ExpectEverywhere(0, b, {.inputs = {{"x", data}, {"twin", data}}});
  }
}

// CUDA's powf does not round as well.
TEST(Numerics, ACpuRoundsACubeInFrontOfAnEdgeOnce) {
  const Tensor data = Fractions(kF32, {64});
  std::vector<double> cubes = data.ToDoubles();
  for (double& value : cubes) value = value * value * value;
  Builder b;
  const Value x = b.Input("x", kF32, {64});
  b.Output("y", Sqrt(Map(ScalarOp::kPow, {x, ScalarLike(x, 3)}) - b.Input("cubes", kF32, {64})));
  ExpectEverywhere(0, b,
                   {.target = HostCpu(),
                    .inputs = {{"x", data}, {"cubes", Tensor::FromDoubles(kF32, {64}, cubes)}}});
}

TEST(Numerics, ATestForMinusInfinitySeesAnOverflow) {
  Builder b;
  const Value low = b.Input("low", kF16, {8});
  for (const auto& [name, x] : {std::pair("sum", low - 100), std::pair("back", low * 3 / 4)})
    b.Output(name, Map(ScalarOp::kEqual, {x, ScalarLike(x, -INFINITY)}));
  ExpectEverywhere(1, b, {.inputs = {{"low", Filled(kF16, {8}, -65504)}}});
}

TEST(Numerics, AttentionsGuardSeesAMaskThatOverflowsItsScores) {
  Builder b;
  const Value x = b.Input("x", kF16, {16, 16});
  const Value scores = MatMul(x, Transpose(x, {1, 0})) * -0.5 + b.Input("mask", kF16, {16, 16});
  const Value hidden =
      Map(ScalarOp::kEqual, {ReduceMax(scores, {1}, kKeepDims), ScalarLike(x, -INFINITY)});
  b.Output("y", MatMul(Select(hidden, ScalarLike(x, 0), Softmax(scores, 1)), x));
  const TestOptions options{
      .inputs = {{"x", Filled(kF16, {16, 16}, 4)}, {"mask", Filled(kF16, {16, 16}, -65504)}}};
  ExpectEverywhere(0, b, options);
  EXPECT_EQ(Execute(b, options).plan.launches.size(), 1);
}

TEST(Numerics, AProductOverflowsBeforeItIsAddedTo) {
  for (DType dtype : {kF32, kBF16}) {
    Builder b;
    const Value x = b.Input("x", dtype, {8});
    const Value low = b.Input("low", dtype, {8});
    b.Output("doubled", x * 2 + low);
    b.Output("product", x * b.Input("two", dtype, {8}) + low);
    ExpectEverywhere(INFINITY, b,
                     {.inputs = {{"x", Filled(dtype, {8}, 2e38)},
                                 {"two", Filled(dtype, {8}, 2)},
                                 {"low", Filled(dtype, {8}, -3e38)}}});
  }
}

TEST(Numerics, AnEinsumHandsOnEveryBitOfItsFirstSum) {
  Builder b;
  const Value x = b.Input("x", kF16, {16, 16});
  const Value w = b.Input("w", kF16, {16, 16});
  const Value signs = b.Input("signs", kF16, {16, 16});
  b.Output("y", Einsum("ik,kj,jl->il", {x, w, signs}));
  std::vector<DType> operand_types;
  for (const Node& node : b.graph().nodes()) {
    if (!node.Is<op::Dot>()) continue;
    operand_types.push_back(b.graph()[node.operands[0]].type.dtype);
    EXPECT_FALSE(node.As<op::Dot>()->tf32);
  }
  EXPECT_THAT(operand_types, ::testing::ElementsAre(kF16, kF32));
  // The first sums are 16,385 in column 0 and 16,384 in the others. Half of them are subtracted.
  Tensor weights = Filled(kF16, {16, 16}, 1024);
  weights.Set(0, Scalar::FromDouble(kF16, 1025));
  Tensor halves = Filled(kF16, {16, 16}, 1);
  for (int i = 128; i < 256; ++i) halves.Set(i, Scalar::FromDouble(kF16, -1));
  const NamedTensors inputs = {{"x", Filled(kF16, {16, 16}, 1)}, {"w", weights}, {"signs", halves}};
  for (Numerics numerics : {Numerics::kDefault, Numerics::kStrict})
    ExpectEverywhere(1, b, {.numerics = numerics, .inputs = inputs});
}

TEST(Numerics, Float32ArithmeticHasTheBitsOfTheGraphAsWritten) {
  Builder b;
  const Value x = b.Input("x", kF32, {64, 40});
  const Value row = b.Input("row", kF32, {64, 1});
  b.Output("quotient", x / row);
  b.Output("root", Reciprocal(Sqrt(Abs(x))));
  b.Output("affine", x * row + x);
  EXPECT_THAT(Execute(b), MatchesReferenceExactly());
}

TEST(Numerics, AStepSeesEveryRoundingOfTheGraphAsWritten) {
  for (DType dtype : {kF32, kF16}) {
    Builder b;
    const Value pixels = Cast(b.Input("pixels", kU8, {16, 64}), dtype);
    const Value sums = MatMul(pixels, b.Constant(RandomIntegers(dtype, {64, 16}, -1, 1)));
    b.Output("round_trip", Cast((pixels / 255 - 0.5) * 255 + 127.5, kI32));
    b.Output("tenths", Map(ScalarOp::kFloor, {pixels * 0.1 + 0.5}));
    b.Output("cosine", Less(pixels * Reciprocal(Sqrt(pixels * pixels)), ScalarLike(pixels, 1)));
    const Value scales = b.Constant(Fractions(dtype, {16}));
    b.Output("columns", Map(ScalarOp::kFloor, {sums * scales / scales}));
    const NamedTensors inputs = {{"pixels", RandomIntegers(kU8, {16, 64}, 0, 255)}};
    Outcome outcome = Execute(b, {.inputs = inputs});
    EXPECT_THAT(outcome, MatchesReferenceExactly());
    outcome.expected = Evaluate(b.Build().value(), inputs, Numerics::kStrict).value();
    EXPECT_THAT(outcome, MatchesReferenceExactly());
  }
}

TEST(Numerics, AConvolutionKeepsAnInfinityAndHidesWhatZeroWeightsHide) {
  Tensor x = RandomIntegers(kF32, {1, 48, 8, 8}, -3, 3);
  Tensor w = RandomIntegers(kF32, {48, 48, 3, 3}, 1, 3);
  // The last row of each window is masked, and the image's last row is huge.
  for (int64_t i = 0; i < w.size(); ++i) {
    if (i % 9 >= 6) w.Set(i, Scalar::FromDouble(kF32, 0));
  }
  for (int64_t i = 0; i < x.size(); ++i) {
    if (i % 64 >= 56) x.Set(i, Scalar::FromDouble(kF32, 1e9));
  }
  x.Set(3, Scalar::FromDouble(kF32, INFINITY));
  Builder b;
  const WindowAxis axis{.size = 3, .before = 1, .after = 1};
  const Value y =
      Convolution(b.Input("x", kF32, {1, 48, 8, 8}), b.Constant(w), std::nullopt, {axis, axis});
  b.Output("y", Slice(y, 2, 0, 7));
  const Outcome outcome = Execute(b, {.inputs = {{"x", x}}});
  ASSERT_THAT(outcome, MatchesReferenceExactly());
  EXPECT_EQ(std::ranges::count(outcome.outputs[0].tensor.ToDoubles(), INFINITY), 48 * 6);
}

}  // namespace
}  // namespace cinn_like
