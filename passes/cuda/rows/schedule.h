// A Schedule says how a group's rows and inner axes map to blocks, threads and vectors. It is plain
// data: heuristics or a tuner fill it in, and lowering follows it without deciding anything.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "hlir/expr.h"
#include "passes/cpu/dots/tiling.h"
#include "passes/cpu/rows/schedule.h"
#include "passes/cuda/dots/tiling.h"
#include "passes/group/group.h"

namespace cinn_like {

// The widest access.
inline constexpr int kVectorBytes = 16;

// From the outside in, an axis is factored into: a serial loop over whatever is left, `blocks`,
// `unroll`, `threads` and `vector`. All but `blocks` are powers of two.
struct AxisSplit {
  int64_t blocks = 1;
  int unroll = 1;
  int threads = 1;
  int vector = 1;

  bool operator==(const AxisSplit&) const = default;
};

// Where a row stays between passes.
enum class Residence : uint8_t {
  kRegisters,  // The inner loop is unrolled whole, and values simply stay live.
  kShared,     // Its inputs wait in shared memory, and values are computed again from them.
  kStreamed,   // Nowhere: each pass reads global memory.
};

// How the blocks that share a row combine their partial results.
enum class Exchange : uint8_t {
  kNone,       // A row has one block, or nothing is reduced.
  kCluster,    // Through distributed shared memory.
  kGrid,       // Through workspace, at a barrier of a cooperative grid.
  kLastBlock,  // Through workspace; the last block to arrive finishes the row alone.
};

struct Schedule {
  AxisSplit rows;
  AxisSplit inner;
  // The rows are open, and each tile of them has a block: `rows.blocks` is only the typical count.
  bool grows_with_rows = false;
  // Neighbouring threads take neighbouring rows, as column reductions and pointwise groups want.
  bool rows_fastest = false;
  Residence residence = Residence::kStreamed;
  Exchange exchange = Exchange::kNone;
  // Loads that run across the rows do so, and turn in a padded square of shared memory. The side of
  // the square is both rows_per_block and inner.threads, and there are no vectors.
  bool transposes_in_shared = false;
  // How many blocks the register allocator must leave room for on an SM; 0 leaves it free.
  int blocks_per_sm = 0;

  // A group of dots follows this, and of the rest only `blocks_per_sm`.
  std::optional<Tiling> tiling;
  // On a CPU, a group follows one of these two, and of the rest only `residence`.
  std::optional<CpuSchedule> cpu;
  std::optional<CpuTiling> cpu_tiling;

  int threads() const { return tiling ? tiling->threads() : rows.threads * inner.threads; }
  // At the typical sizes, on the planned card. GridOf gives the count for any.
  int64_t blocks() const { return rows.blocks * inner.blocks; }
  int rows_per_thread() const { return rows.unroll * rows.vector; }
  int64_t rows_per_block() const { return int64_t{rows_per_thread()} * rows.threads; }

  // The vector width along an inner axis of this length. A length that the width does not divide
  // gets a scalar head and tail in each row, unless it is too short to be worth them.
  int VectorFor(Expr length) const;
  // How many vectors each thread typically takes along it, and how many it needs room for.
  int64_t StepsFor(Expr length) const;
  int64_t MostStepsFor(Expr length) const;

  // Such as "rows 2048 blocks x 4 threads, inner 32 threads x 8 lanes, in registers".
  std::string ToString() const;
  bool operator==(const Schedule&) const = default;
};

// Whether all the blocks must be resident at once.
inline bool IsCooperative(const Group& group, const Schedule& schedule) {
  return schedule.exchange == Exchange::kGrid || group.Has(Stage::kCrossRow);
}

// The elements at the start of a dense row that come before its first aligned vector.
inline Expr HeadOfRow(Expr row, Expr length, int vector) { return row * -length % vector; }

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace cinn_like
