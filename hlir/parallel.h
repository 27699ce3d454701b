// The one parallel loop of the compiler, the reference evaluator and the simulator. It starts its
// threads and joins them before it returns, so nothing of it outlives a call or crosses a fork.
// Only kernels on the CPU, whose loops take microseconds, have a pool instead.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace cinn_like {

// `worker` is below the number of threads, and no two tasks that run at once have the same one.
using ParallelTask = absl::FunctionRef<absl::Status(int64_t index, int worker)>;

// Runs tasks 0 to `count` - 1 on at most `threads` threads, of which the caller's is one; 0 stands
// for UsableCores(). Tasks are handed out in order, so one may wait for a lower one. None is handed
// out after one has failed or thrown. The failure returned is that of the lowest task, whatever the
// timing, and an exception is thrown again on the caller's thread.
//
// The caller may hold locks: its ForkDeferred covers the whole loop, provided that no task calls
// Checkpoint.
absl::Status ParallelFor(int64_t count, int threads, ParallelTask task);

// The same for a caller that holds no lock, and tasks that may call Checkpoint. A fork may go ahead
// between tasks, and the caller's cancel flag stops every thread.
absl::Status InterruptibleParallelFor(int64_t count, int threads, ParallelTask task);

}  // namespace cinn_like
