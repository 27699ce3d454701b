// Running folds, and reads and writes at computed coordinates. In every index, a negative value
// counts from the end, and one out of range is an error at run time.
#pragma once

#include <cstdint>
#include <optional>

#include "hlir/builder.h"

namespace cinn_like {

// Each element folded with all those before it on `axis`.
Value Scan(Combiner combiner, Value x, int64_t axis);

// The last axis of `indices` holds coordinates on the axes of `data` after its first `batch_axes`,
// which both share. Each gives the slice of `data` there.
Value GatherNd(Value data, Value indices, int64_t batch_axes = 0);

// `data` with `updates` written, in row-major order, to where GatherNd or GatherElements would
// read. With a combiner they are folded into what is there.
Value ScatterNd(Value data, Value indices, Value updates, std::optional<Combiner> combiner = {});
Value ScatterElements(Value data, Value indices, Value updates, int64_t axis,
                      std::optional<Combiner> combiner = {});

// The int64 coordinate on `axis` of each element of `shape`, with extents of 1 on the other axes.
Value Coordinate(Builder& builder, const Shape& shape, int axis);

}  // namespace cinn_like
