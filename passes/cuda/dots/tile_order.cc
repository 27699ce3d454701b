#include "passes/cuda/dots/tile_order.h"

namespace cinn_like::cuda {
namespace {

// Under a causal mask the last rows take longest, so they start first. Blocks that take turns get
// them from both ends alternately.
Expr RowAt(const DotContext& context, Expr place, Expr rows) {
  if (context.traits.key_bounds.empty()) return place;
  if (context.tiling.persistent_blocks == 0)
    return context.traits.last_rows_see_most() ? rows - 1 - place : place;
  const Expr from_end = context.builder.Bind("from_end", place / 2, rows);
  return from_end + (1 - place % 2) * (rows - 1 - 2 * from_end);
}

}  // namespace

TileWork Locate(const DotContext& context, Expr item) {
  kir::Builder& b = context.builder;
  const DotShape& shape = context.traits.shape;
  const Tiling& tiling = context.tiling;
  const Expr down = CeilDiv(shape.m, tiling.m);
  const Expr across = CeilDiv(shape.n, tiling.n);
  TileWork work{.tile = item / tiling.splits, .split = item % tiling.splits};
  work.batch = b.Bind("matrix", work.tile / (down * across), shape.batch);

  // Within a band, tiles go down and then across. The last band may be lower.
  const Expr within = b.Bind("tile", work.tile % (down * across), down * across);
  const Expr top = within / (across * tiling.band) * tiling.band;
  const Expr height =
      ProvablyDivisible(down, tiling.band) ? tiling.band : Max(Min(down - top, tiling.band), 1);
  const Expr in_band = within % (across * tiling.band);
  const Expr row = top + in_band % height;
  work.m = b.Bind("row", RowAt(context, row, down), down) * tiling.m;
  work.n = b.Bind("column", in_band / height, across) * tiling.n;

  Expr first = 0;
  Expr limit = CeilDiv(shape.k, tiling.k);
  for (const KeyBound& bound : context.traits.key_bounds) {
    // The bound at row 0, to which the row's number is added.
    const Expr start = bound.last_seen - shape.m_index();
    if (bound.above) limit = Min(limit, Max((start + work.m + tiling.m - 1) / tiling.k + 1, 0));
    if (!bound.above) first = Max(first, (start + work.m) / tiling.k);
  }
  if (const std::optional<TermId> last = context.traits.last_key)
    limit =
        Min(limit,
            context.At(work.batch, Axis::kM, 0, Axis::kK, 0).Count(*last, shape.k) / tiling.k + 1);
  const Expr share = CeilDiv(Max(limit - first, 0), tiling.splits);
  work.first = Min(first + work.split * share, limit);
  work.limit = tiling.splits == 1 ? limit : Min(work.first + share, limit);
  return work;
}

}  // namespace cinn_like::cuda
