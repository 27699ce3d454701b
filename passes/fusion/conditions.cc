#include "passes/fusion/conditions.h"

#include <array>
#include <utility>

namespace cinn_like {
namespace {

using enum Placement;

template <typename... Placements>
Proposal Try(Placements... placements) {
  return {static_cast<uint8_t>(((1 << static_cast<int>(placements)) | ...))};
}
Proposal Refuse(const char* reason) { return {0, reason}; }

// Vertical. "Pointwise" is any of the three kinds that reduce nothing.

// A reader that visits more points than the producer has would run an inlined copy several times
// for each element, and only the cost model can say whether that pays. A producer that others
// read too is stored on the way.
Proposal PointwiseIntoReader(const Pattern& producer, const Pattern& consumer) {
  if (consumer.elements > producer.elements) return Try(kRecompute, kShareRows);
  return Try(kInline, kRecompute, kShareRows);
}

// A dot reads each element of an operand once for every row or column of the other.
Proposal PointwiseIntoContraction(const Pattern& /*producer*/, const Pattern& /*consumer*/) {
  return Try(kRecompute);
}

// The reader takes the reduction's rows, whether it scales one result or broadcasts it back.
Proposal ReductionIntoPointwise(const Pattern& producer, const Pattern& consumer) {
  if (consumer.elements % producer.rows == 0) return Try(kShareRows, kCrossRow);
  // It may still finish a sum across the rows.
  if (producer.elements % consumer.elements == 0) return Try(kCrossRow);
  return Refuse(
      "the reader's elements do not divide evenly among the reduction's results, so no one loop "
      "covers both");
}

Proposal ReductionIntoReduction(const Pattern& producer, const Pattern& consumer) {
  return producer.rows == consumer.rows ? Try(kShareRows, kCrossRow) : Try(kCrossRow);
}

Proposal Epilogue(const Pattern& producer, const Pattern& consumer) {
  if (consumer.elements == producer.rows) return Try(kShareRows);
  return Refuse(
      "only an op with one element for each result of a matmul or convolution can run at its end, "
      "and the reader has another number");
}

// In a gated unit one dot's epilogue reads the other's result, and in attention the first gives
// the scores of the second.
Proposal ContractionIntoContraction(const Pattern& /*producer*/, const Pattern& /*consumer*/) {
  return Try(kShareRows);
}

Proposal ReductionIntoContraction(const Pattern& /*producer*/, const Pattern& /*consumer*/) {
  return Refuse(
      "many tiles of a matmul or convolution read each input value, and each would have to repeat "
      "the whole reduction that makes it");
}

Proposal ContractionIntoReduction(const Pattern& /*producer*/, const Pattern& /*consumer*/) {
  return Refuse(
      "a matmul or convolution computes its result in separate tiles, and the reduction needs "
      "values from several of them at once");
}

// Horizontal.

Proposal PointwiseBesidePointwise(const Pattern& a, const Pattern& b) {
  return a.elements == b.elements ? Try(kShareRows, kPack) : Try(kPack);
}

Proposal ReductionBesidePointwise(const Pattern& reduction, const Pattern& pointwise) {
  return pointwise.elements % reduction.rows == 0 ? Try(kShareRows, kCrossRow, kPack) : Try(kPack);
}

Proposal ReductionBesideReduction(const Pattern& a, const Pattern& b) {
  return a.rows == b.rows ? Try(kShareRows, kCrossRow, kPack) : Try(kCrossRow, kPack);
}

Proposal ContractionBesideContraction(const Pattern& a, const Pattern& b) {
  return a.rows == b.rows ? Try(kShareRows, kPack) : Try(kPack);
}

Proposal ContractionBesideOthers(const Pattern& /*a*/, const Pattern& /*b*/) {
  return Refuse(
      "a matmul or convolution needs the whole processor, and shares it only with others");
}

Proposal Opaque(const Pattern& /*a*/, const Pattern& /*b*/) {
  return Refuse("a scan or a scatter updates its results in order, so it always runs alone");
}

// The table.

using Kinds = unsigned;
constexpr Kinds Only(PatternKind kind) { return 1U << static_cast<int>(kind); }
constexpr Kinds kPointwise =
    Only(PatternKind::kElementwise) | Only(PatternKind::kBroadcast) | Only(PatternKind::kInjective);
constexpr Kinds kReduction = Only(PatternKind::kReduction);
constexpr Kinds kContraction = Only(PatternKind::kContraction);
constexpr Kinds kAny = ~0U;

struct Rule {
  Relation relation;
  Kinds first;
  Kinds second;
  Proposal (*condition)(const Pattern&, const Pattern&);
  const char* name;
};

// The first rule that matches applies. In a horizontal pair, the harder kind comes first.
#define RULE(relation, first, second, condition) \
  Rule { Relation::relation, first, second, condition, #condition }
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
    RULE(kVertical,   kAny,         kAny,                    Opaque),
    RULE(kHorizontal, kPointwise,   kPointwise,              PointwiseBesidePointwise),
    RULE(kHorizontal, kReduction,   kPointwise,              ReductionBesidePointwise),
    RULE(kHorizontal, kReduction,   kReduction,              ReductionBesideReduction),
    RULE(kHorizontal, kContraction, kContraction,            ContractionBesideContraction),
    RULE(kHorizontal, kContraction, kPointwise | kReduction, ContractionBesideOthers),
    RULE(kHorizontal, kAny,         kAny,                    Opaque),
};
// clang-format on
#undef RULE

constexpr std::array<std::pair<const char*, Placement>, 2> kOptionalPlacements = {
    {{"Recompute", kRecompute}, {"Pack", kPack}}};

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
                 const Restraints& restraints) {
  const bool swap = relation == Relation::kHorizontal && first.kind < second.kind;
  const Pattern& a = swap ? second : first;
  const Pattern& b = swap ? first : second;
  const Rule* rule = kRules.data();
  while (rule->relation != relation || (rule->first & Only(a.kind)) == 0 ||
         (rule->second & Only(b.kind)) == 0)
    ++rule;
  Proposal proposal = rule->condition(a, b);
  proposal.condition = rule->name;
  return Restrained(proposal, restraints);
}

std::vector<absl::string_view> FusionRules() {
  std::vector<absl::string_view> names;
  for (const Rule& rule : kRules) {
    if (rule.condition({}, {}).placements != 0) names.emplace_back(rule.name);
  }
  for (const auto& [name, placement] : kOptionalPlacements) names.emplace_back(name);
  return names;
}

}  // namespace cinn_like
