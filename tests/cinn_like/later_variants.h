// A step's later variants are for sizes that may be too large to try, but they hold at all sizes.
#pragma once

#include "runtime/program/program.h"

namespace cinn_like {

// Drops the first variant of each step that has another. Returns whether any has.
inline bool DropFirstVariants(Program& program) {
  bool dropped = false;
  for (proto::Step& step : *program.code.mutable_steps()) {
    if (step.variants_size() == 1) continue;
    step.mutable_variants()->DeleteSubrange(0, 1);
    dropped = true;
  }
  return dropped;
}

}  // namespace cinn_like
