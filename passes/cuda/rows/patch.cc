#include "passes/cuda/rows/patch.h"

#include <algorithm>
#include <tuple>

namespace cinn_like::cuda {

using kir::Id;
using kir::kNone;

StagedPatch::StagedPatch(LoweringContext& context, const Group& group, const RowSchedule& schedule)
    : context_(context),
      b_(context.builder),
      schedule_(schedule),
      halo_(FindHalo(group).value()),
      group_(halo_.after) {
  for (const Halo::Tap& tap : halo_.taps) taps_[tap.term] = tap;
  for (const Halo::Source& source : halo_.sources) {
    const PatchLayout layout(halo_, source, schedule);
    copies_.push_back({layout, b_.Allocate(kir::Buffer::kShared, source.dtype, layout.elements())});
    const std::vector<bool> needed = TermsBehind(halo_.before, {source.value});
    for (TermId id = 0; id <= source.value; ++id) {
      const Term& term = halo_.before.terms[id];
      if (!needed[id] || term.kind != Term::kLoad || !term.varies_by_row()) continue;
      const Expr elements = context.graph[term.node].type.elements();
      if (!ProvablyAtMost(0, term.position) || !ProvablyLess(term.position, elements))
        copies_.back().unproved.emplace_back(term.position, elements);
    }
  }
  // In two steps, so that positions are simplified for the pixels that exist.
  group_.rows = schedule.TilesFor(group.rows) * schedule.rows_per_block();
  const Pixel pixel = PixelOf(group_.row());
  Substitution in_pixels{{group.row(), halo_.row()}};
  Substitution in_patches;
  for (const auto& [symbol, value] : {std::pair(halo_.image, pixel.image),
                                      {halo_.lines.result, pixel.line},
                                      {halo_.columns.result, pixel.column}}) {
    if (!symbol.is_constant()) in_patches.Replace(symbol, value);
  }
  for (Term& term : group_.terms) term.position = in_patches(in_pixels(term.position));
  for (cinn_like::Stage& stage : group_.stages)
    stage.position = in_patches(in_pixels(stage.position));
}

StagedPatch::Pixel StagedPatch::PixelOf(Expr row) const {
  const AxisSplit& split = schedule_.rows;
  const int64_t across = DivideUp(halo_.columns.results, schedule_.patch_columns());
  const int64_t down = DivideUp(halo_.lines.results, schedule_.patch_lines());
  const Expr tile = row / schedule_.rows_per_block();
  const Expr thread = row / split.vector % split.threads;
  return {tile / (across * down),
          tile / across % down * schedule_.patch_lines() +
              thread / schedule_.patch.across * split.unroll +
              row / (int64_t{split.vector} * split.threads) % split.unroll,
          tile % across * schedule_.patch_columns() +
              thread % schedule_.patch.across * split.vector + row % split.vector};
}

Id StagedPatch::Within(Expr index, Expr extent) const {
  return b_.Both(b_.Below(-index - 1, 0), b_.Below(index, extent));
}

Id StagedPatch::Exists(Expr row) const {
  const Pixel pixel = PixelOf(row);
  return b_.Both(b_.Below(pixel.line, halo_.lines.results),
                 b_.Below(pixel.column, halo_.columns.results));
}

void StagedPatch::Stage(Expr tile, const ThreadLayout& layout) {
  row_thread_ = layout.row_thread;
  first_channel_ = layout.inner_block * schedule_.inner.threads * schedule_.inner.vector;
  const Pixel corner = PixelOf(tile * schedule_.rows_per_block());
  for (size_t i = 0; i < copies_.size(); ++i) StageSource(halo_.sources[i], copies_[i], corner);
  b_.Do(kir::Opcode::kBarrier);
}

void StagedPatch::StageSource(const Halo::Source& source, const Copy& copy, const Pixel& corner) {
  const PatchLayout& layout = copy.layout;
  std::vector<Passing> batch;
  for (int64_t line = 0; line < layout.lines; line += layout.copying_lines) {
    for (int64_t vector = 0; vector < layout.vectors_per_line; vector += layout.copying_across) {
      for (int64_t lane = 0; lane < layout.lanes; ++lane) {
        batch.push_back(PassingAt(copy, corner, line + b_.thread() / layout.copying_across,
                                  vector + b_.thread() % layout.copying_across, lane));
      }
      if (std::ssize(batch) == kPatchLoadsAhead * layout.lanes) Flush(source, copy.buffer, batch);
    }
  }
  Flush(source, copy.buffer, batch);
}

StagedPatch::Passing StagedPatch::PassingAt(const Copy& copy, const Pixel& corner, Expr line,
                                            Expr vector, int64_t lane) {
  const PatchLayout& layout = copy.layout;
  Expr column = vector * layout.lanes + lane;
  Expr channel = 0;
  if (const int64_t per_cell = layout.channels / layout.lanes; group_.length != 1) {
    const int64_t cells = layout.vectors_per_line / per_cell;
    column = layout.transposes ? vector % cells : vector / per_cell;
    channel = (layout.transposes ? vector / cells : vector % per_cell) * layout.lanes + lane;
  }
  const Id is_in_patch =
      b_.Both(b_.Below(line, layout.lines),
              b_.Both(b_.Below(column, layout.columns), b_.Below(channel, layout.channels)));
  const Expr y = corner.line * halo_.lines.stride + halo_.lines.least + line;
  const Expr x = corner.column * halo_.columns.stride + layout.first_column + column;
  const Id is_in_image =
      b_.Both(Within(y, halo_.lines.elements), Within(x, halo_.columns.elements));
  const Expr inner = first_channel_ + channel;
  const Id has_channel = group_.length == 1 ? kNone
                                            : b_.Both(b_.Below(channel, layout.channels),
                                                      b_.Below(inner, group_.length));
  std::vector<OnAxis> axes = {
      {Axis::kRow, halo_.image, {corner.image}},
      {Axis::kRow, halo_.lines.element, {y}},
      {Axis::kRow, halo_.columns.element, {x, b_.Both(is_in_patch, is_in_image)}},
      {Axis::kInner, Group::Inner(group_.length), {inner, has_channel}}};
  for (const auto& [position, elements] : copy.unproved)
    axes.push_back(
        {Axis::kRow, 0, {0, Within(Point(context_, halo_.before, axes).Here(position), elements)}});
  return {Point(context_, halo_.before, axes), layout.Slot(line, column, channel), is_in_patch,
          is_in_image};
}

void StagedPatch::Flush(const Halo::Source& source, int buffer, std::vector<Passing>& batch) {
  const std::vector<Term>& terms = halo_.before.terms;
  const std::vector<bool> needed = TermsBehind(halo_.before, {source.value});
  for (TermId id = 0; id <= source.value; ++id) {
    if (!needed[id] || terms[id].kind != Term::kLoad) continue;
    for (Passing& each : batch) each.point.Loaded(id);
  }
  // A load gives zero where it is masked.
  const bool stores_padding =
      source.padding != kNoTerm &&
      !(terms[source.value].kind == Term::kLoad && terms[source.padding].kind == Term::kConstant &&
        terms[source.padding].constant.bits() == 0);
  for (auto& [point, slot, is_in_patch, is_in_image] : batch) {
    b_.Store(buffer, slot, point.Value(source.value),
             stores_padding ? b_.Both(is_in_patch, is_in_image) : is_in_patch);
  }
  for (auto& [point, slot, is_in_patch, is_in_image] : batch) {
    if (!stores_padding || is_in_image == kNone) continue;
    b_.Store(buffer, slot, point.Value(source.padding),
             b_.Both(is_in_patch, b_.Apply(ScalarOp::kNot, {is_in_image})));
  }
  batch.clear();
}

void StagedPatch::Load(TermId id, size_t row, Point& point) const {
  const Halo::Tap& tap = taps_.at(id);
  const PatchLayout& layout = copies_[tap.source].layout;
  const int buffer = copies_[tap.source].buffer;
  const Shift cell = CellOfRow(halo_, schedule_, static_cast<int64_t>(row));
  const Expr line = row_thread_ / schedule_.patch.across * layout.lines_per_thread + cell.lines +
                    tap.shift.lines - halo_.lines.least;
  const Expr column =
      row_thread_ % schedule_.patch.across * (schedule_.rows.vector * halo_.columns.stride) +
      cell.columns + tap.shift.columns - layout.first_column;
  // A thread that has no channels reads the last ones.
  const Expr channel = point.On(Axis::kInner).index - first_channel_;
  const int vector = schedule_.inner.vector;
  const Expr slot =
      layout.Slot(line, column,
                  Min(channel / vector, layout.channels / vector - 1) * vector + channel % vector);
  // Only whole vectors are free of bank conflicts, even if some of their lanes are not needed.
  const auto lanes = static_cast<int>(layout.read_lanes);
  const auto lane = static_cast<int>((slot % lanes).value());
  point.SetLoaded(id, b_.Lane(b_.LoadSettled(buffer, slot - lane, lanes), lane));
}

void StagedPatch::InOrderOfCells(absl::FunctionRef<void(TermId, size_t row)> visit) const {
  const std::vector<Shift> last = LastCells(halo_);
  std::vector<std::tuple<Shift, TermId, int>> order;
  for (int row = 0; row < schedule_.rows_per_thread(); ++row) {
    const Shift own = CellOfRow(halo_, schedule_, row);
    for (TermId id = 0; id < group_.terms.size(); ++id) {
      order.emplace_back(Shift{last[id].lines + own.lines, last[id].columns + own.columns}, id,
                         row);
    }
  }
  std::ranges::sort(order);
  for (const auto& [cell, id, row] : order) visit(id, row);
}

}  // namespace cinn_like::cuda
