#include "runtime/executor/flow_runner.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/executor/flow_machine.h"
#include "runtime/program/program.h"
#include "runtime/program/program_check.h"

namespace cinn_like {
namespace {

class FlowRunner final : public Runner {
 public:
  FlowRunner(const Program& program, Driver* driver, NamedSizes fixed)
      : driver_(driver), machine_(program, driver), fixed_(std::move(fixed)) {}

  absl::Status Load(const Program& program, int reserved_sms) {
    return machine_.Load(program, reserved_sms);
  }

  void TrapOnFaults() override { machine_.TrapOnFaults(); }

  absl::Status Define(const std::string& name, Function function) override {
    const auto found = machine_.functions().find(name);
    if (found == machine_.functions().end()) return Runner::Define(name, nullptr);
    found->second = std::move(function);
    return absl::OkStatus();
  }

  absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs) override {
    ASSIGN_OR_RETURN(NamedTensors matched, Matched(inputs));
    NamedTensors outputs;
    outputs.reserve(code().outputs_size());
    const auto allocate = [&](int /*index*/, const TensorSpec& spec) -> absl::StatusOr<TensorView> {
      ASSIGN_OR_RETURN(Tensor tensor, AllocateTensor(spec.dtype, spec.shape));
      return ViewOf(outputs.emplace_back(spec.name, std::move(tensor)));
    };
    RETURN_IF_ERROR(RunInto(ViewsOf(matched), allocate, nullptr));
    return outputs;
  }

  absl::StatusOr<std::vector<TensorSpec>> OutputsFor(
      absl::Span<const TensorView> inputs) const override {
    ASSIGN_OR_RETURN(const Sizes sizes, SizesForViews(code(), inputs, fixed_));
    for (const proto::TensorSpec& output : code().outputs()) {
      if (HasComputedShape(code(), output)) {
        return BadInput("only a run can tell the shape of output '", output.name(),
                        "': use cinn_like_run_allocating");
      }
    }
    return OutputSpecs(code(), sizes);
  }

  absl::Status RunOn(absl::Span<const TensorView> inputs, absl::Span<const TensorView> outputs,
                     void* stream, std::optional<Workspace> /*workspace*/) override {
    if (outputs.size() != code().outputs_size()) {
      return BadInput("the model has ", code().outputs_size(), " outputs, but ", outputs.size(),
                      " are given");
    }
    return RunInto(
        inputs, [&](int i, const TensorSpec&) -> absl::StatusOr<TensorView> { return outputs[i]; },
        stream);
  }

  absl::Status RunInto(absl::Span<const TensorView> inputs, OutputSource outputs,
                       void* stream) override {
    if (driver_->IsCapturing(stream))
      return BadInput("a model with branches, loops or computed sizes cannot be captured");
    ASSIGN_OR_RETURN(const Sizes sizes, SizesForViews(code(), inputs, fixed_));
    ASSIGN_OR_RETURN(DeviceTensors attached, Attach(inputs, sizes));
    ASSIGN_OR_RETURN(DeviceTensors results, machine_.Run(std::move(attached), sizes, stream));
    std::vector<TensorSpec> specs;
    std::vector<TensorView> views;
    specs.reserve(results.size());
    for (int i = 0; i < results.size(); ++i) {
      specs.emplace_back(results[i].spec).name = code().outputs(i).name();
      ASSIGN_OR_RETURN(views.emplace_back(), outputs(i, specs.back()));
    }
    RETURN_IF_ERROR(CheckViews("output", specs, views));
    if (std::ranges::any_of(inputs, &TensorView::on_host) ||
        std::ranges::any_of(views, &TensorView::on_host))
      RETURN_IF_ERROR(machine_.Wait());
    RETURN_IF_ERROR(Deliver(std::move(results), inputs, views, stream));
    machine_.Trim();
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> WorkspaceBytesFor(absl::Span<const TensorView> inputs) override {
    RETURN_IF_ERROR(SizesForViews(code(), inputs, fixed_).status());
    return 0;
  }
  absl::Status Wait() override {
    RETURN_IF_ERROR(machine_.Wait());
    return driver_->Synchronize();
  }
  absl::Status Poll() override { return machine_.Poll(); }

  // By the host's clock, since the host takes part.
  absl::StatusOr<double> MedianMicroseconds(const NamedTensors& inputs,
                                            const TimingOptions& options) override {
    ASSIGN_OR_RETURN(timed_inputs_, Matched(inputs));
    const std::vector<TensorView> views = ViewsOf(timed_inputs_);
    ASSIGN_OR_RETURN(const Sizes sizes, SizesForViews(code(), views, fixed_));
    ASSIGN_OR_RETURN(const DeviceTensors attached, Attach(views, sizes));
    std::vector<double> samples;
    for (int i = -options.warm_up_samples; i < std::max(options.samples, 1); ++i) {
      const auto start = std::chrono::steady_clock::now();
      RETURN_IF_ERROR(machine_.Run(attached, sizes, nullptr).status());
      RETURN_IF_ERROR(Wait());
      const std::chrono::duration<double, std::micro> taken =
          std::chrono::steady_clock::now() - start;
      if (i >= 0) samples.push_back(taken.count());
    }
    std::ranges::sort(samples);
    return samples[samples.size() / 2];
  }

  const Layout& layout() const override { return layout_ = machine_.LastLaunches(); }

 private:
  const proto::Program& code() const { return machine_.code(); }

  static TensorView ViewOf(NamedTensor& named) {
    return {named.tensor.dtype(), named.tensor.shape(), named.tensor.data(), /*on_host=*/true};
  }
  static std::vector<TensorView> ViewsOf(NamedTensors& tensors) {
    std::vector<TensorView> views;
    std::ranges::transform(tensors, std::back_inserter(views), ViewOf);
    return views;
  }

  absl::StatusOr<NamedTensors> Matched(const NamedTensors& inputs) const {
    ASSIGN_OR_RETURN(const Sizes sizes, SizesForInputs(code(), inputs, fixed_));
    ASSIGN_OR_RETURN(const std::vector<TensorSpec> specs, InputSpecs(code(), sizes));
    return MatchInputs(specs, inputs);
  }

  absl::StatusOr<DeviceTensors> Attach(absl::Span<const TensorView> inputs, const Sizes& sizes) {
    ASSIGN_OR_RETURN(const std::vector<TensorSpec> specs, InputSpecs(code(), sizes));
    RETURN_IF_ERROR(CheckViews("input", specs, inputs));
    DeviceTensors tensors;
    for (size_t i = 0; i < specs.size(); ++i) {
      const TensorView& input = inputs[i];
      if (!input.on_host || (driver_->shares_host_memory() && input.is_aligned())) {
        tensors.push_back({specs[i], std::make_shared<DeviceAddress>(input.address())});
        continue;
      }
      ASSIGN_OR_RETURN(tensors.emplace_back(), machine_.Allocate(specs[i]));
      if (const int64_t bytes = specs[i].byte_size(); bytes > 0)
        RETURN_IF_ERROR(driver_->Upload(*tensors.back().address, input.data, bytes));
    }
    return tensors;
  }

  absl::Status Deliver(DeviceTensors results, absl::Span<const TensorView> inputs,
                       absl::Span<const TensorView> outputs, void* stream) {
    // A result that is still the caller's input is copied first, since an output may lie there.
    for (DeviceTensor& result : results) {
      const int64_t bytes = result.spec.byte_size();
      if (bytes == 0 || std::ranges::count(inputs, *result.address, &TensorView::address) == 0)
        continue;
      ASSIGN_OR_RETURN(DeviceTensor copy, machine_.Allocate(result.spec));
      RETURN_IF_ERROR(driver_->CopyOn(stream, *copy.address, {*result.address, bytes}));
      result = std::move(copy);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const DeviceRange from{*results[i].address, results[i].spec.byte_size()};
      if (from.bytes == 0) continue;
      RETURN_IF_ERROR(outputs[i].on_host
                          ? driver_->Download(outputs[i].data, from.address, from.bytes)
                          : driver_->CopyOn(stream, outputs[i].address(), from));
    }
    return absl::OkStatus();
  }

  Driver* driver_;
  FlowMachine machine_;
  const NamedSizes fixed_;
  // The launches of `layout_` may point into these.
  NamedTensors timed_inputs_;
  mutable Layout layout_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Runner>> OpenFlow(const Program& program, Driver* driver,
                                                 NamedSizes fixed, int reserved_sms) {
  RETURN_IF_ERROR(Within("invalid program", ValidateProgram(program)));
  RETURN_IF_ERROR(ChooseProgram({&program, 1}, *driver).status());
  RETURN_IF_ERROR(TypicalSizes(program.code, fixed).status());
  auto runner = std::make_unique<FlowRunner>(program, driver, std::move(fixed));
  RETURN_IF_ERROR(runner->Load(program, reserved_sms));
  return runner;
}

}  // namespace cinn_like
