#include "passes/cuda/ordered/lower.h"

#include <algorithm>
#include <vector>

#include "hlir/target.h"
#include "passes/group/ordered_group.h"
#include "passes/kernel/axis_point.h"

namespace cinn_like {
namespace {

using kir::Id;
using kir::kNone;
using kir::Opcode;

class OrderedLowering {
 public:
  OrderedLowering(LoweringContext& context, const Group& group, const Schedule& schedule,
                  Expr block)
      : context_(context),
        b_(context.builder),
        group_(group),
        split_(schedule.inner),
        axes_(context.graph, group.anchor),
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
    b_.For({"stretch", 0, CeilDiv(axes_.steps, stretch)}, {&carry}, [&](Expr trip) {
      std::vector<AxisPoint> points;
      std::vector<Id> running;
      Id total = identity;
      for (int i = 0; i < split_.unroll; ++i) {
        AxisPoint& point = points.emplace_back(At(trip * stretch + along_ * split_.unroll + i));
        running.push_back(
            total =
                b_.Apply(op, {total, b_.Select(point.Mask(), point.Value(stage.value), identity)}));
      }
      Id before = identity;
      for (int distance = 1; distance < std::min(split_.threads, Target::kWarpSize);
           distance *= 2) {
        const Id other = b_.Emit({.opcode = Opcode::kShuffle,
                                  .dtype = dtype_,
                                  .operands = {total},
                                  .immediate = distance});
        before =
            b_.Select(b_.Below(along_ / distance % 2, 1), before, b_.Apply(op, {other, before}));
        total = b_.Apply(op, {total, other});
      }
      Id start = carry;
      if (const int warps = split_.threads / Target::kWarpSize; warps > 1) {
        const Expr warp = b_.thread() / Target::kWarpSize;
        const int totals =
            b_.Allocate(kir::Buffer::kShared, dtype_, b_.kernel().threads / Target::kWarpSize);
        b_.Do(Opcode::kBarrier);
        b_.Store(totals, warp, total, b_.Below(b_.thread() % Target::kWarpSize, 1));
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
    b_.For({"copied", 0, CeilDiv(axes_.outer, owners)}, {}, [&](Expr trip) {
      OnLine({axes_.outer_index(), axes_.outer, trip * owners + along_}).Store(data);
    });
    b_.For({"update", 0, CeilDiv(axes_.steps, split_.unroll)}, {}, [&](Expr trip) {
      std::vector<AxisPoint> points;
      for (int i = 0; i < split_.unroll; ++i)
        points.emplace_back(At(trip * split_.unroll + i)).Value(group_.stages[1].value);
      for (int i = 0; i < split_.unroll; ++i) {
        const Id index = b_.Convert(points[i].Value(group_.stages[1].value), kU64);
        const Id exists =
            b_.Apply(ScalarOp::kLess, {index, b_.Convert(b_.IndexValue(axes_.outer), kU64)});
        const Expr row =
            b_.BindValue("target", b_.Select(exists, index, b_.Constant(kU64, 0)), axes_.outer);
        const Id owned =
            b_.Both(b_.Below(row % owners, along_ + 1), b_.Below(along_, row % owners + 1));
        const Id applies = b_.Both(b_.Both(points[i].Mask(), exists), owned);
        Id value = At(trip * split_.unroll + i, applies).Value(group_.stages[2].value);
        const Expr position = row * axes_.lines + line_;
        if (combiner)
          value = b_.Apply(StepOf(*combiner),
                           {b_.Convert(b_.Load(output_, position, applies), dtype_), value});
        b_.Store(output_, position, value, applies);
      }
    });
  }

 private:
  AxisPoint At(Expr step, Id live = kNone) const {
    return OnLine({axes_.step_index(), axes_.steps, step}, live);
  }
  AxisPoint OnLine(OnAxis other, Id live = kNone) const {
    return {context_, group_, {{axes_.line_index(), axes_.lines, line_}, other}, live};
  }

  LoweringContext& context_;
  kir::Builder& b_;
  const Group& group_;
  const AxisSplit& split_;
  const OrderedAxes axes_;
  const Expr line_;
  // Which of the threads that share the line this is.
  const Expr along_;
  const int output_;
  const DType dtype_;
};

}  // namespace

Scalar ScanIdentity(Combiner combiner, DType dtype) {
  if (combiner == Combiner::kMax) return Scalar::Lowest(dtype);
  if (combiner == Combiner::kMin) return Scalar::Highest(dtype);
  return Scalar::FromDouble(dtype, combiner == Combiner::kSum ? -0.0 : 1);
}

Expr OrderedBlocks(const Graph& graph, const Group& group, const Schedule& schedule) {
  return CeilDiv(OrderedAxes(graph, group.anchor).lines, schedule.rows.threads) *
         schedule.inner.blocks;
}

void LowerOrdered(LoweringContext& context, const Group& group, const Schedule& schedule,
                  Expr block) {
  OrderedLowering lowering(context, group, schedule, block);
  const Node& node = context.graph[group.anchor];
  if (const auto* scan = node.As<op::Scan>()) return lowering.Scan(scan->combiner);
  lowering.Scatter(node.As<op::Scatter>()->combiner);
}

}  // namespace cinn_like
