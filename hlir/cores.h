// How much of the machine this process may use.
#pragma once

#include <string>

namespace cinn_like {

// The logical processors in the process's affinity mask, or fewer if its control group has a lower
// quota. At least 1. /proc and /sys are looked for in `root`.
int UsableCores(const std::string& root = "/");

}  // namespace cinn_like
