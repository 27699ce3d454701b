#include "passes/fusion/conditions.h"

#include <array>
#include <utility>

#include "hlir/attention_form.h"

namespace cinn_like {
namespace {

using enum Placement;

template <typename... Placements>
Proposal Try(Placements... placements) {
  return {static_cast<uint8_t>(((1 << static_cast<int>(placements)) | ...))};
}
Proposal Refuse(const char* reason) { return {0, reason}; }

// In a vertical pair `first` is the producer. In a horizontal one it is the harder kind.
struct Pair : Policy {
  const Pattern& first;
  const Pattern& second;
};

// Copies of a sum may differ in their last bits.
bool MayDiffer(const Pair& pair) { return ChainsDots(pair) && !pair.first.has_sensitive_sum; }

// Vertical. "Pointwise" is any of the three kinds that reduce nothing.

// A reader that visits more points than the producer has would run an inlined copy several times
// for each element, and only the cost model can say whether that pays. A producer that others
// read too is stored on the way.
Proposal PointwiseIntoReader(const Pair& pair) {
  if (pair.second.elements > pair.first.elements || pair.first.has_many_parts)
    return Try(kRecompute, kShareRows);
  return Try(kInline, kRecompute, kShareRows);
}

// A dot reads each element of an operand once for every row or column of the other. So between two
// dots, an op had better be the epilogue of the first.
// Weights in panels are unpacked as each tile is copied, which costs little beside any number of
// rows.
Proposal PointwiseIntoContraction(const Pair& pair) {
  if (pair.first.is_weight && pair.backend.capabilities().weight_panel > 0)
    return Try(kInline, kRecompute);
  if (pair.first.slides) {
    return Refuse(
        "the tiles of a matmul or convolution could not share a window's elements between "
        "neighbours, and would load each many times");
  }
  Proposal proposal = Try(kRecompute);
  proposal.waits = pair.first.follows_contraction;
  return proposal;
}

// The reader takes the reduction's rows, whether it scales one result or broadcasts it back. One
// that is larger than all that was reduced had better be the epilogue of the dot that it reads, and
// one that only spreads the results had better go to its own readers.
Proposal ReductionIntoPointwise(const Pair& pair) {
  if (pair.second.elements % pair.first.rows == 0) {
    Proposal proposal = Try(kShareRows, kCrossRow);
    proposal.waits =
        (pair.second.follows_contraction && pair.second.elements > pair.first.elements) ||
        (pair.second.widens && pair.second.kind == PatternKind::kBroadcast);
    return proposal;
  }
  // It may still finish a sum across the rows.
  if (pair.first.elements % pair.second.elements == 0) return Try(kCrossRow);
  return Refuse(
      "the reader's elements do not divide evenly among the reduction's results, so no one loop "
      "covers both");
}

// With other rows, either may reduce segments of the other's, or fold them. If each row of the
// second reads many results of the first, as between layers of matrix-vector products, it can only
// follow. But each row can repeat a short reduction that has one result, such as a token's norm.
Proposal ReductionIntoReduction(const Pair& pair) {
  if (pair.second.elements <= pair.first.rows) return Try(kShareRows, kCrossRow);
  constexpr int64_t kFewestRepeatingRows = 64;
  const bool repeats = pair.first.rows == 1 && pair.first.elements <= kLongestRepeatedReduction &&
                       pair.second.rows >= kFewestRepeatingRows && MayDiffer(pair);
  Proposal proposal = repeats ? Try(kRecompute, kSequence) : Try(kShareRows, kCrossRow, kSequence);
  proposal.most_parts = 8;
  return proposal;
}

// One that widens the result had better go to its own readers, if they will take it. One with twice
// the elements may join the results of two dots, as a rotary embedding does.
Proposal Epilogue(const Pair& pair) {
  if (pair.second.elements == pair.first.rows || pair.second.elements == 2 * pair.first.rows ||
      pair.second.elements == pair.first.reduced_rows) {
    Proposal proposal = Try(kShareRows);
    proposal.waits = pair.second.widens;
    return proposal;
  }
  return Refuse(
      "only an op with one element for each result of a matmul or convolution can run at its end, "
      "and the reader has another number");
}

// In a gated unit one dot's epilogue reads the other's result, and in a chain the first gives the
// scores of the second.
Proposal ContractionIntoContraction(const Pair& pair) {
  return MayDiffer(pair) ? Try(kShareRows, kRecompute) : Try(kShareRows);
}

// An online softmax divides after the dot, and so rounds elsewhere than the graph does. Values
// wider than a tile would have it computed several times.
Proposal ReductionIntoContraction(const Pair& pair) {
  if (pair.first.softmax_rows > 0 && pair.second.columns <= kWidestHead && ChainsDots(pair)) {
    // Reading its scores from memory may cost such a kernel time, until their dot joins it too.
    constexpr double kWorthOfTheFirstDot = 0.25;
    Proposal proposal = Try(kInline, kShareRows);
    if (pair.first.follows_contraction) proposal.may_lose = kWorthOfTheFirstDot;
    return proposal;
  }
  return Refuse(
      "many tiles of a matmul or convolution read each input value, and each would have to repeat "
      "the whole reduction that makes it");
}

// A reduction that took only a first look at the rows would be missed by the group that goes on
// with them, as a norm's mean would.
Proposal ContractionIntoReduction(const Pair& pair) {
  if (pair.second.elements != pair.first.rows && pair.second.elements != pair.first.reduced_rows) {
    return Refuse(
        "a matmul or convolution computes its result in separate tiles, and the reduction does not "
        "take each value once");
  }
  Proposal proposal = Try(kShareRows);
  proposal.waits = true;
  return proposal;
}

// Horizontal.

// Packing would save these two their launch as well, and a merged pair may no longer fuse with what
// it reads. So where there is packing, a merge counts only the traffic that it saves.
Proposal OrPacked(Proposal proposal, const Pair& pair) {
  proposal.placements |= Try(kPack).placements;
  proposal.rivals_packing = pair.backend.capabilities().packs;
  return proposal;
}

Proposal PointwiseBesidePointwise(const Pair& pair) {
  return OrPacked(pair.first.elements == pair.second.elements ? Try(kShareRows) : Proposal(), pair);
}

Proposal ReductionBesidePointwise(const Pair& pair) {
  const bool divides = pair.second.elements % pair.first.rows == 0;
  return OrPacked(divides ? Try(kShareRows, kCrossRow) : Proposal(), pair);
}

Proposal ReductionBesideReduction(const Pair& pair) {
  return OrPacked(Try(kShareRows, kCrossRow), pair);
}

Proposal ContractionBesideContraction(const Pair& pair) {
  Proposal proposal = pair.first.rows == pair.second.rows ? Try(kShareRows, kPack) : Try(kPack);
  // Each part adds a main loop to compile.
  proposal.most_parts = 4;
  // Once they are merged, neither may be able to take in the dot that it reads.
  proposal.waits = pair.first.follows_contraction;
  return proposal;
}

Proposal ContractionBesideOthers(const Pair& /*pair*/) {
  return Refuse(
      "a matmul or convolution needs the whole processor, and shares it only with others");
}

// The table.

using Kinds = unsigned;
constexpr Kinds Only(PatternKind kind) { return 1U << static_cast<int>(kind); }
constexpr Kinds kPointwise =
    Only(PatternKind::kElementwise) | Only(PatternKind::kBroadcast) | Only(PatternKind::kInjective);
constexpr Kinds kReduction = Only(PatternKind::kReduction);
constexpr Kinds kContraction = Only(PatternKind::kContraction);

struct FusionRule {
  Relation relation;
  Kinds first;
  Kinds second;
  Proposal (*condition)(const Pair&);
  const char* name;
};

// The first rule that matches applies.
#define RULE(relation, first, second, condition) \
  FusionRule { Relation::relation, first, second, condition, #condition }
// clang-format off
constexpr std::array kRules = {
    RULE(kVertical,   kPointwise,   kPointwise | kReduction, PointwiseIntoReader),
    RULE(kVertical,   kPointwise,   kContraction,            PointwiseIntoContraction),
    RULE(kVertical,   kReduction,   kPointwise,              ReductionIntoPointwise),
    RULE(kVertical,   kReduction,   kReduction,              ReductionIntoReduction),
    RULE(kVertical,   kReduction,   kContraction,            ReductionIntoContraction),
    RULE(kVertical,   kContraction, kPointwise,              Epilogue),
    RULE(kVertical,   kContraction, kReduction,              ContractionIntoReduction),
    RULE(kVertical,   kContraction, kContraction,            ContractionIntoContraction),
    RULE(kHorizontal, kPointwise,   kPointwise,              PointwiseBesidePointwise),
    RULE(kHorizontal, kReduction,   kPointwise,              ReductionBesidePointwise),
    RULE(kHorizontal, kReduction,   kReduction,              ReductionBesideReduction),
    RULE(kHorizontal, kContraction, kContraction,            ContractionBesideContraction),
    RULE(kHorizontal, kContraction, kPointwise | kReduction, ContractionBesideOthers),
};
// clang-format on
#undef RULE

constexpr std::array<std::pair<const char*, Placement>, 3> kOptionalPlacements = {
    {{"Recompute", kRecompute}, {"Pack", kPack}, {"Sequence", kSequence}}};

Proposal Restrained(Proposal proposal, const Restraints& restraints) {
  constexpr const char* kDisabled = "this rule is switched off by --disable";
  if (!restraints.fuses) return {0, "fusion is switched off by --fusion=false", "fusion"};
  if (restraints.disabled.empty() || proposal.placements == 0) return proposal;
  if (restraints.disabled.contains(proposal.condition)) return {0, kDisabled, proposal.condition};
  for (const auto& [name, placement] : kOptionalPlacements) {
    if (restraints.disabled.contains(name)) proposal.placements &= ~Try(placement).placements;
    if (proposal.placements == 0) return {0, kDisabled, name};
  }
  return proposal;
}

}  // namespace

Proposal Propose(Relation relation, const Pattern& first, const Pattern& second,
                 const Policy& policy) {
  const bool swap = relation == Relation::kHorizontal && first.kind < second.kind;
  const Pattern& a = swap ? second : first;
  const Pattern& b = swap ? first : second;
  const FusionRule* rule = kRules.data();
  while (rule->relation != relation || (rule->first & Only(a.kind)) == 0 ||
         (rule->second & Only(b.kind)) == 0)
    ++rule;
  Proposal proposal = rule->condition({policy, a, b});
  proposal.condition = rule->name;
  return Restrained(proposal, policy.restraints);
}

Gain GainOfMerge(const Proposal& proposal, const MergeEffect& effect) {
  // The search counts savings in nanoseconds.
  constexpr double kLeastSaving = 0.001;
  // A large tensor that outweighs all the rest, as logits do, is worth some time to be rid of.
  constexpr int64_t kLargeTensor = int64_t{256} << 20;
  constexpr double kWorthOfMemory = 0.05;
  const bool frees_memory = effect.dropped_bytes > std::max(effect.bytes, kLargeTensor);
  const double saved =
      effect.apart * (1 + proposal.may_lose + (frees_memory ? kWorthOfMemory : 0)) - effect.merged;
  // One after which the producer's result is no longer stored need not wait.
  if (!proposal.rivals_packing || !proposal.Has(kPack))
    return {saved, !proposal.waits || effect.dropped_bytes > 0};
  return {std::min(saved, std::max(effect.traffic, kLeastSaving))};
}

// A copy that makes its reader read more waits, such as that of a residual sum. A merge may yet
// store the value on the way, and if not, each layer of a model would recompute it from all the
// layers before. A small operand, such as a bias, does not count.
Gain GainOfCopy(const Proposal& proposal, double saved, int64_t bytes, int64_t bytes_before) {
  return {saved, !proposal.waits && 8 * bytes <= 9 * bytes_before};
}

// Scores grow with the square of a sequence. Once they outweigh what they are computed from, memory
// counts for more than time: an attention's backward pass then multiplies 7 times and not 5. A
// hidden layer grows only with its rows. Its weights are no batch, and it widens them a few times.
Gain GainOfChains(Gain of_copies, double apart, int64_t stored_bytes, int64_t read_bytes,
                  bool is_batch) {
  constexpr double kWorthOfMemory = 0.75;
  constexpr int64_t kWidestLayer = 16;
  if (stored_bytes / (is_batch ? 1 : kWidestLayer) <= read_bytes) return of_copies;
  return {of_copies.saved + kWorthOfMemory * apart};
}

// A chain skips the tiles that a mask hides, and so loses an infinity or a NaN there.
bool ChainsDots(const Policy& policy) { return policy.restraints.numerics == Numerics::kDefault; }

bool FusesSoftmax(int64_t columns, const Policy& policy) {
  return Propose(Relation::kVertical, {.kind = PatternKind::kReduction, .softmax_rows = 1},
                 {.kind = PatternKind::kContraction, .columns = columns}, policy)
      .Has(kInline);
}

// A slice of a joint result could not be finished in the same kernel, and must start at a vector.
bool JoinsWeights(const Type& result, bool has_epilogue) {
  return !has_epilogue && ProvablyDivisible(result.shape[1], kVectorBytes / SizeOf(result.dtype));
}

std::vector<absl::string_view> FusionRules() {
  std::vector<absl::string_view> names;
  for (const FusionRule& rule : kRules) {
    if (rule.condition != ContractionBesideOthers) names.emplace_back(rule.name);
  }
  for (const auto& [name, placement] : kOptionalPlacements) names.emplace_back(name);
  return names;
}

}  // namespace cinn_like
