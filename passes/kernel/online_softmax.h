// The arithmetic of a softmax in one pass, for reductions and attentions alike. A row keeps its
// greatest score so far and sums relative to that, which are rescaled when it grows.
#pragma once

#include "passes/analysis/dot_traits.h"
#include "passes/kernel/accumulator.h"
#include "passes/kernel/point.h"

namespace cinn_like {

class OnlineSoftmax {
 public:
  // How float32 exponentials are taken. An approximation's error grows linearly with the distance
  // from the pivot, while the weight shrinks exponentially: a sum is off by a few ulp, as it is
  // from being reordered.
  enum Exponential : uint8_t { kExact, kApproximate, kFastExp2 };

  OnlineSoftmax(kir::Builder& builder, DType dtype, Exponential exponential)
      : b_(builder), dtype_(dtype), exponential_(dtype == kF32 ? exponential : kExact) {}

  // If all the scores end in a product with one positive constant, takes that off, to be applied
  // only after their maximum has been subtracted. A large score is then rounded once less.
  void TakeOutScale(absl::Span<kir::Id> scores);
  double scale() const { return scale_; }

  kir::Id Masked() const;
  // What to subtract from the scores. While all are -inf that is 0, since -inf - -inf is NaN.
  kir::Id Pivot(kir::Id maximum) const;
  kir::Id Weight(kir::Id score, kir::Id pivot) const;
  // Whether a row of an attention, whose weights have this sum, gives more than zeros.
  kir::Id Counts(const DotTraits& attention, kir::Id sum) const;
  // Whether a row has a softmax, or else keeps one of its NaN weights. If dropout takes them all,
  // as a second use of a mask does, its results are zeros. `at` gives the row's points.
  kir::Id SurvivesDropout(const DotTraits& attention, kir::Id sum,
                          absl::FunctionRef<Point(Expr key)> at) const;
  // The two results of the reduction.
  State Results(kir::Id maximum, kir::Id sum) const;

 private:
  kir::Id Number(double value) const { return b_.Constant(dtype_, value); }
  kir::Id Scaled(kir::Id x) const;

  kir::Builder& b_;
  const DType dtype_;
  const Exponential exponential_;
  double scale_ = 1;
};

}  // namespace cinn_like
