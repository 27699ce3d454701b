#include <utility>

#include "hlir/target.h"
#include "passes/cuda/dots/pipeline.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::Opcode;

class Together final : public Pipeline {
 public:
  explicit Together(const DotContext& context) : Pipeline(context) {}

  void Run(Expr block,
           absl::FunctionRef<void(const TileWork&, const WarpPlace&)> compute) override {
    compute(Locate(context_, block),
            {tiling_, b_.thread() / Gpu::kWarpSize, b_.thread() % Gpu::kWarpSize});
  }

  void Stream(const TileWork& work, const Steps& steps) override {
    const int ahead = tiling_.stages - 1;
    for (const SharedTile& tile : tiles_) {
      if (!tile.operand().is_streamed())
        b_.Forgetting(
            [&] { tile.Finish(tile.Start(work.CornerAt(tiling_, 0), 0, loaders(), kir::kNone)); });
    }
    const Expr count = work.limit - work.first;
    b_.For({"early", 0, ahead}, {}, [&](Expr early) { Fill(work, early, [] {}); });
    if (steps.start) {
      b_.Do(Opcode::kAwaitCopies, {}, ahead - 1);
      b_.Do(Opcode::kBarrier);
      steps.start();
    }
    b_.For({"trip", 0, count}, steps.carried, [&](Expr trip) {
      // After this, the step's tiles are complete, and nothing reads those of the step before.
      b_.Do(Opcode::kAwaitCopies, {}, ahead - 1);
      b_.Do(Opcode::kBarrier);
      Fill(work, trip + ahead,
           [&] { steps.body(InRange(work.first + trip), trip % tiling_.stages); });
    });
    if (steps.drain) steps.drain((count + ahead) % tiling_.stages);
    // With no steps, a resident tile is still on its way.
    if (!context_.traits.scores.empty()) b_.Do(Opcode::kAwaitCopies, {}, 0);
  }

 private:
  Loaders loaders() const { return {b_.thread(), tiling_.threads()}; }

  // Loads that pass through registers are in flight during `meanwhile`.
  void Fill(const TileWork& work, Expr trip, absl::FunctionRef<void()> meanwhile) {
    const Id live = b_.Below(work.first + trip, work.limit);
    const Corner corner = work.CornerAt(tiling_, InRange(work.first + trip));
    std::vector<std::vector<SharedTile::Passing>> passing(tiles_.size());
    for (size_t i = 0; i < tiles_.size(); ++i) {
      if (tiles_[i].operand().is_streamed() && tiling_.Stages(tiles_[i].operand()))
        passing[i] = tiles_[i].Start(corner, trip % tiling_.stages, loaders(), live);
    }
    b_.Do(Opcode::kCommitCopies);
    meanwhile();
    for (size_t i = 0; i < tiles_.size(); ++i) {
      if (!passing[i].empty()) b_.If(live, [&] { tiles_[i].Finish(std::move(passing[i])); });
    }
  }
};

}  // namespace

std::unique_ptr<Pipeline> BlockPipeline(const DotContext& context) {
  return std::make_unique<Together>(context);
}

}  // namespace cinn_like::cuda
