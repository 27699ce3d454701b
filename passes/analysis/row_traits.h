// What the heuristics and the cost model need to know about a group, whatever its schedule. These
// are hints: nothing here is relied on for correctness.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "passes/analysis/sharing.h"
#include "passes/group/group.h"

namespace cinn_like {

// The widest access.
inline constexpr int kVectorBytes = 16;

// Where a row stays between passes.
enum class Residence : uint8_t {
  kRegisters,  // The inner loop is unrolled whole, and values simply stay live.
  kShared,     // Its inputs wait in shared memory or a cache, and values are recomputed.
  kStreamed,   // Nowhere: each pass reads global memory.
};

// The loads or stores of one element size at one position.
struct Access {
  Expr position;
  Expr length = 1;
  int element_bytes = 0;
  int loads = 0;
  int stores = 0;
  // Their share of the group's traffic.
  double bytes = 0;
  bool varies_by_row = false;
  // It is a load of Group::slides_over.
  bool slides = false;
  // How far the position moves with the first step along each axis.
  int64_t row_step = 0;
  int64_t inner_step = 0;
  // It stays for some steps and then moves to a neighbour, as `k / 2` does in packed weights.
  bool creeps_along_rows = false;
  bool creeps_along_inner = false;
};

// A quotient or remainder that the positions take of the row and inner indices. Windows, concats
// and reshaped broadcasts spend more instructions on these than on their values.
struct IndexDigit {
  bool varies_by_row = false;
  // The inner axis along which it varies, or 1.
  Expr length = 1;
  Expr divisor = 1;
  // To work it out, and add it to a position.
  double instructions = 0;
};

// The work along one inner axis. All figures are for one point.
struct Sweep {
  Expr length = 1;
  int terms = 0;
  // The passes that visit the axis, as bits.
  uint32_t passes = 0;
  // Instructions: once if values stay in registers, and summed over the passes if not.
  double cost = 0;
  double recomputed_cost = 0;
  // The part of `cost` that is the same for neighbouring rows.
  double shared_cost = 0;
  // And the part that is the same for all the points of a segment.
  double segment_cost = 0;
  // Bytes that a pass loads, that shared memory would keep, and that it would transpose.
  int loaded_bytes = 0;
  int kept_bytes = 0;
  int transposed_bytes = 0;
  // Registers that would stay live between passes, and those of accumulators across rows.
  int live_registers = 0;
  int column_state = 0;
};

struct RowTraits {
  explicit RowTraits(const Group& group);

  // The widest vector along an axis, up to 16 bytes, that most of the traffic provably allows.
  int VectorAlongRows() const;
  int VectorAlongInner() const;

  // For a group that slides a window, and so many neighbouring rows in a thread.
  const Sharing& SharingAmong(int rows) const;

  const Sweep& longest() const { return sweeps.front(); }

  const Group& group;
  std::vector<Access> accesses;
  std::vector<IndexDigit> digits;
  // Longest first. The last has length 1: it is the work done once for each row.
  std::vector<Sweep> sweeps;
  // Every operand once, and the part of that which lies contiguous along one axis only.
  double bytes = 0;
  double bytes_along_rows = 0;
  double bytes_along_inner = 0;
  // By Residence: what is read again in later passes.
  std::array<double, 3> reread_bytes = {};

  // Instructions that are the same for every row.
  double thread_cost = 0;
  // Accumulator registers for each row.
  int row_state = 0;
  // The passes that end in a reduction.
  int reducing_passes = 0;
  // The reductions of segments, once for each pass that reads them.
  int segment_reductions = 0;
  // Likewise the scans.
  int scans = 0;

 private:
  mutable std::map<int, Sharing> sharing_;
};

// A term's instructions at one point.
double CostOf(const Term& term);

// The instructions that a stage takes for each point, beside its terms.
int FoldCost(const Stage& stage);

// The distance to the nearest of the elements that the next `reach` steps along an axis visit, or 0
// if the next step stays. It looks from inside the axis, where no padding or concat is in the way.
int64_t StepAlong(Expr position, Expr symbol, int reach = 1);

// The elements at the start of a dense row that come before its first aligned vector.
inline Expr HeadOfRow(Expr row, Expr length, int vector) { return row * -length % vector; }

// Whether `lanes` steps of `symbol` from `first` cover one aligned vector, in either direction.
bool FormsVector(Expr position, Expr symbol, Expr first, int lanes);

// Whether a load brings a new element at most points of the group. The others are of broadcast
// operands, which stay in cache.
bool IsStreamed(const Group& group, const Term& term);
// Whether Residence::kShared keeps this load between passes.
bool IsKeptInShared(const Group& group, const Term& term);
// Whether it runs across the rows, so that a transposing schedule moves it through a tile.
bool IsTransposed(const Group& group, const Term& term);

// What each of the group's inputs costs in global memory traffic under this residence.
std::vector<Operand> InputTraffic(const Group& group, Residence residence);

// A concat wraps its coordinate, as x % extent, to keep it in range where the guard fails. Where it
// holds, x itself will do, and saves a division for each access.
Expr Unwrapped(const Group& group, const Term& load);
Group WithLoadsUnwrapped(const Group& group);

}  // namespace cinn_like
