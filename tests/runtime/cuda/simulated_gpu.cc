// Puts the simulator behind the mock of libcuda, for programs that know nothing of either and find
// libcuda.so.1 on LD_LIBRARY_PATH. Its card is a small one. Their environment controls it:
//
//   MOCK_CUDA_ARCH, MOCK_CUDA_VERSION   The card's architecture, 90, and the driver's CUDA, 13000
//   MOCK_CUDA_INIT                      What cuInit returns
//   MOCK_CUDA_SMS, MOCK_CUDA_BYTES      The card's SMs, 8, and its memory
//   MOCK_CUDA_GLITCH=1                  The first launch spoils what its last pointer points to
//   MOCK_CUDA_LOG                       A file that gets the counts of what happened, at exit
#include <elf.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <utility>

#include "runtime/sim/decoding/cubin.h"
#include "runtime/sim/decoding/ptx_parser.h"
#include "runtime/sim/simulator.h"
#include "tests/runtime/cuda/mock_cuda.h"

namespace cinn_like {
namespace {

int64_t Setting(const char* name, int64_t otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : otherwise;
}

// A code says little, so the simulator's own words go to standard error.
CUresult Report(const absl::Status& status, CUresult failure) {
  if (status.ok()) return CUDA_SUCCESS;
  std::cerr << "simulated GPU: " << status.message() << "\n";
  return failure;
}

// A cubin ends with its tables of sections and segments.
size_t CubinBytes(const void* image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  return std::max(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                  header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
}

class SimulatedGpu : public MockDevice {
 public:
  explicit SimulatedGpu(const Gpu& target) : simulator_(target, {.host_threads = 1}) {}

  CUresult Allocate(CUdeviceptr* address, size_t bytes) override {
    if (bytes > free_bytes_) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = simulator_.Allocate(static_cast<int64_t>(bytes)).value();
    free_bytes_ -= sizes_[*address] = bytes;
    return CUDA_SUCCESS;
  }
  CUresult AllocateMapped(CUdeviceptr* address, void** host, size_t bytes) override {
    if (bytes != sizeof(uint32_t)) return CUDA_ERROR_NOT_SUPPORTED;
    if (bytes > free_bytes_) return CUDA_ERROR_OUT_OF_MEMORY;
    const MappedWord word = simulator_.AllocateMappedWord().value();
    free_bytes_ -= sizes_[*address = word.device] = bytes;
    *host = const_cast<uint32_t*>(word.host);
    return CUDA_SUCCESS;
  }
  void Free(CUdeviceptr address) override {
    free_bytes_ += sizes_.at(address);
    sizes_.erase(address);
    simulator_.Free(address);
  }
  CUresult Write(CUdeviceptr to, const void* from, size_t bytes) override {
    return Report(simulator_.Upload(to, from, bytes), CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  CUresult Read(void* to, CUdeviceptr from, size_t bytes) override {
    return Report(simulator_.Download(to, from, bytes), CUDA_ERROR_ILLEGAL_ADDRESS);
  }

  // nvrtc_with_ptx.cc has put the PTX after the cubin.
  CUresult Load(const void* image, std::string* code) override {
    const char* const bytes = static_cast<const char*>(image);
    const absl::string_view ptx = bytes + CubinBytes(image);
    const bool is_of_cuda_13 = ptx.find("\n.version 9.") != ptx.npos;
    if (ptx.empty() || (is_of_cuda_13 && MockCudaState().driver_version < 13000))
      return CUDA_ERROR_INVALID_IMAGE;
    code->assign(bytes, ptx.end());
    return CUDA_SUCCESS;
  }

  CUresult Find(const std::string& code, const std::string& name, MockFunction* function) override {
    // The simulator never unloads a kernel, so it is given each only once.
    if (!functions_.contains({code, name})) {
      absl::StatusOr<MockFunction> made = MakeFunction(code, name);
      if (!made.ok()) return Report(made.status(), CUDA_ERROR_NOT_FOUND);
      functions_[{code, name}] = *std::move(made);
    }
    *function = functions_[{code, name}];
    return CUDA_SUCCESS;
  }

 private:
  absl::StatusOr<MockFunction> MakeFunction(absl::string_view code, const std::string& name) {
    const absl::string_view cubin = code.substr(0, CubinBytes(code.data()));
    const absl::string_view ptx = code.substr(cubin.size());
    ASSIGN_OR_RETURN(const KernelHandle kernel, simulator_.Load({name, ptx, cubin}));
    ASSIGN_OR_RETURN(const sim::Module module, sim::ParsePtx(ptx));
    std::vector<size_t> sizes;
    for (const sim::Variable& parameter : module.functions.at(name).parameters)
      sizes.push_back(parameter.bytes);
    const int registers = sim::RegistersPerThread(cubin, name);
    return MockFunction{sizes,
                        [=, this](const MockLaunch& launch) { return Run(kernel, sizes, launch); },
                        [=, this](int threads, size_t shared_bytes) {
                          return simulator_.card().ResidentBlocks(threads, registers, shared_bytes);
                        }};
  }

  // As on a real card, nothing but its value says that a parameter is a pointer.
  KernelArgument ArgumentOf(uint64_t bits) const {
    const auto after = sizes_.upper_bound(bits);
    if (after == sizes_.begin()) return {bits};
    const auto [start, size] = *std::prev(after);
    return {bits, std::max<int64_t>(start + size - bits, 0), /*written=*/true, "device memory"};
  }

  KernelArgument ArgumentOf(const MockTensorMap& map) const {
    const std::map<CUtensorMapDataType, int> bytes = {{CU_TENSOR_MAP_DATA_TYPE_UINT8, 1},
                                                      {CU_TENSOR_MAP_DATA_TYPE_UINT16, 2},
                                                      {CU_TENSOR_MAP_DATA_TYPE_UINT32, 4},
                                                      {CU_TENSOR_MAP_DATA_TYPE_UINT64, 8}};
    const std::map<CUtensorMapSwizzle, int> spans = {{CU_TENSOR_MAP_SWIZZLE_NONE, 0},
                                                     {CU_TENSOR_MAP_SWIZZLE_32B, 32},
                                                     {CU_TENSOR_MAP_SWIZZLE_64B, 64},
                                                     {CU_TENSOR_MAP_SWIZZLE_128B, 128}};
    KernelArgument argument = ArgumentOf(map.address);
    argument.tensor_map = {.element_bytes = bytes.at(map.type),
                           .extents = {map.extents.begin(), map.extents.end()},
                           .stride_bytes = {map.strides.begin(), map.strides.end()},
                           .box = {map.box.begin(), map.box.end()},
                           .swizzle_bytes = spans.at(map.swizzle)};
    return argument;
  }

  CUresult Run(KernelHandle kernel, const std::vector<size_t>& sizes, const MockLaunch& given) {
    MockCuda& mock = MockCudaState();
    const std::vector<unsigned>& shape = given.grid_and_block;
    KernelLaunch launch = {.kernel = kernel,
                           .grid = {shape[0], shape[1], shape[2]},
                           .block = {shape[3], shape[4], shape[5]},
                           .shared_bytes = given.shared_bytes,
                           .cluster = static_cast<int>(given.cluster),
                           .cooperative = given.cooperative};
    DeviceAddress last_pointer = 0;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const uint64_t bits = given.arguments[i];
      launch.arguments.push_back(
          sizes[i] == sizeof(CUtensorMap) ? ArgumentOf(mock.maps.at(bits - 1)) : ArgumentOf(bits));
      if (launch.arguments.back().extent > 0) last_pointer = bits;
    }
    mock.calls["cooperative"] += given.cooperative ? 1 : 0;
    mock.calls["clustered"] += given.cluster > 1 ? 1 : 0;
    mock.calls["dependent"] += given.dependent ? 1 : 0;
    absl::Status status = simulator_.Launch({launch});
    if (std::exchange(glitches_, false)) status.Update(simulator_.Upload(last_pointer, "oops", 4));
    return Report(status, CUDA_ERROR_LAUNCH_FAILED);
  }

  Simulator simulator_;
  std::map<DeviceAddress, size_t> sizes_;
  size_t free_bytes_ = Setting("MOCK_CUDA_BYTES", int64_t{1} << 30);
  bool glitches_ = Setting("MOCK_CUDA_GLITCH", 0) != 0;
  std::map<std::pair<std::string, std::string>, MockFunction> functions_;
};

// The driver ends at exit, and in the child of a fork, as the real one does.
struct Lifetime {
  Lifetime() {
    const int arch = static_cast<int>(Setting("MOCK_CUDA_ARCH", 90));
    Gpu card = NearestGpu(arch).value_or(H100());
    card.sm_count = static_cast<int>(Setting("MOCK_CUDA_SMS", 8));
    MockCuda& mock = MockCudaState();
    mock.device = std::make_shared<SimulatedGpu>(card);
    mock.keeps_launches = false;
    mock.driver_version = static_cast<int>(Setting("MOCK_CUDA_VERSION", 13000));
    if (const int64_t code = Setting("MOCK_CUDA_INIT", 0); code != 0)
      mock.failures["cuInit"] = static_cast<CUresult>(code);
    mock.attributes = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, arch / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, arch % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card.sm_count},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, card.shared_bytes_per_block},
        {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, card.max_cluster > 1},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 4096}};
    pthread_atfork(nullptr, nullptr, [] { MockCudaState().ended = CUDA_ERROR_NOT_INITIALIZED; });
  }

  ~Lifetime() {
    MockCuda& mock = MockCudaState();
    mock.ended = CUDA_ERROR_DEINITIALIZED;
    const char* const path = std::getenv("MOCK_CUDA_LOG");
    if (path == nullptr) return;
    std::ofstream log(path);
    log << "leaked " << mock.live_objects << "\n";
    for (const auto& [name, count] : mock.calls) log << name << " " << count << "\n";
  }
} lifetime;

}  // namespace
}  // namespace cinn_like
