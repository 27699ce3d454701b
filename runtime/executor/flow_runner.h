// Runs a program that has a Flow on the caller's tensors.
#pragma once

#include "runtime/executor/runner.h"

namespace cinn_like {

// See Runner::Open. Its runs keep their own memory, and need no workspace.
absl::StatusOr<std::unique_ptr<Runner>> OpenFlow(const Program& program, Driver* driver,
                                                 NamedSizes fixed, int reserved_sms);

}  // namespace cinn_like
