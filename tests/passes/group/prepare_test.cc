#include "passes/group/prepare.h"

#include <gmock/gmock.h>

#include <set>

#include "hlir/ops.h"
#include "passes/group/group.h"

namespace cinn_like {
namespace {

TEST(Prepare, EveryOutputGetsComputedStorageOfItsOwn) {
  Builder b;
  const Value x = b.Input("x", kF32, {2, 3});
  const Value y = Exp(x);
  for (Value value : {x, y, y, Reshape(y, {6}), Transpose(y, {1, 0}), Slice(y, 0, 0, 1), b.Iota(4),
                      b.Constant(kF32, 1)}) {
    b.Output(absl::StrCat("y", b.graph().outputs().size()), value);
  }
  const Graph graph = PrepareForFusion(b.graph());
  std::set<NodeId> storage;
  for (const Output& output : graph.outputs()) {
    EXPECT_TRUE(IsComputed(graph[StorageOf(graph, output.node)])) << output.name;
    EXPECT_TRUE(storage.insert(StorageOf(graph, output.node)).second) << output.name;
  }
}

TEST(Prepare, AReshapedOutputNeedsNoCopy) {
  Builder b;
  b.Output("y", Reshape(Exp(b.Input("x", kF32, {2, 3})), {6}));
  EXPECT_TRUE(StructurallyEqual(PrepareForFusion(b.graph()), b.graph()));
}

TEST(Prepare, LongChainsOfViewsAreBroken) {
  Builder b;
  Value x = b.Input("x", kF32, {6, 35});
  for (int i = 0; i < 40; ++i) x = Reshape(Transpose(x, {1, 0}), {6, 35});
  b.Output("y", Exp(x));
  const Graph graph = PrepareForFusion(b.graph());
  int stacked = 0;
  for (const Node& node : graph.nodes()) {
    stacked = IsInlinedEverywhere(node) ? stacked + 1 : 0;
    EXPECT_LE(stacked, kMaxStackedViews);
  }
}

TEST(RoundedNodes, ReachBackThroughMovesButNotThroughArithmetic) {
  Builder b;
  const Value inner = Exp(b.Input("x", kF16, {2, 3}));
  const Value moved = Log(inner);
  const Value stored = Concat({Transpose(moved, {1, 0}), b.Input("y", kF16, {3, 2})}, 0);
  const std::vector<bool> rounded = RoundedNodes(b.graph(), {stored.id()}, Numerics::kDefault);
  EXPECT_TRUE(rounded[stored.id()]);
  EXPECT_TRUE(rounded[moved.id()]);
  EXPECT_FALSE(rounded[inner.id()]);
  EXPECT_THAT(RoundedNodes(b.graph(), {}, Numerics::kStrict), ::testing::Each(true));
}

TEST(RoundedNodes, ReachBackThroughAMaximumButNotThroughASum) {
  Builder b;
  const Value x = Exp(b.Input("x", kF16, {2, 3}));
  const NodeId largest = ReduceMax(x, {1}).id();
  const NodeId sum = ReduceSum(x, {1}).id();
  EXPECT_TRUE(RoundedNodes(b.graph(), {largest}, Numerics::kDefault)[x.id()]);
  EXPECT_FALSE(RoundedNodes(b.graph(), {sum}, Numerics::kDefault)[x.id()]);
}

}  // namespace
}  // namespace cinn_like
