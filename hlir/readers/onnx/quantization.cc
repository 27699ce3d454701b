#include "hlir/readers/onnx/quantization.h"

namespace cinn_like {
namespace {

Value OneNumber(OnnxCall& call, int index) {
  const Value x = call.Input(index);
  if (x.type().elements() != 1)
    call.Fail("input ", index, " is ", x.type().ToString(), ", not one number");
  return Reshape(x, {});
}

}  // namespace

Value SpreadOver(OnnxCall& call, Value parameter, Value x, int64_t given_axis, int64_t block) {
  if (parameter.type().elements() == 1) return Reshape(parameter, {});
  const std::optional<int> axis = NormalizeAxis(x, given_axis, x.rank());
  if (!axis) return x;
  Shape expected = x.shape();
  const Expr extent = expected[*axis];
  if (block > 0) expected[*axis] = CeilDiv(extent, block);
  if (block <= 0) expected = {extent};
  parameter = Fitted(parameter, expected);
  if (parameter.shape() != expected) {
    call.Fail(parameter.type().ToString(), " does not fit axis ", *axis, " of ",
              x.type().ToString(), block > 0 ? absl::StrCat(" in blocks of ", block) : "");
  }
  if (block <= 0) return Along(parameter, *axis, x.rank());
  return Slice(Repeated(parameter, *axis, block), *axis, 0, extent);
}

Value SpreadOverMatrix(OnnxCall& call, Value parameter, Value x, Side side) {
  if (parameter.rank() <= 1) return SpreadOver(call, parameter, x, side == Side::kLeft ? -2 : -1);
  if (parameter.shape().end()[side == Side::kLeft ? -1 : -2] != 1)
    call.Fail(parameter.type().ToString(), " varies along the summed axis of ",
              x.type().ToString());
  return parameter;
}

Value Centred(OnnxCall& call, Value x, int index, Side side) {
  const std::optional<Value> zero = call.OptionalInput(index);
  if (!IsInteger(x.dtype()) || (zero && zero->dtype() != x.dtype()))
    call.Fail("cannot multiply ", x.type().ToString(), " as integers with the zero point of input ",
              index);
  return zero ? Cast(x, kI32) - Cast(SpreadOverMatrix(call, *zero, x, side), kI32) : Cast(x, kI32);
}

Value IntegerProduct(OnnxCall& call, Value a, int a_zero, Value b, int b_zero) {
  const Value left = Centred(call, a, a_zero, Side::kLeft);
  return MatMul(left, Centred(call, b, b_zero, Side::kRight));
}

Value DequantizedInput(OnnxCall& call, int index) {
  Value x = Cast(call.Input(index), kF32);
  if (call.OptionalInput(index + 2)) x = x - Cast(OneNumber(call, index + 2), kF32);
  return x * Converted(OneNumber(call, index + 1), kF32);
}

Value Quantized(Value steps, std::optional<Value> zero, DType to) {
  const Value rounded = Map(ScalarOp::kRound, {steps});
  return Cast(zero ? rounded + Cast(*zero, rounded.dtype()) : rounded, to);
}

Value QuantizedBy(OnnxCall& call, Value x, int index, DType otherwise) {
  const Value steps = x / Converted(OneNumber(call, index), x.dtype());
  if (!call.OptionalInput(index + 1)) return Quantized(steps, std::nullopt, otherwise);
  const Value zero = OneNumber(call, index + 1);
  return Quantized(steps, zero, zero.dtype());
}

Values DynamicallyQuantized(Value x) {
  const Ints all = FirstAxes(x.rank());
  const Value zero = ScalarLike(x, 0);
  const Value low = Min(Reduce(Combiner::kMin, x, all), zero);
  const Value width = Max(ReduceMax(x, all), zero) - low;
  const Value scale = Select(Equal(width, zero), ScalarLike(x, 1), width / 255);
  const Value zero_point = Quantized(-low / scale, std::nullopt, kU8);
  return {Quantized(x / scale, zero_point, kU8), scale, zero_point};
}

}  // namespace cinn_like
