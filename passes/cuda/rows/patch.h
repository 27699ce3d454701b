// Lowers a schedule with a patch. A block computes the sources of its windows once for each cell of
// a rectangle of pixels and their halo, padding included, and keeps them in shared memory. Its
// threads then read their taps from there, at constant offsets and without masks.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/cuda/rows/lower.h"
#include "passes/cuda/rows/patch_layout.h"

namespace cinn_like::cuda {

class StagedPatch {
 public:
  StagedPatch(LoweringContext& context, const Group& group, const RowSchedule& schedule);

  // What is left to compute. Its rows count the pixels patch by patch, as a schedule's tiles do,
  // and include those that hang over an image's edges.
  const Group& group() const { return group_; }
  // Whether one of those rows lies in its image.
  kir::Id Exists(Expr row) const;

  // Fills shared memory for this tile, and waits for the block.
  void Stage(Expr tile, const ThreadLayout& layout);
  // Sets the value of a tap at a point of the thread's row number `row`.
  void Load(TermId id, size_t row, Point& point) const;
  // Visits each term for each of the thread's rows, so that a cell is used up before the next is
  // read.
  void InOrderOfCells(absl::FunctionRef<void(TermId, size_t row)> visit) const;

 private:
  struct Pixel {
    Expr image;
    Expr line;
    Expr column;
  };
  struct Copy {
    PatchLayout layout;
    int buffer;
    // The positions that may lie outside their tensors, in cells that no tap of this source reads,
    // and the sizes of those tensors.
    std::vector<std::pair<Expr, Expr>> unproved;
  };
  // One lane of a vector on its way to shared memory.
  struct Passing {
    Point point;
    Expr slot;
    kir::Id is_in_patch;
    kir::Id is_in_image;
  };

  Pixel PixelOf(Expr row) const;
  kir::Id Within(Expr index, Expr extent) const;
  void StageSource(const Halo::Source& source, const Copy& copy, const Pixel& corner);
  Passing PassingAt(const Copy& copy, const Pixel& corner, Expr line, Expr vector, int64_t lane);
  void Flush(const Halo::Source& source, int buffer, std::vector<Passing>& batch);

  LoweringContext& context_;
  kir::Builder& b_;
  const RowSchedule& schedule_;
  const Halo halo_;
  Group group_;
  std::vector<Copy> copies_;
  absl::flat_hash_map<TermId, Halo::Tap> taps_;
  Expr row_thread_;
  Expr first_channel_;
};

// A thread loads so many vectors of a patch before it stores any.
inline constexpr int64_t kPatchLoadsAhead = 12;

}  // namespace cinn_like::cuda
