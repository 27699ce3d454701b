// The runtime library has no simulator, and so has another definition of this.
#pragma once

#include <memory>

#include "hlir/target.h"
#include "runtime/driver.h"

namespace cinn_like {

absl::StatusOr<std::unique_ptr<Driver>> OpenSimulatedCard(const Gpu& card);

}  // namespace cinn_like
