// One step of a dot, by each of the three instructions of a Tiling.
#pragma once

#include <memory>

#include "passes/cuda/dots/fragments.h"

namespace cinn_like::cuda {

struct StagedTile {
  const SharedTile* tile;
  Expr stage;
};

struct TileProduct {
  Fragments* sums;
  StagedTile left;
  StagedTile right;
};

class Multiplier {
 public:
  virtual ~Multiplier() = default;

  // Adds each product to its sums.
  virtual void Multiply(absl::Span<const TileProduct> products) = 0;
  // Likewise for a left operand in registers. Hold makes one of values that lie as those of
  // Fragments do.
  virtual void Multiply(Fragments& sums, absl::Span<const kir::Id> left, StagedTile right) = 0;
  virtual std::vector<kir::Id> Hold(std::vector<kir::Id> values) { return values; }
  // Waits until all but the last `in_flight` calls have read their tiles and added to their sums.
  virtual void Await(int /*in_flight*/) {}
  // The values are computed before this point, and used only after it.
  virtual void Pin(absl::Span<Fragments> /*values*/) {}
};

inline int FormOf(const DotContext& context) {
  return static_cast<int>(context.tensor_op() - kTensorOps.data()) << kir::kTensorOpShift;
}

// In multiply_scalar.cc, multiply_warp.cc and multiply_warpgroup.cc.
std::unique_ptr<Multiplier> ScalarMultiplier(const DotContext& context, const WarpPlace& place);
std::unique_ptr<Multiplier> WarpMultiplier(const DotContext& context, const WarpPlace& place);
std::unique_ptr<Multiplier> WarpgroupMultiplier(const DotContext& context, const WarpPlace& place);

std::unique_ptr<Multiplier> MakeMultiplier(const DotContext& context, const WarpPlace& place);

}  // namespace cinn_like::cuda
