// What lowering relies on in a schedule. The heuristics keep to it by construction, and a user's
// schedule is held to it here.
#pragma once

#include "hlir/status.h"
#include "passes/cuda/rows/propose.h"

namespace cinn_like {

// `edited` is `proposed`, one of the group's own, with other sizes but the same form. Works out
// what follows from those sizes, and rates the result.
absl::StatusOr<RatedSchedule> CheckEdited(const Group& group, const Target& target,
                                          const Schedule& proposed, Schedule edited);

}  // namespace cinn_like
