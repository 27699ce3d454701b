// How one leading thread shares out loops among the members that serve it. Who those threads are is
// the thread pool's concern.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "runtime/cpu/kernel_abi.h"
#include "runtime/cpu/read_ahead.h"

namespace cinn_like {

inline constexpr int kMaxThreads = 1024;

struct ParallelLoop {
  int64_t count = 0;
  KernelTask task = nullptr;
  const void* closure = nullptr;
  // Member m passes scratch + m * scratch_stride.
  char* scratch = nullptr;
  int64_t scratch_stride = 0;
  // What members read ahead once the loop has no more work for them.
  Weights next{};
};

// Each member has a contiguous share of a loop, which it takes from the front. Then it steals from
// the back of the others'. A loop ends when its indices are done, whoever did them, so a member
// that is late, asleep or missing holds nothing up.
class Team {
 public:
  // The leader's calls.

  // Between these, loops are expected soon, and members spin for longer before they sleep.
  void BeginRun() { in_run_.store(true, std::memory_order_relaxed); }
  void EndRun() { in_run_.store(false, std::memory_order_relaxed); }
  // Runs the loop as member 0, with any of the members below `threads`.
  void Lead(const ParallelLoop& loop, int threads);
  // Makes Serve return in the members below `threads`, until Recall.
  void Dismiss(int threads);
  void Recall() { dismissed_.store(false); }

  // What a thread does as member 1 or above.
  void Serve(int member);

 private:
  // Two cache lines, since processors fetch them in pairs.
  static constexpr int kApart = 128;

  struct Member {
    // A Share.
    alignas(kApart) std::atomic<uint64_t> share = 0;
    alignas(kApart) std::atomic<uint32_t> asleep = 0;
    // Only the member itself uses this.
    alignas(kApart) ReadAhead ahead;
  };

  void Work(int member, uint64_t call);
  // Runs what it can get of the share of `owner`, and returns how many units that was.
  uint32_t Drain(int member, int owner, uint64_t call);
  void Wake(int member);
  void WakeNextOf(int member, int threads);

  // A serial number, times 2^16, plus the loop's threads.
  alignas(kApart) std::atomic<uint64_t> call_ = 0;
  std::atomic<bool> in_run_ = false;
  std::atomic<bool> dismissed_ = false;

  // A member reads these only while it holds units that it has not reported.
  alignas(kApart) ParallelLoop loop_;
  int64_t indices_per_unit_ = 1;

  alignas(kApart) std::atomic<uint32_t> units_left_ = 0;
  std::array<Member, kMaxThreads> members_;
};

}  // namespace cinn_like
