#include <algorithm>
#include <functional>
#include <limits>

#include "passes/analysis/dot_traits.h"

namespace cinn_like {
namespace {

// Each needs accumulators of its own.
constexpr int kMostDots = 3;
constexpr int kMostScores = 2;
constexpr int kMostReductions = 3;

// How many stages of each kind a group has.
struct Census {
  explicit Census(const Group& group) {
    for (const Stage& stage : group.stages) {
      if (stage.kind == Stage::kReduce) ++(stage.folds.Has(Axis::kK) ? softmaxes : reductions);
      if (stage.kind == Stage::kDot) ++(stage.gives_scores() ? scores : products);
    }
  }

  int scores = 0, softmaxes = 0, products = 0, reductions = 0;
};

// The operand that the term only drops or scales, if there is one. A constant joins `scale`.
std::optional<TermId> Unthinned(const Group& group, TermId id, double& scale) {
  using enum ScalarOp;
  const Term& term = group.terms[id];
  if (term.kind != Term::kMap) return std::nullopt;
  const auto& x = term.operands;
  const auto is_mask = [&](TermId mask) {
    return group.terms[mask].dtype == kBool &&
           ReadsOnly(group, mask, [](const Stage& /*read*/) { return false; });
  };
  for (size_t side = 0; side < 2 && x.size() > 1; ++side) {
    const Term& other = group.terms[x[x.size() - 1 - side]];
    const TermId kept = x[x.size() - 2 + side];
    const bool is_number = other.kind == Term::kConstant;
    if (is_number && (term.map.op == kMul || (term.map.op == kDiv && side == 0))) {
      scale *= term.map.op == kMul ? other.constant.ToDouble() : 1 / other.constant.ToDouble();
      return kept;
    }
    if (term.map.op == kSelect && is_number && other.constant.ToDouble() == 0 && is_mask(x[0]))
      return kept;
    if (term.map.op == kMul && other.kind == Term::kMap && other.map.op == kCast &&
        is_mask(other.operands[0]))
      return kept;
  }
  return std::nullopt;
}

// Each of these refusals goes on from the name of a stage.

std::optional<Refusal> WhyNotChained(const Group& group, const Census& census,
                                     const Stage& product) {
  if (std::max(group.dot->depth.range().max, group.dot->n.range().max) > kWidestHead) {
    return Refusal{"limit",
                   absl::StrCat("multiplies whole rows of an earlier result. One kernel holds "
                                "those only if the earlier sums have at most ",
                                kWidestHead, " terms, and its own result as many columns")};
  }
  if (census.softmaxes > 1 || (census.softmaxes == 1 && !MatchSoftmax(group, product.value))) {
    return Refusal{"rows",
                   "runs in tiles, which can take no reduction before them but a softmax of its "
                   "first operand"};
  }
  if (ReadsOnly(group, product.value, [](const Stage& /*read*/) { return false; }) ||
      !IsFloat(group.terms[product.right].dtype)) {
    return Refusal{"rows",
                   "would share a kernel with a chain of matmuls, and is no product of floats at "
                   "the end of that chain"};
  }
  return std::nullopt;
}

std::optional<Refusal> WhyNoHeadStart(const Group& group, const Census& census) {
  const Range depth = group.dot->depth.range();
  if (census.products == 2 && census.scores + census.softmaxes == 0 && depth.min > 0 &&
      depth.max <= kWidestHead && MatchHeadStart(group))
    return std::nullopt;
  return Refusal{"rows",
                 absl::StrCat("has shorter sums than the matmul that it would join, which takes "
                              "only one such, of up to ",
                              kWidestHead, " terms, that is added to its own result")};
}

// A tile holds its own results, and those of its rows' reductions.
bool ReadsWhatATileHolds(const Group& group, const Stage& stage) {
  AxisSet visits = stage.keeps;
  visits.Add(stage.folds);
  return ReadsOnly(group, stage.value, [&](const Stage& read) {
    return read.keeps == visits || (read.reduces_columns() && visits.Has(Axis::kN));
  });
}

std::optional<Refusal> WhyNotReduced(const Group& group, const Census& census, const Stage& stage) {
  if (census.scores + census.softmaxes == 0 && census.reductions <= kMostReductions &&
      ReadsWhatATileHolds(group, stage))
    return std::nullopt;
  return Refusal{
      "rows",
      absl::StrCat("cannot run in the tiles of a matmul or convolution, which take up to ",
                   kMostReductions, " reductions of their results, and none after a chain")};
}

std::optional<Refusal> WhyNotStored(const Group& group, const Stage& store) {
  // An empty axis has no tiles to store what was reduced along it.
  const auto has_tiles = [&](Axis axis) {
    return store.keeps.Has(axis) || group.dot->ExtentOf(axis).range().min > 0;
  };
  if (ReadsWhatATileHolds(group, store) && has_tiles(Axis::kM) && has_tiles(Axis::kN))
    return std::nullopt;
  return Refusal{"rows", "needs results that are computed in other tiles, or earlier in a chain"};
}

}  // namespace

std::optional<OnlineSoftmaxStage> MatchSoftmax(const Group& group, TermId weight) {
  using enum ScalarOp;
  const std::vector<Term>& terms = group.terms;
  const auto is = [&](TermId id, ScalarOp op) {
    return terms[id].kind == Term::kMap && terms[id].map.op == op;
  };
  const auto operand = [&](TermId id, int i) { return terms[id].operands[i]; };
  const auto is_number = [&](TermId id, double value) {
    return terms[id].kind == Term::kConstant && terms[id].constant.ToDouble() == value;
  };
  const auto reduction = std::ranges::find(group.stages, Combiner::kMaxAndExpSum, &Stage::combiner);
  if (reduction == group.stages.end()) return std::nullopt;
  OnlineSoftmaxStage softmax{static_cast<int>(reduction - group.stages.begin()), reduction->value};
  const auto is_field = [&](TermId id, int field) {
    return terms[id].kind == Term::kResult && terms[id].stage == softmax.stage &&
           terms[id].field == field;
  };

  if (ComputeType(terms[weight].dtype) != terms[softmax.score].dtype) return std::nullopt;
  double scale = 1;
  bool drops = false;
  for (;;) {
    const bool converts = is(weight, kCast) && ComputeType(terms[operand(weight, 0)].dtype) ==
                                                   terms[softmax.score].dtype;
    const std::optional<TermId> next =
        converts ? operand(weight, 0) : Unthinned(group, weight, scale);
    if (!next) break;
    drops |= !converts;
    weight = *next;
  }
  if (!(scale > 0 && scale <= kMostWeightScale)) return std::nullopt;
  if (drops) softmax.undropped = weight;
  if (is(weight, kSelect) && is_number(operand(weight, 1), 0)) {
    const TermId test = operand(weight, 0);
    if (is(test, kIsNan) && is_field(operand(test, 0), 1)) {
      softmax.zeros = ZeroRows::kNan;
    } else if (is(test, kEqual) && is_field(operand(test, 0), 0) &&
               is_number(operand(test, 1), -std::numeric_limits<double>::infinity())) {
      softmax.zeros = ZeroRows::kMasked;
    } else {
      return std::nullopt;
    }
    weight = operand(weight, 2);
  }
  if (!is(weight, kDiv) || !is_field(operand(weight, 1), 1) || !is(operand(weight, 0), kExp))
    return std::nullopt;
  const TermId shifted = operand(operand(weight, 0), 0);
  const bool matches =
      is(shifted, kSub) && operand(shifted, 0) == softmax.score && is_field(operand(shifted, 1), 0);
  return matches ? std::optional(softmax) : std::nullopt;
}

std::optional<TermId> MatchHeadStart(const Group& group) {
  const std::vector<Term>& terms = group.terms;
  std::vector<int> reads(terms.size());
  std::vector<TermId> reader(terms.size(), kNoTerm);
  for (TermId id = 0; id < terms.size(); ++id) {
    for (TermId operand : terms[id].operands) ++reads[operand], reader[operand] = id;
    if (terms[id].guard != kNoTerm) ++reads[terms[id].guard];
  }
  std::vector<TermId> roots;
  for (const Stage& stage : group.stages) ++reads[roots.emplace_back(stage.value)];

  const auto is_short = [](const Stage& stage) { return stage.folds.Has(Axis::kDepth); };
  const auto is_result = [&](const Term& term, Axis summed) {
    return term.kind == Term::kResult && group.stages[term.stage].folds.Has(summed);
  };
  const auto is_long = [&](const Term& term) { return is_result(term, Axis::kK); };
  if (std::ranges::count_if(terms, is_long) != 1) return std::nullopt;
  auto sum = static_cast<TermId>(std::ranges::find_if(terms, is_long) - terms.begin());
  for (; reads[sum] == 1 && reader[sum] != kNoTerm; sum = reader[sum]) {
    const Term& next = terms[reader[sum]];
    if (next.kind != Term::kMap || !IsFloat(next.dtype) ||
        ComputeType(next.dtype) != ComputeType(terms[sum].dtype))
      break;
    if (next.map.op == ScalarOp::kCast && !next.map.rounds()) continue;
    if (next.map.op != ScalarOp::kAdd) break;
    const TermId addend = next.operands[next.operands[0] == sum ? 1 : 0];
    if (ReadsOnly(group, addend, std::not_fn(is_short))) continue;
    const std::vector<bool> rest =
        TermsBehind(group, roots, [&](TermId id) { return id == addend; });
    for (TermId id = 0; id < terms.size(); ++id) {
      if (rest[id] && id != addend && is_result(terms[id], Axis::kDepth)) return std::nullopt;
    }
    if (reads[addend] == 1 && ReadsOnly(group, addend, is_short)) return addend;
    break;
  }
  return std::nullopt;
}

bool NeedsWholeRows(const Group& group) {
  return std::ranges::any_of(group.stages, [&](const Stage& stage) {
    return (stage.keeps.Has(Axis::kN) || stage.reduces_columns()) &&
           !ReadsOnly(group, stage.value, std::not_fn(&Stage::reduces_columns));
  });
}

std::optional<Refusal> WhyNotTiled(const Graph& graph, const Group& group) {
  const Census census(group);
  const bool is_chain = census.softmaxes + census.scores > 0;
  const int most_products = census.softmaxes > 0 ? 1 : is_chain ? kMostScores : kMostDots;
  if (census.scores > kMostScores || census.products > most_products) {
    return Refusal{"limit",
                   absl::StrCat("one kernel has no registers for these ",
                                census.scores + census.products, " matmuls or convolutions")};
  }
  for (const Stage& stage : group.stages) {
    std::optional<Refusal> refusal;
    if (stage.kind == Stage::kStore) {
      refusal = WhyNotStored(group, stage);
    } else if (stage.reduces_columns() || stage.reduces_matrix()) {
      refusal = WhyNotReduced(group, census, stage);
    } else if (stage.keeps.Has(Axis::kN) && stage.folds.Has(Axis::kDepth)) {
      refusal = WhyNoHeadStart(group, census);
    } else if (stage.keeps.Has(Axis::kN) && is_chain) {
      refusal = WhyNotChained(group, census, stage);
    }
    if (refusal)
      return Refusal{refusal->rule,
                     absl::StrCat("'", graph[stage.node].name, "' ", refusal->reason)};
  }
  return std::nullopt;
}

std::optional<TermId> PickedColumn(const Group& group, const Stage& stage) {
  const std::vector<Term>& terms = group.terms;
  const Term& select = terms[stage.value];
  if (stage.combiner != Combiner::kMax || !stage.reduces_columns() || select.kind != Term::kMap ||
      select.map.op != ScalarOp::kSelect)
    return std::nullopt;
  const Term& test = terms[select.operands[0]];
  const Term& others = terms[select.operands[2]];
  if (test.kind != Term::kMap || test.map.op != ScalarOp::kEqual ||
      others.kind != Term::kConstant || others.constant != Scalar::Lowest(others.dtype))
    return std::nullopt;
  for (int side : {0, 1}) {
    const Term& column = terms[test.operands[side]];
    const TermId picked = test.operands[1 - side];
    if (column.kind == Term::kPosition && column.position == group.dot->n_index() &&
        !terms[picked].axes.Has(Axis::kN) &&
        ReadsOnly(group, picked, [](const Stage& /*read*/) { return false; }))
      return picked;
  }
  return std::nullopt;
}

}  // namespace cinn_like
