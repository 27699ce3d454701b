#include "passes/cuda/dots/dots.h"
#include "passes/cuda/dots/pipeline.h"
#include "passes/cuda/dots/score_tile.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;

// The left operands of a chain's products, one after another.
std::vector<Id> WeightsOf(const DotContext& context, const ScoreTile& scores) {
  const Group& group = context.traits.group;
  std::vector<Id> weights;
  for (const DotProduct& product : context.traits.products) {
    const TermId weight = group.stages[product.stage].value;
    const Term& term = group.terms[weight];
    // Packing them for tensor cores rounds them.
    const bool narrows = term.kind == Term::kMap && term.map.op == ScalarOp::kCast &&
                         IsNarrowFloat(term.dtype) && group.terms[term.operands[0]].dtype == kF32;
    std::ranges::copy(scores.Evaluate(narrows ? term.operands[0] : weight),
                      std::back_inserter(weights));
  }
  scores.HideEdges(weights, context.builder.Constant(context.traits.sum_type(), 0));
  return weights;
}

void ComputeMatmuls(const DotContext& context, Pipeline& pipeline, const Epilogue& epilogue,
                    const TileWork& work, const WarpPlace& place) {
  const std::vector<DotProduct>& products = context.traits.products;
  const std::unique_ptr<Multiplier> multiplier = MakeMultiplier(context, place);
  std::vector<Fragments> sums(products.size(),
                              Fragments(context, place, context.tiling.n / context.tiling.warps_n));
  Steps steps;
  for (Fragments& each : sums) each.AddCarried(steps.carried);
  if (context.traits.is_chain()) {
    steps.body = [&](Expr step, Expr stage) {
      const std::vector<Id> weights = WeightsOf(
          context,
          ScoreTile(context, pipeline, *multiplier, work, place, step * context.tiling.k, stage));
      pipeline.AwaitValues();
      const size_t each = weights.size() / sums.size();
      for (size_t i = 0; i < sums.size(); ++i)
        multiplier->Multiply(sums[i], absl::MakeSpan(weights).subspan(i * each, each),
                             pipeline.Tile(products[i].right, stage));
      multiplier->Await(absl::MakeSpan(sums), /*in_flight=*/0);
    };
  } else {
    steps.body = [&](Expr /*step*/, Expr stage) {
      multiplier->Multiply(pipeline.Tiles(products, sums, stage));
      multiplier->Await(absl::MakeSpan(sums), /*in_flight=*/1);
    };
    steps.drain = [&] { multiplier->Await(absl::MakeSpan(sums), /*in_flight=*/0); };
  }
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
    (traits.softmax ? ComputeAttention : ComputeMatmuls)(dots, *pipeline, epilogue, work, place);
  });
}

}  // namespace cinn_like::cuda
