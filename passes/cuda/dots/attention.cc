#include <optional>
#include <utility>

#include "passes/cuda/dots/chain.h"
#include "passes/kernel/online_softmax.h"

namespace cinn_like::cuda {
namespace {

using enum ScalarOp;
using kir::Id;
using kir::kNone;
using kir::Opcode;
using Values = std::vector<Id>;

// No weight passes e to this power, which is far within float16.
constexpr double kMostGrowth = 5;

class Attention {
 public:
  Attention(const DotContext& context, Pipeline& pipeline, const TileWork& work,
            const WarpPlace& place)
      : context_(context),
        b_(context.builder),
        traits_(context.traits),
        pipeline_(pipeline),
        work_(work),
        place_(place),
        softmax_(
            b_, traits_.sum_type(),
            context_.tensor_op() != nullptr ? OnlineSoftmax::kFastExp2 : OnlineSoftmax::kExact),
        sums_(context, place, context.tiling.n),
        most_(sums_.own_rows(), softmax_.Masked()),
        weights_(sums_.own_rows(), Number(0)) {
    if (traits_.stores_statistics && context_.tensor_op() != nullptr) greatest_ = most_;
  }

  void Run(const Epilogue& epilogue) {
    Weighing weighing{.weigh = [&](const ScoreTile& tile) { return Weigh(tile); },
                      .rescale = [&] { ShrinkSums(); }};
    for (Values* values : {&most_, &weights_, &greatest_}) {
      for (Id& value : *values) weighing.carried.push_back(&value);
    }
    StreamChain(context_, pipeline_, work_, place_, {&sums_, 1}, weighing);

    if (!greatest_.empty()) {
      Rebase(greatest_, /*lazy=*/false);
      ShrinkSums();
    }
    // The weighted values, then the sum of the weights and their base for each row.
    Values state = sums_.Values();
    for (int row = 0; row < sums_.own_rows(); ++row)
      state.insert(state.end(), {AcrossRow(kAdd, weights_[row]), most_[row]});
    epilogue.MergeSplits(
        work_, place_, state, [&](Values& total, const Values& part) { Merge(total, part); },
        [&](const Values& total) {
          if (traits_.stores_statistics) StoreStatistics(total);
          epilogue.Store(work_, place_, sums_, Normalized(total));
        });
  }

 private:
  Values Weigh(const ScoreTile& tile) {
    const Fragments& dots = tile.layout();
    Values scores = tile.Evaluate(traits_.softmax->score);
    softmax_.TakeOutScale(absl::MakeSpan(scores));
    tile.HideEdges(scores, softmax_.Masked());

    Values most = most_;
    for (int i = 0; i < dots.size(); ++i)
      most[dots.OwnRow(i)] = b_.Apply(kMax, {most[dots.OwnRow(i)], scores[i]});
    for (Id& value : most) value = AcrossRow(kMax, value);
    for (size_t row = 0; row < greatest_.size(); ++row)
      greatest_[row] = b_.Apply(kMax, {greatest_[row], most[row]});
    Rebase(most, /*lazy=*/context_.tensor_op() != nullptr);
    for (int i = 0; i < dots.size(); ++i) {
      const int row = dots.OwnRow(i);
      scores[i] = softmax_.Weight(scores[i], softmax_.Pivot(most_[row]));
      weights_[row] = b_.Apply(kAdd, {weights_[row], scores[i]});
    }
    if (const TermId undropped = traits_.softmax->undropped; undropped != kNoTerm)
      scores =
          tile.Evaluate(traits_.group.stages[traits_.products[0].stage].value, undropped, scores);
    return scores;
  }

  // Makes the weights relative to `most`. If `lazy`, a row keeps its old base until a score has
  // outgrown that by far, so most steps leave the sums alone. The threads of a row agree on it.
  void Rebase(const Values& most, bool lazy) {
    any_shrinks_ = kNone;
    shrink_.clear();
    for (size_t row = 0; row < most.size(); ++row) {
      Id outgrown = kNone;
      if (lazy) {
        outgrown = b_.Apply(kLess, {Number(kMostGrowth / softmax_.scale()),
                                    b_.Apply(kSub, {most[row], most_[row]})});
        any_shrinks_ = row == 0 ? outgrown : b_.Apply(kOr, {any_shrinks_, outgrown});
      }
      const Id base = b_.Select(outgrown, most[row], most_[row]);
      shrink_.push_back(softmax_.Weight(std::exchange(most_[row], base), softmax_.Pivot(base)));
      weights_[row] = b_.Apply(kMul, {weights_[row], shrink_.back()});
    }
  }

  void ShrinkSums() {
    std::vector<Id*> carried;
    sums_.AddCarried(carried);
    b_.If(any_shrinks_, carried, [&] {
      Values sums = sums_.Values();
      for (int i = 0; i < sums_.size(); ++i)
        sums[i] = b_.Apply(kMul, {sums[i], shrink_[sums_.OwnRow(i)]});
      sums_.Assign(sums);
    });
    if (any_shrinks_ != kNone) b_.Do(Opcode::kWarpBarrier);
  }

  void Merge(Values& total, const Values& part) const {
    for (int row = 0; row < sums_.own_rows(); ++row) {
      const int weight = sums_.size() + 2 * row;
      const Id most = b_.Apply(kMax, {total[weight + 1], part[weight + 1]});
      const Id own = softmax_.Weight(total[weight + 1], softmax_.Pivot(most));
      const Id other = softmax_.Weight(part[weight + 1], softmax_.Pivot(most));
      const auto blend = [&](int i) {
        total[i] = b_.Apply(kFma, {total[i], own, b_.Apply(kMul, {part[i], other})});
      };
      for (int i = 0; i < sums_.size(); ++i) {
        if (sums_.OwnRow(i) == row) blend(i);
      }
      blend(weight);
      total[weight + 1] = most;
    }
  }

  // By the first of the threads that hold a row, in the first of the tiles that do.
  void StoreStatistics(const Values& state) const {
    const Id is_first = b_.Both(b_.Below(place_.lane % 4, 1), b_.Below(work_.n, 1));
    for (int row = 0; row < sums_.own_rows(); ++row) {
      const int weight = sums_.size() + 2 * row;
      Point point =
          context_.At(work_.batch, Axis::kM, work_.m + sums_.RowOf(row), Axis::kN, 0, is_first);
      point.SetResult(traits_.softmax->stage, softmax_.Results(state[weight + 1], state[weight]));
      point.StoreAll({Axis::kBatch, Axis::kM});
    }
  }

  Values Normalized(const Values& state) const {
    Values survives(sums_.own_rows(), kNone);
    for (int row = 0; traits_.softmax->undropped != kNoTerm && row < sums_.own_rows(); ++row) {
      survives[row] =
          softmax_.SurvivesDropout(traits_, state[sums_.size() + 2 * row], [&](Expr key) {
            return context_.At(work_.batch, Axis::kM, work_.m + sums_.RowOf(row), Axis::kK, key);
          });
    }
    Values results(sums_.size());
    for (int i = 0; i < sums_.size(); ++i) {
      const Id weight = state[sums_.size() + 2 * sums_.OwnRow(i)];
      const Id counts = b_.Both(softmax_.Counts(traits_, weight), survives[sums_.OwnRow(i)]);
      results[i] = b_.Select(
          counts, b_.Apply(kMul, {state[i], b_.Apply(kDiv, {Number(1), weight})}), Number(0));
    }
    return results;
  }

  Id Number(double value) const { return b_.Constant(traits_.sum_type(), value); }

  // Over the four threads that hold a row.
  Id AcrossRow(ScalarOp op, Id value) const {
    for (int distance : {1, 2}) value = b_.Apply(op, {value, b_.Shuffle(value, distance)});
    return value;
  }

  const DotContext& context_;
  kir::Builder& b_;
  const DotTraits& traits_;
  Pipeline& pipeline_;
  const TileWork& work_;
  const WarpPlace& place_;
  OnlineSoftmax softmax_;
  Fragments sums_;
  // For each of the thread's rows: the score that has a weight of 1, and the sum of the weights of
  // the thread's own columns.
  Values most_;
  Values weights_;
  // The greatest score, if that is to be stored and may have outgrown `most_`.
  Values greatest_;
  // What the last Rebase has left to do to the sums of each row, and whether that is anything.
  Values shrink_;
  Id any_shrinks_ = kNone;
};

}  // namespace

void ComputeAttention(const DotContext& context, Pipeline& pipeline, const Epilogue& epilogue,
                      const TileWork& work, const WarpPlace& place) {
  Attention(context, pipeline, work, place).Run(epilogue);
}

}  // namespace cinn_like::cuda
