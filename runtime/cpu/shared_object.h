// A kernel's shared object, loaded from its bytes.
#pragma once

#include <memory>
#include <string>

#include "hlir/status.h"
#include "runtime/cpu/kernel_abi.h"

namespace cinn_like {

struct LoadedKernel {
  // Keeps `entry` valid.
  std::shared_ptr<void> library;
  KernelEntry entry = nullptr;
};

// Needs no compiler, keeps no file open and leaves none behind.
absl::StatusOr<LoadedKernel> LoadSharedObject(absl::string_view bytes, const std::string& entry);

}  // namespace cinn_like
