// All fusion policy, as one table of condition functions. The table proposes, MakeGroup proves, and
// the cost model chooses.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "passes/backend.h"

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
  kSequence,   // The two share a launch, and its blocks meet between them.
};

// The placements worth trying, or else why there are none.
struct Proposal {
  uint8_t placements = 0;
  const char* reason = "";
  // The condition function that gave it.
  const char* condition = "";
  // The move waits for those that do not.
  bool waits = false;
  // The share of their time that a merge may lose, as it leads to another.
  double may_lose = 0;
  // Packing would save the launch as well.
  bool rivals_packing = false;
  // For kPack and kSequence: the most groups in one launch.
  size_t most_parts = 64;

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
  Numerics numerics = Numerics::kDefault;
};

// Whom a condition function may ask.
struct Policy {
  const Backend& backend;
  const Restraints& restraints;
};

Proposal Propose(Relation relation, const Pattern& first, const Pattern& second,
                 const Policy& policy);

// What a move is worth, and so when it is made.
struct Gain {
  // In estimated microseconds.
  double saved = 0;
  // If not, it waits for all moves that are.
  bool eager = true;
  // Whether it leaves only chains.
  bool chains = false;
};
struct MergeEffect {
  // In estimated microseconds. `traffic` is what the merge saves beside a launch and its latency.
  double apart, merged, traffic;
  // What the merged group reads and stores, and how much less it stores than the first did.
  int64_t bytes, dropped_bytes;
};
Gain GainOfMerge(const Proposal& proposal, const MergeEffect& effect);
// For a copy of a producer in a reader, which then reads `bytes` where it read `bytes_before`.
Gain GainOfCopy(const Proposal& proposal, double saved, int64_t bytes, int64_t bytes_before);
// For copies that leave every reader a chain. The producer and the readers take `apart`.
Gain GainOfChains(Gain of_copies, double apart, int64_t stored_bytes, int64_t read_bytes,
                  bool is_batch);
// Whether a dot may feed another in one kernel.
bool ChainsDots(const Policy& policy);

// Two graph passes prepare fusions, and ask first: whether a softmax would join a dot of so many
// columns, and whether a dot should share one matrix of weights with its siblings.
bool FusesSoftmax(int64_t columns, const Policy& policy);
bool JoinsWeights(const Type& result, bool has_epilogue);

// What can be disabled: each condition function that proposes anything, and three placements.
std::vector<absl::string_view> FusionRules();

}  // namespace cinn_like
