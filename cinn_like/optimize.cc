// The graph passes, in order.
#include <algorithm>
#include <array>

#include "cinn_like/compile.h"
#include "passes/cpu/dots/tiling.h"
#include "passes/graph/choose_layouts.h"
#include "passes/graph/combine_statistics.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/fold_weights.h"
#include "passes/graph/harden_masks.h"
#include "passes/graph/move_bits.h"
#include "passes/graph/relax_numerics.h"
#include "passes/graph/shape_dots.h"
#include "passes/graph/simplify.h"
#include "passes/graph/widen_sums.h"
#include "passes/group/prepare.h"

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

struct Job {
  Numerics numerics;
  const Target& target;
};

Graph CombineLongStatistics(const Graph& graph, const Job& job) {
  return CombineStatistics(graph, [&](const Type& operand, const op::Reduce& reduce) {
    return IsLongRow(operand, reduce, job.target);
  });
}

template <auto Run>
Graph Plain(const Graph& graph, const Job& /*job*/) {
  return Run(graph);
}

template <auto Run>
Graph ByNumerics(const Graph& graph, const Job& job) {
  return Run(graph, job.numerics);
}

// What a pass needs in order to run, or is.
enum Trait : uint8_t {
  kDots = 1,
  kRelaxed = 2,
  kCpu = 4,
  kFma = 8,
  kRequired = 16,
  kBitCasts = 32
};

struct Pass {
  absl::string_view name;
  int traits;
  Graph (*run)(const Graph&, const Job&);
};

constexpr auto kPasses = std::to_array<Pass>({
    {"RoundSensitiveValues", kRequired | kRelaxed, Plain<RoundSensitiveValues>},
    {"Simplify", kRequired, ByNumerics<Simplify>},
    {"FindAttention", kDots | kRelaxed, Plain<FindAttention>},
    {"HardenMasks", kDots | kRelaxed, Plain<HardenMasks>},
    {"SinkTransposes", 0, Plain<SinkTransposes>},
    {"FoldBatchesIntoRows", kDots, Plain<FoldBatchesIntoRows>},
    {"FoldColumnScales", kDots | kRelaxed, Plain<FoldColumnScales>},
    {"JoinSiblingDots", kDots, Plain<JoinSiblingDots>},
    {"ArrangeWindows", kDots,
     [](const Graph& graph, const Job& job) { return ArrangeWindows(graph, job.target.cpu); }},
    {"LayOutWeights", kDots, ByNumerics<LayOutWeights>},
    {"CombineStatistics", kRelaxed, CombineLongStatistics},
    {"FormFusedMultiplyAdds", kRelaxed | kFma, Plain<FormFusedMultiplyAdds>},
    {"ChooseApproximations", kRelaxed,
     [](const Graph& graph, const Job& job) {
       return ChooseApproximations(graph, job.target.cpu.has_value());
     }},
    {"WidenSums", kRequired | kDots, Plain<WidenSums>},
    {"ShapeDots", kDots, Plain<ShapeDots>},
    {"PackWeights", kDots | kCpu,
     [](const Graph& graph, const Job& job) {
       return PackWeights(graph, PanelColumns(job.target.cpu->lanes));
     }},
    {"MoveBitsAsIntegers", kRequired | kBitCasts, Plain<MoveBitsAsIntegers>},
    {"PrepareForFusion", kRequired, Plain<PrepareForFusion>},
});

bool Applies(const Pass& pass, const Graph& graph, const Job& job) {
  const auto lacks = [&](Trait trait, bool holds) { return (pass.traits & trait) != 0 && !holds; };
  const std::optional<Cpu>& cpu = job.target.cpu;
  return !lacks(kDots, std::ranges::any_of(graph.nodes(),
                                           [](const Node& node) { return node.Is<op::Dot>(); })) &&
         !lacks(kBitCasts,
                std::ranges::any_of(
                    graph.nodes(), [](const Node& node) { return node.Is(ScalarOp::kBitCast); })) &&
         !lacks(kRelaxed, job.numerics == Numerics::kDefault) && !lacks(kCpu, cpu.has_value()) &&
         // SSE2 would have to emulate it.
         !lacks(kFma, !cpu || cpu->isa != Cpu::kSse2);
}

}  // namespace

Graph Optimize(const Graph& graph, Numerics numerics, const Target& target,
               const Controls& controls,
               const std::function<void(absl::string_view pass, const Graph&)>& after_pass) {
  const Job job{numerics, target};
  Graph optimized;
  const Graph* latest = &graph;
  for (const Pass& pass : kPasses) {
    if (controls.disabled.contains(pass.name) || !Applies(pass, *latest, job)) continue;
    optimized = pass.run(*latest, job);
    latest = &optimized;
    if (after_pass) after_pass(pass.name, optimized);
  }
  return optimized;
}

std::vector<absl::string_view> OptionalPasses() {
  std::vector<absl::string_view> names;
  for (const Pass& pass : kPasses) {
    if ((pass.traits & kRequired) == 0) names.push_back(pass.name);
  }
  return names;
}

}  // namespace cinn_like
