#include "runtime/executor/executor.h"

#include <algorithm>
#include <utility>

#include "runtime/executor/launch_observer.h"
#include "runtime/executor/workspace_borrower.h"
#include "runtime/program/program.h"
#include "runtime/program/program_check.h"
#include "runtime/system/host_memory.h"

namespace cinn_like {
namespace {

// That of Driver::Allocate.
constexpr int64_t kWorkspaceAlignment = 256;
// Of the status word. FaultReporter in passes/cuda/print/device.cuh reads it.
constexpr uint32_t kTrapBit = uint32_t{1} << 31;

bool HasLibraryCalls(const proto::Program& program) {
  return std::ranges::any_of(program.steps(), [](const proto::Step& step) {
    return std::ranges::any_of(step.variants(), &proto::Launch::has_library);
  });
}

bool IsOnHost(const TensorView& view) { return view.on_host; }

bool HasShape(const TensorView& view, const TensorSpec& spec) {
  return view.shape == absl::MakeConstSpan(spec.shape);
}

absl::Status LaunchObserved(const Layout& layout, Driver& driver) {
  absl::Status status;
  for (size_t i = 0; i < layout.launches.size() && status.ok(); ++i) {
    launch_observer(layout.origins[i].step);
    status = driver.Launch({&layout.launches[i], 1});
  }
  launch_observer(-1);
  return status;
}

}  // namespace

Executor::Executor(const Program& program, Driver* driver, NamedSizes fixed, int reserved_sms)
    : driver_(driver),
      sms_(driver->UsableSms(reserved_sms)),
      code_(std::make_unique<proto::Program>(program.code)),
      constant_bytes_(program.ConstantBytes()),
      numbers_{code_->inputs_size(), code_->outputs_size(),
               static_cast<int>(constant_bytes_.size())},
      fixed_(std::move(fixed)),
      buffers_(driver, numbers_.count()) {
  code_->mutable_kernels()->DeleteSubrange(0, code_->kernels_size());
  code_->clear_report();
}

Executor::~Executor() {
  if (status_word_.host != nullptr) driver_->Free(status_word_.device);
}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(const Program& program, Driver* driver,
                                                           NamedSizes fixed, int reserved_sms) {
  RETURN_IF_ERROR(Within("invalid program", ValidateProgram(program)));
  if (program.code.has_flow()) return BadInput("the program has branches, loops or computed sizes");
  RETURN_IF_ERROR(ChooseProgram({&program, 1}, *driver).status());
  ASSIGN_OR_RETURN(const Sizes sizes, TypicalSizes(program.code, fixed));
  const bool has_all_sizes = fixed.size() == program.code.dimensions_size();
  std::unique_ptr<Executor> executor(new Executor(program, driver, std::move(fixed), reserved_sms));
  RETURN_IF_ERROR(executor->Load(program));
  if (has_all_sizes) {
    RETURN_IF_ERROR(executor->Resize(sizes));
    RETURN_IF_ERROR(executor->ReserveScratch(executor->numbers_.counters()));
  }
  return executor;
}

absl::Status Executor::Load(const Program& program) {
  for (const proto::Kernel& kernel : program.code.kernels()) {
    const absl::StatusOr<KernelHandle> handle =
        driver_->Load({kernel.name(), kernel.ptx(), kernel.binary()});
    RETURN_IF_ERROR(Within(absl::StrCat("loading kernel '", kernel.name(), "'"), handle.status()));
    kernels_.push_back(*handle);
  }
  if (HasLibraryCalls(program.code)) borrower_ = dynamic_cast<WorkspaceBorrower*>(driver_);
  if (borrower_ != nullptr) library_bytes_ = borrower_->OpenLibraryWithoutWorkspace();
  addresses_.resize(numbers_.count());
  for (int i = 0; i < numbers_.constants; ++i) {
    const int number = numbers_.constant(i);
    const SharedBytes& constant = program.constants[i];
    addresses_[number] = reinterpret_cast<DeviceAddress>(constant.view().data());
    // Vectors that straddle cache lines would cost more than a second copy does.
    if (driver_->shares_host_memory() && addresses_[number] % kCacheLineBytes == 0) {
      constants_in_place_.push_back(constant);
      continue;
    }
    RETURN_IF_ERROR(buffers_.Reserve(number, absl::StrCat("constant ", i), constant_bytes_[i]));
    RETURN_IF_ERROR(buffers_.Upload(number, constant.view()));
    addresses_[number] = buffers_.addresses()[number];
  }
  ASSIGN_OR_RETURN(status_word_, driver_->AllocateMappedWord());
  addresses_[numbers_.status()] = status_word_.device;
  return absl::OkStatus();
}

absl::Status Executor::FixDimensions(NamedSizes fixed) {
  ASSIGN_OR_RETURN(const Sizes sizes, TypicalSizes(*code_, fixed));
  fixed_ = std::move(fixed);
  return Resize(sizes);
}

void Executor::TrapOnFaults() { *status_word_.host = clear_status_ = kTrapBit; }

absl::Status Executor::Resize(const Sizes& sizes) {
  if (sizes_ && sizes_->dimensions() == sizes.dimensions()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Layout layout,
                   LayOut(*code_, constant_bytes_, Sizes(*code_, sizes.dimensions(), sms_)));
  counters_ready_ = false;
  for (KernelLaunch& launch : layout.launches) launch.kernel = kernels_[launch.kernel];
  layout.Aim(addresses_, absl::MakeSpan(layout.launches));
  layout_ = std::move(layout);
  sizes_ = sizes;
  return absl::OkStatus();
}

absl::Status Executor::ResizeFor(absl::Span<const TensorView> inputs) {
  if (sizes_ && std::ranges::equal(inputs, layout_.inputs, HasShape)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Sizes sizes, SizesForViews(*code_, inputs, fixed_));
  return Resize(sizes);
}

absl::Status Executor::ReserveScratch(int number, bool capturing) {
  const int64_t bytes = layout_.buffer_bytes[number];
  if (capturing && !buffers_.Holds(number, bytes)) {
    return absl::FailedPreconditionError(
        "these shapes need more memory, which cannot be allocated during a capture: run once "
        "with them before it");
  }
  RETURN_IF_ERROR(
      buffers_.Reserve(number, number == numbers_.arena() ? "arena" : "counters", bytes));
  addresses_[number] = buffers_.addresses()[number];
  if (capturing) buffers_.Pin(number);
  return absl::OkStatus();
}

int64_t Executor::WorkspaceBytes() const {
  const int64_t bytes = library_bytes_ + layout_.buffer_bytes[numbers_.arena()];
  return bytes > 0 ? bytes + kWorkspaceAlignment : 0;
}

absl::StatusOr<int64_t> Executor::WorkspaceBytesFor(absl::Span<const TensorView> inputs) {
  RETURN_IF_ERROR(ResizeFor(inputs));
  return WorkspaceBytes();
}

absl::Status Executor::CheckWorkspace(const Workspace& workspace,
                                      absl::Span<const TensorView> inputs,
                                      absl::Span<const TensorView> outputs) const {
  const int64_t needed = WorkspaceBytes();
  if (needed == 0) return absl::OkStatus();
  if (const int64_t has = workspace.data != nullptr ? workspace.bytes : 0; has < needed)
    return BadInput("the workspace has ", has, " bytes, but these shapes need ", needed);
  const auto start = reinterpret_cast<uint64_t>(workspace.data);
  for (int number = 0; number < numbers_.constant(0); ++number) {
    const TensorView& view =
        number < numbers_.inputs ? inputs[number] : outputs[number - numbers_.inputs];
    const int64_t bytes = layout_.buffer_bytes[number];
    if (bytes > 0 && start < view.address() + bytes && view.address() < start + needed)
      return BadInput("the workspace shares memory with '", layout_.NameOf(number), "'");
  }
  return absl::OkStatus();
}

absl::Status Executor::Stage(int number) {
  RETURN_IF_ERROR(buffers_.Reserve(number, layout_.NameOf(number), layout_.buffer_bytes[number]));
  addresses_[number] = buffers_.addresses()[number];
  return absl::OkStatus();
}

DeviceRange Executor::StaleCounters() {
  // A replay at other sizes lays the counters out in another way.
  const bool may_be_mixed = captured_ && code_->dimensions_size() > 0;
  if (std::exchange(counters_ready_, false) && !may_be_mixed) return {};
  return {addresses_[numbers_.counters()], layout_.buffer_bytes[numbers_.counters()]};
}

absl::Status Executor::FaultNumbered(uint32_t number) const {
  if (number == 0) return absl::OkStatus();
  if (number <= code_->faults_size()) return BadInput(code_->faults(static_cast<int>(number) - 1));
  return absl::InternalError(absl::StrCat("a kernel reported the unknown fault ", number));
}

uint32_t Executor::TakeFault() {
  const uint32_t fault = *status_word_.host & ~kTrapBit;
  if (fault != 0) *status_word_.host = clear_status_;
  return fault;
}

absl::Status Executor::Synchronize() {
  absl::Status status = driver_->Synchronize();
  if (status.ok() || clear_status_ != kTrapBit) return status;
  const absl::Status fault = FaultNumbered(TakeFault());
  return fault.ok() ? status : Within(fault.message(), status);
}

absl::Status Executor::Drain() {
  if (std::exchange(has_queued_runs_, false) || captured_) {
    RETURN_IF_ERROR(Synchronize());
    if (const uint32_t fault = TakeFault(); fault != 0) queued_fault_ = fault;
  }
  *status_word_.host = clear_status_;
  return absl::OkStatus();
}

absl::Status Executor::Wait() {
  RETURN_IF_ERROR(Drain());
  return FaultNumbered(std::exchange(queued_fault_, 0));
}

absl::Status Executor::Poll() {
  if (const uint32_t fault = TakeFault(); fault != 0) queued_fault_ = fault;
  return FaultNumbered(std::exchange(queued_fault_, 0));
}

absl::StatusOr<NamedTensors> Executor::Run(const NamedTensors& inputs) {
  RETURN_IF_ERROR(Launch(inputs));
  return DownloadOutputs();
}

absl::Status Executor::Launch(const NamedTensors& inputs) {
  RETURN_IF_ERROR(StartRun(inputs));
  RETURN_IF_ERROR(driver_->Launch(layout_.launches));
  return FinishRun();
}

absl::Status Executor::StartRun(const NamedTensors& inputs) {
  ASSIGN_OR_RETURN(const Sizes sizes, SizesForInputs(*code_, inputs, fixed_));
  RETURN_IF_ERROR(Resize(sizes));
  ASSIGN_OR_RETURN(const NamedTensors matched, MatchInputs(layout_.inputs, inputs));
  RETURN_IF_ERROR(Drain());
  for (const int number : {numbers_.arena(), numbers_.counters()})
    RETURN_IF_ERROR(ReserveScratch(number));
  for (int number = 0; number < numbers_.constant(0); ++number) RETURN_IF_ERROR(Stage(number));
  for (int i = 0; i < numbers_.inputs; ++i)
    RETURN_IF_ERROR(buffers_.Upload(i, matched[i].tensor.bytes()));
  for (int input : layout_.updated_inputs) {
    const int number = numbers_.output(layout_.overwriters[input]);
    RETURN_IF_ERROR(buffers_.Upload(number, matched[input].tensor.bytes()));
    addresses_[input] = addresses_[number];
  }
  layout_.Aim(addresses_, absl::MakeSpan(layout_.launches));
  return driver_->Zero(StaleCounters());
}

absl::Status Executor::FinishRun() {
  RETURN_IF_ERROR(Synchronize());
  const uint32_t fault = TakeFault();
  counters_ready_ = fault == 0;
  return FaultNumbered(fault);
}

absl::StatusOr<NamedTensors> Executor::DownloadOutputs() {
  NamedTensors outputs;
  for (int i = 0; i < layout_.outputs.size(); ++i) {
    const TensorSpec& spec = layout_.outputs[i];
    absl::StatusOr<Tensor> tensor = AllocateTensor(spec.dtype, spec.shape);
    const absl::Status copied =
        tensor.ok() ? buffers_.Download(numbers_.output(i), tensor->data(), tensor->byte_size())
                    : tensor.status();
    RETURN_IF_ERROR(Within(absl::StrCat("output '", spec.name, "'"), copied));
    outputs.push_back({spec.name, *std::move(tensor)});
  }
  return outputs;
}

DeviceAddress Executor::output_address(int index) const {
  return buffers_.addresses()[numbers_.output(index)];
}

absl::StatusOr<std::vector<TensorSpec>> Executor::OutputsFor(
    absl::Span<const TensorView> inputs) const {
  ASSIGN_OR_RETURN(const Sizes sizes, SizesForViews(*code_, inputs, fixed_));
  return OutputSpecs(*code_, sizes);
}

bool Executor::NeedsStaging(int number, absl::Span<const TensorView> inputs,
                            absl::Span<const TensorView> outputs) const {
  const bool is_input = number < numbers_.inputs;
  const TensorView& view = is_input ? inputs[number] : outputs[number - numbers_.inputs];
  if (!view.on_host) return false;
  // Only a CPU's non-temporal stores need more than an element's alignment.
  const bool is_streamed = !is_input && !code_->outputs(number - numbers_.inputs).starts_as_input();
  const bool is_aligned =
      is_streamed ? view.is_aligned() : view.address() % SizeOf(view.dtype) == 0;
  if (!driver_->shares_host_memory() || !is_aligned) return true;
  // An input on the host may share its memory with an output, and then one of them is staged. If
  // the run can fail, that is the output, which is copied to the caller only after a success. One
  // that may overwrite its input sees to that itself.
  const bool can_fail = code_->faults_size() > 0;
  if (is_input == can_fail) return false;
  if (is_input && IsOverwritten(layout_, number, view, outputs)) return false;
  const absl::Span<const TensorView> others = is_input ? outputs : inputs;
  const int first_other = is_input ? numbers_.output(0) : 0;
  const uint64_t end = view.address() + layout_.buffer_bytes[number];
  for (int i = 0; i < others.size(); ++i) {
    const uint64_t start = others[i].address();
    if (!is_input && IsOverwritten(layout_, i, inputs[i], outputs) &&
        numbers_.output(layout_.overwriters[i]) == number)
      continue;
    if (start < end && view.address() < start + layout_.buffer_bytes[first_other + i]) return true;
  }
  return false;
}

absl::Status Executor::Attach(absl::Span<const TensorView> inputs,
                              absl::Span<const TensorView> outputs, void* stream) {
  for (int number = 0; number < numbers_.constant(0); ++number) {
    const bool is_input = number < numbers_.inputs;
    const TensorView& view = is_input ? inputs[number] : outputs[number - numbers_.inputs];
    addresses_[number] = view.address();
    if (!NeedsStaging(number, inputs, outputs)) continue;
    RETURN_IF_ERROR(Stage(number));
    const size_t bytes = is_input ? layout_.buffer_bytes[number] : 0;
    RETURN_IF_ERROR(buffers_.Upload(number, {static_cast<const char*>(view.data), bytes}));
  }
  // Copies share their memory as the tensors do, so that the simulator checks what a GPU runs.
  for (int input = 0; input < numbers_.inputs; ++input) {
    const int number = numbers_.output(layout_.overwriters[input]);
    if (IsOverwritten(layout_, input, inputs[input], outputs) &&
        NeedsStaging(number, inputs, outputs)) {
      const size_t bytes = layout_.buffer_bytes[input];
      RETURN_IF_ERROR(
          buffers_.Upload(number, {static_cast<const char*>(inputs[input].data), bytes}));
      addresses_[input] = addresses_[number];
    }
  }
  for (int input : layout_.updated_inputs) {
    const DeviceAddress to = addresses_[numbers_.output(layout_.overwriters[input])];
    const DeviceRange from{std::exchange(addresses_[input], to), layout_.buffer_bytes[input]};
    if (from.address != to && from.bytes > 0) RETURN_IF_ERROR(driver_->CopyOn(stream, to, from));
  }
  layout_.Aim(addresses_, absl::MakeSpan(layout_.launches));
  return absl::OkStatus();
}

absl::Status Executor::RunOn(absl::Span<const TensorView> inputs,
                             absl::Span<const TensorView> outputs, void* stream,
                             std::optional<Workspace> workspace) {
  const size_t on_host =
      std::ranges::count_if(inputs, IsOnHost) + std::ranges::count_if(outputs, IsOnHost);
  const bool uses_stream = on_host < inputs.size() + outputs.size();
  const bool capturing = uses_stream && driver_->IsCapturing(stream);
  if (capturing && on_host > 0) return BadInput("a run on the host's memory cannot be captured");
  RETURN_IF_ERROR(ResizeFor(inputs));
  RETURN_IF_ERROR(CheckViews("input", layout_.inputs, inputs));
  RETURN_IF_ERROR(CheckViews("output", layout_.outputs, outputs));
  RETURN_IF_ERROR(overlap_check_(layout_, inputs, outputs));
  if (workspace) RETURN_IF_ERROR(CheckWorkspace(*workspace, inputs, outputs));
  if (on_host > 0) RETURN_IF_ERROR(Drain());

  DeviceAddress lent = 0;
  if (workspace && (!workspace->on_host || driver_->shares_host_memory())) {
    lent = (reinterpret_cast<DeviceAddress>(workspace->data) + kWorkspaceAlignment - 1) &
           -kWorkspaceAlignment;
    addresses_[numbers_.arena()] = lent + library_bytes_;
  } else {
    RETURN_IF_ERROR(ReserveScratch(numbers_.arena(), capturing));
  }
  RETURN_IF_ERROR(ReserveScratch(numbers_.counters(), capturing));
  RETURN_IF_ERROR(Attach(inputs, outputs, stream));
  captured_ |= capturing;

  has_queued_runs_ = true;
  const bool leaves_counters_ready = counters_ready_ || !capturing;
  if (lent != 0 && library_bytes_ > 0) {
    RETURN_IF_ERROR(
        borrower_->LaunchWithWorkspace(stream, StaleCounters(), layout_.launches, lent));
  } else if (uses_stream || (workspace && !workspace->on_host)) {
    RETURN_IF_ERROR(driver_->LaunchOn(stream, StaleCounters(), layout_.launches));
  } else {
    RETURN_IF_ERROR(driver_->Zero(StaleCounters()));
    RETURN_IF_ERROR(launch_observer != nullptr ? LaunchObserved(layout_, *driver_)
                                               : driver_->Launch(layout_.launches));
  }
  // A kernel that reports a fault still runs to its end.
  counters_ready_ = leaves_counters_ready;
  if (on_host == 0) return absl::OkStatus();

  has_queued_runs_ = false;
  RETURN_IF_ERROR(FinishRun());
  for (int i = 0; i < numbers_.outputs; ++i) {
    const int number = numbers_.output(i);
    if (!NeedsStaging(number, inputs, outputs)) continue;
    RETURN_IF_ERROR(buffers_.Download(number, outputs[i].data, layout_.buffer_bytes[number]));
  }
  return absl::OkStatus();
}

}  // namespace cinn_like
