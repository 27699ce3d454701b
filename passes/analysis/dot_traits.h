// How a group of dots reads its operands and writes its results, whatever its tiling. Unlike those
// of Profile, the vectors and strides here are proved, and lowering relies on them.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "passes/analysis/key_bounds.h"
#include "passes/cuda/dots/tiling.h"
#include "passes/group/group.h"

namespace cinn_like {

enum class DotAxis : uint8_t { kM, kN, kK, kDepth };
Expr ExtentOf(const DotShape& shape, DotAxis axis);
Expr IndexOf(const DotShape& shape, DotAxis axis);
// A tile holds the whole depth, in the steps of 16 that tensor cores take.
int TileExtentOf(const DotShape& shape, const Tiling& tiling, DotAxis axis);

// A position that is offset + slow * stride + fast. Only the offset depends on the batch.
struct StridedMatrix {
  Expr offset;
  Expr stride;
};
std::optional<StridedMatrix> AsStrided(const DotShape& shape, Expr position, DotAxis slow,
                                       DotAxis fast);

// What fills one tile of shared memory.
struct DotOperand {
  TermId value = kNoTerm;
  DotAxis kept = DotAxis::kM;
  DotAxis summed = DotAxis::kK;
  // The one of those two along which memory runs. The tile runs the same way.
  DotAxis fast = DotAxis::kK;
  // Its loads are aligned vectors of this many elements.
  int lanes = 1;
  // If the value is one load, or that amid zeros, and so needs no registers on its way.
  TermId copied = kNoTerm;
  // The position of that load, wherever its guard holds.
  Expr source;
  // If tensor copies can read it too.
  std::optional<StridedMatrix> strided;
  // For each element.
  int loaded_bytes = 0;
  double instructions = 0;

  // All are but the queries of an attention, which stay for the whole tile.
  bool is_streamed() const { return kept == DotAxis::kK || summed == DotAxis::kK; }
  DotAxis slow() const { return fast == kept ? summed : kept; }
};

// A stage, and the numbers of its two operands. The left of a softmax is in registers, and has
// none.
struct DotProduct {
  static constexpr int kInRegisters = -1;
  int stage, left, right;
};

struct DotProfile {
  explicit DotProfile(const Group& group);

  bool attends() const { return shape.op.left != op::Dot::kAsGiven; }
  DType sum_type() const { return ComputeType(dtype); }
  bool fits_tensor_cores() const {
    return IsNarrowFloat(dtype) || (dtype == kF32 && shape.op.tf32);
  }

  const Group& group;
  const DotShape& shape;
  // Of the tiles.
  DType dtype;
  std::vector<DotOperand> operands;
  std::optional<DotProduct> scores;
  std::vector<DotProduct> products;
  std::vector<KeyBound> key_bounds;

  // The first store is of aligned vectors of this many results, along this axis.
  DotAxis store_axis = DotAxis::kN;
  int store_lanes = 1;
  // For each result, and each score.
  double epilogue_instructions = 0;
  double score_instructions = 0;
  // Every tensor once.
  double bytes = 0;
};

}  // namespace cinn_like
