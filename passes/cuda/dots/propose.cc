#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>
#include <tuple>

#include "passes/cuda/dots/dots.h"
#include "passes/cuda/dots/tensor_ops.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

struct TileShape {
  int m, n, warps_m, warps_n;
  int consumers = 1;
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
    {128, 64, 8, 1},  {64, 128, 4, 1},  {64, 64, 4, 1},
    // For sizes at which those would leave a few tiles for a last turn.
    {128, 224, 8, 1}, {128, 160, 8, 1}, {128, 96, 8, 1},  {64, 256, 4, 1}, {64, 192, 4, 1},
    {128, 192, 4, 1, 2}, {192, 128, 4, 1, 2}, {128, 128, 4, 1, 2}, {256, 64, 4, 1, 2}, {128, 96, 4, 1, 2},
    {128, 64, 4, 1, 2}});
// A tile that holds a whole row leaves no parts of its reductions in memory.
constexpr auto kWideShapes = std::to_array<TileShape>({{64, 256, 2, 4}, {32, 256, 1, 4}, {16, 256, 1, 4}});
// The tiles of an attention are as wide as its values.
constexpr auto kAttentionShapes = std::to_array<TileShape>({
    {128, 0, 8, 1}, {128, 0, 4, 1}, {64, 0, 4, 1}, {32, 0, 2, 1}, {16, 0, 1, 1}});
// clang-format on

constexpr size_t kMostRivals = 4;
constexpr int kMostStages = 6;
constexpr int kMostSplits = 32;
// Scalar code multiplies scores from registers, and so cannot loop over them.
constexpr int kMostScalarKeys = 32;
// More stages or a split must look this many times faster.
constexpr double kTilingMargin = 1.005;

class TilingSearch {
 public:
  TilingSearch(const DotTraits& traits, const Gpu& target)
      : traits_(traits), shape_(traits.shape), target_(target) {}

  void Matmuls() {
    const int k = 64 / SizeOf(traits_.dtype);
    for (TileShape tile : kWarpgroupShapes) {
      for (int cluster : {1, 2}) Offer(Tiling::kWarpgroup, tile, {2 * k}, cluster);
      if (traits_.needs_whole_rows && shape_.n.is_constant() && shape_.n.value() > tile.n) {
        const int64_t across = DivideUp(shape_.n.value(), tile.n);
        if (across <= target_.max_cluster)
          Offer(Tiling::kWarpgroup, tile, {2 * k}, static_cast<int>(across), /*side_by_side=*/true);
      }
    }
    for (TileShape tile : kWarpShapes) {
      // A narrow tile needs long steps to have enough loads in flight.
      if (std::min(tile.m, tile.n) <= 32) {
        Offer(plain(), tile, {k, 2 * k, 4 * k, 8 * k, 16 * k});
      } else {
        Offer(plain(), tile, {k, 2 * k});
      }
    }
    if (traits_.reductions.empty()) return;
    for (TileShape tile : kWideShapes) Offer(plain(), tile, {k, 2 * k});
  }

  void Chains() {
    for (int most : {256, 64, 16}) {
      for (TileShape tile : kAttentionShapes) {
        tile.n =
            static_cast<int>(std::clamp<int64_t>(DivideUp(shape_.n.hint(), 16) * 16, 16, most));
        if (tile.warps_m % Tiling::kWarpgroupWarps == 0) {
          Offer(Tiling::kWarpgroup, tile, {64, 128});
          // Two products and two scores may not leave the registers for those.
          if (traits_.products.size() > 1) Offer(Tiling::kWarpgroup, tile, {32});
        }
        Offer(plain(), tile, {16, 32, 64, 128});
      }
      if (!rated.empty()) return;
    }
  }

  std::vector<RatedSchedule> rated;

 private:
  Tiling::Instruction plain() const {
    return TensorOpFor(traits_, target_) != nullptr ? Tiling::kWarp : Tiling::kScalar;
  }

  // Adds the best of the tilings that have this shape.
  void Offer(Tiling::Instruction instruction, TileShape tile, std::initializer_list<int> steps,
             int cluster = 1, bool side_by_side = false) {
    Tiling tiling{.instruction = instruction,
                  .m = tile.m,
                  .n = tile.n,
                  .warps_m = tile.warps_m,
                  .warps_n = tile.warps_n,
                  .consumers = tile.consumers,
                  .cluster = cluster,
                  .side_by_side = side_by_side};
    // The tiles in flight then cover about a square.
    tiling.band =
        traits_.is_chain() || side_by_side
            ? 1
            : static_cast<int>(std::bit_floor(std::max(
                  1U, static_cast<unsigned>(std::sqrt(target_.sm_count * tile.n / tile.m)))));
    // Masked tiles differ in length. Blocks take those in pairs, if there are enough.
    const bool persists =
        instruction == Tiling::kWarpgroup &&
        (traits_.key_bounds.empty() || tiling.Tiles(shape_).hint() > 2 * target_.sm_count);
    if (persists) tiling.persistent_blocks = SmsForClusters(target_, cluster);
    std::optional<RatedSchedule> best;
    for (int k : steps) {
      if (instruction == Tiling::kScalar && traits_.is_chain() && k > kMostScalarKeys) break;
      tiling.k = k;
      for (int splits : SplitsToTry(tiling)) {
        tiling.splits = splits;
        for (tiling.stages = 2; tiling.stages <= kMostStages; ++tiling.stages) {
          const std::optional<RatedSchedule> trial = Rate(traits_, tiling, target_);
          if (!trial) break;
          if (!best || trial->estimate.microseconds * kTilingMargin < best->estimate.microseconds)
            best = trial;
        }
      }
    }
    if (best) rated.push_back(*best);
  }

  // The powers of two, and the most that still run in one wave.
  std::vector<int> SplitsToTry(Tiling tiling) const {
    std::vector<int> tried = {1};
    for (tiling.splits = 2; IsWorthSplitting(tiling); tiling.splits *= 2)
      tried.push_back(tiling.splits);
    tiling.splits = static_cast<int>(target_.sm_count / Typical(tiling.Tiles(shape_)));
    if (tiling.splits > 2 && !std::has_single_bit<unsigned>(tiling.splits) &&
        IsWorthSplitting(tiling))
      tried.push_back(tiling.splits);
    return tried;
  }

  bool IsWorthSplitting(const Tiling& tiling) const {
    return tiling.splits <= kMostSplits &&
           int64_t{2} * tiling.splits * tiling.k <= shape_.k.hint() &&
           tiling.Tiles(shape_).hint() <= int64_t{4} * target_.sm_count / tiling.splits;
  }

  const DotTraits& traits_;
  const DotShape& shape_;
  const Gpu& target_;
};

std::vector<RatedSchedule> BestOfEachShape(const DotTraits& traits, const Gpu& target) {
  TilingSearch search(traits, target);
  if (traits.is_chain()) {
    search.Chains();
  } else {
    search.Matmuls();
  }
  SortByTime(search.rated);
  return std::move(search.rated);
}

std::vector<RatedSchedule> Search(const DotTraits& traits, const Gpu& target) {
  // Past the best few, a tiling is only of use for sharing a launch with blocks of its kind.
  std::set<std::tuple<Tiling::Instruction, int, int>> kinds;
  std::vector<RatedSchedule> kept;
  for (const RatedSchedule& each : BestOfEachShape(traits, target)) {
    const auto& tiling = std::get<Tiling>(each.schedule);
    const bool is_new = kinds.emplace(tiling.instruction, tiling.threads(), tiling.cluster).second;
    if (is_new || kept.size() < kMostRivals) kept.push_back(each);
  }
  return kept;
}

}  // namespace

std::vector<RatedSchedule> RateEveryTileShape(const Group& group, const Gpu& target) {
  return BestOfEachShape(DotTraits(group), target);
}

std::optional<RatedSchedule> ShortestTiling(const Group& group, const Gpu& target) {
  const DotTraits traits(group);
  if (traits.is_chain()) return std::nullopt;
  return Rate(
      traits,
      {.instruction = TensorOpFor(traits, target) != nullptr ? Tiling::kWarp : Tiling::kScalar,
       .m = 64,
       .n = 32,
       .k = 64 / SizeOf(traits.dtype),
       .warps_m = 4,
       .warps_n = 1},
      target);
}

std::vector<RatedSchedule> RankTilings(const Group& group, const Gpu& target,
                                       bool may_call_library) {
  const DotTraits traits(group);
  std::vector<RatedSchedule> rated = Search(traits, target);
  if (rated.empty() || traits.is_chain()) return rated;
  // Our tilings have not been timed, so none is taken to beat the library's measured time.
  const double library = LibraryMicroseconds(traits, target);
  const double shortfall = library - rated.front().estimate.microseconds;
  for (RatedSchedule& each : rated) each.estimate.microseconds += std::max(shortfall, 0.0);
  // The library has no bfloat16 where tensor cores have none.
  if (may_call_library && MatchLibraryCall(group) &&
      (traits.dtype != kBF16 || TensorOpFor(traits, target) != nullptr)) {
    RatedSchedule call = rated.front();
    std::get<Tiling>(call.schedule).library = true;
    call.estimate.microseconds = library;
    call.estimate.throughput_microseconds = library - kLeastKernelMicroseconds;
    // Ours wins a tie, as it can overlap its neighbours. The call is then second, for tuning to
    // time.
    rated.insert(rated.begin() + (shortfall < 0 ? 0 : 1), call);
  }
  return rated;
}

}  // namespace cinn_like::cuda
