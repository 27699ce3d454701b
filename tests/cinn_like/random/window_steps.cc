#include <algorithm>
#include <optional>

#include "hlir/window_ops.h"
#include "tests/cinn_like/random/steps.h"

namespace cinn_like::random {
namespace {

// The elements that one place of a window meets.
Value Tap(Value padded, int axis, const WindowAxis& along, int64_t place) {
  const Expr count = (padded.shape()[axis] - along.span()) / along.stride + 1;
  return Slice(padded, axis, place * along.dilation, count, along.stride);
}

Value AnyPadding(Sketch& s, DType type) {
  if (s.OneIn(3)) return s.Feed(type, {}, 0, 1);
  return s.builder.Constant(type, s.OneIn(2) ? 0 : 1);
}

}  // namespace

Bounded Stencil(Sketch& s, Bounded x, int first_axis) {
  Value padded = x.value;
  Window window;
  Value fill = AnyPadding(s, x.dtype());
  for (int axis : {first_axis, first_axis + 1}) {
    WindowAxis along{.size = s.OneOf<int64_t>({1, 2, 3, 3, 3, 5}),
                     .stride = s.OneOf<int64_t>({1, 1, 1, 1, 2}),
                     .dilation = s.OneOf<int64_t>({1, 1, 1, 2})};
    along.before = s.Between(0, along.size - 1);
    along.after = s.OneIn(3) ? s.Between(0, along.size - 1) : along.before;
    if (!ProvablyAtMost(along.span(), padded.shape()[axis] + along.before + along.after))
      along = {};
    if (s.OneIn(8)) fill = AnyPadding(s, x.dtype());
    padded = Pad(padded, axis, along.before, along.after, fill);
    window.push_back(along);
  }
  std::optional<Bounded> total;
  for (int64_t line = 0; line < window[0].size; ++line) {
    for (int64_t column = 0; column < window[1].size; ++column) {
      if (total && s.OneIn(4)) continue;
      const Bounded tap{
          Tap(Tap(padded, first_axis, window[0], line), first_axis + 1, window[1], column),
          std::max(x.bound, 1.0)};
      total = total ? Combine(s, *total, tap) : tap;
    }
  }
  return total.value_or(x);
}

Bounded ConvolveDepthwise(Sketch& s, Bounded x) {
  const WindowAxis along{.size = 3, .dilation = s.Between(1, 2), .before = 2, .after = 2};
  x = AtMost(kSmall, IsFloat(x.dtype()) ? x : Convert(x, kF16));
  const Value image = Transpose(x.value, {0, 3, 1, 2});
  const Expr channels = image.shape()[1];
  const Value weights =
      s.Feed(x.dtype(), {channels, 1, 3, 3}, -kSmall, kSmall, /*constant_one_in=*/3);
  const Value sums = Convolution(image, weights, std::nullopt, {along, along}, channels.value());
  return Settle(Transpose(sums, {0, 2, 3, 1}), 9 * kSmall * kSmall);
}

}  // namespace cinn_like::random
