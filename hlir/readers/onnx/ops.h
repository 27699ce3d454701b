// The supported ONNX ops. Each is a row in the table of its family, beside the function that builds
// it from hlir/ops.h.
#pragma once

#include <limits>

#include "absl/types/span.h"
#include "hlir/fitting_ops.h"
#include "hlir/ops.h"
#include "hlir/readers/onnx/call.h"

namespace cinn_like {

struct OnnxOp {
  static constexpr int kAnyNumber = std::numeric_limits<int>::max();

  absl::string_view type;
  int most_inputs;
  // Follows the rules of `call.opset()`. Returns the outputs in order, and may leave out those that
  // the node does not have.
  Values (*build)(OnnxCall& call);
  bool takes_sequences = false;
};

absl::Span<const OnnxOp> AllOnnxOps();
// Null if the op is not supported.
const OnnxOp* FindOnnxOp(absl::string_view type);

// Stands for each op that the user defines.
Values BuildUserOp(OnnxCall& call);
inline constexpr OnnxOp kUserOp = {"", OnnxOp::kAnyNumber, BuildUserOp};

absl::Span<const OnnxOp> OnnxActivationOps();
absl::Span<const OnnxOp> OnnxAttentionOps();
absl::Span<const OnnxOp> OnnxControlOps();
absl::Span<const OnnxOp> OnnxDetectionOps();
absl::Span<const OnnxOp> OnnxElementwiseOps();
absl::Span<const OnnxOp> OnnxIndexOps();
absl::Span<const OnnxOp> OnnxLossOps();
absl::Span<const OnnxOp> OnnxNormOps();
absl::Span<const OnnxOp> OnnxProductOps();
absl::Span<const OnnxOp> OnnxQuantizeOps();
absl::Span<const OnnxOp> OnnxRandomOps();
absl::Span<const OnnxOp> OnnxRecurrentOps();
absl::Span<const OnnxOp> OnnxReductionOps();
absl::Span<const OnnxOp> OnnxResizeOps();
absl::Span<const OnnxOp> OnnxSamplingOps();
absl::Span<const OnnxOp> OnnxSelectionOps();
absl::Span<const OnnxOp> OnnxSequenceOps();
absl::Span<const OnnxOp> OnnxShapeOps();
absl::Span<const OnnxOp> OnnxSignalOps();
absl::Span<const OnnxOp> OnnxSliceOps();
absl::Span<const OnnxOp> OnnxSourceOps();
absl::Span<const OnnxOp> OnnxWindowOps();
// Those of ONNX Runtime's own domain, com.microsoft.
absl::Span<const OnnxOp> OnnxRuntimeAttentionOps();
absl::Span<const OnnxOp> OnnxRuntimeFusedOps();
absl::Span<const OnnxOp> OnnxRuntimeQuantizedOps();

// What several families need ---------------------------------------------------------------------

inline Value Equal(Value a, Value b) { return Map(ScalarOp::kEqual, {a, b}); }
inline Value AtMost(Value a, Value b) { return Map(ScalarOp::kLessEqual, {a, b}); }
inline Value Both(Value a, Value b) { return Map(ScalarOp::kAnd, {a, b}); }
inline Value Not(Value x) { return Map(ScalarOp::kNot, {x}); }
inline Value Floor(Value x) { return Map(ScalarOp::kFloor, {x}); }
inline Value InfinityLike(Value x) {
  return ScalarLike(x, std::numeric_limits<double>::infinity());
}

Ints FirstAxes(size_t count);
// `first` and every axis after it.
Ints AxesFrom(Value x, int64_t first);
// For each of `rank` axes, whether `axes` names it.
std::vector<bool> MarkAxes(OnnxCall& call, const Ints& axes, int rank);
// Shapes `vector` to broadcast along `axis` of a tensor of `rank` axes.
Value Along(Value vector, int axis, int rank);
// Adds an axis of extent 1.
Value Unsqueezed(Value x, int axis);
Value SwapLastAxes(Value x);
// x with its axis `from` at the place `to`, and the others in their order.
Value MoveAxis(Value x, int64_t from, int64_t to);
Value Reversed(Value x, int axis);
// What x has at one position of `axis`, without that axis.
Value At(Value x, int64_t axis, Expr position);
inline Value Zeros(Builder& builder, const Type& type) {
  return BroadcastTo(builder.Constant(type.dtype, 0), type.shape);
}
// Fails unless x has that many axes.
bool HasRank(OnnxCall& call, Value x, int rank);
// The row-major positions of the elements that are true, as an int64 vector.
Value TruePositions(OnnxCall& call, Value mask);
// Splits row-major positions within `extents` into their coordinates.
Values Unravelled(Value positions, const Shape& extents);
// All the items of a sequence along a first axis.
Value StackOf(OnnxCall& call, const OnnxSequence& sequence);
// Joins values of one shape along a new axis.
Value Stacked(Values parts, int axis);
// By the node's attributes, for ops whose inputs are not simply these.
Value ConvolutionOf(OnnxCall& call, Value x, Value weights, std::optional<Value> bias);
Value AveragePoolOf(OnnxCall& call, Value x);
// An int64 vector.
Value ExtentList(Builder& builder, const Shape& extents);

}  // namespace cinn_like
