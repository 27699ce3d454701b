#include "passes/cpu/rows/propose.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "passes/cpu/dots/propose.h"
#include "passes/cpu/rows/cost.h"
#include "passes/cpu/rows/kept_terms.h"

namespace cinn_like {
namespace cpu {
namespace {

// Enough for a task to dwarf the cost of handing it out.
constexpr double kTaskInstructions = 16000;
// An unrolled body stays below this, which bounds compile time.
constexpr double kBodyInstructions = 192;
constexpr int kMostUnroll = 4;
// A sum across rows has a table for each task. Few tasks keep those small, and the bound on their
// rows keeps the sums accurate.
constexpr int64_t kCrossRowTasks = 32;
constexpr int64_t kMostRowsInOneSum = 512;
// The states and values of so many rows stay in the first cache.
constexpr int64_t kRowsInTables = 1024;
constexpr int kStepsForEachState = 8;
constexpr int64_t kLeastSplitLength = 32;
constexpr int64_t kTileSide = 128;
// The squares that turn a kernel's loads are unrolled. Nine of 16 vectors took g++ 20 s.
constexpr int kMostTurnedVectors = 64;

struct Problem {
  const Profile& profile;
  const Group& group;
  const Cpu& cpu;

  // The points of the longest axis, over any rows, that make a task.
  int64_t TaskPoints() const {
    const double vectors = kTaskInstructions / InstructionsPerVector(profile);
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(vectors) + 1)) * cpu.lanes;
  }
  int64_t TaskRows() const { return DivideUp(TaskPoints(), Typical(group.length)); }
  // A reduction gains most, since each trip waits for the state of the one before.
  int Unroll() const {
    const double copies = kBodyInstructions * group.passes / InstructionsPerVector(profile);
    return static_cast<int>(
        std::bit_floor(std::clamp<unsigned>(static_cast<unsigned>(copies), 1, kMostUnroll)));
  }
};

using Proposal = std::optional<CpuSchedule>;

// Each task takes whole rows, one at a time.
Proposal AlongRows(const Problem& problem) {
  const Group& group = problem.group;
  const bool sums_rows = group.Has(Stage::kCrossRow);
  if (group.length == 1 && !sums_rows) return std::nullopt;
  int64_t rows = problem.TaskRows();
  if (sums_rows)
    rows =
        std::min(std::max(rows, DivideUp(Typical(group.rows), kCrossRowTasks)), kMostRowsInOneSum);
  const bool row_fits = Typical(group.length) * 4 * kCores <= kSharedCacheBytes / 4;
  return CpuSchedule{.rows_per_task = rows,
                     .unroll = problem.Unroll(),
                     .keeps_values = row_fits && !KeptBetweenPasses(group).empty()};
}

// A vector of whole rows at a time: for pointwise groups, and for short rows.
Proposal AcrossRows(const Problem& problem) {
  const Group& group = problem.group;
  if (group.Has(Stage::kCrossRow) || Typical(group.length) > kMostRowsInOneSum) return std::nullopt;
  return CpuSchedule{.lanes_across_rows = true,
                     .rows_per_task = std::max<int64_t>(problem.TaskRows(), problem.cpu.lanes),
                     .unroll = problem.Unroll()};
}

// For few, long rows.
Proposal SplitAlongRows(const Problem& problem) {
  const Group& group = problem.group;
  if (group.Has(Stage::kCrossRow) || Typical(group.length) <= problem.TaskPoints())
    return std::nullopt;
  return CpuSchedule{.points_per_task = problem.TaskPoints(), .unroll = problem.Unroll()};
}

// For long columns: memory is read in order, and the rows' states wait in a table.
Proposal SplitAcrossRows(const Problem& problem) {
  const Group& group = problem.group;
  if (group.Has(Stage::kCrossRow) || group.rows == 1 || Typical(group.length) < kLeastSplitLength)
    return std::nullopt;
  const int64_t rows = std::min(Typical(group.rows), kRowsInTables);
  const int64_t wanted =
      std::max(Typical(group.length) / kCrossRowTasks, problem.TaskPoints() / rows);
  const int64_t points = std::clamp(wanted, kLeastSplitLength, kMostRowsInOneSum);
  return CpuSchedule{.lanes_across_rows = true,
                     .rows_per_task = kRowsInTables,
                     .points_per_task = DivideUp(points, kStepsForEachState) * kStepsForEachState,
                     .unroll = std::min(2 * problem.Unroll(), kStepsForEachState)};
}

Proposal Transposing(const Problem& problem) {
  const Group& group = problem.group;
  const auto is_transposed = [&](const Term& term) { return IsTransposed(group, term); };
  const int64_t turned = std::ranges::count_if(group.terms, is_transposed) * problem.cpu.lanes;
  if (group.reduces() || turned == 0 || turned > kMostTurnedVectors) return std::nullopt;
  return CpuSchedule{.rows_per_task = kTileSide,
                     .points_per_task = kTileSide,
                     .unroll = std::min(problem.Unroll(), 2),
                     .transposes = true};
}

constexpr std::array kHeuristics = {AlongRows, AcrossRows, SplitAlongRows, SplitAcrossRows,
                                    Transposing};

// A scan or a scatter: the lanes take neighbouring lines, if those lie side by side.
RatedSchedule InOrder(const Group& group, const Cpu& cpu) {
  const Stage& last = group.stages.back();
  const bool steps_are_adjacent = StepAlong(last.position, Expr::Index("step", group.length)) == 1;
  const bool across = !steps_are_adjacent && Typical(group.rows) >= cpu.lanes;
  const double instructions =
      4.0 * static_cast<double>(group.pattern.elements) / (across ? cpu.lanes : 1);
  const auto tasks = static_cast<int64_t>(instructions / kTaskInstructions) + 1;
  const int64_t lines =
      DivideUp(DivideUp(Typical(group.rows), tasks), kCacheLineBytes) * kCacheLineBytes;
  const CpuSchedule schedule{
      .lanes_across_rows = across,
      .rows_per_task = steps_are_adjacent ? DivideUp(Typical(group.rows), tasks) : lines};
  return {{.cpu = schedule},
          EstimateWork(instructions, 2.0 * static_cast<double>(group.outputs[0].bytes),
                       static_cast<double>(DivideUp(Typical(group.rows), schedule.rows_per_task)))};
}

}  // namespace
}  // namespace cpu

std::vector<RatedSchedule> RankCpuSchedules(const Group& group, const Cpu& cpu, Company company,
                                            Libraries libraries) {
  if (company == Company::kPacked) return {};
  if (group.dot) return RankCpuTilings(group, cpu, libraries);
  if (group.Has(Stage::kInOrder)) return {cpu::InOrder(group, cpu)};
  const Profile profile(group);
  std::vector<RatedSchedule> ranked;
  for (const auto& heuristic : cpu::kHeuristics) {
    std::optional<CpuSchedule> schedule = heuristic({profile, group, cpu});
    if (!schedule) continue;
    schedule->streams = profile.bytes > cpu::kSharedCacheBytes && cpu::CanStream(group, *schedule);
    const bool cached = cpu::StaysInCache(profile, *schedule, cpu);
    ranked.push_back(
        {{.residence = cached ? Residence::kShared : Residence::kStreamed, .cpu = schedule},
         cpu::EstimateCost(profile, *schedule, cpu)});
  }
  std::ranges::stable_sort(ranked, {},
                           [](const RatedSchedule& rated) { return rated.estimate.microseconds; });
  return ranked;
}

}  // namespace cinn_like
