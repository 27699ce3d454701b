#include "passes/cuda/grid.h"

#include <algorithm>

#include "hlir/expr_sizes.h"

namespace cinn_like::cuda {

Expr UsableSms(const Gpu& target) {
  // The cards of one architecture have up to a fifth more SMs than its usual one. A bound lets the
  // sums over all blocks be unrolled.
  const int most = target.sm_count + target.sm_count / 4;
  return SmCount({std::min(Gpu::kFewestSms, target.sm_count), most}, target.sm_count);
}

Grid GridOf(const Group& group, const RowSchedule& schedule, Expr sms) {
  const Expr tiles = schedule.TilesFor(group.rows);
  if (!IsCooperative(group, schedule))
    return {schedule.grows_with_rows ? tiles : schedule.rows.blocks, schedule.inner.blocks};
  const Expr room = sms * std::max(schedule.blocks_per_sm, 1);
  if (group.folds_rows()) return {Min(std::max<int64_t>(tiles.range().max, 1), room)};
  // On a smaller card, as many rows are in flight, and fewer blocks share each.
  const Expr rows = Min(schedule.rows.blocks, room);
  return {rows, Min(schedule.inner.blocks, Max(room / rows, 1))};
}

Expr PersistentBlocks(const DotShape& shape, const Tiling& tiling, Expr sms) {
  // With a block for each tile, the card's own scheduler does the same.
  if (tiling.Tiles(shape).range().max <= tiling.persistent_blocks) return tiling.persistent_blocks;
  return Max(sms * tiling.persistent_blocks / sms.hint() / tiling.cluster, 1) * tiling.cluster;
}

Expr BlocksOf(const DotShape& shape, const Tiling& tiling, Expr sms) {
  const Expr tiles = tiling.Tiles(shape);
  return tiling.persistent_blocks > 0 ? Min(tiles, PersistentBlocks(shape, tiling, sms))
                                      : tiles * tiling.splits;
}

}  // namespace cinn_like::cuda
