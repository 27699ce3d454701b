// One step's scores in a chain of dots, in the registers of the warp that has their rows.
#pragma once

#include <vector>

#include "passes/cuda/dots/fragments.h"
#include "passes/cuda/dots/tile_order.h"

namespace cinn_like::cuda {

class ScoreTile {
 public:
  ScoreTile(const DotContext& context, const TileWork& work, const WarpPlace& place,
            Expr first_key);

  const Fragments& layout() const { return dots.front(); }
  // The term at each of the layout's places, as if no key bound hid any. Another may be `given` its
  // values there.
  std::vector<kir::Id> Evaluate(TermId term, TermId given = kNoTerm,
                                absl::Span<const kir::Id> its = {}) const;
  // Puts `hidden` past the key bounds and the last key. `values` are those of one or more terms.
  void HideEdges(std::vector<kir::Id>& values, kir::Id hidden) const;

  // Zeros, for each of the group's scores to be added to. There is always one, for its layout.
  std::vector<Fragments> dots;

 private:
  // Whether each of these rows sees each of these keys.
  kir::Id AllSeen(Expr first_row, int rows, Expr first_key, int keys) const;

  const DotContext& context_;
  const TileWork& work_;
  const Expr first_key_;
};

}  // namespace cinn_like::cuda
