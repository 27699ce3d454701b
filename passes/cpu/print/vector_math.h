// The inexact ops of hlir/scalar_op.cc for kernels on the CPU. docs/cpu.md gives their errors
// and says how the coefficients were fitted. This text is part of every kernel's source, like
// vector.h.
#ifndef CINN_LIKE_PASSES_CPU_PRINT_VECTOR_MATH_H_
#define CINN_LIKE_PASSES_CPU_PRINT_VECTOR_MATH_H_

#include "passes/cpu/print/scalar_ops.h"

namespace cinn_like::simd {

// R is Floats unless a comment says otherwise. These are templates so that a kernel pays only for
// those that it uses.
namespace raw {

constexpr f32 kInfinity = __builtin_inff();
constexpr f32 kLog2OfE = 1.44269502f;
constexpr f32 kLn2 = 0.693147182f;
// Adding this rounds a small float to a whole number, which is then in the sum's low bits.
constexpr f32 kRounder = 0x1.8p23f;

// a * b + c, fused where that is no slower. b and c may be constants.
template <class R, class B, class C>
CINN_LIKE_INLINE R mul_add(R a, B b, C c) {
  if constexpr (kHasFma) {
    return fma(a, b - R{}, c - R{});
  } else {
    return a * b + c;
  }
}

// The constant term comes first.
template <class R, class T, class... Rest>
CINN_LIKE_INLINE R polynomial(R x, T first, Rest... rest) {
  const T terms[] = {first, rest...};
  R sum = terms[sizeof...(rest)] - R{};
#pragma GCC unroll 16
  for (int i = sizeof...(rest) - 1; i >= 0; --i) sum = mul_add(sum, x, terms[i]);
  return sum;
}

// The same in pairs of terms, which halves the chain of dependent instructions. Latency limits
// these functions, because a processor's scheduler holds only a few of their runs.
template <class R, class T, class... Rest>
CINN_LIKE_INLINE R paired_polynomial(R x, T first, Rest... rest) {
  constexpr int kLast = sizeof...(rest);
  const T terms[] = {first, rest...};
  const R square = x * x;
  R sum = terms[kLast] - R{};
  if constexpr (kLast % 2 == 1) sum = mul_add(x, sum, terms[kLast - 1]);
#pragma GCC unroll 8
  for (int i = kLast / 2 * 2 - 2; i >= 0; i -= 2) {
    sum = mul_add(sum, square, mul_add(x, terms[i + 1], terms[i]));
  }
  return sum;
}

template <class R>
CINN_LIKE_INLINE R clamp(f32 low, R x, f32 high) {
  return at_most(fill<R>(high), at_least(fill<R>(low), x));
}
template <class R>
CINN_LIKE_INLINE R with_sign_of(R x, R size) {
  return R(Words(size) | (Words(x) & kSignBit<f32>));
}
// The float whose exponent field is the low bits of `rounded`.
template <class R>
CINN_LIKE_INLINE R power_of_two(R rounded) {
  return R(Words(rounded) << 23);
}

// Exponentials ------------------------------------------------------------------------------------

// x - n ln 2. The first product is exact even if it is not fused.
template <class R>
CINN_LIKE_INLINE R less_ln2s(R x, R n) {
  return mul_add(n, -1.42860677e-06f, mul_add(n, -0.693145752f, x));
}

// These two are for |r| <= ln 2 / 2. This is expm1(r) / r, as well as exp(r) needs it.
template <class R>
CINN_LIKE_INLINE R exp_slope(R r, f32 scale = 1) {
  return polynomial(r, scale * 0.999999702f, scale * 0.499991477f, scale * 0.166676491f,
                    scale * 0.0418981574f, scale * 0.00828962028f);
}
template <class R>
CINN_LIKE_INLINE R small_expm1(R r) {
  const R tail = paired_polynomial(r, 0.49999997f, 0.166665465f, 0.0416674353f, 0.00836625881f,
                                   0.00138706458f);
  return mul_add(r * r, tail, r);
}

// 2^n comes as two factors, to reach subnormals and infinity. At the lower bound both are zero, so
// the -inf of a mask does not take the processor's slow path for underflow.
template <class R>
CINN_LIKE_INLINE R exp(R x) {
  x = clamp(-176, x, 89);
  const R rounded = mul_add(x, kLog2OfE, kRounder + 254);
  const R r = less_ln2s(x, rounded - (kRounder + 254));
  const Words half = Words(rounded) >> 1;
  return mul_add(exp_slope(r), r, 1.0f) * R(half << 23) * R((Words(rounded) - half) << 23);
}

// The same bits for an x that is not positive. One factor then does, if the polynomial is scaled.
template <class R>
CINN_LIKE_INLINE R exp_below_zero(R x) {
  x = at_least(fill<R>(-131.7f), x);
  const R rounded = mul_add(x, kLog2OfE, kRounder + 190);
  const R r = less_ln2s(x, rounded - (kRounder + 190));
  return mul_add(exp_slope(r, 0x1p-63f), r, 0x1p-63f) * power_of_two(rounded);
}

template <class R>
CINN_LIKE_INLINE R fast_exp2(R x) {
  x = clamp(-127, x, 128);
  const R n = round<kDown, f32>(x);
  return power_of_two(n + (kRounder + 127)) * polynomial(x - n, 1.0f, 0.693151295f, 0.240164593f,
                                                         0.0557995141f, 0.00901748054f,
                                                         0.00186695252f);
}

// Works with half of the result, since 2^n itself may overflow.
template <class R>
CINN_LIKE_INLINE R expm1(R x) {
  const R y = clamp(-20, x, 89);
  const R rounded = mul_add(y, kLog2OfE, kRounder + 126);
  const R n = rounded - (kRounder + 126), scale = power_of_two(rounded);
  const R half = mul_add(small_expm1(less_ln2s(y, n)), scale, scale - 0.5f);
  return abs<f32>(x) < 0x1p-30f ? x : half + half;
}

// k / (k + k exp(-x)) for k = 2^-32, which puts off the overflow until the result is zero.
template <class R>
CINN_LIKE_INLINE R sigmoid(R x) {
  const R y = clamp(-110, x, 20);
  const R rounded = mul_add(y, -kLog2OfE, kRounder + 95);
  const R r = less_ln2s(-y, rounded - (kRounder + 95)), scale = power_of_two(rounded);
  return 0x1p-32f / mul_add(exp_slope(r), r * scale, scale + 0x1p-32f);
}

// The addition formula for n ln 2 / 2, whose tanh is (2^n - 1) / (2^n + 1), and a small r. tanh
// flattens out as n grows, so one term of ln 2 does.
template <class R>
CINN_LIKE_INLINE R tanh(R x) {
  const R a = at_most(fill<R>(9.5f), abs<f32>(x));
  const R rounded = mul_add(a, 2 * kLog2OfE, kRounder + 126);
  const R r = mul_add(rounded - (kRounder + 126), -kLn2 / 2, a), square = r * r;
  const R small = mul_add(r * square, polynomial(square, -0.33331269f, 0.131103858f), r);
  const R below = power_of_two(rounded) - 0.5f, above = power_of_two(rounded) + 0.5f;
  return with_sign_of(x, mul_add(small, above, below) / mul_add(small, below, above));
}

// -expm1(-y), where the polynomial fits y / a - 1 for y = -log(erfc(a)).
template <class R>
CINN_LIKE_INLINE R erf(R x) {
  const R a = at_most(fill<R>(4.0f), abs<f32>(x));
  const R tail =
      paired_polynomial(a, 0.128379211f, 0.636616349f, 0.102815688f, -0.0193260275f,
                        0.000212615996f, 0.00124617829f, -0.000378821831f, 4.03809172e-05f);
  const R y = mul_add(a, tail, a), rounded = mul_add(y, -kLog2OfE, kRounder + 127);
  const R r = mul_add(rounded - (kRounder + 127), -kLn2, -y), scale = power_of_two(rounded);
  return with_sign_of(x, mul_add(-small_expm1(r), scale, 1 - scale));
}

// A ratio of two short polynomials, whose rounding errors show near 1: too much, if unfused.
template <class R>
CINN_LIKE_INLINE R erf_approx(R x) {
  if constexpr (!kHasFma) return erf(x);
  const R a = at_most(fill<R>(4.0f), abs<f32>(x)), square = a * a;
  const R above =
      polynomial(square, 1.12837899f, 0.19322671f, 0.0519758314f, 0.00373583846f, 0.000234869236f);
  const R below = polynomial(square, 1.0f, 0.504573524f, 0.114262961f, 0.0147344377f, 0.001093089f,
                             2.32976945e-05f, -1.10987493e-07f);
  return with_sign_of(x, at_most(fill<R>(1.0f), a * above / below));
}

// Logarithms --------------------------------------------------------------------------------------

// The k, in the place of an exponent, that brings a normal x / 2^k between sqrt(1/2) and sqrt(2).
template <class R>
CINN_LIKE_INLINE Words octave(R x) {
  return (Words(x) - 0x3f3504f3) & 0xff800000;
}

// log(2^k (1 + f)), where x is that product up to rounding and decides the special cases.
template <class R>
CINN_LIKE_INLINE R log_of_parts(R x, Ints k, R f) {
  const R tail = paired_polynomial(f, -0.499999911f, 0.333339483f, -0.250017852f, 0.199621573f,
                                   -0.165700302f, 0.149167627f, -0.143098682f, 0.0874053761f);
  const R finite = mul_add(__builtin_convertvector(k, R), kLn2, mul_add(f * f, tail, f));
  const R special = x == 0 ? fill<R>(-kInfinity) : R(Ints(x) | (x < 0));
  // One signed comparison for 0 < x < inf.
  return Ints(Words(x) + 0x800000) > 0x800000 ? finite : special;
}

template <class R>
CINN_LIKE_INLINE R log(R x) {
  const Ints subnormal = Ints(x) < 0x800000;
  const R normal = subnormal ? x * 0x1p23f : x;
  const Words k = octave(normal);
  return log_of_parts(x, (Ints(k) >> 23) - (subnormal & 23), R(Words(normal) - k) - 1);
}

// What 1 + x loses to rounding goes back in, scaled likewise.
template <class R>
CINN_LIKE_INLINE R log1p(R x) {
  const R sum = x + 1, lost = x - (sum - 1);
  const Words k = octave(sum);
  const R scale = at_least(R{}, R(0x3f800000 - k));
  return with_sign_of(
      x, log_of_parts(sum, Ints(k) >> 23, mul_add(lost, scale, R(Words(sum) - k) - 1)));
}

// 2^(y log2 x) on parts of float64, for x >= 0 and a finite y other than 0. Its error is so small
// that a power which float32 can hold comes out exactly.
template <class R>
CINN_LIKE_INLINE R wide_pow(R x, R y) {
  using U = Part<u64>;
  const U exponent = (U(x) + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd)) >> 52;
  const R m = R(U(x) - ((exponent - 1023) << 52));
  const R k = R(exponent | 0x4330000000000000) - (0x1p52 + 1023);
  const R s = (m - 1) / (m + 1);
  const R log2 =
      mul_add(s,
              paired_polynomial(s * s, 2.8853900817900819, 0.9617966733318134, 0.5770835876770587,
                                0.41167252848122338, 0.34073399795166781),
              k);
  const R z =
      at_most(fill<R>(200.0), at_least(fill<R>(-200.0), y * (x == 0 ? fill<R>(-1e99) : log2)));
  const R rounded = z + (0x1.8p52 + 1023);
  return R(U(rounded) << 52) *
         paired_polynomial(z - (rounded - (0x1.8p52 + 1023)), 1.0, 0.69314718070453252,
                           0.2402265106656227, 0.055504103659896442, 0.0096180381319288539,
                           0.0013333935056644207, 0.00015466756352319893, 1.519615638491218e-05);
}

// Sines -------------------------------------------------------------------------------------------

// Up to here three terms of pi are enough.
constexpr f32 kLargestAngle = 32768;

template <bool kCosine, class R>
CINN_LIKE_INLINE R sine(R x) {
  const R a = abs<f32>(x);
  const R rounded =
      kCosine ? mul_add(a, 0.318309873f, 0.5f) + kRounder : mul_add(a, 0.318309873f, kRounder);
  const R n = kCosine ? rounded - kRounder - 0.5f : rounded - kRounder;
  R r = fma(n, fill<R>(-0x1.921fb6p+1f), a);
  r = fma(n, fill<R>(0x1.777a5cp-24f), r);
  r = fma(n, fill<R>(0x1.ee59dap-49f), r);
  const R square = r * r;
  const R tail =
      polynomial(square, -0.166666597f, 0.00833306648f, -0.000198094407f, 2.60514048e-06f);
  const Words flip = Words(rounded) << 31 ^ (kCosine ? Words{} : Words(x) & kSignBit<f32>);
  return R(Words(clamp(-1, mul_add(r * square, tail, r), 1)) ^ flip);
}

}  // namespace raw

// The ops -----------------------------------------------------------------------------------------

// The C library's result in float64.
namespace libm {
#define CINN_LIKE_LIBM(name, ...) \
  template <class T>              \
  static inline T name(T x) {     \
    const f64 a = x;              \
    return __VA_ARGS__;           \
  }
#define CINN_LIKE_BUILTIN(name) CINN_LIKE_LIBM(name, __builtin_##name(a))
CINN_LIKE_BUILTIN(exp)
CINN_LIKE_BUILTIN(expm1)
CINN_LIKE_BUILTIN(log)
CINN_LIKE_BUILTIN(log1p)
CINN_LIKE_BUILTIN(tanh)
CINN_LIKE_BUILTIN(erf)
CINN_LIKE_BUILTIN(sin)
CINN_LIKE_BUILTIN(cos)
CINN_LIKE_BUILTIN(tan)
CINN_LIKE_BUILTIN(asin)
CINN_LIKE_BUILTIN(acos)
CINN_LIKE_BUILTIN(atan)
CINN_LIKE_BUILTIN(sinh)
CINN_LIKE_BUILTIN(cosh)
CINN_LIKE_BUILTIN(asinh)
CINN_LIKE_BUILTIN(acosh)
CINN_LIKE_BUILTIN(atanh)
CINN_LIKE_LIBM(sigmoid, 1 / (1 + __builtin_exp(-a)))
#undef CINN_LIKE_BUILTIN
#undef CINN_LIKE_LIBM
template <class T>
static inline T pow(T base, T exponent) {
  return __builtin_pow(base, exponent);
}
}  // namespace libm

#define CINN_LIKE_LANE_BY_LANE(name)             \
  template <class T>                             \
  CINN_LIKE_INLINE T name(T a) {                 \
    return libm::name(a);                        \
  }                                              \
  template <class T>                             \
  CINN_LIKE_INLINE Vector<T> name(Vector<T> a) { \
    return map_lanes(libm::name<T>, a);          \
  }
CINN_LIKE_LANE_BY_LANE(tan)
CINN_LIKE_LANE_BY_LANE(asin)
CINN_LIKE_LANE_BY_LANE(acos)
CINN_LIKE_LANE_BY_LANE(atan)
CINN_LIKE_LANE_BY_LANE(sinh)
CINN_LIKE_LANE_BY_LANE(cosh)
CINN_LIKE_LANE_BY_LANE(asinh)
CINN_LIKE_LANE_BY_LANE(acosh)
CINN_LIKE_LANE_BY_LANE(atanh)
#undef CINN_LIKE_LANE_BY_LANE

// A sine whose rare large angles go to the library. No lane's result depends on the others.
template <bool kCosine, class T>
CINN_LIKE_INLINE Vector<T> sine(Vector<T> a) {
  const Vector<T> near = {{raw::sine<kCosine>(a.part[0])}};
  const Mask far = less(splat(raw::kLargestAngle), abs(a));
  if (__builtin_expect(!any(far), 1)) return near;
  return select(far, map_lanes(kCosine ? libm::cos<T> : libm::sin<T>, a), near);
}

// The argument is the result for a Vector<f32> a, of which a scalar takes a lane.
#define CINN_LIKE_FUNCTION(name, ...)            \
  template <class T>                             \
  CINN_LIKE_INLINE Vector<T> name(Vector<T> a) { \
    if constexpr (same<T, f32>) {                \
      return __VA_ARGS__;                        \
    } else {                                     \
      return map_lanes(libm::name<T>, a);        \
    }                                            \
  }                                              \
  template <class T>                             \
  CINN_LIKE_INLINE T name(T a) {                 \
    if constexpr (same<T, f32>) {                \
      return uniform(name(splat(a)));            \
    } else {                                     \
      return libm::name(a);                      \
    }                                            \
  }
CINN_LIKE_FUNCTION(exp, {{raw::exp(a.part[0])}})
CINN_LIKE_FUNCTION(expm1, {{raw::expm1(a.part[0])}})
CINN_LIKE_FUNCTION(log, {{raw::log(a.part[0])}})
CINN_LIKE_FUNCTION(log1p, {{raw::log1p(a.part[0])}})
CINN_LIKE_FUNCTION(tanh, {{raw::tanh(a.part[0])}})
CINN_LIKE_FUNCTION(sigmoid, {{raw::sigmoid(a.part[0])}})
CINN_LIKE_FUNCTION(erf, {{raw::erf(a.part[0])}})
CINN_LIKE_FUNCTION(sin, sine<false>(a))
CINN_LIKE_FUNCTION(cos, sine<true>(a))
#undef CINN_LIKE_FUNCTION

// The estimating instructions differ between makers, and a result must not.
template <class T>
CINN_LIKE_INLINE T rsqrt(T a) {
  return 1 / sqrt(a);
}
template <class T>
CINN_LIKE_INLINE Vector<T> rsqrt(Vector<T> a) {
  return div(splat(T{1}), sqrt(a));
}

template <class T>
static inline T pow(T base, T exponent);

template <class T>
CINN_LIKE_INLINE Vector<T> pow(Vector<T> base, Vector<T> exponent) {
  if constexpr (same<T, f32>) {
    const auto x = cast<f64>(abs(base)), y = cast<f64>(exponent);
    auto wide = x;
    wide.part[0] = raw::wide_pow(x.part[0], y.part[0]);
    wide.part[1] = raw::wide_pow(x.part[1], y.part[1]);
    const Part<T> size = cast<T>(wide).part[0];
    const Part<T> b = base.part[0], e = exponent.part[0], half = e * 0.5f;
    const Ints whole = raw::round<raw::kNearest, T>(e) == e;
    const Ints odd = whole & (raw::round<raw::kNearest, T>(half) != half);
    const Vector<T> usual = {
        {raw::with_sign_of(Part<T>(Ints(b) & odd), Part<T>(Ints(size) | ((b < 0) & ~whole)))}};
    // Only a finite number times zero is zero.
    const Mask is_usual = {{Words((b * 0 == e * 0) & (e != 0))}};
    if (__builtin_expect(all(is_usual), 1)) return usual;
    return select(is_usual, usual, map_lanes<T>(libm::pow<T>, base, exponent));
  } else {
    return map_lanes<T>(pow<T>, base, exponent);
  }
}
// A negative power of an integer truncates toward zero.
template <class T>
static inline T pow(T base, T exponent) {
  if constexpr (same<T, f32>) {
    return uniform(pow(splat(base), splat(exponent)));
  } else if constexpr (same<T, f64>) {
    return libm::pow(base, exponent);
  } else {
    if (less(exponent, T{}) && base != 1 && base != static_cast<T>(-1)) return 0;
    T result = 1;
    for (Unsigned<T> bits = exponent; bits != 0; bits >>= 1, base = mul(base, base)) {
      if (bits & 1) result = mul(result, base);
    }
    return result;
  }
}

// Approximations, for float32 ---------------------------------------------------------------------

// Leaves two multiplications in a loop that does not change b. The scale keeps the reciprocal
// normal, and takes a out of range only if the quotient is.
template <class T>
CINN_LIKE_INLINE Vector<T> div_approx(Vector<T> a, Vector<T> b) {
  const Ints size = Ints(b.part[0]) & 0x7fffffff;
  const Part<T> scale = Part<T>(((size < 0x800000) & (24 << 23)) +
                                (size > 0x7e800000 ? Ints{} + (125 << 23) : Ints{} + (127 << 23)));
  return {{a.part[0] * scale * (1 / (b.part[0] * scale))}};
}
template <class T>
CINN_LIKE_INLINE T div_approx(T a, T b) {
  return uniform(div_approx(splat(a), splat(b)));
}

#define CINN_LIKE_APPROXIMATION(name, form)      \
  template <class T>                             \
  CINN_LIKE_INLINE Vector<T> name(Vector<T> a) { \
    return {{raw::form(a.part[0])}};             \
  }                                              \
  template <class T>                             \
  CINN_LIKE_INLINE T name(T a) {                 \
    return uniform(name(splat(a)));              \
  }
CINN_LIKE_APPROXIMATION(exp_approx, exp)
CINN_LIKE_APPROXIMATION(exp_below_zero, exp_below_zero)
CINN_LIKE_APPROXIMATION(sqrt_approx, sqrt)
CINN_LIKE_APPROXIMATION(tanh_approx, tanh)
CINN_LIKE_APPROXIMATION(sigmoid_approx, sigmoid)
CINN_LIKE_APPROXIMATION(erf_approx, erf_approx)
CINN_LIKE_APPROXIMATION(fast_exp2, fast_exp2)
#undef CINN_LIKE_APPROXIMATION

}  // namespace cinn_like::simd

#endif  // CINN_LIKE_PASSES_CPU_PRINT_VECTOR_MATH_H_
