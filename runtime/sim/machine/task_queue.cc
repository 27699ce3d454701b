#include "runtime/sim/machine/task_queue.h"

#include <algorithm>
#include <limits>
#include <thread>
#include <utility>

namespace cinn_like::sim {
namespace {

constexpr int64_t kIdle = std::numeric_limits<int64_t>::max();

}  // namespace

absl::Status TaskQueue::Run(int64_t count, int workers, const Work& work) {
  next_ = 0;
  end_ = count;
  running_.assign(workers, kIdle);
  {
    std::vector<std::jthread> threads;
    for (int worker = 1; worker < workers; ++worker) {
      threads.emplace_back([this, worker, &work] { Serve(worker, work); });
    }
    Serve(0, work);
  }
  return std::exchange(failure_, absl::OkStatus());
}

void TaskQueue::Serve(int worker, const Work& work) {
  std::unique_lock lock(mutex_);
  while (next_ < end_) {
    const int64_t task = running_[worker] = next_++;
    lock.unlock();
    const absl::Status status = work(worker, task);
    lock.lock();
    if (!status.ok() && task < end_) {
      end_ = task;
      failure_ = status;
    }
    running_[worker] = kIdle;
    finished_.notify_all();
  }
}

void TaskQueue::AwaitEarlier(int64_t task) {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return std::ranges::min(running_) == task; });
}

}  // namespace cinn_like::sim
