#include <algorithm>
#include <utility>

#include "hlir/fitting_ops.h"
#include "hlir/ops.h"
#include "hlir/window_ops.h"
#include "hlir/windows.h"

namespace cinn_like {
namespace {

using ViewAxis = op::View::Axis;

// With channels first, smaller images share the columns of one dot.
constexpr int64_t kMostPixelsInAFoldedImage = 512;

// The same extents, as axes that repeat or that walk consecutive axes of an operand.
ViewAxes Repeating(ViewAxes axes) {
  for (ViewAxis& axis : axes) axis = {axis.extent};
  return axes;
}
ViewAxes Walking(ViewAxes axes, int first) {
  for (ViewAxis& axis : axes) axis = {axis.extent, first++, 1};
  return axes;
}

Value Viewed(Value x, std::initializer_list<ViewAxes> lists, Shape starts = {}) {
  starts.resize(x.rank());
  op::View view{.starts = std::move(starts)};
  for (const ViewAxes& list : lists) view.axes.insert(view.axes.end(), list.begin(), list.end());
  return x.builder().Add(view, {x});
}

Value TransposedMatrix(Value x) { return MoveAxis(x, x.rank() - 1, x.rank() - 2); }

// A batch axis only where there are several matrices.
Shape Matrices(Expr count, Expr rows, Expr columns) {
  return count == 1 ? Shape{rows, columns} : Shape{count, rows, columns};
}

// The products of windows with weights, or with the gradient of such a product.
class WindowProducts {
 public:
  WindowProducts(Windows windows, Expr outputs, int64_t groups, bool tf32, ImageLayout layout)
      : w_(std::move(windows)),
        outputs_(outputs),
        groups_(groups),
        each_(outputs / groups),
        within_{w_.channels.extent / groups, w_.channels.source, 1},
        group_{groups, w_.channels.source, std::max<int64_t>(within_.extent.hint(), 1)},
        pixels_(Product(ExtentsOf({w_.counts}))),
        depth_(Product(ExtentsOf({{within_}, w_.taps}))),
        is_last_(layout == ImageLayout::kChannelsLast),
        tf32_(tf32 && w_.padded.dtype() == kF32) {}

  // `weights` are [sets, outputs, channels / groups, taps...], with a set for each way to shift the
  // windows. The result is [sets, batch, outputs, windows...].
  Value Convolve(const ViewAxes& shifts, Value weights, std::optional<Value> bias) const {
    const op::Dot dot{.tf32 = tf32_, .sum = bias ? op::Dot::kUnrounded : op::Dot::kRounded};
    const Expr sets = weights.shape()[0];
    Value y = is_depthwise() ? Depthwise(shifts, weights)
              : is_last_     ? ByPixel(shifts, weights, dot)
                             : ByChannel(shifts, weights, dot);
    if (!y.builder().status().ok()) return y;
    if (bias) y = y + Converted(is_last_ ? *bias : Reshape(*bias, {outputs_, 1}), y.dtype());
    y = Converted(y, weights.dtype());
    const ViewAxes lead = sets == 1 ? ViewAxes{w_.batch} : ViewAxes{{sets}, w_.batch};
    if (!is_last_) return Reshape(y, ExtentsOf({lead, {{outputs_}}, w_.counts}));
    y = Reshape(y, ExtentsOf({lead, w_.counts, {{outputs_}}}));
    return MoveAxis(y, y.rank() - 1, static_cast<int>(lead.size()));
  }

  // `gradient` is [batch, outputs, windows...].
  Value WeightsGradient(Value gradient) const {
    const ViewAxes pixels = Walking(w_.counts, 2);
    const ViewAxis batch{w_.batch.extent, 0, 1};
    const ViewAxes outputs = {{groups_, 1, std::max<int64_t>(each_.value(), 1)}, {each_, 1, 1}};
    const Shape first = ExtentsOf({{{outputs_}, within_}, w_.taps});
    const Shape last = ExtentsOf({{{outputs_}}, w_.taps, {within_}});
    const size_t rank = w_.taps.size();
    if (is_depthwise() && is_last_) {
      const Value terms = Widened(w_.Build({{w_.batch}, w_.counts, w_.taps, {group_, {each_}}})) *
                          Widened(Viewed(gradient, {{batch}, pixels, Repeating(w_.taps), outputs}));
      const Value sums = Reshape(ReduceSum(terms, Consecutive(0, rank + 1)), {depth_, outputs_});
      return Converted(Reshape(TransposedMatrix(sums), first), gradient.dtype());
    }
    if (is_depthwise()) {
      const Value terms = Widened(w_.Build({{group_, {each_}}, w_.taps, {w_.batch}, w_.counts})) *
                          Widened(Viewed(gradient, {outputs, Repeating(w_.taps), {batch}, pixels}));
      return Converted(Reshape(ReduceSum(terms, Consecutive(rank + 2, rank + 1)), first),
                       gradient.dtype());
    }
    const Expr terms = batch.extent * pixels_;
    const op::Dot dot{.tf32 = tf32_};
    Builder& b = gradient.builder();
    const Value rows =
        Reshape(Viewed(gradient, {outputs, {batch}, pixels}), Matrices(groups_, each_, terms));
    if (is_last_) {
      const Value columns = Reshape(w_.Build({{group_, w_.batch}, w_.counts, w_.taps, {within_}}),
                                    Matrices(groups_, terms, depth_));
      return ChannelsFirst(Reshape(b.Add(dot, {rows, columns}), last));
    }
    // Both run along the sum, and the right one has to be transposed, so that is the smaller.
    const Value lines = Reshape(w_.Build({{group_, within_}, w_.taps, {w_.batch}, w_.counts}),
                                Matrices(groups_, depth_, terms));
    return Reshape(each_.value() < depth_.value()
                       ? TransposedMatrix(b.Add(dot, {lines, TransposedMatrix(rows)}))
                       : b.Add(dot, {rows, TransposedMatrix(lines)}),
                   first);
  }

 private:
  // Each output reads one channel, which leaves nothing for a dot to reuse.
  bool is_depthwise() const { return groups_ > 1 && within_.extent == 1; }
  ViewAxes GroupAxes() const { return groups_ == 1 ? ViewAxes() : ViewAxes{group_}; }

  // These three give [..., outputs] with channels last, and otherwise [..., outputs, pixels].
  Value Depthwise(const ViewAxes& shifts, Value weights) const {
    const ViewAxes channels = each_ == 1 ? ViewAxes{group_} : ViewAxes{group_, {each_}};
    weights = Reshape(weights, ExtentsOf({shifts, channels, w_.taps}));
    const ViewAxes sets = Walking(shifts, 0);
    const ViewAxes own = Walking(channels, static_cast<int>(sets.size()));
    const ViewAxes taps = Walking(w_.taps, static_cast<int>(sets.size() + own.size()));
    const ViewAxes batch = Repeating({w_.batch});
    const Expr images = Product(ExtentsOf({shifts, batch}));
    const size_t before = shifts.size() + 1 + taps.size();
    if (is_last_) {
      const Value terms = Widened(w_.Build({shifts, {w_.batch}, w_.counts, w_.taps, channels})) *
                          Widened(Viewed(weights, {sets, batch, Repeating(w_.counts), taps, own}));
      return Reshape(ReduceSum(terms, Consecutive(before, taps.size())),
                     ExtentsOf({{{images}}, w_.counts, {{outputs_}}}));
    }
    const Value terms = Widened(w_.Build({shifts, {w_.batch}, channels, w_.counts, w_.taps})) *
                        Widened(Viewed(weights, {sets, batch, own, Repeating(w_.counts), taps}));
    return Reshape(ReduceSum(terms, Consecutive(before + own.size(), taps.size())),
                   {images, outputs_, pixels_});
  }

  // A row for each pixel.
  Value ByPixel(const ViewAxes& shifts, Value weights, op::Dot dot) const {
    const Expr sets = weights.shape()[0];
    const Expr rows = w_.batch.extent * pixels_;
    const Value left =
        Reshape(w_.Build({shifts, GroupAxes(), {w_.batch}, w_.counts, w_.taps, {within_}}),
                Matrices(sets * groups_, rows, depth_));
    const Value columns =
        Reshape(MoveAxis(weights, 2, weights.rank() - 1), Matrices(sets * groups_, each_, depth_));
    const Value y = weights.builder().Add(dot, {left, TransposedMatrix(columns)});
    if (groups_ == 1) return y;
    return Reshape(MoveAxis(Reshape(y, {sets, groups_, rows, each_}), 1, 2),
                   {sets * rows, outputs_});
  }

  // A row for each output channel, so that the weights and the result need no other order.
  Value ByChannel(const ViewAxes& shifts, Value weights, op::Dot dot) const {
    const Expr sets = weights.shape()[0];
    const Expr batch = w_.batch.extent;
    Builder& b = weights.builder();
    if (pixels_.hint() <= kMostPixelsInAFoldedImage) {
      const Value right =
          Reshape(w_.Build({shifts, {group_, within_}, w_.taps, {w_.batch}, w_.counts}),
                  Matrices(sets * groups_, depth_, batch * pixels_));
      const Value y =
          b.Add(dot, {Reshape(weights, Matrices(sets * groups_, each_, depth_)), right});
      return MoveAxis(Reshape(y, {sets, outputs_, batch, pixels_}), 1, 2);
    }
    const Value right = Reshape(w_.Build({shifts, {w_.batch, group_, within_}, w_.taps, w_.counts}),
                                {sets, batch, groups_, depth_, pixels_});
    const Value left = BroadcastTo(Reshape(weights, {sets, 1, groups_, each_, depth_}),
                                   {sets, batch, groups_, each_, depth_});
    return Reshape(b.Add(dot, {left, right}), {sets, batch, outputs_, pixels_});
  }

  const Windows w_;
  const Expr outputs_;
  const int64_t groups_;
  // The outputs of one group, and its channels.
  const Expr each_;
  const ViewAxis within_;
  const ViewAxis group_;
  const Expr pixels_;
  const Expr depth_;
  const bool is_last_;
  const bool tf32_;
};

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

bool FitBias(std::optional<Value>& bias, Value weights, Expr outputs) {
  if (bias) bias = Fitted(*bias, Shape{outputs});
  if (!bias || bias->type() == Type{weights.dtype(), {outputs}}) return true;
  weights.builder().Fail(BadInput("the bias is ", bias->type().ToString(), ", but the weights are ",
                                  weights.type().ToString()));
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

// Result q * stride + r of a transposed convolution takes only the taps r, r + stride and so on, so
// each phase r is an ordinary convolution. Phases with equally many taps are the channels of one.
class Phases {
 public:
  Phases(Value x, Value weights, std::optional<Value> bias, int64_t groups, bool tf32,
         ImageLayout layout)
      : x_(x),
        weights_(weights),
        bias_(bias),
        groups_(groups),
        each_(weights.shape()[1].value()),
        tf32_(tf32),
        layout_(layout) {}

  Value Build(Window window) {
    for (int i = 0; i < window.size(); ++i) {
      WindowAxis& axis = window[i];
      // Such taps fall into the phases unevenly, and so this multiplies zeros.
      if (axis.stride > 1 && axis.dilation > 1) {
        x_ = Spread(x_, i + 2, axis.stride - 1);
        axis.after = axis.after + (std::exchange(axis.stride, 1) - 1);
      }
      if (!ok()) return x_;
      const Expr length =
          (x_.shape()[i + 2] - 1) * axis.stride + axis.span() - axis.before - axis.after;
      if (ProvablyLess(length, 0) || (length == 0 && x_.shape()[i + 2] != 0))
        return x_.builder().Fail(
            BadInput("its pads leave nothing of axis ", i + 2, " of the result"));
      const Expr crop = axis.before % axis.stride;
      // The later half of the phases then starts one element further on, and nothing is left over.
      const bool is_halved = axis.size % axis.stride == 0 && crop * 2 == axis.stride;
      axes_.push_back({axis, length, is_halved ? 0 : crop, is_halved ? 2 : 1});
    }
    Value y = From(0);
    Shape shape = {x_.shape()[0]};
    for (const PhasedAxis& axis : axes_) shape.push_back(axis.steps() * axis.window.stride);
    shape.insert(is_last() ? shape.end() : shape.begin() + 1, groups_ * each_);
    y = Reshape(y, shape);
    for (int i = 0; i < axes_.size(); ++i)
      y = Slice(y, i + (is_last() ? 1 : 2), axes_[i].crop, axes_[i].length);
    return is_last() ? ChannelsFirst(y) : y;
  }

 private:
  struct PhasedAxis {
    Expr steps() const { return CeilDiv(length + crop, window.stride); }

    WindowAxis window;
    // Of the result, and what is cut off its start.
    Expr length;
    Expr crop;
    int64_t shifts;
    // The phases that are being built: the first one, how many for each shift, and their taps.
    int64_t first = 0, count = 0, taps = 0;
  };

  bool ok() const { return x_.builder().status().ok(); }
  bool is_last() const { return layout_ == ImageLayout::kChannelsLast; }

  // With all the phases of this axis and the later ones. Each spatial axis of the layout is two:
  // its steps and its phases.
  Value From(int i) {
    if (i == axes_.size() || !ok()) return ok() ? Chosen() : x_;
    PhasedAxis& axis = axes_[i];
    const int64_t stride = axis.window.stride;
    const int64_t longer = axis.window.size % stride;
    const int phase_axis = 2 * i + (is_last() ? 2 : 3);
    std::vector<Value> parts;
    for (const auto& [first, end] : {std::pair(int64_t{0}, longer), {longer, stride}}) {
      axis.first = first;
      axis.count = (end - first) / axis.shifts;
      axis.taps = CeilDiv(axis.window.size - first, stride).value();
      if (axis.count == 0 || !ok()) continue;
      parts.push_back(axis.taps > 0 ? From(i + 1) : BiasAlone(parts[0], phase_axis, axis.count));
    }
    return parts.size() == 1 || !ok() ? parts[0] : Concat(parts, phase_axis);
  }

  Value BiasAlone(Value like, int axis, int64_t count) const {
    Shape shape = like.shape();
    shape[axis] = count;
    Shape along(is_last() ? 1 : shape.size() - 1, 1);
    along[0] = groups_ * each_;
    return BroadcastTo(bias_ ? Reshape(*bias_, along) : ScalarLike(like, 0), shape);
  }

  Value Chosen() const {
    Window dense;
    ViewAxes sets, phases, taps;
    Shape starts(weights_.rank());
    for (int i = 0; i < axes_.size(); ++i) {
      const PhasedAxis& axis = axes_[i];
      const int64_t stride = axis.window.stride;
      WindowAxis& own =
          dense.emplace_back(WindowAxis{.size = axis.taps, .dilation = axis.window.dilation});
      own.before = own.span() - 1 - axis.window.before / stride;
      own.after = axis.steps() + axis.shifts - 2 + own.span() - x_.shape()[i + 2] - own.before;
      if (axis.shifts > 1) sets.push_back({axis.shifts, i + 2, -axis.count});
      phases.push_back({axis.count, i + 2, 1});
      // One of the two operands runs backwards. With channels last, a window's rows stay runs.
      taps.push_back({axis.taps, i + 2, is_last() ? -stride : stride});
      starts[i + 2] =
          axis.first + (axis.shifts - 1) * axis.count + (is_last() ? (axis.taps - 1) * stride : 0);
    }
    Windows windows(x_, dense, ScalarLike(x_, 0), layout_);
    if (!ok()) return x_;
    ViewAxes shifts;
    for (size_t i = 0; i < axes_.size(); ++i) {
      windows.counts[i].extent = axes_[i].steps();
      ViewAxis& tap = windows.taps[i];
      if (axes_[i].shifts > 1) shifts.push_back({axes_[i].shifts, tap.source, 1});
      if (is_last()) continue;
      windows.starts[tap.source] = dense[i].span() - 1;
      tap.step = -tap.step;
    }

    const int64_t within = weights_.shape()[0].value() / groups_;
    const Expr outputs = Product(ExtentsOf({phases})) * groups_ * each_;
    const Value weights = Viewed(weights_,
                                 {sets,
                                  {{groups_, 0, std::max<int64_t>(within, 1)}},
                                  phases,
                                  {{each_, 1, 1}, {within, 0, 1}},
                                  taps},
                                 starts);
    std::optional<Value> bias;
    if (bias_)
      bias = Reshape(
          Viewed(*bias_,
                 {{{groups_, 0, std::max<int64_t>(each_, 1)}}, Repeating(phases), {{each_, 0, 1}}}),
          {outputs});
    const Value all =
        Reshape(weights, ExtentsOf({{{Product(ExtentsOf({sets}))}, {outputs}, {within}}, taps}));
    if (!ok()) return x_;
    return Interleaved(
        WindowProducts(windows, outputs, groups_, tf32_, layout_).Convolve(shifts, all, bias));
  }

  // From the result of Convolve, whose outputs are [groups, phases..., outputs of a group].
  Value Interleaved(Value y) const {
    const auto rank = std::ssize(axes_);
    if (is_last()) y = MoveAxis(y, y.rank() - 1 - static_cast<int>(rank), y.rank() - 1);
    // Where these start, after the shifts and the batch.
    const int64_t steps = is_last() ? rank + 1 : 2 * rank + 3;
    const int64_t groups = is_last() ? 2 * rank + 1 : rank + 1;
    Shape split(3 * rank + 3);
    Shape joined = {split[rank] = x_.shape()[0]};
    std::vector<int64_t> order = {rank};
    for (int64_t i = 0; i < rank; ++i) {
      split[i] = axes_[i].shifts;
      split[groups + 1 + i] = axes_[i].count;
      split[steps + i] = axes_[i].steps();
      order.insert(order.end(), {steps + i, i, groups + 1 + i});
      joined.insert(joined.end(), {axes_[i].steps(), axes_[i].shifts * axes_[i].count});
    }
    split[groups] = groups_;
    split[groups + rank + 1] = each_;
    order.insert(is_last() ? order.end() : order.begin() + 1, {groups, groups + rank + 1});
    joined.insert(is_last() ? joined.end() : joined.begin() + 1, groups_ * each_);
    return Reshape(Transpose(Reshape(y, split), order), joined);
  }

  Value x_;
  const Value weights_;
  const std::optional<Value> bias_;
  const int64_t groups_;
  const int64_t each_;
  const bool tf32_;
  const ImageLayout layout_;
  std::vector<PhasedAxis> axes_;
};

// Whether x is a view whose first axis is the last in memory.
bool HasBatchInnermost(Value x) {
  const Graph& graph = x.builder().graph();
  NodeId id = x.id();
  int axis = 0;
  for (; graph[id].Is<op::View>(); id = graph[id].operands[0]) {
    const ViewAxis& walked = graph[id].As<op::View>()->axes[axis];
    if (walked.step != 1) return false;
    axis = walked.source;
  }
  return axis == graph[id].type.rank() - 1;
}

Value WithFirstAxesSwapped(Value x) { return MoveAxis(x, 0, 1); }

// Frameworks without an op for the gradient of the weights write it as a convolution whose batch is
// the channels, and whose weights are the result's gradient. This undoes that, so that the sum runs
// over the pixels in the order in which they lie.
std::optional<Value> AsWeightsGradient(Value x, Value weights, const Window& window,
                                       const Windows& windows, bool tf32) {
  const std::optional<std::vector<int64_t>> counts = StaticShape(ExtentsOf({windows.counts}));
  if (!counts || !HasBatchInnermost(x) || !HasBatchInnermost(weights)) return std::nullopt;
  Window forward;
  for (const WindowAxis& axis : window) {
    const int64_t taps = (*counts)[forward.size()];
    const Expr after =
        axis.span() + (taps - 1) * axis.stride - axis.before - x.shape()[2 + forward.size()];
    if (taps < 1 || taps >= axis.size || !ProvablyAtMost(0, after)) return std::nullopt;
    forward.push_back({taps, axis.dilation, axis.stride, axis.before, after});
  }
  return WithFirstAxesSwapped(
      WeightsGradient(WithFirstAxesSwapped(x), WithFirstAxesSwapped(weights), forward, 1, tf32));
}

}  // namespace

Value Convolution(Value x, Value weights, std::optional<Value> bias, const Window& window,
                  int64_t groups, bool tf32, ImageLayout layout) {
  if (!FitToWeights(x, weights, window, groups, /*transposed=*/false)) return x;
  Shape shape = weights.shape();
  if (!FitBias(bias, weights, shape[0])) return x;
  const Windows windows(x, window, ScalarLike(x, 0), layout);
  if (groups == 1 && !bias && x.builder().status().ok()) {
    if (const std::optional<Value> y = AsWeightsGradient(x, weights, window, windows, tf32))
      return *y;
  }
  shape.insert(shape.begin(), 1);
  weights = Reshape(weights, shape);
  if (!x.builder().status().ok()) return x;
  return WindowProducts(windows, shape[1], groups, tf32, layout).Convolve({}, weights, bias);
}

Value TransposedConvolution(Value x, Value weights, std::optional<Value> bias, const Window& window,
                            int64_t groups, bool tf32, ImageLayout layout) {
  if (!FitToWeights(x, weights, window, groups, /*transposed=*/true) ||
      !FitBias(bias, weights, weights.shape()[1] * groups))
    return x;
  return Phases(x, weights, bias, groups, tf32, layout).Build(window);
}

Value WeightsGradient(Value x, Value gradient, const Window& window, int64_t groups, bool tf32,
                      ImageLayout layout) {
  if (!CheckWindow(x, window)) return x;
  Builder& b = x.builder();
  const auto has_groups = [&](Value each) {
    return each.shape()[1].is_constant() && ProvablyDivisible(each.shape()[1], groups);
  };
  if (gradient.dtype() != x.dtype() || gradient.rank() != x.rank() || groups < 1 ||
      !has_groups(x) || !has_groups(gradient)) {
    return b.Fail(BadInput(gradient.type().ToString(), " is no gradient of a convolution of ",
                           x.type().ToString(), " in ", groups, " groups"));
  }
  const Windows windows(x, window, ScalarLike(x, 0), layout);
  const Shape shape = ExtentsOf({{windows.batch, {gradient.shape()[1]}}, windows.counts});
  for (int axis = 0; axis < x.rank() && b.status().ok(); ++axis) {
    if (ProvablyLess(shape[axis], gradient.shape()[axis]) ||
        ProvablyLess(gradient.shape()[axis], shape[axis]))
      b.Fail(BadInput("the gradient is ", gradient.type().ToString(), ", not ", ToString(shape)));
    // With open sizes, a run checks that this view fits. The products need the converse.
    Slice(b.Iota(shape[axis]), 0, 0, gradient.shape()[axis]);
  }
  if (!b.status().ok()) return x;
  return WindowProducts(windows, shape[1], groups, tf32, layout).WeightsGradient(gradient);
}

}  // namespace cinn_like
