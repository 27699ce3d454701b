#include "tests/cinn_like/full_size/rivals.h"

#include <algorithm>

#include "passes/cuda/dots/dots.h"
#include "passes/cuda/rows/rows.h"
#include "tests/cinn_like/schedule_records.h"

namespace cinn_like {
namespace {

// A schedule that is estimated to be this many times slower than the best is left out.
constexpr double kHopeless = 2.5;

void AddNeighbours(const Group& group, const Tiling& from, const Gpu& target,
                   std::vector<RatedSchedule>& found) {
  const DotTraits traits(group);
  const auto vary = [&](auto field, auto value) {
    Tiling tiling = from;
    tiling.library = false;
    tiling.*field = value;
    if (tiling.stages < 2 || tiling.splits < 1 || tiling.band < 1 || tiling.k < 16) return;
    if (const auto rated = Rate(traits, tiling, target)) found.push_back(*rated);
  };
  if (from.persistent_blocks > 0 && !traits.key_bounds.empty()) vary(&Tiling::persistent_blocks, 0);
  for (int stages : {from.stages + 1, from.stages - 1, from.stages + 3})
    vary(&Tiling::stages, stages);
  for (int splits : {from.splits * 2, from.splits / 2}) vary(&Tiling::splits, splits);
  for (int k : {from.k * 2, from.k / 2}) vary(&Tiling::k, k);
}

void AddNeighbours(const Group& group, const RowSchedule& from, const Gpu& target,
                   std::vector<RatedSchedule>& found) {
  if (from.transposes_in_shared || group.open) return;
  const RowTraits traits(group);
  const auto tiles = [&](const RowSchedule& s) {
    return DivideUp(group.rows.value(), s.rows_per_block());
  };
  const auto vary = [&](auto change) {
    RowSchedule s = from;
    change(s);
    if (std::min({s.rows.threads, s.rows.unroll, s.inner.threads, s.inner.unroll}) < 1 ||
        s.inner.blocks < std::min<int64_t>(from.inner.blocks, 2) || s.threads() < 64 ||
        s.threads() > Gpu::kMaxThreadsPerBlock ||
        (s.rows.unroll > 1 && group.length % s.inner.vector != 0))
      return;
    if (from.rows.blocks == tiles(from) || s.rows.blocks > tiles(s)) s.rows.blocks = tiles(s);
    if (const auto estimate = EstimateCost(traits, s, target)) found.push_back({s, *estimate});
  };
  for (const bool up : {true, false}) {
    const auto scale = [&](auto& factor) { factor = up ? factor * 2 : factor / 2; };
    vary([&](RowSchedule& s) { scale(s.rows.threads); });
    vary([&](RowSchedule& s) { scale(s.rows.unroll); });
    if (group.length != 1) vary([&](RowSchedule& s) { scale(s.inner.threads); });
    if (from.residence != Residence::kRegisters)
      vary([&](RowSchedule& s) { scale(s.inner.unroll); });
    if (from.inner.blocks > 1) vary([&](RowSchedule& s) { scale(s.inner.blocks); });
  }
}

}  // namespace

std::vector<PlannedLaunch> RankedRivals(const PlannedLaunch& launch, size_t most) {
  std::vector<PlannedLaunch> rivals = {launch};
  // Parts that share a launch all move to their next schedule together.
  for (size_t k = 1; k < most; ++k) {
    PlannedLaunch rival = launch;
    bool differs = false;
    for (ScheduledGroup& part : rival) {
      if (k >= part.schedules.size()) continue;
      std::swap(part.schedules[0], part.schedules[k]);
      differs = true;
    }
    if (differs) rivals.push_back(std::move(rival));
  }
  return rivals;
}

std::vector<PlannedLaunch> ManyRivals(const PlannedLaunch& launch, const Gpu& target, size_t most) {
  if (launch.size() > 1) return RankedRivals(launch, most);
  std::vector<PlannedLaunch> rivals = {launch};

  const Group& group = launch[0].group;
  std::vector<RatedSchedule> ranked = launch[0].schedules;
  if (group.dot)
    std::ranges::copy(cuda::RateEveryTileShape(group, target), std::back_inserter(ranked));
  const auto add = [&](const RatedSchedule& rated) {
    const auto same = [&](const PlannedLaunch& other) {
      return other[0].schedule() == rated.schedule;
    };
    if (rivals.size() < most && std::ranges::none_of(rivals, same) &&
        rated.estimate.microseconds < kHopeless * launch[0].microseconds())
      rivals.emplace_back(launch)[0].schedules = {rated};
  };
  for (size_t i = 0; i < ranked.size() && rivals.size() < most * 3 / 5; ++i) add(ranked[i]);
  for (const RatedSchedule& rated : ranked) {
    std::vector<RatedSchedule> neighbours;
    if (group.dot) {
      AddNeighbours(group, TilingOf(rated.schedule), target, neighbours);
    } else {
      AddNeighbours(group, RowsOf(rated.schedule), target, neighbours);
    }
    std::ranges::for_each(neighbours, add);
  }
  return rivals;
}

}  // namespace cinn_like
