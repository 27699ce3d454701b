// The products that tensor cores make. Each instruction takes 32 bytes of the sum.
#pragma once

#include <array>

#include "hlir/op.h"
#include "hlir/target.h"
#include "passes/analysis/dot_traits.h"

namespace cinn_like::cuda {

struct TensorOp {
  // Of the tiles.
  DType dtype;
  op::Dot::Packing packing;
  // As PTX names them: the sums, the left operand and the right.
  absl::string_view sum, left, right;
  int least_arch;
  // What `wgmma` needs of the operands.
  enum Warpgroups : uint8_t { kNever, kAlongK, kAnyLayout } warpgroups;
  // Its accumulators keep only about 14 bits, so each step's sums are added to float32 ones.
  bool is_promoted = false;

  // It multiplies float32, which it rounds to TF32.
  bool rounds() const { return dtype == kF32 && packing == op::Dot::kUnpacked; }
  int depth() const { return packing == op::Dot::kUnpacked ? 32 / SizeOf(dtype) : 32; }
};

inline constexpr auto kTensorOps = std::to_array<TensorOp>({
    {kF16, op::Dot::kUnpacked, "f32", "f16", "f16", 75, TensorOp::kAnyLayout},
    {kBF16, op::Dot::kUnpacked, "f32", "bf16", "bf16", 80, TensorOp::kAnyLayout},
    {kF32, op::Dot::kUnpacked, "f32", "tf32", "tf32", 80, TensorOp::kNever},
    {kI32, op::Dot::kBytes, "s32", "u8", "s8", 75, TensorOp::kAlongK},
    {kI32, op::Dot::kSignedBytes, "s32", "s8", "s8", 75, TensorOp::kAlongK},
    {kF32, op::Dot::kE4M3s, "f32", "e4m3", "e4m3", 89, TensorOp::kAlongK, true},
    {kF32, op::Dot::kE4M3sByE5M2s, "f32", "e4m3", "e5m2", 89, TensorOp::kAlongK, true},
    {kF32, op::Dot::kE5M2sByE4M3s, "f32", "e5m2", "e4m3", 89, TensorOp::kAlongK, true},
    {kF32, op::Dot::kE5M2s, "f32", "e5m2", "e5m2", 89, TensorOp::kAlongK, true},
});

inline Packings PackingsOf(const Gpu& gpu) {
  Packings packings;
  for (const TensorOp& op : kTensorOps) {
    if (op.least_arch <= gpu.arch) packings.set(op.packing);
  }
  return packings;
}

// The row for a dot, or null. One of float32 has a row only if it allows TF32.
inline const TensorOp* TensorOpFor(DType dtype, const DotShape& shape) {
  if (dtype == kF32 && shape.packing == op::Dot::kUnpacked && !shape.tf32) return nullptr;
  for (const TensorOp& op : kTensorOps) {
    if (op.dtype == dtype && op.packing == shape.packing) return &op;
  }
  return nullptr;
}

inline const TensorOp* TensorOpFor(const DotTraits& traits, const Gpu& gpu) {
  const TensorOp* op = TensorOpFor(traits.dtype, traits.shape);
  return op != nullptr && op->least_arch <= gpu.arch ? op : nullptr;
}

}  // namespace cinn_like::cuda
