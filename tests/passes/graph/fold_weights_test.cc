#include "passes/graph/passes.h"

#include "passes/fusion/conditions.h"
#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

using enum Numerics;
using testing::HasSubstr;

class FoldWeightsTest : public testing::Test {
 protected:
  static Graph Folded(const std::vector<Value>& outputs) {
    const Graph simple = FoldBatchesIntoRows(Simplify(GraphOf(outputs), kDefault));
    return LayOutWeights(JoinSiblingDots(FoldColumnScales(simple), JoinsWeights), kDefault);
  }
  static Graph Exactly(const std::vector<Value>& outputs) {
    const Graph before = GraphOf(outputs);
    Graph after = Folded(outputs);
    EXPECT_TRUE(SameResults(before, after, RandomInputs(before), kDefault));
    return after;
  }
  static std::string Roughly(Value y) {
    EXPECT_TRUE(CloseResults(GraphOf({y}), Folded({y}), 2e-3));
    return Formula(Folded({y}));
  }
  // The largest constant.
  static const Tensor& Weight(const Graph& graph) {
    const auto size = [](const Node& node) {
      return node.Is<op::Constant>() ? node.type.bytes().value() : 0;
    };
    return std::ranges::max_element(graph.nodes(), {}, size)->As<op::Constant>()->value;
  }

  Value Table(std::vector<int64_t> shape, DType dtype = kF16) {
    return RandomConstant(b, dtype, std::move(shape));
  }
  static Value Turn(Value matrix) { return Transpose(matrix, {1, 0}); }
  static Value Heads(Value y) { return Transpose(y, {1, 0, 2}); }

  Builder b;
  const Value x = b.Input("x", kF16, {2, 3, 64});
};

TEST_F(FoldWeightsTest, AMatrixIsNotCopiedWhicheverWayItLies) {
  const Value plain = Table({64, 48});
  const Value tied = Table({51, 64});
  EXPECT_EQ(Weight(Exactly({MatMul(x, plain)})).data(),
            b.graph()[plain.id()].As<op::Constant>()->value.data());
  const Graph graph =
      Exactly({MatMul(x, Turn(tied)), Gather(tied, Cast(b.Input("i", kBool, {3}), kI64), 0)});
  EXPECT_EQ(CountOps(graph, "constant"), 1);
  EXPECT_EQ(Weight(graph).data(), b.graph()[tied.id()].As<op::Constant>()->value.data());
}

TEST_F(FoldWeightsTest, RaggedRowsAreTurnedToWholeVectors) {
  EXPECT_EQ(Weight(Exactly({MatMul(x, Table({64, 51}))})).TypeString(), "float16[51, 64]");
  EXPECT_EQ(Weight(Exactly({MatMul(Slice(x, 2, 0, 63), Table({63, 51}))})).TypeString(),
            "float16[63, 51]");
}

TEST_F(FoldWeightsTest, LargeCastsAndViewsAreDoneOnce) {
  const Value w =
      Reshape(Transpose(Cast(Table({16400, 16, 4}, kF32), kF16), {0, 2, 1}), {16400, 64});
  const Graph graph = Exactly({MatMul(x, Turn(w))});
  EXPECT_EQ(Formula(graph), "reshape(dot(reshape(x), view(constant)))");
  EXPECT_EQ(Weight(graph).TypeString(), "float16[16400, 64]");
}

TEST_F(FoldWeightsTest, QuantisedWeightsStayQuantised) {
  const auto quantised = [&] {
    const Value w = Cast(Table({48, 16, 4}, kI8), kF16) * Table({48, 1, 1});
    return Turn(Reshape(Transpose(w, {0, 2, 1}), {48, 64}));
  };
  const Graph graph = Exactly({Heads(MatMul(x, quantised())), Heads(MatMul(x, quantised())),
                               MatMul(x, quantised()) * Table({48})});
  EXPECT_EQ(Weight(graph).TypeString(), "int8[48, 64]");
  EXPECT_EQ(CountOps(graph, "dot"), 3);
}

TEST_F(FoldWeightsTest, ABatchNormLeavesOneAddition) {
  const Value y = Cast(MatMul(x, Turn(Table({48, 64}))) + Table({48}), kF32);
  const auto column = [&] { return Table({48}, kF32); };
  EXPECT_EQ(Roughly(Relu((y - column()) / (Abs(column()) + 1) * column() + column())),
            "max(add(float32(reshape(dot(reshape(x), view(constant)))), view(constant)), 0)");
}

TEST_F(FoldWeightsTest, OtherScalesStayInTheEpilogue) {
  const Value y = MatMul(x, Table({64, 48}));
  const Value columns = Table({48});
  for (Value scaled : {y * 3, y * Table({3, 1}), y * b.Input("s", kF16, {48}), Relu(y) * columns,
                       Cast(y, kF16) * columns, y * columns + y,
                       Turn(MatMul(Reshape(x, {6, 64}), Table({64, 6}))) * Table({6})}) {
    EXPECT_THAT(Roughly(scaled), HasSubstr("mul("));
  }
  EXPECT_THAT(Formula(Folded({columns / y})), HasSubstr("div("));
}

TEST_F(FoldWeightsTest, AScaleThatTheWeightsCannotHoldStays) {
  const Value y = Cast(MatMul(x, Table({64, 48})), kF32);
  for (double scale : {1e-7, 1e5, static_cast<double>(INFINITY)}) {
    EXPECT_THAT(Formula(Exactly({y * (Table({48}, kF32) * scale)})), HasSubstr("mul(")) << scale;
  }
}

TEST_F(FoldWeightsTest, OneColumnThatTheWeightsCannotHoldKeepsAllScalesOut) {
  for (auto [dtype, scale] : {std::pair(kF16, 1e-6), {kBF16, 3e38}, {kF32, 3e38}}) {
    std::vector<double> scales(48, 1);
    scales[7] = scale;
    const Value y = Cast(MatMul(Cast(x, dtype), Table({64, 48}, dtype)), kF32);
    EXPECT_THAT(Formula(Folded({y * b.Constant(Tensor::FromDoubles(kF32, {48}, scales))})),
                HasSubstr("mul("));
  }
}

TEST_F(FoldWeightsTest, NoScaledWeightBecomesZero) {
  std::vector<double> weights(size_t{64} * 2, 1);
  weights[0] = 0x1p-24;
  const Value y = MatMul(x, b.Constant(Tensor::FromDoubles(kF16, {64, 2}, weights)));
  const Graph graph = Folded({y * b.Constant(Tensor::FromDoubles(kF16, {2}, {0.25, 2}))});
  EXPECT_EQ(CountOps(graph, "mul"), 0);
  EXPECT_EQ(Weight(graph).Get(0).ToDouble(), 0x1p-24);
}

TEST_F(FoldWeightsTest, SiblingsShareOneDotAndOneAddition) {
  const Graph graph =
      Exactly({Heads(MatMul(x, Turn(Table({48, 64}))) + Table({48})),
               Heads(MatMul(x, Table({64, 16}))), Heads(Table({8}) + MatMul(x, Table({64, 8})))});
  EXPECT_EQ(CountOps(graph, "dot"), 1);
  EXPECT_EQ(CountOps(graph, "add"), 1);
  EXPECT_EQ(Weight(graph).TypeString(), "float16[72, 64]");
}

TEST_F(FoldWeightsTest, SiblingsWithEpiloguesOrRaggedColumnsStayApart) {
  const auto project = [&](int64_t columns) { return MatMul(x, Table({64, columns})); };
  EXPECT_EQ(CountOps(Exactly({Sigmoid(project(16)) * project(16)}), "dot"), 2);
  EXPECT_EQ(CountOps(Exactly({project(16), project(16)}), "dot"), 2);
  EXPECT_EQ(CountOps(Exactly({Heads(project(12)), Heads(project(12))}), "dot"), 2);
  EXPECT_EQ(CountOps(Exactly({Heads(project(16)), Heads(MatMul(-x, Table({64, 16})))}), "dot"), 2);
}

TEST_F(FoldWeightsTest, WorksAtOpenSizes) {
  const Value open =
      b.Input("open", kF16, {Expr::Symbol("batch", {0, 99}), Expr::Symbol("length", {0, 99}), 64});
  const auto project = [&] {
    return Heads(MatMul(open, Table({64, 16})) * Table({16}) + Table({16}));
  };
  const Graph graph = Folded({project(), project()});
  EXPECT_EQ(CountOps(graph, "dot"), 1);
  EXPECT_EQ(CountOps(graph, "mul"), 0);
}

}  // namespace
}  // namespace cinn_like
