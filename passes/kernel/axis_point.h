// Evaluates the terms of a group whose positions are written in axes of its own.
#pragma once

#include <utility>
#include <vector>

#include "passes/kernel/term_values.h"

namespace cinn_like {

// An axis, and an index on it that may lie past its end.
struct OnAxis {
  Expr symbol;
  Expr extent;
  Expr index;
};

class AxisPoint final : public TermValues {
 public:
  // Nothing is read or written unless `live` holds.
  AxisPoint(LoweringContext& context, const Group& group, std::initializer_list<OnAxis> axes,
            kir::Id live = kir::kNone);

  // Says that the stage gives this here.
  void SetResult(int stage, kir::Id value) { results_.emplace_back(stage, value); }
  kir::Id Mask() const override;
  // Whether it exists along the axis with this number.
  kir::Id MaskAlong(int axis) const { return masks_[axis].second; }

 private:
  kir::Id Exists(const Term& term) const override;
  kir::Id Result(const Term& term) const override;

  kir::Id live_;
  // By symbol.
  std::vector<std::pair<Expr, kir::Id>> masks_;
  std::vector<std::pair<int, kir::Id>> results_;
};

}  // namespace cinn_like
