// The work on weights that is done once, at compile time. These follow FoldBatchesIntoRows, and all
// leave quantised weights as narrow as they were.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Where a dot's columns are scaled and shifted by constants, as by a batch norm, scales its weights
// instead and leaves one addition. That rounds the weights again, so it is for Numerics::kDefault
// alone, and is not done for a sensitive value, or if a column would leave the range of its type.
Graph FoldColumnScales(const Graph& graph);

// Makes one dot of those that multiply the same matrix by different weights, such as for queries,
// keys and values, and one addition of their biases. A dot with any other epilogue stays apart: its
// slice of a joint result could not be finished in the same kernel.
Graph JoinSiblingDots(const Graph& graph);

// Makes a constant of each operand of a dot that is computed from constants, laid out so that it
// can be read in 16-byte vectors. One that can be so read already is not copied.
Graph LayOutWeights(const Graph& graph, Numerics numerics);

// For a CPU: stores each constant right operand as panels of this many columns, each of which is
// then read from start to end. It comes after the other passes, which would not see through that.
Graph PackWeights(const Graph& graph, int panel);

}  // namespace cinn_like
