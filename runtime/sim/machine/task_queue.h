// Hands numbered tasks to host threads in order, and lets a task wait until it is the oldest.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "absl/status/status.h"

namespace cinn_like::sim {

class TaskQueue {
 public:
  using Work = std::function<absl::Status(int worker, int64_t task)>;

  // Runs tasks 0 to `count` - 1 on `workers` threads, of which the caller's is one. No task starts
  // after a failure, and the result is the failure of the lowest task.
  absl::Status Run(int64_t count, int workers, const Work& work);

  // Called by a task; returns when all lower ones have finished.
  void AwaitEarlier(int64_t task);

 private:
  void Serve(int worker, const Work& work);

  std::mutex mutex_;
  std::condition_variable finished_;
  int64_t next_ = 0;
  // The lowest task that has failed, or else the number of tasks.
  int64_t end_ = 0;
  absl::Status failure_;
  // The task that each worker is running.
  std::vector<int64_t> running_;
};

}  // namespace cinn_like::sim
