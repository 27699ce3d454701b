// Matrices as the tensor cores spread them over a warp's registers, and their product.
//
// One word of a warp is a matrix of 8 rows of 16 bytes, with four lanes to a row.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/sim/machine/lanes.h"
#include "runtime/sim/memory/memory.h"

namespace cinn_like::sim {

inline constexpr int kFragmentRows = 8;

enum class Element : uint8_t {
  kHalf,
  kBrainFloat,
  kTensorFloat,
  kE4M3,
  kE5M2,
  kUnsignedByte,
  kSignedByte
};
constexpr bool IsByte(Element element) { return element >= Element::kE4M3; }
constexpr bool IsWhole(Element element) { return element >= Element::kUnsignedByte; }

class Instruction;
// The types of the sums and of both operands in `mma` and `wgmma`. Returns those of the operands.
std::array<Element, 2> TakeProductTypes(Instruction& in);

// Reads a row from each of 8 offsets. A transposed matrix has elements of 16 bits.
void LoadFragment(const Memory& memory, const uint64_t* offsets, bool transposed, Word& fragment);

// 16 rows of 32 bytes, widened to float32. Sums of products of bytes are exact in that.
struct LeftTile {
  // The upper left, lower left, upper right and lower right quarters.
  LeftTile(Element element, const std::array<const Word*, 4>& quarters);

  Element element;
  alignas(32) std::array<std::array<float, 128>, 4> values;
  // For the upper and the lower half, the lanes of the rows that have an undefined element.
  std::array<LaneMask, 2> undefined;
};

// 8 columns of 32 bytes, widened to float32.
struct RightTile {
  // The first and the second half of the depth. A fragment's rows are the tile's columns.
  RightTile(Element element, const std::array<const Word*, 2>& halves);

  // By depth, with the even columns before the odd ones, as an accumulator's words have them.
  alignas(32) std::array<std::array<float, kFragmentRows>, 32> values;
  // For even and odd columns, the lanes that hold one with an undefined element.
  std::array<LaneMask, 2> undefined{};
};

// sums = left right + addends, in float32, or for integers in int32. The four words hold the even
// and the odd columns of the upper half, and then of the lower. A word may be both an addend and a
// sum.
void MultiplyAdd(const LeftTile& left, const RightTile& right,
                 const std::array<const Word*, 4>& addends, const std::array<Word*, 4>& sums,
                 bool saturates = false);

}  // namespace cinn_like::sim
