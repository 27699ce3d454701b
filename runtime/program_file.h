// The `.cinn` file: a compiled program, stored. docs/runtime.md gives the layout.
#pragma once

#include <string>

#include "hlir/status.h"

namespace cinn_like {

struct Program;

// Writes atomically. Equal programs give equal bytes: what the report says of one particular
// compilation or run (times, the device, the simulator's counters) is left out.
absl::Status SaveProgram(const Program& program, const std::string& path);

// The program has passed ValidateProgram. A file that is truncated, corrupt or from a newer version
// is called that.
absl::StatusOr<Program> LoadProgram(const std::string& path);

}  // namespace cinn_like
