// What the heuristics and the cost model need to know about a group, whatever its schedule. These
// are hints: nothing here is relied on for correctness.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/group/group.h"
#include "passes/schedule/schedule.h"

namespace cinn_like {

// The loads or stores of one element size at one position.
struct Access {
  Expr position;
  int64_t length = 1;
  int element_bytes = 0;
  int loads = 0;
  int stores = 0;
  // Their share of the group's traffic.
  double bytes = 0;
  // How far the position moves with the first step along each axis.
  int64_t row_step = 0;
  int64_t inner_step = 0;
};

struct Profile {
  explicit Profile(const Group& group);

  // The widest vector along an axis, up to 16 bytes, that most of the traffic provably allows.
  int VectorAlongRows() const;
  int VectorAlongInner() const;

  const Group& group;
  std::vector<Access> accesses;
  // Every operand once, and the part of that which lies contiguous along one axis only.
  double bytes = 0;
  double bytes_along_rows = 0;
  double bytes_along_inner = 0;

  // Instructions for each thread, for each row, and for each point of the longest inner axis: once
  // if values stay in registers, and summed over the passes that need them if not.
  double thread_cost = 0;
  double row_cost = 0;
  double point_cost = 0;
  double recomputed_point_cost = 0;

  // For each point: bytes loaded in the first pass, bytes that shared memory would keep, and
  // registers that would stay live between passes.
  int loaded_bytes = 0;
  int kept_bytes = 0;
  int live_registers = 0;
  // Accumulator registers for each row, and for each point across rows.
  int row_state = 0;
  int column_state = 0;
  // The passes that end in a reduction.
  int reducing_passes = 0;
};

// Whether a load brings a new element at most points of the group. The others are of broadcast
// operands, which stay in cache.
bool IsStreamed(const Group& group, const Term& term);
// Whether Residence::kShared keeps this load between passes.
bool IsKeptInShared(const Group& group, const Term& term);

// What each of the group's inputs costs in global memory traffic under this residence.
std::vector<Operand> InputTraffic(const Group& group, Residence residence);

}  // namespace cinn_like
