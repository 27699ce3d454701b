// How a group's rows and inner axes map to blocks, threads and vectors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "passes/analysis/row_traits.h"
#include "passes/parameter.h"

namespace cinn_like::cuda {

// From the outside in, an axis is factored into: a serial loop over whatever is left, `blocks`,
// `unroll`, `threads` and `vector`. The last two are powers of two, unless the rows are the
// pixels of a sliding window.
struct AxisSplit {
  int64_t blocks = 1;
  int unroll = 1;
  int threads = 1;
  int vector = 1;

  bool operator==(const AxisSplit&) const = default;
};

// How the blocks that share a row combine their partial results.
enum class Exchange : uint8_t {
  kNone,       // A row has one block, or nothing is reduced.
  kCluster,    // Through distributed shared memory.
  kGrid,       // Through workspace, at a barrier of a cooperative grid.
  kLastBlock,  // Through workspace; the last block to arrive finishes the row alone.
};

// A block's rows as a rectangle of an image's pixels, whose windows it reads from shared memory.
// Each thread has `rows.unroll` lines of `rows.vector` pixels. See patch.h.
struct Patch {
  // How many of `rows.threads` lie side by side along a line. 0 means that there is no patch.
  int across = 0;
  // Of an image of results.
  int64_t image_lines = 0;
  int64_t image_columns = 0;

  bool operator==(const Patch&) const = default;
};

struct RowSchedule {
  AxisSplit rows;
  AxisSplit inner;
  // The rows are open, and each tile of them has a block: `rows.blocks` is only the typical count.
  bool grows_with_rows = false;
  // Neighbouring threads take neighbouring rows, as column reductions and pointwise groups want.
  bool rows_fastest = false;
  Residence residence = Residence::kStreamed;
  Exchange exchange = Exchange::kNone;
  // Loads that run across the rows do so, and are transposed in a padded square of shared memory.
  // The side of the square is both rows_per_block and inner.threads, and there are no vectors.
  bool transposes_in_shared = false;
  // See taps.h. With `widens_taps`, 16-bit floats are converted as they are staged.
  bool stages_taps = false;
  bool widens_taps = false;
  Patch patch;
  // How many blocks the register allocator must leave room for on an SM; 0 leaves it free.
  int blocks_per_sm = 0;

  int threads() const { return rows.threads * inner.threads; }
  // At the typical sizes, on the planned card. GridOf gives the count for any.
  int64_t blocks() const { return rows.blocks * inner.blocks; }
  int rows_per_thread() const { return rows.unroll * rows.vector; }
  int64_t rows_per_block() const { return int64_t{rows_per_thread()} * rows.threads; }
  // How many tiles of that many rows cover these. A patch may hang over the edges of its image.
  Expr TilesFor(Expr all_rows) const;

  bool has_patch() const { return patch.across > 0; }
  int64_t patch_lines() const { return int64_t{rows.threads} / patch.across * rows.unroll; }
  int64_t patch_columns() const { return int64_t{patch.across} * rows.vector; }

  // The vector width along an inner axis of this length. A length that the width does not divide
  // gets a scalar head and tail in each row, unless it is too short to be worth them.
  int VectorFor(Expr length) const;
  // How many vectors each thread typically takes along it, and how many it needs room for.
  int64_t StepsFor(Expr length) const;
  int64_t MostStepsFor(Expr length) const;
  // The points of a fixed length that each block has room for.
  int64_t WidthFor(Expr length) const { return StepsFor(length) * inner.threads * inner.vector; }

  // Such as "rows 2048 blocks x 4 threads, inner 32 threads x 8 lanes, in registers".
  std::string ToString() const;
  void ForEachParameter(auto visit) {
    using enum Freedom;
    visit("rows.unroll", rows.unroll, kFree);
    visit("rows.threads", rows.threads, kFree);
    visit("rows.vector", rows.vector, kFree);
    visit("inner.blocks", inner.blocks, kFree);
    visit("inner.unroll", inner.unroll, kFree);
    visit("inner.threads", inner.threads, kFree);
    visit("inner.vector", inner.vector, kFree);
    visit("residence", residence, kFree, Words({"registers", "shared", "streamed"}));
    visit("exchange", exchange, kChosen, Words({"none", "cluster", "grid", "last_block"}));
    visit("rows_fastest", rows_fastest, kChosen);
    visit("transposes", transposes_in_shared, kChosen);
    visit("patch", patch.across, kChosen);
  }
  // Lets the parameters that a user has not given follow those that they have.
  void FollowEdits(const RowSchedule& before, absl::FunctionRef<bool(const char*)> is_given);
  bool operator==(const RowSchedule&) const = default;
};

// Whether all the blocks must be resident at once.
inline bool IsCooperative(const Group& group, const RowSchedule& schedule) {
  return schedule.exchange == Exchange::kGrid || group.folds_rows();
}

// Whether all that a long loop does is to find the positions of extremes. It then looks only for
// the trip that holds each, and visits that trip again.
bool SeeksPositions(const Group& group, const RowSchedule& schedule);

// The keys that each thread of a sort merges at a time.
inline constexpr int kKeysPerThread = op::Sort::kMostInRegisters;
// How many times that many a thread takes in a row when it merges in the workspace, where the
// search for their start is slow.
int ChunksInAMerge(const Stage& stage, const RowSchedule& schedule);
// Whether a row's keys never leave shared memory.
inline bool SortsInShared(const Stage& stage, const RowSchedule& schedule) {
  return schedule.inner.blocks == 1 &&
         stage.length.range().max <= int64_t{kKeysPerThread} * schedule.inner.threads;
}

}  // namespace cinn_like::cuda
