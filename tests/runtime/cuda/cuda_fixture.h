// A CUDA driver over the mock, which must have given everything back by the end of a test.
#pragma once

#include <memory>
#include <vector>

#include "runtime/cuda/cuda_driver.h"
#include "tests/runtime/cuda/mock_cuda.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {

class CudaDriver : public ::testing::Test {
 protected:
  CudaDriver() {
    // *to = *from + 1
    mock_.kernels["increment"] = {2, [](const std::vector<uint64_t>& arguments) {
                                    if (arguments[0] == 0) return CUDA_ERROR_ILLEGAL_ADDRESS;
                                    *reinterpret_cast<int*>(arguments[0]) =
                                        *reinterpret_cast<int*>(arguments[1]) + 1;
                                    return CUDA_SUCCESS;
                                  }};
  }
  ~CudaDriver() override {
    driver_.reset();
    EXPECT_EQ(mock_.live_objects, 0);
    EXPECT_EQ(mock_.spoiled_captures, 0);
    EXPECT_EQ(MockContextDepth(), 0);
  }

  absl::Status Open() {
    ASSIGN_OR_RETURN(driver_, OpenCudaDriver(options_));
    ASSIGN_OR_RETURN(plain_, driver_->Load({"increment", "", "\177ELF"}));
    ASSIGN_OR_RETURN(waiting_, driver_->Load({"increment", "griddepcontrol.wait;", "\177ELF"}));
    return absl::OkStatus();
  }

  DeviceAddress Cell(int value = 0) {
    const DeviceAddress address = driver_->Allocate(sizeof(value)).value();
    EXPECT_THAT(driver_->Upload(address, &value, sizeof(value)), Succeeds());
    return address;
  }
  int ValueOf(DeviceAddress address) {
    int value = 0;
    EXPECT_THAT(driver_->Download(&value, address, sizeof(value)), Succeeds());
    return value;
  }
  KernelLaunch Increment(DeviceAddress to, DeviceAddress from) const {
    return {.kernel = plain_, .arguments = {{to}, {from}}};
  }
  // Runs `launch` on some cell.
  absl::Status Try(KernelLaunch launch) {
    launch.arguments = {{Cell()}, {Cell()}};
    RETURN_IF_ERROR(driver_->Launch({launch}));
    return driver_->Synchronize();
  }
  // One flag of each launch that has run.
  std::vector<bool> Flags(bool MockLaunch::* flag) {
    EXPECT_THAT(driver_->Synchronize(), Succeeds());
    std::vector<bool> flags;
    for (const MockLaunch& launch : mock_.launches) flags.push_back(launch.*flag);
    return flags;
  }
  void SetArch(int major, int minor) {
    mock_.attributes[CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = major;
    mock_.attributes[CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = minor;
  }

  MockCuda& mock_ = ResetMockCuda();
  // This executable is linked to it, so the loader finds it by name.
  CudaOptions options_ = {.library = "libmock_cuda.so", .blas_library = "libmock_cuda.so"};
  std::unique_ptr<GpuDriver> driver_;
  KernelHandle plain_ = 0;
  KernelHandle waiting_ = 0;
};

}  // namespace cinn_like
