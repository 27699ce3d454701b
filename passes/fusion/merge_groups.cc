// The search for moves: which to rate, and in which order to make them.
#include <algorithm>
#include <cmath>
#include <queue>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "passes/fusion/draft.h"
#include "passes/fusion/plan.h"

namespace cinn_like {
namespace {

// After each move, only this many neighbours of each sort are looked at. The rest wait for the
// next round, which keeps a value with very many readers from making the search quadratic.
constexpr size_t kNeighbours = 4;
constexpr size_t kSharedInputs = 3;
constexpr size_t kManyReaders = 16;

struct Move {
  bool eager;
  // In nanoseconds, so that rounding noise does not reorder equal moves.
  int64_t saved;
  int64_t age;
  // With no `second`, the move is to recompute `first` in its readers.
  GroupId first;
  GroupId second;

  bool operator<(const Move& other) const {
    return std::tie(eager, saved, other.age) < std::tie(other.eager, other.saved, age);
  }
};

class GroupMerger {
 public:
  GroupMerger(const Graph& graph, Draft& draft)
      : graph_(graph), draft_(draft), groups_(draft.groups()) {}

  // Returns whether anything changed.
  bool Round() {
    const GroupId before = groups_.size();
    for (GroupId id = 0; id < before; ++id) {
      if (!groups_.alive(id)) continue;
      for (GroupId producer : groups_.Producers(id)) ConsiderMerge(producer, id);
      Push(draft_.RateRecompute(id), id, kNoGroup);
      ConsiderSiblings(id);
    }
    while (!moves_.empty()) {
      const Move move = moves_.top();
      moves_.pop();
      Make(move);
    }
    return groups_.size() > before;
  }

  std::vector<Cut> Cuts() const {
    std::vector<std::pair<GroupId, GroupId>> apart;
    for (const auto& [pair, refusal] : tried_) {
      if (groups_.alive(pair.first) && groups_.alive(pair.second)) apart.push_back(pair);
    }
    const auto ranks = [&](const auto& pair) {
      return std::pair(groups_.rank(pair.second), groups_.rank(pair.first));
    };
    std::sort(apart.begin(), apart.end(),
              [&](const auto& a, const auto& b) { return ranks(a) < ranks(b); });
    std::vector<Cut> cuts;
    cuts.reserve(apart.size());
    for (const auto& pair : apart)
      cuts.push_back(Describe(pair.first, pair.second, tried_.at(pair)));
    return cuts;
  }

 private:
  void Make(const Move& move) {
    if (!groups_.alive(move.first)) return;
    const GroupId first_new = groups_.size();
    if (move.second == kNoGroup) {
      // Its readers may have changed since, and with them the move's worth.
      const Gain now = draft_.RateRecompute(move.first);
      if (now.saved > 0 && (now.eager || !move.eager)) draft_.Recompute(move.first);
    } else if (groups_.alive(move.second)) {
      if (auto refusal = draft_.Merge(move.first, move.second))
        tried_[{move.first, move.second}] = *std::move(refusal);
    }
    for (GroupId id = first_new; id < groups_.size(); ++id) {
      if (groups_.alive(id)) ConsiderNeighbours(id);
    }
  }

  void Push(Gain gain, GroupId first, GroupId second) {
    const int64_t nanoseconds = std::llround(std::clamp(gain.saved, 0.0, 1e15) * 1000);
    if (nanoseconds > 0) moves_.push({gain.eager, nanoseconds, age_++, first, second});
  }

  void ConsiderMerge(GroupId first, GroupId second) {
    if (groups_.rank(first) > groups_.rank(second)) std::swap(first, second);
    if (tried_.contains({second, first})) return;
    const auto [entry, fresh] = tried_.try_emplace({first, second});
    if (!fresh) return;
    OrRefusal<Gain> rated = draft_.RateMerge(first, second);
    if (const auto* gain = std::get_if<Gain>(&rated)) {
      entry->second = Refusal{"cost", "it saves nothing"};
      Push(*gain, first, second);
    } else {
      entry->second = std::get<Refusal>(std::move(rated));
    }
  }

  void ConsiderSiblings(GroupId id) {
    std::vector<Operand> inputs = groups_[id].inputs;
    std::erase_if(inputs,
                  [&](const Operand& input) { return groups_.readers(input.node).size() < 2; });
    std::stable_sort(inputs.begin(), inputs.end(),
                     [](const Operand& a, const Operand& b) { return a.bytes > b.bytes; });
    inputs.resize(std::min(inputs.size(), kSharedInputs));
    for (const Operand& input : inputs) {
      const std::set<GroupId>& readers = groups_.readers(input.node);
      auto sibling = readers.find(id);
      const size_t most = readers.size() < kManyReaders ? kNeighbours : kNeighbours / 2;
      for (size_t i = 0; i < most && sibling != readers.begin(); ++i) ConsiderMerge(*--sibling, id);
    }
  }

  void ConsiderNeighbours(GroupId id) {
    std::vector<GroupId> producers = groups_.Producers(id);
    producers.resize(std::min(producers.size(), kNeighbours));
    for (GroupId producer : producers) ConsiderMerge(producer, id);
    for (GroupId consumer : groups_.Consumers(id, kNeighbours)) ConsiderMerge(id, consumer);
    producers.push_back(id);
    for (GroupId copied : producers) {
      if (groups_.Consumers(copied, kManyReaders).size() < kManyReaders)
        Push(draft_.RateRecompute(copied), copied, kNoGroup);
    }
    ConsiderSiblings(id);
  }

  Cut Describe(GroupId first, GroupId second, const Refusal& refusal) const {
    const NodeId link = groups_.Link(first, second);
    if (link == kNoNode) {
      return {Relation::kHorizontal, groups_[first].outputs.front().node,
              groups_[second].outputs.front().node, refusal};
    }
    const auto reads_link = [&](NodeId operand) {
      while (IsInlinedEverywhere(graph_[operand]) && !graph_[operand].operands.empty())
        operand = graph_[operand].operands[0];
      return operand == link;
    };
    const std::vector<NodeId>& members = groups_[second].members;
    const auto reader = std::find_if(members.begin(), members.end(), [&](NodeId member) {
      return std::any_of(graph_[member].operands.begin(), graph_[member].operands.end(),
                         reads_link);
    });
    return {Relation::kVertical, link, *reader, refusal};
  }

  const Graph& graph_;
  Draft& draft_;
  const GroupGraph& groups_;
  std::priority_queue<Move> moves_;
  int64_t age_ = 0;
  // Each pair that was rated, and why it is apart if both groups last.
  absl::flat_hash_map<std::pair<GroupId, GroupId>, Refusal> tried_;
};

}  // namespace

std::vector<Group> MergeGroups(const Graph& graph, const std::vector<GroupRequest>& requests,
                               const Target& target, std::vector<Cut>& cuts) {
  Draft draft(graph, requests, target);
  GroupMerger merger(graph, draft);
  while (merger.Round()) {
  }
  cuts = merger.Cuts();
  return draft.Finish();
}

}  // namespace cinn_like
