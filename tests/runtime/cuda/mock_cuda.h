// The controls of a stand-in for libcuda. It is written against cuda.h, and returns the errors that
// the real one documents for misuse. Work is held back until the stream is synchronised, so a
// missing wait gives a wrong result.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tests/runtime/cuda/mock_device.h"

namespace cinn_like {

struct MockKernel {
  int parameters = 0;
  // Runs on the host, whose memory stands for the device's.
  std::function<CUresult(const std::vector<uint64_t>& arguments)> body;
};

struct MockLaunch {
  std::string kernel;
  std::vector<unsigned> grid_and_block;
  unsigned shared_bytes = 0;
  unsigned cluster = 1;
  bool cooperative = false;
  bool dependent = false;
  bool from_graph = false;
  std::vector<uint64_t> arguments;
  std::shared_ptr<const MockFunction> function;
  // For a library's launch, which has no function.
  std::function<CUresult()> work;
};

// A kernel's argument for one is its index in MockCuda::maps, plus 1.
struct MockTensorMap {
  CUtensorMapDataType type;
  uint64_t address;
  std::vector<uint64_t> extents;
  std::vector<uint64_t> strides;
  std::vector<uint32_t> box;
  CUtensorMapSwizzle swizzle;
};

struct MockCuda {
  // What the machine has.
  int driver_version = 13000;
  int devices = 1;
  std::shared_ptr<MockDevice> device = std::make_shared<MockDevice>();
  std::map<CUdevice_attribute, int> attributes = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 114},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 227 * 1024},
      {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 1}};
  int resident_blocks_per_sm = 2;
  int resident_clusters = 7;
  std::map<std::string, MockKernel> kernels;
  std::string missing_symbol;
  // Functions, such as "cuMemAlloc", that fail with the given code.
  std::map<std::string, CUresult> failures;
  // Functions that run out of memory once, when `calls` reaches the given count.
  std::map<std::string, int> shortages;
  // What every function returns once the driver is gone.
  CUresult ended = CUDA_SUCCESS;
  bool keeps_launches = true;

  // What has happened.
  std::vector<MockLaunch> launches;
  std::vector<MockTensorMap> maps;
  std::map<std::string, int> calls;
  // Allocations, modules, streams, events, graphs and context references that are still held.
  int live_objects = 0;
  int launch_count = 0;
  // While a MockStream captures, a call that CUDA holds to be unsafe then fails, and is counted.
  bool capturing = false;
  int spoiled_captures = 0;
};

// Starts afresh, and returns the state that the library's functions use.
MockCuda& ResetMockCuda();
// How many contexts this thread has pushed and not popped.
int MockContextDepth();
MockCuda& MockCudaState();
// The libraries' functions hold this while they use the state.
std::unique_lock<std::recursive_mutex> LockMockCuda();
// Queues the launch, or records it if the stream is capturing.
CUresult MockSubmit(CUstream stream, MockLaunch launch);

// A stream of the driver's caller.
class MockStream {
 public:
  MockStream();
  MockStream(const MockStream&) = delete;
  MockStream& operator=(const MockStream&) = delete;
  ~MockStream();

  CUstream get() const { return stream_; }
  CUresult Synchronize() const;
  // Captures what `work` gives to the stream, in the global mode, as PyTorch does. The result
  // replays that, and waits for it.
  std::function<CUresult()> Capture(const std::function<void()>& work) const;

 private:
  CUstream stream_;
};

}  // namespace cinn_like
