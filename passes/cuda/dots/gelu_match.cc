#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <utility>

#include "passes/cuda/dots/dots.h"

namespace cinn_like::cuda {
namespace {

using enum ScalarOp;

// No spelling has more terms between its argument and its result.
constexpr int kMostTerms = 32;
constexpr double kConstantError = 0x1p-10;

// Coefficients by their powers of x and of the tanh. Empty for what is no such polynomial.
using Polynomial = std::map<std::pair<int, int>, double>;

Polynomial Sum(Polynomial a, const Polynomial& b) {
  if (a.empty() || b.empty()) return {};
  for (const auto& [powers, coefficient] : b) a[powers] += coefficient;
  return a;
}

Polynomial Times(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [p, x] : a) {
    for (const auto& [q, y] : b) product[{p.first + q.first, p.second + q.second}] += x * y;
  }
  const auto too_high = [](const auto& entry) {
    return entry.first.first + entry.first.second > 3;
  };
  return std::ranges::any_of(product, too_high) ? Polynomial() : product;
}

bool IsClose(const Polynomial& a, const Polynomial& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const auto& x, const auto& y) {
    return x.first == y.first && std::abs(x.second / y.second - 1) <= kConstantError;
  });
}

bool IsGeluOf(const Group& group, TermId root, TermId x) {
  const double scale = std::sqrt(2 / std::numbers::pi);
  const Polynomial inner = {{{1, 0}, scale}, {{3, 0}, scale * 0.044715}};
  std::map<TermId, Polynomial> known = {{x, {{{1, 0}, 1}}}};
  const auto of = [&](TermId id) {
    const Term& term = group.terms[id];
    return term.kind == Term::kConstant ? Polynomial{{{0, 0}, term.constant.ToDouble()}}
                                        : known[id];
  };
  for (TermId id = x + 1; id <= root; ++id) {
    const Term& term = group.terms[id];
    if (term.kind != Term::kMap) continue;
    const auto& in = term.operands;
    if (term.map == op::Map{kCast, kF32}) known[id] = of(in[0]);
    if (term.map.op == kAdd) known[id] = Sum(of(in[0]), of(in[1]));
    if (term.map.op == kMul) known[id] = Times(of(in[0]), of(in[1]));
    if (term.map.op == kFma) known[id] = Sum(Times(of(in[0]), of(in[1])), of(in[2]));
    if (term.map.op == kTanh && IsClose(of(in[0]), inner)) known[id] = {{{0, 1}, 1}};
    if (term.map.op == kSigmoid && IsClose(of(in[0]), Sum(inner, inner)))
      known[id] = {{{0, 0}, 0.5}, {{0, 1}, 0.5}};
  }
  return IsClose(known[root], {{{1, 0}, 0.5}, {{1, 1}, 0.5}});
}

}  // namespace

std::optional<TermId> ArgumentOfGeluTanh(const Group& group, TermId root) {
  const auto is_tanh = [](const Term& term) {
    return term.map.op == kTanh || term.map.op == kSigmoid;
  };
  if (std::ranges::none_of(group.terms, is_tanh)) return std::nullopt;
  for (TermId x = root - 1; x >= std::max(0, root - kMostTerms); --x) {
    if (IsGeluOf(group, root, x)) return x;
  }
  return std::nullopt;
}

}  // namespace cinn_like::cuda
