#include "passes/cpu/rows/row_sweep.h"

#include <algorithm>

#include "passes/cpu/rows/cost.h"

namespace cinn_like::cpu {
namespace {

// Prefetches run at least this far ahead, and at least a row.
constexpr int64_t kPointsAhead = 512;
// A sum prefetches only if its inputs are larger.
constexpr int64_t kFewestPrefetchedBytes = int64_t{256} << 10;

}  // namespace

RowSweep::RowSweep(const LaneGroup& group) : group_(group), b_(group.builder()) {
  const RowSchedule& schedule = group.schedule();
  const int64_t points = schedule.points_per_piece();
  pieces_per_task_ = std::max<int64_t>(schedule.points_per_task / points, 1);
  for (const Stage& stage : group.group().stages)
    axes_.try_emplace(stage.length, b_, group.RunsOf(stage.length), points, schedule.unroll);
}

void RowSweep::Run(int pass, Expr length, Expr row, Expr first, Expr limit,
                   RowResults& results) const {
  const LanePlace here = LanePlace::At(group_.group().row(), row);
  std::vector<int> folds = group_.StagesIn(pass, length);
  std::erase_if(folds, [&](int i) {
    return group_.group().stages[i].kind != Stage::kReduce || column_sums.contains(i);
  });
  Carried carries;
  for (int i : group_.ScansIn(pass, length))
    AddStates(results[i].emplace(group_.NewCarry(i)), carries);
  const auto start_over = [&] {
    Carried states = carries;
    for (int i : folds) AddStates(results[i].emplace(group_.NewAccumulator(i)), states);
    return states;
  };
  const auto walk = [&](Expr piece) {
    AxisOf(length).Walk(
        piece, start_over(),
        [&](const LanePlace& start) { StartRun(pass, length, here, start, results); },
        [&](absl::Span<const LanePlace> places) { Visit(pass, length, here, places, results); });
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
    Fold(
        b_, "piece", first, limit, is_split ? pieces_per_task_ : limit, folded,
        [&](Expr piece) {
          walk(piece);
          for (size_t k = 0; k < folds.size(); ++k)
            totals[k].Merge(results[folds[k]].value().state);
        },
        carries);
    for (size_t k = 0; k < folds.size(); ++k) results[folds[k]] = totals[k];
  }
  if (AxisOf(length).is_scalar()) return;
  for (int i : folds) {
    if (!group_.group().stages[i].visits_segments()) ReduceAcrossLanes(b_, results[i].value());
  }
}

// Where there are segments, each is a run, and its results are scalars.
void RowSweep::StartRun(int pass, Expr length, const LanePlace& row, const LanePlace& start,
                        RowResults& results) const {
  const std::vector<Stage>& stages = group_.group().stages;
  for (int i = 0; i < stages.size(); ++i) {
    if (!stages[i].reduces_segments() || stages[i].length != length ||
        (stages[i].reading_passes >> pass & 1) == 0)
      continue;
    Accumulator& segment = results[i].emplace(group_.NewAccumulator(i));
    Carried states;
    AddStates(segment, states);
    AxisOf(length).WalkRun(start, states, [&](absl::Span<const LanePlace> places) {
      std::vector<Contribution> batch;
      for (const LanePlace& place : places)
        batch.push_back(group_.At(row, place, results).ContributionTo(stages[i]));
      segment.Add(batch);
    });
    ReduceAcrossLanes(b_, segment);
  }
  group_.Hoist(pass, length, row, start, results);
  for (int i : group_.StagesIn(pass, length)) {
    if (!stages[i].visits_segments()) continue;
    Point point = group_.At(row, start, results);
    if (stages[i].stores_row()) {
      point.Store(stages[i]);
    } else {
      results[i].value().Add({point.ContributionTo(stages[i])});
    }
  }
}

void RowSweep::Scan(int stage, std::vector<Point>& points, kir::Id& carry) const {
  const Stage& scan = group_.group().stages[stage];
  const ScalarOp op = StepOf(scan.combiner);
  const DType type = ComputeType(group_.group().terms[scan.value].dtype);
  const kir::Id identity = b_.Constant(ScanIdentity(scan.combiner, type));
  for (Point& point : points) {
    const kir::Id value = b_.Select(point.On(Axis::kInner).mask, point.Value(scan.value), identity);
    const auto [running, total] = AxisOf(scan.length).is_scalar()
                                      ? std::pair(value, value)
                                      : ScanAcrossLanes(b_, scan.combiner, value);
    point.SetResult(stage, {b_.Apply(op, {b_.Convert(carry, type), running})});
    carry = b_.Apply(op, {carry, b_.Convert(total, b_.TypeOf(carry))});
  }
}

void RowSweep::Visit(int pass, Expr length, const LanePlace& row,
                     absl::Span<const LanePlace> places, RowResults& results) const {
  const Group& group = group_.group();
  std::vector<Point> points;
  points.reserve(places.size());
  const auto place_of = [&](const KeptTerm& value, size_t i) {
    if (value.store == nullptr) return Place{value.offset + places[i].slot};
    return Place{points[i].Here(value.store->position), points[i].Mask()};
  };
  const bool is_read_once = pass == 0 && length != 1 && group.reduces() &&
                            std::ranges::count(group_.LengthsIn(1), length) == 0 &&
                            TotalBytes(group.inputs) > kFewestPrefetchedBytes;
  for (const LanePlace& place : places) {
    points.push_back(group_.At(row, place, results));
    // Memory would be idle while the later passes work from the cache.
    if (group_.schedule().streams && group_.schedule().points_per_task == 0 && pass == 1)
      group_.Prefetch(
          length, LanePlace::At(group.row(), row.index + DivideUp(kPointsAhead, Typical(length))),
          place);
    if (is_read_once) group_.Prefetch(length, row, place, kBytesAheadOfASum);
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
  for (int i : group_.ScansIn(pass, length)) Scan(i, points, results[i].value().state[0]);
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
    if (stage.visits_segments()) continue;
    if (stage.stores_row()) {
      for (Point& point : points) point.Store(stage);
    } else if (stage.kind == Stage::kSort) {
      const KeyRow& keys = group_.context().sorted.at(stage.node);
      for (Point& point : points)
        b_.Store(keys.buffer, point.On(Axis::kInner).index, point.Value(stage.value), point.Mask());
    } else if (const auto found = column_sums.find(number); found != column_sums.end()) {
      const auto& [table, first] = found->second;
      for (size_t i = 0; i < points.size(); ++i) {
        Accumulator sum = group_.NewAccumulator(number);
        sum.state = table.Get(first + places[i].slot);
        sum.Add({points[i].ContributionTo(stage)});
        table.Put(first + places[i].slot, sum.state);
      }
    } else {
      std::vector<Contribution> batch;
      batch.reserve(points.size());
      for (Point& point : points) batch.push_back(point.ContributionTo(stage));
      results[number].value().Add(batch);
    }
  }
}

}  // namespace cinn_like::cpu
