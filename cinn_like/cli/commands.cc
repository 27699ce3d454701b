#include "cinn_like/cli/commands.h"

#include <chrono>
#include <filesystem>
#include <iostream>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "cinn_like/cli/destinations.h"
#include "cinn_like/cli/present.h"
#include "cinn_like/compile.h"
#include "hlir/readers/read_model.h"
#include "hlir/reference/evaluate.h"
#include "runtime/compare.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/executor.h"
#include "runtime/program.h"
#include "runtime/program_file.h"
#include "runtime/random_inputs.h"
#include "runtime/sim/simulator.h"
#include "runtime/tensor_files.h"

namespace cinn_like::cli {
namespace {

template <typename Work>
auto Timed(double& microseconds, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  auto result = work();
  microseconds =
      std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  return result;
}

std::vector<TensorSpec> SpecsOfInputs(const Graph& graph) {
  std::vector<TensorSpec> specs;
  for (NodeId id : graph.inputs()) {
    const Type& type = graph[id].type;
    specs.push_back({graph[id].As<op::Parameter>()->name, type.dtype, {}});
    for (Expr extent : type.shape) specs.back().shape.push_back(extent.value());
  }
  return specs;
}

// One command, step by step.
class Job {
 public:
  explicit Job(const Invocation& invocation) : flags_(invocation) {}

  absl::Status Run() {
    const bool executes = flags_.command == Command::kRun || flags_.command == Command::kBench;
    RETURN_IF_ERROR(CheckDestinations(flags_));
    RETURN_IF_ERROR(Read());
    if (executes) {
      RETURN_IF_ERROR(OpenDevice());
      RETURN_IF_ERROR(BindInputs());
    }
    if (flags_.device != Device::kReference) RETURN_IF_ERROR(Build());
    if (executes) RETURN_IF_ERROR(flags_.command == Command::kRun ? RunOnce() : Bench());

    if (!flags_.dump_dir.empty()) RETURN_IF_ERROR(DumpKernels(program_.code, flags_.dump_dir));
    if (!flags_.report.empty()) RETURN_IF_ERROR(WriteReport(program_.code.report(), flags_.report));
    if (!flags_.output.empty()) RETURN_IF_ERROR(SaveProgram(program_, flags_.output));
    if (!flags_.outputs.empty()) RETURN_IF_ERROR(WriteNpz(outputs_, flags_.outputs));
    return flags_.check ? Check() : absl::OkStatus();
  }

 private:
  absl::Status Read() {
    const bool compiled = absl::EndsWithIgnoreCase(flags_.model, ".cinn");
    if (compiled) RETURN_IF_ERROR(ReadProgram());
    std::error_code not_a_folder;
    if (std::filesystem::is_directory(flags_.inputs, not_a_folder)) {
      std::vector<std::string> names;
      for (const proto::TensorSpec& input : program_.code.inputs()) names.push_back(input.name());
      ASSIGN_OR_RETURN(inputs_, compiled ? ReadOnnxTensorFolder(flags_.inputs, names)
                                         : ReadOnnxTensorFolder(flags_.inputs, flags_.model));
    } else if (!flags_.inputs.empty()) {
      ASSIGN_OR_RETURN(inputs_, ReadTensors(flags_.inputs));
    }
    if (compiled) return absl::OkStatus();
    ASSIGN_OR_RETURN(graph_, ReadModel(flags_.model, {flags_.dims, &inputs_}));
    return Within(flags_.model, RequireSizes(*graph_));
  }

  absl::Status ReadProgram() {
    ASSIGN_OR_RETURN(program_, LoadProgram(flags_.model));
    if (flags_.check || flags_.device == Device::kReference) {
      return BadInput(flags_.model,
                      ": a compiled program holds no graph for the reference evaluator");
    }
    if (!flags_.dims.empty() || flags_.numerics != Numerics::kDefault ||
        (flags_.target && flags_.target->name() != program_.code.target())) {
      return BadInput(flags_.model, ": it is compiled already, for ", program_.code.target(),
                      "; --dims, --numerics and --target cannot change it");
    }
    ASSIGN_OR_RETURN(flags_.target, TargetNamed(program_.code.target()));
    return absl::OkStatus();
  }

  absl::Status OpenDevice() {
    if (flags_.device == Device::kReference) {
      program_.code.mutable_report()->set_device("reference evaluator");
      return absl::OkStatus();
    }
    if (flags_.device != Device::kSimulator) {
      absl::StatusOr<std::unique_ptr<Driver>> gpu = OpenCudaDriver();
      if (gpu.ok()) {
        driver_ = *std::move(gpu);
        const std::string own = driver_->target().name();
        if (flags_.target && flags_.target->name() != own) {
          return BadInput("the GPU is ", own, ", and cannot run code for ", flags_.target->name());
        }
        flags_.target = driver_->target();
        return absl::OkStatus();
      }
      if (flags_.device == Device::kCuda || !absl::IsUnavailable(gpu.status())) return gpu.status();
      std::cout << "There is no GPU, so this runs in the simulator.\n\n";
    }
    auto simulator = std::make_unique<Simulator>(
        flags_.target.value_or(H100()), SimulatorOptions{.sample_blocks = flags_.sample_blocks});
    simulator_ = simulator.get();
    driver_ = std::move(simulator);
    return absl::OkStatus();
  }

  absl::Status BindInputs() {
    ASSIGN_OR_RETURN(const Sizes sizes, graph_ || flags_.inputs.empty()
                                            ? TypicalSizes(program_.code)
                                            : SizesForInputs(program_.code, inputs_));
    ASSIGN_OR_RETURN(const std::vector<TensorSpec> specs,
                     graph_ ? SpecsOfInputs(*graph_) : InputSpecs(program_.code, sizes));
    absl::StatusOr<NamedTensors> bound =
        flags_.inputs.empty() ? RandomInputs(specs) : MatchInputs(specs, inputs_);
    RETURN_IF_ERROR(Within(flags_.inputs.empty() ? flags_.model : flags_.inputs, bound.status()));
    inputs_ = *std::move(bound);
    return absl::OkStatus();
  }

  absl::Status Build() {
    if (graph_) {
      Driver* const gpu = driver_ != nullptr && driver_->measures_time() ? driver_.get() : nullptr;
      if (flags_.tune && gpu == nullptr)
        std::cout << "No GPU is in use, so --tune applies only the winners that the cache has.\n";
      const CompileOptions options{flags_.target.value_or(H100()), flags_.numerics,
                                   flags_.cache_dir, flags_.tune, gpu};
      double microseconds = 0;
      absl::StatusOr<Program> program =
          Timed(microseconds, [&] { return Compile(*graph_, options); });
      RETURN_IF_ERROR(Within(flags_.model, program.status()));
      program_ = *std::move(program);
      program_.code.mutable_report()->set_compile_ms(microseconds / 1000);
    }
    if (driver_ != nullptr) program_.code.mutable_report()->set_device(driver_->name());
    std::cout << (flags_.command == Command::kExplain ? Explanation(program_.code.report())
                                                      : Summary(program_.code.report()));
    if (flags_.sample_blocks > 0 && program_.code.steps_size() > 1) {
      return BadInput(
          "--sample_blocks needs a program of one launch: a later one would read what was not "
          "computed");
    }
    return absl::OkStatus();
  }

  absl::Status RunOnce() {
    if (driver_ == nullptr) {
      ASSIGN_OR_RETURN(outputs_, Evaluate(*graph_, inputs_, flags_.numerics));
    } else {
      ASSIGN_OR_RETURN(executor_, Executor::Create(program_, driver_.get()));
      ASSIGN_OR_RETURN(outputs_, executor_->Run(inputs_));
      if (simulator_ != nullptr)
        AddCounters(simulator_->counters(), executor_->layout(), *program_.code.mutable_report());
    }
    std::cout << "\nRan on the " << program_.code.report().device() << ".\n";
    if (!flags_.check) std::cout << Listing(outputs_);
    return absl::OkStatus();
  }

  absl::Status Bench() {
    double median = 0;
    if (driver_ == nullptr) {
      RETURN_IF_ERROR(
          Timed(median, [&] { return Evaluate(*graph_, inputs_, flags_.numerics); }).status());
    } else {
      const TimingOptions once{.warm_up_samples = 0, .samples = 1, .rotate_buffers = false};
      ASSIGN_OR_RETURN(executor_, Executor::Create(program_, driver_.get()));
      ASSIGN_OR_RETURN(median, executor_->MedianMicroseconds(
                                   inputs_, simulator_ != nullptr ? once : TimingOptions()));
      if (simulator_ != nullptr) {
        AddCounters(simulator_->counters(), executor_->layout(), *program_.code.mutable_report());
      } else {
        ASSIGN_OR_RETURN(const double host, executor_->MedianHostMicroseconds(inputs_));
        program_.code.mutable_report()->set_host_us(host);
      }
    }
    program_.code.mutable_report()->set_median_us(median);
    std::cout << Timing(program_.code.report(),
                        /*on_gpu=*/driver_ != nullptr && simulator_ == nullptr);
    return absl::OkStatus();
  }

  absl::StatusOr<Comparison> CompareOutput(int index, const Tensor& expected) const {
    const Tensor& actual = outputs_[index].tensor;
    if (flags_.sample_blocks == 0 || actual.size() == 0) return Compare(actual, expected);
    ASSIGN_OR_RETURN(
        const std::vector<bool> bytes,
        simulator_->DefinedBytes(executor_->output_address(index), actual.byte_size()));
    std::vector<bool> written(actual.size());
    for (int64_t i = 0; i < actual.size(); ++i) written[i] = bytes[i * SizeOf(actual.dtype())];
    const int64_t sampled = std::count(written.begin(), written.end(), true);
    if (sampled == 0) {
      return BadInput(flags_.model, ": the sampled blocks wrote nothing of output '",
                      outputs_[index].name,
                      "', so it cannot be checked: raise --sample_blocks, or leave it out");
    }
    Comparison comparison = Compare(actual, expected, &written);
    absl::StrAppend(&comparison.description, ", over the ", sampled, " elements sampled");
    return comparison;
  }

  absl::Status Check() const {
    ASSIGN_OR_RETURN(const NamedTensors expected, Evaluate(*graph_, inputs_, flags_.numerics));
    absl::Status verdict;
    std::vector<std::string> remarks;
    for (int i = 0; i < outputs_.size(); ++i) {
      ASSIGN_OR_RETURN(const Comparison comparison, CompareOutput(i, expected[i].tensor));
      remarks.push_back(absl::StrCat(comparison.ok() ? "ok: " : "WRONG: ", comparison.description));
      if (!comparison.ok()) {
        verdict.Update(absl::InternalError(
            absl::StrCat(flags_.model, ": output '", outputs_[i].name,
                         "' differs from the reference ", comparison.description)));
      }
    }
    std::cout << Listing(outputs_, remarks);
    if (verdict.ok()) std::cout << "Check passed: every output matches the reference evaluator.\n";
    return verdict;
  }

  Invocation flags_;
  // Nothing for a compiled model.
  std::optional<Graph> graph_;
  Program program_;
  NamedTensors inputs_;
  NamedTensors outputs_;
  // Null for the reference evaluator.
  std::unique_ptr<Driver> driver_;
  Simulator* simulator_ = nullptr;
  std::unique_ptr<Executor> executor_;
};

}  // namespace

absl::Status Execute(const Invocation& invocation) { return Job(invocation).Run(); }

}  // namespace cinn_like::cli
