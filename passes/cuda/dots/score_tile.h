// One step's scores in a chain of dots, in the registers of the warp that has their rows.
#pragma once

#include <vector>

#include "passes/cuda/dots/pipeline.h"

namespace cinn_like::cuda {

class ScoreTile {
 public:
  // Multiplies the scores, if the group has dots for them.
  ScoreTile(const DotContext& context, Pipeline& pipeline, Multiplier& multiplier,
            const TileWork& work, const WarpPlace& place, Expr first_key, Expr stage);

  const Fragments& layout() const { return dots_.front(); }
  // The term at each of the layout's places, as if no key bound hid any.
  std::vector<kir::Id> Evaluate(TermId term) const;
  // Puts `hidden` past the key bounds and the last key. `values` are those of one or more terms.
  void HideEdges(std::vector<kir::Id>& values, kir::Id hidden) const;

 private:
  // Whether each of these rows sees each of these keys.
  kir::Id AllSeen(Expr first_row, int rows, Expr first_key, int keys) const;

  const DotContext& context_;
  const TileWork& work_;
  const Expr first_key_;
  std::vector<Fragments> dots_;
};

}  // namespace cinn_like::cuda
