#include "runtime/cpu/read_ahead.h"

#include <gmock/gmock.h>

namespace cinn_like {
namespace {

using testing::ElementsAre;

TEST(ReadAhead, TakesTheNextLargeTensorsThatNoLaunchWrites) {
  constexpr int64_t kLarge = 1 << 20;
  const auto tensor = [](uint64_t address, int64_t bytes, bool written = false) {
    return KernelArgument{.bits = address, .extent = bytes, .written = written};
  };
  const std::vector<KernelLaunch> launches = {
      {.arguments = {tensor(1, kLarge), tensor(2, kLarge, /*written=*/true)}},
      {.arguments = {tensor(2, kLarge), tensor(3, 64)}},
      {.arguments = {tensor(4, kLarge), tensor(5, kLarge), tensor(6, kLarge)}},
      {.arguments = {tensor(7, kLarge)}}};
  std::vector<Weights> next;
  FindNextWeights(launches, next);
  std::vector<std::pair<DeviceAddress, DeviceAddress>> found;
  found.reserve(next.size());
  for (const Weights& each : next) found.emplace_back(each[0].address, each[1].address);
  using testing::Pair;
  EXPECT_THAT(found, ElementsAre(Pair(4, 5), Pair(4, 5), Pair(7, 0), Pair(0, 0)));
}

}  // namespace
}  // namespace cinn_like
