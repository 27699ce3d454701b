#include "tests/cinn_like/random/sketch.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace cinn_like::random {
namespace {

// A few, or one stretch of the same, as a mask leaves.
void ScatterExtremes(Tensor& tensor, Draws& draws) {
  const DType type = tensor.dtype();
  std::vector<Scalar> extremes = {Scalar::Lowest(type), Scalar::Highest(type)};
  if (IsFloat(type))
    extremes.resize(4, Scalar::FromDouble(type, std::numeric_limits<double>::quiet_NaN()));
  const int64_t last = tensor.size() - 1;
  const bool stretch = draws.OneIn(4);
  for (int64_t count = stretch ? 1 : draws.Between(1, 4); count > 0; --count) {
    const Scalar extreme = draws.OneOf(extremes);
    const int64_t anywhere = draws.Between(0, last);
    const auto first = draws.OneOf<int64_t>({0, last, anywhere, anywhere});
    const int64_t end = stretch ? draws.Between(first, last) : first;
    for (int64_t i = first; i <= end; ++i) tensor.Set(i, extreme);
  }
}

}  // namespace

Sketch::Sketch(uint64_t seed, int halvings)
    : Draws(seed), halvings_(halvings), open_(OneIn(5)), extreme_(OneIn(3)) {}

Shape Sketch::ShapeUpTo(const Extents& extents) {
  Shape shape;
  for (size_t i = 0; i < extents.size(); ++i) {
    const int64_t most = std::max(extents[i] >> halvings_, std::min<int64_t>(extents[i], 2));
    shape.emplace_back(most);
    if (!open_ || most < 2 || (OneIn(3) && (i + 1 < extents.size() || !symbols_.empty()))) continue;
    if (i > 0 && extents[i] == extents[i - 1] && OneIn(2)) {
      shape[i] = shape[i - 1];
      continue;
    }
    const int64_t divisor = OneIn(5) ? std::gcd<int64_t>(most, 8) : 1;
    const auto limit = OneOf<int64_t>({most, kMaxElements, kMaxElements});
    const auto hint = OneOf<int64_t>({most, most, most / 2, most / 4, divisor});
    shape[i] = Expr::Symbol(absl::StrCat("n", symbols_.size()), {0, limit}, divisor,
                            hint / divisor * divisor);
    symbols_.push_back(shape[i]);
    largest_.Replace(shape[i], most);
  }
  return shape;
}

Extents Sketch::SomeAxes(int rank) {
  Extents axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (OneIn(3)) axes.push_back(axis);
  }
  if (axes.empty() && rank > 0) axes.push_back(OneIn(2) ? rank - 1 : Between(0, rank - 1));
  return axes;
}

DType Sketch::AnyType() {
  if (extreme_ && OneIn(2)) return OneOf<DType>({kF16, kBF16, kF32, kF64});
  if (OneIn(2)) return OneOf<DType>({kF32, kF32, kF16, kI32});
  // The storage types, which follow, have steps of their own.
  return kAllDTypes[Between(0, kF64)];
}

Tensor Sketch::Fill(const Recipe& recipe, Substitution& sizes, int run) {
  Extents extents;
  for (Expr extent : recipe.input.type.shape)
    extents.push_back(std::max<int64_t>(sizes(extent).value(), 0));
  Tensor tensor(recipe.input.type.dtype, extents);
  Draws draws(recipe.seed, run);
  const int64_t low = sizes(recipe.low).value();
  const int64_t high = std::max(sizes(recipe.high).value(), low);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.Set(i, Scalar::FromInt(tensor.dtype(), draws.Between(low, high)));
  if (recipe.extreme && tensor.size() > 0 && !draws.OneIn(4)) ScatterExtremes(tensor, draws);
  return tensor;
}

Value Sketch::Add(Recipe recipe, bool constant) {
  const Type& type = recipe.input.type;
  if (constant && StaticShape(type.shape) && recipe.high.is_constant()) {
    recipe.extreme = false;
    return builder.Constant(Fill(recipe, largest_, 0));
  }
  recipe.input.name = absl::StrCat("x", recipes_.size());
  recipes_.push_back(recipe);
  return builder.Input(recipe.input.name, type.dtype, type.shape);
}

Value Sketch::Feed(DType type, const Shape& shape, Expr low, Expr high, int constant_one_in) {
  const uint64_t seed = Bits();
  return Add({{"", {type, shape}}, low, high, seed}, OneIn(constant_one_in));
}

Bounded Sketch::Input(DType type, const Shape& shape) {
  const int64_t most = type == kBool ? 1 : kSmall;
  const uint64_t seed = Bits();
  Recipe recipe{{"", {type, shape}}, type == kBool ? 0 : -most, most, seed, extreme_};
  if (shape.empty() || Count(shape) * 2 > kMostElements || !OneIn(6))
    return {Add(recipe, OneIn(12))};
  const int64_t axis = OneIn(2) ? std::ssize(shape) - 1 : Between(0, std::ssize(shape) - 1);
  const auto start = OneOf<int64_t>({0, 1, 2, 4, 8});
  const auto step = OneOf<int64_t>({1, 1, 1, 2});
  const auto after = OneOf<int64_t>({0, 0, 1, 8});
  recipe.input.type.shape[axis] = shape[axis] * step + start + after;
  return {Slice(Add(recipe, /*constant=*/false), axis, start, shape[axis], step)};
}

Bounded Sketch::Weights(DType type, const Shape& shape) {
  if (OneIn(2)) return Input(type, shape);
  return {Add({{"", {type, shape}}, -kSmall, kSmall, Bits()}, /*constant=*/true)};
}

Bounded Sketch::Partner(Value x, DType type) {
  for (int tries = 0; tries < 4; ++tries) {
    const Bounded other = OneOf(pool);
    if (other.value.id() == x.id()) continue;
    Shape part = x.shape();
    for (Expr& extent : part) extent = OneIn(3) ? 1 : extent;
    if (Product(part) == other.value.type().elements())
      return Convert({Reshape(other.value, part), other.bound}, type);
    if (BroadcastShapes(x.shape(), other.value.shape()).value_or(Shape{-1}) == x.shape())
      return Convert(other, type);
  }
  Shape extents = x.shape();
  if (OneIn(4) && x.rank() > 1) {
    std::swap(extents[x.rank() - 1], extents[x.rank() - 2]);
    return {SwapLastAxes(Input(type, extents).value)};
  }
  if (OneIn(6) && x.rank() > 0)
    return Convert({builder.Iota(extents.back(), Between(-3, 3))}, type);
  // The algebra's rules look for these.
  if (OneIn(6)) return {builder.Constant(type, OneOf<double>({0, 1, 1, 2, -1}))};
  const bool broadcasts = OneIn(2);
  for (Expr& extent : extents) extent = broadcasts && OneIn(2) ? 1 : extent;
  return Input(type, extents);
}

std::vector<Run> Sketch::Runs() {
  std::vector<Run> runs(open_ ? 5 : 2);
  for (int number = 0; number < runs.size(); ++number) {
    Substitution sizes;
    for (Expr symbol : symbols_) {
      const int64_t any = Between(0, Most(symbol));
      auto size = OneOf<int64_t>(
          {0, 1, 1, 2, any, any, any, any / 8 * 8, symbol.hint(), symbol.hint() + 1});
      if (number < 2) size = number == 0 ? Most(symbol) : symbol.hint();
      size = std::min(size, Most(symbol)) / symbol.divisor() * symbol.divisor();
      sizes.Replace(symbol, runs[number].sizes[symbol.atom()->name] = size);
    }
    for (const Recipe& recipe : recipes_)
      runs[number].inputs.push_back({recipe.input.name, Fill(recipe, sizes, number)});
  }
  return runs;
}

Value SwapLastAxes(Value x) {
  Extents order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x.rank() - 1], order[x.rank() - 2]);
  return Transpose(x, order);
}

}  // namespace cinn_like::random
