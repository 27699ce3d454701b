// Compiles a graph, runs it, and holds the result against the reference evaluator:
//
//   Builder b;
//   b.Output("y", Softmax(b.Input("x", kF16, {64, 1031}), /*axis=*/-1));
//   EXPECT_THAT(Execute(b), MatchesReference());
//
// Kernels run on the GPU if there is one and in the simulator otherwise;
// CINN_LIKE_TEST_DEVICE=cuda or sim forces one. With cpu, the CPU takes the place of the card.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "cinn_like/compile.h"
#include "hlir/ops.h"
#include "runtime/driver.h"
#include "runtime/sim/counters.h"
#include "tests/cinn_like/schedule_records.h"

namespace cinn_like {

class Executor;
namespace proto {
class Program;
}  // namespace proto

bool TestsTheCpu();
// The card under test, which in the simulator is an H100.
Target TestGpu();
// Its architecture with 8 SMs of 32 KiB, so that rows outgrow a block and a cluster at small sizes.
// For the CPU, its narrowest instruction set.
Target SmallGpu();
Target WithoutClusters(Target target);
// The CPU, the GPU, or a simulator of `target`. A simulator enforces the limits of a described
// card.
std::shared_ptr<Driver> OpenTestDevice(const Target& target);

struct TestOptions {
  Target target = TestGpu();
  Numerics numerics = Numerics::kDefault;
  // Inputs that are not here are random.
  NamedTensors inputs;
  Libraries libraries = Libraries::kUnused;
  Plan (*planner)(const Graph&, const Backend&, const Restraints&) = PlanFusion;
  // Runs between planning and code generation.
  std::function<void(Plan&)> edit_plan;
  // Runs in the simulator even if there is a GPU, for its counters.
  bool simulate = false;
  // The SMs that resident grids get as the program runs, if not those of `target`. A GPU that has
  // fewer gives what it has.
  std::optional<int> sms;
};

// What became of a graph. After a failure, the later fields are empty.
struct Outcome {
  absl::Status status;
  Graph optimized;
  Plan plan;
  std::shared_ptr<const Program> runnable;
  // Its code.
  std::shared_ptr<const proto::Program> program;
  NamedTensors outputs;
  NamedTensors expected;
  // One for each launch, in the simulator.
  std::vector<LaunchCounters> counters;
};
void PrintTo(const Outcome& outcome, std::ostream* out);

// Stops once there is a program.
Outcome CompileOnly(const Builder& builder, const TestOptions& options = {});
// Runs the program twice, and fails unless both runs write the same bits.
Outcome Execute(const Builder& builder, const TestOptions& options = {});

using SizesByName = std::map<std::string, int64_t>;

int64_t AtSizes(Expr size, const SizesByName& sizes);

// A graph with open sizes that is compiled once, and then run at many.
class OpenProgram {
 public:
  explicit OpenProgram(const Graph& graph, TestOptions options = {});
  ~OpenProgram();

  const Outcome& compiled() const { return compiled_; }
  // As Execute does. Inputs that are not given are random.
  Outcome RunAt(const SizesByName& sizes, const NamedTensors& inputs = {});
  // For each launch of the last run, the number of its variant.
  std::vector<int> variants_run() const;
  // Drops the first variant of each step that has another. Returns whether any has.
  bool DropFirstVariants();

 private:
  absl::Status Run(const SizesByName& sizes, Outcome& outcome);

  Graph graph_;
  TestOptions options_;
  Outcome compiled_;
  std::shared_ptr<Driver> driver_;
  std::unique_ptr<Executor> executor_;
};

// Floats follow the accuracy rule of runtime/tensors/compare.h, and all else is exact. `is_exact`
// names float outputs that must be equal too, though a zero may have either sign.
::testing::Matcher<const Outcome&> MatchesReference(
    std::function<bool(absl::string_view output)> is_exact = nullptr);
::testing::Matcher<const Outcome&> MatchesReferenceExactly();
// One launch of one group, whose schedule matches. That is a claim about a GPU's plan, which a test
// on the CPU passes over.
::testing::Matcher<const Outcome&> IsOneKernel();
::testing::Matcher<const Outcome&> IsOneKernel(
    const ::testing::Matcher<const RowSchedule&>& schedule);

// Puts the schedule of this rank first in each group that has one. Returns how many ranks there
// are.
int PreferRank(int rank, Plan& plan);
// Executes the graph once for each rank of schedule that any of its groups has.
void ExpectUnderEverySchedule(const ::testing::Matcher<const Outcome&>& matcher,
                              const Builder& builder, TestOptions options = {});

// Whole numbers from `low` to `high`, whose sums are exact in any order.
Tensor RandomIntegers(DType dtype, std::vector<int64_t> shape, int64_t low, int64_t high,
                      uint64_t seed = 0);

}  // namespace cinn_like
