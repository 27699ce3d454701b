// Lets a profiler see each launch of the runs that one thread makes on the host.
#pragma once

#include <cstdint>

namespace cinn_like {

// It is called with each launch's step before that starts, and with -1 after the last has ended.
using LaunchObserver = void (*)(int32_t step);
inline constinit thread_local LaunchObserver launch_observer = nullptr;

}  // namespace cinn_like
