// A group whose rows are the pixels of images, split at the windows that it reads.
//
// A *tap* is a term that has the value of some *source* at a fixed distance from the pixel, or the
// source's padding if that lies outside the image. A source is a load, or maps of loads at one
// pixel. A back end can compute the sources once for a tile of pixels and its halo, and serve all
// the taps from there. Unlike RowTraits, all of this is proved.
#pragma once

#include <compare>
#include <optional>
#include <vector>

#include "passes/group/group.h"

namespace cinn_like {

// A distance in an image.
struct Shift {
  int64_t lines = 0;
  int64_t columns = 0;

  auto operator<=>(const Shift&) const = default;
};

// The lines or the columns. Result i reads element `stride * i + shift` for each tap's shift.
struct ImageAxis {
  // The symbols for a result's coordinate, and for an element's.
  Expr result;
  Expr element;
  int64_t results = 1;
  int64_t elements = 1;
  int64_t stride = 1;
  // The distance in memory between neighbouring elements.
  int64_t step = 0;
  // Of the shifts.
  int64_t least = 0;
  int64_t most = 0;

  // How many elements so many neighbouring results read.
  int64_t Span(int64_t count) const { return (count - 1) * stride + most - least + 1; }
};

struct Halo {
  // Terms of `before`. Padding is the same everywhere in an image, and kNoTerm if no tap meets it.
  struct Source {
    TermId value;
    TermId padding = kNoTerm;
    // It holds both exactly.
    DType dtype = kF32;
  };
  struct Tap {
    TermId term;
    int source;
    Shift shift;
  };

  // The row that is this pixel.
  Expr row() const {
    return (image * lines.results + lines.result) * columns.results + columns.result;
  }
  bool VariesByPixel(Expr position) const {
    return position.DependsOn(lines.result) || position.DependsOn(columns.result);
  }

  // The symbol that counts the images.
  Expr image;
  ImageAxis lines;
  ImageAxis columns;

  // Only terms, written in `image`, the two elements' coordinates and the inner axis. Those that
  // differ between pixels have Axis::kRow.
  Group before;
  std::vector<Source> sources;
  // The group with its taps as Term::kStaged, and without the terms that only they needed. Only
  // terms that differ between the pixels of an image have Axis::kRow.
  Group after;
  std::vector<Tap> taps;
};

// Nothing unless the images have a fixed size, and the group does no more than to store its rows
// and to reduce each.
std::optional<Halo> FindHalo(const Group& group);

}  // namespace cinn_like
