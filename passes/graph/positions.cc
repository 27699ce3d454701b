#include "passes/graph/positions.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "hlir/expr_bounds.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// These keep the passes linear.
constexpr int kMostVisits = 48;
constexpr int64_t kLargestTable = 1024;

// The formula of a constant that steps evenly along each axis.
std::optional<Expr> TableAt(const Tensor& table, const Shape& index) {
  if (table.size() == 0 || table.size() > (table.dtype() == kBool ? 1 : kLargestTable))
    return std::nullopt;
  const Expr first = table.Get(0).ToInt();
  Expr formula = first;
  int64_t stride = 1;
  for (size_t axis = index.size(); axis-- > 0; stride *= table.shape()[axis]) {
    if (table.shape()[axis] == 1) continue;
    const Expr step = table.Get(stride).ToInt() - first;
    for (int64_t i = stride; i < stride * table.shape()[axis]; ++i) {
      if (table.Get(i - stride).ToInt() + step != table.Get(i).ToInt()) return std::nullopt;
    }
    formula = formula + step * index[axis];
  }
  return formula;
}

std::optional<Expr> Decide(bool holds, bool fails) {
  return holds || fails ? std::optional<Expr>(holds ? 1 : 0) : std::nullopt;
}

std::optional<Expr> Apply(ScalarOp op, Expr a, Expr b) {
  if (Info(op).rule == TypeRule::kPredicate && !(CannotWrap(a) && CannotWrap(b)))
    return std::nullopt;
  const auto differ = [&] { return ProvablyLess(a, b) || ProvablyLess(b, a); };
  switch (op) {
    case kAdd:
      return a + b;
    case kSub:
      return a - b;
    case kMul:
      return a * b;
    case kEqual:
      return Decide(a == b, differ());
    case kNotEqual:
      return Decide(differ(), a == b);
    case kLess:
      return Decide(ProvablyLess(a, b), ProvablyAtMost(b, a));
    case kLessEqual:
      return Decide(ProvablyAtMost(a, b), ProvablyLess(b, a));
    default:
      return std::nullopt;
  }
}

class Solver {
 public:
  explicit Solver(const Rewriter& r) : r_(r) {}

  std::optional<Expr> At(const Node& node, const Shape& index) {
    if ((node.type.dtype != kI64 && node.type.dtype != kBool) || ++visits_ > kMostVisits)
      return std::nullopt;
    if (IsTooIntricate(index, kViewIndexBudget)) return std::nullopt;
    const std::optional<Expr> value = Unchecked(node, index);
    return value && value->valid() ? value : std::nullopt;
  }

  std::optional<Expr> Gathered(const Node& node, const Shape& index) {
    const Expr extent = r_[node.operands[0]].type.shape[node.As<op::Gather>()->indexed()];
    std::optional<Expr> at = At(r_[node.operands[1]], index);
    if (at && node.ChecksIndices() && ProvablyLess(*at, 0)) at = *at + extent;
    return at && ProvablyAtMost(0, *at) && ProvablyLess(*at, extent) ? at : std::nullopt;
  }

 private:
  std::optional<Expr> Unchecked(const Node& node, const Shape& index) {
    if (const auto* iota = node.As<op::Iota>()) return iota->start + index[0];
    if (const auto* constant = node.As<op::Constant>()) return TableAt(constant->value, index);
    if (node.operands.empty()) return std::nullopt;
    const Node& x = r_[node.operands[0]];
    if (IsView(node)) return At(x, OperandIndex(node, x.type.shape, index));
    if (node.Is<op::Concat>()) return Joined(node, index);
    if (const auto* scan = node.As<op::Scan>()) {
      const std::optional<Scalar> term = r_.SplatValue(node.operands[0]);
      if (!term || scan->combiner != Combiner::kSum || node.type.dtype == kBool)
        return std::nullopt;
      return (index[scan->axis] + 1) * term->ToInt();
    }
    if (const auto* gather = node.As<op::Gather>()) {
      const std::optional<Expr> chosen = Gathered(node, index);
      if (!chosen) return std::nullopt;
      Shape at;
      for (int axis : gather->follows)
        at.push_back(axis == op::Gather::kIndexed ? *chosen : index[axis]);
      return At(x, at);
    }
    if (!node.Is<op::Map>() || node.operands.size() != 2 || x.type.dtype != kI64)
      return std::nullopt;
    const std::optional<Expr> a = At(x, index);
    const std::optional<Expr> b = a ? At(r_[node.operands[1]], index) : std::nullopt;
    return b ? Apply(node.As<op::Map>()->op, *a, *b) : std::nullopt;
  }

  // A concat has a formula if each part goes on where the one before it ends.
  std::optional<Expr> Joined(const Node& node, const Shape& index) {
    const int axis = node.As<op::Concat>()->axis;
    if (node.operands.size() < 2) return std::nullopt;
    Expr offset = 0;
    // Any place in each part, by a symbol of that part's own, and the value there.
    std::vector<std::pair<Expr, Expr>> seen;
    Shape at = index;
    for (NodeId part : node.operands) {
      const Expr extent = r_[part].type.shape[axis];
      at[axis] = Expr::Index(absl::StrCat("part", visits_), extent);
      const std::optional<Expr> value = At(r_[part], at);
      if (!value) return std::nullopt;
      seen.emplace_back(offset + at[axis], *value);
      offset = offset + extent;
    }
    for (int64_t slope : {0, 1}) {
      const Expr start = seen[0].second - seen[0].first * slope;
      const auto continues = [&](const auto& part) {
        return start + part.first * slope == part.second;
      };
      if (std::ranges::all_of(seen, continues)) return start + index[axis] * slope;
    }
    return std::nullopt;
  }

  const Rewriter& r_;
  int visits_ = 0;
};

}  // namespace

std::optional<Expr> ElementAt(const Node& node, const Shape& index, const Rewriter& r) {
  return Solver(r).At(node, index);
}

std::optional<Expr> GatheredIndex(const Node& gather, const Shape& index, const Rewriter& r) {
  return Solver(r).Gathered(gather, index);
}

}  // namespace cinn_like
