#include "passes/fusion/draft.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "hlir/sensitive_values.h"
#include "passes/fusion/plan.h"
#include "passes/group/prepare.h"

namespace cinn_like {
namespace {

// How many producers or readers of one group are taken to be packed together.
constexpr size_t kLeastPeers = 8;
constexpr size_t kMostPeers = 64;
constexpr size_t kMostKnown = 16384;
constexpr double kImpossible = -std::numeric_limits<double>::infinity();

// For what is known to be legal.
template <typename T>
T Expect(OrRefusal<T> decision) {
  CHECK(std::holds_alternative<T>(decision)) << std::get<Refusal>(decision).reason;
  return std::get<T>(std::move(decision));
}

OrRefusal<ScheduledGroup> Scheduled(Subgraph& subgraph, const GroupRequest& request,
                                    const Policy& policy) {
  OrRefusal<Group> made = MakeGroup(subgraph, request);
  if (auto* refusal = std::get_if<Refusal>(&made)) return std::move(*refusal);
  const auto precedes = [](const Stage& stage) { return stage.folds.Has(Axis::kDepth); };
  if (std::ranges::any_of(std::get<Group>(made).stages, precedes) && !ChainsDots(policy))
    return Refusal{"ContractionIntoContraction",
                   "under --numerics=strict, no matmul feeds another or starts its sums"};
  return policy.backend.ScheduleAlone(subgraph.graph(), std::get<Group>(std::move(made)));
}

void Renumber(Group& group, absl::FunctionRef<NodeId(NodeId)> number) {
  group.anchor = number(group.anchor);
  if (group.slides_over != kNoNode) group.slides_over = number(group.slides_over);
  for (NodeId& member : group.members) member = number(member);
  for (Term& term : group.terms) term.node = term.node == kNoNode ? kNoNode : number(term.node);
  for (Stage& stage : group.stages) {
    stage.node = number(stage.node);
    if (stage.scatters()) stage.updated = number(stage.updated);
  }
  for (Operand& input : group.inputs) input.node = number(input.node);
  for (Operand& output : group.outputs) output.node = number(output.node);
}

// A kept tensor that the group would both compute and read, if there is one.
NodeId KeptWithin(const Graph& graph, const Group& group, const std::set<NodeId>& kept) {
  if (kept.empty()) return kNoNode;
  for (NodeId member : group.members) {
    for (NodeId read : graph[member].operands) {
      read = BeneathViews(graph, read);
      if (kept.contains(read) && std::ranges::binary_search(group.members, read)) return read;
    }
  }
  return kNoNode;
}

std::vector<NodeId> Union(const std::vector<NodeId>& a, const std::vector<NodeId>& b) {
  std::vector<NodeId> both;
  both.reserve(a.size() + b.size());
  std::set_union(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(both));
  return both;
}

bool IsOneShortRow(const Group& group) {
  return group.reduces() && group.rows == 1 &&
         group.length.range().max <= kLongestRepeatedReduction;
}

// One of many producers or readers would share a launch with the others, so taking it away saves
// only its part of the launch and of the latency.
double CostAmong(const Estimate& cost, size_t peers) {
  if (peers < kLeastPeers) return cost.microseconds;
  return std::lerp(cost.throughput_microseconds, cost.microseconds,
                   1.0 / static_cast<double>(peers));
}

}  // namespace

Draft::Draft(const Graph& graph, const std::vector<GroupRequest>& requests, const Policy& policy)
    : graph_(graph), policy_(policy), overwritten_(OverwrittenNodes(graph)), groups_(graph) {
  for (const GroupRequest& request : requests) Add(Expect(Rate(request)), groups_.size());
}

std::vector<ScheduledGroup> Draft::Finish() const {
  std::vector<ScheduledGroup> groups;
  // By structure: the first such group, with places in the subgraph for nodes.
  absl::flat_hash_map<std::vector<int>, ScheduledGroup> made;
  const auto renumber = [](ScheduledGroup& part, auto number) {
    Renumber(part.group, number);
    if (part.unguarded) Renumber(*part.unguarded, number);
  };
  for (GroupId id : groups_.InOrder()) {
    const GroupRequest request = RequestOf(groups_[id]);
    Subgraph subgraph(graph_, request);
    const auto [found, is_new] =
        made.try_emplace(subgraph.Structure(request, classes_, /*constants=*/true));
    if (is_new) {
      found->second = Expect(Scheduled(subgraph, request, policy_));
      renumber(found->second, [&](NodeId node) { return subgraph.PlaceOf(node); });
    }
    renumber(groups.emplace_back(found->second),
             [&](NodeId place) { return subgraph.entries()[place].id; });
  }
  return groups;
}

OrRefusal<Draft::Candidate> Draft::Rate(const GroupRequest& request) const {
  Subgraph subgraph(graph_, request);
  // Only a dot's schedules depend on the values of constants, such as its mask's.
  const bool has_dot =
      std::ranges::any_of(request.members, [&](NodeId id) { return graph_[id].Is<op::Dot>(); });
  std::vector<int> structure = subgraph.Structure(request, classes_, /*constants=*/has_dot);
  auto found = known_.find(structure);
  if (found == known_.end()) {
    OrRefusal<ScheduledGroup> rated = Scheduled(subgraph, request, policy_);
    if (auto* refusal = std::get_if<Refusal>(&rated)) return std::move(*refusal);
    auto& [group, schedules, unguarded, follows] = std::get<ScheduledGroup>(rated);
    group.terms = std::vector<Term>();
    Renumber(group, [&](NodeId id) { return subgraph.PlaceOf(id); });
    // The first schedule may be a heuristic's choice that is estimated a little slower, and such a
    // margin must not decide a fusion.
    const auto time = [](const RatedSchedule& each) { return each.estimate.microseconds; };
    if (known_.size() == kMostKnown) known_.clear();
    found =
        known_
            .emplace(std::move(structure),
                     Candidate{std::move(group), std::ranges::min(schedules, {}, time).estimate})
            .first;
  }
  Candidate candidate = found->second;
  Renumber(candidate.group, [&](NodeId place) { return subgraph.entries()[place].id; });
  if (const NodeId kept = KeptWithin(graph_, candidate.group, policy_.restraints.kept);
      kept != kNoNode)
    return Refusal{"keep",
                   absl::StrCat("'", graph_[kept].name, "' is kept out of fusion by --keep")};
  return candidate;
}

// Merging ----------------------------------------------------------------------------------------

Gain Draft::RateMerge(GroupId first, GroupId second) const {
  if (groups_.Detour(first, second, kQuickSearch) != kNoGroup) return {};
  const OrRefusal<Candidate> merged = Merged(first, second);
  const auto* candidate = std::get_if<Candidate>(&merged);
  return candidate == nullptr ? Gain() : GainFromMerge(first, second, *candidate);
}

Gain Draft::GainFromMerge(GroupId first, GroupId second, const Candidate& merged) const {
  const int64_t stored = TotalBytes(merged.group.outputs);
  return GainOfMerge(
      ProposalFor(first, second),
      {.apart = CostApart(first, second),
       .merged = merged.cost.microseconds,
       .traffic = costs_[first].throughput_microseconds + costs_[second].throughput_microseconds -
                  merged.cost.throughput_microseconds,
       .bytes = TotalBytes(merged.group.inputs) + stored,
       .dropped_bytes = TotalBytes(groups_[first].outputs) - stored});
}

void Draft::Merge(GroupId first, GroupId second) {
  if (!groups_.BringTogether(first, second)) return;
  OrRefusal<Candidate> merged = Merged(first, second);
  auto* candidate = std::get_if<Candidate>(&merged);
  if (candidate == nullptr || GainFromMerge(first, second, *candidate).saved <= 0) return;
  Remove(first);
  Add(std::move(*candidate), Remove(second));
  DropUnreadStores();
}

Proposal Draft::ProposalFor(GroupId first, GroupId second) const {
  const Relation relation =
      groups_.Link(first, second) == kNoNode ? Relation::kHorizontal : Relation::kVertical;
  Pattern producer = groups_[first].pattern;
  const bool may_be_copied =
      groups_[first].dot ? groups_[second].dot.has_value() : IsOneShortRow(groups_[first]);
  producer.has_sensitive_sum =
      may_be_copied && std::ranges::any_of(groups_[first].members, [&](NodeId id) {
        if (sensitive_.empty()) sensitive_ = SensitiveValues(graph_);
        return IsReduction(graph_[id]) && sensitive_[id];
      });
  const auto follows_dot = [&](GroupId reader) {
    return std::ranges::any_of(groups_.Producers(reader),
                               [&](GroupId id) { return groups_[id].dot.has_value(); });
  };
  Pattern reader = groups_[second].pattern;
  producer.follows_contraction = groups_[second].dot && follows_dot(first);
  reader.follows_contraction =
      producer.kind == PatternKind::kReduction && !groups_[second].reduces() && follows_dot(second);
  return Propose(relation, producer, reader, policy_);
}

OrRefusal<Draft::Candidate> Draft::Merged(GroupId first, GroupId second) const {
  const Group& a = groups_[first];
  const Group& b = groups_[second];
  const Proposal proposal = ProposalFor(first, second);
  const bool cross_row = proposal.Has(Placement::kCrossRow);
  if (!cross_row && !proposal.Has(Placement::kShareRows)) {
    return Refusal{proposal.condition, proposal.placements == 0
                                           ? proposal.reason
                                           : "their sizes differ, so no one loop covers both"};
  }

  GroupRequest request{.members = Union(a.members, b.members),
                       .stores = Union(Stores(first, first, second), Stores(second, first, second)),
                       .anchor = a.reduces() ? a.anchor : b.anchor,
                       .allow_cross_row = cross_row || a.folds_rows() || b.folds_rows()};
  OrRefusal<Candidate> best = Rate(request);
  const auto* found = std::get_if<Candidate>(&best);
  if (cross_row && a.reduces() && b.reduces() && (found == nullptr || found->group.folds_rows())) {
    // Either one's rows may be those that the other reduces across.
    request.anchor = b.anchor;
    OrRefusal<Candidate> other = Rate(request);
    const auto* rival = std::get_if<Candidate>(&other);
    if (rival != nullptr &&
        (found == nullptr || rival->cost.microseconds < found->cost.microseconds))
      best = std::move(other);
  }
  return best;
}

double Draft::CostApart(GroupId first, GroupId second) const {
  const bool vertical = groups_.Link(first, second) != kNoNode;
  return CostAmong(costs_[first], vertical ? groups_.Producers(second).size() : 1) +
         CostAmong(costs_[second], vertical ? groups_.Consumers(first, kMostPeers).size() : 1);
}

// Recomputing ------------------------------------------------------------------------------------

Gain Draft::RateRecompute(GroupId producer) {
  const Group& group = groups_[producer];
  const bool folds = group.dot ? group.Has(Stage::kReduce) || group.has_scores() : group.reduces();
  if (folds && !IsOneShortRow(group)) return {};
  // For an only reader, merging is the same move.
  const std::vector<GroupId> consumers = groups_.Consumers(producer, 2);
  const bool merges_instead = consumers.size() == 1 && !StoresAnOutput(producer) &&
                              ProposalFor(producer, consumers[0]).Has(Placement::kShareRows);
  return consumers.empty() || merges_instead ? Gain() : ChooseCopies(producer).gain;
}

void Draft::Recompute(GroupId producer) {
  // All are made before any is added, since adding one changes what the others must store.
  std::vector<std::pair<GroupId, Candidate>> copies;
  for (GroupId consumer : ChooseCopies(producer).readers) {
    OrRefusal<Candidate> rated = WithCopy(producer, consumer);
    if (auto* copy = std::get_if<Candidate>(&rated))
      copies.emplace_back(consumer, std::move(*copy));
  }
  for (auto& [consumer, copy] : copies) Add(std::move(copy), Remove(consumer));
  DropUnreadStores();
}

OrRefusal<Draft::Candidate> Draft::WithCopy(GroupId producer, GroupId consumer) const {
  const Proposal proposal = ProposalFor(producer, consumer);
  if (!proposal.Has(Placement::kRecompute)) return Refusal{proposal.condition, proposal.reason};
  if (std::ranges::any_of(groups_[producer].inputs,
                          [&](const Operand& input) { return overwritten_[input.node]; }))
    return Refusal{"state", "the first reads a tensor that an update then writes into"};
  GroupRequest request = RequestFor(consumer);
  request.members = Union(request.members, groups_[producer].members);
  return Rate(request);
}

Gain Draft::GainFromCopy(GroupId producer, GroupId consumer) {
  for (const auto& [tried, gain] : copy_gains_[consumer]) {
    if (tried == producer) return gain;
  }
  Gain gain{kImpossible};
  const OrRefusal<Candidate> rated = WithCopy(producer, consumer);
  if (const auto* copy = std::get_if<Candidate>(&rated)) {
    gain = GainOfCopy(ProposalFor(producer, consumer),
                      costs_[consumer].microseconds - copy->cost.microseconds,
                      TotalBytes(copy->group.inputs), TotalBytes(groups_[consumer].inputs));
    gain.chains = copy->group.has_scores();
  }
  return copy_gains_[consumer].emplace_back(producer, gain).second;
}

Draft::Copies Draft::ChooseCopies(GroupId producer) {
  double apart = costs_[producer].microseconds;
  Copies all{{.saved = StoresAnOutput(producer) ? kImpossible : apart, .chains = true}};
  Copies some;
  for (GroupId consumer : groups_.Consumers(producer)) {
    const Gain gain = GainFromCopy(producer, consumer);
    all.Add(consumer, gain);
    apart += costs_[consumer].microseconds;
    // No reader may compare a copy of a sum with what was computed from another that is stored.
    if (gain.saved > 0 && !groups_[producer].reduces()) some.Add(consumer, gain);
  }
  if (const Group& group = groups_[producer]; all.gain.chains)
    all.gain = GainOfChains(all.gain, apart, TotalBytes(group.outputs), TotalBytes(group.inputs),
                            group.dot && Typical(group.dot->batch) > 1);
  return all.gain.saved >= some.gain.saved ? all : some;
}

void Draft::Copies::Add(GroupId reader, Gain its) {
  gain = {gain.saved + its.saved, gain.eager && its.eager, gain.chains && its.chains};
  readers.push_back(reader);
}

// Bookkeeping ------------------------------------------------------------------------------------

std::vector<NodeId> Draft::Stores(GroupId id, GroupId a, GroupId b) const {
  std::vector<NodeId> stores;
  for (const Operand& output : groups_[id].outputs) {
    if (groups_.IsNeededBeyond(output.node, a, b)) stores.push_back(output.node);
  }
  return stores;
}

GroupRequest Draft::RequestFor(GroupId id) const {
  const Group& group = groups_[id];
  return {group.members, Stores(id), group.anchor, group.folds_rows()};
}

bool Draft::StoresAnOutput(GroupId id) const {
  const std::vector<Operand>& outputs = groups_[id].outputs;
  return std::ranges::any_of(outputs,
                             [&](const Operand& output) { return groups_.is_output(output.node); });
}

void Draft::Add(Candidate candidate, int rank) {
  costs_.push_back(candidate.cost);
  copy_gains_.emplace_back();
  groups_.Add(std::move(candidate.group), rank);
}

int Draft::Remove(GroupId id) {
  for (GroupId producer : groups_.Producers(id)) lost_a_reader_.push_back(producer);
  return groups_.Remove(id);
}

void Draft::DropUnreadStores() {
  while (!lost_a_reader_.empty()) {
    const GroupId id = lost_a_reader_.back();
    lost_a_reader_.pop_back();
    if (!groups_.alive(id) || Stores(id).size() == groups_[id].outputs.size()) continue;
    const GroupRequest request = RequestFor(id);
    if (request.stores.empty()) {
      Remove(id);
      continue;
    }
    // In the rare case that what is left finds no rows, the needless store stays.
    OrRefusal<Candidate> rest = Rate(request);
    if (auto* candidate = std::get_if<Candidate>(&rest)) Add(std::move(*candidate), Remove(id));
  }
}

}  // namespace cinn_like
