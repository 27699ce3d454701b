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

namespace {

// The part of a stretch that lies in one run.
struct Part {
  // In the stretch.
  Expr offset;
  Expr count;
  // Its run, and its first place in that.
  Expr which;
  Expr start;
};

// One axis of a tile.
class AxisInRuns {
 public:
  AxisInRuns(const DotTask& task, const Stretch& stretch, absl::string_view name)
      : task_(task), stretch_(stretch), runs_(extent(), is_cut() ? stretch.run : extent(), name) {}

  bool is_cut() const { return stretch_.run != 0; }
  // The tiling's steps and widths are made of such runs.
  bool has_whole_runs() const {
    const int unit = task_.traits.RunAlong(stretch_.axis);
    return is_cut() && unit != 0 && ProvablyDivisible(unit, stretch_.run);
  }

  // The positions are simplified for an index that stays within its run before any lanes take its
  // place, since those of a run's last vector do not.
  void Rewrite(Group& group) const {
    if (!is_cut()) return;
    Substitution in_runs{{symbol(), runs_.index()}};
    for (Term& term : group.terms) term.position = in_runs(term.position);
    for (Stage& stage : group.stages) stage.position = in_runs(stage.position);
  }

  void ForParts(absl::FunctionRef<void(const Part&)> body) const {
    const Expr first = stretch_.first, count = stretch_.count, length = stretch_.run;
    if (!is_cut()) return body({0, count, 0, first});
    if (has_whole_runs()) {
      return task_.Repeat("run", count / length, [&](Expr number) {
        body({number * length, length, first / length + number, 0});
      });
    }
    kir::Builder& b = task_.b;
    b.For({"run", first / length, CeilDiv(first + count, length)}, {}, [&](Expr which) {
      const Expr before = which * length - first;
      const Expr offset = b.Bind("offset", Max(before, 0), stretch_.most);
      const int64_t longest = std::min(stretch_.most, length.range().max);
      const Expr own = b.Bind("count", Min(before + length, count) - offset, longest + 1);
      body({offset, own, which, b.Bind("start", offset - before, length)});
    });
  }

  void AddPlace(const Part& part, Expr offset, std::vector<OnAxis>& places) const {
    if (is_cut()) places.push_back({stretch_.axis, runs_.which, {part.which}});
    places.push_back({stretch_.axis, is_cut() ? runs_.within : symbol(), {part.start + offset}});
  }

 private:
  Expr extent() const { return task_.traits.dots.shape.ExtentOf(stretch_.axis); }
  Expr symbol() const { return task_.traits.dots.shape.IndexOf(stretch_.axis); }

  const DotTask& task_;
  const Stretch& stretch_;
  const Runs runs_;
};

// The point at an offset into a part of a line, which exists where a mask holds.
using PointInPart = absl::FunctionRef<Point(Expr, Id)>;

// Gives `body` each part of each line, with the line.
void ForPartsOfLines(const DotTask& task, const Stretch& across, const Stretch& along,
                     absl::FunctionRef<void(Expr, const Part&, PointInPart)> body) {
  const AxisInRuns lines(task, across, "across_"), parts(task, along, "along_");
  Group group = task.traits.group;
  lines.Rewrite(group);
  parts.Rewrite(group);
  lines.ForParts([&](const Part& of_lines) {
    const auto visit = [&](Expr line, const Part& part) {
      body(of_lines.offset + line, part, [&](Expr offset, Id mask) {
        std::vector<OnAxis> places = {
            {Axis::kBatch, task.traits.dots.shape.batch_index(), {task.batch}}};
        lines.AddPlace(of_lines, line, places);
        parts.AddPlace(part, offset, places);
        return Point(task.context, group, places, nullptr, mask);
      });
    };
    // The loop that needs the fewest divisions is the inner one.
    if (lines.is_cut() || !parts.has_whole_runs()) {
      return parts.ForParts([&](const Part& part) {
        task.Repeat("line", of_lines.count, [&](Expr line) { visit(line, part); });
      });
    }
    task.Repeat("line", of_lines.count,
                [&](Expr line) { parts.ForParts([&](const Part& part) { visit(line, part); }); });
  });
}

}  // namespace

void DotTask::ForPoints(const Stretch& across, const Stretch& along, int unroll,
                        absl::FunctionRef<void(Expr, Expr, Id, Point&)> body) const {
  const int lanes = b.lanes();
  ForPartsOfLines(*this, across, along, [&](Expr line, const Part& part, PointInPart at) {
    const auto visit = [&](Expr first, Id mask) {
      Point point = at(first + b.lane(), mask);
      body(line, part.offset + first, mask, point);
    };
    if (along.run == 0 || !part.count.is_constant()) return ForVectors(part.count, visit);
    const int64_t run = part.count.value();
    while (run / lanes % unroll != 0) --unroll;
    Repeat("vectors", run / lanes / unroll, [&](Expr trip) {
      for (int i = 0; i < unroll; ++i) visit((trip * unroll + i) * lanes, kir::kNone);
    });
    if (run % lanes != 0) visit(run - run % lanes, b.Below(b.lane(), run % lanes));
  });
}

void DotTask::ForRuns(const Stretch& across, const Stretch& along,
                      absl::FunctionRef<void(Expr, Expr, Point&)> body) const {
  ForPartsOfLines(*this, across, along, [&](Expr line, const Part& part, PointInPart at) {
    Point point = at(0, kir::kNone);
    body(line, part.offset, point);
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
  const Stretch m = rows.InRuns(task.traits.stored_row_run);
  const Stretch n = columns.InRuns(along_n ? task.traits.stored_column_run : 0);
  task.ForPoints(along_n ? m : n, along_n ? n : m,
                 /*unroll=*/1, [&](Expr line, Expr first, Id mask, Point& point) {
                   const Expr lanes = first + task.b.lane();
                   SetSums(task, along_n ? line : lanes, along_n ? lanes : line, mask, result,
                           point);
                   point.StoreAll({Axis::kBatch, Axis::kM, Axis::kN});
                 });
}

}  // namespace cinn_like::cpu
