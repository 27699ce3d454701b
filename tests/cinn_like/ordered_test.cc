// Scans and scatters.
#include "tests/cinn_like/dot_harness.h"

namespace cinn_like {
namespace {

TEST(Scan, FoldsAlongAnyAxisOfAnyLength) {
  // Parts of a warp, several warps over several stretches, and one thread for each line.
  const std::vector<std::pair<Shape, int>> cases = {
      {{37, 13}, 1}, {{3, 2501}, 1}, {{2, 70, 5}, 1}, {{6, 9000}, 0}, {{1}, 0}};
  for (const auto& [shape, axis] : cases) {
    Builder b;
    b.Output("y", b.Add(op::Scan{Combiner::kSum, axis}, {b.Input("x", kF16, shape)}));
    EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}), MatchesReferenceExactly())
        << ToString(shape);
  }
}

TEST(Scan, TakesEachCombinerThroughAReversingView) {
  for (auto [combiner, dtype] :
       {std::pair(Combiner::kProduct, kI64), {Combiner::kMax, kF32}, {Combiner::kMin, kI8}}) {
    Builder b;
    b.Output("y",
             b.Add(op::Scan{combiner, 1}, {Slice(b.Input("x", dtype, {40, 19}), 1, 18, 19, -1)}));
    EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}), MatchesReferenceExactly())
        << Name(combiner);
  }
}

TEST(Scatter, AppliesRepeatedIndicesInOrderAndDropsThoseOutOfRange) {
  for (auto [rows, width] : {std::pair(700, 1), {9, 300}, {50, 6}}) {
    for (std::optional<Combiner> combiner :
         {std::optional<Combiner>(), std::optional(Combiner::kSum)}) {
      Builder b;
      b.Output("y", b.Add(op::Scatter{combiner},
                          {b.Input("data", kF32, {rows, width}), b.Input("indices", kI64, {101}),
                           b.Input("updates", kF32, {101, width})}));
      NamedTensors inputs = SmallIntegers(b);
      inputs[1].tensor = RandomIntegers(kI64, {101}, -2, rows + 1);
      EXPECT_THAT(Execute(b, {.inputs = inputs}), MatchesReferenceExactly()) << rows;
    }
  }
}

// In bfloat16, 256 + 1 is 256.
TEST(Scatter, SumsManyNarrowUpdatesInFloat32) {
  Builder b;
  b.Output("y", b.Add(op::Scatter{Combiner::kSum},
                      {b.Input("data", kBF16, {2, 3}), b.Input("indices", kI64, {1000}),
                       b.Input("updates", kBF16, {1000, 3})}));
  const NamedTensors inputs = {{"indices", RandomIntegers(kI64, {1000}, 0, 1)},
                               {"updates", RandomIntegers(kBF16, {1000, 3}, 1, 1)}};
  EXPECT_THAT(Execute(b, {.inputs = inputs}), MatchesReference());
}

}  // namespace
}  // namespace cinn_like
