#include "passes/cuda/prefetch.h"

#include <algorithm>

#include "passes/cuda/dots/tile_order.h"
#include "passes/cuda/rows/lower.h"

namespace cinn_like::cuda {
namespace {

constexpr int64_t kMostPrefetchedSteps = 4;
constexpr int64_t kMostStreamedRows = 64;
constexpr int kLineBytes = 128;

bool IsWeight(const Graph& graph, const Group& group, const Term& term) {
  if (term.kind != Term::kLoad || IsComputed(graph[term.node]) || !term.operands.empty() ||
      term.guard != kNoTerm)
    return false;
  return 8 * TypicalBytes(graph[term.node]) > TotalBytes(group.inputs) &&
         (group.dot ? term.axes.Has(Axis::kN) && term.axes.Has(Axis::kK)
                    : term.varies_by_row() && term.length == group.length);
}

void PrefetchAt(LoweringContext& context, const Group& group, Point point) {
  for (const Term& term : group.terms) {
    if (!IsWeight(context.graph, group, term) || context.builder.IsNever(point.Mask())) continue;
    context.builder.Emit({.opcode = kir::Opcode::kPrefetch,
                          .mask = point.Mask(),
                          .buffer = context.buffers.at(term.node),
                          .index = point.Here(term.position)});
  }
}

}  // namespace

bool StreamsWeights(const Graph& graph, const Group& group) {
  const bool multiplies_few_rows =
      group.dot ? Typical(group.dot->m) <= kMostStreamedRows && !group.Has(Stage::kReduce) &&
                      !group.has_scores()
                : group.stages[0].reduces_row() && !group.is_ragged() &&
                      TotalBytes(group.inputs) > kMostStreamedRows * TotalBytes(group.outputs);
  return multiplies_few_rows && std::ranges::any_of(group.terms, [&](const Term& term) {
           return IsWeight(graph, group, term);
         });
}

void PrefetchWeights(LoweringContext& context, const Group& group, const RowSchedule& schedule,
                     Expr block) {
  kir::Builder& b = context.builder;
  const ThreadLayout layout(b, schedule, GridOf(group, schedule, context.sms), block);
  const Expr row =
      layout.row_block * schedule.rows_per_block() + layout.row_thread * schedule.rows.vector;
  for (int64_t step = 0; step < std::min(schedule.StepsFor(group.length), kMostPrefetchedSteps);
       ++step) {
    const Expr inner = ((step * layout.grid.inner + layout.inner_block) * schedule.inner.threads +
                        layout.inner_thread) *
                       schedule.inner.vector;
    PrefetchAt(context, group,
               {context,
                group,
                {row, b.Below(row, group.rows)},
                {inner, b.Below(inner, group.length)},
                group.length});
  }
}

void PrefetchWeights(LoweringContext& context, const Group& group, const Tiling& tiling,
                     Expr block) {
  kir::Builder& b = context.builder;
  const DotTraits traits(group);
  const DotContext dots{context, b, traits, tiling};
  const TileWork work = Locate(dots, block);
  const bool along_k = traits.operands[traits.products[0].right].fast == Axis::kK;
  const int line = kLineBytes / SizeOf(traits.dtype);
  const int depth = tiling.k * tiling.stages;
  const int64_t lines = DivideUp(along_k ? depth : tiling.n, line);
  b.For({"line", b.thread(), lines * (along_k ? tiling.n : depth), tiling.threads()}, {},
        [&](Expr number) {
          const Expr fast = number % lines * line;
          PrefetchAt(context, group,
                     dots.At(work.batch, Axis::kN, work.n + (along_k ? number / lines : fast),
                             Axis::kK, work.first * tiling.k + (along_k ? fast : number / lines)));
        });
}

}  // namespace cinn_like::cuda
