// Makes a failing case smaller.
#pragma once

#include <functional>

#include "tests/cinn_like/random/case.h"

namespace cinn_like::random {

// Drops runs and outputs, fixes open sizes, ends the graph early, and turns nodes into inputs, for
// as long as the result `still_fails`. The floats of the result are still whole.
Case Shrink(Case failing, const std::function<bool(const Case&)>& still_fails);

}  // namespace cinn_like::random
