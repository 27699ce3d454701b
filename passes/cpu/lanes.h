// What the lanes of a vector do together.
#pragma once

#include <utility>

#include "passes/kernel/loops.h"

namespace cinn_like::cpu {

// Merges the lanes' states in a fixed order, and leaves scalars.
void ReduceAcrossLanes(kir::Builder& builder, Accumulator& accumulator);

// Each lane folded with all those before it, and as a scalar the last of those.
std::pair<kir::Id, kir::Id> ScanAcrossLanes(kir::Builder& builder, Combiner combiner,
                                            kir::Id value);

// With as many vectors as lanes and an `apart` of 1, lane i of the result is the sum of the
// lanes of vector i. With fewer vectors it does part of that, and a second call the rest. For 16
// lanes, one may take vectors 0 to 3, 4 to 7 and so on with an `apart` of 1, and then those four
// results with 4. Or one takes vectors 0, 4, 8 and 12 and so on with 4, and then the results
// with 1.
kir::Id SumEachVector(kir::Builder& builder, absl::Span<kir::Id> vectors, int apart);

// Turns a square of as many vectors as there are lanes.
void TransposeSquare(kir::Builder& builder, absl::Span<kir::Id> vectors);

// Makes a vector of each value that depends on Kernel::lane. Its operands may still be scalars.
// No condition of a loop or branch may depend on the lane. Afterwards:
//   - a vector load or store starts at `index` and has the stride `second`, or if it has one more
//     operand than usual, goes to those indices. A store streams only if it is dense and aligned;
//   - a vector load with an `immediate` has each lane's offset from `index` in four bits of that;
//   - a vector kIndexValue is `index` plus `second` for each lane. Only if it has an `immediate`
//     does `index` still hold the lane, or symbols that are bound to vectors;
//   - a vector kNegative is likewise, with a `second` of 1 or -1.
void SpreadLanes(kir::Kernel& kernel);

}  // namespace cinn_like::cpu
