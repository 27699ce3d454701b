// A Program may come from a file, so the runtime checks it before relying on it.
#pragma once

#include "absl/types/span.h"
#include "hlir/status.h"
#include "hlir/target.h"

namespace cinn_like {

class Driver;
struct Program;

// 90 for "sm_90". Unlike TargetNamed, it takes any architecture from sm_75 on, since a program is
// compiled for the exact card that is present.
absl::StatusOr<int> ParseArch(absl::string_view target);
// What a program says that it is for: an instruction set, or the NearestGpu of a GPU.
absl::StatusOr<Target> ParseTarget(absl::string_view target);
// What a processor needs in order to run the set, for a message.
absl::string_view FeaturesOf(const Cpu& cpu);

// Checks that every index is in range, that only writable spaces are written, and that each output
// is. Sizes are checked by LayOut, which this calls if no dimension is open. The kernels' code is
// trusted, as any executable is.
absl::Status ValidateProgram(const Program& program);

// The card that the first program for a GPU is for, if there is one.
std::optional<Gpu> FirstGpuOf(absl::Span<const Program> programs);
bool HasCpuCode(absl::Span<const Program> programs);

// The index of the program for the latest architecture, or the widest instruction set, whose
// machine code runs on the device.
absl::StatusOr<size_t> ChooseProgram(absl::Span<const Program> programs, const Driver& driver);

}  // namespace cinn_like
