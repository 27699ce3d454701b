// A token of a language model is hundreds of short loops, each of which streams weights from
// memory. One core cannot use the bandwidth that another leaves while it waits for a loop's end. So
// a thread that waits asks for the start of its share of the weights that come next.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "runtime/driver.h"

namespace cinn_like {

// Large tensors that one launch reads and that no launch writes. Unused places are empty.
using Weights = std::array<DeviceRange, 2>;

// For each launch, those of the next one that has any.
void FindNextWeights(absl::Span<const KernelLaunch> launches, std::vector<Weights>& next);

// One thread's way through its share. Tasks mostly take a tensor's rows in order, so the threads'
// shares are taken to be equal stretches. It only prefetches, so the tensors may be gone.
class ReadAhead {
 public:
  ReadAhead() = default;
  ReadAhead(const Weights& weights, int member, int threads);

  // Asks for a few more cache lines, about as many as arrive between two polls.
  void Step();

 private:
  Weights left_{};
};

}  // namespace cinn_like
