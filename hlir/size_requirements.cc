#include "hlir/size_requirements.h"

#include <algorithm>
#include <numeric>

#include "hlir/expr_sizes.h"
#include "hlir/extent_limits.h"

namespace cinn_like {
namespace {

// Every later extent may be made from a broadcast's, and they must not grow with each layer.
constexpr int kMostJointOperations = 64;

bool ProvablyEqual(Expr a, Expr b) {
  return a == b || (ProvablyAtMost(a, b) && ProvablyAtMost(b, a));
}

bool MayBeEqual(Expr a, Expr b) {
  const Expr difference = a - b;
  if (difference.is_constant()) return difference == 0;
  return difference.valid() && !ProvablyLess(a, b) && !ProvablyLess(b, a) &&
         difference.constant_part() % difference.variable_part().divisor() == 0;
}

// It is 0 where the two are equal, and negative elsewhere.
Expr EqualitySlack(Expr a, Expr b) { return Min(a - b, b - a); }

// Takes each pair that `matches` out of the two lists.
template <typename Matches>
void CancelPairs(Shape& a, Shape& b, const Matches& matches) {
  std::erase_if(a, [&](Expr extent) {
    const auto twin = std::ranges::find_if(b, [&](Expr other) { return matches(extent, other); });
    if (twin == b.end()) return false;
    b.erase(twin);
    return true;
  });
}

}  // namespace

Expr SimplerExtent(Expr a, Expr b) { return CountOperations(b) < CountOperations(a) ? b : a; }

void SizeRequirements::Restart() {
  all_.clear();
  slacks_.clear();
  members_.clear();
}

std::vector<SizeRequirement> SizeRequirements::TakeFrom(size_t first) {
  std::vector<SizeRequirement> taken(all_.begin() + static_cast<int64_t>(first), all_.end());
  all_.resize(first);
  for (const SizeRequirement& requirement : taken) slacks_.erase(requirement.slack);
  return taken;
}

bool SizeRequirements::Record(Expr slack, std::optional<std::pair<Expr, Expr>> equal) {
  if (ProvablyAtMost(0, slack)) return true;
  if (!slack.valid() || ProvablyLess(slack, 0)) return false;
  if (slacks_.insert(slack).second) all_.push_back({{node_, slack}, equal});
  return true;
}

bool SizeRequirements::RequireEqual(Expr a, Expr b) {
  if (ProvablyEqual(a, b)) return true;
  if (!MayBeEqual(a, b)) return false;
  if (Covers(b, a)) std::swap(a, b);
  if (!Covers(a, b)) return Record(EqualitySlack(a, b), std::pair(a, b));
  settled_.emplace(a, b);
  return Record(EqualitySlack(a, b), std::nullopt);
}

bool SizeRequirements::RequireSameElements(Shape a, Shape b) {
  if (StaticShape(a) && StaticShape(b)) return Product(a) == Product(b);
  CancelPairs(a, b, ProvablyEqual);
  // A broadcast is no smaller than what went into it, unless it is empty. So where that is all that
  // one side has over the other, the products are equal only if each such pair is.
  for (const bool a_covers : {true, false}) {
    Shape joints = a_covers ? a : b;
    Shape parts = a_covers ? b : a;
    std::vector<std::pair<Expr, Expr>> pairs;
    CancelPairs(joints, parts, [&](Expr joint, Expr part) {
      const bool covers = Covers(joint, part);
      if (covers) pairs.emplace_back(joint, part);
      return covers;
    });
    if (pairs.empty() || Product(joints) != Product(parts)) continue;
    return std::ranges::all_of(pairs,
                               [&](const auto& x) { return RequireEqual(x.first, x.second); });
  }
  const Expr left = Product(a);
  const Expr right = Product(b);
  const int64_t common = std::max<int64_t>(std::gcd(left.divisor(), right.divisor()), 1);
  // A quotient would be no simpler where only a symbol's own divisor makes it exact.
  const auto divides = [&](Expr size) {
    return std::ranges::all_of(size.addends(),
                               [&](const Addend& x) { return x.coefficient % common == 0; });
  };
  return divides(left) && divides(right) ? RequireEqual(left / common, right / common)
                                         : RequireEqual(left, right);
}

bool SizeRequirements::MayStretch(Expr from, Expr to) const {
  const bool is_dimension = from.atom() != nullptr && from.atom()->kind == Atom::kSymbol;
  return (dimensions_stretch_ || !is_dimension) && to != 1 && MayBeEqual(from, 1) &&
         !ProvablyEqual(from, to);
}

bool SizeRequirements::RequireBroadcast(Expr from, Expr to) {
  if (from == 1) return true;
  if (!MayStretch(from, to)) return RequireEqual(from, to);
  return RequireNonNegative(Max(EqualitySlack(from, to), EqualitySlack(from, 1)));
}

std::optional<Expr> SizeRequirements::Broadcast(Expr a, Expr b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  const Expr joint = JointExtent(a, b);
  if (RequireBroadcast(a, joint) && RequireBroadcast(b, joint)) return joint;
  return std::nullopt;
}

Expr SizeRequirements::JointExtent(Expr a, Expr b) {
  const bool a_stretches = MayBeEqual(a, 1);
  const bool b_stretches = MayBeEqual(b, 1);
  if (ProvablyEqual(a, b) || (!a_stretches && !b_stretches)) return SimplerExtent(a, b);
  if (!a_stretches || !b_stretches) return a_stretches ? b : a;
  if (const std::optional<Expr> greater = GreaterUnlessEmpty(a, b)) return *greater;

  Shape members = MembersOf(a);
  for (Expr member : MembersOf(b)) {
    if (std::ranges::count(members, member) == 0) members.push_back(member);
  }
  std::ranges::sort(members, {}, &Expr::fingerprint);
  Expr most = members[0];
  Expr unless_empty = 1;
  for (Expr member : members) {
    most = Max(most, member);
    unless_empty = Min(unless_empty, member);
  }
  Expr joint = most * unless_empty;
  if (!joint.valid() || CountOperations(joint) > kMostJointOperations) return a;
  if (std::ranges::count(members, joint) == 0) members_.emplace(joint, std::move(members));
  for (size_t step = 0; step < settled_.size() && settled_.contains(joint); ++step)
    joint = settled_.at(joint);
  return joint;
}

// Taking the greater extent for the result refuses only sizes at which a tensor is empty.
std::optional<Expr> SizeRequirements::GreaterUnlessEmpty(Expr a, Expr b) {
  if (ProvablyAtMost(b, a)) return a;
  if (ProvablyAtMost(a, b)) return b;
  // The length of x[-n:] or of x[:n - 1] has another formula for an n of 0.
  for (const Atom* symbol : SymbolsOf(a)) {
    const Expr size = Expr::Of(symbol);
    if (symbol->range.min != 0 || !b.DependsOn(size)) continue;
    Substitution positive{
        {size, Expr::Symbol(symbol->name, {1, symbol->range.max}, symbol->divisor)}};
    const bool a_is_greater = ProvablyAtMost(positive(b), positive(a));
    if (!a_is_greater && !ProvablyAtMost(positive(a), positive(b))) continue;
    RequireNonNegative(size - 1);
    return a_is_greater ? a : b;
  }
  return std::nullopt;
}

Shape SizeRequirements::MembersOf(Expr extent) const {
  const auto found = members_.find(extent);
  return found == members_.end() ? Shape{extent} : found->second;
}

// Whether `joint` is a broadcast of all that has gone into `part`, and of more.
bool SizeRequirements::Covers(Expr joint, Expr part) const {
  const Shape all = MembersOf(joint);
  const Shape some = MembersOf(part);
  return some.size() < all.size() &&
         std::ranges::all_of(some, [&](Expr x) { return std::ranges::count(all, x) > 0; });
}

}  // namespace cinn_like
