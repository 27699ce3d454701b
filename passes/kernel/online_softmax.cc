#include "passes/kernel/online_softmax.h"

#include <cmath>
#include <numbers>

namespace cinn_like {

using enum ScalarOp;
using kir::Id;

void OnlineSoftmax::TakeOutScale(absl::Span<Id> scores) {
  // With this scale, a difference of unscaled scores overflows only where its weight is 0 anyway.
  constexpr double kLeastScale = 0x1p-20;
  const kir::Kernel& kernel = b_.kernel();
  const auto as_scale = [&](Id id) {
    const double value =
        kernel[id].opcode == kir::Opcode::kConstant ? kernel[id].constant.ToDouble() : 0;
    return value >= kLeastScale && value <= 1 ? value : 0;
  };
  std::vector<Id> unscaled;
  double scale = 0;
  for (Id score : scores) {
    const kir::Instruction& product = kernel[score];
    if (product.opcode != kir::Opcode::kScalar || product.map.op != kMul || dtype_ != kF32) return;
    const int side = as_scale(product.operands[0]) != 0 ? 0 : 1;
    if (unscaled.empty()) scale = as_scale(product.operands[side]);
    if (scale == 0 || scale != as_scale(product.operands[side])) return;
    unscaled.push_back(product.operands[1 - side]);
  }
  scale_ = scale;
  std::ranges::copy(unscaled, scores.begin());
}

Id OnlineSoftmax::Masked() const { return Number(-INFINITY); }

Id OnlineSoftmax::Pivot(Id maximum) const {
  return b_.Select(b_.Apply(kEqual, {maximum, Masked()}), Number(0), maximum);
}

Id OnlineSoftmax::Scaled(Id x) const {
  return scale_ == 1 ? x : b_.Apply(kMul, {x, Number(scale_)});
}

// The difference comes first: scaling a score such as -3e38 would overflow.
Id OnlineSoftmax::Weight(Id score, Id pivot) const {
  const Id difference = b_.Apply(kSub, {score, pivot});
  if (exponential_ != kFastExp2)
    return b_.Apply(op::Map{.op = kExp, .approximate = exponential_ == kApproximate},
                    {Scaled(difference)});
  return b_.Emit(
      {.opcode = kir::Opcode::kFastExp2,
       .dtype = kF32,
       .operands = {b_.Apply(kMul, {difference, Number(scale_ * std::numbers::log2e)})}});
}

Id OnlineSoftmax::Counts(const DotTraits& attention, Id sum) const {
  // With no keys at all, the result is a sum of nothing.
  const Id has_keys = b_.Below(0, attention.shape.k);
  const ZeroRows zeros = attention.softmax->zeros;
  if (zeros == ZeroRows::kMasked) return b_.Apply(kNotEqual, {sum, Number(0)});
  return zeros == ZeroRows::kNan ? b_.Apply(kLess, {Number(0), sum}) : has_keys;
}

Id OnlineSoftmax::SurvivesDropout(const DotTraits& attention, Id sum,
                                  absl::FunctionRef<Point(Expr key)> at) const {
  Id survives = b_.Apply(kLess, {Number(0), sum});
  b_.If(b_.Apply(kNot, {survives}), {&survives}, [&] {
    b_.For({"key", 0, attention.shape.k}, {&survives}, [&](Expr key) {
      Point point = at(key);
      point.SetLoaded(attention.softmax->undropped, Number(NAN));
      const Id weight = point.Value(attention.group.stages[attention.products[0].stage].value);
      survives = b_.Apply(kOr, {survives, b_.Apply(kIsNan, {weight})});
    });
  });
  return survives;
}

State OnlineSoftmax::Results(Id maximum, Id sum) const {
  Accumulator statistics(b_, Combiner::kMaxAndExpSum, dtype_);
  statistics.state = {Scaled(maximum), sum};
  return statistics.Results();
}

}  // namespace cinn_like
