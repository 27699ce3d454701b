#include "passes/cuda/dots/epilogue.h"

#include <algorithm>
#include <deque>

#include "passes/cuda/dots/dots.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::Opcode;

constexpr int kPiece = 4;
// Nothing else hides the epilogue's loads, so they run ahead, in up to 48 registers.
constexpr int kBytesAheadForEachPoint = 12;
constexpr int kMostPatchesAhead = 3;
constexpr size_t kMostEarlyLoads = 4;
// Of each thread.
constexpr int kPatchValues = kStagedRows * kStagedColumns / Gpu::kWarpSize;

// The swizzle keeps neighbouring rows in different banks, both while pairs are written and while
// vectors of 4 or 8 are read.
Expr StagedAt(Expr warp, Expr row, Expr column) {
  return (warp * kStagedRows + row) * kStagedColumns +
         Xor(column / kPiece, Xor(row % 2 * 5, row / 2 % 2 * 3)) * kPiece + column % kPiece;
}

}  // namespace

Epilogue::Epilogue(const DotContext& context) : context_(context), b_(context.builder) {
  const Group& group = context.traits.group;
  for (const Stage& stage : group.stages) {
    if (!stage.stores_row() || !stage.keeps.Has(Axis::kN)) continue;
    stores_.push_back(&stage);
    if (context.traits.needs_whole_rows) continue;
    const std::vector<bool> needed = TermsBehind(group, {stage.value});
    for (TermId id = 0; id <= stage.value && loads_.size() < kMostEarlyLoads; ++id) {
      if (needed[id] && group.terms[id].kind == Term::kLoad && group.terms[id].operands.empty())
        loads_.push_back(id);
    }
  }
  if (context.tiling.stores_by_tensor) {
    tensor_stores_.emplace(context, stores_);
    return;
  }
  staging_ =
      b_.Allocate(kir::Buffer::kShared, context.traits.sum_type(),
                  context.tiling.warps() * context.tiling.consumers * kStagedRows * kStagedColumns);
}

void Epilogue::MergeSplits(const TileWork& work, const WarpPlace& place, State state,
                           absl::FunctionRef<void(State&, const State&)> merge,
                           absl::FunctionRef<void(const State&)> finish) const {
  const Tiling& tiling = context_.tiling;
  if (tiling.splits == 1) return finish(state);
  const Expr tiles = tiling.Tiles(context_.traits.shape);
  const auto count = static_cast<int64_t>(state.size());
  const int64_t pieces = DivideUp(count, kPiece);
  const bool by_warp = tiling.instruction == Tiling::kWarpgroup;
  const int threads = tiling.warps() * Gpu::kWarpSize;
  const Expr thread = by_warp ? place.warp * Gpu::kWarpSize + place.lane : b_.thread();
  const int partials = b_.Allocate(kir::Buffer::kWorkspace, context_.traits.sum_type(),
                                   tiles * tiling.splits * pieces * threads * kPiece);
  const auto at = [&](Expr split, int64_t i) {
    return (((work.tile * tiling.splits + split) * pieces + i / kPiece) * threads + thread) *
               kPiece +
           i % kPiece;
  };
  for (int64_t i = 0; i < count; ++i) b_.Store(partials, at(work.split, i), state[i]);
  const int meetings = by_warp ? tiling.warps() : 1;
  const Id is_last = b_.Emit({.opcode = by_warp ? Opcode::kWarpArriveLast : Opcode::kArriveLast,
                              .index = work.tile * meetings + place.warp % meetings +
                                       b_.AllocateCounters(tiles * meetings),
                              .second = tiling.splits});
  b_.If(is_last, [&] {
    std::vector<Id*> carried;
    for (int64_t i = 0; i < count; ++i)
      carried.push_back(&(state[i] = b_.Load(partials, at(0, i))));
    b_.For({"split", 1, tiling.splits}, carried, [&](Expr split) {
      State part(count);
      for (int64_t i = 0; i < count; ++i) part[i] = b_.Load(partials, at(split, i));
      merge(state, part);
    });
    finish(state);
  });
}

void Epilogue::Store(const TileWork& work, const WarpPlace& place, const Fragments& layout,
                     absl::Span<const Id> results) const {
  if (stores_.empty()) return;
  if (tensor_stores_) return StoreByTensor(work, place, layout, results);
  int bytes = 1;
  for (TermId load : loads_) bytes += SizeOf(context_.traits.group.terms[load].dtype);
  const size_t ahead = std::min(kMostPatchesAhead, kBytesAheadForEachPoint / bytes);
  std::deque<Patch> waiting;
  for (int column = 0; column < layout.columns(); column += kStagedColumns) {
    for (int slab = 0; slab < place.slabs; ++slab) {
      waiting.push_back(Prepare(work, place, layout, slab, column));
      if (waiting.size() <= ahead) continue;
      Finish(waiting.front(), place, layout, results);
      waiting.pop_front();
    }
  }
  for (Patch& patch : waiting) Finish(patch, place, layout, results);
}

void Epilogue::StoreByTensor(const TileWork& work, const WarpPlace& place, const Fragments& layout,
                             absl::Span<const Id> results) const {
  const DotTraits& traits = context_.traits;
  const auto point_at = [&](int i) {
    return context_.AtResult(work.batch, work.m + layout.Row(i), work.n + layout.Column(i));
  };
  int loaded = 0;
  tensor_stores_->Store(work, place, layout, [&](size_t store, int i) {
    const TermId value = stores_[store]->value;
    if (traits.needs_whole_rows)
      return b_.Convert(results[store * layout.size() + i], traits.group.terms[value].dtype);
    for (; loaded < std::min((i / kPatchValues + kMostPatchesAhead) * kPatchValues, layout.size());
         ++loaded) {
      for (TermId load : loads_) point_at(loaded).Loaded(load);
    }
    Point point = point_at(i);
    for (size_t dot = 0; dot < traits.products.size(); ++dot) {
      // An attention's results are quotients, and no accumulators.
      const Id sum = results[dot * layout.size() + i];
      point.SetResult(traits.products[dot].stage, {traits.softmax ? sum : context_.Settled(sum)});
    }
    return point.InOwnType(value);
  });
}

Epilogue::Patch Epilogue::Prepare(const TileWork& work, const WarpPlace& place,
                                  const Fragments& layout, int slab, int first_column) const {
  const int width = std::min(kStagedColumns, layout.columns() - first_column);
  Patch patch{.first = (slab * layout.columns() + first_column) / 2,
              .count = width / 2,
              .top = place.FirstRow(slab),
              .left = place.column + first_column};
  const bool along_n = context_.traits.store_axis == Axis::kN;
  const int lanes = context_.traits.store_lanes;
  const int vectors_in_line = (along_n ? width : kStagedRows) / lanes;
  for (int i = 0; i < patch.count; ++i) {
    const Expr vector = place.lane + i / lanes * Gpu::kWarpSize;
    const Expr fast = vector % vectors_in_line * lanes + i % lanes;
    const Expr row = along_n ? vector / vectors_in_line : fast;
    const Expr column = along_n ? fast : vector / vectors_in_line;
    patch.staged.push_back(StagedAt(place.warp, row, column));
    patch.points.push_back(
        context_.AtResult(work.batch, work.m + patch.top + row, work.n + patch.left + column));
    for (TermId load : loads_) patch.points.back().Loaded(load);
  }
  return patch;
}

void Epilogue::Finish(Patch& patch, const WarpPlace& place, const Fragments& layout,
                      absl::Span<const Id> results) const {
  const DotTraits& traits = context_.traits;
  for (size_t number = 0; !results.empty(); ++number, results.remove_prefix(layout.size())) {
    b_.Do(Opcode::kWarpBarrier);
    for (int i = patch.first; i < patch.first + patch.count; ++i)
      b_.Store(staging_,
               StagedAt(place.warp, layout.Row(i) - patch.top, layout.Column(i) - patch.left),
               results[i]);
    b_.Do(Opcode::kWarpBarrier);
    for (int i = 0; i < patch.count; ++i) {
      const Id value = b_.Load(staging_, patch.staged[i]);
      if (traits.needs_whole_rows) {
        patch.points[i].SetLoaded(stores_[number]->value, value);
      } else {
        patch.points[i].SetResult(traits.products[number].stage, {value});
      }
    }
  }
  for (const Stage* stage : stores_) {
    for (Point& point : patch.points) point.Store(*stage);
  }
}

}  // namespace cinn_like::cuda
