// The read-only registers that tell a thread where it is, such as %tid.x.
#pragma once

#include "absl/strings/string_view.h"
#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

// The handler that writes the register's value to its one output, or null if the name is unknown.
Handler FindSpecialRegister(absl::string_view name);

}  // namespace cinn_like::sim
