// Seeded random stacks of layers, before and after the passes that work on weights and layouts.
#include <algorithm>
#include <numeric>

#include "hlir/window_ops.h"
#include "passes/fusion/conditions.h"
#include "passes/graph/passes.h"
#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

constexpr int kNetworkSeeds = 50;

// Every value has four axes, and values stay near 1.
class RandomNetwork {
 public:
  RandomNetwork(int seed, DType dtype) : random_(seed), dtype_(dtype) {
    Value x = builder_.Input("x", dtype, {1 + Below(2), 1 + Below(4), 1 + Below(5), 2 + Below(7)});
    for (int step = 0; step < 8; ++step) {
      const Value y = Below(2) == 0 ? Layer(x) : Other(x);
      if (y.type().elements().value() <= 600) x = y;
    }
    builder_.Output("y", x);
  }
  Graph Build() const { return builder_.Build().value(); }

 private:
  int Below(int64_t count) { return static_cast<int>(random_() % count); }
  Value Table(std::vector<int64_t> shape) {
    return RandomConstant(builder_, dtype_, std::move(shape));
  }
  Value Along(Value x, int axis) {
    std::vector<int64_t> shape(4 - axis, 1);
    shape[0] = x.shape()[axis].value();
    return Table(shape);
  }

  Window AnyWindow(Value x) {
    Window window(2);
    for (int i = 0; i < 2; ++i) {
      const int size = 1 + Below(std::min<int64_t>(x.shape()[i + 2].value(), 4));
      window[i] = {
          .size = size, .stride = 1 + Below(2), .before = Below(size), .after = Below(size)};
      if (Below(2) == 0) window[i].before = window[i].after = 0;
    }
    return window;
  }

  Value Scaled(Value y, int axis) {
    if (Below(2) == 0) y = y + Along(y, axis);
    return Below(2) == 0 ? y : (y - Along(y, axis)) / (Abs(Along(y, axis)) + 2);
  }

  Value Linear(Value x, int64_t columns) {
    const int64_t depth = x.shape()[3].value();
    const Value w =
        Below(2) == 0 ? Table({depth, columns}) : Transpose(Table({columns, depth}), {1, 0});
    return Scaled(MatMul(x, w * 0.125), 3);
  }

  Value Layer(Value x) {
    if (Below(3) == 0) {
      const Value first = Linear(x, Below(2) == 0 ? 8 : 1 + Below(4));
      return Concat({first, Linear(x, 8)}, 3);
    }
    const int64_t channels = x.shape()[1].value();
    const int64_t groups = Below(3) == 0 ? std::gcd<int64_t>(channels, 1 + Below(4)) : 1;
    const Window window = AnyWindow(x);
    const Value w =
        Table({groups * (1 + Below(4)), channels / groups, window[0].size, window[1].size});
    return Scaled(Convolution(x, w * 0.125, {}, window, groups), 1);
  }

  Value Other(Value x) {
    const int axis = Below(4);
    Shape shape = x.shape();
    std::vector<int64_t> order = {0, 1, 2, 3};
    std::swap(order[axis], order[Below(4)]);
    switch (Below(9)) {
      case 0:
        return Transpose(x, order);
      case 1:
        return Reshape(x, Transpose(x, order).shape());
      case 2:
        return Pad(x, axis, Below(2), Below(2), ScalarLike(x, Below(2)));
      case 3:
        return Slice(x, axis, shape[axis] - 1, (shape[axis] + 1) / 2, -1 - Below(2));
      case 4:
        return x - ReduceMean(x, {axis, (axis + 1 + Below(3)) % 4}, kKeepDims) * 0.5;
      case 5:
        return MaxPool(x, AnyWindow(x));
      case 6:
        return Concat({Tanh(x), x}, axis);
      case 7:
        return Scaled(x, axis);
      default:
        return Tanh(x) + x;
    }
  }

  std::mt19937 random_;
  const DType dtype_;
  Builder builder_;
};

Graph Rewritten(const Graph& graph) {
  const Graph plain = FoldBatchesIntoRows(SinkTransposes(Simplify(graph, Numerics::kDefault)));
  const Graph folded = ArrangeWindows(JoinSiblingDots(FoldColumnScales(plain), JoinsWeights));
  return ShapeDots(LayOutWeights(folded, Numerics::kDefault), /*has_tensor_cores=*/true);
}

TEST(RandomNetworks, WorkOnWeightsAndLayoutsOnlyRoundsDifferently) {
  for (int seed = 0; seed < kNetworkSeeds; ++seed) {
    const Graph before = RandomNetwork(seed, kF64).Build();
    ASSERT_TRUE(CloseResults(before, Rewritten(before), 1e-12)) << seed;
  }
}

TEST(RandomNetworks, AConvertedNetworkStaysClose) {
  for (int seed = 0; seed < kNetworkSeeds; ++seed) {
    const Graph before = RandomNetwork(seed, kF32).Build();
    ASSERT_TRUE(CloseResults(before, Rewritten(ConvertPrecision(before, kF16)), 1e-2)) << seed;
  }
}

}  // namespace
}  // namespace cinn_like
