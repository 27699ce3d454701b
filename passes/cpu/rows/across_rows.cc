// The lanes take neighbouring rows, and the inner axes are plain loops.
#include <algorithm>
#include <vector>

#include "passes/cpu/rows/kept_terms.h"
#include "passes/cpu/rows/rows.h"
#include "passes/cpu/rows/split_results.h"

namespace cinn_like::cpu {
namespace {

// Up to this length an axis, such as a pooling window, is unrolled whole, so its indices fold.
constexpr int64_t kLongestUnrolled = 9;
constexpr int kWidestUnrolledSide = 13;

// With more vectors of channels, a long window and its weights would not stay in L1 between pixels.
constexpr int kStrip = 2;

constexpr int kLongestScalarRun = 3;
// If its lanes would be loaded one at a time.
constexpr int kLongestStridedScalarRun = 4;

// About what it costs, in scalar ops, to bring one lane's index or element into a vector.
constexpr int kLaneCost = 6;
// The points of a window that is unrolled whole share their indices, which can leave vectors twice
// as fast. With fewer rows that saves microseconds.
constexpr int64_t kRowsWorthALongCompile = 1 << 13;

using LanePlaces = absl::Span<const LanePlace>;

// Visits the points from `first` to below `limit` of an inner axis. `unroll` divides `first`, and
// `limit` too unless that is the length.
void WalkSteps(kir::Builder& b, Expr length, Expr first, Expr limit, int unroll,
               const std::vector<Accumulator*>& accumulators,
               absl::FunctionRef<void(LanePlaces)> visit, const Carried& carries = {}) {
  const auto visit_from = [&](Expr start, int count) {
    std::vector<LanePlace> steps;
    steps.reserve(count);
    for (int i = 0; i < count; ++i) steps.push_back(LanePlace::At(Group::Inner(length), start + i));
    visit(steps);
  };
  Fold(
      b, "trip", first / unroll, limit / unroll, length / unroll, accumulators,
      [&](Expr trip) { visit_from(trip * unroll, unroll); }, carries);
  if (length % unroll == 0) return;
  Fold(
      b, "step", Max(first, limit / unroll * unroll), limit, unroll, accumulators,
      [&](Expr step) { visit_from(step, 1); }, carries);
}

// `points` are those of each vector of rows in turn, and each vector has its results.
void RunStages(const LaneGroup& lanes, int pass, Expr length, std::vector<Point>& points,
               absl::Span<RowResults> results, absl::Span<const TermId> given = {}) {
  kir::Builder& b = lanes.builder();
  const size_t each = points.size() / results.size();
  for (int number : lanes.ScansIn(pass, length)) {
    const Stage& scan = lanes.group().stages[number];
    for (size_t i = 0; i < points.size(); ++i) {
      kir::Id& carry = results[i / each][number].value().state[0];
      const kir::Id value = points[i].Value(scan.value);
      carry = b.Apply(StepOf(scan.combiner), {carry, b.Convert(value, b.TypeOf(carry))});
      points[i].SetResult(number, {b.Convert(carry, b.TypeOf(value))});
    }
  }
  lanes.Interleave(pass, length, given, points);
  for (int number : lanes.StagesIn(pass, length)) {
    const Stage& stage = lanes.group().stages[number];
    std::vector<Contribution> all;
    for (Point& point : points) {
      if (stage.stores_row()) {
        point.Store(stage);
      } else {
        all.push_back(point.ContributionTo(stage));
      }
    }
    for (size_t i = 0; i < results.size() && !all.empty(); ++i)
      results[i][number].value().Add(absl::MakeSpan(all).subspan(i * each, each));
  }
}

std::vector<Point> PointsAt(const LaneGroup& lanes, LanePlaces rows, LanePlaces steps,
                            absl::Span<const RowResults> results) {
  std::vector<Point> points;
  points.reserve(rows.size() * steps.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    for (const LanePlace& step : steps) points.push_back(lanes.At(rows[i], step, results[i]));
  }
  return points;
}

bool IsUnrolledWhole(Expr length) {
  return length.is_constant() && length.value() <= kLongestUnrolled;
}

// If the inner axis is a window of several axes, the length of its last one, and otherwise 0.
int SideOfWindow(const Group& group, Expr length) {
  std::vector<Expr> positions;
  for (const Term& term : group.terms) {
    if (term.length == length) positions.push_back(term.position);
  }
  const Expr side = RunLength(positions, Group::Inner(length), length, /*lanes=*/1);
  return side != length && side.range().max <= kWidestUnrolledSide && side.is_constant()
             ? static_cast<int>(side.value())
             : 0;
}

// Whether the lanes would mostly be filled one at a time, as for the windows of a small image. Code
// that does so spells out every index for each lane, so it takes seconds to compile.
bool GathersItsWindows(const LaneGroup& lanes) {
  const Group& group = lanes.group();
  const Runs& runs = lanes.RunsOf(1);
  const bool has_strides = std::ranges::any_of(group.terms, [&](const Term& term) {
    return term.kind == Term::kLoad && std::abs(StepAlong(term.position, runs.within)) > 2;
  });
  if (runs.count != 1 &&
      runs.length.range().max <= (has_strides ? kLongestStridedScalarRun : kLongestScalarRun))
    return true;
  if (IsUnrolledWhole(group.length) && Typical(group.rows) > kRowsWorthALongCompile) return false;
  int by_lane = 0;
  int others = 0;
  for (const Term& term : group.terms) {
    if (term.length == 1 || !lanes.Varies(term)) continue;
    if (term.kind == Term::kMap) {
      others += Info(term.map.op).cost;
    } else if (term.kind == Term::kIndex ||
               !FillsVectors(term.position, runs.within, lanes.builder().lanes())) {
      ++by_lane;
    } else {
      ++others;
    }
  }
  return by_lane > 1 && by_lane * kLaneCost > others;
}

// Whether a step along the window reads what the next run of a line does, as with channels last.
bool WindowsOverlapAcrossRuns(const LaneGroup& lanes) {
  const Runs& runs = lanes.RunsOf(1);
  const Expr inner = Group::Inner(lanes.group().length);
  return runs.per_line != 1 && std::ranges::any_of(lanes.group().terms, [&](const Term& term) {
           if (term.kind != Term::kLoad || !lanes.Varies(term)) return false;
           const int64_t step = StepAlong(term.position, runs.which);
           return step != 0 && std::abs(step) == std::abs(StepAlong(term.position, inner));
         });
}

// Unrolling gains most where it folds an index, as a window's side does.
int UnrollOf(const LaneGroup& lanes, Expr length, bool in_scalars) {
  if (IsUnrolledWhole(length)) return static_cast<int>(Typical(length));
  // Its rows are unrolled instead.
  if (lanes.group().stages[0].kind == Stage::kScan) return 1;
  if (const int side = SideOfWindow(lanes.group(), length); side != 0) return side;
  return in_scalars ? 1 : lanes.schedule().unroll;
}

// All passes over a few vectors of rows.
void WholeRows(const LaneGroup& lanes, LanePlaces rows, bool in_scalars) {
  const Group& group = lanes.group();
  std::vector<RowResults> results(rows.size(), RowResults(group.stages.size()));
  for (int pass = 0; pass < group.passes; ++pass) {
    for (Point& start : PointsAt(lanes, rows, {LanePlace()}, results)) {
      for (TermId id : KeptForRows(lanes.original(), pass)) start.Value(id);
    }
    for (Expr length : lanes.LengthsIn(pass)) {
      std::vector<Accumulator*> accumulators;
      for (int stage : lanes.ReductionsIn(pass)) {
        if (group.stages[stage].length != length) continue;
        for (RowResults& own : results)
          accumulators.push_back(&own[stage].emplace(lanes.NewAccumulator(stage)));
      }
      Carried carries;
      for (int stage : lanes.ScansIn(pass, length)) {
        for (RowResults& own : results)
          AddStates(own[stage].emplace(lanes.NewCarry(stage)), carries);
      }
      const auto visit = [&](LanePlaces steps) {
        for (size_t i = 0; pass == 0 && length != 1 && !in_scalars && i < steps.size(); ++i)
          lanes.PrefetchColumns(length, rows[0], steps[i]);
        std::vector<Point> points = PointsAt(lanes, rows, steps, results);
        RunStages(lanes, pass, length, points, absl::MakeSpan(results));
      };
      if (const Stage& first = group.stages[0]; first.is_ragged() && length != 1) {
        const Expr end =
            lanes.At(rows[0], {}, results[0]).Count(first.own_length, first.most_length);
        Fold(lanes.builder(), "step", 0, end, end, accumulators,
             [&](Expr step) { visit({LanePlace::At(Group::Inner(length), step)}); });
      } else {
        WalkSteps(lanes.builder(), length, 0, length, UnrollOf(lanes, length, in_scalars),
                  accumulators, visit, carries);
      }
    }
  }
}

// A task takes a stretch of the inner axes, for one pass. At every few steps it goes through all
// its rows, which is the order of memory.
class SplitRows {
 public:
  explicit SplitRows(const LaneGroup& lanes)
      : lanes_(lanes),
        group_(lanes.group()),
        b_(lanes.builder()),
        rows_(b_, lanes.RunsOf(1), lanes.schedule().rows_per_task,
              std::max(lanes.schedule().unroll / 2, 1)),
        results_(lanes, rows_.slots()) {}

  void Pass(int pass) {
    pass_ = pass;
    Expr parts = 1;
    for (Expr length : lanes_.LengthsIn(pass))
      parts = Max(parts, CeilDiv(length, lanes_.schedule().points_per_task));
    results_.StartPass(pass, parts);
    lanes_.Parallel(rows_.pieces() * parts, [&](Expr task) { Task(task / parts, task % parts); });
    if (lanes_.ReductionsIn(pass).empty()) return;
    b_.Parallel("merged", rows_.pieces(), [&](Expr piece) {
      ForRows(piece, [&](const LanePlace& rows) { results_.Merge(rows.slot); });
    });
  }

 private:
  void ForRows(Expr piece, absl::FunctionRef<void(const LanePlace&)> visit) const {
    rows_.Rolled().Walk(piece, {}, [&](LanePlaces places) {
      for (const LanePlace& rows : places) visit(rows);
    });
  }

  void Task(Expr piece, Expr part) {
    kept_.clear();
    for (TermId id : KeptForRows(lanes_.original(), pass_)) {
      kept_.emplace_back(id, b_.Allocate(kir::Buffer::kScratch, ComputeType(group_.terms[id].dtype),
                                         rows_.slots_per_piece()));
    }
    ForRows(piece, [&](const LanePlace& rows) {
      const RowResults earlier = results_.Earlier(rows.slot);
      Point start = lanes_.At(rows, {}, earlier);
      for (const auto& [id, buffer] : kept_)
        b_.Store(buffer, rows.slot - rows_.FirstSlot(piece), start.Value(id));
      for (int stage : lanes_.ReductionsIn(pass_))
        results_.Put(stage, part, rows.slot, lanes_.NewAccumulator(stage).state);
    });
    const int64_t points = lanes_.schedule().points_per_task;
    for (Expr length : lanes_.LengthsIn(pass_)) {
      // A state is worth several steps, but stores want to fill each cache line before the next.
      const bool stores = std::ranges::any_of(lanes_.StagesIn(pass_, length),
                                              [&](int i) { return group_.stages[i].stores_row(); });
      const int unroll = stores || length == 1 ? 1 : lanes_.schedule().unroll;
      WalkSteps(b_, length, part * points, Min((part + 1) * points, length), unroll, {},
                [&](LanePlaces steps) {
                  (stores ? rows_ : rows_.Rolled()).Walk(piece, {}, [&](LanePlaces rows) {
                    Visit(length, piece, part, rows, steps);
                  });
                });
    }
  }

  void Visit(Expr length, Expr piece, Expr part, LanePlaces rows, LanePlaces steps) const {
    std::vector<int> folds = lanes_.ReductionsIn(pass_);
    std::erase_if(folds, [&](int stage) { return group_.stages[stage].length != length; });
    std::vector<RowResults> results;
    for (const LanePlace& place : rows) {
      RowResults& own = results.emplace_back(results_.Earlier(place.slot));
      for (int stage : folds)
        own[stage].emplace(lanes_.NewAccumulator(stage)).state =
            results_.Get(stage, part, place.slot);
    }
    std::vector<Point> points = PointsAt(lanes_, rows, steps, results);
    std::vector<TermId> given;
    for (const auto& [id, buffer] : kept_) {
      given.push_back(id);
      for (size_t i = 0; i < rows.size(); ++i) {
        const kir::Id value = b_.Load(buffer, rows[i].slot - rows_.FirstSlot(piece));
        for (size_t k = 0; k < steps.size(); ++k) points[i * steps.size() + k].SetLoaded(id, value);
      }
    }
    // Streams this short defeat the processor's own prefetching.
    for (size_t i = 0; lanes_.schedule().streams && i < steps.size(); ++i) {
      const LanePlace next =
          LanePlace::At(Group::Inner(length), steps[i].index + std::ssize(steps));
      for (const LanePlace& place : rows) lanes_.Prefetch(length, place, next);
    }
    RunStages(lanes_, pass_, length, points, absl::MakeSpan(results), given);
    for (size_t i = 0; i < rows.size(); ++i) {
      for (int stage : folds)
        results_.Put(stage, part, rows[i].slot, results[i][stage].value().state);
    }
  }

  const LaneGroup& lanes_;
  const Group& group_;
  kir::Builder& b_;
  const LaneAxis rows_;
  SplitResults results_;
  int pass_ = 0;
  // Terms, and their buffers.
  std::vector<std::pair<TermId, int>> kept_;
};

}  // namespace

void LowerAcrossRows(const LaneGroup& group) {
  const RowSchedule& schedule = group.schedule();
  const Stage& first = group.group().stages[0];
  // The sums of a long window would wait for each other.
  const Expr length = group.group().length;
  const bool is_unrolled = length == 1 || first.is_ragged() || first.kind == Stage::kScan;
  const bool has_long_windows =
      !IsUnrolledWhole(length) && SideOfWindow(group.group(), length) != 0;
  const LaneAxis vectors(group.builder(), group.RunsOf(1), schedule.rows_per_task,
                         is_unrolled || has_long_windows ? schedule.unroll : 1);
  // The lanes of a ragged reduction must agree on its length.
  const bool in_scalars = first.is_ragged() ? group.Varies(group.group().terms[first.own_length])
                                            : GathersItsWindows(group);
  const bool shares_loads = !is_unrolled && WindowsOverlapAcrossRuns(group);
  const LaneAxis abreast = has_long_windows ? vectors.Abreast(std::min(schedule.unroll, 4), kStrip)
                                            : vectors.Abreast(std::min(schedule.unroll, 2), 0);
  const LaneAxis axis = in_scalars ? vectors.InScalars() : shares_loads ? abreast : vectors;
  const RowResults none(group.group().stages.size());
  group.Parallel(axis.pieces(), [&](Expr piece) {
    axis.Walk(
        piece, {}, [&](const LanePlace& start) { group.Hoist(0, 1, start, {}, none); },
        [&](LanePlaces rows) { WholeRows(group, rows, in_scalars); });
  });
}

void LowerAcrossSplitRows(const LaneGroup& group) {
  SplitRows lowering(group);
  for (int pass = 0; pass < group.group().passes; ++pass) lowering.Pass(pass);
}

}  // namespace cinn_like::cpu
