// The state of the calling thread that calls into CUDA depend on.
#pragma once

#include "runtime/cuda/api.h"

namespace cinn_like::cuda {

// Makes a context current for a scope, and then gives back the caller's own. If that fails, so do
// the calls within the scope, which report it.
//
// While any stream of the process is being captured, CUDA by default refuses to allocate, free or
// wait, and spoils that capture for the attempt. What we do in that way is no part of anyone's
// graph, and may come at any time: from another thread, or from a garbage collector. So the scope
// also lifts that ban.
class CurrentContext {
 public:
  CurrentContext(const Api& api, CUcontext context)
      : api_(api), pushed_(api.CtxPushCurrent(context) == CUDA_SUCCESS) {
    if (pushed_) api_.ThreadExchangeStreamCaptureMode(&mode_);
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    if (!pushed_) return;
    api_.ThreadExchangeStreamCaptureMode(&mode_);
    CUcontext popped = nullptr;
    api_.CtxPopCurrent(&popped);
  }

  bool ok() const { return pushed_; }

 private:
  const Api& api_;
  bool pushed_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace cinn_like::cuda
