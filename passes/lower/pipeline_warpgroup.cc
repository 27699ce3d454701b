// Each stage has two phase barriers: one that says it is full, and one that says it is free. Both
// sides count slots modulo twice the stages, which gives them the stage and its phase's parity.
#include <algorithm>

#include "hlir/target.h"
#include "passes/lower/pipeline.h"

namespace cinn_like {
namespace {

using kir::Id;
using kir::kNone;
using kir::Opcode;

constexpr int kLoadingThreads = Tiling::kWarpgroupWarps * Target::kWarpSize;
// With two computing warpgroups, all three start with this many registers for each thread.
constexpr int kEvenShare = 168;
constexpr int kRegistersForTensorCopies = 40;
constexpr int kRegistersForAddresses = 88;

class Specialized final : public Pipeline {
 public:
  explicit Specialized(const DotContext& context)
      : Pipeline(context),
        stages_(tiling_.stages),
        full_(b_.Allocate(kir::Buffer::kShared, kU64, stages_ + 1)),
        free_(b_.Allocate(kir::Buffer::kShared, kU64, stages_ + 1)) {}

  void Run(Expr block,
           absl::FunctionRef<void(const TileWork&, const WarpPlace&)> compute) override {
    InitializeBarriers();
    const Id own_warp = b_.Convert(b_.IndexValue(b_.thread() / Target::kWarpSize), kI32);
    const Expr warp = b_.BindValue(
        "warp", b_.Emit({.opcode = Opcode::kUniform, .dtype = kI32, .operands = {own_warp}}),
        tiling_.threads() / Target::kWarpSize);
    const bool all_load = Any(true, false) || Any(false, false);
    const int registers = all_load ? kRegistersForAddresses : kRegistersForTensorCopies;
    const bool trades = tiling_.warps() > Tiling::kWarpgroupWarps;
    const auto load = [&] {
      if (trades) b_.Do(Opcode::kSetRegisters, {}, -registers);
      b_.If(all_load ? kNone : leader(), [&] {
        const Expr thread = all_load ? b_.Bind("loader", b_.thread(), kLoadingThreads) : 0;
        ForEachItem(block, [&](const TileWork& work) { Load(work, thread); });
        if (all_load) b_.Do(Opcode::kCommitCopies);
        if (all_load) b_.Do(Opcode::kAwaitCopies, {}, 0);
      });
    };
    b_.If(b_.Below(warp, Tiling::kWarpgroupWarps), load, [&] {
      if (trades) b_.Do(Opcode::kSetRegisters, {}, kEvenShare + (kEvenShare - registers) / 2);
      const WarpPlace place(tiling_,
                            b_.Bind("warp", warp - Tiling::kWarpgroupWarps, tiling_.warps()),
                            b_.thread() % Target::kWarpSize);
      ForEachItem(block, [&](const TileWork& work) { compute(work, place); });
    });
  }

  void Stream(const TileWork& work, const Steps& steps) override {
    const bool has_resident = context_.profile.scores.has_value();
    if (has_resident) AwaitFull(stages_, turn_, false);
    ForEachStep(work, steps.carried, [&](Expr step, Expr slot) {
      AwaitFull(slot % stages_, slot / stages_, true);
      steps.body(InRange(step), slot % stages_);
      if (steps.drain) {
        Release((slot + stages_ - 1) % stages_, b_.Below(work.first, step));
      } else {
        Release(slot % stages_, kNone);
      }
    });
    if (steps.drain) {
      steps.drain();
      Release((Slot() + stages_ - 1) % stages_, b_.Below(work.first, work.limit));
    }
    if (has_resident) Release(stages_, kNone);
  }

 private:
  Id leader() const { return b_.Below(b_.thread(), 1); }
  Expr Slot() const { return b_.BindValue("slot", slot_, 2 * stages_); }

  // Whether some streamed, or resident, tile is filled by tensor copies, or by the threads' own.
  bool Any(bool streamed, bool by_tensor) const {
    return std::any_of(tiles_.begin(), tiles_.end(), [&](const SharedTile& tile) {
      return tile.operand().is_streamed() == streamed &&
             tile.operand().strided.has_value() == by_tensor;
    });
  }

  // The barriers after the stages' are those of the resident tile.
  void InitializeBarriers() {
    for (int stage = 0; stage < stages_ + (context_.profile.scores ? 1 : 0); ++stage) {
      const bool streamed = stage < stages_;
      b_.Do(Opcode::kInitPhases, {b_.Address(full_, stage)},
            (Any(streamed, true) ? 1 : 0) + (Any(streamed, false) ? kLoadingThreads : 0), leader());
      b_.Do(Opcode::kInitPhases, {b_.Address(free_, stage)}, tiling_.warps(), leader());
    }
    b_.Do(Opcode::kPublishPhases);
    b_.Do(Opcode::kBarrier);
  }

  void ForEachItem(Expr block, absl::FunctionRef<void(const TileWork&)> body) {
    slot_ = b_.Constant(kI32, 0);
    turn_ = 0;
    const Expr tiles = tiling_.Tiles(context_.profile.shape);
    if (tiling_.Blocks(context_.profile.shape) == tiles) return body(Locate(context_, block));
    b_.For({"item", block, tiles, tiling_.persistent_blocks}, {&slot_}, [&](Expr item) {
      turn_ = item / tiling_.persistent_blocks % 2;
      body(Locate(context_, item));
    });
  }

  void ForEachStep(const TileWork& work, std::vector<Id*> carried,
                   absl::FunctionRef<void(Expr step, Expr slot)> body) {
    carried.push_back(&slot_);
    b_.For({"trip", work.first, work.limit}, carried, [&](Expr step) {
      const Expr slot = Slot();
      body(step, slot);
      slot_ = b_.Select(b_.Below(slot, 2 * stages_ - 1), b_.Convert(b_.IndexValue(slot + 1), kI32),
                        b_.Constant(kI32, 0));
    });
  }

  void Load(const TileWork& work, Expr thread) {
    if (context_.profile.scores) Fill(work.CornerAt(tiling_, 0), stages_, turn_, false, thread);
    ForEachStep(work, {}, [&](Expr step, Expr slot) {
      Fill(work.CornerAt(tiling_, InRange(step)), slot % stages_, slot / stages_, true, thread);
    });
  }

  void Fill(const Corner& corner, Expr stage, Expr parity, bool streamed, Expr thread) {
    // A new barrier takes the phase before its first to be over.
    b_.Do(Opcode::kAwaitPhase, {b_.Address(free_, stage), b_.IndexValue(1 - parity)});
    const Id full = b_.Address(full_, stage);
    const Id first = b_.Below(thread, 1);
    int64_t expected = 0;
    for (const SharedTile& tile : tiles_) {
      if (tile.operand().is_streamed() == streamed && tile.operand().strided)
        expected += tile.bytes();
    }
    if (expected > 0) b_.Do(Opcode::kArriveExpecting, {full}, expected, first);
    for (const SharedTile& tile : tiles_) {
      if (tile.operand().is_streamed() != streamed) continue;
      if (tile.operand().strided) {
        tile.CopyByTensor(corner, streamed ? stage : 0, full, first);
      } else {
        tile.Start(corner, streamed ? stage : 0, {thread, kLoadingThreads}, kNone);
      }
    }
    if (Any(streamed, false)) b_.Do(Opcode::kArriveAfterCopies, {full});
  }

  void AwaitFull(Expr stage, Expr parity, bool streamed) {
    b_.Do(Opcode::kAwaitPhase, {b_.Address(full_, stage), b_.IndexValue(parity)});
    // The lanes may leave that wait at different times, and `wgmma` needs them together.
    b_.Do(Opcode::kWarpBarrier);
    if (Any(streamed, false)) b_.Do(Opcode::kProxyFence);
  }

  void Release(Expr stage, Id mask) {
    b_.Do(Opcode::kArrive, {b_.Address(free_, stage)}, 0,
          b_.Both(mask, b_.Below(b_.thread() % Target::kWarpSize, 1)));
  }

  const int stages_;
  const int full_;
  const int free_;
  Id slot_ = kNone;
  // The parity of the items that the block has done.
  Expr turn_;
};

}  // namespace

std::unique_ptr<Pipeline> WarpgroupPipeline(const DotContext& context) {
  return std::make_unique<Specialized>(context);
}

}  // namespace cinn_like
