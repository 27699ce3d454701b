#include "passes/cpu/dots/patch_tile.h"

#include "hlir/indexing.h"

namespace cinn_like::cpu {
namespace {

using kir::Id;

// The lines of a stretch of pixels, and where they lie in their patch.
struct Lines {
  Lines(kir::Builder& b, const Patch& patch, const Stretch& pixels)
      : patch(patch),
        first(pixels.first / patch.width),
        count(pixels.count / patch.width),
        most(patch.MostLines(DivideUp(pixels.most, patch.width))),
        used(is_one_block() ? most
                            : b.Bind("lines", InPatch(count - 1) + 1 + patch.halo_y, most + 1)) {}

  // Whether the tile is always whole, and within one image.
  bool is_one_block() const { return count + patch.halo_y == most; }

  Expr InPatch(Expr line) const {
    if (is_one_block()) return line;
    return patch.WithHalos(first + line) - patch.WithHalos(first);
  }

  const Patch& patch;
  Expr first, count;
  // These two are of the patch, with its halos. An empty sum uses none.
  int64_t most;
  Expr used;
};

// A channel's lines are too short a stream for the processor's own prefetcher.
void FetchNextChannel(const DotTask& task, const Group& group, const Patch& patch, Point& point) {
  for (TermId id : patch.placed) {
    const Term& term = group.terms[id];
    const std::optional<Expr> step = StrideAlong(term.position, patch.channel);
    if (term.kind != Term::kLoad || !step || !term.position.DependsOn(patch.x)) continue;
    task.b.Emit({.opcode = kir::Opcode::kPrefetch,
                 .buffer = task.context.buffers.at(term.node),
                 .index = Substitution{{task.b.lane(), 0}}(point.PositionOf(id)) + *step});
  }
}

// Evaluates one plane of one channel into scratch from `start` on, with zeros beyond its own halo.
void CopyPlane(const DotTask& task, const TileOperand& operand, const Lines& lines,
               const Patch::Plane& plane, Expr channel, int copy, Expr start) {
  kir::Builder& b = task.b;
  const Patch& patch = lines.patch;
  Group group = task.traits.group;
  for (size_t i = 0; i < patch.placed.size(); ++i)
    group.terms[patch.placed[i]].position = plane.positions[i];
  const int64_t height = patch.height + patch.halo_y;
  task.Repeat("line", lines.used, [&](Expr line) {
    const Expr number = patch.WithHalos(lines.first) + line;
    const Expr y = b.Bind("y", patch.image == 0 ? number : number % height, height);
    const Id has_line = b.Below(y, patch.height + plane.halo_y);
    task.ForVectors(patch.pitch(), [&](Expr first, Id /*mask*/) {
      const Expr x = first + b.lane();
      const Id exists = b.Both(has_line, b.Below(x, patch.width + plane.halo_x));
      Point point(task.context, group,
                  {{Axis::kBatch, task.traits.dots.shape.batch_index(), {task.batch}},
                   {patch.tap_axis, patch.channel, {channel}},
                   {patch.pixel_axis, patch.image, {number / height}},
                   {patch.pixel_axis, patch.y, {y}},
                   {patch.pixel_axis, patch.x, {x}}},
                  nullptr, exists);
      FetchNextChannel(task, group, patch, point);
      b.Store(copy, start + line * patch.pitch() + x, point.Value(operand.value));
    });
  });
}

}  // namespace

OperandTile ReadPatch(const DotTask& task, const TileOperand& operand, const Stretch& kept,
                      const Stretch& summed) {
  kir::Builder& b = task.b;
  const Patch& patch = operand.patch.value();
  const Stretch& taps = operand.is_right ? summed : kept;
  const Lines lines(b, patch, operand.is_right ? kept : summed);
  const int64_t each = std::ssize(patch.taps), planes = std::ssize(patch.planes);
  const int64_t plane_step = PitchFor(lines.most * patch.pitch());
  const int copy = task.Scratch(DivideUp(taps.most, each) * planes * plane_step);
  // On the right it has each term's offset, and on the left the address of each line of each row.
  const int64_t entries = operand.is_right ? 1 : DivideUp(summed.most, patch.width);
  const int table =
      b.Allocate(kir::Buffer::kScratch, operand.is_right ? kI64 : kU64, taps.most * entries);
  task.Repeat("channel", taps.count / each, [&](Expr channel) {
    const auto start = [&](int64_t plane) { return (channel * planes + plane) * plane_step; };
    for (int64_t i = 0; i < planes; ++i)
      CopyPlane(task, operand, lines, patch.planes[i], taps.first / each + channel, copy, start(i));
    task.Repeat("line", operand.is_right ? 1 : lines.count, [&](Expr line) {
      for (int64_t i = 0; i < each; ++i) {
        const auto [plane, down, right] = patch.taps[i];
        const Expr at = start(plane) + (lines.InPatch(line) + down) * patch.pitch() + right;
        b.Store(table, (channel * each + i) * entries + line,
                operand.is_right ? b.IndexValue(at) : b.AddressBits(copy, at));
      }
    });
  });
  if (operand.is_right) return {.buffer = copy, .kept_step = task.traits.panel(), .offsets = table};
  return {.buffer = table, .kept_step = entries, .summed_step = patch.width, .is_indirect = true};
}

PatchColumns::PatchColumns(const DotTask& task, const Patch& patch, const Stretch& columns)
    : task_(task), patch_(patch), columns_(columns) {
  const Lines lines(task.b, patch, columns);
  const int lanes = task.b.lanes();
  count_ = (lines.used - patch.halo_y) * patch.pitch() - patch.halo_x;
  // The last line is read in whole vectors too.
  pitch_ = (DivideUp((lines.most - patch.halo_y) * patch.pitch(), lanes) + 1) * lanes;
}

int PatchColumns::WithoutHalo(int sums, Expr rows, int64_t dense_pitch) const {
  kir::Builder& b = task_.b;
  const Lines lines(b, patch_, columns_);
  // The spare lanes of a line's last vector are replaced by what is written next.
  const int dense = task_.Scratch(task_.tiling.m * dense_pitch + b.lanes());
  task_.Repeat("row", rows, [&](Expr row) {
    task_.Repeat("line", lines.count, [&](Expr line) {
      task_.Repeat("vector", DivideUp(patch_.width, b.lanes()), [&](Expr vector) {
        const Expr x = vector * b.lanes() + b.lane();
        b.Store(dense, row * dense_pitch + line * patch_.width + x,
                b.Load(sums, row * pitch_ + lines.InPatch(line) * patch_.pitch() + x));
      });
    });
  });
  return dense;
}

}  // namespace cinn_like::cpu
