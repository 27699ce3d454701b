#include <algorithm>
#include <utility>
#include <vector>

#include "hlir/sensitive_values.h"
#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"
#include "passes/graph/rules.h"

namespace cinn_like {
namespace {

// x*x*x rounds twice, so it stands for pow(x, 3) only where the last bit decides nothing. That
// depends on the readers, which a rule cannot see.
Graph MultiplyOutCubes(Graph graph) {
  const auto is_cube = [&](const Node& node) {
    return node.Is(ScalarOp::kPow) && SplatOf(graph, node.operands[1]) == 3;
  };
  if (std::ranges::none_of(graph.nodes(), is_cube)) return graph;
  const std::vector<bool> sensitive = SensitiveValues(graph);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    if (!is_cube(graph[id]) || sensitive[id]) return kKeep;
    const NodeId x = r.CopyOf(graph[id].operands[0]);
    return r.Map(ScalarOp::kMul, {r.Map(ScalarOp::kMul, {x, x}), x});
  });
}

}  // namespace

Graph Simplify(const Graph& graph, Numerics numerics) {
  // A node goes to the first rule that takes it. Broadcasts move out of the way before folding, so
  // that they are not materialised.
  Graph simple = ApplyRules(graph, numerics,
                            {
                                RemoveEmptyTensors,
                                ShrinkUniformConstant,
                                CountingConstantToIota,
                                TriangularConstantToComparison,
                                SimplifyReshape,
                                SimplifyView,
                                MapBeforeBroadcast,
                                SimplifyReduce,
                                SimplifyCast,
                                SimplifyAlgebra,
                                SplitWideDot,
                                SolvePositions,
                                GatherToView,
                                FoldConstants,
                                TransposeConstantOperand,
                                SplitWideConcat,
                            });
  return numerics == Numerics::kDefault ? MultiplyOutCubes(simple) : simple;
}

}  // namespace cinn_like
