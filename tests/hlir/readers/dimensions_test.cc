#include <gmock/gmock.h>

#include "tests/hlir/readers/graph_text.h"

namespace cinn_like {
namespace {

using ::testing::HasSubstr;

// The type of x, or the error.
std::string Bind(const std::map<std::string, int64_t>& dims, NamedTensors inputs = {}) {
  return ResultOf(FromText(R"(dim { name: "batch" }
                              dim { name: "heads" size: 8 min: 1 max: 64 }
                              dim { name: "depth" size: 16 divisor: 4 }
                              input { name: "x" type: "float32[batch, 3*heads*depth]" }
                              input { name: "w" type: "float32[batch, depth + 1]" }
                              output { name: "x" })",
                           {dims, &inputs}));
}

NamedTensor Given(const std::string& name, const std::vector<int64_t>& shape) {
  return {name, Tensor(kF32, shape)};
}

TEST(Dimensions, TakeTheirDefaultsOrStaySymbols) { EXPECT_EQ(Bind({}), "float32[batch, 384]"); }

TEST(Dimensions, AreBoundByName) {
  EXPECT_EQ(Bind({{"batch", 0}, {"heads", 2}}), "float32[0, 96]");
}

TEST(Dimensions, AreSolvedFromTheGivenInputs) {
  EXPECT_EQ(Bind({}, {Given("x", {5, 24}), Given("w", {5, 5})}), "float32[5, 24]");
  EXPECT_EQ(Bind({}, {Given("w", {5, 5})}), "float32[5, 96]");
}

TEST(Dimensions, AConflictNamesBothSources) {
  EXPECT_EQ(Bind({}, {Given("x", {5, 24}), Given("w", {6, 5})}),
            "axis 0 of input 'w' has size 6, but the model needs batch, and batch is 5 by axis 0 "
            "of input 'x'");
  EXPECT_THAT(Bind({{"batch", 2}}, {Given("w", {6, 5})}), HasSubstr("batch is 2 by --dims"));
  EXPECT_THAT(Bind({}, {Given("x", {5, 25}), Given("w", {5, 5})}),
              HasSubstr("axis 1 of input 'x' has size 25"));
  EXPECT_THAT(Bind({}, {Given("w", {6})}), HasSubstr("input 'w' is given as float32[6]"));
}

TEST(Dimensions, KeepTheirLimits) {
  EXPECT_EQ(Bind({{"heads", 65}}), "heads is 65 by --dims, but must be from 1 to 64");
  EXPECT_THAT(Bind({{"batch", -1}}), HasSubstr("must be from 0"));
  EXPECT_EQ(Bind({}, {Given("w", {1, 7})}),
            "depth is 6 by axis 1 of input 'w', but must be a multiple of 4");
}

TEST(Dimensions, AnUnknownNameListsTheKnownOnes) {
  EXPECT_THAT(Bind({{"length", 2}}),
              HasSubstr("'length', but the model's symbolic dimensions are: batch, heads, depth"));
}

}  // namespace
}  // namespace cinn_like
