// The time of a call of cuBLASLt. It is a roofline of four constants, fitted to timings on an H100,
// and owes nothing to our own tilings. docs/cost_model.md says how close it is.
#pragma once

#include "hlir/target.h"
#include "passes/analysis/dot_traits.h"

namespace cinn_like {

// The share of the peak rate that the best main loops sustain, as the clock falls under their load.
inline constexpr double kPeakShare = 0.86;
// The share of the shorter of a matmul's memory and compute times that the longer fails to hide.
inline constexpr double kUnhiddenInMatmul = 0.21;

// For a group without a softmax. Several products count as one of their joint size.
double LibraryMicroseconds(const DotProfile& profile, const Target& target);

}  // namespace cinn_like
