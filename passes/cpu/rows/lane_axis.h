// The axis that the lanes of a vector run along, and the loops that walk it.
#pragma once

#include <utility>

#include "absl/container/inlined_vector.h"
#include "passes/cpu/lanes.h"
#include "passes/cpu/runs.h"

namespace cinn_like::cpu {

// A place on an axis, or one for each lane.
struct LanePlace {
  // The single place `index` of the axis of that symbol.
  static LanePlace At(Expr symbol, Expr index) { return {index, index, -1, {{symbol, index}}}; }

  Expr index;
  // Its place in a table that has room for every lane, so that no access to it needs a mask.
  Expr slot;
  // Negative in the lanes that exist.
  Expr excess = -1;
  // The values of the symbols in which positions are written.
  absl::InlinedVector<std::pair<Expr, Expr>, 2> symbols;
};

// An axis is cut into pieces, each of which is several whole lines or runs, or a stretch of one.
class LaneAxis {
 public:
  // A piece has about `points`, and a trip of the innermost loop `unroll` vectors.
  LaneAxis(kir::Builder& builder, const Runs& runs, int64_t points, int unroll);

  // The same pieces, a vector at a time.
  LaneAxis Rolled() const {
    LaneAxis rolled = *this;
    rolled.unroll_ = 1;
    return rolled;
  }
  // The same pieces, a point at a time and without vectors.
  LaneAxis InScalars() const {
    LaneAxis scalars = Rolled();
    scalars.lanes_ = 1;
    return scalars;
  }
  // The same pieces, with a trip taking one vector from each of `count` neighbouring runs in a
  // line. The windows of those pixels overlap, and so share their loads. Unless `strip` is 0, the
  // line is walked once for each so many vectors of a run.
  LaneAxis Abreast(int count, int strip) const {
    LaneAxis abreast = Rolled();
    abreast.abreast_ = count;
    abreast.strip_ = strip;
    return abreast;
  }
  // An axis of one point takes no vectors.
  bool is_scalar() const { return runs_.count == 1 && runs_.length == 1; }
  Expr pieces() const;

  Expr slots() const { return runs_.count * padded_; }
  Expr slots_per_piece() const { return stretch_ > 0 ? stretch_ : runs_per_piece_ * padded_; }
  Expr FirstSlot(Expr piece) const;

  using Visit = absl::FunctionRef<void(absl::Span<const LanePlace>)>;
  // Calls `start` with the first place of each run, before its loop, and then `visit` with a few
  // vectors at a time. Each has at least one lane that exists.
  void Walk(Expr piece, const Carried& carried, absl::FunctionRef<void(const LanePlace&)> start,
            Visit visit) const;
  void Walk(Expr piece, const Carried& carried, Visit visit) const {
    Walk(piece, carried, [](const LanePlace&) {}, visit);
  }

  // All of the run that starts there.
  void WalkRun(const LanePlace& start, const Carried& carried, Visit visit) const;

 private:
  Expr lines() const { return runs_.count / runs_.per_line; }
  Expr stretches() const { return CeilDiv(runs_.length, stretch_); }
  Expr RunOf(Expr piece) const { return runs_.count == 1 ? 0 : piece / stretches(); }
  Expr StretchOf(Expr piece) const { return runs_.count == 1 ? piece : piece % stretches(); }
  LanePlace PlaceAt(Expr run, Expr within, bool masked) const;
  void VisitVectors(Expr run, Expr first, int64_t whole, bool and_masked, Visit visit) const;
  void WalkLine(Expr line, const Carried& carried, absl::FunctionRef<void(Expr)> walk_run,
                Visit visit) const;
  // Visits what the whole trips leave of a run.
  void WalkRest(Expr run, const Carried& carried, Visit visit) const;

  kir::Builder& b_;
  Runs runs_;
  int lanes_;
  int unroll_;
  int abreast_ = 1;
  int strip_ = 0;
  // The length of a run, rounded up to whole vectors.
  Expr padded_;
  // All but one of these are 0.
  int64_t stretch_ = 0;
  int64_t runs_per_piece_ = 0;
  int64_t lines_per_piece_ = 0;
};

}  // namespace cinn_like::cpu
