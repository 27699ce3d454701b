#include "hlir/windows.h"

#include <numeric>

#include "hlir/ops.h"

namespace cinn_like {
namespace {

Expr CountWindows(Expr extent, const WindowAxis& axis) {
  const Expr room = extent + axis.before + axis.after - axis.span();
  if (!axis.round_up) return room / axis.stride + 1;
  return Min(CeilDiv(room, axis.stride) + 1, CeilDiv(extent + axis.before, axis.stride));
}

}  // namespace

Windows::Windows(Value x, const Window& window, Value fill, ImageLayout layout)
    : padded(layout == ImageLayout::kChannelsLast ? ChannelsLast(x) : x), starts(x.rank()) {
  const Shape shape = x.shape();
  const bool is_last = layout == ImageLayout::kChannelsLast;
  batch = {shape[0], 0, 1};
  channels = {shape[1], is_last ? x.rank() - 1 : 1, 1};
  for (int i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    const int source = i + (is_last ? 1 : 2);
    const Expr extent = shape[i + 2];
    const Expr count = CountWindows(extent, axis);
    const Expr overhang = (count - 1) * axis.stride + axis.span() - axis.before - extent;
    const Expr after = axis.round_up ? Max(overhang, axis.after) : axis.after;
    if (ProvablyLess(count, 0) || (count == 0 && extent != 0)) {
      x.builder().Fail(BadInput("a window that spans ", axis.span().ToString(),
                                " does not fit axis ", i + 2, " of ", x.type().ToString()));
    }
    padded = Pad(padded, source, axis.before, after, fill);
    counts.push_back({count, source, axis.stride});
    taps.push_back({axis.size, source, axis.dilation});
  }
}

Value Windows::Build(std::initializer_list<ViewAxes> lists) const {
  op::View view{.starts = starts};
  for (const ViewAxes& list : lists) view.axes.insert(view.axes.end(), list.begin(), list.end());
  return padded.builder().Add(view, {padded});
}

Shape ExtentsOf(std::initializer_list<ViewAxes> lists) {
  Shape shape;
  for (const ViewAxes& list : lists) {
    for (const op::View::Axis& axis : list) shape.push_back(axis.extent);
  }
  return shape;
}

std::vector<int64_t> Consecutive(size_t first, size_t count) {
  std::vector<int64_t> axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value MoveAxis(Value x, int from, int to) {
  if (!x.builder().status().ok()) return x;
  std::vector<int64_t> order = Consecutive(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return Transpose(x, order);
}

}  // namespace cinn_like
