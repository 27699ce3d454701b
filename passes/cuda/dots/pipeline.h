// Keeps the stages in shared memory filled ahead of the steps that read them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "passes/cuda/dots/multiplier.h"
#include "passes/cuda/dots/tile_order.h"

namespace cinn_like::cuda {

// What the computing warps do with the steps of one tile.
struct Steps {
  // The values that `body` updates.
  std::vector<kir::Id*> carried;
  // If set, it reads the tiles that are not streamed, before the first step.
  std::function<void()> start;
  std::function<void(Expr step, Expr stage)> body;
  // If set, a step may still be reading its tiles until the next one ends, or else until this does.
  // It gets the stage of the last.
  std::function<void(Expr stage)> drain;
  // If set, this stands for `body` in the first step. Each step then reads only its own keys, and
  // the values of the step before.
  std::function<void(Expr step, Expr stage)> first;
};

class Pipeline {
 public:
  virtual ~Pipeline() = default;

  // Calls `compute` for each item of the block's work. That calls Stream once.
  virtual void Run(Expr block,
                   absl::FunctionRef<void(const TileWork&, const WarpPlace&)> compute) = 0;
  virtual void Stream(const TileWork& work, const Steps& steps) = 0;
  // Such a step calls these in turn: once it has issued its multiplications, once it has read the
  // keys, and to have its own values ready for the next.
  virtual void PassTurn() {}
  virtual void ReleaseKeys() {}
  virtual void AwaitValues() {}

  // The one of the tiling's `table_copies` that is this tile's.
  virtual Expr TableCopy() const { return 0; }
  // Waits until all the warps that have the tile's rows have written their states of this pass.
  virtual void AwaitStates(int /*pass*/) { b_.Do(kir::Opcode::kBarrier); }

  // By the traits's number for the operand.
  StagedTile Tile(int operand, Expr stage) const {
    return {&tiles_[operand], tiles_[operand].operand().is_streamed() ? stage : 0};
  }

  // Each product's tiles, with the sums that it adds to.
  std::vector<TileProduct> Tiles(absl::Span<const DotProduct> products,
                                 std::vector<Fragments>& sums, Expr stage) const {
    std::vector<TileProduct> tiles(products.size());
    for (size_t i = 0; i < tiles.size(); ++i)
      tiles[i] = {&sums[i], Tile(products[i].left, stage), Tile(products[i].right, stage)};
    return tiles;
  }

 protected:
  explicit Pipeline(const DotContext& context)
      : context_(context), b_(context.builder), tiling_(context.tiling) {
    for (const DotOperand& operand : context.traits.operands) {
      const int stages = operand.is_streamed() ? tiling_.stages : 1;
      tiles_.emplace_back(context, operand, tiling_.Stages(operand) ? stages : 0);
    }
  }

  // The step as an index that is known to be in range.
  Expr InRange(Expr step) const {
    return b_.Bind("step", step, CeilDiv(context_.traits.shape.k, tiling_.k));
  }

  const DotContext& context_;
  kir::Builder& b_;
  const Tiling& tiling_;
  std::vector<SharedTile> tiles_;
};

// In pipeline_block.cc: all threads copy and compute, and meet at a barrier for each step.
std::unique_ptr<Pipeline> BlockPipeline(const DotContext& context);
// In pipeline_warpgroup.cc: one warpgroup copies and the others compute, each at its own pace.
std::unique_ptr<Pipeline> WarpgroupPipeline(const DotContext& context);

}  // namespace cinn_like::cuda
