#include "passes/group/indexing.h"

#include <gmock/gmock.h>

#include <set>

#include "hlir/ops.h"

namespace cinn_like {
namespace {

using ::testing::ElementsAre;

std::vector<int64_t> PositionsRead(Value view) {
  const Graph& graph = view.builder().graph();
  const Node& node = graph[view.id()];
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < node.type.elements().value(); ++i) {
    positions.push_back(PositionInOperand(node, graph[node.operands[0]].type.shape, i).value());
  }
  return positions;
}

TEST(Indexing, FlattenUndoesUnflattenSymbolically) {
  const Shape shape = {3, 1, 5, 7};
  const Expr position = Expr::Index("position", 105);
  EXPECT_EQ(Flatten(Unflatten(position, shape), shape), position);
  EXPECT_THAT(Unflatten(104, shape), ElementsAre(2, 0, 4, 6));
}

TEST(Indexing, OpenShapesFlattenAndSplitAsConstantOnesDo) {
  const Expr a = Expr::Symbol("a", {0, kMaxElements}), b = Expr::Symbol("b", {0, kMaxElements});
  for (const Shape& shape : std::vector<Shape>{
           {a, b, 768}, {a, 12, b, b}, {4, a + b, 8 * b, 3}, {a, (b + 1) / 2, b + 1}}) {
    const Expr elements = Product(shape);
    const Expr position = RowSplit::Position(elements);
    const Coordinates at = Unflatten(position, shape);
    EXPECT_EQ(Flatten(at, shape), position) << ToString(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::optional<RowSplit> split = RowSplit::Create(at[axis], elements, shape[axis]);
      ASSERT_TRUE(split) << ToString(shape) << axis;
      const Expr row = Expr::Index("row", shape[axis]);
      const Expr found =
          split->RowOf(split->PositionOf(row, Expr::Index("inner", split->row_length())));
      EXPECT_EQ(found, row) << found.ToString();
    }
  }
}

TEST(Indexing, ViewsReadTheirOperandsElements) {
  Builder b;
  const Value x = b.Input("x", kF32, {2, 3});
  EXPECT_THAT(PositionsRead(Transpose(x, {1, 0})), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(PositionsRead(Slice(x, 1, 2, 2, -2)), ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(PositionsRead(BroadcastTo(b.Input("y", kF32, {2, 1}), {2, 2})),
              ElementsAre(0, 0, 1, 1));
}

TEST(Indexing, OnlyAxesThatAreCopiedWholeAreShared) {
  Builder b;
  const Value x = b.Input("x", kF32, {4, 5, 6});
  const auto shared = [&](Value value, int operand = 0) {
    return SharedAxes(b.graph(), value.id(), operand);
  };
  EXPECT_THAT(shared(Transpose(x, {2, 0, 1})), ElementsAre(2, 0, 1));
  EXPECT_THAT(shared(Slice(x, 1, 0, 4)), ElementsAre(0, -1, 2));
  EXPECT_THAT(shared(Slice(x, 1, 4, 5, -1)), ElementsAre(0, -1, 2));
  EXPECT_THAT(shared(ReduceSum(x, {0, 1})), ElementsAre(2));
  EXPECT_THAT(shared(Concat({x, x}, 2), 1), ElementsAre(0, 1, -1));
  EXPECT_THAT(shared(Gather(x, b.Input("ids", kI32, {5}), 1)), ElementsAre(0, -1, 2));
}

TEST(RowSplit, VisitsEveryElementOnceAndInItsOwnRow) {
  const Expr p = RowSplit::Position(120);
  const std::vector<std::pair<Expr, int64_t>> splits = {
      {p / 5, 24}, {p % 5, 5}, {p / 5 % 4, 4}, {p % 5 * 2 + p / 60, 10}, {p, 120}, {0, 1}};
  for (const auto& [row_of, rows] : splits) {
    SCOPED_TRACE(row_of.ToString());
    const std::optional<RowSplit> split = RowSplit::Create(row_of, 120, rows);
    ASSERT_TRUE(split.has_value());
    std::set<int64_t> visited;
    for (int64_t i = 0; i < 120; ++i) {
      const Expr position = split->PositionOf(i % rows, i / rows);
      EXPECT_EQ(split->RowOf(position), i % rows);
      EXPECT_EQ((Substitution{{p, position}}(row_of)), i % rows);
      visited.insert(position.value());
    }
    EXPECT_EQ(visited.size(), 120);
    EXPECT_EQ(*visited.rbegin(), 119);
  }
}

TEST(RowSplit, RefusesRowsThatAreUnevenOrEmpty) {
  const Expr p = RowSplit::Position(120);
  EXPECT_FALSE(RowSplit::Create(p / 7, 120, 18));
  EXPECT_FALSE(RowSplit::Create(p % 7, 120, 7));
  EXPECT_FALSE(RowSplit::Create(p % 5 * 2, 120, 10));
  EXPECT_FALSE(RowSplit::Create(p % 5 + 1, 120, 5));
  EXPECT_FALSE(RowSplit::Create(p % 4 + p % 6 * 4, 120, 24));
}

}  // namespace
}  // namespace cinn_like
