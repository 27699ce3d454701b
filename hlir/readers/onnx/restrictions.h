// A model's inputs often promise more than its nodes can take: two dimensions have different names
// but are concatenated, or a length is cut to the size of a table and then used in full. Where what
// a node requires can be said of the inputs themselves, they are narrowed to that, and a second
// reading of the model proves what the first could only check.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hlir/model_notes.h"
#include "hlir/op.h"
#include "hlir/readers/model_limits.h"
#include "hlir/size_requirements.h"

namespace cinn_like {

// Of all readings of one model, in ops built and atoms rewritten.
inline constexpr int64_t kMostImportEffort = 10 * kMaxOps;

// Gives dimensions a narrower range or a divisor, or replaces them with other extents, as far as
// that removes only sizes which break a requirement. Those in `kept` are never replaced, not even
// by a constant. Notes the node behind each change, adds the work done to `effort`, and returns
// whether an input has changed.
bool RestrictInputs(const std::vector<SizeRequirement>& requirements,
                    const std::set<std::string>& kept, std::vector<op::Parameter>& inputs,
                    ModelNotes& notes, int64_t& effort);

// The size of `symbol`, if `slack` depends on it alone and is provably negative at all its others.
std::optional<int64_t> OnlySizeThatFits(const Atom* symbol, Expr slack);

}  // namespace cinn_like
