// ONNX's activation functions that take several scalar ops.
#include <array>

#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

// Works in float32 on 16-bit floats, so that the attributes keep their digits.
template <Value (*kFunction)(OnnxCall&, Value)>
Values Activation(OnnxCall& call) {
  const Value x = call.Input(0);
  if (!IsFloat(x.dtype())) return call.Fail("does not apply to ", Name(x.dtype()));
  return {Converted(kFunction(call, Widened(x)), x.dtype())};
}

// The activation of the first input, times the second.
template <Value (*kFunction)(OnnxCall&, Value)>
Values Gated(OnnxCall& call) {
  const Value gate = kFunction(call, Widened(call.Input(0)));
  return {Converted(gate * Widened(call.Input(1)), call.Input(0).dtype())};
}

Value WhereNegative(Value x, Value instead) {
  return Select(Less(x, ScalarLike(x, 0)), instead, x);
}
Value Expm1(Value x) { return Map(ScalarOp::kExpm1, {x}); }
Value ClampToUnit(Value x) { return Clamp(x, ScalarLike(x, 0), ScalarLike(x, 1)); }

Value Celu(OnnxCall& call, Value x) {
  const double alpha = call.Float("alpha", 1);
  return WhereNegative(x, Expm1(x / alpha) * alpha);
}

Value Elu(OnnxCall& call, Value x) { return WhereNegative(x, Expm1(x) * call.Float("alpha", 1)); }

Value Selu(OnnxCall& call, Value x) {
  const double alpha = call.Float("alpha", 1.67326319217681884765625);
  return WhereNegative(x, Expm1(x) * alpha) * call.Float("gamma", 1.05070102214813232421875);
}

Value AnyGelu(OnnxCall& call, Value x) {
  return call.Choice("approximate", {"none", "tanh"}) == 0 ? Gelu(x) : GeluTanh(x);
}

Value HardSigmoid(OnnxCall& call, Value x) {
  return ClampToUnit(x * call.Float("alpha", 0.2F) + call.Float("beta", 0.5));
}

Value HardSwish(OnnxCall& /*call*/, Value x) { return x * ClampToUnit(x * (1.0 / 6) + 0.5); }

Value LeakyRelu(OnnxCall& call, Value x) {
  return WhereNegative(x, x * call.Float("alpha", 0.01F));
}

// In a form whose exponential cannot overflow.
Value Softplus(OnnxCall& /*call*/, Value x) {
  return Relu(x) + Map(ScalarOp::kLog1p, {Exp(-Abs(x))});
}

Value Mish(OnnxCall& call, Value x) { return x * Tanh(Softplus(call, x)); }

Value Softsign(OnnxCall& /*call*/, Value x) { return x / (Abs(x) + 1); }

Value Swish(OnnxCall& call, Value x) {
  const double alpha = call.Float("alpha", 1);
  return x * Sigmoid(alpha == 1 ? x : x * alpha);
}

Value ThresholdedRelu(OnnxCall& call, Value x) {
  return Select(Less(ScalarLike(x, call.Float("alpha", 1)), x), x, ScalarLike(x, 0));
}

Values BuildGelu(OnnxCall& call) { return {AnyGelu(call, call.Input(0))}; }

Values BuildPRelu(OnnxCall& call) {
  const Value x = call.Input(0);
  return {WhereNegative(x, x * BroadcastTo(call.Input(1), x.shape()))};
}

Values BuildShrink(OnnxCall& call) {
  const DType type = call.Input(0).dtype();
  const Value x = Converted(call.Input(0), IsFloat(type) ? ComputeType(type) : kF64);
  const double bias = call.Float("bias", 0);
  const double limit = call.Float("lambd", 0.5);
  const Value upper = Select(Less(ScalarLike(x, limit), x), x - bias, ScalarLike(x, 0));
  return {Converted(Select(Less(x, ScalarLike(x, -limit)), x + bias, upper), type)};
}

constexpr auto kActivationOps = std::to_array<OnnxOp>({
    {"Celu", 1, Activation<Celu>},
    {"Elu", 1, Activation<Elu>},
    {"GeGLU", 2, Gated<AnyGelu>},
    {"Gelu", 1, BuildGelu},
    {"HardSigmoid", 1, Activation<HardSigmoid>},
    {"HardSwish", 1, Activation<HardSwish>},
    {"LeakyRelu", 1, Activation<LeakyRelu>},
    {"Mish", 1, Activation<Mish>},
    {"PRelu", 2, BuildPRelu},
    {"Selu", 1, Activation<Selu>},
    {"Shrink", 1, BuildShrink},
    {"Softplus", 1, Activation<Softplus>},
    {"Softsign", 1, Activation<Softsign>},
    {"SwiGLU", 2, Gated<Swish>},
    {"Swish", 1, Activation<Swish>},
    {"ThresholdedRelu", 1, Activation<ThresholdedRelu>},
});

}  // namespace

absl::Span<const OnnxOp> OnnxActivationOps() { return kActivationOps; }

}  // namespace cinn_like
