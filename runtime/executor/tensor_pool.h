// Device memory for tensors whose sizes and lifetimes only a run knows.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "hlir/status.h"
#include "runtime/driver.h"

namespace cinn_like {

// A block may serve again as soon as nothing holds it, since the device works in order.
class TensorPool {
 public:
  // The block returns to the pool with the last copy of this, which the pool must outlive.
  using Lease = std::shared_ptr<const DeviceAddress>;

  explicit TensorPool(Driver* driver) : driver_(driver) {}
  TensorPool(const TensorPool&) = delete;
  TensorPool& operator=(const TensorPool&) = delete;
  ~TensorPool();

  absl::StatusOr<Lease> Take(int64_t bytes);
  // Frees the idle blocks that nothing has taken since the last call.
  void Trim();

 private:
  struct Idle {
    DeviceAddress address;
    bool is_stale = false;
  };

  Driver* driver_;
  // By their bytes.
  std::map<int64_t, std::vector<Idle>> idle_;
};

}  // namespace cinn_like
