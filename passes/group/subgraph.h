// The part of a graph that one group reaches, and the search for rows through it.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "hlir/equal_nodes.h"
#include "passes/group/group.h"
#include "passes/group/indexing.h"

namespace cinn_like {

class Subgraph {
 public:
  struct Entry {
    NodeId id;
    // It comes from global memory, and the subgraph ends there.
    bool loaded = false;
    Expr elements;
    // At most this many of its elements are used, at the typical sizes.
    int64_t used = 0;
    // A concat of more than kMostTestedParts from which it is computed element by element.
    NodeId wide_concat = kNoNode;

    // Set by FindRows.
    std::optional<RowSplit> split;
    // It is a reduction across rows, or reads one.
    bool after_rows = false;
  };

  Subgraph(const Graph& graph, const GroupRequest& request);

  // Spreads the anchor's split to every node that shares those axes with it. This only proposes:
  // a split that it gets wrong fails the proof in BuildStages, and costs no more than a fusion.
  void FindRows(NodeId anchor, Expr rows);

  // Equal for requests whose groups differ only in which nodes they have, entry for entry. Without
  // `constants`, also in the values of those.
  std::vector<int> Structure(const GroupRequest& request, NodeClasses& classes,
                             bool constants) const;
  int PlaceOf(NodeId id) const { return place_.at(id); }
  // A concat's operands, with those of each wide concat on the same axis in its place. Simplify
  // nests one level so, and no group has room for the parts of a second.
  std::vector<NodeId> PartsOf(const Node& concat) const;

  const Graph& graph() const { return graph_; }
  // Ascending.
  const std::vector<Entry>& entries() const { return entries_; }
  const Entry& operator[](NodeId id) const { return entries_[place_.at(id)]; }

 private:
  Entry& At(NodeId id) { return entries_[place_.at(id)]; }
  // Each returns whether it gave a node its split.
  bool SpreadToResult(Entry& entry);
  bool SpreadToOperands(const Entry& entry);
  std::optional<RowSplit> Carry(const Entry& result, int operand, bool to_result) const;

  const Graph& graph_;
  std::vector<Entry> entries_;
  absl::flat_hash_map<NodeId, int> place_;
  Expr rows_ = 1;
};

OrRefusal<Group> MakeGroup(Subgraph& subgraph, const GroupRequest& request);

// Fills in the group's axes, terms and stages. Without a dot, its rows must have been found.
std::optional<Refusal> BuildStages(const Subgraph& subgraph, const GroupRequest& request,
                                   Group& group);

// In an attention with few queries, makes rows of the batch's entries that have the same keys and
// values, as a group's heads do. They then share their tiles.
void FoldBatchIntoRows(Group& group);

}  // namespace cinn_like
