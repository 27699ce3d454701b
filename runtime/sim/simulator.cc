#include "runtime/sim/simulator.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "hlir/cores.h"
#include "runtime/sim/decoding/cubin.h"
#include "runtime/sim/decoding/kernel_decoder.h"
#include "runtime/sim/decoding/ptx_parser.h"
#include "runtime/sim/launch_limits.h"
#include "runtime/sim/machine/scheduler.h"
#include "runtime/sim/memory/device_memory.h"

namespace cinn_like {
namespace {

bool Writes(const KernelLaunch& launch, const KernelArgument& read) {
  return std::ranges::any_of(launch.arguments, [&](const KernelArgument& argument) {
    return argument.written && argument.bits < read.bits + read.extent &&
           read.bits < argument.bits + argument.extent;
  });
}

}  // namespace

struct Simulator::State {
  struct LoadedKernel {
    sim::Kernel code;
    int registers = 0;
    bool starts_early = false;
  };

  absl::StatusOr<LoadedKernel> Decode(const KernelImage& image);
  absl::StatusOr<LaunchCounters> Run(const LoadedKernel& kernel, const KernelLaunch& launch,
                                     const KernelLaunch* previous);

  Gpu target;
  SimulatorOptions options;
  sim::DeviceMemory memory;
  // By their text, since several kernels may come from one.
  std::map<std::string, sim::Module, std::less<>> modules;
  std::vector<LoadedKernel> kernels;
  std::vector<LaunchCounters> counters;
  bool skipped_blocks = false;
};

absl::StatusOr<Simulator::State::LoadedKernel> Simulator::State::Decode(const KernelImage& image) {
  auto module = modules.find(image.ptx);
  if (module == modules.end()) {
    ASSIGN_OR_RETURN(sim::Module parsed, sim::ParsePtx(image.ptx));
    module = modules.emplace(image.ptx, std::move(parsed)).first;
  }
  const bool exact = module->second.only_that_arch;
  if (exact ? module->second.arch != target.arch : module->second.arch > target.arch) {
    return BadInput("PTX for sm_", module->second.arch, exact ? "a" : "", " cannot run on ",
                    target.name());
  }
  ASSIGN_OR_RETURN(sim::Kernel code, sim::DecodeKernel(module->second, image.name));
  return LoadedKernel{std::move(code), sim::RegistersPerThread(image.binary, image.name),
                      absl::StrContains(image.ptx, "griddepcontrol.wait")};
}

absl::StatusOr<LaunchCounters> Simulator::State::Run(const LoadedKernel& kernel,
                                                     const KernelLaunch& launch,
                                                     const KernelLaunch* previous) {
  RETURN_IF_ERROR(sim::CheckLaunchLimits(target, kernel.code, kernel.registers, launch));
  const int64_t clusters = sim::SampledClusters(launch, options.sample_blocks);
  sim::Grid grid{.kernel = kernel.code,
                 .launch = launch,
                 .instruction_limit = options.instruction_limit,
                 .registers = kernel.registers};
  RETURN_IF_ERROR(memory.Bind(grid));
  for (size_t i = 0; kernel.starts_early && previous != nullptr && i < launch.arguments.size(); ++i)
    grid.buffers[i].in_flux = Writes(*previous, launch.arguments[i]);
  skipped_blocks |= clusters * launch.cluster < sim::Volume(launch.grid);
  grid.sampled = skipped_blocks;
  ASSIGN_OR_RETURN(LaunchCounters result, sim::RunGrid(grid, clusters, options.host_threads));

  result.buffers.resize(launch.arguments.size());
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    result.buffers[i].name = launch.arguments[i].name;
    result.buffers[i].size_bytes = launch.arguments[i].extent;
  }
  std::erase_if(result.buffers, [](const BufferTraffic& buffer) { return buffer.size_bytes <= 0; });
  return result;
}

Simulator::Simulator(Gpu target, SimulatorOptions options) : state_(std::make_unique<State>()) {
  if (options.host_threads <= 0) options.host_threads = UsableCores();
  state_->target = target;
  state_->options = options;
}

Simulator::~Simulator() = default;

const Gpu& Simulator::card() const { return state_->target; }

const std::vector<LaunchCounters>& Simulator::counters() const { return state_->counters; }

absl::StatusOr<DeviceAddress> Simulator::Allocate(int64_t bytes) {
  return state_->memory.Allocate(bytes, /*mapped=*/false);
}

absl::StatusOr<MappedWord> Simulator::AllocateMappedWord() {
  constexpr int64_t kBytes = sizeof(uint32_t);
  ASSIGN_OR_RETURN(const DeviceAddress address, state_->memory.Allocate(kBytes, /*mapped=*/true));
  ASSIGN_OR_RETURN(const auto location, state_->memory.Find(address, kBytes));
  location.memory->Define(0, kBytes);
  return MappedWord{address, reinterpret_cast<uint32_t*>(location.memory->data())};
}

void Simulator::Free(DeviceAddress address) { state_->memory.Free(address); }

absl::Status Simulator::Upload(DeviceAddress to, const void* from, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto location, state_->memory.Find(to, bytes));
  std::memcpy(location.memory->data() + location.offset, from, bytes);
  location.memory->Define(location.offset, bytes);
  return absl::OkStatus();
}

absl::Status Simulator::Download(void* to, DeviceAddress from, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto location, state_->memory.Find(from, bytes));
  const std::optional<int64_t> hole = location.memory->FirstUndefined(location.offset, bytes);
  if (hole && !state_->skipped_blocks) {
    return absl::FailedPreconditionError(
        absl::StrCat("byte ", *hole - location.offset, " of the ", bytes,
                     " to download is undefined: it was never written"));
  }
  std::memcpy(to, location.memory->data() + location.offset, bytes);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<bool>> Simulator::DefinedBytes(DeviceAddress from, int64_t bytes) const {
  if (bytes == 0) return std::vector<bool>();
  ASSIGN_OR_RETURN(const auto location, state_->memory.Find(from, bytes));
  std::vector<bool> defined(bytes);
  for (int64_t i = 0; i < bytes; ++i) {
    if (location.memory->IsDefined(location.offset + i)) defined[i] = true;
  }
  return defined;
}

absl::StatusOr<KernelHandle> Simulator::Load(const KernelImage& image) {
  absl::StatusOr<State::LoadedKernel> kernel = state_->Decode(image);
  RETURN_IF_ERROR(Within(absl::StrCat("kernel '", image.name, "'"), kernel.status()));
  state_->kernels.push_back(*std::move(kernel));
  return static_cast<KernelHandle>(state_->kernels.size()) - 1;
}

absl::Status Simulator::Launch(absl::Span<const KernelLaunch> launches) {
  state_->counters.clear();
  const KernelLaunch* previous = nullptr;
  for (const KernelLaunch& launch : launches) {
    if (launch.kernel < 0 || launch.kernel >= state_->kernels.size()) {
      return BadInput("no kernel has the handle ", launch.kernel);
    }
    const State::LoadedKernel& kernel = state_->kernels[launch.kernel];
    absl::StatusOr<LaunchCounters> counters =
        state_->Run(kernel, launch, std::exchange(previous, &launch));
    RETURN_IF_ERROR(
        Within(absl::StrCat("kernel '", kernel.code.entry->name, "'"), counters.status()));
    state_->counters.push_back(*std::move(counters));
  }
  return absl::OkStatus();
}

absl::StatusOr<double> Simulator::Time(absl::Span<const KernelLaunch> launches) {
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(Launch(launches));
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace cinn_like
