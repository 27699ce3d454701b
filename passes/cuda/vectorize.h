#pragma once

#include "passes/kernel/kernel_ir.h"

namespace cinn_like::kir {

// Joins scalar loads, and scalar stores, into vectors of up to 16 bytes wherever they share a mask,
// are provably adjacent, and start provably aligned.
void Vectorize(Kernel& kernel);

// Where a thread stores two 8-byte vectors that each adjoin its neighbour's, as when it narrows
// 16-bit values to 8 bits, the two trade halves and store 16 bytes each.
void WidenNarrowStores(Kernel& kernel);

}  // namespace cinn_like::kir
