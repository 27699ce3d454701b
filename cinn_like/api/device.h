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
  // Whether the CPU is to stand in after that failure of OpenGpu. Where there is a GPU, the user is
  // warned once that it goes unused.
  bool FallsBackAfter(const absl::Status& failure) const;

  Kind kind = kAuto;
  int gpu = 0;
};

}  // namespace cinn_like::boundary
