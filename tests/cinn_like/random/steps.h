// Each step adds a few random ops that read `x`. One that does not suit `x` returns it.
#pragma once

#include "tests/cinn_like/random/sketch.h"

namespace cinn_like::random {

// arithmetic_steps.cc

// Any op of the table, on `x` and partners.
Bounded AnyMap(Sketch& s, Bounded x);
// A common op on two values of one type.
Bounded Combine(Sketch& s, Bounded x, Bounded y);
Bounded Fold(Sketch& s, Bounded x, KeepDims keep);
Bounded FoldAxes(Sketch& s, Bounded x, const Extents& axes, KeepDims keep);
Bounded RunningFold(Sketch& s, Bounded x);
// A step or an edge after arithmetic that rounds, on the very values where a last bit decides.
Bounded OnTheBrink(Sketch& s, Bounded x);
// A norm, a softmax or an activation, whose results are not whole.
Value Rounded(Sketch& s, Bounded x);

// movement_steps.cc

// Up to three, one on another, or at times a deep chain of them.
Bounded Views(Sketch& s, Bounded x);
Bounded Join(Sketch& s, Bounded x);
Bounded Take(Sketch& s, Bounded x);
Bounded Put(Sketch& s, Bounded x);

// state_steps.cc

// The values or the positions of a sort, or of its start.
Bounded Rank(Sketch& s, Bounded x);
// Reads a sort of the last axis only as a sampler or a quantile does, or selects by weight.
Bounded Sample(Sketch& s, Bounded x);
// Each half of the last axis meets the other, as in a rotary embedding.
Bounded Rotate(Sketch& s, Bounded x);
// Writes `x` into a cache that is an input, at positions that are at times out of range.
Bounded WriteToCache(Sketch& s, Bounded x);
// Sums or writes the rows of `x` into a table, as a graph's aggregation does.
Bounded Aggregate(Sketch& s, Bounded x);

// position_steps.cc

// Masks `x`, gathers from it or combines it with numbers that follow from positions alone.
Bounded ByPosition(Sketch& s, Bounded x);

// quantised_steps.cc

// Holds `x` for a while in 4 or 8 bits.
Bounded ThroughStorage(Sketch& s, Bounded x);
Bounded MultiplyQuantised(Sketch& s, Bounded x);

// window_steps.cc

// Combines shifted copies of `x`, padded, along this axis and the next.
Bounded Stencil(Sketch& s, Bounded x, int first_axis);
// For images with their channels last, whose number is fixed.
Bounded ConvolveDepthwise(Sketch& s, Bounded x);

// product_steps.cc

// About the sides of tiles, and no more than `most`.
int64_t AnySide(Sketch& s, int64_t most);
Bounded Multiply(Sketch& s, Bounded x);
// Masked scores of `x`, as the left operands of further dots.
Bounded MultiplyInChain(Sketch& s, Bounded x);
// In float16, with sums that fit only once they have their scale or bias.
Bounded MultiplyPastTheRange(Sketch& s, Bounded x);
Bounded Convolve(Sketch& s, Bounded x);
Bounded Pool(Sketch& s, Bounded x);
// With `x`, a small float matrix or a batch of them, as the queries.
// Its results are not whole.
Value Attend(Sketch& s, Bounded x);

}  // namespace cinn_like::random
