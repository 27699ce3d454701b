// A graph with inputs for it. Its floats hold whole numbers that are small enough for every sum to
// be exact, or NaN or infinities, so a kernel must equal the reference in whatever order it works.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "hlir/graph.h"
#include "hlir/tensor.h"

namespace cinn_like::random {

struct Run {
  // Of the graph's symbols.
  std::map<std::string, int64_t> sizes;
  NamedTensors inputs;
};

struct Case {
  Graph graph;
  // One program makes them all, in order. The graph need not be defined at all their sizes.
  std::vector<Run> runs;
  Numerics numerics = Numerics::kDefault;
};

// The one output that is held to the accuracy rule instead, such as a softmax.
inline constexpr absl::string_view kRoundedOutput = "rounded";

// With `halvings`, the graph starts from smaller sizes, and is often much the same otherwise.
Case RandomCase(uint64_t seed, int halvings = 0);

absl::StatusOr<Graph> AtSizesOf(const Run& run, const Graph& graph);
// The evaluator's outputs.
absl::StatusOr<NamedTensors> AnswerTo(const Run& run, const Graph& graph, Numerics numerics);

// As STEM.pbtxt, and STEM.0.npz and so on for the runs.
absl::Status WriteCase(const Case& saved, const std::string& stem);
absl::StatusOr<Case> ReadCase(const std::string& stem);

}  // namespace cinn_like::random
