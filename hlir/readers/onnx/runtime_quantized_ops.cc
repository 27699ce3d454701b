// The ops on scaled integers that ONNX Runtime's quantisers write, in its own domain.
#include <algorithm>
#include <array>
#include <bit>

#include "hlir/readers/onnx/quantization.h"

namespace cinn_like {
namespace {

// Blocks of weights ------------------------------------------------------------------------------

int64_t BitsOfAWeight(OnnxCall& call) {
  const int64_t bits = call.Int("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) call.Fail("'bits' is ", bits, ", not 2, 4 or 8");
  return call.failed() ? 8 : bits;
}

int64_t BlockOfWeights(OnnxCall& call, int64_t usual) {
  const int64_t block = call.Int("block_size", usual);
  if (block < 16 || block > kMaxElements || !std::has_single_bit<uint64_t>(block))
    call.Fail("'block_size' is ", block, ", not a power of two from 16 on");
  return call.failed() ? 16 : block;
}

// The numbers in each byte, from its low bits on, along the last axis.
Value Unpacked(Value bytes, int64_t bits) {
  if (bytes.dtype() != kU8 || bytes.rank() == 0)
    return bytes.builder().Fail(BadInput(bytes.type().ToString(), " holds no packed weights"));
  if (bits == 8) return bytes;
  Shape shape = bytes.shape();
  shape.back() = shape.back() * (8 / bits);
  const Value shifts = Cast(bytes.builder().Iota(8 / bits), kU8) * static_cast<double>(bits);
  const Value shifted = Map(ScalarOp::kShiftRight, {Unsqueezed(bytes, bytes.rank()), shifts});
  return Reshape(Map(ScalarOp::kAnd, {shifted, ScalarLike(bytes, (1 << bits) - 1)}), shape);
}

// Input `index` in this shape, which it may have flattened.
Value InputAs(OnnxCall& call, int index, const Shape& shape) {
  const Value x = call.Input(index);
  if (x.type().elements() != Product(shape))
    call.Fail("input ", index, " is ", x.type().ToString(), ", but its blocks need ",
              ToString(shape));
  return Reshape(x, shape);
}

Values BuildMatMulNBits(OnnxCall& call) {
  const int64_t k = call.Require(call.Attribute<int64_t>("K"), "'K'");
  const int64_t n = call.Require(call.Attribute<int64_t>("N"), "'N'");
  const int64_t bits = BitsOfAWeight(call);
  const int64_t block = BlockOfWeights(call, 0);
  // At this level the activations may be rounded to int8. ONNX Runtime does so, and so do we.
  const bool rounds = call.Int("accuracy_level", 0) == 4;
  call.RejectUnless("weight_prepacked", 0);
  call.RejectInput(4, "g_idx");
  Value a = call.Input(0);
  if (k < 1 || n < 1 || k > kMaxElements || n > kMaxElements || a.rank() == 0)
    call.Fail("cannot multiply ", a.type().ToString(), " by weights of ", k, " x ", n);
  if (call.failed()) return {};
  a = Fitted(a, a.rank() - 1, k);
  const int64_t blocks = (k + block - 1) / block;
  const Value scales = Widened(InputAs(call, 2, {n, blocks, 1}));
  Value zeros = ScalarLike(scales, 1 << (bits - 1));
  if (const std::optional<Value> given = call.OptionalInput(3)) {
    // Packed ones are padded to a whole byte in each row.
    zeros =
        IsFloat(given->dtype())
            ? InputAs(call, 3, {n, blocks})
            : Slice(Unpacked(InputAs(call, 3, {n, (blocks * bits + 7) / 8}), bits), 1, 0, blocks);
    zeros = Unsqueezed(Converted(zeros, scales.dtype()), 2);
  }
  const Value steps =
      Cast(Unpacked(InputAs(call, 1, {n, blocks, block * bits / 8}), bits), scales.dtype());
  const Value weights = Slice(Reshape((steps - zeros) * scales, {n, blocks * block}), 1, 0, k);
  if (rounds && a.dtype() == kF32) a = RoundedInBlocks(a, block);
  const std::optional<Value> bias = call.OptionalInput(5);
  const Value y = MatMul(a, SwapLastAxes(Converted(weights, a.dtype())),
                         {.sum = bias ? op::Dot::kUnrounded : op::Dot::kRounded});
  return {bias ? y + *bias : y};
}

Values BuildGatherBlockQuantized(OnnxCall& call) {
  const Value data = call.Input(0);
  const int64_t bits = BitsOfAWeight(call);
  const int64_t block = BlockOfWeights(call, 128);
  const std::optional<int> gathered = NormalizeAxis(data, call.Int("gather_axis", 0), data.rank());
  const std::optional<int> blocked = NormalizeAxis(data, call.Int("quantize_axis", 1), data.rank());
  if (!gathered || !blocked) return {};
  const bool is_packed = BitsOf(data.dtype()) != 4;
  if (*gathered == *blocked || (is_packed && *blocked != data.rank() - 1))
    return call.Fail("cannot gather along axis ", *gathered, " with blocks along axis ", *blocked);
  const Value indices = call.Input(1);
  const int axis = *blocked + (*blocked > *gathered ? indices.rank() - 1 : 0);
  const auto numbers = [&](Value x) {
    x = Gather(x, indices, *gathered);
    return Cast(is_packed ? Unpacked(x, bits) : x, kF32);
  };
  const Value steps = numbers(data);
  const Value scales = Gather(call.Input(2), indices, *gathered);
  Value zeros = ScalarLike(steps, is_packed ? 1 << (bits - 1) : 0);
  if (call.OptionalInput(3) && !call.failed() && scales.rank() == steps.rank()) {
    zeros = SpreadOver(call, Slice(numbers(call.Input(3)), axis, 0, scales.shape()[axis]), steps,
                       axis, block);
  }
  return {Converted((steps - zeros) * SpreadOver(call, Widened(scales), steps, axis, block),
                    scales.dtype())};
}

// Matrix products of bytes
// -------------------------------------------------------------------------

Value ScaledSums(OnnxCall& call, Value sums, Value left_scale, Value b, int right_scale, int bias) {
  const Value scale = Widened(left_scale) *
                      Widened(SpreadOverMatrix(call, call.Input(right_scale), b, Side::kRight));
  const Value y = Cast(sums, scale.dtype()) * scale;
  return Converted(call.OptionalInput(bias) ? y + Widened(call.Input(bias)) : y,
                   left_scale.dtype());
}

Values BuildMatMulIntegerToFloat(OnnxCall& call) {
  const Value a = call.Input(0);
  const Value b = call.Input(1);
  const Value sums = IntegerProduct(call, a, 4, b, 5);
  return {ScaledSums(call, sums, SpreadOverMatrix(call, call.Input(2), a, Side::kLeft), b, 3, 6)};
}

Values BuildDynamicQuantizeMatMul(OnnxCall& call) {
  const Values a = DynamicallyQuantized(call.Input(0));
  const Value sums =
      MatMul(Cast(a[0], kI32) - Cast(a[2], kI32), Centred(call, call.Input(1), 3, Side::kRight));
  return {ScaledSums(call, sums, a[1], call.Input(1), 2, 4)};
}

Values BuildQGemm(OnnxCall& call) {
  const Value a = call.Flag("transA", false) ? SwapLastAxes(call.Input(0)) : call.Input(0);
  const Value b = call.Flag("transB", false) ? SwapLastAxes(call.Input(3)) : call.Input(3);
  Value sums = IntegerProduct(call, a, 2, b, 5);
  if (const std::optional<Value> c = call.OptionalInput(6)) sums = sums + *c;
  Value scale = Reshape(call.Input(1), {}) * call.Float("alpha", 1);
  scale = scale * SpreadOverMatrix(call, call.Input(4), b, Side::kRight);
  if (!call.OptionalInput(7)) return {Cast(sums, kF32) * scale};
  scale = scale / Reshape(call.Input(7), {});
  const Value zero = Reshape(call.Input(8), {});
  return {Quantized(Cast(sums, kF32) * scale, zero, zero.dtype())};
}

// Float ops between a dequantisation and a quantisation
// --------------------------------------------

template <ScalarOp kOp>
Values BuildQLinearBinary(OnnxCall& call) {
  const Value a = DequantizedInput(call, 0);
  return {QuantizedBy(call, Map(kOp, {a, DequantizedInput(call, 3)}), 6, call.Input(0).dtype())};
}

template <Value (*kFunction)(OnnxCall&, Value)>
Values BuildQLinearUnary(OnnxCall& call) {
  return {QuantizedBy(call, kFunction(call, DequantizedInput(call, 0)), 3, call.Input(0).dtype())};
}

Value SigmoidOf(OnnxCall& /*call*/, Value x) { return Sigmoid(x); }

Value LeakyReluOf(OnnxCall& call, Value x) {
  return Select(Less(x, ScalarLike(x, 0)), x * call.Float("alpha", 0.01F), x);
}

Value SoftmaxOf(OnnxCall& call, Value x) {
  const int64_t axis = call.Int("axis", -1);
  if (call.Int("opset", 13) >= 13) return Softmax(x, axis);
  const Ints axes = AxesFrom(x, axis);
  const Value weights = Exp(x - ReduceMax(x, axes, kKeepDims));
  return weights / ReduceSum(weights, axes, kKeepDims);
}

Value MeanOfImage(OnnxCall& /*call*/, Value x) { return ReduceMean(x, AxesFrom(x, 2), kKeepDims); }

template <Value (*kPool)(OnnxCall&, Value)>
Value InEitherLayout(OnnxCall& call, Value x) {
  if (!call.Flag("channels_last", false) || x.rank() < 3) return kPool(call, x);
  Ints to_first = FirstAxes(x.rank());
  Ints to_last = to_first;
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
  return Transpose(kPool(call, Transpose(x, to_first)), to_last);
}

Values BuildQLinearConcat(OnnxCall& call) {
  Values parts = {DequantizedInput(call, 2)};
  for (int index = 5; call.OptionalInput(index); index += 3)
    parts.push_back(DequantizedInput(call, index));
  const int64_t axis = call.Require(call.Attribute<int64_t>("axis"), "'axis'");
  return {QuantizedBy(call, Concat(parts, axis), 0, call.Input(2).dtype())};
}

Values BuildQLinearWhere(OnnxCall& call) {
  const Value chosen = DequantizedInput(call, 1);
  return {QuantizedBy(call, Select(call.Input(0), chosen, DequantizedInput(call, 4)), 7,
                      call.Input(1).dtype())};
}

constexpr auto kRuntimeQuantizedOps = std::to_array<OnnxOp>({
    {"com.microsoft.DynamicQuantizeMatMul", 5, BuildDynamicQuantizeMatMul},
    {"com.microsoft.GatherBlockQuantized", 4, BuildGatherBlockQuantized},
    {"com.microsoft.MatMulIntegerToFloat", 7, BuildMatMulIntegerToFloat},
    {"com.microsoft.MatMulNBits", 6, BuildMatMulNBits},
    {"com.microsoft.QGemm", 9, BuildQGemm},
    {"com.microsoft.QLinearAdd", 8, BuildQLinearBinary<ScalarOp::kAdd>},
    {"com.microsoft.QLinearAveragePool", 5, BuildQLinearUnary<InEitherLayout<AveragePoolOf>>},
    {"com.microsoft.QLinearConcat", OnnxOp::kAnyNumber, BuildQLinearConcat},
    {"com.microsoft.QLinearGlobalAveragePool", 5, BuildQLinearUnary<InEitherLayout<MeanOfImage>>},
    {"com.microsoft.QLinearLeakyRelu", 5, BuildQLinearUnary<LeakyReluOf>},
    {"com.microsoft.QLinearMul", 8, BuildQLinearBinary<ScalarOp::kMul>},
    {"com.microsoft.QLinearSigmoid", 5, BuildQLinearUnary<SigmoidOf>},
    {"com.microsoft.QLinearSoftmax", 5, BuildQLinearUnary<SoftmaxOf>},
    {"com.microsoft.QLinearWhere", 9, BuildQLinearWhere},
});

}  // namespace

absl::Span<const OnnxOp> OnnxRuntimeQuantizedOps() { return kRuntimeQuantizedOps; }

}  // namespace cinn_like
