// Lowers, prints and compiles the launches of one plan, each distinct kernel once.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "cinn_like/compile.h"
#include "passes/lower/lower.h"

namespace cinn_like {

namespace proto {
class Kernel;
}  // namespace proto

struct BuiltLaunch {
  // Its instructions are dropped once they are printed.
  LoweredLaunch lowered;
  // Launches with equal source share one.
  std::shared_ptr<proto::Kernel> code;
};

class KernelSet {
 public:
  KernelSet(const Graph& graph, const Plan& plan, const CompileOptions& options);

  // The kernel's own text under its first schedules, without compiling it.
  std::string Text(const PlannedLaunch& launch) const;
  // Builds each launch with its first schedules.
  absl::StatusOr<std::vector<BuiltLaunch>> Build(const std::vector<const PlannedLaunch*>& launches);
  // Builds the plan, moving on to other schedules where the compiled kernel disappoints.
  absl::StatusOr<std::vector<BuiltLaunch>> BuildFitting(Plan& plan);

  // Whether the GPU can run it: estimates of registers and shared memory may have been too low.
  bool Fits(const BuiltLaunch& launch) const;
  // In the order of their fault numbers.
  const std::vector<NodeId>& gathers() const { return gathers_; }

 private:
  const Graph& graph_;
  const CompileOptions& options_;
  std::vector<bool> rounded_;
  std::vector<NodeId> gathers_;
  bool overlapping_launches_;
  absl::flat_hash_map<std::string, std::shared_ptr<proto::Kernel>> by_text_;
};

// Blocks of this launch that one SM holds at once.
int ResidentBlocks(const BuiltLaunch& launch, const Target& target);

}  // namespace cinn_like
