#include "hlir/readers/graph/graph_window_ops.h"

#include "hlir/window_ops.h"

namespace cinn_like {
namespace {

Window WindowOf(const GraphCall& call, const std::vector<int64_t>& sizes) {
  const int rank = static_cast<int>(sizes.size());
  const auto number = [&](absl::string_view name, const auto& list, int count, int i,
                          int64_t fallback) -> int64_t {
    if (list.size() == count) return list[i];
    if (list.size() > 1) {
      call.builder.Fail(BadInput("'", name, "' has ", list.size(), " numbers, not 1 or ", count));
    }
    return list.empty() ? fallback : list[0];
  };
  Window window;
  for (int i = 0; i < rank; ++i) {
    window.push_back({.size = sizes[i],
                      .stride = number("strides", call.node.strides(), rank, i, 1),
                      .dilation = number("dilations", call.node.dilations(), rank, i, 1),
                      .before = number("pads", call.node.pads(), 2 * rank, i, 0),
                      .after = number("pads", call.node.pads(), 2 * rank, rank + i, 0),
                      .round_up = call.node.round_up()});
  }
  return window;
}

ImageLayout LayoutOf(const GraphCall& call) {
  return call.node.channels_first() ? ImageLayout::kChannelsFirst : ImageLayout::kChannelsLast;
}

template <auto kFunction>
Value MakeConvolution(const GraphCall& call) {
  const Value x = call.Arg(0);
  const Value weights = call.Arg(1);
  const std::optional<std::vector<int64_t>> shape = StaticShape(weights.shape());
  if (!shape || shape->size() < 3) {
    return call.builder.Fail(BadInput("its weights are ", weights.type().ToString(),
                                      ", not three or more axes of known size"));
  }
  const Window window = WindowOf(call, {shape->begin() + 2, shape->end()});
  return kFunction(x, weights, call.OptionalArg(2, x.dtype()), window, call.node.groups(),
                   call.node.tf32(), LayoutOf(call));
}

Window PoolWindowOfNode(const GraphCall& call) {
  return WindowOf(call, {call.node.window().begin(), call.node.window().end()});
}

}  // namespace

Value MakeConv(const GraphCall& call) { return MakeConvolution<Convolution>(call); }

Value MakeConvTranspose(const GraphCall& call) {
  return MakeConvolution<TransposedConvolution>(call);
}

Value MakeWeightsGradient(const GraphCall& call) {
  const Value x = call.Arg(0);
  return WeightsGradient(x, call.Arg(1), PoolWindowOfNode(call), call.node.groups(),
                         call.node.tf32(), LayoutOf(call));
}

Value MakeMaxPool(const GraphCall& call) { return MaxPool(call.Arg(0), PoolWindowOfNode(call)); }

Value MakeAveragePool(const GraphCall& call) {
  return AveragePool(call.Arg(0), PoolWindowOfNode(call), call.node.count_padding());
}

}  // namespace cinn_like
