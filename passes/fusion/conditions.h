// All fusion policy, as one table of condition functions. The table proposes, MakeGroup proves, and
// the cost model chooses.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "passes/group/pattern.h"

namespace cinn_like {

enum class Relation : uint8_t {
  kVertical,    // The first feeds the second.
  kHorizontal,  // Neither feeds the other.
};

enum class Placement : uint8_t {
  kInline,     // The producer moves into its only reader. This never costs anything.
  kRecompute,  // Each reader gets a copy of the producer.
  kShareRows,  // The two become stages over the same rows.
  kCrossRow,   // Likewise, but a reduction may run across the rows of the other.
  kPack,       // The two share a launch, each with blocks of its own.
};

// The placements worth trying, or else why there are none.
struct Proposal {
  uint8_t placements = 0;
  const char* reason = "";
  // The condition function that gave it.
  const char* condition = "";

  bool Has(Placement placement) const {
    return (placements >> static_cast<int>(placement) & 1) != 0;
  }
};

// What the user has told fusion not to do.
struct Restraints {
  // Each is stored, and whatever reads it loads it.
  std::set<NodeId> kept;
  // Names from FusionRules. Others do no harm.
  std::set<std::string, std::less<>> disabled;
  bool fuses = true;
};

Proposal Propose(Relation relation, const Pattern& first, const Pattern& second,
                 const Restraints& restraints = {});

// What can be disabled: each condition function that proposes anything, and two placements.
std::vector<absl::string_view> FusionRules();

}  // namespace cinn_like
