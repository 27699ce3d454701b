// The forms that indices take, with every small coefficient and with huge ones, held against plain
// arithmetic at every value of their symbols.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "hlir/expr.h"

namespace cinn_like {
namespace {

__extension__ using Wide = __int128;

// An integer with the operators of an Expr, and room for the product of two int64.
struct Plain {
  Plain(Wide value) : value(value) {}  // NOLINT(google-explicit-constructor)
  friend Plain operator+(Plain a, Plain b) { return a.value + b.value; }
  friend Plain operator*(Plain a, Plain b) { return a.value * b.value; }
  friend Plain operator%(Plain a, Plain b) { return (a.value % b.value + b.value) % b.value; }
  friend Plain operator/(Plain a, Plain b) { return (a.value - (a % b).value) / b.value; }
  friend Plain Min(Plain a, Plain b) { return std::min(a.value, b.value); }
  friend Plain Max(Plain a, Plain b) { return std::max(a.value, b.value); }
  friend Plain Xor(Plain a, Plain b) { return a.value ^ b.value; }

  Wide value;
};

// Reads the stored form, and so uses none of the rules.
Plain ValueAt(Expr expr, Plain x, Plain y) {
  Plain sum = expr.constant_part();
  for (const auto& [coefficient, atom] : expr.addends()) {
    const Plain a = ValueAt(atom->a, x, y), b = ValueAt(atom->b, x, y);
    const Atom::Kind kind = atom->kind;
    sum = sum + Plain(coefficient) * (kind == Atom::kSymbol    ? (atom->name == "x" ? x : y)
                                      : kind == Atom::kProduct ? a * b
                                      : kind == Atom::kDiv     ? a / b
                                      : kind == Atom::kMod     ? a % b
                                      : kind == Atom::kMin     ? Min(a, b)
                                      : kind == Atom::kMax     ? Max(a, b)
                                                               : Xor(a, b));
  }
  return sum;
}

using Numbers = std::vector<int64_t>;

// `form` takes x, y and one number from each list, as Exprs or as Plains. Returns how many of the
// Exprs were valid.
int ExpectEverywhere(Range xs, Range ys, const std::vector<Numbers>& lists, auto form) {
  int valid = 0;
  Numbers chosen;
  const std::function<void()> choose = [&] {
    if (chosen.size() < lists.size()) {
      for (int64_t number : lists[chosen.size()]) {
        chosen.push_back(number);
        if (!::testing::Test::HasFailure()) choose();
        chosen.pop_back();
      }
      return;
    }
    const Expr expr = form(Expr::Symbol("x", xs), Expr::Symbol("y", ys),
                           std::vector<Expr>(chosen.begin(), chosen.end()));
    if (!expr.valid()) return;
    ++valid;
    const std::vector<Plain> numbers(chosen.begin(), chosen.end());
    const Range range = expr.range();
    const int64_t divisor = expr.divisor();
    for (Wide x = xs.min; x <= xs.max; ++x) {
      for (Wide y = ys.min; y <= ys.max; ++y) {
        const Wide right = form(Plain(x), Plain(y), numbers).value;
        if (ValueAt(expr, x, y).value == right &&
            (range.min == Range().min || right >= range.min) &&
            (range.max == Range().max || right <= range.max) &&
            (divisor == 0 ? right : right % divisor) == 0)
          continue;
        FAIL() << ::testing::PrintToString(chosen) << " gave " << expr.ToString()
               << ", whose value, range or divisor is wrong at x = " << static_cast<int64_t>(x)
               << ", y = " << static_cast<int64_t>(y);
      }
    }
  };
  choose();
  return valid;
}

constexpr auto kDigits = [](auto x, auto y, const auto& n) {
  return (n[0] * x + n[1] * y + n[2]) / n[3] % n[4];
};
constexpr auto kDigitsTheOtherWay = [](auto x, auto y, const auto& n) {
  return (n[0] * x + n[1] * y + n[2]) % n[3] / n[4];
};

TEST(ExprExhaustive, DigitsOfAnAffineIndex) {
  const Numbers radices = {1, 2, 3, 4, 6, 12};
  const std::vector<Numbers> lists = {
      {-3, 1, 2, 4, 6}, {-1, 1, 2}, {-5, 0, 1, 4}, radices, radices};
  EXPECT_EQ(ExpectEverywhere({0, 8}, {0, 2}, lists, kDigits), 2160);
  EXPECT_EQ(ExpectEverywhere({-4, 4}, {0, 2}, lists, kDigitsTheOtherWay), 2160);
}

TEST(ExprExhaustive, DigitsPutTogetherAgain) {
  const Numbers small = {1, 2, 3, 4, 6};
  const auto form = [](auto x, auto y, const auto& n) {
    return (x + y) / n[0] % n[1] * n[2] + (x + y) % n[3] + x / n[4] * n[4];
  };
  EXPECT_EQ(ExpectEverywhere({0, 23}, {0, 1}, {small, small, small, small, {1, 6}}, form), 1250);
}

TEST(ExprExhaustive, ClampsAndSwizzles) {
  const Numbers small = {1, 2, 3, 4, 8};
  const auto clamp = [](auto x, auto y, const auto& n) {
    return Min(Max(x * n[0] + n[1], y), x + n[2]) / n[3];
  };
  EXPECT_EQ(ExpectEverywhere({-3, 5}, {0, 3}, {{-2, 0, 1, 2}, {-4, 0, 3}, small, small}, clamp),
            300);
  const auto swizzle = [](auto x, auto y, const auto& n) {
    return (Xor(x * n[0] + n[1], y % n[2]) * 2 + 1) / n[3] % n[2];
  };
  EXPECT_EQ(ExpectEverywhere({0, 7}, {0, 7}, {small, {0, 1, 8}, small, small}, swizzle), 375);
}

TEST(ExprExhaustive, ADivisorThatIsOpen) {
  const Numbers small = {-2, 0, 1, 2, 3};
  const auto form = [](auto x, auto y, const auto& n) {
    return (x * y * n[0] + y * n[1] + x * n[2]) / (y * n[3]) + (x * n[0] + y * n[1]) % (y * n[3]);
  };
  EXPECT_EQ(ExpectEverywhere({-2, 7}, {1, 5}, {small, small, small, {1, 2, 3}}, form), 375);
}

TEST(ExprExhaustive, WhatWouldOverflowIsInvalidOrStillRight) {
  constexpr int64_t kWord = int64_t{1} << 32, kTop = int64_t{1} << 62;
  const Numbers huge = {1, -kWord, kWord + 1, kTop, -kTop, Range().max};
  const Numbers radices = {3, kWord, kTop, Range().max};
  const std::vector<Numbers> lists = {huge, huge, huge, radices, radices};
  EXPECT_GT(ExpectEverywhere({0, 3}, {-1, 1}, lists, kDigits), 2000);
  EXPECT_GT(ExpectEverywhere({kWord - 2, kWord}, {-1, 1}, lists, kDigitsTheOtherWay), 2000);
}

}  // namespace
}  // namespace cinn_like
