#include "passes/kernel/axis_point.h"

#include <algorithm>

namespace cinn_like {
namespace {

Substitution Replacing(std::initializer_list<OnAxis> axes) {
  Substitution here;
  for (const OnAxis& axis : axes) here.Replace(axis.symbol, axis.index);
  return here;
}

}  // namespace

AxisPoint::AxisPoint(LoweringContext& context, const Group& group,
                     std::initializer_list<OnAxis> axes, kir::Id live)
    : TermValues(context, group, Replacing(axes)), live_(live) {
  for (const OnAxis& axis : axes)
    masks_.emplace_back(axis.symbol, context.builder.Below(axis.index, axis.extent));
}

kir::Id AxisPoint::Mask() const {
  kir::Id all = live_;
  for (const auto& [symbol, mask] : masks_) all = context().builder.Both(all, mask);
  return all;
}

kir::Id AxisPoint::Exists(const Term& term) const {
  // What depends on a gathered index may depend on any axis through it.
  if (!term.operands.empty()) return Mask();
  kir::Id all = live_;
  for (const auto& [symbol, mask] : masks_) {
    if (term.position.DependsOn(symbol)) all = context().builder.Both(all, mask);
  }
  return all;
}

kir::Id AxisPoint::Result(const Term& term) const {
  return std::find_if(results_.begin(), results_.end(),
                      [&](const auto& result) { return result.first == term.stage; })
      ->second;
}

}  // namespace cinn_like
