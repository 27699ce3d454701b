#include "passes/cpu/ordered/ordered.h"
#include "passes/cpu/rows/cost.h"
#include "passes/kernel/loops.h"

namespace cinn_like::cpu {
namespace {

using kir::Id;

// The elements of a scatter's operand that one task copies.
constexpr int64_t kCopiedElements = 32768;

class OrderedLowering {
 public:
  OrderedLowering(LoweringContext& context, const Group& group, const RowSchedule& schedule)
      : context_(context),
        b_(context.builder),
        group_(group),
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
        b_.For({"step", 0, group_.length}, {&total}, [&](Expr step) {
          Point point = At(line, step);
          total = b_.Apply(StepOf(combiner), {total, b_.Convert(point.Value(stage.value), wide)});
          b_.Store(output_, point.Here(stage.position), total, point.Mask());
        });
      });
    });
  }

  void Scatter(std::optional<Combiner> combiner) {
    const int64_t rows = DivideUp(kCopiedElements, Typical(group_.rows));
    b_.Parallel("copied", CeilDiv(height_, rows), [&](Expr task) {
      Repeat(b_, "row", task * rows, Min((task + 1) * rows, height_), {}, [&](Expr row) {
        Repeat(b_, "vector", 0, Vectors(), {},
               [&](Expr vector) { OnLine(LineOf(vector), row, height_).Store(group_.stages[0]); });
      });
    });
    b_.Parallel("task", CeilDiv(Vectors(), vectors_per_task_), [&](Expr task) {
      Repeat(b_, "step", 0, group_.length, {}, [&](Expr step) { Update(combiner, task, step); });
    });
  }

 private:
  void Update(std::optional<Combiner> combiner, Expr task, Expr step) {
    const Id index = b_.Convert(At(0, step).Value(group_.stages[1].value), kU64);
    b_.If(b_.Apply(ScalarOp::kLess, {index, b_.Convert(b_.IndexValue(height_), kU64)}), [&] {
      const Expr row = b_.BindValue("target", index, height_);
      ForLines(task, [&](Expr line) {
        Point point = At(line, step);
        Id value = point.Value(group_.stages[2].value);
        const Expr position = row * group_.rows + line;
        if (combiner)
          value = b_.Apply(StepOf(*combiner),
                           {b_.Convert(b_.Load(output_, position, point.Mask()), dtype_), value});
        b_.Store(output_, position, value, point.Mask());
      });
    });
  }

  Expr Vectors() const { return CeilDiv(group_.rows, width_); }
  Expr LineOf(Expr vector) const { return width_ == 1 ? vector : vector * width_ + b_.lane(); }
  void ForLines(Expr task, absl::FunctionRef<void(Expr)> visit) const {
    Repeat(b_, "vector", task * vectors_per_task_, Min((task + 1) * vectors_per_task_, Vectors()),
           {}, [&](Expr vector) { visit(LineOf(vector)); });
  }

  Point At(Expr line, Expr step) const { return OnLine(line, step, group_.length); }

  Point OnLine(Expr line, Expr index, Expr length) const {
    return {context_,
            group_,
            {line, b_.Below(line, group_.rows)},
            {index, b_.Below(index, length)},
            length};
  }

  LoweringContext& context_;
  kir::Builder& b_;
  const Group& group_;
  // The lines in a vector.
  const int width_;
  const int64_t vectors_per_task_;
  // Of a scatter's result.
  const Expr height_ = group_.stages[0].length;
  const int output_;
  const DType dtype_;
};

}  // namespace

void LowerOrdered(LoweringContext& context, const Group& group, const RowSchedule& schedule) {
  OrderedLowering lowering(context, group, schedule);
  const Node& node = context.graph[group.anchor];
  if (const auto* scan = node.As<op::Scan>()) return lowering.Scan(scan->combiner);
  lowering.Scatter(node.As<op::Scatter>()->combiner);
}

RatedSchedule OrderedSchedule(const Group& group, const Cpu& cpu) {
  const Stage& last = group.stages.back();
  const bool steps_are_adjacent = StepAlong(last.position, Group::Inner(group.length)) == 1;
  const bool across = !steps_are_adjacent && Typical(group.rows) >= cpu.lanes;
  const double instructions =
      4.0 * static_cast<double>(group.pattern.elements) / (across ? cpu.lanes : 1);
  const auto tasks = static_cast<int64_t>(instructions / kTaskInstructions) + 1;
  const int64_t lines =
      DivideUp(DivideUp(Typical(group.rows), tasks), kCacheLineBytes) * kCacheLineBytes;
  const RowSchedule schedule{
      .lanes_across_rows = across,
      .rows_per_task = steps_are_adjacent ? DivideUp(Typical(group.rows), tasks) : lines};
  return {schedule,
          EstimateWork(instructions, 2.0 * static_cast<double>(group.outputs[0].bytes),
                       static_cast<double>(DivideUp(Typical(group.rows), schedule.rows_per_task)))};
}

}  // namespace cinn_like::cpu
