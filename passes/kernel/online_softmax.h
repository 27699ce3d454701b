// If an attention's scores end in a product with one positive constant, that is applied only after
// their maximum has been subtracted. A large score is then rounded once less.
#pragma once

#include <optional>

#include "passes/kernel/kernel_ir.h"

namespace cinn_like {

struct ScaledScore {
  kir::Id unscaled;
  double scale;
};

inline std::optional<ScaledScore> AsScaledScore(const kir::Kernel& kernel, kir::Id score) {
  // With this scale, a difference of unscaled scores overflows only where its weight is 0 anyway.
  constexpr double kLeastScale = 0x1p-20;
  const kir::Instruction& product = kernel[score];
  if (product.opcode != kir::Opcode::kScalar || product.map.op != ScalarOp::kMul ||
      product.dtype != kF32)
    return std::nullopt;
  for (int side = 0; side < 2; ++side) {
    const kir::Instruction& factor = kernel[product.operands[side]];
    if (factor.opcode != kir::Opcode::kConstant) continue;
    const double scale = factor.constant.ToDouble();
    if (scale >= kLeastScale && scale <= 1) return ScaledScore{product.operands[1 - side], scale};
  }
  return std::nullopt;
}

}  // namespace cinn_like
