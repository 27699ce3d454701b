#include <algorithm>
#include <bit>

#include "passes/analysis/row_traits.h"
#include "passes/cuda/ordered/ordered.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kUnroll = 4;
constexpr int kOrderedRegisters = 48;
// For a batch of loads that the next has to wait for.
constexpr double kTripMicroseconds = 0.4;

int ThreadsFor(int64_t count) {
  return static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(count), kThreads));
}

}  // namespace

RatedSchedule OrderedSchedule(const Group& group, const Gpu& target) {
  const int64_t lines = std::max<int64_t>(group.rows.hint(), 1);
  const int64_t steps = group.length.hint();
  const int64_t fill = int64_t{target.sm_count} * kThreads;
  RowSchedule schedule{.inner = {.unroll = kUnroll}, .rows_fastest = true};
  int64_t trips = DivideUp(steps, kUnroll);
  if (group.stages.size() > 1) {
    // Every thread reads all the indices, so there are no more than keep the GPU busy.
    schedule.rows.threads = ThreadsFor(lines);
    schedule.inner.threads = kThreads / schedule.rows.threads;
    const int64_t rows = group.pattern.elements / lines;
    schedule.inner.blocks = std::max<int64_t>(
        DivideUp(std::min(rows / kUnroll, 4 * fill / lines), schedule.inner.threads), 1);
  } else {
    const bool contiguous =
        StepAlong(group.terms[group.stages[0].value].position, Group::Inner(group.length)) == 1;
    if (contiguous || lines < fill / 4) schedule.inner.threads = ThreadsFor(trips);
    schedule.rows.threads = kThreads / schedule.inner.threads;
    schedule.rows_fastest = schedule.inner.threads == 1;
    trips = DivideUp(trips, schedule.inner.threads);
  }
  double bytes = 0;
  for (const Operand& input : group.inputs) bytes += 2.0 * static_cast<double>(input.bytes);
  const double memory = bytes / target.dram_bandwidth;
  return {
      schedule,
      {.microseconds = kLeastKernelMicroseconds +
                       std::max(WithRamp(memory), static_cast<double>(trips) * kTripMicroseconds),
       .throughput_microseconds = memory,
       .registers = kOrderedRegisters}};
}

}  // namespace cinn_like::cuda
