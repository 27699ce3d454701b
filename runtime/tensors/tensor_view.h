// Tensors in a caller's memory, and the checks that make them safe to hand to kernels.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "hlir/status.h"
#include "runtime/executor/layout.h"

namespace cinn_like {

// Dense and row-major.
struct TensorView {
  // What kernels take for granted of every pointer.
  static constexpr uint64_t kAlignment = 16;

  DType dtype = kF32;
  absl::Span<const int64_t> shape;
  void* data = nullptr;
  bool on_host = false;

  uint64_t address() const { return reinterpret_cast<uint64_t>(data); }
  bool is_aligned() const { return address() % kAlignment == 0; }
};

// Checks the count, types and shapes, and that each pointer is there and, on a device, aligned for
// vectors. `role` is "input" or "output".
absl::Status CheckViews(absl::string_view role, absl::Span<const TensorSpec> specs,
                        absl::Span<const TensorView> views);

// Whether the input's memory is also that of the output that may overwrite it.
bool IsOverwritten(const Layout& layout, int input, const TensorView& view,
                   absl::Span<const TensorView> outputs);

// Kernels take it that an output shares no memory with another tensor, except an input that it may
// overwrite. This keeps its list between calls, so that it does not allocate.
class OverlapCheck {
 public:
  absl::Status operator()(const Layout& layout, absl::Span<const TensorView> inputs,
                          absl::Span<const TensorView> outputs);

 private:
  struct Interval {
    uint64_t begin;
    uint64_t end;
    int buffer;
  };
  std::vector<Interval> intervals_;
};

}  // namespace cinn_like
