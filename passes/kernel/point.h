// Evaluates a group's terms at one point of one row.
#pragma once

#include <optional>
#include <vector>

#include "passes/kernel/accumulator.h"
#include "passes/kernel/term_values.h"

namespace cinn_like {

// For each stage, its accumulator in one row, if it has one.
using RowResults = std::vector<std::optional<Accumulator>>;

// The value of a term of the kind kResult.
kir::Id ResultOf(LoweringContext& context, const RowResults& results, const Term& term);

class Point final : public TermValues {
 public:
  // `inner` is on an axis of this `length`. `results` must outlive the point.
  Point(LoweringContext& context, const Group& group, Place row, Place inner, Expr length,
        const RowResults& results);

  Expr inner() const { return inner_.index; }
  // Whether it exists along the inner axis.
  kir::Id inner_mask() const { return inner_.mask; }
  kir::Id Mask() const override { return context().builder.Both(row_.mask, inner_.mask); }

 private:
  kir::Id Exists(const Term& term) const override;
  kir::Id Result(const Term& term) const override;

  const RowResults* results_;
  Place row_;
  Place inner_;
};

}  // namespace cinn_like
