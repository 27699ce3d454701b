// Turns an entry point of a parsed module into ops.
#pragma once

#include "absl/status/statusor.h"
#include "runtime/sim/decoding/kernel.h"
#include "runtime/sim/decoding/ptx_syntax.h"

namespace cinn_like::sim {

// The kernel points into `module`. An instruction that the simulator does not know is an error,
// whether or not a thread would reach it.
absl::StatusOr<Kernel> DecodeKernel(const Module& module, absl::string_view name);

}  // namespace cinn_like::sim
