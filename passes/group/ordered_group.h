// The stages of a scan or a scatter. Their results depend on each other in order, so each is a
// group of its own, with one stage for each operand.
#pragma once

#include "passes/group/subgraph.h"

namespace cinn_like {

// The work falls into independent lines, each of which takes its steps in order.
struct OrderedAxes {
  OrderedAxes(const Graph& graph, NodeId id);

  // A scan has [outer, steps, lines / outer] elements. A scatter's lines are its columns, its steps
  // are its updates, and `outer` is its rows.
  Expr outer, steps, lines;

  // The symbols in which positions are written.
  Expr outer_index() const { return Expr::Index("outer", outer); }
  Expr step_index() const { return Expr::Index("step", steps); }
  Expr line_index() const { return Expr::Index("line", lines); }
};

// Completes `outline`, which has its members, inputs and outputs.
OrRefusal<Group> MakeOrderedGroup(const Subgraph& subgraph, Group outline);

}  // namespace cinn_like
