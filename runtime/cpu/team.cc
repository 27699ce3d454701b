#include "runtime/cpu/team.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

namespace cinn_like {
namespace {

using std::chrono::microseconds;

// Waking a thread takes tens of microseconds, so a wait spins first: within a run for longer than
// most gaps between loops, and after it for about as long as a caller takes to start the next.
constexpr microseconds kSpinInRun(2000);
constexpr microseconds kSpinAfterRun(100);
// From then on, the spinning thread gives way to any other that wants its core.
constexpr microseconds kSpinAlone(200);

// The units of a member's share that nobody has taken. It names its call, so that a member that is
// late for one loop takes nothing of the next before it has woken those that it should. If the
// serial number has wrapped, the threads are still the same, and so the claim is sound.
struct Share {
  static constexpr uint32_t kMaxUnits = (1 << 16) - 1;

  static Share Of(uint64_t word) {
    return {static_cast<uint32_t>(word & kMaxUnits), static_cast<uint32_t>(word >> 16 & kMaxUnits),
            static_cast<uint32_t>(word >> 32)};
  }
  uint64_t word() const { return begin | uint64_t{end} << 16 | uint64_t{call} << 32; }

  uint32_t begin;
  uint32_t end;
  // Its low half.
  uint32_t call;
};

constexpr uint64_t kCallStep = 1 << 16;
int ThreadsOf(uint64_t call) { return static_cast<int>(call % kCallStep); }

void Pause() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

// Returns once `ready`. Whoever makes it so then clears `asleep`, and wakes its futex.
template <typename Ready>
void Await(std::atomic<uint32_t>& asleep, ReadAhead& ahead, const std::atomic<bool>& in_run,
           const Ready& ready) {
  const auto spin = [&] {
    for (int i = 0; i < 32; ++i, Pause()) {
      if (ready()) return true;
      ahead.Step();
    }
    return false;
  };
  if (spin()) return;
  const auto start = std::chrono::steady_clock::now();
  while (!spin()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > (in_run.load(std::memory_order_relaxed) ? kSpinInRun : kSpinAfterRun)) {
      asleep.store(1);
      if (!ready()) syscall(SYS_futex, &asleep, FUTEX_WAIT_PRIVATE, 1, nullptr);
      asleep.store(0);
      // The loop that woke it may be over, but another is then likely.
      return;
    }
    if (waited > kSpinAlone) sched_yield();
  }
}

}  // namespace

void Team::Lead(const ParallelLoop& loop, int threads) {
  loop_ = loop;
  indices_per_unit_ = (loop.count - 1) / Share::kMaxUnits + 1;
  const int64_t units = (loop.count - 1) / indices_per_unit_ + 1;
  threads = static_cast<int>(std::min<int64_t>(threads, units));
  units_left_.store(units, std::memory_order_relaxed);
  const auto start_of = [&](int member) { return static_cast<uint32_t>(units * member / threads); };
  const uint64_t call =
      (call_.load(std::memory_order_relaxed) / kCallStep + 1) * kCallStep + threads;
  for (int member = 0; member < threads; ++member) {
    const Share share = {start_of(member), start_of(member + 1), static_cast<uint32_t>(call)};
    members_[member].share.store(share.word(), std::memory_order_release);
  }
  call_.store(call);
  Work(0, call);
  const auto done = [&] { return units_left_.load() == 0; };
  while (!done()) Await(members_[0].asleep, members_[0].ahead, in_run_, done);
}

void Team::Dismiss(int threads) {
  dismissed_.store(true);
  for (int member = 1; member < threads; ++member) Wake(member);
}

void Team::Serve(int member) {
  for (uint64_t served = 0, call = 0; !dismissed_.load();) {
    const auto called = [&] {
      call = call_.load();
      return call != served && member < ThreadsOf(call);
    };
    if (called()) {
      served = call;
      Work(member, call);
    } else {
      Await(members_[member].asleep, members_[member].ahead, in_run_,
            [&] { return called() || dismissed_.load(); });
    }
  }
}

void Team::Work(int member, uint64_t call) {
  const int threads = ThreadsOf(call);
  WakeNextOf(member, threads);
  for (int step = 0; step < threads; ++step) {
    const uint32_t units = Drain(member, (member + step) % threads, call);
    if (units == 0 || units_left_.fetch_sub(units) != units) continue;
    if (member != 0) Wake(0);
    return;
  }
}

uint32_t Team::Drain(int member, int owner, uint64_t call) {
  std::atomic<uint64_t>& shared = members_[owner].share;
  uint32_t done = 0;
  for (uint64_t word = shared.load(std::memory_order_relaxed);;) {
    Share rest = Share::Of(word);
    if (rest.begin == rest.end || rest.call != static_cast<uint32_t>(call)) return done;
    // Pieces shrink with what is left: few claims in all, and small ones at the end.
    const uint32_t units = std::max<uint32_t>((rest.end - rest.begin) / 4, 1);
    const int64_t first = member == owner ? (rest.begin += units) - units : rest.end -= units;
    if (!shared.compare_exchange_weak(word, rest.word(), std::memory_order_acquire)) continue;
    const ParallelLoop loop = loop_;
    if (done == 0) members_[member].ahead = ReadAhead(loop.next, member, ThreadsOf(call));
    char* const scratch = loop.scratch + member * loop.scratch_stride;
    const int64_t end = std::min((first + units) * indices_per_unit_, loop.count);
    for (int64_t i = first * indices_per_unit_; i < end; ++i) loop.task(loop.closure, i, scratch);
    done += units;
    word = rest.word();
  }
}

void Team::Wake(int member) {
  std::atomic<uint32_t>& asleep = members_[member].asleep;
  if (asleep.load() != 0 && asleep.exchange(0) != 0)
    syscall(SYS_futex, &asleep, FUTEX_WAKE_PRIVATE, 1);
}

// Members wake each other along a binary tree, so none makes more than two system calls.
void Team::WakeNextOf(int member, int threads) {
  for (const int next : {2 * member + 1, 2 * member + 2}) {
    if (next < threads) Wake(next);
  }
}

}  // namespace cinn_like
