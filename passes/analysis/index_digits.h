// The quotients and remainders that a group's positions take of the row and inner indices. Windows,
// concats and reshaped broadcasts spend more instructions on these than on their values.
#pragma once

#include <vector>

#include "passes/group/group.h"

namespace cinn_like {

struct IndexDigit {
  bool varies_by_row = false;
  // The inner axis along which it varies, or 1.
  Expr length = 1;
  Expr divisor = 1;
  // To work it out, and add it to a position.
  double instructions = 0;
};

// Each once, however many positions have it.
std::vector<IndexDigit> IndexDigitsOf(const Group& group);

}  // namespace cinn_like
