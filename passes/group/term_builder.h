// Inlines maps and views into a group's terms.
#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "hlir/indexing.h"
#include "passes/group/subgraph.h"

namespace cinn_like {

class TermBuilder {
 public:
  TermBuilder(const Subgraph& subgraph, Group& group) : subgraph_(subgraph), group_(group) {}

  // Says that the terms from now on are for this stage.
  void BeginStage(const Stage& stage);
  // Says that `stage` computes the element of `node` at `position`.
  void Provide(NodeId node, int stage, Expr position) { provided_[node] = {stage, position}; }

  // The element of `node` at `position`, made once for each set of arguments. After a refusal the
  // result means nothing.
  TermId Emit(NodeId node, Expr position, TermId guard = kNoTerm);
  TermId Apply(ScalarOp op, DType dtype, absl::InlinedVector<TermId, 3> operands);

  TermId Position(Expr position);
  // The term that checks or clamps `index` for the node. Its position is the symbol for the index.
  TermId Index(NodeId id, TermId index, TermId guard = kNoTerm);
  // Emit, at a position that a view, a concat or an index has made. It refuses one that is too
  // intricate, unless the group is a single op: PrepareForFusion has bounded the views under that.
  TermId EmitMoved(NodeId node, Expr position, TermId guard = kNoTerm);

  const std::optional<Refusal>& refusal() const { return refusal_; }

 private:
  bool CanBeCut() const;
  TermId Make(NodeId id, Expr position, TermId guard);
  // Flatten and Unflatten. The algebra cannot always undo the first for open sizes, since only the
  // graph knows that each coordinate is within its axis.
  Expr PositionOf(const Coordinates& at, const Shape& shape);
  Coordinates CoordinatesOf(Expr position, const Shape& shape) const;
  TermId MakeView(const Node& view, const Coordinates& at, TermId guard);
  TermId MakeConcat(const Node& node, Expr position, TermId guard);
  TermId MakeGather(NodeId id, Expr position, TermId guard);
  TermId MakeResult(NodeId id, Expr position);
  // `guard` and `below < 0`.
  TermId Narrow(TermId guard, Expr below);
  TermId Add(Term term);

  const Subgraph& subgraph_;
  Group& group_;
  // The axes that the stage visits, with their symbols.
  absl::InlinedVector<std::pair<Axis, Expr>, 4> symbols_;
  Expr length_ = 1;
  absl::flat_hash_map<std::tuple<NodeId, Expr, TermId>, TermId> made_;
  absl::flat_hash_map<NodeId, std::pair<int, Expr>> provided_;
  absl::flat_hash_map<std::pair<Expr, Shape>, Coordinates> flattened_;
  absl::flat_hash_map<std::pair<TermId, Expr>, TermId> guards_;
  std::vector<TermId> indices_;
  std::optional<Refusal> refusal_;
};

}  // namespace cinn_like
