// Recognises the launches that a model's layers repeat, so that each is lowered and printed once.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "hlir/equal_nodes.h"
#include "passes/lower.h"

namespace cinn_like {

namespace proto {
class Kernel;
}  // namespace proto

struct BuiltLaunch {
  // Its instructions are dropped once they are printed.
  LoweredLaunch lowered;
  // Launches with equal source share one.
  std::shared_ptr<proto::Kernel> code;
  // The first arguments, if launches of other sizes share it too. See shared_kernels.h.
  std::vector<int64_t> constants;
};

class RepeatedLaunches {
 public:
  explicit RepeatedLaunches(const Graph& graph) : graph_(graph), classes_(graph) {}

  // What `build` gives, or what it gave for a launch that differs only in which tensors it has.
  BuiltLaunch FindOrBuild(const PlannedLaunch& launch, const LowerOptions& options,
                          absl::FunctionRef<BuiltLaunch()> build);

 private:
  // All that lowering reads, but the schedules.
  using Key = std::pair<std::vector<int>, std::vector<Expr>>;
  struct Known {
    std::vector<Schedule> schedules;
    BuiltLaunch built;
  };

  Key KeyOf(const PlannedLaunch& launch, const LowerOptions& options);

  const Graph& graph_;
  NodeClasses classes_;
  absl::flat_hash_map<Key, std::vector<Known>> known_;
};

}  // namespace cinn_like
