// The cost model for groups of dots. docs/cost_model.md gives the formula.
#pragma once

#include <optional>

#include "passes/analysis/dot_traits.h"
#include "passes/cuda/rows/cost.h"

namespace cinn_like {

// The epilogue stages this many rows and columns of results for each warp.
inline constexpr int kStagedRows = 16;
inline constexpr int kStagedColumns = 32;

// Nothing if the tiling cannot compute the group, or passes one of the target's limits.
std::optional<Estimate> EstimateCost(const DotProfile& profile, const Tiling& tiling,
                                     const Target& target);

// How many blocks the estimate counts on for each SM.
int ResidentBlocks(const Tiling& tiling, const Estimate& estimate, const Target& target);

}  // namespace cinn_like
