#include "passes/graph/simplify.h"

#include "passes/graph/rules.h"

namespace cinn_like {

Graph Simplify(const Graph& graph, Numerics numerics) {
  // A node goes to the first rule that takes it. Broadcasts move out of the way before folding, so
  // that they are not materialised.
  return ApplyRules(graph, numerics,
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
                        WidenFoldingScatter,
                        SolvePositions,
                        GatherToView,
                        FoldConstants,
                        TransposeConstantOperand,
                        SplitWideConcat,
                    });
}

}  // namespace cinn_like
