// Which tile, and which of its steps, each item of a launch's work is.
#pragma once

#include "passes/cuda/dots/shared_tile.h"

namespace cinn_like::cuda {

struct TileWork {
  // Of the tile's first result.
  Expr batch, m, n;
  // The tile's number, and which of the blocks that share it this is.
  Expr tile, split;
  // Its steps. `first` is not above `limit`.
  Expr first, limit;

  Corner CornerAt(const Tiling& tiling, Expr step) const {
    return {batch, {m, n, step * tiling.k, 0}};
  }
};

// `item` is below the tiles times the splits.
TileWork Locate(const DotContext& context, Expr item);

}  // namespace cinn_like::cuda
