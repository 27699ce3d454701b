#include "runtime/cpu/matmul.h"

#ifdef CINN_LIKE_HAS_LIBXSMM
#include <libxsmm.h>
#endif

namespace cinn_like {

#ifdef CINN_LIKE_HAS_LIBXSMM
bool MultiplyByLibrary(const float* left, long long left_pitch, const float* right,
                       long long right_pitch, float* product, long long product_pitch,
                       long long rows, long long columns, long long depth) {
  // Its code reaches across a whole tile with 32-bit offsets.
  constexpr long long kMostElements = 1 << 28;
  if (depth < 1 || left_pitch < depth || right_pitch < columns ||
      left_pitch > kMostElements / rows || right_pitch > kMostElements / depth)
    return false;
  // Its kernels for other sets may sum in another order.
  [[maybe_unused]] static const bool started = [] {
    libxsmm_init();
    libxsmm_set_target_archid(LIBXSMM_X86_AVX2);
    return true;
  }();
  // Its matrices are column-major, so the operands trade places.
  const auto whole = [](long long x) { return static_cast<libxsmm_blasint>(x); };
  const libxsmm_blasint pitches[] = {whole(right_pitch), whole(left_pitch), whole(product_pitch)};
  const float alpha = 1, beta = 0;
  const int flags = LIBXSMM_GEMM_FLAG_NONE, prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
  const libxsmm_smmfunction multiply =
      libxsmm_smmdispatch(whole(columns), whole(rows), whole(depth), &pitches[0], &pitches[1],
                          &pitches[2], &alpha, &beta, &flags, &prefetch);
  if (multiply != nullptr) multiply(right, left, product);
  return multiply != nullptr;
}
#else
bool MultiplyByLibrary(const float*, long long, const float*, long long, float*, long long,
                       long long, long long, long long) {
  return false;
}
#endif

}  // namespace cinn_like
