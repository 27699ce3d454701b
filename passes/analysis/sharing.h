// How much work neighbouring rows have in common, in a group that slides a window over an input.
#pragma once

#include <vector>

#include "passes/group/group.h"

namespace cinn_like {

struct Sharing {
  // For so many rows in one thread, the first of which is a multiple of that.
  Sharing(const Group& group, int rows);

  // For each term, the share of the rows that have to compute it.
  std::vector<double> shares;
  // The same for all the loads of the window together.
  double of_loads = 1;
};

}  // namespace cinn_like
