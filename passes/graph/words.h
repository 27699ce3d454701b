// Dots whose operands are op::Words. A kernel moves those as it would any elements of 32 bits, and
// only its multiplication knows of their parts.
#pragma once

#include "passes/graph/rewriter.h"

namespace cinn_like {

// As op::Words, with zeros after a last axis that fills no whole words. Windows and their pads
// become views of the words of their image, or else the result is kKeep.
NodeId WordsOf(NodeId id, Rewriter& r);

// With its last axis as runs of this length.
NodeId InRuns(NodeId id, Expr run, Rewriter& r);

// The product of [..., m, k] and the transpose of [..., n, k], or kKeep if their words would be
// wasteful.
NodeId DotOfWords(op::Dot::Packing packing, NodeId rows, NodeId columns, Rewriter& r);

}  // namespace cinn_like
