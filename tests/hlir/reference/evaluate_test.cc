#include "hlir/reference/evaluate.h"

#include <gmock/gmock.h>

#include <cmath>

#include "hlir/ops.h"

namespace cinn_like {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::Pointwise;

class EvaluateTest : public testing::Test {
 protected:
  static absl::StatusOr<NamedTensors> Outputs(const std::vector<Value>& outputs,
                                              const NamedTensors& inputs = {},
                                              Numerics numerics = Numerics::kDefault) {
    EXPECT_EQ(outputs[0].builder().status(), absl::OkStatus());
    Graph graph = outputs[0].builder().graph();
    for (Value value : outputs) graph.AddOutput(absl::StrCat("y", value.id()), value.id());
    return Evaluate(graph, inputs, numerics);
  }
  static std::vector<double> Values(Value y, Numerics numerics = Numerics::kDefault) {
    return Outputs({y}, {}, numerics).value()[0].tensor.ToDoubles();
  }
  static std::string Error(Value y, const NamedTensors& inputs = {}) {
    return std::string(Outputs({y}, inputs).status().message());
  }
  static auto Near(const std::vector<double>& values) {
    return Pointwise(DoubleNear(1e-6), values);
  }

  Value Vector(DType dtype, const std::vector<double>& values) {
    return b.Constant(Tensor::FromDoubles(dtype, {static_cast<int64_t>(values.size())}, values));
  }
  // 0, 1, 2, ... in this shape.
  Value Count(const Shape& shape, DType dtype = kF32) {
    return Reshape(Cast(b.Iota(Product(shape)), dtype), shape);
  }

  Builder b;
  const Value x = Count({2, 3});
};

TEST_F(EvaluateTest, MovesElements) {
  EXPECT_THAT(Values(Reshape(Transpose(x, {1, 0}), {6})), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(Values(Slice(x, 1, 2, 2, -2)), ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(Values(-BroadcastTo(Slice(x, 1, 1, 1), {2, 2})), ElementsAre(-1, -1, -4, -4));
  EXPECT_THAT(Values(Pad(x, 1, 1, -1, ScalarLike(x, 9))), ElementsAre(9, 0, 1, 9, 3, 4));
  const op::View windows{{{2, 0, 2}, {3, 0, 1}}, {1}};
  EXPECT_THAT(Values(b.Add(windows, {Count({6})})), ElementsAre(1, 2, 3, 3, 4, 5));
}

TEST_F(EvaluateTest, GathersFromEitherEnd) {
  EXPECT_THAT(Values(Gather(x, Vector(kI8, {-1, 0}), 1)), ElementsAre(2, 0, 5, 3));
  const Value rows = Reshape(Vector(kU8, {1, 0, 1}), {1, 3});
  EXPECT_THAT(Values(GatherElements(x, rows, 0)), ElementsAre(3, 1, 5));
}

TEST_F(EvaluateTest, NamesTheGatherWhoseIndexIsOutOfRange) {
  b.SetName("lookup");
  EXPECT_EQ(Error(Gather(x, Vector(kI64, {0, -4, 3}), 1)),
            "node 'lookup': gather: index -4 is out of range for an axis of 3");
  EXPECT_THAT(Error(Gather(x, Cast(Vector(kI64, {-1}), kU64), 1)),
              HasSubstr("18446744073709551615"));
}

TEST_F(EvaluateTest, IntegersWrapInTheirOwnType) {
  const Value bytes = Vector(kI8, {100, 100, -128});
  EXPECT_THAT(Values((bytes + bytes) / 2), ElementsAre(-28, -28, 0));
  EXPECT_THAT(Values(ReduceSum(Abs(bytes), {0})), ElementsAre(72));
  EXPECT_THAT(Values(MatMul(bytes, bytes)), ElementsAre(32));
  EXPECT_THAT(Values(ReduceMean(bytes, {0})), ElementsAre(24));
}

TEST_F(EvaluateTest, Reduces) {
  const Value cube = Count({2, 3, 2});
  EXPECT_THAT(Values(ReduceSum(cube, {0, 2})), ElementsAre(14, 22, 30));
  EXPECT_THAT(Values(Reduce(Combiner::kProduct, x, {0})), ElementsAre(0, 4, 10));
  EXPECT_THAT(Values(Reduce(Combiner::kMin, Less(x, ScalarLike(x, 4)), {1})), ElementsAre(1, 0));
  EXPECT_THAT(Values(ReduceSum(Vector(kF32, {1e20, 1e10, -1e20}) / 1e10, {0})), Near({1}));
  EXPECT_THAT(Values(ReduceMax(Vector(kF32, {1, NAN, 2}), {0})), ElementsAre(IsNan()));
}

TEST_F(EvaluateTest, ALongFloat64SumRoundsOnce) {
  EXPECT_THAT(Values(ReduceSum(BroadcastTo(Vector(kF64, {0.1}), {100000}), {0})), ElementsAre(1e4));
  EXPECT_THAT(Values(ReduceSum(Vector(kF64, {1, INFINITY, 1}), {0})), ElementsAre(INFINITY));
}

TEST_F(EvaluateTest, ArgMaxTakesTheFirstOfEqualsOrTheFirstNan) {
  const Value ties = Transpose(Reshape(Vector(kF32, {0, 9, 0, 9, 0, 0}), {2, 3}), {1, 0});
  EXPECT_THAT(Values(Reduce(Combiner::kArgMax, ties, {0, 1})), ElementsAre(1));
  EXPECT_THAT(Values(Reduce(Combiner::kArgMin, Vector(kF32, {1, NAN, 0, NAN}), {0})),
              ElementsAre(1));
}

TEST_F(EvaluateTest, ComputesBothFieldsOfATupleCombiner) {
  const auto field = [&](Combiner combiner, int which) {
    return Values(b.Add(op::Reduce{combiner, {1}, which}, {x + 50000}));
  };
  EXPECT_THAT(field(Combiner::kMoments, 0), ElementsAre(50001, 50004));
  EXPECT_THAT(field(Combiner::kMoments, 1), ElementsAre(2, 2));
  EXPECT_THAT(field(Combiner::kMaxAndExpSum, 0), ElementsAre(50002, 50005));
  EXPECT_THAT(field(Combiner::kMaxAndExpSum, 1),
              Each(DoubleNear(1 + std::exp(-1) + std::exp(-2), 1e-6)));
}

TEST_F(EvaluateTest, HandlesEmptyTensors) {
  const Value none = Slice(x, 1, 0, 0);
  EXPECT_THAT(Values(Exp(none)), ElementsAre());
  EXPECT_THAT(Values(ReduceMax(none, {1})), ElementsAre(-INFINITY, -INFINITY));
  EXPECT_THAT(Values(MatMul(none, Transpose(none, {1, 0}))), ElementsAre(0, 0, 0, 0));
  EXPECT_EQ(Values(Concat({none, x}, 1)), Values(x));
}

TEST_F(EvaluateTest, ABatchedDotIsASumOfProducts) {
  // Large enough for several panels and several threads.
  const Value left = Count({3, 41, 80}, kF64);
  const Value right = Transpose(Count({3, 70, 80}, kF64), {0, 2, 1});
  const Value products = Reshape(left, {3, 41, 80, 1}) * Reshape(right, {3, 1, 80, 70});
  EXPECT_EQ(Values(MatMul(left, right)), Values(ReduceSum(products, {2})));
  EXPECT_THAT(Values(MatMul(x, Transpose(x, {1, 0}))), ElementsAre(5, 14, 14, 50));
}

TEST_F(EvaluateTest, CompositeOpsMatchTheirDefinitions) {
  const Value row = Vector(kF32, {1, 3});
  const double low = 1 / (1 + std::exp(2));
  EXPECT_THAT(Values(Softmax(row + 1000, 0)), Near({low, 1 - low}));
  EXPECT_THAT(Values(LogSoftmax(row, 0)), Near({std::log(low), std::log(1 - low)}));
  EXPECT_THAT(Values(LayerNorm(row, {0}, 3, row, ScalarLike(row, 1))), Near({0.5, 2.5}));
  EXPECT_THAT(Values(RmsNorm(row, {0}, 4)), Near({1.0 / 3, 1}));
  EXPECT_THAT(Values(Gelu(row)), Near({0.8413447, 2.9959503}));
  EXPECT_THAT(Values(GeluTanh(row)), Near({0.8411920, 2.9963626}));
}

TEST_F(EvaluateTest, SixteenBitsRoundAtCastsAndOutputsOrEverywhereIfStrict) {
  const Value big = Vector(kF16, {2048});
  const Value odd = big + 1;
  EXPECT_THAT(Values(odd - big), ElementsAre(1));
  EXPECT_THAT(Values(odd - big, Numerics::kStrict), ElementsAre(0));
  EXPECT_THAT(Values(Cast(odd, kF16) - big), ElementsAre(0));
  const auto beside = [&](Value other) {
    return (*Outputs({odd - big, other}))[0].tensor.ToDoubles();
  };
  EXPECT_THAT(beside(odd), ElementsAre(0));
  EXPECT_THAT(beside(Concat({big, BroadcastTo(odd, {2})}, 0)), ElementsAre(0));
  EXPECT_THAT(beside(-odd), ElementsAre(1));
}

TEST_F(EvaluateTest, ChecksItsInputs) {
  const Value w = b.Input("w", kBF16, {1});
  EXPECT_EQ(Error(w), "input 'w': is missing; it must be bfloat16[1]");
  EXPECT_EQ(Error(w, {{"w", Tensor(kF16, {1})}}),
            "input 'w': is float16[1], but must be bfloat16[1]");
  EXPECT_THAT(Error(w, {{"w", Tensor(kBF16, {2})}}), HasSubstr("bfloat16[2]"));
  const auto outputs = Outputs({Cast(w, kF32)}, {{"w", Tensor::FromDoubles(kF32, {1}, {257})}});
  EXPECT_THAT((*outputs)[0].tensor.ToDoubles(), ElementsAre(256));
}

TEST_F(EvaluateTest, AHugeTensorIsAnErrorUnlessItIsOnlyABroadcast) {
  const Value huge = Exp(BroadcastTo(b.Constant(kF64, 0), {1 << 20, 1 << 20}));
  EXPECT_THAT(Error(huge), HasSubstr("does not fit in memory"));
  EXPECT_THAT(Values(Slice(Slice(huge, 0, 5, 1), 1, 7, 2)), ElementsAre(1, 1));
}

TEST_F(EvaluateTest, RefusesSymbolicExtents) {
  EXPECT_THAT(Error(b.Iota(Expr::Symbol("n", {1, 9}))), HasSubstr("unknown extent"));
}

}  // namespace
}  // namespace cinn_like
