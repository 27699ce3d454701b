#include <limits>
#include <optional>

#include "passes/analysis/dot_traits.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// No spelling of a mask takes more steps, and the bound keeps shared terms from being walked often.
constexpr int kMostVisits = 128;

class BoundFinder {
 public:
  explicit BoundFinder(const Group& group) : terms_(group.terms), shape_(*group.dot) {}

  // Adds the bounds beyond which this term is -inf.
  void Hidden(TermId id) {
    const Term& term = terms_[id];
    if (term.kind != Term::kMap || !IsFloat(term.dtype) || ++visits_ > kMostVisits) return;
    const auto& x = term.operands;
    const ScalarOp op = term.map.op;
    if (op == kSelect) {
      for (int side : {1, 2}) {
        if (ConstantOf(x[side]) != -std::numeric_limits<double>::infinity()) continue;
        Forces(x[0], side == 1);
        Hidden(x[3 - side]);
      }
    }
    if (op == kCopy || op == kCast || op == kAdd || op == kSub) Hidden(x[0]);
    if (op == kAdd || op == kFma) Hidden(x.back());
    if ((op == kMul || op == kFma || op == kDiv) && ConstantOf(x[1]) > 0) Hidden(x[0]);
    if ((op == kMul || op == kFma) && ConstantOf(x[0]) > 0) Hidden(x[1]);
  }

  // Likewise, where it is 0. A product with 0 counts as that, whatever the other factor is.
  void Vanishes(TermId id) {
    const Term& term = terms_[id];
    if (term.kind != Term::kMap || !IsFloat(term.dtype) || ++visits_ > kMostVisits) return;
    const auto& x = term.operands;
    const ScalarOp op = term.map.op;
    for (int side = 1; op == kSelect && side < 3; ++side) {
      if (ConstantOf(x[side]) != 0) continue;
      Forces(x[0], side == 1);
      Vanishes(x[3 - side]);
    }
    if (op == kExp) Hidden(x[0]);
    if (op == kCopy || op == kCast || op == kNeg || op == kMul) Vanishes(x[0]);
    if (op == kMul && x[0] != x[1]) Vanishes(x[1]);
  }

  std::vector<KeyBound> bounds;
  std::optional<TermId> last_key;

 private:
  // Adds the bounds beyond which this bool term has `value`.
  void Forces(TermId id, bool value) {
    const Term& term = terms_[id];
    if (term.kind != Term::kMap || ++visits_ > kMostVisits) return;
    const ScalarOp op = term.map.op;
    if (op == kCopy || op == kNot) Forces(term.operands[0], value != (op == kNot));
    if (op == (value ? kOr : kAnd)) {
      for (TermId operand : term.operands) Forces(operand, value);
    }
    if (op != kLess && op != kLessEqual) return;
    const std::optional<Expr> a = IndexIn(term.operands[0]);
    const std::optional<Expr> b = IndexIn(term.operands[1]);
    // Whether or not the comparison is strict, it hides the keys above what is given.
    const TermId given = term.operands[value ? 0 : 1];
    const AxisSet axes = terms_[given].axes;
    if ((value ? b : a) == shape_.k_index() && !(value ? a : b) && shape_.k_index() != 0 &&
        terms_[given].dtype == kI64 && (axes == AxisSet() || axes == AxisSet{Axis::kBatch}))
      last_key = given;
    if (!a || !b) return;
    const Expr holds_by = *b - *a - (op == kLess ? 1 : 0);
    // The key is seen where this is not negative.
    const Expr margin = value ? -holds_by - 1 : holds_by;
    for (bool above : {true, false}) {
      const Expr last_seen = (above ? margin : -margin) + shape_.k_index();
      const Expr rest = last_seen - shape_.m_index();
      if (!rest.valid() || shape_.k_index() == 0 || DependsOnAnIndex(rest)) continue;
      bounds.push_back({last_seen, above, id, !value});
    }
  }

  // An integer term as an expression, if no step of it can wrap.
  std::optional<Expr> IndexIn(TermId id) {
    const Term& term = terms_[id];
    if ((term.dtype != kI64 && term.dtype != kI32) || ++visits_ > kMostVisits) return std::nullopt;
    std::optional<Expr> index;
    if (term.kind == Term::kPosition) index = term.position;
    if (term.kind == Term::kConstant) index = term.constant.ToInt();
    if (term.kind == Term::kMap) {
      const ScalarOp op = term.map.op;
      const std::optional<Expr> a = IndexIn(term.operands[0]);
      const std::optional<Expr> b =
          op == kAdd || op == kSub ? IndexIn(term.operands[1]) : std::nullopt;
      if (op == kCopy || op == kCast) index = a;
      if (a && b) index = op == kAdd ? *a + *b : *a - *b;
    }
    const int64_t most = Scalar::Highest(term.dtype).ToInt() / 2;
    const bool small =
        index && index->valid() && index->range().min > -most && index->range().max < most;
    return small ? index : std::nullopt;
  }

  bool DependsOnAnIndex(Expr expr) const {
    return expr.DependsOn(shape_.batch_index()) || expr.DependsOn(shape_.m_index()) ||
           expr.DependsOn(shape_.k_index());
  }

  // NaN if it is no constant.
  double ConstantOf(TermId id) const {
    return terms_[id].kind == Term::kConstant ? terms_[id].constant.ToDouble()
                                              : std::numeric_limits<double>::quiet_NaN();
  }

  const std::vector<Term>& terms_;
  const DotShape& shape_;
  int visits_ = 0;
};

}  // namespace

std::vector<KeyBound> BoundsOfWeight(const Group& group, TermId weight) {
  BoundFinder finder(group);
  finder.Vanishes(weight);
  return std::move(finder.bounds);
}

std::vector<KeyBound> BoundsOfScore(const Group& group, TermId score) {
  BoundFinder finder(group);
  finder.Hidden(score);
  return std::move(finder.bounds);
}

std::optional<TermId> LastKeyOfScore(const Group& group, TermId score) {
  BoundFinder finder(group);
  finder.Hidden(score);
  return finder.last_key;
}

}  // namespace cinn_like
