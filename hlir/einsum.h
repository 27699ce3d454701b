// Einstein summation, as transposes, reductions and dots.
#pragma once

#include <vector>

#include "absl/strings/string_view.h"
#include "hlir/builder.h"

namespace cinn_like {

// As numpy.einsum, contracting from left to right. `operands` is not empty.
Value Einsum(absl::string_view equation, const std::vector<Value>& operands);

}  // namespace cinn_like
