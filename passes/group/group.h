// A Group is a set of ops that one kernel computes, in the form that lowering consumes.
//
// A group has named *axes*, and runs its *stages* in order. Each stage visits some of the axes: it
// keeps some, and folds the others into its result. The *rows* are the axes that every stage keeps.
// Values are *terms*: maps and views inlined down to loads, at positions written in the axes'
// symbols. The one legality rule is that a stage reads another's result only at the position at
// which that stage made it. Whether a legal group also has a kernel is for a back end to say.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "hlir/expr_sizes.h"
#include "hlir/graph.h"
#include "passes/group/pattern.h"

namespace cinn_like {

// Why something was not fused. This is a decision, not a failure.
struct Refusal {
  // The condition function, proof, limit or comparison that refused.
  absl::string_view rule;
  std::string reason;
};
template <typename T>
using OrRefusal = std::variant<T, Refusal>;

using TermId = int32_t;
inline constexpr TermId kNoTerm = -1;
inline constexpr NodeId kNoNode = -1;

enum class Axis : uint8_t {
  kRow,
  // Along a row. Stages may differ in its length.
  kInner,
  // The pieces of an inner axis that have Group::segment points each. Those that keep it leave a
  // vector for each row.
  kSegment,
  // A group with dots has these in place of the others. See DotShape.
  kBatch,
  kM,
  kN,
  kK,
  kDepth,
};

class AxisSet {
 public:
  AxisSet(std::initializer_list<Axis> axes = {}) {
    for (Axis axis : axes) Set(axis, true);
  }

  bool Has(Axis axis) const { return (bits_ >> static_cast<int>(axis) & 1) != 0; }
  void Set(Axis axis, bool has) {
    if (Has(axis) != has) bits_ ^= 1 << static_cast<int>(axis);
  }
  void Add(AxisSet others) { bits_ |= others.bits_; }
  bool operator==(const AxisSet&) const = default;

 private:
  uint8_t bits_ = 0;
};

// One scalar at one point of the axes.
struct Term {
  enum Kind : uint8_t {
    kConstant,  // `constant`.
    kPosition,  // `position` as an int64.
    kNegative,  // Whether `position` is below zero.
    kMap,       // `map` on the operands; any beyond its arity are only evaluated.
    kLoad,      // The element of `node` at `position`. The operands define the symbols in that.
    kIndex,     // Checks or clamps the operand as an index for `node`, and defines `position`.
    kResult,    // `node`, which is result `field` of `stage`. Of a sort, the one at `position`.
    kStaged,    // What a back end has computed beforehand, and gives to each point. See halo.h.
  };

  bool varies_by_row() const { return axes.Has(Axis::kRow); }
  // Whether a 16-bit value is sure to have no more precision than its type.
  bool is_rounded() const { return kind == kConstant || kind == kLoad || map.rounds(); }
  // The instructions of a map.
  int cost() const { return map.approximate ? Info(map.op).approximate_cost : Info(map.op).cost; }

  Kind kind = kConstant;
  DType dtype = kBool;
  // The node whose value this is, if there is one.
  NodeId node = kNoNode;
  op::Map map;
  Scalar constant;
  Expr position;
  absl::InlinedVector<TermId, 3> operands;
  // A load or an index check happens only where this bool term holds: it keeps each part of a
  // concat to its own stretch. Positions are in range even where it does not.
  TermId guard = kNoTerm;
  int stage = -1;
  int field = 0;

  // Those along which it varies.
  AxisSet axes;
  // The length of the inner axis along which it varies, or 1.
  Expr length = 1;
  // The first pass in which it can be known, and the passes that need it, as bits.
  int ready = 0;
  uint32_t passes = 0;
};

struct Stage {
  enum Kind : uint8_t {
    kReduce,  // Folds `value` by `combiner`.
    kDot,     // Sums `value` times `right`.
    kScan,    // Folds it likewise, and keeps the axis too: each point has the fold up to itself.
    kSort,    // Orders the row's values. A kReduce does so if it keeps only a few `least` ones.
    kSelect,  // Finds the key at which the sum of the weights `right` reaches `limit`. `value`
              // ranks them.
    kStore,   // Writes `value` to `node` at `position`.
  };

  // Without dots, a reduction leaves a result for each row, or one for each segment of each row, or
  // folds the rows into one result or one for each inner point.
  bool reduces_row() const { return kind == kReduce && keeps == AxisSet{Axis::kRow}; }
  bool reduces_segments() const { return kind == kReduce && keeps.Has(Axis::kSegment); }

  bool folds_rows() const { return folds.Has(Axis::kRow); }
  // After dots, one may leave a result for each row of theirs, and another fold those results.
  bool reduces_columns() const { return folds.Has(Axis::kN); }
  bool reduces_matrix() const { return folds.Has(Axis::kM); }
  bool gives_scores() const { return kind == kDot && keeps.Has(Axis::kK); }
  // A store of what was folded over the rows, which runs once all of them are done; and any other.
  bool finishes() const { return kind == kStore && keeps == AxisSet{Axis::kInner}; }
  bool stores_row() const { return kind == kStore && !finishes(); }
  // Whether it takes only one point of each segment.
  bool visits_segments() const {
    return (keeps.Has(Axis::kSegment) || folds.Has(Axis::kSegment)) && !reduces_segments();
  }
  // Whether its results vary along the row, and so are made wherever they are read.
  bool runs_on_demand() const { return kind == kScan || reduces_segments(); }
  // Whether it is one of the stages that a pass is there for.
  bool RunsIn(int number) const { return pass == number && !finishes() && !runs_on_demand(); }
  // The terms that it takes from each point.
  absl::InlinedVector<TermId, 3> Roots() const {
    absl::InlinedVector<TermId, 3> roots = {value};
    if (kind == kSelect) roots.insert(roots.end(), {right, limit});
    return roots;
  }
  bool is_ragged() const { return own_length != kNoTerm; }
  bool scatters() const { return row_index != kNoTerm; }

  Kind kind = kStore;
  NodeId node = kNoNode;
  AxisSet keeps;
  AxisSet folds;
  TermId value = kNoTerm;
  TermId right = kNoTerm;
  TermId limit = kNoTerm;
  // Of its inner axis.
  Expr length = 1;
  Expr position;
  Combiner combiner = Combiner::kSum;
  // The results of a stage that folds the rows.
  int64_t columns = 1;
  // If not 0, its results are so many of the row's least values.
  Expr least;
  // As op::Sort has them.
  int rank_place = 0;
  Expr most_rank;
  // A ragged reduction has as many points as this term says, up to `most_length`, and its `length`
  // is only typical. So many neighbouring rows have the same term, whose mean is about that.
  TermId own_length = kNoTerm;
  Expr most_length;
  Expr ragged_width = 1;
  double mean_length = 0;
  // For a scatter's store: the index that `position` depends on, and the tensor in whose memory the
  // result lies. It folds by `combiner` if it `accumulates`, and is `in_order` if a position may
  // come twice.
  TermId row_index = kNoTerm;
  NodeId updated = kNoNode;
  bool accumulates = false;
  bool in_order = false;
  // A pass is one visit to the row. A stage runs in the pass after the last reduction of the row
  // that it reads. One that runs on demand needs no pass of its own, and runs in all that read it:
  // these bits.
  int pass = 0;
  uint32_t reading_passes = 0;
};

// A tensor in global memory that a group reads or writes.
struct Operand {
  NodeId node;
  // How much of it at the typical sizes, counting each element once.
  int64_t bytes;
};

inline int64_t TotalBytes(const std::vector<Operand>& operands) {
  int64_t bytes = 0;
  for (const Operand& operand : operands) bytes += operand.bytes;
  return bytes;
}

// The axes of a group with dots. They give [batch, m, n] by summing over k.
struct DotShape {
  Expr batch = 1, m = 1, n = 1, k = 1;
  // What earlier dots sum over: the scores, which give [batch, m, k], or a shorter product.
  Expr depth = 1;
  bool tf32 = false;
  op::Dot::Packing packing = op::Dot::kUnpacked;

  Expr ExtentOf(Axis axis) const;
  // The symbols in which the group's positions are written.
  Expr IndexOf(Axis axis) const;
  Expr batch_index() const { return IndexOf(Axis::kBatch); }
  Expr m_index() const { return IndexOf(Axis::kM); }
  Expr n_index() const { return IndexOf(Axis::kN); }
  Expr k_index() const { return IndexOf(Axis::kK); }

  bool operator==(const DotShape&) const = default;
};

struct Group {
  // The symbols in which positions are written. Stages of one length share their inner symbol.
  Expr row() const { return Expr::Index("row", rows); }
  static Expr Inner(Expr length) { return Expr::Index("inner", length); }

  bool Has(Stage::Kind kind) const { return std::ranges::count(stages, kind, &Stage::kind) > 0; }
  bool has_scores() const { return std::ranges::any_of(stages, &Stage::gives_scores); }
  bool reduces() const { return stages.front().kind != Stage::kStore; }
  bool is_ragged() const { return std::ranges::any_of(stages, &Stage::is_ragged); }
  bool stores_in_order() const { return stages.back().in_order; }
  bool folds_rows() const { return std::ranges::any_of(stages, &Stage::folds_rows); }
  // Those of its terms, and then of its stages.
  std::vector<Expr> Positions(bool of_stages = true) const;

  // The nodes that it computes, ascending. Views and scalar constants belong to no group: each
  // group inlines those that it reads.
  std::vector<NodeId> members;
  // The node whose elements define the rows.
  NodeId anchor = kNoNode;
  Pattern pattern;
  Expr rows = 1;
  // The inner axis that is typically longest.
  Expr length = 1;
  int64_t segment = 1;
  int passes = 1;
  std::optional<DotShape> dot;
  // The input over which its terms slide a window, so that neighbouring points load the same
  // elements.
  NodeId slides_over = kNoNode;
  // That input's shape, as the window sees it.
  Shape image;
  // Whether any of its tensors has an open size.
  bool open = false;
  // It is right only at sizes for which none of these is negative.
  std::vector<Expr> conditions;

  // Each comes after what it reads.
  std::vector<Term> terms;
  std::vector<Stage> stages;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
};

// The limits on one group. They bound compile time, and leave room in a kernel's parameters for
// its workspace.
inline constexpr int kMaxTerms = 1024;
inline constexpr int kMaxOperands = 480;
inline constexpr int kMaxPasses = 8;
// Each point tests for each part of a concat. One with more parts is stored part by part instead.
inline constexpr size_t kMostTestedParts = 4;
// A reduction of a whole tensor of up to so many elements may be repeated in each row of another.
inline constexpr int64_t kLongestRepeatedReduction = 16384;

// What a group is to compute.
struct GroupRequest {
  // Ascending. Members that no store needs are dropped.
  std::vector<NodeId> members;
  std::vector<NodeId> stores;
  // A reduction among the members, or kNoNode to take the first, or else the largest store.
  NodeId anchor = kNoNode;
  bool allow_cross_row = false;
};

// The one that gives this group again.
GroupRequest RequestOf(const Group& group);

// Finds axes that all the stages share, and proves the legality rule for them. The graph must come
// from PrepareForFusion.
OrRefusal<Group> MakeGroup(const Graph& graph, const GroupRequest& request);

// For each term, whether a root is computed from it, looking behind no term at which the search
// `stops`.
std::vector<bool> TermsBehind(
    const Group& group, absl::Span<const TermId> roots,
    absl::FunctionRef<bool(TermId)> stops = [](TermId) { return false; });

// Whether all the stages whose results it is computed from are `allowed`.
bool ReadsOnly(const Group& group, TermId root, absl::FunctionRef<bool(const Stage&)> allowed);

// Whether the first scatters into a tensor that the second loads. They then share no launch.
bool Disturbs(const Group& writer, const Group& reader);

// Whether every group inlines this node for itself.
bool IsInlinedEverywhere(const Node& node);
inline bool LiesInInput(const Node& node) {
  return node.Is<op::Words>() && node.As<op::Words>()->lies_in_input;
}
// Whether some group has to compute it: it is neither inlined everywhere nor already in memory.
bool IsComputed(const Node& node);
// Whether it has a stage of its own, which folds an axis.
inline bool IsReduction(const Node& node) {
  return node.Is<op::Reduce>() || node.Is<op::Dot>() || node.Is<op::Scan>() ||
         node.Is<op::Sort>() || node.Is<op::WeightedSelect>() || node.Is<op::RaggedReduce>();
}
// The axis of a scan, a sort or a selection, or else -1.
int OrderedAxis(const Node& node);
// Whether a kernel stores the node's last operand to make it, so that it can be read only from
// memory.
inline bool IsOnlyStored(const Node& node) {
  return node.Is<op::Scatter>() || node.Is<op::Words>();
}
// The elements that a kernel makes of a node: a scatter's updates, and the bytes of words.
inline const Type& WrittenType(const Graph& graph, NodeId id) {
  return graph[IsOnlyStored(graph[id]) ? graph[id].operands.back() : id].type;
}
inline DType StoredType(const Graph& graph, NodeId id) {
  return (graph[id].Is<op::Words>() ? WrittenType(graph, id) : graph[id].type).dtype;
}
// The extent that the indices of a gather, a scatter or a ragged reduction run over.
Expr IndexedExtent(const Graph& graph, const Node& node);
bool AreFieldsOfOneReduction(const Node& a, const Node& b);
inline double TypicalCount(Expr size) { return static_cast<double>(Typical(size)); }
inline int64_t TypicalElements(const Node& node) { return Typical(node.type.elements()); }
inline int64_t TypicalBytes(const Node& node) { return node.type.bytes().hint(); }
// Orders lengths by their typical sizes. Nothing but 0 is shorter than the constant 1.
bool IsShorter(Expr a, Expr b);
inline Expr Longer(Expr a, Expr b) { return IsShorter(a, b) ? b : a; }

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace cinn_like
