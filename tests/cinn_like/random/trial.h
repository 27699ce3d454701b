// Compiles a case in one way, makes its runs, and holds them against the reference evaluator.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/cinn_like/random/case.h"

namespace cinn_like::random {

struct Setup {
  // "sim", "cpu" or "cuda". On "none", kernels are only written, and the evaluator runs what the
  // graph passes leave.
  std::string device;
  // Decides the target, and how the runs' tensors lie in memory.
  uint64_t seed = 0;
  // 0 is the planner's own, and every other number a random one.
  int plan = 0;
  // If not empty, "none" writes the kernels' sources there, as SEED.PLAN.txt, and evaluates
  // nothing.
  std::string kernel_folder;
};

// For each run. Where the graph is not defined, an error.
using Answers = std::vector<absl::StatusOr<NamedTensors>>;
Answers AnswersTo(const Case& tried);

// How many groups have run with each sort of schedule.
using Tally = std::map<std::string, int64_t>;

// An error says what went wrong, and under which plan.
absl::Status Try(const Case& tried, const Answers& answers, const Setup& setup, Tally& tally);

}  // namespace cinn_like::random
