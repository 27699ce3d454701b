#include "passes/analysis/image_axes.h"

#include <algorithm>
#include <functional>
#include <set>

#include "hlir/indexing.h"

namespace cinn_like {
namespace {

using Descending = std::set<int64_t, std::greater<>>;

// The sizes that an image's side may have, as the divisions in the positions suggest.
Descending LikelySides(const Group& group) {
  Descending sides = {1};
  ForEachIndexAtom(group.Positions(), [&](const Atom* atom) {
    if (atom->b.is_constant() && atom->b.value() > 0) sides.insert(atom->b.value());
  });
  for (Expr extent : group.image) sides.insert(Typical(extent));
  sides.insert(Typical(group.rows));
  return sides;
}

// The position at one pixel of the first image, in its first channel.
int64_t PositionAt(Expr position, const Group& group, const Halo& halo, Shift pixel) {
  Substitution there;
  const auto set = [&](Expr symbol, int64_t value) {
    if (!symbol.is_constant()) there.Replace(symbol, value);
  };
  set(halo.image, 0);
  set(Group::Inner(group.length), 0);
  set(halo.lines.result, pixel.lines);
  set(halo.columns.result, pixel.columns);
  return there(position).hint();
}

// Finds the one axis of `shape` in which the positions of two neighbouring results differ.
bool FindElements(const Shape& shape, int64_t first, int64_t second, ImageAxis& axis) {
  if (axis.results == 1) return true;
  int differing = 0;
  int64_t step = 1;
  for (size_t i = shape.size(); i-- > 0; step *= std::max<int64_t>(Typical(shape[i]), 1)) {
    const int64_t extent = std::max<int64_t>(Typical(shape[i]), 1);
    const int64_t stride = (second / step % extent - first / step % extent + extent) % extent;
    if (stride == 0) continue;
    if (!shape[i].is_constant()) return false;
    ++differing;
    axis.elements = extent;
    axis.stride = stride;
    axis.step = step;
  }
  return differing == 1;
}

// A position wraps around, so only the load's guard tells a shift of -1 from one of elements - 1.
int64_t ShiftAlong(const ImageAxis& axis, int64_t first_position, absl::Span<const Expr> tests) {
  if (axis.results == 1) return 0;
  const int64_t wrapped = first_position / axis.step % axis.elements;
  for (Expr test : tests) {
    const Expr shift = -test - 1 - axis.stride * axis.result;
    if (shift.is_constant() && shift.value() < 0) return shift.value();
  }
  return wrapped;
}

std::optional<Halo> WithSides(const Group& group, absl::Span<const Term* const> loads,
                              int64_t height, int64_t width) {
  Halo halo{.image = Expr::Index("image", group.rows / (height * width)),
            .lines = {.result = Expr::Index("result_line", height), .results = height},
            .columns = {.result = Expr::Index("result_column", width), .results = width}};
  Substitution in_pixels{{group.row(), halo.row()}};
  const Expr position = in_pixels(loads[loads.size() / 2]->position);
  const auto at = [&](Shift pixel) { return PositionAt(position, group, halo, pixel); };
  if (!FindElements(group.image, at({}), at({1, 0}), halo.lines) ||
      !FindElements(group.image, at({}), at({0, 1}), halo.columns) ||
      halo.lines.step == halo.columns.step)
    return std::nullopt;
  halo.lines.element = Expr::Index("element_line", halo.lines.elements);
  halo.columns.element = Expr::Index("element_column", halo.columns.elements);
  size_t misses = 0;
  for (const Term* load : loads) {
    if (!AsShifted(group, *load, halo, in_pixels) && 2 * ++misses >= loads.size())
      return std::nullopt;
  }
  return halo;
}

}  // namespace

// Sides that are too short may pass too, so the longest are tried first.
std::optional<Halo> FindImageAxes(const Group& group) {
  std::vector<const Term*> loads;
  for (const Term& term : group.terms) {
    if (term.kind == Term::kLoad && term.node == group.slides_over) loads.push_back(&term);
  }
  if (loads.empty()) return std::nullopt;
  const Descending sides = LikelySides(group);
  for (int64_t width : sides) {
    if (width == 1 || !ProvablyDivisible(group.rows, width)) continue;
    Descending heights = sides;
    for (int64_t area : sides) {
      if (area % width == 0) heights.insert(area / width);
    }
    for (int64_t height : heights) {
      if (!ProvablyDivisible(group.rows / width, height)) continue;
      if (std::optional<Halo> halo = WithSides(group, loads, height, width)) return halo;
    }
  }
  return std::nullopt;
}

// The shift is only a guess, which the last test proves.
std::optional<ShiftedLoad> AsShifted(const Group& group, const Term& load, const Halo& halo,
                                     Substitution& in_pixels) {
  if (!load.operands.empty() || load.length != group.length) return std::nullopt;
  std::vector<Expr> tests;
  std::vector<TermId> guards;
  if (load.guard != kNoTerm) guards.push_back(load.guard);
  while (!guards.empty()) {
    const Term& guard = group.terms[guards.back()];
    guards.pop_back();
    guards.insert(guards.end(), guard.operands.begin(), guard.operands.end());
    if (guard.kind == Term::kNegative) tests.push_back(in_pixels(guard.position));
  }
  Expr rest = in_pixels(load.position);
  const int64_t first = PositionAt(rest, group, halo, {});
  const Shift shift{ShiftAlong(halo.lines, first, tests), ShiftAlong(halo.columns, first, tests)};
  Expr in_image = 0;
  for (const auto& [axis, by] :
       {std::pair(halo.lines, shift.lines), {halo.columns, shift.columns}}) {
    rest = rest - (axis.stride * axis.result + by) % axis.elements * axis.step;
    in_image = in_image + axis.element * axis.step;
  }
  if (halo.VariesByPixel(rest)) return std::nullopt;
  return ShiftedLoad{shift, rest + in_image};
}

}  // namespace cinn_like
