#include "passes/cpu/dots/operand_tile.h"

#include <glog/logging.h>

#include <vector>

#include "passes/cpu/dots/patch_tile.h"
#include "passes/cpu/lanes.h"

namespace cinn_like::cpu {
namespace {

using kir::Id;

// A cheap prologue is unrolled over this many vectors of a run.
constexpr int kMostUnrolled = 8;
constexpr double kCheapInstructions = 16;
constexpr int kLineElements = 16;

// Evaluates an operand along its fast axis, and gives each vector to `put` with its line and its
// offset. One that ends a run or a line may have spare lanes, which the next one replaces.
void ReadLines(const DotTask& task, const TileOperand& operand, const Stretch& across,
               const Stretch& along, absl::FunctionRef<void(Expr, Expr, Id)> put) {
  task.ForPoints(
      across.InRuns(across.axis == Axis::kM ? operand.row_run : 0),
      along.InRuns(along.axis == Axis::kM ? operand.row_run : task.traits.RunAlong(along.axis)),
      operand.copy_instructions <= kCheapInstructions ? kMostUnrolled : 1,
      [&](Expr line, Expr first, Id /*mask*/, Point& point) {
        put(line, first, point.Value(operand.value));
      });
}

// The multiplication takes any two steps on the left, so the copy runs the way that memory does.
OperandTile CopyLeft(const DotTask& task, const TileOperand& operand, const Stretch& kept,
                     const Stretch& summed) {
  const bool transposed = operand.fast == kept.axis;
  const Stretch& across = transposed ? summed : kept;
  const Stretch& along = transposed ? kept : summed;
  const int64_t pitch = PitchFor(along.most);
  const int copy = task.Scratch(across.most * pitch);
  ReadLines(task, operand, across, along, [&](Expr line, Expr first, Id value) {
    task.b.Store(copy, line * pitch + first + task.b.lane(), value);
  });
  return {copy, 0, transposed ? 1 : pitch, transposed ? pitch : 1};
}

// Of the run that starts at the point, for a value that only moves.
Id AddressOf(const DotTask& task, TermId id, Point& point, Id zeros) {
  const Term& term = task.traits.group.terms[id];
  if (term.kind == Term::kConstant) return zeros;
  if (term.kind == Term::kLoad) {
    const Id address = task.b.AddressBits(task.context.buffers.at(term.node), point.PositionOf(id));
    return task.b.Select(point.MaskOf(term), address, zeros);
  }
  if (term.map.op == ScalarOp::kCopy) return AddressOf(task, term.operands[0], point, zeros);
  CHECK(term.map.op == ScalarOp::kSelect);
  const Id condition = point.Value(term.operands[0]);
  const Id chosen = AddressOf(task, term.operands[1], point, zeros);
  return task.b.Select(condition, chosen, AddressOf(task, term.operands[2], point, zeros));
}

OperandTile AddressRuns(const DotTask& task, const TileOperand& operand, const Stretch& kept,
                        const Stretch& summed) {
  kir::Builder& b = task.b;
  const int run = operand.addressed_run.value();
  const int64_t longest = run != 0 ? run : summed.most;
  const int zeros = task.Scratch(PitchFor(longest));
  task.Repeat("vector", DivideUp(longest, b.lanes()), [&](Expr vector) {
    b.Store(zeros, vector * b.lanes() + b.lane(), b.Constant(task.traits.dots.sum_type(), 0));
  });
  const int64_t pitch = summed.most / longest;
  const int table = b.Allocate(kir::Buffer::kScratch, kU64, kept.most * pitch);
  task.ForRuns(kept.InRuns(operand.row_run), summed.InRuns(run),
               [&](Expr line, Expr first, Point& point) {
                 b.Store(table, line * pitch + first / longest,
                         AddressOf(task, operand.value, point, b.AddressBits(zeros, 0)));
               });
  return {table, 0, pitch, run != 0 ? run : summed.count, std::nullopt, /*is_indirect=*/true};
}

OperandTile CopyRight(const DotTask& task, const TileOperand& operand, const Stretch& kept,
                      const Stretch& summed) {
  kir::Builder& b = task.b;
  const int lanes = b.lanes();
  const int panel = task.traits.panel();
  // Runs would cross the ends of panels, so each term has one row.
  if (operand.fast == kept.axis && task.traits.column_run != 0) {
    const OperandTile rows = CopyLeft(task, operand, kept, summed);
    return {rows.buffer, 0, panel, rows.summed_step};
  }
  const int64_t panel_step = (DivideUp(summed.most, lanes) * lanes + 1) * panel;
  const int copy = task.Scratch(DivideUp(kept.most, panel) * panel_step);
  const auto put = [&](Expr term, Expr column, Id value) {
    b.Store(copy, column / panel * panel_step + term * panel + column % panel + b.lane(), value);
  };
  if (operand.fast == kept.axis) {
    ReadLines(task, operand, summed, kept, put);
    return {copy, 0, panel_step, panel};
  }
  // A few columns at a time wait in lines, and are then transposed in squares. What that brings
  // from past the ends of the lines is never multiplied.
  const int64_t pitch = PitchFor(summed.most);
  const int lines = task.Scratch(lanes * pitch);
  task.Repeat("columns", CeilDiv(kept.count, lanes), [&](Expr vector) {
    const Expr column = vector * lanes;
    const Expr count = ProvablyDivisible(kept.count, lanes)
                           ? lanes
                           : b.Bind("count", Min(kept.count - column, lanes), lanes + 1);
    const Stretch few{kept.axis, kept.first + column, count, lanes};
    ReadLines(task, operand, few, summed, [&](Expr line, Expr first, Id value) {
      b.Store(lines, line * pitch + first + b.lane(), value);
    });
    task.Repeat("square", CeilDiv(summed.count, lanes), [&](Expr number) {
      std::vector<Id> square(lanes);
      for (int i = 0; i < lanes; ++i)
        square[i] = b.Load(lines, i * pitch + number * lanes + b.lane());
      TransposeSquare(b, absl::MakeSpan(square));
      for (int i = 0; i < lanes; ++i) put(number * lanes + i, column, square[i]);
    });
  });
  return {copy, 0, panel_step, panel};
}

Expr StartOf(const DotTask& task, const Term& load, const Stretch& one, const Stretch& other) {
  Point point = task.At(one, 0, other, 0, kir::kNone);
  // These define the symbols in its position.
  for (TermId index : load.operands) point.Value(index);
  return point.Here(load.position);
}

}  // namespace

int64_t PitchFor(int64_t elements) {
  return ((DivideUp(elements, kLineElements) + 1) | 1) * kLineElements;
}

void Fetch(const DotTask& task, const OperandTile& tile, Expr line, Expr element) {
  task.b.Emit({.opcode = kir::Opcode::kPrefetch,
               .buffer = tile.buffer,
               .index = tile.start + line * tile.kept_step + element});
}

OperandTile ReadTile(const DotTask& task, const TileOperand& operand, const Stretch& kept,
                     const Stretch& summed) {
  if (operand.patch && task.tiling.patches) return ReadPatch(task, operand, kept, summed);
  if (operand.addressed_run) return AddressRuns(task, operand, kept, summed);
  if (!operand.in_place)
    return (operand.is_right ? CopyRight : CopyLeft)(task, operand, kept, summed);
  const auto& [id, kept_step, summed_step] = *operand.in_place;
  const Term& load = task.traits.dots.group.terms[id];
  OperandTile tile{task.context.buffers.at(load.node), StartOf(task, load, kept, summed), kept_step,
                   summed_step};
  // The values of an attention with few queries.
  if (task.traits.has_few_queries() && operand.is_right && summed.axis == Axis::kK)
    tile.next_tile = tile.start + summed.most * summed_step;
  // Keys and values that few rows use come from memory, and are multiplied in an order that the
  // processor's own prefetcher does not follow.
  if (task.traits.dots.is_chain() && task.traits.has_few_rows() && !task.traits.has_few_queries() &&
      operand.is_streamed()) {
    const Stretch& keys = kept.axis == Axis::kK ? kept : summed;
    const Stretch& along = kept.axis == Axis::kK ? summed : kept;
    const OperandTile lines{tile.buffer, tile.start,
                            kept.axis == Axis::kK ? kept_step : summed_step, 1};
    task.Repeat("key", keys.count, [&](Expr key) {
      task.Repeat("line", CeilDiv(along.count, kLineElements),
                  [&](Expr line) { Fetch(task, lines, key, line * kLineElements); });
    });
  }
  return tile;
}

void Multiply(const DotTask& task, const TileProduct& product) {
  kir::Builder& b = task.b;
  const auto& [left, right, sums, pitch, rows, columns, depth, step] = product;
  const int flags =
      (left.summed_step == 1 || left.is_indirect ? kir::kAdjacentTerms : 0) |
      (left.is_indirect ? kir::kIndirect : 0) | (right.next ? kir::kFetchesAhead : 0) |
      (right.next_tile ? kir::kFetchesEachTerm : 0) | (right.offsets ? kir::kTermsAtOffsets : 0) |
      (task.traits.dots.shape.packing != op::Dot::kUnpacked ? kir::kOfWords : 0);
  b.Do(kir::Opcode::kMultiplyTile,
       {b.Address(left.buffer, left.start), b.IndexValue(left.kept_step),
        b.IndexValue(left.summed_step), b.Address(right.buffer, right.start),
        b.IndexValue(right.kept_step),
        right.offsets ? b.Address(*right.offsets, 0) : b.IndexValue(right.summed_step),
        b.Address(right.buffer, right.next.value_or(right.next_tile.value_or(right.start))),
        b.Address(sums, 0), b.IndexValue(pitch), b.IndexValue(rows), b.IndexValue(columns),
        b.IndexValue(depth), b.IndexValue(step)},
       flags);
}

}  // namespace cinn_like::cpu
