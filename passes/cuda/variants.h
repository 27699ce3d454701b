// The launches that stand in for a planned one, at sizes where its conditions fail.
#pragma once

#include <optional>
#include <vector>

#include "passes/fusion/plan.h"

namespace cinn_like {

// Each assumes less than `launch`, and the last assumes nothing. There are none for a launch that
// has no conditions, and nothing comes back if it has no schedule without them.
std::optional<std::vector<PlannedLaunch>> LessGuarded(const PlannedLaunch& launch,
                                                      const Target& target);

// For sizes past 32-bit indices. Those are rare, so it is the smallest code that will do.
PlannedLaunch ForAnySize(PlannedLaunch unguarded, const Target& target);

}  // namespace cinn_like
