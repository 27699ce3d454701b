#include "passes/cpu/rows/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/cpu/rows/kept_terms.h"
#include "passes/cpu/runs.h"

namespace cinn_like::cpu {
namespace {

// The share of the lesser of memory and compute that does not hide behind the greater.
constexpr double kExposed = 0.25;
// Instructions: to load or store one lane by itself, to transpose a vector through a tile of
// scratch, to reduce across lanes and wait for that, and to take a state from memory and put it
// back.
constexpr double kLaneAccess = 2;
constexpr double kTranspose = 6;
constexpr double kAcrossLanes = 30;
constexpr double kStateInMemory = 2;
// For one whose line has left the first cache.
constexpr double kMissedLine = 6;
constexpr int64_t kFirstCacheBytes = int64_t{32} << 10;
// For a lane to work out an index of its own.
constexpr double kLaneIndex = 4;
// The share of a guard's cost that loops share, or that scalar instructions hide.
constexpr double kSharedGuards = 0.85;
// To scan the lanes of a vector, and to sort one key.
constexpr double kScanOfLanes = 14;
constexpr double kSortedKey = 40;
// So many rows of a strided walk stay in the first cache until their lines are used up.
constexpr int64_t kLinesInFirstCache = 32;

class Estimator {
 public:
  Estimator(const RowTraits& traits, const RowSchedule& schedule, const Cpu& cpu)
      : traits_(traits), group_(traits.group), schedule_(schedule), cpu_(cpu) {}

  Estimate Run() const {
    const double row_tasks =
        std::ceil(TypicalCount(group_.rows) / static_cast<double>(schedule_.rows_per_task));
    const bool split = schedule_.points_per_task > 0;
    const double chunks = split ? std::ceil(TypicalCount(group_.length) /
                                            static_cast<double>(schedule_.points_per_task))
                                : 1;
    const int loops =
        split ? group_.passes + traits_.reducing_passes : 1 + (group_.folds_rows() ? 1 : 0);
    return EstimateWork(Instructions(chunks), Bytes(row_tasks, chunks), row_tasks * chunks, loops);
  }

 private:
  Expr LaneSymbol(Expr length) const {
    return schedule_.lanes_across_rows ? group_.row() : Group::Inner(length);
  }
  Runs RunsOf(Expr length) const {
    return RunsAlong(group_, LaneSymbol(length), schedule_.lanes_across_rows ? group_.rows : length,
                     cpu_.lanes);
  }
  double VectorsIn(const Runs& runs) const {
    const double run = TypicalCount(runs.length);
    // A masked vector costs about two.
    return run == 1 ? 1 : std::ceil(run / cpu_.lanes) + (std::fmod(run, cpu_.lanes) > 0 ? 1 : 0);
  }
  // How many vectors cover all rows along an inner axis.
  double Vectors(Expr length, const Runs& runs) const {
    return TypicalCount(group_.rows) * TypicalCount(length) / TypicalCount(runs.length) *
           VectorsIn(runs);
  }
  double Vectors(Expr length) const { return Vectors(length, RunsOf(length)); }

  // For each vector: the indices that every lane works out for itself, and a share of those that
  // each run along a row does. Across rows, the loop over a window shares them.
  double Indexing(Expr length, const Runs& runs) const {
    const Expr symbol = LaneSymbol(length);
    if (traits_.digits.empty() || symbol.is_constant()) return 0;
    Substitution in_runs{{symbol, runs.index()}};
    double instructions = 0;
    for (const Term& term : group_.terms) {
      if (term.length != length || term.kind == Term::kIndex || !term.position.DependsOn(symbol))
        continue;
      const Expr position = term.kind == Term::kLoad ? Unwrapped(group_, term) : term.position;
      if (!FillsVectors(in_runs(position), runs.within, cpu_.lanes))
        instructions += kLaneIndex * cpu_.lanes * std::popcount(term.passes);
    }
    if (schedule_.lanes_across_rows && schedule_.points_per_task == 0) return instructions;
    for (const IndexDigit& digit : traits_.digits) {
      if (digit.length == length && length != 1)
        instructions += digit.instructions / VectorsIn(runs);
    }
    return instructions;
  }

  // The terms that only say which part of a concat a point is in.
  double Guards(Expr length) const {
    const auto is_guard = [&](const Term& term) {
      return term.length == length &&
             (term.kind == Term::kNegative ||
              (term.kind == Term::kMap && term.dtype == kBool && term.node == kNoNode));
    };
    return static_cast<double>(std::ranges::count_if(group_.terms, is_guard));
  }

  int64_t StepOf(const Access& access) const {
    return std::abs(schedule_.lanes_across_rows ? access.row_step : access.inner_step);
  }
  bool IsTransposedInScratch(const Access& access) const {
    return schedule_.transposes && access.row_step == 1 && access.stores == 0;
  }

  // Lanes that lie in different cache lines come back to each, which may be gone by then.
  double LaneAccess(const Access& access) const {
    int64_t lines = cpu_.lanes;
    if (schedule_.points_per_task > 0) {
      lines = schedule_.lanes_across_rows ? std::min(Typical(group_.rows), schedule_.rows_per_task)
                                          : schedule_.points_per_task;
    } else if (!schedule_.lanes_across_rows) {
      lines = Typical(access.length);
    }
    const int64_t apart = StepOf(access) * access.element_bytes;
    // Those whose addresses end alike share the few ways of a set.
    const int64_t room =
        kFirstCacheBytes / std::clamp<int64_t>(apart & -apart, kCacheLineBytes, 4096);
    return apart >= kCacheLineBytes && lines > std::max<int64_t>(room, cpu_.lanes)
               ? kMissedLine * (access.stores > 0 ? 2 : 1)
               : kLaneAccess;
  }

  // For each vector. A load takes the place of each shared value, and one row of a task pays for
  // it.
  double SavedBySharing(Expr length) const {
    const std::vector<TermId> shared = SharedByRows(group_);
    const auto is_shared = [&](TermId id) { return std::ranges::count(shared, id) > 0; };
    std::vector<TermId> roots;
    for (const Stage& stage : group_.stages)
      std::ranges::copy(stage.Roots(), std::back_inserter(roots));
    const std::vector<bool> needed = TermsBehind(group_, roots, is_shared);
    const auto rows = static_cast<double>(
        std::min(schedule_.rows_per_task, std::max<int64_t>(Typical(group_.rows), 1)));
    double saved = 0;
    for (TermId id = 0; id < group_.terms.size(); ++id) {
      const Term& term = group_.terms[id];
      if (term.length != length || term.varies_by_row() || (needed[id] && !is_shared(id))) continue;
      saved += CostOf(term) * (1 - 1 / rows) - (is_shared(id) ? 1 + 1 / rows : 0);
    }
    return saved;
  }

  double Instructions(double chunks) const {
    double instructions = 0;
    for (const Sweep& sweep : traits_.sweeps) {
      double each =
          schedule_.keeps_values ? sweep.cost + 2 * (group_.passes - 1) : sweep.recomputed_cost;
      if (schedule_.shares_values) each -= SavedBySharing(sweep.length);
      each += kStateInMemory * sweep.column_state - kSharedGuards * Guards(sweep.length);
      if (schedule_.lanes_across_rows && schedule_.points_per_task > 0)
        each += kStateInMemory * traits_.row_state / schedule_.unroll + group_.passes;
      for (const Access& access : traits_.accesses) {
        if (access.length != sweep.length || StepOf(access) <= 1) continue;
        each += (access.loads + access.stores) *
                (IsTransposedInScratch(access) ? kTranspose : LaneAccess(access) * cpu_.lanes);
      }
      if (sweep.terms == 0) continue;
      const Runs runs = RunsOf(sweep.length);
      instructions += (each + Indexing(sweep.length, runs)) * Vectors(sweep.length, runs);
    }
    if (schedule_.lanes_across_rows) return instructions;
    instructions += traits_.scans * kScanOfLanes * Vectors(group_.length);
    for (const Stage& stage : group_.stages) {
      if (stage.kind != Stage::kSort) continue;
      const double sorted = std::min(TypicalCount(stage.length), 8 * TypicalCount(stage.least));
      instructions +=
          TypicalCount(group_.rows) * (2 * TypicalCount(stage.length) + kSortedKey * sorted);
    }
    // Each reduction of segments has a loop of its own.
    const double segments =
        TypicalCount(group_.rows) * TypicalCount(group_.length) / TypicalCount(group_.segment);
    instructions += traits_.segment_reductions *
                    (kAcrossLanes * segments + traits_.longest().cost / 2 * Vectors(group_.length));
    return instructions +
           TypicalCount(group_.rows) * chunks * kAcrossLanes * (traits_.reducing_passes + 0.2);
  }

  double Bytes(double row_tasks, double chunks) const {
    double bytes = traits_.bytes;
    if (schedule_.residence == Residence::kStreamed)
      bytes += traits_.reread_bytes[static_cast<int>(Residence::kStreamed)];
    // A walk along a whole row that jumps from line to line uses only part of each.
    const bool whole_rows = schedule_.points_per_task == 0;
    for (const Access& access : traits_.accesses) {
      const bool follows_rows = schedule_.lanes_across_rows && !whole_rows;
      const bool jumps = std::abs(access.inner_step) * access.element_bytes > kCacheLineBytes;
      if (jumps && !follows_rows && !IsTransposedInScratch(access) &&
          Typical(access.length) > kLinesInFirstCache)
        bytes += 2 * access.bytes;
    }
    if (!whole_rows) bytes += 8 * TypicalCount(group_.rows) * chunks * traits_.row_state;
    for (const Sweep& sweep : traits_.sweeps)
      bytes += 8 * row_tasks * TypicalCount(sweep.length) * sweep.column_state;
    return bytes;
  }

  const RowTraits& traits_;
  const Group& group_;
  const RowSchedule& schedule_;
  const Cpu& cpu_;
};

}  // namespace

Estimate EstimateWork(double instructions, double bytes, double tasks, int loops) {
  const double cores = std::clamp<double>(tasks, 1, kCores);
  const double memory = bytes / kBandwidth * kCores / cores;
  const double compute = instructions / kVectorInstructionRate / cores;
  const double work = std::max(memory, compute) + kExposed * std::min(memory, compute);
  const double microseconds = work + kLoopMicroseconds * loops;
  // No launches are packed, so nothing hides.
  return {.microseconds = microseconds, .throughput_microseconds = microseconds};
}

double InstructionsPerVector(const RowTraits& traits) {
  return std::max(traits.longest().cost, 1.0);
}

std::optional<RatedSchedule> Rate(const RowTraits& traits, RowSchedule schedule, const Cpu& cpu) {
  if (const int64_t segment = traits.group.segment;
      segment > 1 && (schedule.lanes_across_rows || segment > schedule.points_per_piece()))
    return std::nullopt;
  // These need a whole row in one task. A sort needs it along the lanes, and a ragged one across.
  const Group& group = traits.group;
  if ((group.Has(Stage::kScan) || group.Has(Stage::kSort) || group.is_ragged()) &&
      schedule.points_per_task > 0)
    return std::nullopt;
  if (schedule.lanes_across_rows ? group.Has(Stage::kSort) : group.is_ragged()) return std::nullopt;
  const double held = schedule.points_per_task > 0
                          ? traits.bytes
                          : traits.bytes / TypicalCount(traits.group.rows) *
                                (schedule.lanes_across_rows ? cpu.lanes : 1) * kCores;
  schedule.residence = held <= kSharedCacheBytes ? Residence::kShared : Residence::kStreamed;
  return RatedSchedule{schedule, Estimator(traits, schedule, cpu).Run()};
}

}  // namespace cinn_like::cpu
