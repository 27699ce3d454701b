// Casts to and from the storage types, as arithmetic on their bits. No back end then needs more of
// such a type than to move it as a byte.
#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "hlir/bit_cast.h"
#include "hlir/ops.h"
#include "passes/graph/passes.h"
#include "passes/graph/rebuild.h"
#include "passes/graph/rewriter.h"

namespace cinn_like {
namespace {

Value WithNumber(ScalarOp op, Value x, uint64_t bits) {
  return Map(op, {x, x.builder().Constant(Tensor::FromScalar(Scalar::FromBits(x.dtype(), bits)))});
}

Value ToFloat8(Value x, DType to) {
  using enum ScalarOp;
  const DType real = x.dtype() == kF64 ? kF64 : kF32;
  const DType word = real == kF64 ? kU64 : kU32;
  const int fraction = kDTypes[to].fraction_bits;
  const int dropped = kDTypes[real].fraction_bits - fraction;
  const auto bits_of_power = [&](int exponent) {
    return Scalar::FromDouble(real, std::ldexp(1, exponent)).bits();
  };
  const Value bits = BitCast(Converted(x, real), word);
  const Value magnitude = WithNumber(kAnd, bits, Scalar::Highest(word).bits() >> 1);
  // To nearest even. A carry goes on into the exponent.
  const Value odd = WithNumber(kAnd, WithNumber(kShiftRight, magnitude, dropped), 1);
  const uint64_t bias = (1ULL << (dropped - 1)) - 1 - bits_of_power(-ExponentBias(to));
  Value code =
      WithNumber(kMin, WithNumber(kShiftRight, WithNumber(kAdd, magnitude + odd, bias), dropped),
                 OverflowBits(to));
  // The floats above this power of two are as far apart as the subnormal results.
  const int shifter = 1 - ExponentBias(to) + dropped;
  const Value subnormal =
      WithNumber(kSub, BitCast(BitCast(magnitude, real) + std::ldexp(1, shifter), word),
                 bits_of_power(shifter));
  code = Select(WithNumber(kLess, magnitude, bits_of_power(1 - ExponentBias(to))), subnormal, code);
  if (kDTypes[to].has_infinities)
    code = Select(WithNumber(kLessEqual, magnitude, Scalar::Highest(real).bits()), code,
                  ScalarLike(code, Scalar::FromDouble(to, NAN).bits()));
  const Value sign = WithNumber(kAnd, WithNumber(kShiftRight, bits, BitsOf(real) - 8), 0x80);
  return BitCast(Cast(Map(kOr, {code, sign}), kU8), to);
}

// Through float16, whose conversion takes subnormals at full speed on every target.
Value FromFloat8(Value x) {
  using enum ScalarOp;
  const DType from = x.dtype();
  const Value byte = Cast(BitCast(x, kU8), kU32);
  const auto as_half = [](Value bits) { return Cast(BitCast(Cast(bits, kU16), kF16), kF32); };
  if (ExponentBias(from) == ExponentBias(kF16)) return as_half(WithNumber(kShiftLeft, byte, 8));
  const Value magnitude = WithNumber(kAnd, byte, 0x7f);
  const Value placed = Select(
      WithNumber(kLess, magnitude, OverflowBits(from)),
      WithNumber(kShiftLeft, magnitude, kDTypes[kF16].fraction_bits - kDTypes[from].fraction_bits),
      ScalarLike(byte, ToF16Bits(NAN)));
  return as_half(Map(kOr, {placed, WithNumber(kShiftLeft, byte - magnitude, 8)})) *
         std::ldexp(1, ExponentBias(kF16) - ExponentBias(from));
}

// The integer of 8 bits that the low half of each byte stands for.
Value FromNibble(Value x, DType nibble) {
  const Value low = WithNumber(ScalarOp::kAnd, BitCast(x, NumpyType(nibble)), 15);
  return IsSigned(nibble) ? WithNumber(ScalarOp::kXor, low, 8) - 8 : low;
}

Tensor FromNibble(const Tensor& nibbles) {
  Tensor bytes(NumpyType(nibbles.dtype()), nibbles.shape());
  const int sign = IsSigned(nibbles.dtype()) ? 8 : 0;
  std::ranges::transform(nibbles.bytes(), bytes.data(),
                         [&](char x) { return static_cast<char>(((x & 15) ^ sign) - sign); });
  return bytes;
}

// As an integer of 8 bits.
Value ToNibble(Value x, DType to) {
  const DType byte = NumpyType(to);
  if (!IsFloat(x.dtype())) return FromNibble(Cast(x, byte), to);
  x = Cast(x, byte);
  return Clamp(x, ScalarLike(x, Scalar::Lowest(to).ToDouble()),
               ScalarLike(x, Scalar::Highest(to).ToDouble()));
}

}  // namespace

Graph ExpandStorageTypes(const Graph& graph) {
  Rebuild rebuild(graph);
  Builder& b = rebuild.builder();
  const auto is_nibble = [&](NodeId id) { return BitsOf(graph[id].type.dtype) == 4; };
  const auto low_half = [](Value x) { return WithNumber(ScalarOp::kAnd, x, 15); };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const DType type = node.type.dtype;
    const std::vector<Value> x = rebuild.OperandsOf(id);
    const auto expanded = [&] {
      if (node.Is(ScalarOp::kCast) && IsFloat8(type))
        return x[0].dtype() == type ? x[0] : ToFloat8(x[0], type);
      if (node.Is(ScalarOp::kBitCast) && is_nibble(node.operands[0]) && !is_nibble(id))
        return BitCast(low_half(x[0]), type);
      if (!is_nibble(id)) return b.Add(node.op, x);
      if (node.Is(ScalarOp::kCast)) return ToNibble(x[0], type);
      if (node.Is(ScalarOp::kBitCast)) return FromNibble(x[0], type);
      if (const auto* constant = node.As<op::Constant>())
        return b.Constant(FromNibble(constant->value));
      return node.Is<op::Parameter>() ? FromNibble(b.Add(node.op, x), type) : b.Add(node.op, x);
    };
    rebuild.Replace(id, expanded());
  }
  std::vector<Value> outputs;
  for (const auto& [name, id] : graph.outputs()) {
    b.SetName(graph[id].name);
    outputs.push_back(is_nibble(id) ? BitCast(low_half(rebuild.CopyOf(id)), graph[id].type.dtype)
                                    : rebuild.CopyOf(id));
  }
  return WithoutDeadNodes(rebuild.Finish(outputs));
}

Graph WidenFloat8(const Graph& graph) {
  Rebuild rebuild(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.Is(ScalarOp::kCast) && IsFloat8(graph[node.operands[0]].type.dtype)) {
      rebuild.Replace(id, Converted(FromFloat8(rebuild.OperandsOf(id)[0]), node.type.dtype));
    } else {
      rebuild.Copy(id);
    }
  }
  return WithoutDeadNodes(rebuild.Finish());
}

}  // namespace cinn_like
