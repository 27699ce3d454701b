#include "runtime/sim/instructions/fragments.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/sim/instructions/float_formats.h"
#include "runtime/sim/memory/address.h"

namespace cinn_like::sim {
namespace {

constexpr int kLanesPerRow = kLanes / kFragmentRows;
constexpr LaneMask kFirstRow = 0xf;
constexpr LaneMask kFirstOfEachRow = 0x11111111;

using Halves = std::array<uint16_t, size_t{2} * kLanes>;
using Row [[gnu::vector_size(kFragmentRows * sizeof(float))]] = float;

#ifdef __x86_64__
template <typename Body>
[[gnu::flatten, gnu::target("avx2,fma")]] void RunWithAvx2(const Body& body) {
  body();
}
#endif

// Products of these types are exact in float32, so a fused multiply-add gives the same sums.
template <typename Body>
void RunVectorized(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return RunWithAvx2(body);
#endif
  body();
}

constexpr int RowLength(Element element) {
  return element == Element::kTensorFloat ? 4 : IsByte(element) ? 16 : 8;
}

void Widen(Element element, const Word& fragment, float* __restrict values) {
  const auto halves = std::bit_cast<Halves>(fragment.lanes);
  const auto bytes = std::bit_cast<std::array<uint8_t, size_t{4} * kLanes>>(fragment.lanes);
  if (element == Element::kE5M2) {
    for (size_t i = 0; i < bytes.size(); ++i)
      values[i] = std::bit_cast<float>(kFromHalf(bytes[i] << 8));
  } else if (element == Element::kE4M3) {
    for (size_t i = 0; i < bytes.size(); ++i) {
      const uint32_t half =
          (bytes[i] & 0x7f) == 0x7f ? 0x7fff : (bytes[i] & 0x80) << 8 | (bytes[i] & 0x7f) << 7;
      values[i] = std::bit_cast<float>(kFromHalf(half)) * 256;
    }
  } else if (IsWhole(element)) {
    const int sign = element == Element::kSignedByte ? 0x80 : 0;
    for (size_t i = 0; i < bytes.size(); ++i)
      values[i] = static_cast<float>((bytes[i] ^ sign) - sign);
  } else if (element == Element::kHalf) {
    for (size_t i = 0; i < halves.size(); ++i)
      values[i] = std::bit_cast<float>(kFromHalf(halves[i]));
  } else if (element == Element::kBrainFloat) {
    for (size_t i = 0; i < halves.size(); ++i)
      values[i] = std::bit_cast<float>(uint32_t{halves[i]} << 16);
  } else {
    for (int i = 0; i < kLanes; ++i)
      values[i] = std::bit_cast<float>(fragment.lanes[i] & kTensorFloatBits);
  }
}

// All lanes of the rows in which one of `lanes` is.
LaneMask WholeRows(LaneMask lanes) {
  return ((lanes | lanes >> 1 | lanes >> 2 | lanes >> 3) & kFirstOfEachRow) * kFirstRow;
}

template <int kLength>
void Transpose(const float* __restrict columns, std::array<float, kFragmentRows>* __restrict rows) {
  for (int k = 0; k < kLength; ++k) {
    for (int column = 0; column < kFragmentRows; ++column)
      rows[k][column % 2 * kLanesPerRow + column / 2] = columns[column * kLength + k];
  }
}

template <int kLength>
void MultiplyHalf(const LeftTile& left, const RightTile& right, int half,
                  std::array<PerLane<float>, 2>& products) {
  std::array<Row, kFragmentRows> rows{};
  for (int side = 0; side < 2; ++side) {
    const float* quarter = left.values[half + 2 * side].data();
#pragma GCC unroll 1
    for (int k = 0; k < kLength; ++k) {
      Row factors;
      std::memcpy(&factors, right.values[side * kLength + k].data(), sizeof(Row));
#pragma GCC unroll 8
      for (int row = 0; row < kFragmentRows; ++row)
        rows[row] += quarter[row * kLength + k] * factors;
    }
  }
#pragma GCC unroll 4
  for (size_t row = 0; row < kFragmentRows; row += 2) {
    const Row even = __builtin_shufflevector(rows[row], rows[row + 1], 0, 1, 2, 3, 8, 9, 10, 11);
    const Row odd = __builtin_shufflevector(rows[row], rows[row + 1], 4, 5, 6, 7, 12, 13, 14, 15);
    std::memcpy(&products[0][row * kLanesPerRow], &even, sizeof(Row));
    std::memcpy(&products[1][row * kLanesPerRow], &odd, sizeof(Row));
  }
}

uint32_t AddWhole(uint32_t addend, float product, bool saturates) {
  const int64_t sum = static_cast<int32_t>(addend) + static_cast<int64_t>(product);
  return static_cast<uint32_t>(saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
}

}  // namespace

void LoadFragment(const Memory& memory, const uint64_t* offsets, bool transposed, Word& fragment) {
  Halves halves;
  UndefinedBytes undefined{};
  for (size_t row = 0; row < kFragmentRows; ++row) {
    std::memcpy(&halves[row * kFragmentRows], memory.data() + offsets[row], kChunkBytes);
    for (uint32_t holes = memory.UndefinedMask<kChunkBytes>(offsets[row]); holes != 0;
         holes &= holes - 1) {
      const size_t byte = std::countr_zero(holes);
      const size_t at =
          transposed ? byte / 2 * kChunkBytes + row * 2 + byte % 2 : row * kChunkBytes + byte;
      undefined[at % 4] |= kLaneBit[at / 4];
    }
  }
  if (transposed) {
    const Halves rows = halves;
    for (size_t row = 0; row < kFragmentRows; ++row) {
      for (size_t column = 0; column < kFragmentRows; ++column)
        halves[column * kFragmentRows + row] = rows[row * kFragmentRows + column];
    }
  }
  fragment.Set(kAllLanes, std::bit_cast<Lanes>(halves), undefined);
}

LeftTile::LeftTile(Element element, const std::array<const Word*, 4>& quarters) : element(element) {
  RunVectorized([&] {
    for (int i = 0; i < 4; ++i) Widen(element, *quarters[i], values[i].data());
  });
  for (int half = 0; half < 2; ++half)
    undefined[half] =
        WholeRows(quarters[half]->undefined_lanes() | quarters[half + 2]->undefined_lanes());
}

RightTile::RightTile(Element element, const std::array<const Word*, 2>& halves) {
  RunVectorized([&] {
    for (size_t half = 0; half < 2; ++half) {
      alignas(32) std::array<float, 128> columns;
      Widen(element, *halves[half], columns.data());
      if (IsByte(element)) {
        Transpose<16>(columns.data(), &values[half * 16]);
      } else if (RowLength(element) == 8) {
        Transpose<8>(columns.data(), &values[half * 8]);
      } else {
        Transpose<4>(columns.data(), &values[half * 4]);
      }
    }
  });
  for (const int lane : LanesOf(halves[0]->undefined_lanes() | halves[1]->undefined_lanes())) {
    const int column = lane / kLanesPerRow;
    undefined[column % 2] |= kFirstOfEachRow << column / 2;
  }
}

void MultiplyAdd(const LeftTile& left, const RightTile& right,
                 const std::array<const Word*, 4>& addends, const std::array<Word*, 4>& sums,
                 bool saturates) {
  RunVectorized([&] {
    alignas(32) std::array<Lanes, 4> results;
    std::array<LaneMask, 4> undefined;
    for (int half = 0; half < 2; ++half) {
      alignas(32) std::array<PerLane<float>, 2> products;
      if (IsByte(left.element)) {
        MultiplyHalf<16>(left, right, half, products);
      } else if (RowLength(left.element) == 8) {
        MultiplyHalf<8>(left, right, half, products);
      } else {
        MultiplyHalf<4>(left, right, half, products);
      }
      for (int odd = 0; odd < 2; ++odd) {
        const int word = 2 * half + odd;
        const Word& addend = *addends[word];
        for (int lane = 0; lane < kLanes; ++lane) {
          results[word][lane] =
              IsWhole(left.element)
                  ? AddWhole(addend.lanes[lane], products[odd][lane], saturates)
                  : std::bit_cast<uint32_t>(
                        Canonical(products[odd][lane] + std::bit_cast<float>(addend.lanes[lane])));
        }
        undefined[word] = addend.undefined_lanes() | left.undefined[half] | right.undefined[odd];
      }
    }
    for (int word = 0; word < 4; ++word)
      sums[word]->Set(kAllLanes, results[word], WhollyUndefined(undefined[word]));
  });
}

}  // namespace cinn_like::sim
