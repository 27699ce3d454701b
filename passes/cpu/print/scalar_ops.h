// The exact ops of hlir/scalar_op.cc for kernels on the CPU. Each takes scalars or Vectors, and
// gives a lane the same bits either way, but for the sign and payload of a NaN. This text is part
// of every kernel's source, like vector.h.
#ifndef CINN_LIKE_PASSES_CPU_PRINT_SCALAR_OPS_H_
#define CINN_LIKE_PASSES_CPU_PRINT_SCALAR_OPS_H_

#include "passes/cpu/print/vector.h"

// NOLINTBEGIN(misc-redundant-expression): comparing a float with itself finds NaN.
namespace cinn_like::simd {

// Ops on an R, which is a Part<T> or, unless a comment says otherwise, one Lane<T>.
namespace raw {

template <class R, class T>
CINN_LIKE_INLINE R fill(T x) {
  return x - R{};
}

// The unsigned integers with the bits of an R.
template <class T, class R>
using Bits = If<sizeof(R) <= 8, Unsigned<Lane<T>>, Part<Unsigned<Lane<T>>>>;
template <class T, class R>
CINN_LIKE_INLINE Bits<T, R> bits(R a) {
  return __builtin_bit_cast(Bits<T, R>, a);
}
template <class T>
constexpr Unsigned<T> kSignBit = Unsigned<T>{1} << (8 * sizeof(T) - 1);

// Cuts unsigned lanes to the width of T, and extends them again.
template <class T, class R, class U>
CINN_LIKE_INLINE R wrap(U a) {
  if constexpr (sizeof(T) >= 4) {
    return R(a);
  } else if constexpr (is_signed<T>) {
    return R(a << (32 - 8 * sizeof(T))) >> (32 - 8 * sizeof(T));
  } else {
    return R(a & ((1u << 8 * sizeof(T)) - 1));
  }
}

#define CINN_LIKE_ARITHMETIC(name, op)             \
  template <class T, class R>                      \
  CINN_LIKE_INLINE R name(R a, R b) {              \
    if constexpr (is_real<T>) {                    \
      return a op b;                               \
    } else {                                       \
      return wrap<T, R>(bits<T>(a) op bits<T>(b)); \
    }                                              \
  }
CINN_LIKE_ARITHMETIC(add, +)
CINN_LIKE_ARITHMETIC(sub, -)
CINN_LIKE_ARITHMETIC(mul, *)
#undef CINN_LIKE_ARITHMETIC

template <class T, class R>
CINN_LIKE_INLINE R neg(R a) {
  if constexpr (is_real<T>) {
    return -a;
  } else {
    return wrap<T, R>(-bits<T>(a));
  }
}
template <class T, class R>
CINN_LIKE_INLINE R abs(R a) {
  if constexpr (is_real<T>) {
    return __builtin_bit_cast(R, bits<T>(a) & ~kSignBit<T>);
  } else if constexpr (is_signed<T>) {
    return a < 0 ? neg<T>(a) : a;
  } else {
    return a;
  }
}
template <class T, class R>
CINN_LIKE_INLINE R sign(R a) {
  const R one = fill<R>(Lane<T>{1});
  if constexpr (is_real<T> || is_signed<T>) a = a < 0 ? -one : a;
  return a > 0 ? one : a;
}
template <class T, class R>
CINN_LIKE_INLINE R not_(R a) {
  return a ^ to_lane(static_cast<T>(-1));
}
template <class T, class R>
CINN_LIKE_INLINE R shift_left(R a, R count) {
  constexpr u32 kLast = 8 * sizeof(T) - 1;
  const auto by = bits<T>(count);
  return by > kLast ? R{} : wrap<T, R>(bits<T>(a) << (by & kLast));
}
template <class T, class R>
CINN_LIKE_INLINE R shift_right(R a, R count) {
  constexpr int kLast = 8 * sizeof(T) - 1;
  return bits<T>(count) > kLast ? (is_signed<T> ? a >> kLast : R{}) : a >> (count & kLast);
}

// The rest of this namespace takes only parts.

// The builtin with this stem for parts of f32 or f64.
#if defined(CINN_LIKE_AVX512) && defined(__clang__)
#define CINN_LIKE_X86(stem, a, b) __builtin_ia32_##stem##512(a, b, 4)
#elif defined(CINN_LIKE_AVX512)
#define CINN_LIKE_X86(stem, a, b) __builtin_ia32_##stem##512_mask(a, b, a, -1, 4)
#elif defined(CINN_LIKE_AVX2)
#define CINN_LIKE_X86(stem, a, b) __builtin_ia32_##stem##256(a, b)
#elif defined(CINN_LIKE_SSE2)
#define CINN_LIKE_X86(stem, a, b) __builtin_ia32_##stem(a, b)
#endif

// An instruction for parts of either float type, where the compilers' builtins differ.
#if defined(CINN_LIKE_NEON)
#define CINN_LIKE_ASM(for_f32, for_f64, out, ...)                            \
  if constexpr (sizeof(out[0]) == 4) asm(for_f32 : "=w"(out) : __VA_ARGS__); \
  if constexpr (sizeof(out[0]) == 8) asm(for_f64 : "=w"(out) : __VA_ARGS__)
#else
#define CINN_LIKE_ASM(for_f32, for_f64, out, ...)                            \
  if constexpr (sizeof(out[0]) == 4) asm(for_f32 : "=v"(out) : __VA_ARGS__); \
  if constexpr (sizeof(out[0]) == 8) asm(for_f64 : "=v"(out) : __VA_ARGS__)
#endif

// Bounds on floats, for a limit that is not NaN. An x that is NaN stays so. On x86 the result is x
// whenever the two are equal or unordered.
template <class R>
CINN_LIKE_INLINE R at_least(R limit, R x) {
#if defined(CINN_LIKE_X86)
  if constexpr (sizeof(x[0]) == 4) return CINN_LIKE_X86(maxps, limit, x);
  if constexpr (sizeof(x[0]) == 8) return CINN_LIKE_X86(maxpd, limit, x);
#elif defined(CINN_LIKE_NEON)
  CINN_LIKE_ASM("fmax %0.4s, %1.4s, %2.4s", "fmax %0.2d, %1.2d, %2.2d", x, "w"(limit), "w"(x));
  return x;
#else
  return limit > x ? limit : x;
#endif
}
template <class R>
CINN_LIKE_INLINE R at_most(R limit, R x) {
#if defined(CINN_LIKE_X86)
  if constexpr (sizeof(x[0]) == 4) return CINN_LIKE_X86(minps, limit, x);
  if constexpr (sizeof(x[0]) == 8) return CINN_LIKE_X86(minpd, limit, x);
#elif defined(CINN_LIKE_NEON)
  CINN_LIKE_ASM("fmin %0.4s, %1.4s, %2.4s", "fmin %0.2d, %1.2d, %2.2d", x, "w"(limit), "w"(x));
  return x;
#else
  return limit < x ? limit : x;
#endif
}

// NaN wins, and -0.0 is less than 0.0. NEON's instructions agree. Elsewhere the bound is wrong only
// if its limit is NaN or a zero, and the repair folds away for any other constant.
template <bool kMax, class T, class R>
CINN_LIKE_INLINE R extreme(R a, R b) {
  if constexpr (!is_real<T>) {
    return kMax ? (a < b ? b : a) : (a < b ? a : b);
  } else {
#ifdef CINN_LIKE_NEON
    return kMax ? at_least(a, b) : at_most(a, b);
#else
    using U = Bits<T, R>;
    const T a0 = a[0], b0 = b[0];
    if (__builtin_constant_p(a0) || __builtin_constant_p(b0)) {
      const R limit = __builtin_constant_p(b0) ? b : a, x = __builtin_constant_p(b0) ? a : b;
      const U nan = U(limit != limit), zero = U(limit == 0) & kSignBit<T>;
      return kMax ? R((U(at_least(limit, x)) & (U(limit) | ~zero)) | nan)
                  : R(U(at_most(limit, x)) | (U(limit) & zero) | nan);
    }
    return kMax ? R((U(at_least(b, a)) & (U(b) | ~kSignBit<T>)) | U(b != b))
                : R(U(at_most(a, b)) | U(at_most(b, a)));
#endif
  }
}

template <class R>
CINN_LIKE_INLINE R sqrt(R a) {
#if defined(CINN_LIKE_NEON)
  CINN_LIKE_ASM("fsqrt %0.4s, %1.4s", "fsqrt %0.2d, %1.2d", a, "w"(a));
#elif defined(CINN_LIKE_X86) && defined(__AVX__)
  CINN_LIKE_ASM("vsqrtps %1, %0", "vsqrtpd %1, %0", a, "v"(a));
#elif defined(CINN_LIKE_X86)
  CINN_LIKE_ASM("sqrtps %1, %0", "sqrtpd %1, %0", a, "v"(a));
#else
  for (u32 l = 0; l < sizeof(a) / sizeof(a[0]); ++l) a[l] = __builtin_sqrt(a[l]);
#endif
  return a;
}

// In the order of x86's encoding.
enum Rounding { kNearest, kDown, kUp };

template <Rounding kWay, class T, class R>
CINN_LIKE_INLINE R round(R a) {
#if defined(CINN_LIKE_AVX512)
  CINN_LIKE_ASM("vrndscaleps %2, %1, %0", "vrndscalepd %2, %1, %0", a, "v"(a), "n"(8 + kWay));
  return a;
#elif defined(CINN_LIKE_AVX2)
  if constexpr (same<T, f32>) return __builtin_ia32_roundps256(a, 8 + kWay);
  if constexpr (same<T, f64>) return __builtin_ia32_roundpd256(a, 8 + kWay);
#elif defined(CINN_LIKE_NEON)
  if constexpr (kWay == kNearest) {
    CINN_LIKE_ASM("frintn %0.4s, %1.4s", "frintn %0.2d, %1.2d", a, "w"(a));
  } else if constexpr (kWay == kDown) {
    CINN_LIKE_ASM("frintm %0.4s, %1.4s", "frintm %0.2d, %1.2d", a, "w"(a));
  } else {
    CINN_LIKE_ASM("frintp %0.4s, %1.4s", "frintp %0.2d, %1.2d", a, "w"(a));
  }
  return a;
#else
  // From here up, every float is whole.
  constexpr T kWhole = same<T, f32> ? 0x1p23 : 0x1p52;
  const auto negative = bits<T>(a) & kSignBit<T>;
  const R size = abs<T>(a);
  R r = R(bits<T>(size + kWhole - kWhole) | negative);
  if constexpr (kWay == kDown) r = r > a ? r - 1 : r;
  if constexpr (kWay == kUp) r = r < a ? r + 1 : r;
  return size < kWhole ? R(bits<T>(r) | negative) : a;
#endif
}

#if defined(__FMA__) || defined(__aarch64__)
constexpr bool kHasFma = true;
#else
constexpr bool kHasFma = false;
#endif

// Without the instruction, a float32 result is rounded to float64 first, as the reference's is.
CINN_LIKE_INLINE f32 fma(f32 a, f32 b, f32 c) {
  return kHasFma ? __builtin_fmaf(a, b, c) : static_cast<f32>(f64{a} * b + c);
}
CINN_LIKE_INLINE f64 fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
template <class R>
CINN_LIKE_INLINE R fma(R a, R b, R c) {
  [[maybe_unused]] constexpr bool kSingle = sizeof(a[0]) == 4;
#if defined(__FMA__) && __has_builtin(__builtin_elementwise_fma)
  return __builtin_elementwise_fma(a, b, c);
#elif defined(CINN_LIKE_AVX512)
  if constexpr (kSingle) return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
  if constexpr (!kSingle) return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
#elif defined(CINN_LIKE_AVX2)
  if constexpr (kSingle) return __builtin_ia32_vfmaddps256(a, b, c);
  if constexpr (!kSingle) return __builtin_ia32_vfmaddpd256(a, b, c);
#elif defined(CINN_LIKE_NEON)
  if constexpr (kSingle) asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  if constexpr (!kSingle) asm("fmla %0.2d, %1.2d, %2.2d" : "+w"(c) : "w"(a), "w"(b));
  return c;
#else
  if constexpr (kSingle && !kHasFma) {
    using Wide = Raw<f64>;
    const Wide product =
        __builtin_convertvector(opaque(a), Wide) * __builtin_convertvector(opaque(b), Wide);
    return __builtin_convertvector(product + __builtin_convertvector(opaque(c), Wide), R);
  } else {
    for (u32 l = 0; l < sizeof(a) / sizeof(a[0]); ++l) c[l] = fma(a[l], b[l], c[l]);
    return c;
  }
#endif
}

}  // namespace raw

// Ops with one form for both --------------------------------------------------------------------

#define CINN_LIKE_UNARY(name)                           \
  template <class T>                                    \
  CINN_LIKE_INLINE T name(T a) {                        \
    return from_lane<T>(raw::name<T>(to_lane(a)));      \
  }                                                     \
  template <class T>                                    \
  CINN_LIKE_INLINE Vector<T> name(Vector<T> a) {        \
    CINN_LIKE_RETURN_PARTS(T, raw::name<T>(a.part[k])); \
  }
CINN_LIKE_UNARY(neg)
CINN_LIKE_UNARY(abs)
CINN_LIKE_UNARY(sign)
CINN_LIKE_UNARY(not_)
#undef CINN_LIKE_UNARY

#define CINN_LIKE_BINARY(name)                                     \
  template <class T>                                               \
  CINN_LIKE_INLINE T name(T a, T b) {                              \
    return from_lane<T>(raw::name<T>(to_lane(a), to_lane(b)));     \
  }                                                                \
  template <class T>                                               \
  CINN_LIKE_INLINE Vector<T> name(Vector<T> a, Vector<T> b) {      \
    CINN_LIKE_RETURN_PARTS(T, raw::name<T>(a.part[k], b.part[k])); \
  }
CINN_LIKE_BINARY(add)
CINN_LIKE_BINARY(sub)
CINN_LIKE_BINARY(mul)
CINN_LIKE_BINARY(shift_left)
CINN_LIKE_BINARY(shift_right)
#undef CINN_LIKE_BINARY

#define CINN_LIKE_BITWISE(name, op)                           \
  template <class T>                                          \
  CINN_LIKE_INLINE T name(T a, T b) {                         \
    return a op b;                                            \
  }                                                           \
  template <class T>                                          \
  CINN_LIKE_INLINE Vector<T> name(Vector<T> a, Vector<T> b) { \
    CINN_LIKE_RETURN_PARTS(T, a.part[k] op b.part[k]);        \
  }
CINN_LIKE_BITWISE(and_, &)
CINN_LIKE_BITWISE(or_, |)
CINN_LIKE_BITWISE(xor_, ^)
#undef CINN_LIKE_BITWISE

// The low 32 bits of each 64-bit lane.
template <class R>
CINN_LIKE_INLINE Words low_words(R first, R second) {
  return every_other<0>(Words(first), Words(second));
}

#define CINN_LIKE_COMPARISON(name, op)                                      \
  template <class T>                                                        \
  CINN_LIKE_INLINE bool name(T a, T b) {                                    \
    return a op b;                                                          \
  }                                                                         \
  template <class T>                                                        \
  CINN_LIKE_INLINE Mask name(Vector<T> a, Vector<T> b) {                    \
    if constexpr (sizeof(T) == 8) {                                         \
      return {{low_words(a.part[0] op b.part[0], a.part[1] op b.part[1])}}; \
    } else {                                                                \
      return {{Words(a.part[0] op b.part[0])}};                             \
    }                                                                       \
  }
CINN_LIKE_COMPARISON(equal, ==)
CINN_LIKE_COMPARISON(not_equal, !=)
CINN_LIKE_COMPARISON(less, <)
CINN_LIKE_COMPARISON(less_equal, <=)
#undef CINN_LIKE_COMPARISON

template <class X>
CINN_LIKE_INLINE auto is_nan(X a) {
  return not_equal(a, a);
}
template <class X>
CINN_LIKE_INLINE X copy(X a) {
  return a;
}

template <class X>
CINN_LIKE_INLINE X select(bool condition, X a, X b) {
  return condition ? a : b;
}
// Without a branch, for a condition that the processor cannot predict.
template <class T>
CINN_LIKE_INLINE T blend(bool condition, T a, T b) {
  const u64 x = __builtin_bit_cast(Unsigned<T>, a), y = __builtin_bit_cast(Unsigned<T>, b);
  return from_bits<T>(y ^ ((x ^ y) & -u64{condition}));
}
template <class T>
CINN_LIKE_INLINE Vector<T> select(Mask condition, Vector<T> a, Vector<T> b) {
#if defined(CINN_LIKE_AVX2) || defined(CINN_LIKE_AVX512)
  CINN_LIKE_RETURN_PARTS(T, part_mask<T, k>(condition) < 0 ? a.part[k] : b.part[k]);
#else
  using M = decltype(part_mask<T, 0>(condition));
  CINN_LIKE_RETURN_PARTS(T, Part<T>((part_mask<T, k>(condition) & M(a.part[k])) |
                                    (~part_mask<T, k>(condition) & M(b.part[k]))));
#endif
}

template <class T>
CINN_LIKE_INLINE T fma(T a, T b, T c) {
  return raw::fma(a, b, c);
}
template <class T>
CINN_LIKE_INLINE Vector<T> fma(Vector<T> a, Vector<T> b, Vector<T> c) {
  CINN_LIKE_RETURN_PARTS(T, raw::fma(a.part[k], b.part[k], c.part[k]));
}

// Lane l is at the offset in bits 4 l to 4 l + 3, as where an image is enlarged. Those never fall.
template <u64 kOffsets, class T>
CINN_LIKE_INLINE Vector<T> load_near(const T* p, int first_lane = 0, int last_lane = kLanes - 1) {
#define CINN_LIKE_AT(l) static_cast<int>(kOffsets >> 4 * (l) & 15)
  const Vector<T> near = load(p, and_(lanes_below(CINN_LIKE_AT(last_lane) + 1),
                                      not_(lanes_below(CINN_LIKE_AT(first_lane)))));
  return {{pick<CINN_LIKE_ALL(CINN_LIKE_AT)>(near.part[0], near.part[0])}};
#undef CINN_LIKE_AT
}
template <u64 kOffsets, class T>
CINN_LIKE_INLINE Vector<T> load_near(const T* p, Mask mask) {
  const u32 bits = mask_bits(mask);
  if (bits == 0) return {};
  const Vector<T> near = load_near<kOffsets>(p, __builtin_ctz(bits), 31 - __builtin_clz(bits));
  return {
      {Part<T>(__builtin_convertvector(Ints(mask.part[0]), Raw<If<sizeof(Lane<T>) == 2, i16, i32>>)
                   ? near.part[0]
                   : Part<T>{})}};
}

// Adds the products of the four unsigned bytes of a with the signed ones of b.
CINN_LIKE_INLINE Vector<i32> dot_bytes(Vector<i32> a, Vector<i32> b, Vector<i32> sum) {
  Ints& sums = sum.part[0];
#if defined(CINN_LIKE_AVX512) && defined(__AVX512VNNI__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a.part[0]), "v"(b.part[0]));
#elif defined(CINN_LIKE_AVX2) && defined(__AVXVNNI__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a.part[0]), "x"(b.part[0]));
#elif defined(CINN_LIKE_AVX512) || defined(CINN_LIKE_AVX2)
  // In 16 bits, since the instruction for bytes saturates.
  using Halves = Raw<u16, 2 * kLanes>;
  using SignedHalves = Raw<i16, 2 * kLanes>;
  const auto add_pairs = [&](Halves x, SignedHalves y) CINN_LIKE_LAMBDA {
    Words pairs;
    asm("vpmaddwd %2, %1, %0" : "=v"(pairs) : "v"(x), "v"(y));
    sums = Ints(Words(sums) + pairs);
  };
  add_pairs(Halves(a.part[0]) & 0xff, SignedHalves(Halves(b.part[0]) << 8) >> 8);
  add_pairs(Halves(a.part[0]) >> 8, SignedHalves(b.part[0]) >> 8);
#elif defined(CINN_LIKE_NEON) && defined(__ARM_FEATURE_DOTPROD)
  // It takes signed bytes. With its top bit turned, an unsigned one is 128 less.
  const Ints tops = Ints(Words{} + 0x80808080U);
  Ints excess{};
  asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(excess) : "w"(tops), "w"(b.part[0]));
  asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a.part[0] ^ tops), "w"(b.part[0]));
  sums = Ints(Words(sums) - Words(excess));
#else
  for (int shift = 0; shift < 32; shift += 8)
    sums = Ints(Words(sums) + Words((a.part[0] >> shift & 0xff) *
                                    (Ints(Words(b.part[0]) << (24 - shift)) >> 24)));
#endif
  return sum;
}
CINN_LIKE_INLINE i32 dot_bytes(i32 a, i32 b, i32 sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum =
        static_cast<i32>(static_cast<u32>(sum) + (a >> shift & 0xff) * static_cast<i8>(b >> shift));
  return sum;
}

CINN_LIKE_INLINE Vector<i32> nibble(Vector<i32> word, Vector<i32> place) {
  word.part[0] = word.part[0] >> ((place.part[0] & 7) << 2) & 15;
  return word;
}
CINN_LIKE_INLINE i32 nibble(i32 word, i32 place) { return word >> ((place & 7) << 2) & 15; }

// Ops whose scalar form is a lane of the vector's -------------------------------------------------

#define CINN_LIKE_BY_VECTOR(name, ...)                 \
  template <class T>                                   \
  CINN_LIKE_INLINE Vector<T> name(Vector<T> a) {       \
    CINN_LIKE_RETURN_PARTS(T, __VA_ARGS__(a.part[k])); \
  }                                                    \
  template <class T>                                   \
  CINN_LIKE_INLINE T name(T a) {                       \
    return uniform(name(splat(a)));                    \
  }
CINN_LIKE_BY_VECTOR(sqrt, raw::sqrt)
CINN_LIKE_BY_VECTOR(round, raw::round<raw::kNearest, T>)
CINN_LIKE_BY_VECTOR(floor, raw::round<raw::kDown, T>)
CINN_LIKE_BY_VECTOR(ceil, raw::round<raw::kUp, T>)
#undef CINN_LIKE_BY_VECTOR

template <class T>
CINN_LIKE_INLINE Vector<T> max(Vector<T> a, Vector<T> b) {
  CINN_LIKE_RETURN_PARTS(T, raw::extreme<true, T>(a.part[k], b.part[k]));
}
template <class T>
CINN_LIKE_INLINE Vector<T> min(Vector<T> a, Vector<T> b) {
  CINN_LIKE_RETURN_PARTS(T, raw::extreme<false, T>(a.part[k], b.part[k]));
}
template <class T>
CINN_LIKE_INLINE T max(T a, T b) {
  if constexpr (is_real<T>) return uniform(max(splat(a), splat(b)));
  return maximum(a, b);
}
template <class T>
CINN_LIKE_INLINE T min(T a, T b) {
  if constexpr (is_real<T>) return uniform(min(splat(a), splat(b)));
  return minimum(a, b);
}

// Ops that go lane by lane ------------------------------------------------------------------------

template <class To, class T, class... Rest>
CINN_LIKE_OUTLINE void map_arrays(To (*f)(T, Rest...), To* out, const T* a, const Rest*... rest) {
#pragma GCC unroll 1
  for (int l = 0; l < kLanes; ++l) out[l] = f(a[l], rest[l]...);
}
template <class To, class T>
CINN_LIKE_INLINE Vector<To> map_lanes(To (*f)(T), Vector<T> a) {
  T in[kLanes];
  To out[kLanes];
  store(in, a);
  map_arrays(f, out, in);
  return load(out);
}
template <class T>
CINN_LIKE_INLINE Vector<T> map_lanes(T (*f)(T, T), Vector<T> a, Vector<T> b) {
  T first[kLanes], second[kLanes];
  store(first, a);
  store(second, b);
  map_arrays(f, first, first, second);
  return load(first);
}

template <class T>
static inline T div(T a, T b) {
  if constexpr (is_real<T>) {
    return a / b;
  } else {
    return b == 0 ? 0 : is_signed<T> && b == static_cast<T>(-1) ? neg(a) : a / b;
  }
}
template <class T>
static inline T rem(T a, T b) {
  if constexpr (is_real<T>) {
    return __builtin_fmod(a, b);
  } else {
    return b == 0 || (is_signed<T> && b == static_cast<T>(-1)) ? 0 : a % b;
  }
}
template <class T>
static inline T mod(T a, T b) {
  const T r = rem(a, b);
  if constexpr (is_real<T>) {
    if (r == 0) return __builtin_copysign(0, b);
  }
  return r != 0 && less(r, T{}) != less(b, T{}) ? r + b : r;
}

template <class T>
CINN_LIKE_INLINE Vector<T> div(Vector<T> a, Vector<T> b) {
  if constexpr (is_real<T>) {
    CINN_LIKE_RETURN_PARTS(T, a.part[k] / b.part[k]);
  } else {
    return map_lanes<T>(div<T>, a, b);
  }
}
template <class T>
CINN_LIKE_INLINE Vector<T> rem(Vector<T> a, Vector<T> b) {
  return map_lanes<T>(rem<T>, a, b);
}
template <class T>
CINN_LIKE_INLINE Vector<T> mod(Vector<T> a, Vector<T> b) {
  return map_lanes<T>(mod<T>, a, b);
}

// Conversions -------------------------------------------------------------------------------------

namespace raw {

template <class R>
CINN_LIKE_INLINE Floats from_f16(R a) {
  Floats r;
#if defined(CINN_LIKE_AVX2) || defined(CINN_LIKE_AVX512)
  asm("vcvtph2ps %1, %0" : "=v"(r) : "v"(a));
#elif defined(CINN_LIKE_NEON)
  asm("fcvtl %0.4s, %1.4h" : "=w"(r) : "w"(a));
#else
  const Words wide = __builtin_convertvector(a, Words);
  const Ints size = Ints(wide & 0x7fff);
  const Ints normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & (112 << 23));
  r = size < 0x400 ? __builtin_convertvector(size, Floats) * 0x1p-24f : Floats(normal);
  r = Floats(Words(r) | (wide >> 15 << 31));
#endif
  return r;
}
template <class R>
CINN_LIKE_INLINE Part<f16> to_f16(R a) {
  Part<f16> r;
#if defined(CINN_LIKE_AVX2) || defined(CINN_LIKE_AVX512)
  asm("vcvtps2ph $0, %1, %0" : "=v"(r) : "v"(a));
#elif defined(CINN_LIKE_NEON)
  asm("fcvtn %0.4h, %1.4s" : "=w"(r) : "w"(a));
#else
  const R size = at_most(fill<R>(0x1p16f), abs<f32>(a));
  const Words wide = Words(size);
  const Words normal = (wide - (112 << 23) + 0xfff + (wide >> 13 & 1)) >> 13;
  // A half's last place is a subnormal float16's, so the addition rounds.
  const Words finite = size < 0x1p-14f ? Words(size + 0.5f) - (126 << 23) : normal;
  const Words result = (a != a ? fill<Words>(0x7e00u) : finite) | (Words(a) >> 31 << 15);
  store_truncated(reinterpret_cast<u16*>(&r), Ints(result));
#endif
  return r;
}
template <class R>
CINN_LIKE_INLINE Words to_bf16(R a) {
  const Words wide = Words(a);
  return ((wide + 0x7fff + (wide >> 16 & 1)) | Words(a != a)) >> 16;
}

// Converts half k of 32-bit lanes to 64 bits. g++ converts a whole vector better than a half.
template <class To, int k, class R>
CINN_LIKE_INLINE Part<To> widen(R a) {
#if defined(CINN_LIKE_AVX2) && !defined(__clang__)
  if constexpr (same<R, Floats>) return __builtin_ia32_cvtps2pd256(half<k>(a));
#endif
  const Raw<To> whole = __builtin_convertvector(opaque(a), Raw<To>);
  return read<Part<To>>(reinterpret_cast<const To*>(&whole) + k * kLanes / 2);
}

// A float32 that rounds to 16 bits as x itself does: the odd one of its neighbours, if inexact.
template <class T>
static inline f32 round_to_odd(T x) {
  if constexpr (same<T, f64>) {
    const f32 near = x;
    if (near == x || x != x) return near;
    return from_bits<f32>((bits<f32>(near) - (abs<f32>(near) > abs<f64>(x))) | 1);
  } else {
    const bool negative = less(x, T{});
    u64 size = negative ? -static_cast<u64>(x) : x;
    // Likewise to float64.
    if (size >> 53 != 0) size = (size & ~0x7ffull) | (size & 0x7ff ? 0x800 : 0);
    return round_to_odd(negative ? -static_cast<f64>(size) : size);
  }
}

// clang rounds twice when it converts a NEON vector of 64-bit integers, so it must not make one.
template <class T>
CINN_LIKE_INLINE f32 long_to_f32(T x) {
#ifdef __aarch64__
  asm("" : "+r"(x));
#endif
  return x;
}

template <class T>
constexpr T kHighest = static_cast<T>(~0ull >> (64 - 8 * sizeof(T) + is_signed<T>));
template <class T>
constexpr T kLowest = static_cast<T>(~kHighest<T>);
// The power of two that ends the range of T.
template <class T>
constexpr f32 kPastHighest = 2.0f * ((kHighest<T> >> 1) + 1);

// Truncates and saturates, with NaN as 0.
template <class To, class From>
static inline To to_integer(From x) {
  if (x >= kPastHighest<To>) return kHighest<To>;
  return x > kLowest<To> ? static_cast<To>(x) : x == x ? kLowest<To> : 0;
}

}  // namespace raw

template <class To, class From>
CINN_LIKE_INLINE Vector<To> cast(Vector<From> a) {
  // Lanes of a small unsigned type convert faster as signed ones.
  using Source = If<(sizeof(From) < 4), Ints, Part<From>>;
  if constexpr (same<To, From>) {
    return a;
  } else if constexpr (same<From, f16>) {
    return cast<To>(Vector<f32>{{raw::from_f16(a.part[0])}});
  } else if constexpr (same<From, bf16>) {
    return cast<To>(Vector<f32>{{Floats(a.part[0] << 16)}});
  } else if constexpr (same<From, bool> && same<To, f32>) {
    return {{Floats(a.part[0] & 0x3f800000)}};
  } else if constexpr (same<From, bool>) {
    return cast<To>(Vector<u8>{{a.part[0] >> 31}});
  } else if constexpr (same<To, bool>) {
    return not_equal(a, Vector<From>{});
  } else if constexpr (is_narrow<To> && !same<From, f32>) {
    if constexpr (sizeof(From) < 4) return cast<To>(cast<f32>(a));
    if constexpr (sizeof(From) >= 4) return cast<To>(map_lanes(raw::round_to_odd<From>, a));
  } else if constexpr (same<To, f16>) {
    return {{raw::to_f16(a.part[0])}};
  } else if constexpr (same<To, bf16>) {
    return {{raw::to_bf16(a.part[0])}};
  } else if constexpr (is_real<From> && !is_real<To>) {
    if constexpr (same<From, f32> && (sizeof(To) < 4 || same<To, i32>)) {
      constexpr f32 kMost = same<To, i32> ? 0x1p31f - 128 : raw::kHighest<To>;
      Floats x = Floats(Ints(a.part[0]) & (a.part[0] == a.part[0]));
      x = raw::at_least(raw::fill<Floats>(static_cast<f32>(raw::kLowest<To>)), x);
      Ints r = __builtin_convertvector(raw::at_most(raw::fill<Floats>(kMost), x), Ints);
      if constexpr (same<To, i32>) r |= (x > kMost) & 127;
      return {{Part<To>(r)}};
    } else {
      return map_lanes(raw::to_integer<To, From>, a);
    }
  } else if constexpr (sizeof(From) < 8 && sizeof(To) == 8) {
    CINN_LIKE_RETURN_PARTS(To, raw::widen<To, k>(Source(a.part[0])));
  } else if constexpr (sizeof(From) == 8 && same<To, f32>) {
#ifndef CINN_LIKE_AVX512
    if constexpr (!is_real<From>) {
      return each_lane([=](i64 l) CINN_LIKE_LAMBDA { return raw::long_to_f32(lane(a, l)); });
    }
#endif
    using Half = Raw<f32, kLanes / 2>;
    return {{pick<CINN_LIKE_ALL()>(__builtin_convertvector(a.part[0], Half),
                                   __builtin_convertvector(a.part[1], Half))}};
  } else if constexpr (is_real<To> || sizeof(To) == 8) {
    CINN_LIKE_RETURN_PARTS(To, __builtin_convertvector(Source(a.part[k]), Part<To>));
  } else if constexpr (sizeof(From) == 8) {
    return {{raw::wrap<To, Part<To>>(low_words(a.part[0], a.part[1]))}};
  } else {
    return {{raw::wrap<To, Part<To>>(Words(a.part[0]))}};
  }
}

template <class To, class From>
CINN_LIKE_INLINE To cast(From a) {
  if constexpr (is_narrow<To> || is_narrow<From>) {
    return uniform(cast<To>(splat(a)));
  } else if constexpr (is_real<From> && !is_real<To> && !same<To, bool>) {
    return raw::to_integer<To>(a);
  } else if constexpr (same<To, f32> && sizeof(From) == 8 && !is_real<From>) {
    return raw::long_to_f32(a);
  } else {
    return static_cast<To>(a);
  }
}

template <class To, class From>
CINN_LIKE_INLINE Vector<To> bit_cast(Vector<From> a) {
  if constexpr (sizeof(To) >= 4 || same<To, From>) {
    CINN_LIKE_RETURN_PARTS(To, Part<To>(a.part[k]));
  } else if constexpr (same<To, f16>) {
    return {{__builtin_convertvector(a.part[0], Part<f16>)}};
  } else {
    return {{raw::wrap<To, Part<To>>(__builtin_convertvector(a.part[0], Words))}};
  }
}

template <class To, class From>
CINN_LIKE_INLINE To bit_cast(From a) {
  return __builtin_bit_cast(To, a);
}

}  // namespace cinn_like::simd
// NOLINTEND(misc-redundant-expression)

#endif  // CINN_LIKE_PASSES_CPU_PRINT_SCALAR_OPS_H_
