// Products of few rows with a `right` that was read as a left operand is, so that each result is
// the product of two lines. A Linear layer's weights and an attention's keys lie so.
#pragma once

#include "passes/cpu/dots/operand_tile.h"

namespace cinn_like::cpu {

// If it `fetches`, the right operand comes from memory, and its later lines are asked for
// meanwhile.
void MultiplyLines(const DotTask& task, const TileProduct& product, bool fetches);

}  // namespace cinn_like::cpu
