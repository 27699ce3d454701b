// Reads PTX text.
#pragma once

#include "absl/status/statusor.h"
#include "runtime/sim/decoding/ptx_syntax.h"

namespace cinn_like::sim {

// Debug information is skipped; any other directive that is not understood is an error.
absl::StatusOr<Module> ParsePtx(absl::string_view text);

}  // namespace cinn_like::sim
