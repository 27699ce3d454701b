#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "passes/cpu/rows/cost.h"
#include "passes/cpu/rows/kept_terms.h"
#include "passes/cpu/rows/rows.h"

namespace cinn_like::cpu {
namespace {

// An unrolled body stays below this, which bounds compile time.
constexpr double kBodyInstructions = 192;
constexpr int kMostUnroll = 4;
constexpr size_t kMostUnrolledLoops = 8;
// A sum across rows has a table for each task. Few tasks keep those small, and the bound on their
// rows keeps the sums accurate.
constexpr int64_t kCrossRowTasks = 32;
constexpr int64_t kMostRowsInOneSum = 512;
// The states and values of so many rows stay in the first cache.
constexpr int64_t kRowsInTables = 1024;
constexpr int kStepsForEachState = 8;
constexpr int64_t kLeastSplitLength = 32;
constexpr int64_t kFewestSharingRows = 4;
constexpr int64_t kTileSide = 128;
// The squares that transpose a kernel's loads are unrolled. Nine of 16 vectors took g++ 20 s.
constexpr int kMostTransposedVectors = 64;

struct Problem {
  const RowTraits& traits;
  const Group& group;
  const Cpu& cpu;

  // The points of the longest axis, over any rows, that make a task.
  int64_t TaskPoints() const {
    const double vectors = kTaskInstructions / InstructionsPerVector(traits);
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(vectors) + 1)) * cpu.lanes;
  }
  // The shorter axes count too, as the many parts of a concat must.
  int64_t TaskRows() const {
    double points = TypicalCount(group.length);
    for (const Sweep& sweep : traits.sweeps) {
      if (sweep.length != group.length && sweep.length != 1)
        points += TypicalCount(sweep.length) * sweep.cost / InstructionsPerVector(traits);
    }
    return static_cast<int64_t>(std::ceil(static_cast<double>(TaskPoints()) / points));
  }
  // A reduction gains most, since each trip waits for the state of the one before.
  int Unroll() const {
    const double copies = kBodyInstructions * group.passes / InstructionsPerVector(traits);
    // So many loops, as for the parts of a concat, take long to compile as they are.
    if (group.stages.size() > kMostUnrolledLoops && !group.reduces()) return 1;
    return static_cast<int>(
        std::bit_floor(std::clamp<unsigned>(static_cast<unsigned>(copies), 1, kMostUnroll)));
  }
};

using Proposal = std::optional<RowSchedule>;

// The product of a vector's lanes may overflow where the running product, after a zero, does not.
bool ScansOneByOne(const Group& group) {
  return std::ranges::any_of(group.stages, [&](const Stage& stage) {
    return stage.kind == Stage::kScan && stage.combiner == Combiner::kProduct &&
           IsFloat(group.terms[stage.value].dtype);
  });
}

bool SharesValues(const Group& group, int64_t rows_per_task) {
  if (std::min(rows_per_task, Typical(group.rows)) < kFewestSharingRows) return false;
  int64_t bytes = 0;
  for (TermId id : SharedByRows(group))
    bytes += Typical(group.terms[id].length) * SizeOf(ComputeType(group.terms[id].dtype));
  return bytes > 0 && bytes <= kCoreCacheBytes / 4;
}

// Each task takes whole rows, one at a time.
Proposal AlongRows(const Problem& problem) {
  const Group& group = problem.group;
  const bool sums_rows = group.folds_rows();
  if ((group.length == 1 && !sums_rows) || ScansOneByOne(group)) return std::nullopt;
  int64_t rows = problem.TaskRows();
  // Equal tasks, as many for each core, leave none of those waiting at the end.
  if (group.rows.is_constant() && group.rows.value() > rows * (kCores - 1))
    rows = DivideUp(group.rows.value(), DivideUp(group.rows.value(), rows * kCores) * kCores);
  if (sums_rows)
    rows =
        std::min(std::max(rows, DivideUp(Typical(group.rows), kCrossRowTasks)), kMostRowsInOneSum);
  const bool row_fits = Typical(group.length) * 4 * kCores <= kSharedCacheBytes / 4;
  return RowSchedule{
      .rows_per_task = rows,
      .unroll = problem.Unroll(),
      .keeps_values = row_fits && group.segment == 1 && !KeptBetweenPasses(group).empty(),
      .shares_values = SharesValues(group, rows)};
}

// A vector of whole rows at a time: for pointwise groups, and for short rows.
Proposal AcrossRows(const Problem& problem) {
  const Group& group = problem.group;
  const bool needs_whole_rows = group.is_ragged() || group.Has(Stage::kScan);
  if (group.folds_rows() || (Typical(group.length) > kMostRowsInOneSum && !needs_whole_rows))
    return std::nullopt;
  // Contiguous rows of an open length may turn out to be few and long.
  if (group.Has(Stage::kScan) && !ScansOneByOne(group) && !group.length.is_constant() &&
      problem.traits.bytes_along_inner > problem.traits.bytes_along_rows)
    return std::nullopt;
  return RowSchedule{
      .lanes_across_rows = true,
      .rows_per_task = std::max<int64_t>(problem.TaskRows(),
                                         problem.cpu.lanes * (needs_whole_rows ? kMostUnroll : 1)),
      .unroll = problem.Unroll()};
}

// For few, long rows.
Proposal SplitAlongRows(const Problem& problem) {
  const Group& group = problem.group;
  if (group.folds_rows() || Typical(group.length) <= problem.TaskPoints()) return std::nullopt;
  return RowSchedule{.points_per_task = problem.TaskPoints(), .unroll = problem.Unroll()};
}

// For long columns: memory is read in order, and the rows' states wait in a table.
Proposal SplitAcrossRows(const Problem& problem) {
  const Group& group = problem.group;
  if (group.folds_rows() || group.rows == 1 || Typical(group.length) < kLeastSplitLength)
    return std::nullopt;
  const int64_t rows = std::min(Typical(group.rows), kRowsInTables);
  const int64_t wanted =
      std::max(Typical(group.length) / kCrossRowTasks, problem.TaskPoints() / rows);
  const int64_t points = std::clamp(wanted, kLeastSplitLength, kMostRowsInOneSum);
  return RowSchedule{.lanes_across_rows = true,
                     .rows_per_task = kRowsInTables,
                     .points_per_task = DivideUp(points, kStepsForEachState) * kStepsForEachState,
                     .unroll = std::min(2 * problem.Unroll(), kStepsForEachState)};
}

Proposal Transposing(const Problem& problem) {
  const Group& group = problem.group;
  const auto is_transposed = [&](const Term& term) { return IsTransposed(group, term); };
  const int64_t transposed = std::ranges::count_if(group.terms, is_transposed) * problem.cpu.lanes;
  if (group.reduces() || transposed == 0 || transposed > kMostTransposedVectors)
    return std::nullopt;
  return RowSchedule{.rows_per_task = kTileSide,
                     .points_per_task = kTileSide,
                     .unroll = std::min(problem.Unroll(), 2),
                     .transposes = true};
}

constexpr std::array kHeuristics = {AlongRows, AcrossRows, SplitAlongRows, SplitAcrossRows,
                                    Transposing};

}  // namespace

std::vector<RatedSchedule> RankRowSchedules(const Group& group, const Cpu& cpu) {
  const RowTraits traits(group);
  std::vector<RatedSchedule> ranked;
  for (const auto& heuristic : kHeuristics) {
    std::optional<RowSchedule> schedule = heuristic({traits, group, cpu});
    if (!schedule) continue;
    schedule->streams = traits.bytes > kSharedCacheBytes && CanStream(group, *schedule);
    if (const auto rated = Rate(traits, *schedule, cpu)) ranked.push_back(*rated);
  }
  SortByTime(ranked);
  return ranked;
}

}  // namespace cinn_like::cpu
