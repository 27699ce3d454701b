// What a Driver also implements if its library calls need scratch memory. That is tens of
// megabytes, which dozens of executors in one process should not each keep.
#pragma once

#include <cstdint>

#include "runtime/driver.h"

namespace cinn_like {

class WorkspaceBorrower {
 public:
  virtual ~WorkspaceBorrower() = default;

  // OpenLibrary, but it leaves a workspace of its own to the first launch that needs one. Returns
  // that workspace's size, or 0 if there is no library.
  virtual int64_t OpenLibraryWithoutWorkspace() = 0;
  // LaunchOn, with that many bytes at `workspace`, which is aligned to 256.
  virtual absl::Status LaunchWithWorkspace(void* stream, DeviceRange zeroed,
                                           absl::Span<const KernelLaunch> launches,
                                           DeviceAddress workspace) = 0;
};

}  // namespace cinn_like
