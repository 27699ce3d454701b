#include "hlir/fork_gate.h"

#include <pthread.h>

#include <atomic>
#include <ctime>
#include <utility>

namespace cinn_like {
namespace {

// A call may be waiting for the child itself, as for the other end of a pipe.
constexpr int kForkPatienceSeconds = 60;

// Calls are its readers, and a fork its writer. Once a fork waits, new calls queue behind it.
constexpr pthread_rwlock_t kOpenGate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t fork_gate = kOpenGate;
std::atomic<int> waiting_forks = 0;
// These change only in a child, while it has one thread.
uint64_t fork_generation = 0;
bool forked_in_mid_call = false;

// How many ForkDeferred are in force on this thread.
thread_local int deferrals = 0;
// Of a thread that is forking. The handlers may be registered, and so run, more than once.
thread_local int fork_handlers_run = 0;
thread_local bool closed_the_gate = false;

void BeforeFork() {
  if (fork_handlers_run++ > 0) return;
  closed_the_gate = false;
  // A driver may start a helper program from within one of our calls, which would wait for itself.
  if (deferrals > 0) return;
  timespec deadline = {};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += kForkPatienceSeconds;
  ++waiting_forks;
  closed_the_gate = pthread_rwlock_timedwrlock(&fork_gate, &deadline) == 0;
  --waiting_forks;
}

void AfterForkInParent() {
  if (--fork_handlers_run == 0 && closed_the_gate) pthread_rwlock_unlock(&fork_gate);
}

void AfterForkInChild() {
  if (--fork_handlers_run > 0) return;
  ++fork_generation;
  forked_in_mid_call |= !closed_the_gate;
  // The threads that were queued at it are gone.
  fork_gate = kOpenGate;
  waiting_forks = 0;
  if (deferrals > 0) pthread_rwlock_rdlock(&fork_gate);
}

[[maybe_unused]] const bool kHearsOfForks = (WaitFirstAtFork(), true);

}  // namespace

ForkDeferred::ForkDeferred() {
  if (deferrals++ == 0) pthread_rwlock_rdlock(&fork_gate);
}

ForkDeferred::~ForkDeferred() {
  if (--deferrals == 0) pthread_rwlock_unlock(&fork_gate);
}

ForkAllowed::ForkAllowed() : depth_(std::exchange(deferrals, 0)) {
  if (depth_ > 0) pthread_rwlock_unlock(&fork_gate);
}

ForkAllowed::~ForkAllowed() {
  if (depth_ > 0) pthread_rwlock_rdlock(&fork_gate);
  deferrals = depth_;
}

void YieldToFork() {
  if (waiting_forks.load(std::memory_order_relaxed) == 0) return;
  const ForkAllowed allowed;
}

void WaitFirstAtFork() {
  // Before version 2.36, glibc keeps its list of handlers locked while a fork waits.
  const ForkAllowed allowed;
  pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
}

uint64_t ForkGeneration() { return fork_generation; }

bool ForkedInMidCall() { return forked_in_mid_call; }

}  // namespace cinn_like
