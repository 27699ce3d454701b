#include "passes/cpu/rows/lane_axis.h"

#include <algorithm>
#include <vector>

#include "passes/group/group.h"

namespace cinn_like::cpu {

LaneAxis::LaneAxis(kir::Builder& builder, const Runs& runs, int64_t points, int unroll)
    : b_(builder),
      runs_(runs),
      lanes_(builder.lanes()),
      unroll_(unroll),
      padded_(is_scalar() ? 1 : CeilDiv(runs.length, builder.lanes()) * builder.lanes()) {
  const int64_t typical = Typical(runs.length);
  const bool is_open = runs.count == 1 && !runs.length.is_constant();
  if (runs.per_line != 1) {
    lines_per_piece_ = std::max<int64_t>(points / typical / Typical(runs.per_line), 1);
    return;
  }
  if (typical <= points && !is_open) {
    runs_per_piece_ = std::min(points / typical, runs.count.range().max);
    runs_per_piece_ = std::max<int64_t>(runs_per_piece_, 1);
    return;
  }
  const int64_t trip = int64_t{unroll} * builder.lanes();
  const int64_t even = is_open ? points : DivideUp(typical, DivideUp(typical, points));
  stretch_ = DivideUp(even, trip) * trip;
}

Expr LaneAxis::pieces() const {
  if (lines_per_piece_ > 0)
    return CeilDiv(lines(), lines_per_piece_) * Min(runs_.length, 1) * Min(runs_.per_line, 1);
  if (stretch_ > 0) return runs_.count * stretches();
  return CeilDiv(runs_.count, runs_per_piece_) * Min(runs_.length, 1);
}

Expr LaneAxis::FirstSlot(Expr piece) const {
  if (stretch_ == 0) return piece * slots_per_piece();
  return RunOf(piece) * padded_ + StretchOf(piece) * stretch_;
}

void LaneAxis::Walk(Expr piece, const Carried& carried,
                    absl::FunctionRef<void(const LanePlace&)> start, Visit visit) const {
  if (is_scalar()) return visit({PlaceAt(0, 0, /*masked=*/false)});
  const int64_t trip = int64_t{unroll_} * lanes_;
  const Expr trips = runs_.length / trip;
  const auto walk_trips = [&](Expr run, Expr first, Expr limit) {
    start(PlaceAt(run, 0, /*masked=*/false));
    Repeat(b_, "trip", first, limit, carried,
           [&](Expr i) { VisitVectors(run, i * unroll_, unroll_, /*and_masked=*/false, visit); });
  };
  if (stretch_ == 0) {
    const auto walk_run = [&](Expr run) {
      walk_trips(run, 0, trips);
      WalkRest(run, carried, visit);
    };
    if (lines_per_piece_ > 0) {
      const Expr first = piece * lines_per_piece_;
      return Repeat(b_, "line", first, Min(first + lines_per_piece_, lines()), carried,
                    [&](Expr line) { WalkLine(line, carried, walk_run, visit); });
    }
    // Two runs are usually the halves of a concat, whose guards fold once the run is known.
    if (runs_.count == 2 && runs_per_piece_ == 2) {
      walk_run(0);
      walk_run(1);
      return;
    }
    const Expr first = piece * runs_per_piece_;
    Repeat(b_, "run", first, Min(first + runs_per_piece_, runs_.count), carried, walk_run);
    return;
  }
  const Expr first = StretchOf(piece) * (stretch_ / trip);
  walk_trips(RunOf(piece), first, Min(first + stretch_ / trip, trips));
  if (runs_.length % trip == 0) return;
  b_.If(b_.Below(stretches() - 2, StretchOf(piece)), carried,
        [&] { WalkRest(RunOf(piece), carried, visit); });
}

void LaneAxis::WalkLine(Expr line, const Carried& carried, absl::FunctionRef<void(Expr)> walk_run,
                        Visit visit) const {
  const Expr first = line * runs_.per_line;
  const Expr teams = abreast_ > 1 ? runs_.per_line / abreast_ : 0;
  // One masked vector serves all of a run that has a rest, which keeps the code short.
  const Expr vectors = padded_ / lanes_;
  const Expr strip = strip_ == 0 ? vectors : Expr(strip_);
  Repeat(b_, "strip", 0, strip_ == 0 ? 1 : CeilDiv(vectors, strip), carried, [&](Expr number) {
    Repeat(b_, "runs", 0, teams, carried, [&](Expr team) {
      Repeat(b_, "vector", number * strip, Min(number * strip + strip, vectors), carried,
             [&](Expr vector) {
               std::vector<LanePlace> places;
               for (int i = 0; i < abreast_; ++i) {
                 places.push_back(PlaceAt(first + team * abreast_ + i, vector * lanes_ + b_.lane(),
                                          /*masked=*/padded_ != runs_.length));
               }
               visit(places);
             });
    });
  });
  Repeat(b_, "run", teams * abreast_, runs_.per_line, carried,
         [&](Expr run) { walk_run(first + run); });
}

void LaneAxis::WalkRun(const LanePlace& start, const Carried& carried, Visit visit) const {
  const Expr run = start.symbols[0].second;
  Repeat(b_, "trip", 0, runs_.length / (int64_t{unroll_} * lanes_), carried,
         [&](Expr i) { VisitVectors(run, i * unroll_, unroll_, /*and_masked=*/false, visit); });
  WalkRest(run, carried, visit);
}

void LaneAxis::WalkRest(Expr run, const Carried& carried, Visit visit) const {
  const Expr whole = runs_.length / lanes_;
  const Expr first = whole / unroll_ * unroll_;
  const Expr left = runs_.length % lanes_;
  if (runs_.length.is_constant())
    return VisitVectors(run, first, (whole - first).value(), left != 0, visit);
  Repeat(b_, "vector", first, whole, carried,
         [&](Expr i) { VisitVectors(run, i, 1, /*and_masked=*/false, visit); });
  b_.If(b_.Below(0, left), carried,
        [&] { VisitVectors(run, whole, 0, /*and_masked=*/true, visit); });
}

void LaneAxis::VisitVectors(Expr run, Expr first, int64_t whole, bool and_masked,
                            Visit visit) const {
  const Expr lane = lanes_ > 1 ? b_.lane() : 0;
  std::vector<LanePlace> places;
  for (int64_t i = 0; i < whole + (and_masked ? 1 : 0); ++i)
    places.push_back(PlaceAt(run, (first + i) * lanes_ + lane, /*masked=*/i == whole));
  if (!places.empty()) visit(places);
}

LanePlace LaneAxis::PlaceAt(Expr run, Expr within, bool masked) const {
  return {run * runs_.length + within,
          run * padded_ + within,
          masked ? within - runs_.length : -1,
          {{runs_.which, run}, {runs_.within, within}}};
}

}  // namespace cinn_like::cpu
