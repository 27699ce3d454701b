// What becomes of a tile's sums: they meet those of the other blocks that share the tile, go
// through the group's maps, and are stored.
#pragma once

#include <vector>

#include "passes/lower/fragments.h"
#include "passes/lower/tile_order.h"

namespace cinn_like {

class Epilogue {
 public:
  explicit Epilogue(const DotContext& context);

  // `state` is a thread's partial results. In the last block of the tile to get here, `merge` folds
  // each block's into the first's, in order, and `finish` gets the total.
  using State = std::vector<kir::Id>;
  void Gather(const TileWork& work, State state, absl::FunctionRef<void(State& total, const State& part)> merge,
              absl::FunctionRef<void(const State&)> finish) const;

  // `results` has the values of `layout` for each of the profile's products in turn. They change
  // hands in shared memory, so that each thread gets whole vectors to compute and store.
  void Store(const TileWork& work, const WarpPlace& place, const Fragments& layout, absl::Span<const kir::Id> results) const;

 private:
  void StorePatch(const TileWork& work, const WarpPlace& place, const Fragments& layout, absl::Span<const kir::Id> results, int slab, int first_column) const;

  const DotContext& context_;
  kir::Builder& b_;
  int staging_;
};

}  // namespace cinn_like
