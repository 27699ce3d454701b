#include "passes/memory/in_place.h"

#include <bit>
#include <vector>

#include "passes/group/dot_group.h"
#include "passes/group/prepare.h"
#include "passes/schedule/profile.h"

namespace cinn_like {
namespace {

// A load of the store's own element that no other thread makes, and no later pass.
bool IsReadOnTheSpot(const Group& group, const Term& load, const Stage& store) {
  return load.position == store.position && load.varies_by_row && load.length == group.length &&
         store.length == group.length && std::bit_width(load.passes) == store.pass + 1 &&
         !IsTransposed(group, load);
}

class OverwriteSearch {
 public:
  OverwriteSearch(const Graph& graph, const Plan& plan)
      : graph_(graph), is_output_(graph.size()), loads_left_(graph.size()) {
    for (const Output& output : graph.outputs()) is_output_[StorageOf(graph, output.node)] = true;
    for (const PlannedLaunch& launch : plan.launches) CountLoads(launch, 1);
  }

  // Launches come in order.
  void Visit(const PlannedLaunch& launch) {
    for (const ScheduledGroup& part : launch) {
      const Group& group = part.unguarded ? *part.unguarded : part.group;
      // An epilogue would wait for each store before its next load. The others read across threads.
      if (group.dot || group.Has(Stage::kInOrder) || group.Has(Stage::kCrossRow)) continue;
      for (const Stage& stage : group.stages) {
        if (stage.kind == Stage::kStore && !is_output_[stage.node]) Match(group, stage);
      }
    }
    CountLoads(launch, -1);
  }

  Overwrites found;

 private:
  void CountLoads(const PlannedLaunch& launch, int change) {
    for (const ScheduledGroup& part : launch) {
      for (const Term& term : part.group.terms) {
        if (term.kind == Term::kLoad) loads_left_[term.node] += change;
      }
    }
  }

  // The store's value must come from the load, which puts the load first.
  void Match(const Group& group, const Stage& store) {
    const Type& type = graph_[store.node].type;
    const std::vector<bool> behind = TermsBehind(group, store.value);
    for (TermId id = 0; id <= store.value; ++id) {
      const Term& load = group.terms[id];
      if (!behind[id] || load.kind != Term::kLoad || loads_left_[load.node] != 1) continue;
      const Node& source = graph_[load.node];
      if (!IsComputed(source) || is_output_[load.node] || source.type.bytes() != type.bytes() ||
          SizeOf(load.dtype) != SizeOf(type.dtype) || !IsReadOnTheSpot(group, load, store)) {
        continue;
      }
      found[store.node] = load.node;
      // No other store may take it too.
      loads_left_[load.node] = 0;
      return;
    }
  }

  const Graph& graph_;
  std::vector<bool> is_output_;
  // By node: the terms that load it, in this launch and those to come.
  std::vector<int> loads_left_;
};

}  // namespace

Overwrites FindOverwrites(const Graph& graph, const Plan& plan) {
  OverwriteSearch search(graph, plan);
  for (const PlannedLaunch& launch : plan.launches) search.Visit(launch);
  return std::move(search.found);
}

}  // namespace cinn_like
