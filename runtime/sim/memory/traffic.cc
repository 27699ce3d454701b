#include "runtime/sim/memory/traffic.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

namespace cinn_like::sim {
namespace {

constexpr uint64_t kSectorBytes = 32;
constexpr int kBankBytes = 4;
constexpr int kWavefrontBytes = 128;

// Returns how many of the bits were not yet set.
int Touch(uint64_t& word, uint64_t bits) {
  const std::atomic_ref<uint64_t> shared(word);
  if ((shared.load(std::memory_order_relaxed) & bits) == bits) return 0;
  return std::popcount(bits & ~shared.fetch_or(bits, std::memory_order_relaxed));
}

// The most different units of 1 << shift bytes that the lanes want from the same banks.
int Wavefronts(const Request& request, LaneMask lanes, int shift) {
  const uint32_t last_column = (kWavefrontBytes >> shift) - 1;
  std::array<Lanes, kWavefrontBytes / kBankBytes> columns;
  std::array<uint8_t, kWavefrontBytes / kBankBytes> heights{};
  uint8_t highest = 1;
  for (const int lane : LanesOf(lanes)) {
    const auto unit = static_cast<uint32_t>(request.offsets[lane] >> shift);
    Lanes& column = columns[unit & last_column];
    uint8_t& height = heights[unit & last_column];
    int row = 0;
    while (row < height && column[row] != unit) ++row;
    if (row < height) continue;
    column[height++] = unit;
    highest = std::max(highest, height);
  }
  return highest;
}

}  // namespace

void CountTraffic(const Request& request, uint64_t origin, uint64_t* touched,
                  BufferTraffic& traffic) {
  PerLane<uint64_t> sorted;
  sorted[0] = request.offsets[FirstLane(request.lanes)] - origin;
  int64_t count = 1;
  bool rising = true;
  for (const int lane : LanesOf(request.lanes & (request.lanes - 1))) {
    sorted[count] = request.offsets[lane] - origin;
    rising &= sorted[count - 1] <= sorted[count];
    ++count;
  }
  if (!rising) std::sort(sorted.begin(), sorted.begin() + count);

  const uint64_t access_bits = (uint64_t{1} << request.bytes) - 1;
  int64_t addresses = 1;
  int64_t sectors = 1;
  int64_t new_bytes = 0;
  uint64_t bits = access_bits << sorted[0] % 64;
  for (int i = 1; i < count; ++i) {
    const uint64_t difference = sorted[i] ^ sorted[i - 1];
    addresses += difference != 0 ? 1 : 0;
    sectors += difference >= kSectorBytes ? 1 : 0;
    if (difference >= 64) new_bytes += Touch(touched[sorted[i - 1] / 64], std::exchange(bits, 0));
    bits |= access_bits << sorted[i] % 64;
  }
  traffic.distinct_bytes += new_bytes + Touch(touched[sorted[count - 1] / 64], bits);
  traffic.accessed_bytes += count * request.bytes;
  traffic.vector_bytes += request.bytes >= 16 ? count * request.bytes : 0;
  traffic.sectors += sectors;
  traffic.sector_bytes_used += addresses * request.bytes;
}

void CountRun(uint64_t offset, int64_t bytes, uint64_t origin, uint64_t* touched,
              BufferTraffic& traffic) {
  const uint64_t first = offset - origin;
  const uint64_t end = first + bytes;
  for (uint64_t at = first; at < end;) {
    const uint64_t count = std::min(end - at, 64 - at % 64);
    traffic.distinct_bytes += Touch(touched[at / 64], ~uint64_t{0} >> (64 - count) << at % 64);
    at += count;
  }
  traffic.accessed_bytes += bytes;
  traffic.vector_bytes += bytes;
  traffic.sectors += static_cast<int64_t>((end - 1) / kSectorBytes - first / kSectorBytes + 1);
  traffic.sector_bytes_used += bytes;
}

int CountBankConflicts(const Request& request) {
  // Wide accesses are served a half or a quarter of the warp at a time.
  const int shift = std::countr_zero(static_cast<unsigned>(std::max(request.bytes, kBankBytes)));
  const int phase_lanes = kWavefrontBytes >> shift;
  int conflicts = 0;
  for (int first = 0; first < kLanes; first += phase_lanes) {
    const LaneMask phase = kAllLanes >> (kLanes - phase_lanes) << first;
    conflicts += Wavefronts(request, request.lanes & phase, shift) - 1;
  }
  return conflicts;
}

}  // namespace cinn_like::sim
