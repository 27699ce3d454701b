#include "runtime/cpu/read_ahead.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace cinn_like {
namespace {

constexpr int64_t kFewestBytes = int64_t{128} << 10;
// More would push a thread's own results out of its cache.
constexpr int64_t kMostBytesAhead = int64_t{128} << 10;
constexpr int kLineBytes = 64;
constexpr int kLinesInAStep = 8;

}  // namespace

void FindNextWeights(absl::Span<const KernelLaunch> launches, std::vector<Weights>& next) {
  absl::flat_hash_set<uint64_t> written;
  for (const KernelLaunch& launch : launches) {
    for (const KernelArgument& argument : launch.arguments) {
      if (argument.written && argument.extent >= kFewestBytes) written.insert(argument.bits);
    }
  }
  next.assign(launches.size(), {});
  for (size_t i = launches.size(); i-- > 1;) {
    size_t found = 0;
    for (const KernelArgument& argument : launches[i].arguments) {
      if (argument.extent >= kFewestBytes && !written.contains(argument.bits) &&
          found < next[i - 1].size())
        next[i - 1][found++] = {argument.bits, argument.extent};
    }
    if (found == 0) next[i - 1] = next[i];
  }
}

ReadAhead::ReadAhead(const Weights& weights, int member, int threads) : left_(weights) {
  for (DeviceRange& range : left_) {
    const int64_t share = range.bytes / threads;
    range = {range.address + member * share, std::min(share, kMostBytesAhead)};
  }
}

void ReadAhead::Step() {
  for (DeviceRange& range : left_) {
    for (int i = 0; i < kLinesInAStep && range.bytes > 0; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(range.address), 0, 2);
      range = {range.address + kLineBytes, range.bytes - kLineBytes};
    }
  }
}

}  // namespace cinn_like
