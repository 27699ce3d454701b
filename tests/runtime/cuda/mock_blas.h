// The controls of a stand-in for cuBLASLt, which shares a library with the mock of libcuda. It
// computes column-major products from the descriptors that it is given, when the stream gets there.
#pragma once

#include <cstdint>

namespace cinn_like {

struct MockBlas {
  bool starts = true;
  bool has_algorithm = true;
  // What cublasLtMatmul returns instead of running, unless it is 0.
  int failure = 0;

  // Of the last product that was queued.
  int compute_type = 0;
  uint32_t reduction_schemes = 0;
  uint64_t workspace = 0;
};

MockBlas& ResetMockBlas();

}  // namespace cinn_like
