// The `.cinn` file: a compiled program, stored. docs/runtime.md gives the layout.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "hlir/status.h"

namespace cinn_like {

struct Program;
class SharedBytes;

// `programs` are one model for different targets. A constant that several have is stored once.
//
// Writes atomically. Equal programs give equal bytes: what the report says of one particular
// compilation or run (times, the device, the simulator's counters) is left out.
absl::Status SavePrograms(absl::Span<const Program> programs, const std::string& path);
// Gives `write` the contents of that file, in parts that last only for the call.
absl::Status SerializePrograms(
    absl::Span<const Program> programs,
    absl::FunctionRef<absl::Status(absl::Span<const absl::string_view>)> write);

// At least one, and each has passed ValidateProgram. Their constants share one copy of the file. A
// file that is truncated, corrupt or from a newer version is called that.
absl::StatusOr<std::vector<Program>> LoadPrograms(const std::string& path);
// The same for a file that is in memory, which the first copies and the second shares.
absl::StatusOr<std::vector<Program>> LoadProgramsFromMemory(absl::string_view file);
absl::StatusOr<std::vector<Program>> ParsePrograms(const SharedBytes& file);

}  // namespace cinn_like
