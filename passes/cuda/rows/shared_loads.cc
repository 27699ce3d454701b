#include <algorithm>
#include <bit>

#include "passes/cuda/rows/lower.h"

namespace cinn_like::cuda {

using kir::Id;
using kir::Opcode;

// A loop over an open length ends with a whole trip.
int64_t KeptSteps(const RowSchedule& schedule, Expr length) {
  const int trip = length.is_constant() ? 1 : schedule.inner.unroll;
  return DivideUp(schedule.MostStepsFor(length), trip) * trip;
}

// Each thread keeps its own elements, in 16-byte pieces that lie beside its neighbours'.
void SharedLoads::LoadKept(TermId load, int pass, const Batch& batch, std::vector<Point>& points) {
  const Term& term = group_.terms[load];
  const auto per_step = static_cast<int64_t>(rows_.size()) * batch.vector;
  const int64_t piece = std::min<int64_t>(per_step, 16 / SizeOf(term.dtype));
  const bool first_time = std::countr_zero(term.passes) == pass;
  if (!kept_.contains(load)) {
    kept_[load] = b_.Allocate(kir::Buffer::kShared, term.dtype,
                              KeptSteps(schedule_, batch.length) * per_step * schedule_.threads());
  }
  for (size_t i = 0; first_time && i < points.size(); ++i) points[i].Loaded(load);
  for (size_t i = 0; i < points.size(); ++i) {
    const auto row = static_cast<int64_t>(i / batch.places.size());
    const auto place = static_cast<int64_t>(i % batch.places.size());
    const Expr own = (*batch.first_step + place / batch.vector) * per_step + row * batch.vector +
                     place % batch.vector;
    const Expr slot = (own / piece * schedule_.threads() + b_.thread()) * piece + own % piece;
    if (first_time) {
      b_.Store(kept_[load], slot, points[i].Loaded(load));
    } else {
      points[i].SetLoaded(load, b_.Load(kept_[load], slot));
    }
  }
}

// The block reads each square with its threads across the rows. A pitch one longer than the side
// puts a column's elements in different banks.
void SharedLoads::LoadTransposed(const std::vector<TermId>& loads, const Batch& batch,
                                 std::vector<Point>& points, RowResults& results) const {
  const int64_t side = schedule_.inner.threads;
  const auto steps = static_cast<int64_t>(batch.places.size());
  const auto slot = [&](int64_t step, Expr inner, Expr row) {
    return (step * side + inner) * (side + 1) + row;
  };
  // Point i is at this step, and this far down the square.
  const auto step_of = [&](size_t i) { return static_cast<int64_t>(i) % steps; };
  const auto depth_of = [&](size_t i) { return rows_[i / steps].index - tile_ * side; };

  std::vector<int> squares;
  for (TermId load : loads) {
    squares.push_back(
        b_.Allocate(kir::Buffer::kShared, group_.terms[load].dtype, steps * side * (side + 1)));
    std::vector<Id> values;
    const Expr row = tile_ * side + layout_.inner_thread;
    for (size_t i = 0; i < points.size(); ++i) {
      const Expr inner = points[i].On(Axis::kInner).index - layout_.inner_thread + depth_of(i);
      values.push_back(Point(context_, group_, {row, b_.Below(row, group_.rows)},
                             {inner, b_.Below(inner, batch.length)}, batch.length, &results)
                           .Loaded(load));
    }
    for (size_t i = 0; i < points.size(); ++i)
      b_.Store(squares.back(), slot(step_of(i), depth_of(i), layout_.inner_thread), values[i]);
  }
  b_.Do(Opcode::kBarrier);
  for (size_t k = 0; k < loads.size(); ++k) {
    for (size_t i = 0; i < points.size(); ++i) {
      points[i].SetLoaded(loads[k],
                          b_.Load(squares[k], slot(step_of(i), layout_.inner_thread, depth_of(i))));
    }
  }
  // The next trip of a loop writes the same squares.
  if (!batch.first_step.value_or(0).is_constant()) b_.Do(Opcode::kBarrier);
}

}  // namespace cinn_like::cuda
