// What the ops on scaled integers share. They are spelled with plain casts and products, and a
// graph pass finds the integer work in those.
#pragma once

#include "hlir/readers/onnx/ops.h"

namespace cinn_like {

// Shapes a scale or a zero point to broadcast against `x`. It has one element, one for each
// position on the axis, or with a `block` one for each such block of the axis.
Value SpreadOver(OnnxCall& call, Value parameter, Value x, int64_t axis, int64_t block = 0);

// The same for an operand of a matrix product. The parameter may also have its batch axes.
enum class Side : bool { kLeft, kRight };
Value SpreadOverMatrix(OnnxCall& call, Value parameter, Value x, Side side);

// An operand as int32, less the zero point at `index` if the node has that; and the product of two.
Value Centred(OnnxCall& call, Value x, int index, Side side);
Value IntegerProduct(OnnxCall& call, Value a, int a_zero, Value b, int b_zero);

// The input, with the scale and the zero point that follow it, as float32.
Value DequantizedInput(OnnxCall& call, int index);
// Rounds and saturates what has been divided by its scale.
Value Quantized(Value steps, std::optional<Value> zero, DType to);
// The same by the scale at `index` and the zero point after it, which decides the type if it is
// there.
Value QuantizedBy(OnnxCall& call, Value x, int index, DType otherwise);
// Unsigned bytes that cover the range of x and 0, their scale and their zero point.
Values DynamicallyQuantized(Value x);

}  // namespace cinn_like
