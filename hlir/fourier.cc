#include "hlir/fourier.h"

#include <bit>
#include <numbers>

#include "hlir/control_flow.h"
#include "hlir/expr_sizes.h"
#include "hlir/index_ops.h"
#include "hlir/ops.h"

namespace cinn_like {
namespace {

// Up to this length, a transform is a product with its matrix.
constexpr int64_t kLargestRadix = 64;

template <typename Function>
Complex EachPart(const Complex& x, const Function& f) {
  return {f(x.real), x.imaginary ? std::optional(f(*x.imaginary)) : std::nullopt};
}

// `b` has both parts.
template <typename Multiply>
Complex ComplexProduct(const Complex& a, const Complex& b, const Multiply& times) {
  const Complex of_real = EachPart(b, [&](Value part) { return times(a.real, part); });
  if (!a.imaginary) return of_real;
  return {of_real.real - times(*a.imaginary, *b.imaginary),
          *of_real.imaginary + times(*a.imaginary, b.real)};
}
Complex operator*(const Complex& a, const Complex& b) {
  return ComplexProduct(a, b, [](Value x, Value y) { return x * y; });
}
Complex Conjugate(const Complex& x) { return {x.real, -*x.imaginary}; }

// exp(-2 pi i steps / n), exact at the multiples of a quarter turn.
Complex Turned(Value steps, Expr n, DType dtype) {
  Builder& b = steps.builder();
  const Value whole = b.Extent(Max(n, 1));
  const Value rest = Map(ScalarOp::kMod, {steps, whole});
  const Value angle = Cast(rest, kF64) / Cast(whole, kF64) * (-2 * std::numbers::pi);
  const Value is_quarter =
      Map(ScalarOp::kEqual, {Map(ScalarOp::kMod, {rest * 4, whole}), b.Extent(0)});
  return EachPart({Map(ScalarOp::kCos, {angle}), Map(ScalarOp::kSin, {angle})}, [&](Value part) {
    return Converted(Select(is_quarter, Map(ScalarOp::kRound, {part}), part), dtype);
  });
}

// Element [i, j] is turned by i * j steps of n.
Complex TurnedTable(Builder& b, Expr rows, Expr columns, Expr n, DType dtype) {
  return Turned(Reshape(b.Iota(rows), {rows, 1}) * b.Iota(columns), n, dtype);
}

// By Cooley and Tukey: transforms of length `radix`, turned, and then transforms across those.
Complex ByFactors(const Complex& x, int64_t n, int64_t radix) {
  const Expr rows = x.real.shape()[0];
  const int64_t rest = n / radix;
  const auto swapped = [&](const Complex& y, int64_t outer, int64_t inner, const Shape& shape) {
    return EachPart(y, [&](Value part) {
      return Reshape(Transpose(Reshape(part, {rows, outer, inner}), {0, 2, 1}), shape);
    });
  };
  const Complex first = FourierTransform(swapped(x, radix, rest, {rows * rest, radix}), radix);
  const Complex turned =
      EachPart(first, [&](Value part) { return Reshape(part, {rows, rest, radix}); }) *
      TurnedTable(x.real.builder(), rest, radix, n, x.real.dtype());
  const Complex second = FourierTransform(swapped(turned, rest, radix, {rows * radix, rest}), rest);
  return swapped(second, radix, rest, {rows, n});
}

// By Stockham's butterflies, in a loop, for rows whose open length is 2 to the power `stages`.
Complex ByStages(const Complex& x, Expr stages) {
  Builder& b = x.real.builder();
  const Shape shape = x.real.shape();
  const Value place = b.Iota(shape[1]);
  const Complex table = Turned(place, shape[1], x.real.dtype());
  const auto at = [&](const Complex& y, Value index) {
    return EachPart(y, [&](Value part) {
      return GatherClamped(part, BroadcastTo(index, part.shape()), part.rank() - 1);
    });
  };
  const Values last = Loop(
      b, {.trips = stages, .carried = {x.real, *x.imaginary}}, [&](Value stage, const Values& y) {
        using enum ScalarOp;
        const Value span = Map(kShiftLeft, {b.Extent(1), stage});
        const Value source =
            Map(kShiftRight, {place, stage + 1}) * span + Map(kAnd, {place, span - 1});
        const Value steps =
            Map(kAnd, {place, span * 2 - 1}) * Map(kShiftRight, {b.Extent(shape[1]), stage + 1});
        const Complex even = at({y[0], y[1]}, source);
        const Complex odd = at({y[0], y[1]}, source + b.Extent(shape[1] / 2)) * at(table, steps);
        return Values{even.real + odd.real, *even.imaginary + *odd.imaginary};
      });
  return b.status().ok() ? Complex{last[0], last[1]} : x;
}

// By Bluestein: a convolution with a chirp, done by transforms whose length is a power of two.
Complex ByChirp(const Complex& x, Expr count) {
  Builder& b = x.real.builder();
  const DType dtype = x.real.dtype();
  const Expr n = x.real.shape()[1];
  const int64_t typical = std::bit_width<uint64_t>(2 * Typical(n) - 1);
  Expr stages = typical, padded = int64_t{1} << typical;
  if (!n.is_constant()) {
    const Value powers = Map(ScalarOp::kShiftLeft, {b.Extent(1), b.Iota(62)});
    const Value exponent = ReduceSum(Cast(Less(powers, b.Extent(2 * n)), kI64), {0});
    const Shape read = ReadSizes(exponent, {0, 62}, typical);
    const Shape length = ReadSizes(Map(ScalarOp::kShiftLeft, {b.Extent(1), exponent}),
                                   {1, kMaxElements}, padded.value());
    if (!b.status().ok()) return x;
    stages = read[0];
    padded = length[0];
  }
  const auto transform = [&](const Complex& y) {
    if (!b.status().ok()) return y;
    return padded.is_constant() ? FourierTransform(y, padded) : ByStages(y, stages);
  };
  const auto chirp = [&](Value place) { return Turned(place * place, 2 * n, dtype); };
  const Complex signal = EachPart(x * chirp(b.Iota(n)), [&](Value part) {
    return Pad(part, 1, 0, Max(padded - n, 0), ScalarLike(part, 0));
  });
  const Value place = Reshape(b.Iota(padded), {1, padded});
  const Complex filter = Conjugate(chirp(Min(place, b.Extent(padded) - place)));
  const Complex spectrum =
      transform(EachPart(signal, [&](Value part) { return Slice(part, 1, 0, padded); })) *
      transform(filter);
  const Complex convolved = EachPart(Conjugate(transform(Conjugate(spectrum))), [&](Value part) {
    return Slice(part, 1, 0, count) / Cast(b.Extent(padded), dtype);
  });
  return convolved * chirp(b.Iota(count));
}

}  // namespace

Complex FourierTransform(const Complex& rows, Expr count) {
  Builder& b = rows.real.builder();
  if (!b.status().ok()) return {rows.real, rows.real};
  const Expr n = rows.real.shape()[1];
  if (ProvablyAtMost(n, kLargestRadix)) {
    return ComplexProduct(rows, TurnedTable(b, n, count, n, rows.real.dtype()),
                          [](Value x, Value matrix) { return MatMul(x, matrix); });
  }
  // Of two factors, equal ones take the fewest products.
  int64_t radix = 1;
  for (int64_t factor = 2; n.is_constant() && factor <= kLargestRadix; ++factor) {
    if (n.value() % factor == 0 && factor * factor <= n.value()) radix = factor;
  }
  const Complex y = radix > 1 ? ByFactors(rows, n.value(), radix) : ByChirp(rows, count);
  if (!b.status().ok()) return {rows.real, rows.real};
  return EachPart(y, [&](Value part) { return Slice(part, 1, 0, count); });
}

}  // namespace cinn_like
