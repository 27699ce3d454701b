#include "passes/fusion/group_graph.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace cinn_like {
namespace {

std::vector<GroupId> Distinct(std::vector<GroupId> ids) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

}  // namespace

GroupGraph::GroupGraph(const Graph& graph)
    : writers_(graph.size(), kNoGroup), readers_(graph.size()), is_output_(graph.size()) {
  for (const Output& output : graph.outputs()) is_output_[StorageOf(graph, output.node)] = true;
}

GroupId GroupGraph::Add(Group group, int rank) {
  const GroupId id = size();
  for (const Operand& input : group.inputs) readers_[input.node].insert(id);
  for (const Operand& output : group.outputs) writers_[output.node] = id;
  groups_.push_back(std::make_unique<Group>(std::move(group)));
  ranks_.push_back(rank);
  return id;
}

int GroupGraph::Remove(GroupId id) {
  for (const Operand& input : groups_[id]->inputs) readers_[input.node].erase(id);
  for (const Operand& output : groups_[id]->outputs) writers_[output.node] = kNoGroup;
  groups_[id].reset();
  return ranks_[id];
}

bool GroupGraph::IsNeededBeyond(NodeId node, GroupId a, GroupId b) const {
  const auto other = [&](GroupId reader) { return reader != a && reader != b; };
  return is_output_[node] || std::ranges::any_of(readers_[node], other);
}

NodeId GroupGraph::Link(GroupId producer, GroupId consumer) const {
  for (const Operand& input : groups_[consumer]->inputs) {
    if (writers_[input.node] == producer) return input.node;
  }
  return kNoNode;
}

std::vector<GroupId> GroupGraph::Producers(GroupId id) const {
  std::vector<GroupId> found;
  for (const Operand& input : groups_[id]->inputs) {
    if (writers_[input.node] != kNoGroup) found.push_back(writers_[input.node]);
  }
  return Distinct(std::move(found));
}

std::vector<GroupId> GroupGraph::Consumers(GroupId id, size_t most) const {
  std::vector<GroupId> found;
  for (const Operand& output : groups_[id]->outputs) {
    const std::set<GroupId>& readers = readers_[output.node];
    std::copy_n(readers.begin(), std::min(readers.size(), most), std::back_inserter(found));
  }
  found = Distinct(std::move(found));
  found.resize(std::min(found.size(), most));
  return found;
}

GroupGraph::Reach GroupGraph::Between(GroupId from, GroupId to, size_t most) const {
  const bool forward = ranks_[from] < ranks_[to];
  std::vector<GroupId> reached;
  std::vector<GroupId> pending = {from};
  absl::flat_hash_set<GroupId> seen;
  while (!pending.empty() && reached.size() < most) {
    const GroupId id = pending.back();
    pending.pop_back();
    for (GroupId next : forward ? Consumers(id) : Producers(id)) {
      if (next == to && id != from) return {.detour = id};
      if (next == to || (ranks_[next] < ranks_[to]) != forward || !seen.insert(next).second)
        continue;
      reached.push_back(next);
      pending.push_back(next);
    }
  }
  std::ranges::sort(reached, {}, [&](GroupId id) { return ranks_[id]; });
  return {std::move(reached)};
}

bool GroupGraph::BringTogether(GroupId a, GroupId b) {
  if (ranks_[a] > ranks_[b]) std::swap(a, b);
  auto [order, detour] = Between(b, a);
  if (detour != kNoGroup) return false;
  const std::vector<GroupId> after = Between(a, b).groups;
  order.insert(order.end(), {a, b});
  order.insert(order.end(), after.begin(), after.end());
  std::vector<int> ranks;
  for (GroupId id : order) ranks.push_back(ranks_[id]);
  std::ranges::sort(ranks);
  for (size_t i = 0; i < ranks.size(); ++i) ranks_[order[i]] = ranks[i];
  return true;
}

std::vector<GroupId> GroupGraph::InOrder() const {
  std::vector<GroupId> order;
  for (GroupId id = 0; id < size(); ++id) {
    if (alive(id)) order.push_back(id);
  }
  std::ranges::sort(order, {}, [&](GroupId id) { return ranks_[id]; });
  return order;
}

}  // namespace cinn_like
