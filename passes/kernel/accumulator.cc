#include "passes/kernel/accumulator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "hlir/expr_bounds.h"
#include "passes/kernel/online_softmax.h"

namespace cinn_like {
namespace {

using kir::Id;
using enum ScalarOp;
using Contributions = absl::Span<const Contribution>;

// Shorthand that lets the rules below read like their formulas.
class Arithmetic {
 public:
  Arithmetic(kir::Builder& builder, DType dtype) : b(builder), dtype(dtype) {}

  template <typename... Operands>
  Id operator()(ScalarOp op, Operands... operands) const {
    return b.Apply(op, {operands...});
  }
  Id Number(double value) const { return b.Constant(dtype, value); }
  Id IsFinite(Id x) const { return (*this)(kLess, (*this)(kAbs, x), Number(INFINITY)); }

  // Folds `each(contribution)` as a tree, which is shallower and more accurate than a chain.
  template <typename Each>
  Id Tree(ScalarOp op, Id identity, Contributions batch, const Each& each) const {
    if (batch.size() == 1) return b.Select(batch[0].mask, each(batch[0]), identity);
    const Id left = Tree(op, identity, batch.first(batch.size() / 2), each);
    return (*this)(op, left, Tree(op, identity, batch.subspan(batch.size() / 2), each));
  }
  Id Tree(ScalarOp op, Id identity, Contributions batch) const {
    return Tree(op, identity, batch, [](const Contribution& c) { return c.value; });
  }

  kir::Builder& b;
  const DType dtype;
};

// Positions: the state is (value, position).

State MergePositions(const Arithmetic& f, bool greatest, const State& a, const State& b) {
  Id beats = greatest ? f(kLess, a[0], b[0]) : f(kLess, b[0], a[0]);
  Id ties = f(kEqual, a[0], b[0]);
  if (IsFloat(f.dtype)) {
    const Id a_is_nan = f(kIsNan, a[0]);
    const Id b_is_nan = f(kIsNan, b[0]);
    beats = f(kOr, beats, f(kAnd, b_is_nan, f(kNot, a_is_nan)));
    ties = f(kOr, ties, f(kAnd, a_is_nan, b_is_nan));
  }
  const Id wins = f(kOr, beats, f(kAnd, ties, f(kLess, b[1], a[1])));
  return {f.b.Select(wins, b[0], a[0]), f.b.Select(wins, b[1], a[1])};
}

// Whether all are taken or none, each at a fixed distance beyond the one before.
bool IsRun(Contributions batch) {
  for (size_t i = 1; i < batch.size(); ++i) {
    const Expr distance = batch[i].position - batch[0].position;
    if (batch[i].mask != batch[0].mask || !distance.is_constant() ||
        distance.value() > std::numeric_limits<int32_t>::max() ||
        !ProvablyLess(batch[i - 1].position - batch[0].position, distance))
      return false;
  }
  return batch.size() > 2;
}

// Within a run no tie is won by the later element, and its place fits 32 bits.
State PositionInRun(const Arithmetic& f, bool greatest, Contributions batch) {
  Id best = batch[0].value;
  Id offset = f.b.Constant(kI32, 0);
  for (const auto& [value, mask, position] : batch.subspan(1)) {
    Id stays = greatest ? f(kLessEqual, value, best) : f(kLessEqual, best, value);
    if (IsFloat(f.dtype)) stays = f(kOr, stays, f(kIsNan, best));
    const auto distance = static_cast<double>((position - batch[0].position).value());
    best = f.b.Select(stays, best, value);
    offset = f.b.Select(stays, offset, f.b.Constant(kI32, distance));
  }
  return {best, f(kAdd, f.b.IndexValue(batch[0].position), f.b.Convert(offset, kI64))};
}

// Moments: the state is (mean, sum of squared deviations, count).

// Counts are whole numbers, so this is 1 / count for any state that has elements.
Id Share(const Arithmetic& f, Id count) {
  return f(kDiv, f.Number(1), f(kMax, count, f.Number(1)));
}

// Within 2 ulp, which is plenty for a correction to a mean.
Id Mean(const Arithmetic& f, Id sum, Id count) {
  return f.b.Apply(op::Map{.op = kDiv, .approximate = f.dtype == kF32},
                   {sum, f(kMax, count, f.Number(1))});
}

State MomentsOf(const Arithmetic& f, Contributions batch) {
  const Id zero = f.Number(0);
  const Id count = f.Tree(kAdd, zero, batch, [&](const Contribution&) { return f.Number(1); });
  const Id mean = f(kMul, f.Tree(kAdd, zero, batch), Share(f, count));
  Id squares = zero;
  for (const Contribution& c : batch) {
    const Id deviation = f.b.Select(c.mask, f(kSub, c.value, mean), zero);
    squares = f(kFma, deviation, deviation, squares);
  }
  return {mean, squares, count};
}

// The update of Chan, Golub and LeVeque, always moving the mean of the larger side.
State MergeMoments(const Arithmetic& f, const State& a, const State& b) {
  const Id b_leads =
      f(kOr, f(kLess, a[2], b[2]), f(kAnd, f(kEqual, a[2], b[2]), f(kLess, a[0], b[0])));
  const Id base = f.b.Select(b_leads, b[0], a[0]);
  const Id delta = f(kSub, f.b.Select(b_leads, a[0], b[0]), base);
  const Id count = f(kAdd, a[2], b[2]);
  const Id shift = f(kMul, delta, Mean(f, f(kMin, a[2], b[2]), count));
  const Id mean = f.b.Select(f.IsFinite(delta), f(kAdd, base, shift), f(kAdd, a[0], b[0]));
  return {mean, f(kFma, f(kMul, shift, f(kMax, a[2], b[2])), delta, f(kAdd, a[1], b[1])), count};
}

// The same for many parts at once, measured from the first one's mean.
State PoolMoments(const Arithmetic& f, absl::Span<const State> parts) {
  const Id pivot = f.b.Select(f.IsFinite(parts[0][0]), parts[0][0], f.Number(0));
  Id count = parts[0][2];
  Id moment = f(kMul, count, f(kSub, parts[0][0], pivot));
  for (const State& part : parts.subspan(1)) {
    count = f(kAdd, count, part[2]);
    moment = f(kFma, part[2], f(kSub, part[0], pivot), moment);
  }
  const Id shift = Mean(f, moment, count);
  Id squares = parts[0][1];
  for (const State& part : parts.subspan(1)) squares = f(kAdd, squares, part[1]);
  for (const State& part : parts) {
    const Id deviation = f(kSub, f(kSub, part[0], pivot), shift);
    squares = f(kFma, f(kMul, part[2], deviation), deviation, squares);
  }
  return {f(kAdd, pivot, shift), squares, count};
}

// The least values: the state ascends. These are the networks of Batcher's bitonic sort.

void Exchange(const Arithmetic& f, Id& low, Id& high) {
  const Id highest = f.b.Constant(Scalar::Highest(f.dtype));
  if (low == highest) std::swap(low, high);
  if (high != highest) high = f(kMax, std::exchange(low, f(kMin, low, high)), high);
}

// Sorts each stretch of `length` that first rises and then falls, or the reverse.
void SortBitonic(const Arithmetic& f, State& values, size_t length) {
  for (size_t distance = length / 2; distance > 0; distance /= 2) {
    for (size_t i = 0; i < values.size(); ++i) {
      if ((i & distance) == 0) Exchange(f, values[i], values[i + distance]);
    }
  }
}

State Sorted(const Arithmetic& f, State values) {
  for (size_t run = 1; run < values.size(); run *= 2) {
    for (size_t i = 0; i < values.size(); ++i) {
      if ((i & run) == 0) Exchange(f, values[i], values[i ^ (2 * run - 1)]);
    }
    SortBitonic(f, values, run);
  }
  return values;
}

State MergeLeast(const Arithmetic& f, State a, State b) {
  for (size_t i = 0; i < a.size(); ++i) Exchange(f, a[i], b[b.size() - 1 - i]);
  SortBitonic(f, a, a.size());
  return a;
}

// Softmax statistics: the state is (maximum, sum of exp(x - maximum)).

State AddToExpSum(const Arithmetic& f, const State& state, Contributions batch) {
  const OnlineSoftmax softmax(f.b, f.dtype, OnlineSoftmax::kApproximate);
  const Id maximum = f(kMax, state[0], f.Tree(kMax, softmax.Masked(), batch));
  const Id pivot = softmax.Pivot(maximum);
  const Id sum = f.Tree(kAdd, f.Number(0), batch,
                        [&](const Contribution& c) { return softmax.Weight(c.value, pivot); });
  return {maximum, f(kFma, state[1], softmax.Weight(state[0], pivot), sum)};
}

State MergeExpSums(const Arithmetic& f, const State& a, const State& b) {
  const OnlineSoftmax softmax(f.b, f.dtype, OnlineSoftmax::kApproximate);
  const Id maximum = f(kMax, a[0], b[0]);
  const Id pivot = softmax.Pivot(maximum);
  const Id first = f(kMul, a[1], softmax.Weight(a[0], pivot));
  return {maximum, f(kAdd, first, f(kMul, b[1], softmax.Weight(b[0], pivot)))};
}

}  // namespace

Scalar ScanIdentity(Combiner combiner, DType dtype) {
  if (combiner == Combiner::kMax) return Scalar::Lowest(dtype);
  if (combiner == Combiner::kMin) return Scalar::Highest(dtype);
  return Scalar::FromDouble(dtype, combiner == Combiner::kSum ? -0.0 : 1);
}

DType CarryType(Combiner combiner, DType dtype) {
  return combiner == Combiner::kSum && IsFloat(dtype) ? kF64 : ComputeType(dtype);
}

Accumulator::Accumulator(kir::Builder& builder, Combiner combiner, DType dtype, int64_t least)
    : builder_(&builder),
      combiner_(combiner),
      dtype_(ComputeType(dtype)),
      least_(std::bit_ceil<size_t>(least)) {
  state = Identity();
}

State Accumulator::Identity() const {
  kir::Builder& b = *builder_;
  const Id zero = b.Constant(dtype_, 0);
  const Id lowest = b.Constant(Scalar::Lowest(dtype_));
  const Id highest = b.Constant(Scalar::Highest(dtype_));
  switch (combiner_) {
    case Combiner::kSum:
      return {zero};
    case Combiner::kProduct:
      return {b.Constant(dtype_, 1)};
    case Combiner::kMax:
      return {lowest};
    case Combiner::kMin:
      return State(least_, highest);
    case Combiner::kArgMax:
      return {lowest, b.Constant(Scalar::Highest(kI64))};
    case Combiner::kArgMin:
      return {highest, b.Constant(Scalar::Highest(kI64))};
    case Combiner::kMoments:
      return {zero, zero, zero};
    case Combiner::kMaxAndExpSum:
      return {lowest, zero};
  }
  return {};
}

void Accumulator::Add(Contributions batch) {
  if (batch.empty()) return;
  const Arithmetic f(*builder_, dtype_);
  const State identity = Identity();
  if (least_ > 1) {
    for (size_t first = 0; first < batch.size(); first += least_) {
      State values = identity;
      for (size_t i = first; i < std::min(first + least_, batch.size()); ++i)
        values[i - first] = f.b.Select(batch[i].mask, batch[i].value, identity[0]);
      Merge(Sorted(f, std::move(values)));
    }
  } else if (combiner_ == Combiner::kMaxAndExpSum) {
    state = AddToExpSum(f, state, batch);
  } else if (combiner_ == Combiner::kMoments) {
    const State moments = MomentsOf(f, batch);
    state = state == identity ? moments : PoolMoments(f, {state, moments});
  } else if (identity.size() == 1) {
    Merge({f.Tree(StepOf(combiner_), identity[0], batch)});
  } else if (IsRun(batch)) {
    State run = PositionInRun(f, combiner_ == Combiner::kArgMax, batch);
    for (size_t i = 0; i < run.size(); ++i) run[i] = f.b.Select(batch[0].mask, run[i], identity[i]);
    Merge(run);
  } else {
    for (const auto& [value, mask, position] : batch) {
      Merge({f.b.Select(mask, value, identity[0]),
             f.b.Select(mask, f.b.IndexValue(position), identity[1])});
    }
  }
}

void Accumulator::Merge(const State& other) {
  const Arithmetic f(*builder_, dtype_);
  // A sum keeps its first addition, which turns -0.0 into the 0.0 that an empty start gives.
  if (combiner_ != Combiner::kSum && state == Identity()) {
    state = other;
  } else if (least_ > 1) {
    // A loop may hold pointers into the state.
    std::ranges::copy(MergeLeast(f, state, other), state.begin());
  } else if (combiner_ == Combiner::kMaxAndExpSum) {
    state = MergeExpSums(f, state, other);
  } else if (combiner_ == Combiner::kMoments) {
    state = MergeMoments(f, state, other);
  } else if (state.size() == 1) {
    state = {f(StepOf(combiner_), state[0], other[0])};
  } else {
    state = MergePositions(f, combiner_ == Combiner::kArgMax, state, other);
  }
}

void Accumulator::MergeShuffled(int64_t distance) {
  State other = state;
  for (Id& part : other) part = builder_->Shuffle(part, distance);
  Merge(other);
}

void Accumulator::Assign(absl::Span<const State> parts) {
  if (combiner_ == Combiner::kMoments && parts.size() > 1) {
    state = PoolMoments(Arithmetic(*builder_, dtype_), parts);
    return;
  }
  state = parts[0];
  for (const State& part : parts.subspan(1)) Merge(part);
}

State Accumulator::Results() const {
  return FieldCount(combiner_) == 1 ? State{Result(0)} : State{Result(0), Result(1)};
}

Id Accumulator::Result(int field) const {
  if (combiner_ == Combiner::kArgMax || combiner_ == Combiner::kArgMin) return state[1];
  if (combiner_ != Combiner::kMaxAndExpSum || field == 0) return state[field];
  // A row of only -inf has no softmax, however its sum was accumulated.
  const Arithmetic f(*builder_, dtype_);
  return f.b.Select(f.IsFinite(state[0]), state[1], f.Number(NAN));
}

Id MultiplyAdd(kir::Builder& builder, const DotShape& shape, Id left, Id right, Id sum) {
  const auto f = [&](ScalarOp op, auto... operands) { return builder.Apply(op, {operands...}); };
  if (shape.packing == op::Dot::kBytes) return f(kDotBytes, left, right, sum);
  if (shape.packing == op::Dot::kSignedBytes) {
    // A signed byte is 128 less than it is with its top bit turned, as an unsigned one.
    const Id tops = builder.Constant(Scalar::FromBits(kI32, 0x80808080));
    return f(kSub, f(kDotBytes, f(kXor, left, tops), right, sum),
             f(kDotBytes, tops, right, builder.Constant(kI32, 0)));
  }
  return IsFloat(builder.TypeOf(sum)) ? f(kFma, left, right, sum)
                                      : f(kAdd, sum, f(kMul, left, right));
}

}  // namespace cinn_like
