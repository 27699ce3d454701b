#include <algorithm>
#include <cmath>

#include "hlir/index_ops.h"
#include "tests/cinn_like/random/steps.h"

namespace cinn_like::random {
namespace {

using enum ScalarOp;

// Any function that rounds does so on these operands, or has no value there.
bool KeepsFloatsWhole(ScalarOp op) {
  const auto reference = Info(op).real;
  const double sample = reference == nullptr ? 0 : reference(3, -2, 5);
  return sample == std::trunc(sample);
}

Bounded Apply(Sketch& s, ScalarOp op, std::vector<Bounded> operands) {
  const DType type = operands[0].dtype();
  if (IsFloat(type) && !KeepsFloatsWhole(op)) return Snapped(op, operands);
  const bool multiplies = op == kMul || op == kFma;
  std::vector<Value> values;
  double bound = 0;
  for (Bounded& operand : operands) {
    operand = AtMost(multiplies ? 200 : Limit(type) / 2, operand);
    bound = multiplies && values.size() == 1 ? bound * operand.bound : bound + operand.bound;
    values.push_back(operand.value);
  }
  if (op == kSelect) values.insert(values.begin(), s.Partner(values[0], kBool).value);
  return Settle(Map(op, values), std::max(bound, 1.0));
}

// Factors that neither vanish nor, for floats, grow.
Bounded Factors(Bounded x) {
  const Value one = ScalarLike(x.value, 1);
  return {IsFloat(x.dtype()) ? Select(Less(x.value, one), -one, one) : Map(kOr, {x.value, one}), 1};
}

// Folds `length` elements with `fold`, having made sure that the result is exact.
Bounded Exactly(Combiner combiner, Bounded x, int64_t length, auto fold) {
  if (combiner != Combiner::kSum && combiner != Combiner::kProduct) return {fold(x.value), x.bound};
  if (x.dtype() == kBool) x = Convert(x, kI32);
  if (combiner == Combiner::kProduct) return {fold(Factors(x).value), 1};
  const auto terms = static_cast<double>(length);
  if (terms * kSmall > Limit(x.dtype())) x = Convert(x, kF32);
  x = AtMost(Limit(x.dtype()) / terms, x);
  return Settle(fold(x.value), x.bound * terms);
}

}  // namespace

Bounded AnyMap(Sketch& s, Bounded x) {
  std::vector<ScalarOp> ops;
  for (const ScalarOpInfo& info : ScalarOps()) {
    if (info.Spelling(x.dtype()) != nullptr && info.rule != TypeRule::kCast) ops.push_back(info.op);
  }
  const ScalarOp op = s.OneOf(ops);
  std::vector<Bounded> operands = {x};
  while (operands.size() < (op == kSelect ? 2 : Info(op).arity))
    operands.push_back(s.Partner(x.value, x.dtype()));
  s.Shuffle(operands);
  return Apply(s, op, operands);
}

Bounded Combine(Sketch& s, Bounded x, Bounded y) {
  const ScalarOp op =
      x.dtype() == kBool
          ? s.OneOf<ScalarOp>({kXor, kXor, kAnd, kOr, kMax, kEqual, kSelect})
          : s.OneOf<ScalarOp>({kAdd, kAdd, kAdd, kSub, kSub, kMul, kMul, kMax, kMin, kSelect});
  return Apply(s, op, {x, y});
}

Bounded Fold(Sketch& s, Bounded x, KeepDims keep) {
  return FoldAxes(s, x, s.SomeAxes(x.value.rank()), keep);
}

Bounded FoldAxes(Sketch& s, Bounded x, const Extents& axes, KeepDims keep) {
  using enum Combiner;
  int64_t length = 1;
  for (int64_t axis : axes) length *= s.Most(x.value.shape()[axis]);
  auto combiner =
      s.OneOf<Combiner>({kSum, kSum, kSum, kSum, kProduct, kMax, kMin, kArgMax, kArgMin});
  if (length == 0) combiner = kSum;
  return Exactly(combiner, x, length, [&](Value v) { return Reduce(combiner, v, axes, keep); });
}

Bounded RunningFold(Sketch& s, Bounded x) {
  using enum Combiner;
  if (x.value.rank() == 0) return x;
  const int64_t axis = s.SomeAxes(x.value.rank()).back();
  const auto combiner = s.OneOf<Combiner>({kSum, kSum, kProduct, kMax, kMin});
  return Exactly(combiner, x, s.Most(x.value.shape()[axis]),
                 [&](Value v) { return Scan(combiner, v, axis); });
}

// Each op here is correctly rounded, so the graph as written has one result.
Bounded OnTheBrink(Sketch& s, Bounded x) {
  if (!IsFloat(x.dtype())) x = Convert(x, s.OneOf<DType>({kF16, kBF16, kF32, kF32}));
  // A last axis of constants is what passes fold into weights.
  Shape shape = x.value.shape();
  const int64_t varying = s.OneIn(2) ? std::ssize(shape) - 1 : s.Between(-1, std::ssize(shape));
  for (int axis = 0; axis < shape.size(); ++axis) shape[axis] = axis == varying ? shape[axis] : 1;
  const Value whole = Abs(s.Weights(x.dtype(), shape).value) + 35;
  const Value tenths = whole / 10;
  const Value v = x.value;
  // No pass can tell that this is `v` again.
  const Value twin = Max(v, Min(v, whole));
  Value y = v;
  switch (s.Between(0, 4)) {
    case 0:
      y = Map(kFloor, {v * tenths / tenths}) - v;
      break;
    case 1:
      y = Map(kCeil, {(v / whole - 0.5) * whole + whole / 2}) - v;
      break;
    case 2:
      y = Cast(Map(kIsNan, {Sqrt(v * tenths - twin * tenths)}), x.dtype());
      break;
    case 3:
      y = Cast(Map(kIsNan, {Map(kAcos, {Max(twin, whole) / whole})}), x.dtype());
      break;
    default:
      y = Map(kFloor, {Min(v, ScalarLike(v, 1)) * whole * Reciprocal(Sqrt(whole * whole))});
  }
  return {Clamp(y, ScalarLike(y, -kSmall), ScalarLike(y, kSmall))};
}

// The epsilons and the offsets keep results that nearly cancel from magnifying rounding errors.
Value Rounded(Sketch& s, Bounded x) {
  x = Convert(x, s.OneOf<DType>({kF16, kF16, kBF16, kF32, kF32, kF32, kF64}));
  const Value small = AtMost(kSmall, x).value;
  const Extents axes = s.SomeAxes(small.rank());
  switch (s.Between(axes.empty() ? 7 : 0, s.Count(small.shape()) > 16000 ? 6 : 10)) {
    case 0:
    case 1:
      return Softmax(small, axes[0]);
    case 2:
      return LogSoftmax(small, axes[0]) - 1;
    case 3:
    case 4:
      return LayerNorm(small, axes, 1) + 1;
    case 5:
      return RmsNorm(small, axes, 1);
    case 6:
      return ReduceMean(Abs(small), axes);
    case 7:
      return Gelu(small) + 1;
    case 8:
      return GeluTanh(small) + 1;
    case 9:
      return small * Sigmoid(small);
    default:
      return Tanh(small) / Sqrt(Exp(small) + 1);
  }
}

}  // namespace cinn_like::random
