#include "hlir/expr.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "hlir/expr_table.h"

namespace cinn_like {
namespace {

// A product is a chain that leans left, with its factors in a fixed order.
const Atom* MultiplyAtoms(const Atom* a, const Atom* b) {
  auto factors = FactorsOf(a);
  for (const Atom* factor : FactorsOf(b)) factors.push_back(factor);
  std::sort(factors.begin(), factors.end(),
            [](const Atom* x, const Atom* y) { return x->fingerprint < y->fingerprint; });
  const Atom* product = factors[0];
  for (const Atom* factor : absl::MakeSpan(factors).subspan(1)) {
    Atom atom{.kind = Atom::kProduct, .a = Expr::Of(product), .b = Expr::Of(factor)};
    atom.range = MultiplyRanges(product->range, factor->range);
    if (atom.range.min == atom.range.max) atom.range = {};  // Both ends overflowed.
    if (__builtin_mul_overflow(product->divisor, factor->divisor, &atom.divisor)) atom.divisor = 1;
    product = ExprTable::MakeAtom(std::move(atom)).atom();
  }
  return product;
}

Expr AtomUpperBound(const Atom* atom) {
  const bool is_index = atom->kind == Atom::kSymbol && atom->b != 0;
  if (is_index || atom->kind == Atom::kMod) return atom->b - 1;
  if (atom->kind == Atom::kDiv) {
    if (const Expr most = UpperBound(atom->a); most != atom->a) return most / atom->b;
  }
  if (atom->kind == Atom::kProduct && atom->a.range().min >= 0 && atom->b.range().min >= 0) {
    return UpperBound(atom->a) * UpperBound(atom->b);
  }
  return Expr::Of(atom);
}

// Binary, so that it can be remembered: an index refers many times to the one that it came from.
Expr AddUpperBound(Expr variable, Expr constant) {
  Expr bound = constant;
  for (const auto& [coefficient, atom] : variable.addends()) {
    bound = bound + coefficient * (coefficient > 0 ? AtomUpperBound(atom) : Expr::Of(atom));
  }
  return bound;
}

// d*(x/d) = x, where d divides x because of a symbol's divisor.
Expr UndoExactDivisions(Expr sum) {
  for (const Addend& addend : sum.addends()) {
    for (const Atom* factor : FactorsOf(addend.atom)) {
      if (factor->kind != Atom::kDiv || !factor->b.is_constant()) continue;
      const int64_t d = factor->b.value();
      if (addend.coefficient % d != 0 || factor->a.divisor() % d != 0) continue;
      const Expr others = ExprTable::MakeSum({{-addend.coefficient, addend.atom}}, 0) + sum;
      return UndoExactDivisions(others) + *DivideAddends(addend, {d, factor}) * factor->a;
    }
  }
  return sum;
}

Expr AddVariables(Expr a, Expr b) {
  Addends addends(a.addends().begin(), a.addends().end());
  addends.insert(addends.end(), b.addends().begin(), b.addends().end());
  return UndoExactDivisions(RecombineDigits(ExprTable::MakeSum(std::move(addends), 0)));
}

size_t MostFactors(Expr sum) {
  size_t most = 0;
  for (const Addend& addend : sum.addends()) most = std::max(most, FactorsOf(addend.atom).size());
  return most;
}

Expr MultiplyOut(Expr a, Expr b) {
  if (!a.valid() || !b.valid() || a.addends().size() * b.addends().size() > kMostAddends ||
      MostFactors(a) + MostFactors(b) > kMostFactors) {
    return Expr::Invalid();
  }
  bool overflow = false;
  const auto times = [&](int64_t x, int64_t y) {
    overflow |= __builtin_mul_overflow(x, y, &x);
    return x;
  };
  const int64_t constant = times(a.constant_part(), b.constant_part());
  Addends addends;
  for (const Addend& x : a.addends()) {
    addends.push_back({times(x.coefficient, b.constant_part()), x.atom});
    for (const Addend& y : b.addends()) {
      addends.push_back({times(x.coefficient, y.coefficient), MultiplyAtoms(x.atom, y.atom)});
    }
  }
  for (const Addend& y : b.addends())
    addends.push_back({times(y.coefficient, a.constant_part()), y.atom});
  if (overflow) return Expr::Invalid();
  return UndoExactDivisions(ExprTable::MakeSum(std::move(addends), constant));
}

Expr Extremum(Atom::Kind kind, Expr a, Expr b) {
  if (!a.valid() || !b.valid()) return Expr::Invalid();
  const bool least = kind == Atom::kMin;
  if (a.is_constant() && b.is_constant()) return (a.value() < b.value()) == least ? a : b;
  if (a.range().max <= b.range().min || ProvablyAtMost(a, b)) return least ? a : b;
  if (b.range().max <= a.range().min || ProvablyAtMost(b, a)) return least ? b : a;
  if (a.fingerprint() > b.fingerprint()) std::swap(a, b);
  const auto pick = [&](int64_t x, int64_t y) { return least ? std::min(x, y) : std::max(x, y); };
  return ExprTable::MakeAtom(
      {.kind = kind,
       .a = a,
       .b = b,
       .range = {pick(a.range().min, b.range().min), pick(a.range().max, b.range().max)}});
}

std::string Operand(Expr expr) {
  const bool bare = expr.is_constant() || (expr.atom() && expr.atom()->kind == Atom::kSymbol);
  return bare ? expr.ToString() : absl::StrCat("(", expr.ToString(), ")");
}

std::string AtomToString(const Atom& atom) {
  switch (atom.kind) {
    case Atom::kSymbol:
      return atom.name;
    case Atom::kProduct:
      return absl::StrCat(Operand(atom.a), "*", Operand(atom.b));
    case Atom::kDiv:
    case Atom::kMod:
      return absl::StrCat(Operand(atom.a), atom.kind == Atom::kDiv ? "/" : "%", Operand(atom.b));
    case Atom::kMin:
    case Atom::kMax:
      return absl::StrCat(atom.kind == Atom::kMin ? "min(" : "max(", atom.a.ToString(), ", ",
                          atom.b.ToString(), ")");
    case Atom::kXor:
      return absl::StrCat("xor(", atom.a.ToString(), ", ", atom.b.ToString(), ")");
    default:
      return "<overflow>";
  }
}

}  // namespace

Expr Expr::Symbol(std::string name, Range range, int64_t divisor, int64_t hint) {
  if (range.min > range.max || divisor < 1) return Invalid();
  return ExprTable::MakeAtom({.kind = Atom::kSymbol,
                              .name = std::move(name),
                              .range = range,
                              .divisor = divisor,
                              .hint = std::clamp(hint, range.min, range.max)});
}

Expr Expr::Index(absl::string_view name, Expr extent) {
  if (!extent.valid()) return extent;
  // The planner asks for the same few over and over.
  thread_local std::array<Expr, 64> recent;
  Expr& known = recent[absl::HashOf(name, extent) % recent.size()];
  if (const Atom* atom = known.atom(); atom != nullptr && atom->b == extent && atom->name == name)
    return known;
  // An index of what may be empty stays a symbol, so that what depends on it is masked.
  const int64_t last =
      std::max<int64_t>(AddRanges(extent.range(), {-1, -1}).max, extent.is_constant() ? 0 : 1);
  return known = ExprTable::MakeAtom(
             {.kind = Atom::kSymbol, .b = extent, .name = std::string(name), .range = {0, last}});
}

Expr Expr::Invalid() {
  static const Expr kInvalid = ExprTable::MakeAtom({});
  return kInvalid;
}

Expr Expr::Of(const Atom* atom) { return ExprTable::MakeSum({{1, atom}}, 0); }

bool Expr::valid() const { return is_constant() || sum_->addends[0].atom->kind != Atom::kInvalid; }

int64_t Expr::value() const {
  CHECK(is_constant()) << ToString();
  return constant_;
}

absl::Span<const Addend> Expr::addends() const {
  return is_constant() ? absl::Span<const Addend>() : absl::MakeConstSpan(sum_->addends);
}

const Atom* Expr::atom() const {
  const auto all = addends();
  return constant_ == 0 && all.size() == 1 && all[0].coefficient == 1 ? all[0].atom : nullptr;
}

Range Expr::range() const {
  const Range constant{constant_, constant_};
  return is_constant() ? constant : AddRanges(sum_->range, constant);
}

int64_t Expr::divisor() const {
  if (constant_ == Range().min) return 1;
  return std::gcd(is_constant() ? 0 : sum_->divisor, constant_);
}

bool Expr::DependsOn(Expr symbol) const {
  const Atom* wanted = symbol.atom();
  return std::any_of(addends().begin(), addends().end(), [&](const Addend& addend) {
    const auto& symbols = addend.atom->symbols;
    return addend.atom == wanted ||
           std::find(symbols.begin(), symbols.end(), wanted) != symbols.end();
  });
}

int64_t Expr::hint() const {
  return is_constant() ? constant_
                       : AddRanges({sum_->hint, sum_->hint}, {constant_, constant_}).max;
}

std::string Expr::ToString() const {
  std::vector<std::pair<int64_t, std::string>> parts;
  for (const auto& [coefficient, atom] : addends()) {
    const bool divides = atom->kind == Atom::kDiv || atom->kind == Atom::kMod;
    const std::string text = AtomToString(*atom);
    parts.emplace_back(-coefficient,
                       divides && coefficient != 1 ? absl::StrCat("(", text, ")") : text);
  }
  std::sort(parts.begin(), parts.end());
  std::string out;
  for (const auto& [negated, text] : parts) {
    if (!out.empty()) out += negated > 0 ? " - " : " + ";
    if (out.empty() && negated > 0) out += '-';
    if (std::abs(negated) != 1) absl::StrAppend(&out, std::abs(negated), "*");
    out += text;
  }
  if (out.empty()) return absl::StrCat(constant_);
  if (constant_ > 0) absl::StrAppend(&out, " + ", constant_);
  if (constant_ < 0) absl::StrAppend(&out, " - ", -static_cast<uint64_t>(constant_));
  return out;
}

Expr operator+(Expr a, Expr b) {
  int64_t constant = 0;
  if (!a.valid() || !b.valid() || __builtin_add_overflow(a.constant_, b.constant_, &constant)) {
    return Expr::Invalid();
  }
  if (a.is_constant() || b.is_constant()) return {constant, a.is_constant() ? b.sum_ : a.sum_};
  return Remembered<AddVariables>(a.variable_part(), b.variable_part()) + constant;
}

Expr operator*(Expr a, Expr b) {
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (!a.is_constant() || !b.is_constant()) return Remembered<MultiplyOut>(a, b);
  int64_t product = 0;
  return __builtin_mul_overflow(a.constant_, b.constant_, &product) ? Expr::Invalid() : product;
}

Expr Min(Expr a, Expr b) { return Extremum(Atom::kMin, a, b); }
Expr Max(Expr a, Expr b) { return Extremum(Atom::kMax, a, b); }

Expr Xor(Expr a, Expr b) {
  const int64_t most = std::max(a.range().max, b.range().max);
  if (!a.valid() || !b.valid() || a.range().min < 0 || b.range().min < 0 || most >> 62 != 0)
    return Expr::Invalid();
  if (a.is_constant() && b.is_constant()) return a.value() ^ b.value();
  if (a == 0 || b == 0) return a + b;
  if (a.fingerprint() > b.fingerprint()) std::swap(a, b);
  const auto ones = static_cast<int64_t>(std::bit_ceil<uint64_t>(most + 1)) - 1;
  return ExprTable::MakeAtom({.kind = Atom::kXor, .a = a, .b = b, .range = {0, ones}});
}

Expr Product(absl::Span<const Expr> factors) {
  Expr product = 1;
  for (Expr factor : factors) product = product * factor;
  return product;
}

Expr Rebuild(Atom::Kind kind, Expr a, Expr b) {
  switch (kind) {
    case Atom::kProduct:
      return a * b;
    case Atom::kDiv:
      return a / b;
    case Atom::kMod:
      return a % b;
    case Atom::kMin:
    case Atom::kMax:
      return Extremum(kind, a, b);
    case Atom::kXor:
      return Xor(a, b);
    default:
      return Expr::Invalid();
  }
}

Expr UpperBound(Expr expr) {
  if (expr.is_constant()) return expr;
  return Remembered<AddUpperBound>(expr.variable_part(), expr.constant_part());
}

bool ProvablyLess(Expr a, Expr b) {
  if (a.range().max < b.range().min) return true;
  if (a.is_constant() && b.is_constant()) return false;
  const Expr difference = a - b;
  if (difference.range().max < 0) return true;
  const Expr most = UpperBound(difference);
  return most.range().max < 0 || IsProvablyNegativeSize(IsSize(difference) ? difference : most);
}

Substitution::Substitution(std::initializer_list<std::pair<Expr, Expr>> replacements) {
  for (const auto& [symbol, replacement] : replacements) Replace(symbol, replacement);
}

Expr Substitution::operator()(Expr expr) {
  Expr result = expr.constant_part();
  for (const auto& [coefficient, atom] : expr.addends())
    result = result + Apply(atom) * coefficient;
  return result;
}

Expr Substitution::Apply(const Atom* atom) {
  if (auto found = done_.find(atom); found != done_.end()) return found->second;
  if (atom->kind == Atom::kSymbol) return Expr::Of(atom);
  const Expr a = (*this)(atom->a);
  const Expr b = (*this)(atom->b);
  const Expr result = a == atom->a && b == atom->b ? Expr::Of(atom) : Rebuild(atom->kind, a, b);
  return done_[atom] = result;
}

}  // namespace cinn_like
