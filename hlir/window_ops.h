// Convolution and pooling, as dots and reductions over window views.
//
// Tensors come and go as [batch, channels, spatial...], whatever their order in between.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hlir/builder.h"

namespace cinn_like {

// How a window slides along one spatial axis.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  // Padding.
  Expr before;
  Expr after;
  // Adds a last window that hangs over the padding, unless it would start beyond the elements.
  bool round_up = false;

  // From the window's first element to its last.
  Expr span() const { return Expr(size - 1) * dilation + 1; }
};
// One entry for each spatial axis.
using Window = std::vector<WindowAxis>;

// The order in which a convolution is computed. Tensor cores need the channels last, and the
// transposes between two layers cancel. With them first, no tensor or weight changes its order.
enum class ImageLayout : bool { kChannelsLast, kChannelsFirst };

// Whether `window` suits `x`. If not, x's builder has an error.
bool CheckWindow(Value x, const Window& window);

// `weights` are [outputs, channels / groups, window sizes...], and `bias` is [outputs]. With
// `tf32`, float32 operands may be rounded as for op::Dot.
Value Convolution(Value x, Value weights, std::optional<Value> bias, const Window& window,
                  int64_t groups = 1, bool tf32 = false,
                  ImageLayout layout = ImageLayout::kChannelsLast);
// The gradient of a convolution with respect to its input, so `weights` are [channels,
// outputs / groups, window sizes...] and padding is taken off the result. Negative padding extends
// it.
Value TransposedConvolution(Value x, Value weights, std::optional<Value> bias, const Window& window,
                            int64_t groups = 1, bool tf32 = false,
                            ImageLayout layout = ImageLayout::kChannelsLast);
// The gradient of a convolution of `x` with respect to its weights, from that of its result.
Value WeightsGradient(Value x, Value gradient, const Window& window, int64_t groups = 1,
                      bool tf32 = false, ImageLayout layout = ImageLayout::kChannelsLast);

Value MaxPool(Value x, const Window& window);
// The int64 row-major position among x's spatial axes of each window's first maximum.
Value MaxPoolPositions(Value x, const Window& window);
Value SumPool(Value x, const Window& window);
// In float32 for 16-bit floats. Padding adds to the divisor only if `count_padding`.
Value AveragePool(Value x, const Window& window, bool count_padding = false);

}  // namespace cinn_like
