// The decisions that a user may take over from the compiler. docs/explain.md describes each.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "hlir/graph.h"
#include "hlir/status.h"
#include "passes/fusion/conditions.h"

namespace cinn_like {

struct GivenSchedule {
  // A pattern for the name of a node in the group.
  std::string node;
  std::map<std::string, std::string> parameters;
};

struct Controls {
  // These take the values of --disable and --schedule.
  absl::Status Disable(absl::string_view rules);
  absl::Status AddSchedules(absl::string_view text);

  // Whether any of them can change the program.
  bool ChangesThePlan() const {
    return !keep.empty() || !disabled.empty() || !fusion || !schedules.empty();
  }

  // Without the kept nodes, which only the graph passes can find.
  Restraints RestraintsFor(Numerics numerics) const {
    return {.disabled = disabled, .fuses = fusion, .numerics = numerics};
  }

  // Patterns for the names of nodes.
  std::vector<std::string> keep;
  // Fusion rules and optional graph passes.
  std::set<std::string, std::less<>> disabled;
  bool fusion = true;
  std::vector<GivenSchedule> schedules;
  // A folder, or empty.
  std::string dump_ir;
};

// In a pattern, * and ? are wildcards, and all else stands for itself.
bool NameMatches(const std::string& pattern, const std::string& name);
// The error for a flag's pattern that matches none of `names`.
absl::Status NoNodeMatches(absl::string_view flag, const std::string& pattern,
                           absl::Span<const absl::string_view> names);
absl::Status NoNodeMatches(absl::string_view flag, const std::string& pattern, const Graph& graph);

}  // namespace cinn_like
