#include "passes/graph/unsorted_rows.h"

#include <algorithm>
#include <cmath>

#include "hlir/bit_cast.h"
#include "hlir/ops.h"
#include "hlir/value_bounds.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

constexpr int kRankPlace = op::WeightedSelect::kRankPlace;

// Floats that are not negative are in the order of their bits, once the zeros and the NaNs are each
// one value.
Value RanksOf(Value x, Order order) {
  if (!IsFloat(x.dtype()) || !IsNeverNegative(x)) return RanksInOrder(x, order);
  constexpr double kMagnitudeBits = 0x7fffffff;
  constexpr double kLeastNan = 0x7f800001;
  const Value bits = BitCast(Widened(x), kU32);
  const Value ranks =
      Min(Map(kAnd, {bits, ScalarLike(bits, kMagnitudeBits)}), ScalarLike(bits, kLeastNan));
  return order == Order::kAscending ? ranks : Map(kNot, {ranks});
}

}  // namespace

Value KeysOf(Value ranks, Value positions) {
  return Map(kOr, {Map(kShiftLeft, {Cast(ranks, kU64), ranks.builder().Constant(kU64, kRankPlace)}),
                   Cast(positions, kU64)});
}

Value NoKey(Builder& b) {
  return b.Constant(Tensor::FromScalar(Scalar::FromBits(kU64, op::WeightedSelect::kNoKey)));
}

// ValueBounds takes -0 for 0, so it misses the -inf that is its reciprocal.
bool IsNeverNegative(Value x) {
  if (!x.builder().status().ok()) return false;
  const Graph& graph = x.builder().graph();
  const std::vector<Bounds> bounds = ValueBounds(graph);
  // Whether an element may have its sign bit set, and whether one may lie outside its bounds.
  std::vector<bool> has_sign(graph.size()), escapes(graph.size());
  for (NodeId id = 0; id <= x.id(); ++id) {
    const Node& node = graph[id];
    if (node.Is(kAbs) || node.Is(kExp) || node.Is(kSigmoid) || node.type.dtype == kBool) continue;
    const std::vector<NodeId>& from = node.operands;
    const auto is_signed = [&](NodeId operand) -> bool { return has_sign[operand]; };
    const bool inverts = node.Is(kRsqrt) || (node.Is(kPow) && bounds[from[1]].low < 0);
    const bool inverts_sign = node.Is(kDiv) ? has_sign[from[1]] : inverts && has_sign[from[0]];
    const double low = bounds[id].low;
    const bool inherits_sign =
        node.Is(kMax) ? std::ranges::all_of(from, is_signed) : std::ranges::any_of(from, is_signed);
    has_sign[id] = std::signbit(low) || (low == 0 && inherits_sign);
    const bool inherits_escape =
        std::ranges::any_of(from, [&](NodeId operand) -> bool { return escapes[operand]; });
    const bool is_bounded = std::isfinite(low) || std::isfinite(bounds[id].high);
    escapes[id] = is_bounded && (inverts_sign || inherits_escape);
  }
  return bounds[x.id()].low >= 0 && !escapes[x.id()];
}

UnsortedRows::UnsortedRows(Value x, Order order)
    : b_(x.builder()),
      x_(IsNarrowFloat(x.dtype()) ? Cast(x, x.dtype()) : x),
      ranks_(RanksOf(x_, order)) {}

Value UnsortedRows::positions() const { return ForEachElement(b_.Iota(length())); }

Value UnsortedRows::ForEachRow(Value value) const {
  Shape shape = x_.shape();
  shape.back() = 1;
  return value.type().elements() == 1 ? BroadcastTo(Reshape(value, {}), shape)
                                      : Reshape(value, shape);
}

Value UnsortedRows::ForEachElement(Value of_rows) const { return BroadcastTo(of_rows, x_.shape()); }

Value UnsortedRows::KeyAt(Expr place) {
  if (const auto found = keys_at_.find(place); found != keys_at_.end()) return found->second;
  const Value all = b_.Constant(kBool, 1);
  const Value key = place == 0              ? LeastKey(all)
                    : place == length() - 1 ? GreatestKey(all)
                                            : KeyAt(b_.Extent(place));
  return keys_at_.emplace(place, key).first->second;
}

// No row that a chip holds is too long to count in float32.
Value UnsortedRows::KeyAt(Value place) {
  return KeyReaching(b_.Constant(kF32, 1), Cast(place, kF32), /*exceeds=*/true);
}

Value UnsortedRows::KeyReaching(Value weights, Value limit, bool exceeds) {
  ++selections_;
  return b_.Add(op::WeightedSelect{exceeds}, {ranks_, ForEachElement(weights), ForEachRow(limit)});
}

Value UnsortedRows::LeastKey(Value chosen) const {
  return Reduce(Combiner::kMin, Select(chosen, Keys(), NoKey(b_)), {-1}, kKeepDims);
}

Value UnsortedRows::GreatestKey(Value chosen) const {
  return ReduceMax(Select(chosen, Keys(), b_.Constant(kU64, 0)), {-1}, kKeepDims);
}

Value UnsortedRows::WithinFirst(Expr count, Value value, Value otherwise) {
  if (ProvablyAtMost(length(), count)) return ForEachElement(value);
  // The first key and the last need no selection, and an empty part has no last element.
  const bool by_last = count != length() - 1 && ProvablyLess(0, count);
  return Select(by_last ? IsUpTo(KeyAt(count - 1)) : IsBefore(KeyAt(count)), value, otherwise);
}

Value UnsortedRows::At(Value data, Value key) const {
  return GatherElements(data, Cast(Cast(key, kU32), kI64), -1);
}

// In halves, which a GPU's registers hold.
Value UnsortedRows::Compare(ScalarOp of_positions, Value key) const {
  const Value rank = Cast(Map(kShiftRight, {key, ScalarLike(key, kRankPlace)}), kU32);
  const Value is_earlier = Map(of_positions, {Cast(positions(), kU32), Cast(key, kU32)});
  return Map(kOr, {Less(ranks_, rank), Map(kAnd, {Map(kEqual, {ranks_, rank}), is_earlier})});
}

}  // namespace cinn_like
