// The inexact ops of hlir/scalar_op.cc for kernels on the CPU. This text is part of every kernel's
// source, like vector.h.
#ifndef CINN_LIKE_PASSES_CODEGEN_CPU_VECTOR_MATH_H_
#define CINN_LIKE_PASSES_CODEGEN_CPU_VECTOR_MATH_H_

#include "passes/codegen/cpu/scalar_ops.h"

namespace cinn_like::simd {

#define CINN_LIKE_LIBM(name, ...)                \
  template <class T>                             \
  static inline T name(T a) {                    \
    return __VA_ARGS__;                          \
  }                                              \
  template <class T>                             \
  CINN_LIKE_INLINE Vector<T> name(Vector<T> a) { \
    return map_lanes<T, T>(name<T>, a);          \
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
CINN_LIKE_LIBM(rsqrt, 1 / __builtin_sqrt(a))
CINN_LIKE_LIBM(sigmoid, 1 / (1 + __builtin_exp(-a)))
CINN_LIKE_LIBM(fast_exp2, a < -126 ? 0 : __builtin_exp2(a))

// A negative power of an integer truncates toward zero.
template <class T>
static inline T pow(T base, T exponent) {
  if constexpr (is_real<T>) {
    return __builtin_pow(base, exponent);
  } else {
    if (less(exponent, T{}) && base != 1 && base != static_cast<T>(-1)) return 0;
    T result = 1;
    for (Unsigned<T> bits = exponent; bits != 0; bits >>= 1, base = mul(base, base)) {
      if (bits & 1) result = mul(result, base);
    }
    return result;
  }
}
template <class T>
CINN_LIKE_INLINE Vector<T> pow(Vector<T> base, Vector<T> exponent) {
  return map_lanes<T>(pow<T>, base, exponent);
}

template <class X>
CINN_LIKE_INLINE X div_approx(X a, X b) {
  return div(a, b);
}
template <class X>
CINN_LIKE_INLINE X exp_approx(X a) {
  return exp(a);
}
template <class X>
CINN_LIKE_INLINE X sqrt_approx(X a) {
  return sqrt(a);
}
template <class X>
CINN_LIKE_INLINE X tanh_approx(X a) {
  return tanh(a);
}
template <class X>
CINN_LIKE_INLINE X sigmoid_approx(X a) {
  return sigmoid(a);
}
template <class X>
CINN_LIKE_INLINE X erf_approx(X a) {
  return erf(a);
}

}  // namespace cinn_like::simd

#endif  // CINN_LIKE_PASSES_CODEGEN_CPU_VECTOR_MATH_H_
