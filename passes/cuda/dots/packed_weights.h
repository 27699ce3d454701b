// A matmul of few rows with 4-bit weights. Only one warp needs each weight, so it goes from global
// memory to that warp's fragments, and never to shared memory.
#pragma once

#include "passes/cuda/dots/pipeline.h"

namespace cinn_like::cuda {

// Whether all the right operands can go straight to the fragments.
bool UnpacksIntoFragments(const DotTraits& traits, const Tiling& tiling);

void StreamPackedWeights(const DotContext& context, Pipeline& pipeline, const TileWork& work,
                         const WarpPlace& place, std::vector<Fragments>& sums);

}  // namespace cinn_like::cuda
