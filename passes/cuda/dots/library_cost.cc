#include <algorithm>

#include "passes/cuda/dots/dots.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

// In microseconds, beyond those of the least kernel.
constexpr double kSetUp = 0.5;
// A tile's steps along k follow each other. The library splits a longer sum than this.
constexpr double kMicrosecondsPerTerm = 0.0006;
constexpr double kLongestSum = 4096;

// On one SM, in a microsecond. TF32 takes twice as long as 16 bits, and float64 as float32.
double PeakMultiplyAdds(const DotTraits& traits, const Gpu& target) {
  const double size = SizeOf(traits.dtype);
  return traits.fits_tensor_cores() ? target.sm_tensor_rate * 2 / size
                                    : target.sm_instruction_rate * 4 / size;
}

}  // namespace

double LibraryMicroseconds(const DotTraits& traits, const Gpu& target) {
  const DotShape& shape = traits.shape;
  const double k = TypicalCount(shape.k);
  // The library knows nothing of our margin.
  const int sms = target.sm_count + target.reserved_sms;
  const double compute = TypicalCount(shape.batch) * TypicalCount(shape.m) * TypicalCount(shape.n) *
                         k * static_cast<double>(traits.products.size()) /
                         (PeakMultiplyAdds(traits, target) * kPeakShare * sms);
  const double memory = traits.bytes / target.dram_bandwidth;
  return kLeastKernelMicroseconds + kSetUp + kMicrosecondsPerTerm * std::min(k, kLongestSum) +
         std::max(memory, compute) + kUnhiddenInMatmul * std::min(memory, compute);
}

}  // namespace cinn_like::cuda
