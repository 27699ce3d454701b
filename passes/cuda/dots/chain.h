// Streams over the keys of a chain: each step multiplies scores, weighs them, and multiplies the
// weights.
#pragma once

#include <functional>
#include <vector>

#include "passes/cuda/dots/epilogue.h"
#include "passes/cuda/dots/pipeline.h"
#include "passes/cuda/dots/score_tile.h"

namespace cinn_like::cuda {

struct Weighing {
  // What the two functions update, beside the sums.
  std::vector<kir::Id*> carried;
  // The left operands of the products, one after another. The sums may still be in flight.
  std::function<std::vector<kir::Id>(const ScoreTile&)> weigh;
  // If set, it adjusts the sums before those weights are multiplied.
  std::function<void()> rescale;
};

void StreamChain(const DotContext& context, Pipeline& pipeline, const TileWork& work,
                 const WarpPlace& place, absl::Span<Fragments> sums, const Weighing& weighing);

// In attention.cc: a dot of a softmax, in one pass over the keys. Each row keeps its greatest score
// so far, and the sums of its weights and of its weighted values relative to that.
void ComputeAttention(const DotContext& context, Pipeline& pipeline, const Epilogue& epilogue,
                      const TileWork& work, const WarpPlace& place);

}  // namespace cinn_like::cuda
