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

auto Seeds() {
  const char* chosen = std::getenv("CINN_LIKE_TEST_SEEDS");
  const std::pair<std::string, std::string> ends =
      absl::StrSplit(chosen != nullptr ? chosen : "0:16", ':');
  int first = 0, end = 0;
  CHECK(absl::SimpleAtoi(ends.first, &first) && absl::SimpleAtoi(ends.second, &end) && first < end)
      << "CINN_LIKE_TEST_SEEDS must be FIRST:END";
  return ::testing::Range(first, end);
}

class RandomGraph : public ::testing::TestWithParam<int> {};

TEST_P(RandomGraph, MatchesTheReferenceUnderEverySchedule) {
  const int seed = GetParam();
  const std::array targets = {SmallGpu(), TestGpu(), WithoutClusters(SmallGpu())};
  Builder b;
  const NamedTensors inputs = BuildRandomGraph(seed, b);
  ExpectUnderEverySchedule(MatchesReference(IsExactOutput), b,
                           {.target = targets[seed % targets.size()],
                            .numerics = seed % 5 == 4 ? Numerics::kStrict : Numerics::kDefault,
                            .inputs = inputs,
                            .planner = seed % 2 == 0 ? PlanFusion : PlanGreedily});
}

INSTANTIATE_TEST_SUITE_P(Seed, RandomGraph, Seeds(), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace cinn_like
