// Lets another thread, or a signal handler, stop a compilation.
#pragma once

#include <cstdint>

namespace cinn_like {

// Passes have no status to return, so this is thrown through them, as std::bad_alloc is. The C API
// makes a status of it.
struct Cancelled {};

// This thread's work is cancelled once the flag is not 0. Null, as at first, is for never.
void SetCancelFlag(const volatile int32_t* flag);
const volatile int32_t* CancelFlag();
bool IsCancelled();

// Long work calls this often, holding no lock. It lets a waiting fork go ahead, and throws
// Cancelled if the work is.
void Checkpoint();

}  // namespace cinn_like
