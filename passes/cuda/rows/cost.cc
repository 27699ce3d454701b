#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "passes/cuda/rows/rows.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

// In microseconds.
constexpr double kWarpReduce = 0.05;
constexpr double kBlockReduce = 0.15;

// The barrier, and a trip through L2 for the partial results each way.
constexpr double kGridExchange = kGridBarrier + 2 * kCacheLatency;
constexpr double kLastBlockExchange = 1.0;

constexpr double kMostBytesInFlightPerSm = 32 * 1024;
// DRAM is read 64 bytes at a time.
constexpr double kBurstBytes = 64;
constexpr double kSectorBytes = 32;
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

int64_t UnrolledTerms(const RowTraits& traits, const RowSchedule& schedule) {
  int64_t terms = 0;
  for (const Sweep& sweep : traits.sweeps)
    terms += sweep.terms * Coverage(sweep, schedule).unrolled_points();
  return terms;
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
  Requests(const Access& access, const RowSchedule& schedule) {
    count = static_cast<double>(schedule.StepsFor(access.length) *
                                (access.varies_by_row ? schedule.rows.unroll : 1) *
                                (access.loads + access.stores));
    bytes = access.element_bytes;
    // A vector's lanes are adjacent, or all the same element, or else each a request.
    const auto spread = [&](int lanes, int64_t step) {
      if (step != 0) (std::abs(step) == 1 ? bytes : count) *= lanes;
    };
    spread(schedule.rows.vector, access.row_step);
    spread(schedule.VectorFor(access.length), access.inner_step);
  }

  double count;
  // Of each.
  double bytes;
};

// What one thread moves through L1 in each tile of rows. A window's or a broadcast's elements count
// each time that they are read, and a request takes whole sectors.
double L1BytesPerThreadAndTile(const RowTraits& traits, const RowSchedule& schedule) {
  double bytes = 0;
  for (const Access& access : traits.accesses) {
    // The threads of a warp then share one element.
    if ((schedule.rows_fastest ? access.row_step : access.inner_step) == 0) continue;
    const Requests requests(access, schedule);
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

double InstructionsPerThreadAndTile(const RowTraits& traits, const RowSchedule& schedule) {
  const int merges = std::countr_zero<unsigned>(schedule.inner.threads) *
                     (schedule.exchange == Exchange::kNone ? 1 : 2);
  double count = kSetUpInstructions + traits.thread_cost +
                 2.0 * traits.row_state * merges * schedule.rows_per_thread();
  for (const Sweep& sweep : traits.sweeps) {
    const double point =
        schedule.residence == Residence::kRegisters ? sweep.cost : sweep.recomputed_cost;
    const double shared = sweep.shared_cost * (1 - 1.0 / schedule.rows_per_thread());
    count += (point - shared) * static_cast<double>(Coverage(sweep, schedule).points());
  }
  // A butterfly for each vector.
  const Coverage longest(traits.longest(), schedule);
  count += 2.0 * traits.segment_reductions *
           static_cast<double>(longest.steps * schedule.rows_per_thread()) *
           (static_cast<int>(
                std::bit_width<uint64_t>(traits.group.segment / schedule.inner.vector | 1)) -
            1);
  for (const Access& access : traits.accesses)
    count += kRequestInstructions * Requests(access, schedule).count;
  for (const IndexDigit& digit : traits.digits)
    count += digit.instructions * TimesComputed(digit, schedule);
  return count;
}

// The time for which a block waits, in each tile of rows, with no loads in flight.
double StallPerTile(const RowTraits& traits, const RowSchedule& schedule) {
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
  const int rereads =
      schedule.residence == Residence::kStreamed ? std::popcount(traits.longest().passes) - 1 : 0;
  return kMemoryLatency + kCacheLatency * rereads + reduce * traits.reducing_passes;
}

// The points of a segment must lie in one vector, or in those of neighbouring threads.
bool HoldsSegments(const Group& group, const RowSchedule& schedule) {
  return std::ranges::all_of(group.stages, [&](const Stage& stage) {
    if (!stage.reduces_segments()) return true;
    const int vector = schedule.VectorFor(stage.length);
    const int64_t threads = std::max<int64_t>(group.segment / vector, 1);
    const int stride = schedule.rows_fastest ? schedule.rows.threads : 1;
    return std::has_single_bit<uint64_t>(group.segment) && stage.length.divisor() % vector == 0 &&
           threads <= schedule.inner.threads &&
           (stride == 1 || threads == 1 || threads * stride <= Gpu::kWarpSize);
  });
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
  }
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
  // Each warp leaves a partial result for each row that it holds.
  const int rows_per_warp =
      schedule.rows_fastest ? std::min(schedule.rows.threads, Gpu::kWarpSize) : 1;
  const int64_t partials =
      int64_t{schedule.threads() / Gpu::kWarpSize} * rows_per_warp * schedule.rows_per_thread();
  const int rounds = schedule.exchange == Exchange::kNone && schedule.rows_per_thread() == 1 &&
                             !traits.group.folds_rows()
                         ? 1
                         : 2;
  return per_thread * schedule.threads() + partials * traits.row_state * 4 * rounds;
}

std::optional<Estimate> EstimateCost(const RowTraits& traits, const RowSchedule& schedule,
                                     const Gpu& target) {
  const Group& group = traits.group;
  Estimate estimate{.registers = EstimateRegisters(traits, schedule),
                    .shared_bytes = EstimateSharedBytes(traits, schedule)};
  const int resident =
      target.ResidentBlocks(schedule.threads(), estimate.registers, estimate.shared_bytes);
  const int64_t room = int64_t{resident} * target.sm_count;
  if (resident < std::max(schedule.blocks_per_sm, 1) || !HoldsSegments(group, schedule) ||
      UnrolledTerms(traits, schedule) > kMostUnrolledTerms ||
      (schedule.exchange == Exchange::kCluster && schedule.inner.blocks > target.max_cluster) ||
      (IsCooperative(group, schedule) &&
       schedule.blocks() > int64_t{std::max(schedule.blocks_per_sm, 1)} * target.sm_count)) {
    return std::nullopt;
  }

  const auto tiles = static_cast<double>(DivideUp(Typical(group.rows), schedule.rows_per_block()) *
                                         schedule.inner.blocks);
  const auto concurrent = static_cast<double>(std::min(schedule.blocks(), room));
  const double busy_sms = std::min<double>(concurrent, target.sm_count);
  const double threads_per_sm = concurrent / busy_sms * schedule.threads();
  const double waves = std::ceil(tiles / concurrent);

  const Sweep& longest = traits.longest();
  const auto in_flight = static_cast<double>(std::max(longest.loaded_bytes, 2) *
                                             Coverage(longest, schedule).unrolled_points());
  const double bytes = EffectiveBytes(traits, schedule, target, 1 / waves);
  const double trips =
      bytes / (busy_sms * std::min(kMostBytesInFlightPerSm, threads_per_sm * in_flight));
  // The first trip to memory is among the stalls.
  const double memory =
      std::max({WithRamp(bytes / target.dram_bandwidth), (trips - 1) * kMemoryLatency,
                waves * (BatchesPerTile(traits, schedule) - 1) * kCacheLatency});
  // As the time of one SM, for all the threads.
  const double work =
      tiles * schedule.threads() *
      std::max(InstructionsPerThreadAndTile(traits, schedule) / target.sm_instruction_rate,
               L1BytesPerThreadAndTile(traits, schedule) / kL1Bandwidth);
  const double compute =
      std::max(work / (busy_sms * std::min(1.0, threads_per_sm / kThreadsToFillSm)),
               kBlockStart * static_cast<double>(schedule.blocks()));
  // The blocks of an SM stall at different times, unless a grid barrier lines them up.
  const double overlap =
      schedule.exchange == Exchange::kGrid ? 1 : std::ceil(concurrent / busy_sms);
  const double stalls = StallPerTile(traits, schedule) * std::max(1.0, waves / overlap / overlap);

  const double unhidden =
      kUnhidden + (std::popcount(longest.passes) > 1 ? kUnhiddenAlone / overlap / overlap : 0);

  estimate.throughput_microseconds =
      std::max(traits.bytes / target.dram_bandwidth, work / target.sm_count);
  estimate.microseconds = kLaunchMicroseconds + kCacheLatency + std::max(memory, compute) +
                          unhidden * std::min(memory, compute) + stalls +
                          (group.folds_rows() ? kGridExchange : 0);
  return estimate;
}

}  // namespace cinn_like::cuda
