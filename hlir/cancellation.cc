#include "hlir/cancellation.h"

#include "hlir/fork_gate.h"

namespace cinn_like {
namespace {

thread_local const volatile int32_t* cancel_flag = nullptr;

}  // namespace

void SetCancelFlag(const volatile int32_t* flag) { cancel_flag = flag; }

const volatile int32_t* CancelFlag() { return cancel_flag; }

bool IsCancelled() {
  return cancel_flag != nullptr && __atomic_load_n(cancel_flag, __ATOMIC_RELAXED) != 0;
}

void Checkpoint() {
  YieldToFork();
  if (IsCancelled()) throw Cancelled();
}

}  // namespace cinn_like
