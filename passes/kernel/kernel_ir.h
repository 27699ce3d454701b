// The kernel IR: typed, structured SSA for one thread of a kernel.
//
// Data are values, each defined by one instruction. Indices are Exprs over symbols that
// instructions define, so that passes can prove alignment and bounds with the one algebra. Control
// flow is uniform across a block, which keeps barriers and shuffles safe anywhere; what only some
// threads do is masked. There are two exceptions. Warpgroups have roles, and then meet only at
// phase barriers and a cluster's. And a warp that arrives last may go on alone.
//
// A kernel for a CPU has one thread, which shares out work in parallel loops. It is built as scalar
// code in which indices may hold the symbol `Kernel::lane`, and SpreadLanes then makes a vector of
// each value that depends on it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "hlir/dtype.h"
#include "hlir/expr.h"
#include "hlir/op.h"

namespace cinn_like::kir {

using Id = int32_t;
using Block = std::vector<Id>;
// As a mask, this is "always".
inline constexpr Id kNone = -1;

enum class Opcode : uint8_t {
  // Values without effects.
  kConstant,      // `constant`, or a vector of zeros.
  kScalar,        // `map` on the operands. Only casts and bit-casts take or give 16-bit floats.
  kExpBelowZero,  // The exponential of a float32 that is not positive.
  kIndexValue,    // `index` as an int64.
  kNegative,      // Whether `index` is below zero.
  kAddress,       // Of `buffer` at `index`.
  kAddressBits,   // The same as a uint64, which may be stored.
  kLane,          // Element `immediate` of a vector.
  kPack,          // A vector of the operands, which may be float32 for a 16-bit float type.
  kLoad,          // `lanes` elements of `buffer` from `index`; zeros where `mask` fails.
  kPeerLoad,      // An element of the shared `buffer` of block `second` of the cluster.
  kShuffle,       // The operand of the lane whose number differs by xor `immediate`.
  kSwapHalves,  // From vectors a and b: both a's of a pair of lanes for the even one, both b's for
                // the odd.
  kBiasedNibbles,  // A pair of 16-bit floats with last bits worth 1, whose fractions are two
                   // nibbles, each given as a word and a place.
  kFmaOfPairs,     // a * b + c on pairs of 16-bit floats.
  kJoinPairs,      // The vector of four such pairs.
  kZipPairs,       // Of two such vectors, the pairs in half number `immediate`, in turns.
  kFastExp2,       // 2 to the power of the operand, approximately, and 0 for a subnormal.
  kUniform,        // The operand, which a warp's threads share, in a form that shows it.
  kLoadMatrices,   // Four 8x8 matrices from the rows at a warp's addresses; `immediate` transposes.
  kMma,            // a times half number `immediate` of b, plus c, as a warp's fragments.
  kDescriptor,     // Of the matrix at an address, with the other operand's bits for its layout.
  kShiftLanes,     // On a CPU: the lane that is `immediate` before, or else the second operand.
  kSwapBlocks,     // One of the two vectors that a and b become when the lanes of a with bit
                   // |`immediate`| set trade with those of b without it: a's if it is negative.

  // Definitions of `symbol`.
  kThreadIndex,
  kBlockIndex,
  kBind,  // As the operand if there is one, else as `index`.

  // Effects.
  kStore,          // The operand to `buffer` at `index`, where `mask` holds.
  kFault,          // Reports fault number `immediate` where `mask` holds.
  kBarrier,        // For the block.
  kClusterArrive,  // The two halves of a barrier for the cluster.
  kClusterWait,
  kGridBarrier,     // For the `second` blocks that share counter `index`.
  kArriveLast,      // Whether this block is the last of them to get here. It does not wait.
  kWarpArriveLast,  // The same for a warp, among `second` warps.
  kAwaitPrevious,   // Waits for the launch before this one, and lets the next one start.

  // Calls of passes/cuda/print/ordering.cuh, which a whole block makes.
  kCountDigits,
  kPlaceKeys,
  kWeightedSelect,

  kWarpBarrier,
  kSetRegisters,  // Gives up or claims registers, so that the warpgroup has |`immediate`| each.

  // Asynchronous copies. Their first operands are the addresses to write and to read.
  kAsyncCopy,      // `immediate` bytes, or zeros if a third operand fails.
  kCommitCopies,   // Closes a batch of those.
  kAwaitCopies,    // Waits for all but the last `immediate` batches.
  kTensorCopy,     // A box of the tensor map `immediate`, for a phase barrier and at 3 coordinates.
                   // A further operand has a bit for each block of the cluster that gets it.
  kStoreMatrices,  // A warp's fragment of 16 x 16 elements, to the rows at its addresses.
  kTensorStore,    // From an address to a box of the tensor map `immediate`, at 3 coordinates.
  kAwaitStores,    // Waits until all but the thread's last `immediate` have read their boxes.

  // Phase barriers, by their address.
  kInitPhases,         // A phase takes `immediate` arrivals.
  kPublishPhases,      // Makes that known to the asynchronous units.
  kArrive,             // A second operand names the block of the cluster whose barrier it is.
  kArriveExpecting,    // The phase then also waits for `immediate` bytes of tensor copies.
  kArriveAfterCopies,  // Once the thread's asynchronous copies so far are complete.
  kAwaitPhase,         // Waits for the end of the phase with the parity of the second operand.
  kReleaseToPeer,      // kArrive and kAwaitPhase, where the data cross between the blocks of a
  kAcquireFromPeers,   // cluster by ordinary stores and loads.

  // Asynchronous multiplication by a warpgroup.
  kProxyFence,    // Lets it read what ordinary copies have written.
  kPin,           // The operand, which the compiler may then not compute or read across this.
  kBeginMmas,     // Orders it after the thread's own writes to its operands.
  kWarpgroupMma,  // c, plus a (fragment or descriptor) times b. Bits 0 and 1 of `immediate` say
                  // that a and b are not contiguous along k, and bit 2 that c is zero.
  kCommitMmas,
  kAwaitMmas,  // Waits for all but the last `immediate` batches.

  // For a CPU.
  kChooseBuffer,  // `buffer` is parameter number `index`, to the end of the block.
  kPrefetch,      // Of `buffer` at `index`, which may be out of range.
  kEndStreams,    // Completes the thread's non-temporal stores.
  kMultiplyTile,  // A call of passes/cpu/print/multiply_tile.h.
  kSortKeys,      // A call of passes/cpu/print/sort_keys.h.

  // Control.
  kFor,       // `symbol` runs from `index` to below `second` by `immediate`.
  kParallel,  // It runs from 0 to below `second`, on any of a CPU's threads and in any order.
  kCarried,   // A value that its loop or branch updates. After that it has its last value.
  kIf,        // `body` if the first operand holds, else `otherwise`.
};

// The flags in the `immediate` of kMultiplyTile, as passes/cpu/print/multiply_tile.h reads them.
constexpr int kAdjacentTerms = 1;
constexpr int kOfWords = 2;
constexpr int kFetchesAhead = 4;
constexpr int kIndirect = 8;
constexpr int kTermsAtOffsets = 16;
constexpr int kFetchesEachTerm = 32;
// That of kMma and of kWarpgroupMma has the number of a row of kTensorOps, from this bit up.
constexpr int kTensorOpShift = 3;

absl::string_view Name(Opcode opcode);
// Whether it matters even if nothing reads its value.
inline bool HasEffect(Opcode opcode) { return opcode >= Opcode::kThreadIndex; }

inline bool HasValue(Opcode opcode) {
  return !HasEffect(opcode) || opcode == Opcode::kArriveLast || opcode == Opcode::kWarpArriveLast ||
         opcode == Opcode::kWeightedSelect || opcode == Opcode::kPin ||
         opcode == Opcode::kWarpgroupMma;
}

struct Instruction {
  Opcode opcode = Opcode::kConstant;
  DType dtype = kBool;
  int lanes = 1;
  absl::InlinedVector<Id, 3> operands;
  Id mask = kNone;
  op::Map map;
  Scalar constant;
  int buffer = -1;
  int64_t immediate = 0;
  // For a store on a CPU.
  bool is_non_temporal = false;
  Expr index;
  Expr second;
  Expr symbol;

  // A loop or branch sets `carried` from its last operands at first, and from `yields` after
  // `body`.
  std::vector<Id> carried;
  std::vector<Id> yields;
  Block body;
  Block otherwise;

  bool operator==(const Instruction&) const = default;
};

// An array that, unless it is `in_place`, overlaps no other that is in use at the same time. It is
// aligned to 16 bytes, except that a CPU's inputs may be aligned only to their elements.
struct Buffer {
  enum Space : uint8_t {
    kInput,      // A parameter that nothing writes while the kernel is resident.
    kProduced,   // A parameter that the launch before may still be writing until kAwaitPrevious.
    kOutput,     // A parameter that the kernel writes. Only a sequence reads one.
    kWorkspace,  // Global scratch, `offset` bytes into the launch's own.
    kShared,     // `offset` bytes into the block's shared memory.
    kScratch,    // `offset` bytes into memory that lasts for one turn of a parallel loop.
  };

  Space space;
  DType dtype;
  Expr offset;
  // An output and an input share their memory, and each element is read before it is written.
  bool in_place = false;
  // It stands for one of several inputs. See kChooseBuffer.
  bool is_chosen = false;

  bool is_parameter() const { return space <= kOutput && !is_chosen; }
  bool is_read_only() const { return space <= kProduced; }
};

// A strided array within a parameter, of which tensor copies move boxes. Axes run from the one that
// is contiguous, and all figures are in elements.
struct TensorMap {
  int buffer;
  Expr offset;
  std::array<Expr, 3> extents;
  std::array<Expr, 2> strides;
  std::array<int, 2> box;
};

// A size that the host works out, and passes as an int64.
struct SizeParameter {
  // What the instructions call it.
  Expr symbol;
  Expr value;
  // If not 0, it is passed too, and turns division by the size into multiplication.
  Expr reciprocal;
};

// A value: copying clones it. The parameters are the buffers that are parameters, in order; the
// workspace, the counters and the status word if each is used; the tensor maps; and the sizes.
struct Kernel {
  std::string name;
  std::string comment;
  Expr blocks = 1;
  int threads = 1;
  int cluster = 1;
  int blocks_per_sm = 0;
  bool cooperative = false;
  DType index_type = kI64;
  // On a CPU, the lanes of a vector and the symbol that runs over them.
  int lanes = 1;
  Expr lane;
  // It is right only at sizes for which none of these is negative.
  std::vector<Expr> conditions;
  // False if an index may overflow 64 bits at any sizes. Planning cuts groups well short of that.
  bool indices_fit = true;
  // An index may overflow at sizes for which one of these is negative, so a program refuses those.
  std::vector<Expr> index_slacks;

  std::vector<Buffer> buffers;
  int64_t shared_bytes = 0;
  int shared_alignment = 16;
  Expr workspace_bytes;
  Expr scratch_bytes;
  // 32-bit words.
  Expr counters;
  bool reports_faults = false;
  std::vector<TensorMap> tensor_maps;
  std::vector<SizeParameter> sizes;

  // Instructions that `body` does not reach are dead.
  std::vector<Instruction> instructions;
  Block body;

  Instruction& operator[](Id id) { return instructions[id]; }
  const Instruction& operator[](Id id) const { return instructions[id]; }
  // Invalidates references to instructions.
  Id Add(Instruction instruction) {
    instructions.push_back(std::move(instruction));
    return static_cast<Id>(instructions.size()) - 1;
  }
};

// Calls `visit(id)` on each instruction of the block and of those within it, in order.
template <typename Visit>
void ForEachInstruction(const Kernel& kernel, const Block& block, const Visit& visit) {
  for (Id id : block) {
    visit(id);
    ForEachInstruction(kernel, kernel[id].body, visit);
    ForEachInstruction(kernel, kernel[id].otherwise, visit);
  }
}

// Replaces each block, innermost first, by `rewrite(block)`, which may add instructions.
template <typename Rewrite>
Block RewriteBlocks(Kernel& kernel, Block block, const Rewrite& rewrite) {
  for (Id id : block) {
    if (kernel[id].opcode < Opcode::kFor) continue;
    Block body = RewriteBlocks(kernel, kernel[id].body, rewrite);
    Block otherwise = RewriteBlocks(kernel, kernel[id].otherwise, rewrite);
    kernel[id].body = std::move(body);
    kernel[id].otherwise = std::move(otherwise);
  }
  return rewrite(std::move(block));
}

// Calls `visit(id)` on each value that the instruction reads.
template <typename Visit>
void ForEachUse(const Instruction& instruction, const Visit& visit) {
  for (Id id : instruction.operands) visit(id);
  for (Id id : instruction.yields) visit(id);
  if (instruction.mask != kNone) visit(instruction.mask);
}

// One line per instruction, such as "%7 = load.float16x8 b0[8*thread]".
std::string ToString(const Kernel& kernel);

}  // namespace cinn_like::kir
