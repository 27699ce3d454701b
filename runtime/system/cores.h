// How much of the machine this process may use.
#pragma once

namespace cinn_like {

// The logical processors in the process's affinity mask, or fewer if its control group has a lower
// quota. At least 1.
int UsableCores();

}  // namespace cinn_like
