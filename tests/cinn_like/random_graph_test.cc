// CINN_LIKE_TEST_SEEDS=FIRST:END runs the seeds from FIRST to below END instead of the usual few.
#include "tests/cinn_like/random_graph.h"

#include <glog/logging.h>

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/cinn_like/greedy_plan.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

auto Seeds(const char* usual) {
  const char* chosen = std::getenv("CINN_LIKE_TEST_SEEDS");
  const std::pair<std::string, std::string> ends =
      absl::StrSplit(chosen != nullptr ? chosen : usual, ':');
  int first = 0, end = 0;
  CHECK(absl::SimpleAtoi(ends.first, &first) && absl::SimpleAtoi(ends.second, &end) && first < end)
      << "CINN_LIKE_TEST_SEEDS must be FIRST:END";
  return ::testing::Range(first, end);
}

TestOptions OptionsFor(int seed) {
  const std::array targets = {SmallGpu(), TestGpu(), WithoutClusters(SmallGpu())};
  return {.target = targets[seed % targets.size()],
          .numerics = seed % 5 == 4 ? Numerics::kStrict : Numerics::kDefault,
          .planner = seed % 2 == 0 ? PlanFusion : PlanGreedily};
}

class RandomGraph : public ::testing::TestWithParam<int> {};

TEST_P(RandomGraph, MatchesTheReferenceUnderEverySchedule) {
  Builder b;
  TestOptions options = OptionsFor(GetParam());
  options.inputs = BuildRandomGraph(GetParam(), RandomExtents::kConstant, b)[0].inputs;
  ExpectUnderEverySchedule(MatchesReference(IsExactOutput), b, options);
}

INSTANTIATE_TEST_SUITE_P(Seed, RandomGraph, Seeds("0:16"), ::testing::PrintToStringParamName());

class RandomOpenGraph : public ::testing::TestWithParam<int> {};

TEST_P(RandomOpenGraph, MatchesTheReferenceAtEverySizeUnderEveryVariant) {
  const int seed = GetParam();
  Builder b;
  const std::vector<RandomRun> runs = BuildRandomGraph(seed, RandomExtents::kOpen, b);
  ASSERT_TRUE(b.status().ok()) << b.status();
  TestOptions options = OptionsFor(seed);
  options.edit_plan = [&](Plan& plan) { PreferRank(seed / 6 % PreferRank(0, plan), plan); };
  OpenProgram program(b.graph(), options);
  ASSERT_TRUE(program.IsDefinedAt(runs[1].sizes, runs[1].inputs));
  int dropped = 0;
  do {
    for (const auto& [sizes, inputs] : runs) {
      const Outcome outcome = program.RunAt(sizes, inputs);
      // Where the graph is not defined, the input is refused and no kernel goes astray.
      if (absl::IsInvalidArgument(outcome.status) && !program.IsDefinedAt(sizes, inputs)) continue;
      ASSERT_THAT(outcome, MatchesReference(IsExactOutput))
          << "without " << dropped << " variants, at " << ::testing::PrintToString(sizes) << " of\n"
          << ToString(b.graph());
    }
    ++dropped;
  } while (program.DropFirstVariants());
}

INSTANTIATE_TEST_SUITE_P(Seed, RandomOpenGraph, Seeds("0:6"), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace cinn_like
