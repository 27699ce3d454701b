// Where the elements of a chain of views and reshapes lie in the tensor beneath it.
#pragma once

#include <optional>
#include <vector>

#include "hlir/indexing.h"
#include "passes/graph/rewriter.h"

namespace cinn_like {

struct Strides {
  // Whether the last two axes step evenly.
  bool is_matrix() const { return steps.back() && steps.end()[-2]; }
  // Whether a kernel can read whole, aligned 16-byte vectors along this axis.
  bool HasVectorsAlong(int axis) const;

  // The node beneath the chain, whose elements are taken to be stored in row-major order.
  NodeId source = kKeep;
  Type type;
  // Of the first element.
  Expr offset;
  // For each axis, the distance between neighbours if it is the same everywhere; 0 if it has none.
  std::vector<std::optional<Expr>> steps;
};

Strides StridesOf(NodeId id, const Rewriter& r);

// How many elements make 16 bytes.
inline int VectorLength(DType dtype) { return 16 / SizeOf(dtype); }

}  // namespace cinn_like
