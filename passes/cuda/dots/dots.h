// Groups with dots. docs/matmul.md shows how the parts of a kernel fit together, and
// docs/cost_model.md gives the formulas of its time.
#pragma once

#include "hlir/target.h"
#include "passes/analysis/dot_traits.h"
#include "passes/kernel/point.h"
#include "passes/lower.h"

namespace cinn_like::cuda {

// The epilogue stages this many rows and columns of results for each warp.
inline constexpr int kStagedRows = 16;
inline constexpr int kStagedColumns = 32;
// The share of the peak rate that the best main loops sustain, as the clock falls under their load.
inline constexpr double kPeakShare = 0.86;
// The share of the shorter of a matmul's memory and compute times that the longer fails to hide.
inline constexpr double kUnhiddenInMatmul = 0.21;

// The SMs that clusters of this many blocks are sure to fill. A cluster runs in one group of SMs,
// which come in pairs. Some groups have no more than 16, and one may have only half as many: on
// some H100s, clusters of 8 reach 120 SMs. A persistent cluster more would run after all the
// others.
inline int SmsForClusters(const Gpu& target, int cluster) {
  constexpr int kSmsInAGroup = 16;
  const int groups = target.sm_count / kSmsInAGroup;
  if (cluster <= 2 || groups < 2) return std::max(target.sm_count / cluster, 1) * cluster;
  return ((groups - 1) * (kSmsInAGroup / cluster) + kSmsInAGroup / 2 / cluster) * cluster;
}

// Whether a chain issues a step's scores beside the products of the step before.
inline bool OverlapsSteps(const DotTraits& traits, const Tiling& tiling) {
  return tiling.instruction == Tiling::kWarpgroup && !traits.scores.empty();
}

// Best first, each with another shape of tile. A dot of plain operands always has some.
std::vector<RatedSchedule> RankTilings(const Group& group, const Gpu& target,
                                       bool may_call_library);
// Likewise, but with every shape that fits, and no library call.
std::vector<RatedSchedule> RateEveryTileShape(const Group& group, const Gpu& target);

// A matmul's tiling whose code is short, if it can run the group.
std::optional<RatedSchedule> ShortestTiling(const Group& group, const Gpu& target);

// With its `blocks_per_sm`. Nothing if it cannot compute the group, or passes a limit of the
// target.
std::optional<RatedSchedule> Rate(const DotTraits& traits, Tiling tiling, const Gpu& target);

// See Backend::CheckEdited.
absl::StatusOr<std::optional<RatedSchedule>> Check(const Group& group, const Gpu& target,
                                                   const Tiling& proposed, Tiling edited);

// `block` runs over the tiling's blocks.
void LowerDots(LoweringContext& context, const Group& group, const Tiling& tiling, Expr block);

// Reads a group as a call of cuBLASLt.
std::optional<LibraryCall> MatchLibraryCall(const Group& group);
// The x for which `root` is x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3))), however that is
// arranged, with constants that may have been rounded to float16.
std::optional<TermId> ArgumentOfGeluTanh(const Group& group, TermId root);
// The time of such a call. It is a roofline of four constants, fitted to timings on an H100, and
// owes nothing to our own tilings. Several products count as one of their joint size.
double LibraryMicroseconds(const DotTraits& traits, const Gpu& target);

}  // namespace cinn_like::cuda
