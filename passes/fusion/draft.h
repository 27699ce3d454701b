// A plan in the making: it rates the moves that group merging may make, and makes them.
#pragma once

#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "passes/fusion/conditions.h"
#include "passes/fusion/group_graph.h"
#include "passes/group/subgraph.h"

namespace cinn_like {

class Draft {
 public:
  Draft(const Graph& graph, const std::vector<GroupRequest>& requests, const Policy& policy);

  const GroupGraph& groups() const { return groups_; }

  // `first` has the lower rank. Merge rates the move again, since others may have changed what must
  // be stored, and does nothing unless it is legal and still pays.
  Gain RateMerge(GroupId first, GroupId second) const;
  void Merge(GroupId first, GroupId second);

  // Copies a producer into every reader, or into only those that get faster, whichever is better.
  Gain RateRecompute(GroupId producer);
  void Recompute(GroupId producer);

  // In words for a user, once no move pays.
  Refusal WhyApart(GroupId first, GroupId second) const;

  // The groups, in an order in which they can run.
  std::vector<ScheduledGroup> Finish() const;

 private:
  // A look for cycles through this many groups costs less than rating a merge.
  static constexpr size_t kQuickSearch = 32;

  struct Candidate {
    // Terms are most of a group's memory, and no move reads them, so it has none.
    Group group;
    Estimate cost;
  };
  struct Copies {
    Gain gain;
    std::vector<GroupId> readers;

    void Add(GroupId reader, Gain its);
  };

  OrRefusal<Candidate> Rate(const GroupRequest& request) const;
  Proposal ProposalFor(GroupId first, GroupId second) const;
  // The two as one group, whether or not that pays.
  OrRefusal<Candidate> Merged(GroupId first, GroupId second) const;
  Gain GainFromMerge(GroupId first, GroupId second, const Candidate& merged) const;
  double CostApart(GroupId first, GroupId second) const;
  // `consumer` with a copy of `producer` in it.
  OrRefusal<Candidate> WithCopy(GroupId producer, GroupId consumer) const;
  Gain GainFromCopy(GroupId producer, GroupId consumer);
  Copies ChooseCopies(GroupId producer);
  Refusal WhyNotCopied(GroupId producer, GroupId consumer) const;

  // The group's stores that are needed by others than `a` and `b`.
  std::vector<NodeId> Stores(GroupId id, GroupId a = kNoGroup, GroupId b = kNoGroup) const;
  GroupRequest RequestFor(GroupId id) const;
  bool StoresAnOutput(GroupId id) const;

  void Add(Candidate candidate, int rank);
  // Returns the group's rank. Its producers may now store what nothing reads.
  int Remove(GroupId id);
  void DropUnreadStores();

  const Graph& graph_;
  const Policy& policy_;
  const std::vector<bool> overwritten_;
  GroupGraph groups_;
  // By group.
  std::vector<Estimate> costs_;
  // By group: what it gains from a copy of each producer that was tried.
  std::vector<absl::InlinedVector<std::pair<GroupId, Gain>, 2>> copy_gains_;
  std::vector<GroupId> lost_a_reader_;
  // From SensitiveValues, once a sum might be copied.
  mutable std::vector<bool> sensitive_;
  // A model's layers ask the same questions again and again. These are the answers, by structure,
  // with places in the subgraph for nodes.
  mutable NodeClasses classes_{graph_};
  mutable absl::flat_hash_map<std::vector<int>, Candidate> known_;
};

}  // namespace cinn_like
