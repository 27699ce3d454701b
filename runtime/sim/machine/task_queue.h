// A parallel loop in which a task can wait until it is the oldest.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <set>

#include "hlir/parallel.h"

namespace cinn_like::sim {

class TaskQueue {
 public:
  // As ParallelFor.
  absl::Status Run(int64_t count, int workers, ParallelTask work);

  // Called by a task; returns when all lower ones have finished.
  void AwaitEarlier(int64_t task);

 private:
  void Finish(int64_t task);

  std::mutex mutex_;
  std::condition_variable advanced_;
  // The lowest task that has not finished, and the higher ones that have.
  int64_t oldest_ = 0;
  std::set<int64_t> finished_;
};

}  // namespace cinn_like::sim
