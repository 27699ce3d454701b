// A Program may come from a file, so the runtime checks it before relying on it.
#pragma once

#include "hlir/status.h"

namespace cinn_like {

namespace proto {
class Program;
}  // namespace proto

// 90 for "sm_90". Unlike TargetNamed, it takes any architecture from sm_80 on, since a program is
// compiled for the exact card that is present.
absl::StatusOr<int> ParseArch(absl::string_view target);

// Checks that every index, size and slice is in range, that only writable spaces are written, and
// that each output is. The kernels' code is trusted, as any executable is.
absl::Status ValidateProgram(const proto::Program& program);

}  // namespace cinn_like
