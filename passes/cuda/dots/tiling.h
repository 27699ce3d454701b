// The schedule of a group of dots: how its results and its sums are cut into tiles.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>

#include "passes/analysis/dot_traits.h"
#include "passes/parameter.h"

namespace cinn_like::cuda {

struct Tiling {
  // All three leave their results in the same layout, so the rest of a kernel is the same for each.
  enum Instruction : uint8_t {
    kScalar,     // Multiply-adds of any type, exactly.
    kWarp,       // `mma.sync`, on the types of tensor_ops.h.
    kWarpgroup,  // `wgmma`, fed by a warpgroup that only loads.
  };
  static constexpr int kWarpgroupWarps = 4;
  // The widest swizzle of a tile in shared memory repeats after so many rows.
  static constexpr int kSwizzleRows = 8;

  Instruction instruction = kScalar;
  // A block takes m by n results, and k of each sum in one step.
  int m = 16, n = 16, k = 16;
  // The warps that compute. Each has a multiple of 16 rows and of 16 columns.
  int warps_m = 1, warps_n = 1;
  // Steps that shared memory holds.
  int stages = 2;
  // Blocks that share a tile's steps. The last to finish adds up their results, in a fixed order.
  int splits = 1;
  // Tiles are taken in bands of this many rows, so that those in flight share operands in L2.
  int band = 1;
  // If not 0, this many blocks take turns at the tiles on the planned card.
  int persistent_blocks = 0;
  // cuBLASLt does the work where it is there, and the tiles are the alternative.
  bool library = false;
  // For `wgmma` in a matmul. Two consumers, each of the warps above, play ping-pong: they take a
  // block's tiles in turn, and one multiplies during the other's epilogue.
  int consumers = 1;
  // Likewise. In a cluster of 2, blocks have tiles one above the other, and each copies half of the
  // right operands for both.
  int cluster = 1;
  // Or else the cluster's tiles lie side by side and hold whole rows, which they reduce together.
  // They then multicast the left operands, if those can be cut into equal parts.
  bool side_by_side = false;

  // How many blocks the register allocator must leave room for on an SM.
  int blocks_per_sm = 0;
  // The target has `cp.async`.
  bool async_copies = true;

  // The right operands are 4-bit weights that go straight to the fragments: see packed_weights.h.
  bool unpacks = false;
  // The results leave by `stmatrix` and tensor stores: see tensor_stores.h.
  bool stores_by_tensor = false;

  bool Stages(const DotOperand& operand) const { return !unpacks || operand.kept != Axis::kN; }
  // Otherwise the operand passes through registers, which hold one step ahead.
  bool Copies(const DotOperand& operand) const { return async_copies && operand.copied != kNoTerm; }
  bool CanSplit(const DotTraits& traits) const {
    return instruction != kWarpgroup || (!traits.is_chain() && consumers == 1 && cluster == 1);
  }
  int warps() const { return warps_m * warps_n; }
  // The blocks of a cluster need the same tiles of the operands that keep this axis.
  Axis shared_axis() const { return side_by_side ? Axis::kM : Axis::kN; }
  // Whether tensor copies can fill those, with whole periods of the swizzle from each block.
  bool CanMulticast(const DotTraits& traits) const;
  // The blocks that multicast to each other, and those of them that need the same tile.
  int Sharers(const DotTraits& traits) const { return CanMulticast(traits) ? cluster : 1; }
  int Sharers(const DotTraits& traits, const DotOperand& operand) const {
    return operand.kept == shared_axis() ? Sharers(traits) : 1;
  }
  // Warps that have parts of the same rows exchange their states through tables in shared memory.
  // One block may be a tile ahead of another, so each consumer writes two copies in turn.
  int table_copies() const { return side_by_side ? 2 * consumers : 1; }
  int threads() const {
    return 32 * (warps() * consumers + (instruction == kWarpgroup ? kWarpgroupWarps : 0));
  }
  Expr Tiles(const DotShape& shape) const {
    return shape.batch * CeilDiv(shape.m, m) * CeilDiv(shape.n, n);
  }

  // A tile holds the whole depth, in the steps of 16 that tensor cores take.
  int ExtentOf(const DotShape& shape, Axis axis) const {
    if (axis == Axis::kDepth) return static_cast<int>(DivideUp(shape.depth.range().max, 16) * 16);
    return axis == Axis::kM ? m : axis == Axis::kN ? n : k;
  }
  // Of the tile in shared memory. Where it has fewer rows, they stand for the others too.
  int StagedExtentOf(const DotShape& shape, Axis axis) const {
    if (!unpacks || axis != Axis::kM) return ExtentOf(shape, axis);
    return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(shape.m.range().max, m)));
  }

  // Such as "wgmma, tiles 128 x 256 x 64, 8 x 1 warps, 4 stages, 132 persistent blocks".
  std::string ToString() const;
  void ForEachParameter(auto visit) {
    using enum Freedom;
    visit("instruction", instruction, kChosen, Words({"scalar", "mma", "wgmma"}));
    visit("m", m, kChosen);
    visit("n", n, kChosen);
    visit("k", k, kFree);
    visit("warps_m", warps_m, kChosen);
    visit("warps_n", warps_n, kChosen);
    visit("stages", stages, kFree);
    visit("splits", splits, kFree);
    visit("teams", consumers, kChosen);
    visit("cluster", cluster, kChosen);
    visit("library", library, kChosen);
  }
  bool operator==(const Tiling&) const = default;
};

}  // namespace cinn_like::cuda
