// How the addresses that a kernel sees are laid out. The top 16 bits of a generic address are a tag
// that says where the pointer came from, so an access that runs from one slice of an arena into the
// next is caught even if both slices are arguments of the launch.
#pragma once

#include <cstdint>

namespace cinn_like::sim {

inline constexpr int kTagShift = 48;
// Tags 1 to n name the launch's arguments, and the next ones the kernel's variables.
inline constexpr uint64_t kSharedTag = 0x7ff0;
inline constexpr uint64_t kLocalTag = 0x7ff1;

constexpr uint64_t TagOf(uint64_t address) { return address >> kTagShift; }
constexpr uint64_t Tagged(uint64_t tag, uint64_t address) { return (tag << kTagShift) + address; }

// Far from zero, so that a negative offset leaves the tag alone.
inline constexpr uint64_t kVariableAddress = uint64_t{1} << 40;

// A shared address has 32 bits. The top 8 are zero for the block's own memory, and otherwise one
// more than the rank in the cluster of the block that owns it.
inline constexpr int kRankShift = 24;
inline constexpr uint32_t kSharedOffsetMask = (1U << kRankShift) - 1;

}  // namespace cinn_like::sim
