// The supported ONNX ops. Each is a row in the table of its family, beside the function that builds
// it from hlir/ops.h.
#pragma once

#include <limits>

#include "absl/types/span.h"
#include "hlir/ops.h"
#include "hlir/readers/onnx_call.h"

namespace cinn_like {

struct OnnxOp {
  static constexpr int kAnyNumber = std::numeric_limits<int>::max();

  absl::string_view type;
  int most_inputs;
  // Follows the rules of `call.opset()`. Returns the outputs in order, and may leave out those that
  // the node does not have.
  Values (*build)(OnnxCall& call);
};

// Unlike Cast, adds no rounding where the type stays the same.
inline Value Converted(Value x, DType to) { return x.dtype() == to ? x : Cast(x, to); }

inline Value Widened(Value x) { return Converted(x, ComputeType(x.dtype())); }

// `first` and every axis after it.
inline Ints AxesFrom(Value x, int64_t first) {
  Ints axes;
  for (int axis = NormalizeAxis(x, first, x.rank()).value_or(0); axis < x.rank(); ++axis) {
    axes.push_back(axis);
  }
  return axes;
}

absl::Span<const OnnxOp> OnnxElementwiseOps();
absl::Span<const OnnxOp> OnnxReductionOps();
absl::Span<const OnnxOp> OnnxShapeOps();
absl::Span<const OnnxOp> OnnxSourceOps();
absl::Span<const OnnxOp> OnnxWindowOps();

}  // namespace cinn_like
