// The pipeline stages of one operand's tile in shared memory, and the three ways to fill them.
//
// A tile is cut along its contiguous axis into panels of up to 128 bytes. Within a panel, each
// row's 16-byte pieces are swizzled by the row's number, so that a column of pieces lies in
// different banks. That is the layout which tensor copies write and `wgmma` reads, and all else
// follows it.
#pragma once

#include <array>
#include <vector>

#include "passes/cuda/dots/dots.h"
#include "passes/cuda/dots/tensor_ops.h"

namespace cinn_like::cuda {

// A batch of strided matrices, as a tensor map.
struct MappedMatrix {
  // Where one of them is on the map's third axis.
  Expr SlabOf(const DotShape& shape, Expr batch) const {
    return Substitution{{shape.batch_index(), batch}}(slab);
  }

  int map = -1;
  Expr slab;
};

// What all the parts of one group's lowering share.
struct DotContext {
  LoweringContext& lowering;
  kir::Builder& builder;
  const DotTraits& traits;
  const Tiling& tiling;

  // Null for scalar code.
  const TensorOp* tensor_op() const {
    return tiling.instruction == Tiling::kScalar ? nullptr
                                                 : TensorOpFor(traits.dtype, traits.shape);
  }
  // A point of the group's terms, on two of its axes.
  Point At(Expr batch, Axis first, Expr on_first, Axis second, Expr on_second,
           kir::Id live = kir::kNone) const;
  // The same sum, for a reader that may be a conversion to 16 bits. ptxas would serialise `wgmma`
  // if one of those read an accumulator itself.
  kir::Id Settled(kir::Id sum) const;
  // A point of the epilogue, where the sums already have the head start in them.
  Point AtResult(Expr batch, Expr row, Expr column) const;
  // Gives the kernel a tensor map of the node, with a box of so many columns and rows.
  MappedMatrix Map(NodeId node, const StridedMatrix& matrix, Axis slow, Axis fast,
                   std::array<int, 2> box) const;
};

// Where the tiles of one step start: in the batch, and on m, n, k and the depth.
struct Corner {
  Expr batch;
  std::array<Expr, 4> starts;

  Expr operator[](Axis axis) const {
    return starts[static_cast<int>(axis) - static_cast<int>(Axis::kM)];
  }
};

// The threads that fill a tile together.
struct Loaders {
  Expr thread;
  int threads;
};

class SharedTile {
 public:
  SharedTile(const DotContext& context, const DotOperand& operand, int stages);

  const DotOperand& operand() const { return *operand_; }
  int buffer() const { return buffer_; }
  bool sums_along_memory() const { return operand_->fast == operand_->summed; }
  int summed_extent() const { return sums_along_memory() ? columns_ : rows_; }
  int64_t bytes() const { return int64_t{rows_} * columns_ * element_bytes_; }
  // The index in the buffer of a tile's element.
  Expr At(Expr stage, Expr kept, Expr summed) const;
  // For `wgmma`, of the part from that element on, whose row is a multiple of 8.
  kir::Id Descriptor(Expr stage, Expr kept, Expr summed) const;

  // What lies past the end of the sum becomes zero. Nothing happens unless `live` holds.

  // A thread's elements on their way through its registers.
  struct Passing {
    Point point;
    Expr index;
    kir::Id mask;
  };
  // Starts asynchronous copies if the operand allows them, or else loads what Finish needs.
  std::vector<Passing> Start(const Corner& corner, Expr stage, Loaders loaders, kir::Id live) const;
  void Finish(std::vector<Passing> passing) const;
  // For an operand that is strided. One thread does this.
  void CopyByTensor(const Corner& corner, Expr stage, kir::Id barrier, kir::Id live) const;

 private:
  Expr Index(Expr stage, Expr row, Expr column) const;
  // The blocks that need the same tile, of which each copies some rows for all.
  int Sharers() const { return context_->tiling.Sharers(context_->traits, *operand_); }

  const DotContext* context_;
  const DotOperand* operand_;
  int element_bytes_;
  int rows_;
  int columns_;
  // In elements: the width of a panel, and of what the swizzle moves.
  int panel_;
  int piece_;
  int buffer_;
  MappedMatrix mapped_;
};

}  // namespace cinn_like::cuda
