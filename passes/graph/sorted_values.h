// Computes what a graph makes of a sort's results without the sort. A map of sorted elements is the
// same map of the unsorted ones, and a reduction does not depend on their order. A running sum of
// weights that are not negative passes a limit at one element, which a weighted selection finds, so
// to compare the sum with the limit is to compare each element's key with that one's.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/graph/rebuild.h"
#include "passes/graph/unsorted_rows.h"

namespace cinn_like {

// The nodes of one call of Sort in hlir/index_ops.h, along the last axis.
struct SortNodes {
  NodeId x;
  Order order;
  NodeId values;
  NodeId positions;
};

class SortedValues {
 public:
  // Each selection takes a row's elements several times, and so more cost as much as a sort.
  static constexpr int kMostSelections = 5;

  // `rebuild` has a copy of x. `is_sorted` says which nodes have copies that read the sort.
  SortedValues(const Graph& graph, const SortNodes& sort, const std::vector<bool>& is_sorted,
               Rebuild& rebuild);

  // The value of a node that reads sorted ones, if that can be had without their order.
  std::optional<Value> WithoutSort(NodeId id);
  int selections() const { return rows_.selections(); }

 private:
  // A node whose last axis runs along the sorted rows, as read from `first` on.
  struct Stretch {
    NodeId whole;
    Expr first;
  };
  // The sums of a scan's weights up to each element, or up to the one before.
  struct RunningSum {
    NodeId scan;
    Value weights;
    bool is_exclusive;
  };
  // A count of the elements before `key`, which is among the first `extent` or else is kNoKey.
  struct Place {
    Value key;
    Expr extent;
  };

  bool HasRows(NodeId id) const;
  Expr ExtentOf(NodeId id) const { return graph_[id].type.shape.back(); }
  Stretch StretchOf(NodeId id) const;
  bool IsPositions(NodeId id) const;
  std::optional<NodeId> AfterZero(NodeId id) const;

  // For each unsorted element, the node's value at its place in the sorted row, or if it is
  // `delayed` at the place before. Where the node has no such place, it is any value.
  std::optional<Value> Unsorted(NodeId id, bool delayed = false);
  std::optional<Value> Make(NodeId id, bool delayed);
  std::optional<Value> OfRow(NodeId id);
  std::optional<Value> OfPlaceTest(NodeId id);
  std::optional<Value> OfMap(NodeId id, bool delayed);
  std::optional<Value> OfConcat(NodeId id);
  std::optional<RunningSum> RunningSumOf(NodeId id, bool delayed);
  std::optional<Value> Compared(NodeId id, bool delayed);

  std::optional<Value> Reduced(NodeId id);
  std::optional<Value> PlaceOfFirstTrue(NodeId id);
  std::optional<Place> PlaceIn(NodeId id);
  std::optional<Value> Gathered(NodeId id);
  std::optional<Value> Sliced(NodeId id);
  std::optional<Value> ScatteredBack(NodeId id);

  const Graph& graph_;
  const SortNodes sort_;
  const std::vector<bool>& is_sorted_;
  Rebuild& rebuild_;
  Builder& b_;
  UnsortedRows rows_;
  absl::flat_hash_map<std::pair<NodeId, bool>, std::optional<Value>> unsorted_;
  // Of the nodes that are true just before a key, and of those that count such elements.
  absl::flat_hash_map<NodeId, Place> prefixes_, places_;
  // The last sum of each scan, if that is read.
  absl::flat_hash_map<NodeId, Value> totals_;
};

}  // namespace cinn_like
