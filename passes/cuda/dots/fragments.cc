#include "passes/cuda/dots/fragments.h"

#include <array>

namespace cinn_like::cuda {

WarpPlace::WarpPlace(const Tiling& tiling, Expr warp, Expr lane)
    : warp(warp),
      lane(lane),
      column(warp % tiling.warps_n * (tiling.n / tiling.warps_n)),
      slabs(tiling.m / tiling.warps_m / Fragments::kSlabRows) {
  // The warps of a warpgroup take one slab each of every 64 rows.
  const int together = tiling.instruction == Tiling::kWarpgroup ? Tiling::kWarpgroupWarps : 1;
  const Expr down = warp % tiling.warps() / tiling.warps_n;
  slab_stride = together * Fragments::kSlabRows;
  row = down / together * slabs * slab_stride + down % together * Fragments::kSlabRows;
}

Fragments::Fragments(const DotContext& context, const WarpPlace& place, int columns)
    : builder_(&context.builder),
      place_(place),
      columns_(columns),
      part_lanes_(std::array{1, 4, columns / 2}[context.tiling.instruction]) {
  parts.assign(size() / part_lanes_, builder_->Zeros(context.traits.sum_type(), part_lanes_));
}

std::vector<kir::Id> Fragments::Values() const {
  std::vector<kir::Id> values(size());
  for (int i = 0; i < size(); ++i)
    values[i] = builder_->Lane(parts[i / part_lanes_], i % part_lanes_);
  return values;
}

void Fragments::Assign(absl::Span<const kir::Id> values) {
  for (size_t i = 0; i < parts.size(); ++i)
    parts[i] =
        builder_->Pack(builder_->TypeOf(values[0]), values.subspan(i * part_lanes_, part_lanes_));
}

void Fragments::AddCarried(std::vector<kir::Id*>& carried) {
  for (kir::Id& part : parts) carried.push_back(&part);
}

}  // namespace cinn_like::cuda
