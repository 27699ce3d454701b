// Makes a stage of each reduction, dot, scan, sort and store. The positions at which they keep
// their results are only proposed here: the terms that read them are the proof.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/group/subgraph.h"
#include "passes/group/term_builder.h"

namespace cinn_like {

class StageBuilder {
 public:
  StageBuilder(const Subgraph& subgraph, const GroupRequest& request, Group& group)
      : subgraph_(subgraph),
        graph_(subgraph.graph()),
        request_(request),
        group_(group),
        terms_(subgraph, group) {}

  std::optional<Refusal> Build();

 private:
  // Where a node keeps the results of a stage that it is computed from. A concat of several stages'
  // results has a position for each, and together those cover it once.
  struct Placed {
    AxisSet axes;
    absl::InlinedVector<Expr, 1> positions;
    // Of the inner axis, if that is among the axes.
    Expr length = 1;
  };

  // In dot_stages.cc.
  void ChooseDotShape();
  void FindScores();
  std::optional<Refusal> AddDot(NodeId id);
  std::optional<Refusal> AddAfterDots(Stage stage, const Shape& folded);
  std::optional<Refusal> AddAlongK(Stage stage, Expr folded);

  // In row_stages.cc.
  std::optional<Refusal> AddReduction(NodeId id);
  std::optional<Refusal> AddAcrossRows(NodeId id);
  std::optional<Refusal> AddOrdered(NodeId id);
  std::optional<Refusal> AddRagged(NodeId id);
  std::optional<RowSplit> SplitOf(NodeId id) const;
  Expr Along(NodeId id, Expr count, Stage& stage, AxisSet& axes) const;

  // In store_stages.cc.
  void Follow(NodeId id);
  void FollowConcat(NodeId id);
  void FollowRoll(NodeId id, const Roll& roll);
  std::optional<Refusal> AddStores(NodeId id);
  std::optional<Refusal> AddParts(NodeId id, const Node& concat);
  std::optional<Refusal> AddStore(Stage stage);
  void EmitScatter(Stage& stage);
  bool CanFinish(const Stage& finish) const;

  // In stages.cc.
  std::optional<Refusal> AddFold(const Subgraph::Entry& entry);
  std::optional<Refusal> EndReduction(Stage stage, Expr position, Expr read);
  std::optional<Refusal> End(Stage stage, Expr result = 0);
  std::optional<Refusal> WhyNotTogether() const;

  static Refusal RowsDiffer(const Node& node, absl::string_view how) {
    return {"rows", absl::StrCat("'", node.name, "' ", how)};
  }
  static constexpr absl::string_view kWaitsForAll =
      "needs the result of a reduction over all rows, which is only complete when the kernel ends";

  const Subgraph& subgraph_;
  const Graph& graph_;
  const GroupRequest& request_;
  Group& group_;
  TermBuilder terms_;
  // By stage: the position of its result.
  std::vector<Expr> results_;
  absl::flat_hash_map<NodeId, Placed> placed_;
  // Where the dots' left operands read each node that they are computed from.
  absl::flat_hash_map<NodeId, Expr> read_at_;
  // For each node that is computed from the results of segments, how many of those a row has.
  absl::flat_hash_map<NodeId, Expr> segments_;
};

}  // namespace cinn_like
