#include "hlir/readers/onnx/size_arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "hlir/size_requirements.h"

namespace cinn_like {
namespace {

constexpr int kSignificandBits = std::numeric_limits<float>::digits;
// Up to here, a float32 has a bit for the fraction.
constexpr int64_t kMostWithFraction = (int64_t{1} << (kSignificandBits - 1)) - 1;
constexpr int64_t kSimplestDenominators = 100;
// A fraction with a numerator up to this stands for its scale at sizes up to half a million.
constexpr int64_t kSimplestNumerators = 16;

bool DividesNegatedSize(const Addend& addend) {
  return addend.atom->kind == Atom::kDiv &&
         std::ranges::all_of(addend.atom->a.addends(),
                             [](const Addend& inner) { return inner.coefficient < 0; });
}

// A formula for a scaled size, and the greatest size for which it is proved.
struct Scaling {
  Expr result;
  int64_t most_size;
};

std::optional<Scaling> ScaledByFraction(Expr size, float scale, int64_t most_numerator) {
  for (int64_t denominator = 1; denominator <= kSimplestDenominators; ++denominator) {
    const double multiple = double{scale} * static_cast<double>(denominator);
    const double whole = std::round(multiple);
    // A scale that is this little below its fraction still gives each whole product by rounding.
    if (multiple < whole * (1 - 0x1p-25) || multiple > whole * (1 + 0x1p-24)) continue;
    const auto numerator = static_cast<int64_t>(whole);
    if (denominator > 1 && numerator > most_numerator) break;
    const Expr result = size * numerator / denominator;
    if (multiple == whole) {
      // Nothing is rounded while the product's odd part fits the significand.
      const int64_t odd = numerator >> std::countr_zero(static_cast<uint64_t>(numerator));
      return Scaling{result, (int64_t{1} << kSignificandBits) / odd};
    }
    // Any other product is 1/denominator or more below the next whole number. The scale's error and
    // the rounding each add at most 2^-24 of the product, which up to this size is less than that.
    return Scaling{result, kMostWithFraction / numerator};
  }
  return std::nullopt;
}

Scaling ScaledBitByBit(Expr size, float scale) {
  const auto most_size = static_cast<int64_t>(kMostWithFraction / std::max(double{scale}, 1.0));
  int exponent = 0;
  const auto significand =
      static_cast<int64_t>(std::ldexp(std::frexp(scale, &exponent), kSignificandBits));
  const int shift = kSignificandBits - exponent;
  if (shift > 62) return {0, most_size};
  // Rounding adds half a unit in the product's last place, which doubles with each of its bits.
  Expr half_unit = 0;
  for (int bit = 0; bit < std::min(shift - 1, kSignificandBits); ++bit) {
    const Expr threshold = CeilDiv(int64_t{1} << (kSignificandBits + bit), significand);
    const Expr reached = Min(Max(size - threshold + 1, 0), 1);
    half_unit = half_unit + reached * (int64_t{1} << std::max(bit - 1, 0));
  }
  return {(size * significand + half_unit) / (int64_t{1} << shift), most_size};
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

Expr ScaledSize(Expr size, float scale, SizeRequirements* requirements) {
  if (int exponent = 0; std::frexp(scale, &exponent) == 0.5F) {
    const int64_t power = int64_t{1} << std::min(std::abs(exponent - 1), 62);
    return scale < 1 ? size / power : size * power;
  }
  if (size.is_constant()) {
    const float product = static_cast<float>(size.value()) * scale;
    return std::abs(product) < 0x1p62F ? Expr(static_cast<int64_t>(product)) : Expr::Invalid();
  }
  const std::optional<Scaling> simple =
      ScaledByFraction(size, scale, requirements != nullptr ? kSimplestNumerators : 1);
  const Scaling scaling = simple ? *simple : ScaledBitByBit(size, scale);
  if (requirements != nullptr && !requirements->RequireNonNegative(scaling.most_size - size))
    return Expr::Invalid();
  return scaling.result;
}

}  // namespace cinn_like
