#include <algorithm>
#include <limits>

#include "passes/analysis/dot_traits.h"

namespace cinn_like {
namespace {

// Each needs accumulators of its own.
constexpr int kMostDots = 3;
constexpr int kMostScores = 2;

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
  if (is(weight, kCast)) weight = operand(weight, 0);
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

std::optional<Refusal> WhyNotTiled(const Graph& graph, const Group& group) {
  const auto refuse = [&](const Stage& stage, absl::string_view rule, absl::string_view why) {
    return Refusal{rule, absl::StrCat("'", graph[stage.node].name, "' ", why)};
  };
  const auto is_product = [](const Stage& stage) {
    return stage.kind == Stage::kDot && stage.keeps.Has(Axis::kN);
  };
  const auto products = std::ranges::count_if(group.stages, is_product);
  const auto scores = std::ranges::count(group.stages, Stage::kDot, &Stage::kind) - products;
  const auto reductions = std::ranges::count(group.stages, Stage::kReduce, &Stage::kind);
  if (scores > kMostScores || products > (reductions > 0 ? 1
                                          : scores > 0   ? kMostScores
                                                         : kMostDots)) {
    return Refusal{"limit", absl::StrCat("one kernel has no registers for these ",
                                         scores + products, " matmuls or convolutions")};
  }
  if (reductions + scores == 0) return std::nullopt;
  const auto nothing = [](const Stage& /*read*/) { return false; };
  for (const Stage& stage : group.stages) {
    if (is_product(stage) &&
        std::max(group.dot->depth.range().max, group.dot->n.range().max) > kWidestHead) {
      return refuse(stage, "limit",
                    absl::StrCat("multiplies whole rows of an earlier result. One kernel holds "
                                 "those only if the earlier sums have at most ",
                                 kWidestHead, " terms, and its own result as many columns"));
    }
    if (is_product(stage) && reductions > 0 &&
        (reductions > 1 || !MatchSoftmax(group, stage.value))) {
      return refuse(stage, "rows",
                    "runs in tiles, which can take no reduction with them but a softmax of its "
                    "first operand");
    }
    if (is_product(stage) &&
        (ReadsOnly(group, stage.value, nothing) || !IsFloat(group.terms[stage.right].dtype))) {
      return refuse(stage, "rows",
                    "would share a kernel with a chain of matmuls, and is no product of floats at "
                    "the end of that chain");
    }
    if (stage.kind != Stage::kStore) continue;
    // Without columns there would be no tiles to store a row's statistics.
    const auto is_at_hand = [&](const Stage& read) { return read.keeps == stage.keeps; };
    if (!ReadsOnly(group, stage.value, is_at_hand) ||
        (!stage.keeps.Has(Axis::kN) && group.dot->n.range().min < 1)) {
      return refuse(stage, "rows",
                    "needs values from within a chain of matmuls that the kernel does not hold at "
                    "that point");
    }
  }
  return std::nullopt;
}

}  // namespace cinn_like
