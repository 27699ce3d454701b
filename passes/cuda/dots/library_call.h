// Reads a group as a call of cuBLASLt: d = activation(a b + bias + residual).
#pragma once

#include <optional>

#include "passes/group/group.h"

namespace cinn_like {

// In elements.
struct LibraryMatrix {
  NodeId node = kNoNode;
  Expr offset;
  Expr stride;
  Expr batch_stride;
  // Its columns are contiguous, and not its rows.
  bool transposed = false;
};

struct LibraryCall {
  DotShape shape;
  DType dtype = kF32;
  LibraryMatrix a, b, d;
  std::optional<LibraryMatrix> residual;
  // One row, for all of the batch.
  std::optional<LibraryMatrix> bias;
  bool gelu_tanh = false;
};

std::optional<LibraryCall> MatchLibraryCall(const Group& group);

}  // namespace cinn_like
