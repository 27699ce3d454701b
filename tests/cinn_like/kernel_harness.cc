#include "tests/cinn_like/kernel_harness.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>

#include "hlir/expr_sizes.h"
#include "hlir/reference/evaluate.h"
#include "hlir/resize.h"
#include "runtime/cpu/cpu_driver.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/executor/executor.h"
#include "runtime/jit/jit.h"
#include "runtime/program/program.h"
#include "runtime/sim/simulator.h"
#include "runtime/tensors/compare.h"
#include "runtime/tensors/random_inputs.h"
#include "tests/cinn_like/later_variants.h"
#include "tests/cinn_like/small_gpu.h"
#include "tests/cinn_like/tiny_tasks.h"

namespace cinn_like {
namespace {

using ::testing::Matcher;
using ::testing::MatchResultListener;

absl::string_view ForcedDevice() {
  const absl::string_view forced = absl::NullSafeStringView(std::getenv("CINN_LIKE_TEST_DEVICE"));
  CHECK(forced.empty() || forced == "cuda" || forced == "sim" || forced == "cpu")
      << "CINN_LIKE_TEST_DEVICE must be cuda, sim or cpu";
  return forced;
}

// Null if CUDA kernels run in the simulator.
std::shared_ptr<GpuDriver> OpenGpu() {
  const absl::string_view forced = ForcedDevice();
  if (forced == "sim" || forced == "cpu") return nullptr;
  absl::StatusOr<std::unique_ptr<GpuDriver>> gpu = OpenCudaDriver();
  CHECK(gpu.ok() || forced.empty()) << gpu.status();
  return gpu.ok() ? *std::move(gpu) : nullptr;
}

const std::shared_ptr<GpuDriver>& RealGpu() {
  static const auto* const kGpu = new std::shared_ptr<GpuDriver>(OpenGpu());
  return *kGpu;
}

absl::Status BuildProgram(const Graph& graph, const TestOptions& options, Outcome& outcome) {
  outcome.optimized = Optimize(graph, options.numerics, options.target);
  outcome.plan = options.planner(outcome.optimized, *BackendFor(options.target, options.libraries),
                                 {.numerics = options.numerics});
  if (const auto* cpu = std::get_if<Cpu>(&options.target)) OfferTinyTasks(*cpu, outcome.plan);
  if (options.edit_plan) options.edit_plan(outcome.plan);
  ASSIGN_OR_RETURN(Program program, Generate(outcome.optimized, outcome.plan,
                                             {options.target, options.numerics, DefaultCacheDir()},
                                             SizeLimitsOf(graph)));
  outcome.runnable = std::make_shared<Program>(std::move(program));
  outcome.program = {outcome.runnable, &outcome.runnable->code};
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> CompleteInputs(std::vector<TensorSpec> specs,
                                            const NamedTensors& given) {
  for (const NamedTensor& input : given)
    std::erase_if(specs, [&](const TensorSpec& spec) { return spec.name == input.name; });
  ASSIGN_OR_RETURN(NamedTensors inputs, RandomInputs(specs));
  inputs.insert(inputs.end(), given.begin(), given.end());
  return inputs;
}

// Without this, a second run that wrote nothing would pass with the results of the first.
absl::Status Scramble(const NamedTensors& outputs, const Executor& executor, Driver& driver) {
  for (int i = 0; i < outputs.size(); ++i) {
    std::string bytes(outputs[i].tensor.bytes());
    if (bytes.empty()) continue;
    for (char& byte : bytes) byte ^= 1;
    RETURN_IF_ERROR(driver.Upload(executor.output_address(i), bytes.data(), std::ssize(bytes)));
  }
  return absl::OkStatus();
}

std::shared_ptr<Driver> DeviceFor(const TestOptions& options) {
  const Target card = WithCard(
      options.target, [&](Gpu& gpu) { gpu.sm_count = options.sms.value_or(gpu.sm_count); });
  return options.simulate ? std::make_shared<Simulator>(CardOf(card)) : OpenTestDevice(card);
}

absl::StatusOr<std::unique_ptr<Executor>> ExecutorFor(const Program& program, Driver& driver,
                                                      const TestOptions& options) {
  const int spare = driver.UsableSms(0) - options.sms.value_or(CardOf(options.target).sm_count);
  return Executor::Create(program, &driver, {}, std::max(spare, 0));
}

// `graph` has the executor's sizes. If it is ill formed at those, the program runs first all the
// same.
absl::Status RunTwice(const absl::StatusOr<Graph>& graph, const TestOptions& options,
                      Executor& executor, Driver& driver, Outcome& outcome) {
  ASSIGN_OR_RETURN(const NamedTensors inputs, CompleteInputs(executor.inputs(), options.inputs));
  ASSIGN_OR_RETURN(outcome.outputs, executor.Run(inputs));
  RETURN_IF_ERROR(Scramble(outcome.outputs, executor, driver));
  ASSIGN_OR_RETURN(const NamedTensors again, executor.Run(inputs));
  for (size_t i = 0; i < again.size(); ++i) {
    if (again[i].tensor != outcome.outputs[i].tensor)
      return absl::InternalError(absl::StrCat("a second run changed '", again[i].name, "'"));
  }
  if (const auto* simulator = dynamic_cast<const Simulator*>(&driver))
    outcome.counters = simulator->counters();
  RETURN_IF_ERROR(graph.status());
  ASSIGN_OR_RETURN(outcome.expected, Evaluate(*graph, inputs, options.numerics));
  return absl::OkStatus();
}

ExprRewriter Fixing(const SizesByName& sizes) {
  return ExprRewriter([&sizes](const Atom* atom, ExprRewriter& /*rewrite*/) -> std::optional<Expr> {
    if (atom->kind != Atom::kSymbol) return std::nullopt;
    return sizes.at(atom->name);
  });
}

absl::StatusOr<Graph> AtSizes(const Graph& graph, const SizesByName& sizes) {
  ExprRewriter rewrite = Fixing(sizes);
  return WithSizes(graph, std::ref(rewrite));
}

// Empty if there is none.
std::string Difference(const Tensor& actual, const Tensor& expected, bool exact) {
  const Comparison comparison = Compare(actual, expected);
  if (!comparison.ok()) return comparison.description;
  return exact && comparison.ratio > 0 ? comparison.description + ", which must be exact" : "";
}

struct ReferenceMatcher {
  using is_gtest_matcher = void;

  bool MatchAndExplain(const Outcome& outcome, MatchResultListener* listener) const {
    bool matches = outcome.status.ok() && !outcome.expected.empty();
    for (size_t i = 0; i < outcome.expected.size(); ++i) {
      const auto& [name, expected] = outcome.expected[i];
      const bool exact = !IsFloat(expected.dtype()) || (is_exact && is_exact(name));
      const std::string difference = Difference(outcome.outputs[i].tensor, expected, exact);
      if (difference.empty()) continue;
      *listener << "\n'" << name << "' " << difference;
      matches = false;
    }
    return matches;
  }
  static void DescribeTo(std::ostream* out) { *out << "matches the reference"; }
  static void DescribeNegationTo(std::ostream* out) { *out << "differs from the reference"; }

  std::function<bool(absl::string_view)> is_exact;
};

MATCHER_P(HasOnlySchedule, schedule,
          "is one kernel whose schedule " + ::testing::DescribeMatcher<const Schedule&>(schedule)) {
  const std::vector<PlannedLaunch>& launches = arg.plan.launches;
  return launches.size() == 1 && launches[0].size() == 1 &&
         schedule.Matches(launches[0][0].schedule());
}

}  // namespace

bool TestsTheCpu() { return ForcedDevice() == "cpu"; }

Target TestGpu() {
  if (TestsTheCpu()) return HostCpu();
  return RealGpu() != nullptr ? RealGpu()->card() : H100();
}

Target SmallGpu() {
  if (TestsTheCpu()) return CpuTarget(HostHas(Cpu::kSse2) ? Cpu::kSse2 : Cpu::kNeon);
  return Shrunk(CardOf(TestGpu()));
}

Target WithoutClusters(Target target) {
  return WithCard(target, [](Gpu& gpu) { gpu.max_cluster = 1; });
}

std::shared_ptr<Driver> OpenTestDevice(const Target& target) {
  if (std::holds_alternative<Cpu>(target)) return OpenCpuDriver().value();
  if (RealGpu() != nullptr) return RealGpu();
  return std::make_shared<Simulator>(CardOf(target));
}

void PrintTo(const Outcome& outcome, std::ostream* out) {
  *out << outcome.status;
  for (size_t i = 0; i < outcome.plan.launches.size(); ++i) {
    for (const ScheduledGroup& part : outcome.plan.launches[i]) {
      *out << "\n  launch " << i << ", " << part.group.rows.ToString() << " x "
           << part.group.length.ToString() << ": " << ToString(part.schedule());
    }
  }
}

Outcome CompileOnly(const Builder& builder, const TestOptions& options) {
  Outcome outcome;
  const absl::StatusOr<Graph> graph = builder.Build();
  outcome.status = graph.ok() ? BuildProgram(*graph, options, outcome) : graph.status();
  return outcome;
}

Outcome Execute(const Builder& builder, const TestOptions& options) {
  Outcome outcome = CompileOnly(builder, options);
  if (!outcome.status.ok()) return outcome;
  const std::shared_ptr<Driver> driver = DeviceFor(options);
  const auto executor = ExecutorFor(*outcome.runnable, *driver, options);
  outcome.status = executor.ok() ? RunTwice(builder.graph(), options, **executor, *driver, outcome)
                                 : executor.status();
  return outcome;
}

int64_t AtSizes(Expr size, const SizesByName& sizes) { return Fixing(sizes)(size).value(); }

OpenProgram::OpenProgram(const Graph& graph, TestOptions options)
    : graph_(graph), options_(std::move(options)), driver_(DeviceFor(options_)) {
  compiled_.status = BuildProgram(graph_, options_, compiled_);
}

OpenProgram::~OpenProgram() = default;

Outcome OpenProgram::RunAt(const SizesByName& sizes, const NamedTensors& inputs) {
  Outcome outcome = compiled_;
  options_.inputs = inputs;
  if (outcome.status.ok()) outcome.status = Run(sizes, outcome);
  return outcome;
}

absl::Status OpenProgram::Run(const SizesByName& sizes, Outcome& outcome) {
  if (executor_ == nullptr) {
    ASSIGN_OR_RETURN(executor_, ExecutorFor(*compiled_.runnable, *driver_, options_));
  }
  NamedSizes used;
  for (const proto::Dimension& dimension : compiled_.program->dimensions())
    used[dimension.name()] = sizes.at(dimension.name());
  RETURN_IF_ERROR(executor_->FixDimensions(used));
  return RunTwice(AtSizes(graph_, sizes), options_, *executor_, *driver_, outcome);
}

std::vector<int> OpenProgram::variants_run() const {
  std::vector<int> variants;
  for (const Layout::Origin& origin : executor_->layout().origins)
    variants.push_back(origin.variant);
  return variants;
}

bool OpenProgram::DropFirstVariants() {
  if (!compiled_.status.ok()) return false;
  auto program = std::make_shared<Program>(*compiled_.runnable);
  const bool dropped = cinn_like::DropFirstVariants(*program);
  compiled_.runnable = program;
  compiled_.program = {program, &program->code};
  executor_.reset();
  return dropped;
}

Matcher<const Outcome&> MatchesReference(std::function<bool(absl::string_view)> is_exact) {
  return ReferenceMatcher{std::move(is_exact)};
}

Matcher<const Outcome&> MatchesReferenceExactly() {
  return MatchesReference([](absl::string_view) { return true; });
}

Matcher<const Outcome&> IsOneKernel() {
  if (TestsTheCpu()) return ::testing::_;
  return HasOnlySchedule(Matcher<const Schedule&>(::testing::_));
}

Matcher<const Outcome&> IsOneKernel(const Matcher<const RowSchedule&>& schedule) {
  if (TestsTheCpu()) return ::testing::_;
  return HasOnlySchedule(Matcher<const Schedule&>(::testing::VariantWith<RowSchedule>(schedule)));
}

int PreferRank(int rank, Plan& plan) {
  int ranks = 1;
  for (PlannedLaunch& launch : plan.launches) {
    for (ScheduledGroup& part : launch) {
      ranks = std::max(ranks, static_cast<int>(part.schedules.size()));
      const auto first = part.schedules.begin();
      if (rank < part.schedules.size()) std::rotate(first, first + rank, first + rank + 1);
    }
  }
  return ranks;
}

void ExpectUnderEverySchedule(const Matcher<const Outcome&>& matcher, const Builder& builder,
                              TestOptions options) {
  for (int rank = 0, ranks = 1; rank < ranks; ++rank) {
    options.edit_plan = [&](Plan& plan) { ranks = PreferRank(rank, plan); };
    ASSERT_THAT(Execute(builder, options), matcher) << "at rank " << rank << " of\n"
                                                    << ToString(builder.graph());
  }
}

Tensor RandomIntegers(DType dtype, std::vector<int64_t> shape, int64_t low, int64_t high,
                      uint64_t seed) {
  Tensor tensor(dtype, std::move(shape));
  std::mt19937_64 random(seed);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.Set(i, Scalar::FromInt(dtype, low + static_cast<int64_t>(random() % (high - low + 1))));
  return tensor;
}

}  // namespace cinn_like
