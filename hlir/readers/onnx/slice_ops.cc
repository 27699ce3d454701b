// ONNX ops that cut or extend axes.
#include <algorithm>
#include <array>
#include <numeric>

#include "hlir/readers/onnx/ops.h"
#include "hlir/readers/onnx/size_arithmetic.h"
#include "hlir/readers/onnx/symbolic_number.h"

namespace cinn_like {
namespace {

// Pads with x's own elements, by gathering at positions that are folded back into the axis.
Value PadFromItself(Value x, int axis, Expr before, Expr after, absl::string_view mode) {
  Builder& b = x.builder();
  const Expr extent = x.type().shape[axis];
  const Value position = b.Iota(extent + before + after, -before);
  const Value last = b.Extent(extent - 1);
  if (mode == "edge") return Gather(x, Clamp(position, b.Extent(0), last), axis);
  if (mode == "wrap") return Gather(x, Map(ScalarOp::kMod, {position, b.Extent(extent)}), axis);
  const Value period = b.Extent(2 * (extent - 1));
  return Gather(x, Abs(Map(ScalarOp::kMod, {position + last, period}) - last), axis);
}

Values BuildPad(OnnxCall& call) {
  Value x = call.Input(0);
  const std::string mode = call.String("mode", "constant");
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "wrap") {
    return call.Fail("mode '", mode, "' is not supported");
  }
  const Shape pads = call.Require(call.ExtentsInAttributeOrInput("pads", 11, 1), "pads");
  const Ints axes = call.KnownInts(3).value_or(FirstAxes(x.rank()));
  if (pads.size() != 2 * axes.size()) {
    return call.Fail("has ", pads.size(), " pads for ", axes.size(), " axes");
  }
  MarkAxes(call, axes, x.rank());
  if (call.failed()) return {};
  const std::optional<Value> given = call.OptionalInput(2);
  const Value fill = given ? *given : ScalarLike(x, call.opset() < 11 ? call.Float("value", 0) : 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::optional<int> axis = NormalizeAxis(x, axes[i], x.rank());
    if (!axis) break;
    const Expr before = pads[i];
    const Expr so_far = x.shape()[*axis] + before;
    const Expr after = WithHalvesJoined(so_far + pads[i + axes.size()]) - so_far;
    if (mode == "constant") {
      // Padding comes first, since the other end may remove more than x has.
      x = Pad(x, axes[i], Max(before, 0), Max(after, 0), fill);
      x = Pad(x, axes[i], Min(before, 0), Min(after, 0), fill);
      continue;
    }
    x = Pad(x, axes[i], Min(before, 0), Min(after, 0), fill);
    if (!call.failed() && (Max(before, 0) != 0 || Max(after, 0) != 0)) {
      x = PadFromItself(x, *axis, Max(before, 0), Max(after, 0), mode);
    }
  }
  return {x};
}

Values BuildCenterCropPad(OnnxCall& call) {
  Value x = call.Input(0);
  const Shape sizes = call.Require(call.Extents(1), "a shape");
  const Ints axes = call.Attribute<Ints>("axes").value_or(FirstAxes(x.rank()));
  if (sizes.size() != axes.size()) {
    return call.Fail("has ", sizes.size(), " sizes for ", axes.size(), " axes");
  }
  MarkAxes(call, axes, x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::optional<int> axis = NormalizeAxis(x, axes[i], x.rank());
    if (!axis || call.failed()) break;
    const Expr growth = sizes[i] - x.shape()[*axis];
    const Expr before = Max(growth, 0) / 2;
    const Value padded = Pad(x, *axis, before, Max(growth, 0) - before, ScalarLike(x, 0));
    x = Slice(padded, *axis, Max(-growth, 0) / 2, sizes[i]);
  }
  return {x};
}

// Bounds count from the end if they are negative, and are then clamped to the axis.
Value SliceClamped(Value x, int axis, Expr start, Expr end, int64_t step) {
  step = std::clamp(step, -kMaxElements, kMaxElements);
  const Expr extent = x.shape()[axis];
  const Expr highest = step > 0 ? extent : extent - 1;
  const auto resolve = [&](Expr bound, int64_t lowest) {
    // Beyond the largest extent all numbers act alike; "to the end" is often written as 2^63 - 1.
    if (ProvablyLess(kMaxElements, bound)) return highest;
    if (ProvablyLess(bound, -kMaxElements)) return Min(lowest, highest);
    // With these forms, x[:k] and x[k:] add up to x, and x[-k:] has min(k, n) elements.
    if (step > 0 && ProvablyAtMost(0, bound)) return Min(bound, extent);
    if (step > 0 && ProvablyLess(bound, 0)) return extent - Min(-bound, extent);
    return Min(Max(bound + extent * LessAsNumber(bound, 0), lowest), highest);
  };
  const Expr first = resolve(start, 0);
  const Expr distance = step > 0 ? resolve(end, 0) - first : first - resolve(end, -1);
  const Expr count = Max(CeilDiv(distance, std::abs(step)), 0);
  return Slice(x, axis, count == 0 ? 0 : first, count, step);
}

Values BuildSlice(OnnxCall& call) {
  Value x = call.Input(0);
  const Shape starts = call.Require(call.ExtentsInAttributeOrInput("starts", 10, 1), "starts");
  const Shape ends =
      call.Require(call.ExtentsInAttributeOrInput("ends", 10, 2, Sign::kSaturating), "ends");
  const Ints axes = call.AttributeOrInput("axes", 10, 3).value_or(FirstAxes(starts.size()));
  const Ints steps = call.KnownInts(4).value_or(Ints(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    return call.Fail("its starts, ends, axes and steps differ in length");
  }
  MarkAxes(call, axes, x.rank());
  for (size_t i = 0; i < starts.size(); ++i) {
    const std::optional<int> axis = NormalizeAxis(x, axes[i], x.rank());
    if (!axis) break;
    if (steps[i] == 0) return call.Fail("a step is 0");
    x = SliceClamped(x, *axis, starts[i], ends[i], steps[i]);
  }
  return {x};
}

Values BuildSplit(OnnxCall& call) {
  const Value x = call.Input(0);
  const std::optional<int> axis = NormalizeAxis(x, call.Int("axis", 0), x.rank());
  if (!axis) return {};
  const Expr extent = x.shape()[*axis];
  const int count = call.output_count();
  if (call.Int("num_outputs", count) != count) {
    return call.Fail("num_outputs is not the ", count, " outputs that it has");
  }
  Shape sizes;
  if (const std::optional<Shape> given = call.ExtentsInAttributeOrInput("split", 13, 1)) {
    sizes = *given;
  } else {
    sizes.assign(count, CeilDiv(extent, count));
    // Since opset 18 the last part may be smaller.
    if (call.opset() >= 18) sizes.back() = extent - sizes[0] * (count - 1);
  }
  const Expr total = std::accumulate(sizes.begin(), sizes.end(), Expr(0));
  if (sizes.size() != count || !RequireEqual(call.builder(), total, extent)) {
    return call.Fail("cannot split axis ", *axis, " of ", x.type().ToString(), " into ", count,
                     " parts of sizes ", ToString(sizes));
  }
  Values parts;
  Expr start = 0;
  for (Expr size : sizes) {
    parts.push_back(Slice(x, *axis, start, size));
    start = start + size;
  }
  return parts;
}

constexpr auto kSliceOps = std::to_array<OnnxOp>({
    {"CenterCropPad", 2, BuildCenterCropPad},
    {"Pad", 4, BuildPad},
    {"Slice", 5, BuildSlice},
    {"Split", 2, BuildSplit},
});

}  // namespace

absl::Span<const OnnxOp> OnnxSliceOps() { return kSliceOps; }

}  // namespace cinn_like
