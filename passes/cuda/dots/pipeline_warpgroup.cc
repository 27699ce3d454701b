// Each stage has two phase barriers: one that says it is full, and one that says it is free. Both
// sides count slots modulo twice the stages, which gives them the stage and its phase's parity.
#include <algorithm>

#include "hlir/target.h"
#include "passes/cuda/dots/pipeline.h"
#include "passes/cuda/grid.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::kNone;
using kir::Opcode;

constexpr int kLoadingThreads = Tiling::kWarpgroupWarps * Gpu::kWarpSize;
// With two computing warpgroups, all three start with this many registers for each thread.
constexpr int kEvenShare = 168;
constexpr int kRegistersForTensorCopies = 40;
constexpr int kRegistersForAddresses = 88;

// Tiles that are filled together and freed together.
struct Queue {
  // Whether some tile is filled by tensor copies, or by the threads' own.
  bool Has(bool by_tensor) const {
    return std::ranges::any_of(tiles, [&](const SharedTile* tile) {
      return tile->operand().strided.has_value() == by_tensor;
    });
  }

  std::vector<const SharedTile*> tiles;
  // The buffers of its barriers.
  int full = -1;
  int free = -1;
};

class Specialized final : public Pipeline {
 public:
  explicit Specialized(const DotContext& context)
      : Pipeline(context), stages_(tiling_.stages), sharers_(tiling_.Sharers(context.traits)) {
    for (const SharedTile& tile : tiles_) {
      const DotOperand& operand = tile.operand();
      Queue& queue = operand.summed == Axis::kK ? last_ : operand.is_streamed() ? keys_ : resident_;
      queue.tiles.push_back(&tile);
    }
  }

  void Run(Expr block,
           absl::FunctionRef<void(const TileWork&, const WarpPlace&)> compute) override {
    InitializeBarriers();
    const Id own_warp = b_.Convert(b_.IndexValue(b_.thread() / Gpu::kWarpSize), kI32);
    const Expr warp = b_.BindValue(
        "warp", b_.Emit({.opcode = Opcode::kUniform, .dtype = kI32, .operands = {own_warp}}),
        tiling_.threads() / Gpu::kWarpSize);
    const bool all_load = resident_.Has(false) || keys_.Has(false) || last_.Has(false);
    const int registers = all_load ? kRegistersForAddresses : kRegistersForTensorCopies;
    const bool trades = tiling_.warps() * tiling_.consumers > Tiling::kWarpgroupWarps;
    const auto load = [&] {
      if (trades) b_.Do(Opcode::kSetRegisters, {}, -registers);
      b_.If(all_load ? kNone : leader(), [&] {
        const Expr thread = all_load ? b_.Bind("loader", b_.thread(), kLoadingThreads) : 0;
        ForEachItem(block, [&](const TileWork& work) { Load(work, thread); });
        if (all_load) b_.Do(Opcode::kCommitCopies);
        if (all_load) b_.Do(Opcode::kAwaitCopies, {}, 0);
      });
      // This keeps the block alive until all the cluster's computing warps have left.
      if (tiling_.cluster > 1) MeetCluster();
    };
    b_.If(b_.Below(warp, Tiling::kWarpgroupWarps), load, [&] {
      if (trades) b_.Do(Opcode::kSetRegisters, {}, kEvenShare + (kEvenShare - registers) / 2);
      const WarpPlace place(
          tiling_,
          b_.Bind("warp", warp - Tiling::kWarpgroupWarps, tiling_.warps() * tiling_.consumers),
          b_.thread() % Gpu::kWarpSize);
      const auto each = [&](const TileWork& work) { compute(work, place); };
      team_ = place.warp / TeamWarps();
      tiling_.consumers == 1 ? ForEachItem(block, each) : ForEachItemOfConsumer(block, each);
      // The block's shared memory must outlast them.
      if (tiling_.stores_by_tensor) b_.Do(Opcode::kAwaitStores, {}, 0);
    });
  }

  void Stream(const TileWork& work, const Steps& steps) override {
    if (tiling_.consumers > 1) AwaitPhase(turns_, team_, ((turn_ + 1) / 2 + 1) % 2);
    if (!resident_.tiles.empty()) AwaitFull(resident_, 0, turn_ % 2);
    if (steps.first) return StreamLagging(work, steps);
    if (steps.start) {
      steps.start();
      Release(resident_, 0, kNone);
    }
    // ptxas serialises a loop of `wgmma` if the way around it ends before the last wait.
    IfAnySteps(work, steps, [&] {
      ForEachStep(work.first, work.limit, steps.carried, [&](Expr step, Expr slot) {
        AwaitFull(last_, slot % stages_, slot / stages_);
        steps.body(InRange(step), slot % stages_);
        if (steps.drain) {
          Release(last_, Before(slot) % stages_, b_.Below(work.first, step));
        } else {
          Release(last_, slot % stages_, kNone);
        }
      });
      PassTurn();
      if (!steps.drain) return;
      steps.drain(Before(Slot()) % stages_);
      Release(last_, Before(Slot()) % stages_, kNone);
    });
    b_.If(b_.Below(work.limit - 1, work.first), [&] { PassTurn(); });
  }

  void PassTurn() override {
    if (Teams() > 1) b_.Do(Opcode::kArrive, {b_.Address(turns_, 1 - team_)}, 0, FirstLanes(1));
  }

  void ReleaseKeys() override {
    Release(keys_, Slot() % stages_, kNone);
    Release(resident_, 0, is_last_step_);
  }

  void AwaitValues() override { AwaitFull(last_, Slot() % stages_, Slot() / stages_); }

  Expr TableCopy() const override { return turn_ % tiling_.table_copies(); }

  void AwaitStates(int pass) override {
    const Id barrier = b_.Address(states_, pass * tiling_.table_copies() + TableCopy());
    b_.Do(Opcode::kWarpBarrier);
    b_.Do(Opcode::kReleaseToPeer, {barrier, b_.IndexValue(b_.thread() % tiling_.cluster)}, 0,
          FirstLanes(tiling_.cluster));
    b_.Do(Opcode::kAcquireFromPeers, {barrier, b_.IndexValue(turn_ / tiling_.table_copies() % 2)});
    b_.Do(Opcode::kWarpBarrier);
  }

 private:
  Id leader() const { return b_.Below(b_.thread(), 1); }
  Id FirstLanes(int count) const { return b_.Below(b_.thread() % Gpu::kWarpSize, count); }
  Expr Slot() const { return b_.BindValue("slot", slot_, 2 * stages_); }

  Expr Before(Expr slot) const { return (slot + 2 * stages_ - 1) % (2 * stages_); }
  // The groups of warps that take turns at the tensor cores: for each tile, or in a chain for each
  // step. One then weighs its scores while the other multiplies.
  int Teams() const {
    return keys_.tiles.empty() ? tiling_.consumers : tiling_.warps() / Tiling::kWarpgroupWarps;
  }
  int TeamWarps() const { return tiling_.warps() * tiling_.consumers / Teams(); }

  void IfAnySteps(const TileWork& work, const Steps& steps, absl::FunctionRef<void()> body) {
    std::vector<Id*> carried = steps.carried;
    carried.push_back(&slot_);
    b_.If(b_.Below(work.first, work.limit), carried, body);
  }

  void StreamLagging(const TileWork& work, const Steps& steps) {
    const auto begin = [&](Expr step, Expr slot) {
      is_last_step_ = b_.Below(work.limit - 2, step);
      AwaitFull(keys_, slot % stages_, slot / stages_);
      if (Teams() == 1) return;
      AwaitPhase(turns_, team_, (slot + 1 + team_) % 2);
      b_.Do(Opcode::kWarpBarrier);
    };
    IfAnySteps(work, steps, [&] {
      begin(work.first, Slot());
      steps.first(InRange(work.first), Slot() % stages_);
      Advance();
      ForEachStep(work.first + 1, work.limit, steps.carried, [&](Expr step, Expr slot) {
        begin(step, slot);
        steps.body(InRange(step), slot % stages_);
        Release(last_, Before(slot) % stages_, kNone);
      });
      steps.drain(Before(Slot()) % stages_);
      Release(last_, Before(Slot()) % stages_, kNone);
    });
    Release(resident_, 0, b_.Below(work.limit - 1, work.first));
  }

  int NewBarriers(int count, int arrivals) {
    const int buffer = b_.Allocate(kir::Buffer::kShared, kU64, count);
    for (int i = 0; i < count; ++i)
      b_.Do(Opcode::kInitPhases, {b_.Address(buffer, i)}, arrivals, leader());
    return buffer;
  }

  void InitializeBarriers() {
    for (Queue* queue : {&resident_, &keys_, &last_}) {
      if (queue->tiles.empty()) continue;
      const int stages = queue == &resident_ ? 1 : stages_;
      queue->full = NewBarriers(
          stages, (queue->Has(true) ? 1 : 0) + (queue->Has(false) ? kLoadingThreads : 0));
      queue->free = NewBarriers(stages, tiling_.warps() * sharers_);
    }
    if (Teams() > 1) turns_ = NewBarriers(Teams(), TeamWarps());
    if (tiling_.side_by_side) {
      const auto passes = static_cast<int>(context_.traits.ReductionsByPass().size());
      states_ = NewBarriers(passes * tiling_.table_copies(), tiling_.warps() * tiling_.cluster);
    }
    b_.Do(Opcode::kPublishPhases);
    if (tiling_.cluster > 1) return MeetCluster();
    b_.Do(Opcode::kBarrier);
  }

  void MeetCluster() {
    for (Opcode opcode : {Opcode::kWarpBarrier, Opcode::kClusterArrive, Opcode::kClusterWait})
      b_.Do(opcode);
  }

  void ForEachItem(Expr block, absl::FunctionRef<void(const TileWork&)> body) {
    slot_ = b_.Constant(kI32, 0);
    turn_ = 0;
    const DotShape& shape = context_.traits.shape;
    const Expr tiles = tiling_.Tiles(shape);
    if (BlocksOf(shape, tiling_, context_.lowering.sms) == tiles * tiling_.splits)
      return body(Locate(context_, block));
    const Expr blocks = PersistentBlocks(shape, tiling_, context_.lowering.sms);
    if (context_.traits.key_bounds.empty()) {
      return b_.For({"item", block, tiles, blocks}, {&slot_}, [&](Expr item) {
        turn_ = item / blocks;
        body(Locate(context_, item));
      });
    }
    // Locate puts a short tile after each long one, so pairs are of about one length.
    b_.For({"pair", block, CeilDiv(tiles, 2), blocks}, {&slot_}, [&](Expr pair) {
      b_.For({"half", 0, Min(tiles - 2 * pair, 2)}, {&slot_}, [&](Expr half) {
        turn_ = half;
        body(Locate(context_, b_.Bind("item", 2 * pair + half, tiles)));
      });
    });
  }

  // Every tile has as many steps, so a consumer knows how many slots the other takes in between.
  void ForEachItemOfConsumer(Expr block, absl::FunctionRef<void(const TileWork&)> body) {
    const DotShape& shape = context_.traits.shape;
    const Expr blocks = PersistentBlocks(shape, tiling_, context_.lowering.sms);
    const int slots = 2 * stages_;
    b_.For({"item", block + team_ * blocks, tiling_.Tiles(shape), tiling_.consumers * blocks}, {},
           [&](Expr item) {
             turn_ = item / blocks;
             const Expr taken = b_.Bind("turn", turn_ % slots, slots) *
                                b_.Bind("steps", CeilDiv(shape.k, tiling_.k) % slots, slots);
             slot_ = b_.Convert(b_.IndexValue(taken % slots), kI32);
             body(Locate(context_, item));
           });
  }

  void Advance() {
    const Expr slot = Slot();
    slot_ = b_.Select(b_.Below(slot, 2 * stages_ - 1), b_.Convert(b_.IndexValue(slot + 1), kI32),
                      b_.Constant(kI32, 0));
  }

  void ForEachStep(Expr first, Expr limit, std::vector<Id*> carried,
                   absl::FunctionRef<void(Expr step, Expr slot)> body) {
    carried.push_back(&slot_);
    b_.For({"trip", first, limit}, carried, [&](Expr step) {
      body(step, Slot());
      Advance();
    });
  }

  void Load(const TileWork& work, Expr thread) {
    Fill(resident_, work.CornerAt(tiling_, 0), 0, turn_ % 2, thread);
    ForEachStep(work.first, work.limit, {}, [&](Expr step, Expr slot) {
      const Corner corner = work.CornerAt(tiling_, InRange(step));
      for (const Queue* queue : {&keys_, &last_})
        Fill(*queue, corner, slot % stages_, slot / stages_, thread);
    });
  }

  void Fill(const Queue& queue, const Corner& corner, Expr stage, Expr parity, Expr thread) {
    if (queue.tiles.empty()) return;
    // A new barrier takes the phase before its first to be over.
    AwaitPhase(queue.free, stage, 1 - parity);
    const Id full = b_.Address(queue.full, stage);
    const Id first = b_.Below(thread, 1);
    int64_t expected = 0;
    for (const SharedTile* tile : queue.tiles)
      expected += tile->operand().strided ? tile->bytes() : 0;
    if (expected > 0) b_.Do(Opcode::kArriveExpecting, {full}, expected, first);
    for (const SharedTile* tile : queue.tiles) {
      if (tile->operand().strided) {
        tile->CopyByTensor(corner, stage, full, first);
      } else {
        tile->Start(corner, stage, {thread, kLoadingThreads}, kNone);
      }
    }
    if (queue.Has(false)) b_.Do(Opcode::kArriveAfterCopies, {full});
  }

  void AwaitPhase(int barriers, Expr number, Expr parity) {
    b_.Do(Opcode::kAwaitPhase, {b_.Address(barriers, number), b_.IndexValue(parity)});
  }

  void AwaitFull(const Queue& queue, Expr stage, Expr parity) {
    AwaitPhase(queue.full, stage, parity);
    // The lanes may leave that wait at different times, and `wgmma` needs them together.
    b_.Do(Opcode::kWarpBarrier);
    if (queue.Has(false)) b_.Do(Opcode::kProxyFence);
  }

  // Each block of a cluster fills a part of the others' stages, so all must hear of it.
  void Release(const Queue& queue, Expr stage, Id mask) {
    absl::InlinedVector<Id, 3> operands = {b_.Address(queue.free, stage)};
    if (sharers_ > 1) operands.push_back(b_.IndexValue(b_.thread() % sharers_));
    b_.Do(Opcode::kArrive, operands, 0, b_.Both(mask, FirstLanes(sharers_)));
  }

  const int stages_;
  const int sharers_;
  // What is read once for a tile.
  Queue resident_;
  // Those of scores are free well before the step's end, which is when the last are.
  Queue keys_;
  Queue last_;
  // For each team, a barrier whose phase ends when the other has had its turn.
  int turns_ = -1;
  Expr team_;
  // For each pass and each copy of its tables, a barrier whose phase ends when all have written.
  int states_ = -1;
  // How many items the block has done. Under a mask, it is only a number of the same parity.
  Expr turn_;
  Id slot_ = kNone;
  Id is_last_step_ = kNone;
};

}  // namespace

std::unique_ptr<Pipeline> WarpgroupPipeline(const DotContext& context) {
  return std::make_unique<Specialized>(context);
}

}  // namespace cinn_like::cuda
