#include "runtime/executor.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "proto/program.pb.h"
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

// A list of device allocations, freed with it. An empty buffer has the address 0.
class Executor::Buffers {
 public:
  struct Buffer {
    std::string name;
    int64_t bytes = 0;
    DeviceAddress address = 0;
  };

  explicit Buffers(Driver* driver) : driver_(driver) {}
  Buffers(Buffers&&) = default;
  ~Buffers() {
    for (const Buffer& buffer : list_) {
      if (buffer.bytes > 0) driver_->Free(buffer.address);
    }
  }

  const std::vector<Buffer>& list() const { return list_; }

  absl::Status Add(std::string name, int64_t bytes) {
    absl::StatusOr<DeviceAddress> address = DeviceAddress{0};
    if (bytes > 0) address = driver_->Allocate(bytes);
    RETURN_IF_ERROR(Within(absl::StrCat("allocating '", name, "'"), address.status()));
    list_.push_back({std::move(name), bytes, *address});
    return absl::OkStatus();
  }

  absl::Status Upload(size_t index, const char* from) {
    const Buffer& to = list_[index];
    return to.bytes > 0 ? driver_->Upload(to.address, from, to.bytes) : absl::OkStatus();
  }

  absl::Status Download(size_t index, char* to) const {
    const Buffer& from = list_[index];
    return from.bytes > 0 ? driver_->Download(to, from.address, from.bytes) : absl::OkStatus();
  }

 private:
  Driver* driver_;
  std::vector<Buffer> list_;
};

// One argument of one launch points `offset` bytes into a buffer.
struct Executor::Binding {
  size_t launch;
  size_t argument;
  size_t buffer;
  int64_t offset;
};

Executor::Executor(Driver* driver) : driver_(driver), buffers_(std::make_unique<Buffers>(driver)) {}

Executor::~Executor() {
  if (status_word_.host != nullptr) driver_->Free(status_word_.device);
}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(const proto::Program& program,
                                                           Driver* driver) {
  RETURN_IF_ERROR(Within("invalid program", ValidateProgram(program)));
  RETURN_IF_ERROR(CheckRunsOn(program, *driver));
  std::unique_ptr<Executor> executor(new Executor(driver));
  RETURN_IF_ERROR(executor->AllocateBuffers(program));
  RETURN_IF_ERROR(executor->LoadLaunches(program));
  return executor;
}

absl::Status Executor::AllocateBuffers(const proto::Program& program) {
  ASSIGN_OR_RETURN(inputs_, InputSpecs(program));
  ASSIGN_OR_RETURN(outputs_, OutputSpecs(program));
  for (const auto* specs : {&inputs_, &outputs_}) {
    for (const TensorSpec& spec : *specs)
      RETURN_IF_ERROR(buffers_->Add(spec.name, spec.byte_size()));
  }
  for (int i = 0; i < program.constants_size(); ++i) {
    const std::string& constant = program.constants(i);
    RETURN_IF_ERROR(buffers_->Add(absl::StrCat("constant ", i), std::ssize(constant)));
    RETURN_IF_ERROR(buffers_->Upload(buffers_->list().size() - 1, constant.data()));
  }
  RETURN_IF_ERROR(buffers_->Add("arena", program.arena_bytes()));
  RETURN_IF_ERROR(buffers_->Add("counters", program.counter_bytes()));
  ASSIGN_OR_RETURN(status_word_, driver_->AllocateMappedWord());
  faults_.assign(program.faults().begin(), program.faults().end());
  return absl::OkStatus();
}

absl::Status Executor::LoadLaunches(const proto::Program& program) {
  std::vector<KernelHandle> kernels;
  for (const proto::Kernel& kernel : program.kernels()) {
    const absl::StatusOr<KernelHandle> handle =
        driver_->Load({kernel.name(), kernel.ptx(), kernel.cubin()});
    RETURN_IF_ERROR(Within(absl::StrCat("loading kernel '", kernel.name(), "'"), handle.status()));
    kernels.push_back(*handle);
  }
  for (const proto::Launch& launch : program.launches()) {
    launches_.push_back({.kernel = kernels[launch.kernel()],
                         .grid = {.x = launch.blocks()},
                         .block = {.x = launch.threads()},
                         .shared_bytes = launch.shared_bytes(),
                         .cluster = std::max(launch.cluster(), 1),
                         .cooperative = launch.cooperative()});
    for (const proto::Argument& argument : launch.arguments()) AddArgument(argument);
  }
  launches_ = LaunchesOn(*buffers_);
  return absl::OkStatus();
}

void Executor::AddArgument(const proto::Argument& argument) {
  std::vector<KernelArgument>& arguments = launches_.back().arguments;
  KernelArgument& added = arguments.emplace_back();
  added.extent = argument.size();
  added.written = argument.written();
  size_t buffer = 0;
  switch (argument.space()) {
    case proto::Argument::INPUT:
      buffer = argument.index();
      break;
    case proto::Argument::OUTPUT:
      buffer = inputs_.size() + argument.index();
      break;
    case proto::Argument::CONSTANT:
      buffer = inputs_.size() + outputs_.size() + argument.index();
      break;
    case proto::Argument::ARENA:
      buffer = arena_index();
      break;
    case proto::Argument::COUNTERS:
      buffer = counters_index();
      break;
    default:
      added.bits = status_word_.device + argument.offset();
      added.name = "status";
      return;
  }
  added.name = buffers_->list()[buffer].name;
  if (argument.offset() > 0) absl::StrAppend(&added.name, "+", argument.offset());
  bindings_.push_back({launches_.size() - 1, arguments.size() - 1, buffer, argument.offset()});
}

size_t Executor::arena_index() const { return buffers_->list().size() - 2; }
size_t Executor::counters_index() const { return buffers_->list().size() - 1; }

std::vector<KernelLaunch> Executor::LaunchesOn(const Buffers& buffers) const {
  std::vector<KernelLaunch> launches = launches_;
  for (const Binding& binding : bindings_) {
    launches[binding.launch].arguments[binding.argument].bits =
        buffers.list()[binding.buffer].address + binding.offset;
  }
  return launches;
}

absl::StatusOr<NamedTensors> Executor::Run(const NamedTensors& inputs) {
  RETURN_IF_ERROR(Launch(inputs));
  return DownloadOutputs();
}

absl::Status Executor::Launch(const NamedTensors& inputs) {
  RETURN_IF_ERROR(StartRun(inputs));
  if (!launches_.empty()) RETURN_IF_ERROR(driver_->Launch(launches_));
  return FinishRun();
}

absl::Status Executor::StartRun(const NamedTensors& inputs) {
  ASSIGN_OR_RETURN(const NamedTensors matched, MatchInputs(inputs_, inputs));
  for (size_t i = 0; i < matched.size(); ++i) {
    RETURN_IF_ERROR(buffers_->Upload(i, matched[i].tensor.data()));
  }
  if (!std::exchange(counters_ready_, false)) {
    ASSIGN_OR_RETURN(const Tensor zeros,
                     AllocateTensor(kU8, {buffers_->list()[counters_index()].bytes}));
    RETURN_IF_ERROR(buffers_->Upload(counters_index(), zeros.data()));
  }
  *status_word_.host = 0;
  return absl::OkStatus();
}

absl::Status Executor::FinishRun() {
  RETURN_IF_ERROR(driver_->Synchronize());
  const uint32_t fault = *status_word_.host;
  if (fault > faults_.size()) {
    return absl::InternalError(absl::StrCat("a kernel reported the unknown fault ", fault));
  }
  if (fault > 0) return BadInput(faults_[fault - 1]);
  counters_ready_ = true;
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> Executor::DownloadOutputs() {
  NamedTensors outputs;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const TensorSpec& spec = outputs_[i];
    absl::StatusOr<Tensor> tensor = AllocateTensor(spec.dtype, spec.shape);
    const absl::Status copied =
        tensor.ok() ? buffers_->Download(inputs_.size() + i, tensor->data()) : tensor.status();
    RETURN_IF_ERROR(Within(absl::StrCat("output '", spec.name, "'"), copied));
    outputs.push_back({spec.name, *std::move(tensor)});
  }
  return outputs;
}

DeviceAddress Executor::output_address(int index) const {
  return buffers_->list()[inputs_.size() + index].address;
}

absl::StatusOr<std::vector<Executor::Buffers>> Executor::CopiesToOutgrowL2() {
  const std::vector<Buffers::Buffer>& originals = buffers_->list();
  int64_t bytes = 1;
  for (const Buffers::Buffer& original : originals) bytes += original.bytes;
  const int64_t count = std::min(kL2Multiple * driver_->target().l2_bytes / bytes,
                                 kMostLaunchesPerSample / std::ssize(launches_));
  std::vector<Buffers> copies;
  for (int64_t i = 0; i < count; ++i) copies.emplace_back(driver_);
  if (copies.empty()) return copies;

  std::vector<char> contents;
  for (size_t i = 0; i < originals.size(); ++i) {
    const bool is_output = i >= inputs_.size() && i < inputs_.size() + outputs_.size();
    const bool has_contents = !is_output && i != arena_index();
    if (has_contents) {
      contents.resize(originals[i].bytes);
      RETURN_IF_ERROR(buffers_->Download(i, contents.data()));
    }
    for (Buffers& copy : copies) {
      RETURN_IF_ERROR(copy.Add(originals[i].name, originals[i].bytes));
      if (has_contents) RETURN_IF_ERROR(copy.Upload(i, contents.data()));
    }
  }
  return copies;
}

absl::StatusOr<double> Executor::MedianMicroseconds(const NamedTensors& inputs,
                                                    const TimingOptions& options) {
  RETURN_IF_ERROR(StartRun(inputs));
  absl::StatusOr<double> microseconds = 0.0;
  if (!launches_.empty()) {
    microseconds = driver_->measures_time() ? Measure(options) : driver_->Time(launches_);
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
    RETURN_IF_ERROR(driver_->Launch(launches_));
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
      std::ranges::move(LaunchesOn(*buffers), std::back_inserter(batch));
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
