#include "passes/memory/arena.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "hlir/indexing.h"

namespace cinn_like {
namespace {

constexpr int64_t kAlignment = 256;
// Placing by size looks at every pair of lifetimes that overlap.
constexpr size_t kMostPairs = size_t{1} << 20;

using Lifetimes = absl::Span<const Lifetime>;
using Offsets = std::vector<int64_t>;

// Even what is typically empty gets a place in the order.
int64_t RoomFor(const Lifetime& lifetime) {
  return std::max((lifetime.bytes + kAlignment - 1) / kAlignment, int64_t{1}) * kAlignment;
}

// Calls `begin(number)` for each lifetime in turn, after `end(number)` for all that ended before.
template <typename Begin, typename End>
void SweepLifetimes(Lifetimes lifetimes, const Begin& begin, const End& end) {
  std::multimap<int, int> by_last_use;
  for (int i = 0; i < lifetimes.size(); ++i) {
    while (!by_last_use.empty() && by_last_use.begin()->first < lifetimes[i].first)
      end(by_last_use.extract(by_last_use.begin()).mapped());
    begin(i);
    by_last_use.emplace(lifetimes[i].last, i);
  }
}

// The gaps below the top of an arena that grows as needed.
class FreeList {
 public:
  int64_t Take(int64_t bytes) {
    const auto fits = [&](const auto& gap) { return gap.second - gap.first >= bytes; };
    const auto gap = std::ranges::find_if(gaps_, fits);
    if (gap == gaps_.end()) return (top_ += bytes) - bytes;
    const auto [begin, end] = *gap;
    gaps_.erase(gap);
    if (begin + bytes < end) gaps_[begin + bytes] = end;
    return begin;
  }

  void Give(int64_t begin, int64_t end) {
    if (const auto after = gaps_.extract(end)) end = after.mapped();
    const auto next = gaps_.lower_bound(begin);
    if (next != gaps_.begin() && std::prev(next)->second == begin)
      begin = gaps_.extract(std::prev(next)).key();
    if (end == top_) {
      top_ = begin;
    } else {
      gaps_[begin] = end;
    }
  }

 private:
  std::map<int64_t, int64_t> gaps_;
  int64_t top_ = 0;
};

// Each takes the first gap that there is when it begins.
Offsets PlaceByTime(Lifetimes lifetimes) {
  Offsets offsets(lifetimes.size());
  FreeList free;
  SweepLifetimes(
      lifetimes, [&](int i) { offsets[i] = free.Take(RoomFor(lifetimes[i])); },
      [&](int i) { free.Give(offsets[i], offsets[i] + RoomFor(lifetimes[i])); });
  return offsets;
}

// The largest go first, and the small ones fill the gaps that those leave.
std::optional<Offsets> PlaceBySize(Lifetimes lifetimes) {
  std::vector<std::vector<int>> overlapping(lifetimes.size());
  std::set<int> live;
  size_t pairs = 0;
  const auto begin = [&](int i) {
    if ((pairs += live.size()) > kMostPairs) return;
    overlapping[i].assign(live.begin(), live.end());
    for (int other : live) overlapping[other].push_back(i);
    live.insert(i);
  };
  SweepLifetimes(lifetimes, begin, [&](int i) { live.erase(i); });
  if (pairs > kMostPairs) return std::nullopt;

  std::vector<int> by_size = InOrder(lifetimes.size());
  std::ranges::stable_sort(by_size, {}, [&](int i) { return -RoomFor(lifetimes[i]); });
  Offsets offsets(lifetimes.size(), -1);
  for (int i : by_size) {
    std::ranges::sort(overlapping[i], {}, [&](int other) { return offsets[other]; });
    int64_t start = 0;
    for (int other : overlapping[i]) {
      if (offsets[other] >= start + RoomFor(lifetimes[i])) break;
      if (offsets[other] >= 0) start = std::max(start, offsets[other] + RoomFor(lifetimes[other]));
    }
    offsets[i] = start;
  }
  return offsets;
}

// Drops the lifetimes onto each other, the lowest first. Each comes after those that it lands on,
// and through them after all that lie below it.
Arena Stack(Lifetimes lifetimes, const Offsets& heights) {
  Arena arena{.order = InOrder(lifetimes.size()),
              .after = std::vector<std::vector<int>>(lifetimes.size()),
              .offsets = Offsets(lifetimes.size())};
  std::ranges::stable_sort(arena.order, {}, [&](int i) { return heights[i]; });
  constexpr int kFloor = -1;
  // What is on top from each launch on.
  std::map<int, int> skyline = {{0, kFloor}};
  const auto cut = [&](int launch) {
    return skyline.emplace(launch, std::prev(skyline.upper_bound(launch))->second).first;
  };
  for (int i : arena.order) {
    const auto begin = cut(lifetimes[i].first);
    const auto end = cut(lifetimes[i].last + 1);
    std::set<int> below;
    for (auto top = begin; top != end; ++top) below.insert(top->second);
    below.erase(kFloor);
    skyline.erase(std::next(begin), end);
    begin->second = i;

    arena.after[i].assign(below.begin(), below.end());
    int64_t& offset = arena.offsets[i];
    for (int other : below) {
      const int64_t top = arena.offsets[other] + lifetimes[other].bytes;
      offset = std::max(offset, (top + kAlignment - 1) / kAlignment * kAlignment);
    }
    arena.bytes = std::max(arena.bytes, offset + lifetimes[i].bytes);
  }
  return arena;
}

}  // namespace

Arena PlanArena(absl::Span<const Lifetime> lifetimes) {
  Arena arena = Stack(lifetimes, PlaceByTime(lifetimes));
  if (const std::optional<Offsets> by_size = PlaceBySize(lifetimes)) {
    if (Arena other = Stack(lifetimes, *by_size); other.bytes < arena.bytes)
      arena = std::move(other);
  }
  int64_t live = 0;
  const auto begin = [&](int i) {
    arena.peak_live_bytes = std::max(arena.peak_live_bytes, live += lifetimes[i].bytes);
  };
  SweepLifetimes(lifetimes, begin, [&](int i) { live -= lifetimes[i].bytes; });
  return arena;
}

}  // namespace cinn_like
