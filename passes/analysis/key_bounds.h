// Finds the masks of an attention that are bands of its score matrix, such as a causal one, so that
// tiles outside them can be skipped.
#pragma once

#include <vector>

#include "passes/group/group.h"

namespace cinn_like {

// The score is -inf wherever k lies beyond `last_seen`: above it, or else below it.
struct KeyBound {
  // It does not fall as m rises.
  Expr last_seen;
  bool above = true;
  // The comparison that says so, and its value on the side that is seen.
  TermId condition = kNoTerm;
  bool where_seen = false;
};

std::vector<KeyBound> FindKeyBounds(const Group& group, TermId score);

}  // namespace cinn_like
