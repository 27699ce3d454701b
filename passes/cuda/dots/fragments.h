// A warp's share of a tile of results, in its threads' registers.
//
// The warp has slabs of 16 rows. Of each 8 columns of a slab, a thread holds two neighbouring
// columns in two rows that are 8 apart. All three instructions of a Tiling use this layout.
#pragma once

#include <vector>

#include "passes/cuda/dots/shared_tile.h"

namespace cinn_like::cuda {

// The threads that hold a row of results, or a column of a right operand.
inline constexpr int kQuad = 4;

// Where a computing thread is in the block's tile.
struct WarpPlace {
  // `warp` counts the computing warps of all consumers.
  WarpPlace(const Tiling& tiling, Expr warp, Expr lane);

  Expr FirstRow(int slab) const { return row + slab * slab_stride; }

  Expr warp;
  Expr lane;
  // Of the warp's first slab.
  Expr row;
  Expr column;
  int slabs;
  int slab_stride;
};

class Fragments {
 public:
  static constexpr int kSlabRows = 16;

  // Zeros, for this many of the warp's columns.
  Fragments(const DotContext& context, const WarpPlace& place, int columns);

  int columns() const { return columns_; }
  int size() const { return place_.slabs * columns_ / 2; }
  // Value i is in this one of the thread's rows, of which each slab has two.
  int OwnRow(int i) const { return i / (columns_ / 2) * 2 + i % 4 / 2; }
  int own_rows() const { return place_.slabs * 2; }
  // Where it is in the block's tile.
  Expr RowOf(int own_row) const {
    return place_.FirstRow(own_row / 2) + own_row % 2 * 8 + place_.lane / 4;
  }
  Expr Row(int i) const { return RowOf(OwnRow(i)); }
  Expr Column(int i) const {
    return place_.column + i % (columns_ / 2) / 4 * 8 + place_.lane % 4 * 2 + i % 2;
  }

  std::vector<kir::Id> Values() const;
  void Assign(absl::Span<const kir::Id> values);
  void AddCarried(std::vector<kir::Id*>& carried);

  // The values, in vectors of as many as one instruction updates.
  std::vector<kir::Id> parts;

 private:
  kir::Builder* builder_;
  WarpPlace place_;
  int columns_;
  int part_lanes_;
};

}  // namespace cinn_like::cuda
