#include "passes/cuda/dots/chain.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;

class Chain {
 public:
  Chain(const DotContext& context, Pipeline& pipeline, const TileWork& work, const WarpPlace& place,
        absl::Span<Fragments> sums, const Weighing& weighing)
      : context_(context),
        pipeline_(pipeline),
        work_(work),
        place_(place),
        sums_(sums),
        weighing_(weighing),
        multiplier_(MakeMultiplier(context, place)),
        weights_(sums.size(), Fragments(context, place, context.tiling.k)),
        held_(sums.size()) {}

  void Run() {
    Steps steps{.carried = weighing_.carried};
    for (Fragments& each : sums_) each.AddCarried(steps.carried);
    if (OverlapsSteps(context_.traits, context_.tiling)) {
      Overlap(steps);
    } else {
      steps.body = [&](Expr step, Expr stage) {
        ScoreTile scores = IssueScores(step, stage);
        Weigh(scores, /*in_flight=*/0);
        Rescale();
        IssueProducts(stage);
        AwaitProducts();
      };
    }
    pipeline_.Stream(work_, steps);
  }

 private:
  // The tensor cores multiply one step's weights while the next step's are computed.
  void Overlap(Steps& steps) {
    Hold();
    for (std::vector<Id>& operand : held_) {
      for (Id& value : operand) steps.carried.push_back(&value);
    }
    steps.first = [this](Expr step, Expr stage) {
      ScoreTile scores = IssueScores(step, stage);
      pipeline_.PassTurn();
      Weigh(scores, /*in_flight=*/0);
      Hold();
      pipeline_.AwaitValues();
    };
    steps.body = [this](Expr step, Expr stage) {
      const int stages = context_.tiling.stages;
      ScoreTile scores = IssueScores(step, stage);
      IssueProducts((stage + stages - 1) % stages);
      pipeline_.PassTurn();
      Weigh(scores, /*in_flight=*/static_cast<int>(sums_.size()));
      multiplier_->Pin(absl::MakeSpan(weights_));
      // ptxas would move the next wait above the weighing, but for the loop in this one.
      pipeline_.AwaitValues();
      AwaitProducts();
      // Only now are the registers of the last weights free.
      multiplier_->Pin(absl::MakeSpan(weights_));
      Rescale();
    };
    steps.drain = [this](Expr stage) {
      IssueProducts(stage);
      AwaitProducts();
    };
  }

  ScoreTile IssueScores(Expr step, Expr stage) const {
    ScoreTile scores(context_, work_, place_, step * context_.tiling.k);
    if (!context_.traits.scores.empty())
      multiplier_->Multiply(pipeline_.Tiles(context_.traits.scores, scores.dots, stage));
    return scores;
  }

  void Weigh(ScoreTile& scores, int in_flight) {
    if (!context_.traits.scores.empty()) {
      multiplier_->Await(in_flight);
      multiplier_->Pin(absl::MakeSpan(scores.dots));
      pipeline_.ReleaseKeys();
    }
    const std::vector<Id> values = weighing_.weigh(scores);
    const size_t each = values.size() / weights_.size();
    for (size_t i = 0; i < weights_.size(); ++i)
      weights_[i].Assign(absl::MakeSpan(values).subspan(i * each, each));
  }

  // In place, since loops carry them.
  void Hold() {
    for (size_t i = 0; i < held_.size(); ++i) {
      const std::vector<Id> operand = multiplier_->Hold(weights_[i].Values());
      held_[i].resize(operand.size());
      std::ranges::copy(operand, held_[i].begin());
    }
  }

  void Rescale() {
    if (weighing_.rescale) weighing_.rescale();
    Hold();
  }

  void IssueProducts(Expr stage) const {
    for (size_t i = 0; i < sums_.size(); ++i)
      multiplier_->Multiply(sums_[i], held_[i],
                            pipeline_.Tile(context_.traits.products[i].right, stage));
  }

  void AwaitProducts() const {
    multiplier_->Await(/*in_flight=*/0);
    multiplier_->Pin(sums_);
  }

  const DotContext& context_;
  Pipeline& pipeline_;
  const TileWork& work_;
  const WarpPlace& place_;
  const absl::Span<Fragments> sums_;
  const Weighing& weighing_;
  const std::unique_ptr<Multiplier> multiplier_;
  // For each product: its left operand, and that as the multiplier takes it.
  std::vector<Fragments> weights_;
  std::vector<std::vector<Id>> held_;
};

}  // namespace

void StreamChain(const DotContext& context, Pipeline& pipeline, const TileWork& work,
                 const WarpPlace& place, absl::Span<Fragments> sums, const Weighing& weighing) {
  Chain(context, pipeline, work, place, sums, weighing).Run();
}

}  // namespace cinn_like::cuda
