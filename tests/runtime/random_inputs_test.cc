#include "runtime/tensors/random_inputs.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

Tensor Draw(DType type, const std::string& name = "x", uint64_t seed = 0) {
  return RandomInputs({{name, type, {100, 200}}}, seed).value()[0].tensor;
}

TEST(RandomInputs, FloatsAreStandardNormal) {
  for (const DType type : {kF16, kBF16, kF32, kF64}) {
    const std::vector<double> values = Draw(type).ToDoubles();
    const auto moment = [&](int power) {
      double sum = 0;
      for (const double value : values) sum += std::pow(value, power);
      return sum / values.size();
    };
    EXPECT_NEAR(moment(1), 0, 0.03) << Name(type);
    EXPECT_NEAR(moment(2), 1, 0.05) << Name(type);
    EXPECT_NEAR(moment(4), 3, 0.3) << Name(type);
  }
}

TEST(RandomInputs, WideIntegersAreValidIndicesAndNarrowOnesFillTheirRange) {
  const auto distinct = [](DType type) {
    const std::vector<double> values = Draw(type).ToDoubles();
    return std::set(values.begin(), values.end());
  };
  for (const DType type : {kBool, kI32, kU32, kI64, kU64}) {
    EXPECT_THAT(distinct(type), ::testing::ElementsAre(0, 1)) << Name(type);
  }
  EXPECT_EQ(distinct(kI8).size(), 256);
}

TEST(RandomInputs, ValuesFollowTheNameAndTheSeedAlone) {
  EXPECT_EQ(RandomInputs({{"w", kF32, {0}}, {"x", kF32, {100, 200}}}).value()[1].tensor,
            Draw(kF32));
  EXPECT_NE(Draw(kF32, "y"), Draw(kF32));
  EXPECT_NE(Draw(kF32, "x", 1), Draw(kF32));
}

TEST(RandomInputs, AnInputTooLargeForTheHostIsNamed) {
  EXPECT_THAT(RandomInputs({{"huge", kF64, {kMaxElements}}}), FailsWith("input 'huge'"));
}

}  // namespace
}  // namespace cinn_like
