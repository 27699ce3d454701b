#include "hlir/index_ops.h"

#include <utility>

#include "hlir/fitting_ops.h"
#include "hlir/ops.h"

namespace cinn_like {
namespace {

Shape Part(const Shape& shape, size_t first, size_t end) {
  return {shape.data() + first, shape.data() + end};
}

// An int64 in [0, extent). The gather counts from the end and checks the range.
Value Resolved(Value index, Expr extent) { return Gather(index.builder().Iota(extent), index, 0); }

// How many coordinates the last axis of `indices` holds, if `data` has that many axes from `first`.
std::optional<int> CoordinateCount(Value data, Value indices, int64_t first) {
  if (first >= 0 && first < indices.rank() && first <= data.rank()) {
    const Expr count = indices.shape().back();
    if (count.is_constant() && first + count.value() <= data.rank() &&
        Part(data.shape(), 0, first) == Part(indices.shape(), 0, first)) {
      return static_cast<int>(count.value());
    }
  }
  data.builder().Fail(BadInput("indices ", indices.type().ToString(), " do not fit ",
                               data.type().ToString(),
                               first == 0 ? "" : absl::StrCat(" with ", first, " batch axes")));
  return std::nullopt;
}

// The row-major position within `extents` of each list of coordinates.
Value Position(Value indices, const Shape& extents) {
  Builder& b = indices.builder();
  const Shape lists = Part(indices.shape(), 0, indices.rank() - 1);
  Value position = BroadcastTo(b.Extent(0), lists);
  for (int i = 0; i < extents.size(); ++i) {
    const Value coordinate = Resolved(Reshape(Slice(indices, -1, i, 1), lists), extents[i]);
    position = i == 0 ? coordinate : position * b.Extent(extents[i]) + coordinate;
  }
  return position;
}

Value ScatterRows(Value data, Expr rows, Expr width, Value positions, Value updates,
                  std::optional<Combiner> combiner) {
  const Expr count = positions.type().elements();
  const Value scattered = data.builder().Add(
      op::Scatter{combiner}, {Reshape(data, {rows, width}), Reshape(positions, {count}),
                              Reshape(updates, {count, width})});
  return Reshape(scattered, data.shape());
}

Value Misfit(Value data, Value indices, Value updates) {
  return data.builder().Fail(BadInput("cannot scatter ", updates.type().ToString(), " into ",
                                      data.type().ToString(), " by ", indices.type().ToString()));
}

}  // namespace

Value Scan(Combiner combiner, Value x, int64_t axis) {
  const std::optional<int> scanned = NormalizeAxis(x, axis, x.rank());
  return scanned ? x.builder().Add(op::Scan{combiner, *scanned}, {x}) : x;
}

Value GatherNd(Value data, Value indices, int64_t batch_axes) {
  for (int axis = 0; axis < batch_axes && axis < data.rank(); ++axis)
    indices = Fitted(indices, axis, data.shape()[axis]);
  const std::optional<int> count = CoordinateCount(data, indices, batch_axes);
  if (!count) return data;
  const Shape shape = data.shape();
  const Shape indexed = Part(shape, batch_axes, batch_axes + *count);
  const Shape lists = Part(indices.shape(), 0, indices.rank() - 1);
  // The gather itself resolves a lone coordinate.
  const Value position = *count == 1 ? Reshape(indices, lists) : Position(indices, indexed);
  op::Gather gather;
  Shape merged = Part(shape, 0, batch_axes);
  for (int axis = 0; axis < batch_axes; ++axis) gather.follows.push_back(axis);
  gather.follows.push_back(op::Gather::kIndexed);
  merged.push_back(Product(indexed));
  Shape result = lists;
  Shape thin = lists;
  for (Expr extent : Part(shape, batch_axes + *count, shape.size())) {
    gather.follows.push_back(static_cast<int>(result.size()));
    merged.push_back(extent);
    result.push_back(extent);
    thin.push_back(1);
  }
  return data.builder().Add(std::move(gather),
                            {Reshape(data, merged), BroadcastTo(Reshape(position, thin), result)});
}

Value ScatterNd(Value data, Value indices, Value updates, std::optional<Combiner> combiner) {
  const std::optional<int> count = CoordinateCount(data, indices, 0);
  if (!count) return data;
  const Shape indexed = Part(data.shape(), 0, *count);
  const Shape slice = Part(data.shape(), *count, data.rank());
  Shape expected = Part(indices.shape(), 0, indices.rank() - 1);
  expected.insert(expected.end(), slice.begin(), slice.end());
  updates = Fitted(updates, expected);
  if (updates.type() != Type{data.dtype(), expected}) return Misfit(data, indices, updates);
  return ScatterRows(data, Product(indexed), Product(slice), Position(indices, indexed), updates,
                     combiner);
}

Value ScatterElements(Value data, Value indices, Value updates, int64_t axis,
                      std::optional<Combiner> combiner) {
  const std::optional<int> indexed = NormalizeAxis(data, axis, data.rank());
  if (!indexed) return data;
  Builder& b = data.builder();
  const Shape shape = data.shape();
  const Shape written = indices.shape();
  updates = Fitted(updates, written);
  if (written.size() != shape.size() || updates.type() != Type{data.dtype(), written}) {
    return Misfit(data, indices, updates);
  }
  Value position = b.Extent(0);
  for (int i = 0; i < shape.size(); ++i) {
    if (i != *indexed && ProvablyLess(shape[i], written[i])) return Misfit(data, indices, updates);
    Value coordinate = i == *indexed ? indices : Coordinate(b, written, i);
    if (i == *indexed || !ProvablyAtMost(written[i], shape[i])) {
      coordinate = Resolved(coordinate, shape[i]);
    }
    position = i == 0 ? coordinate : position * b.Extent(shape[i]) + coordinate;
  }
  return ScatterRows(data, Product(shape), 1, position, updates, combiner);
}

Value Coordinate(Builder& builder, const Shape& shape, int axis) {
  Shape along(shape.size(), 1);
  along[axis] = shape[axis];
  return Reshape(builder.Iota(shape[axis]), along);
}

}  // namespace cinn_like
