// What `explain` prints.
#pragma once

#include <string>

#include "hlir/status.h"

namespace cinn_like::proto {
class Report;
}  // namespace cinn_like::proto

namespace cinn_like::cli {

// Fails unless the report describes its groups, with every index in range. That of a .cinn file may
// be from an older version, or damaged.
absl::Status RequireGroups(const proto::Report& report);

// The launches with their schedules, the totals, and the cuts that cost the most.
std::string Explanation(const proto::Report& report);

// For each group that has a node which matches: its schedule, and the reason for each of its cuts.
// The report has passed RequireGroups.
absl::StatusOr<std::string> Why(const proto::Report& report, const std::string& pattern);

}  // namespace cinn_like::cli
