#include "runtime/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <fstream>
#include <list>
#include <mutex>
#include <sstream>
#include <string>
#include <system_error>
#include <thread>

#include "hlir/cores.h"
#include "hlir/fork_gate.h"

namespace cinn_like {

// What one lease at a time has to itself.
struct Crew {
  // Returns how many threads there are with the leader, which is fewer if the system refuses more.
  int Grow(int threads) {
    if (workers + 1 >= threads) return threads;
    // Workers inherit this mask, and so leave the program's signals to its own threads.
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    while (workers + 1 < threads && StartWorker(workers + 1)) ++workers;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return workers + 1;
  }

  bool StartWorker(int member) {
    try {
      std::thread([this, member] {
        pthread_setname_np(pthread_self(), "cinn_like");
        const DefaultFloatEnvironment environment;
        own.Serve(member);
      }).detach();
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  // The workers serve this one for good.
  Team own;
  // An OpenMP runtime's threads serve this one for the length of a lease.
  Team borrowed;
  int workers = 0;
  // Those of its lease; 0 while it has none.
  int busy_threads = 0;
};

namespace {

// Whether this process is the child of a fork and has run no new program since, or may be. Linux
// knows that even of a fork that came before this library was loaded.
bool MayBeForked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  // The flags are the seventh field after the program's name, which is in parentheses.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  return !(fields >> flags) || (flags & kForkedWithoutExec) != 0;
}

// It is never destroyed, since its workers never end.
struct Pool {
  static Pool& Shared() {
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool{.forked = true}; });
      return new Pool{.forked = MayBeForked()};
    }();
    return *pool;
  }

  std::mutex mutex;
  std::list<Crew> crews;
  // GCC's OpenMP runtime would wait for threads that only the parent has.
  const bool forked = false;
};

// It must hear of a fork that comes before the first session.
[[maybe_unused]] const Pool& kPoolAtLoad = Pool::Shared();

}  // namespace

Threading Threading::For(int threads) {
  const std::optional<OpenMp> openmp = FindLoadedOpenMp();
  // At a fork, LLVM's runtime takes a lock that a run needs in order to end. It registers for that
  // in its first call.
  if (static std::atomic<bool> registered = false; openmp && !registered.exchange(true)) {
    openmp->max_threads();
    WaitFirstAtFork();
  }
  const int cores = UsableCores();
  return {std::min(threads > 0 ? threads : cores, kMaxThreads), cores, openmp, threads == 0};
}

PoolLease::~PoolLease() {
  if (crew_ == nullptr) return;
  team_->EndRun();
  if (team_ == &crew_->borrowed) {
    team_->Dismiss(threads_);
    threading_.openmp->parallel_end();
  }
  const std::lock_guard lock(Pool::Shared().mutex);
  crew_->busy_threads = 0;
}

void PoolLease::Run(const ParallelLoop& loop) {
  if (loop.count > 1 && threading_.threads > 1 && crew_ == nullptr) Hire();
  if (loop.count > 1 && threads_ > 1) return team_->Lead(loop, threads_);
  for (int64_t i = 0; i < loop.count; ++i) loop.task(loop.closure, i, loop.scratch);
}

void PoolLease::Hire() {
  int wanted = threading_.threads;
  if (threading_.openmp && threading_.follows_openmp)
    wanted = std::min(wanted, threading_.openmp->max_threads());
  if (wanted < 2) return;
  Pool& pool = Pool::Shared();
  {
    const std::lock_guard lock(pool.mutex);
    int spare = std::max(threading_.cores, threading_.threads);
    for (const Crew& crew : pool.crews) spare -= crew.busy_threads;
    if (spare < 2) return;
    const auto idle = std::ranges::find(pool.crews, 0, &Crew::busy_threads);
    crew_ = idle != pool.crews.end() ? &*idle : &pool.crews.emplace_back();
    crew_->busy_threads = threads_ = std::min(wanted, spare);
  }
  team_ = &crew_->own;
  if (pool.forked || !BorrowOpenMpThreads()) threads_ = crew_->Grow(threads_);
  team_->BeginRun();
}

bool PoolLease::BorrowOpenMpThreads() {
  const std::optional<OpenMp>& openmp = threading_.openmp;
  if (!openmp || openmp->in_parallel() != 0 || openmp->max_threads() < threads_) return false;
  team_ = &crew_->borrowed;
  team_->Recall();
  const auto serve = [](void* data) {
    const auto& lease = *static_cast<const PoolLease*>(data);
    const int member = lease.threading_.openmp->thread_number();
    if (member >= lease.threads_) return;
    const DefaultFloatEnvironment environment;
    lease.team_->Serve(member);
  };
  // A region of its usual size, since the runtime would end the threads that a smaller one lacks.
  openmp->parallel_start(serve, this, 0);
  return true;
}

}  // namespace cinn_like
