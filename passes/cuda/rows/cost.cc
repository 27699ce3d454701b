#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "passes/cuda/rows/radix_sort.h"
#include "passes/cuda/rows/rows.h"
#include "passes/cuda/rows/selection.h"
#include "passes/cuda/rows/taps.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

// In microseconds. The barrier, and a trip through L2 for the partial results each way.
constexpr double kGridExchange = kGridBarrier + 2 * kCacheLatency;
constexpr double kLastBlockExchange = 1.0;
constexpr double kSharedLatency = 0.02;

constexpr double kMostBytesInFlightPerSm = 32 * 1024;
// DRAM is read 64 bytes at a time.
constexpr double kBurstBytes = 64;
// The share of the shorter of memory and compute time that the longer fails to hide.
constexpr double kUnhidden = 0.05;
// And more for a block that has an SM to itself, since it loads in one pass and computes in the
// next.
constexpr double kUnhiddenAlone = 0.3;
// An SM issues at its full rate with this many threads.
constexpr double kThreadsToFillSm = 256;
constexpr double kSetUpInstructions = 8;
// A load or a store, and its address.
constexpr double kRequestInstructions = 3;
// For each step of a scan's butterfly, for each key in a merge, and for the position of an extreme.
constexpr double kScanStepInstructions = 4;
constexpr double kMergeInstructions = 40;
constexpr double kPositionInstructions = 10;
constexpr int kMergeRegisters = 48;
constexpr int kAddressRegisters = 24;
constexpr int kMostRegistersInFlight = 32;
// Scalar instructions in one kernel, beyond which compiling takes seconds.
constexpr int64_t kMostUnrolledTerms = 8192;

// How one thread covers an inner axis.
struct Coverage {
  Coverage(const Sweep& sweep, const RowSchedule& schedule)
      : steps(schedule.residence == Residence::kRegisters ? schedule.MostStepsFor(sweep.length)
                                                          : schedule.StepsFor(sweep.length)),
        unrolled(schedule.residence == Residence::kRegisters
                     ? steps
                     : std::min<int64_t>(steps, schedule.inner.unroll)),
        step_points(int64_t{schedule.VectorFor(sweep.length)} * schedule.rows_per_thread()) {}

  int64_t points() const { return steps * step_points; }
  int64_t unrolled_points() const { return unrolled * step_points; }

  int64_t steps;
  int64_t unrolled;
  int64_t step_points;
};

// What a neighbouring row of its thread has computed already, of a point's terms.
double SlidingSaves(const RowTraits& traits, const Sweep& sweep, const RowSchedule& schedule,
                    absl::FunctionRef<double(const Term&)> weight) {
  const std::vector<double>& shares = traits.SharingAmong(schedule.rows.vector).shares;
  double saved = 0;
  for (size_t id = 0; id < shares.size(); ++id) {
    const Term& term = traits.group.terms[id];
    if (term.length == sweep.length && (term.length != 1 || term.varies_by_row()))
      saved += weight(term) * (1 - shares[id]);
  }
  return saved;
}

int64_t UnrolledTerms(const RowTraits& traits, const RowSchedule& schedule) {
  int64_t terms = 0;
  if (schedule.has_patch()) {
    // Taps and weights are read once for all of a thread's pixels.
    for (const Term& term : traits.group.terms)
      terms += term.kind == Term::kMap && term.varies_by_row() ? schedule.rows_per_thread() : 1;
    return terms * schedule.StepsFor(traits.group.length) * schedule.inner.vector;
  }
  for (const Sweep& sweep : traits.sweeps) {
    const double saved =
        traits.group.slides_over == kNoNode
            ? 0
            : SlidingSaves(traits, sweep, schedule, [](const Term&) { return 1.0; });
    terms += std::max<int64_t>(sweep.terms - std::llround(saved), 0) *
             Coverage(sweep, schedule).unrolled_points();
  }
  return terms;
}

bool IsStagedTap(const Access& access, const RowSchedule& schedule) {
  return schedule.stages_taps && !access.varies_by_row && access.inner_step > 1;
}

// In a block's shared memory.
int64_t TapBytes(const Group& group, const RowSchedule& schedule) {
  if (!schedule.stages_taps) return 0;
  int64_t bytes = 0;
  for (const Taps& taps : TapsOf(group)) bytes += taps.count * SizeOf(taps.StagedType(schedule));
  return bytes * schedule.WidthFor(group.length);
}

// The conversions that a thread saves if its block widens the taps once for all of its rows.
double ConversionsSaved(const Group& group, const RowSchedule& schedule) {
  if (!schedule.widens_taps) return 0;
  int64_t count = 0;
  for (const Taps& taps : TapsOf(group)) count += IsNarrowFloat(taps.dtype) ? taps.count : 0;
  return static_cast<double>(count * schedule.StepsFor(group.length) * schedule.inner.vector) *
         (1 - 1.0 / schedule.rows.threads);
}

// The batches of loads that a thread waits for, one after another, in each tile of rows.
double BatchesPerTile(const RowTraits& traits, const RowSchedule& schedule) {
  int64_t batches = 0;
  for (const Sweep& sweep : traits.sweeps) {
    if (sweep.length == 1) continue;
    const Coverage coverage(sweep, schedule);
    const int passes = schedule.residence == Residence::kStreamed ? std::popcount(sweep.passes) : 1;
    batches += DivideUp(coverage.steps, std::max<int64_t>(coverage.unrolled, 1)) * passes;
  }
  return static_cast<double>(std::max<int64_t>(batches, 1));
}

// The share of each burst that a warp's request uses.
double Coalescing(const Access& access, const RowSchedule& schedule) {
  if (IsStagedTap(access, schedule)) return 1;
  // Short rows that lie end to end are read whole by one warp, in however many requests.
  const int64_t length = Typical(access.length);
  const bool dense = access.inner_step == 1 && access.row_step == length;
  if (dense && length * access.element_bytes <= kBurstBytes) return 1;
  if (schedule.rows_fastest ? access.creeps_along_rows : access.creeps_along_inner) return 1;
  const AxisSplit& fast = schedule.rows_fastest ? schedule.rows : schedule.inner;
  const AxisSplit& slow = schedule.rows_fastest ? schedule.inner : schedule.rows;
  const auto fast_step =
      static_cast<double>(std::abs(schedule.rows_fastest ? access.row_step : access.inner_step));
  const auto slow_step =
      static_cast<double>(std::abs(schedule.rows_fastest ? access.inner_step : access.row_step));
  const int fast_lanes = std::min(fast.threads, Gpu::kWarpSize);
  const double fast_run = fast_lanes * fast.vector;
  const double slow_run = std::min(Gpu::kWarpSize / fast_lanes, slow.threads) * slow.vector;
  // The elements of the request that lie together.
  double run = 1;
  if (fast_step == 1) run = slow_step <= fast_run ? fast_run * slow_run : fast_run;
  if (fast_step != 1 && slow_step == 1) run = slow_run;
  // A short stride still uses its share of each burst.
  const double step = fast_run > 1 ? fast_step : slow_step;
  const double strided = step > 1 ? 1 / step : 0;
  return std::min(1.0, std::max(run * access.element_bytes / kBurstBytes, strided));
}

bool IsTransposedInShared(const Access& access, const RowSchedule& schedule) {
  return schedule.transposes_in_shared && access.stores == 0 && access.row_step == 1;
}

// One thread's loads or stores at a position, in each tile of rows.
struct Requests {
  Requests(const RowTraits& traits, const Access& access, const RowSchedule& schedule) {
    count = static_cast<double>(schedule.StepsFor(access.length) *
                                (access.varies_by_row ? schedule.rows.unroll : 1) *
                                (access.loads + access.stores));
    bytes = IsStagedTap(access, schedule) && schedule.widens_taps
                ? std::max(access.element_bytes, 4)
                : access.element_bytes;
    // A vector's lanes are adjacent, or all the same element, or else each a request.
    const auto spread = [&](int lanes, int64_t step) {
      if (step != 0) (std::abs(step) == 1 ? bytes : count) *= lanes;
    };
    spread(schedule.rows.vector, access.row_step);
    // A channel's staged taps are adjacent too.
    spread(schedule.VectorFor(access.length),
           IsStagedTap(access, schedule) ? 1 : access.inner_step);
    if (access.slides && std::abs(access.row_step) > 1)
      count *= traits.SharingAmong(schedule.rows.vector).of_loads;
  }

  double count;
  // Of each.
  double bytes;
};

// What one thread moves through L1 in each tile of rows. A window's or a broadcast's elements count
// each time that they are read, and a request takes whole sectors.
double L1BytesPerThreadAndTile(const RowTraits& traits, const RowSchedule& schedule) {
  double bytes = SelectionCost(traits.group, schedule).shared_traffic;
  for (const Access& access : traits.accesses) {
    // The threads of a warp then share one element.
    if ((schedule.rows_fastest ? access.row_step : access.inner_step) == 0) continue;
    const Requests requests(traits, access, schedule);
    const double used = IsTransposedInShared(access, schedule) ? 1 : Coalescing(access, schedule);
    bytes += requests.count * std::min(requests.bytes / used, kSectorBytes);
  }
  return bytes;
}

// Traffic as bytes at full DRAM speed.
double EffectiveBytes(const RowTraits& traits, const RowSchedule& schedule, const Gpu& target,
                      double concurrent_share) {
  double bytes = 0;
  for (const Access& access : traits.accesses) {
    // Neighbouring blocks find the rest of a small operand's bursts in cache.
    const bool small = access.bytes * 32 < traits.bytes;
    const bool whole = small || IsTransposedInShared(access, schedule);
    bytes += whole ? access.bytes : access.bytes / Coalescing(access, schedule);
  }
  for (const Access& access : traits.accesses) {
    // A ragged reduction's rows come in any order, and half of L2 holds some of them for later.
    if (!traits.group.is_ragged() || access.length == 1 || access.row_step != 1) continue;
    const double again = TypicalCount(traits.group.rows) * traits.group.stages[0].mean_length *
                             access.element_bytes -
                         access.bytes;
    const double found = std::min(static_cast<double>(target.l2_bytes) / 2 / access.bytes, 1.0);
    bytes += std::max(again, 0.0) * (1 - found + found / kCacheSpeedup);
  }
  for (const Stage& stage : traits.group.stages) {
    if (!SortsByDigits(stage, schedule)) continue;
    const RadixSortCost sort(stage, schedule);
    const double rows = TypicalCount(traits.group.rows);
    const bool fits =
        sort.workspace_bytes * rows * concurrent_share * 2 < static_cast<double>(target.l2_bytes);
    bytes += rows * std::max(sort.cache_bytes / kCacheSpeedup, fits ? 0 : sort.memory_bytes);
  }
  // Partial sums across rows are written and read back.
  for (const Sweep& sweep : traits.sweeps) {
    bytes += 8.0 * sweep.column_state *
             static_cast<double>(Typical(sweep.length) * schedule.rows.blocks);
  }
  const double again = traits.reread_bytes[static_cast<int>(schedule.residence)];
  const bool cached = traits.bytes * concurrent_share * 2 < static_cast<double>(target.l2_bytes);
  return bytes + (cached ? again / kCacheSpeedup : again);
}

// By one thread, in each tile of rows.
double TimesComputed(const IndexDigit& digit, const RowSchedule& schedule) {
  // A thread that unrolls the whole row knows each inner index.
  if (!digit.varies_by_row && schedule.residence == Residence::kRegisters &&
      schedule.inner.threads * schedule.inner.blocks == 1)
    return 0;
  // The lanes of an aligned vector then share the digit, or differ in it by constants.
  const auto lanes = [&](int vector) {
    const Expr divisor = digit.divisor;
    const bool shared =
        divisor.divisor() % vector == 0 || (divisor.is_constant() && vector % divisor.value() == 0);
    return shared ? 1 : vector;
  };
  const int64_t rows = digit.varies_by_row ? schedule.rows.unroll * lanes(schedule.rows.vector) : 1;
  return static_cast<double>(rows * schedule.StepsFor(digit.length) *
                             lanes(schedule.VectorFor(digit.length)));
}

// How often a sort takes each key in merging runs of `from` into runs of `to`. Of a run that is
// longer than the results, it takes only the start.
double Merges(const Stage& stage, int64_t from, int64_t to) {
  double merges = 0;
  for (int64_t run = from; run < to; run *= 2)
    merges += std::min(1.0, TypicalCount(stage.least) / 2 / static_cast<double>(run));
  return merges;
}

// Each merge waits for the loads of a binary search, and then at a barrier.
double SortStall(const Stage& stage, const RowSchedule& schedule) {
  if (SortsByDigits(stage, schedule)) return RadixSortCost(stage, schedule).stall;
  const int64_t length = Typical(stage.length);
  const int64_t tile = int64_t{kKeysPerThread} * schedule.inner.threads;
  const auto turns = static_cast<double>(DivideUp(length, tile * schedule.inner.blocks));
  double stall = 0;
  for (int64_t run = kKeysPerThread; run < length; run *= 2) {
    const double loads = 2 + std::log2(std::min(run, Typical(stage.least)));
    const auto chunk = static_cast<double>(ChunksInAMerge(stage, schedule));
    stall += run < tile ? turns * (loads * kSharedLatency + kWarpReduce)
                        : std::ceil(turns / chunk * Merges(stage, run, run + 1)) * (loads + chunk) *
                                  kCacheLatency +
                              (schedule.inner.blocks > 1 ? kGridBarrier : kWarpReduce);
  }
  return stall;
}

double InstructionsPerThreadAndTile(const RowTraits& traits, const RowSchedule& schedule) {
  const Group& group = traits.group;
  // A thread's points in each.
  const int64_t of_a_segment = std::max(std::min<int64_t>(group.segment, schedule.inner.vector),
                                        group.segment / schedule.inner.threads);
  const int merges = std::countr_zero<unsigned>(schedule.inner.threads) *
                     (schedule.exchange == Exchange::kNone ? 1 : 2);
  // Where updates are few, most rows of a ragged reduction have no points.
  const auto visited = [&](Expr length) {
    return group.is_ragged() && length != 1 ? std::min(group.stages[0].mean_length, 1.0) : 1;
  };
  const bool has_least =
      std::ranges::any_of(group.stages, [](const Stage& stage) { return stage.least != 0; });
  double count = kSetUpInstructions + traits.thread_cost +
                 (has_least ? 8.0 : 2.0) * traits.row_state * merges * schedule.rows_per_thread();
  for (const Sweep& sweep : traits.sweeps) {
    const double point =
        schedule.residence == Residence::kRegisters ? sweep.cost : sweep.recomputed_cost;
    const double shared = sweep.shared_cost * (1 - 1.0 / schedule.rows_per_thread());
    const double repeated = sweep.segment_cost * (1 - 1 / static_cast<double>(of_a_segment));
    count +=
        (point -
         (group.slides_over == kNoNode ? shared : SlidingSaves(traits, sweep, schedule, CostOf)) -
         repeated) *
        static_cast<double>(Coverage(sweep, schedule).points()) * visited(sweep.length);
  }
  const auto points = static_cast<double>(Coverage(traits.longest(), schedule).points());
  const auto runs_of = [&](int count) {
    return schedule.residence == Residence::kRegisters && count > 0
               ? std::max(count / std::popcount(traits.longest().passes), 1)
               : count;
  };
  // A butterfly for each vector, or each segment.
  count += 2.0 * runs_of(traits.segment_reductions) * points /
           static_cast<double>(std::max<int64_t>(of_a_segment, schedule.inner.vector)) *
           std::countr_zero<uint64_t>(group.segment / of_a_segment);
  count += kScanStepInstructions * runs_of(traits.scans) * points / schedule.inner.vector *
           std::countr_zero<unsigned>(std::min(schedule.inner.threads, Gpu::kWarpSize));
  count += SelectionCost(group, schedule).instructions;
  for (const Stage& stage : group.stages) {
    if (SortsByDigits(stage, schedule)) {
      count += RadixSortCost(stage, schedule).instructions;
    } else if (stage.kind == Stage::kSort) {
      const double keys =
          std::max(TypicalCount(stage.length) /
                       static_cast<double>(schedule.inner.threads * schedule.inner.blocks),
                   1.0 * kKeysPerThread);
      count += kMergeInstructions * keys * Merges(stage, 4, Typical(stage.length));
    }
    if (stage.length != 1 && SeeksPositions(group, schedule))
      count -= points * (FoldCost(stage) - 1 -
                         kPositionInstructions / (schedule.inner.unroll * schedule.inner.vector));
  }
  for (const Access& access : traits.accesses)
    count +=
        kRequestInstructions * Requests(traits, access, schedule).count * visited(access.length);
  count += 2 * kRequestInstructions * static_cast<double>(TapBytes(group, schedule)) /
           kVectorBytes / schedule.threads();
  count -= ConversionsSaved(group, schedule);
  for (const IndexDigit& digit : traits.digits)
    count += digit.instructions * TimesComputed(digit, schedule);
  return count;
}

// For the threads that share a row to combine their results once.
double ExchangeTime(const RowTraits& traits, const RowSchedule& schedule) {
  const int64_t warp_span =
      int64_t{schedule.inner.threads} * (schedule.rows_fastest ? schedule.rows.threads : 1);
  double reduce = warp_span > Gpu::kWarpSize ? kBlockReduce : kWarpReduce;
  constexpr std::array kExchanges = {0.0, kClusterExchange, kGridExchange, kLastBlockExchange};
  reduce += kExchanges[static_cast<int>(schedule.exchange)];
  if (schedule.exchange == Exchange::kGrid || schedule.exchange == Exchange::kLastBlock) {
    // One block reads the partial results of all.
    const int64_t bytes = schedule.inner.blocks * schedule.rows_per_block() * traits.row_state * 4;
    reduce += static_cast<double>(bytes) / kMostBytesInFlightPerSm * kCacheLatency * 2;
  }
  return reduce;
}

// The time for which a block waits, in each tile of rows, with no loads in flight.
double StallPerTile(const RowTraits& traits, const RowSchedule& schedule) {
  double sorting = SelectionCost(traits.group, schedule).stall;
  for (const Stage& stage : traits.group.stages) {
    if (stage.kind == Stage::kSort) sorting += SortStall(stage, schedule);
  }
  const int rereads =
      schedule.residence == Residence::kStreamed ? std::popcount(traits.longest().passes) - 1 : 0;
  return kMemoryLatency + kCacheLatency * (rereads + (schedule.stages_taps ? 1 : 0)) + sorting +
         ExchangeTime(traits, schedule) * (traits.reducing_passes + traits.scans);
}

// The points of a segment must lie in one vector, in those of neighbouring threads, or in some
// whole steps of one trip.
bool HoldsSegments(const Group& group, const Stage& stage, const RowSchedule& schedule) {
  const int vector = schedule.VectorFor(stage.length);
  const int64_t step = int64_t{vector} * schedule.inner.threads;
  const int64_t threads = std::clamp<int64_t>(group.segment / vector, 1, schedule.inner.threads);
  const int stride = schedule.rows_fastest ? schedule.rows.threads : 1;
  const bool in_steps = group.segment % step == 0 && schedule.inner.blocks == 1 &&
                        !group.folds_rows() &&
                        (schedule.residence == Residence::kRegisters ||
                         schedule.inner.unroll % (group.segment / step) == 0);
  return (step % group.segment == 0 || in_steps) && stage.length.divisor() % vector == 0 &&
         (stride == 1 || threads == 1 || threads * stride <= Gpu::kWarpSize);
}

// What lowering relies on for each kind of stage.
bool CanRun(const Group& group, const Stage& stage, const RowSchedule& schedule) {
  // A column stays with its thread only if one trip takes the whole row.
  if (stage.folds_rows() && schedule.residence == Residence::kShared &&
      schedule.inner.unroll < schedule.StepsFor(group.length))
    return false;
  if (stage.reduces_segments()) return HoldsSegments(group, stage, schedule);
  if (stage.kind == Stage::kSelect) return HoldsSelection(group, stage, schedule);
  if (stage.is_ragged()) {
    return schedule.residence == Residence::kStreamed &&
           schedule.rows.unroll * schedule.inner.vector == 1 &&
           ProvablyDivisible(stage.ragged_width, schedule.rows.vector) &&
           !schedule.transposes_in_shared &&
           (schedule.inner.blocks == 1 || schedule.exchange == Exchange::kLastBlock);
  }
  const bool can_meet = !schedule.transposes_in_shared &&
                        (schedule.inner.blocks == 1 || schedule.exchange == Exchange::kGrid);
  if (stage.kind == Stage::kSort) return can_meet && schedule.rows_per_thread() == 1;
  return stage.kind != Stage::kScan ||
         (can_meet && ProvablyDivisible(stage.length, schedule.VectorFor(stage.length)));
}

int EstimateRegisters(const RowTraits& traits, const RowSchedule& schedule) {
  int64_t live = 0;
  int64_t in_flight = 0;
  int64_t state = int64_t{traits.row_state} * schedule.rows_per_thread();
  for (const Sweep& sweep : traits.sweeps) {
    const int64_t points = Coverage(sweep, schedule).unrolled_points();
    if (schedule.residence == Residence::kRegisters) live += sweep.live_registers * points;
    // A row beside its column sums is read back whole, and what all rows share stays in registers.
    if (sweep.column_state > 0 && schedule.residence == Residence::kShared)
      live += sweep.loaded_bytes * points / 4 + points / 2;
    if (sweep.column_state > 0 && sweep.shared_cost > 0) live += points / 2;
    in_flight =
        std::clamp<int64_t>(sweep.loaded_bytes * points / 4, in_flight, kMostRegistersInFlight);
    state += sweep.column_state * points;
    if (traits.scans > 0) live = std::max(live, 2 * points);
  }
  live = std::max<int64_t>(live, SelectionCost(traits.group, schedule).registers);
  if (traits.group.Has(Stage::kSort)) live += kMergeRegisters;
  // The sums of its windows, and the elements and weights of a line of them.
  if (traits.group.slides_over != kNoNode)
    state += 3 * Coverage(traits.longest(), schedule).unrolled_points();
  return static_cast<int>(
      std::min<int64_t>(kAddressRegisters + std::max(live, in_flight) + state, 1 << 20));
}

}  // namespace

int64_t EstimateSharedBytes(const RowTraits& traits, const RowSchedule& schedule) {
  int64_t per_thread = 0;
  for (const Sweep& sweep : traits.sweeps) {
    const Coverage coverage(sweep, schedule);
    if (schedule.residence == Residence::kShared)
      per_thread += sweep.kept_bytes * schedule.MostStepsFor(sweep.length) * coverage.step_points;
    if (schedule.rows.threads > 1) per_thread += sweep.column_state * coverage.points() * 4;
    // One square for the loop, one for its remainder, and their padding.
    if (schedule.transposes_in_shared)
      per_thread += sweep.transposed_bytes * (2 * coverage.unrolled_points() + 1);
  }
  int64_t ordering = SelectionCost(traits.group, schedule).shared_bytes;
  for (const Stage& stage : traits.group.stages) {
    if (SortsByDigits(stage, schedule)) {
      ordering += RadixSortCost(stage, schedule).shared_bytes;
    } else if (stage.kind == Stage::kSort) {
      per_thread += 2 * (kKeysPerThread + 1) * int64_t{sizeof(uint64_t)};
    }
  }
  // Each warp leaves a partial result for each row that it holds.
  const int rows_per_warp =
      schedule.rows_fastest ? std::min(schedule.rows.threads, Gpu::kWarpSize) : 1;
  const int64_t partials =
      int64_t{schedule.threads() / Gpu::kWarpSize} * rows_per_warp * schedule.rows_per_thread();
  const int rounds = schedule.exchange == Exchange::kNone && schedule.rows_per_thread() == 1 &&
                             !traits.group.folds_rows()
                         ? 1
                         : 2;
  return per_thread * schedule.threads() + ordering + TapBytes(traits.group, schedule) +
         partials * (traits.row_state * 4 * rounds + traits.scans * 24);
}

std::optional<Estimate> EstimateCost(const RowTraits& traits, const RowSchedule& schedule,
                                     const Gpu& target, const StagingCost& staging) {
  const Group& group = traits.group;
  Estimate estimate{.registers = std::max(EstimateRegisters(traits, schedule),
                                          kAddressRegisters + staging.registers),
                    .shared_bytes = EstimateSharedBytes(traits, schedule) + staging.shared_bytes};
  const int resident =
      target.ResidentBlocks(schedule.threads(), estimate.registers, estimate.shared_bytes);
  const auto runs = [&](const Stage& stage) { return CanRun(group, stage, schedule); };
  const int64_t room = int64_t{resident} * target.sm_count;
  if (resident < std::max(schedule.blocks_per_sm, 1) || !std::ranges::all_of(group.stages, runs) ||
      UnrolledTerms(traits, schedule) > kMostUnrolledTerms ||
      (schedule.exchange == Exchange::kCluster && schedule.inner.blocks > target.max_cluster) ||
      (IsCooperative(group, schedule) &&
       schedule.blocks() > int64_t{std::max(schedule.blocks_per_sm, 1)} * target.sm_count)) {
    return std::nullopt;
  }

  const auto tiles =
      static_cast<double>(schedule.TilesFor(Typical(group.rows)).value() * schedule.inner.blocks);
  const auto concurrent = static_cast<double>(std::min(schedule.blocks(), room));
  const double busy_sms = std::min<double>(concurrent, target.sm_count);
  const double threads_per_sm = concurrent / busy_sms * schedule.threads();
  const double waves = std::ceil(tiles / concurrent);

  const Sweep& longest = traits.longest();
  const auto in_flight = static_cast<double>(std::max(longest.loaded_bytes, 2) *
                                                 Coverage(longest, schedule).unrolled_points() +
                                             staging.bytes_in_flight);
  const double bytes =
      std::max(EffectiveBytes(traits, schedule, target, 1 / waves) + staging.dram_bytes,
               tiles * staging.l2_bytes / kCacheSpeedup);
  const double trips =
      bytes / (busy_sms * std::min(kMostBytesInFlightPerSm, threads_per_sm * in_flight));
  // The first trip to memory is among the stalls.
  double batches = waves * (BatchesPerTile(traits, schedule) - 1) * kCacheLatency;
  // Each trip of a scan moves its bytes through L2, and then waits for the other threads.
  if (traits.scans > 0) {
    batches += waves * (BatchesPerTile(traits, schedule) - 1) * ExchangeTime(traits, schedule) +
               bytes / std::min(kCacheSpeedup * target.dram_bandwidth, busy_sms * kL1Bandwidth / 2);
  }
  const double memory =
      std::max({WithRamp(bytes / target.dram_bandwidth), (trips - 1) * kMemoryLatency, batches});
  // As the time of one SM, for all the threads.
  const double work =
      tiles * schedule.threads() *
      std::max((InstructionsPerThreadAndTile(traits, schedule) + staging.instructions) /
                   target.sm_instruction_rate,
               (L1BytesPerThreadAndTile(traits, schedule) + staging.l1_bytes) / kL1Bandwidth);
  // Blocks of windows are few and long, so it shows if some SMs get one more than the others.
  const bool has_windows = group.slides_over != kNoNode || schedule.has_patch();
  const double sharing_sms = has_windows ? tiles / std::ceil(tiles / busy_sms) : busy_sms;
  const double compute =
      std::max(work / (sharing_sms * std::min(1.0, threads_per_sm / kThreadsToFillSm)),
               kBlockStart * static_cast<double>(schedule.blocks()));
  // The blocks of an SM stall at different times, unless a grid barrier lines them up.
  const double overlap =
      schedule.exchange == Exchange::kGrid ? 1 : std::ceil(concurrent / busy_sms);
  const double stalls =
      (StallPerTile(traits, schedule) + staging.stall) * std::max(1.0, waves / overlap / overlap);

  // A patch is loaded whole before it is used, and the blocks of one wave all load at the same
  // time.
  const double turns = schedule.has_patch() ? std::min(overlap, waves) : overlap;
  const bool has_phases = std::popcount(longest.passes) > 1 || schedule.has_patch();
  const double unhidden = kUnhidden + (has_phases ? kUnhiddenAlone / turns / turns : 0);

  estimate.throughput_microseconds =
      std::max((traits.bytes + staging.dram_bytes) / target.dram_bandwidth, work / target.sm_count);
  estimate.microseconds = kLaunchMicroseconds + kCacheLatency + std::max(memory, compute) +
                          unhidden * std::min(memory, compute) + stalls +
                          (group.folds_rows() ? kGridExchange : 0);
  return estimate;
}

}  // namespace cinn_like::cuda
