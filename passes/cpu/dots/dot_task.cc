#include "passes/cpu/dots/dot_task.h"

#include <numeric>

namespace cinn_like {

using kir::Id;

Stretch DotTask::Cut(DotAxis axis, Expr number, int64_t length) const {
  const Expr extent = ExtentOf(profile.dots.shape, axis);
  if (ProvablyAtMost(extent, length)) return {axis, 0, extent, length};
  const Expr first = number * length;
  if (ProvablyDivisible(extent, length) && ProvablyLess(0, extent))
    return {axis, first, length, length};
  // Counting in units keeps what is known of the count's divisors.
  const int64_t unit = std::gcd(extent.divisor(), length);
  const Expr units = b.Bind("count", Min(extent - first, length) / unit, length / unit + 1);
  return {axis, first, units * unit, length};
}

AxisPoint DotTask::At(const Stretch& one, Expr along_one, const Stretch& other, Expr along_other,
                      Id mask) const {
  const DotShape& shape = profile.dots.shape;
  return AxisPoint(context, profile.dots.group,
                   {Existing(shape.batch_index(), batch),
                    Existing(IndexOf(shape, one.axis), one.first + along_one),
                    Existing(IndexOf(shape, other.axis), other.first + along_other)},
                   mask);
}

void DotTask::Repeat(absl::string_view name, Expr count, absl::FunctionRef<void(Expr)> body) const {
  if (count.range().max > 1) return b.For({name, 0, count}, {}, body);
  b.If(b.Below(0, count), [&] { body(0); });
}

void DotTask::ForVectors(Expr count, absl::FunctionRef<void(Expr, Id)> body) const {
  const int lanes = b.lanes();
  Repeat("vector", count / lanes, [&](Expr vector) { body(vector * lanes, kir::kNone); });
  b.If(b.Below(0, count % lanes),
       [&] { body(count / lanes * lanes, b.Below(b.lane(), count % lanes)); });
}

int DotTask::Scratch(Expr elements) const {
  return b.Allocate(kir::Buffer::kScratch, profile.dots.sum_type(), elements);
}

void StoreTile(const DotTask& task, const Stretch& rows, const Stretch& columns,
               absl::FunctionRef<Id(int, Expr, Expr, Id)> result) {
  const DotProfile& dots = task.profile.dots;
  const bool along_n = dots.store_axis == DotAxis::kN;
  task.Repeat("line", (along_n ? rows : columns).count, [&](Expr line) {
    task.ForVectors((along_n ? columns : rows).count, [&](Expr first, Id mask) {
      const Expr row = along_n ? line : first + task.b.lane();
      const Expr column = along_n ? first + task.b.lane() : line;
      AxisPoint point = task.At(rows, row, columns, column, mask);
      for (int i = 0; i < dots.products.size(); ++i)
        point.SetResult(dots.products[i].stage, result(i, row, column, mask));
      for (const Stage& stage : dots.group.stages) {
        if (stage.kind == Stage::kStore) point.Store(stage);
      }
    });
  });
}

}  // namespace cinn_like
