// Places a program's temporary tensors in one allocation.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace cinn_like {

// Memory that is in use from launch `first` to launch `last`, both included.
struct Lifetime {
  int64_t bytes;
  int first;
  int last;
};

struct Arena {
  // One for each lifetime, aligned to 256 bytes.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Lifetimes that overlap get places that do not. They must come in the order in which they begin.
Arena PlanArena(absl::Span<const Lifetime> lifetimes);

}  // namespace cinn_like
