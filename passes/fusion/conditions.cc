#include "passes/fusion/conditions.h"

#include <array>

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
  return Refuse("the reader's elements match neither the reduction's rows nor its columns");
}

Proposal ReductionIntoReduction(const Pattern& producer, const Pattern& consumer) {
  return producer.rows == consumer.rows ? Try(kShareRows, kCrossRow) : Try(kCrossRow);
}

Proposal Epilogue(const Pattern& producer, const Pattern& consumer) {
  if (consumer.elements != producer.rows)
    return Refuse("an epilogue has one element for each of the dot's results");
  return Try(kShareRows);
}

// In a gated unit one dot's epilogue reads the other's result, and in attention the first gives
// the scores of the second.
Proposal ContractionIntoContraction(const Pattern& /*producer*/, const Pattern& /*consumer*/) {
  return Try(kShareRows);
}

Proposal RowsOfADotDiffer(const Pattern& /*producer*/, const Pattern& /*consumer*/) {
  return Refuse("a dot is scheduled by its results, and a reduction by its rows");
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

Proposal DotBesideOthers(const Pattern& /*a*/, const Pattern& /*b*/) {
  return Refuse("a dot's blocks leave no room on an SM for those of other ops");
}

Proposal Opaque(const Pattern& /*a*/, const Pattern& /*b*/) {
  return Refuse("an opaque op fuses with nothing");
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
    RULE(kVertical,   kReduction,   kContraction,            RowsOfADotDiffer),
    RULE(kVertical,   kContraction, kPointwise,              Epilogue),
    RULE(kVertical,   kContraction, kReduction,              RowsOfADotDiffer),
    RULE(kVertical,   kContraction, kContraction,            ContractionIntoContraction),
    RULE(kVertical,   kAny,         kAny,                    Opaque),
    RULE(kHorizontal, kPointwise,   kPointwise,              PointwiseBesidePointwise),
    RULE(kHorizontal, kReduction,   kPointwise,              ReductionBesidePointwise),
    RULE(kHorizontal, kReduction,   kReduction,              ReductionBesideReduction),
    RULE(kHorizontal, kContraction, kContraction,            ContractionBesideContraction),
    RULE(kHorizontal, kContraction, kPointwise | kReduction, DotBesideOthers),
    RULE(kHorizontal, kAny,         kAny,                    Opaque),
};
// clang-format on
#undef RULE

}  // namespace

Proposal Propose(Relation relation, const Pattern& first, const Pattern& second) {
  const bool swap = relation == Relation::kHorizontal && first.kind < second.kind;
  const Pattern& a = swap ? second : first;
  const Pattern& b = swap ? first : second;
  const Rule* rule = kRules.data();
  while (rule->relation != relation || (rule->first & Only(a.kind)) == 0 ||
         (rule->second & Only(b.kind)) == 0)
    ++rule;
  Proposal proposal = rule->condition(a, b);
  proposal.condition = rule->name;
  return proposal;
}

}  // namespace cinn_like
