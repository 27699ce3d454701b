// Random expressions, held against plain arithmetic at sampled values of their symbols.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "hlir/expr.h"

namespace cinn_like {
namespace {

constexpr int kPoints = 24;
constexpr int kSeeds = 150;
constexpr int kSteps = 40;

int64_t FloorMod(int64_t a, int64_t b) { return (a % b + b) % b; }
int64_t FloorDiv(int64_t a, int64_t b) { return (a - FloorMod(a, b)) / b; }

// An Expr, and what it must come to at each point.
struct Term {
  Expr expr;
  std::array<int64_t, kPoints> values;
  std::string spelling;
};

class RandomTerms {
 public:
  explicit RandomTerms(int seed) : random_(seed) {
    const Term n = AddSymbol(Expr::Symbol("n", {1, 9}), [&](int) { return Pick(1, 9); });
    const Term m =
        AddSymbol(Expr::Symbol("m", {4, Range().max}, 4), [&](int) { return 4 * Pick(1, 5); });
    AddSymbol(Expr::Symbol("s", {-20, 13}), [&](int) { return Pick(-20, 13); });
    AddSymbol(Expr::Symbol("u", {}), [&](int) { return Pick(-100, 100); });
    AddSymbol(Expr::Symbol("e", {-30, -3}, 3), [&](int) { return 3 * Pick(-10, -1); });
    AddSymbol(Expr::Index("i", n.expr), [&](int p) { return Pick(0, n.values[p] - 1); });
    AddSymbol(Expr::Index("j", m.expr), [&](int p) { return Pick(0, m.values[p] - 1); });
    const Term sum = terms_.emplace_back(Combine('+', n, m));
    const Term product = terms_.emplace_back(Combine('*', Combine('*', n, m), Constant(2)));
    AddSymbol(Expr::Index("p", sum.expr * product.expr),
              [&](int p) { return Pick(0, sum.values[p] * product.values[p] - 1); });
    AddSymbol(Expr::Index("k", 4), [&](int) { return Pick(0, 3); });
    AddSymbol(Expr::Index("f", 360), [&](int) { return Pick(0, 359); });
    std::ranges::copy_if(terms_, std::back_inserter(symbols_),
                         [](const Term& term) { return term.expr.atom() != nullptr; });
    for (int step = 0; step < kSteps; ++step) Grow();
  }

  const std::vector<Term>& symbols() const { return symbols_; }
  const std::vector<Term>& terms() const { return terms_; }

  // Reads the stored form, and so uses none of the rules.
  int64_t ValueAt(Expr expr, int point) const {
    int64_t sum = expr.constant_part();
    for (const auto& [coefficient, atom] : expr.addends())
      sum += coefficient * ValueAt(*atom, point);
    return sum;
  }

 private:
  int64_t ValueAt(const Atom& atom, int point) const {
    for (const Term& symbol : symbols_) {
      if (symbol.expr.atom() == &atom) return symbol.values[point];
    }
    return Apply("?*/%<>"[atom.kind], ValueAt(atom.a, point), ValueAt(atom.b, point));
  }

  static int64_t Apply(char op, int64_t a, int64_t b) {
    if (op == '/' || op == '%') return op == '/' ? FloorDiv(a, b) : FloorMod(a, b);
    if (op == '<' || op == '>') return op == '<' ? std::min(a, b) : std::max(a, b);
    return op == '+' ? a + b : op == '-' ? a - b : a * b;
  }

  static Term Combine(char op, const Term& x, const Term& y) {
    const Expr a = x.expr;
    const Expr b = y.expr;
    Term term{.spelling = "(" + x.spelling + op + y.spelling + ")"};
    if (op == '/' || op == '%') {
      term.expr = op == '/' ? a / b : a % b;
    } else if (op == '<' || op == '>') {
      term.expr = op == '<' ? Min(a, b) : Max(a, b);
    } else {
      term.expr = op == '+' ? a + b : op == '-' ? a - b : a * b;
    }
    for (int p = 0; p < kPoints; ++p) term.values[p] = Apply(op, x.values[p], y.values[p]);
    return term;
  }

  static Term Constant(int64_t value) {
    Term term{.expr = value, .spelling = std::to_string(value)};
    term.values.fill(value);
    return term;
  }

  // Favours the ends, where bounds are wrong first.
  int64_t Pick(int64_t low, int64_t high) {
    const uint64_t choice = random_() % 6;
    return choice == 0 ? low : choice == 1 ? high : low + random_() % (high - low + 1);
  }

  template <typename Sample>
  Term AddSymbol(Expr symbol, Sample sample) {
    Term term{.expr = symbol, .spelling = symbol.ToString()};
    for (int p = 0; p < kPoints; ++p) term.values[p] = sample(p);
    return terms_.emplace_back(term);
  }

  Term Any() { return terms_[random_() % terms_.size()]; }

  Term Positive() {
    constexpr std::array kRadices = {1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12, 24};
    for (int tries = random_() % 3 == 0 ? 8 : 0; tries > 0; --tries) {
      Term term = Any();
      if (std::ranges::min(term.values) > 0) return term;
    }
    return Constant(kRadices[random_() % kRadices.size()]);
  }

  Term Next() {
    const Term x = Any();
    const Term radix = Positive();
    const Term high = Combine('/', x, radix);
    const Term low = Combine('%', x, radix);
    switch (random_() % 10) {
      case 0:
        return high;
      case 1:
        return low;
      case 2:
        return Combine('+', Combine('*', x, radix), Any());
      case 3:
        return Combine('+', Combine('*', high, radix), low);
      case 4: {
        const Term shifted = Combine('+', high, random_() % 2 == 0 ? Any() : Constant(0));
        return Combine('+', Combine('*', Combine('%', shifted, Positive()), radix), low);
      }
      case 5:
      case 6: {
        const Term constant = Constant(Pick(-8, 8));
        return Combine("+*<>"[random_() % 4], x, constant);
      }
      default: {
        const Term y = Any();
        return Combine("++--*<>"[random_() % 7], x, y);
      }
    }
  }

  void Grow() {
    Term term = Next();
    const bool small =
        std::ranges::all_of(term.values, [](int64_t v) { return std::abs(v) < 50000; });
    if (small && term.spelling.size() < 150) terms_.push_back(std::move(term));
  }

  std::mt19937_64 random_;
  std::vector<Term> symbols_;
  std::vector<Term> terms_;
};

const std::vector<RandomTerms>& Samples() {
  static const auto* const kSamples = [] {
    auto* samples = new std::vector<RandomTerms>;
    for (int seed = 0; seed < kSeeds; ++seed) samples->emplace_back(seed);
    return samples;
  }();
  return *kSamples;
}

std::string Show(const Term& term) { return term.spelling + " became " + term.expr.ToString(); }

TEST(ExprProperty, SimplifyingKeepsValues) {
  for (const RandomTerms& sample : Samples()) {
    for (const Term& term : sample.terms()) {
      ASSERT_TRUE(term.expr.valid()) << Show(term);
      for (int p = 0; p < kPoints; ++p) {
        ASSERT_EQ(sample.ValueAt(term.expr, p), term.values[p]) << Show(term);
      }
    }
  }
}

TEST(ExprProperty, RangesAndDivisorsHold) {
  for (const RandomTerms& sample : Samples()) {
    for (const Term& term : sample.terms()) {
      const int64_t divisor = term.expr.divisor();
      for (int64_t value : term.values) {
        ASSERT_LE(term.expr.range().min, value) << Show(term);
        ASSERT_GE(term.expr.range().max, value) << Show(term);
        ASSERT_EQ(divisor == 0 ? value : value % divisor, 0) << Show(term);
      }
    }
  }
}

TEST(ExprProperty, ProofsOfOrderHold) {
  int proofs = 0;
  for (const RandomTerms& sample : Samples()) {
    for (const Term& a : sample.terms()) {
      for (const Term& b : sample.terms()) {
        if (!ProvablyLess(a.expr, b.expr)) continue;
        ++proofs;
        for (int p = 0; p < kPoints; ++p) {
          ASSERT_LT(a.values[p], b.values[p]) << Show(a) << " and " << Show(b);
        }
      }
    }
  }
  EXPECT_GT(proofs, kSeeds * kSteps);
}

TEST(ExprProperty, SubstitutingSymbolsOneByOneKeepsValues) {
  for (const RandomTerms& sample : Samples()) {
    for (size_t p = 0; p < sample.symbols().size(); ++p) {
      for (const Term& term : sample.terms()) {
        Expr expr = term.expr;
        for (size_t i = 0; i < sample.symbols().size(); ++i) {
          const Term& symbol = sample.symbols()[(p + i) % sample.symbols().size()];
          expr = Substitution({{symbol.expr, symbol.values[p]}})(expr);
          ASSERT_FALSE(expr.DependsOn(symbol.expr)) << Show(term);
        }
        ASSERT_TRUE(expr == term.values[p]) << Show(term) << " and then " << expr.ToString();
      }
    }
  }
}

TEST(ExprProperty, SubstitutingAnExpressionKeepsValues) {
  const Expr unbounded = Expr::Symbol("u", {});
  for (const RandomTerms& sample : Samples()) {
    // Equal to `unbounded` at the first point alone, which is where the result is read.
    const Term& other = sample.terms().back();
    const Expr replacement = other.expr - other.values[0] + sample.ValueAt(unbounded, 0);
    Substitution substitute({{unbounded, replacement}});
    for (const Term& term : sample.terms()) {
      ASSERT_EQ(sample.ValueAt(substitute(term.expr), 0), term.values[0]) << Show(term);
    }
  }
}

}  // namespace
}  // namespace cinn_like
