#include "passes/lower/epilogue.h"

#include <algorithm>

#include "passes/schedule/tiling_cost.h"

namespace cinn_like {
namespace {

using kir::Id;
using kir::Opcode;

constexpr int kPiece = 4;

// The swizzle keeps four rows apart while pairs are written, and two while vectors are read.
Expr StagedAt(Expr warp, Expr row, Expr column) {
  return (warp * kStagedRows + row) * kStagedColumns + Xor(column / kPiece, row % 4 * 2 + row % 2) * kPiece + column % kPiece;
}

}  // namespace

Epilogue::Epilogue(const DotContext& context)
    : context_(context),
      b_(context.builder),
      staging_(b_.Allocate(kir::Buffer::kShared, context.profile.sum_type(), context.tiling.warps() * kStagedRows * kStagedColumns)) {}

void Epilogue::Gather(const TileWork& work, State state, absl::FunctionRef<void(State&, const State&)> merge, absl::FunctionRef<void(const State&)> finish) const {
  const Tiling& tiling = context_.tiling;
  if (tiling.splits == 1) return finish(state);
  const Expr tiles = tiling.Tiles(context_.profile.shape);
  const auto count = static_cast<int64_t>(state.size());
  const int64_t pieces = DivideUp(count, kPiece);
  const int partials = b_.Allocate(kir::Buffer::kWorkspace, context_.profile.sum_type(), tiles * tiling.splits * pieces * tiling.threads() * kPiece);
  const auto at = [&](Expr split, int64_t i) {
    return (((work.tile * tiling.splits + split) * pieces + i / kPiece) * tiling.threads() + b_.thread()) * kPiece + i % kPiece;
  };
  for (int64_t i = 0; i < count; ++i) b_.Store(partials, at(work.split, i), state[i]);
  b_.If(b_.Emit({.opcode = Opcode::kArriveLast, .immediate = tiling.splits, .index = work.tile + b_.AllocateCounters(tiles)}), [&] {
    std::vector<Id*> carried;
    for (int64_t i = 0; i < count; ++i) carried.push_back(&(state[i] = b_.Load(partials, at(0, i))));
    b_.For({"split", 1, tiling.splits}, carried, [&](Expr split) {
      State part(count);
      for (int64_t i = 0; i < count; ++i) part[i] = b_.Load(partials, at(split, i));
      merge(state, part);
    });
    finish(state);
  });
}

void Epilogue::Store(const TileWork& work, const WarpPlace& place, const Fragments& layout, absl::Span<const Id> results) const {
  for (int column = 0; column < layout.columns(); column += kStagedColumns) {
    b_.Forgetting([&] {
      for (int slab = 0; slab < place.slabs; ++slab) StorePatch(work, place, layout, results, slab, column);
    });
  }
}

void Epilogue::StorePatch(const TileWork& work, const WarpPlace& place, const Fragments& layout, absl::Span<const Id> results, int slab, int first_column) const {
  const DotProfile& profile = context_.profile;
  const int width = std::min(kStagedColumns, layout.columns() - first_column);
  const Expr top = place.FirstRow(slab);
  const Expr left = place.column + first_column;

  std::vector<AxisPoint> points;
  std::vector<Expr> staged;
  const bool along_n = profile.store_axis == DotAxis::kN;
  const int lanes = profile.store_lanes;
  const int vectors_in_line = (along_n ? width : kStagedRows) / lanes;
  for (int i = 0; i < width / 2; ++i) {
    const Expr vector = place.lane + i / lanes * Target::kWarpSize;
    const Expr fast = vector % vectors_in_line * lanes + i % lanes;
    const Expr row = along_n ? vector / vectors_in_line : fast;
    const Expr column = along_n ? fast : vector / vectors_in_line;
    points.push_back(context_.At(work.batch, DotAxis::kM, work.m + top + row, DotAxis::kN, work.n + left + column));
    staged.push_back(StagedAt(place.warp, row, column));
  }

  const int first = (slab * layout.columns() + first_column) / 2;
  for (const DotProduct& product : profile.products) {
    b_.Do(Opcode::kWarpBarrier);
    for (int i = first; i < first + width / 2; ++i)
      b_.Store(staging_, StagedAt(place.warp, layout.Row(i) - top, layout.Column(i) - left), results[i]);
    b_.Do(Opcode::kWarpBarrier);
    for (size_t i = 0; i < points.size(); ++i) points[i].SetResult(product.stage, b_.Load(staging_, staged[i]));
    results.remove_prefix(layout.size());
  }
  for (const Stage& stage : profile.group.stages) {
    for (size_t i = 0; stage.kind == Stage::kStore && i < points.size(); ++i) points[i].Store(stage);
  }
}

}  // namespace cinn_like
