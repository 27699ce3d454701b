#include "passes/cuda/rows/patch_layout.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "hlir/target.h"

namespace cinn_like::cuda {
namespace {

int64_t RoundedUp(int64_t count, int64_t unit) { return DivideUp(count, unit) * unit; }

}  // namespace

PatchLayout::PatchLayout(const Halo& halo, const Halo::Source& source, const RowSchedule& schedule)
    : lines(halo.lines.Span(schedule.patch_lines())),
      columns(halo.columns.Span(schedule.patch_columns())),
      first_column(halo.columns.least),
      lines_per_thread(halo.lines.stride * schedule.rows.unroll) {
  const int64_t length = halo.after.length.value();
  const int64_t width = schedule.WidthFor(length);
  const int64_t widest = kVectorBytes / SizeOf(source.dtype);
  const int64_t bank_row = kBankRowBytes / SizeOf(source.dtype);
  cell_pitch = channels = std::min(width, length);
  // What the threads of one line read in one request.
  int64_t request = int64_t{schedule.inner.threads} * schedule.inner.vector;
  if (length == 1) {
    const int64_t apart = halo.columns.stride * schedule.rows.vector;
    request = apart * schedule.patch.across;
    read_lanes = std::gcd(widest, apart);
    lanes = std::gcd(widest, std::gcd(halo.columns.elements, request));
    const int64_t unit = std::max(lanes, read_lanes);
    first_column -= (first_column % unit + unit) % unit;
    columns = RoundedUp(columns + halo.columns.least - first_column, unit);
    vectors_per_line = columns / lanes;
  } else {
    read_lanes = schedule.inner.vector;
    lanes = std::gcd(widest, std::gcd(length, width));
    transposes = halo.columns.step == 1;
    if (transposes) cell_pitch = (channels / lanes | 1) * lanes;
    // A request then stays within one vector of channels.
    vectors_per_line =
        (transposes ? RoundedUp(columns, std::min<int64_t>(bank_row / lanes, Gpu::kWarpSize))
                    : columns) *
        (channels / lanes);
  }
  line_pitch = RoundedUp(columns * cell_pitch, widest);
  if (request < bank_row && request % widest == 0)
    gap = ((request - lines_per_thread * line_pitch) % bank_row + bank_row) % bank_row;

  const int64_t threads = schedule.threads();
  const int64_t least = std::min<int64_t>(bank_row / lanes, Gpu::kWarpSize);
  std::pair<int64_t, int64_t> best = {Range().max, 0};
  for (copying_across = least; copying_across <= threads; copying_across += least) {
    copying_lines = threads / copying_across;
    if (threads % copying_across == 0) best = std::min(best, {copies(), copying_across});
  }
  copying_across = best.second;
  copying_lines = threads / copying_across;
}

int64_t PatchLayout::elements() const { return Slot(lines - 1, 0, 0).value() + line_pitch; }

Shift CellOfRow(const Halo& halo, const RowSchedule& schedule, int64_t row) {
  return {row / schedule.rows.vector * halo.lines.stride,
          row % schedule.rows.vector * halo.columns.stride};
}

std::vector<Shift> LastCells(const Halo& halo) {
  const std::vector<Term>& terms = halo.after.terms;
  const auto for_each_read = [&](size_t id, auto visit) {
    for (TermId operand : terms[id].operands) visit(operand);
    if (terms[id].guard != kNoTerm) visit(terms[id].guard);
  };
  std::vector<std::optional<Shift>> earliest(terms.size());
  for (const Halo::Tap& tap : halo.taps) earliest[tap.term] = tap.shift;
  for (size_t id = 0; id < terms.size(); ++id)
    for_each_read(id, [&](TermId x) { earliest[id] = std::max(earliest[id], earliest[x]); });
  // What follows from no tap, such as a weight, waits for its first reader.
  std::vector<Shift> cells(terms.size(), {halo.lines.most, halo.columns.most});
  for (size_t id = terms.size(); id-- > 0;) {
    cells[id] = earliest[id].value_or(cells[id]);
    for_each_read(id, [&](TermId x) { cells[x] = std::min(cells[x], cells[id]); });
  }
  return cells;
}

}  // namespace cinn_like::cuda
