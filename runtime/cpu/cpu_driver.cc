#include "runtime/cpu/cpu_driver.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "runtime/cpu/kernel_abi.h"
#include "runtime/cpu/shared_object.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/program/sizes.h"
#include "runtime/system/host_memory.h"

namespace cinn_like {
namespace {

// A page, so that one thread's prefetches take no lines from another's scratch.
constexpr int64_t kScratchSpacing = 4096;

std::string ProcessorName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    if (line.starts_with("model name"))
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return "unnamed";
}

// What the kernels of one run see of the runtime.
struct Host : KernelHost {
  explicit Host(const Threading& threading) : KernelHost{}, lease(threading) {
    parallel_for = ParallelFor;
    multiply = [](auto...) { return false; };
  }

  static void ParallelFor(const KernelHost* base, long long count, KernelTask task,
                          const void* closure) {
    const auto& host = *static_cast<const Host*>(base);
    host.lease.Run({count, task, closure, host.scratch, host.scratch_stride, host.next});
  }

  mutable PoolLease lease;
  char* scratch = nullptr;
  int64_t scratch_stride = 0;
  Weights next{};
};

class CpuDriver final : public Driver {
 public:
  explicit CpuDriver(int threads) : threading_(Threading::For(threads)) {}

  std::string name() const override {
    static const auto* const kProcessor = new std::string(ProcessorName());
    return absl::StrCat("CPU (", *kProcessor, ", ", threading_.threads,
                        threading_.threads == 1 ? " thread)" : " threads)");
  }
  Target target() const override { return HostCpu(); }
  absl::string_view kind() const override { return "cpu"; }
  bool shares_host_memory() const override { return true; }
  bool measures_time() const override { return true; }

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override {
    ASSIGN_OR_RETURN(HostMemory memory, AllocateHostMemory(bytes));
    const auto address = reinterpret_cast<DeviceAddress>(memory.get());
    allocations_[address] = std::move(memory);
    return address;
  }
  absl::StatusOr<MappedWord> AllocateMappedWord() override {
    ASSIGN_OR_RETURN(const DeviceAddress address, Allocate(sizeof(uint32_t)));
    return MappedWord{address, new (PointerTo(address)) uint32_t(0)};
  }
  void Free(DeviceAddress address) override { allocations_.erase(address); }

  absl::Status Upload(DeviceAddress to, const void* from, int64_t bytes) override {
    std::memcpy(PointerTo(to), from, bytes);
    return absl::OkStatus();
  }
  absl::Status CopyOn(void* /*stream*/, DeviceAddress to, DeviceRange from) override {
    return Upload(to, PointerTo(from.address), from.bytes);
  }
  absl::Status Download(void* to, DeviceAddress from, int64_t bytes) override {
    std::memcpy(to, PointerTo(from), bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<KernelHandle> Load(const KernelImage& image) override {
    ASSIGN_OR_RETURN(LoadedKernel kernel, LoadSharedObject(image.binary, image.name));
    kernels_.push_back(std::move(kernel));
    return static_cast<KernelHandle>(kernels_.size() - 1);
  }

  absl::Status Launch(absl::Span<const KernelLaunch> launches) override {
    RETURN_IF_ERROR(ReserveScratch(launches));
    Host host(threading_);
    host.scratch = scratch_.get();
    host.scratch_stride = scratch_stride_;
    // The kernels will push the launches out of the caches, so all arguments are gathered first.
    arguments_.clear();
    for (const KernelLaunch& launch : launches) {
      for (const KernelArgument& argument : launch.arguments) arguments_.push_back(argument.bits);
    }
    FindNextWeights(launches, next_weights_);
    for (size_t i = 0, first = 0; i < launches.size(); first += launches[i++].arguments.size()) {
      host.next = next_weights_[i];
      kernels_[launches[i].kernel].entry(&host, arguments_.data() + first);
    }
    return absl::OkStatus();
  }
  absl::Status Synchronize() override { return absl::OkStatus(); }

  absl::StatusOr<double> Time(absl::Span<const KernelLaunch> launches) override {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(Launch(launches));
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
        .count();
  }

 private:
  static void* PointerTo(DeviceAddress address) {
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  absl::Status ReserveScratch(absl::Span<const KernelLaunch> launches) {
    int64_t bytes = 0;
    for (const KernelLaunch& launch : launches) bytes = std::max(bytes, launch.shared_bytes);
    if (bytes <= scratch_stride_) return absl::OkStatus();
    // Room to spare keeps a length that creeps up from allocating on every run.
    bytes = std::max(bytes, std::exchange(scratch_stride_, 0) * 3 / 2);
    const int64_t stride = (bytes + kScratchSpacing - 1) / kScratchSpacing * kScratchSpacing;
    scratch_.reset();
    absl::StatusOr<HostMemory> memory = AllocateHostMemory(stride * threading_.threads);
    RETURN_IF_ERROR(Within("allocating the threads' scratch", memory.status()));
    scratch_ = *std::move(memory);
    scratch_stride_ = stride;
    return absl::OkStatus();
  }

  const Threading threading_;
  absl::flat_hash_map<DeviceAddress, HostMemory> allocations_;
  std::vector<LoadedKernel> kernels_;
  HostMemory scratch_;
  int64_t scratch_stride_ = 0;
  // Kept so that a run does not allocate them.
  std::vector<unsigned long long> arguments_;
  std::vector<Weights> next_weights_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> OpenCpuDriver(int threads) {
  RETURN_IF_ERROR(CheckRange("the number of threads", threads, 0, kMaxThreads));
  return std::make_unique<CpuDriver>(threads);
}

}  // namespace cinn_like
