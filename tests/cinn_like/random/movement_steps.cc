#include <algorithm>
#include <numeric>

#include "hlir/bit_cast.h"
#include "hlir/index_ops.h"
#include "passes/group/group.h"
#include "tests/cinn_like/random/steps.h"

namespace cinn_like::random {
namespace {

bool HasElements(Sketch& s, Value x) { return x.rank() > 0 && s.Count(x.shape()) > 0; }

Shape Refactored(Sketch& s, const Shape& shape) {
  Shape factors(s.Between(1, 4), 1);
  const auto place = [&](Expr factor) {
    Expr& chosen = factors[s.Between(0, std::ssize(factors) - 1)];
    chosen = chosen * factor;
  };
  int64_t count = 1;
  for (Expr extent : shape) {
    // The algebra cannot always prove that a quotient times its divisor is the extent again.
    const bool splits =
        extent.is_constant() || extent / extent.divisor() * extent.divisor() == extent;
    const int64_t divisor = splits ? extent.divisor() : 1;
    count *= divisor;
    if (!extent.is_constant()) place(extent / divisor);
  }
  for (int64_t prime = 2; count > 1; ++prime) {
    for (; count % prime == 0; count /= prime) place(prime);
  }
  return factors;
}

// Overlapping windows of three along `axis`, as a new last axis.
Value Windows(Sketch& s, Value x, int axis) {
  op::View view{.starts = Shape(x.rank())};
  for (int i = 0; i < x.rank(); ++i) view.axes.push_back({x.shape()[i], i, 1});
  const int64_t stride = s.Between(1, 2);
  view.axes[axis] = {Max((x.shape()[axis] - 3) / stride + 1, 0), axis, stride};
  view.axes.push_back({3, axis, 1});
  return s.builder.Add(view, {x});
}

Value AnyView(Sketch& s, Value x) {
  Shape extents = x.shape();
  const int64_t count = s.Count(extents);
  const int64_t kind = s.Between(0, 9);
  if (x.rank() == 0 || kind < 1) {
    const int64_t copies = std::clamp<int64_t>(kMostElements / (count + 1), 1, s.Between(1, 9));
    const auto added = extents.insert(extents.begin() + s.Between(0, x.rank()), 1);
    const Value spread = Reshape(x, extents);
    *added = copies;
    return BroadcastTo(spread, extents);
  }
  if (kind < 4) {
    Extents order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    s.Shuffle(order);
    return Transpose(x, order);
  }
  const int axis = static_cast<int>(s.Between(0, x.rank() - 1));
  if (count == 0) return Slice(x, axis, 0, 0);
  if (kind < 7) return Reshape(x, Refactored(s, extents));
  const Expr extent = extents[axis];
  if (kind < 8 && s.Most(extent) > 2 && count * 3 < kMostElements) return Windows(s, x, axis);
  const auto step = s.OneOf<int64_t>({1, 1, 1, 2, 3, -1, -2});
  const Expr skipped = Min(s.OneOf<Expr>({0, 0, 1, 8, extent / 2}), Max(extent - 1, 0));
  Expr taken = CeilDiv(extent - skipped, std::abs(step));
  if (!s.OneIn(2))
    taken = Min(taken, s.Between(s.OneIn(20) ? 0 : DivideUp(s.Most(taken), 2), s.Most(taken)));
  return Slice(x, axis, step > 0 ? skipped : extent - 1 - skipped, taken, step);
}

// Dozens of shuffles, as in a network that shuffles its channels in each block. Their indices do
// not cancel, so a plan that joined them all would overflow.
Value Shuffles(Sketch& s, Value x) {
  const Shape whole = x.shape();
  const bool repeats = s.OneIn(2);
  const bool computes = x.dtype() != kBool && s.OneIn(2);
  Shape groups;
  Extents order;
  for (int64_t count = s.Between(8, 40); count > 0; --count) {
    if (groups.empty() || !repeats) {
      groups = Refactored(s, whole);
      order.resize(groups.size());
      std::iota(order.rbegin(), order.rend(), 0);
      if (s.OneIn(2)) s.Shuffle(order);
    }
    x = Reshape(Transpose(Reshape(x, groups), order), whole);
    if (computes) x = -x;
  }
  return x;
}

// Small negative integers have the bits of NaNs.
Value ViewAsFloats(Sketch& s, Value x) {
  const int size = SizeOf(x.dtype());
  const DType real = size == 2 ? s.OneOf<DType>({kF16, kBF16}) : size == 4 ? kF32 : kF64;
  return BitCast(AnyView(s, BitCast(x, real)), x.dtype());
}

// Of any integer type, and valid on an axis of `extent`.
Value Indices(Sketch& s, const Shape& shape, Expr extent) {
  const auto type = s.OneOf<DType>({kI64, kI64, kI32, kI8, kU16, kU64});
  const Expr reach = SizeOf(type) < 4 ? Min(extent, 127) : extent;
  return s.Feed(type, shape, IsSigned(type) ? -reach : 0, reach - 1);
}

}  // namespace

Bounded Views(Sketch& s, Bounded x) {
  if (HasElements(s, x.value) && s.OneIn(10)) return {Shuffles(s, x.value), x.bound};
  if (IsInteger(x.dtype()) && SizeOf(x.dtype()) > 1 && s.OneIn(6))
    return {ViewAsFloats(s, x.value), x.bound};
  for (int64_t count = s.Between(1, 3); count > 0; --count) x.value = AnyView(s, x.value);
  return x;
}

Bounded Join(Sketch& s, Bounded x) {
  Shape extents = x.value.shape();
  if (extents.empty() || s.Count(extents) * 2 > kMostElements) return x;
  const int64_t axis = s.Between(0, x.value.rank() - 1);
  const Expr whole = extents[axis];
  std::vector<Value> parts = {x.value};
  for (int64_t more = s.Between(1, s.Count(extents) < 5000 && s.OneIn(3) ? 9 : 2); more > 0;
       --more) {
    extents[axis] = Min(whole, s.OneOf<Expr>({0, 1, 3, 8, whole / 2, whole}));
    const Shape own = s.OneIn(3) ? Shape() : extents;
    const bool fresh = s.OneIn(2);
    Bounded part = fresh ? s.Input(x.dtype(), own) : s.Partner(x.value, x.dtype());
    if (!fresh)
      part.value = Slice(BroadcastTo(part.value, x.value.shape()), axis, 0, extents[axis]);
    x.bound = std::max(x.bound, part.bound);
    const Value placed = BroadcastTo(part.value, extents);
    parts.insert(s.OneIn(2) ? parts.begin() : parts.end(), placed);
  }
  return {Concat(parts, axis), x.bound};
}

Bounded Take(Sketch& s, Bounded x) {
  const Value data = x.value;
  if (!HasElements(s, data)) return x;
  const int64_t axis = s.Between(0, data.rank() - 1);
  Shape extents = data.shape();
  const Expr extent = extents[axis];
  if (s.OneIn(4)) {
    x.value = GatherElements(data, Reduce(Combiner::kArgMax, data, {axis}, kKeepDims), axis);
  } else if (s.OneIn(3)) {
    const Value computed = BroadcastTo(s.Partner(data, kI32).value, extents);
    const Value length = Cast(s.builder.Extent(extent), kI32);
    x.value = GatherElements(data, Map(ScalarOp::kMod, {computed, length}), axis);
  } else {
    if (!s.OneIn(2)) extents[axis] = s.Between(1, s.Most(extent));
    x.value = s.OneIn(2) ? Gather(data, Indices(s, {extents[axis]}, extent), axis)
                         : GatherElements(data, Indices(s, extents, extent), axis);
  }
  return x;
}

Bounded Put(Sketch& s, Bounded x) {
  if (!HasElements(s, x.value)) return x;
  Shape part = x.value.shape();
  const bool whole_rows = s.OneIn(2);
  const int64_t axis = whole_rows ? 0 : s.Between(0, x.value.rank() - 1);
  const Expr extent = part[axis];
  const int64_t count = s.Between(1, 30);
  part[axis] = count;
  if (s.Count(part) > kMostElements) return x;
  std::optional<Combiner> combiner;
  if (x.dtype() != kBool && !s.OneIn(3))
    combiner = s.OneOf<Combiner>({Combiner::kSum, Combiner::kSum, Combiner::kMax, Combiner::kMin});
  // So that every partial sum is exact in 16 bits.
  x = AtMost(64, x);
  const Value updates = s.Input(x.dtype(), part).value;
  const Value indices = Indices(s, whole_rows ? Shape{count, 1} : part, extent);
  return {whole_rows ? ScatterNd(x.value, indices, updates, combiner)
                     : ScatterElements(x.value, indices, updates, axis, combiner),
          x.bound + static_cast<double>(count * kSmall)};
}

}  // namespace cinn_like::random
