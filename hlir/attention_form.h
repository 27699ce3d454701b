// What the graph passes, fusion and the back ends agree on about an attention.
#pragma once

#include <cstdint>

namespace cinn_like {

// A tile holds whole heads, of queries and keys and of values.
inline constexpr int64_t kWidestHead = 256;

// Dropout may scale the weights by this much. They are not yet divided by their sum when a kernel
// rounds them to 16 bits.
inline constexpr double kMostWeightScale = 256;

// The rows that have zeros in place of weights: none, those that are -inf throughout, or all whose
// softmax is NaN.
enum class ZeroRows : uint8_t { kNone, kMasked, kNan };

}  // namespace cinn_like
