#include "passes/cpu/dots/reduce_columns.h"

#include <algorithm>

#include "passes/cpu/lanes.h"

namespace cinn_like::cpu {
namespace {

using kir::Id;

// The vectors that are folded together. A softmax takes one more exponential for each such batch.
constexpr int kBatchVectors = 4;

Stretch FirstColumn() { return {Axis::kN, 0, 1, 1}; }

void GiveResults(const std::vector<int>& stages, const std::vector<Accumulator>& states,
                 Point& point) {
  for (size_t i = 0; i < states.size(); ++i) point.SetResult(stages[i], states[i].Results());
}

}  // namespace

ColumnReduction::ColumnReduction(LoweringContext& context, const OperandTraits& traits,
                                 const Tiling& tiling)
    : context_(context),
      b_(context.builder),
      traits_(traits),
      dots_(traits.dots),
      tiling_(tiling),
      parts_(dots_.needs_whole_rows ? 1 : CeilDiv(dots_.shape.n, tiling.n)) {
  if (parts_ == 1 && dots_.matrix_reductions.empty()) return;
  for (const Accumulator& like : Start(dots_.reductions))
    tables_.emplace_back(b_, kir::Buffer::kWorkspace, like,
                         dots_.shape.batch * parts_ * (dots_.shape.m + b_.lanes()));
}

void ColumnReduction::AddTile(const DotTask& task, const Stretch& rows, const Stretch& columns,
                              TileResult result) const {
  if (dots_.reductions.empty()) return;
  task.Repeat("line", rows.count, [&](Expr row) {
    // Those that are done.
    std::vector<int> stages;
    std::vector<Accumulator> states;
    const auto at = [&](Expr column, Id mask) {
      Point point = AtResult(task, rows, row, columns, column, mask, result);
      GiveResults(stages, states, point);
      return point;
    };
    for (const std::vector<int>& pass : dots_.ReductionsByPass()) {
      std::ranges::copy(Reduce(pass, columns.count, kBatchVectors, at), std::back_inserter(states));
      std::ranges::copy(pass, std::back_inserter(stages));
    }
    if (dots_.needs_whole_rows && dots_.stores_results) {
      task.ForVectors(columns.count, [&](Expr first, Id mask) {
        at(first + b_.lane(), mask).StoreAll({Axis::kBatch, Axis::kM, Axis::kN});
      });
    }
    if (tables_.empty()) return at(0, kir::kNone).StoreAll({Axis::kBatch, Axis::kM});
    for (size_t i = 0; i < stages.size(); ++i) {
      tables_[std::ranges::find(dots_.reductions, stages[i]) - dots_.reductions.begin()].Put(
          SlotOf(task, columns.first / tiling_.n, rows.first + row), states[i].state);
    }
  });
}

void ColumnReduction::Finish() const {
  if (tables_.empty()) return;
  const DotShape& shape = dots_.shape;
  const std::vector<int>& stages = dots_.matrix_reductions;
  const Expr down = stages.empty() ? CeilDiv(shape.m, tiling_.m) : 1;
  b_.Parallel("band", shape.batch * down, [&](Expr number) {
    const DotTask task{context_, b_, traits_, tiling_,
                       b_.Bind("matrix", number / Max(down, 1), Max(shape.batch, 1))};
    const Stretch rows =
        stages.empty()
            ? task.Cut(Axis::kM, b_.Bind("rows", number % Max(down, 1), Max(down, 1)), tiling_.m)
            : Stretch{Axis::kM, 0, shape.m, shape.m.range().max};
    const std::vector<Accumulator> states = Reduce(stages, rows.count, 1, [&](Expr row, Id mask) {
      Point point = Merged(task, rows, row, mask);
      point.StoreAll({Axis::kBatch, Axis::kM});
      return point;
    });
    Point point = task.At(rows, 0, FirstColumn(), 0, kir::kNone);
    GiveResults(stages, states, point);
    point.StoreAll({Axis::kBatch});
  });
}

std::vector<Accumulator> ColumnReduction::Start(const std::vector<int>& stages) const {
  std::vector<Accumulator> states;
  for (int number : stages) {
    const Stage& stage = dots_.group.stages[number];
    states.emplace_back(b_, stage.combiner, dots_.group.terms[stage.value].dtype);
  }
  return states;
}

std::vector<Accumulator> ColumnReduction::Reduce(const std::vector<int>& stages, Expr count,
                                                 int batch,
                                                 absl::FunctionRef<Point(Expr, Id)> at) const {
  std::vector<Accumulator> states = Start(stages);
  std::vector<Accumulator*> all;
  Carried carried;
  for (Accumulator& state : states) AddStates(*all.emplace_back(&state), carried);
  const auto add = [&](Expr first, int vectors, bool masked) {
    std::vector<std::vector<Contribution>> batches(states.size());
    for (int vector = 0; vector < vectors; ++vector) {
      const Expr index = (first + vector) * b_.lanes() + b_.lane();
      Point point = at(index, masked ? b_.Below(index, count) : kir::kNone);
      for (size_t i = 0; i < states.size(); ++i)
        batches[i].push_back(point.ContributionTo(dots_.group.stages[stages[i]]));
    }
    for (size_t i = 0; i < states.size(); ++i) states[i].Add(batches[i]);
  };
  const Expr trips = count / (batch * b_.lanes());
  Fold(b_, "trip", 0, trips, trips, all,
       [&](Expr trip) { add(trip * batch, batch, /*masked=*/false); });
  Repeat(b_, "vector", trips * batch, CeilDiv(count, b_.lanes()), carried,
         [&](Expr vector) { add(vector, 1, /*masked=*/true); });
  for (Accumulator& state : states) ReduceAcrossLanes(b_, state);
  return states;
}

Point ColumnReduction::Merged(const DotTask& task, const Stretch& rows, Expr row, Id mask) const {
  std::vector<Accumulator> states = Start(dots_.reductions);
  for (size_t i = 0; i < states.size(); ++i)
    states[i] = tables_[i].Merged(states[i], SlotOf(task, 0, rows.first + row),
                                  dots_.shape.m + b_.lanes(), parts_);
  Point point = task.At(rows, row, FirstColumn(), 0, mask);
  GiveResults(dots_.reductions, states, point);
  return point;
}

// A part has room for the spare lanes of its last vector.
Expr ColumnReduction::SlotOf(const DotTask& task, Expr part, Expr row) const {
  return (task.batch * parts_ + part) * (dots_.shape.m + b_.lanes()) + row;
}

}  // namespace cinn_like::cpu
