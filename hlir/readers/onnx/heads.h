// What the ops for transformers share. A tensor of heads is [batch, heads, length, size].
#pragma once

#include "hlir/readers/onnx/ops.h"

namespace cinn_like {

// [batch, length, heads * size] as [batch, length, heads, size]. The attribute has their number.
Value SplitHeads(OnnxCall& call, Value x, absl::string_view attribute);
inline Value SwapHeadsAndLength(Value x) { return Transpose(x, {0, 2, 1, 3}); }
// As [batch, length, heads * size].
Value JoinHeads(Value x);
// After those of an input, if the node has it.
Value AfterPast(OnnxCall& call, int index, Value x);

// In these two, groups of the queries' heads may share one head. Without a `scale`, it is one over
// the root of their size.
Value ScaledScores(OnnxCall& call, Value queries, Value keys, DType wide,
                   std::optional<double> scale);
Value WeightedValues(OnnxCall& call, Value weights, Value values);

// Turns the first `turned` elements of the last axis in pairs: neighbours if they are
// `interleaved`, or else one from each half. All have four axes, and the factors broadcast to the
// pairs.
Value Rotated(OnnxCall& call, Value x, Expr turned, Value cos, Value sin, bool interleaved);

}  // namespace cinn_like
