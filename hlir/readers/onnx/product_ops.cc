// ONNX's matrix products.
#include <array>

#include "hlir/einsum.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

Values BuildMatMul(OnnxCall& call) { return {MatMul(call.Input(0), call.Input(1))}; }

Values BuildGemm(OnnxCall& call) {
  const auto operand = [&](int index, absl::string_view transposed, bool any_rank) {
    const Value x = call.Input(index);
    if (x.rank() != 2 && !any_rank) {
      call.Fail("input ", index, " is ", x.type().ToString(), ", not a matrix");
    }
    return call.Flag(transposed, false) ? SwapLastAxes(x) : x;
  };
  const Value a = operand(0, "transA", /*any_rank=*/call.opset() >= 29);
  const Value b = operand(1, "transB", /*any_rank=*/false);
  const double alpha = call.Float("alpha", 1);
  const double beta = call.Float("beta", 1);
  const std::optional<Value> c = call.OptionalInput(2);
  // The factors are float32, so they would lose digits in any narrower type.
  const DType wide = alpha == 1 && beta == 1 ? a.dtype()
                     : IsFloat(a.dtype())    ? ComputeType(a.dtype())
                                             : kF64;
  const auto scaled = [&](Value x, double factor) {
    return factor == 1 ? Converted(x, wide) : Converted(x, wide) * factor;
  };
  const bool adds = c && beta != 0;
  const op::Dot dot{.sum = adds || alpha != 1 ? op::Dot::kUnrounded : op::Dot::kRounded};
  Value y = scaled(MatMul(a, b, dot), alpha);
  if (adds) y = y + BroadcastTo(scaled(*c, beta), y.shape());
  return {Converted(y, a.dtype())};
}

Values BuildEinsum(OnnxCall& call) {
  return {
      Einsum(call.Require(call.Attribute<std::string>("equation"), "an equation"), call.Inputs())};
}

constexpr auto kProductOps = std::to_array<OnnxOp>({
    {"Einsum", OnnxOp::kAnyNumber, BuildEinsum},
    {"Gemm", 3, BuildGemm},
    {"MatMul", 2, BuildMatMul},
});

}  // namespace

absl::Span<const OnnxOp> OnnxProductOps() { return kProductOps; }

}  // namespace cinn_like
