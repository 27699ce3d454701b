#include "passes/cpu/rows/row_sweep.h"

#include <algorithm>

#include "passes/cuda/rows/schedule.h"

namespace cinn_like::cpu {
namespace {

// A piece has accumulators of its own, so that no sum grows by many small steps.
constexpr int64_t kPointsInOneSum = 8192;
// Prefetches run at least this far ahead, and at least a row.
constexpr int64_t kPointsAhead = 512;

}  // namespace

RowSweep::RowSweep(const LaneGroup& group) : group_(group), b_(group.builder()) {
  const CpuSchedule& schedule = group.schedule();
  const int64_t points = schedule.points_per_task > 0
                             ? std::min(schedule.points_per_task, kPointsInOneSum)
                             : kPointsInOneSum;
  pieces_per_task_ = std::max<int64_t>(schedule.points_per_task / points, 1);
  for (const Stage& stage : group.group().stages)
    axes_.try_emplace(stage.length, b_, group.RunsOf(stage.length), points, schedule.unroll);
}

void RowSweep::Run(int pass, Expr length, Expr row, Expr first, Expr limit,
                   RowResults& results) const {
  const Spot here = Spot::At(group_.group().row(), row);
  std::vector<int> folds = group_.StagesIn(pass, length);
  std::erase_if(folds, [&](int i) {
    return group_.group().stages[i].kind == Stage::kStore || column_sums.contains(i);
  });
  const auto start_over = [&] {
    Carried states;
    for (int i : folds) AddStates(results[i].emplace(group_.NewAccumulator(i)), states);
    return states;
  };
  const auto walk = [&](Expr piece) {
    AxisOf(length).Walk(
        piece, start_over(),
        [&](const Spot& start) { group_.Hoist(pass, length, here, start, results); },
        [&](absl::Span<const Spot> spots) { Visit(pass, length, here, spots, results); });
  };

  group_.Hoist(pass, 1, here, {}, results);
  if (limit - first == 1) {
    walk(first);
  } else {
    std::vector<Accumulator> totals;
    totals.reserve(folds.size());
    std::vector<Accumulator*> folded;
    folded.reserve(folds.size());
    for (int i : folds) folded.push_back(&totals.emplace_back(group_.NewAccumulator(i)));
    const bool is_split = group_.schedule().points_per_task > 0;
    Fold(b_, "piece", first, limit, is_split ? pieces_per_task_ : limit, folded, [&](Expr piece) {
      walk(piece);
      for (size_t k = 0; k < folds.size(); ++k) totals[k].Merge(results[folds[k]].value().state);
    });
    for (size_t k = 0; k < folds.size(); ++k) results[folds[k]] = totals[k];
  }
  if (AxisOf(length).is_scalar()) return;
  for (int i : folds) ReduceAcrossLanes(b_, results[i].value());
}

void RowSweep::Visit(int pass, Expr length, const Spot& row, absl::Span<const Spot> spots,
                     RowResults& results) const {
  const Group& group = group_.group();
  std::vector<LanePoint> points;
  points.reserve(spots.size());
  const auto place_of = [&](const KeptTerm& value, size_t i) {
    if (value.store == nullptr) return Place{value.offset + spots[i].slot};
    return Place{points[i].Here(value.store->position), points[i].Mask()};
  };
  for (const Spot& spot : spots) {
    points.emplace_back(group_, row, spot, results);
    // Memory would be idle while the later passes work from the cache.
    if (group_.schedule().streams && group_.schedule().points_per_task == 0 && pass == 1)
      group_.Prefetch(
          length, Spot::At(group.row(), row.index + DivideUp(kPointsAhead, Typical(length))), spot);
  }
  std::vector<TermId> given;
  for (const KeptTerm& value : kept) {
    if (group.terms[value.term].length != length || value.pass >= pass) continue;
    given.push_back(value.term);
    for (size_t i = 0; i < points.size(); ++i) {
      const auto [index, mask] = place_of(value, i);
      points[i].SetLoaded(value.term, b_.Load(value.buffer, index, mask));
    }
  }
  group_.Interleave(pass, length, given, points);
  for (const KeptTerm& value : kept) {
    if (group.terms[value.term].length != length || value.pass != pass) continue;
    for (size_t i = 0; i < points.size(); ++i) {
      const auto [index, mask] = place_of(value, i);
      b_.Store(value.buffer, index, points[i].Value(value.term), mask);
    }
  }
  for (int number : group_.StagesIn(pass, length)) {
    const Stage& stage = group.stages[number];
    if (stage.kind == Stage::kStore) {
      for (LanePoint& point : points) point.Store(stage);
    } else if (const auto found = column_sums.find(number); found != column_sums.end()) {
      const auto& [table, first] = found->second;
      for (size_t i = 0; i < points.size(); ++i) {
        Accumulator sum = group_.NewAccumulator(number);
        sum.state = table.Get(first + spots[i].slot);
        sum.Add({points[i].ContributionTo(stage)});
        table.Put(first + spots[i].slot, sum.state);
      }
    } else {
      std::vector<Contribution> batch;
      batch.reserve(points.size());
      for (LanePoint& point : points) batch.push_back(point.ContributionTo(stage));
      results[number].value().Add(batch);
    }
  }
}

}  // namespace cinn_like::cpu
