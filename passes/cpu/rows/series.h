// A concat of many parts has a store for each, and most of those usually differ only in the tensors
// that they load and in where they start. They then run as one loop over the parts, which takes
// each part's tensors from the kernel's arguments. So the code does not grow with their number.
#pragma once

#include <vector>

#include "passes/cpu/rows/schedule.h"
#include "passes/kernel/point.h"

namespace cinn_like::cpu {

// Consecutive stores of a group.
struct Series {
  // Only the first of them. Its row `row * count + part` is that row of store number `part`.
  Group group;
  int64_t count = 1;
  // The first part's tensors that the others replace, each with the distance between neighbouring
  // parts' tensors among the kernel's parameters.
  std::vector<std::pair<NodeId, int>> tensors;
};

// Whether it has many stores, all of one result.
bool MayBeSeries(const Group& group);

// All the group's stores, or nothing unless that saves most of their code.
std::vector<Series> FindSeries(const LoweringContext& context, const Group& group,
                               const RowSchedule& schedule);

void LowerSeries(LoweringContext& context, const std::vector<Series>& all,
                 const RowSchedule& schedule);

}  // namespace cinn_like::cpu
