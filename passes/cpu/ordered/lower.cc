// Scans and scatters. Each task takes some lines, and goes through their steps in order.
#include "passes/cuda/ordered/lower.h"
#include "passes/cpu/lower_cpu.h"
#include "passes/group/ordered_group.h"
#include "passes/kernel/axis_point.h"

namespace cinn_like::cpu {
namespace {

using kir::Id;

// The elements of a scatter's operand that one task copies.
constexpr int64_t kCopiedElements = 32768;

class OrderedLowering {
 public:
  OrderedLowering(LoweringContext& context, const Group& group, const CpuSchedule& schedule)
      : context_(context),
        b_(context.builder),
        group_(group),
        axes_(context.graph, group.anchor),
        width_(schedule.lanes_across_rows ? b_.lanes() : 1),
        vectors_per_task_(DivideUp(schedule.rows_per_task, width_)),
        output_(context.buffers.at(group.anchor)),
        dtype_(ComputeType(context.graph[group.anchor].type.dtype)) {}

  void Scan(Combiner combiner) {
    const Stage& stage = group_.stages[0];
    // A float32 sum taken one step at a time would soon lose its small terms.
    const DType wide = combiner == Combiner::kSum && dtype_ == kF32 ? kF64 : dtype_;
    b_.Parallel("task", CeilDiv(Vectors(), vectors_per_task_), [&](Expr task) {
      ForLines(task, [&](Expr line) {
        Id total = b_.Constant(ScanIdentity(combiner, wide));
        b_.For({"step", 0, axes_.steps}, {&total}, [&](Expr step) {
          AxisPoint point = At(line, step);
          total = b_.Apply(StepOf(combiner), {total, b_.Convert(point.Value(stage.value), wide)});
          b_.Store(output_, point.Here(stage.position), total, point.Mask());
        });
      });
    });
  }

  void Scatter(std::optional<Combiner> combiner) {
    const int64_t rows = DivideUp(kCopiedElements, Typical(axes_.lines));
    b_.Parallel("copied", CeilDiv(axes_.outer, rows), [&](Expr task) {
      Repeat(b_, "row", task * rows, Min((task + 1) * rows, axes_.outer), {}, [&](Expr row) {
        Repeat(b_, "vector", 0, Vectors(), {}, [&](Expr vector) {
          OnLine(LineOf(vector), {axes_.outer_index(), axes_.outer, row}).Store(group_.stages[0]);
        });
      });
    });
    b_.Parallel("task", CeilDiv(Vectors(), vectors_per_task_), [&](Expr task) {
      Repeat(b_, "step", 0, axes_.steps, {}, [&](Expr step) { Update(combiner, task, step); });
    });
  }

 private:
  void Update(std::optional<Combiner> combiner, Expr task, Expr step) {
    const Id index = b_.Convert(At(0, step).Value(group_.stages[1].value), kU64);
    b_.If(b_.Apply(ScalarOp::kLess, {index, b_.Convert(b_.IndexValue(axes_.outer), kU64)}), [&] {
      const Expr row = b_.BindValue("target", index, axes_.outer);
      ForLines(task, [&](Expr line) {
        AxisPoint point = At(line, step);
        Id value = point.Value(group_.stages[2].value);
        const Expr position = row * axes_.lines + line;
        if (combiner)
          value = b_.Apply(StepOf(*combiner),
                           {b_.Convert(b_.Load(output_, position, point.Mask()), dtype_), value});
        b_.Store(output_, position, value, point.Mask());
      });
    });
  }

  Expr Vectors() const { return CeilDiv(axes_.lines, width_); }
  Expr LineOf(Expr vector) const { return width_ == 1 ? vector : vector * width_ + b_.lane(); }
  void ForLines(Expr task, absl::FunctionRef<void(Expr)> visit) const {
    Repeat(b_, "vector", task * vectors_per_task_, Min((task + 1) * vectors_per_task_, Vectors()),
           {}, [&](Expr vector) { visit(LineOf(vector)); });
  }

  AxisPoint At(Expr line, Expr step) const {
    return OnLine(line, {axes_.step_index(), axes_.steps, step});
  }
  AxisPoint OnLine(Expr line, OnAxis other) const {
    return {context_, group_, {{axes_.line_index(), axes_.lines, line}, other}};
  }

  LoweringContext& context_;
  kir::Builder& b_;
  const Group& group_;
  const OrderedAxes axes_;
  // The lines in a vector.
  const int width_;
  const int64_t vectors_per_task_;
  const int output_;
  const DType dtype_;
};

}  // namespace

void LowerInOrder(LoweringContext& context, const Group& group, const CpuSchedule& schedule) {
  OrderedLowering lowering(context, group, schedule);
  const Node& node = context.graph[group.anchor];
  if (const auto* scan = node.As<op::Scan>()) return lowering.Scan(scan->combiner);
  lowering.Scatter(node.As<op::Scatter>()->combiner);
}

}  // namespace cinn_like::cpu
