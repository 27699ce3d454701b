#include "passes/schedule/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace cinn_like {
namespace {

// In microseconds.
constexpr double kMemoryLatency = 0.6;
constexpr double kCacheLatency = 0.2;
constexpr double kWarpReduce = 0.05;
constexpr double kBlockReduce = 0.15;
constexpr double kClusterExchange = 0.4;
constexpr double kGridExchange = 2.0;

constexpr double kMostBytesInFlightPerSm = 32 * 1024;
constexpr double kCacheSpeedup = 2.5;
// DRAM is read 64 bytes at a time.
constexpr double kBurstBytes = 64;
// The share of the shorter of memory and compute time that the longer fails to hide.
constexpr double kUnhidden = 0.05;
// An SM issues at its full rate with this many threads.
constexpr double kThreadsToFillSm = 256;
constexpr int kAddressRegisters = 24;
// Scalar instructions in one kernel, beyond which compiling takes seconds.
constexpr int64_t kMostUnrolledTerms = 8192;

// The steps along the longest inner axis that are unrolled together.
int64_t UnrolledSteps(const Group& group, const Schedule& schedule) {
  const int64_t steps = schedule.StepsFor(group.length);
  return schedule.residence == Residence::kRegisters
             ? steps
             : std::min<int64_t>(steps, schedule.inner.unroll);
}

int64_t UnrolledPoints(const Group& group, const Schedule& schedule) {
  return UnrolledSteps(group, schedule) * schedule.VectorFor(group.length) *
         schedule.rows_per_thread();
}

// The share of each burst that a warp's request uses.
double Coalescing(const Access& access, const Schedule& schedule) {
  const AxisSplit& fast = schedule.rows_fastest ? schedule.rows : schedule.inner;
  const AxisSplit& slow = schedule.rows_fastest ? schedule.inner : schedule.rows;
  const auto fast_step =
      static_cast<double>(std::abs(schedule.rows_fastest ? access.row_step : access.inner_step));
  const auto slow_step =
      static_cast<double>(std::abs(schedule.rows_fastest ? access.inner_step : access.row_step));
  const int fast_lanes = std::min(fast.threads, Target::kWarpSize);
  const double fast_run = fast_lanes * fast.vector;
  const double slow_run = std::min(Target::kWarpSize / fast_lanes, slow.threads) * slow.vector;
  // The elements of the request that lie together.
  double run = 1;
  if (fast_step == 1) run = slow_step <= fast_run ? fast_run * slow_run : fast_run;
  if (fast_step != 1 && slow_step == 1) run = slow_run;
  // A short stride still uses its share of each burst.
  const double step = fast_run > 1 ? fast_step : slow_step;
  const double strided = step > 1 ? 1 / step : 0;
  return std::min(1.0, std::max(run * access.element_bytes / kBurstBytes, strided));
}

// Traffic as bytes at full DRAM speed.
double EffectiveBytes(const Profile& profile, const Schedule& schedule, const Target& target,
                      double concurrent_share) {
  double bytes = 0;
  for (const Access& access : profile.accesses) {
    // Neighbouring blocks find the rest of a small operand's bursts in cache.
    const bool small = access.bytes * 32 < profile.bytes;
    bytes += small ? access.bytes : access.bytes / Coalescing(access, schedule);
  }
  const Group& group = profile.group;
  double again = 0;
  const std::vector<Operand> traffic = InputTraffic(group, schedule.residence);
  for (size_t i = 0; i < traffic.size(); ++i)
    again += static_cast<double>(traffic[i].bytes - group.inputs[i].bytes);
  const bool cached = profile.bytes * concurrent_share * 2 < static_cast<double>(target.l2_bytes);
  const double partials =
      8.0 * profile.column_state * static_cast<double>(group.length * schedule.rows.blocks);
  return bytes + (cached ? again / kCacheSpeedup : again) + partials;
}

double InstructionsPerThreadAndTile(const Profile& profile, const Schedule& schedule) {
  const Group& group = profile.group;
  const auto steps = static_cast<double>(schedule.StepsFor(group.length));
  const double point = schedule.residence == Residence::kRegisters ? profile.point_cost
                                                                   : profile.recomputed_point_cost;
  const double shuffles =
      2.0 * profile.row_state * std::countr_zero<unsigned>(schedule.inner.threads);
  double addressing = 0;
  for (const Access& access : profile.accesses) addressing += 2.0 * (access.loads + access.stores);
  return 8 + profile.thread_cost + addressing * steps * schedule.rows.unroll +
         schedule.rows_per_thread() *
             (profile.row_cost + shuffles + point * steps * schedule.VectorFor(group.length));
}

// The time for which a block waits, in each tile of rows, with no loads in flight.
double StallPerTile(const Profile& profile, const Schedule& schedule) {
  const int64_t warp_span =
      int64_t{schedule.inner.threads} * (schedule.rows_fastest ? schedule.rows.threads : 1);
  double reduce = warp_span > Target::kWarpSize ? kBlockReduce : kWarpReduce;
  if (schedule.exchange != Exchange::kNone) {
    reduce += schedule.exchange == Exchange::kCluster ? kClusterExchange : kGridExchange;
  }
  return kMemoryLatency + reduce * profile.reducing_passes;
}

}  // namespace

int EstimateRegisters(const Profile& profile, const Schedule& schedule) {
  const int64_t points = UnrolledPoints(profile.group, schedule);
  const int64_t live =
      schedule.residence == Residence::kRegisters ? profile.live_registers * points : 0;
  const int64_t in_flight = std::min<int64_t>(profile.loaded_bytes * points / 4, 32);
  const int64_t state =
      int64_t{profile.row_state} * schedule.rows_per_thread() + profile.column_state * points;
  return static_cast<int>(
      std::min<int64_t>(kAddressRegisters + std::max(live, in_flight) + state, 1 << 20));
}

int64_t EstimateSharedBytes(const Profile& profile, const Schedule& schedule) {
  const Group& group = profile.group;
  const int64_t points = schedule.StepsFor(group.length) * schedule.VectorFor(group.length) *
                         schedule.rows_per_thread();
  const int64_t kept = schedule.residence == Residence::kShared ? points * profile.kept_bytes : 0;
  // Each warp leaves a partial result for each row that it holds.
  const int rows_per_warp =
      schedule.rows_fastest ? std::min(schedule.rows.threads, Target::kWarpSize) : 1;
  const int64_t partials =
      int64_t{schedule.threads() / Target::kWarpSize} * rows_per_warp * schedule.rows_per_thread();
  const int rounds = schedule.exchange == Exchange::kNone ? 1 : 2;
  const int64_t across_rows = schedule.rows.threads > 1 ? profile.column_state * points * 4 : 0;
  return (kept + across_rows) * schedule.threads() + partials * profile.row_state * 4 * rounds;
}

std::optional<Estimate> EstimateCost(const Profile& profile, const Schedule& schedule,
                                     const Target& target) {
  const Group& group = profile.group;
  Estimate estimate{.registers = EstimateRegisters(profile, schedule),
                    .shared_bytes = EstimateSharedBytes(profile, schedule)};
  const int resident =
      target.ResidentBlocks(schedule.threads(), estimate.registers, estimate.shared_bytes);
  const int64_t room = int64_t{resident} * target.sm_count;
  if (resident < std::max(schedule.blocks_per_sm, 1) ||
      UnrolledPoints(group, schedule) * static_cast<int64_t>(group.terms.size()) >
          kMostUnrolledTerms ||
      (schedule.exchange == Exchange::kCluster && schedule.inner.blocks > target.max_cluster) ||
      (IsCooperative(group, schedule) && schedule.blocks() > room)) {
    return std::nullopt;
  }

  const auto tiles =
      static_cast<double>(DivideUp(group.rows, schedule.rows_per_block()) * schedule.inner.blocks);
  const auto concurrent = static_cast<double>(std::min(schedule.blocks(), room));
  const double busy_sms = std::min<double>(concurrent, target.sm_count);
  const double threads_per_sm = concurrent / busy_sms * schedule.threads();
  const double waves = std::ceil(tiles / concurrent);

  const auto in_flight =
      static_cast<double>(std::max(profile.loaded_bytes, 4) * UnrolledPoints(group, schedule));
  const double bandwidth = std::min(
      target.dram_bandwidth,
      busy_sms * std::min(kMostBytesInFlightPerSm, threads_per_sm * in_flight) / kMemoryLatency);
  const auto batches = static_cast<double>(
      DivideUp(schedule.StepsFor(group.length), UnrolledSteps(group, schedule)));
  const double memory = std::max(EffectiveBytes(profile, schedule, target, 1 / waves) / bandwidth,
                                 waves * (batches - 1) * group.passes * kCacheLatency);
  const double compute =
      InstructionsPerThreadAndTile(profile, schedule) * tiles * schedule.threads() /
      (busy_sms * target.sm_instruction_rate * std::min(1.0, threads_per_sm / kThreadsToFillSm));
  // The blocks of an SM stall at different times, unless a grid barrier lines them up.
  const double overlap =
      schedule.exchange == Exchange::kGrid ? 1 : std::ceil(concurrent / busy_sms);
  const double stalls = StallPerTile(profile, schedule) * std::max(1.0, waves / overlap / overlap);

  estimate.microseconds = kLaunchMicroseconds + std::max(memory, compute) +
                          kUnhidden * std::min(memory, compute) + stalls +
                          (group.Has(Stage::kCrossRow) ? kGridExchange : 0);
  return estimate;
}

}  // namespace cinn_like
