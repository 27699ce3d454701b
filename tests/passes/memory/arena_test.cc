#include "passes/memory/arena.h"

#include <gmock/gmock.h>

#include <random>

namespace cinn_like {
namespace {

TEST(Arena, AChainTakesTurnsWithTwoPlaces) {
  const Arena arena = PlanArena({{1000, 0, 1}, {1000, 1, 2}, {1000, 2, 3}, {1000, 3, 4}});
  EXPECT_THAT(arena.offsets, ::testing::ElementsAre(0, 1024, 0, 1024));
  EXPECT_EQ(arena.bytes, 2048);
}

TEST(Arena, NeighbouringGapsJoin) {
  const Arena arena = PlanArena({{256, 0, 0}, {256, 0, 0}, {256, 0, 1}, {512, 1, 1}});
  EXPECT_EQ(arena.offsets[3], 0);
  EXPECT_EQ(arena.bytes, 768);
}

TEST(Arena, TensorsThatLiveTogetherNeverOverlap) {
  std::mt19937 random(7);
  std::vector<Lifetime> lifetimes;
  for (int i = 0; i < 600; ++i) {
    lifetimes.push_back(
        {1 + static_cast<int64_t>(random() % 5000), i / 3, i / 3 + static_cast<int>(random() % 9)});
  }
  const Arena arena = PlanArena(lifetimes);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    const int64_t end = arena.offsets[i] + lifetimes[i].bytes;
    ASSERT_EQ(arena.offsets[i] % 256, 0);
    ASSERT_LE(end, arena.bytes);
    for (size_t j = i + 1; j < lifetimes.size() && lifetimes[j].first <= lifetimes[i].last; ++j) {
      ASSERT_TRUE(end <= arena.offsets[j] ||
                  arena.offsets[j] + lifetimes[j].bytes <= arena.offsets[i]);
    }
  }
}

}  // namespace
}  // namespace cinn_like
