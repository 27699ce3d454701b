// Checks the files that a command will write, before it does any work.
#pragma once

#include "cinn_like/options/flags.h"

namespace cinn_like::cli {

// Fails if one cannot be written, or would replace another of them. A mistyped path then costs no
// time, and leaves none of the other files behind.
absl::Status CheckDestinations(const Invocation& invocation);
// Once the model and its inputs are read, fails if one would replace any of the SourceFiles.
absl::Status CheckDestinationsSpareSources(const Invocation& invocation);

}  // namespace cinn_like::cli
