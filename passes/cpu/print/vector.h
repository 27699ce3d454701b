// The types of kernels for the CPU, and how vectors move between memory and lanes. This text is
// part of every kernel's source, after a definition of CINN_LIKE_LANES, and includes no system
// header: immintrin.h alone takes longer to compile than a kernel.
//
// Any lane count is right on any instruction set, and the one that fills a register is fast.
#ifndef CINN_LIKE_PASSES_CPU_PRINT_VECTOR_H_
#define CINN_LIKE_PASSES_CPU_PRINT_VECTOR_H_

#include "runtime/cpu/kernel_abi.h"

#define CINN_LIKE_INLINE static inline __attribute__((always_inline))
#define CINN_LIKE_OUTLINE static __attribute__((noinline))
#define CINN_LIKE_LAMBDA __attribute__((always_inline))

// The instruction set, if it has a register of the vectors' size.
#if defined(__AVX512VL__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && CINN_LIKE_LANES == 16
#define CINN_LIKE_AVX512
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && CINN_LIKE_LANES == 8
#define CINN_LIKE_AVX2
#elif defined(__SSE2__) && CINN_LIKE_LANES == 4
#define CINN_LIKE_SSE2
#elif defined(__aarch64__) && CINN_LIKE_LANES == 4
#define CINN_LIKE_NEON
#endif

namespace cinn_like::simd {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

constexpr int kLanes = CINN_LIKE_LANES;

template <class A, class B>
constexpr bool same = __is_same(A, B);
template <class T>
constexpr bool is_narrow = same<T, f16> || same<T, bf16>;
template <class T>
constexpr bool is_real = same<T, f32> || same<T, f64>;
template <class T>
constexpr bool is_signed = same<T, i8> || same<T, i16> || same<T, i32> || same<T, i64>;

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using If = typename Choice<kFirst, A, B>::Type;

template <class T>
using Unsigned = If<sizeof(T) == 1, u8, If<sizeof(T) == 2, u16, If<sizeof(T) == 4, u32, u64>>>;

template <class T>
CINN_LIKE_INLINE T from_bits(u64 bits) {
  return __builtin_bit_cast(T, static_cast<Unsigned<T>>(bits));
}

// Vectors -----------------------------------------------------------------------------------------

template <class T, int kCount>
struct RawOf {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};
// The compilers' own vector type.
template <class T, int kCount = kLanes>
using Raw = typename RawOf<T, kCount>::Type;
using Floats = Raw<f32>;
using Ints = Raw<i32>;
using Words = Raw<u32>;

// What a lane holds. Small integers and bfloat16 are extended to 32 bits and true is all ones, so
// lanes line up across types and only loads and stores change widths. float16 stays packed, as its
// conversions want it.
template <class T>
using Lane = If<same<T, f16>, u16, If<(sizeof(T) >= 4), T, If<is_signed<T>, i32, u32>>>;

// 64-bit lanes take two registers, since g++ makes scalar code of a vector wider than one.
template <class T>
constexpr int kPartLanes = sizeof(T) == 8 ? kLanes / 2 : kLanes;
template <class T>
using Part = Raw<Lane<T>, kPartLanes<T>>;

template <class T>
struct Vector {
  Part<T> part[kLanes / kPartLanes<T>];
};
using Mask = Vector<bool>;

// Returns a Vector<T> whose part number k is the expression.
#define CINN_LIKE_RETURN_PARTS(T, ...)    \
  Vector<T> parts;                        \
  {                                       \
    [[maybe_unused]] constexpr int k = 0; \
    parts.part[0] = __VA_ARGS__;          \
  }                                       \
  if constexpr (sizeof(T) == 8) {         \
    [[maybe_unused]] constexpr int k = 1; \
    parts.part[1] = __VA_ARGS__;          \
  }                                       \
  return parts

// These list f(first), f(first + 1) and so on, for half of the lanes and for all.
#define CINN_LIKE_LIST2(f, first) f((first)), f((first) + 1)
#define CINN_LIKE_LIST4(f, first) CINN_LIKE_LIST2(f, first), CINN_LIKE_LIST2(f, (first) + 2)
#define CINN_LIKE_LIST8(f, first) CINN_LIKE_LIST4(f, first), CINN_LIKE_LIST4(f, (first) + 4)
#if CINN_LIKE_LANES == 4
#define CINN_LIKE_HALF CINN_LIKE_LIST2
#elif CINN_LIKE_LANES == 8
#define CINN_LIKE_HALF CINN_LIKE_LIST4
#else
#define CINN_LIKE_HALF CINN_LIKE_LIST8
#endif
#define CINN_LIKE_ALL(f) CINN_LIKE_HALF(f, 0), CINN_LIKE_HALF(f, kLanes / 2)

// Lanes of a and b, numbered through both.
template <int... kFrom, class R>
CINN_LIKE_INLINE auto pick(R a, R b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, kFrom...);
#else
  using Element = decltype(+a[0]);
  constexpr int kCount = sizeof(R) / sizeof(a[0]);
  if constexpr (sizeof...(kFrom) == kCount) {
    return __builtin_shuffle(a, b, decltype(a < b){kFrom...});
  } else {
    return Raw<Element, sizeof...(kFrom)>{(kFrom < kCount ? a : b)[kFrom % kCount]...};
  }
#endif
}

// Hides how a vector was made. g++ 12 can crash on a piece of a reinterpreted splat.
template <class R>
CINN_LIKE_INLINE R opaque(R v) {
#if !defined(__clang__) && defined(CINN_LIKE_NEON)
  asm("" : "+w"(v));
#elif !defined(__clang__) && \
    (defined(CINN_LIKE_SSE2) || defined(CINN_LIKE_AVX2) || defined(CINN_LIKE_AVX512))
  asm("" : "+v"(v));
#endif
  return v;
}

// The compiler computes what is pinned in the order of the text.
CINN_LIKE_INLINE f32 pin(f32 x) { return x; }
CINN_LIKE_INLINE Vector<f32> pin(Vector<f32> v) {
#if defined(CINN_LIKE_NEON)
  asm volatile("" : "+w"(v.part[0]));
#elif defined(CINN_LIKE_SSE2) || defined(CINN_LIKE_AVX2) || defined(CINN_LIKE_AVX512)
  asm volatile("" : "+v"(v.part[0]));
#endif
  return v;
}

// For 32-bit lanes.
template <int kHalf, class R>
CINN_LIKE_INLINE auto half(R whole) {
  using Half = decltype(pick<CINN_LIKE_HALF(, 0)>(whole, whole));
#if defined(CINN_LIKE_AVX2) && !defined(__clang__)
  return Half(__builtin_ia32_vextractf128_si256(Ints(whole), kHalf));
#else
  whole = opaque(whole);
  return Half(pick<CINN_LIKE_HALF(, kHalf * kLanes / 2)>(whole, whole));
#endif
}

// The even lanes of a, then every other lane of b from kFirst. AVX2 shuffles best within halves.
template <int kFirst, class R>
CINN_LIKE_INLINE R every_other(R a, R b) {
#ifdef CINN_LIKE_AVX2
  if constexpr (sizeof(a[0]) == 4) {
    const auto pairs =
        Raw<f64, 4>(__builtin_ia32_shufps256(Floats(a), Floats(b), 0x88 + 0x50 * kFirst));
    return R(pick<0, 2, 1, 3>(pairs, pairs));
  }
#endif
  return pick<CINN_LIKE_HALF(2 *, 0), CINN_LIKE_HALF(kLanes + kFirst + 2 *, 0)>(a, b);
}

template <class T>
CINN_LIKE_INLINE Lane<T> to_lane(T x) {
  if constexpr (is_narrow<T>) {
    return x.bits;
  } else if constexpr (same<T, bool>) {
    return 0u - x;
  } else {
    return x;
  }
}
template <class T>
CINN_LIKE_INLINE T from_lane(Lane<T> x) {
  if constexpr (is_narrow<T>) {
    return {static_cast<u16>(x)};
  } else {
    return static_cast<T>(x);
  }
}

template <class T>
CINN_LIKE_INLINE Vector<T> splat(T x) {
  CINN_LIKE_RETURN_PARTS(T, to_lane(x) - Part<T>{});
}
template <class T>
CINN_LIKE_INLINE T lane(Vector<T> v, i64 i) {
  Lane<T> lanes[kLanes];
  __builtin_memcpy(lanes, &v, sizeof(v));
  return from_lane<T>(lanes[i]);
}
template <class T>
CINN_LIKE_INLINE T uniform(Vector<T> v) {
  return from_lane<T>(v.part[0][0]);
}

template <class F>
CINN_LIKE_INLINE auto each_lane(F f) {
  using T = decltype(f(0));
#define CINN_LIKE_AT(l) to_lane<T>(f(l))
  if constexpr (sizeof(T) == 8) {
    return Vector<T>{{Part<T>{CINN_LIKE_HALF(CINN_LIKE_AT, 0)},
                      Part<T>{CINN_LIKE_HALF(CINN_LIKE_AT, kLanes / 2)}}};
  } else {
    return Vector<T>{{Part<T>{CINN_LIKE_ALL(CINN_LIKE_AT)}}};
  }
#undef CINN_LIKE_AT
}

CINN_LIKE_INLINE Vector<i64> ramp(i64 first, i64 step) {
  const Part<i64> low = first + Part<i64>{CINN_LIKE_HALF(, 0)} * step;
  return {{low, low + kLanes / 2 * step}};
}

template <int kDistance, class T>
CINN_LIKE_INLINE Vector<T> shuffle_xor(Vector<T> v) {
  constexpr int kWithin = kDistance % kPartLanes<T>;
  if constexpr (sizeof(T) == 8) {
    const Part<T> a = v.part[kDistance != kWithin], b = v.part[kDistance == kWithin];
    return {{pick<CINN_LIKE_HALF(kWithin ^, 0)>(a, a), pick<CINN_LIKE_HALF(kWithin ^, 0)>(b, b)}};
  } else {
    return {{pick<CINN_LIKE_ALL(kWithin ^)>(v.part[0], v.part[0])}};
  }
}

// Each lane gets the one that is kDistance before it, and the first ones those of `fill`.
template <int kDistance, class T>
CINN_LIKE_INLINE Vector<T> shift_lanes(Vector<T> v, Vector<T> fill) {
  if constexpr (sizeof(T) < 8) {
    return {{pick<CINN_LIKE_ALL(kLanes - kDistance +)>(fill.part[0], v.part[0])}};
  } else {
    CINN_LIKE_RETURN_PARTS(T, pick<CINN_LIKE_HALF(kLanes / 2 - kDistance +, 0)>(
                                  k == 0 ? fill.part[1] : v.part[0], v.part[k]));
  }
}

// The lanes of a with bit |kSide| set trade with those of b without it. The result is a's if kSide
// is negative, else b's.
template <int kSide, class T>
CINN_LIKE_INLINE Vector<T> swap_blocks(Vector<T> a, Vector<T> b) {
  constexpr int kBit = kSide < 0 ? -kSide : kSide;
#define CINN_LIKE_AT(l) (((l) & kBit ? kPartLanes<T> : 0) + (kSide < 0 ? (l) & ~kBit : (l) | kBit))
  if constexpr (sizeof(T) < 8) {
    return {{pick<CINN_LIKE_ALL(CINN_LIKE_AT)>(a.part[0], b.part[0])}};
  } else if constexpr (kBit == kLanes / 2) {
    return {{a.part[kSide > 0], b.part[kSide > 0]}};
  } else {
    CINN_LIKE_RETURN_PARTS(T, pick<CINN_LIKE_HALF(CINN_LIKE_AT, 0)>(a.part[k], b.part[k]));
  }
#undef CINN_LIKE_AT
}

// Masks -------------------------------------------------------------------------------------------

CINN_LIKE_INLINE Mask lanes_below(i64 n) {
  const i32 count = n < 0 ? 0 : n > kLanes ? kLanes : n;
  return {{Words(Ints{CINN_LIKE_ALL()} < count)}};
}

// Bit l is lane l.
CINN_LIKE_INLINE u32 mask_bits(Mask mask) {
#if defined(CINN_LIKE_AVX512)
  return __builtin_ia32_cvtd2mask512(Ints(mask.part[0]));
#elif defined(CINN_LIKE_AVX2)
  return __builtin_ia32_movmskps256(Floats(mask.part[0]));
#elif defined(CINN_LIKE_SSE2)
  return __builtin_ia32_movmskps(Floats(mask.part[0]));
#else
  Words bits = mask.part[0] & Words{CINN_LIKE_ALL(1u <<)};
#ifdef CINN_LIKE_NEON
  asm("addv %s0, %0.4s" : "+w"(bits));
#else
  for (int l = 1; l < kLanes; ++l) bits[0] |= bits[l];
#endif
  return bits[0];
#endif
}
CINN_LIKE_INLINE bool any(bool x) { return x; }
CINN_LIKE_INLINE bool any(Mask mask) { return mask_bits(mask) != 0; }
CINN_LIKE_INLINE bool all(Mask mask) { return mask_bits(mask) == (1u << kLanes) - 1; }

// The mask of part k of a Vector<T>, in signed lanes of its width.
template <class T, int k>
CINN_LIKE_INLINE auto part_mask(Mask mask) {
  const Ints m = Ints(mask.part[0]);
  if constexpr (sizeof(T) == 8) {
#define CINN_LIKE_AT(l) (k * kLanes + (l)) / 2
    return Part<i64>(pick<CINN_LIKE_ALL(CINN_LIKE_AT)>(m, m));
#undef CINN_LIKE_AT
  } else if constexpr (same<T, f16>) {
    return __builtin_convertvector(m, Raw<i16>);
  } else {
    return m;
  }
}

// Memory ------------------------------------------------------------------------------------------

// The integer that a T of one or two bytes is in memory.
template <class T>
using Stored = If<is_signed<T>, T, Unsigned<T>>;

template <class R>
CINN_LIKE_INLINE R read(const void* p) {
  R r;
  __builtin_memcpy(&r, p, sizeof(r));
  return r;
}
template <class R>
CINN_LIKE_INLINE void write(void* p, R r) {
  __builtin_memcpy(p, &r, sizeof(r));
}

// Extends integers of type S to 32 bits. g++ would convert most of these lane by lane.
template <class S>
CINN_LIKE_INLINE Ints load_extended(const S* p) {
#if defined(__clang__)
  return __builtin_convertvector(read<Raw<S>>(p), Ints);
#elif defined(CINN_LIKE_AVX512)
  const auto from = read<Raw<If<sizeof(S) == 1, char, i16>>>(p);
  if constexpr (same<S, i8>) return __builtin_ia32_pmovsxbd512_mask(from, Ints{}, -1);
  if constexpr (same<S, u8>) return __builtin_ia32_pmovzxbd512_mask(from, Ints{}, -1);
  if constexpr (same<S, i16>) return __builtin_ia32_pmovsxwd512_mask(from, Ints{}, -1);
  if constexpr (same<S, u16>) return __builtin_ia32_pmovzxwd512_mask(from, Ints{}, -1);
#elif defined(CINN_LIKE_AVX2)
  if constexpr (sizeof(S) == 1) {
    const auto from = Raw<char, 16>(Raw<u64, 2>{read<u64>(p)});
    return is_signed<S> ? __builtin_ia32_pmovsxbd256(from) : __builtin_ia32_pmovzxbd256(from);
  } else {
    const auto from = read<Raw<i16>>(p);
    return is_signed<S> ? __builtin_ia32_pmovsxwd256(from) : __builtin_ia32_pmovzxwd256(from);
  }
#elif CINN_LIKE_LANES == 4
  Raw<u16, 8> pairs;
  if constexpr (sizeof(S) == 1) {
    const auto bytes = Raw<u8, 16>(Words{read<u32>(p)});
    pairs = Raw<u16, 8>(pick<0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7>(bytes, bytes));
  } else {
    pairs = Raw<u16, 8>(Part<u64>{read<u64>(p)});
  }
  return Ints(Part<S>(pick<0, 0, 1, 1, 2, 2, 3, 3>(pairs, pairs)) >> (32 - 8 * sizeof(S)));
#else
  return __builtin_convertvector(read<Raw<S>>(p), Ints);
#endif
}

// For lanes that are in the range of S.
template <class S>
CINN_LIKE_INLINE void store_truncated(S* p, Ints v) {
#if defined(CINN_LIKE_AVX2) || defined(CINN_LIKE_SSE2)
#ifdef CINN_LIKE_AVX2
  const Raw<i32, 4> low = half<0>(v), high = half<1>(v);
  const auto pairs =
      same<S, u16> ? __builtin_ia32_packusdw128(low, high) : __builtin_ia32_packssdw128(low, high);
#else
  if constexpr (same<S, u16>) v = Ints(Words(v) << 16) >> 16;
  const auto pairs = __builtin_ia32_packssdw128(v, v);
#endif
  if constexpr (sizeof(S) == 2) {
    __builtin_memcpy(p, &pairs, 2 * kLanes);
  } else {
    const auto bytes = is_signed<S> ? __builtin_ia32_packsswb128(pairs, pairs)
                                    : __builtin_ia32_packuswb128(pairs, pairs);
    __builtin_memcpy(p, &bytes, kLanes);
  }
#elif defined(CINN_LIKE_NEON)
  if constexpr (sizeof(S) == 1) asm("xtn %0.4h, %0.4s" : "+w"(v));
  if constexpr (sizeof(S) == 1) asm("xtn %0.8b, %0.8h" : "+w"(v));
  if constexpr (sizeof(S) == 2) asm("xtn %0.4h, %0.4s" : "+w"(v));
  __builtin_memcpy(p, &v, sizeof(S) * kLanes);
#else
  write(p, __builtin_convertvector(v, Raw<S>));
#endif
}

template <class T>
CINN_LIKE_INLINE Vector<T> load(const T* p) {
  if constexpr (sizeof(T) == sizeof(Lane<T>)) {
    CINN_LIKE_RETURN_PARTS(T, read<Part<T>>(p + k * kPartLanes<T>));
  } else {
    const Ints wide = load_extended(reinterpret_cast<const Stored<T>*>(p));
    return {{Part<T>(same<T, bool> ? wide > 0 : wide)}};
  }
}
template <class T>
CINN_LIKE_INLINE void store(T* p, Vector<T> v) {
  if constexpr (sizeof(T) == sizeof(Lane<T>)) {
    write(p, v.part[0]);
    if constexpr (sizeof(T) == 8) write(p + kLanes / 2, v.part[1]);
  } else {
    store_truncated(reinterpret_cast<Stored<T>*>(p), Ints(v.part[0] >> (same<T, bool> ? 31 : 0)));
  }
}

// Accesses to the lanes whose bits are set: lane l is at index[l], or without an index at l times
// the stride. They are inline loops because a call would evict every vector from its register.
template <class T>
CINN_LIKE_INLINE Vector<T> load_some(const T* p, i64 stride, const i64* index, u32 bits) {
  T lanes[kLanes] = {};
  for (; bits != 0; bits &= bits - 1) {
    const int l = __builtin_ctz(bits);
    lanes[l] = p[index ? index[l] : l * stride];
  }
  return load(lanes);
}
template <class T>
CINN_LIKE_INLINE void store_some(T* p, i64 stride, const i64* index, Vector<T> v, u32 bits) {
  T lanes[kLanes];
  store(lanes, v);
  for (; bits != 0; bits &= bits - 1) {
    const int l = __builtin_ctz(bits);
    p[index ? index[l] : l * stride] = lanes[l];
  }
}

// Any pointer, for builtins whose parameters differ between the compilers.
struct Address {
  const void* p;
  template <class T>
  __attribute__((always_inline)) operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(const_cast<void*>(p));
  }
};

// Whether one instruction does a masked access.
template <class T>
constexpr bool kHasMaskedAccess =
#if defined(CINN_LIKE_AVX512)
    sizeof(T) <= 4;
#elif defined(CINN_LIKE_AVX2)
    sizeof(T) == 4;
#else
    false;
#endif

// With a mask, the other lanes touch no memory and load as zero.
template <class T>
CINN_LIKE_INLINE Vector<T> load(const T* p, Mask mask) {
#if defined(CINN_LIKE_AVX512)
  const u32 bits = mask_bits(mask);
  if constexpr (sizeof(T) == 8) {
    const f64* from = reinterpret_cast<const f64*>(p);
    CINN_LIKE_RETURN_PARTS(
        T, Part<T>(__builtin_ia32_loadupd512_mask(from + 8 * k, Part<f64>{}, bits >> 8 * k)));
  } else if constexpr (sizeof(T) == 4) {
    return {
        {Part<T>(__builtin_ia32_loadups512_mask(reinterpret_cast<const f32*>(p), Floats{}, bits))}};
  } else {
    using Packed = Raw<If<sizeof(T) == 1, char, i16>>;
    Packed lanes = {};
    if constexpr (sizeof(T) == 1) lanes = __builtin_ia32_loaddquqi128_mask(Address{p}, lanes, bits);
    if constexpr (sizeof(T) == 2) lanes = __builtin_ia32_loaddquhi256_mask(Address{p}, lanes, bits);
    return load(reinterpret_cast<const T*>(&lanes));
  }
#else
#ifdef CINN_LIKE_AVX2
  if constexpr (sizeof(T) >= 4) {
    const Floats* from = reinterpret_cast<const Floats*>(p);
    CINN_LIKE_RETURN_PARTS(
        T, Part<T>(__builtin_ia32_maskloadps256(from + k, Ints(part_mask<T, k>(mask)))));
  }
#endif
  return all(mask) ? load(p) : load_some(p, 1, nullptr, mask_bits(mask));
#endif
}
template <class T>
CINN_LIKE_INLINE void store(T* p, Vector<T> v, Mask mask) {
#if defined(CINN_LIKE_AVX512)
  const u32 bits = mask_bits(mask);
  if constexpr (sizeof(T) == 8) {
    f64* to = reinterpret_cast<f64*>(p);
    __builtin_ia32_storeupd512_mask(to, Part<f64>(v.part[0]), bits);
    __builtin_ia32_storeupd512_mask(to + 8, Part<f64>(v.part[1]), bits >> 8);
  } else if constexpr (sizeof(T) == 4) {
    __builtin_ia32_storeups512_mask(reinterpret_cast<f32*>(p), Floats(v.part[0]), bits);
  } else {
    Raw<If<sizeof(T) == 1, char, i16>> lanes;
    store(reinterpret_cast<T*>(&lanes), v);
    if constexpr (sizeof(T) == 1) __builtin_ia32_storedquqi128_mask(Address{p}, lanes, bits);
    if constexpr (sizeof(T) == 2) __builtin_ia32_storedquhi256_mask(Address{p}, lanes, bits);
  }
#else
  // Even AVX2's masked store is worth avoiding: on Zen it takes a dozen cycles.
  if (all(mask)) return store(p, v);
#ifdef CINN_LIKE_AVX2
  if constexpr (sizeof(T) >= 4) {
    Floats* to = reinterpret_cast<Floats*>(p);
    __builtin_ia32_maskstoreps256(to, Ints(part_mask<T, 0>(mask)), Floats(v.part[0]));
    if constexpr (sizeof(T) == 8) {
      __builtin_ia32_maskstoreps256(to + 1, Ints(part_mask<T, 1>(mask)), Floats(v.part[1]));
    }
    return;
  }
#endif
  store_some(p, 1, nullptr, v, mask_bits(mask));
#endif
}

template <class T>
CINN_LIKE_INLINE Vector<T> load_strided(const T* p, i64 stride) {
  if (__builtin_constant_p(stride) && stride == -1) {
    return shuffle_xor<kLanes - 1>(load(p - (kLanes - 1)));
  }
  if (__builtin_constant_p(stride) && stride == 2) {
    // The loads overlap by one, so that the second ends at the last lane's element.
    const Vector<T> a = load(p), b = load(p + (kLanes - 1));
    if constexpr (sizeof(T) == 8) {
      return {{pick<CINN_LIKE_HALF(2 *, 0)>(a.part[0], a.part[1]),
               pick<CINN_LIKE_HALF(1 + 2 *, 0)>(b.part[0], b.part[1])}};
    } else {
      return {{every_other<1>(a.part[0], b.part[0])}};
    }
  }
  return each_lane([=](i64 l) CINN_LIKE_LAMBDA { return p[l * stride]; });
}
// One half of the lanes, each followed by a zero.
template <int kHalf, class R>
CINN_LIKE_INLINE R spaced_half(R r) {
#define CINN_LIKE_AT(l) ((l) % 2 == 0 ? (kHalf * kLanes + (l)) / 2 : kLanes)
  return pick<CINN_LIKE_ALL(CINN_LIKE_AT)>(r, R{});
#undef CINN_LIKE_AT
}
template <class T>
CINN_LIKE_INLINE Vector<T> load_strided(const T* p, i64 stride, Mask mask) {
  if (__builtin_constant_p(stride) && stride == 0)
    return mask_bits(mask) == 0 ? Vector<T>{} : select(mask, splat(*p), Vector<T>{});
  if constexpr (kHasMaskedAccess<T>) {
    if (__builtin_constant_p(stride) && stride == 2) {
      return {{every_other<0>(load(p, {{spaced_half<0>(mask.part[0])}}).part[0],
                              load(p + kLanes, {{spaced_half<1>(mask.part[0])}}).part[0])}};
    }
  }
  return all(mask) ? load_strided(p, stride) : load_some(p, stride, nullptr, mask_bits(mask));
}
template <class T>
CINN_LIKE_INLINE void store_strided(T* p, i64 stride, Vector<T> v, Mask mask) {
#ifdef CINN_LIKE_AVX512
  if constexpr (kHasMaskedAccess<T>) {
    if (__builtin_constant_p(stride) && stride == 2) {
      store(p, Vector<T>{{spaced_half<0>(v.part[0])}}, {{spaced_half<0>(mask.part[0])}});
      return store(p + kLanes, Vector<T>{{spaced_half<1>(v.part[0])}},
                   {{spaced_half<1>(mask.part[0])}});
    }
  }
#endif
  store_some(p, stride, nullptr, v, mask_bits(mask));
}
template <class T>
CINN_LIKE_INLINE void store_strided(T* p, i64 stride, Vector<T> v) {
  if (__builtin_constant_p(stride) && stride == -1) {
    return store(p - (kLanes - 1), shuffle_xor<kLanes - 1>(v));
  }
#ifdef CINN_LIKE_AVX512
  if (kHasMaskedAccess<T> && __builtin_constant_p(stride) && stride == 2)
    return store_strided(p, 2, v, splat(true));
#endif
#pragma GCC unroll 16
  for (int l = 0; l < kLanes; ++l) p[l * stride] = lane(v, l);
}

template <class T>
CINN_LIKE_INLINE Vector<T> gather(const T* p, Vector<i64> indices) {
  return each_lane([=](i64 l) CINN_LIKE_LAMBDA { return p[lane(indices, l)]; });
}
template <class T>
CINN_LIKE_INLINE Vector<T> gather(const T* p, Vector<i64> indices, Mask mask) {
  if (all(mask)) return gather(p, indices);
  i64 index[kLanes];
  store(index, indices);
  return load_some(p, 0, index, mask_bits(mask));
}
// The last of equal indices wins.
template <class T>
CINN_LIKE_INLINE void scatter(T* p, Vector<i64> indices, Vector<T> v, Mask mask = splat(true)) {
  i64 index[kLanes];
  store(index, indices);
  store_some(p, 0, index, v, mask_bits(mask));
}

// A store past the caches, to an address that is aligned to 16 bytes or to the vector's size. The
// thread must call end_streams before another reads the data.
template <class T>
CINN_LIKE_INLINE void stream(T* p, Vector<T> v) {
#ifdef __SSE2__
  constexpr int kBytes = sizeof(T) * kLanes;
  using Piece = If<kBytes == 4, i32, If<kBytes == 8, i64, Raw<i64, 2>>>;
  Piece pieces[kBytes / sizeof(Piece)];
  v.part[0] = opaque(v.part[0]);
  if constexpr (sizeof(T) == 8) v.part[1] = opaque(v.part[1]);
  store(reinterpret_cast<T*>(pieces), v);
  Piece* to = reinterpret_cast<Piece*>(p);
#pragma GCC unroll 8
  for (u32 i = 0; i < kBytes / sizeof(Piece); ++i) {
#ifdef __clang__
    __builtin_nontemporal_store(pieces[i], to + i);
#else
    if constexpr (kBytes == 4) __builtin_ia32_movnti(to + i, pieces[i]);
    if constexpr (kBytes == 8) __builtin_ia32_movnti64(to + i, pieces[i]);
    if constexpr (kBytes >= 16) __builtin_ia32_movntdq(to + i, pieces[i]);
#endif
  }
#else
  store(p, v);
#endif
}
CINN_LIKE_INLINE void end_streams() {
#ifdef __SSE2__
  __builtin_ia32_sfence();
#endif
}
CINN_LIKE_INLINE void prefetch(const void* p) { __builtin_prefetch(p, 0, 2); }

// Indices -----------------------------------------------------------------------------------------

// The divisor is positive. For a dividend that is not negative, and then for any.
CINN_LIKE_INLINE i64 quotient(u64 x, u64 divisor) { return x / divisor; }
CINN_LIKE_INLINE i64 residue(u64 x, u64 divisor) { return x % divisor; }
CINN_LIKE_INLINE i64 floor_quotient(i64 x, i64 divisor) {
  return quotient(x ^ x >> 63, divisor) ^ x >> 63;
}
CINN_LIKE_INLINE i64 floor_residue(i64 x, i64 divisor) {
  return (residue(x ^ x >> 63, divisor) ^ x >> 63) + (divisor & x >> 63);
}
template <class T>
CINN_LIKE_INLINE T minimum(T a, T b) {
  return a < b ? a : b;
}
template <class T>
CINN_LIKE_INLINE T maximum(T a, T b) {
  return a < b ? b : a;
}

// Threads -----------------------------------------------------------------------------------------

CINN_LIKE_INLINE void report_fault(u32* status, u32 number) {
  __atomic_store_n(status, number, __ATOMIC_RELAXED);
}

template <class Body>
CINN_LIKE_INLINE void parallel_for(const KernelHost* host, i64 count, const Body& body) {
  const KernelTask task = [](const void* closure, i64 index, char* scratch) {
    // No store can reach a copy, so its captures stay in registers.
    Body own = *static_cast<const Body*>(closure);
    own(index, scratch);
  };
  host->parallel_for(host, count, task, &body);
}

}  // namespace cinn_like::simd

#endif  // CINN_LIKE_PASSES_CPU_PRINT_VECTOR_H_
