#include "passes/cuda/dots/chain.h"
#include "passes/cuda/dots/dots.h"
#include "passes/cuda/dots/packed_weights.h"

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

// Leaves the term that the short product adds to the result in `sums`, which are zeros.
void TakeHeadStart(const DotContext& context, const Pipeline& pipeline, Multiplier& multiplier,
                   const TileWork& work, std::vector<Fragments>& sums) {
  const auto& [product, addend] = context.traits.head_start.value();
  multiplier.Multiply(pipeline.Tiles({product}, sums, /*stage=*/0));
  multiplier.Await(/*in_flight=*/0);
  multiplier.Pin(absl::MakeSpan(sums));
  std::vector<Id> values = sums[0].Values();
  for (int i = 0; i < values.size(); ++i) {
    Point point = context.At(work.batch, Axis::kM, work.m + sums[0].Row(i), Axis::kN,
                             work.n + sums[0].Column(i));
    point.SetResult(product.stage, {values[i]});
    values[i] = point.Value(addend);
  }
  sums[0].Assign(values);
}

void StreamMatmuls(const DotContext& context, Pipeline& pipeline, const TileWork& work,
                   const WarpPlace& place, std::vector<Fragments>& sums) {
  const std::unique_ptr<Multiplier> multiplier = MakeMultiplier(context, place);
  Steps steps;
  for (Fragments& each : sums) each.AddCarried(steps.carried);
  if (context.traits.head_start)
    steps.start = [&] { TakeHeadStart(context, pipeline, *multiplier, work, sums); };
  steps.body = [&](Expr /*step*/, Expr stage) {
    multiplier->Multiply(pipeline.Tiles(context.traits.products, sums, stage));
    multiplier->Await(/*in_flight=*/1);
  };
  steps.drain = [&](Expr /*stage*/) {
    multiplier->Await(/*in_flight=*/0);
    multiplier->Pin(absl::MakeSpan(sums));
  };
  pipeline.Stream(work, steps);
}

void ComputeMatmuls(const DotContext& context, Pipeline& pipeline, const Epilogue& epilogue,
                    const TileWork& work, const WarpPlace& place) {
  std::vector<Fragments> sums(context.traits.products.size(),
                              Fragments(context, place, context.tiling.n / context.tiling.warps_n));
  if (context.traits.is_chain()) {
    StreamChain(context, pipeline, work, place, absl::MakeSpan(sums),
                {.weigh = [&](const ScoreTile& scores) { return WeightsOf(context, scores); }});
  } else if (context.tiling.unpacks) {
    StreamPackedWeights(context, pipeline, work, place, sums);
  } else {
    StreamMatmuls(context, pipeline, work, place, sums);
  }

  Epilogue::State state;
  for (const Fragments& each : sums) {
    for (Id value : each.Values()) state.push_back(value);
  }
  const auto add = [&](Epilogue::State& total, const Epilogue::State& part) {
    for (size_t i = 0; i < total.size(); ++i)
      total[i] = context.builder.Apply(ScalarOp::kAdd, {total[i], part[i]});
  };
  epilogue.MergeSplits(work, place, state, add, [&](const Epilogue::State& total) {
    if (!context.traits.needs_whole_rows) epilogue.Store(work, place, sums[0], total);
    if (!context.traits.reductions.empty())
      ReduceColumns(context, pipeline, epilogue, work, place, sums[0], total);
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
