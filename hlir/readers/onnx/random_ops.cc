// ONNX's random ops. Each number is a hash of the node's seed, the number of the session's draw and
// the element's position, by SplitMix64 (Steele, Lea and Flood, 2014). So runs differ, and two
// sessions of one program give the same numbers on any device.
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "hlir/control_flow.h"
#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

Value Word(Builder& b, uint64_t bits) {
  return b.Constant(Tensor::FromScalar(Scalar::FromBits(kU64, bits)));
}
Value HighBits(Value z, int dropped) {
  return Map(ScalarOp::kShiftRight, {z, Word(z.builder(), dropped)});
}

// The generator's output after so many steps from `state`.
Value SplitMix(Value state, Value steps) {
  Builder& b = state.builder();
  const auto folded = [](Value z, int shift) {
    return Map(ScalarOp::kXor, {z, HighBits(z, shift)});
  };
  const Value z = state + Cast(steps + 1, kU64) * Word(b, 0x9E3779B97F4A7C15);
  return folded(
      folded(folded(z, 30) * Word(b, 0xBF58476D1CE4E5B9), 27) * Word(b, 0x94D049BB133111EB), 31);
}

// In [0, 1), with as many digits as `dtype` holds, so that none rounds to 1.
Value Uniform(OnnxCall& call, const Shape& shape, DType dtype, double seed) {
  Builder& b = call.builder();
  const int digits = dtype == kF64 ? 53 : dtype == kF16 ? 11 : dtype == kBF16 ? 8 : 24;
  const Value key = SplitMix(Word(b, std::bit_cast<uint64_t>(seed)), Draw(b));
  const Value whole = HighBits(SplitMix(key, Reshape(b.Iota(Product(shape)), shape)), 64 - digits);
  return (dtype == kF64 ? Cast(whole, kF64) : Cast(Cast(whole, kI32), kF32)) *
         std::ldexp(1, -digits);
}

Type DrawnType(OnnxCall& call) {
  Type type;
  if (call.input_count() > 0) {
    type = call.Input(0).type();
  } else {
    const Ints shape = call.Require(call.Attribute<Ints>("shape"), "the attribute 'shape'");
    type.shape.assign(shape.begin(), shape.end());
  }
  type.dtype = call.ElementType("dtype").value_or(type.dtype);
  if (!IsFloat(type.dtype)) call.Fail("it cannot draw ", Name(type.dtype));
  return type;
}

Values BuildRandomUniform(OnnxCall& call) {
  const auto [dtype, shape] = DrawnType(call);
  const double low = call.Float("low", 0), high = call.Float("high", 1);
  return {Cast(Uniform(call, shape, dtype, call.Float("seed", 0)) * (high - low) + low, dtype)};
}

// By the transform of Box and Muller.
Values BuildRandomNormal(OnnxCall& call) {
  const Type type = DrawnType(call);
  Shape both = type.shape;
  both.insert(both.begin(), 2);
  const Value uniform = Uniform(call, both, ComputeType(type.dtype), call.Float("seed", 0));
  const Value radius = Sqrt(Log(-At(uniform, 0, 0) + 1) * -2);
  const Value normal = radius * Map(ScalarOp::kCos, {At(uniform, 0, 1) * (2 * std::numbers::pi)});
  return {Cast(normal * call.Float("scale", 1) + call.Float("mean", 0), type.dtype)};
}

Values BuildBernoulli(OnnxCall& call) {
  const Value chance = Widened(call.Input(0));
  const Value drawn =
      Less(Uniform(call, chance.shape(), chance.dtype(), call.Float("seed", 0)), chance);
  return {Cast(drawn, call.ElementType("dtype").value_or(call.Input(0).dtype()))};
}

// The first class whose cumulative weight is above a uniform share of the total.
Values BuildMultinomial(OnnxCall& call) {
  const Value logits = Converted(call.Input(0), kF64);
  if (!HasRank(call, logits, 2)) return {};
  const Value sums = Scan(Combiner::kSum, Exp(logits - ReduceMax(logits, {1}, kKeepDims)), 1);
  const Shape shape = {logits.shape()[0], call.Int("sample_size", 1), 1};
  const Value total = Unsqueezed(ReduceMax(sums, {1}, kKeepDims), 2);
  const Value share = Uniform(call, shape, kF64, call.Float("seed", 0)) * total;
  const Value drawn = ReduceSum(Cast(AtMost(Unsqueezed(sums, 1), share), kI32), {2});
  return {Converted(drawn, call.ElementType("dtype").value_or(kI32))};
}

Values BuildDropout(OnnxCall& call) {
  Builder& b = call.builder();
  call.Ignore("ratio");
  const auto seed = static_cast<double>(call.Int("seed", 0));
  const Value x = call.Input(0);
  const auto is_zero = [&](int index) {
    const std::optional<Tensor> known = call.IsKnown(index) ? call.KnownInput(index) : std::nullopt;
    return known && (known->size() == 0 || known->Get(0).ToDouble() == 0);
  };
  if (!call.OptionalInput(2) || is_zero(2) || (call.OptionalInput(1) && is_zero(1)))
    return {x, BroadcastTo(b.Constant(call.opset() < 10 ? x.dtype() : kBool, 1), x.shape())};
  const Value wide = Widened(x);
  const Value given =
      Converted(call.OptionalInput(1).value_or(ScalarLike(wide, 0.5)), wide.dtype());
  const Value ratio = Reshape(Select(call.Input(2), given, ScalarLike(wide, 0)), {});
  const Value kept = AtMost(ratio, Uniform(call, x.shape(), wide.dtype(), seed));
  return {Converted(Select(kept, wide / (-ratio + 1), ScalarLike(wide, 0)), x.dtype()), kept};
}

constexpr auto kRandomOps = std::to_array<OnnxOp>({
    {"Bernoulli", 1, BuildBernoulli},
    {"Dropout", 3, BuildDropout},
    {"Multinomial", 1, BuildMultinomial},
    {"RandomNormal", 0, BuildRandomNormal},
    {"RandomNormalLike", 1, BuildRandomNormal},
    {"RandomUniform", 0, BuildRandomUniform},
    {"RandomUniformLike", 1, BuildRandomUniform},
});

}  // namespace

absl::Span<const OnnxOp> OnnxRandomOps() { return kRandomOps; }

}  // namespace cinn_like
