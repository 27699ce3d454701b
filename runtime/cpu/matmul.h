// libxsmm, which multiplies a kernel's tiles with code that it generates for their exact sizes.
#pragma once

namespace cinn_like {

// KernelHost::multiply. It always declines in a build without the library.
bool MultiplyByLibrary(const float* left, long long left_pitch, const float* right,
                       long long right_pitch, float* product, long long product_pitch,
                       long long rows, long long columns, long long depth);

}  // namespace cinn_like
