// A dot of a softmax, in one pass over the keys. Each row keeps its greatest score so far, and the
// sums of its weights and of its weighted values relative to that.
#pragma once

#include "passes/cuda/dots/epilogue.h"
#include "passes/cuda/dots/pipeline.h"

namespace cinn_like {

void ComputeAttention(const DotContext& context, Pipeline& pipeline, const Epilogue& epilogue,
                      const TileWork& work, const WarpPlace& place);

}  // namespace cinn_like
