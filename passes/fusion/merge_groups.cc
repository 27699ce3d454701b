#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <queue>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "passes/fusion/group_graph.h"
#include "passes/fusion/plan.h"

namespace cinn_like {
namespace {

// After each move, only this many neighbours of each sort are looked at. The rest wait for the
// next round, which keeps a value with very many readers from making the search quadratic.
constexpr size_t kNeighbours = 4;
constexpr size_t kSharedInputs = 3;
constexpr size_t kMostReadersRescored = 16;
// How many producers or readers of one group are taken to be packed together.
constexpr size_t kLeastPeers = 8;
constexpr size_t kMostPeers = 64;

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

struct Candidate {
  Group group;
  Estimate cost;
};

// A change to the plan: some groups go, and these come.
struct Outcome {
  double saved = 0;
  // A merge removes two groups for one. Recomputing replaces each reader.
  std::vector<std::pair<GroupId, Candidate>> replacements;
};

struct Gain {
  double saved = 0;
  // False for a copy that makes its readers read more than they did, such as that of a residual
  // sum. Those wait for all other moves: a merge may yet store the value on the way, and if not,
  // each layer of a model would recompute it from all the layers before.
  bool eager = true;
};

// The readers that would get a copy of one producer.
struct Copies {
  Gain gain;
  std::vector<GroupId> readers;

  void Add(GroupId reader, Gain its) {
    gain = {gain.saved + its.saved, gain.eager && its.eager};
    readers.push_back(reader);
  }
};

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

// For what is known to be legal.
template <typename T>
T Expect(OrRefusal<T> decision) {
  CHECK(std::holds_alternative<T>(decision)) << std::get<Refusal>(decision).reason;
  return std::get<T>(std::move(decision));
}

int64_t TotalBytes(const std::vector<Operand>& operands) {
  int64_t bytes = 0;
  for (const Operand& operand : operands) bytes += operand.bytes;
  return bytes;
}

Refusal Cycle() { return {"cycle", "a path through another group joins them"}; }

std::vector<NodeId> Union(const std::vector<NodeId>& a, const std::vector<NodeId>& b) {
  std::vector<NodeId> both;
  std::set_union(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(both));
  return both;
}

class GroupMerger {
 public:
  GroupMerger(const Graph& graph, const std::vector<GroupRequest>& requests, const Target& target)
      : graph_(graph), target_(target), groups_(graph) {
    for (const GroupRequest& request : requests) Add(Expect(Rate(request)), groups_.size());
  }

  std::vector<Group> Run(std::vector<Cut>& cuts) && {
    for (bool changed = true; changed;) {
      for (GroupId id = 0; id < groups_.size(); ++id) {
        if (!groups_.alive(id)) continue;
        for (GroupId producer : groups_.Producers(id)) ConsiderMerge(producer, id);
        ConsiderRecompute(id);
        ConsiderSiblings(id);
      }
      changed = false;
      while (!moves_.empty()) {
        const Move move = moves_.top();
        moves_.pop();
        changed |= Apply(move);
      }
    }
    std::vector<std::pair<GroupId, GroupId>> apart;
    for (const auto& [pair, refusal] : tried_) {
      if (groups_.alive(pair.first) && groups_.alive(pair.second)) apart.push_back(pair);
    }
    const auto ranks = [&](const auto& pair) {
      return std::pair(groups_.rank(pair.second), groups_.rank(pair.first));
    };
    std::sort(apart.begin(), apart.end(),
              [&](const auto& a, const auto& b) { return ranks(a) < ranks(b); });
    for (const auto& pair : apart)
      cuts.push_back(Describe(pair.first, pair.second, std::move(tried_[pair])));
    std::vector<Group> groups;
    for (GroupId id : groups_.InOrder()) {
      GroupRequest request = RequestFor(id);
      request.stores.clear();
      for (const Operand& output : groups_[id].outputs) request.stores.push_back(output.node);
      groups.push_back(Expect(MakeGroup(graph_, request)));
    }
    return groups;
  }

 private:
  // Rating ---------------------------------------------------------------------------------------

  OrRefusal<Candidate> Rate(const GroupRequest& request) const {
    OrRefusal<Group> made = MakeGroup(graph_, request);
    if (auto* refusal = std::get_if<Refusal>(&made)) return std::move(*refusal);
    Group& group = std::get<Group>(made);
    const std::vector<RatedSchedule> schedules = RankSchedules(group, target_);
    if (schedules.empty()) return Refusal{"limit", "its partial results do not fit in registers"};
    return Candidate{std::move(group), schedules.front().estimate};
  }

  // The group's stores that are needed by others than `a` and `b`.
  std::vector<NodeId> Stores(GroupId id, GroupId a = kNoGroup, GroupId b = kNoGroup) const {
    std::vector<NodeId> stores;
    for (const Operand& output : groups_[id].outputs) {
      if (groups_.IsNeededBeyond(output.node, a, b)) stores.push_back(output.node);
    }
    return stores;
  }

  GroupRequest RequestFor(GroupId id) const {
    const Group& group = groups_[id];
    return {group.members, Stores(id), group.anchor, group.Has(Stage::kCrossRow)};
  }

  // A tensor that goes from one to the other, if any does.
  NodeId Link(GroupId producer, GroupId consumer) const {
    for (const Operand& input : groups_[consumer].inputs) {
      if (groups_.writer(input.node) == producer) return input.node;
    }
    return kNoNode;
  }

  // One of many producers or readers would share a launch with the others, so taking it away saves
  // only its part of the launch and of the latency.
  double CostAmong(GroupId id, size_t peers) const {
    const Estimate& cost = costs_[id];
    if (peers < kLeastPeers) return cost.microseconds;
    return std::lerp(cost.throughput_microseconds, cost.microseconds,
                     1.0 / static_cast<double>(peers));
  }

  OrRefusal<Outcome> RateMerge(GroupId first, GroupId second) const {
    const Group& a = groups_[first];
    const Group& b = groups_[second];
    const Relation relation =
        Link(first, second) == kNoNode ? Relation::kHorizontal : Relation::kVertical;
    const Proposal proposal = Propose(relation, a.pattern, b.pattern);
    const bool cross_row = proposal.Has(Placement::kCrossRow);
    if (!cross_row && !proposal.Has(Placement::kShareRows)) {
      if (proposal.Has(Placement::kRecompute))
        return Refusal{"cost", "recomputing it where it is read does not pay"};
      return Refusal{proposal.condition,
                     proposal.placements == 0 ? proposal.reason : "they have no rows in common"};
    }

    GroupRequest request{Union(a.members, b.members),
                         Union(Stores(first, first, second), Stores(second, first, second)),
                         a.reduces() ? a.anchor : b.anchor,
                         cross_row || a.Has(Stage::kCrossRow) || b.Has(Stage::kCrossRow)};
    OrRefusal<Candidate> best = Rate(request);
    const auto* found = std::get_if<Candidate>(&best);
    if (cross_row && a.reduces() && b.reduces() &&
        (found == nullptr || found->group.Has(Stage::kCrossRow))) {
      // Either one's rows may be those that the other reduces across.
      request.anchor = b.anchor;
      OrRefusal<Candidate> other = Rate(request);
      const auto* rival = std::get_if<Candidate>(&other);
      if (rival != nullptr &&
          (found == nullptr || rival->cost.microseconds < found->cost.microseconds))
        best = std::move(other);
    }
    if (auto* refusal = std::get_if<Refusal>(&best)) return std::move(*refusal);

    auto& merged = std::get<Candidate>(best);
    const bool vertical = relation == Relation::kVertical;
    const double apart =
        CostAmong(first, vertical ? groups_.Producers(second).size() : 1) +
        CostAmong(second, vertical ? groups_.Consumers(first, kMostPeers).size() : 1);
    if (merged.cost.microseconds >= apart) {
      return Refusal{"cost", absl::StrFormat("an estimated %.1f us fused against %.1f us apart",
                                             merged.cost.microseconds, apart)};
    }
    Outcome outcome{apart - merged.cost.microseconds};
    outcome.replacements.emplace_back(second, std::move(merged));
    return outcome;
  }

  // `consumer` with a copy of `producer` in it.
  std::optional<Candidate> RateCopy(GroupId producer, GroupId consumer) const {
    const Group& copied = groups_[producer];
    if (!Propose(Relation::kVertical, copied.pattern, groups_[consumer].pattern)
             .Has(Placement::kRecompute))
      return std::nullopt;
    GroupRequest request = RequestFor(consumer);
    request.members = Union(request.members, copied.members);
    OrRefusal<Candidate> rated = Rate(request);
    if (std::holds_alternative<Refusal>(rated)) return std::nullopt;
    return std::get<Candidate>(std::move(rated));
  }

  // The better of copying the producer into every reader, and into only those that get faster.
  Copies ChooseCopies(GroupId id) {
    Copies all{{StoresAnOutput(groups_[id]) ? kImpossible : costs_[id].microseconds}};
    Copies some;
    for (GroupId consumer : groups_.Consumers(id)) {
      const auto [entry, fresh] = copy_gains_.try_emplace({id, consumer}, Gain{kImpossible});
      if (const std::optional<Candidate> copy = fresh ? RateCopy(id, consumer) : std::nullopt) {
        // A small operand, such as a bias, does not count as reading more.
        entry->second = {
            costs_[consumer].microseconds - copy->cost.microseconds,
            8 * TotalBytes(copy->group.inputs) <= 9 * TotalBytes(groups_[consumer].inputs)};
      }
      all.Add(consumer, entry->second);
      if (entry->second.saved > 0) some.Add(consumer, entry->second);
    }
    return all.gain.saved >= some.gain.saved ? all : some;
  }

  Outcome RateRecompute(GroupId id) {
    const Copies copies = ChooseCopies(id);
    Outcome outcome{copies.gain.saved};
    for (GroupId consumer : copies.readers) {
      if (std::optional<Candidate> copy = RateCopy(id, consumer))
        outcome.replacements.emplace_back(consumer, *std::move(copy));
    }
    if (outcome.replacements.empty()) outcome.saved = 0;
    return outcome;
  }

  bool StoresAnOutput(const Group& group) const {
    return std::any_of(group.outputs.begin(), group.outputs.end(),
                       [&](const Operand& output) { return groups_.is_output(output.node); });
  }

  // Finding moves --------------------------------------------------------------------------------

  void Push(Gain gain, GroupId first, GroupId second) {
    const int64_t nanoseconds = std::llround(std::clamp(gain.saved, 0.0, 1e15) * 1000);
    if (nanoseconds > 0) moves_.push({gain.eager, nanoseconds, age_++, first, second});
  }

  void ConsiderMerge(GroupId first, GroupId second) {
    if (groups_.rank(first) > groups_.rank(second)) std::swap(first, second);
    if (tried_.contains({second, first})) return;
    const auto [entry, fresh] = tried_.try_emplace({first, second});
    if (!fresh) return;
    OrRefusal<Outcome> rated =
        groups_.HasShortDetour(first, second) ? Cycle() : RateMerge(first, second);
    if (const auto* outcome = std::get_if<Outcome>(&rated)) {
      entry->second = Refusal{"cost", "fusing them saves nothing"};
      Push({outcome->saved}, first, second);
    } else {
      entry->second = std::get<Refusal>(std::move(rated));
    }
  }

  void ConsiderRecompute(GroupId id) {
    if (groups_[id].reduces()) return;
    // For an only reader, merging is the same move.
    const std::vector<GroupId> consumers = groups_.Consumers(id, 2);
    if (consumers.size() == 1 && !StoresAnOutput(groups_[id]) &&
        Propose(Relation::kVertical, groups_[id].pattern, groups_[consumers[0]].pattern)
            .Has(Placement::kShareRows)) {
      return;
    }
    if (!consumers.empty()) Push(ChooseCopies(id).gain, id, kNoGroup);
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
      const size_t most = readers.size() < kMostReadersRescored ? kNeighbours : kNeighbours / 2;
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
      if (groups_.Consumers(copied, kMostReadersRescored).size() < kMostReadersRescored)
        ConsiderRecompute(copied);
    }
    ConsiderSiblings(id);
  }

  // Making them ----------------------------------------------------------------------------------

  GroupId Add(Candidate candidate, int rank) {
    costs_.push_back(candidate.cost);
    // Terms are most of a group's memory, and no move reads them: the last groups are made again.
    candidate.group.terms = std::vector<Term>();

    return groups_.Add(std::move(candidate.group), rank);
  }

  // A move is rated again, since other moves may have changed what must be stored.
  bool Apply(const Move& move) {
    const bool merges = move.second != kNoGroup;
    if (!groups_.alive(move.first) || (merges && !groups_.alive(move.second))) return false;
    if (merges && !groups_.BringTogether(move.first, move.second)) {
      tried_[{move.first, move.second}] = Cycle();
      return false;
    }
    OrRefusal<Outcome> rated =
        merges ? RateMerge(move.first, move.second) : RateRecompute(move.first);
    auto* outcome = std::get_if<Outcome>(&rated);
    if (outcome == nullptr) tried_[{move.first, move.second}] = std::get<Refusal>(rated);
    if (outcome == nullptr || outcome->saved <= 0) return false;

    std::vector<GroupId> sources;
    const auto remove = [&](GroupId id) {
      for (GroupId producer : groups_.Producers(id)) sources.push_back(producer);
      return groups_.Remove(id);
    };
    const GroupId first_new = groups_.size();
    if (merges) remove(move.first);
    for (auto& [old, candidate] : outcome->replacements) Add(std::move(candidate), remove(old));
    DropUnreadStores(std::move(sources));
    for (GroupId id = first_new, end = groups_.size(); id < end; ++id) {
      if (groups_.alive(id)) ConsiderNeighbours(id);
    }
    return true;
  }

  void DropUnreadStores(std::vector<GroupId> pending) {
    while (!pending.empty()) {
      const GroupId id = pending.back();
      pending.pop_back();
      if (!groups_.alive(id) || Stores(id).size() == groups_[id].outputs.size()) continue;
      const GroupRequest request = RequestFor(id);
      OrRefusal<Candidate> rest = request.stores.empty() ? Refusal() : Rate(request);
      // In the rare case that what is left finds no rows, the needless store stays.
      if (!request.stores.empty() && std::holds_alternative<Refusal>(rest)) continue;
      for (GroupId producer : groups_.Producers(id)) pending.push_back(producer);
      const int rank = groups_.Remove(id);
      if (auto* candidate = std::get_if<Candidate>(&rest)) Add(std::move(*candidate), rank);
    }
  }

  Cut Describe(GroupId first, GroupId second, Refusal refusal) const {
    const NodeId link = Link(first, second);
    const NodeId last = groups_[second].outputs.front().node;
    if (link == kNoNode)
      return {Relation::kHorizontal, groups_[first].outputs.front().node, last, std::move(refusal)};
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
    return {Relation::kVertical, link, *reader, std::move(refusal)};
  }

  const Graph& graph_;
  const Target& target_;
  GroupGraph groups_;
  // By group.
  std::vector<Estimate> costs_;
  // By producer and consumer: what the consumer gains from a copy of the producer.
  absl::flat_hash_map<std::pair<GroupId, GroupId>, Gain> copy_gains_;

  std::priority_queue<Move> moves_;
  int64_t age_ = 0;
  // Each pair that was rated, and why it is apart if both groups last.
  absl::flat_hash_map<std::pair<GroupId, GroupId>, Refusal> tried_;
};

}  // namespace

std::vector<Group> MergeGroups(const Graph& graph, const std::vector<GroupRequest>& requests,
                               const Target& target, std::vector<Cut>& cuts) {
  return GroupMerger(graph, requests, target).Run(cuts);
}

}  // namespace cinn_like
