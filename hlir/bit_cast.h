// Reads an element's bits as another type.
#pragma once

#include "hlir/builder.h"

namespace cinn_like {

// `to` has the size of x's type. Floats are taken apart and put together by exact arithmetic, which
// cannot tell NaNs apart: each counts as the positive quiet NaN. A bool is whether any bit is set.
Value BitCast(Value x, DType to);

}  // namespace cinn_like
