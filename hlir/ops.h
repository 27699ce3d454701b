// The ops that models are written in, as functions that add primitives to a Builder.
//
// Operands broadcast as in NumPy, but types never promote. A negative axis counts from the end.
// A mistake becomes the builder's error.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hlir/builder.h"

namespace cinn_like {

// Elementwise ------------------------------------------------------------------------------------

// Any scalar op but a cast. `operands` is not empty.
Value Map(ScalarOp op, std::vector<Value> operands);
// A cast to a 16-bit float rounds even if `x` has that type already.
Value Cast(Value x, DType to);
// Unlike Cast, adds no rounding where the type stays the same.
inline Value Converted(Value x, DType to) { return x.dtype() == to ? x : Cast(x, to); }
inline Value Widened(Value x) { return Converted(x, ComputeType(x.dtype())); }
// To a float of 8 or 16 bits, with its greatest finite magnitude for any that is greater.
Value SaturatingCast(Value x, DType to);
// A scalar of x's element type.
Value ScalarLike(Value x, double value);

inline Value operator+(Value a, Value b) { return Map(ScalarOp::kAdd, {a, b}); }
inline Value operator-(Value a, Value b) { return Map(ScalarOp::kSub, {a, b}); }
inline Value operator*(Value a, Value b) { return Map(ScalarOp::kMul, {a, b}); }
inline Value operator/(Value a, Value b) { return Map(ScalarOp::kDiv, {a, b}); }
inline Value operator+(Value a, double b) { return a + ScalarLike(a, b); }
inline Value operator-(Value a, double b) { return a - ScalarLike(a, b); }
inline Value operator*(Value a, double b) { return a * ScalarLike(a, b); }
inline Value operator/(Value a, double b) { return a / ScalarLike(a, b); }
inline Value operator-(Value x) { return Map(ScalarOp::kNeg, {x}); }
inline Value Abs(Value x) { return Map(ScalarOp::kAbs, {x}); }
inline Value Exp(Value x) { return Map(ScalarOp::kExp, {x}); }
inline Value Log(Value x) { return Map(ScalarOp::kLog, {x}); }
inline Value Sqrt(Value x) { return Map(ScalarOp::kSqrt, {x}); }
inline Value Tanh(Value x) { return Map(ScalarOp::kTanh, {x}); }
inline Value Sigmoid(Value x) { return Map(ScalarOp::kSigmoid, {x}); }
inline Value Max(Value a, Value b) { return Map(ScalarOp::kMax, {a, b}); }
inline Value Min(Value a, Value b) { return Map(ScalarOp::kMin, {a, b}); }
inline Value Less(Value a, Value b) { return Map(ScalarOp::kLess, {a, b}); }
inline Value Select(Value condition, Value a, Value b) {
  return Map(ScalarOp::kSelect, {condition, a, b});
}
inline Value Reciprocal(Value x) { return ScalarLike(x, 1) / x; }
inline Value Relu(Value x) { return Max(x, ScalarLike(x, 0)); }
inline Value Clamp(Value x, Value low, Value high) { return Min(Max(x, low), high); }

// Moving elements --------------------------------------------------------------------------------

// `axis` in [0, rank), or nothing after recording an error in x's builder.
std::optional<int> NormalizeAxis(Value x, int64_t axis, int rank);

Value Reshape(Value x, Shape shape);
// Axis i of the result is axis permutation[i] of x.
Value Transpose(Value x, const std::vector<int64_t>& permutation);
Value BroadcastTo(Value x, const Shape& shape);
// Each element `count` times in a row on `axis`, as numpy.repeat gives.
Value Repeated(Value x, int axis, Expr count);
// The shape that both broadcast to.
absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b);
// `count` elements from `start`, `step` apart, all of which must exist.
Value Slice(Value x, int64_t axis, Expr start, Expr count, int64_t step = 1);
// `parts` is not empty.
Value Concat(const std::vector<Value>& parts, int64_t axis);
// Adds `before` and `after` copies of the scalar `fill`; a negative count removes elements.
Value Pad(Value x, int64_t axis, Expr before, Expr after, Value fill);
// Replaces `axis` of `data` with all the axes of `indices`, as numpy.take does.
Value Gather(Value data, Value indices, int64_t axis);
// As numpy.take_along_axis, without broadcasting.
Value GatherElements(Value data, Value indices, int64_t axis);

// Reductions -------------------------------------------------------------------------------------

enum KeepDims : bool { kDropDims = false, kKeepDims = true };

// No axes means no reduction.
Value Reduce(Combiner combiner, Value x, const std::vector<int64_t>& axes,
             KeepDims keep = kDropDims);
inline Value ReduceSum(Value x, const std::vector<int64_t>& axes, KeepDims keep = kDropDims) {
  return Reduce(Combiner::kSum, x, axes, keep);
}
inline Value ReduceMax(Value x, const std::vector<int64_t>& axes, KeepDims keep = kDropDims) {
  return Reduce(Combiner::kMax, x, axes, keep);
}
// As numpy.matmul.
Value MatMul(Value a, Value b, op::Dot dot = {});

// These work in float32 on 16-bit floats, and round once at the end.
Value ReduceMean(Value x, const std::vector<int64_t>& axes, KeepDims keep = kDropDims);
Value Softmax(Value x, int64_t axis);
Value LogSoftmax(Value x, int64_t axis);
// Normalises over `axes`, then applies `scale` and `bias`, which broadcast.
Value LayerNorm(Value x, const std::vector<int64_t>& axes, double epsilon,
                std::optional<Value> scale = {}, std::optional<Value> bias = {});
Value RmsNorm(Value x, const std::vector<int64_t>& axes, double epsilon,
              std::optional<Value> scale = {});
// The exact form, with erf.
Value Gelu(Value x);
// The approximation with tanh.
Value GeluTanh(Value x);

// The nearest values that are int8 multiples of a scale for each block of the last axis.
Value RoundedInBlocks(Value x, int64_t block);

}  // namespace cinn_like
