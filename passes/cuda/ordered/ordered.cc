#include <algorithm>
#include <bit>
#include <vector>

#include "hlir/target.h"
#include "passes/analysis/row_traits.h"
#include "passes/cuda/ordered/ordered.h"
#include "passes/cuda/times.h"
#include "passes/kernel/point.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::kNone;
using kir::Opcode;

class OrderedLowering {
 public:
  OrderedLowering(LoweringContext& context, const Group& group, const RowSchedule& schedule,
                  Expr block)
      : context_(context),
        b_(context.builder),
        group_(group),
        split_(schedule.inner),
        line_(block / split_.blocks * schedule.rows.threads +
              (schedule.rows_fastest ? b_.thread() % schedule.rows.threads
                                     : b_.thread() / split_.threads)),
        along_(block % split_.blocks * split_.threads + (schedule.rows_fastest
                                                             ? b_.thread() / schedule.rows.threads
                                                             : b_.thread() % split_.threads)),
        output_(context.buffers.at(group.anchor)),
        dtype_(ComputeType(context.graph[group.anchor].type.dtype)) {}

  // The threads of a line take a stretch of it at a time, a few neighbouring elements each.
  void Scan(Combiner combiner) {
    const ScalarOp op = StepOf(combiner);
    const Stage& stage = group_.stages[0];
    const Id identity = b_.Constant(ScanIdentity(combiner, dtype_));
    const int stretch = split_.threads * split_.unroll;

    Id carry = identity;
    b_.For({"stretch", 0, CeilDiv(group_.length, stretch)}, {&carry}, [&](Expr trip) {
      std::vector<Point> points;
      std::vector<Id> running;
      Id total = identity;
      for (int i = 0; i < split_.unroll; ++i) {
        Point& point = points.emplace_back(At(trip * stretch + along_ * split_.unroll + i));
        running.push_back(
            total =
                b_.Apply(op, {total, b_.Select(point.Mask(), point.Value(stage.value), identity)}));
      }
      Id before = identity;
      for (int distance = 1; distance < std::min(split_.threads, Gpu::kWarpSize); distance *= 2) {
        const Id other = b_.Shuffle(total, distance);
        before =
            b_.Select(b_.Below(along_ / distance % 2, 1), before, b_.Apply(op, {other, before}));
        total = b_.Apply(op, {total, other});
      }
      Id start = carry;
      if (const int warps = split_.threads / Gpu::kWarpSize; warps > 1) {
        const Expr warp = b_.thread() / Gpu::kWarpSize;
        const int totals =
            b_.Allocate(kir::Buffer::kShared, dtype_, b_.kernel().threads / Gpu::kWarpSize);
        b_.Do(Opcode::kBarrier);
        b_.Store(totals, warp, total, b_.Below(b_.thread() % Gpu::kWarpSize, 1));
        b_.Do(Opcode::kBarrier);
        for (int i = 0; i < warps; ++i) {
          carry = b_.Apply(op, {carry, b_.Load(totals, warp / warps * warps + i)});
          start = b_.Select(b_.Below(i, warp % warps), carry, start);
        }
      } else {
        carry = b_.Apply(op, {carry, total});
      }
      start = b_.Apply(op, {start, before});
      for (int i = 0; i < split_.unroll; ++i)
        b_.Store(output_, points[i].Here(stage.position), b_.Apply(op, {start, running[i]}),
                 points[i].Mask());
    });
  }

  // Each element of the result belongs to one thread, which copies it and then applies its updates
  // in order. So there are no atomics, and repeated indices give the same bits on every run.
  void Scatter(std::optional<Combiner> combiner) {
    const int64_t owners = split_.blocks * split_.threads;
    const Stage& data = group_.stages[0];
    b_.For({"copied", 0, CeilDiv(data.length, owners)}, {},
           [&](Expr trip) { OnLine(trip * owners + along_, data.length).Store(data); });
    b_.For({"update", 0, CeilDiv(group_.length, split_.unroll)}, {}, [&](Expr trip) {
      std::vector<Point> points;
      for (int i = 0; i < split_.unroll; ++i)
        points.emplace_back(At(trip * split_.unroll + i)).Value(group_.stages[1].value);
      for (int i = 0; i < split_.unroll; ++i) {
        const Id index = b_.Convert(points[i].Value(group_.stages[1].value), kU64);
        const Id exists =
            b_.Apply(ScalarOp::kLess, {index, b_.Convert(b_.IndexValue(data.length), kU64)});
        const Expr row =
            b_.BindValue("target", b_.Select(exists, index, b_.Constant(kU64, 0)), data.length);
        const Id owned =
            b_.Both(b_.Below(row % owners, along_ + 1), b_.Below(along_, row % owners + 1));
        const Id applies = b_.Both(b_.Both(points[i].Mask(), exists), owned);
        Id value = At(trip * split_.unroll + i, applies).Value(group_.stages[2].value);
        const Expr position = row * group_.rows + line_;
        if (combiner)
          value = b_.Apply(StepOf(*combiner),
                           {b_.Convert(b_.Load(output_, position, applies), dtype_), value});
        b_.Store(output_, position, value, applies);
      }
    });
  }

 private:
  Point At(Expr step, Id live = kNone) const { return OnLine(step, group_.length, live); }

  Point OnLine(Expr index, Expr length, Id live = kNone) const {
    return {context_,
            group_,
            {line_, b_.Below(line_, group_.rows)},
            {index, b_.Below(index, length)},
            length,
            nullptr,
            live};
  }

  LoweringContext& context_;
  kir::Builder& b_;
  const Group& group_;
  const AxisSplit& split_;
  const Expr line_;
  // Which of the threads that share the line this is.
  const Expr along_;
  const int output_;
  const DType dtype_;
};

constexpr int kThreads = 256;
constexpr int kUnroll = 4;
constexpr int kOrderedRegisters = 48;
// For a batch of loads that the next has to wait for.
constexpr double kTripMicroseconds = 0.4;

int ThreadsFor(int64_t count) {
  return static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(count), kThreads));
}

}  // namespace

void LowerOrdered(LoweringContext& context, const Group& group, const RowSchedule& schedule,
                  Expr block) {
  OrderedLowering lowering(context, group, schedule, block);
  const Node& node = context.graph[group.anchor];
  if (const auto* scan = node.As<op::Scan>()) return lowering.Scan(scan->combiner);
  lowering.Scatter(node.As<op::Scatter>()->combiner);
}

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
