// The graph passes, in order.
#include <algorithm>
#include <array>

#include "cinn_like/compile.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/passes.h"
#include "passes/graph/quantized.h"
#include "passes/group/prepare.h"

namespace cinn_like {
namespace {

struct Job {
  const Capabilities& backend;
  const Policy& policy;
  InPlaceNames& in_place;

  Numerics numerics() const { return policy.restraints.numerics; }
};

Graph CombineLongStatistics(const Graph& graph, const Job& job) {
  return CombineStatistics(graph, [&](const Type& operand, const op::Reduce& reduce) {
    int64_t length = 1;
    for (int axis : reduce.axes) length *= operand.shape[axis].hint();
    return length > (reduce.combiner == Combiner::kMoments ? job.backend.longest_two_pass_moments
                                                           : job.backend.longest_two_pass_softmax);
  });
}

template <auto Run>
Graph Plain(const Graph& graph, const Job& /*job*/) {
  return Run(graph);
}

template <auto Run>
Graph ByNumerics(const Graph& graph, const Job& job) {
  return Run(graph, job.numerics());
}

// What a pass needs in order to run, or is.
enum Trait : uint16_t {
  kDots = 1,
  kRelaxed = 2,
  kPanels = 4,
  kFma = 8,
  kRequired = 16,
  kBitCasts = 32,
  kCostlyLaunches = 64,
  kPairs = 128,
  kStorageTypes = 256,
  kBytes = 512,
  kTensorCores = 1024,
  kThreadTiles = 2048,
  kSorts = 4096,
  kSelections = 8192
};

struct Pass {
  absl::string_view name;
  int traits;
  Graph (*run)(const Graph&, const Job&);
};

constexpr auto kPasses = std::to_array<Pass>({
    {"ExpandStorageTypes", kRequired | kStorageTypes, Plain<ExpandStorageTypes>},
    {"RoundSensitiveValues", kRequired | kRelaxed, Plain<RoundSensitiveValues>},
    {"Simplify", kRequired, ByNumerics<Simplify>},
    {"SelectBySorting", kRequired | kSelections,
     [](const Graph& graph, const Job& job) {
       return SelectBySorting(graph, job.numerics(), job.backend.longest_selection);
     }},
    {"SelectWithoutSorting", kSorts,
     [](const Graph& graph, const Job& job) {
       return SelectWithoutSorting(graph, job.numerics(), job.backend.longest_selection);
     }},
    {"NarrowSorts", kSorts, ByNumerics<NarrowSorts>},
    {"LowerScatters", kRequired,
     [](const Graph& graph, const Job& job) {
       return LowerScatters(graph, job.numerics(), job.backend.scatters_in_order);
     }},
    {"GuardState", kRequired,
     [](const Graph& graph, const Job& job) { return GuardState(graph, job.in_place); }},
    {"FindAttention", kDots | kRelaxed,
     [](const Graph& graph, const Job& job) {
       return FindAttention(graph,
                            [&](int64_t columns) { return FusesSoftmax(columns, job.policy); });
     }},
    {"HardenMasks", kDots | kRelaxed, Plain<HardenMasks>},
    {"BoundKeys", kDots | kRelaxed, Plain<BoundKeys>},
    {"SinkTransposes", 0, Plain<SinkTransposes>},
    {"FoldBatchesIntoRows", kDots, Plain<FoldBatchesIntoRows>},
    {"SplitHalves", kDots | kCostlyLaunches, Plain<SplitHalves>},
    {"FoldColumnScales", kDots | kRelaxed, Plain<FoldColumnScales>},
    {"JoinSiblingDots", kDots,
     [](const Graph& graph, const Job& /*job*/) { return JoinSiblingDots(graph, JoinsWeights); }},
    {"ArrangeWindows", kDots,
     [](const Graph& graph, const Job& job) {
       return ArrangeWindows(graph, {job.backend.has_tensor_cores, job.backend.shortest_run});
     }},
    {"ArrangeTaps", 0, Plain<ArrangeTaps>},
    {"LayOutWeights", kDots, ByNumerics<LayOutWeights>},
    {"MultiplyBytes", kDots | kBytes,
     [](const Graph& graph, const Job& job) {
       return MultiplyBytes(graph, job.numerics(),
                            {job.backend.packings, job.backend.has_tensor_cores ? kF16 : kF32,
                             job.backend.byte_panel});
     }},
    {"PackNibbles", kDots | kBytes,
     [](const Graph& graph, const Job& job) {
       return PackNibbles(graph, job.backend.weight_panel);
     }},
    {"ReadNibblesFromWords", kDots | kBytes | kTensorCores, Plain<ReadNibblesFromWords>},
    {"WidenFloat8", kRequired | kStorageTypes, Plain<WidenFloat8>},
    {"UnrollWindows", kThreadTiles,
     [](const Graph& graph, const Job& job) {
       return UnrollWindows(graph, job.numerics() == Numerics::kDefault);
     }},
    {"PickByReduction", kDots | kRelaxed, Plain<PickByReduction>},
    {"CombineStatistics", kRelaxed, CombineLongStatistics},
    {"FormFusedMultiplyAdds", kRelaxed | kFma, Plain<FormFusedMultiplyAdds>},
    {"ChooseApproximations", kRelaxed,
     [](const Graph& graph, const Job& job) {
       return ChooseApproximations(graph, job.backend.has_exact_rsqrt);
     }},
    {"UnrollShortReductions", 0,
     [](const Graph& graph, const Job& job) {
       return UnrollShortReductions(graph,
                                    job.backend.has_fma && job.numerics() == Numerics::kDefault);
     }},
    {"WidenSums", kRequired | kDots, Plain<WidenSums>},
    {"MultiplyPairs", kDots | kRelaxed | kPairs, Plain<MultiplyPairs>},
    {"ShapeDots", kDots,
     [](const Graph& graph, const Job& job) {
       return ShapeDots(graph, job.backend.has_tensor_cores);
     }},
    {"PackWeights", kDots | kPanels,
     [](const Graph& graph, const Job& job) {
       return PackWeights(graph, job.backend.weight_panel);
     }},
    {"MoveBitsAsIntegers", kRequired | kBitCasts, Plain<MoveBitsAsIntegers>},
    {"PrepareForFusion", kRequired,
     [](const Graph& graph, const Job& job) { return PrepareForFusion(graph, job.in_place); }},
});

bool Applies(const Pass& pass, const Graph& graph, const Job& job) {
  const auto lacks = [&](Trait trait, bool holds) { return (pass.traits & trait) != 0 && !holds; };
  const auto lacks_node = [&](Trait trait, auto is_one) {
    return (pass.traits & trait) != 0 && std::ranges::none_of(graph.nodes(), is_one);
  };
  return !lacks_node(kDots, [](const Node& node) { return node.Is<op::Dot>(); }) &&
         !lacks_node(kBitCasts, [](const Node& node) { return node.Is(ScalarOp::kBitCast); }) &&
         !lacks_node(kStorageTypes,
                     [](const Node& node) { return IsStorageType(node.type.dtype); }) &&
         !lacks_node(kBytes, [](const Node& node) { return IsByte(node.type.dtype); }) &&
         !lacks_node(kSorts, [](const Node& node) { return node.Is<op::Sort>(); }) &&
         !lacks_node(kSelections, [](const Node& node) { return node.Is<op::WeightedSelect>(); }) &&
         !lacks(kTensorCores, job.backend.has_tensor_cores) &&
         !lacks(kRelaxed, job.numerics() == Numerics::kDefault) &&
         !lacks(kPanels, job.backend.weight_panel > 0) && !lacks(kFma, job.backend.has_fma) &&
         !lacks(kPairs, job.backend.packings[op::Dot::kPairs]) &&
         !lacks(kThreadTiles, job.backend.unrolls_windows) &&
         !lacks(kCostlyLaunches, job.backend.packs);
}

}  // namespace

Graph Optimize(const Graph& graph, Numerics numerics, const Target& target,
               const Controls& controls,
               const std::function<void(absl::string_view pass, const Graph&)>& after_pass,
               InPlaceNames* in_place) {
  const std::unique_ptr<Backend> backend = BackendFor(target);
  const Restraints restraints = controls.RestraintsFor(numerics);
  const Policy policy{*backend, restraints};
  InPlaceNames none;
  const Job job{backend->capabilities(), policy, in_place != nullptr ? *in_place : none};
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
