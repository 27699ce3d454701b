// The host's own processor as a device.
#pragma once

#include <memory>

#include "hlir/status.h"
#include "runtime/driver.h"

namespace cinn_like {

// Kernels run on the calling thread and up to `threads` - 1 others; 0 is one thread for each core
// that the process may use. Its target is the widest instruction set that the processor has, and it
// runs the narrower ones too. A launch is complete when it returns.
absl::StatusOr<std::unique_ptr<Driver>> OpenCpuDriver(int threads = 0);

}  // namespace cinn_like
