// A Group is a set of ops that one kernel computes, in the form that lowering consumes, so a group
// that could be made can always be generated.
//
// Its work is split into independent *rows*. For each row it runs its *stages* in order: each
// visits that row's points along an *inner* axis of its own, and reduces or stores a value. Values
// are *terms*: maps and views inlined down to loads, at positions written in the row and inner
// symbols. The one legality rule is that a stage reads a reduction only in the row that made it.
// A group of dots has the dots' own axes in place of those two, and each result is a row.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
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

// One scalar at one point of a row.
struct Term {
  enum Kind : uint8_t {
    kConstant,  // `constant`.
    kPosition,  // `position` as an int64.
    kNegative,  // Whether `position` is below zero.
    kMap,       // `map` on the operands; any beyond its arity are only evaluated.
    kLoad,      // The element of `node` at `position`. The operands define the symbols in that.
    kIndex,     // Checks the operand as an index for the gather `node`, and defines `position`.
    kResult,    // The reduction `node`, from `stage`.
  };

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

  bool varies_by_row = false;
  // The length of the inner axis along which it varies, or 1.
  Expr length = 1;
  // The first pass in which it can be known, and the passes that need it, as bits.
  int ready = 0;
  uint32_t passes = 0;
};

struct Stage {
  enum Kind : uint8_t {
    kReduce,    // Folds a row into one result.
    kStore,     // Writes `node` at `position`.
    kCrossRow,  // Folds all rows into `columns` results: one, or one for each inner point.
    kFinish,    // A store that reads cross-row results, and runs once they are complete.
    kDot,       // Multiplies `value` at (m, k), or its softmax, by `right` at (k, n).
    kScores,    // Multiplies `value` at (m, depth) by `right` at (depth, k), for a softmax.
    kInOrder,   // An operand of a scan or scatter, whose results depend on each other.
  };

  Kind kind = kStore;
  NodeId node = kNoNode;
  TermId value = kNoTerm;
  TermId right = kNoTerm;
  // Of its inner axis.
  Expr length = 1;
  Expr position;
  Combiner combiner = Combiner::kSum;
  int64_t columns = 1;
  // A pass is one visit to the row. A stage runs in the pass after the last reduction that it
  // reads.
  int pass = 0;
};

// A tensor in global memory that a group reads or writes.
struct Operand {
  NodeId node;
  // How much of it at the typical sizes, counting each element once.
  int64_t bytes;
};

// What the dots of a group have in common: they give [batch, m, n] by summing over k.
struct DotShape {
  Expr batch = 1, m = 1, n = 1, k = 1;
  // What the scores sum over, if there is such a stage.
  Expr depth = 1;
  op::Dot op;

  // The symbols in which the group's positions are written.
  Expr batch_index() const { return Expr::Index("matrix", batch); }
  Expr m_index() const { return Expr::Index("m", m); }
  Expr n_index() const { return Expr::Index("n", n); }
  Expr k_index() const { return Expr::Index("k", k); }
  Expr depth_index() const { return Expr::Index("depth", depth); }

  bool operator==(const DotShape&) const = default;
};

struct Group {
  // The symbols in which positions are written. Stages of one length share their inner symbol.
  Expr row() const { return Expr::Index("row", rows); }
  static Expr Inner(Expr length) { return Expr::Index("inner", length); }

  bool Has(Stage::Kind kind) const;
  bool reduces() const { return Has(Stage::kReduce) || Has(Stage::kCrossRow) || dot.has_value(); }

  // The nodes that it computes, ascending. Views and scalar constants belong to no group: each
  // group inlines those that it reads.
  std::vector<NodeId> members;
  // The node whose elements define the rows.
  NodeId anchor = kNoNode;
  Pattern pattern;
  Expr rows = 1;
  // The inner axis that is typically longest.
  Expr length = 1;
  int passes = 1;
  std::optional<DotShape> dot;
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

// What a group is to compute.
struct GroupRequest {
  // Ascending. Members that no store needs are dropped.
  std::vector<NodeId> members;
  std::vector<NodeId> stores;
  // A reduction among the members, or kNoNode to take the first, or else the largest store.
  NodeId anchor = kNoNode;
  bool allow_cross_row = false;
};

// Finds rows that all the stages share, and proves the legality rule for them. The graph must come
// from PrepareForFusion.
OrRefusal<Group> MakeGroup(const Graph& graph, const GroupRequest& request);

inline bool IsView(const Node& node) { return node.Is<op::View>() || node.Is<op::Reshape>(); }
// Whether every group inlines this node for itself.
bool IsInlinedEverywhere(const Node& node);
// Whether some group has to compute it: it is neither inlined everywhere nor already in memory.
bool IsComputed(const Node& node);
inline bool IsReduction(const Node& node) { return node.Is<op::Reduce>() || node.Is<op::Dot>(); }
bool AreFieldsOfOneReduction(const Node& a, const Node& b);
inline int64_t TypicalElements(const Node& node) { return Typical(node.type.elements()); }
inline int64_t TypicalBytes(const Node& node) { return node.type.bytes().hint(); }
// Orders lengths by their typical sizes. Nothing but 0 is shorter than the constant 1.
bool IsShorter(Expr a, Expr b);
inline Expr Longer(Expr a, Expr b) { return IsShorter(a, b) ? b : a; }

}  // namespace cinn_like
