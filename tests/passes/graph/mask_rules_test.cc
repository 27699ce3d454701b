#include <limits>

#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

using testing::HasSubstr;

// What a constant simplifies to. It must keep every bit.
std::string Simple(const Tensor& value) {
  Builder b;
  const Graph before = GraphOf({b.Constant(value)});
  const Graph after = Simplify(before, Numerics::kStrict);
  EXPECT_TRUE(SameResults(before, after, {}, Numerics::kStrict));
  return Formula(after);
}

Tensor Counting(std::vector<int64_t> shape, int64_t start, int64_t step = 1) {
  Tensor tensor(kI64, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.Set(i, Scalar::FromBits(kI64, static_cast<uint64_t>(start) + i * step));
  return tensor;
}

Tensor Triangle(DType dtype, int64_t diagonal, double lower, double upper) {
  Tensor tensor(dtype, {1, 80, 112});
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.Set(i, Scalar::FromDouble(dtype, i % 112 <= i / 112 + diagonal ? lower : upper));
  return tensor;
}

TEST(MaskRules, CountingBecomesAnIota) {
  EXPECT_EQ(Simple(Counting({40}, -3)), "iota");
  EXPECT_EQ(Simple(Counting({1, 40, 1}, 5)), "view(iota)");
}

TEST(MaskRules, WhatOnlyNearlyCountsStays) {
  Tensor flawed = Counting({40}, 0);
  flawed.Set(39, Scalar::FromInt(kI64, 0));
  for (const Tensor& value : {flawed, Counting({40}, 0, 2), Counting({40}, 0, -1), Counting({8}, 0), Counting({5, 8}, 0),
                              Counting({40}, std::numeric_limits<int64_t>::max() - 20)}) {
    EXPECT_EQ(Simple(value), "constant");
  }
}

TEST(MaskRules, ATriangleBecomesAComparison) {
  for (int64_t diagonal : {-79, -7, 0, 32, 110}) {
    for (const Tensor& value : {Triangle(kBool, diagonal, 1, 0), Triangle(kBool, diagonal, 0, 1),
                                Triangle(kF16, diagonal, 0, -INFINITY), Triangle(kF32, diagonal, -0.0, 0)}) {
      EXPECT_THAT(Simple(value), HasSubstr("less_equal(view(iota), view(iota))")) << diagonal;
    }
  }
}

TEST(MaskRules, OneStrayElementKeepsTheConstant) {
  for (int64_t position : {0, 50, 111, 4000, 79 * 112, 80 * 112 - 1}) {
    Tensor value = Triangle(kF32, 0, 0, -INFINITY);
    value.Set(position, Scalar::FromDouble(kF32, 1));
    EXPECT_EQ(Simple(value), "constant") << position;
  }
}

}  // namespace
}  // namespace cinn_like
