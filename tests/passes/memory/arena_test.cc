#include "passes/memory/arena.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace cinn_like {
namespace {

TEST(Arena, AChainTakesTurnsWithTwoPlaces) {
  const Arena arena = PlanArena({{1000, 0, 1}, {1000, 1, 2}, {1000, 2, 3}, {1000, 3, 4}});
  EXPECT_THAT(arena.offsets, ::testing::ElementsAre(0, 1024, 0, 1024));
  EXPECT_EQ(arena.bytes, 2024);
  EXPECT_EQ(arena.peak_live_bytes, 2000);
}

TEST(Arena, NeighbouringGapsJoin) {
  const Arena arena = PlanArena({{256, 0, 0}, {256, 0, 0}, {256, 0, 1}, {512, 1, 1}});
  EXPECT_EQ(arena.offsets[3], 0);
  EXPECT_EQ(arena.bytes, 768);
}

TEST(Arena, ASmallTensorDoesNotSplitTheRoomOfALargeOne) {
  const Arena arena = PlanArena({{512, 0, 0}, {256, 0, 1}, {1024, 1, 1}});
  EXPECT_EQ(arena.bytes, arena.peak_live_bytes);
}

TEST(Arena, TensorsThatLiveTogetherOverlapAtNoSize) {
  std::mt19937 random(7);
  std::vector<Lifetime> lifetimes;
  for (int i = 0; i < 600; ++i) {
    lifetimes.push_back(
        {1 + static_cast<int64_t>(random() % 5000), i / 3, i / 3 + static_cast<int>(random() % 9)});
  }
  const Arena arena = PlanArena(lifetimes);
  EXPECT_LT(arena.bytes, arena.peak_live_bytes * 5 / 4);
  for (bool typical : {true, false, false}) {
    std::vector<int64_t> starts(lifetimes.size());
    std::vector<int64_t> ends(lifetimes.size(), -1);
    for (int i : arena.order) {
      for (int below : arena.after[i]) {
        ASSERT_GE(ends[below], 0);
        starts[i] = std::max(starts[i], (ends[below] + 255) / 256 * 256);
      }
      ends[i] = starts[i] + (typical ? lifetimes[i].bytes : static_cast<int64_t>(random() % 9000));
    }
    if (typical) {
      EXPECT_EQ(starts, arena.offsets);
      EXPECT_EQ(std::ranges::max(ends), arena.bytes);
    }
    for (size_t i = 0; i < lifetimes.size(); ++i) {
      for (size_t j = i + 1; j < lifetimes.size() && lifetimes[j].first <= lifetimes[i].last; ++j)
        ASSERT_TRUE(ends[i] <= starts[j] || ends[j] <= starts[i]);
    }
  }
}

TEST(Arena, VeryManyLiveTensorsEachComeAfterOnlyOne) {
  const Arena arena = PlanArena(std::vector<Lifetime>(3000, {256, 0, 1}));
  EXPECT_EQ(arena.bytes, 3000 * 256);
  EXPECT_THAT(arena.after, ::testing::Each(::testing::SizeIs(::testing::Le(1))));
}

}  // namespace
}  // namespace cinn_like
