// ONNX ops that work on each element alone.
#include <array>

#include "hlir/ops.h"
#include "hlir/readers/onnx_ops.h"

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
  // Both concern 8-bit floats alone.
  call.Ignore("saturate");
  call.Ignore("round_mode");
  return {Cast(call.Input(0), to)};
}

Values BuildCast(OnnxCall& call) {
  const absl::StatusOr<DType> to =
      OnnxElementType(call.Require(call.Attribute<int64_t>("to"), "the attribute 'to'"));
  return to.ok() ? CastTo(call, *to) : call.Fail(to.status().message());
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

Values BuildGelu(OnnxCall& call) {
  const std::string form = call.String("approximate", "none");
  if (form == "none") return {Gelu(call.Input(0))};
  if (form == "tanh") return {GeluTanh(call.Input(0))};
  return call.Fail("approximate is '", form, "', not 'none' or 'tanh'");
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

constexpr auto kOps = std::to_array<OnnxOp>({
    {"Abs", 1, Plain<kAbs>},
    {"Add", 2, Plain<kAdd>},
    {"And", 2, Plain<kAnd>},
    {"Cast", 1, BuildCast},
    {"CastLike", 2, BuildCastLike},
    {"Ceil", 1, Plain<kCeil>},
    {"Clip", 3, BuildClip},
    {"Cos", 1, Plain<kCos>},
    {"Div", 2, Plain<kDiv>},
    {"Equal", 2, Plain<kEqual>},
    {"Erf", 1, Plain<kErf>},
    {"Exp", 1, Plain<kExp>},
    {"Floor", 1, Plain<kFloor>},
    {"Gelu", 1, BuildGelu},
    {"Greater", 2, Swapped<kLess>},
    {"GreaterOrEqual", 2, Swapped<kLessEqual>},
    {"Identity", 1, BuildIdentity},
    {"IsNaN", 1, Plain<kIsNan>},
    {"Less", 2, Plain<kLess>},
    {"LessOrEqual", 2, Plain<kLessEqual>},
    {"Log", 1, Plain<kLog>},
    {"Max", OnnxOp::kAnyNumber, Folded<kMax>},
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
    {"Sqrt", 1, Plain<kSqrt>},
    {"Sub", 2, Plain<kSub>},
    {"Sum", OnnxOp::kAnyNumber, Folded<kAdd>},
    {"Tanh", 1, Plain<kTanh>},
    {"Where", 3, Plain<kSelect>},
    {"Xor", 2, Plain<kXor>},
});

}  // namespace

absl::Span<const OnnxOp> OnnxElementwiseOps() { return kOps; }

}  // namespace cinn_like
