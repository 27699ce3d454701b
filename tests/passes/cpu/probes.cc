// Defines the function CINN_LIKE_PROBES. Like a kernel, this includes no system header, and so
// shares no inline function with code for another instruction set.
#include "tests/passes/cpu/probes.h"

#include "passes/cpu/print/vector_math.h"

namespace cinn_like::simd {
namespace {

template <class T, class First, class... Rest>
constexpr int Position() {
  if constexpr (same<T, First>) {
    return 0;
  } else {
    return 1 + Position<T, Rest...>();
  }
}
#define INTEGERS i8, i16, i32, i64, u8, u16, u32, u64
#define REALS f32, f64
#define ALL_TYPES bool, INTEGERS, f16, bf16, REALS
template <class T>
constexpr int kDType = Position<T, ALL_TYPES>();

// An Op has a name, an arity and an Apply of three operands.
template <class Op, class T, class First>
void OnScalars(const void* a, const void* b, const void* c, void* out) {
  const auto result = Op::Apply(*static_cast<const First*>(a), *static_cast<const T*>(b),
                                *static_cast<const T*>(c));
  __builtin_memcpy(out, &result, sizeof(result));
}
template <class Op, class T, class First, class Result>
void OnVectors(const void* a, const void* b, const void* c, void* out) {
  const Vector<First> x = load(static_cast<const First*>(a));
  Vector<T> y = {}, z = {};
  if constexpr (Op::kArity > 1) y = load(static_cast<const T*>(b));
  if constexpr (Op::kArity > 2) z = load(static_cast<const T*>(c));
  store(static_cast<Result*>(out), Op::Apply(x, y, z));
}
template <class Op, class T, class First = T>
void AddOp(Probes& probes) {
  using Result = decltype(Op::Apply(First{}, T{}, T{}));
  probes.ops[probes.op_count++] = {Op::kName, kDType<T>, kDType<Result>, OnScalars<Op, T, First>,
                                   OnVectors<Op, T, First, Result>};
}
template <class Op, class... T>
void AddOps(Probes& probes) {
  (AddOp<Op, T>(probes), ...);
}

// The constant in the form of the other operand.
inline f32 Like(f32, f32 constant) { return constant; }
CINN_LIKE_INLINE Vector<f32> Like(Vector<f32>, f32 constant) { return splat(constant); }

#define OP(Op, name, arity, result)                                                \
  struct Op {                                                                      \
    static constexpr const char* kName = name;                                     \
    static constexpr int kArity = arity;                                           \
    template <class A, class X>                                                    \
    CINN_LIKE_INLINE auto Apply(A a, [[maybe_unused]] X b, [[maybe_unused]] X c) { \
      return result;                                                               \
    }                                                                              \
  };

// clang-format off
#define EACH_OP(UNARY, BINARY, OTHER)                                                              \
  UNARY(copy, bool, INTEGERS, REALS) UNARY(neg, INTEGERS, REALS) UNARY(abs, INTEGERS, REALS)       \
  UNARY(sign, INTEGERS, REALS) UNARY(not_, bool, INTEGERS) UNARY(is_nan, REALS)                    \
  UNARY(floor, REALS) UNARY(ceil, REALS) UNARY(round, REALS) UNARY(sqrt, REALS)                    \
  UNARY(rsqrt, REALS) UNARY(exp, REALS) UNARY(expm1, REALS) UNARY(log, REALS) UNARY(log1p, REALS)  \
  UNARY(tanh, REALS) UNARY(sigmoid, REALS) UNARY(erf, REALS) UNARY(sin, REALS) UNARY(cos, REALS)   \
  UNARY(tan, REALS) UNARY(asin, REALS) UNARY(acos, REALS) UNARY(atan, REALS) UNARY(sinh, REALS)    \
  UNARY(cosh, REALS) UNARY(asinh, REALS) UNARY(acosh, REALS) UNARY(atanh, REALS)                   \
  BINARY(add, INTEGERS, REALS) BINARY(sub, INTEGERS, REALS) BINARY(mul, INTEGERS, REALS)           \
  BINARY(div, INTEGERS, REALS) BINARY(rem, INTEGERS, REALS) BINARY(mod, INTEGERS, REALS)           \
  BINARY(pow, INTEGERS, REALS) BINARY(max, bool, INTEGERS, REALS)                                  \
  BINARY(min, bool, INTEGERS, REALS) BINARY(and_, bool, INTEGERS) BINARY(or_, bool, INTEGERS)      \
  BINARY(xor_, bool, INTEGERS) BINARY(shift_left, INTEGERS) BINARY(shift_right, INTEGERS)          \
  BINARY(equal, bool, INTEGERS, REALS) BINARY(not_equal, bool, INTEGERS, REALS)                    \
  BINARY(less, bool, INTEGERS, REALS) BINARY(less_equal, bool, INTEGERS, REALS)                    \
  OTHER(fma, fma(a, b, c), REALS) OTHER(dot_bytes, dot_bytes(a, b, c), i32) OTHER(nibble, nibble(a, b), i32)                                                                \
  UNARY(exp_approx, f32) UNARY(sqrt_approx, f32) UNARY(tanh_approx, f32)                           \
  UNARY(sigmoid_approx, f32) UNARY(erf_approx, f32) UNARY(fast_exp2, f32) BINARY(div_approx, f32)  \
  OTHER(max_zero, max(a, Like(a, 0.0f)), f32) OTHER(min_zero, min(Like(a, 0.0f), a), f32)          \
  OTHER(max_minus_zero, max(Like(a, -0.0f), a), f32)                                               \
  OTHER(min_minus_zero, min(a, Like(a, -0.0f)), f32)                                               \
  OTHER(max_one, max(a, Like(a, 1.0f)), f32) OTHER(min_one, min(a, Like(a, 1.0f)), f32)            \
  OTHER(max_nan, max(a, Like(a, __builtin_nanf(""))), f32)                                         \
  OTHER(min_nan, min(a, Like(a, __builtin_nanf(""))), f32)
// clang-format on

#define DEFINE_UNARY(name, ...) OP(Op_##name, #name, 1, name(a))
#define DEFINE_BINARY(name, ...) OP(Op_##name, #name, 2, name(a, b))
#define DEFINE_OTHER(name, result, ...) OP(Op_##name, #name, 3, result)
EACH_OP(DEFINE_UNARY, DEFINE_BINARY, DEFINE_OTHER)
OP(Select, "select", 3, select(a, b, c))
template <class To>
OP(Cast, "cast", 1, cast<To>(a))
template <class To>
OP(BitCast, "bit_cast", 1, bit_cast<To>(a))

template <class T>
void Load(const Place& place, void* lanes) {
  const T* p = static_cast<const T*>(place.p);
  const Mask mask = place.mask ? load(place.mask) : Mask{};
  Vector<T> v = {};
  switch (place.access) {
    case Access::kWhole:
    case Access::kStreamed:
      v = place.mask ? load(p, mask) : load(p);
      break;
    case Access::kStrided:
      v = place.mask ? load_strided(p, place.stride, mask) : load_strided(p, place.stride);
      break;
    case Access::kReversed:
      v = place.mask ? load_strided(p, -1, mask) : load_strided(p, -1);
      break;
    case Access::kEveryOther:
      v = place.mask ? load_strided(p, 2, mask) : load_strided(p, 2);
      break;
    case Access::kIndexed:
      v = place.mask ? gather(p, load(place.indices), mask) : gather(p, load(place.indices));
      break;
  }
  store(static_cast<T*>(lanes), v);
}

template <class T>
void Store(const Place& place, const void* lanes) {
  T* p = static_cast<T*>(place.p);
  const Mask mask = place.mask ? load(place.mask) : Mask{};
  const Vector<T> v = load(static_cast<const T*>(lanes));
  switch (place.access) {
    case Access::kWhole:
      return place.mask ? store(p, v, mask) : store(p, v);
    case Access::kStreamed:
      stream(p, v);
      return end_streams();
    case Access::kStrided:
    case Access::kEveryOther:
      return place.mask ? store_strided(p, place.stride, v, mask)
                        : store_strided(p, place.stride, v);
    case Access::kReversed:
      return place.mask ? store_strided(p, -1, v, mask) : store_strided(p, -1, v);
    case Access::kIndexed:
      return place.mask ? scatter(p, load(place.indices), v, mask)
                        : scatter(p, load(place.indices), v);
  }
}

template <class T, int kDistance = 1>
void Shuffle(const void* first, const void* second, void* to) {
  const Vector<T> a = load(static_cast<const T*>(first)), b = load(static_cast<const T*>(second));
  T* out = static_cast<T*>(to);
  if constexpr (kDistance < kLanes) {
    store(out, shuffle_xor<kDistance>(a));
    store(out + kLanes, swap_blocks<-kDistance>(a, b));
    store(out + 2 * kLanes, swap_blocks<kDistance>(a, b));
    Shuffle<T, 2 * kDistance>(first, second, out + 3 * kLanes);
  } else {
    for (int l = 0; l < kLanes; ++l) store(out + l * kLanes, splat(lane(a, l)));
  }
}

template <class... T>
void AddBitCastsAmong(Probes& probes) {
  (AddOps<BitCast<T>, T...>(probes), ...);
}

template <class... T>
void AddForEveryType(Probes& probes) {
  (AddOps<Cast<T>, ALL_TYPES>(probes), ...);
  (AddOp<Select, T, bool>(probes), ...);
  ((probes.moves[probes.move_count++] = {kDType<T>, Load<T>, Store<T>, Shuffle<T>}), ...);
}

}  // namespace

void CINN_LIKE_PROBES(Probes& probes) {
  probes.lanes = kLanes;
#define ADD(name, ...) AddOps<Op_##name, __VA_ARGS__>(probes);
#define ADD_OTHER(name, result, ...) ADD(name, __VA_ARGS__)
  EACH_OP(ADD, ADD, ADD_OTHER)
  AddForEveryType<ALL_TYPES>(probes);
  AddBitCastsAmong<i8, u8>(probes);
  AddBitCastsAmong<i16, u16, f16, bf16>(probes);
  AddBitCastsAmong<i32, u32, f32>(probes);
  AddBitCastsAmong<i64, u64, f64>(probes);
  probes.lanes_below = [](i64 n, bool* lanes) {
    store(lanes, lanes_below(n));
    return any(lanes_below(n));
  };
  probes.ramp = [](i64 first, i64 step, i64* lanes) { store(lanes, ramp(first, step)); };
  probes.floor_divide = [](i64 x, i64 divisor, i64* rest) {
    *rest = floor_residue(x, divisor);
    return floor_quotient(x, divisor);
  };
}

}  // namespace cinn_like::simd
