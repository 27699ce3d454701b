// The functions of libcuda that we call, resolved at run time.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>

#include "hlir/status.h"

namespace cinn_like::cuda {

// A function's signature depends on the version that it is asked for at. One number here selects
// both the symbol and its type from cudaTypedefs.h, so newer headers or drivers cannot change them.
#define CINN_LIKE_CUDA_FUNCTIONS(X)                  \
  X(GetErrorName, 6000)                              \
  X(GetErrorString, 6000)                            \
  X(Init, 2000)                                      \
  X(DeviceGetCount, 2000)                            \
  X(DeviceGet, 2000)                                 \
  X(DeviceGetName, 2000)                             \
  X(DeviceGetAttribute, 2000)                        \
  X(DevicePrimaryCtxRetain, 7000)                    \
  X(DevicePrimaryCtxRelease, 11000)                  \
  X(CtxPushCurrent, 4000)                            \
  X(CtxPopCurrent, 4000)                             \
  X(ThreadExchangeStreamCaptureMode, 10010)          \
  X(MemAlloc, 3020)                                  \
  X(MemFree, 3020)                                   \
  X(MemHostAlloc, 2020)                              \
  X(MemHostGetDevicePointer, 3020)                   \
  X(MemFreeHost, 2000)                               \
  X(MemcpyHtoDAsync, 3020)                           \
  X(MemcpyDtoHAsync, 3020)                           \
  X(MemcpyDtoDAsync, 3020)                           \
  X(MemsetD8Async, 3020)                             \
  X(TensorMapEncodeTiled, 12000)                     \
  X(ModuleLoadData, 2000)                            \
  X(ModuleUnload, 2000)                              \
  X(ModuleGetFunction, 2000)                         \
  X(FuncSetAttribute, 9000)                          \
  X(OccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
  X(OccupancyMaxActiveClusters, 11070)               \
  X(LaunchKernelEx, 11060)                           \
  X(StreamCreate, 2000)                              \
  X(StreamDestroy, 4000)                             \
  X(StreamSynchronize, 2000)                         \
  X(StreamWaitEvent, 3020)                           \
  X(StreamIsCapturing, 10000)                        \
  X(StreamBeginCapture, 10010)                       \
  X(StreamGetCaptureInfo, 12030)                     \
  X(StreamEndCapture, 10000)                         \
  X(GraphInstantiateWithFlags, 11040)                \
  X(GraphExecKernelNodeSetParams, 12000)             \
  X(GraphLaunch, 10000)                              \
  X(GraphExecDestroy, 10000)                         \
  X(GraphDestroy, 10000)                             \
  X(EventCreate, 2000)                               \
  X(EventDestroy, 4000)                              \
  X(EventRecord, 2000)                               \
  X(EventElapsedTime, 2000)

// Members have no "cu" prefix, since cuda.h defines many of those names as macros.
struct Api {
  // Opens and initialises the library, which then stays loaded.
  static absl::StatusOr<Api> Open(const std::string& library);

  // Such as "copying to the GPU failed: invalid argument (CUDA_ERROR_INVALID_VALUE)".
  absl::Status Check(CUresult result, absl::string_view action) const;

  // The newest CUDA that the driver supports, such as 12080.
  int driver_version = 0;

#define CINN_LIKE_DECLARE(name, version) PFN_cu##name##_v##version name = nullptr;
  CINN_LIKE_CUDA_FUNCTIONS(CINN_LIKE_DECLARE)
#undef CINN_LIKE_DECLARE
};

}  // namespace cinn_like::cuda
