// The epilogue of `wgmma` for results of 16 bits. A warp finishes them where they are, in its
// fragments, and puts patch after patch into shared memory with `stmatrix`. Tensor stores take
// those to global memory while it goes on, and leave out what lies past the edges.
#pragma once

#include <vector>

#include "passes/cuda/dots/fragments.h"
#include "passes/cuda/dots/tile_order.h"

namespace cinn_like::cuda {

class TensorStores {
 public:
  // The tiling must have `stores_by_tensor`.
  TensorStores(const DotContext& context, absl::Span<const Stage* const> stores);

  // `value(store, i)` is what goes to that one of the stores from value i of the layout, in its
  // type.
  void Store(const TileWork& work, const WarpPlace& place, const Fragments& layout,
             absl::FunctionRef<kir::Id(size_t store, int i)> value) const;

 private:
  const DotContext& context_;
  kir::Builder& b_;
  const std::vector<const Stage*> stores_;
  std::vector<MappedMatrix> matrices_;
  // Two patches for each warp, so that it fills one while the other is read.
  int staging_;
};

}  // namespace cinn_like::cuda
