#include "tests/cinn_like/random_graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/match.h"

namespace cinn_like {
namespace {

using enum ScalarOp;
using Extents = std::vector<int64_t>;

constexpr int64_t kMostElements = 300000;
constexpr int kOpenRuns = 7;
// The magnitude of inputs, and of values that were brought back down.
constexpr int64_t kSmall = 6;
constexpr double kExactInFloat32 = 1 << 24;

// A value, and for a float the greatest magnitude that it can have.
struct Bounded {
  Value value;
  double bound = kSmall;
};

// An input of whole numbers from `low` to `high`.
struct Recipe {
  op::Parameter input;
  Expr low, high;
  uint64_t seed;
};

Tensor Draw(const Recipe& recipe, Substitution& sizes) {
  Extents extents;
  for (Expr extent : recipe.input.type.shape) extents.push_back(sizes(extent).value());
  const int64_t low = sizes(recipe.low).value();
  return RandomIntegers(recipe.input.type.dtype, extents, low,
                        std::max(sizes(recipe.high).value(), low), recipe.seed);
}

// Each draw is a statement of its own, since C++ leaves the order of arguments open.
class Generator {
 public:
  Generator(uint64_t seed, RandomExtents extents, Builder& builder)
      : random_(seed), open_(extents == RandomExtents::kOpen), b_(builder) {}

  std::vector<RandomRun> Run() && {
    const DType type = AnyType();
    pool_.push_back(Input(type, AnyShape()));
    for (int64_t steps = Between(2, 12); steps > 0; --steps) Step();
    for (size_t i = 0; i < pool_.size(); ++i) {
      const bool unread = b_.graph().consumers(pool_[i].value.id()).empty();
      if (unread || OneIn(6) || i + 1 == pool_.size())
        b_.Output(absl::StrCat("exact", i), pool_[i].value);
    }
    if (OneIn(3)) AddStatistic(Recent());
    std::vector<RandomRun> runs;
    for (int number = 0; number < (open_ ? kOpenRuns : 1); ++number) runs.push_back(AnyRun(number));
    return runs;
  }

 private:
  // Sizes ----------------------------------------------------------------------------------------

  // No run has more.
  int64_t Most(Expr extent) { return largest_(extent).value(); }
  int64_t Count(const Shape& shape) { return Most(Product(shape)); }

  Shape AnyShape() {
    const Extents extents = AnyExtents();
    Shape shape(extents.begin(), extents.end());
    for (size_t i = 0; open_ && i < shape.size(); ++i) {
      if (extents[i] < 2 || (OneIn(3) && (i + 1 < shape.size() || !symbols_.empty()))) continue;
      const int64_t divisor = OneIn(5) ? std::gcd<int64_t>(extents[i], 8) : 1;
      const auto limit = OneOf<int64_t>({extents[i], kMaxElements, kMaxElements});
      const auto hint =
          OneOf<int64_t>({extents[i], extents[i], extents[i] / 2, extents[i] / 4, divisor});
      // Equal extents may be one symbol.
      shape[i] = Expr::Symbol(absl::StrCat("n", symbols_.size()), {0, limit}, divisor,
                              hint / divisor * divisor);
      if (i > 0 && extents[i] == extents[i - 1] && OneIn(2)) {
        shape[i] = shape[i - 1];
        continue;
      }
      symbols_.push_back(shape[i]);
      largest_.Replace(shape[i], extents[i]);
    }
    return shape;
  }

  RandomRun AnyRun(int number) {
    RandomRun run;
    Substitution sizes;
    for (Expr symbol : symbols_) {
      const int64_t any = Between(0, Most(symbol));
      int64_t size = OneOf<int64_t>(
          {0, 1, 1, 2, any, any, any, any / 8 * 8, symbol.hint(), symbol.hint() + 1});
      if (number < 2) size = number == 0 ? symbol.hint() : Most(symbol);
      size = std::min(size, Most(symbol)) / symbol.divisor() * symbol.divisor();
      sizes.Replace(symbol, run.sizes[symbol.atom()->name] = size);
    }
    for (const Recipe& recipe : recipes_)
      run.inputs.push_back({recipe.input.name, Draw(recipe, sizes)});
    return run;
  }

  // Draws
  // ------------------------------------------------------------------------------------------

  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  bool OneIn(int count) { return Between(1, count) == 1; }
  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[Between(0, std::ssize(choices) - 1)];
  }
  void Shuffle(Extents& values) {
    for (int64_t i = 1; i < values.size(); ++i) std::swap(values[i], values[Between(0, i)]);
  }

  DType AnyType() {
    if (OneIn(2)) return OneOf<DType>({kF32, kF32, kF16, kI32});
    return kAllDTypes[Between(0, kAllDTypes.size() - 1)];
  }

  // Around the widths of vectors, warps and blocks, and the lengths at which schedules change.
  Extents AnyExtents() {
    // Equal extents let the wrong axis pass for the right one.
    if (OneIn(4)) {
      const auto side = OneOf<int64_t>({2, 4, 6, 16, 24, 33});
      return Extents(Between(2, side > 6 ? 3 : 4), side);
    }
    Extents extents;
    int64_t room = OneOf<int64_t>({300, 10000, 50000, kMostElements / 2});
    for (int rank = OneOf<int>({1, 2, 2, 2, 2, 3, 3, 3, 4}); rank > 0; --rank) {
      int64_t extent = int64_t{1} << Between(0, 10);
      if (rank == 1 && !OneIn(3)) extent = room / 16 * 16;
      extent *= OneOf<int>({1, 1, 1, 3, 5});
      while (extent > room) extent /= 2;
      extent = std::max<int64_t>(extent + OneOf<int>({0, 0, 0, 0, -1, 1, 2, 4}), 1);
      room = std::max<int64_t>(room / extent, 1);
      extents.push_back(OneIn(100) ? 0 : extent);
    }
    Shuffle(extents);
    return extents;
  }

  Extents SomeAxes(int rank) {
    Extents axes;
    for (int axis = 0; axis < rank; ++axis) {
      if (OneIn(3)) axes.push_back(axis);
    }
    if (axes.empty() && rank > 0) axes.push_back(OneIn(2) ? rank - 1 : Between(0, rank - 1));
    return axes;
  }

  Bounded Recent() { return OneIn(2) ? pool_.back() : OneOf(pool_); }

  // Values
  // -----------------------------------------------------------------------------------------

  Value Feed(DType type, const Shape& shape, Expr low, Expr high, uint64_t seed) {
    const Recipe recipe{{absl::StrCat("x", recipes_.size()), {type, shape}}, low, high, seed};
    if (OneIn(12) && StaticShape(shape) && high.is_constant())
      return b_.Constant(Draw(recipe, largest_));
    recipes_.push_back(recipe);
    return b_.Input(recipe.input.name, type, shape);
  }

  Bounded Input(DType type, const Shape& shape) {
    const int64_t most = type == kBool ? 1 : kSmall;
    return {Feed(type, shape, type == kBool ? 0 : -most, most, random_())};
  }

  // A 16-bit float that may be inexact is rounded at once, or else the result would depend on
  // whether the plan stores it. Float16 would overflow beyond this bound.
  static Bounded Settle(Value value, double bound) {
    if (!IsNarrowFloat(value.dtype()) || bound <= 256) return {value, bound};
    return {Cast(value, value.dtype()), bound * 1.01};
  }
  static double Limit(DType type) { return type == kF16 ? 60000 : kExactInFloat32; }

  static Bounded Shrink(Bounded x, double bound, int64_t to = kSmall) {
    if (!IsFloat(x.value.dtype()) || x.bound <= bound) return x;
    const Value whole = Cast(x.value, kI32);
    const Value small = Map(kRem, {whole, ScalarLike(whole, static_cast<double>(to + 1))});
    return {Cast(small, x.value.dtype()), static_cast<double>(to)};
  }

  static Bounded Convert(Bounded x, DType to) {
    const DType from = x.value.dtype();
    if (from == to) return x;
    if (IsInteger(from) && IsFloat(to))
      return {Cast(Map(kRem, {x.value, ScalarLike(x.value, kSmall + 1)}), to)};
    if (from == kBool) return {Cast(x.value, to), 1};
    x = Shrink(x, Limit(to));
    return {Cast(x.value, to), x.bound * 1.01};
  }

  // A value that broadcasts to x's shape, from the graph so far where one does.
  Bounded Partner(Value x, DType type) {
    for (int tries = 0; tries < 4; ++tries) {
      const Bounded other = OneOf(pool_);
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
    if (OneIn(6) && x.rank() > 0) return Convert({b_.Iota(extents.back(), Between(-3, 3))}, type);
    const bool broadcasts = OneIn(2);
    for (Expr& extent : extents) extent = broadcasts && OneIn(2) ? 1 : extent;
    return Input(type, extents);
  }

  static Value SwapLastAxes(Value x) {
    Extents order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[x.rank() - 1], order[x.rank() - 2]);
    return Transpose(x, order);
  }

  // Ops
  // --------------------------------------------------------------------------------------------

  void Step() {
    const Bounded x = Recent();
    const int64_t kind = Between(0, 19);
    const bool has_elements = x.value.rank() > 0 && Count(x.value.shape()) > 0;
    if (kind < 5) return pool_.push_back(Combine(x, Partner(x.value, x.value.dtype())));
    if (kind < 6) return pool_.push_back(Convert(x, AnyType()));
    if (kind < 9) return pool_.push_back(Fold(x, static_cast<KeepDims>(OneIn(2))));
    if (kind < 12) {
      pool_.push_back(Fold(x, kKeepDims));
      return pool_.push_back(Combine(x, Convert(pool_.back(), x.value.dtype())));
    }
    if (kind < 16 || !has_elements) {
      Value view = x.value;
      for (int64_t count = Between(1, 3); count > 0; --count) view = AnyView(view);
      return pool_.push_back({view, x.bound});
    }
    if (kind < 17) return pool_.push_back(Join(x));
    if (kind < 19) return pool_.push_back({Take(x.value), x.bound});
    pool_.push_back(Multiply(x));
  }

  Bounded Combine(Bounded x, Bounded y) {
    const DType type = x.value.dtype();
    ScalarOp op = kSelect;
    if (type == kBool) {
      op = OneOf<ScalarOp>({kXor, kXor, kAnd, kOr, kMax, kEqual, kSelect});
    } else if (IsInteger(type) && OneIn(4)) {
      op = OneOf<ScalarOp>({kXor, kDiv, kMod, kOr});
    } else {
      op = OneOf<ScalarOp>({kAdd, kAdd, kSub, kSub, kMul, kMul, kMax, kMin, kLess, kSelect});
    }
    x = Shrink(x, op == kMul ? 200 : Limit(type) / 2);
    y = Shrink(y, op == kMul ? 200 : Limit(type) / 2);
    std::vector<Value> operands = {x.value, y.value};
    if (op == kSelect) operands.insert(operands.begin(), Partner(x.value, kBool).value);
    return Settle(Map(op, operands), op == kMul ? x.bound * y.bound : x.bound + y.bound);
  }

  Bounded Fold(Bounded x, KeepDims keep) {
    using enum Combiner;
    const Extents axes = SomeAxes(x.value.rank());
    double length = 1;
    for (int64_t axis : axes) length *= static_cast<double>(Most(x.value.shape()[axis]));
    auto combiner =
        OneOf<Combiner>({kSum, kSum, kSum, kSum, kProduct, kMax, kMin, kArgMax, kArgMin});
    if (length == 0) combiner = kSum;
    if (combiner != kSum && combiner != kProduct)
      return {Reduce(combiner, x.value, axes, keep), x.bound};

    if (x.value.dtype() == kBool) x = Convert(x, kI32);
    if (combiner == kProduct) {
      // Factors that neither vanish nor, for floats, grow.
      const Value one = ScalarLike(x.value, 1);
      const Value factor = IsFloat(x.value.dtype()) ? Select(Less(x.value, one), -one, one)
                                                    : Map(kOr, {x.value, one});
      return {Reduce(combiner, factor, axes, keep), 1};
    }
    if (length * kSmall > Limit(x.value.dtype())) x = Convert(x, kF32);
    x = Shrink(x, Limit(x.value.dtype()) / length);
    return Settle(ReduceSum(x.value, axes, keep), x.bound * length);
  }

  Value AnyView(Value x) {
    Shape extents = x.shape();
    const int64_t count = Count(extents);
    const int64_t kind = Between(0, 9);
    if (x.rank() == 0 || kind < 1) {
      const int64_t copies = std::clamp<int64_t>(kMostElements / (count + 1), 1, Between(1, 9));
      const auto added = extents.insert(extents.begin() + Between(0, x.rank()), 1);
      const Value spread = Reshape(x, extents);
      *added = copies;
      return BroadcastTo(spread, extents);
    }
    if (kind < 4) {
      Extents order(x.rank());
      std::iota(order.begin(), order.end(), 0);
      Shuffle(order);
      return Transpose(x, order);
    }
    const int axis = static_cast<int>(Between(0, x.rank() - 1));
    if (count == 0) return Slice(x, axis, 0, 0);
    if (kind < 7) return Reshape(x, Factors(extents));
    const Expr extent = extents[axis];
    if (kind < 8 && Most(extent) > 2 && count * 3 < kMostElements) return Windows(x, axis);
    const auto step = OneOf<int64_t>({1, 1, 1, 2, 3, -1, -2});
    const Expr skipped = Min(OneOf<Expr>({0, 0, 1, 8, extent / 2}), Max(extent - 1, 0));
    Expr taken = CeilDiv(extent - skipped, std::abs(step));
    if (!OneIn(2))
      taken = Min(taken, Between(OneIn(20) ? 0 : DivideUp(Most(taken), 2), Most(taken)));
    return Slice(x, axis, step > 0 ? skipped : extent - 1 - skipped, taken, step);
  }

  Shape Factors(const Shape& shape) {
    Shape factors(Between(1, 3), 1);
    const auto place = [&](Expr factor) {
      Expr& chosen = factors[Between(0, std::ssize(factors) - 1)];
      chosen = chosen * factor;
    };
    int64_t count = 1;
    for (Expr extent : shape) {
      count *= extent.divisor();
      if (!extent.is_constant()) place(extent / extent.divisor());
    }
    for (int64_t prime = 2; count > 1; ++prime) {
      for (; count % prime == 0; count /= prime) place(prime);
    }
    return factors;
  }

  // Overlapping windows of three along `axis`, as a new last axis.
  Value Windows(Value x, int axis) {
    op::View view{.starts = Shape(x.rank())};
    for (int i = 0; i < x.rank(); ++i) view.axes.push_back({x.shape()[i], i, 1});
    const int64_t stride = Between(1, 2);
    view.axes[axis] = {Max((x.shape()[axis] - 3) / stride + 1, 0), axis, stride};
    view.axes.push_back({3, axis, 1});
    return b_.Add(view, {x});
  }

  Bounded Join(Bounded x) {
    const int64_t axis = Between(0, x.value.rank() - 1);
    Shape extents = x.value.shape();
    if (Count(extents) * 2 > kMostElements) return x;
    const Expr whole = extents[axis];
    std::vector<Value> parts = {x.value};
    for (int64_t more = Between(1, 2); more > 0; --more) {
      extents[axis] = Min(whole, OneOf<Expr>({0, 1, 3, 8, whole / 2, whole}));
      Shape own = extents;
      if (OneIn(3)) own = {};
      Bounded part = Input(x.value.dtype(), own);
      if (OneIn(2)) {
        part = Partner(x.value, x.value.dtype());
        part.value = Slice(BroadcastTo(part.value, x.value.shape()), axis, 0, extents[axis]);
      }
      x.bound = std::max(x.bound, part.bound);
      const Value placed = BroadcastTo(part.value, extents);
      parts.insert(OneIn(2) ? parts.begin() : parts.end(), placed);
    }
    return {Concat(parts, axis), x.bound};
  }

  Value Take(Value x) {
    const int64_t axis = Between(0, x.rank() - 1);
    Shape extents = x.shape();
    const Expr extent = extents[axis];
    if (OneIn(4)) return GatherElements(x, Reduce(Combiner::kArgMax, x, {axis}, kKeepDims), axis);
    if (OneIn(3)) {
      const Value computed = BroadcastTo(Partner(x, kI32).value, x.shape());
      return GatherElements(x, Map(kMod, {computed, Cast(b_.Extent(extent), kI32)}), axis);
    }
    const auto type = OneOf<DType>({kI64, kI32, kI8, kU16, kU64});
    const Expr reach = SizeOf(type) < 4 ? Min(extent, 127) : extent;
    const Expr least = IsSigned(type) ? -reach : 0;
    if (!OneIn(2)) extents[axis] = Between(1, Most(extent));
    if (OneIn(2))
      return Gather(x, Feed(type, {extents[axis]}, least, reach - 1, Most(extent)), axis);
    return GatherElements(x, Feed(type, extents, least, reach - 1, Most(extent)), axis);
  }

  Bounded Multiply(Bounded x) {
    const Shape extents = x.value.shape();
    const int64_t depth = Most(extents.back());
    const int64_t width = std::min(Between(1, 40), kMostElements * 2 / Count(extents));
    if (width == 0 || depth * kSmall * kSmall > kExactInFloat32) return x;
    const auto growth = static_cast<double>(depth * kSmall);
    if (x.value.dtype() == kBool || growth * kSmall > Limit(x.value.dtype())) x = Convert(x, kF32);
    x = Shrink(x, Limit(x.value.dtype()) / growth);
    return Settle(MatMul(x.value, Input(x.value.dtype(), {extents.back(), width}).value),
                  x.bound * growth);
  }

  // The epsilon and the offset keep rows of equal elements from magnifying rounding errors.
  void AddStatistic(Bounded x) {
    if (x.value.rank() == 0) return;
    const Value small = Shrink(Convert(x, OneOf<DType>({kF16, kF32, kF32, kF64})), kSmall).value;
    const Extents axes = SomeAxes(small.rank());
    b_.Output("rounded", OneIn(2) ? Softmax(small, axes[0]) : LayerNorm(small, axes, 1) + 1);
  }

  std::mt19937_64 random_;
  const bool open_;
  Builder& b_;
  std::vector<Bounded> pool_;
  std::vector<Recipe> recipes_;
  std::vector<Expr> symbols_;
  Substitution largest_;
};

}  // namespace

std::vector<RandomRun> BuildRandomGraph(uint64_t seed, RandomExtents extents, Builder& builder) {
  return Generator(seed, extents, builder).Run();
}

bool IsExactOutput(absl::string_view name) { return absl::StartsWith(name, "exact"); }

}  // namespace cinn_like
