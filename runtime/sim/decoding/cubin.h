// The one fact that the simulator needs and PTX lacks: how many registers a thread takes.
#pragma once

#include "absl/strings/string_view.h"

namespace cinn_like::sim {

// 0 if `binary` is empty or does not say.
int RegistersPerThread(absl::string_view cubin, absl::string_view kernel);

}  // namespace cinn_like::sim
