#include "passes/cuda/dots/dots.h"
#include "passes/cuda/dots/pipeline.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;

void ComputeMatmuls(const DotContext& context, Pipeline& pipeline, const Epilogue& epilogue,
                    const TileWork& work, const WarpPlace& place) {
  const std::vector<DotProduct>& products = context.traits.products;
  const std::unique_ptr<Multiplier> multiplier = MakeMultiplier(context, place);
  std::vector<Fragments> sums(products.size(),
                              Fragments(context, place, context.tiling.n / context.tiling.warps_n));
  Steps steps;
  for (Fragments& each : sums) each.AddCarried(steps.carried);
  steps.body = [&](Expr /*step*/, Expr stage) {
    std::vector<TileProduct> tiles;
    tiles.reserve(sums.size());
    for (size_t i = 0; i < sums.size(); ++i)
      tiles.push_back({&sums[i], pipeline.Tile(products[i].left, stage),
                       pipeline.Tile(products[i].right, stage)});
    multiplier->Multiply(tiles);
    multiplier->Await(absl::MakeSpan(sums), /*in_flight=*/1);
  };
  steps.drain = [&] { multiplier->Await(absl::MakeSpan(sums), /*in_flight=*/0); };
  pipeline.Stream(work, steps);

  Epilogue::State state;
  for (const Fragments& each : sums) {
    for (Id value : each.Values()) state.push_back(value);
  }
  const auto add = [&](Epilogue::State& total, const Epilogue::State& part) {
    for (size_t i = 0; i < total.size(); ++i)
      total[i] = context.builder.Apply(ScalarOp::kAdd, {total[i], part[i]});
  };
  epilogue.MergeSplits(work, state, add, [&](const Epilogue::State& total) {
    epilogue.Store(work, place, sums[0], total);
  });
}

}  // namespace

void LowerDots(LoweringContext& context, const Group& group, const Tiling& tiling, Expr block) {
  const DotTraits traits(group);
  const DotContext dots{context, context.builder, traits, tiling};
  const std::unique_ptr<Pipeline> pipeline =
      dots.tiling.instruction == Tiling::kWarpgroup ? WarpgroupPipeline(dots) : BlockPipeline(dots);
  const Epilogue epilogue(dots);
  pipeline->Run(block, [&](const TileWork& work, const WarpPlace& place) {
    (traits.attends() ? ComputeAttention : ComputeMatmuls)(dots, *pipeline, epilogue, work, place);
  });
}

}  // namespace cinn_like::cuda
