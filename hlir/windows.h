// What convolutions and pools share: a padded tensor, and the axes of the views that slide over it.
#pragma once

#include <initializer_list>
#include <vector>

#include "hlir/window_ops.h"

namespace cinn_like {

using ViewAxes = std::vector<op::View::Axis>;

struct Windows {
  // `x` is [batch, channels, spatial...], and is padded in the order of `layout`.
  Windows(Value x, const Window& window, Value fill,
          ImageLayout layout = ImageLayout::kChannelsLast);

  // The view that has these axes, one list after another.
  Value Build(std::initializer_list<ViewAxes> lists) const;

  Value padded;
  Shape starts;
  op::View::Axis batch;
  op::View::Axis channels;
  // For each spatial axis: from one window to the next, and within a window.
  ViewAxes counts;
  ViewAxes taps;
};

Shape ExtentsOf(std::initializer_list<ViewAxes> lists);
std::vector<int64_t> Consecutive(size_t first, size_t count);
Value MoveAxis(Value x, int from, int to);
inline Value ChannelsLast(Value x) { return MoveAxis(x, 1, x.rank() - 1); }
inline Value ChannelsFirst(Value x) { return MoveAxis(x, x.rank() - 1, 1); }

}  // namespace cinn_like
