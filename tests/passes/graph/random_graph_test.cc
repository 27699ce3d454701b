// Seeded random graphs, rich in what the rules look for, before and after the passes.
#include <algorithm>
#include <numeric>

#include "passes/graph/passes.h"
#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

constexpr int kSeeds = 250;

class RandomGraph {
 public:
  // A smooth graph has only float64 values and no steps, so that a tolerance can bound its error.
  RandomGraph(int seed, bool smooth) : random_(seed), smooth_(smooth) {
    for (const char* name : {"a", "b"}) {
      Shape shape(Below(4));
      for (Expr& extent : shape) extent = OneOf({1, 2, 3, 3, 4});
      values_.push_back(builder_.Input(name, AnyType(), shape));
    }
    for (int step = 0; step < 20; ++step) {
      const Value x = values_[values_.size() - 1 - Below(std::min<int>(values_.size(), 3))];
      const Value y = Below(2) == 0 ? Move(x) : smooth_ ? Smooth(x) : Compute(x);
      if (y.type().elements().value() <= 200) values_.push_back(y);
    }
  }

  // Every value is an output, or only the last.
  Graph Build(bool all) const { return GraphOf(all ? values_ : std::vector{values_.back()}); }

 private:
  int Below(int64_t count) { return static_cast<int>(random_() % count); }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  DType AnyType() {
    return smooth_ ? kF64 : OneOf({kF32, kF32, kF16, kF16, kBF16, kI32, kU8, kI64});
  }

  // Something of x's type.
  Value Partner(Value x) {
    if (Below(3) == 0) {
      return BroadcastTo(ScalarLike(x, OneOf({0.0, -0.0, 1.0, 2.0, 0.5, -1.0, 5.0})), x.shape());
    }
    for (int tries = 0; tries < 6; ++tries) {
      const Value other = values_[Below(values_.size())];
      if (other.type() == x.type()) return other;
    }
    return builder_.Constant(RandomTensor(x.dtype(), *StaticShape(x.shape()), random_, false));
  }

  std::vector<int64_t> SomeAxes(Value x) {
    std::vector<int64_t> axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (Below(2) == 0) axes.push_back(axis);
    }
    return axes;
  }

  Value Move(Value x) {
    Shape shape = x.shape();
    const int axis = Below(x.rank() + 1);
    const int choice = Below(7);
    if (axis == x.rank() || choice == 0) {
      if (x.rank() >= 4) return Reshape(x, {x.type().elements()});
      shape.insert(shape.begin() + axis, 1);
      const Value unit = Reshape(x, shape);
      shape[axis] = OneOf({1, 2, 3});
      return BroadcastTo(unit, shape);
    }
    const int64_t extent = shape[axis].value();
    if (choice == 1) {
      std::vector<int64_t> order(x.rank());
      std::iota(order.begin(), order.end(), 0);
      std::swap(order[axis], order[Below(x.rank())]);
      return Transpose(x, order);
    }
    if (choice == 2) {
      std::swap(shape[axis], shape[0]);
      std::erase(shape, Expr(1));
      return Reshape(x, shape);
    }
    if (choice == 3 || extent == 0) return Concat({Partner(x), x}, axis);
    if (choice == 4) return Gather(x, builder_.Iota(2, -1), axis);
    const int step = OneOf({1, 1, 2, -1});
    const int start = Below(extent);
    const int most = 1 + (step > 0 ? (extent - 1 - start) / step : start);
    return Slice(x, axis, start, Below(25) == 0 ? 0 : 1 + Below(most), step);
  }

  Value Compute(Value x) {
    switch (Below(8)) {
      case 0:
        return Cast(x, AnyType());
      case 1:
        return Map(OneOf({kNeg, kNeg, kAbs, kCopy, IsFloat(x.dtype()) ? kExp : kNot}), {x});
      case 2: {
        const std::vector<int64_t> axes = SomeAxes(x);
        const Combiner last = x.type().elements() == 0 ? Combiner::kMin : Combiner::kArgMax;
        const Value y = Reduce(OneOf({Combiner::kSum, Combiner::kMax, last}), x, axes, kKeepDims);
        return Below(2) == 0 ? y : BroadcastTo(y, x.shape());
      }
      case 3: {
        const Value condition = Map(kNot, {Less(x, Partner(x))});
        return Select(condition, x, Partner(x));
      }
      case 4:
        return x.rank() == 2 ? MatMul(x, Transpose(Partner(x), {1, 0})) : Partner(x);
      default: {
        const ScalarOp op = OneOf({kAdd, kSub, kMul, kDiv, kMax, kMin, kPow});
        const Value y = op == kPow ? ScalarLike(x, Below(3)) : Partner(x);
        return op == kPow || Below(2) == 0 ? Map(op, {x, y}) : Map(op, {y, x});
      }
    }
  }

  Value Smooth(Value x) {
    const std::vector<int64_t> axes = SomeAxes(x);
    const Value y = Tanh(Partner(x));
    if (x.type().elements() == 0) return y;
    switch (Below(4)) {
      case 0:
        return LayerNorm(x, axes, 1);
      case 1:
        return x.rank() == 0 ? y : Softmax(x, Below(x.rank()));
      default: {
        const ScalarOp op = OneOf({kAdd, kSub});
        // Only the first is exact, and may be fused.
        const Value product = Below(2) == 0 ? x * 0.5 : x * y;
        return Below(2) == 0 ? Map(op, {product, x}) : Map(op, {y, product});
      }
    }
  }

  std::mt19937 random_;
  const bool smooth_;
  Builder builder_;
  std::vector<Value> values_;
};

TEST(RandomGraphs, StrictSimplifyKeepsEveryBit) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Graph before = RandomGraph(seed, /*smooth=*/false).Build(/*all=*/true);
    const Graph after = Simplify(before, Numerics::kStrict);
    ASSERT_TRUE(SameResults(before, after, RandomInputs(before, true), Numerics::kStrict)) << seed;
  }
}

TEST(RandomGraphs, DefaultSimplifyAddsAndRemovesNoRounding) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Graph before = RandomGraph(seed, /*smooth=*/false).Build(/*all=*/true);
    // An output of 16 bits is itself a rounding, which moves when the output's node does.
    Graph widened;
    for (const Node& node : before.nodes()) widened.Add(node.op, node.operands).value();
    for (const auto& [name, id] : before.outputs()) {
      widened.AddOutput(name, widened.Add(op::Map{kCast, kF64}, {id}).value());
    }
    const Graph after = Simplify(RoundSensitiveValues(widened), Numerics::kDefault);
    ASSERT_TRUE(SameResults(widened, after, RandomInputs(before, true), Numerics::kDefault))
        << seed;
  }
}

TEST(RandomGraphs, SimplifyLeavesNothingForASecondRun) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Graph once = Simplify(RandomGraph(seed, false).Build(seed % 2 == 0), Numerics::kDefault);
    ASSERT_EQ(ToString(Simplify(once, Numerics::kDefault)), ToString(once)) << seed;
    for (const Node& node : once.nodes()) {
      for (NodeId operand : node.operands) ASSERT_TRUE(once[operand].type.elements() != 0) << seed;
    }
  }
}

TEST(RandomGraphs, TheRelaxingPassesStayClose) {
  int with_moments = 0;
  int with_fma = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Graph before = RandomGraph(seed, /*smooth=*/true).Build(seed % 2 == 0);
    const Graph after = FormFusedMultiplyAdds(CombineStatistics(
        Simplify(before, Numerics::kDefault), [](const Type&, const op::Reduce&) { return true; }));
    ASSERT_TRUE(SameResults(before, after, RandomInputs(before), Numerics::kDefault, 1e-9)) << seed;
    with_fma += std::min(CountOps(after, "fma"), 1);
    with_moments += std::min(CountOps(after, "reduce_moments"), 1);
  }
  EXPECT_GT(with_moments, kSeeds / 4);
  EXPECT_GT(with_fma, kSeeds / 4);
}

}  // namespace
}  // namespace cinn_like
