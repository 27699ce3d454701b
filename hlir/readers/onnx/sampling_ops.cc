// ONNX ops that sample an image on a grid of coordinates, or make such a grid.
#include <array>
#include <utility>

#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

// The graph grows with 4 to this power.
constexpr int kMostSampledAxes = 4;

enum class GridFilter : uint8_t { kLinear, kNearest, kCubic };
enum class GridPadding : uint8_t { kZeros, kBorder, kReflection };

// One of the pixels that each sample blends.
struct GridTap {
  Value pixel;
  Value weight;
  Value is_inside;
};

// The weights of the pixels from 1 before a place to 2 after it.
Values CubicWeights(Value fraction) {
  constexpr double kA = -0.75;
  const auto near = [](Value t) { return (t * (kA + 2) - (kA + 3)) * t * t + 1; };
  const auto far = [](Value t) { return ((t * kA - 5 * kA) * t + 8 * kA) * t - 4 * kA; };
  const Value rest = -fraction + 1;
  return {far(fraction + 1), near(fraction), near(rest), far(rest + 1)};
}

struct GridSampler {
  explicit GridSampler(OnnxCall& call)
      : filter(static_cast<GridFilter>(
            call.Choice("mode", {"linear", "nearest", "cubic", "bilinear", "", "bicubic"}) % 3)),
        padding(static_cast<GridPadding>(
            call.Choice("padding_mode", {"zeros", "border", "reflection"}))),
        aligns_corners(call.Flag("align_corners", false)) {}

  // `coordinate` goes from -1 to 1 along an axis of `extent`.
  std::vector<GridTap> Taps(Value coordinate, Expr extent) const {
    Builder& b = coordinate.builder();
    const Value size = Cast(b.Extent(extent), coordinate.dtype());
    const Value place =
        aligns_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    const Value whole =
        filter == GridFilter::kNearest ? Map(ScalarOp::kRound, {place}) : Floor(place);
    const Value fraction = place - whole;
    const Values weights = filter == GridFilter::kNearest  ? Values{ScalarLike(place, 1)}
                           : filter == GridFilter::kLinear ? Values{-fraction + 1, fraction}
                                                           : CubicWeights(fraction);
    const Value far = ScalarLike(place, 1 << 30);
    const Value first =
        Cast(Clamp(whole, -far, far), kI32) - (filter == GridFilter::kCubic ? 1 : 0);
    const Value last = Cast(b.Extent(extent - 1), kI32);
    std::vector<GridTap> taps;
    for (Value weight : weights) {
      const Value pixel = first + static_cast<double>(taps.size());
      const Value within =
          padding == GridPadding::kReflection ? Reflected(pixel, last) : Min(Relu(pixel), last);
      taps.push_back({Cast(within, kI64), weight, Equal(within, pixel)});
    }
    return taps;
  }

  Value Reflected(Value pixel, Value last) const {
    const Value period = aligns_corners ? Max(last * 2, ScalarLike(last, 1)) : (last + 1) * 2;
    const Value turned = Map(ScalarOp::kMod, {pixel, period});
    return Min(turned, period - turned - (aligns_corners ? 0 : 1));
  }

  GridFilter filter;
  GridPadding padding;
  bool aligns_corners;
};

Values BuildGridSample(OnnxCall& call) {
  Builder& b = call.builder();
  const GridSampler sampler(call);
  const DType dtype = call.Input(0).dtype();
  const Shape image = call.Input(0).shape();
  const int axes = static_cast<int>(image.size()) - 2;
  if (axes < 1 || axes > kMostSampledAxes)
    return call.Fail("it cannot sample ", call.Input(0).type().ToString());
  if (!HasRank(call, call.Input(1), axes + 2)) return {};
  const Value grid = Widened(Fitted(Fitted(call.Input(1), 0, image[0]), axes + 1, axes));
  if (call.failed()) return {};
  Shape shape = grid.shape();
  if (shape[0] != image[0] || shape.back() != axes)
    return call.Fail("the grid ", grid.type().ToString(), " does not fit ",
                     call.Input(0).type().ToString());
  shape.pop_back();
  const Expr samples = Product(absl::MakeSpan(shape).subspan(1));
  std::vector<GridTap> taps = {{b.Extent(0), ScalarLike(grid, 1), b.Constant(kBool, 1)}};
  for (int axis = 0; axis < axes; ++axis) {
    const Value coordinate = Reshape(At(grid, -1, axes - 1 - axis), {image[0], 1, samples});
    const std::vector<GridTap> own = sampler.Taps(coordinate, image[2 + axis]);
    for (const GridTap& outer : std::exchange(taps, {})) {
      for (const auto& [pixel, weight, is_inside] : own)
        taps.push_back({outer.pixel * b.Extent(image[2 + axis]) + pixel, outer.weight * weight,
                        Both(outer.is_inside, is_inside)});
    }
  }
  const Value planes =
      Reshape(call.Input(0), {image[0], image[1], Product(absl::MakeSpan(image).subspan(2))});
  const DType wide = IsFloat(dtype) ? ComputeType(dtype) : kF64;
  std::optional<Value> sum;
  for (const auto& [pixel, weight, is_inside] : taps) {
    Value term = GatherClamped(planes, BroadcastTo(pixel, {image[0], image[1], samples}), 2);
    if (sampler.padding == GridPadding::kZeros) term = Select(is_inside, term, ScalarLike(term, 0));
    if (taps.size() > 1) term = Converted(term, wide) * Converted(weight, wide);
    sum = sum ? *sum + term : term;
  }
  shape.insert(shape.begin() + 1, image[1]);
  return {Reshape(Converted(*sum, dtype), shape)};
}

Values BuildAffineGrid(OnnxCall& call) {
  Builder& b = call.builder();
  const bool aligns_corners = call.Flag("align_corners", false);
  Shape shape = call.Require(call.Extents(1, Sign::kNotNegative), "a size");
  const int axes = static_cast<int>(shape.size()) - 2;
  if (axes != 2 && axes != 3)
    return call.Fail("its size has ", shape.size(), " numbers, not 4 or 5");
  const Value theta = Fitted(Widened(call.Input(0)), {shape[0], axes, axes + 1});
  if (theta.shape() != Shape{shape[0], axes, axes + 1})
    return call.Fail(theta.type().ToString(), " does not fit the size ", ToString(shape));
  Shape thin(axes + 2, 1);
  thin.front() = shape[0];
  thin.back() = axes;
  Value grid = Reshape(At(theta, 2, axes), thin);
  for (int axis = 0; axis < axes; ++axis) {
    const Expr extent = shape[2 + axis];
    const Value offset = Cast(b.Iota(extent) * 2 - b.Extent(extent - 1), theta.dtype());
    const Value place =
        offset / Cast(b.Extent(aligns_corners ? Max(extent - 1, 1) : extent), theta.dtype());
    grid = grid + Reshape(At(theta, 2, axes - 1 - axis), thin) * Along(place, 1 + axis, axes + 2);
  }
  return {Converted(grid, call.Input(0).dtype())};
}

constexpr auto kSamplingOps = std::to_array<OnnxOp>({
    {"AffineGrid", 2, BuildAffineGrid},
    {"GridSample", 2, BuildGridSample},
});

}  // namespace

absl::Span<const OnnxOp> OnnxSamplingOps() { return kSamplingOps; }

}  // namespace cinn_like
