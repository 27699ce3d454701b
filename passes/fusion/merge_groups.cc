// The search for moves: which to rate, and in which order to make them.
#include <algorithm>
#include <cmath>
#include <queue>
#include <tuple>

#include "absl/container/inlined_vector.h"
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
      : graph_(graph), draft_(draft), groups_(draft.groups()), tried_(groups_.size()) {}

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
    for (GroupId id : groups_.InOrder()) {
      for (GroupId other : tried_[id]) {
        if (!groups_.alive(other)) continue;
        apart.push_back(groups_.rank(id) < groups_.rank(other) ? std::pair(id, other)
                                                               : std::pair(other, id));
      }
    }
    const auto ranks = [&](const auto& pair) {
      return std::pair(groups_.rank(pair.second), groups_.rank(pair.first));
    };
    std::ranges::sort(apart, {}, ranks);
    std::vector<Cut> cuts;
    cuts.reserve(apart.size());
    for (const auto& [first, second] : apart) cuts.push_back(Describe(first, second));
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
      draft_.Merge(move.first, move.second);
    }
    tried_.resize(groups_.size());
    for (GroupId id = first_new; id < groups_.size(); ++id) {
      if (groups_.alive(id)) ConsiderNeighbours(id);
    }
  }

  void Push(Gain gain, GroupId first, GroupId second) {
    const int64_t nanoseconds = std::llround(std::clamp(gain.saved, 0.0, 1e15) * 1000);
    if (nanoseconds > 0) moves_.push({gain.eager, nanoseconds, age_++, first, second});
  }

  void ConsiderMerge(GroupId first, GroupId second) {
    // A pair is listed under its younger group.
    auto& partners = tried_[std::max(first, second)];
    if (std::ranges::find(partners, std::min(first, second)) != partners.end()) return;
    partners.push_back(std::min(first, second));
    if (groups_.rank(first) > groups_.rank(second)) std::swap(first, second);
    Push(draft_.RateMerge(first, second), first, second);
  }

  void ConsiderSiblings(GroupId id) {
    std::vector<Operand> inputs = groups_[id].inputs;
    std::erase_if(inputs,
                  [&](const Operand& input) { return groups_.readers(input.node).size() < 2; });
    std::ranges::stable_sort(inputs, std::greater(), &Operand::bytes);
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

  Cut Describe(GroupId first, GroupId second) const {
    const Refusal refusal = draft_.WhyApart(first, second);
    const NodeId link = groups_.Link(first, second);
    const NodeId store = groups_[second].outputs.front().node;
    if (link == kNoNode)
      return {Relation::kHorizontal, groups_[first].outputs.front().node, store, refusal, store};
    const auto is_link = [&](NodeId operand) { return BeneathViews(graph_, operand) == link; };
    const auto reader = std::ranges::find_if(groups_[second].members, [&](NodeId member) {
      return std::ranges::any_of(graph_[member].operands, is_link);
    });
    return {Relation::kVertical, link, *reader, refusal, store};
  }

  const Graph& graph_;
  Draft& draft_;
  const GroupGraph& groups_;
  std::priority_queue<Move> moves_;
  int64_t age_ = 0;
  // The pairs that were rated.
  std::vector<absl::InlinedVector<GroupId, 6>> tried_;
};

}  // namespace

std::vector<ScheduledGroup> MergeGroups(const Graph& graph,
                                        const std::vector<GroupRequest>& requests,
                                        const Policy& policy, std::vector<Cut>& cuts) {
  Draft draft(graph, requests, policy);
  GroupMerger merger(graph, draft);
  while (merger.Round()) {
  }
  cuts = merger.Cuts();
  return draft.Finish();
}

}  // namespace cinn_like
