// ONNX ops that rearrange or repeat all the elements of their operands.
#include <array>

#include "hlir/ops.h"
#include "hlir/readers/dimensions.h"
#include "hlir/readers/onnx/ops.h"
#include "hlir/size_requirements.h"

namespace cinn_like {
namespace {

Values BuildConcat(OnnxCall& call) {
  const int64_t axis = call.Require(call.Attribute<int64_t>("axis"), "the attribute 'axis'");
  return {Concat(call.Inputs(), axis)};
}

Values BuildExpand(OnnxCall& call) {
  const Value x = call.Input(0);
  const Shape sizes = call.Require(call.Extents(1, Sign::kNotNegative), "a shape");
  const absl::StatusOr<Shape> shape = BroadcastShapes(call.builder(), x.shape(), sizes);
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

// Where any of the sizes that a run computes may be a 0 or a -1, a kernel resolves those.
Value ReshapeByAnySizes(OnnxCall& call, Value x, Value sizes, bool zero_copies) {
  Builder& b = call.builder();
  sizes = Converted(sizes, kI64);
  Shape own = x.shape();
  own.resize(std::min<int64_t>(sizes.type().elements().hint(), kMaxRank));
  if (zero_copies) sizes = Select(Equal(sizes, b.Extent(0)), ExtentList(b, own), sizes);
  const Value is_missing = Equal(sizes, b.Extent(-1));
  const Value others = Reduce(Combiner::kProduct, Select(is_missing, b.Extent(1), sizes), {0});
  const Value missing = b.Extent(x.type().elements()) / Max(others, b.Extent(1));
  return Reshape(x, ReadSizes(Select(is_missing, missing, sizes), kAnyExtent, kTypicalExtent));
}

Values BuildReshape(OnnxCall& call) {
  const Value x = call.Input(0);
  const bool zero_copies = !call.Flag("allowzero", false);
  if (!call.IsKnown(1) && call.context().computed.IsOpaque(call.Input(1)))
    return {ReshapeByAnySizes(call, x, call.Input(1), zero_copies)};
  Shape shape;
  for (Expr size : call.Require(call.Extents(1), "a shape")) {
    const bool copied = size == 0 && zero_copies;
    if (copied && shape.size() >= x.rank()) {
      return call.Fail("a 0 copies axis ", shape.size(), ", which ", x.type().ToString(), " lacks");
    }
    shape.push_back(copied ? x.shape()[shape.size()] : size);
  }
  // One computed size among positive ones follows from those, even if it turns out to be 0 or -1.
  const auto is_unsure = [](Expr size) { return !ProvablyLess(0, size); };
  if (const auto only = std::ranges::find_if(shape, is_unsure);
      std::ranges::count_if(shape, is_unsure) == 1 && only->range().min < 0 &&
      call.context().computed.IsComputed(*only))
    *only = -1;
  const absl::StatusOr<Shape> inferred = InferMissingExtent(shape, x.type());
  return inferred.ok() ? Values{Reshape(x, *inferred)} : call.Fail(inferred.status().message());
}

Values BuildSqueeze(OnnxCall& call) {
  const Value x = call.Input(0);
  const Ints axes = call.AttributeOrInput("axes", 13, 1).value_or(Ints{});
  const std::vector<bool> named = MarkAxes(call, axes, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr extent = x.shape()[axis];
    if (named[axis] && !RequireEqual(call.builder(), extent, 1)) {
      return call.Fail("axis ", axis, " of ", x.type().ToString(), " is not of size 1");
    }
    if (axes.empty() && call.context().computed.IsComputed(extent)) {
      // A program has one rank for each value, so it is for the runs in which this axis stays.
      if (!call.failed())
        call.builder().requirements()->RequireNonNegative(Max(extent - 1, 1 - extent) - 1);
    } else if (axes.empty() && !extent.is_constant() && !ProvablyLess(1, extent)) {
      return call.Fail("its rank depends on ", extent.ToString(), "; give its size with --dims");
    }
    if (axes.empty() ? extent != 1 : !named[axis]) shape.push_back(extent);
  }
  return {Reshape(x, shape)};
}

Values BuildTile(OnnxCall& call) {
  const Value x = call.Input(0);
  const Shape repeats = call.Require(call.Extents(1, Sign::kNotNegative), "repeats");
  if (repeats.size() != x.rank()) {
    return call.Fail("has ", repeats.size(), " repeats for ", x.type().ToString());
  }
  op::View view{.starts = Shape(x.rank())};
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) view.axes.push_back({repeats[axis]});
    view.axes.push_back({shape[axis], axis, 1});
    shape[axis] = shape[axis] * repeats[axis];
  }
  return {Reshape(call.builder().Add(view, {x}), shape)};
}

// How an image's blocks lie in its channels.
struct Blocks {
  explicit Blocks(OnnxCall& call)
      : size(call.Require(call.Attribute<int64_t>("blocksize"), "the attribute 'blocksize'")),
        channel_first(call.Choice("mode", {"DCR", "CRD"}) == 1) {
    const Value x = call.Input(0);
    if (x.rank() != 4 || !ProvablyLess(0, size)) {
      call.Fail("cannot cut ", x.type().ToString(), " into blocks of ", size.ToString());
    }
  }

  Expr size;
  bool channel_first;
};

Values BuildDepthToSpace(OnnxCall& call) {
  const auto [size, channel_first] = Blocks(call);
  if (call.failed()) return {};
  const Value x = call.Input(0);
  const Shape from = x.shape();
  const Expr channels = from[1] / (size * size);
  const Value spread =
      channel_first ? Transpose(Reshape(x, {from[0], channels, size, size, from[2], from[3]}),
                                {0, 1, 4, 2, 5, 3})
                    : Transpose(Reshape(x, {from[0], size, size, channels, from[2], from[3]}),
                                {0, 3, 4, 1, 5, 2});
  return {Reshape(spread, {from[0], channels, from[2] * size, from[3] * size})};
}

Values BuildSpaceToDepth(OnnxCall& call) {
  const auto [size, channel_first] = Blocks(call);
  if (call.failed()) return {};
  const Value x = call.Input(0);
  const Shape from = x.shape();
  const Value cut = Reshape(x, {from[0], from[1], from[2] / size, size, from[3] / size, size});
  const Value stacked =
      Transpose(cut, channel_first ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4});
  return {Reshape(stacked, {from[0], from[1] * size * size, from[2] / size, from[3] / size})};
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

constexpr auto kShapeOps = std::to_array<OnnxOp>({
    {"Concat", OnnxOp::kAnyNumber, BuildConcat},
    {"DepthToSpace", 1, BuildDepthToSpace},
    {"Expand", 2, BuildExpand},
    {"Flatten", 1, BuildFlatten},
    {"Reshape", 2, BuildReshape},
    {"SpaceToDepth", 1, BuildSpaceToDepth},
    {"Squeeze", 2, BuildSqueeze},
    {"Tile", 2, BuildTile},
    {"Transpose", 1, BuildTranspose},
    {"Unsqueeze", 2, BuildUnsqueeze},
});

}  // namespace

absl::Span<const OnnxOp> OnnxShapeOps() { return kShapeOps; }

}  // namespace cinn_like
