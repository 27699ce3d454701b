// ONNX ops that convert between floats and scaled integers.
#include <array>

#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

// Shapes a scale or a zero point to broadcast against `x`. It has one element, one for each
// position on an axis, or one for each block of that axis.
Value Spread(OnnxCall& call, Value parameter, Value x) {
  const int64_t given_axis = call.Int("axis", 1);
  const int64_t block = call.Int("block_size", 0);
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

Value Round(Value x) { return Map(ScalarOp::kRound, {x}); }

Values BuildQuantizeLinear(OnnxCall& call) {
  call.Ignore("saturate");  // It concerns 8-bit floats alone.
  const Value x = call.Input(0);
  const Value scale = Spread(call, call.Input(1), x);
  const std::optional<Value> zero = call.OptionalInput(2);
  const DType to = call.ElementType("output_dtype").value_or(zero ? zero->dtype() : kU8);
  if (!IsInteger(to) || (zero && zero->dtype() != to)) {
    return call.Fail("cannot quantize to ", Name(to), zero ? " with a zero point of " : "",
                     zero ? Name(zero->dtype()) : "");
  }
  const DType precision =
      call.ElementType("precision").value_or(IsFloat(scale.dtype()) ? scale.dtype() : kF64);
  const Value quotient = Cast(Converted(x, precision) / Converted(scale, precision), precision);
  Value y = Round(Widened(quotient));
  if (zero) y = y + Cast(Spread(call, *zero, x), y.dtype());
  return {Cast(y, to)};  // The cast saturates.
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

Values BuildDynamicQuantizeLinear(OnnxCall& call) {
  const Value x = call.Input(0);
  const Ints all = FirstAxes(x.rank());
  const Value zero = ScalarLike(x, 0);
  const Value low = Min(Reduce(Combiner::kMin, x, all), zero);
  const Value width = Max(ReduceMax(x, all), zero) - low;
  const Value scale = Select(Equal(width, zero), ScalarLike(x, 1), width / 255);
  const Value zero_point = Cast(Round(-low / scale), kU8);
  return {Cast(Round(x / scale) + Cast(zero_point, x.dtype()), kU8), scale, zero_point};
}

constexpr auto kQuantizeOps = std::to_array<OnnxOp>({
    {"DequantizeLinear", 3, BuildDequantizeLinear},
    {"DynamicQuantizeLinear", 1, BuildDynamicQuantizeLinear},
    {"QuantizeLinear", 3, BuildQuantizeLinear},
});

}  // namespace

absl::Span<const OnnxOp> OnnxQuantizeOps() { return kQuantizeOps; }

}  // namespace cinn_like
