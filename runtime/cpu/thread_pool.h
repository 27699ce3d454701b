// The threads that run the loops of all kernels in the process. They start when they are first
// needed, and again in the child of a fork.
#pragma once

#include <optional>

#include "runtime/cpu/float_environment.h"
#include "runtime/cpu/openmp.h"
#include "runtime/cpu/team.h"

namespace cinn_like {

struct Crew;

struct Threading {
  // It uses an OpenMP runtime if one is loaded by now. With `threads` of 0 there is one for each
  // core, but no more than that runtime is set to at the time of a run.
  static Threading For(int threads);

  // The caller's is one of them. From 1 to kMaxThreads.
  int threads = 1;
  // Concurrent runs take no more threads than keep them all within this many.
  int cores = 1;
  // Its threads serve instead of the pool's, where it has enough.
  std::optional<OpenMp> openmp;
  bool follows_openmp = false;
};

// One thread's use of the pool for a series of loops, such as a run of a program. Meanwhile every
// thread that takes part has the default floating-point environment. Other threads are called on
// only once a loop has work for them; while there are none to be had, the caller does it all.
class PoolLease {
 public:
  // `threading` outlives this.
  explicit PoolLease(const Threading& threading) : threading_(threading) {}
  PoolLease(const PoolLease&) = delete;
  PoolLease& operator=(const PoolLease&) = delete;
  ~PoolLease();

  // Returns when every task has ended. The loop has scratch for threading.threads. A task may not
  // start another loop.
  void Run(const ParallelLoop& loop);

 private:
  void Hire();
  bool BorrowOpenMpThreads();

  const Threading& threading_;
  const DefaultFloatEnvironment environment_;
  Crew* crew_ = nullptr;
  Team* team_ = nullptr;
  int threads_ = 1;
};

}  // namespace cinn_like
