#include "passes/cpu/dots/dot_task.h"

#include <numeric>

namespace cinn_like::cpu {

using kir::Id;

Stretch DotTask::Cut(Axis axis, Expr number, int64_t length) const {
  const Expr extent = traits.dots.shape.ExtentOf(axis);
  if (ProvablyAtMost(extent, length)) return {axis, 0, extent, length};
  const Expr first = number * length;
  if (ProvablyDivisible(extent, length) && ProvablyLess(0, extent))
    return {axis, first, length, length};
  // Counting in units keeps what is known of the count's divisors.
  const int64_t unit = std::gcd(extent.divisor(), length);
  const Expr units = b.Bind("count", Min(extent - first, length) / unit, length / unit + 1);
  return {axis, first, units * unit, length};
}

Point DotTask::At(const Stretch& one, Expr along_one, const Stretch& other, Expr along_other,
                  Id mask) const {
  const DotShape& shape = traits.dots.shape;
  return {context,
          traits.dots.group,
          {{Axis::kBatch, shape.batch_index(), {batch}},
           {one.axis, shape.IndexOf(one.axis), {one.first + along_one}},
           {other.axis, shape.IndexOf(other.axis), {other.first + along_other}}},
          nullptr,
          mask};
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
  return b.Allocate(kir::Buffer::kScratch, traits.dots.sum_type(), elements);
}

Point AtResult(const DotTask& task, const Stretch& rows, Expr row, const Stretch& columns,
               Expr column, Id mask, TileResult result) {
  const DotTraits& dots = task.traits.dots;
  Point point = task.At(rows, row, columns, column, mask);
  for (int i = 0; i < dots.products.size(); ++i)
    point.SetResult(dots.products[i].stage, {result(i, row, column, mask)});
  // The sums already have it in them.
  if (dots.head_start)
    point.SetLoaded(dots.head_start->addend, task.b.Constant(dots.sum_type(), -0.0));
  return point;
}

void StoreTile(const DotTask& task, const Stretch& rows, const Stretch& columns,
               TileResult result) {
  const DotTraits& dots = task.traits.dots;
  if (!dots.stores_results) return;
  const bool along_n = dots.store_axis == Axis::kN;
  task.Repeat("line", (along_n ? rows : columns).count, [&](Expr line) {
    task.ForVectors((along_n ? columns : rows).count, [&](Expr first, Id mask) {
      const Expr row = along_n ? line : first + task.b.lane();
      const Expr column = along_n ? first + task.b.lane() : line;
      AtResult(task, rows, row, columns, column, mask, result)
          .StoreAll({Axis::kBatch, Axis::kM, Axis::kN});
    });
  });
}

}  // namespace cinn_like::cpu
