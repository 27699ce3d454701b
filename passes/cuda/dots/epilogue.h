// What becomes of a tile's sums: they meet those of the other blocks that share the tile, go
// through the group's maps, and are stored.
#pragma once

#include <optional>
#include <vector>

#include "passes/cuda/dots/fragments.h"
#include "passes/cuda/dots/pipeline.h"
#include "passes/cuda/dots/tensor_stores.h"

namespace cinn_like::cuda {

class Epilogue {
 public:
  explicit Epilogue(const DotContext& context);

  // `state` is a thread's partial results. In the last block of the tile to get here, `merge` folds
  // each block's into the first's, in order, and `finish` gets the total. The loading warps of
  // `wgmma` never get here, so each computing warp merges with the same warp of the other blocks.
  using State = std::vector<kir::Id>;
  void MergeSplits(const TileWork& work, const WarpPlace& place, State state,
                   absl::FunctionRef<void(State& total, const State& part)> merge,
                   absl::FunctionRef<void(const State&)> finish) const;

  // `results` has the values of `layout` for each of the traits's products in turn. Where the
  // traits need whole rows, they are the finished values of each of the `stores` instead. Without
  // tensor stores, they change hands in shared memory, so that each thread gets whole vectors to
  // compute and store.
  void Store(const TileWork& work, const WarpPlace& place, const Fragments& layout,
             absl::Span<const kir::Id> results) const;

  const std::vector<const Stage*>& stores() const { return stores_; }

 private:
  // The results that a warp stages together.
  struct Patch {
    // The values of the layout that are in it, and its corner in the tile.
    int first, count;
    Expr top, left;
    // Those that the thread gets in exchange, and where.
    std::vector<Point> points;
    std::vector<Expr> staged;
  };

  void StoreByTensor(const TileWork& work, const WarpPlace& place, const Fragments& layout,
                     absl::Span<const kir::Id> results) const;
  // Also starts the loads that the patch needs.
  Patch Prepare(const TileWork& work, const WarpPlace& place, const Fragments& layout, int slab,
                int first_column) const;
  void Finish(Patch& patch, const WarpPlace& place, const Fragments& layout,
              absl::Span<const kir::Id> results) const;

  const DotContext& context_;
  kir::Builder& b_;
  // One of these two is used.
  int staging_ = -1;
  std::optional<TensorStores> tensor_stores_;
  // Those that keep the columns, and their loads that no result decides.
  std::vector<const Stage*> stores_;
  std::vector<TermId> loads_;
};

// Runs the reductions of a tile's results, which are given as for Epilogue::Store, and the stores
// that read those.
void ReduceColumns(const DotContext& context, Pipeline& pipeline, const Epilogue& epilogue,
                   const TileWork& work, const WarpPlace& place, const Fragments& layout,
                   absl::Span<const kir::Id> results);

}  // namespace cinn_like::cuda
