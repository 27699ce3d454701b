// A kernel in the form that warps execute: one flat list of ops, with calls inlined. A PTX
// instruction becomes one op, or a few where modifiers such as .ftz and .sat add steps.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "runtime/sim/decoding/ptx_syntax.h"
#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/machine/lanes.h"

namespace cinn_like::sim {

class Warp;
struct Op;

// A word of the register file if not negative, else the constant at index ~slot.
using Slot = int32_t;
inline constexpr Slot kNoSlot = std::numeric_limits<Slot>::min();

// Executes an op for `lanes`, which are the active ones whose guard holds, and at least one.
using Handler = void (*)(const Op& op, Warp& warp, LaneMask lanes);

enum class Rounding : uint8_t { kNearest, kZero, kDown, kUp };

// The threads with which a memory operation may synchronize. A plain access has kNone.
enum class Reach : uint8_t { kNone, kBlock, kCluster, kDevice };

// How a load, store, atomic, fence or barrier touches memory.
struct Access {
  Space space = Space::kGeneric;
  uint8_t bytes = 0;
  Reach reach = Reach::kNone;
  bool acquire = false;
  bool release = false;
  // ld.global.nc.
  bool non_coherent = false;
  // For an atomic: the new contents, given the old ones and its operands.
  uint64_t (*update)(uint64_t old, uint64_t b, uint64_t c) = nullptr;
};

struct Op {
  Handler run = nullptr;
  Slot guard = kNoSlot;
  bool guard_negated = false;
  // The first op of each PTX instruction, so that instructions can be counted.
  bool counted = false;
  // The next op starts a basic block, where diverged lanes may meet.
  bool ends_block = false;
  // Lanes that execute it never reach the next op.
  bool diverts = false;
  // It may name the registers of a wgmma that has not been waited for.
  bool overlaps_wgmma = false;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;

  LaneFunction function = nullptr;
  Rounding rounding = Rounding::kNearest;
  // Each result bit depends on few input bits, so a partly undefined input may give a defined
  // result.
  bool bitwise = false;

  Access access;
  // An address offset, or a mode that only the handler knows.
  int64_t immediate = 0;
  std::vector<int> targets;

  // Diverged lanes run in rising order of rank.
  int rank = 0;
  int line = 0;
};

struct Kernel {
  struct Parameter {
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  // The entry point's name and directives; it belongs to the module.
  const Function* entry = nullptr;
  std::vector<Op> ops;
  std::vector<Word> constants;
  int register_words = 0;
  // The words that some path reads before writing them. They start undefined.
  std::vector<Slot> uninitialized;
  // Until registers are packed: words that must share their storage with no other.
  std::vector<Slot> pinned;

  std::vector<Parameter> parameters;
  int64_t parameter_bytes = 0;
  // The module's variables in global or constant memory that the kernel names.
  std::vector<const Variable*> variables;
  // Dynamic shared memory starts here.
  int64_t static_shared_bytes = 0;
  int64_t local_bytes = 0;
};

}  // namespace cinn_like::sim
