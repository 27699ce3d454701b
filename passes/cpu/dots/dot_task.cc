#include "passes/cpu/dots/dot_task.h"

#include <numeric>

#include "passes/cpu/runs.h"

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

// The positions are simplified for an index that stays within its run before any lanes take its
// place, since those of a run's last vector do not.
void DotTask::ForPoints(const Stretch& across, Expr line, const Stretch& along, int unroll,
                        absl::FunctionRef<void(Expr, Id, Point&)> body) const {
  const int run = traits.RunAlong(along.axis);
  if (run == 0) {
    return ForVectors(along.count, [&](Expr first, Id mask) {
      Point point = At(across, line, along, first + b.lane(), mask);
      body(first, mask, point);
    });
  }
  const DotShape& shape = traits.dots.shape;
  const int lanes = b.lanes();
  const Runs runs(shape.ExtentOf(along.axis), run);
  Group group = traits.group;
  Substitution in_runs{{shape.IndexOf(along.axis), runs.index()}};
  for (Term& term : group.terms) term.position = in_runs(term.position);
  for (Stage& stage : group.stages) stage.position = in_runs(stage.position);

  while (run / lanes % unroll != 0) --unroll;
  Repeat("run", along.count / run, [&](Expr number) {
    const auto visit = [&](Expr first, Id mask) {
      Point point(context, group,
                  {{Axis::kBatch, shape.batch_index(), {batch}},
                   {across.axis, shape.IndexOf(across.axis), {across.first + line}},
                   {along.axis, runs.which, {along.first / run + number}},
                   {along.axis, runs.within, {first + b.lane()}}},
                  nullptr, mask);
      body(number * run + first, mask, point);
    };
    Repeat("vectors", run / lanes / unroll, [&](Expr trip) {
      for (int i = 0; i < unroll; ++i) visit((trip * unroll + i) * lanes, kir::kNone);
    });
    if (run % lanes != 0) visit(run - run % lanes, b.Below(b.lane(), run % lanes));
  });
}

int DotTask::Scratch(Expr elements) const {
  return b.Allocate(kir::Buffer::kScratch, traits.dots.sum_type(), elements);
}

namespace {

void SetSums(const DotTask& task, Expr row, Expr column, Id mask, TileResult result, Point& point) {
  const DotTraits& dots = task.traits.dots;
  for (int i = 0; i < dots.products.size(); ++i)
    point.SetResult(dots.products[i].stage, {result(i, row, column, mask)});
  // The sums already have it in them.
  if (dots.head_start)
    point.SetLoaded(dots.head_start->addend, task.b.Constant(dots.sum_type(), -0.0));
}

}  // namespace

Point AtResult(const DotTask& task, const Stretch& rows, Expr row, const Stretch& columns,
               Expr column, Id mask, TileResult result) {
  Point point = task.At(rows, row, columns, column, mask);
  SetSums(task, row, column, mask, result, point);
  return point;
}

void StoreTile(const DotTask& task, const Stretch& rows, const Stretch& columns,
               TileResult result) {
  const DotTraits& dots = task.traits.dots;
  if (!dots.stores_results) return;
  const bool along_n = dots.store_axis == Axis::kN;
  const Stretch& across = along_n ? rows : columns;
  task.Repeat("line", across.count, [&](Expr line) {
    task.ForPoints(across, line, along_n ? columns : rows, /*unroll=*/1,
                   [&](Expr first, Id mask, Point& point) {
                     const Expr lanes = first + task.b.lane();
                     SetSums(task, along_n ? line : lanes, along_n ? lanes : line, mask, result,
                             point);
                     point.StoreAll({Axis::kBatch, Axis::kM, Axis::kN});
                   });
  });
}

}  // namespace cinn_like::cpu
