#include "passes/memory/arena.h"

#include <algorithm>
#include <map>

namespace cinn_like {
namespace {

constexpr int64_t kAlignment = 256;

// The gaps below the top of an arena that grows as needed.
class FreeList {
 public:
  int64_t Take(int64_t bytes) {
    const auto fits = [&](const auto& gap) { return gap.second - gap.first >= bytes; };
    const auto gap = std::find_if(gaps_.begin(), gaps_.end(), fits);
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

}  // namespace

Arena PlanArena(absl::Span<const Lifetime> lifetimes) {
  Arena arena;
  FreeList free;
  std::multimap<int, std::pair<int64_t, int64_t>> by_last_use;
  for (const Lifetime& lifetime : lifetimes) {
    for (; !by_last_use.empty() && by_last_use.begin()->first < lifetime.first;
         by_last_use.erase(by_last_use.begin())) {
      free.Give(by_last_use.begin()->second.first, by_last_use.begin()->second.second);
    }
    const int64_t bytes = (lifetime.bytes + kAlignment - 1) / kAlignment * kAlignment;
    const int64_t offset = arena.offsets.emplace_back(free.Take(bytes));
    by_last_use.emplace(lifetime.last, std::pair(offset, offset + bytes));
    arena.bytes = std::max(arena.bytes, offset + bytes);
  }
  return arena;
}

}  // namespace cinn_like
