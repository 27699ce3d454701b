#include "cinn_like/cli/commands.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iostream>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "cinn_like/cli/check.h"
#include "cinn_like/cli/destinations.h"
#include "cinn_like/cli/device.h"
#include "cinn_like/cli/drawings.h"
#include "cinn_like/cli/explanation.h"
#include "cinn_like/cli/launch_times.h"
#include "cinn_like/cli/present.h"
#include "cinn_like/cli/progress.h"
#include "cinn_like/cli/timeline.h"
#include "cinn_like/cli/words.h"
#include "cinn_like/compile.h"
#include "cinn_like/compile_model.h"
#include "hlir/model_notes.h"
#include "hlir/readers/read_model.h"
#include "hlir/reference/evaluate.h"
#include "hlir/source_files.h"
#include "hlir/structure.h"
#include "passes/graph/passes.h"
#include "runtime/executor/executor.h"
#include "runtime/program/program.h"
#include "runtime/program/program_check.h"
#include "runtime/program/program_file.h"
#include "runtime/sim/simulator.h"
#include "runtime/system/files.h"
#include "runtime/tensors/random_inputs.h"
#include "runtime/tensors/tensor_files.h"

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
  for (NodeId id : PublicInputs(graph)) {
    const Type& type = graph[id].type;
    specs.push_back({graph[id].As<op::Parameter>()->name, type.dtype, {}});
    for (Expr extent : type.shape) specs.back().shape.push_back(extent.value());
  }
  return specs;
}

// One command, step by step.
class Job {
 public:
  explicit Job(const Invocation& invocation) : flags_(invocation) {
    flags_.invents_inputs = executes() && flags_.inputs.empty();
  }

  absl::Status Run() {
    RETURN_IF_ERROR(CheckDestinations(flags_));
    const SourceFiles sources;
    RETURN_IF_ERROR(absl::EndsWithIgnoreCase(flags_.model, ".cinn") ? ReadPrograms() : ReadGraph());
    RETURN_IF_ERROR(CheckDestinationsSpareSources(flags_));
    if (graph_) ShowWarnings();
    if (flags_.opens_device) RETURN_IF_ERROR(OpenDevice());
    if (executes()) RETURN_IF_ERROR(BindInputs());
    if (flags_.device != Device::kReference) RETURN_IF_ERROR(Build());
    if (executes()) RETURN_IF_ERROR(flags_.command == Command::kRun ? RunOnce() : Bench());
    // A mismatch still leaves the files, so that it can be examined.
    absl::Status verdict;
    if (flags_.check) {
      ASSIGN_OR_RETURN(ExpectedOutputs expected, Expect());
      RETURN_IF_ERROR(Check({flags_, *graph_, inputs_, outputs_, expected, executor(), *driver_},
                            simulator_, report_));
      if (unquantized_) RETURN_IF_ERROR(ShowQuantizationErrors(*unquantized_, inputs_, outputs_));
      verdict = Within(flags_.model, Verdict(report_));
    }
    RETURN_IF_ERROR(WriteFiles());
    return verdict;
  }

 private:
  bool executes() const {
    return flags_.command == Command::kRun || flags_.command == Command::kBench;
  }
  const proto::Program& code() const { return programs_.front().code; }

  // Null if the program has a flow.
  Executor* executor() const { return dynamic_cast<Executor*>(runner_.get()); }

  absl::Status WriteFiles() const {
    const auto write = [](const std::string& path, const auto& contents) {
      return path.empty() ? absl::OkStatus() : WriteFileAtomically(path, contents());
    };
    if (!flags_.dump_dir.empty()) RETURN_IF_ERROR(DumpKernels(code(), flags_.dump_dir));
    RETURN_IF_ERROR(write(flags_.report, [&] { return ToJson(report_); }));
    RETURN_IF_ERROR(write(flags_.html, [&] { return Page(flags_.model, code(), report_); }));
    RETURN_IF_ERROR(write(flags_.dot, [&] { return Graphviz(report_); }));
    RETURN_IF_ERROR(write(flags_.trace, [&] { return ChromeTrace(report_); }));
    if (!flags_.output.empty()) RETURN_IF_ERROR(SavePrograms(programs_, flags_.output));
    return flags_.outputs.empty() ? absl::OkStatus() : WriteNpz(outputs_, flags_.outputs);
  }

  absl::Status ReadGraph() {
    const ProgressLine progress("Reading the model");
    ASSIGN_OR_RETURN(inputs_, ReadInputs(flags_.model, flags_));
    Settings settings = flags_;
    if (flags_.check) {
      settings.precision.reset();
      settings.weight_bits = 0;
    }
    ASSIGN_OR_RETURN(graph_, ReadGraphToCompile(flags_.model, settings, inputs_));
    if (flags_.check && flags_.precision)
      unconverted_ = std::exchange(graph_, ConvertPrecision(*graph_, *flags_.precision));
    if (flags_.check && flags_.weight_bits != 0)
      unquantized_ = std::exchange(graph_, QuantizeWeights(*graph_, flags_.weight_bits));
    return executes() ? Within(flags_.model, RequireSizes(*graph_)) : absl::OkStatus();
  }

  void ShowWarnings() const {
    for (const std::string& warning : graph_->notes().warnings)
      std::cerr << "cinn_like: warning: " << Shown(absl::StrCat(flags_.model, ": ", warning))
                << "\n";
  }

  absl::Status ReadPrograms() {
    ASSIGN_OR_RETURN(programs_, LoadPrograms(flags_.model));
    if (flags_.check || flags_.device == Device::kReference) {
      return BadInput(flags_.model,
                      ": a compiled program holds no graph for the reference evaluator");
    }
    std::vector<std::string> targets;
    for (const Program& program : programs_) targets.push_back(program.code.target());
    std::erase_if(programs_, [&](const Program& program) {
      return !flags_.targets.empty() &&
             std::ranges::count(flags_.targets, program.code.target(), &Target::name) == 0;
    });
    const bool takes_sizes =
        !programs_.empty() && !code().dimensions().empty() && flags_.command != Command::kCompile;
    if (programs_.size() < flags_.targets.size() || (!flags_.dims.empty() && !takes_sizes) ||
        !flags_.open_dims.empty() || flags_.numerics != Numerics::kDefault || flags_.precision ||
        flags_.tf32 || !flags_.libraries || flags_.controls.ChangesThePlan() ||
        !flags_.controls.dump_ir.empty() || !flags_.as_inputs.empty() || !flags_.ops.empty()) {
      return BadInput(flags_.model, ": it is compiled already, for ",
                      absl::StrJoin(targets, " and "),
                      "; flags that steer the compiler, such as --dims, --precision and --keep, "
                      "cannot change it");
    }
    std::error_code not_a_folder;
    if (std::filesystem::is_directory(flags_.inputs, not_a_folder)) {
      std::vector<std::string> names;
      for (const proto::TensorSpec& input : code().inputs()) names.push_back(input.name());
      ASSIGN_OR_RETURN(inputs_, ReadOnnxTensorFolder(flags_.inputs, names));
    } else if (!flags_.inputs.empty()) {
      ASSIGN_OR_RETURN(inputs_, ReadTensors(flags_.inputs));
    }
    return absl::OkStatus();
  }

  absl::Status OpenDevice() {
    if (flags_.device == Device::kReference) {
      report_.set_device("reference evaluator");
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(OpenedDevice device, cli::OpenDevice(flags_, programs_));
    driver_ = std::move(device.driver);
    simulator_ = device.simulator;
    std::cout << device.remark;
    if (graph_) {
      flags_.targets = {device.target};
      return absl::OkStatus();
    }
    const absl::StatusOr<size_t> chosen = ChooseProgram(programs_, *driver_);
    RETURN_IF_ERROR(Within(flags_.model, chosen.status()));
    std::swap(programs_.front(), programs_[*chosen]);
    programs_.resize(1);
    return absl::OkStatus();
  }

  // Of a compiled program, by --dims and --inputs.
  absl::StatusOr<Sizes> GivenSizes() const {
    absl::StatusOr<Sizes> sizes = flags_.inputs.empty()
                                      ? TypicalSizes(code(), flags_.dims)
                                      : SizesForInputs(code(), inputs_, flags_.dims);
    RETURN_IF_ERROR(Within(flags_.inputs.empty() ? flags_.model : flags_.inputs, sizes.status()));
    return sizes;
  }

  absl::Status BindInputs() {
    std::vector<TensorSpec> specs;
    if (graph_) {
      specs = SpecsOfInputs(*graph_);
    } else {
      ASSIGN_OR_RETURN(const Sizes sizes, GivenSizes());
      ASSIGN_OR_RETURN(specs, InputSpecs(code(), sizes));
    }
    absl::StatusOr<NamedTensors> bound =
        flags_.inputs.empty() ? RandomInputs(specs) : MatchInputs(specs, inputs_);
    RETURN_IF_ERROR(Within(flags_.inputs.empty() ? flags_.model : flags_.inputs, bound.status()));
    inputs_ = *std::move(bound);
    return absl::OkStatus();
  }

  absl::Status CompileGraph(const Graph& graph, double& microseconds) {
    Driver* const clock = driver_ != nullptr && driver_->measures_time() ? driver_.get() : nullptr;
    if (flags_.tune && clock == nullptr)
      std::cout << "No GPU or CPU runs the kernels, so --tune applies only the winners that the "
                   "cache has.\n";
    ProgressLine progress("Compiling");
    absl::StatusOr<std::vector<Program>> programs = Timed(microseconds, [&] {
      return CompileForTargets(graph, flags_, clock,
                               [&](absl::string_view text) { progress.Show(text); });
    });
    RETURN_IF_ERROR(Within(flags_.model, programs.status()));
    programs_ = *std::move(programs);
    return absl::OkStatus();
  }

  absl::Status Build() {
    double microseconds = 0;
    if (graph_) RETURN_IF_ERROR(CompileGraph(*graph_, microseconds));
    report_ = code().report();
    report_.set_compile_ms(microseconds / 1000);
    if (driver_ != nullptr) report_.set_device(driver_->name());
    if (!flags_.why.empty() || !flags_.html.empty() || !flags_.dot.empty())
      RETURN_IF_ERROR(Within(flags_.model, RequireGroups(report_)));
    if (flags_.command != Command::kExplain) {
      for (const Program& program : programs_) std::cout << Summary(program.code.report());
    } else if (flags_.why.empty()) {
      for (const Program& program : programs_) std::cout << Explanation(program.code.report());
    } else {
      const absl::StatusOr<std::string> answer = Why(report_, flags_.why);
      RETURN_IF_ERROR(Within(flags_.model, answer.status()));
      std::cout << *answer;
    }
    std::cout << OpenDimensions(code());
    if (flags_.sample_blocks > 0 && flags_.check &&
        (code().steps_size() > 1 || code().has_flow())) {
      return BadInput(
          "--check with --sample_blocks needs a program of one launch: a later one would read "
          "what was not computed");
    }
    ASSIGN_OR_RETURN(const Sizes sizes, graph_ ? TypicalSizes(code()) : GivenSizes());
    for (int i = 0; i < code().dimensions_size(); ++i) {
      if (code().dimensions(i).computed()) continue;
      const std::string& name = code().dimensions(i).name();
      (*report_.mutable_dims())[name] = sizes_[name] = sizes.dimensions()[i].value_or(0);
    }
    // The typical sizes may be too large together. That only matters to a run, which says so.
    const absl::StatusOr<Layout> layout = LayOut(code(), programs_.front().ConstantBytes(), sizes);
    if (layout.ok()) report_.set_arena_bytes(layout->buffer_bytes[layout->numbers.arena()]);
    return absl::OkStatus();
  }

  absl::Status OpenRunner() {
    ASSIGN_OR_RETURN(runner_,
                     Runner::Open(programs_.front(), driver_.get(), sizes_, flags_.reserved_sms));
    return absl::OkStatus();
  }

  void ReportLaunches() {
    const Layout& layout = runner_->layout();
    if (simulator_ != nullptr && !code().has_flow())
      AddCounters(simulator_->all_counters(), layout, report_);
    for (size_t i = 0; i < layout.launches.size() && !report_.launches().empty(); ++i) {
      proto::LaunchReport& launch = *report_.mutable_launches(layout.origins[i].step);
      launch.set_ran_in_library(driver_->UsesLibrary(layout.launches[i]));
      if (!launch.grid().empty()) launch.set_grid(0, layout.launches[i].grid.x);
    }
  }

  absl::StatusOr<NamedTensors> EvaluateGraph() const {
    const ProgressLine progress("Evaluating the reference");
    return Evaluate(*graph_, inputs_, flags_.numerics);
  }

  absl::StatusOr<ExpectedOutputs> Expect() const {
    const ProgressLine progress("Evaluating the reference");
    return ExpectedOutputs::Of(unconverted_ ? *unconverted_ : *graph_, inputs_, flags_.numerics,
                               PrecisionOf(*graph_, flags_), unconverted_ ? &*graph_ : nullptr);
  }

  absl::Status RunOnce() {
    if (driver_ == nullptr) {
      ASSIGN_OR_RETURN(outputs_, EvaluateGraph());
    } else {
      RETURN_IF_ERROR(OpenRunner());
      ASSIGN_OR_RETURN(outputs_, runner_->Run(inputs_));
      ReportLaunches();
    }
    std::cout << "\nRan on the " << report_.device() << ".\n";
    if (!flags_.check) std::cout << Listing(outputs_);
    return absl::OkStatus();
  }

  absl::Status Bench() {
    double median = 0;
    if (driver_ == nullptr) {
      RETURN_IF_ERROR(Timed(median, [&] { return EvaluateGraph(); }).status());
    } else {
      const TimingOptions once{.warm_up_samples = 0, .samples = 1, .rotate_buffers = false};
      RETURN_IF_ERROR(OpenRunner());
      ASSIGN_OR_RETURN(median, runner_->MedianMicroseconds(
                                   inputs_, simulator_ != nullptr ? once : TimingOptions()));
      if (simulator_ == nullptr && driver_->is_asynchronous() && executor() != nullptr) {
        ASSIGN_OR_RETURN(const double host, executor()->MedianHostMicroseconds(inputs_));
        report_.set_host_us(host);
      }
      ReportLaunches();
    }
    report_.set_median_us(median);
    if (driver_ != nullptr && simulator_ == nullptr) {
      const ProgressLine progress("Timing each launch");
      const auto is_typical = [&](const proto::Dimension& open) {
        return !open.computed() && sizes_.at(open.name()) == open.typical();
      };
      RETURN_IF_ERROR(TimeLaunches(runner_->layout(), *driver_, flags_.threads,
                                   std::ranges::all_of(code().dimensions(), is_typical), report_));
      RETURN_IF_ERROR(RunMarked(runner_->layout(), *driver_, report_));
    }
    std::cout << Timing(report_, /*on_hardware=*/driver_ != nullptr && simulator_ == nullptr);
    return absl::OkStatus();
  }

  Invocation flags_;
  // Nothing for a compiled model.
  std::optional<Graph> graph_;
  // With --check, what that was before --precision converted it, or quantised it.
  std::optional<Graph> unconverted_;
  std::optional<Graph> unquantized_;
  // One for each target. Only the first is run, reported or dumped.
  std::vector<Program> programs_;
  // Of its open dimensions.
  NamedSizes sizes_;
  proto::Report report_;
  NamedTensors inputs_;
  NamedTensors outputs_;
  // Null for the reference evaluator.
  std::unique_ptr<Driver> driver_;
  WatchedSimulator* simulator_ = nullptr;
  std::unique_ptr<Runner> runner_;
};

}  // namespace

absl::Status Execute(const Invocation& invocation) { return Job(invocation).Run(); }

}  // namespace cinn_like::cli
