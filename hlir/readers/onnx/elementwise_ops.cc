// ONNX ops that work on each element alone.
#include <array>

#include "hlir/bit_cast.h"
#include "hlir/ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

template <Value (*kFunction)(Value)>
Values Unary(OnnxCall& call) {
  return {kFunction(call.Input(0))};
}

template <ScalarOp kOp>
Values Plain(OnnxCall& call) {
  return {Map(kOp, call.Inputs())};
}

template <ScalarOp kOp>
Values Swapped(OnnxCall& call) {
  return {Map(kOp, {call.Input(1), call.Input(0)})};
}

template <ScalarOp kOp>
Values Folded(OnnxCall& call) {
  const Values inputs = call.Inputs();
  Value result = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) result = Map(kOp, {result, inputs[i]});
  return {result};
}

Values BuildIdentity(OnnxCall& call) { return {call.Input(0)}; }

Values CastTo(OnnxCall& call, DType to) {
  call.Ignore("round_mode");  // It concerns float8e8m0 alone.
  const Value x = call.Input(0);
  if (call.Int("saturate", 1) != 0 && IsFloat8(to)) return {SaturatingCast(x, to)};
  // ONNX keeps the low bits of a whole number, where our cast saturates.
  return {Cast(BitsOf(to) == 4 && IsFloat(x.dtype()) ? Cast(x, kI32) : x, to)};
}

Values BuildCast(OnnxCall& call) {
  return CastTo(call, call.Require(call.ElementType("to"), "the attribute 'to'"));
}

Values BuildCastLike(OnnxCall& call) { return CastTo(call, call.Input(1).dtype()); }

Values BuildClip(OnnxCall& call) {
  Value x = call.Input(0);
  const auto bound = [&](absl::string_view name, int index) -> std::optional<Value> {
    if (call.opset() >= 11) return call.OptionalInput(index);
    if (call.OptionalInput(index)) call.Fail("'", name, "' is an attribute before opset 11");
    const std::optional<double> value = call.Attribute<double>(name);
    return value ? std::optional(ScalarLike(x, *value)) : std::nullopt;
  };
  if (const std::optional<Value> low = bound("min", 1)) x = Max(x, *low);
  if (const std::optional<Value> high = bound("max", 2)) x = Min(x, *high);
  return {x};
}

Values BuildBitCast(OnnxCall& call) {
  return {BitCast(call.Input(0), call.Require(call.ElementType("to"), "the attribute 'to'"))};
}

Values BuildBitShift(OnnxCall& call) {
  call.Require(call.Attribute<std::string>("direction"), "the attribute 'direction'");
  const bool left = call.Choice("direction", {"LEFT", "RIGHT"}) == 0;
  return {Map(left ? kShiftLeft : kShiftRight, call.Inputs())};
}

Values BuildIsInf(OnnxCall& call) {
  const Value x = call.Input(0);
  const bool negative = call.Flag("detect_negative", true);
  const bool positive = call.Flag("detect_positive", true);
  if (!IsFloat(x.dtype())) return call.Fail("does not apply to ", Name(x.dtype()));
  if (!negative && !positive) return {BroadcastTo(call.builder().Constant(kBool, 0), x.shape())};
  return {Equal(!negative ? x : positive ? Abs(x) : -x, InfinityLike(x))};
}

Values BuildMean(OnnxCall& call) {
  const Values inputs = call.Inputs();
  Value sum = Widened(inputs[0]);
  for (size_t i = 1; i < inputs.size(); ++i) sum = sum + Widened(inputs[i]);
  return {Converted(sum / static_cast<double>(inputs.size()), inputs[0].dtype())};
}

Values BuildMod(OnnxCall& call) {
  return {Map(call.Flag("fmod", false) ? kRem : kMod, call.Inputs())};
}

// The exponent may have another type than the base, whose type the result keeps.
Values BuildPow(OnnxCall& call) {
  const Value base = call.Input(0);
  const Value exponent = call.Input(1);
  DType common = base.dtype();
  if (exponent.dtype() != common) {
    common = !IsFloat(common) && IsFloat(exponent.dtype()) ? kF64 : ComputeType(common);
  }
  const Value power = Map(kPow, {Converted(base, common), Converted(exponent, common)});
  return {Converted(power, base.dtype())};
}

constexpr auto kElementwiseOps = std::to_array<OnnxOp>({
    {"Abs", 1, Plain<kAbs>},
    {"Acos", 1, Plain<kAcos>},
    {"Acosh", 1, Plain<kAcosh>},
    {"Add", 2, Plain<kAdd>},
    {"And", 2, Plain<kAnd>},
    {"Asin", 1, Plain<kAsin>},
    {"Asinh", 1, Plain<kAsinh>},
    {"Atan", 1, Plain<kAtan>},
    {"Atanh", 1, Plain<kAtanh>},
    {"BitCast", 1, BuildBitCast},
    {"BitShift", 2, BuildBitShift},
    {"BitwiseAnd", 2, Plain<kAnd>},
    {"BitwiseNot", 1, Plain<kNot>},
    {"BitwiseOr", 2, Plain<kOr>},
    {"BitwiseXor", 2, Plain<kXor>},
    {"Cast", 1, BuildCast},
    {"CastLike", 2, BuildCastLike},
    {"Ceil", 1, Plain<kCeil>},
    {"Clip", 3, BuildClip},
    {"Cos", 1, Plain<kCos>},
    {"Cosh", 1, Plain<kCosh>},
    {"Div", 2, Plain<kDiv>},
    {"Equal", 2, Plain<kEqual>},
    {"Erf", 1, Plain<kErf>},
    {"Exp", 1, Plain<kExp>},
    {"Expm1", 1, Plain<kExpm1>},
    {"Floor", 1, Plain<kFloor>},
    {"Greater", 2, Swapped<kLess>},
    {"GreaterOrEqual", 2, Swapped<kLessEqual>},
    {"Identity", 1, BuildIdentity, /*takes_sequences=*/true},
    {"IsInf", 1, BuildIsInf},
    {"IsNaN", 1, Plain<kIsNan>},
    {"Less", 2, Plain<kLess>},
    {"LessOrEqual", 2, Plain<kLessEqual>},
    {"Log", 1, Plain<kLog>},
    {"Log1p", 1, Plain<kLog1p>},
    {"Max", OnnxOp::kAnyNumber, Folded<kMax>},
    {"Mean", OnnxOp::kAnyNumber, BuildMean},
    {"Min", OnnxOp::kAnyNumber, Folded<kMin>},
    {"Mod", 2, BuildMod},
    {"Mul", 2, Plain<kMul>},
    {"Neg", 1, Plain<kNeg>},
    {"Not", 1, Plain<kNot>},
    {"Or", 2, Plain<kOr>},
    {"Pow", 2, BuildPow},
    {"Reciprocal", 1, Unary<Reciprocal>},
    {"Relu", 1, Unary<Relu>},
    {"Round", 1, Plain<kRound>},
    {"Sigmoid", 1, Plain<kSigmoid>},
    {"Sign", 1, Plain<kSign>},
    {"Sin", 1, Plain<kSin>},
    {"Sinh", 1, Plain<kSinh>},
    {"Sqrt", 1, Plain<kSqrt>},
    {"Sub", 2, Plain<kSub>},
    {"Sum", OnnxOp::kAnyNumber, Folded<kAdd>},
    {"Tan", 1, Plain<kTan>},
    {"Tanh", 1, Plain<kTanh>},
    {"Where", 3, Plain<kSelect>},
    {"Xor", 2, Plain<kXor>},
});

}  // namespace

absl::Span<const OnnxOp> OnnxElementwiseOps() { return kElementwiseOps; }

}  // namespace cinn_like
