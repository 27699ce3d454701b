// The flag --device, which compilations and sessions share.
#pragma once

#include <cstdint>
#include <memory>

#include "hlir/status.h"
#include "runtime/driver.h"

namespace cinn_like::boundary {

struct Device {
  enum Kind : uint8_t { kAuto, kCuda, kCpu, kSimulator };

  static absl::StatusOr<Device> Parse(absl::string_view name);
  absl::StatusOr<std::unique_ptr<Driver>> OpenGpu() const;

  Kind kind = kAuto;
  int gpu = 0;
};

}  // namespace cinn_like::boundary
