// What the driver says about a GPU, as the record that the planner takes.
#pragma once

#include <string>

#include "hlir/target.h"
#include "runtime/cuda/api.h"

namespace cinn_like::cuda {

struct Card {
  CUdevice device = 0;
  std::string name;
  // The nearest known target, corrected by all that the driver reports.
  Gpu target;
};

// Fails if there is no such card, or it is older than every known target.
absl::StatusOr<Card> DescribeCard(const Api& api, int ordinal);

}  // namespace cinn_like::cuda
