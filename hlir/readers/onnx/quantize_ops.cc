// ONNX ops that convert between floats and scaled integers, or multiply those.
#include <array>

#include "hlir/readers/onnx/quantization.h"

namespace cinn_like {
namespace {

Value Spread(OnnxCall& call, Value parameter, Value x) {
  const int64_t axis = call.Int("axis", 1);
  return SpreadOver(call, parameter, x, axis, call.Int("block_size", 0));
}

Values BuildQuantizeLinear(OnnxCall& call) {
  const bool saturates = call.Int("saturate", 1) != 0;
  const Value x = call.Input(0);
  const Value scale = Spread(call, call.Input(1), x);
  std::optional<Value> zero = call.OptionalInput(2);
  const DType to = call.ElementType("output_dtype").value_or(zero ? zero->dtype() : kU8);
  if ((!IsInteger(to) && !IsFloat8(to)) || (zero && zero->dtype() != to)) {
    return call.Fail("cannot quantize to ", Name(to), zero ? " with a zero point of " : "",
                     zero ? Name(zero->dtype()) : "");
  }
  const DType precision =
      call.ElementType("precision").value_or(IsFloat(scale.dtype()) ? scale.dtype() : kF64);
  const Value quotient = Cast(Converted(x, precision) / Converted(scale, precision), precision);
  if (zero) zero = Spread(call, *zero, x);
  Value steps = Widened(quotient);
  if (IsInteger(to)) return {Quantized(steps, zero, to)};
  if (zero) steps = steps + Cast(*zero, steps.dtype());
  return {saturates ? SaturatingCast(steps, to) : Cast(steps, to)};
}

Values BuildDequantizeLinear(OnnxCall& call) {
  const Value x = call.Input(0);
  const DType to = call.ElementType("output_dtype").value_or(call.Input(1).dtype());
  const Value scale = Widened(Spread(call, call.Input(1), x));
  Value y = Cast(x, scale.dtype());
  if (const std::optional<Value> zero = call.OptionalInput(2)) {
    y = y - Cast(Spread(call, *zero, x), scale.dtype());
  }
  return {Converted(y * scale, to)};
}

Values BuildDynamicQuantizeLinear(OnnxCall& call) { return DynamicallyQuantized(call.Input(0)); }

Values BuildMatMulInteger(OnnxCall& call) {
  return {IntegerProduct(call, call.Input(0), 2, call.Input(1), 3)};
}

// The sums are multiplied by one factor, which holds all three scales.
Value Requantized(OnnxCall& call, Value sums, Value left_scale, Value right_scale) {
  const Value factor = Widened(left_scale) * Widened(right_scale) /
                       Widened(SpreadOver(call, call.Input(6), sums, -1));
  const Value zero = SpreadOver(call, call.Input(7), sums, -1);
  return Quantized(Cast(sums, factor.dtype()) * factor, zero, zero.dtype());
}

Values BuildQLinearMatMul(OnnxCall& call) {
  const Value a = call.Input(0);
  const Value b = call.Input(3);
  const Value sums = IntegerProduct(call, a, 2, b, 5);
  const Value left_scale = SpreadOverMatrix(call, call.Input(1), a, Side::kLeft);
  return {
      Requantized(call, sums, left_scale, SpreadOverMatrix(call, call.Input(4), b, Side::kRight))};
}

// The padding stands for the zero point. The weights may have one for each output channel.
Value IntegerConvolution(OnnxCall& call, int x_zero, int weights, int weights_zero,
                         std::optional<Value> bias) {
  const auto centred = [&](int index, int zero_index) {
    const Value x = Cast(call.Input(index), kI32);
    const std::optional<Value> zero = call.OptionalInput(zero_index);
    if (!IsInteger(call.Input(index).dtype()))
      call.Fail("input ", index, " is ", call.Input(index).type().ToString(), ", not integers");
    if (zero && index == 0 && zero->type().elements() != 1)
      call.Fail("its input's zero point is ", zero->type().ToString(), ", not one number");
    return zero ? x - Cast(SpreadOver(call, *zero, x, 0), kI32) : x;
  };
  const Value x = centred(0, x_zero);
  return ConvolutionOf(call, x, centred(weights, weights_zero), bias);
}

Values BuildConvInteger(OnnxCall& call) {
  return {IntegerConvolution(call, 2, 1, 3, std::nullopt)};
}

Values BuildQLinearConv(OnnxCall& call) {
  const Value sums = IntegerConvolution(call, 2, 3, 5, call.OptionalInput(8));
  const Value left_scale = Reshape(call.Input(1), {});
  return {Requantized(call, sums, left_scale, SpreadOver(call, call.Input(4), sums, 1))};
}

constexpr auto kQuantizeOps = std::to_array<OnnxOp>({
    {"ConvInteger", 4, BuildConvInteger},
    {"DequantizeLinear", 3, BuildDequantizeLinear},
    {"DynamicQuantizeLinear", 1, BuildDynamicQuantizeLinear},
    {"MatMulInteger", 4, BuildMatMulInteger},
    {"QLinearConv", 9, BuildQLinearConv},
    {"QLinearMatMul", 8, BuildQLinearMatMul},
    {"QuantizeLinear", 3, BuildQuantizeLinear},
    {"com.microsoft.DequantizeLinear", 3, BuildDequantizeLinear},
    {"com.microsoft.QuantizeLinear", 3, BuildQuantizeLinear},
});

}  // namespace

absl::Span<const OnnxOp> OnnxQuantizeOps() { return kQuantizeOps; }

}  // namespace cinn_like
