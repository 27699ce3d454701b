// What lies behind the mock of libcuda: memory, and a way to run kernels.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace cinn_like {

struct MockLaunch;

struct MockFunction {
  std::vector<size_t> parameter_bytes;
  std::function<CUresult(const MockLaunch&)> run;
  // On one SM.
  std::function<int(int threads, size_t shared_bytes)> resident_blocks;
};

// Unless these are overridden, its memory is the host's and its kernels are MockCuda::kernels.
class MockDevice {
 public:
  virtual ~MockDevice() = default;

  virtual CUresult Allocate(CUdeviceptr* address, size_t bytes);
  virtual CUresult AllocateMapped(CUdeviceptr* address, void** host, size_t bytes);
  // Takes either kind.
  virtual void Free(CUdeviceptr address);
  virtual CUresult Write(CUdeviceptr to, const void* from, size_t bytes);
  virtual CUresult Read(void* to, CUdeviceptr from, size_t bytes);

  // Keeps in `code` what Find needs of the image.
  virtual CUresult Load(const void* image, std::string* code);
  virtual CUresult Find(const std::string& code, const std::string& name, MockFunction* function);
};

}  // namespace cinn_like
