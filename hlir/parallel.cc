#include "hlir/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "hlir/cancellation.h"
#include "hlir/cores.h"
#include "hlir/fork_gate.h"

namespace cinn_like {

absl::Status ParallelFor(int64_t count, int threads, ParallelTask task) {
  if (threads <= 0 && count > 1) threads = UsableCores();
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t lowest_failed = count;
  absl::Status failure;
  const auto work = [&](int worker) {
    // A worker leaves when the tasks have run out, or when one has failed or thrown.
    const absl::Cleanup stop_the_others = [&] { next = count; };
    for (int64_t index = next++; index < count; index = next++) {
      absl::Status status = task(index, worker);
      if (status.ok()) continue;
      const std::lock_guard lock(mutex);
      if (index < lowest_failed) failure = std::move(status);
      lowest_failed = std::min(lowest_failed, index);
      return;
    }
  };
  // A future hands on an exception, such as for want of memory, and does without a thread if the
  // system has none to give.
  std::vector<std::future<void>> others;
  for (int worker = 1; worker < std::min<int64_t>(threads, count); ++worker)
    others.push_back(std::async(work, worker));
  work(0);
  for (std::future<void>& other : others) other.get();
  return failure;
}

absl::Status InterruptibleParallelFor(int64_t count, int threads, ParallelTask task) {
  // This thread waits for the others, and those may be waiting for a fork.
  const ForkAllowed allowed;
  return ParallelFor(count, threads, [&, flag = CancelFlag()](int64_t index, int worker) {
    const ForkDeferred deferred;
    SetCancelFlag(flag);
    Checkpoint();
    return task(index, worker);
  });
}

}  // namespace cinn_like
