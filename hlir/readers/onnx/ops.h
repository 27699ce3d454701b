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
};

absl::Span<const OnnxOp> AllOnnxOps();
// Null if the op is not supported.
const OnnxOp* FindOnnxOp(absl::string_view type);

absl::Span<const OnnxOp> OnnxActivationOps();
absl::Span<const OnnxOp> OnnxAttentionOps();
absl::Span<const OnnxOp> OnnxElementwiseOps();
absl::Span<const OnnxOp> OnnxIndexOps();
absl::Span<const OnnxOp> OnnxLossOps();
absl::Span<const OnnxOp> OnnxNormOps();
absl::Span<const OnnxOp> OnnxProductOps();
absl::Span<const OnnxOp> OnnxQuantizeOps();
absl::Span<const OnnxOp> OnnxReductionOps();
absl::Span<const OnnxOp> OnnxResizeOps();
// Those of ONNX Runtime's own domain, com.microsoft.
absl::Span<const OnnxOp> OnnxRuntimeAttentionOps();
absl::Span<const OnnxOp> OnnxRuntimeFusedOps();
absl::Span<const OnnxOp> OnnxRuntimeQuantizedOps();
absl::Span<const OnnxOp> OnnxShapeOps();
absl::Span<const OnnxOp> OnnxSliceOps();
absl::Span<const OnnxOp> OnnxSourceOps();
absl::Span<const OnnxOp> OnnxWindowOps();

// What several families need ---------------------------------------------------------------------

inline Value Equal(Value a, Value b) { return Map(ScalarOp::kEqual, {a, b}); }
inline Value AtMost(Value a, Value b) { return Map(ScalarOp::kLessEqual, {a, b}); }
inline Value Both(Value a, Value b) { return Map(ScalarOp::kAnd, {a, b}); }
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
// By the node's attributes, for ops whose inputs are not simply these.
Value ConvolutionOf(OnnxCall& call, Value x, Value weights, std::optional<Value> bias);
Value AveragePoolOf(OnnxCall& call, Value x);
// An int64 vector.
Value ExtentList(Builder& builder, const Shape& extents);

}  // namespace cinn_like
