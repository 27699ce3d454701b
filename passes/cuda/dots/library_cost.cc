#include "passes/cuda/dots/library_cost.h"

#include <algorithm>

#include "passes/cuda/times.h"

namespace cinn_like {
namespace {

// In microseconds, beyond those of the least kernel.
constexpr double kSetUp = 0.5;
// A tile's steps along k follow each other. The library splits a longer sum than this.
constexpr double kMicrosecondsPerTerm = 0.0006;
constexpr double kLongestSum = 4096;

// On one SM, in a microsecond. TF32 takes twice as long as 16 bits, and float64 as float32.
double PeakMultiplyAdds(const DotProfile& profile, const Target& target) {
  const double size = SizeOf(profile.dtype);
  return profile.fits_tensor_cores() ? target.sm_tensor_rate * 2 / size
                                     : target.sm_instruction_rate * 4 / size;
}

}  // namespace

double LibraryMicroseconds(const DotProfile& profile, const Target& target) {
  const auto typical = [](Expr extent) { return static_cast<double>(Typical(extent)); };
  const DotShape& shape = profile.shape;
  const double k = typical(shape.k);
  // The library knows nothing of our margin.
  const int sms = target.sm_count + target.reserved_sms;
  const double compute = typical(shape.batch) * typical(shape.m) * typical(shape.n) * k *
                         static_cast<double>(profile.products.size()) /
                         (PeakMultiplyAdds(profile, target) * kPeakShare * sms);
  const double memory = profile.bytes / target.dram_bandwidth;
  return kLeastKernelMicroseconds + kSetUp + kMicrosecondsPerTerm * std::min(k, kLongestSum) +
         std::max(memory, compute) + kUnhiddenInMatmul * std::min(memory, compute);
}

}  // namespace cinn_like
