// The graph passes, in order.
#include <algorithm>
#include <utility>

#include "cinn_like/compile.h"
#include "passes/graph/choose_layouts.h"
#include "passes/graph/combine_statistics.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/fold_weights.h"
#include "passes/graph/harden_masks.h"
#include "passes/graph/relax_numerics.h"
#include "passes/graph/shape_dots.h"
#include "passes/graph/simplify.h"
#include "passes/graph/winograd.h"
#include "passes/group/prepare.h"
#include "passes/schedule/cpu/cpu_tiling.h"

namespace cinn_like {
namespace {

// A shorter row stays in one block's registers, where a second pass costs less than a tuple does.
constexpr int64_t kShortestCombinedRow = 16384;
// A CPU would rather read a row again from its caches than take its exponentials twice.
constexpr int64_t kShortestCombinedSoftmaxOnCpu = int64_t{1} << 20;

bool IsLongRow(const Type& operand, const op::Reduce& reduce, const Target& target) {
  int64_t length = 1;
  for (int axis : reduce.axes) length *= operand.shape[axis].hint();
  const bool costly = target.cpu && reduce.combiner == Combiner::kMaxAndExpSum;
  return length > (costly ? kShortestCombinedSoftmaxOnCpu : kShortestCombinedRow);
}

Graph OptimizeDots(Graph graph, Numerics numerics, const Target& target) {
  const bool relaxed = numerics == Numerics::kDefault;
  if (relaxed) graph = HardenMasks(FindAttention(graph));
  graph = SinkTransposes(graph);
  graph = FoldBatchesIntoRows(graph);
  if (relaxed) graph = FoldColumnScales(graph);
  graph = JoinSiblingDots(graph);
  graph = ArrangeWindows(graph, target.cpu);
  if (relaxed && target.cpu) graph = UseWinograd(graph);
  return LayOutWeights(graph, numerics);
}

}  // namespace

Graph Optimize(const Graph& graph, Numerics numerics, const Target& target) {
  Graph optimized = Simplify(graph, numerics);
  const bool has_dots =
      std::ranges::any_of(optimized.nodes(), [](const Node& node) { return node.Is<op::Dot>(); });
  optimized =
      has_dots ? OptimizeDots(std::move(optimized), numerics, target) : SinkTransposes(optimized);
  if (numerics == Numerics::kDefault) {
    optimized = CombineStatistics(optimized, [&](const Type& operand, const op::Reduce& reduce) {
      return IsLongRow(operand, reduce, target);
    });
    // SSE2 would have to emulate them.
    if (!target.cpu || target.cpu->isa != Cpu::kSse2) optimized = FormFusedMultiplyAdds(optimized);
    optimized = ChooseApproximations(optimized);
  }
  if (has_dots) optimized = ShapeDots(optimized);
  if (has_dots && target.cpu) optimized = PackWeights(optimized, PanelColumns(target.cpu->lanes));
  return PrepareForFusion(optimized);
}

}  // namespace cinn_like
