// ONNX ops that resample a tensor, one axis after another.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "hlir/readers/onnx/ops.h"
#include "hlir/readers/onnx/size_arithmetic.h"

namespace cinn_like {
namespace {

enum class Filter : uint8_t { kNearest, kLinear, kCubic };
enum class Rounding : uint8_t { kHalfDown, kHalfUp, kFloor, kCeil };
enum class Alignment : uint8_t {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kTfHalfPixel,
  kCorners,
  kAsymmetric,
  kCrop,
};

struct Method {
  Filter filter = Filter::kNearest;
  Alignment alignment = Alignment::kAsymmetric;
  // Without one, it is down for an axis that grows and up for one that shrinks.
  std::optional<Rounding> rounding;
  double cubic_coefficient = 0;
  bool antialias = false;
  bool exclude_outside = false;
  double extrapolation = 0;
};

struct ResizedAxis {
  int axis = 0;
  Expr from;
  Expr to;
  // If it is not to / from.
  std::optional<double> scale;
  // The part of the axis that is cropped, as float64 fractions of it.
  std::optional<std::pair<Value, Value>> region;

  std::optional<double> KnownScale() const {
    if (scale || !from.is_constant() || !to.is_constant()) return scale;
    return static_cast<double>(to.value()) / static_cast<double>(from.value());
  }
};

// Each result of a filter gathers this many elements at most.
constexpr int kMostTaps = 1024;

Value RealExtent(Builder& b, Expr extent) { return Cast(b.Extent(extent), kF64); }
Value Ceil(Value x) { return Map(ScalarOp::kCeil, {x}); }

// Where on the operand's axis each result lies, in float64, with each step rounded to `precision`.
//
// Runtimes take these steps in float32, and that decides which element is the nearest: a scale of
// 1/3 is a little too large there, and 1 / scale is 3 only once it is rounded. Casts do the
// rounding, so that no pass fuses two steps or approximates a quotient.
Value SourceCoordinates(Builder& b, const ResizedAxis& axis, Alignment alignment, DType precision) {
  const auto rounded = [&](Value x) { return Cast(Cast(x, precision), kF64); };
  const Value i = Cast(b.Iota(axis.to), kF64);
  const Value from = RealExtent(b, axis.from);
  const Value to = RealExtent(b, axis.to);
  const Value scale = axis.scale ? ScalarLike(i, *axis.scale) : rounded(to / from);
  const auto centre = [&] { return rounded((i + 0.5) / scale); };
  const auto unless_single = [&](Value several, Value single) {
    return Select(Less(ScalarLike(to, 1), to), several, single);
  };
  const auto spread = [&](Value x) { return rounded(rounded(x * (from - 1)) / (to - 1)); };
  switch (alignment) {
    case Alignment::kHalfPixel:
      return rounded(centre() - 0.5);
    case Alignment::kHalfPixelSymmetric: {
      const Value lost = rounded(ScalarLike(i, 1) - rounded(to / rounded(scale * from)));
      return rounded(rounded(from * 0.5 * lost) + (i + 0.5) / scale - 0.5);
    }
    case Alignment::kPytorchHalfPixel:
      return unless_single(rounded(centre() - 0.5), i);
    case Alignment::kTfHalfPixel:
      return Select(Equal(scale, ScalarLike(i, 1)), i, centre());
    case Alignment::kCorners:
      return unless_single(spread(i), i);
    case Alignment::kAsymmetric:
      return rounded(i / scale);
    case Alignment::kCrop:
      break;
  }
  const auto [start, end] = *axis.region;
  const Value along = spread(rounded(i * rounded(end - start)));
  return rounded(
      unless_single(rounded(start * (from - 1)) + along, rounded(start + end) * 0.5 * (from - 1)));
}

// The elements at whole `coordinates`, which are moved onto the axis.
Value Sample(Value x, const ResizedAxis& axis, Value coordinates) {
  Builder& b = x.builder();
  return Gather(x, Clamp(Cast(coordinates, kI64), b.Extent(0), b.Extent(axis.from - 1)), axis.axis);
}

Value Rounded(Value x, Rounding rounding) {
  // As in ONNX Runtime, a coordinate that rounding has moved just off a tie still counts as one.
  constexpr double kTieWidth = 1e-6;
  if (rounding == Rounding::kHalfDown) return Ceil(x - (0.5 + kTieWidth));
  if (rounding == Rounding::kHalfUp) return Floor(x + (0.5 + kTieWidth));
  return rounding == Rounding::kFloor ? Floor(x) : Ceil(x);
}

Rounding RoundingOn(const ResizedAxis& axis, const Method& method) {
  return method.rounding.value_or(axis.scale.value_or(1) < 1 ? Rounding::kCeil : Rounding::kFloor);
}

// Whether the result is each element a whole number of times, which needs no gather.
bool OnlyRepeats(const ResizedAxis& axis, const Method& method) {
  if (axis.from == 0 || !ProvablyDivisible(axis.to, axis.from)) return false;
  const Expr times = axis.to / axis.from;
  if (!times.is_constant() || times == 0) return false;
  if (axis.scale && *axis.scale != static_cast<double>(times.value())) return false;
  const Rounding rounding = RoundingOn(axis, method);
  if (method.alignment == Alignment::kCrop) return false;
  if (times == 1) return true;
  if (method.filter != Filter::kNearest || method.alignment == Alignment::kCorners) return false;
  return method.alignment <= Alignment::kPytorchHalfPixel ? rounding <= Rounding::kHalfUp
                                                          : rounding == Rounding::kFloor;
}

Value WeightAt(Value distance, const Method& method) {
  const Value one = ScalarLike(distance, 1);
  if (method.filter == Filter::kLinear) return Relu(one - distance);
  const double a = method.cubic_coefficient;
  const Value near = (distance * (a + 2) - (a + 3)) * distance * distance + 1;
  const Value far = (((distance - 5) * distance + 8) * distance - 4) * a;
  return Select(AtMost(distance, one), near,
                Select(Less(distance, one + 1), far, ScalarLike(distance, 0)));
}

Value Interpolate(Value x, const ResizedAxis& axis, Value coordinates, const Method& method) {
  Builder& b = x.builder();
  if (method.antialias && !axis.KnownScale()) {
    return b.Fail(
        BadInput("antialiasing needs the size of axis ", axis.axis, "; give it with --dims"));
  }
  const double narrowing = method.antialias ? std::min(*axis.KnownScale(), 1.0) : 1;
  const double reach = std::ceil((method.filter == Filter::kLinear ? 1 : 2) / narrowing);
  if (!(2 * reach <= kMostTaps)) {
    return b.Fail(BadInput("the filter on axis ", axis.axis, " has over ", kMostTaps, " taps"));
  }
  std::vector<std::pair<Value, Value>> taps;
  Value total = ScalarLike(coordinates, 0);
  for (int offset = 1 - static_cast<int>(reach); offset <= reach; ++offset) {
    const Value position = Floor(coordinates) + offset;
    Value weight = WeightAt(Abs(position - coordinates) * narrowing, method);
    if (method.exclude_outside) {
      const Value zero = ScalarLike(weight, 0);
      weight = Select(Both(AtMost(zero, position), Less(position, RealExtent(b, axis.from))),
                      weight, zero);
    }
    taps.emplace_back(position, weight);
    total = total + weight;
  }
  Values terms;
  for (auto [position, weight] : taps) {
    if (method.antialias || method.exclude_outside) weight = weight / total;
    const Value term =
        Sample(x, axis, position) * Along(Cast(weight, x.dtype()), axis.axis, x.rank());
    terms.push_back(terms.empty() ? term : terms.back() + term);
  }
  return terms.back();
}

Values Resample(OnnxCall& call, const std::vector<ResizedAxis>& axes, const Method& method) {
  Builder& b = call.builder();
  Value x = call.Input(0);
  const DType type = x.dtype();
  const bool blends = method.filter != Filter::kNearest;
  if (blends) x = Converted(x, IsFloat(type) ? ComputeType(type) : SizeOf(type) < 4 ? kF32 : kF64);
  // Runtimes copy a tensor that keeps its shape, also if a scale is a little over 1.
  Expr change = 0;
  for (const ResizedAxis& axis : axes)
    change = Max(change, Max(axis.to - axis.from, axis.from - axis.to));
  if (change == 0 && method.alignment != Alignment::kCrop) return {call.Input(0)};
  std::optional<Value> inside;
  for (const ResizedAxis& axis : axes) {
    if (call.failed()) return {};
    if (OnlyRepeats(axis, method) || axis.to == 0) {
      x = axis.to == 0 ? Slice(x, axis.axis, 0, 0) : Repeated(x, axis.axis, axis.to / axis.from);
      continue;
    }
    Value source =
        SourceCoordinates(b, axis, method.alignment, blends && type == kF64 ? kF64 : kF32);
    if (!axis.region && axis.scale > 1 && axis.scale < 2 && !ProvablyLess(0, change))
      source = Select(Equal(b.Extent(change), b.Extent(0)), Cast(b.Iota(axis.to), kF64), source);
    // A negative size has been refused by now, and would give a filter without taps.
    if (call.failed()) return {};
    x = blends ? Interpolate(x, axis, source, method)
               : Sample(x, axis, Rounded(source, RoundingOn(axis, method)));
    if (!axis.region) continue;
    const Value nearest = Clamp(source, RealExtent(b, 0), RealExtent(b, axis.from - 1));
    const Value on_axis = Along(Equal(source, nearest), axis.axis, x.rank());
    inside = inside ? Both(*inside, on_axis) : on_axis;
  }
  if (inside) x = Select(*inside, x, ScalarLike(x, method.extrapolation));
  return {Converted(blends && !IsFloat(type) ? Map(ScalarOp::kRound, {x}) : x, type)};
}

std::vector<ResizedAxis> ChosenAxes(OnnxCall& call, const Ints& chosen) {
  const Value x = call.Input(0);
  MarkAxes(call, chosen, x.rank());
  if (call.failed()) return {};
  std::vector<ResizedAxis> axes;
  for (int64_t given : chosen) {
    const int axis = *NormalizeAxis(x, given, x.rank());
    axes.push_back({.axis = axis, .from = x.shape()[axis]});
  }
  return axes;
}

bool HasOneForEach(OnnxCall& call, absl::string_view what, size_t count, size_t axes) {
  if (count != axes) call.Fail("has ", count, " ", what, " for ", axes, " axes");
  return !call.failed();
}

void ApplyScales(OnnxCall& call, int index, std::vector<ResizedAxis>& axes) {
  const Tensor scales = call.Require(call.KnownInput(index), "scales");
  if (!HasOneForEach(call, "scales", scales.size(), axes.size())) return;
  for (int i = 0; i < axes.size(); ++i) {
    ResizedAxis& axis = axes[i];
    const double scale = axis.scale.emplace(scales.Get(i).ToDouble());
    if (scale > 0 && scale <= kMaxElements) {
      axis.to = ScaledSize(axis.from, static_cast<float>(scale), call.builder().requirements());
    } else {
      call.Fail("cannot scale by ", scale);
    }
  }
}

void ApplySizes(OnnxCall& call, std::vector<ResizedAxis>& axes) {
  const Shape sizes = call.Require(call.Extents(3, Sign::kNotNegative), "sizes");
  const int policy =
      call.Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (!HasOneForEach(call, "sizes", sizes.size(), axes.size())) return;
  for (size_t i = 0; i < axes.size(); ++i) axes[i].to = sizes[i];
  if (policy == 0 || axes.empty()) return;
  std::vector<double> scales;
  for (const ResizedAxis& axis : axes) {
    if (!axis.KnownScale()) {
      call.Fail("keeping the aspect ratio needs the size of axis ", axis.axis,
                "; give it with --dims");
      return;
    }
    scales.push_back(*axis.KnownScale());
  }
  const auto scale =
      static_cast<float>(policy == 1 ? std::ranges::min(scales) : std::ranges::max(scales));
  for (ResizedAxis& axis : axes) {
    axis.scale = scale;
    axis.to =
        Scalar::FromDouble(kI64, std::round(scale * static_cast<float>(axis.from.value()))).ToInt();
  }
}

// Upsample, and Resize before opset 11.
Values BuildUpsample(OnnxCall& call) {
  std::vector<ResizedAxis> axes = ChosenAxes(call, FirstAxes(call.Input(0).rank()));
  ApplyScales(call, 1, axes);
  return Resample(call, axes, {static_cast<Filter>(call.Choice("mode", {"nearest", "linear"}))});
}

Method ReadMethod(OnnxCall& call) {
  return {static_cast<Filter>(call.Choice("mode", {"nearest", "linear", "cubic"})),
          static_cast<Alignment>(call.Choice(
              "coordinate_transformation_mode",
              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
               "align_corners", "asymmetric", "tf_crop_and_resize"})),
          static_cast<Rounding>(call.Choice(
              "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
          call.Float("cubic_coeff_a", -0.75),
          call.Flag("antialias", false),
          call.Flag("exclude_outside", false),
          call.Float("extrapolation_value", 0)};
}

Values BuildResize(OnnxCall& call) {
  if (call.opset() < 11) return BuildUpsample(call);
  const Method method = ReadMethod(call);
  std::vector<ResizedAxis> axes =
      ChosenAxes(call, call.Attribute<Ints>("axes").value_or(FirstAxes(call.Input(0).rank())));
  // An empty tensor stands for an input that is left out.
  const auto given = [&](int index) {
    return call.OptionalInput(index) && call.Input(index).type().elements() != 0;
  };
  if (given(2) == given(3)) return call.Fail("needs either scales or sizes");
  call.Ignore("keep_aspect_ratio_policy");
  given(2) ? ApplyScales(call, 2, axes) : ApplySizes(call, axes);
  if (method.alignment == Alignment::kCrop) {
    const int64_t count = std::ssize(axes);
    const Value roi = Cast(call.Input(1), kF64);
    if (roi.shape() != Shape{2 * count}) return call.Fail("its roi needs ", 2 * count, " numbers");
    for (int i = 0; i < count; ++i)
      axes[i].region = {Slice(roi, 0, i, 1), Slice(roi, 0, count + i, 1)};
  }
  return Resample(call, axes, method);
}

constexpr auto kResizeOps = std::to_array<OnnxOp>({
    {"Resize", 4, BuildResize},
    {"Upsample", 2, BuildUpsample},
});

}  // namespace

absl::Span<const OnnxOp> OnnxResizeOps() { return kResizeOps; }

}  // namespace cinn_like
