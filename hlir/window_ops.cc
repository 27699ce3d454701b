#include "hlir/window_ops.h"

#include "hlir/ops.h"
#include "hlir/windows.h"

namespace cinn_like {
namespace {

// As [batch, windows..., window sizes..., channels].
Value Slide(Value x, const Window& window, Value fill) {
  const Windows windows(x, window, fill);
  return windows.Build({{windows.batch}, windows.counts, windows.taps, {windows.channels}});
}

// The axes of that which lie within one window.
std::vector<int64_t> AxesWithin(const Window& window) {
  return Consecutive(1 + window.size(), window.size());
}

Value LowestLike(Value x) {
  return x.builder().Constant(Tensor::FromScalar(Scalar::Lowest(x.dtype())));
}

// For each of `count` windows, how many of its elements lie in [low, high) of the padded axis.
Value CountBetween(Builder& b, const WindowAxis& axis, Expr count, Expr low, Expr high) {
  const Value start = b.Iota(count) * b.Extent(axis.stride);
  const auto below = [&](Expr bound) {
    const Value distance = Max(b.Extent(bound) - start, b.Extent(0));
    return Min((distance + b.Extent(axis.dilation - 1)) / b.Extent(axis.dilation),
               b.Extent(axis.size));
  };
  return below(high) - below(low);
}

}  // namespace

bool CheckWindow(Value x, const Window& window) {
  Builder& b = x.builder();
  if (window.empty() || x.rank() != window.size() + 2) {
    b.Fail(
        BadInput(x.type().ToString(), " is not a batch, channels and ",
                 window.empty() ? "spatial axes" : absl::StrCat(window.size(), " spatial axes")));
  }
  for (const WindowAxis& axis : window) {
    for (int64_t number : {axis.size, axis.stride, axis.dilation}) {
      if (number >= 1 && number <= kMaxElements) continue;
      b.Fail(BadInput("a window's size, stride and dilation must be from 1 to 2^40, not ", number));
    }
  }
  return b.status().ok();
}

Value MaxPool(Value x, const Window& window) {
  if (!CheckWindow(x, window)) return x;
  return ChannelsFirst(ReduceMax(Slide(x, window, LowestLike(x)), AxesWithin(window)));
}

// An argmax would not do: it may pick padding where the elements are the lowest of their type.
Value MaxPoolPositions(Value x, const Window& window) {
  if (!CheckWindow(x, window)) return x;
  Builder& b = x.builder();
  Shape image = x.shape();
  image[0] = image[1] = 1;
  const Value nowhere = b.Extent(Product(image));
  const Value positions = Slide(Reshape(b.Iota(Product(image)), image), window, nowhere);
  const Value values = Slide(x, window, LowestLike(x));
  Value wins = Map(ScalarOp::kEqual, {values, ReduceMax(values, AxesWithin(window), kKeepDims)});
  if (IsFloat(x.dtype())) wins = Map(ScalarOp::kOr, {wins, Map(ScalarOp::kIsNan, {values})});
  return ChannelsFirst(
      Reduce(Combiner::kMin, Select(wins, positions, nowhere), AxesWithin(window)));
}

Value SumPool(Value x, const Window& window) {
  if (!CheckWindow(x, window)) return x;
  return ChannelsFirst(ReduceSum(Slide(x, window, ScalarLike(x, 0)), AxesWithin(window)));
}

Value AveragePool(Value x, const Window& window, bool count_padding) {
  if (!CheckWindow(x, window)) return x;
  Builder& b = x.builder();
  if (!IsFloat(x.dtype())) return b.Fail(BadInput("cannot average ", x.type().ToString()));
  const Value sum = ReduceSum(Widened(Slide(x, window, ScalarLike(x, 0))), AxesWithin(window));
  if (!b.status().ok()) return x;
  Value divisor = b.Extent(1);
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    if (!axis.round_up && (count_padding || (axis.before == 0 && axis.after == 0))) {
      divisor = divisor * b.Extent(axis.size);
      continue;
    }
    Shape along(window.size() + 1 - i, 1);
    along[0] = sum.shape()[i + 1];
    const Expr end = axis.before + x.shape()[i + 2];
    const Value count = count_padding ? CountBetween(b, axis, along[0], 0, end + axis.after)
                                      : CountBetween(b, axis, along[0], axis.before, end);
    divisor = divisor * Reshape(count, along);
  }
  return ChannelsFirst(Converted(sum / Cast(divisor, sum.dtype()), x.dtype()));
}

}  // namespace cinn_like
