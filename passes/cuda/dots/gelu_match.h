// Recognises the tanh form of GELU, however its products and sums are arranged.
#pragma once

#include <optional>

#include "passes/group/group.h"

namespace cinn_like {

// The x for which `root` is x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3))), with constants that
// may have been rounded to float16.
std::optional<TermId> ArgumentOfGeluTanh(const Group& group, TermId root);

}  // namespace cinn_like
