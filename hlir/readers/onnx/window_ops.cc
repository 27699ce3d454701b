// ONNX ops that slide a window over [batch, channels, spatial...].
#include <algorithm>
#include <array>

#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"
#include "hlir/size_requirements.h"
#include "hlir/window_ops.h"

namespace cinn_like {
namespace {

// The list `name`, which must have `count` numbers.
Ints ListOr(OnnxCall& call, absl::string_view name, size_t count, int64_t fallback) {
  const Ints list = call.Attribute<Ints>(name).value_or(Ints(count, fallback));
  if (list.size() == count) return list;
  call.Fail("'", name, "' has ", list.size(), " numbers, not ", count);
  return Ints(count, fallback);
}

// All but the automatic padding.
Window GivenWindow(OnnxCall& call, Value x, const Ints& sizes) {
  const size_t rank = sizes.size();
  const Ints strides = ListOr(call, "strides", rank, 1);
  const Ints dilations = ListOr(call, "dilations", rank, 1);
  const Ints pads = ListOr(call, "pads", 2 * rank, 0);
  if (std::ranges::any_of(pads, [](int64_t pad) { return pad < 0; }))
    call.Fail("a pad is negative");
  Window window;
  for (size_t i = 0; i < rank; ++i) {
    window.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[rank + i]});
  }
  return CheckWindow(x, window) ? window : Window{};
}

enum class AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };

AutoPad ReadAutoPad(OnnxCall& call) {
  return static_cast<AutoPad>(
      call.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

void SharePadding(Expr total, AutoPad mode, WindowAxis& axis) {
  axis.before = mode == AutoPad::kSameUpper ? total / 2 : total - total / 2;
  axis.after = total - axis.before;
}

Window ForwardWindow(OnnxCall& call, Value x, const Ints& sizes, bool round_up) {
  Window window = GivenWindow(call, x, sizes);
  const AutoPad mode = ReadAutoPad(call);
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    axis.round_up = round_up && mode == AutoPad::kNotSet;
    const Expr extent = x.shape()[i + 2];
    const Expr needed = (CeilDiv(extent, axis.stride) - 1) * axis.stride + axis.span();
    if (mode != AutoPad::kNotSet)
      SharePadding(mode == AutoPad::kValid ? 0 : Max(needed - extent, 0), mode, axis);
    // An axis that is too short for one window is refused, as it is at a fixed size.
    const Expr shortest =
        axis.span() - axis.before - axis.after - (axis.round_up ? axis.stride - 1 : 0);
    SizeRequirements* requirements = call.builder().requirements();
    if (requirements != nullptr && ProvablyLess(1, shortest))
      requirements->RequireNonNegative(extent - shortest);
  }
  return window;
}

Ints KernelSizes(OnnxCall& call, const Type& weights) {
  const std::optional<Ints> shape = StaticShape(weights.shape);
  if (!shape || shape->size() < 3) {
    call.Fail("its weights are ", weights.ToString(), ", not three or more axes of known size");
    return {};
  }
  return call.Attribute<Ints>("kernel_shape").value_or(Ints(shape->begin() + 2, shape->end()));
}

Values BuildConv(OnnxCall& call) {
  return {ConvolutionOf(call, call.Input(0), call.Input(1), call.OptionalInput(2))};
}

Values BuildConvTranspose(OnnxCall& call) {
  Window window = GivenWindow(call, call.Input(0), KernelSizes(call, call.Input(1).type()));
  if (call.failed()) return {};
  const AutoPad mode = ReadAutoPad(call);
  const Ints extra = ListOr(call, "output_padding", window.size(), 0);
  const std::optional<Ints> wanted = call.Attribute<Ints>("output_shape");
  // Some exporters list the batch and the channels too.
  if (wanted && wanted->size() != window.size() && wanted->size() != window.size() + 2) {
    return call.Fail("'output_shape' has ", wanted->size(), " numbers, not ", window.size());
  }
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    const Expr extent = call.Input(0).shape()[i + 2];
    const Expr whole = (extent - 1) * axis.stride + axis.span() + extra[i];
    if (wanted) {
      const Expr surplus = whole - (*wanted)[wanted->size() - window.size() + i];
      SharePadding(Max(surplus, 0), mode, axis);
      axis.after = axis.after + Min(surplus, 0);
    } else if (mode != AutoPad::kNotSet) {
      SharePadding(mode == AutoPad::kValid ? 0 : Max(whole - extent * axis.stride, 0), mode, axis);
    }
    axis.after = axis.after - extra[i];
  }
  return {TransposedConvolution(call.Input(0), call.Input(1), call.OptionalInput(2), window,
                                call.Int("group", 1))};
}

Window PoolWindow(OnnxCall& call, Value x) {
  const Ints sizes = call.Require(call.Attribute<Ints>("kernel_shape"), "'kernel_shape'");
  return ForwardWindow(call, x, sizes, call.Flag("ceil_mode", false));
}

Value ToColumnMajor(Value position, absl::Span<const Expr> extents) {
  Builder& b = position.builder();
  Value reordered = b.Extent(0);
  for (size_t i = extents.size(); i-- > 0;) {
    const Value extent = b.Extent(extents[i]);
    reordered = reordered * extent + Map(ScalarOp::kRem, {position, extent});
    position = position / extent;
  }
  return reordered;
}

Values BuildMaxPool(OnnxCall& call) {
  const Value x = call.Input(0);
  const Window window = PoolWindow(call, x);
  const bool column_major = call.Flag("storage_order", false);
  const Value y = MaxPool(x, window);
  if (!call.HasOutput(1) || call.failed()) return {y};
  Builder& b = call.builder();
  const Shape shape = x.shape();
  const absl::Span<const Expr> image = absl::MakeConstSpan(shape).subspan(2);
  const Value position = MaxPoolPositions(x, window);
  const Value plane = Coordinate(b, shape, 0) * b.Extent(shape[1]) + Coordinate(b, shape, 1);
  return {y, plane * b.Extent(Product(image)) +
                 (column_major ? ToColumnMajor(position, image) : position)};
}

Values BuildAveragePool(OnnxCall& call) { return {AveragePoolOf(call, call.Input(0))}; }

// `sum` adds up each window.
template <typename Sum>
Values LpNorm(OnnxCall& call, Sum sum) {
  const Value x = Widened(call.Input(0));
  const auto p = static_cast<double>(call.Int("p", 2));
  if (p < 1) return call.Fail("p is ", p, ", not positive");
  const auto power = [&](Value base, double exponent) {
    return exponent == 1 ? base : Map(ScalarOp::kPow, {base, ScalarLike(x, exponent)});
  };
  const Value norm = p == 2 ? Sqrt(sum(x * x)) : power(sum(power(Abs(x), p)), 1 / p);
  return {Converted(norm, call.Input(0).dtype())};
}

Values BuildLpPool(OnnxCall& call) {
  return LpNorm(call, [&](Value x) { return SumPool(x, PoolWindow(call, x)); });
}

Values BuildGlobalLpPool(OnnxCall& call) {
  return LpNorm(call, [](Value x) { return ReduceSum(x, AxesFrom(x, 2), kKeepDims); });
}

template <Value (*kReduce)(Value, const Ints&, KeepDims)>
Values BuildGlobalPool(OnnxCall& call) {
  const Value x = call.Input(0);
  return {x.rank() == 2 ? x : kReduce(x, AxesFrom(x, 2), kKeepDims)};
}

Values BuildMaxUnpool(OnnxCall& call) {
  const Value x = call.Input(0);
  const Window window =
      GivenWindow(call, x, call.Require(call.Attribute<Ints>("kernel_shape"), "'kernel_shape'"));
  if (call.failed()) return {};
  Shape shape = x.shape();
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    shape[i + 2] = (shape[i + 2] - 1) * axis.stride + axis.span() - axis.before - axis.after;
  }
  // The positions count within the given shape, as those that MaxPool gives for it do.
  shape = call.Extents(2, Sign::kNotNegative).value_or(shape);
  const Value positions = Unsqueezed(Fitted(call.Input(1), x.shape()), x.rank());
  return {Reshape(ScatterNd(Zeros(call.builder(), {x.dtype(), {Product(shape)}}), positions, x),
                  shape)};
}

// Adds each element of each window to its pixel.
Values BuildCol2Im(OnnxCall& call) {
  Builder& b = call.builder();
  const Value x = call.Input(0);
  const Shape image = call.Require(call.Extents(1, Sign::kNotNegative), "an image's shape");
  const Ints sizes = call.Require(call.KnownInts(2), "a block's shape");
  if (!HasRank(call, x, 3)) return {};
  Shape shape = image;
  shape.insert(shape.begin(), {x.shape()[0], 1});
  const Window window = GivenWindow(call, Zeros(b, {x.dtype(), shape}), sizes);
  if (call.failed()) return {};
  const int axes = static_cast<int>(window.size());
  Value pixel = b.Extent(0), is_inside = b.Constant(kBool, 1);
  Expr taps = 1, windows = 1;
  for (int i = 0; i < axes; ++i) {
    const WindowAxis& axis = window[i];
    const Expr count = (image[i] + axis.before + axis.after - axis.span()) / axis.stride + 1;
    const Value place = Along(b.Iota(axis.size), i, 2 * axes) * b.Extent(axis.dilation) +
                        Along(b.Iota(count), axes + i, 2 * axes) * b.Extent(axis.stride) -
                        b.Extent(axis.before);
    is_inside = Both(is_inside, Both(AtMost(b.Extent(0), place), Less(place, b.Extent(image[i]))));
    pixel = pixel * b.Extent(image[i]) + place;
    taps = taps * axis.size;
    windows = windows * count;
  }
  shape[1] = x.shape()[1] / taps;
  const Expr planes = shape[0] * shape[1], pixels = Product(image);
  const Value blocks =
      Reshape(Fitted(x, {shape[0], shape[1] * taps, windows}), {planes, taps * windows});
  const Value rows = Reshape(Select(is_inside, pixel, b.Extent(pixels)), {taps * windows});
  const Value sums = b.Add(op::Scatter{Combiner::kSum},
                           {Zeros(b, {x.dtype(), {pixels, planes}}), rows, SwapLastAxes(blocks)});
  return {Reshape(SwapLastAxes(sums), shape)};
}

constexpr auto kWindowOps = std::to_array<OnnxOp>({
    {"AveragePool", 1, BuildAveragePool},
    {"Col2Im", 3, BuildCol2Im},
    {"Conv", 3, BuildConv},
    {"ConvTranspose", 3, BuildConvTranspose},
    {"GlobalAveragePool", 1, BuildGlobalPool<ReduceMean>},
    {"GlobalLpPool", 1, BuildGlobalLpPool},
    {"GlobalMaxPool", 1, BuildGlobalPool<ReduceMax>},
    {"LpPool", 1, BuildLpPool},
    {"MaxPool", 1, BuildMaxPool},
    {"MaxUnpool", 3, BuildMaxUnpool},
});

}  // namespace

Value ConvolutionOf(OnnxCall& call, Value x, Value weights, std::optional<Value> bias) {
  const Window window =
      ForwardWindow(call, x, KernelSizes(call, weights.type()), /*round_up=*/false);
  return Convolution(x, weights, bias, window, call.Int("group", 1));
}

Value AveragePoolOf(OnnxCall& call, Value x) {
  return AveragePool(x, PoolWindow(call, x), call.Flag("count_include_pad", false));
}

absl::Span<const OnnxOp> OnnxWindowOps() { return kWindowOps; }

}  // namespace cinn_like
