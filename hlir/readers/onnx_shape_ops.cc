// ONNX ops that move elements without changing them.
#include <algorithm>
#include <array>
#include <numeric>

#include "hlir/index_ops.h"
#include "hlir/ops.h"
#include "hlir/readers/dimensions.h"
#include "hlir/readers/onnx_ops.h"

namespace cinn_like {
namespace {

Ints FirstAxes(size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// For each of `rank` axes, whether `axes` names it.
std::vector<bool> MarkAxes(OnnxCall& call, const Ints& axes, int rank) {
  std::vector<bool> marked(rank);
  for (int64_t axis : axes) {
    const std::optional<int> found = NormalizeAxis(call.Input(0), axis, rank);
    if (!found) break;
    if (marked[*found]) call.Fail("names axis ", *found, " twice");
    marked[*found] = true;
  }
  return marked;
}

Values BuildConcat(OnnxCall& call) {
  const int64_t axis = call.Require(call.Attribute<int64_t>("axis"), "the attribute 'axis'");
  return {Concat(call.Inputs(), axis)};
}

Values BuildExpand(OnnxCall& call) {
  const Value x = call.Input(0);
  const Ints sizes = call.Require(call.KnownInts(1), "a shape");
  const absl::StatusOr<Shape> shape = BroadcastShapes(x.shape(), {sizes.begin(), sizes.end()});
  return shape.ok() ? Values{BroadcastTo(x, *shape)} : call.Fail(shape.status().message());
}

Values BuildFlatten(OnnxCall& call) {
  const Value x = call.Input(0);
  const int64_t given = call.Int("axis", 1);
  const int axis = given == x.rank() ? x.rank() : NormalizeAxis(x, given, x.rank()).value_or(0);
  const Shape shape = x.shape();
  const absl::Span<const Expr> extents = shape;
  return {Reshape(x, {Product(extents.first(axis)), Product(extents.subspan(axis))})};
}

template <Value (*kFunction)(Value, Value, int64_t)>
Values BuildGather(OnnxCall& call) {
  return {kFunction(call.Input(0), call.Input(1), call.Int("axis", 0))};
}

Values BuildGatherNd(OnnxCall& call) {
  return {GatherNd(call.Input(0), call.Input(1), call.Int("batch_dims", 0))};
}

// Pads with x's own elements, by gathering at positions that are folded back into the axis.
Value PadFromItself(Value x, int axis, int64_t before, int64_t after, absl::string_view mode) {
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
  const Ints pads = call.Require(call.AttributeOrInput("pads", 11, 1), "pads");
  const Ints axes = call.KnownInts(3).value_or(FirstAxes(x.rank()));
  if (pads.size() != 2 * axes.size()) {
    return call.Fail("has ", pads.size(), " pads for ", axes.size(), " axes");
  }
  const std::optional<Value> given = call.OptionalInput(2);
  const Value fill = given ? *given : ScalarLike(x, call.opset() < 11 ? call.Float("value", 0) : 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = pads[i];
    const int64_t after = pads[i + axes.size()];
    if (mode == "constant") {
      // Padding comes first, since the other end may remove more than x has.
      x = Pad(x, axes[i], Max(before, 0), Max(after, 0), fill);
      x = Pad(x, axes[i], Min(before, 0), Min(after, 0), fill);
      continue;
    }
    x = Pad(x, axes[i], Min(before, 0), Min(after, 0), fill);
    const std::optional<int> axis = NormalizeAxis(x, axes[i], x.rank());
    if (axis && (before > 0 || after > 0)) {
      x = PadFromItself(x, *axis, std::max<int64_t>(before, 0), std::max<int64_t>(after, 0), mode);
    }
  }
  return {x};
}

Values BuildReshape(OnnxCall& call) {
  const Value x = call.Input(0);
  const bool zero_copies = !call.Flag("allowzero", false);
  Shape shape;
  for (int64_t size : call.Require(call.KnownInts(1), "a shape")) {
    const bool copied = size == 0 && zero_copies;
    if (copied && shape.size() >= x.rank()) {
      return call.Fail("a 0 copies axis ", shape.size(), ", which ", x.type().ToString(), " lacks");
    }
    shape.push_back(copied ? x.shape()[shape.size()] : size);
  }
  const absl::StatusOr<Shape> inferred = InferMissingExtent(shape, x.type());
  return inferred.ok() ? Values{Reshape(x, *inferred)} : call.Fail(inferred.status().message());
}

// Bounds count from the end if they are negative, and are then clamped to the axis.
Value SliceClamped(Value x, int axis, int64_t start, int64_t end, int64_t step) {
  // Beyond the largest extent all numbers act alike; "to the end" is often written as 2^63 - 1.
  constexpr int64_t kFar = kMaxElements + 1;
  step = std::clamp(step, -kMaxElements, kMaxElements);
  const Expr extent = x.shape()[axis];
  const Expr highest = step > 0 ? extent : extent - 1;
  const auto resolve = [&](int64_t bound, int64_t lowest) {
    bound = std::clamp(bound, -kFar, kFar);
    return Min(Max(bound < 0 ? extent + bound : bound, lowest), highest);
  };
  const Expr first = resolve(start, 0);
  const Expr distance = step > 0 ? resolve(end, 0) - first : first - resolve(end, -1);
  const Expr count = Max(CeilDiv(distance, std::abs(step)), 0);
  return Slice(x, axis, count == 0 ? 0 : first, count, step);
}

Values BuildSlice(OnnxCall& call) {
  Value x = call.Input(0);
  const Ints starts = call.Require(call.AttributeOrInput("starts", 10, 1), "starts");
  const Ints ends = call.Require(call.AttributeOrInput("ends", 10, 2), "ends");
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
  if (const std::optional<Ints> given = call.AttributeOrInput("split", 13, 1)) {
    sizes.assign(given->begin(), given->end());
  } else {
    sizes.assign(count, CeilDiv(extent, count));
    // Since opset 18 the last part may be smaller.
    if (call.opset() >= 18) sizes.back() = extent - sizes[0] * (count - 1);
  }
  const Expr total = std::accumulate(sizes.begin(), sizes.end(), Expr(0));
  if (sizes.size() != count || total != extent) {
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

Values BuildSqueeze(OnnxCall& call) {
  const Value x = call.Input(0);
  const Ints axes = call.AttributeOrInput("axes", 13, 1).value_or(Ints{});
  const std::vector<bool> named = MarkAxes(call, axes, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr extent = x.shape()[axis];
    if (named[axis] && extent != 1) {
      return call.Fail("axis ", axis, " of ", x.type().ToString(), " is not of size 1");
    }
    if (axes.empty() && !extent.is_constant() && !ProvablyLess(1, extent)) {
      return call.Fail("its rank depends on ", extent.ToString(), "; give its size with --dims");
    }
    if (axes.empty() ? extent != 1 : !named[axis]) shape.push_back(extent);
  }
  return {Reshape(x, shape)};
}

Values BuildTranspose(OnnxCall& call) {
  const Value x = call.Input(0);
  const Ints axes = FirstAxes(x.rank());
  return {Transpose(x, call.Attribute<Ints>("perm").value_or(Ints(axes.rbegin(), axes.rend())))};
}

Values BuildUnsqueeze(OnnxCall& call) {
  const Value x = call.Input(0);
  const Ints axes = call.Require(call.AttributeOrInput("axes", 13, 1), "axes");
  if (axes.size() > kMaxRank) return call.Fail("adds more than ", kMaxRank, " axes");
  const std::vector<bool> added = MarkAxes(call, axes, x.rank() + static_cast<int>(axes.size()));
  if (!call.builder().status().ok()) return {};
  Shape shape;
  int next = 0;
  for (bool is_new : added) shape.push_back(is_new ? 1 : x.shape()[next++]);
  return {Reshape(x, shape)};
}

constexpr auto kOps = std::to_array<OnnxOp>({
    {"Concat", OnnxOp::kAnyNumber, BuildConcat},
    {"Expand", 2, BuildExpand},
    {"Flatten", 1, BuildFlatten},
    {"Gather", 2, BuildGather<Gather>},
    {"GatherElements", 2, BuildGather<GatherElements>},
    {"GatherND", 2, BuildGatherNd},
    {"Pad", 4, BuildPad},
    {"Reshape", 2, BuildReshape},
    {"Slice", 5, BuildSlice},
    {"Split", 2, BuildSplit},
    {"Squeeze", 2, BuildSqueeze},
    {"Transpose", 1, BuildTranspose},
    {"Unsqueeze", 2, BuildUnsqueeze},
});

}  // namespace

absl::Span<const OnnxOp> OnnxShapeOps() { return kOps; }

}  // namespace cinn_like
