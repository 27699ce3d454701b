#include "cinn_like/cli/device.h"

#include <optional>
#include <utility>

#include "runtime/cpu/cpu_driver.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/program/program.h"
#include "runtime/program/program_check.h"

namespace cinn_like::cli {
namespace {

class DeviceChoice {
 public:
  DeviceChoice(const Invocation& flags, absl::Span<const Program> programs)
      : flags_(flags), programs_(programs), gpu_(FirstGpuOf(programs)) {
    if (!programs.empty() || flags.targets.empty()) return;
    asked_ = flags.targets.front().name();
    std::visit(Cases{[&](const Gpu& gpu) { gpu_ = gpu; }, [&](const Cpu& cpu) { cpu_ = cpu; }},
               flags.targets.front());
  }

  absl::StatusOr<OpenedDevice> Open() const {
    const bool suits_cpu = programs_.empty() ? !gpu_ : HasCpuCode(programs_);
    const bool suits_gpu = programs_.empty() ? !cpu_ : gpu_.has_value();
    if (flags_.device == Device::kCpu || (flags_.device == Device::kAuto && !suits_gpu))
      return suits_cpu ? OnCpu("") : Mismatch("cpu", "a CPU");
    if (!suits_gpu) return Mismatch(flags_.device == Device::kCuda ? "cuda" : "sim", "a GPU");
    if (flags_.device == Device::kSimulator) return InSimulator("");

    CudaOptions options = CudaOptions::FromEnvironment();
    options.device = flags_.gpu;
    absl::StatusOr<std::unique_ptr<GpuDriver>> gpu = OpenCudaDriver(options);
    if (flags_.device == Device::kAuto && MeansNoUsableGpu(gpu.status())) {
      const std::string cause =
          absl::IsUnavailable(gpu.status())
              ? "There is no GPU, so"
              : absl::StrCat("The GPU cannot be used: ", gpu.status().message(), ".\nSo");
      return suits_cpu ? OnCpu(cause + " this runs on the CPU.\n\n")
                       : InSimulator(cause + " this runs in the simulator.\n\n");
    }
    RETURN_IF_ERROR(gpu.status());
    if (flags_.device == Device::kAuto && HasCpuCode(programs_) &&
        !ChooseProgram(programs_, **gpu).ok()) {
      return OnCpu("The model has no code for this GPU, so it runs on the CPU.\n\n");
    }
    const Gpu own = (*gpu)->card();
    if (asked_ && gpu_->arch != own.arch)
      return BadInput("the GPU is ", own.name(), ", and cannot run code for ", *asked_);
    return OpenedDevice{*std::move(gpu), own};
  }

 private:
  absl::Status Mismatch(absl::string_view device, absl::string_view kind) const {
    if (asked_) return BadInput("--device=", device, " cannot run code for ", *asked_);
    return BadInput(flags_.model, ": --device=", device, " needs code for ", kind,
                    ", but this is compiled for ", programs_.front().code.target());
  }

  absl::StatusOr<OpenedDevice> OnCpu(std::string remark) const {
    ASSIGN_OR_RETURN(std::unique_ptr<Driver> driver, OpenCpuDriver(flags_.threads));
    const Cpu target = cpu_.value_or(HostCpu());
    if (!HostHas(target.isa)) {
      return BadInput("this processor is ", driver->target().name(), ", and lacks ",
                      FeaturesOf(target), ", so it cannot run code for ", target.name());
    }
    return OpenedDevice{std::move(driver), target, nullptr, std::move(remark)};
  }

  absl::StatusOr<OpenedDevice> InSimulator(std::string remark) const {
    const Gpu target = gpu_.value_or(H100());
    auto simulator = std::make_unique<WatchedSimulator>(
        target, SimulatorOptions{.sample_blocks = flags_.sample_blocks});
    WatchedSimulator* const watched = simulator.get();
    return OpenedDevice{std::move(simulator), target, watched, std::move(remark)};
  }

  const Invocation& flags_;
  absl::Span<const Program> programs_;
  // The --target of a graph.
  std::optional<std::string> asked_;
  // That target, or the first GPU of the programs.
  std::optional<Gpu> gpu_;
  std::optional<Cpu> cpu_;
};

}  // namespace

absl::StatusOr<OpenedDevice> OpenDevice(const Invocation& flags,
                                        absl::Span<const Program> programs) {
  return DeviceChoice(flags, programs).Open();
}

}  // namespace cinn_like::cli
