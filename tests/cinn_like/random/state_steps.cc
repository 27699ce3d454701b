#include <algorithm>

#include "hlir/index_ops.h"
#include "tests/cinn_like/random/steps.h"

namespace cinn_like::random {

Bounded Rank(Sketch& s, Bounded x) {
  if (x.value.rank() == 0) return x;
  const int64_t axis = s.OneIn(2) ? -1 : s.Between(0, x.value.rank() - 1);
  const Expr length = x.value.shape()[(axis + x.value.rank()) % x.value.rank()];
  const Expr count = Min(length, s.OneOf<Expr>({length, length, length / 3, 1, 2, 5, 8, 9, 50}));
  const auto [values, positions] = Sort(x.value, axis, count, static_cast<Order>(s.OneIn(2)));
  if (s.OneIn(2)) s.pool.push_back({positions});
  return s.OneIn(4) ? Bounded{positions} : Bounded{values, x.bound};
}

Bounded Sample(Sketch& s, Bounded x) {
  using enum ScalarOp;
  if (x.value.rank() == 0 || !ProvablyLess(9, x.value.shape().back())) return x;
  Shape each = x.value.shape();
  const Expr length = std::exchange(each.back(), 1);
  if (s.OneIn(5)) {
    const Value ranks =
        s.Feed(kU32, x.value.shape(), 0, s.OneOf<int64_t>({0, 3, 1000, 0xffffffff}));
    const Value given = Abs(AtMost(kSmall, Convert(x, kF32)).value);
    return {s.builder.Add(op::WeightedSelect{s.OneIn(2)},
                          {ranks, given, s.Feed(kF32, each, -1, length * kSmall)})};
  }
  const Expr count = s.OneOf<Expr>({length, length, length, Max(length / 3, 9), 9});
  const auto [values, positions] = Sort(x.value, -1, count, static_cast<Order>(s.OneIn(2)));
  Value weights = Abs(AtMost(kSmall, Convert({values, x.bound}, kF32)).value);
  const auto delayed = [&](Value row) {
    return s.OneIn(4) ? Pad(row, -1, 1, -1, ScalarLike(row, 0)) : row;
  };
  const auto cut = [&] {
    const Value sums = delayed(Scan(Combiner::kSum, delayed(weights), -1));
    const Value limit = s.Feed(kF32, each, -1, count * s.Between(1, kSmall));
    const ScalarOp compare = s.OneIn(2) ? kLess : kLessEqual;
    return delayed(s.OneIn(3) ? Map(compare, {limit, sums}) : Map(compare, {sums, limit}));
  };
  if (s.OneIn(2)) weights = Select(cut(), weights, ScalarLike(weights, 0));
  if (s.OneIn(4)) {
    const Value place = s.builder.Iota(count);
    const Value other = s.OneIn(2) ? s.Feed(kI64, each, -1, count + 1)
                                   : s.builder.Extent(s.OneOf<Expr>({0, 5, count - 1}));
    const auto compare = s.OneOf<ScalarOp>({kLess, kLessEqual, kEqual});
    weights = Select(s.OneIn(2) ? Map(compare, {place, other}) : Map(compare, {other, place}),
                     weights, ScalarLike(weights, 1));
  }
  const Bounded picked = s.OneIn(2) ? Bounded{values, x.bound} : Bounded{positions};
  const auto at = [&](Value places) {
    return Bounded{GatherElements(picked.value, places, -1), picked.bound};
  };
  switch (s.Between(0, 5)) {
    case 0:
      return {Slice(picked.value, -1, s.OneOf<Expr>({0, count / 2, count - 2}), s.Between(1, 2)),
              picked.bound};
    case 1:
      return at(s.Feed(kI64, each, -count, count - 1));
    case 2:
      return at(Reduce(Combiner::kArgMax, Cast(cut(), kI32), {-1}, kKeepDims));
    case 3:
      return Settle(ScatterElements(Cast(x.value, kBool), positions, cut(), -1), 1);
    case 4:
      return Settle(ReduceSum(weights, {-1}), static_cast<double>(s.Most(count) * kSmall));
    default:
      return at(Min(ReduceSum(Cast(cut(), kI64), {-1}, kKeepDims), s.builder.Extent(count - 1)));
  }
}

Bounded Rotate(Sketch& s, Bounded x) {
  Shape shape = x.value.shape();
  if (shape.empty() || !ProvablyDivisible(shape.back(), 2) || x.dtype() == kBool) return x;
  Value heads = x.value;
  if (ProvablyDivisible(shape.back(), 8) && s.OneIn(2)) {
    shape.back() = shape.back() / 8;
    shape.emplace_back(8);
    heads = Reshape(heads, shape);
  }
  const Expr half = shape.back() / 2;
  const Bounded low{Slice(heads, -1, 0, half), x.bound};
  const Bounded high{Slice(heads, -1, half, half), x.bound};
  if (s.OneIn(3)) return Combine(s, low, high);
  return Combine(s, {heads, x.bound}, {Concat({-high.value, low.value}, -1), x.bound});
}

Bounded WriteToCache(Sketch& s, Bounded x) {
  Shape shape = x.value.shape();
  if (shape.size() < 2 || s.Count(shape) == 0) return x;
  if (s.OneIn(2)) shape.insert(shape.end() - 1, 1);
  const Value update = Reshape(x.value, shape);
  const int64_t axis = std::max<int64_t>(std::ssize(shape) - s.Between(1, 2), 1);
  const int64_t room = s.Between(0, 9);
  shape[axis] = s.Most(shape[axis]) + room;
  if (s.Count(shape) > kMostElements) return x;
  const Value cache =
      s.builder.Add(op::Reshape{shape}, {s.Feed(x.dtype(), shape, -kSmall, kSmall)});
  const Value positions = s.Feed(kI64, {shape[0]}, 0, room + (s.OneIn(4) ? 1 : 0));
  Value updated = UpdateCache(cache, update, positions, axis, /*circular=*/s.OneIn(4));
  Value last = updated;
  // A second update, whose values are read from the first.
  if (s.OneIn(3)) {
    const Value read = Slice(updated, axis, 0, update.shape()[axis]);
    last = UpdateCache(updated, s.OneIn(2) ? read : Map(ScalarOp::kMax, {read, update}),
                       s.Feed(kI64, {shape[0]}, 0, room), axis, /*circular=*/false);
    if (s.OneIn(2)) updated = last;
  }
  s.builder.Output(absl::StrCat("cache", last.id()), last);
  return {updated, std::max<double>(x.bound, kSmall)};
}

Bounded Aggregate(Sketch& s, Bounded x) {
  Shape shape = x.value.shape();
  if (shape.empty() || x.dtype() == kBool) return x;
  const Expr count = shape[0];
  x = AtMost(kSmall, x);
  // So that every partial sum is exact.
  if (static_cast<double>((s.Most(count) + 1) * kSmall) > Limit(x.dtype())) return x;
  shape[0] = s.OneOf<int64_t>({1, 3, s.Most(count) / 4 + 1, 2 * s.Most(count) + 1});
  if (s.Count(shape) > kMostElements) return x;
  const Value table = s.OneIn(2) ? BroadcastTo(ScalarLike(x.value, 0), shape)
                                 : s.Feed(x.dtype(), shape, -kSmall, kSmall);
  if (shape.size() == 2 && s.OneIn(4)) {
    const Value firsts = s.Feed(kI64, {shape[0]}, -1, count);
    return Settle(s.builder.Add(op::RaggedReduce{Combiner::kSum},
                                {x.value, firsts, s.Feed(kI64, {shape[0]}, -1, Min(count, 9))}),
                  static_cast<double>(s.Most(count) * kSmall));
  }
  const auto combiner = s.OneOf<std::optional<Combiner>>(
      {Combiner::kSum, Combiner::kSum, Combiner::kMax, std::nullopt});
  return Settle(ScatterNd(table, s.Feed(kI64, {count, 1}, 0, shape[0] - 1), x.value, combiner),
                static_cast<double>((s.Most(count) + 1) * kSmall));
}

}  // namespace cinn_like::random
