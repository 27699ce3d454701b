// Running folds, sorting, and reads and writes at computed coordinates. In every index, a negative
// value counts from the end, and one out of range is an error at run time.
#pragma once

#include <cstdint>
#include <optional>

#include "hlir/builder.h"

namespace cinn_like {

// Each element folded with all those before it on `axis`.
Value Scan(Combiner combiner, Value x, int64_t axis);

// The first `count` elements on `axis` once that is sorted, and their int64 positions. Equal
// elements keep their order, the two zeros are equal, and NaN is the greatest value.
enum class Order : bool { kAscending, kDescending };
struct Sorted {
  Value values;
  Value positions;
};
Sorted Sort(Value x, int64_t axis, Expr count, Order order);
// Unsigned integers of 32 bits, or of 64 for such an `x`, whose ascending order is that of Sort.
Value RanksInOrder(Value x, Order order);

// GatherElements for indices that need no check. One out of range reads the last element.
Value GatherClamped(Value data, Value indices, int axis);

// The last axis of `indices` holds coordinates on the axes of `data` after its first `batch_axes`,
// which both share. Each gives the slice of `data` there.
Value GatherNd(Value data, Value indices, int64_t batch_axes = 0);

// `data` with `updates` written, in row-major order, to where GatherNd or GatherElements would
// read. With a combiner they are folded into what is there.
Value ScatterNd(Value data, Value indices, Value updates, std::optional<Combiner> combiner = {});
Value ScatterElements(Value data, Value indices, Value updates, int64_t axis,
                      std::optional<Combiner> combiner = {});

// `cache` with `update` written along `axis`, from a position for each entry of the first axis.
// What passes the end is an error, or if it is `circular` goes on at the start.
Value UpdateCache(Value cache, Value update, Value positions, int64_t axis, bool circular);

// One value for each row of a matrix of this shape, repeated along the row.
Value ForEachColumn(Value of_rows, const Shape& shape);

// The int64 coordinate on `axis` of each element of `shape`, with extents of 1 on the other axes.
Value Coordinate(Builder& builder, const Shape& shape, int axis);

}  // namespace cinn_like
