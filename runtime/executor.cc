#include "runtime/executor.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/program.h"
#include "runtime/program_check.h"

namespace cinn_like {
namespace {

// Timing cycles through buffers that add up to this many times L2.
constexpr int64_t kL2Multiple = 3;
// A sample times a batch of runs, which spreads the cost of starting and stopping the clock.
constexpr int64_t kFewestRunsPerSample = 10;
// Bounds the batch, and with it the copies, of a program with very little data.
constexpr int64_t kMostLaunchesPerSample = 1024;

absl::Status CheckRunsOn(const proto::Program& program, const Driver& driver) {
  ASSIGN_OR_RETURN(const int arch, ParseArch(program.target()));
  // Machine code also runs on later cards of the same generation.
  const Target& device = driver.target();
  if (arch / 10 == device.arch / 10 && arch <= device.arch) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the program is compiled for ",
                                                    program.target(), ", but ", driver.name(),
                                                    " is ", device.name(), ": compile it again"));
}

}  // namespace

// Device memory for the buffers of a run, by their numbers. A buffer grows and never shrinks.
class Executor::Buffers {
 public:
  Buffers(Driver* driver, BufferNumbers numbers, DeviceAddress status_word)
      : driver_(driver), addresses_(numbers.count()), capacities_(numbers.status()) {
    addresses_[numbers.status()] = status_word;
  }
  Buffers(Buffers&&) = default;
  ~Buffers() {
    for (int number = 0; number < capacities_.size(); ++number) Release(number);
  }

  const std::vector<DeviceAddress>& addresses() const { return addresses_; }

  // Loses the buffer's contents if it has to grow.
  absl::Status Reserve(int number, absl::string_view name, int64_t bytes) {
    if (bytes <= capacities_[number]) return absl::OkStatus();
    Release(number);
    const absl::StatusOr<DeviceAddress> address = driver_->Allocate(bytes);
    RETURN_IF_ERROR(Within(absl::StrCat("allocating '", name, "'"), address.status()));
    addresses_[number] = *address;
    capacities_[number] = bytes;
    return absl::OkStatus();
  }

  absl::Status Upload(int number, absl::string_view bytes) {
    if (bytes.empty()) return absl::OkStatus();
    return driver_->Upload(addresses_[number], bytes.data(), std::ssize(bytes));
  }

  absl::Status Download(int number, char* to, int64_t bytes) const {
    return bytes > 0 ? driver_->Download(to, addresses_[number], bytes) : absl::OkStatus();
  }

 private:
  void Release(int number) {
    if (std::exchange(capacities_[number], 0) > 0)
      driver_->Free(std::exchange(addresses_[number], 0));
  }

  Driver* driver_;
  std::vector<DeviceAddress> addresses_;
  std::vector<int64_t> capacities_;
};

Executor::Executor(Driver* driver) : driver_(driver) {}

Executor::~Executor() {
  if (status_word_.host != nullptr) driver_->Free(status_word_.device);
}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(const Program& program, Driver* driver) {
  RETURN_IF_ERROR(Within("invalid program", ValidateProgram(program)));
  RETURN_IF_ERROR(CheckRunsOn(program.code, *driver));
  std::unique_ptr<Executor> executor(new Executor(driver));
  RETURN_IF_ERROR(executor->Load(program));
  if (program.code.dimensions().empty()) RETURN_IF_ERROR(executor->FixDimensions({}));
  return executor;
}

absl::Status Executor::Load(const Program& program) {
  code_ = std::make_unique<proto::Program>(program.code);
  for (proto::Kernel& kernel : *code_->mutable_kernels()) {
    const absl::StatusOr<KernelHandle> handle =
        driver_->Load({kernel.name(), kernel.ptx(), kernel.cubin()});
    RETURN_IF_ERROR(Within(absl::StrCat("loading kernel '", kernel.name(), "'"), handle.status()));
    kernels_.push_back(*handle);
  }
  code_->mutable_kernels()->DeleteSubrange(0, code_->kernels_size());
  code_->clear_report();

  constant_bytes_ = program.ConstantBytes();
  const BufferNumbers numbers = {code_->inputs_size(), code_->outputs_size(),
                                 static_cast<int>(constant_bytes_.size())};
  ASSIGN_OR_RETURN(status_word_, driver_->AllocateMappedWord());
  buffers_ = std::make_unique<Buffers>(driver_, numbers, status_word_.device);
  for (int i = 0; i < numbers.constants; ++i) {
    RETURN_IF_ERROR(
        buffers_->Reserve(numbers.constant(i), absl::StrCat("constant ", i), constant_bytes_[i]));
    RETURN_IF_ERROR(buffers_->Upload(numbers.constant(i), program.constants[i].view()));
  }
  return absl::OkStatus();
}

absl::Status Executor::FixDimensions(NamedSizes fixed) {
  ASSIGN_OR_RETURN(const Sizes sizes, TypicalSizes(*code_, fixed));
  fixed_ = std::move(fixed);
  return Resize(sizes);
}

absl::Status Executor::Resize(const Sizes& sizes) {
  if (sizes_ && sizes_->dimensions() == sizes.dimensions()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Layout layout, LayOut(*code_, constant_bytes_, sizes));
  sizes_.reset();
  layout_ = {};
  counters_ready_ = false;
  const auto reserve = [&](int number, absl::string_view name) {
    return buffers_->Reserve(number, name, layout.buffer_bytes[number]);
  };
  const BufferNumbers& numbers = layout.numbers;
  for (int i = 0; i < numbers.inputs; ++i) RETURN_IF_ERROR(reserve(i, layout.inputs[i].name));
  for (int i = 0; i < numbers.outputs; ++i)
    RETURN_IF_ERROR(reserve(numbers.output(i), layout.outputs[i].name));
  RETURN_IF_ERROR(reserve(numbers.arena(), "arena"));
  RETURN_IF_ERROR(reserve(numbers.counters(), "counters"));
  for (KernelLaunch& launch : layout.launches) launch.kernel = kernels_[launch.kernel];
  layout.Aim(buffers_->addresses(), absl::MakeSpan(layout.launches));
  layout_ = std::move(layout);
  sizes_ = sizes;
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> Executor::Run(const NamedTensors& inputs) {
  RETURN_IF_ERROR(Launch(inputs));
  return DownloadOutputs();
}

absl::Status Executor::Launch(const NamedTensors& inputs) {
  RETURN_IF_ERROR(StartRun(inputs));
  if (!layout_.launches.empty()) RETURN_IF_ERROR(driver_->Launch(layout_.launches));
  return FinishRun();
}

absl::Status Executor::StartRun(const NamedTensors& inputs) {
  ASSIGN_OR_RETURN(const Sizes sizes, SizesForInputs(*code_, inputs, fixed_));
  RETURN_IF_ERROR(Resize(sizes));
  ASSIGN_OR_RETURN(const NamedTensors matched, MatchInputs(layout_.inputs, inputs));
  for (int i = 0; i < matched.size(); ++i) {
    RETURN_IF_ERROR(buffers_->Upload(i, matched[i].tensor.bytes()));
  }
  if (!std::exchange(counters_ready_, false)) {
    ASSIGN_OR_RETURN(const Tensor zeros,
                     AllocateTensor(kU8, {layout_.buffer_bytes[layout_.numbers.counters()]}));
    RETURN_IF_ERROR(buffers_->Upload(layout_.numbers.counters(), zeros.bytes()));
  }
  *status_word_.host = 0;
  return absl::OkStatus();
}

absl::Status Executor::FinishRun() {
  RETURN_IF_ERROR(driver_->Synchronize());
  const uint32_t fault = *status_word_.host;
  if (fault > code_->faults_size()) {
    return absl::InternalError(absl::StrCat("a kernel reported the unknown fault ", fault));
  }
  if (fault > 0) return BadInput(code_->faults(static_cast<int>(fault) - 1));
  counters_ready_ = true;
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> Executor::DownloadOutputs() {
  NamedTensors outputs;
  for (int i = 0; i < layout_.outputs.size(); ++i) {
    const TensorSpec& spec = layout_.outputs[i];
    absl::StatusOr<Tensor> tensor = AllocateTensor(spec.dtype, spec.shape);
    const absl::Status copied =
        tensor.ok()
            ? buffers_->Download(layout_.numbers.output(i), tensor->data(), tensor->byte_size())
            : tensor.status();
    RETURN_IF_ERROR(Within(absl::StrCat("output '", spec.name, "'"), copied));
    outputs.push_back({spec.name, *std::move(tensor)});
  }
  return outputs;
}

DeviceAddress Executor::output_address(int index) const {
  return buffers_->addresses()[layout_.numbers.output(index)];
}

absl::StatusOr<std::vector<Executor::Buffers>> Executor::CopiesToOutgrowL2() {
  const BufferNumbers& numbers = layout_.numbers;
  int64_t bytes = 1;
  for (int number = 0; number < numbers.status(); ++number) bytes += layout_.buffer_bytes[number];
  const int64_t count = std::min(kL2Multiple * driver_->target().l2_bytes / bytes,
                                 kMostLaunchesPerSample / std::ssize(layout_.launches));
  std::vector<Buffers> copies;
  for (int64_t i = 0; i < count; ++i) copies.emplace_back(driver_, numbers, status_word_.device);
  if (copies.empty()) return copies;

  for (int number = 0; number < numbers.status(); ++number) {
    const bool is_output = number >= numbers.output(0) && number < numbers.constant(0);
    std::string contents(is_output || number == numbers.arena() ? 0 : layout_.buffer_bytes[number],
                         '\0');
    RETURN_IF_ERROR(buffers_->Download(number, contents.data(), std::ssize(contents)));
    for (Buffers& copy : copies) {
      RETURN_IF_ERROR(copy.Reserve(number, "a copy for timing", layout_.buffer_bytes[number]));
      RETURN_IF_ERROR(copy.Upload(number, contents));
    }
  }
  return copies;
}

absl::StatusOr<double> Executor::MedianMicroseconds(const NamedTensors& inputs,
                                                    const TimingOptions& options) {
  RETURN_IF_ERROR(StartRun(inputs));
  absl::StatusOr<double> microseconds = 0.0;
  if (!layout_.launches.empty()) {
    microseconds = driver_->measures_time() ? Measure(options) : driver_->Time(layout_.launches);
  }
  RETURN_IF_ERROR(microseconds.status());
  RETURN_IF_ERROR(FinishRun());
  return microseconds;
}

absl::StatusOr<double> Executor::MedianHostMicroseconds(const NamedTensors& inputs,
                                                        const TimingOptions& options) {
  RETURN_IF_ERROR(StartRun(inputs));
  std::vector<double> samples;
  for (int i = -options.warm_up_samples; i < std::max(options.samples, 1); ++i) {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(driver_->Launch(layout_.launches));
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    if (i >= 0) samples.push_back(taken.count());
    RETURN_IF_ERROR(driver_->Synchronize());
  }
  RETURN_IF_ERROR(FinishRun());
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

absl::StatusOr<double> Executor::Measure(const TimingOptions& options) {
  std::vector<Buffers> copies;
  if (options.rotate_buffers) {
    ASSIGN_OR_RETURN(copies, CopiesToOutgrowL2());
  }
  std::vector<const Buffers*> rotation = {buffers_.get()};
  for (const Buffers& copy : copies) rotation.push_back(&copy);

  std::vector<KernelLaunch> batch;
  int64_t runs = 0;
  while (runs < kFewestRunsPerSample && std::ssize(batch) < kMostLaunchesPerSample) {
    for (const Buffers* buffers : rotation) {
      batch.insert(batch.end(), layout_.launches.begin(), layout_.launches.end());
      layout_.Aim(buffers->addresses(), absl::MakeSpan(batch).last(layout_.launches.size()));
      ++runs;
    }
  }

  for (int i = 0; i < options.warm_up_samples; ++i) RETURN_IF_ERROR(driver_->Time(batch).status());
  std::vector<double> samples(std::max(options.samples, 1));
  for (double& sample : samples) {
    ASSIGN_OR_RETURN(sample, driver_->Time(batch));
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2] / static_cast<double>(runs);
}

}  // namespace cinn_like
