// Linux may grant more memory than the machine has, and then kill the process as it fills the
// pages.
#pragma once

#include <unistd.h>

#include <cstdint>

namespace cinn_like {

inline int64_t HostMemoryBytes() {
  static const int64_t kBytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return kBytes;
}

}  // namespace cinn_like
