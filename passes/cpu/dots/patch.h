// The windows of a channels-first image overlap, so a copy of them holds each pixel once for every
// tap. A *patch* holds it once: some lines of the image with their halo, in which each tap is an
// offset. This file proves from an operand's positions that it can be read so.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "passes/analysis/dot_traits.h"

namespace cinn_like::cpu {

// One of the operand's axes is channels of so many taps. The other is images of `height` lines,
// each of `width` pixels.
struct Patch {
  // The taps that see the same pixels share a plane. A stride of 2 gives up to four.
  struct Plane {
    // For each term of `placed`, in the symbols below.
    std::vector<Expr> positions;
    // How far its taps reach beyond the image's lines and pixels.
    int halo_y = 0, halo_x = 0;
  };
  // At line y and pixel x, a tap has the value that its plane has at y + `down` and x + `right`.
  struct Tap {
    int plane, down, right;
  };

  int pitch() const { return width + halo_x; }
  // Lines are numbered through all images. A patch has the lines of the halo between those.
  Expr WithHalos(Expr line) const { return line + line / height * halo_y; }
  // Of the patch of a tile that has this many lines, and starts at a multiple of that.
  int64_t MostLines(int64_t lines) const;

  Axis tap_axis;
  Axis pixel_axis;
  int64_t height;
  int width;
  // The greatest of the planes'.
  int halo_y = 0, halo_x = 0;
  std::vector<Tap> taps;
  std::vector<Plane> planes;
  // The operand's terms that have positions.
  std::vector<TermId> placed;
  Expr channel, image, y, x;
};

// For an operand whose fast axis is made of runs of `width`. Nothing if a patch would save nothing.
std::optional<Patch> FindPatch(const DotTraits& dots, const DotOperand& operand, int width);

}  // namespace cinn_like::cpu
