// The groups of a plan in the making, with the tensors that connect them and a topological order
// that survives merging.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <vector>

#include "passes/group/group.h"

namespace cinn_like {

// Never reused: a group that changes gets a new id, so stale moves are easy to spot.
using GroupId = int32_t;
inline constexpr GroupId kNoGroup = -1;

class GroupGraph {
 public:
  explicit GroupGraph(const Graph& graph);

  // `rank` places it after the groups that it reads and before those that read it.
  GroupId Add(Group group, int rank);
  // Returns its rank, which is then free.
  int Remove(GroupId id);

  GroupId size() const { return static_cast<GroupId>(groups_.size()); }
  bool alive(GroupId id) const { return groups_[id] != nullptr; }
  const Group& operator[](GroupId id) const { return *groups_[id]; }
  int rank(GroupId id) const { return ranks_[id]; }

  bool is_output(NodeId node) const { return is_output_[node]; }

  const std::set<GroupId>& readers(NodeId node) const { return readers_[node]; }
  // Whether it must be stored even if `a` and `b` no longer read it.
  bool IsNeededBeyond(NodeId node, GroupId a, GroupId b) const;

  // A tensor that goes from one to the other, if any does.
  NodeId Link(GroupId producer, GroupId consumer) const;
  // Each ascending and without repeats. Consumers stops once it has `most`.
  std::vector<GroupId> Producers(GroupId id) const;
  std::vector<GroupId> Consumers(GroupId id, size_t most = SIZE_MAX) const;

  // A third group that reads `first` and leads to `second`, which has the higher rank. kNoGroup if
  // a search of about `most` groups finds none.
  GroupId Detour(GroupId first, GroupId second, size_t most) const {
    return Between(second, first, most).detour;
  }

  // Reorders so that nothing that depends on one of the two lies between them, after which a merged
  // group may take the rank of either. False if a path through a third group joins them, so that
  // merging would make a cycle. This is Pearce and Kelly's algorithm: it visits only the groups
  // whose ranks lie between the two.
  bool BringTogether(GroupId a, GroupId b);

  // The living groups, by rank.
  std::vector<GroupId> InOrder() const;

 private:
  struct Reach {
    std::vector<GroupId> groups;
    // If this neighbour of `to` is reached, the search ends there, and `groups` is empty.
    GroupId detour = kNoGroup;
  };
  // Up to about `most` of what `from` reaches, forward or backward, before the rank of `to`.
  Reach Between(GroupId from, GroupId to, size_t most = SIZE_MAX) const;

  std::vector<std::unique_ptr<Group>> groups_;
  std::vector<int> ranks_;
  std::vector<GroupId> writers_;
  std::vector<std::set<GroupId>> readers_;
  std::vector<bool> is_output_;
};

}  // namespace cinn_like
