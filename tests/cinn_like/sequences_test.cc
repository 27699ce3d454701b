// Small groups that run one after another in one launch.
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

MATCHER_P(IsOneSequenceOf, parts, "") {
  const std::vector<PlannedLaunch>& launches = arg.plan.launches;
  return launches.size() == 1 && IsSequence(launches[0]) &&
         std::cmp_equal(launches[0].size(), parts);
}

// Each layer also reads the first one's result, and that is an output.
void AddLayers(Builder& b, std::initializer_list<int64_t> widths, Expr rows = 1) {
  Value x = b.Input("x", kF32, {rows, 200});
  std::optional<Value> first;
  for (int64_t width : widths) {
    x = Tanh(MatMul(
        x, Transpose(b.Input(absl::StrCat("w", x.id()), kF32, {width, x.shape()[1]}), {1, 0})));
    if (first) x = x + Slice(*first, 1, 0, 1);
    if (!first) b.Output("first", *(first = x));
  }
  b.Output("y", x);
}

TEST(Sequence, LayersOfMatrixVectorProductsShareACluster) {
  Builder b;
  AddLayers(b, {250, 333, 190});
  const Outcome outcome = Execute(b, {.target = H100(), .simulate = true});
  EXPECT_THAT(outcome, AllOf(MatchesReference(), IsOneSequenceOf(3)));
  // That path need not see what another block has stored.
  EXPECT_THAT(outcome.program->kernels(0).ptx(), Not(HasSubstr("ld.global.nc")));
  EXPECT_THAT(Execute(b), MatchesReference());
}

TEST(Sequence, LargeLayersAndOpenSizesKeepTheWholeGpu) {
  Builder large;
  AddLayers(large, {4096, 4096});
  EXPECT_EQ(CompileOnly(large, {.target = H100()}).plan.launches.size(), 2);
  Builder open;
  AddLayers(open, {250, 333}, Expr::Symbol("rows", {1, 4096}, 1, 1));
  EXPECT_THAT(CompileOnly(open, {.target = H100()}), Not(IsOneSequenceOf(2)));
}

}  // namespace
}  // namespace cinn_like
