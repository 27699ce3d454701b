// Winograd's minimal filtering F(2x2, 3x3), as Lavin and Gray apply it to convolutions: a tile of 2
// by 2 results takes 16 multiplications for each pair of channels instead of 36.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Rewrites each float32 convolution by constant 3 by 3 weights with strides of 1, if it has enough
// channels and pixels to gain, as 16 dots between sums and differences of neighbours. A result
// still depends on its own window alone, but an infinity there may become NaN, so this is for
// Numerics::kDefault. It follows ArrangeWindows.
Graph UseWinograd(const Graph& graph);

}  // namespace cinn_like
