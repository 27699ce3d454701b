// The primitives of generated kernels. This text starts every kernel's source, so that none needs a
// header and users need no toolkit.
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

#define DEVICE static __device__ __forceinline__

constexpr int kArch = __CUDA_ARCH__ / 10;

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_narrow = same<T, f16> || same<T, bf16>;
template <class T>
constexpr bool is_real = same<T, f32> || same<T, f64>;
template <class T>
constexpr bool is_signed = same<T, i8> || same<T, i16> || same<T, i32> || same<T, i64>;

// Bits --------------------------------------------------------------------------------------------

template <bool kWide>
struct WordOf {
  using Type = u32;
};
template <>
struct WordOf<true> {
  using Type = u64;
};
// The unsigned type of the register that holds a T.
template <class T>
using Word = typename WordOf<sizeof(T) == 8>::Type;

template <class T>
DEVICE Word<T> to_bits(T x) {
  if constexpr (is_narrow<T>)
    return x.bits;
  else if constexpr (same<T, f32>)
    return __float_as_uint(x);
  else if constexpr (same<T, f64>)
    return __double_as_longlong(x);
  else if constexpr (sizeof(T) == 1)
    return (u8)x;
  else if constexpr (sizeof(T) == 2)
    return (u16)x;
  else
    return x;
}

template <class T>
DEVICE T from_bits(Word<T> bits) {
  if constexpr (is_narrow<T>)
    return {(u16)bits};
  else if constexpr (same<T, f32>)
    return __uint_as_float(bits);
  else if constexpr (same<T, f64>)
    return __longlong_as_double(bits);
  else if constexpr (same<T, bool>)
    return (u8)bits != 0;
  else
    return (T)bits;
}

// Conversions -------------------------------------------------------------------------------------

// A float32 that rounds to 16 bits as x itself does.
template <class T>
DEVICE f32 round_to_odd(T x) {
  f32 cut;
  if constexpr (same<T, f64>)
    cut = __double2float_rz(x);
  else if constexpr (is_signed<T>)
    cut = __ll2float_rz(x);
  else
    cut = __ull2float_rz(x);
  return __uint_as_float(__float_as_uint(cut) | ((T)cut != x));
}

// Truncates and saturates, with NaN as 0.
template <class To, class From>
DEVICE To to_integer(From x) {
  if constexpr (sizeof(To) < 4) {
    constexpr i32 kMost = (1 << (8 * sizeof(To) - is_signed<To>)) - 1;
    return (To)max(min(to_integer<i32>(x), kMost), is_signed<To> ? ~kMost : 0);
  } else if constexpr (same<From, f32> && sizeof(To) == 4) {
    return is_signed<To> ? (To)__float2int_rz(x) : (To)__float2uint_rz(x);
  } else if constexpr (same<From, f32>) {
    return x != x ? 0 : is_signed<To> ? (To)__float2ll_rz(x) : (To)__float2ull_rz(x);
  } else if constexpr (sizeof(To) == 4) {
    return x != x ? 0 : is_signed<To> ? (To)__double2int_rz(x) : (To)__double2uint_rz(x);
  } else {
    return x != x ? 0 : is_signed<To> ? (To)__double2ll_rz(x) : (To)__double2ull_rz(x);
  }
}

template <class To, class From>
DEVICE To convert(From x) {
  if constexpr (same<From, f16>) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  } else if constexpr (same<From, bf16>) {
    return __uint_as_float((u32)x.bits << 16);
  } else if constexpr (is_narrow<To> && !same<From, f32>) {
    return convert<To>(sizeof(From) < 4 ? (f32)x : round_to_odd(x));
  } else if constexpr (is_narrow<To>) {
    To narrow;
    if constexpr (same<To, f16>)
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
    else if constexpr (kArch >= 80)
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
    else
      narrow.bits = x != x ? 0x7fff : to_bits(x) + 0x7fff + (to_bits(x) >> 16 & 1) >> 16;
    return narrow;
  } else if constexpr (is_real<From> && !is_real<To> && !same<To, bool>) {
    return to_integer<To>(x);
  } else if constexpr (same<To, f32> && (same<From, i8> || same<From, u8>)) {
    // The conversion instruction has an eighth of an addition's rate, too little to dequantise
    // with.
    return __int_as_float(0x4b400000 + x) - 0x1.8p23f;
  } else {
    return (To)x;
  }
}

// Vectors -----------------------------------------------------------------------------------------

template <class T, int kLanes>
struct Vector {
  u32 word[(kLanes * sizeof(T) + 3) / 4];
};

template <int kLanes, class T>
DEVICE Vector<T, kLanes> load(const T* from) {
  if constexpr (kLanes * sizeof(T) == 16) {
    const uint4 v = *(const uint4*)from;
    return {{v.x, v.y, v.z, v.w}};
  } else if constexpr (kLanes * sizeof(T) == 8) {
    const uint2 v = *(const uint2*)from;
    return {{v.x, v.y}};
  } else if constexpr (kLanes * sizeof(T) == 4) {
    return {{*(const u32*)from}};
  } else {
    return {{*(const u16*)from}};
  }
}

DEVICE u32 in_shared(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// NVRTC takes a vector's load apart and does not always join it again, and in shared memory the
// parts would meet in one bank.
template <int kLanes, int kOffset = 0, class T>
DEVICE Vector<T, kLanes> load_shared(const T* from) {
  Vector<T, kLanes> v;
  if constexpr (sizeof v == 16) {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4+%5];"
                 : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
                 : "r"(in_shared(from)), "n"(kOffset * (int)sizeof(T))
                 : "memory");
  } else if constexpr (sizeof v == 8) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2+%3];"
                 : "=r"(v.word[0]), "=r"(v.word[1])
                 : "r"(in_shared(from)), "n"(kOffset * (int)sizeof(T))
                 : "memory");
  } else {
    v = load<kLanes>(from + kOffset);
  }
  return v;
}

template <class T, int kLanes>
DEVICE void store(T* to, Vector<T, kLanes> v) {
  if constexpr (kLanes * sizeof(T) == 16)
    *(uint4*)to = {v.word[0], v.word[1], v.word[2], v.word[3]};
  else if constexpr (kLanes * sizeof(T) == 8)
    *(uint2*)to = {v.word[0], v.word[1]};
  else if constexpr (kLanes * sizeof(T) == 4)
    *(u32*)to = v.word[0];
  else
    *(u16*)to = v.word[0];
}

template <class T, int kLanes>
DEVICE T lane(const Vector<T, kLanes>& v, int i) {
  if constexpr (sizeof(T) == 8) {
    return from_bits<T>(v.word[2 * i] | (u64)v.word[2 * i + 1] << 32);
  } else if constexpr (is_narrow<T>) {
    T low, high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low.bits), "=h"(high.bits) : "r"(v.word[i / 2]));
    return i % 2 == 0 ? low : high;
  } else {
    return from_bits<T>(v.word[i * sizeof(T) / 4] >> i * sizeof(T) % 4 * 8);
  }
}

// Lanes of a 16-bit float type may be given as float32, which rounds two at a time.
template <class T, class Lane, class... Rest>
DEVICE Vector<T, 1 + sizeof...(Rest)> pack(Lane first, Rest... rest) {
  const Lane x[] = {first, rest...};
  Vector<T, 1 + sizeof...(Rest)> v = {};
#pragma unroll
  for (int i = 0; i <= (int)sizeof...(Rest); ++i) {
    if constexpr (sizeof(T) == 8) {
      v.word[2 * i] = to_bits(x[i]);
      v.word[2 * i + 1] = to_bits(x[i]) >> 32;
    } else if constexpr (sizeof(Lane) == sizeof(T)) {
      v.word[i * sizeof(T) / 4] |= to_bits(x[i]) << i * sizeof(T) % 4 * 8;
    } else if constexpr (kArch < 80) {
      v.word[i / 2] |= to_bits(convert<T>(x[i])) << i % 2 * 16;
    } else if (i % 2 == 0 && same<T, f16>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(v.word[i / 2]) : "f"(x[i + 1]), "f"(x[i]));
    } else if (i % 2 == 0) {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(v.word[i / 2]) : "f"(x[i + 1]), "f"(x[i]));
    }
  }
  return v;
}

template <class T>
DEVICE Vector<T, 2> biased_nibbles(u32 a, i32 a_place, u32 b, i32 b_place) {
  Vector<T, 2> v;
  const u32 bytes = __byte_perm(a >> 4 * (a_place & 1), b >> 4 * (b_place & 1),
                                0x400 + (a_place >> 1 & 3) + (b_place >> 1 & 3) * 0x100);
  asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;"
      : "=r"(v.word[0])
      : "r"(bytes), "n"(same<T, f16> ? 0x64006400 : 0x43004300));
  return v;
}

template <class T>
DEVICE Vector<T, 2> fma_of_pairs(Vector<T, 2> a, Vector<T, 2> b, Vector<T, 2> c) {
  if constexpr (same<T, f16>)
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a.word[0]) : "r"(b.word[0]), "r"(c.word[0]));
  else
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a.word[0]) : "r"(b.word[0]), "r"(c.word[0]));
  return a;
}

template <class T>
DEVICE Vector<T, 8> join_pairs(Vector<T, 2> a, Vector<T, 2> b, Vector<T, 2> c, Vector<T, 2> d) {
  return {{a.word[0], b.word[0], c.word[0], d.word[0]}};
}

template <int kHalf, class T>
DEVICE Vector<T, 8> zip_pairs(Vector<T, 8> a, Vector<T, 8> b) {
  return {{a.word[2 * kHalf], b.word[2 * kHalf], a.word[2 * kHalf + 1], b.word[2 * kHalf + 1]}};
}

// Indices -----------------------------------------------------------------------------------------

// Hides a digit's range from NVRTC. Version 13.0 turns sums of products of small digits into dp2a,
// and can crash while doing so.
DEVICE u32 opaque(u32 x) {
  asm("" : "+r"(x));
  return x;
}
DEVICE u64 opaque(u64 x) { return x; }

// For a dividend that is not negative, and then for any.
template <class T>
DEVICE T quotient(T x, u64 divisor) {
  return opaque((Word<T>)x / (Word<T>)divisor);
}
template <class T>
DEVICE T residue(T x, u64 divisor) {
  return opaque((Word<T>)x % (Word<T>)divisor);
}
template <class T>
DEVICE T floor_quotient(T x, u64 divisor) {
  return x < 0 ? ~quotient(~x, divisor) : quotient(x, divisor);
}
template <class T>
DEVICE T floor_residue(T x, u64 divisor) {
  return x < 0 ? (T)divisor - 1 - residue(~x, divisor) : residue(x, divisor);
}

// An open size, with 2^62 / size rounded up. The rounding times a dividend stays below 2^62, so the
// product's top bits are the quotient.
struct Divisor {
  i32 size;
  u64 reciprocal;
};
DEVICE i32 quotient(i32 x, Divisor by) {
  return opaque((u32)((u32)x * (by.reciprocal >> 32) + __umulhi(x, by.reciprocal) >> 30));
}
DEVICE i32 floor_quotient(i32 x, Divisor by) { return quotient(x ^ x >> 31, by) ^ x >> 31; }
DEVICE i32 residue(i32 x, Divisor by) { return x - quotient(x, by) * by.size; }
DEVICE i32 floor_residue(i32 x, Divisor by) { return x - (u32)floor_quotient(x, by) * by.size; }

// Scalar ops --------------------------------------------------------------------------------------

template <class T>
DEVICE T wrap_add(T a, T b) {
  return (Word<T>)a + (Word<T>)b;
}
template <class T>
DEVICE T wrap_sub(T a, T b) {
  return (Word<T>)a - (Word<T>)b;
}
template <class T>
DEVICE T wrap_mul(T a, T b) {
  return (Word<T>)a * (Word<T>)b;
}
template <class T>
DEVICE T wrap_neg(T a) {
  return 0 - (Word<T>)a;
}
template <class T>
DEVICE bool is_negative(T a) {
  return is_signed<T> && (i64)a < 0;
}
template <class T>
DEVICE T wrap_abs(T a) {
  return is_negative(a) ? wrap_neg(a) : a;
}
template <class T>
DEVICE T sign(T a) {
  return a > 0 ? 1 : a != 0 && a == a ? (T)-1 : a;
}

template <class T>
DEVICE T int_div(T a, T b) {
  return b == 0 ? 0 : is_signed<T> && b == (T)-1 ? wrap_neg(a) : (T)(a / b);
}
template <class T>
DEVICE T int_rem(T a, T b) {
  return b == 0 || (is_signed<T> && b == (T)-1) ? 0 : (T)(a % b);
}
template <class T>
DEVICE T int_mod(T a, T b) {
  const T r = int_rem(a, b);
  return r != 0 && is_negative(r) != is_negative(b) ? (T)(r + b) : r;
}
template <class T>
DEVICE T int_pow(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && base != (T)-1) return 0;
  T result = 1;
  for (Word<T> bits = to_bits(exponent); bits != 0; bits >>= 1, base = wrap_mul(base, base)) {
    if (bits & 1) result = wrap_mul(result, base);
  }
  return result;
}
DEVICE i32 dot_bytes(i32 a, i32 b, i32 sum) {
  for (int shift = 0; shift < 32; shift += 8) sum = (u32)sum + (u8)(a >> shift) * (i8)(b >> shift);
  return sum;
}
DEVICE i32 nibble(i32 word, i32 place) { return word >> 4 * (place & 7) & 15; }
// That plus a whole number. One permutation puts it into the fraction of 2^23.
DEVICE f32 nibble_as_float(i32 word, i32 place, i32 added) {
  f32 shifted;
  asm("prmt.b32 %0, %1, 0x4b000000, %2;"
      : "=f"(shifted)
      : "r"((u32)word >> 4 * (place & 1) & 0x0f0f0f0f), "r"(0x7650 + (place >> 1 & 3)));
  return shifted - (0x1p23f - added);
}
template <class T>
DEVICE T shift_left(T a, T count) {
  return (u64)count < 8 * sizeof(T) ? (Word<T>)a << count : 0;
}
template <class T>
DEVICE T shift_right(T a, T count) {
  return (u64)count < 8 * sizeof(T) ? a >> count : is_negative(a) ? (T)-1 : 0;
}
template <class T>
DEVICE T float_mod(T a, T b) {
  const T r = fmod(a, b);
  return r == 0 ? copysign((T)0, b) : (r < 0) != (b < 0) ? r + b : r;
}

// NaN wins.
template <class T>
DEVICE T maximum(T a, T b) {
  if constexpr (same<T, f32> && kArch >= 80) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else if constexpr (is_real<T>) {
    return a != a || b != b ? a + b : fmax(a, b);
  } else {
    return a < b ? b : a;
  }
}
template <class T>
DEVICE T minimum(T a, T b) {
  if constexpr (same<T, f32> && kArch >= 80) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else if constexpr (is_real<T>) {
    return a != a || b != b ? a + b : fmin(a, b);
  } else {
    return a < b ? a : b;
  }
}

template <class T>
DEVICE T sigmoid(T x) {
  // exp(-x) would overflow while the result is still above zero.
  const T small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

DEVICE f32 div_approx(f32 a, f32 b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
// The bare instructions flush subnormals, which bfloat16 has too. These two end in a multiplication
// that reaches them, for a third of what the instructions' own subnormal handling costs.
DEVICE f32 exp_approx(f32 x) {
  x *= 1.442695041f / 2;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x * x;
}
DEVICE f32 sigmoid_approx(f32 x) {
  x = fma(x, -1.442695041f, -8.0f);
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  x += 0x1p-8f;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x * 0x1p-8f;
}
// Within 4e-7, but not in proportion near 0. The polynomial is a minimax fit to log2(erfc(t)) / t,
// weighted by erfc(t), up to where that is too small to matter.
DEVICE f32 erf_approx(f32 x) {
  const f32 t = minimum(fabs(x), 4.2f);
  f32 tail = fma(fma(0.000100210214f, t, -0.000461512187f), t, -0.00230236561f);
  tail = fma(fma(tail, t, 0.0294526406f), t, -0.148963735f);
  tail = fma(fma(tail, t, -0.918328643f), t, -1.62791371f) * t;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
  return copysign(1 - tail, x);
}
DEVICE f32 sqrt_approx(f32 x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE f32 tanh_approx(f32 x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Threads -----------------------------------------------------------------------------------------

template <class T>
DEVICE T shuffle_xor(T x, int distance) {
  return from_bits<T>(__shfl_xor_sync(~0u, to_bits(x), distance));
}

template <class T, int kLanes>
DEVICE Vector<T, 2 * kLanes> swap_halves(Vector<T, kLanes> a, Vector<T, kLanes> b) {
  const bool odd = threadIdx.x & 1;
  const u32 low = shuffle_xor(odd ? a.word[0] : b.word[0], 1);
  const u32 high = shuffle_xor(odd ? a.word[1] : b.word[1], 1);
  return {{odd ? low : a.word[0], odd ? high : a.word[1], odd ? b.word[0] : low,
           odd ? b.word[1] : high}};
}

DEVICE void warp_barrier() { __syncwarp(); }

DEVICE void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");
}
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory"); }

template <class T>
DEVICE T load_from_peer(const T* own, u32 block) {
  u64 address;
  asm("mapa.u64 %0, %1, %2;" : "=l"(address) : "l"(own), "r"(block));
  return *(const T*)address;
}

// The blocks' additions come to 2^31, so the top bit flips when the last one arrives and the other
// bits are zero again for the next use.
DEVICE void grid_barrier(u32* counter, u32 blocks) {
  __syncthreads();
  if (threadIdx.x == 0) {
    const u32 share = blockIdx.x % blocks == 0 ? 0x80000000u - (blocks - 1) : 1;
    u32 before, now;
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(counter), "r"(share)
                 : "memory");
    do {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
    } while ((i32)(before ^ now) >= 0);
  }
  __syncthreads();
}

// Whether this is the last of `count` arrivals, which wraps the counter back to zero.
DEVICE bool is_last_arrival(u32* counter, u32 count) {
  u32 before = 0;
  asm volatile("atom.inc.acq_rel.gpu.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(count - 1)
               : "memory");
  return before == count - 1;
}

DEVICE bool arrive_last(u32* counter, u32 blocks) {
  __syncthreads();
  return __syncthreads_or(threadIdx.x == 0 && is_last_arrival(counter, blocks));
}

DEVICE bool warp_arrive_last(u32* counter, u32 warps) {
  __syncwarp();
  const bool is_last = threadIdx.x % 32 == 0 && is_last_arrival(counter, warps);
  __syncwarp();
  return __any_sync(~0u, is_last);
}

DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

DEVICE void await_previous() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
}

// A thread reports its fault as it ends, so that no branch stands between an index and its load.
struct FaultReporter {
  u32* status;
  u32 number;

  __device__ __forceinline__ ~FaultReporter() {
    if (number == 0) return;
    // The status word's top bit asks for a trap, which fails the next synchronisation.
    u32 traps;
    asm volatile("ld.relaxed.sys.u32 %0, [%1];" : "=r"(traps) : "l"(status));
    traps &= 0x80000000u;
    asm volatile("st.relaxed.sys.u32 [%0], %1;" ::"l"(status), "r"(traps | number));
    if (traps != 0) asm volatile("fence.acq_rel.sys;\n\ttrap;");
  }
};
