#include "tests/runtime/cuda/mock_device.h"

#include <cstdlib>
#include <cstring>

#include "tests/runtime/cuda/mock_cuda.h"

namespace cinn_like {
namespace {

void* Host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

}  // namespace

CUresult MockDevice::Allocate(CUdeviceptr* address, size_t bytes) {
  *address = reinterpret_cast<CUdeviceptr>(std::memset(std::malloc(bytes), 0x55, bytes));
  return CUDA_SUCCESS;
}

CUresult MockDevice::AllocateMapped(CUdeviceptr* address, void** host, size_t bytes) {
  const CUresult result = Allocate(address, bytes);
  *host = Host(*address);
  return result;
}

void MockDevice::Free(CUdeviceptr address) { std::free(Host(address)); }

CUresult MockDevice::Write(CUdeviceptr to, const void* from, size_t bytes) {
  std::memcpy(Host(to), from, bytes);
  return CUDA_SUCCESS;
}

CUresult MockDevice::Read(void* to, CUdeviceptr from, size_t bytes) {
  std::memcpy(to, Host(from), bytes);
  return CUDA_SUCCESS;
}

CUresult MockDevice::Load(const void* /*image*/, std::string* /*code*/) { return CUDA_SUCCESS; }

CUresult MockDevice::Find(const std::string& /*code*/, const std::string& name,
                          MockFunction* function) {
  const MockCuda& mock = MockCudaState();
  if (!mock.kernels.contains(name)) return CUDA_ERROR_NOT_FOUND;
  *function = {std::vector(mock.kernels.at(name).parameters, sizeof(uint64_t)),
               [&mock](const MockLaunch& launch) {
                 return mock.kernels.at(launch.kernel).body(launch.arguments);
               },
               [&mock](int, size_t) { return mock.resident_blocks_per_sm; }};
  return CUDA_SUCCESS;
}

}  // namespace cinn_like
