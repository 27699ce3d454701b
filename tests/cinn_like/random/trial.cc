#include "tests/cinn_like/random/trial.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>

#include "absl/strings/match.h"
#include "cinn_like/generate/kernel_set.h"
#include "passes/fusion/plan.h"
#include "passes/group/prepare.h"
#include "runtime/cpu/cpu_driver.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/executor/executor.h"
#include "runtime/jit/jit.h"
#include "runtime/program/program.h"
#include "runtime/sim/simulator.h"
#include "runtime/system/files.h"
#include "runtime/tensors/compare.h"
#include "tests/cinn_like/later_variants.h"
#include "tests/cinn_like/random/fenced_memory.h"
#include "tests/cinn_like/random/random_plan.h"
#include "tests/cinn_like/schedule_records.h"
#include "tests/cinn_like/small_gpu.h"

namespace cinn_like::random {
namespace {

// The streams below it are the plans'.
constexpr uint64_t kCardStream = 1 << 30;

struct Device {
  Target target;
  std::shared_ptr<Driver> driver;
  int reserved_sms = 0;
};

absl::StatusOr<Device> Open(const std::string& name, bool has_dots, uint64_t seed, Draws& draws) {
  if (name == "cpu" || (name == "none" && draws.OneIn(2))) {
    std::vector<Target> targets = {HostCpu()};
    for (const InstructionSet& set : InstructionSets()) {
      if (HostHas(set.cpu.isa)) targets.emplace_back(set.cpu);
    }
    ASSIGN_OR_RETURN(std::shared_ptr<Driver> driver, OpenCpuDriver());
    return Device{draws.OneOf(targets), driver};
  }
  std::shared_ptr<GpuDriver> driver;
  if (name == "cuda") {
    ASSIGN_OR_RETURN(driver, OpenCudaDriver());
  }
  Gpu target = driver != nullptr ? driver->card()
               : draws.OneIn(4)  ? draws.OneOf(KnownGpus())
                                 : H100();
  const int64_t shared_bytes = target.shared_bytes_per_block;
  if (!draws.OneIn(3)) target = Shrunk(target);
  // `wgmma` needs more than the small card has.
  if (has_dots && !draws.OneIn(4)) target.shared_bytes_per_block = shared_bytes;
  if (draws.OneIn(5)) target.max_cluster = 1;

  // The card that runs a program need not be the one that it was planned for.
  Draws card_draws(seed, kCardStream);
  if (target.sm_count == Gpu::kFewestSms && card_draws.OneIn(2))
    target.sm_count = static_cast<int>(card_draws.Between(9, 24));
  Gpu card = target;
  if (card_draws.OneIn(3)) {
    card.sm_count = Gpu::kFewestSms;
  } else if (card_draws.OneIn(2)) {
    card.sm_count = static_cast<int>(card_draws.Between(Gpu::kFewestSms, target.sm_count * 3 / 2));
  }
  if (driver == nullptr) return Device{target, std::make_shared<Simulator>(card)};
  return Device{target, driver, std::max(driver->card().sm_count - card.sm_count, 0)};
}

std::map<std::string, std::string> AnyInPlace(const Graph& graph, Draws& draws) {
  std::map<std::string, std::string> wishes;
  std::vector<NodeId> inputs = graph.inputs();
  draws.Shuffle(inputs);
  for (const Output& output : graph.outputs()) {
    auto same = std::ranges::find(inputs, UpdateChain(graph, output.node).back());
    if (same == inputs.end() || draws.OneIn(8)) {
      same = std::ranges::find(inputs, graph[output.node].type,
                               [&](NodeId id) { return graph[id].type; });
      if (same == inputs.end() || draws.OneIn(2)) continue;
    }
    wishes[output.name] = graph[*same].As<op::Parameter>()->name;
    inputs.erase(same);
  }
  return wishes;
}

// As an application would: on tensors and a workspace of its own, in place where it may.
absl::StatusOr<NamedTensors> RunInCallersMemory(Executor& executor, const NamedTensors& given,
                                                Draws& draws) {
  const Layout& layout = executor.layout();
  ASSIGN_OR_RETURN(const NamedTensors inputs, MatchInputs(layout.inputs, given));
  std::deque<FencedMemory> memories;
  const auto place = [&](const TensorSpec& spec, int number) {
    const auto side = static_cast<FencedMemory::Side>(!draws.OneIn(3));
    const size_t offset = draws.OneIn(8) ? SizeOf(spec.dtype) : 0;
    char* data = memories.emplace_back(layout.buffer_bytes[number], side, offset).data();
    return TensorView{spec.dtype, spec.shape, data, /*on_host=*/true};
  };
  std::vector<TensorView> views, results;
  for (int i = 0; i < layout.outputs.size(); ++i)
    results.push_back(place(layout.outputs[i], layout.numbers.output(i)));
  for (int i = 0; i < inputs.size(); ++i) {
    views.push_back(place(layout.inputs[i], i));
    if (layout.overwriters[i] >= 0 && !draws.OneIn(4))
      views[i].data = results[layout.overwriters[i]].data;
    std::ranges::copy(inputs[i].tensor.bytes(), static_cast<char*>(views[i].data));
  }
  ASSIGN_OR_RETURN(const int64_t bytes, executor.WorkspaceBytesFor(views));
  const Workspace workspace{memories.emplace_back(bytes, FencedMemory::kFenceAfter).data(), bytes,
                            /*on_host=*/true};
  const absl::Status ran = executor.RunOn(views, results, /*stream=*/nullptr, workspace);

  if (!std::ranges::all_of(memories, &FencedMemory::IsIntactAround))
    return absl::InternalError("it wrote outside a tensor");
  const auto bytes_of = [&](const TensorView& view, int number) {
    return absl::string_view(static_cast<const char*>(view.data), layout.buffer_bytes[number]);
  };
  for (int i = 0; i < inputs.size(); ++i) {
    const bool is_given =
        layout.overwriters[i] >= 0 && views[i].data == results[layout.overwriters[i]].data;
    if ((!is_given || !ran.ok()) && bytes_of(views[i], i) != inputs[i].tensor.bytes())
      return absl::InternalError(absl::StrCat("it changed the input '", inputs[i].name, "'"));
  }
  RETURN_IF_ERROR(ran);
  NamedTensors outputs;
  for (int i = 0; i < results.size(); ++i) {
    const TensorSpec& spec = layout.outputs[i];
    Tensor tensor(spec.dtype, spec.shape);
    std::ranges::copy(bytes_of(results[i], layout.numbers.output(i)), tensor.data());
    outputs.push_back({spec.name, tensor});
  }
  return outputs;
}

absl::Status Judge(const absl::StatusOr<NamedTensors>& outputs,
                   const absl::StatusOr<NamedTensors>& answer) {
  // Where the graph is not defined, the input may be refused, and no kernel may go astray.
  if (!answer.ok() && (outputs.ok() || absl::IsInvalidArgument(outputs.status())))
    return absl::OkStatus();
  RETURN_IF_ERROR(outputs.status());
  for (size_t i = 0; i < answer->size(); ++i) {
    const auto& [name, expected] = (*answer)[i];
    const Comparison comparison = Compare((*outputs)[i].tensor, expected);
    if (comparison.ratio > (absl::StartsWith(name, kRoundedOutput) ? 1 : 0))
      return absl::InternalError(absl::StrCat("'", name, "' is wrong ", comparison.description));
  }
  return absl::OkStatus();
}

absl::Status RunAll(const Program& program, const Device& device, absl::Span<const Run> runs,
                    const Answers& answers, Draws& draws) {
  ASSIGN_OR_RETURN(const auto executor,
                   Executor::Create(program, device.driver.get(), {}, device.reserved_sms));
  bool in_callers_memory = draws.OneIn(2);
  for (size_t i = 0; i < runs.size(); ++i, in_callers_memory = !in_callers_memory) {
    const auto run = [&]() -> absl::StatusOr<NamedTensors> {
      NamedSizes sizes;
      for (const proto::Dimension& dimension : program.code.dimensions())
        sizes[dimension.name()] = runs[i].sizes.at(dimension.name());
      RETURN_IF_ERROR(executor->FixDimensions(sizes));
      return in_callers_memory ? RunInCallersMemory(*executor, runs[i].inputs, draws)
                               : executor->Run(runs[i].inputs);
    };
    RETURN_IF_ERROR(Within(absl::StrCat("run ", i), Judge(run(), answers[i])));
  }
  return absl::OkStatus();
}

absl::Status GenerateAndRun(const Case& tried, const Answers& answers, PlannedGraph& planned,
                            const CompileOptions& options, const Device& device, Draws& draws) {
  ASSIGN_OR_RETURN(Program program,
                   Generate(planned.graph, planned.plan, options, SizeLimitsOf(tried.graph)));
  if (std::ranges::any_of(program.code.kernels(), IsSerialised))
    return absl::InternalError("ptxas serialised a kernel's wgmma instructions");
  RETURN_IF_ERROR(RunAll(program, device, tried.runs, answers, draws));
  while (DropFirstVariants(program)) {
    RETURN_IF_ERROR(Within("without the first variants",
                           RunAll(program, device, {tried.runs.data(), 1}, answers, draws)));
  }
  return absl::OkStatus();
}

absl::Status LowerAndEvaluate(const Case& tried, const Answers& answers,
                              const PlannedGraph& planned, const CompileOptions& options,
                              const Setup& setup) {
  const std::unique_ptr<Backend> backend = BackendFor(options);
  const KernelSet kernels(planned.graph, planned.plan, *backend,
                          FindOverwrites(planned.graph, planned.plan), options);
  std::string sources = absl::StrCat("// For ", options.target.name(), "\n");
  for (PlannedLaunch launch : planned.plan.launches) {
    std::optional<std::vector<PlannedLaunch>> variants = StandInsFor(launch, *backend);
    if (!variants) return absl::InternalError("a launch has no schedule without its guards");
    variants->insert(variants->begin(), launch);
    if (launch[0].group.open) variants->push_back(ForAnySize(variants->back(), *backend));
    for (const PlannedLaunch& variant : *variants) {
      sources += kernels.Text(variant);
    }
  }
  if (absl::StrContains(sources, "#error"))
    return absl::InternalError("a kernel's source has an #error");
  if (!setup.kernel_folder.empty()) {
    RETURN_IF_ERROR(MakeFolder(setup.kernel_folder));
    return WriteFileAtomically(
        absl::StrCat(setup.kernel_folder, "/", setup.seed, ".", setup.plan, ".txt"), sources);
  }
  for (size_t i = 0; i < answers.size(); ++i) {
    if (!answers[i].ok()) continue;
    RETURN_IF_ERROR(
        Within(absl::StrCat("run ", i),
               Judge(AnswerTo(tried.runs[i], planned.graph, tried.numerics), answers[i])));
  }
  return absl::OkStatus();
}

const char* SortOfDots(const DotTraits& dots) {
  if (dots.softmax) return dots.stores_statistics ? "attention with statistics" : "attention";
  if (dots.is_chain()) return "chain";
  if (dots.head_start) return "dot with a head start";
  if (dots.needs_whole_rows) return "dot of whole rows";
  if (!dots.matrix_reductions.empty()) return "dot reduced twice";
  return dots.reductions.empty() ? "dot" : "dot reduced";
}

std::string SortOf(const Group& group, const Schedule& schedule) {
  constexpr const char* kInstructions[] = {"scalar", "mma", "wgmma"};
  constexpr const char* kExchanges[] = {"", " in a cluster", " in a grid", " split"};
  const char* product = group.dot ? SortOfDots(DotTraits(group)) : "";
  const auto rows = [&](bool transposes) {
    return group.stores_in_order()          ? "scatter in order"
           : group.Has(Stage::kSort)        ? "sort"
           : group.Has(Stage::kSelect)      ? "selection"
           : group.Has(Stage::kScan)        ? "scan"
           : group.is_ragged()              ? "ragged reduction"
           : group.stages[0].least != 0     ? "least values"
           : group.stages.back().scatters() ? "scatter"
           : group.segment > 1              ? "reduction of segments"
           : group.folds_rows()             ? "reduction across rows"
           : group.reduces()                ? "reduction"
           : transposes                     ? "transpose"
                                            : "pointwise";
  };
  return std::visit(
      Cases{
          [&](const Tiling& tiling) {
            return absl::StrCat("gpu ", product, " by ", kInstructions[tiling.instruction]);
          },
          [&](const RowSchedule& own) {
            return absl::StrCat("gpu ", rows(own.transposes_in_shared),
                                own.has_patch() ? " from a patch" : "",
                                kExchanges[static_cast<int>(own.exchange)]);
          },
          [&](const cpu::Tiling& own) {
            return absl::StrCat("cpu ", product, own.patches ? " in patches" : "");
          },
          [&](const cpu::RowSchedule& own) { return absl::StrCat("cpu ", rows(own.transposes)); }},
      schedule);
}

}  // namespace

Answers AnswersTo(const Case& tried) {
  Answers answers;
  for (const Run& run : tried.runs) answers.push_back(AnswerTo(run, tried.graph, tried.numerics));
  return answers;
}

absl::Status Try(const Case& tried, const Answers& answers, const Setup& setup, Tally& tally) {
  // Random plans share a target, so that a failure can be looked for among them.
  Draws draws(setup.seed, setup.plan == 0 ? 1 : 2), plan_draws(setup.seed, 3 + setup.plan);
  const bool has_dots =
      std::ranges::any_of(tried.graph.nodes(), [](const Node& node) { return node.Is<op::Dot>(); });
  ASSIGN_OR_RETURN(const Device device, Open(setup.device, has_dots, setup.seed, draws));
  const bool may_call = tried.numerics == Numerics::kDefault && draws.OneIn(2);
  const CompileOptions options{.target = device.target,
                               .numerics = tried.numerics,
                               .cache_dir = DefaultCacheDir(),
                               .libraries = may_call ? Libraries::kAllowed : Libraries::kUnused,
                               .in_place = AnyInPlace(tried.graph, draws)};
  ASSIGN_OR_RETURN(PlannedGraph planned, setup.plan == 0
                                             ? OptimizeAndPlan(tried.graph, options)
                                             : PlanRandomly(tried.graph, options, plan_draws));
  const absl::Status status = setup.device == "none"
                                  ? LowerAndEvaluate(tried, answers, planned, options, setup)
                                  : GenerateAndRun(tried, answers, planned, options, device, draws);

  std::string plan = absl::StrCat("\n  for ", device.target.name());
  if (const auto* gpu = std::get_if<Gpu>(&device.target)) {
    absl::StrAppend(&plan, " with ", gpu->sm_count, " SMs, run on ",
                    device.driver->UsableSms(device.reserved_sms));
  }
  for (size_t i = 0; i < planned.plan.launches.size(); ++i) {
    for (const ScheduledGroup& part : planned.plan.launches[i]) {
      ++tally[SortOf(part.group, part.schedule()) + (part.follows ? " in a sequence" : "")];
      absl::StrAppend(&plan, "\n  launch ", i, ", ", part.group.rows.ToString(), " x ",
                      part.group.length.ToString(), ": ", ToString(part.schedule()));
    }
  }
  return status.ok() ? status : absl::InternalError(absl::StrCat(status.message(), plan));
}

}  // namespace cinn_like::random
