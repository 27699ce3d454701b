#include "passes/schedule/choose_tiling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>

#include "passes/schedule/library_call.h"
#include "passes/schedule/tiling_cost.h"

namespace cinn_like {
namespace {

struct TileShape {
  int m, n, warps_m, warps_n;
};

// clang-format off
constexpr auto kWarpShapes = std::to_array<TileShape>({
    {128, 256, 2, 4}, {256, 128, 4, 2}, {128, 128, 2, 2}, {128, 128, 2, 4}, {128, 64, 2, 2},
    {64, 128, 2, 2},  {64, 64, 2, 2},   {64, 32, 2, 2},   {32, 64, 2, 2},   {32, 32, 2, 2},
    // For few rows or columns, where memory bandwidth is all that counts.
    {32, 128, 1, 4},  {16, 128, 1, 4},  {16, 64, 1, 4},   {128, 32, 4, 1},  {64, 16, 4, 1},
    {16, 16, 1, 1}});
constexpr auto kWarpgroupShapes = std::to_array<TileShape>({
    {128, 256, 8, 1}, {256, 128, 8, 1}, {128, 192, 8, 1}, {128, 128, 8, 1}, {256, 64, 8, 1},
    {128, 64, 8, 1},  {64, 128, 4, 1},  {64, 64, 4, 1}});
// The tiles of an attention are as wide as its values.
constexpr auto kAttentionShapes = std::to_array<TileShape>({
    {128, 0, 8, 1}, {128, 0, 4, 1}, {64, 0, 4, 1}, {32, 0, 2, 1}, {16, 0, 1, 1}});
// clang-format on

constexpr int kMostRivals = 4;
constexpr int kMostStages = 6;
constexpr int kMostSplits = 32;
// Scalar code multiplies scores from registers, and so cannot loop over them.
constexpr int kMostScalarKeys = 32;
// A bigger ring or a split must look this many times faster.
constexpr double kMargin = 1.005;

class TilingSearch {
 public:
  TilingSearch(const Group& group, const Target& target)
      : profile_(group), shape_(*group.dot), target_(target) {}

  void Matmuls() {
    for (TileShape tile : kWarpgroupShapes) Offer(Tiling::kWarpgroup, tile, {64});
    const int k = 64 / SizeOf(profile_.dtype);
    for (TileShape tile : kWarpShapes) {
      // A narrow tile needs long steps to have enough loads in flight.
      if (std::min(tile.m, tile.n) <= 32) {
        Offer(plain(), tile, {k, 2 * k, 4 * k, 8 * k});
      } else {
        Offer(plain(), tile, {k, 2 * k});
      }
    }
  }

  void Attentions() {
    for (int most : {256, 64, 16}) {
      for (TileShape tile : kAttentionShapes) {
        tile.n =
            static_cast<int>(std::clamp<int64_t>(DivideUp(shape_.n.hint(), 16) * 16, 16, most));
        if (tile.warps_m % Tiling::kWarpgroupWarps == 0) Offer(Tiling::kWarpgroup, tile, {64, 128});
        Offer(plain(), tile, {16, 32, 64, 128});
      }
      if (!rated.empty()) return;
    }
  }

  const DotProfile& profile() const { return profile_; }
  std::vector<RatedSchedule> rated;

 private:
  Tiling::Instruction plain() const {
    return profile_.fits_tensor_cores() ? Tiling::kWarp : Tiling::kScalar;
  }

  // Adds the best of the tilings that have this shape.
  void Offer(Tiling::Instruction instruction, TileShape tile, std::initializer_list<int> steps) {
    Tiling tiling{.instruction = instruction,
                  .m = tile.m,
                  .n = tile.n,
                  .warps_m = tile.warps_m,
                  .warps_n = tile.warps_n};
    // The tiles in flight then cover about a square.
    tiling.band =
        profile_.attends()
            ? 1
            : static_cast<int>(std::bit_floor(std::max(
                  1U, static_cast<unsigned>(std::sqrt(target_.sm_count * tile.n / tile.m)))));
    // Masked tiles differ in length, and the hardware deals those out better than taking turns
    // does.
    if (instruction == Tiling::kWarpgroup && profile_.key_bounds.empty())
      tiling.persistent_blocks = target_.sm_count;
    std::optional<RatedSchedule> best;
    for (int k : steps) {
      if (instruction == Tiling::kScalar && profile_.attends() && k > kMostScalarKeys) break;
      tiling.k = k;
      for (tiling.splits = 1; tiling.splits == 1 || IsWorthSplitting(tiling); tiling.splits *= 2) {
        for (tiling.stages = 2; tiling.stages <= kMostStages; ++tiling.stages) {
          const std::optional<Estimate> estimate = EstimateCost(profile_, tiling, target_);
          if (!estimate) break;

          if (!best || estimate->microseconds * kMargin < best->estimate.microseconds)
            best = {{.blocks_per_sm = ResidentBlocks(tiling, *estimate, target_), .tiling = tiling},
                    *estimate};
        }
      }
    }
    if (best) rated.push_back(*best);
  }

  bool IsWorthSplitting(const Tiling& tiling) const {
    return tiling.splits <= kMostSplits &&
           int64_t{2} * tiling.splits * tiling.k <= shape_.k.hint() &&
           tiling.Tiles(shape_).hint() <= int64_t{4} * target_.sm_count / tiling.splits;
  }

  const DotProfile profile_;
  const DotShape& shape_;
  const Target& target_;
};

}  // namespace

std::vector<RatedSchedule> RankTilings(const Group& group, const Target& target,
                                       Libraries libraries) {
  TilingSearch search(group, target);
  if (search.profile().attends()) {
    search.Attentions();
  } else {
    search.Matmuls();
  }
  std::vector<RatedSchedule> rated = std::move(search.rated);
  const auto faster = [](const RatedSchedule& a, const RatedSchedule& b) {
    return a.estimate.microseconds < b.estimate.microseconds;
  };
  std::stable_sort(rated.begin(), rated.end(), faster);
  // Past the best few, a tiling is only of use for sharing a launch with blocks of its kind.
  std::set<std::pair<Tiling::Instruction, int>> kinds;
  int rank = 0;
  std::erase_if(rated, [&](const RatedSchedule& each) {
    const bool is_new =
        kinds.emplace(each.schedule.tiling->instruction, each.schedule.threads()).second;
    return ++rank > kMostRivals && !is_new;
  });
  if (libraries == Libraries::kAllowed && !rated.empty() && MatchLibraryCall(group)) {
    RatedSchedule call = rated.front();
    call.schedule.tiling->library = true;
    call.estimate.microseconds = LibraryMicroseconds(call.estimate.microseconds);
    // Second at the worst, so that tuning always times it.
    rated.insert(rated.begin() + (faster(call, rated.front()) ? 0 : 1), call);
  }
  return rated;
}

}  // namespace cinn_like
