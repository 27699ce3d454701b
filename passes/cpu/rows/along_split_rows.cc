// Each task takes a stretch of a few rows, for one pass.
#include <vector>

#include "passes/analysis/row_traits.h"
#include "passes/cpu/rows/cost.h"
#include "passes/cpu/rows/row_sweep.h"
#include "passes/cpu/rows/rows.h"
#include "passes/cpu/rows/split_results.h"

namespace cinn_like::cpu {
namespace {

// The rows whose partial results one task merges.
constexpr int64_t kMergedRows = 64;

class AlongSplitRows {
 public:
  explicit AlongSplitRows(const LaneGroup& group)
      : lanes_(group),
        group_(group.group()),
        b_(group.builder()),
        sweep_(group),
        results_(group, group_.rows),
        rows_per_task_(group.schedule().rows_per_task) {}

  void Pass(int pass) {
    Expr parts = 1;
    for (Expr length : lanes_.LengthsIn(pass))
      parts = Max(parts, CeilDiv(sweep_.AxisOf(length).pieces(), sweep_.pieces_per_task()));
    results_.StartPass(pass, parts);
    lanes_.Parallel(CeilDiv(group_.rows, rows_per_task_) * parts,
                    [&](Expr task) { Task(pass, task / parts * rows_per_task_, task % parts); });
    if (lanes_.ReductionsIn(pass).empty()) return;
    b_.Parallel("merged", CeilDiv(group_.rows, kMergedRows), [&](Expr task) {
      Repeat(b_, "row", task * kMergedRows, Min((task + 1) * kMergedRows, group_.rows), {},
             [&](Expr row) { results_.Merge(row); });
    });
  }

 private:
  // A buffer with a line of `pitch` slots for each row of the task.
  struct Tile {
    TermId load;
    int buffer;
    Expr pitch;
  };

  void Task(int pass, Expr first_row, Expr part) {
    const Expr limit = Min(first_row + rows_per_task_, group_.rows);
    const Expr first_piece = part * sweep_.pieces_per_task();
    std::vector<Tile> tiles;
    for (TermId id = 0; lanes_.schedule().transposes && id < group_.terms.size(); ++id) {
      if (IsTransposed(lanes_.original(), lanes_.original().terms[id]))
        tiles.push_back(Transpose(id, first_row, limit, first_piece));
    }
    Repeat(b_, "row", first_row, limit, {}, [&](Expr row) {
      sweep_.kept.clear();
      for (const auto& [load, buffer, pitch] : tiles) {
        const Expr first_slot = sweep_.AxisOf(group_.terms[load].length).FirstSlot(first_piece);
        sweep_.kept.push_back({load, buffer, (row - first_row) * pitch - first_slot});
      }
      RowResults results = results_.Earlier(row);
      for (Expr length : lanes_.LengthsIn(pass)) {
        const Expr pieces = sweep_.AxisOf(length).pieces();
        sweep_.Run(pass, length, row, first_piece,
                   Min(first_piece + sweep_.pieces_per_task(), pieces), results);
      }
      for (int stage : lanes_.ReductionsIn(pass))
        results_.Put(stage, part, row, results[stage].value().state);
    });
  }

  // Reads a load with the lanes across the rows, a square at a time, and writes it along them.
  Tile Transpose(TermId load, Expr first_row, Expr limit, Expr piece) {
    const Term& term = group_.terms[load];
    const LaneAxis& axis = sweep_.AxisOf(term.length);
    // The extra line keeps the rows of a square out of each other's cache sets.
    const Expr pitch = axis.slots_per_piece() + kCacheLineBytes / SizeOf(term.dtype);
    const Tile tile{load, b_.Allocate(kir::Buffer::kScratch, term.dtype, pitch * rows_per_task_),
                    pitch};
    const auto transpose_square = [&](const LanePlace& place, Expr depth) {
      const Expr row = first_row + depth + b_.lane();
      std::vector<kir::Id> square;
      for (int i = 0; i < b_.lanes(); ++i) {
        Substitution in_lane{{b_.lane(), i}};
        LanePlace inner = place;
        for (auto& [symbol, value] : inner.symbols) value = in_lane(value);
        const Expr position = SymbolsAt(LanePlace::At(group_.row(), row), inner)(term.position);
        const kir::Id exists =
            b_.Both(b_.Below(in_lane(place.excess), 0),
                    group_.rows % b_.lanes() == 0 ? kir::kNone : b_.Below(row, group_.rows));
        square.push_back(b_.Load(lanes_.context().buffers.at(term.node), position, exists));
      }
      TransposeSquare(b_, absl::MakeSpan(square));
      for (int i = 0; i < b_.lanes(); ++i)
        b_.Store(tile.buffer, (depth + i) * pitch + place.slot - axis.FirstSlot(piece), square[i]);
    };
    b_.If(b_.Below(piece, axis.pieces()), [&] {
      axis.Walk(piece, {}, [&](absl::Span<const LanePlace> places) {
        Repeat(b_, "square", 0, CeilDiv(limit - first_row, b_.lanes()), {}, [&](Expr i) {
          for (const LanePlace& place : places) transpose_square(place, i * b_.lanes());
        });
      });
    });
    return tile;
  }

  const LaneGroup& lanes_;
  const Group& group_;
  kir::Builder& b_;
  RowSweep sweep_;
  SplitResults results_;
  const int64_t rows_per_task_;
};

}  // namespace

void LowerAlongSplitRows(const LaneGroup& group) {
  AlongSplitRows lowering(group);
  for (int pass = 0; pass < group.group().passes; ++pass) lowering.Pass(pass);
}

}  // namespace cinn_like::cpu
