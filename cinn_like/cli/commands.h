// What the commands do.
#pragma once

#include "cinn_like/options/flags.h"

namespace cinn_like::cli {

absl::Status Execute(const Invocation& invocation);

}  // namespace cinn_like::cli
