#include "hlir/parallel.h"

#include <gmock/gmock.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <latch>
#include <map>
#include <new>
#include <string>
#include <thread>
#include <vector>

#include "hlir/cancellation.h"
#include "hlir/cores.h"
#include "hlir/fork_gate.h"
#include "hlir/status.h"

namespace cinn_like {
namespace {

// Of a machine with these files.
int CoresWith(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = absl::StrCat(testing::TempDir(), "/cores.", getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }
  const int cores = UsableCores(root.string());
  std::filesystem::remove_all(root);
  return cores;
}

TEST(UsableCores, StayWithinTheQuotaOfTheGroupAndOfThoseAboveIt) {
  const int all = CoresWith({});
  if (all < 2) GTEST_SKIP() << "no quota is below one core";
  EXPECT_EQ(CoresWith({{"sys/fs/cgroup/cpu.max", "max 100000"}}), all);
  EXPECT_EQ(CoresWith({{"sys/fs/cgroup/cpu.max", "100000000 1000"}}), all);
  EXPECT_EQ(CoresWith({{"sys/fs/cgroup/cpu.max", "50000 100000"}}), 1);
  EXPECT_EQ(CoresWith({{"sys/fs/cgroup/cpu.max", "150000 100000"}}), 2);
  EXPECT_EQ(CoresWith({{"proc/self/cgroup", "0::/pod/job"},
                       {"sys/fs/cgroup/pod/cpu.max", "100000 100000"},
                       {"sys/fs/cgroup/pod/job/cpu.max", "200000 100000"}}),
            1);
  for (const auto& [quota, cores] : {std::pair("100000", 1), {"-1", all}}) {
    EXPECT_EQ(CoresWith({{"sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota},
                         {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
              cores);
  }
}

// A test cannot set its own quota, but its affinity lowers UsableCores in the same way.
TEST(ParallelFor, TakesOnlyTheUsableCores) {
  cpu_set_t before, one = {};
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  std::vector<std::thread::id> threads(20);
  const absl::Status status = ParallelFor(std::ssize(threads), 0, [&](int64_t index, int) {
    threads[index] = std::this_thread::get_id();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return absl::OkStatus();
  });
  ASSERT_EQ(sched_setaffinity(0, sizeof before, &before), 0);
  EXPECT_TRUE(status.ok());
  EXPECT_THAT(threads, testing::Each(std::this_thread::get_id()));
}

TEST(ParallelFor, TakesAllTheUsableCores) {
  const int cores = UsableCores();
  std::latch all_running(cores);
  std::vector<int> tasks_of_worker(cores);
  const auto meet = [&](int64_t, int worker) {
    ++tasks_of_worker.at(worker);
    all_running.arrive_and_wait();
    return absl::OkStatus();
  };
  EXPECT_TRUE(ParallelFor(cores, 0, meet).ok());
  EXPECT_THAT(tasks_of_worker, testing::Each(1));
}

TEST(ParallelFor, StopsAtAFailureAndReturnsTheLowest) {
  std::latch all_running(3);
  std::atomic<int> started = 0;
  const absl::Status status = ParallelFor(100, 3, [&](int64_t index, int) {
    ++started;
    all_running.arrive_and_wait();
    // The lowest is neither the first to fail nor the last.
    std::this_thread::sleep_for(std::chrono::milliseconds((index + 1) % 3 * 10));
    return BadInput("task ", index);
  });
  EXPECT_EQ(status.message(), "task 0");
  EXPECT_EQ(started, 3);
}

TEST(ParallelFor, ThrowsWhatAnotherThreadThrew) {
  std::latch both_running(2);
  const auto task = [&](int64_t, int worker) {
    both_running.arrive_and_wait();
    if (worker == 1) throw std::bad_alloc();
    return absl::OkStatus();
  };
  EXPECT_THROW(ParallelFor(2, 2, task).IgnoreError(), std::bad_alloc);
}

TEST(InterruptibleParallelFor, CancelsEveryThread) {
  int32_t flag = 0;
  SetCancelFlag(&flag);
  std::latch both_running(2);
  std::atomic<int> started = 0;
  const auto task = [&](int64_t, int) {
    if (++started > 2) return absl::OkStatus();
    both_running.arrive_and_wait();
    __atomic_store_n(&flag, 1, __ATOMIC_RELAXED);
    EXPECT_TRUE(IsCancelled());
    return absl::OkStatus();
  };
  EXPECT_THROW(InterruptibleParallelFor(100, 2, task).IgnoreError(), Cancelled);
  SetCancelFlag(nullptr);
  EXPECT_EQ(started, 2);
}

TEST(InterruptibleParallelFor, LetsAForkGoAheadBetweenTasks) {
  std::atomic<int> running = 0;
  std::atomic<bool> began = false, forked = false;
  const std::jthread caller([&] {
    const ForkDeferred deferred;
    const auto task = [&](int64_t, int) {
      ++running;
      began = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      --running;
      return forked ? absl::CancelledError() : absl::OkStatus();
    };
    EXPECT_TRUE(absl::IsCancelled(InterruptibleParallelFor(1 << 30, 2, task)));
  });
  while (!began) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) _exit(running == 0 && !ForkedInMidCall() ? 0 : 1);
  forked = true;
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace cinn_like
