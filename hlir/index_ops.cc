#include "hlir/index_ops.h"

#include <cstdlib>
#include <numeric>
#include <utility>

#include "hlir/bit_cast.h"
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

// The data's first axes are a `batch`, and `positions` count within the rest of its first
// `indexed`.
Value ScatterRows(Value data, size_t batch, size_t indexed, Value positions, Value updates,
                  op::Scatter scatter) {
  if (!data.builder().status().ok()) return data;
  const Shape shape = data.shape();
  const auto in_batch = [&](Value x, const Shape& rest) {
    Shape whole = Part(shape, 0, batch);
    whole.insert(whole.end(), rest.begin(), rest.end());
    return Reshape(x, whole);
  };
  const Expr rows = Product(Part(shape, batch, indexed));
  const Expr width = Product(Part(shape, indexed, shape.size()));
  const Expr count = Product(Part(positions.shape(), batch, positions.rank()));
  const std::vector<Value> operands = {in_batch(data, {rows, width}), in_batch(positions, {count}),
                                       in_batch(updates, {count, width})};
  return Reshape(data.builder().Add(scatter, operands), shape);
}

Value Misfit(Value data, Value indices, Value updates) {
  return data.builder().Fail(BadInput("cannot scatter ", updates.type().ToString(), " into ",
                                      data.type().ToString(), " by ", indices.type().ToString()));
}

Value Bits(Value like, uint64_t bits) {
  return like.builder().Constant(Tensor::FromScalar(Scalar::FromBits(like.dtype(), bits)));
}

Value Shifted(Value x, int left) {
  return Map(left > 0 ? ScalarOp::kShiftLeft : ScalarOp::kShiftRight, {x, Bits(x, std::abs(left))});
}
Value TopBit(Value like) { return Bits(like, uint64_t{1} << (8 * SizeOf(like.dtype()) - 1)); }
Value BitsOf(Value x) { return BitCast(Widened(x), x.dtype() == kF64 ? kI64 : kI32); }

// Unsigned integers of 32 or 64 bits, in the order of x.
Value Ranks(Value x) {
  using enum ScalarOp;
  const DType type = SizeOf(x.dtype()) == 8 ? kU64 : kU32;
  if (!IsFloat(x.dtype())) {
    const Value bits = Cast(x, type);
    return IsSigned(x.dtype()) ? Map(kXor, {bits, TopBit(bits)}) : bits;
  }
  // Adding 0 makes it of -0.
  const Value bits = BitsOf(Widened(x) + 0.0);
  const Value flipped = Map(kOr, {Shifted(bits, 1 - 8 * SizeOf(type)), TopBit(bits)});
  const Value ranks = Cast(Map(kXor, {bits, flipped}), type);
  return Select(Map(kIsNan, {x}), Bits(ranks, ~uint64_t{0}), ranks);
}

Value Oriented(Value ranks, Order order) {
  return order == Order::kAscending ? ranks : Map(ScalarOp::kNot, {ranks});
}

// The inverse of Ranks, for uint32 ranks. `signs` has the top bit of each negative zero.
Value FromRanks(Value ranks, Value signs, DType type) {
  using enum ScalarOp;
  const Value bits = Cast(Map(kXor, {ranks, TopBit(ranks)}), kI32);
  if (!IsFloat(type)) return Cast(IsSigned(type) ? bits : ranks, type);
  const Value flipped = Shifted(Cast(Shifted(bits, -31), kU32), -1);
  return Cast(BitCast(Map(kOr, {Map(kXor, {Cast(bits, kU32), flipped}), signs}), kF32), type);
}

// From the top, a key has a uint32 rank, the element's position, and one bit that only goes along.
constexpr int kRankPlace = op::Sort::kPositionBits + 1;

Value SortedKeys(Value ranks, Value last_bits, int axis, Expr count) {
  if (!ranks.builder().status().ok()) return ranks;
  const Value positions = Cast(Coordinate(ranks.builder(), ranks.shape(), axis), kU32);
  const Value low = Cast(Map(ScalarOp::kOr, {Shifted(positions, 1), last_bits}), kU64);
  return ranks.builder().Add(op::Sort{axis, count, kRankPlace, int64_t{~uint32_t{0}}},
                             {Map(ScalarOp::kOr, {Shifted(Cast(ranks, kU64), kRankPlace), low})});
}

Value PositionsIn(Value keys) { return Cast(Shifted(Shifted(Cast(keys, kU32), 1), -2), kI64); }

// The second sort is stable, so it keeps the first one's order where the high halves are equal.
Value PositionsByHalves(Value ranks, int axis, Expr count) {
  if (!ranks.builder().status().ok()) return ranks;
  const Value none = ranks.builder().Constant(kU32, 0);
  const Value by_low = PositionsIn(SortedKeys(Cast(ranks, kU32), none, axis, ranks.shape()[axis]));
  const Value high = GatherClamped(Cast(Shifted(ranks, -32), kU32), by_low, axis);
  return GatherClamped(by_low, PositionsIn(SortedKeys(high, none, axis, count)), axis);
}

// For a few of many, so that only those are sorted twice. They are all whose high halves are below
// the count-th, and those of the others with that half whose low halves are least.
Value PositionsOfFew(Value ranks, int axis, Expr count) {
  using enum ScalarOp;
  Builder& b = ranks.builder();
  const Value high = Shifted(ranks, -32);
  const Value keys = SortedKeys(Cast(high, kU32), b.Constant(kU32, 0), axis, count);
  const Value last = Shifted(Slice(keys, axis, count - 1, 1), -kRankPlace);
  const Value tie = Cast(Cast(ranks, kU32), kU64) + 1;
  const Value rank = Select(Less(high, last), Bits(ranks, 0),
                            Select(Less(last, high), Bits(ranks, uint64_t{1} << 33), tie));
  if (!b.status().ok()) return ranks;
  const Value places = Cast(Coordinate(b, ranks.shape(), axis), kU64);
  const Value chosen =
      b.Add(op::Sort{axis, count}, {Map(kOr, {Shifted(rank, op::Sort::kPositionBits), places})});
  const Value few = Cast(Map(kAnd, {chosen, Bits(chosen, op::Sort::kLongest - 1)}), kI64);
  return GatherClamped(few, PositionsByHalves(GatherClamped(ranks, few, axis), axis, count), axis);
}

}  // namespace

Value ForEachColumn(Value of_rows, const Shape& shape) {
  Shape thin = of_rows.shape();
  thin.push_back(1);
  return BroadcastTo(Reshape(of_rows, thin), shape);
}

Value GatherClamped(Value data, Value indices, int axis) {
  op::Gather gather{.follows = std::vector<int>(data.rank()), .clamps = true};
  std::iota(gather.follows.begin(), gather.follows.end(), 0);
  if (axis < data.rank()) gather.follows[axis] = op::Gather::kIndexed;
  return data.builder().Add(std::move(gather), {data, indices});
}

Value RanksInOrder(Value x, Order order) { return Oriented(Ranks(x), order); }

Sorted Sort(Value x, int64_t axis, Expr count, Order order) {
  const std::optional<int> sorted = NormalizeAxis(x, axis, x.rank());
  if (!sorted) return {x, x};
  if (IsStorageType(x.dtype())) {
    const auto [values, positions] = Sort(Cast(x, kF32), axis, count, order);
    return {Cast(values, x.dtype()), positions};
  }
  if (SizeOf(x.dtype()) == 8) {
    const bool are_few = ProvablyLess(0, count) && count.is_constant() &&
                         count.value() <= x.shape()[*sorted].range().max / 4;
    const Value positions =
        (are_few ? PositionsOfFew : PositionsByHalves)(RanksInOrder(x, order), *sorted, count);
    return {GatherClamped(x, positions, *sorted), positions};
  }
  const Value is_negative_zero = IsFloat(x.dtype())
                                     ? Map(ScalarOp::kEqual, {BitsOf(x), TopBit(BitsOf(x))})
                                     : x.builder().Constant(kBool, 0);
  const Value keys =
      SortedKeys(RanksInOrder(x, order), Cast(is_negative_zero, kU32), *sorted, count);
  const Value ranks = Oriented(Cast(Shifted(keys, -kRankPlace), kU32), order);
  return {FromRanks(ranks, Shifted(Cast(keys, kU32), 31), x.dtype()), PositionsIn(keys)};
}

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
  return ScatterRows(data, 0, *count, Position(indices, indexed), updates, {combiner});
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
  // The leading axes that the indices have whole are a batch.
  int batch = 0;
  while (batch < *indexed && written[batch] == shape[batch]) ++batch;
  Value position = b.Extent(0);
  for (int i = batch; i < shape.size(); ++i) {
    if (i != *indexed && ProvablyLess(shape[i], written[i])) return Misfit(data, indices, updates);
    Value coordinate = i == *indexed ? indices : Coordinate(b, written, i);
    if (i == *indexed || !ProvablyAtMost(written[i], shape[i])) {
      coordinate = Resolved(coordinate, shape[i]);
    }
    position = i == batch ? coordinate : position * b.Extent(shape[i]) + coordinate;
  }
  return ScatterRows(data, batch, shape.size(), position, updates, {combiner});
}

Value UpdateCache(Value cache, Value update, Value positions, int64_t axis, bool circular) {
  const std::optional<int> along = NormalizeAxis(cache, axis, cache.rank());
  if (!along) return cache;
  Builder& b = cache.builder();
  Shape shape = cache.shape();
  const Expr capacity = shape[*along];
  if (*along == 0 || update.rank() != cache.rank()) return Misfit(cache, positions, update);
  const Expr count = shape[*along] = update.shape()[*along];
  update = Fitted(update, shape);
  positions = Fitted(positions, Shape{shape[0]});
  if (update.type() != Type{cache.dtype(), shape} || positions.type() != Type{kI64, {shape[0]}} ||
      ProvablyLess(capacity, count))
    return Misfit(cache, positions, update);
  Shape thin(*along + 1, 1);
  thin[0] = shape[0];
  const Value first = Reshape(positions, thin);
  const Value steps = b.Iota(count);
  const Value end = b.Extent(capacity);
  const auto checked = [&] {
    // A negative position does not count from the end. The rows stay distinct in a run that fails.
    const Value wanted = Select(Less(first, b.Extent(0)), end, Min(first, end)) + steps;
    return Max(wanted, Resolved(wanted, capacity));
  };
  const Value rows =
      circular ? Map(ScalarOp::kMod, {Map(ScalarOp::kMod, {first, end}) + steps, end}) : checked();
  return ScatterRows(cache, *along, *along + 1, BroadcastTo(rows, Part(shape, 0, *along + 1)),
                     update, {.distinct = !circular || ProvablyAtMost(count, capacity)});
}

Value Coordinate(Builder& builder, const Shape& shape, int axis) {
  Shape along(shape.size(), 1);
  along[axis] = shape[axis];
  return Reshape(builder.Iota(shape[axis]), along);
}

}  // namespace cinn_like
