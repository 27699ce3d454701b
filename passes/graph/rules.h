// The rules that Simplify applies. Unless it says otherwise, a rule keeps every value, with NaN,
// infinities and the sign of zero. To add one, declare it here and list it in simplify.cc.
#pragma once

#include "passes/graph/rewriter.h"

namespace cinn_like {

// In constant_rules.cc ---------------------------------------------------------------------------

// An empty result becomes a constant, a reduction or dot of nothing becomes its identity, and a
// concat loses its empty parts.
NodeId RemoveEmptyTensors(const Node& node, Rewriter& rewriter);

// A constant whose elements all have the same bits becomes a splat.
NodeId ShrinkUniformConstant(const Node& node, Rewriter& rewriter);

// Evaluates a node of constants, unless that would grow the data, take long, fail, only transpose a
// large matrix, or round a 16-bit float that would have kept float32 precision.
NodeId FoldConstants(const Node& node, Rewriter& rewriter);

// A map, unlike a dot, reads a transposed matrix slowly, so it gets a constant in its own order.
NodeId TransposeConstantOperand(const Node& node, Rewriter& rewriter);

// In mask_rules.cc -------------------------------------------------------------------------------

// Exporters fold positions and causal masks into constants. These give them back their structure,
// which saves reading them and lets attention skip what is masked.
NodeId CountingConstantToIota(const Node& node, Rewriter& rewriter);
NodeId TriangularConstantToComparison(const Node& node, Rewriter& rewriter);

// Integer arithmetic on positions that comes to a constant, or counts along one axis, becomes that.
NodeId SolvePositions(const Node& node, Rewriter& rewriter);

// A gather whose indices step evenly, and are provably in range, becomes a view.
NodeId GatherToView(const Node& node, Rewriter& rewriter);

// In view_rules.cc -------------------------------------------------------------------------------

// Composes reshapes, and turns one that only adds or drops axes of size 1 into a view.
NodeId SimplifyReshape(const Node& node, Rewriter& rewriter);

// Composes views, drops identities, and reads a concat's part directly if it is the only one read.
NodeId SimplifyView(const Node& node, Rewriter& rewriter);

// Along axes where all of a map's operands repeat, it is computed once and its result repeats.
NodeId MapBeforeBroadcast(const Node& node, Rewriter& rewriter);

// Removes a reduction of single elements, and the axes of size 1 of a view that is reduced.
NodeId SimplifyReduce(const Node& node, Rewriter& rewriter);

// As ReplaceNodes, but with the four rules above applied to all that is added, so that views
// cancel.
Graph ReplaceAndComposeViews(const Graph& graph,
                             absl::FunctionRef<NodeId(NodeId, Rewriter&)> replace);

// A kernel takes a pointer for each part of a concat, and has room for only so many.
inline constexpr int kMaxConcatOperands = 64;
NodeId SplitWideConcat(const Node& node, Rewriter& rewriter);

// In algebra_rules.cc ----------------------------------------------------------------------------

// Removes casts that change no value.
NodeId SimplifyCast(const Node& node, Rewriter& rewriter);

// Until WidenSums, passes may take it that a dot has its operands' type.
NodeId SplitWideDot(const Node& node, Rewriter& rewriter);

// Identities such as x*1 = x.
NodeId SimplifyAlgebra(const Node& node, Rewriter& rewriter);

}  // namespace cinn_like
