// The loops that weights go through, which are worth more speed than a Cursor has.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "hlir/reference/strided.h"

namespace cinn_like::reference {
namespace {

// A transposed block of this many rows and columns stays in the first-level cache.
constexpr int64_t kBlock = 32;

struct Steps {
  int64_t extent = 1;
  int64_t from = 0;
  int64_t to = 0;
};

template <int kBytes>
void CopyRows(const char* from, char* to, Steps rows, Steps columns) {
  if (columns.from == 1 && columns.to == 1) {
    for (int64_t i = 0; i < rows.extent; ++i)
      std::memcpy(to + i * rows.to * kBytes, from + i * rows.from * kBytes,
                  columns.extent * kBytes);
    return;
  }
  for (int64_t first = 0; first < columns.extent; first += kBlock) {
    const int64_t end = std::min(first + kBlock, columns.extent);
    for (int64_t i = 0; i < rows.extent; ++i) {
      for (int64_t j = first; j < end; ++j) {
        std::memcpy(to + (i * rows.to + j * columns.to) * kBytes,
                    from + (i * rows.from + j * columns.from) * kBytes, kBytes);
      }
    }
  }
}

// Removes from both the axis along which `leader` takes the shortest steps.
Steps TakeFastestAxis(const Strided& leader, Strided& from, Strided& to) {
  const auto slower = [](Strided::Axis a, Strided::Axis b) {
    return std::pair(a.extent == 1, std::abs(a.stride)) <
           std::pair(b.extent == 1, std::abs(b.stride));
  };
  if (leader.axes.empty()) return {};
  const auto axis = std::ranges::min_element(leader.axes, slower) - leader.axes.begin();
  const Steps steps{from.axes[axis].extent, from.axes[axis].stride, to.axes[axis].stride};
  from.axes.erase(from.axes.begin() + axis);
  to.axes.erase(to.axes.begin() + axis);
  return steps;
}

// `magnitude` is a float32 without its sign.
uint32_t MagnitudeInF16(uint32_t magnitude) {
  constexpr uint32_t kTooLarge = std::bit_cast<uint32_t>(0x1p16F);
  constexpr uint32_t kLeastNormal = std::bit_cast<uint32_t>(0x1p-14F);
  if (magnitude >= kTooLarge) return magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  // The last place of a half is that of a subnormal float16, so the addition does the rounding.
  if (magnitude < kLeastNormal)
    return std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
           std::bit_cast<uint32_t>(0.5F);
  return (magnitude - ((127U - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

uint32_t MagnitudeInBF16(uint32_t magnitude) {
  return magnitude > 0x7f800000 ? 0x7fc0 : (magnitude + 0x7fff + (magnitude >> 16 & 1)) >> 16;
}

}  // namespace

void CopyElements(const Strided& from, Strided to) {
  if (from.size() == 0) return;
  Strided outer = from;
  const Steps columns = TakeFastestAxis(to, outer, to);
  const Steps rows = TakeFastestAxis(outer, outer, to);
  const int bytes = SizeOf(from.dtype());
  const auto copy = bytes == 1   ? CopyRows<1>
                    : bytes == 2 ? CopyRows<2>
                    : bytes == 4 ? CopyRows<4>
                                 : CopyRows<8>;
  const int64_t blocks = (rows.extent + kBlock - 1) / kBlock;
  outer.axes.push_back({blocks, rows.from * kBlock});
  to.axes.push_back({blocks, rows.to * kBlock});
  ForEachRange(outer.size(), std::min(kBlock, rows.extent) * columns.extent,
               [&](int64_t begin, int64_t end) {
                 Cursor source(outer, begin);
                 Cursor target(to, begin);
                 for (int64_t i = begin; i < end; ++i) {
                   const Steps some{std::min(kBlock, rows.extent - i % blocks * kBlock), rows.from,
                                    rows.to};
                   copy(from.storage.data() + source.NextOffset() * bytes,
                        to.storage.data() + target.NextOffset() * bytes, some, columns);
                 }
               });
}

void NarrowFloats(const char* from, int64_t count, DType dtype, char* to) {
  for (int64_t i = 0; i < count; ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, from + i * sizeof(bits), sizeof(bits));
    const uint32_t magnitude = bits & 0x7fffffff;
    const auto narrow =
        static_cast<uint16_t>((bits >> 31 << 15) | (dtype == kF16 ? MagnitudeInF16(magnitude)
                                                                  : MagnitudeInBF16(magnitude)));
    std::memcpy(to + i * sizeof(narrow), &narrow, sizeof(narrow));
  }
}

}  // namespace cinn_like::reference
