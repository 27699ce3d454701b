#include "passes/memory/in_place.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "passes/analysis/row_traits.h"

namespace cinn_like {
namespace {

// A load of the store's own element that no other thread makes, and no later pass.
bool IsReadByItsWriter(const Group& group, const Term& load, const Stage& store) {
  return load.position == store.position && load.varies_by_row() && load.length == group.length &&
         store.length == group.length && !store.visits_segments() &&
         std::bit_width(load.passes) == store.pass + 1 && !IsTransposed(group, load);
}

class OverwriteSearch {
 public:
  OverwriteSearch(const Graph& graph, const Plan& plan)
      : graph_(graph),
        requests_(plan.in_place),
        is_output_(graph.size()),
        loads_left_(graph.size()) {
    for (const Output& output : graph.outputs())
      is_output_[StorageOf(graph, output.node)] =
          is_output_[UpdateChain(graph, output.node).back()] = true;
    for (const PlannedLaunch& launch : plan.launches) CountLoads(launch, 1);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].Is<op::Scatter>()) Take(id, StorageOf(graph, graph[id].operands[0]));
    }
  }

  // Launches come in order.
  void Visit(const PlannedLaunch& launch) {
    for (const ScheduledGroup& part : launch) {
      const Group& group = part.unguarded ? *part.unguarded : part.group;
      // An epilogue would wait for each store before its next load. The others read across threads,
      // and what a sequence stores must last until it ends, for --check to see.
      const bool may_overwrite = !group.dot && !group.folds_rows() && !IsSequence(launch);
      for (const Stage& stage : group.stages) {
        if (!stage.stores_row() || stage.scatters()) continue;
        const auto request = requests_.find(stage.node);
        if (request != requests_.end() && loads_left_[request->second] == 0) {
          Take(stage.node, request->second);
        } else if (may_overwrite) {
          Match(group, stage);
        }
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
    const std::vector<bool> behind = TermsBehind(group, {store.value});
    for (TermId id = 0; id <= store.value; ++id) {
      const Term& load = group.terms[id];
      if (!behind[id] || load.kind != Term::kLoad || loads_left_[load.node] != 1) continue;
      const Node& source = graph_[load.node];
      if (!MayOverwrite(store.node, load.node) || source.type.bytes() != type.bytes() ||
          SizeOf(load.dtype) != SizeOf(type.dtype) || !IsReadByItsWriter(group, load, store)) {
        continue;
      }
      return Take(store.node, load.node);
    }
  }

  bool MayOverwrite(NodeId stored, NodeId loaded) const {
    if (!is_output_[stored]) return IsComputed(graph_[loaded]) && !is_output_[loaded];
    const auto request = requests_.find(stored);
    return request != requests_.end() && request->second == loaded;
  }

  void Take(NodeId stored, NodeId overwritten) {
    found[stored] = overwritten;
    // No other store may take it too.
    loads_left_[overwritten] = -1;
  }

  const Graph& graph_;
  const Overwrites& requests_;
  std::vector<bool> is_output_;
  // By node: the terms that load it, in this launch and those to come.
  std::vector<int> loads_left_;
};

}  // namespace

absl::StatusOr<Overwrites> InPlaceRequests(const Graph& graph, const InPlaceNames& names) {
  absl::flat_hash_map<absl::string_view, NodeId> inputs, outputs;
  for (NodeId id : graph.inputs()) inputs[graph[id].As<op::Parameter>()->name] = id;
  for (const Output& output : graph.outputs()) outputs[output.name] = output.node;
  Overwrites requests;
  for (const auto& [output, input] : names) {
    if (!outputs.contains(output)) return BadInput("no output is named '", output, "'");
    if (!inputs.contains(input)) return BadInput("no input is named '", input, "'");
    if (graph[outputs[output]].type.bytes() == graph[inputs[input]].type.bytes())
      requests[StorageOf(graph, outputs[output])] = inputs[input];
  }
  return requests;
}

Overwrites FindOverwrites(const Graph& graph, const Plan& plan) {
  OverwriteSearch search(graph, plan);
  for (const PlannedLaunch& launch : plan.launches) search.Visit(launch);
  return std::move(search.found);
}

}  // namespace cinn_like
