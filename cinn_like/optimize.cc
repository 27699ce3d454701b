// The graph passes, in order.
#include "cinn_like/compile.h"
#include "passes/graph/choose_layouts.h"
#include "passes/graph/combine_statistics.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/fold_weights.h"
#include "passes/graph/harden_masks.h"
#include "passes/graph/relax_numerics.h"
#include "passes/graph/shape_dots.h"
#include "passes/graph/simplify.h"
#include "passes/group/prepare.h"

namespace cinn_like {
namespace {

// A shorter row stays in one block's registers, where a second pass costs less than a tuple does.
constexpr int64_t kShortestCombinedRow = 16384;

bool IsLongRow(const Type& operand, const op::Reduce& reduce) {
  int64_t length = 1;
  for (int axis : reduce.axes) length *= operand.shape[axis].hint();
  return length > kShortestCombinedRow;
}

}  // namespace

Graph Optimize(const Graph& graph, Numerics numerics) {
  Graph optimized = Simplify(graph, numerics);
  const bool relaxed = numerics == Numerics::kDefault;
  if (relaxed) optimized = HardenMasks(FindAttention(optimized));
  optimized = SinkTransposes(optimized);
  optimized = FoldBatchesIntoRows(optimized);
  if (relaxed) optimized = FoldColumnScales(optimized);
  optimized = JoinSiblingDots(optimized);
  optimized = ArrangeWindows(optimized);
  optimized = LayOutWeights(optimized, numerics);
  if (relaxed) {
    optimized = CombineStatistics(optimized, IsLongRow);
    optimized = FormFusedMultiplyAdds(optimized);
    optimized = ChooseApproximations(optimized);
  }
  return PrepareForFusion(ShapeDots(optimized));
}

}  // namespace cinn_like
