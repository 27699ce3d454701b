#include "runtime/sim/machine/task_queue.h"

#include "absl/cleanup/cleanup.h"

namespace cinn_like::sim {

absl::Status TaskQueue::Run(int64_t count, int workers, ParallelTask work) {
  oldest_ = 0;
  return ParallelFor(count, workers, [&](int64_t task, int worker) {
    const absl::Cleanup finish = [&] { Finish(task); };
    return work(task, worker);
  });
}

void TaskQueue::Finish(int64_t task) {
  const std::lock_guard lock(mutex_);
  finished_.insert(task);
  while (finished_.erase(oldest_) > 0) ++oldest_;
  advanced_.notify_all();
}

void TaskQueue::AwaitEarlier(int64_t task) {
  std::unique_lock lock(mutex_);
  advanced_.wait(lock, [&] { return oldest_ == task; });
}

}  // namespace cinn_like::sim
