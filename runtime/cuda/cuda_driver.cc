#include "runtime/cuda/cuda_driver.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstdlib>
#include <list>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "runtime/cuda/api.h"
#include "runtime/cuda/blas.h"
#include "runtime/cuda/card.h"
#include "runtime/cuda/current_context.h"
#include "runtime/cuda/launch_sequence.h"
#include "runtime/executor/workspace_borrower.h"

namespace cinn_like {
namespace cuda {
namespace {

// Sequences that are remembered, with their graphs.
constexpr size_t kMostSequences = 16;
constexpr DeviceAddress kOwnWorkspace = 0;

// Works in the card's primary context, which is the one that PyTorch uses. Work goes to a stream of
// its own or to the caller's, and an event keeps it in one order across them.
class CudaDriver : public GpuDriver, public WorkspaceBorrower {
 public:
  CudaDriver(const Api& api, Card card, CudaOptions options)
      : api_(api), card_(std::move(card)), options_(std::move(options)) {}
  CudaDriver(const CudaDriver&) = delete;
  CudaDriver& operator=(const CudaDriver&) = delete;

  ~CudaDriver() override {
    if (context_ == nullptr) return;
    {
      const CurrentContext current(api_, context_);
      if (!current.ok()) {
        Abandon();
        return;
      }
      if (stream_ != nullptr) Wait().IgnoreError();
      sequences_.clear();
      blas_.reset();
      for (const auto& [address, host] : allocations_) Release(address, host);
      for (const LoadedKernel& kernel : kernels_) api_.ModuleUnload(kernel.module);
      for (CUevent event : {start_, stop_, elsewhere_}) {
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
    return api_.Check(api_.EventCreate(&elsewhere_, CU_EVENT_DISABLE_TIMING), "creating an event");
  }

  std::string name() const override { return card_.name; }
  absl::string_view kind() const override { return "cuda"; }
  const Gpu& card() const override { return card_.target; }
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
    Wait().IgnoreError();
    Release(address, allocation.mapped());
  }

  absl::Status Upload(DeviceAddress to, const void* from, int64_t bytes) override {
    const CurrentContext current(api_, context_);
    RETURN_IF_ERROR(Rejoin());
    RETURN_IF_ERROR(
        api_.Check(api_.MemcpyHtoDAsync(to, from, bytes, stream_), "copying to the GPU"));
    return Wait();
  }

  absl::Status Download(void* to, DeviceAddress from, int64_t bytes) override {
    const CurrentContext current(api_, context_);
    RETURN_IF_ERROR(Rejoin());
    RETURN_IF_ERROR(
        api_.Check(api_.MemcpyDtoHAsync(to, from, bytes, stream_), "copying from the GPU"));
    return Wait();
  }

  absl::StatusOr<KernelHandle> Load(const KernelImage& image) override {
    // The driver is given no size: it trusts the ELF header, which a copy also aligns.
    if (!absl::StartsWith(image.binary, "\177ELF")) return BadInput("it has no machine code");
    const std::string cubin(image.binary);
    LoadedKernel kernel = {.name = image.name,
                           .starts_early = options_.dependent_launch && card().arch >= 90 &&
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
    RETURN_IF_ERROR(Rejoin());
    busy_here_ = true;
    return sequence->Run(stream_);
  }

  absl::Status LaunchOn(void* stream, DeviceRange zeroed,
                        absl::Span<const KernelLaunch> launches) override {
    return LaunchWithWorkspace(stream, zeroed, launches, kOwnWorkspace);
  }

  absl::Status LaunchWithWorkspace(void* given, DeviceRange zeroed,
                                   absl::Span<const KernelLaunch> launches,
                                   DeviceAddress workspace) override {
    const CurrentContext current(api_, context_);
    auto* const stream = static_cast<CUstream>(given);
    const bool capturing = Captures(stream);
    ASSIGN_OR_RETURN(LaunchSequence* const sequence,
                     Prepare(launches, workspace, /*may_capture=*/!capturing));
    return InOrderOn(stream, capturing, [&] {
      if (zeroed.bytes > 0)
        RETURN_IF_ERROR(api_.Check(api_.MemsetD8Async(zeroed.address, 0, zeroed.bytes, stream),
                                   "zeroing memory"));
      return capturing ? sequence->RunWithoutGraphs(stream) : sequence->Run(stream);
    });
  }

  absl::Status CopyOn(void* given, DeviceAddress to, DeviceRange from) override {
    const CurrentContext current(api_, context_);
    auto* const stream = static_cast<CUstream>(given);
    return InOrderOn(stream, Captures(stream), [&] {
      return api_.Check(api_.MemcpyDtoDAsync(to, from.address, from.bytes, stream),
                        "copying within the GPU");
    });
  }

  bool IsCapturing(void* stream) override {
    const CurrentContext current(api_, context_);
    return Captures(static_cast<CUstream>(stream));
  }

  void OpenLibrary() override {
    if (OpenLibraryWithoutWorkspace() == 0) return;
    const CurrentContext current(api_, context_);
    // A launch that needs it tries again, and reports a failure.
    blas_->UseOwnWorkspace(/*may_allocate=*/true).IgnoreError();
  }

  int64_t OpenLibraryWithoutWorkspace() override {
    if (options_.libraries && !std::exchange(tried_blas_, true)) OpenBlas();
    return blas_ != nullptr ? blas_->workspace_bytes() : 0;
  }

  bool UsesLibrary(const KernelLaunch& launch) override {
    if (!launch.library || OpenLibraryWithoutWorkspace() == 0) return false;
    const CurrentContext current(api_, context_);
    return MatmulPlan::Create(*blas_, launch).value_or(nullptr) != nullptr;
  }

  absl::Status Synchronize() override {
    const CurrentContext current(api_, context_);
    return Wait();
  }

  absl::StatusOr<double> Time(absl::Span<const KernelLaunch> launches) override {
    const CurrentContext current(api_, context_);
    ASSIGN_OR_RETURN(LaunchSequence* const sequence, Prepare(launches));
    RETURN_IF_ERROR(Rejoin());
    busy_here_ = true;
    RETURN_IF_ERROR(api_.Check(api_.EventRecord(start_, stream_), "starting the clock"));
    RETURN_IF_ERROR(sequence->Run(stream_));
    RETURN_IF_ERROR(api_.Check(api_.EventRecord(stop_, stream_), "stopping the clock"));
    RETURN_IF_ERROR(Wait());
    float milliseconds = 0;
    RETURN_IF_ERROR(
        api_.Check(api_.EventElapsedTime(&milliseconds, start_, stop_), "reading the clock"));
    return 1e3 * milliseconds;
  }

 private:
  // Queues work on a caller's stream, after all that this driver was given before.
  absl::Status InOrderOn(CUstream stream, bool capturing, absl::FunctionRef<absl::Status()> queue) {
    if (capturing) return queue();
    if (busy_here_) RETURN_IF_ERROR(Wait());
    if (busy_elsewhere_) RETURN_IF_ERROR(Follow(stream));
    absl::Status status = queue();
    // Also after a failure, since some launches may have started.
    busy_elsewhere_ = true;
    status.Update(api_.Check(api_.EventRecord(elsewhere_, stream), "recording an event"));
    return status;
  }

  // For when CUDA has ended, as in a static destructor or the child of a fork. By then cuBLASLt has
  // destroyed its own statics, and unlike the driver it does not notice.
  void Abandon() {
    for (std::unique_ptr<LaunchSequence>& sequence : sequences_) std::ignore = sequence.release();
    std::ignore = blas_.release();
  }

  bool Captures(CUstream stream) const {
    // If this fails, so does the launch, which reports it.
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return api_.StreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  absl::Status Follow(CUstream stream) {
    return api_.Check(api_.StreamWaitEvent(stream, elsewhere_, 0), "ordering two streams");
  }

  // Puts later work on the driver's own stream after what went to the caller's.
  absl::Status Rejoin() {
    if (!std::exchange(busy_elsewhere_, false)) return absl::OkStatus();
    busy_here_ = true;
    return Follow(stream_);
  }

  absl::Status Wait() {
    RETURN_IF_ERROR(Rejoin());
    busy_here_ = false;
    return api_.Check(api_.StreamSynchronize(stream_), "work on the GPU");
  }

  void Release(DeviceAddress address, void* mapped_host) {
    if (mapped_host != nullptr) {
      api_.MemFreeHost(mapped_host);
    } else {
      api_.MemFree(address);
    }
  }

  void OpenBlas() {
    const CurrentContext current(api_, context_);
    absl::StatusOr<std::unique_ptr<Blas>> blas = Blas::Open(&api_, card(), options_.blas_library);
    if (blas.ok()) {
      blas_ = *std::move(blas);
    } else if (options_.strict) {
      missing_blas_ = Within("opening cuBLASLt", blas.status());
    } else {
      LOG(WARNING) << "running generated kernels in place of library calls: "
                   << blas.status().message();
    }
  }

  absl::Status ReadyLibrary(DeviceAddress workspace, bool may_allocate) {
    if (may_allocate) OpenLibraryWithoutWorkspace();
    if (blas_ == nullptr) return missing_blas_;
    if (workspace == kOwnWorkspace) return blas_->UseOwnWorkspace(may_allocate);
    blas_->UseWorkspace(workspace);
    return absl::OkStatus();
  }

  // The sequence for `launches`, holding their arguments. It is captured when it is seen again.
  absl::StatusOr<LaunchSequence*> Prepare(absl::Span<const KernelLaunch> launches,
                                          DeviceAddress workspace = kOwnWorkspace,
                                          bool may_capture = true) {
    const auto has_call = [](const KernelLaunch& launch) { return launch.library.has_value(); };
    if (std::ranges::any_of(launches, has_call))
      RETURN_IF_ERROR(ReadyLibrary(workspace, may_capture));
    const auto known = std::ranges::find_if(
        sequences_, [&](const auto& sequence) { return sequence->Matches(launches); });
    if (known == sequences_.end()) {
      ASSIGN_OR_RETURN(auto created, LaunchSequence::Create(&api_, card(), blas_.get(),
                                                            absl::MakeSpan(kernels_), launches));
      if (options_.strict) created->ForbidFallbacks();
      if (sequences_.size() == kMostSequences) sequences_.pop_back();
      return sequences_.emplace_front(std::move(created)).get();
    }
    sequences_.splice(sequences_.begin(), sequences_, known);
    LaunchSequence* sequence = known->get();
    if (absl::Status set = sequence->SetArguments(launches); !set.ok()) {
      sequences_.pop_front();
      return set;
    }
    if (options_.graphs && may_capture) sequence->Capture(stream_);
    return sequence;
  }

  const Api api_;
  const Card card_;
  const CudaOptions options_;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  CUevent start_ = nullptr;
  CUevent stop_ = nullptr;
  // Marks the end of the last work that went to a caller's stream.
  CUevent elsewhere_ = nullptr;
  // Whether work may be under way on `stream_`, and before `elsewhere_`.
  bool busy_here_ = false;
  bool busy_elsewhere_ = false;
  bool tried_blas_ = false;
  std::unique_ptr<Blas> blas_;
  // Only a strict driver keeps this failure.
  absl::Status missing_blas_;
  // With the host's address for mapped memory, and null for device memory.
  absl::flat_hash_map<DeviceAddress, void*> allocations_;
  std::vector<LoadedKernel> kernels_;
  // The most recently used first.
  std::list<std::unique_ptr<LaunchSequence>> sequences_;
};

absl::string_view ValueOf(const char* variable) {
  return absl::NullSafeStringView(std::getenv(variable));
}

}  // namespace
}  // namespace cuda

CudaOptions CudaOptions::FromEnvironment() {
  return {.graphs = cuda::ValueOf("CINN_LIKE_CUDA_GRAPHS") != "0",
          .dependent_launch = cuda::ValueOf("CINN_LIKE_CUDA_DEPENDENT_LAUNCH") != "0",
          .libraries = cuda::ValueOf("CINN_LIKE_CUBLASLT") != "0",
          .blas_library = std::string(cuda::ValueOf("CINN_LIKE_CUBLASLT")),
          .strict = cuda::ValueOf("CINN_LIKE_CUDA_STRICT") == "1"};
}

absl::StatusOr<std::unique_ptr<GpuDriver>> OpenCudaDriver(const CudaOptions& options) {
  ASSIGN_OR_RETURN(const cuda::Api api, cuda::Api::Open(options.library));
  ASSIGN_OR_RETURN(cuda::Card card, cuda::DescribeCard(api, options.device));
  auto driver = std::make_unique<cuda::CudaDriver>(api, std::move(card), options);
  RETURN_IF_ERROR(driver->Start());
  return driver;
}

}  // namespace cinn_like
