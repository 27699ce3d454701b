#include "passes/cuda/dots/attention.h"

#include <limits>
#include <numbers>
#include <optional>
#include <utility>

#include "passes/kernel/online_softmax.h"

namespace cinn_like {
namespace {

using enum ScalarOp;
using kir::Id;
using kir::kNone;
using kir::Opcode;
using Values = std::vector<Id>;

constexpr double kMasked = -std::numeric_limits<double>::infinity();
// No weight passes e to this power, which is far within float16.
constexpr double kMostGrowth = 5;

class Attention {
 public:
  Attention(const DotContext& context, Pipeline& pipeline, const TileWork& work,
            const WarpPlace& place)
      : context_(context),
        b_(context.builder),
        profile_(context.profile),
        pipeline_(pipeline),
        work_(work),
        place_(place),
        multiplier_(MakeMultiplier(context, place)),
        sums_(context, place, context.tiling.n),
        most_(sums_.own_rows(), Number(kMasked)),
        weights_(sums_.own_rows(), Number(0)) {}

  void Run(const Epilogue& epilogue) {
    pipeline_.Stream(
        work_, {Carried(), [&](Expr step, Expr stage) { Step(step * context_.tiling.k, stage); }});

    // The weighted values, then the sum of the weights and their base for each row.
    Values state = sums_.Values();
    for (int row = 0; row < sums_.own_rows(); ++row)
      state.insert(state.end(), {AcrossRow(kAdd, weights_[row]), most_[row]});
    epilogue.Gather(
        work_, state, [&](Values& total, const Values& part) { Merge(total, part); },
        [&](const Values& total) { epilogue.Store(work_, place_, sums_, Normalized(total)); });
  }

 private:
  void Step(Expr first_key, Expr stage) {
    Fragments dots(context_, place_, context_.tiling.k);
    if (const auto& scores = profile_.scores) {
      multiplier_->Multiply(
          {{&dots, pipeline_.Tile(scores->left, stage), pipeline_.Tile(scores->right, stage)}});
      multiplier_->Await({&dots, 1}, 0);
      pipeline_.ReleaseKeys();
    }
    Values scores = Scores(dots, first_key);
    TakeOutScale(scores);
    HideEdges(dots, first_key, scores);

    Values most = most_;
    for (int i = 0; i < dots.size(); ++i)
      most[dots.OwnRow(i)] = b_.Apply(kMax, {most[dots.OwnRow(i)], scores[i]});
    for (Id& value : most) value = AcrossRow(kMax, value);
    Rebase(most);
    for (int i = 0; i < dots.size(); ++i) {
      const int row = dots.OwnRow(i);
      scores[i] = Weight(scores[i], ShiftFor(most_[row]));
      weights_[row] = b_.Apply(kAdd, {weights_[row], scores[i]});
    }
    if (profile_.scores) pipeline_.AwaitValues();
    multiplier_->Multiply(sums_, scores, pipeline_.Tile(profile_.products[0].right, stage));
    multiplier_->Await({&sums_, 1}, 0);
  }

  // Makes the sums relative to `most`. On tensor cores a row keeps its old base until a score has
  // outgrown that by far, so most steps skip this. The threads of a row agree on it.
  void Rebase(const Values& most) {
    Values outgrown(most.size(), kNone);
    const bool lazy = profile_.fits_tensor_cores();
    Id any = kNone;
    for (size_t row = 0; lazy && row < most.size(); ++row) {
      outgrown[row] =
          b_.Apply(kLess, {Number(kMostGrowth / scale_), b_.Apply(kSub, {most[row], most_[row]})});
      any = any == kNone ? outgrown[row] : b_.Apply(kOr, {any, outgrown[row]});
    }
    b_.If(any, Carried(), [&] {
      Values shrink(most.size());
      for (size_t row = 0; row < most.size(); ++row) {
        const Id base = b_.Select(outgrown[row], most[row], most_[row]);
        shrink[row] = Weight(std::exchange(most_[row], base), ShiftFor(base));
        weights_[row] = b_.Apply(kMul, {weights_[row], shrink[row]});
      }
      Values sums = sums_.Values();
      for (int i = 0; i < sums_.size(); ++i)
        sums[i] = b_.Apply(kMul, {sums[i], shrink[sums_.OwnRow(i)]});
      sums_.Assign(sums);
    });
    if (lazy) b_.Do(Opcode::kWarpBarrier);
  }

  std::vector<Id*> Carried() {
    std::vector<Id*> carried;
    sums_.AddCarried(carried);
    for (Id& value : most_) carried.push_back(&value);
    for (Id& value : weights_) carried.push_back(&value);
    return carried;
  }

  void TakeOutScale(Values& scores) {
    const std::optional<ScaledScore> first = AsScaledScore(b_.kernel(), scores[0]);
    if (!first) return;
    Values unscaled;
    for (Id score : scores) {
      const std::optional<ScaledScore> scaled = AsScaledScore(b_.kernel(), score);
      if (!scaled || scaled->scale != first->scale) return;
      unscaled.push_back(scaled->unscaled);
    }
    scale_ = first->scale;
    scores = std::move(unscaled);
  }

  // As if no key bound hid any.
  Values Scores(const Fragments& dots, Expr first_key) const {
    Values scores = dots.Values();
    for (int i = 0; i < dots.size(); ++i) {
      AxisPoint point = context_.At(work_.batch, DotAxis::kM, work_.m + dots.Row(i), DotAxis::kK,
                                    first_key + dots.Column(i));
      if (profile_.scores) point.SetResult(profile_.scores->stage, scores[i]);
      for (const KeyBound& bound : profile_.key_bounds)
        point.SetLoaded(bound.condition, b_.Constant(kBool, bound.where_seen ? 1 : 0));
      scores[i] = point.Value(profile_.group.stages[profile_.products[0].stage].value);
    }
    return scores;
  }

  // Only a tile that a bound or the end of the keys runs through pays for masks.
  void HideEdges(const Fragments& dots, Expr first_key, Values& scores) const {
    const Tiling& tiling = context_.tiling;
    const Id clear = AllSeen(work_.m, tiling.m, first_key, tiling.k);
    if (clear == kNone) return;
    std::vector<Id*> carried;
    for (Id& score : scores) carried.push_back(&score);
    b_.If(b_.Apply(kNot, {clear}), carried, [&] {
      for (int i = 0; i < dots.size(); ++i)
        scores[i] = b_.Select(AllSeen(work_.m + dots.Row(i), 1, first_key + dots.Column(i), 1),
                              scores[i], Number(kMasked));
    });
  }

  // Whether each of these rows sees each of these keys.
  Id AllSeen(Expr first_row, int rows, Expr first_key, int keys) const {
    const Expr last_key = first_key + keys - 1;
    Id seen = b_.Below(last_key, profile_.shape.k);
    for (const KeyBound& bound : profile_.key_bounds) {
      const Expr last_seen = bound.last_seen - profile_.shape.m_index() + first_row;
      seen = b_.Both(seen, bound.above ? b_.Below(last_key, last_seen + 1)
                                       : b_.Below(last_seen + rows - 1, first_key + 1));
    }
    return seen;
  }

  void Merge(Values& total, const Values& part) const {
    for (int row = 0; row < sums_.own_rows(); ++row) {
      const int weight = sums_.size() + 2 * row;
      const Id most = b_.Apply(kMax, {total[weight + 1], part[weight + 1]});
      const Id own = Weight(total[weight + 1], ShiftFor(most));
      const Id other = Weight(part[weight + 1], ShiftFor(most));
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

  Values Normalized(const Values& state) const {
    const op::Dot::Left left = profile_.shape.op.left;
    Values results(sums_.size());
    for (int i = 0; i < sums_.size(); ++i) {
      const Id weight = state[sums_.size() + 2 * sums_.OwnRow(i)];
      // With no keys at all, the result is a sum of nothing.
      Id counts = b_.Below(0, profile_.shape.k);
      if (left == op::Dot::kSoftmaxOrZeroIfMasked)
        counts = b_.Apply(kNotEqual, {weight, Number(0)});
      if (left == op::Dot::kSoftmaxOrZeroIfNan) counts = b_.Apply(kLess, {Number(0), weight});
      results[i] = b_.Select(
          counts, b_.Apply(kMul, {state[i], b_.Apply(kDiv, {Number(1), weight})}), Number(0));
    }
    return results;
  }

  Id Number(double value) const { return b_.Constant(profile_.sum_type(), value); }

  // While all of a row is masked, its weights must be 0 and not NaN.
  Id ShiftFor(Id most) const {
    return b_.Select(b_.Apply(kEqual, {most, Number(kMasked)}), Number(0), most);
  }

  // The difference comes first: scaling a score such as -3e38 would overflow.
  Id Weight(Id score, Id shift) const {
    const Id difference = b_.Apply(kSub, {score, shift});
    if (!profile_.fits_tensor_cores())
      return b_.Apply(kExp,
                      {scale_ == 1 ? difference : b_.Apply(kMul, {difference, Number(scale_)})});
    return b_.Emit(
        {.opcode = Opcode::kFastExp2,
         .dtype = kF32,
         .operands = {b_.Apply(kMul, {difference, Number(scale_ * std::numbers::log2e)})}});
  }

  // Over the four threads that hold a row.
  Id AcrossRow(ScalarOp op, Id value) const {
    for (int distance : {1, 2})
      value = b_.Apply(op, {value, b_.Emit({.opcode = Opcode::kShuffle,
                                            .dtype = profile_.sum_type(),
                                            .operands = {value},
                                            .immediate = distance})});
    return value;
  }

  const DotContext& context_;
  kir::Builder& b_;
  const DotProfile& profile_;
  Pipeline& pipeline_;
  const TileWork& work_;
  const WarpPlace& place_;
  const std::unique_ptr<Multiplier> multiplier_;
  Fragments sums_;
  // What the scores, and with them `most_`, have yet to be multiplied by.
  double scale_ = 1;
  // For each of the thread's rows: the score that has a weight of 1, and the sum of the weights of
  // the thread's own columns.
  Values most_;
  Values weights_;
};

}  // namespace

void ComputeAttention(const DotContext& context, Pipeline& pipeline, const Epilogue& epilogue,
                      const TileWork& work, const WarpPlace& place) {
  Attention(context, pipeline, work, place).Run(epilogue);
}

}  // namespace cinn_like
