// Places a program's temporary tensors in one allocation.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace cinn_like {

// Memory that is in use from launch `first` to launch `last`, both included.
struct Lifetime {
  // At the typical sizes.
  int64_t bytes;
  int first;
  int last;
};

// The places are relative, so they are right at every size: each lifetime starts at the first
// multiple of 256 bytes that is past the ends of those that it comes `after`.
struct Arena {
  // The lifetimes' numbers. Each follows all that it comes after.
  std::vector<int> order;
  // By lifetime.
  std::vector<std::vector<int>> after;

  // At the typical sizes: where each lifetime starts, where the last ends, and the most that is in
  // use during one launch.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  int64_t peak_live_bytes = 0;
};

// Lifetimes that overlap get places that do not. They must come in the order in which they begin.
Arena PlanArena(absl::Span<const Lifetime> lifetimes);

}  // namespace cinn_like
