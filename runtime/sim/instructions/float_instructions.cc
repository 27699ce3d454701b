// Floating-point arithmetic. An .approx instruction gives the host's result, which is within the
// error that PTX allows but is not the hardware's bit for bit.
#include <array>
#include <cmath>
#include <functional>

#include "runtime/sim/instructions/float_formats.h"
#include "runtime/sim/instructions/instruction_set.h"

namespace cinn_like::sim {
namespace {

constexpr auto kFusedMultiplyAdd = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
constexpr auto kFloatMagnitude = [](auto a) { return std::abs(a); };
constexpr auto kReciprocal = [](auto a) { return 1 / a; };
constexpr auto kRoot = [](auto a) { return std::sqrt(a); };
constexpr auto kReciprocalRoot = [](double a) { return 1 / std::sqrt(a); };
constexpr auto kExp2 = [](auto a) { return std::exp2(a); };
constexpr auto kLog2 = [](auto a) { return std::log2(a); };
constexpr auto kSine = [](auto a) { return std::sin(a); };
constexpr auto kCosine = [](auto a) { return std::cos(a); };
constexpr auto kTanh = [](auto a) { return std::tanh(a); };

// It multiplies by a reciprocal, which is flushed to zero for the largest divisors.
constexpr auto kApproximateQuotient = []<typename T>(T a, T b) {
  return std::abs(b) > 0x1p126F ? a * std::copysign(T{0}, b) : a / b;
};

// -0 is less than +0. A single NaN is ignored, unless the instruction has .NaN.
template <bool kMaximum, bool kKeepNaN>
constexpr auto kExtreme = []<typename T>(T a, T b) {
  const bool a_is_less = a < b || (a == b && std::copysign(T{1}, a) < 0);
  const T ordered = a_is_less == kMaximum ? b : a;
  const T without_a = kKeepNaN ? a : b;
  const T without_b = kKeepNaN ? b : a;
  const T unless_a = std::isnan(b) ? without_b : ordered;
  return std::isnan(a) ? without_a : unless_a;
};

// The 64-bit approximations see only the high word of their operand, and give only a high word.
template <auto kScalar>
constexpr auto kCoarse = [](uint32_t high) -> uint64_t {
  const double result = Flushed(kScalar(Flushed(std::bit_cast<double>(uint64_t{high} << 32))));
  return std::isnan(result) ? 0x7fffffffULL << 32 : std::bit_cast<uint64_t>(result) >> 32 << 32;
};

using Operands = std::array<Value, 3>;

template <auto kScalar, int kArity, typename T>
Value Apply(Instruction& in, const Operands& x, Rounding rounding) {
  const auto scalar = [](auto... a) { return Canonical(static_cast<T>(kScalar(a...))); };
  if constexpr (kArity == 1) {
    return in.Compute<T(T)>(scalar, {x[0]}, rounding);
  } else if constexpr (kArity == 2) {
    return in.Compute<T(T, T)>(scalar, {x[0], x[1]}, rounding);
  } else {
    return in.Compute<T(T, T, T)>(scalar, {x[0], x[1], x[2]}, rounding);
  }
}

// An operation in both of the widths that the host has.
struct Operation {
  int arity;
  Value (*in_float32)(Instruction&, const Operands&, Rounding);
  Value (*in_float64)(Instruction&, const Operands&, Rounding);
};

template <auto kScalar, int kArity>
constexpr Operation kOperation = {kArity, Apply<kScalar, kArity, float>,
                                  Apply<kScalar, kArity, double>};

// Rounding a float64 sum again could go wrong only if that sum is inexact, so an inexact one is
// made odd. The product of two 16-bit floats is exact.
constexpr auto kOddMultiplyAdd = [](double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double from_c = sum - product;
  const double error = (product - (sum - from_c)) + (c - from_c);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<uint64_t>(sum) & 1) != 0) return sum;
  return std::nextafter(sum, error * std::numeric_limits<double>::infinity());
};

// A float32 has over twice the precision of either 16-bit format, so rounding twice is harmless for
// all but the fused multiply-add.
Value InNarrowFloats(Instruction& in, Operation operation, Type type, const Operands& packed) {
  const Type element{type.kind, 2};
  std::vector<Value> results;
  for (int half = 0; half < type.bytes / 2; ++half) {
    Operands x;
    for (int i = 0; i < operation.arity; ++i) {
      x[i] = WidenToFloat32(in, element, UnpackElement(in, {packed[i].low}, element, half));
    }
    const bool fused = in.name() == "fma";
    const Value wide =
        fused ? in.Compute<double(float, float, float)>(kOddMultiplyAdd, {x[0], x[1], x[2]})
              : operation.in_float32(in, x, Rounding::kNearest);
    results.push_back(
        RoundToNarrow(in, element, fused ? kFloat64 : kFloat32, wide, Rounding::kNearest));
  }
  return {PackWords(in, results, 2)[0]};
}

void Arithmetic(Instruction& in, Operation operation, Rounding rounding = Rounding::kNearest,
                bool saturate = false) {
  const Type type = in.TakeType();
  const bool flush = type == kFloat32 && in.Take("ftz");
  Operands x;
  for (int i = 0; i < operation.arity; ++i) {
    x[i] = in.Read(i + 1, type);
    if (flush) x[i] = FlushToZero(in, x[i]);
  }
  Value result;
  if (type.is_narrow_float()) {
    if (rounding != Rounding::kNearest) in.Fail("16-bit arithmetic rounds to nearest");
    result = InNarrowFloats(in, operation, type, x);
  } else {
    result = (type == kFloat32 ? operation.in_float32 : operation.in_float64)(in, x, rounding);
  }
  if (flush) result = FlushToZero(in, result);
  in.Write(0, type, saturate ? Saturate(in, type, result) : result);
}

template <auto kScalar>
void Exact(Instruction& in) {
  Arithmetic(in, kOperation<kScalar, 1>);
}

template <auto kScalar, int kArity>
void Rounded(Instruction& in) {
  const Rounding rounding = in.TakeRounding().value_or(Rounding::kNearest);
  Arithmetic(in, kOperation<kScalar, kArity>, rounding, in.Take("sat"));
}

template <auto kScalar>
void Approximate(Instruction& in) {
  in.Require({"approx"});
  Arithmetic(in, kOperation<kScalar, 1>);
}

template <auto kScalar>
void RoundedOrApproximate(Instruction& in) {
  if (const std::optional<Rounding> rounding = in.TakeRounding()) {
    return Arithmetic(in, kOperation<kScalar, 1>, *rounding);
  }
  if (in.LastType() != kFloat64 || !in.Take("ftz")) return Approximate<kScalar>(in);
  in.Require({"approx"});
  const Value a = in.Read(1, in.TakeType());
  in.Write(0, kFloat64, in.Compute<uint64_t(uint32_t)>(kCoarse<kScalar>, {{a.high}}));
}

void Divide(Instruction& in) {
  if (in.Take("approx")) return Arithmetic(in, kOperation<kApproximateQuotient, 2>);
  if (in.Take("full")) return Arithmetic(in, kOperation<std::divides<>{}, 2>);
  Arithmetic(in, kOperation<std::divides<>{}, 2>,
             static_cast<Rounding>(in.Require({"rn", "rz", "rm", "rp"})));
}

// From sm_100 there may be three operands.
template <auto kScalar>
void Extreme(Instruction& in) {
  constexpr auto kOfThree = [](auto a, auto b, auto c) { return kScalar(kScalar(a, b), c); };
  Arithmetic(in, in.operand_count() == 4 ? kOperation<kOfThree, 3> : kOperation<kScalar, 2>);
}

template <bool kMaximum>
void MinOrMax(Instruction& in) {
  if (in.Take("NaN")) return Extreme<kExtreme<kMaximum, true>>(in);
  Extreme<kExtreme<kMaximum, false>>(in);
}

// The sign comes from the first operand.
void CopySign(Instruction& in) {
  const Type type = in.TakeType();
  in.Write(0, type, WithFloat(in, type, [&]<typename T>(T) {
             return in.Compute<T(T, T)>([](T sign, T a) { return std::copysign(a, sign); },
                                        {in.Read(1, type), in.Read(2, type)});
           }));
}

}  // namespace

std::vector<Opcode> FloatOpcodes() {
  return {
      {"add", Rounded<std::plus<>{}, 2>},
      {"sub", Rounded<std::minus<>{}, 2>},
      {"mul", Rounded<std::multiplies<>{}, 2>},
      {"fma", Rounded<kFusedMultiplyAdd, 3>},
      {"mad", Rounded<kFusedMultiplyAdd, 3>},
      {"div", Divide},
      {"min", MinOrMax<false>},
      {"max", MinOrMax<true>},
      {"abs", Exact<kFloatMagnitude>},
      {"neg", Exact<std::negate<>{}>},
      {"copysign", CopySign},
      {"rcp", RoundedOrApproximate<kReciprocal>},
      {"sqrt", RoundedOrApproximate<kRoot>},
      {"rsqrt", RoundedOrApproximate<kReciprocalRoot>},
      {"ex2", Approximate<kExp2>},
      {"lg2", Approximate<kLog2>},
      {"sin", Approximate<kSine>},
      {"cos", Approximate<kCosine>},
      {"tanh", Approximate<kTanh>},
  };
}

}  // namespace cinn_like::sim
