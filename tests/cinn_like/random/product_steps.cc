#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "hlir/window_ops.h"
#include "tests/cinn_like/random/steps.h"

namespace cinn_like::random {
namespace {

constexpr int64_t kMostMultiplications = 3000000;
// TF32 holds whole numbers up to this.
constexpr double kExactInTf32 = 2048;

// Makes a sum of `terms` products of `x` and small numbers exact.
Bounded ReadyToMultiply(Bounded x, int64_t terms) {
  const auto growth = static_cast<double>(terms * kSmall);
  if (x.dtype() == kBool || growth * kSmall > Limit(x.dtype())) x = Convert(x, kF32);
  return AtMost(std::min(Limit(x.dtype()) / growth, kExactInTf32), x);
}

// A matrix or a batch of them, stored either way.
Value Matrix(Sketch& s, DType type, Shape shape) {
  if (s.OneIn(2)) return s.Weights(type, shape).value;
  std::swap(shape.end()[-1], shape.end()[-2]);
  return SwapLastAxes(s.Weights(type, shape).value);
}

// Nothing if `x` is no batch of images.
std::optional<Window> AnyWindow(Sketch& s, Value x) {
  if (x.rank() < 3 || x.rank() > 5 || s.Count(x.shape()) == 0) return std::nullopt;
  const bool usual = s.OneIn(s.Most(x.shape()[1]) >= 48 ? 2 : 4);
  Window window;
  for (int axis = 2; axis < x.rank(); ++axis) {
    WindowAxis& along = window.emplace_back(WindowAxis{.size = 3, .before = 1, .after = 1});
    if (usual) continue;
    along.size = s.OneOf<int64_t>({1, 2, 3, 3, 4, 5});
    along.stride = s.OneOf<int64_t>({1, 1, 2, 2, 3});
    along.dilation = s.OneOf<int64_t>({1, 1, 1, 2});
    along.before = s.Between(0, along.size / 2);
    along.after = s.OneIn(3) ? s.Between(0, along.size / 2) : along.before;
    if (s.Most(x.shape()[axis] + along.before + along.after - along.span()) < 0) along = {};
  }
  return window;
}

int64_t Area(const Window& window) {
  int64_t area = 1;
  for (const WindowAxis& along : window) area *= along.size;
  return area;
}

Value Masked(Sketch& s, Value scores, double fill = -std::numeric_limits<double>::infinity()) {
  const Value hidden = ScalarLike(scores, fill);
  const Expr queries = scores.shape().end()[-2], keys = scores.shape().back();
  const auto query = [&](Expr shift) {
    return Reshape(s.builder.Iota(queries, shift), {queries, 1});
  };
  const int64_t kind = s.Between(0, s.Most(queries) < 8 ? 9 : 5);
  if (kind == 0) return scores;
  if (kind == 1) return Select(s.Feed(kBool, {queries, keys}, 0, 1), scores, hidden);
  if (kind == 2) return scores + s.Feed(scores.dtype(), {keys}, -2, 2);
  const Value key = s.builder.Iota(keys);
  if (kind > 5) {
    // A length that is given as data, for each matrix or for all, and perhaps holes before it.
    Shape each(scores.rank(), 1);
    if (s.OneIn(2)) each[0] = scores.shape()[0];
    Value is_past = Less(s.Feed(kI64, each, 0, Max(keys, 1)), key);
    if (kind > 7)
      is_past = Map(ScalarOp::kOr,
                    {is_past, Less(s.Feed(kI64, {keys}, 0, 7), Min(key, ScalarLike(key, 1)))});
    return s.OneIn(2) ? Select(is_past, hidden, scores)
                      : scores + Select(is_past, hidden, ScalarLike(scores, 0));
  }
  Value hides = Less(query(s.OneOf<Expr>({0, 0, keys - queries, 5, -3})), key);
  if (kind == 3) hides = Map(ScalarOp::kOr, {hides, Less(key, query(-s.Between(3, 70)))});
  return s.OneIn(2) ? Select(hides, hidden, scores)
                    : scores + Select(hides, hidden, ScalarLike(scores, 0));
}

}  // namespace

int64_t AnySide(Sketch& s, int64_t most) {
  int64_t side = int64_t{8} << s.Between(0, 5);
  side = side * s.OneOf<int>({2, 2, 2, 3}) / 2;
  while (side > most) side /= 2;
  if (s.aligned) return (side + s.OneOf<int>({7, 7, 15})) / 8 * 8;
  side += s.OneOf<int>({0, 0, 0, 0, 0, 8, 8, -1, 1, 4});
  return s.OneIn(12) ? s.Between(1, 3) : std::max<int64_t>(side, 1);
}

Bounded Multiply(Sketch& s, Bounded x) {
  const Shape shape = x.value.shape();
  if (shape.empty() || s.Count(shape) == 0) return x;
  const bool on_the_right = shape.size() > 1 && s.OneIn(4);
  const Expr depth = shape.end()[on_the_right ? -2 : -1];
  const int64_t lines = s.Count(shape) / s.Most(depth);
  const int64_t most = std::min(kMostMultiplications / s.Count(shape), kMostElements / lines);
  if (most < 8) return x;
  // As with the zero points of a quantized product, neither operand is 0 where its loads are.
  const bool shifted = x.dtype() != kBool && !s.aligned && s.OneIn(4);
  if (shifted) x = {AtMost(kSmall, x).value + 1, kSmall + 1};
  x = ReadyToMultiply(x, s.Most(depth));

  Shape other = shape.size() > 2 && s.OneIn(2) ? shape : Shape(2);
  other.end()[on_the_right ? -1 : -2] = depth;
  const int64_t width = AnySide(s, most);
  other.end()[on_the_right ? -2 : -1] = s.OneIn(4) ? s.ShapeUpTo({width})[0] : width;
  const bool tf32 = x.dtype() == kF32 && other.size() == shape.size() && s.OneIn(3);
  const auto times = [&](Bounded given, const Shape& sides, Expr terms) {
    std::vector<Value> operands = {given.value, Matrix(s, x.dtype(), sides)};
    if (shifted) operands[1] = Min(operands[1] + 2, ScalarLike(x.value, kSmall));
    if (on_the_right) std::swap(operands[0], operands[1]);
    return Settle(
        tf32 ? s.builder.Add(op::Dot{.tf32 = true}, operands) : MatMul(operands[0], operands[1]),
        given.bound * static_cast<double>(s.Most(terms) * kSmall));
  };
  const auto product = [&] { return times(x, other, depth); };
  const Bounded first = product();
  if (s.OneIn(3)) {
    const Bounded rows = FoldAxes(s, first, {first.value.rank() - 1}, kKeepDims);
    if (s.OneIn(3) && rows.dtype() == first.dtype()) return Combine(s, first, rows);
    if (s.OneIn(3) && rows.value.rank() > 1)
      return FoldAxes(s, rows, {rows.value.rank() - 2}, kKeepDims);
    s.pool.push_back(rows);
    if (s.OneIn(2)) return rows;
  }
  // As with a low-rank update, one with shorter sums is added.
  if (s.OneIn(4) && IsFloat(x.dtype())) {
    const int64_t rank = s.OneOf<int64_t>({3, 8, 16});
    Shape narrow = shape;
    Shape sides = other;
    narrow.end()[on_the_right ? -2 : -1] = sides.end()[on_the_right ? -1 : -2] = rank;
    const Bounded update = times({s.Feed(x.dtype(), narrow, -1, 1), 1}, sides, rank);
    return Settle(first.value + update.value, first.bound + update.bound);
  }
  if (s.OneIn(3)) return Combine(s, first, s.Weights(x.dtype(), {first.value.shape().back()}));
  if (!s.OneIn(3)) return first;
  // Siblings, as in a gated unit or the projections of an attention.
  const Bounded second = product();
  if (s.OneIn(2)) return Combine(s, first, second);
  s.pool.push_back(first);
  return second;
}

Bounded MultiplyInChain(Sketch& s, Bounded x) {
  const Shape shape = x.value.shape();
  if (shape.size() < 2 || s.Count(shape) == 0) return x;
  const int64_t depth = s.Most(shape.back());
  const int64_t most = std::min(kMostMultiplications / 4, kMostElements * depth) / s.Count(shape);
  if (most < 8 || depth > 256) return x;
  // With operands of -1, 0 and 1, and weights cut to the same, all sums are exact in 16 bits.
  const DType dtype = IsFloat(x.dtype()) ? x.dtype() : kF32;
  const auto unit = [&](Value v) { return Max(Min(v, ScalarLike(v, 1)), ScalarLike(v, -1)); };
  const Value rows = AtMost(1, Convert(x, dtype)).value;
  Shape keys = shape;
  keys.end()[-2] = s.ShapeUpTo({AnySide(s, most)})[0];
  const auto scores = [&](Value left) {
    return MatMul(left, SwapLastAxes(s.Feed(dtype, keys, -1, 1)));
  };
  const Value first = Masked(s, unit(scores(rows)), 0);
  const Value second = s.OneIn(2) ? first * unit(scores(s.Feed(dtype, shape, -1, 1))) : -first;
  // As in an attention's backward pass, some products read the scores transposed.
  std::vector<Bounded> products;
  for (int64_t count = s.Between(1, 3); count > 0; --count) {
    const bool transposed = s.OneIn(2);
    const Value left = Cast(unit(s.OneIn(2) ? first : second), dtype);
    const int64_t terms = s.Most((transposed ? shape : keys).end()[-2]);
    if (static_cast<double>(terms) > Limit(dtype)) continue;
    products.push_back(Settle(MatMul(transposed ? SwapLastAxes(left) : left,
                                     s.Feed(dtype, transposed ? shape : keys, -1, 1)),
                              static_cast<double>(terms)));
  }
  for (size_t i = 1; i < products.size(); ++i)
    s.builder.Output(absl::StrCat("chain ", products[i].value.id()), products[i].value);
  return products.empty() ? x : products[0];
}

Bounded MultiplyPastTheRange(Sketch& s, Bounded x) {
  const Shape shape = x.value.shape();
  if (shape.size() < 2 || s.Count(shape) == 0) return x;
  const int64_t most =
      std::min(kMostMultiplications, kMostElements * s.Most(shape.back())) / s.Count(shape);
  if (most < 8) return x;
  // All sums are multiples of the square of this, and so are exact.
  constexpr double kUnit = 64;
  const Expr width = AnySide(s, most);
  const Value left = AtMost(kSmall, Convert(x, kF16)).value * kUnit;
  const Value right = Matrix(s, kF16, {shape.back(), width}) * kUnit;
  const Value sum = MatMul(left, right, {.sum = op::Dot::kUnrounded});
  Value y = sum;
  switch (s.Between(0, 2)) {
    case 0:
      y = sum + s.Weights(kF16, {width}).value * (2 * kUnit * kUnit);
      break;
    case 1:
      y = sum * 0.125;
      break;
    default:
      y = Cast(sum, kF32) * 0.125;
  }
  // What is still out of range becomes infinite here, under any plan.
  return {Cast(y, kF16) * (8 / (kUnit * kUnit)), 128};
}

Bounded Convolve(Sketch& s, Bounded x) {
  const std::optional<Window> window = AnyWindow(s, x.value);
  if (!window || !x.value.shape()[1].is_constant()) return x;
  const int64_t channels = x.value.shape()[1].value();
  const int64_t count = s.Count(x.value.shape());
  const int64_t groups = s.OneIn(4) ? s.OneOf<int64_t>({channels, std::gcd(channels, 2)}) : 1;
  const bool transposed = s.OneIn(6);
  int64_t spread = 1;
  for (const WindowAxis& along : *window) spread *= transposed ? along.stride : 1;
  const int64_t most = std::min(kMostMultiplications / Area(*window), kMostElements * channels) /
                       (count * spread * groups);
  if (most < 1) return x;
  // A rewrite that saves multiplications would start at about 48 channels on both sides.
  const int64_t wanted = channels >= 48 ? s.OneOf<int64_t>({48, 50, 64}) : AnySide(s, most);
  const int64_t outputs = std::min(wanted, most) * groups;

  const int64_t terms = channels / groups * Area(*window);
  x = ReadyToMultiply(IsFloat(x.dtype()) ? x : Convert(x, kF32), terms);
  Shape shape = transposed ? Shape{channels, outputs / groups} : Shape{outputs, channels / groups};
  for (const WindowAxis& along : *window) shape.emplace_back(along.size);
  const Value weights =
      s.OneIn(2) ? s.Weights(x.dtype(), shape).value : s.Feed(x.dtype(), shape, -kSmall, kSmall);
  Window used = *window;
  for (WindowAxis& along : used) {
    if (transposed) along.after = along.before = along.size > 2 ? along.before / 2 : 0;
  }
  std::optional<Value> bias;
  if (s.OneIn(2)) bias = s.Weights(x.dtype(), {outputs}).value;
  const auto layout = s.OneIn(3) ? ImageLayout::kChannelsFirst : ImageLayout::kChannelsLast;
  const Value result = (transposed ? TransposedConvolution : Convolution)(
      x.value, weights, bias, used, groups, /*tf32=*/false, layout);
  if (!transposed && !s.open() && result.builder().status().ok() && s.OneIn(5)) {
    const int64_t pixels = s.Count(result.shape()) / outputs;
    x = ReadyToMultiply(x, pixels);
    const Value gradient = s.Feed(x.dtype(), result.shape(), -kSmall, kSmall);
    return Settle(WeightsGradient(x.value, gradient, used, groups, /*tf32=*/false, layout),
                  x.bound * static_cast<double>(pixels * kSmall));
  }
  return Settle(result, x.bound * static_cast<double>(terms * kSmall) + kSmall);
}

Bounded Pool(Sketch& s, Bounded x) {
  std::optional<Window> window = AnyWindow(s, x.value);
  if (!window || Area(*window) * s.Count(x.value.shape()) > kMostMultiplications / 4) return x;
  for (WindowAxis& along : *window) along.round_up = s.OneIn(6);
  x = ReadyToMultiply(x, Area(*window));
  if (s.OneIn(4)) return {MaxPoolPositions(x.value, *window)};
  if (s.OneIn(2)) return {MaxPool(x.value, *window), x.bound};
  return Settle(SumPool(x.value, *window), x.bound * static_cast<double>(Area(*window)));
}

Value Attend(Sketch& s, Bounded x) {
  const Value queries = x.value;
  Shape shape = queries.shape();
  const int64_t depth = std::max<int64_t>(s.Most(shape.back()), 1);
  const int64_t most =
      std::min(kMostMultiplications, kMostElements * depth) / std::max<int64_t>(s.Count(shape), 1);
  // Heads may share their keys and values.
  if (shape.size() > 2 && s.OneIn(3)) shape.end()[-3] = 1;
  const bool square = s.OneIn(2) && s.Most(shape.end()[-2]) <= most;
  if (!square) shape.end()[-2] = s.ShapeUpTo({AnySide(s, std::max<int64_t>(most, 1))})[0];
  if (!square && most > 700 && s.OneIn(2)) shape.end()[-2] = s.Between(256, 700);

  const double scale = std::exp2(-std::round(std::log2(3 * std::sqrt(depth))));
  const Value keys = SwapLastAxes(s.Feed(x.dtype(), shape, -2, 2));
  Value scores = s.OneIn(3) ? MatMul(queries * scale, keys) : MatMul(queries, keys) * scale;
  if (x.dtype() == kF16 && s.OneIn(3)) {
    // The product fits float16 only with its queries' scale. The casts keep the rest in place.
    const auto large = [](Value v, double factor) { return Cast(v * factor, kF16); };
    scores = MatMul(large(queries, 64) * (1.0 / 64), large(keys, 16)) * (scale / 16);
  }
  scores = Masked(s, scores);
  const Value weights = Softmax(scores, -1);
  if (s.OneIn(3)) {
    // A sum is at least 1, so it cannot cancel.
    const Value wide = Cast(scores, ComputeType(x.dtype()));
    const Value sum = ReduceSum(Exp(wide - ReduceMax(wide, {-1}, kKeepDims)), {-1});
    s.builder.Output(absl::StrCat(kRoundedOutput, " sum"), Cast(sum, x.dtype()));
  }
  if (s.OneIn(3)) shape.back() = AnySide(s, 128);
  // Positive values cannot cancel.
  return MatMul(weights, s.Feed(x.dtype(), shape, 0, 2 * kSmall));
}

}  // namespace cinn_like::random
