// Integer arithmetic. This folder is built with -fwrapv, so signed results wrap as PTX says.
#include <algorithm>
#include <functional>
#include <limits>
#include <type_traits>

#include "runtime/sim/instructions/instruction_set.h"

namespace cinn_like::sim {
namespace {

__extension__ using Int128 = __int128;

// An integer with twice the bits of T, which holds the bits of any product.
template <typename T>
using Twice = std::conditional_t<
    sizeof(T) == 8, Int128,
    std::conditional_t<std::is_signed_v<T>, std::conditional_t<sizeof(T) == 4, int64_t, int32_t>,
                       std::conditional_t<sizeof(T) == 4, uint64_t, uint32_t>>>;

constexpr auto kWideProduct = []<typename T>(T a, T b) { return Twice<T>{a} * Twice<T>{b}; };
constexpr auto kHighProduct = []<typename T>(T a, T b) {
  return kWideProduct(a, b) >> (8 * sizeof(T));
};

// PTX leaves division by zero unspecified, and it never traps.
constexpr auto kQuotient = []<typename T>(T a, T b) -> T {
  if (b == 0) return ~T{0};
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? -a : a / b;
};
constexpr auto kRemainder = []<typename T>(T a, T b) -> T { return a - kQuotient(a, b) * b; };
constexpr auto kMinimum = [](auto a, auto b) { return std::min(a, b); };
constexpr auto kMaximum = [](auto a, auto b) { return std::max(a, b); };
constexpr auto kMagnitude = []<typename T>(T a) -> T { return std::max<T>(a, -a); };

template <auto kScalar>
void Unary(Instruction& in) {
  const Type type = in.TakeType();
  if (type.kind != Type::kSigned) in.FailOnType();
  const Value a = in.Read(1, type);
  in.Write(0, type,
           WithInteger(in, type, [&]<typename T>(T) { return in.Compute<T(T)>(kScalar, {a}); }));
}

template <auto kScalar>
void Binary(Instruction& in) {
  const Type type = in.TakeType();
  const Value a = in.Read(1, type);
  const Value b = in.Read(2, type);
  in.Write(0, type, WithInteger(in, type, [&]<typename T>(T) {
             return in.Compute<T(T, T)>(kScalar, {a, b});
           }));
}

// Writes `a Operator b`, taking the carry in for addc, subc and madc, and setting it for .cc.
template <typename Operator>
void WriteSum(Instruction& in, Type type, Value a, Value b) {
  const bool carry_in = in.name().back() == 'c';
  const bool carry_out = in.Take("cc");
  const Value carry = carry_in ? in.carry() : in.Constant(0);
  const auto exact = [](auto a, auto b, bool carry) {
    return Operator()(Operator()(Int128{a}, Int128{b}), Int128{carry});
  };
  Value overflow;
  in.Write(
      0, type, WithUnsigned(in, type, [&]<typename T>(T) {
        if (carry_out) {
          overflow = in.Compute<bool(T, T, bool)>(
              [](T a, T b, bool c) { return decltype(exact)()(a, b, c) >> (8 * sizeof(T)) != 0; },
              {a, b, carry});
        }
        return carry_in ? in.Compute<T(T, T, bool)>(exact, {a, b, carry})
                        : in.Compute<T(T, T)>(Operator(), {a, b});
      }));
  if (overflow.low != kNoSlot) in.assembler().Assign(in.carry(), overflow);
}

template <typename Operator>
void AddOrSubtract(Instruction& in) {
  const Type type = in.TakeType();
  const Value a = in.Read(1, type);
  const Value b = in.Read(2, type);
  if (type != Type{Type::kSigned, 4} || !in.Take("sat")) return WriteSum<Operator>(in, type, a, b);
  const auto saturating = [](int64_t a, int64_t b) {
    return std::clamp<int64_t>(Operator()(a, b), std::numeric_limits<int32_t>::min(),
                               std::numeric_limits<int32_t>::max());
  };
  in.Write(0, type, in.Compute<int32_t(int32_t, int32_t)>(saturating, {a, b}));
}

// The product of operands 1 and 2. For .wide, `type` becomes that of the result.
Value IntegerProduct(Instruction& in, Type& type) {
  enum Part : uint8_t { kLow, kHigh, kWide };
  const int part = in.Require({"lo", "hi", "wide"});
  const Value a = in.Read(1, type);
  const Value b = in.Read(2, type);
  const Value product = WithInteger(in, type, [&]<typename T>(T) {
    using Bits = std::make_unsigned_t<T>;
    if (part == kLow) return in.Compute<Bits(Bits, Bits)>(std::multiplies(), {a, b});
    if (part == kHigh) return in.Compute<T(T, T)>(kHighProduct, {a, b});
    if constexpr (sizeof(T) < 8) return in.Compute<Twice<T>(T, T)>(kWideProduct, {a, b});
    return in.FailOnType();
  });
  if (part == kWide) type.bytes *= 2;
  return product;
}

void Multiply(Instruction& in) {
  Type type = in.TakeType();
  const Value product = IntegerProduct(in, type);
  in.Write(0, type, product);
}

void IntegerMultiplyAdd(Instruction& in) {
  Type type = in.TakeType();
  const Value product = IntegerProduct(in, type);
  WriteSum<std::plus<>>(in, type, product, in.Read(3, type));
}

// c plus the products of a's `kLanes` parts with as many of b's bytes.
template <int kLanes>
void DotProduct(Instruction& in) {
  const int first_byte = kLanes == 2 ? 2 * in.Require({"lo", "hi"}) : 0;
  const int a_is_signed = in.TakeType().kind == Type::kSigned ? 1 : 0;
  const int b_is_signed = in.TakeType().kind == Type::kSigned ? 1 : 0;
  const auto dot = [](uint32_t a, uint32_t b, uint32_t c, uint32_t form) {
    const auto part = [](uint32_t word, uint32_t index, uint32_t bits, bool is_signed) {
      const uint32_t top = word << (32 - bits * (index + 1));
      return is_signed ? static_cast<uint32_t>(static_cast<int32_t>(top) >> (32 - bits))
                       : top >> (32 - bits);
    };
    for (uint32_t i = 0; i < kLanes; ++i) {
      c += part(a, i, 32 / kLanes, (form & 4) != 0) * part(b, (form & 2) + i, 8, (form & 8) != 0);
    }
    return c;
  };
  // NVRTC leaves the other bytes undefined.
  const Value used = in.ComputeBits<uint32_t(uint32_t, uint32_t)>(
      std::bit_and(),
      {in.Read(2, kB32), in.Constant(~uint32_t{0} >> (32 - 8 * kLanes) << 8 * first_byte)});
  in.Write(0, kB32,
           in.Compute<uint32_t(uint32_t, uint32_t, uint32_t, uint32_t)>(
               dot, {in.Read(1, kB32), used, in.Read(3, kB32),
                     in.Constant(first_byte + 4 * a_is_signed + 8 * b_is_signed)}));
}

}  // namespace

std::vector<Opcode> IntegerOpcodes() {
  return {
      {"add", AddOrSubtract<std::plus<>>},
      {"addc", AddOrSubtract<std::plus<>>},
      {"sub", AddOrSubtract<std::minus<>>},
      {"subc", AddOrSubtract<std::minus<>>},
      {"mul", Multiply},
      {"mad", IntegerMultiplyAdd},
      {"madc", IntegerMultiplyAdd},
      {"dp2a", DotProduct<2>},
      {"dp4a", DotProduct<4>},
      {"div", Binary<kQuotient>},
      {"rem", Binary<kRemainder>},
      {"min", Binary<kMinimum>},
      {"max", Binary<kMaximum>},
      {"abs", Unary<kMagnitude>},
      {"neg", Unary<std::negate<>{}>},
  };
}

}  // namespace cinn_like::sim
