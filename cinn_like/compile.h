// The compiler's pipeline: from a graph to a program that the executor can run.
#pragma once

#include <functional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "cinn_like/generate/size_limits.h"
#include "cinn_like/options/controls.h"
#include "hlir/graph.h"
#include "hlir/target.h"
#include "passes/fusion/plan.h"

namespace cinn_like {

class Driver;
struct Program;

struct CompileOptions {
  Target target = H100();
  Numerics numerics = Numerics::kDefault;

  // Empty for no cache.
  std::string cache_dir;
  // Prefer the schedules that won a timing on this kind of GPU, as the cache remembers them.
  bool tune = false;
  // If set too, launches that have no winner yet are timed on it.
  Driver* tuning_device = nullptr;
  // The SMs of that device that are left to other work. `target` is without them already.
  int reserved_sms = 0;
  Libraries libraries = Libraries::kAllowed;
  // The program says which of these it grants.
  InPlaceNames in_place;
  // If set, it hears how many of the kernels that wait for their compiler are done.
  std::function<void(int64_t done, int64_t total)> progress;
  Controls controls;
};

// The program serves every size of the graph's symbols, and is planned for their hints.
absl::StatusOr<Program> Compile(const Graph& graph, const CompileOptions& options);

// Fails if a dimension has no size, which the reference evaluator needs.
absl::Status RequireSizes(const Graph& graph);

// The steps of Compile.

std::unique_ptr<Backend> BackendFor(const CompileOptions& options);

struct PlannedGraph {
  // After the graph passes.
  Graph graph;
  Plan plan;
  // The names of the nodes that still computed something after Simplify.
  absl::flat_hash_set<std::string> essential;
};
// Optimize and PlanFusion, under the options' controls.
absl::StatusOr<PlannedGraph> OptimizeAndPlan(const Graph& graph, const CompileOptions& options);

// Runs the graph passes, but for the optional ones that `controls` disables. They drop from
// `in_place` the requests that would not be safe.
Graph Optimize(const Graph& graph, Numerics numerics, const Target& target = H100(),
               const Controls& controls = {},
               const std::function<void(absl::string_view pass, const Graph&)>& after_pass = {},
               InPlaceNames* in_place = nullptr);
std::vector<absl::string_view> OptionalPasses();

// Lowers and compiles each launch. One that spills, or does not fit the GPU, takes its next
// schedule, and `plan` is left with the chosen ones first.
absl::StatusOr<Program> Generate(const Graph& optimized, Plan& plan, const CompileOptions& options,
                                 const std::vector<SizeLimit>& limits = {});

}  // namespace cinn_like
