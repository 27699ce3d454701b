#include "passes/graph/passes.h"

#include "passes/graph/find_attention.h"
#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

using testing::HasSubstr;
using testing::Not;

class ShapeDotsTest : public testing::Test {
 protected:
  static Graph Shaped(Value y) {
    return ShapeDots(
        FoldBatchesIntoRows(FindAttention(Simplify(GraphOf({y}), Numerics::kDefault), FitsATile)),
        /*has_tensor_cores=*/true);
  }
  static std::string Checked(Value y) {
    const Graph before = GraphOf({y});
    EXPECT_TRUE(SameResults(before, Shaped(y), RandomInputs(before), Numerics::kDefault, 1e-5));
    return Formula(Shaped(y));
  }
  Value In(const std::string& name, Shape shape) { return b.Input(name, kF32, std::move(shape)); }

  Builder b;
  const Value x = In("x", {2, 3, 4});
  const Value w = In("w", {4, 5});
};

TEST_F(ShapeDotsTest, ABatchThatSharesItsWeightsBecomesRows) {
  EXPECT_EQ(Checked(MatMul(x, w)), "reshape(dot(reshape(x), w))");
  EXPECT_EQ(Checked(MatMul(x, In("each", {2, 4, 5}))), "dot(x, each)");
  EXPECT_EQ(Checked(MatMul(In("left", {5, 3}), x)), "dot(view(left), x)");
  EXPECT_EQ(Checked(MatMul(In("deep", {2, 6, 3, 4}), In("outer", {2, 1, 4, 5}))),
            "reshape(dot(reshape(deep), view(outer)))");
}

TEST_F(ShapeDotsTest, ADotThatReusesNothingBecomesASum) {
  for (Value y : {MatMul(In("row", {1, 4}), w), MatMul(x, In("column", {4, 1})),
                  MatMul(In("tall", {3, 1}), In("flat", {1, 5}))}) {
    EXPECT_THAT(Checked(y), Not(HasSubstr("dot")));
  }
  EXPECT_THAT(Checked(MatMul(In("rows", {6, 1, 4}), w)), HasSubstr("dot"));
}

TEST_F(ShapeDotsTest, OnlyAComputedOperandWithoutStridesIsCopied) {
  const auto merged = [](Value y) { return Reshape(Transpose(y, {1, 0, 2}), {3, 8}); };
  const Value wide = In("wide", {8, 5});
  EXPECT_EQ(Checked(MatMul(merged(-x), wide)), "dot(copy(reshape(view(neg(x)))), wide)");
  EXPECT_EQ(Checked(MatMul(merged(x), wide)), "dot(reshape(view(x)), wide)");
  EXPECT_EQ(Checked(MatMul(Transpose(-wide, {1, 0}), wide)), "dot(view(neg(wide)), wide)");
}

TEST_F(ShapeDotsTest, AttentionKeepsItsShapes) {
  const Value one = In("one", {2, 1, 4});
  EXPECT_THAT(Checked(MatMul(Softmax(MatMul(one, w), -1), Transpose(w, {1, 0}))),
              testing::StartsWith("dot(div(exp(sub(dot(one, view(w)), "));
}

TEST_F(ShapeDotsTest, OpenSizesNeedNoMoreCopiesThanFixedOnes) {
  const Expr batch = Expr::Symbol("batch", {0, 1024});
  const Expr length = Expr::Symbol("length", {0, 1024});
  const Value y = -In("y", {batch, length, 4});
  EXPECT_EQ(Formula(Shaped(MatMul(y, w))), "reshape(dot(reshape(neg(y)), w))");
  const Value heads = Transpose(-In("heads", {batch, 2, length, 2}), {0, 2, 1, 3});
  EXPECT_EQ(CountOps(Shaped(MatMul(Reshape(heads, {batch, length, 4}), w)), "copy"), 1);
}

}  // namespace
TEST_F(ShapeDotsTest, AllReadersOfAMatrixShareOneCopy) {
  const Value heads = Reshape(Transpose(Exp(In("heads", {2, 3, 5, 4})), {0, 2, 1, 3}), {10, 12});
  const Value y =
      MatMul(MatMul(Transpose(heads, {1, 0}), In("a", {10, 10})), MatMul(heads, In("c", {12, 12})));
  Checked(y);
  EXPECT_EQ(CountOps(Shaped(y), "copy"), 1);
}

}  // namespace cinn_like
