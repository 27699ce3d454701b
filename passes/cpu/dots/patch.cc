#include "passes/cpu/dots/patch.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "passes/cpu/runs.h"

namespace cinn_like::cpu {
namespace {

constexpr int kMostTaps = 128;
// Each is a loop to compile.
constexpr size_t kMostPlanes = 4;
constexpr int kFarthestTap = 16;
// Patches are compared for a tile of so many lines.
constexpr double kTypicalLines = 4;

// A position that is `start` + y * `per_line` + x * `per_pixel`.
struct Affine {
  Expr start;
  int64_t per_line, per_pixel;
};
// One for each of the placed terms.
using TapPositions = std::vector<Affine>;

std::optional<TapPositions> AsAffine(absl::Span<const Expr> positions, Substitution at_tap, Expr y,
                                     Expr x) {
  TapPositions all;
  for (Expr position : positions) {
    position = at_tap(position);
    const std::optional<Expr> per_line = StrideAlong(position, y);
    const std::optional<Expr> per_pixel = StrideAlong(position, x);
    if (!per_line || !per_pixel || !per_line->is_constant() || !per_pixel->is_constant())
      return std::nullopt;
    all.push_back(
        {position - y * *per_line - x * *per_pixel, per_line->value(), per_pixel->value()});
  }
  return all;
}

// The least shift by which the positions of `first` become those of `tap`.
std::optional<Patch::Tap> ShiftTo(const TapPositions& tap, const TapPositions& first, int plane) {
  std::vector<int64_t> distances;
  for (size_t i = 0; i < tap.size(); ++i) {
    const Expr distance = tap[i].start - first[i].start;
    if (!distance.is_constant() || tap[i].per_line != first[i].per_line ||
        tap[i].per_pixel != first[i].per_pixel)
      return std::nullopt;
    distances.push_back(distance.value());
  }
  const auto reaches = [&](int down, int right) {
    for (size_t i = 0; i < tap.size(); ++i) {
      if (tap[i].per_line * down + tap[i].per_pixel * right != distances[i]) return false;
    }
    return true;
  };
  std::optional<Patch::Tap> least;
  for (int down = -kFarthestTap; down <= kFarthestTap; ++down) {
    for (int right = -kFarthestTap; right <= kFarthestTap; ++right) {
      if (reaches(down, right) && (!least || std::abs(down) + std::abs(right) <
                                                 std::abs(least->down) + std::abs(least->right)))
        least = {plane, down, right};
    }
  }
  return least;
}

bool HasNoGapWiderThan(const std::set<int>& shifts, int64_t most) {
  return std::ranges::adjacent_find(shifts, [&](int a, int b) { return b - a > most; }) ==
         shifts.end();
}

// Moves the plane's corner to that of its taps. Their shifts must be a whole grid without wide
// gaps, since then some tap reads each point of the plane, and so every load is in range.
bool AddPlane(Patch& patch, const TapPositions& first) {
  const auto number = static_cast<int>(patch.planes.size());
  std::set<int> downs, rights;
  std::set<std::pair<int, int>> shifts;
  for (const auto& [plane, down, right] : patch.taps) {
    if (plane != number) continue;
    downs.insert(down);
    rights.insert(right);
    shifts.emplace(down, right);
  }
  if (shifts.size() != downs.size() * rights.size() || !HasNoGapWiderThan(downs, patch.height) ||
      !HasNoGapWiderThan(rights, patch.width))
    return false;
  const int top = *downs.begin(), left = *rights.begin();
  for (Patch::Tap& tap : patch.taps) {
    if (tap.plane == number) tap = {number, tap.down - top, tap.right - left};
  }
  Patch::Plane& plane = patch.planes.emplace_back(
      Patch::Plane{.halo_y = *downs.rbegin() - top, .halo_x = *rights.rbegin() - left});
  for (const auto& [start, per_line, per_pixel] : first)
    plane.positions.push_back(start + (patch.y + top) * per_line + (patch.x + left) * per_pixel);
  patch.halo_y = std::max(patch.halo_y, plane.halo_y);
  patch.halo_x = std::max(patch.halo_x, plane.halo_x);
  return true;
}

// Completes the patch for channels of so many taps. The positions are in `y` and `x`.
std::optional<Patch> WithTaps(Patch patch, const DotShape& shape, absl::Span<const Expr> positions,
                              int taps, Expr y, Expr x) {
  patch.channel = Expr::Index("patch_channel", shape.ExtentOf(patch.tap_axis) / taps);
  std::vector<TapPositions> firsts;
  for (int tap = 0; tap < taps; ++tap) {
    const std::optional<TapPositions> own =
        AsAffine(positions, {{shape.IndexOf(patch.tap_axis), patch.channel * taps + tap}}, y, x);
    if (!own) return std::nullopt;
    std::optional<Patch::Tap> found;
    for (int plane = 0; plane < firsts.size() && !found; ++plane)
      found = ShiftTo(*own, firsts[plane], plane);
    if (!found && firsts.size() == kMostPlanes) return std::nullopt;
    patch.taps.push_back(found.value_or(Patch::Tap{static_cast<int>(firsts.size()), 0, 0}));
    if (!found) firsts.push_back(*own);
  }
  for (const TapPositions& first : firsts) {
    if (!AddPlane(patch, first)) return std::nullopt;
  }
  return patch;
}

// Of a copy of the windows.
double ShareOfCopy(const Patch& patch) {
  return static_cast<double>(patch.planes.size()) / static_cast<double>(patch.taps.size()) *
         patch.pitch() / patch.width * (1 + patch.halo_y / kTypicalLines);
}

}  // namespace

int64_t Patch::MostLines(int64_t lines) const {
  const bool crosses = height % lines != 0 && image != 0;
  return lines + halo_y * (1 + (crosses ? DivideUp(lines - 1, height) : 0));
}

std::optional<Patch> FindPatch(const DotTraits& dots, const DotOperand& operand, int width) {
  const DotShape& shape = dots.shape;
  Patch patch{.tap_axis = operand.slow(), .pixel_axis = operand.fast, .width = width};
  const Runs lines(shape.ExtentOf(patch.pixel_axis), width, "patch_");
  Substitution in_lines{{shape.IndexOf(patch.pixel_axis), lines.index()}};
  std::vector<Expr> positions;
  const std::vector<bool> behind = TermsBehind(dots.group, {operand.value});
  for (TermId id = 0; id <= operand.value; ++id) {
    const Term& term = dots.group.terms[id];
    if (!behind[id]) continue;
    if (term.kind == Term::kIndex) return std::nullopt;
    if (term.position.is_constant()) continue;
    patch.placed.push_back(id);
    positions.push_back(in_lines(term.position));
  }
  const Expr height = RunLength(positions, lines.which, lines.count, /*lanes=*/1);
  patch.height = height.is_constant() ? height.value() : 1;
  if (patch.height == 0 || positions.empty()) return std::nullopt;
  const Runs images(lines.count, patch.height, "patch_image_");
  if (!lines.which.is_constant()) {
    Substitution in_images{{lines.which, images.index()}};
    for (Expr& position : positions) position = in_images(position);
  }
  patch.image = images.which;
  patch.y = Expr::Index("patch_y", patch.height + int64_t{2} * kFarthestTap);
  patch.x = Expr::Index("patch_x", width + 2 * kFarthestTap);

  std::optional<Patch> best;
  const Expr all_taps = shape.ExtentOf(patch.tap_axis);
  for (int taps = 2; all_taps != 0 && taps <= kMostTaps; ++taps) {
    if (all_taps.divisor() % taps != 0) continue;
    std::optional<Patch> trial =
        WithTaps(patch, shape, positions, taps, images.within, lines.within);
    if (trial && ShareOfCopy(*trial) < (best ? ShareOfCopy(*best) : 1) * 0.99)
      best = std::move(trial);
  }
  return best;
}

}  // namespace cinn_like::cpu
