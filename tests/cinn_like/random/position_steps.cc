// Exporters spell masks, slices and transposes as arithmetic on positions, which passes then solve.
#include <algorithm>

#include "hlir/index_ops.h"
#include "tests/cinn_like/random/steps.h"

namespace cinn_like::random {
namespace {

using enum ScalarOp;

Value Mask(Sketch& s, const Shape& shape, int depth);

// An int64 that broadcasts to `shape`.
Value Number(Sketch& s, const Shape& shape, int depth) {
  Builder& b = s.builder;
  const int axis = static_cast<int>(s.Between(0, std::ssize(shape) - 1));
  const int64_t kind = s.Between(0, depth == 0 ? 5 : 19);
  if (kind < 3) return Coordinate(b, shape, axis);
  if (kind < 4) return b.Extent(shape[axis]);
  if (kind < 6) return b.Constant(kI64, static_cast<double>(s.Between(-3, 4)));
  if (kind < 7) return Reshape(b.Iota(Product(shape), s.Between(-2, 2)), shape);
  if (kind < 8) return Cast(Mask(s, shape, depth - 1), kI64);
  const Value x = Number(s, shape, depth - 1);
  if (kind < 9) return Map(s.OneOf<ScalarOp>({kNeg, kAbs, kSign, kNot}), {x});
  if (kind < 10) return Cast(Cast(x, s.OneOf<DType>({kI32, kI32, kI8, kU8, kU32, kBool})), kI64);
  if (kind < 11) return Scan(Combiner::kSum, BroadcastTo(x, shape), axis);
  const Value y = s.OneIn(2) ? ScalarLike(x, s.OneOf<double>({-2, -1, 1, 2, 2, 3, 8}))
                             : Number(s, shape, depth - 1);
  if (kind < 12) return Select(Mask(s, shape, depth - 1), x, y);
  return Map(s.OneOf<ScalarOp>({kAdd, kAdd, kSub, kSub, kMul, kDiv, kRem, kMod, kMin, kMax}),
             {x, y});
}

Value Mask(Sketch& s, const Shape& shape, int depth) {
  if (depth > 0 && s.OneIn(4)) {
    const Value x = Mask(s, shape, depth - 1);
    if (s.OneIn(3)) return Map(kNot, {x});
    const Value y = Mask(s, shape, depth - 1);
    return Map(s.OneOf<ScalarOp>({kAnd, kOr, kXor, kEqual}), {x, y});
  }
  const Value x = Number(s, shape, depth);
  const Value y = Number(s, shape, depth);
  return Map(s.OneOf<ScalarOp>({kLess, kLessEqual, kEqual, kNotEqual}), {x, y});
}

// Counting numbers or a triangle, at times with one element out of line.
Value Table(Sketch& s, int64_t rows, int64_t columns) {
  const bool counts = s.OneIn(2);
  Tensor table(counts ? kI64 : kBool, {counts ? 1 : rows, columns});
  const int64_t shift = s.Between(-3, 3);
  const bool lower = s.OneIn(2);
  for (int64_t i = 0; i < table.size(); ++i) {
    const bool inside = (i % columns <= i / columns + shift) == lower;
    table.Set(i, Scalar::FromInt(table.dtype(), counts ? i + shift : int64_t{inside}));
  }
  if (s.OneIn(3)) table.Set(s.Between(0, table.size() - 1), Scalar::FromInt(table.dtype(), 1));
  return s.builder.Constant(table);
}

}  // namespace

Bounded ByPosition(Sketch& s, Bounded x) {
  const Shape shape = x.value.shape();
  if (shape.empty() || s.Count(shape) == 0) return x;
  const int depth = static_cast<int>(s.Between(0, 2));
  const int64_t kind = s.Between(0, 9);
  if (kind < 1 && shape.size() > 1 && StaticShape(shape)) {
    const Value table = Table(s, shape.end()[-2].value(), shape.back().value());
    return Combine(s, x, Convert({table}, x.dtype()));
  }
  if (kind < 3) return Combine(s, x, Convert({Number(s, shape, depth + 1)}, x.dtype()));
  if (kind < 6) {
    const Bounded other = s.Partner(x.value, x.dtype());
    return {Select(Mask(s, shape, depth), x.value, other.value), std::max(x.bound, other.bound)};
  }
  const int64_t axis = s.Between(0, std::ssize(shape) - 1);
  const bool whole_slices = s.OneIn(2);
  const Shape taken = whole_slices ? Shape{CeilDiv(shape[axis], s.Between(1, 3))} : shape;
  const Value wanted = BroadcastTo(Number(s, taken, depth + 1), taken);
  const Value extent = s.builder.Extent(shape[axis]);
  const Value indices =
      s.OneIn(2) ? Map(kMod, {wanted, extent}) : Clamp(wanted, -extent, extent - 1);
  return {(whole_slices ? Gather : GatherElements)(x.value, indices, axis), x.bound};
}

}  // namespace cinn_like::random
