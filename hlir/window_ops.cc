#include "hlir/window_ops.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "hlir/fitting_ops.h"
#include "hlir/ops.h"

namespace cinn_like {
namespace {

using Axes = std::vector<int64_t>;

Axes Consecutive(size_t first, size_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value MoveAxis(Value x, int from, int to) {
  if (!x.builder().status().ok()) return x;
  Axes order = Consecutive(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return Transpose(x, order);
}

Value ChannelsLast(Value x) { return MoveAxis(x, 1, x.rank() - 1); }
Value ChannelsFirst(Value x) { return MoveAxis(x, x.rank() - 1, 1); }

Value As(Value x, DType type) { return x.dtype() == type ? x : Cast(x, type); }
Value AsComputeType(Value x) { return As(x, ComputeType(x.dtype())); }

Expr CountWindows(Expr extent, const WindowAxis& axis) {
  const Expr room = extent + axis.before + axis.after - axis.span();
  if (!axis.round_up) return room / axis.stride + 1;
  return Min(CeilDiv(room, axis.stride) + 1, CeilDiv(extent + axis.before, axis.stride));
}

// A padded tensor, and the view of it as [batch, windows..., window sizes..., channels].
struct Windows {
  Value padded;
  op::View view;

  Value Build() const { return padded.builder().Add(view, {padded}); }
};

Windows Slide(Value x, const Window& window, Value fill) {
  const Shape shape = x.shape();
  const int last = x.rank() - 1;
  Windows windows{ChannelsLast(x), {.axes = {{shape[0], 0, 1}}, .starts = Shape(shape.size())}};
  for (int i = 1; i < last; ++i) {
    const WindowAxis& axis = window[i - 1];
    const Expr extent = shape[i + 1];
    const Expr count = CountWindows(extent, axis);
    const Expr overhang = (count - 1) * axis.stride + axis.span() - axis.before - extent;
    const Expr after = axis.round_up ? Max(overhang, axis.after) : axis.after;
    if (ProvablyLess(count, 0) || (count == 0 && extent != 0)) {
      x.builder().Fail(BadInput("a window that spans ", axis.span().ToString(),
                                " does not fit axis ", i + 1, " of ", x.type().ToString()));
    }
    windows.padded = Pad(windows.padded, i, axis.before, after, fill);
    windows.view.axes.push_back({count, i, axis.stride});
  }
  for (int i = 1; i < last; ++i) {
    windows.view.axes.push_back({window[i - 1].size, i, window[i - 1].dilation});
  }
  windows.view.axes.push_back({shape[1], last, 1});
  return windows;
}

// The axes of a Windows' view that lie within one window.
Axes AxesWithin(const Window& window) { return Consecutive(1 + window.size(), window.size()); }

// [batch, windows..., channels]
Shape ResultShape(const Windows& windows, Expr channels) {
  Shape shape;
  for (int i = 0; i + 1 < windows.padded.rank(); ++i) shape.push_back(windows.view.axes[i].extent);
  shape.push_back(channels);
  return shape;
}

// Each output reads one channel, which leaves nothing for a dot to reuse.
Value Depthwise(Windows windows, Value weights, const Window& window) {
  const Expr outputs = weights.shape()[0];
  const Expr channels = windows.view.axes.back().extent;
  const Shape result = ResultShape(windows, outputs);
  Shape taps;
  for (const WindowAxis& axis : window) taps.push_back(axis.size);
  taps.push_back(channels);
  if (outputs != channels) {
    taps.push_back(outputs / channels);
    windows.view.axes.push_back({taps.back()});
  }
  const Value factors = Reshape(MoveAxis(weights, 0, weights.rank() - 1), taps);
  return Reshape(
      ReduceSum(AsComputeType(windows.Build()) * AsComputeType(factors), AxesWithin(window)),
      result);
}

// Gives [batch * windows, outputs].
Value Dense(Windows windows, Value weights, int64_t groups, op::Dot dot) {
  Builder& b = weights.builder();
  const Shape kernel = weights.shape();
  const Expr rows = Product(ResultShape(windows, 1));
  const Expr depth = Product(absl::MakeConstSpan(kernel).subspan(1));
  if (groups == 1) {
    const Value columns = Transpose(Reshape(ChannelsLast(weights), {kernel[0], depth}), {1, 0});
    return b.Add(dot, {Reshape(windows.Build(), {rows, depth}), columns});
  }
  std::vector<op::View::Axis>& axes = windows.view.axes;
  axes.back().extent = kernel[1];
  const op::View::Axis group{groups, axes.back().source, std::max<int64_t>(kernel[1].value(), 1)};
  axes.insert(axes.begin(), group);
  const Value columns =
      Transpose(Reshape(ChannelsLast(weights), {groups, kernel[0] / groups, depth}), {0, 2, 1});
  const Value y = b.Add(dot, {Reshape(windows.Build(), {groups, rows, depth}), columns});
  return Reshape(Transpose(y, {1, 0, 2}), {rows, kernel[0]});
}

// Gives x the channels that the weights take.
bool FitToWeights(Value& x, Value weights, const Window& window, int64_t groups, bool transposed) {
  if (!CheckWindow(x, window)) return false;
  const Shape kernel = weights.shape();
  if (kernel.size() > 1) x = Fitted(x, 1, transposed ? kernel[0] : kernel[1] * groups);
  bool fits = weights.dtype() == x.dtype() && weights.rank() == x.rank() && groups >= 1 &&
              StaticShape(kernel) && ProvablyDivisible(kernel[0], groups) &&
              x.shape()[1] == (transposed ? kernel[0] : kernel[1] * groups);
  for (size_t i = 0; fits && i < window.size(); ++i) fits = kernel[i + 2] == window[i].size;
  if (fits) return true;
  x.builder().Fail(BadInput("cannot convolve ", x.type().ToString(), " with ",
                            weights.type().ToString(), " in ", groups,
                            groups == 1 ? " group" : " groups"));
  return false;
}

// Puts `gap` zeros between neighbours on `axis`, and as many after the last.
Value Spread(Value x, int axis, int64_t gap) {
  if (gap == 0 || !x.builder().status().ok()) return x;
  Shape split = x.shape();
  Shape joined = split;
  split.insert(split.begin() + axis + 1, 1);
  joined[axis] = joined[axis] * (gap + 1);
  return Reshape(Pad(Reshape(x, split), axis + 1, 0, gap, ScalarLike(x, 0)), joined);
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

Value Convolution(Value x, Value weights, std::optional<Value> bias, const Window& window,
                  int64_t groups, bool tf32) {
  if (!FitToWeights(x, weights, window, groups, /*transposed=*/false)) return x;
  Builder& b = x.builder();
  const Expr outputs = weights.shape()[0];
  if (bias) bias = Fitted(*bias, Shape{outputs});
  if (bias && bias->type() != Type{x.dtype(), {outputs}}) {
    return b.Fail(BadInput("the bias is ", bias->type().ToString(), ", but the weights are ",
                           weights.type().ToString()));
  }
  const Windows windows = Slide(x, window, ScalarLike(x, 0));
  if (!b.status().ok()) return x;
  const op::Dot dot{.tf32 = tf32 && x.dtype() == kF32,
                    .sum = bias ? op::Dot::kUnrounded : op::Dot::kRounded};
  Value y = groups > 1 && weights.shape()[1] == 1 ? Depthwise(windows, weights, window)
                                                  : Dense(windows, weights, groups, dot);
  if (bias) y = y + As(*bias, y.dtype());
  return ChannelsFirst(Reshape(As(y, x.dtype()), ResultShape(windows, outputs)));
}

Value TransposedConvolution(Value x, Value weights, std::optional<Value> bias, const Window& window,
                            int64_t groups, bool tf32) {
  if (!FitToWeights(x, weights, window, groups, /*transposed=*/true)) return x;
  Shape kernel = weights.shape();
  Shape grouped = kernel;
  grouped[0] = kernel[0] / groups;
  grouped.insert(grouped.begin(), groups);
  kernel[0] = kernel[1] * groups;
  kernel[1] = grouped[1];
  weights = Reshape(MoveAxis(Reshape(weights, grouped), 2, 1), kernel);
  Value spread = ChannelsLast(x);
  Window dense;
  for (const WindowAxis& axis : window) {
    const int i = static_cast<int>(dense.size());
    weights = Slice(weights, i + 2, axis.size - 1, axis.size, -1);
    spread = Spread(spread, i + 1, axis.stride - 1);
    dense.push_back({.size = axis.size,
                     .dilation = axis.dilation,
                     .before = axis.span() - 1 - axis.before,
                     .after = axis.span() - axis.stride - axis.after});
  }
  return Convolution(ChannelsFirst(spread), weights, bias, dense, groups, tf32);
}

Value MaxPool(Value x, const Window& window) {
  if (!CheckWindow(x, window)) return x;
  return ChannelsFirst(ReduceMax(Slide(x, window, LowestLike(x)).Build(), AxesWithin(window)));
}

// An argmax would not do: it may pick padding where the elements are the lowest of their type.
Value MaxPoolPositions(Value x, const Window& window) {
  if (!CheckWindow(x, window)) return x;
  Builder& b = x.builder();
  Shape image = x.shape();
  image[0] = image[1] = 1;
  const Value nowhere = b.Extent(Product(image));
  const Value positions = Slide(Reshape(b.Iota(Product(image)), image), window, nowhere).Build();
  const Value values = Slide(x, window, LowestLike(x)).Build();
  Value wins = Map(ScalarOp::kEqual, {values, ReduceMax(values, AxesWithin(window), kKeepDims)});
  if (IsFloat(x.dtype())) wins = Map(ScalarOp::kOr, {wins, Map(ScalarOp::kIsNan, {values})});
  return ChannelsFirst(
      Reduce(Combiner::kMin, Select(wins, positions, nowhere), AxesWithin(window)));
}

Value SumPool(Value x, const Window& window) {
  if (!CheckWindow(x, window)) return x;
  return ChannelsFirst(ReduceSum(Slide(x, window, ScalarLike(x, 0)).Build(), AxesWithin(window)));
}

Value AveragePool(Value x, const Window& window, bool count_padding) {
  if (!CheckWindow(x, window)) return x;
  Builder& b = x.builder();
  if (!IsFloat(x.dtype())) return b.Fail(BadInput("cannot average ", x.type().ToString()));
  const Value sum =
      ReduceSum(AsComputeType(Slide(x, window, ScalarLike(x, 0)).Build()), AxesWithin(window));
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
  return ChannelsFirst(As(sum / Cast(divisor, sum.dtype()), x.dtype()));
}

}  // namespace cinn_like
