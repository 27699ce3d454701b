// The simulator works on a whole warp at a time. Every register is made of 32-bit words: a
// predicate or a 16-bit value takes one, and a 64-bit value two.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace cinn_like::sim {

inline constexpr int kLanes = 32;

using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

template <typename T>
using PerLane = std::array<T, kLanes>;
using Lanes = PerLane<uint32_t>;

// A table, because loops that shift by the lane number do not vectorize on every processor.
inline constexpr PerLane<LaneMask> kLaneBit = [] {
  PerLane<LaneMask> bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = LaneMask{1} << lane;
  return bits;
}();

inline int FirstLane(LaneMask mask) { return std::countr_zero(mask); }

// The lanes of a mask in rising order, as in `for (int lane : LanesOf(mask))`.
class LanesOf {
 public:
  explicit LanesOf(LaneMask mask) : rest_(mask) {}

  LanesOf begin() const { return *this; }
  static LanesOf end() { return LanesOf(0); }
  int operator*() const { return FirstLane(rest_); }
  void operator++() { rest_ &= rest_ - 1; }
  friend bool operator==(LanesOf, LanesOf) = default;

 private:
  LaneMask rest_;
};

template <typename Condition>
LaneMask LanesWhere(Condition condition) {
  LaneMask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    mask |= kLaneBit[lane] & -static_cast<LaneMask>(condition(lane));
  }
  return mask;
}

// For each of a word's four bytes, the lanes in which that byte is undefined.
using UndefinedBytes = std::array<LaneMask, 4>;

constexpr UndefinedBytes WhollyUndefined(LaneMask mask) { return {mask, mask, mask, mask}; }

// Where a register's value came from, as far as wgmma cares. A plain copy keeps it, since ptxas
// gives the two names one register.
struct Origin {
  // The group of the wgmma that made it, from 1, and that instruction's N; or else 0.
  uint32_t group = 0;
  uint16_t columns = 0;
  // Another instruction made it after the last wgmma.fence.
  bool unfenced = false;
};

struct alignas(32) Word {
  Lanes lanes{};
  UndefinedBytes undefined{};
  Origin origin;
  // The last group with a wgmma that took this register as part of its A.
  uint32_t read_by_group = 0;

  LaneMask undefined_lanes() const {
    return undefined[0] | undefined[1] | undefined[2] | undefined[3];
  }

  // For a predicate.
  LaneMask true_lanes() const {
    return LanesWhere([this](int lane) { return (lanes[lane] & 1) != 0; });
  }

  void SetUndefined(LaneMask mask, const UndefinedBytes& bytes) {
    for (int i = 0; i < 4; ++i) undefined[i] = (undefined[i] & ~mask) | (bytes[i] & mask);
  }

  // Lanes outside `mask` keep what they hold.
  void Set(LaneMask mask, const Lanes& values, const UndefinedBytes& bytes = {}) {
    SetUndefined(mask, bytes);
    origin = {.unfenced = true};
    if (mask == kAllLanes) {
      lanes = values;
      return;
    }
    Lanes blend;
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t chosen = -static_cast<uint32_t>((mask & kLaneBit[lane]) != 0);
      blend[lane] = (values[lane] & chosen) | (lanes[lane] & ~chosen);
    }
    lanes = blend;
  }

  void Fill(LaneMask mask, uint32_t value) {
    Lanes values;
    values.fill(value);
    Set(mask, values);
  }
};

}  // namespace cinn_like::sim
