// The stages of a group that has dots: matmuls that share their shape, or one attention.
#pragma once

#include "passes/group/subgraph.h"

namespace cinn_like {

// The most dots that share a launch's tiles. Each needs accumulators of its own.
inline constexpr int kMaxDots = 3;

// Completes `outline`, which has its members, inputs and outputs. Its stages are then the scores if
// there are any, the dots, and the stores.
OrRefusal<Group> MakeDotGroup(const Subgraph& subgraph, Group outline);

// Whether `root` is computed from the result of a stage of this kind.
bool ReadsResult(const Group& group, TermId root, Stage::Kind kind);
// For each term, whether `root` is computed from it.
std::vector<bool> TermsBehind(const Group& group, TermId root);

}  // namespace cinn_like
