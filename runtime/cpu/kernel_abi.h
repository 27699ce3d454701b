// What a kernel for the CPU and the runtime that calls it agree on. This text is also part of every
// kernel's source, so it includes nothing. Stored programs rely on it: members may only be
// appended.
#ifndef CINN_LIKE_RUNTIME_CPU_KERNEL_ABI_H_
#define CINN_LIKE_RUNTIME_CPU_KERNEL_ABI_H_

namespace cinn_like {

// `scratch` has the launch's bytes for each thread, aligned to 64. Its contents are undefined.
using KernelTask = void (*)(const void* closure, long long index, char* scratch);

struct KernelHost {
  // Runs the task for each index below `count`, on any threads, and returns when all have ended.
  void (*parallel_for)(const KernelHost* host, long long count, KernelTask task,
                       const void* closure);
  // Some kernels in stored programs offer a tile to a matmul library here. It always declines, and
  // they then multiply the tile themselves.
  bool (*multiply)(const float* left, long long left_pitch, const float* right,
                   long long right_pitch, float* product, long long product_pitch, long long rows,
                   long long columns, long long depth);
};

// Each argument is a pointer that is aligned to 16 bytes, or a size.
using KernelEntry = void (*)(const KernelHost* host, const unsigned long long* arguments);

}  // namespace cinn_like

#endif  // CINN_LIKE_RUNTIME_CPU_KERNEL_ABI_H_
