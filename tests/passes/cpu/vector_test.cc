#include <sys/mman.h>
#include <unistd.h>
#include <functional>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "hlir/dtype.h"
#include "tests/passes/cpu/prelude_fixture.h"

namespace cinn_like {
namespace {

// A page between two that may not be touched.
class GuardedPage {
 public:
  GuardedPage()
      : start_(static_cast<char*>(
            mmap(nullptr, 3 * size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    EXPECT_EQ(mprotect(begin(), size_, PROT_READ | PROT_WRITE), 0);
  }
  GuardedPage(const GuardedPage&) = delete;
  ~GuardedPage() { munmap(start_, 3 * size_); }

  char* begin() const { return start_ + size_; }
  char* end() const { return start_ + 2 * size_; }

 private:
  const int64_t size_ = sysconf(_SC_PAGESIZE);
  char* start_;
};

class CpuVectors : public PreludeTest {
 protected:
  std::string RandomBytes(DType type, int64_t count) {
    std::string bytes(count, 0);
    for (char& byte : bytes) byte = type == kBool ? random_() % 2 : random_();
    return bytes;
  }

  // Loads and stores with the lanes that are on pushed against one end of the page and then the
  // other, so that a touch of anything beyond them faults.
  void CheckAccess(const MoveProbe& move, Access access, int64_t stride, bool masked, uint32_t on) {
    const auto type = static_cast<DType>(move.type);
    const int size = SizeOf(type), lanes = probes_.lanes;
    SCOPED_TRACE(testing::Message() << Name(type) << ", access " << static_cast<int>(access)
                                    << ", stride " << stride << ", mask " << masked << " " << on);
    std::array<bool, 16> mask = {};
    std::array<long long, 16> offsets = {};
    std::vector<int64_t> used;
    for (int l = 0; l < lanes; ++l) {
      mask[l] = (on >> l & 1) != 0;
      offsets[l] = l * stride;
      if (access == Access::kIndexed)
        offsets[l] = mask[l] ? static_cast<int>(random_() % 20) - 10 : 1LL << 40;
      if (mask[l]) used.push_back(offsets[l]);
    }
    // With no lane on, the address itself is out of range.
    const int64_t lowest = used.empty() ? 100 : std::ranges::min(used);
    const int64_t highest = used.empty() ? -100 : std::ranges::max(used);
    const std::string before = RandomBytes(type, kWindow);
    for (const bool at_end : {false, true}) {
      char* window = at_end ? page_.end() - kWindow : page_.begin();
      char* p = at_end ? page_.end() - (highest + 1) * size : page_.begin() - lowest * size;
      // A stream needs no more alignment than this.
      if (access == Access::kStreamed && !at_end) p += 16;
      const Place place = {access, p, stride, offsets.data(), masked ? mask.data() : nullptr};
      const std::string values = RandomBytes(type, lanes * size);
      std::string loaded(lanes * size, 1), expected(lanes * size, 0), after = before;
      for (int l = 0; l < lanes; ++l) {
        if (!mask[l]) continue;
        const int64_t at = p - window + offsets[l] * size;
        expected.replace(l * size, size, before, at, size);
        after.replace(at, size, values, l * size, size);
      }
      std::memcpy(window, before.data(), kWindow);
      move.load(place, loaded.data());
      EXPECT_EQ(loaded, expected);
      move.store(place, values.data());
      EXPECT_EQ(std::string(window, kWindow), after);
    }
  }

  static constexpr int kWindow = 512;
  GuardedPage page_;
  std::mt19937_64 random_{1};
};
FOR_EACH_INSTRUCTION_SET(CpuVectors);

TEST_P(CpuVectors, AccessesTouchTheirLanesAndNothingElse) {
  const uint32_t all = (1u << probes_.lanes) - 1;
  const struct {
    Access access;
    int64_t stride;
  } patterns[] = {{Access::kWhole, 1},   {Access::kReversed, -1}, {Access::kEveryOther, 2},
                  {Access::kStrided, 3}, {Access::kStrided, 0},   {Access::kStrided, -2},
                  {Access::kIndexed, 0}};
  ASSERT_EQ(probes_.move_count, std::ranges::count_if(kAllDTypes, std::not_fn(IsStorageType)));
  for (const MoveProbe& move : probes_.moves) {
    CheckAccess(move, Access::kStreamed, 1, false, all);
    for (const auto [access, stride] : patterns) {
      CheckAccess(move, access, stride, false, all);
      for (int n = 0; n <= probes_.lanes; ++n) {
        CheckAccess(move, access, stride, true, all >> n);
        CheckAccess(move, access, stride, true, random_() & all);
        if (HasFailure()) return;
      }
    }
  }
}

TEST_P(CpuVectors, ShufflesMoveLanesAsDocumented) {
  const int lanes = probes_.lanes;
  for (const MoveProbe& move : probes_.moves) {
    const auto type = static_cast<DType>(move.type);
    const int size = SizeOf(type);
    const std::string a = RandomBytes(type, lanes * size), b = RandomBytes(type, lanes * size);
    std::string expected;
    const auto add = [&](const std::string& from, int l) { expected.append(from, l * size, size); };
    for (int d = 1; d < lanes; d *= 2) {
      for (int l = 0; l < lanes; ++l) add(a, l ^ d);
      for (int l = 0; l < lanes; ++l) (l & d) != 0 ? add(b, l ^ d) : add(a, l);
      for (int l = 0; l < lanes; ++l) (l & d) != 0 ? add(b, l) : add(a, l ^ d);
    }
    for (int i = 0; i < lanes * lanes; ++i) add(a, i / lanes);
    std::string out(expected.size(), 0);
    move.shuffle(a.data(), b.data(), out.data());
    EXPECT_EQ(out, expected) << Name(type);
  }
}

TEST_P(CpuVectors, LanesBelowTakesAnyCount) {
  using Limits = std::numeric_limits<long long>;
  for (const long long n : {Limits::min(), 1 - (1LL << 32), -1LL, 0LL, 1LL, 3LL, 4LL, 7LL, 15LL,
                            16LL, 17LL, 1LL << 32, Limits::max()}) {
    bool lanes[16];
    EXPECT_EQ(probes_.lanes_below(n, lanes), n > 0);
    for (int l = 0; l < probes_.lanes; ++l) EXPECT_EQ(lanes[l], l < n) << n;
  }
}

TEST_P(CpuVectors, ARampHasSixtyFourBits) {
  long long lanes[16];
  probes_.ramp(1LL << 40, -(3LL << 33), lanes);
  for (int l = 0; l < probes_.lanes; ++l) EXPECT_EQ(lanes[l], (1LL << 40) - l * (3LL << 33));
}

TEST_P(CpuVectors, FloorDivisionLeavesAResidueThatIsNotNegative) {
  for (const long long divisor : {1LL, 2LL, 7LL, 1LL << 35}) {
    for (const long long x : {-(1LL << 40) - 1, -8LL, -7LL, -1LL, 0LL, 6LL, 7LL, 1LL << 40}) {
      long long residue = -1;
      const long long quotient = probes_.floor_divide(x, divisor, &residue);
      EXPECT_EQ(quotient * divisor + residue, x);
      EXPECT_TRUE(residue >= 0 && residue < divisor) << x << " / " << divisor;
    }
  }
}

}  // namespace
}  // namespace cinn_like
