#include "cinn_like/api/device.h"

#include <glog/logging.h>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "runtime/cuda/cuda_driver.h"

namespace cinn_like::boundary {

absl::StatusOr<Device> Device::Parse(absl::string_view name) {
  if (name == "auto") return Device{kAuto};
  if (name == "cpu") return Device{kCpu};
  if (name == "sim") return Device{kSimulator};
  if (name == "cuda") return Device{kCuda};
  int gpu = 0;
  absl::string_view number = name;
  if (absl::ConsumePrefix(&number, "cuda:") && absl::SimpleAtoi(number, &gpu) && gpu >= 0)
    return Device{kCuda, gpu};
  return BadInput("--device=", name, ": choose one of auto, cuda, cuda:N, cpu, sim");
}

absl::StatusOr<std::unique_ptr<Driver>> Device::OpenGpu() const {
  CudaOptions options = CudaOptions::FromEnvironment();
  options.device = gpu;
  return OpenCudaDriver(options);
}

bool Device::FallsBackAfter(const absl::Status& failure) const {
  if (kind != kAuto || !MeansNoUsableGpu(failure)) return false;
  if (!absl::IsUnavailable(failure)) {
    LOG_FIRST_N(WARNING, 1) << "running on the CPU: " << failure.message();
  }
  return true;
}

}  // namespace cinn_like::boundary
