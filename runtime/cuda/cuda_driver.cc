#include "runtime/cuda/cuda_driver.h"

#include <algorithm>
#include <cstdlib>
#include <list>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "runtime/cuda/api.h"
#include "runtime/cuda/card.h"
#include "runtime/cuda/launch_sequence.h"

namespace cinn_like {
namespace cuda {
namespace {

// Sequences that are remembered, with their graphs.
constexpr size_t kMostSequences = 16;

// Makes a context current on this thread for a scope, and then gives back the caller's own. If that
// fails, so do the calls within the scope, which report it.
class CurrentContext {
 public:
  CurrentContext(const Api& api, CUcontext context)
      : api_(api), pushed_(api.CtxPushCurrent(context) == CUDA_SUCCESS) {}
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    if (CUcontext popped = nullptr; pushed_) api_.CtxPopCurrent(&popped);
  }

 private:
  const Api& api_;
  bool pushed_;
};

// All work goes to one stream of the card's primary context, which is the one that PyTorch uses.
class CudaDriver : public Driver {
 public:
  CudaDriver(const Api& api, Card card, CudaOptions options)
      : api_(api), card_(std::move(card)), options_(std::move(options)) {}
  CudaDriver(const CudaDriver&) = delete;
  CudaDriver& operator=(const CudaDriver&) = delete;

  ~CudaDriver() override {
    if (context_ == nullptr) return;
    {
      const CurrentContext current(api_, context_);
      if (stream_ != nullptr) api_.StreamSynchronize(stream_);
      sequences_.clear();
      for (const auto& [address, host] : allocations_) Release(address, host);
      for (const LoadedKernel& kernel : kernels_) api_.ModuleUnload(kernel.module);
      for (CUevent event : {start_, stop_}) {
        if (event != nullptr) api_.EventDestroy(event);
      }
      if (stream_ != nullptr) api_.StreamDestroy(stream_);
    }
    api_.DevicePrimaryCtxRelease(card_.device);
  }

  absl::Status Start() {
    RETURN_IF_ERROR(api_.Check(api_.DevicePrimaryCtxRetain(&context_, card_.device),
                               absl::StrCat("opening ", card_.name)));
    const CurrentContext current(api_, context_);
    RETURN_IF_ERROR(
        api_.Check(api_.StreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "creating a stream"));
    for (CUevent* event : {&start_, &stop_}) {
      RETURN_IF_ERROR(api_.Check(api_.EventCreate(event, CU_EVENT_DEFAULT), "creating an event"));
    }
    return absl::OkStatus();
  }

  std::string name() const override { return card_.name; }
  const Target& target() const override { return card_.target; }
  bool measures_time() const override { return true; }

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override {
    const CurrentContext current(api_, context_);
    CUdeviceptr address = 0;
    RETURN_IF_ERROR(api_.Check(api_.MemAlloc(&address, bytes),
                               absl::StrCat("taking ", bytes, " bytes of GPU memory")));
    allocations_[address] = nullptr;
    return address;
  }

  absl::StatusOr<MappedWord> AllocateMappedWord() override {
    const CurrentContext current(api_, context_);
    void* host = nullptr;
    CUdeviceptr address = 0;
    CUresult result = api_.MemHostAlloc(&host, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP);
    if (result == CUDA_SUCCESS) {
      result = api_.MemHostGetDevicePointer(&address, host, 0);
      if (result != CUDA_SUCCESS) api_.MemFreeHost(host);
    }
    RETURN_IF_ERROR(api_.Check(result, "mapping host memory"));
    allocations_[address] = host;
    const MappedWord word = {address, static_cast<uint32_t*>(host)};
    *word.host = 0;
    return word;
  }

  void Free(DeviceAddress address) override {
    const auto allocation = allocations_.extract(address);
    if (allocation.empty()) return;
    const CurrentContext current(api_, context_);
    // A launch may still be using it. A launch's failure is lasting, so a later call reports it.
    api_.StreamSynchronize(stream_);
    Release(address, allocation.mapped());
  }

  absl::Status Upload(DeviceAddress to, const void* from, int64_t bytes) override {
    const CurrentContext current(api_, context_);
    RETURN_IF_ERROR(
        api_.Check(api_.MemcpyHtoDAsync(to, from, bytes, stream_), "copying to the GPU"));
    return Wait();
  }

  absl::Status Download(void* to, DeviceAddress from, int64_t bytes) override {
    const CurrentContext current(api_, context_);
    RETURN_IF_ERROR(
        api_.Check(api_.MemcpyDtoHAsync(to, from, bytes, stream_), "copying from the GPU"));
    return Wait();
  }

  absl::StatusOr<KernelHandle> Load(const KernelImage& image) override {
    // The driver is given no size: it trusts the ELF header, which a copy also aligns.
    if (!absl::StartsWith(image.cubin, "\177ELF")) return BadInput("it has no machine code");
    const std::string cubin(image.cubin);
    LoadedKernel kernel = {.name = image.name,
                           .starts_early = options_.dependent_launch && target().arch >= 90 &&
                                           absl::StrContains(image.ptx, "griddepcontrol.wait")};
    const CurrentContext current(api_, context_);
    RETURN_IF_ERROR(
        api_.Check(api_.ModuleLoadData(&kernel.module, cubin.data()), "loading its machine code"));
    const CUresult found =
        api_.ModuleGetFunction(&kernel.function, kernel.module, kernel.name.c_str());
    if (found != CUDA_SUCCESS) api_.ModuleUnload(kernel.module);
    RETURN_IF_ERROR(api_.Check(found, "finding its entry point"));
    kernels_.push_back(std::move(kernel));
    return static_cast<KernelHandle>(kernels_.size() - 1);
  }

  absl::Status Launch(absl::Span<const KernelLaunch> launches) override {
    const CurrentContext current(api_, context_);
    ASSIGN_OR_RETURN(LaunchSequence* const sequence, Prepare(launches));
    return sequence->Run();
  }

  absl::Status Synchronize() override {
    const CurrentContext current(api_, context_);
    return Wait();
  }

  absl::StatusOr<double> Time(absl::Span<const KernelLaunch> launches) override {
    const CurrentContext current(api_, context_);
    ASSIGN_OR_RETURN(LaunchSequence* const sequence, Prepare(launches));
    RETURN_IF_ERROR(api_.Check(api_.EventRecord(start_, stream_), "starting the clock"));
    RETURN_IF_ERROR(sequence->Run());
    RETURN_IF_ERROR(api_.Check(api_.EventRecord(stop_, stream_), "stopping the clock"));
    RETURN_IF_ERROR(Wait());
    float milliseconds = 0;
    RETURN_IF_ERROR(
        api_.Check(api_.EventElapsedTime(&milliseconds, start_, stop_), "reading the clock"));
    return 1e3 * milliseconds;
  }

 private:
  absl::Status Wait() { return api_.Check(api_.StreamSynchronize(stream_), "work on the GPU"); }

  void Release(DeviceAddress address, void* mapped_host) {
    if (mapped_host != nullptr) {
      api_.MemFreeHost(mapped_host);
    } else {
      api_.MemFree(address);
    }
  }

  // The sequence for `launches`, holding their arguments. It becomes a graph when it is seen again,
  // unless it is a single launch, which costs no more than a graph's.
  absl::StatusOr<LaunchSequence*> Prepare(absl::Span<const KernelLaunch> launches) {
    const auto known = std::ranges::find_if(
        sequences_, [&](const auto& sequence) { return sequence->Matches(launches); });
    if (known == sequences_.end()) {
      ASSIGN_OR_RETURN(auto created, LaunchSequence::Create(&api_, target(), stream_,
                                                            absl::MakeSpan(kernels_), launches));
      if (sequences_.size() == kMostSequences) sequences_.pop_back();
      return sequences_.emplace_front(std::move(created)).get();
    }
    sequences_.splice(sequences_.begin(), sequences_, known);
    LaunchSequence* sequence = known->get();
    sequence->SetArguments(launches);
    if (options_.graphs && launches.size() > 1) sequence->CaptureOnce();
    return sequence;
  }

  const Api api_;
  const Card card_;
  const CudaOptions options_;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  CUevent start_ = nullptr;
  CUevent stop_ = nullptr;
  // With the host's address for mapped memory, and null for device memory.
  absl::flat_hash_map<DeviceAddress, void*> allocations_;
  std::vector<LoadedKernel> kernels_;
  // The most recently used first.
  std::list<std::unique_ptr<LaunchSequence>> sequences_;
};

bool IsSwitchedOff(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && absl::string_view(value) == "0";
}

}  // namespace
}  // namespace cuda

CudaOptions CudaOptions::FromEnvironment() {
  return {.graphs = !cuda::IsSwitchedOff("CINN_LIKE_CUDA_GRAPHS"),
          .dependent_launch = !cuda::IsSwitchedOff("CINN_LIKE_CUDA_DEPENDENT_LAUNCH")};
}

absl::StatusOr<std::unique_ptr<Driver>> OpenCudaDriver(const CudaOptions& options) {
  ASSIGN_OR_RETURN(const cuda::Api api, cuda::Api::Open(options.library));
  ASSIGN_OR_RETURN(cuda::Card card, cuda::DescribeCard(api, options.device));
  auto driver = std::make_unique<cuda::CudaDriver>(api, std::move(card), options);
  RETURN_IF_ERROR(driver->Start());
  return driver;
}

}  // namespace cinn_like
