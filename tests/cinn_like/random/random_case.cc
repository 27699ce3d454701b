#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "hlir/window_ops.h"
#include "tests/cinn_like/random/case.h"
#include "tests/cinn_like/random/steps.h"

namespace cinn_like::random {
namespace {

using Step = Bounded (*)(Sketch&, Bounded);

// Around the widths of vectors, warps and blocks, and the lengths at which schedules change.
Extents AnyExtents(Sketch& s) {
  // Equal extents let the wrong axis pass for the right one.
  if (s.OneIn(4)) {
    const auto side = s.OneOf<int64_t>({2, 4, 6, 16, 24, 33});
    return Extents(s.Between(2, side > 6 ? 3 : 4), side);
  }
  Extents extents;
  auto room = s.OneOf<int64_t>({300, 2000, 10000, 40000, kMostElements / 2});
  for (int rank = s.OneOf<int>({1, 2, 2, 2, 2, 3, 3, 3, 4}); rank > 0; --rank) {
    int64_t extent = int64_t{1} << s.Between(0, 10);
    if (rank == 1 && !s.OneIn(3)) extent = room / 16 * 16;
    extent *= s.OneOf<int>({1, 1, 1, 3, 5});
    while (extent > room) extent /= 2;
    extent = std::max<int64_t>(extent + s.OneOf<int>({0, 0, 0, 0, -1, 1, 2, 4}), 1);
    room = std::max<int64_t>(room / extent, 1);
    extents.push_back(s.OneIn(100) ? 0 : extent);
  }
  s.Shuffle(extents);
  return extents;
}

Extents Matrices(Sketch& s, int64_t deepest) {
  Extents extents;
  for (int64_t axes = s.Between(0, 2); axes > 0; --axes) extents.push_back(s.Between(1, 3));
  const bool deep = deepest > 256 && s.OneIn(6);
  extents.push_back(AnySide(s, deep ? 32 : extents.size() > 1 ? 96 : 256));
  extents.push_back(AnySide(s, deep ? 256 : std::min<int64_t>(deepest, 192)) * (deep ? 8 : 1));
  return extents;
}

Shape Images(Sketch& s) {
  Shape shape = s.ShapeUpTo({s.Between(1, 3)});
  const auto channels = s.OneOf<int64_t>({1, 3, 4, 8, 16, 24, 32, 48, 48, 56, 64});
  shape.emplace_back(channels);
  Extents sides(s.OneOf<int>({1, 2, 2, 2, 2, 3}));
  for (int64_t& side : sides)
    side = channels >= 48 ? s.Between(4, 7) : s.Between(2, sides.size() > 2 ? 6 : 16);
  for (Expr side : s.ShapeUpTo(sides)) shape.push_back(side);
  return shape;
}

// The convolution that networks are made of, and so that rewrites aim at, on a few infinities.
Bounded CommonLayer(Sketch& s) {
  const Shape shape = {1, 48, 8, 7};
  const Value x = s.Input(kF32, shape).value;
  const Value spoiled = Less(s.Feed(kI32, shape, 0, 2000), s.builder.Constant(kI32, 1));
  const Value weights = s.Weights(kF32, {48, 48, 3, 3}).value;
  const WindowAxis axis{.size = 3, .before = 1, .after = 1};
  return {
      Convolution(Select(spoiled, ScalarLike(x, INFINITY), x), weights, std::nullopt, {axis, axis}),
      48 * 9 * kSmall * kSmall};
}

Bounded Pointwise(Sketch& s, Bounded x) {
  const int64_t kind = s.Between(0, 7);
  if (kind < 1) return Convert(x, s.AnyType());
  if (s.OneIn(8)) return OnTheBrink(s, x);
  return kind < 4 ? AnyMap(s, x) : Combine(s, x, s.Partner(x.value, x.dtype()));
}

Bounded AnyStep(Sketch& s, Bounded x) {
  if (s.OneIn(10)) return ByPosition(s, x);
  if (s.OneIn(12))
    return s.OneOf<Step>({Rank, Rank, Rotate, WriteToCache, Aggregate, RunningFold})(s, x);
  if (s.OneIn(25)) return ThroughStorage(s, x);
  const int64_t kind = s.Between(0, 49);
  if (kind < 17) return Pointwise(s, x);
  if (kind < 23) return Fold(s, x, static_cast<KeepDims>(s.OneIn(2)));
  if (kind < 29) {
    s.pool.push_back(Fold(s, x, kKeepDims));
    return Combine(s, x, Convert(s.pool.back(), x.dtype()));
  }
  if (kind < 39) return Views(s, x);
  if (kind < 42) return Join(s, x);
  if (kind < 45) return Take(s, x);
  if (kind < 46) return Put(s, x);
  if (kind < 47) return RunningFold(s, x);
  return kind < 48 ? Pool(s, x) : Multiply(s, x);
}

// For [rows, segments, points], or what folding those has left.
Bounded AroundSegments(Sketch& s, Bounded x) {
  if (s.OneIn(4)) return Pointwise(s, x);
  s.pool.push_back(
      FoldAxes(s, x, s.OneOf<Extents>({{2}, {2}, {2}, {1, 2}, {1, 2}, {0, 1, 2}}), kKeepDims));
  return s.OneIn(3) ? s.pool.back() : Combine(s, x, Convert(s.pool.back(), x.dtype()));
}

void Chain(Sketch& s, int64_t count, Step step) {
  for (; count > 0; --count) s.pool.push_back(step(s, s.pool.back()));
}

void Branch(Sketch& s, int64_t count) {
  for (; count > 0; --count) s.pool.push_back(AnyStep(s, s.Recent()));
}

// A token's way through a layer: a norm, a projection, a rotary embedding, and a cache.
void Decode(Sketch& s, DType type) {
  s.pool.push_back(
      s.Input(type, s.ShapeUpTo({s.OneOf<int64_t>({1, 1, 3, 16, 40}), AnySide(s, 256)})));
  if (s.OneIn(2)) {
    const Bounded x = s.pool.back();
    s.pool.push_back(Combine(s, x, Convert(FoldAxes(s, x, {1}, kKeepDims), type)));
  }
  Chain(s, 1, Multiply);
  Chain(s, s.Between(0, 1), Rotate);
  Chain(s, s.Between(0, 1), WriteToCache);
}

// Ops before and after a window, in either layout, and at times a reduction of each pixel.
void SlideWindows(Sketch& s, DType type) {
  // A convolution's windows are unrolled only if they are many.
  const bool convolves = s.OneIn(4);
  const bool channels_last = convolves || s.OneIn(2);
  Shape shape = s.ShapeUpTo({s.Between(1, 3)});
  for (int i = 0; i < 2; ++i)
    shape.emplace_back(convolves ? s.Between(28, 31) : s.OneOf<int64_t>({4, 7, 8, 16, 16, 19, 32}));
  const auto channels = s.OneOf<int64_t>({40, 48, 64, convolves ? 41 : 16});
  shape.insert(channels_last ? shape.end() : shape.begin() + 1, channels);
  s.pool.push_back(s.Input(type, shape));
  Chain(s, s.Between(0, 2), Pointwise);
  const Bounded x = s.pool.back();
  s.pool.push_back(convolves ? ConvolveDepthwise(s, x) : Stencil(s, x, channels_last ? 1 : 2));
  Chain(s, s.Between(0, 2), Pointwise);
  if (s.OneIn(2)) return;
  const Bounded y = s.pool.back();
  const Bounded folded = FoldAxes(s, y, {channels_last ? 3 : 1}, kKeepDims);
  s.pool.push_back(Combine(s, y, Convert(folded, y.dtype())));
}

// Layers that each read all the tensors so far, and so differ only in their sizes.
void DenseBlock(Sketch& s, DType type) {
  const Shape shape =
      s.ShapeUpTo({s.Between(1, 3), s.Between(1, 9), s.OneOf<int64_t>({1, 7, 49, 400})});
  std::vector<Value> parts;
  for (int64_t count = s.Between(6, 12); count > 0; --count) {
    parts.push_back(s.Input(type, shape).value);
    if (count > 3) continue;
    const Value all = Concat(parts, 1);
    s.pool.push_back({Max(all, s.Input(type, {all.shape()[1], 1}).value)});
  }
}

// Chance alone would seldom give long rows, tensor cores, convolutions or attention sizes that they
// like, so some graphs start out for them.
// Returns an output that rounds, if there is one.
std::optional<Value> Grow(Sketch& s) {
  const int64_t theme = s.Between(0, 19);
  const DType type = theme < 13 || s.OneIn(8)
                         ? s.AnyType()
                         : s.OneOf<DType>({kF16, kF16, kF16, kBF16, kF32, kF32});
  s.aligned = theme >= 13 && IsNarrowFloat(type) && !s.OneIn(3);
  if (theme < 1 && s.OneIn(2)) {
    // Rows that a warp, a block and a cluster select from.
    Shape shape = s.ShapeUpTo({s.Between(1, 3), s.Between(1, 2)});
    shape.emplace_back(s.OneOf<int64_t>({512, 1003, 2050, 4096, 9000, 20001}));
    s.pool.push_back(s.Input(type, shape));
    Chain(s, s.Between(0, 2), Pointwise);
    Chain(s, 1, Sample);
    return std::nullopt;
  }
  if (theme < 1) {
    // Rows around 16,384, where one pass starts to take two statistics.
    const int64_t length = s.OneOf<int64_t>({16384, 16385, 16392, 20001, 32768, 50000});
    Extents extents = {s.Between(1, 3), length};
    if (s.OneIn(5)) std::swap(extents[0], extents[1]);
    s.pool.push_back(s.Input(type, s.ShapeUpTo(extents)));
    Chain(s, s.Between(0, 2), Pointwise);
    if (s.OneIn(2)) Chain(s, 1, s.OneOf<Step>({Rank, RunningFold, Aggregate}));
    return Rounded(s, s.pool.back());
  }
  if (theme < 2) {
    Shape shape = s.ShapeUpTo({s.Between(1, 40), s.OneOf<int64_t>({2, 3, 8, 13, 32, 75})});
    shape.emplace_back(s.OneOf<int64_t>({2, 4, 8, 16, 32, 64, 3, 24}));
    if (s.OneIn(6)) shape = {s.Between(1, 5), s.Between(2, 6), s.OneOf<int64_t>({256, 1024})};
    s.pool.push_back(s.Input(type, shape));
    Chain(s, s.Between(2, 5), AroundSegments);
    Branch(s, s.Between(0, 2));
  } else if (theme < 3) {
    Decode(s, s.OneOf<DType>({kF16, kBF16, kF32}));
  } else if (theme < 4) {
    s.OneIn(3) ? DenseBlock(s, type) : SlideWindows(s, type);
  } else if (theme < 13) {
    s.pool.push_back(s.Input(type, s.ShapeUpTo(AnyExtents(s))));
    Branch(s, s.Between(2, 10));
  } else if (theme == 17 && s.OneIn(3)) {
    s.pool.push_back(CommonLayer(s));
    Chain(s, s.Between(0, 2), Pointwise);
  } else if (theme < 18) {
    const bool images = theme >= 16;
    s.pool.push_back(s.Input(type, images ? Images(s) : s.ShapeUpTo(Matrices(s, 2048))));
    if (!s.aligned) Chain(s, s.Between(0, 2), Pointwise);
    for (int layers = s.OneOf<int>({1, 1, 2}); layers > 0; --layers) {
      const auto multiply = s.OneIn(4)   ? MultiplyPastTheRange
                            : s.OneIn(4) ? MultiplyQuantised
                            : s.OneIn(3) ? MultiplyInChain
                                         : Multiply;
      Chain(s, 1, !images ? multiply : s.OneIn(4) ? Pool : Convolve);
      Chain(s, s.Between(0, 2), Pointwise);
    }
    Branch(s, s.Between(0, 2));
  } else {
    const DType real = IsFloat(type) ? type : kF16;
    // Only the queries may be extreme, since a kernel may skip a hidden key, and with it a NaN.
    Extents queries = Matrices(s, 128);
    if (s.OneIn(3)) queries.end()[-2] = s.OneOf<int64_t>({1, 1, 2, 5});
    s.pool.push_back(s.Input(real, s.ShapeUpTo(queries)));
    if (!s.aligned && s.OneIn(2))
      s.pool.push_back(Tame(Convert(Pointwise(s, s.pool.back()), real)));
    const Value attended = Attend(s, s.pool.back());
    return s.OneIn(3) ? SwapLastAxes(attended) : attended;
  }
  if (s.OneIn(3)) return Rounded(s, s.Recent());
  return std::nullopt;
}

}  // namespace

Case RandomCase(uint64_t seed, int halvings) {
  Sketch s(seed, halvings);
  const Numerics numerics = s.OneIn(5) ? Numerics::kStrict : Numerics::kDefault;
  const std::optional<Value> rounded = Grow(s);
  CHECK(s.builder.status().ok()) << "seed " << seed << ": " << s.builder.status();
  for (size_t i = 0; i < s.pool.size(); ++i) {
    const Value value = s.pool[i].value;
    const bool unread = s.builder.graph().consumers(value.id()).empty();
    if (unread || s.OneIn(8) || (!rounded && i + 1 == s.pool.size()))
      s.builder.Output(absl::StrCat("y", i), value);
  }
  if (rounded) s.builder.Output(std::string(kRoundedOutput), *rounded);
  return {s.builder.Build().value(), s.Runs(), numerics};
}

}  // namespace cinn_like::random
