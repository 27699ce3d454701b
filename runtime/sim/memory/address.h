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
// A tensor map among the parameters is at its position times its size.
inline constexpr uint64_t kParameterTag = 0x7ff2;
inline constexpr int64_t kTensorMapBytes = 128;

constexpr uint64_t TagOf(uint64_t address) { return address >> kTagShift; }
constexpr uint64_t Tagged(uint64_t tag, uint64_t address) { return (tag << kTagShift) + address; }

// Far from zero, so that a negative offset leaves the tag alone.
inline constexpr uint64_t kVariableAddress = uint64_t{1} << 40;

// A shared address has 32 bits. The top 8 are zero for the block's own memory, and otherwise one
// more than the rank in the cluster of the block that owns it.
inline constexpr int kRankShift = 24;
inline constexpr uint32_t kSharedOffsetMask = (1U << kRankShift) - 1;

// Swizzles, ldmatrix, wgmma and tensor copies all move shared memory in chunks of this size.
inline constexpr int kChunkBytes = 16;

// Where a swizzle over `span` bytes (32, 64 or 128; 16 for none) puts the byte at a shared address.
constexpr uint32_t Swizzled(uint32_t address, uint32_t span) {
  return address ^ (address >> 3 & (span - kChunkBytes));
}

}  // namespace cinn_like::sim
