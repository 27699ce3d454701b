#include "runtime/cpu/thread_pool.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <filesystem>
#include <latch>
#include <limits>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "tests/runtime/scratch.h"

namespace cinn_like {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// A loop that calls body(index, member). The member is told by its scratch.
template <typename Body>
ParallelLoop LoopOf(int64_t count, const Body& body) {
  static char scratch[kMaxThreads];
  const KernelTask task = [](const void* closure, long long index, char* own) {
    (*static_cast<const Body*>(closure))(index, static_cast<int>(own - scratch));
  };
  return {count, task, &body, scratch, 1};
}

// Runs body(member) on each of the threads, all at once.
template <typename Body>
void OnEveryThread(const Threading& threading, const Body& body) {
  std::latch all(threading.threads);
  PoolLease(threading).Run(LoopOf(threading.threads, [&](int64_t, int member) {
    body(member);
    all.arrive_and_wait();
  }));
}

// Loops of random lengths must run each index once, and no two at once with one scratch.
bool RandomLoopsAreRight(Threading threading, int seed) {
  std::mt19937 random(seed);
  const int most = threading.threads;
  for (int run = 0; run < 60; ++run) {
    threading.threads = 1 + static_cast<int>(random() % most);
    // Lets the workers fall asleep.
    if (run % 20 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    PoolLease lease(threading);
    for (int loop = 0; loop < 20; ++loop) {
      std::vector<int> visits(random() % (loop % 2 == 0 ? 8 : 300)), tasks(threading.threads);
      lease.Run(LoopOf(std::ssize(visits), [&](int64_t index, int member) {
        const int before = tasks.at(member);
        if (index % 64 == 63) std::this_thread::yield();
        visits[index] += tasks[member]++ == before ? 1 : 2;
      }));
      if (std::ranges::count(visits, 1) != std::ssize(visits)) return false;
    }
  }
  return true;
}

std::string ThreadName() {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof name);
  return name;
}

bool SucceedsInAChild(bool (*work)()) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(work() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Team, ALoopEndsThoughNoMemberServes) {
  const auto team = std::make_unique<Team>();
  std::vector<int64_t> order;
  team->Lead(LoopOf(12, [&](int64_t index, int) { order.push_back(index); }), 3);
  // Its own share in order, then the others' from the back.
  EXPECT_THAT(order, ElementsAre(0, 1, 2, 3, 7, 6, 5, 4, 11, 10, 9, 8));
}

TEST(Team, CountsPastWhatAShareHolds) {
  const auto team = std::make_unique<Team>();
  const int64_t count = (1 << 24) + 3;
  int64_t sum = 0;
  team->Lead(LoopOf(count, [&](int64_t index, int) { sum += index; }), 2);
  EXPECT_EQ(sum, count * (count - 1) / 2);
}

TEST(ThreadPool, RunsEachIndexOnce) { EXPECT_TRUE(RandomLoopsAreRight({.threads = 5}, 1)); }

TEST(ThreadPool, RunsOneIndexOnTheCaller) {
  const Threading threading = {.threads = 4};
  std::thread::id id;
  PoolLease(threading).Run(LoopOf(1, [&](int64_t, int) { id = std::this_thread::get_id(); }));
  EXPECT_EQ(id, std::this_thread::get_id());
}

TEST(ThreadPool, KeepsItsThreadsAndWakesThem) {
  const auto thread_count = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  OnEveryThread({.threads = 6}, [](int) {});
  const auto before = thread_count();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  std::vector<int> visits(6);
  OnEveryThread({.threads = 6}, [&](int member) { ++visits[member]; });
  EXPECT_THAT(visits, Each(1));
  EXPECT_LE(thread_count(), before);
}

TEST(ThreadPool, ServesConcurrentCallers) {
  for (const int cores : {2, 16}) {
    std::vector<std::jthread> callers;
    callers.reserve(3);
    for (int seed = 0; seed < 3; ++seed) {
      callers.emplace_back(
          [=] { EXPECT_TRUE(RandomLoopsAreRight({.threads = 3, .cores = cores}, seed)); });
    }
  }
}

void ExpectDefaultFloats(const Threading& threading) {
  std::fenv_t original, odd;
  std::fegetenv(&original);
  std::fesetround(FE_UPWARD);
  std::fegetenv(&odd);
#ifdef __x86_64__
  odd.__mxcsr |= 0x8040;  // Flushes subnormal results and operands to zero.
#else
  odd.__fpcr |= 1 << 24;
#endif
  std::fesetenv(&odd);
  const auto rounds_to_nearest = [] {
    volatile float one = 1, small = 1e-10f;
    return one + small == 1;
  };
  const auto keeps_subnormals = [] {
    volatile float half = std::numeric_limits<float>::min();
    half = half / 2;
    return half * 2 == std::numeric_limits<float>::min();
  };
  std::atomic<int> right = 0;
  OnEveryThread(threading,
                [&](int) { right += rounds_to_nearest() && keeps_subnormals() ? 1 : 0; });
  const bool changed = rounds_to_nearest() || keeps_subnormals();
  std::fesetenv(&original);
  EXPECT_EQ(right, threading.threads);
  EXPECT_FALSE(changed);
}

TEST(ThreadPool, EveryThreadHasDefaultFloatsAndTheCallerGetsItsOwnBack) {
  ExpectDefaultFloats({.threads = 1});
  // More than any other test's, so that some start from the caller's odd setting.
  ExpectDefaultFloats({.threads = 9});
}

TEST(ThreadPool, WorksInTheChildOfAFork) {
  OnEveryThread({.threads = 3}, [](int) {});
  EXPECT_TRUE(SucceedsInAChild([] {
    OnEveryThread({.threads = 3}, [](int) {});
    return RandomLoopsAreRight({.threads = 3}, 2);
  }));
}

TEST(ThreadPool, BorrowsTheThreadsOfALoadedOpenMpRuntime) {
  const ScratchVariable threads("OMP_NUM_THREADS", "3"), waits("OMP_WAIT_POLICY", "passive");
  void* const gomp = dlopen("libgomp.so.1", RTLD_NOW);
  if (gomp == nullptr) GTEST_SKIP() << "there is no libgomp";
  const auto pool_threads = [](int threads) {
    std::atomic<int> count = 0;
    OnEveryThread(Threading::For(threads),
                  [&](int) { count += ThreadName() == "cinn_like" ? 1 : 0; });
    return count.load();
  };
  EXPECT_EQ(pool_threads(3), 0);
  EXPECT_EQ(pool_threads(2), 0);
  EXPECT_EQ(pool_threads(4), 3);
  EXPECT_TRUE(RandomLoopsAreRight(Threading::For(3), 3));
  ExpectDefaultFloats(Threading::For(3));
  EXPECT_TRUE(SucceedsInAChild([] { return RandomLoopsAreRight(Threading::For(3), 4); }));

  const Threading by_default = Threading::For(0);
  reinterpret_cast<void (*)(int)>(dlsym(gomp, "omp_set_num_threads"))(1);
  std::atomic<int> elsewhere = 0;
  const auto task = [](const void* count, long long, char*) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    *static_cast<std::atomic<int>*>(const_cast<void*>(count)) += gettid() != getpid() ? 1 : 0;
  };
  PoolLease(by_default).Run({32, task, &elsewhere});
  EXPECT_EQ(elsewhere, 0);

  const ScratchVariable off("CINN_LIKE_OPENMP", "0");
  EXPECT_EQ(pool_threads(3), 2);
}

}  // namespace
}  // namespace cinn_like
