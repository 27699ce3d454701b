// A scan's points learn what comes before them in turn: in their vector, their step, their warp,
// their block and their trip. The order of all that is fixed, so the result is repeatable.
#include <algorithm>
#include <bit>
#include <vector>

#include "passes/cuda/rows/lower.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;

// The fold of what comes before a thread, and that of all the threads that took part.
struct Prefix {
  Id before;
  Id total;
};

class TripScan {
 public:
  TripScan(kir::Builder& builder, const Group& group, const Stage& stage,
           const ThreadLayout& layout)
      : b_(builder),
        layout_(layout),
        axis_(layout.inner_axis),
        lane_(layout.inner_thread % axis_.lanes()),
        op_(StepOf(stage.combiner)),
        dtype_(ComputeType(group.terms[stage.value].dtype)),
        identity_(b_.Constant(ScanIdentity(stage.combiner, dtype_))) {}

  Id identity() const { return identity_; }
  Id Fold(Id a, Id b) const {
    return a == identity_ ? b : b == identity_ ? a : b_.Apply(op_, {a, b});
  }

  // Scans the values of one row within the warp, and returns their total.
  Id InWarp(absl::Span<Id> values, size_t vector) const {
    Id total = identity_;
    for (size_t first = 0; first < values.size(); first += vector) {
      const absl::Span<Id> own = values.subspan(first, vector);
      for (size_t i = 1; i < vector; ++i) own[i] = Fold(own[i - 1], own[i]);
      Prefix step{identity_, own.back()};
      for (int distance = 1; distance < axis_.lanes(); distance *= 2) {
        const Id other = b_.Shuffle(step.total, int64_t{distance} * axis_.stride);
        step.before =
            b_.Select(b_.Below(lane_ / distance % 2, 1), step.before, Fold(other, step.before));
        step.total = Fold(step.total, other);
      }
      const Id before = Fold(total, step.before);
      for (Id& value : own) value = Fold(before, value);
      total = Fold(total, step.total);
    }
    return total;
  }

  // `rows` have the totals of warps, and then of blocks.
  void AcrossWarps(std::vector<Prefix>& rows) const {
    const int warps = axis_.threads / axis_.lanes();
    if (warps == 1) return;
    const int slots = b_.kernel().threads / axis_.lanes();
    const int totals = b_.Allocate(kir::Buffer::kShared, dtype_, slots * std::ssize(rows));
    const Expr across = axis_.Across(b_.thread());
    const auto slot = [&](int64_t row, Expr warp) {
      return row * slots +
             (axis_.stride == 1 ? across * warps + warp : warp * axis_.stride + across);
    };
    // The trip before may still be reading the slots.
    b_.Do(kir::Opcode::kBarrier);
    Exchange(totals, slot, layout_.inner_thread / axis_.lanes(), warps, b_.Below(lane_, 1), rows,
             [&] { b_.Do(kir::Opcode::kBarrier); });
  }

  void AcrossBlocks(const ScanTrip& trip, std::vector<Prefix>& rows) const {
    const Expr blocks = layout_.grid.inner;
    if (blocks == 1) return;
    const int totals =
        b_.Allocate(kir::Buffer::kWorkspace, dtype_, trip.rows * trip.trips * blocks);
    const auto slot = [&](int64_t row, Expr block) {
      return (trip.own_rows[row].index * trip.trips + trip.trip) * blocks + block;
    };
    Exchange(totals, slot, layout_.inner_block, blocks, b_.Below(layout_.inner_thread, 1), rows,
             [&] { layout_.Meet(b_); });
  }

 private:
  // Each of `parts` leaves its totals, and a warp's lanes share the reading of all.
  void Exchange(int totals, absl::FunctionRef<Expr(int64_t, Expr)> slot, Expr own, Expr parts,
                Id writes, std::vector<Prefix>& rows, absl::FunctionRef<void()> meet) const {
    for (int64_t row = 0; row < rows.size(); ++row)
      b_.Store(totals, slot(row, own), rows[row].total, writes);
    meet();
    const int readers = static_cast<int>(
        std::min<int64_t>(axis_.lanes(), std::bit_ceil<uint64_t>(parts.range().max)));
    for (int64_t row = 0; row < rows.size(); ++row) {
      Prefix all{identity_, identity_};
      for (int64_t first = 0; first < parts.range().max; first += readers) {
        const Expr part = first + lane_ % readers;
        const Id exists = b_.Below(part, parts);
        const Id total = b_.Select(exists, b_.Load(totals, slot(row, part), exists), identity_);
        all = {Fold(all.before, b_.Select(b_.Below(part, own), total, identity_)),
               Fold(all.total, total)};
      }
      for (int distance = 1; distance < readers; distance *= 2) {
        for (Id* value : {&all.before, &all.total})
          *value = Fold(*value, b_.Shuffle(*value, int64_t{distance} * axis_.stride));
      }
      rows[row] = {Fold(all.before, rows[row].before), all.total};
    }
  }

  kir::Builder& b_;
  const ThreadLayout& layout_;
  const ThreadAxis axis_;
  const Expr lane_;
  const ScalarOp op_;
  const DType dtype_;
  const Id identity_;
};

}  // namespace

void ScanPoints(kir::Builder& builder, const Group& group, int stage, const ThreadLayout& layout,
                const ScanTrip& trip, absl::Span<Id> carries) {
  const Stage& scanned = group.stages[stage];
  const TripScan scan(builder, group, scanned, layout);
  std::vector<Id> values;
  for (Point& point : trip.points)
    values.push_back(
        builder.Select(point.On(Axis::kInner).mask, point.Value(scanned.value), scan.identity()));
  const size_t each = values.size() / carries.size();
  std::vector<Prefix> rows(carries.size());
  for (size_t row = 0; row < rows.size(); ++row)
    rows[row] = {scan.identity(),
                 scan.InWarp(absl::MakeSpan(values).subspan(row * each, each), trip.vector)};
  scan.AcrossWarps(rows);
  scan.AcrossBlocks(trip, rows);
  for (size_t row = 0; row < rows.size(); ++row) {
    Id& carry = carries[row];
    const Id start =
        scan.Fold(builder.Convert(carry, builder.TypeOf(scan.identity())), rows[row].before);
    for (size_t i = row * each; i < (row + 1) * each; ++i)
      trip.points[i].SetResult(stage, {scan.Fold(start, values[i])});
    carry = builder.Apply(StepOf(scanned.combiner),
                          {carry, builder.Convert(rows[row].total, builder.TypeOf(carry))});
  }
}

}  // namespace cinn_like::cuda
