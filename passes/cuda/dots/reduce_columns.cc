// A row's state is merged over the four threads that hold it, then over the warps of the block or
// cluster in shared memory, then over the tiles in the workspace. Each merges in a fixed order.
#include <algorithm>

#include "passes/cuda/dots/epilogue.h"
#include "passes/kernel/loops.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::Opcode;

// The values of one slab that are folded together, which bounds the registers that they take.
constexpr int kBatchValues = 32;

// The states of some stages, for each of a thread's rows.
class RowStates {
 public:
  RowStates(const DotContext& context, std::vector<int> stages, int rows)
      : context_(context), stages_(std::move(stages)), rows_(rows) {
    Clear();
  }

  void Clear() {
    const Group& group = context_.traits.group;
    for (std::vector<Accumulator>& row : rows_) {
      row.clear();
      for (int number : stages_) {
        const Stage& stage = group.stages[number];
        row.emplace_back(context_.builder, stage.combiner, group.terms[stage.value].dtype);
      }
    }
  }

  void Add(int row, absl::Span<Point* const> points) {
    for (size_t i = 0; i < stages_.size(); ++i) {
      std::vector<Contribution> batch;
      for (Point* point : points)
        batch.push_back(point->ContributionTo(context_.traits.group.stages[stages_[i]]));
      rows_[row][i].Add(batch);
    }
  }

  // Over the lanes whose numbers differ only in the bits from `first` to below `limit`.
  void MergeLanes(int first, int limit) {
    for (int distance = first; distance < limit; distance *= 2)
      ForEach(
          [&](int /*row*/, size_t /*i*/, Accumulator& state) { state.MergeShuffled(distance); });
  }

  // One for each stage.
  std::vector<StateTable> Tables(kir::Buffer::Space space,
                                 absl::FunctionRef<Expr(size_t)> slots) const {
    std::vector<StateTable> tables;
    for (size_t i = 0; i < stages_.size(); ++i)
      tables.emplace_back(context_.builder, space, rows_[0][i], slots(i));
    return tables;
  }

  std::optional<TermId> PickedBy(size_t stage) const {
    return PickedColumn(context_.traits.group, context_.traits.group.stages[stages_[stage]]);
  }

  void GiveResults(int row, Point& point) const {
    for (size_t i = 0; i < stages_.size(); ++i)
      point.SetResult(stages_[i], rows_[row][i].Results());
  }

  void ForEach(absl::FunctionRef<void(int row, size_t stage, Accumulator&)> visit) {
    for (int row = 0; row < rows_.size(); ++row) {
      for (size_t i = 0; i < stages_.size(); ++i) visit(row, i, rows_[row][i]);
    }
  }

 private:
  const DotContext& context_;
  std::vector<int> stages_;
  std::vector<std::vector<Accumulator>> rows_;
};

// Warps of several blocks that hold parts of the same states.
struct Meeting {
  // This one's number among all such meetings, and this warp's among the `parts`.
  Expr number, count;
  Expr part, parts;
  // A warp has so many states, and so many lanes hold each.
  int states;
  int lanes;
};

class ColumnReduction {
 public:
  ColumnReduction(const DotContext& context, Pipeline& pipeline, const TileWork& work,
                  const WarpPlace& place, const Fragments& layout)
      : context_(context),
        b_(context.builder),
        traits_(context.traits),
        tiling_(context.tiling),
        pipeline_(pipeline),
        work_(work),
        place_(place),
        layout_(layout),
        warp_(place.warp % tiling_.warps()) {}

  void Run(const Epilogue& epilogue, absl::Span<const Id> results) {
    for (int i = 0; i < layout_.size(); ++i) {
      Point& point = points_.emplace_back(
          context_.AtResult(work_.batch, work_.m + layout_.Row(i), work_.n + layout_.Column(i)));
      for (size_t dot = 0; dot < traits_.products.size(); ++dot)
        point.SetResult(traits_.products[dot].stage,
                        {context_.Settled(results[dot * layout_.size() + i])});
    }
    for (const std::vector<int>& stages : traits_.ReductionsByPass()) Pass(stages);
    if (traits_.needs_whole_rows) StoreResults(epilogue);
    FinishRows();
  }

 private:
  Id IsFirstOf(int lanes) const { return b_.Below(place_.lane % lanes, 1); }
  Expr Down() const { return CeilDiv(traits_.shape.m, tiling_.m); }
  // Of the warp's rows, among those of all the warps of a matrix.
  Expr Band() const { return work_.m / tiling_.m * tiling_.warps_m + warp_ / tiling_.warps_n; }

  void Pass(const std::vector<int>& stages) {
    RowStates& states = passes_.emplace_back(context_, stages, layout_.own_rows());
    const int per_slab = layout_.columns() / 2;
    for (int first = 0; first < per_slab; first += kBatchValues) {
      for (int row = 0; row < layout_.own_rows(); ++row) {
        std::vector<Point*> batch;
        for (int value = first; value < std::min(first + kBatchValues, per_slab); ++value) {
          const int i = row / 2 * per_slab + value;
          if (layout_.OwnRow(i) == row) batch.push_back(&points_[i]);
        }
        states.Add(row, batch);
      }
    }
    states.MergeLanes(1, kQuad);
    if (tiling_.warps_n > 1 || tiling_.side_by_side) MergeWarps(states);
    for (int i = 0; traits_.needs_whole_rows && i < layout_.size(); ++i)
      states.GiveResults(layout_.OwnRow(i), points_[i]);
  }

  void MergeWarps(RowStates& states) const {
    const std::vector<StateTable> tables = states.Tables(
        kir::Buffer::kShared,
        [&](size_t /*stage*/) { return tiling_.table_copies() * tiling_.warps_n * tiling_.m; });
    const auto slot = [&](Expr part, int row) {
      return (pipeline_.TableCopy() * tiling_.warps_n + part) * tiling_.m + layout_.RowOf(row);
    };
    states.ForEach([&](int row, size_t i, Accumulator& state) {
      tables[i].Put(slot(warp_ % tiling_.warps_n, row), state.state, IsFirstOf(kQuad));
    });
    pipeline_.AwaitStates(static_cast<int>(passes_.size()) - 1);
    const int blocks = tiling_.side_by_side ? tiling_.cluster : 1;
    states.ForEach([&](int row, size_t i, Accumulator& state) {
      std::vector<State> parts;
      for (int part = 0; part < blocks * tiling_.warps_n; ++part) {
        const Expr at = slot(part % tiling_.warps_n, row);
        parts.push_back(blocks == 1 ? tables[i].Get(at)
                                    : tables[i].GetFromPeer(at, part / tiling_.warps_n));
      }
      state.Assign(parts);
    });
  }

  void StoreResults(const Epilogue& epilogue) {
    std::vector<Id> values;
    for (const Stage* store : epilogue.stores()) {
      for (Point& point : points_) values.push_back(point.Value(store->value));
    }
    epilogue.Store(work_, place_, layout_, values);
  }

  // One of the warps that now agree on the rows goes on with them.
  void FinishRows() {
    const Expr column = work_.n / tiling_.n;
    const Expr rank = warp_ % tiling_.warps_n + (tiling_.side_by_side ? column : 0);
    b_.If(b_.Below(rank, 1), [&] {
      if (traits_.needs_whole_rows) return StoreRows();
      const Expr bands = Down() * tiling_.warps_m;
      Meet(passes_[0],
           {work_.batch * bands + Band(), traits_.shape.batch * bands, column,
            CeilDiv(traits_.shape.n, tiling_.n), tiling_.m / tiling_.warps_m, kQuad},
           [&] { StoreRows(); });
    });
  }

  void StoreRows() {
    RowStates matrix(context_, traits_.matrix_reductions, 1);
    for (int row = 0; row < layout_.own_rows(); ++row) {
      Point point = context_.At(work_.batch, Axis::kM, work_.m + layout_.RowOf(row), Axis::kN, 0,
                                IsFirstOf(kQuad));
      for (const RowStates& states : passes_) states.GiveResults(row, point);
      point.StoreAll({Axis::kBatch, Axis::kM});
      matrix.Add(0, {&point});
    }
    if (traits_.matrix_reductions.empty()) return;
    matrix.MergeLanes(kQuad, Gpu::kWarpSize);
    Meet(matrix,
         {work_.batch, traits_.shape.batch, Band(), Down() * tiling_.warps_m, 1, Gpu::kWarpSize},
         [&] {
           Point point =
               context_.At(work_.batch, Axis::kM, 0, Axis::kN, 0, IsFirstOf(Gpu::kWarpSize));
           matrix.GiveResults(0, point);
           point.StoreAll({Axis::kBatch});
         });
  }

  // Each warp leaves its states in the workspace. The last to do so merges them all, and goes on.
  void Meet(RowStates& states, const Meeting& meeting, absl::FunctionRef<void()> then) const {
    const int lanes = meeting.lanes;
    if (meeting.parts == 1) return then();
    // A stage that picks a column has a state only in the tile that holds it, and one slot for
    // that.
    const auto parts_of = [&](size_t i) { return states.PickedBy(i) ? 1 : meeting.parts; };
    const std::vector<StateTable> tables = states.Tables(kir::Buffer::kWorkspace, [&](size_t i) {
      return meeting.count * parts_of(i) * meeting.states;
    });
    const auto slot = [&](Expr part, int row, size_t i) {
      return (meeting.number * parts_of(i) + (states.PickedBy(i) ? 0 : part)) * meeting.states +
             row * (Gpu::kWarpSize / lanes) + place_.lane / lanes;
    };
    const auto has_state = [&](Expr part, int row, size_t i) {
      const std::optional<TermId> picked = states.PickedBy(i);
      if (!picked) return kir::kNone;
      const Id column =
          context_.At(work_.batch, Axis::kM, work_.m + layout_.RowOf(row), Axis::kN, 0)
              .Value(*picked);
      const Id within =
          b_.Convert(b_.Apply(ScalarOp::kSub, {column, b_.IndexValue(part * tiling_.n)}), kU64);
      return b_.Apply(ScalarOp::kLess, {within, b_.Constant(kU64, tiling_.n)});
    };
    states.ForEach([&](int row, size_t i, Accumulator& state) {
      tables[i].Put(slot(meeting.part, row, i), state.state,
                    b_.Both(IsFirstOf(lanes), has_state(meeting.part, row, i)));
    });
    const Id is_last = b_.Emit({.opcode = Opcode::kWarpArriveLast,
                                .index = meeting.number + b_.AllocateCounters(meeting.count),
                                .second = meeting.parts});
    b_.If(is_last, [&] {
      states.Clear();
      std::vector<Accumulator*> all;
      states.ForEach([&](int /*row*/, size_t /*i*/, Accumulator& state) { all.push_back(&state); });
      const Expr trips = CeilDiv(meeting.parts, lanes);
      Fold(b_, "part", 0, trips, trips, all, [&](Expr trip) {
        const Expr part = trip * lanes + place_.lane % lanes;
        states.ForEach([&](int row, size_t i, Accumulator& state) {
          const Id exists = b_.Both(b_.Below(part, meeting.parts), has_state(part, row, i));
          State other = state.Identity();
          for (size_t k = 0; k < other.size(); ++k)
            other[k] = b_.Select(
                exists, b_.Load(tables[i].buffers()[k], slot(part, row, i), exists), other[k]);
          state.Merge(other);
        });
      });
      states.MergeLanes(1, lanes);
      then();
    });
  }

  const DotContext& context_;
  kir::Builder& b_;
  const DotTraits& traits_;
  const Tiling& tiling_;
  Pipeline& pipeline_;
  const TileWork& work_;
  const WarpPlace& place_;
  const Fragments& layout_;
  // Among those that share the tile.
  const Expr warp_;
  // One for each of the thread's results. They keep what they have computed for later passes.
  std::vector<Point> points_;
  std::vector<RowStates> passes_;
};

}  // namespace

void ReduceColumns(const DotContext& context, Pipeline& pipeline, const Epilogue& epilogue,
                   const TileWork& work, const WarpPlace& place, const Fragments& layout,
                   absl::Span<const Id> results) {
  ColumnReduction(context, pipeline, work, place, layout).Run(epilogue, results);
}

}  // namespace cinn_like::cuda
