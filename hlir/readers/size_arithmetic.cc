#include "hlir/readers/size_arithmetic.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace cinn_like {
namespace {

constexpr int kSignificandBits = std::numeric_limits<float>::digits;
// With a denominator up to this, a product that is not whole is too far from the next whole number
// to round to it, as long as it is below 80,000.
constexpr int64_t kSimplestDenominators = 100;

bool DividesNegatedSize(const Addend& addend) {
  return addend.atom->kind == Atom::kDiv &&
         std::ranges::all_of(addend.atom->a.addends(),
                             [](const Addend& inner) { return inner.coefficient < 0; });
}

}  // namespace

Expr SizeQuotient(Expr a, Expr b) {
  const Expr quotient = a / b;
  if (!b.is_constant() || std::ranges::none_of(quotient.addends(), DividesNegatedSize))
    return quotient;
  return -CeilDiv(-a, b);
}

Expr SizeRemainder(Expr a, Expr b) {
  const Expr remainder = a % b;
  return b.is_constant() && !remainder.is_constant() ? a - b * SizeQuotient(a, b) : remainder;
}

Expr WithHalvesJoined(Expr size) {
  if (size.divisor() % 2 != 0) return size;
  for (const auto& [coefficient, atom] : size.addends()) {
    if (atom->kind != Atom::kDiv || !atom->b.is_constant() || atom->b.value() % 2 != 0) continue;
    // x/(2*k) + (x + k)/(2*k) = x/k
    const Expr k = atom->b / 2;
    const Expr same = size + coefficient * (atom->a / k - (atom->a + k) / atom->b - Expr::Of(atom));
    if (same.valid() && same.addends().size() < size.addends().size()) return same;
  }
  return size;
}

Expr ScaledSize(Expr size, float scale) {
  for (int64_t denominator = 1; denominator <= kSimplestDenominators; ++denominator) {
    const double multiple = double{scale} * static_cast<double>(denominator);
    const double whole = std::round(multiple);
    // A scale that is this little below its fraction still gives each whole product by rounding.
    if (multiple >= whole * (1 - 0x1p-25) && multiple <= whole * (1 + 0x1p-24))
      return size * static_cast<int64_t>(whole) / denominator;
  }
  int exponent = 0;
  const auto significand =
      static_cast<int64_t>(std::ldexp(std::frexp(scale, &exponent), kSignificandBits));
  const int shift = kSignificandBits - exponent;
  if (shift > 62) return 0;
  // Rounding adds half a unit in the product's last place, which doubles with each of its bits.
  Expr half_unit = 0;
  for (int bit = 0; bit < std::min(shift - 1, kSignificandBits); ++bit) {
    const Expr threshold = CeilDiv(int64_t{1} << (kSignificandBits + bit), significand);
    const Expr reached = Min(Max(size - threshold + 1, 0), 1);
    half_unit = half_unit + reached * (int64_t{1} << std::max(bit - 1, 0));
  }
  return (size * significand + half_unit) / (int64_t{1} << shift);
}

}  // namespace cinn_like
