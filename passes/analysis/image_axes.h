// Reads a group's rows as the pixels of images, and its loads as shifted copies of those.
#pragma once

#include <optional>

#include "passes/analysis/halo.h"

namespace cinn_like {

// A Halo with only its symbols and axes, if most loads of Group::slides_over are then shifts.
std::optional<Halo> FindImageAxes(const Group& group);

// A load that reads element `stride * result + shift` of each axis, wherever that is in the image.
struct ShiftedLoad {
  Shift shift;
  // In the symbols of the elements.
  Expr position;
};
// `in_pixels` replaces the group's row by Halo::row.
std::optional<ShiftedLoad> AsShifted(const Group& group, const Term& load, const Halo& halo,
                                     Substitution& in_pixels);

}  // namespace cinn_like
