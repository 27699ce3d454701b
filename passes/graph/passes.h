// The graph passes. Each takes a graph and gives one with the same inputs and outputs, and
// cinn_like/optimize.cc lists them in order. Attention's have a header of their own.
#pragma once

#include "absl/functional/function_ref.h"
#include "hlir/graph.h"

namespace cinn_like {

// Applies the rules of rules.h, merges common subexpressions and removes dead code, in linear time.
// Under Numerics::kDefault, pow(x, 3) also becomes x*x*x unless it is sensitive.
// The result has the same inputs and outputs. In it:
//   - no node has an empty operand, and an empty output is an empty constant;
//   - a tensor of one repeated constant is a scalar constant, or a view of one;
//   - a view's axes of size 1 are View::kRepeat, and no reshape only adds or drops such axes;
//   - no concat has more than kMaxConcatOperands operands;
//   - there are no copies, so an output may be a parameter, a constant or another output's node.
Graph Simplify(const Graph& graph, Numerics numerics);

// Leaves only scatters that are Scatter::distinct, so that their updates can be written in any
// order. For the others it sorts the indices. The last update of each row then writes it, or a
// ragged reduction folds the row's updates. If the target `can_write_in_order`, those with few or
// short updates stay as they are. It takes a simplified graph, and gives one.
Graph LowerScatters(const Graph& graph, Numerics numerics, bool can_write_in_order);

// Replaces a sort by weighted selections, where all that is read of it are a few of its elements
// and values that do not depend on their order, as in a sampler or a median. Its rows must be no
// longer than `longest`. It takes a simplified graph, and gives one.
Graph SelectWithoutSorting(const Graph& graph, Numerics numerics, int64_t longest);

// The opposite, for each op::WeightedSelect whose rows may be longer than that.
Graph SelectBySorting(const Graph& graph, Numerics numerics, int64_t longest);

// A top-k of a long row cuts it into pieces, and sorts only the k pieces whose best keys are the
// best: no other piece can hold a result. It takes a simplified graph, and gives one.
Graph NarrowSorts(const Graph& graph, Numerics numerics);
// Whether it does so for a sort of these sizes.
bool TakesFewOfMany(Expr count, Expr length);

// A run that fails must leave the inputs as they were, though all its launches take place. So this
// tests every index that the graph checks before anything is written in place, and the outputs in
// `in_place` then keep their inputs' values unless all pass. If an index depends on an update of
// the state, the updates take place, and a run that fails undoes them. It drops from `in_place` an
// output of another type than its input.
Graph GuardState(const Graph& graph, InPlaceNames& in_place);

// For --capacity, on the graph as it was read. Where an output in `in_place` is its input with more
// appended, both become buffers of this length, and only the new part is written. A dimension that
// only such inputs had then comes from a new input of its name, which is bool[dimension, 0].
absl::StatusOr<Graph> MakeRoomInCaches(const Graph& graph, const InPlaceNames& in_place,
                                       int64_t capacity);

// Precision. The user asks for these three, and they apply to the graph as it was read.

// Lets float32 dots round their operands to TF32, which tensor cores take.
Graph AllowTf32(const Graph& graph);

// Makes a float32 model work in `dtype`, which is float16 or bfloat16: its dots, their weights and
// biases, its embeddings, and the values that pass between those. Inputs and outputs keep their
// types. Sums, and what is computed from their results until a dot needs it, stay in float32, and
// so do the norms and softmax. No weight is made infinite, and no row or column of weights
// subnormal: what reads such a one stays in float32.
//
// The result holds none of the float32 weights that it converted, so drop `graph` to free them.
Graph ConvertPrecision(const Graph& graph, DType dtype);

// Rounds the constant weights of each float dot to 4 or 8 bits, with a scale for each 32 along k. A
// float32 dot's other operand is rounded to 8 bits in the same blocks as the model runs, so that a
// CPU can multiply integers. Small weights stay as they are, and so do those that are not finite.
Graph QuantizeWeights(const Graph& graph, int bits);

// Storage types. After both of these, kernels only move them.

// Holds integers of 4 bits in 8, and makes arithmetic of each cast to a float8.
Graph ExpandStorageTypes(const Graph& graph);

// Makes arithmetic of each cast from a float8. Those stay until MultiplyBytes has seen them.
Graph WidenFloat8(const Graph& graph);

// Numerics. The default ones take their liberties on the graph, before fusion can duplicate
// anything, so that all readers of a value see the same bits. None touches a value that
// hlir/sensitive_values.h names.

// Arithmetic on 16-bit floats keeps float32 precision, so this puts a cast after each sensitive
// value that is computed in them. It comes before all other passes.
Graph RoundSensitiveValues(const Graph& graph);

// Turns a*b + c, a*b - c and c - a*b into fused multiply-adds where the product is exact and cannot
// overflow, as of two float16 inputs or with 0.5. Any other would leave its rounding error where
// the graph has 0, as in a*b - a*b, or a number where it has an infinity. It follows Simplify.
Graph FormFusedMultiplyAdds(const Graph& graph);

// Sets Map::approximate on float32 and 16-bit ops that can afford it, after Simplify:
//   - exp and sigmoid, if every path to an output has a 16-bit float on it, and on that condition
//     1/sqrt(x) becomes rsqrt(x);
//   - div and sqrt, if they are rounded to 16 bits before any sum could uncover their error;
//   - tanh, whose error is near a 16-bit rounding, if it is a 16-bit float itself.
// Where rsqrt is 1/sqrt(x) itself, every such quotient becomes one op, which fusion
// copies into its readers more readily than two.
Graph ChooseApproximations(const Graph& graph, bool has_exact_rsqrt = false);

// Where one element of each row is gathered from a dot's result and its statistics, as for a cross
// entropy, finds that element by a reduction. The rows then need not be stored.
Graph PickByReduction(const Graph& graph);

// Where `worthwhile` agrees, given the type of x and field 0 of the new reduction, replaces
//   mean(x) and sum((x - mean)^2)   by the two fields of Combiner::kMoments, and
//   max(x) and sum(exp(x - max))    by the two fields of Combiner::kMaxAndExpSum.
// That saves a trip to memory for a row that does not fit on chip. A log-sum-exp of a dot is always
// replaced, so that it can run in the epilogue. It follows Simplify, whose forms it relies on, and
// comes before FormFusedMultiplyAdds.
Graph CombineStatistics(const Graph& graph,
                        absl::FunctionRef<bool(const Type& operand, const op::Reduce&)> worthwhile);

// Keeps the promise of op::Dot::kUnrounded by types, so that no plan can break it. Each such dot
// gets a float32 result, and the maps that read it work in float32. Their own results are 16-bit
// values again. The operands stay as they are, for tensor cores and libraries. It follows the
// passes that look for a dot's scale and bias, and Simplify must not follow.
Graph WidenSums(const Graph& graph);

// Kernels hold 16-bit floats as float32, which changes a NaN's bits. This moves as integers the
// 16-bit floats that are on their way to a bit-cast, or from one to an output. A bit-cast is then
// next to the load or the store, where a kernel converts nothing.
Graph MoveBitsAsIntegers(const Graph& graph);

// Layouts. Convolutions and pools are built channels-last, between transposes, and these keep their
// activations so in memory. The two dots of an attention keep their shapes.

// Moves each transpose of what a dot or a window gave past the maps, concats and reductions that
// read it, until it cancels against the next one. Every value stays as it was. It follows Simplify.
Graph SinkTransposes(const Graph& graph);

// For a dot that reads windows of an image whose channels are not adjacent in memory:
//   - if the windows' rows are whole vectors as they lie, sums in that order instead;
//   - else reads a channels-last copy, which fusion may store or not. With few channels, the copy
//     and the weights get more, of zeros, so that a pixel is one vector.
// LayOutWeights should follow. Simplify must not, as it removes copies.
struct WindowReader {
  bool has_tensor_cores = true;
  // The fewest adjacent elements that it reads well.
  int shortest_run = 0;
};
Graph ArrangeWindows(const Graph& graph, WindowReader reader = {});

// Where windows with their channels last are multiplied by taps, as in a depthwise convolution,
// gives the taps their channels last too. Simplify must not follow.
Graph ArrangeTaps(const Graph& graph);

// Batch axes along which the right operand repeats become rows, so that tiles span them. It follows
// Simplify, and leaves weights as plain matrices for the passes below.
Graph FoldBatchesIntoRows(const Graph& graph);

// Where a dot of few rows is read in two halves, as by a rotary embedding or a gated unit, makes a
// dot of each half. One kernel then has both halves' results at hand. It follows
// FoldBatchesIntoRows.
Graph SplitHalves(const Graph& graph);

// - A dot with one row, one column or one term reuses nothing, and becomes a sum of products.
// - An operand that is a computed tensor in another order, which no strides describe, gets a copy.
//   Fusion can then store it in that order in the first place.
// Simplify must not follow, as it removes copies.
Graph ShapeDots(const Graph& graph, bool has_tensor_cores);

// Writes a reduction over small windows that overlap, such as a pool or a depthwise convolution, as
// maps of its slices. It then fuses as any map does, and a thread that takes neighbouring results
// loads each element once for all of them. If it `may_fuse`, products are summed as a dot's are, by
// fused multiply-adds.
Graph UnrollWindows(const Graph& graph, bool may_fuse);

// Writes a short reduction of broadcast operands, such as the distances between two sets of points,
// as maps of its slices. A reduction of the result can then take in all of it. If it
// `may_fuse`, a sum of squares becomes fused multiply-adds.
Graph UnrollShortReductions(const Graph& graph, bool may_fuse);

// Weights. These follow FoldBatchesIntoRows, and leave quantised weights as narrow as they were.

// Where a dot's columns are scaled and shifted by constants, as by a batch norm, scales its weights
// instead and leaves one addition. That rounds the weights again, so it is for Numerics::kDefault
// alone, and is not done for a sensitive value, or if a column would leave the range of its type.
Graph FoldColumnScales(const Graph& graph);

// Makes one dot of those that multiply the same matrix by different weights, such as for queries,
// keys and values, and one addition of their biases. `joins` is asked of each, and hears whether it
// has any other epilogue.
Graph JoinSiblingDots(const Graph& graph,
                      absl::FunctionRef<bool(const Type& result, bool has_epilogue)> joins);

// Makes a constant of each operand of a dot that is computed from constants, laid out so that it
// can be read in 16-byte vectors. One that can be so read already is not copied.
Graph LayOutWeights(const Graph& graph, Numerics numerics);

// Quantised operands. These two follow LayOutWeights.

// Where both operands of a dot are 8-bit integers less a zero point, perhaps times a scale,
// multiplies the bytes themselves and corrects the sums afterwards. An int32 dot keeps its value. A
// float32 one is rounded less, so that is for Numerics::kDefault. If constant weights have a scale
// for each block of k, and `panel` is not 0, the dot becomes a sum over the blocks, with that many
// columns adjacent.
// Likewise for float8.
struct ByteProducts {
  // Those that the target has. Without one for float8, it is multiplied as this type.
  Packings packings;
  DType widened = kF32;
  int panel = 0;
};
Graph MultiplyBytes(const Graph& graph, Numerics numerics, const ByteProducts& target);

// Makes op::Dot::kPairs of each large bfloat16 dot whose operands run along k. It follows
// WidenSums.
Graph MultiplyPairs(const Graph& graph);

// Stores 8-bit weights whose values fit 4 bits as words of eight, which the dot's prologue unpacks.
// With a `panel`, so many columns lie side by side, and so do their scales.
Graph PackNibbles(const Graph& graph, int panel);

// For tensor cores. Reads the nibbles that a graph unpacks from an input's bytes from words too.
Graph ReadNibblesFromWords(const Graph& graph);

// For a CPU: stores each constant right operand as panels of this many columns, each of which is
// then read from start to end. It comes after the other passes, which would not see through that.
Graph PackWeights(const Graph& graph, int panel);

}  // namespace cinn_like
