#include "runtime/executor/tensor_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace cinn_like {

TensorPool::~TensorPool() {
  for (const auto& [bytes, blocks] : idle_) {
    for (const Idle& block : blocks) driver_->Free(block.address);
  }
}

absl::StatusOr<TensorPool::Lease> TensorPool::Take(int64_t bytes) {
  // Four sizes for each doubling, so that the blocks of a growing tensor add up to a few of its
  // own.
  const int64_t unit = std::max<int64_t>(std::bit_floor<uint64_t>(bytes) / 4, 256);
  std::vector<Idle>& blocks = idle_[bytes = (std::max<int64_t>(bytes, 1) + unit - 1) / unit * unit];
  if (blocks.empty()) {
    ASSIGN_OR_RETURN(const DeviceAddress address, driver_->Allocate(bytes));
    blocks.push_back({address});
  }
  struct Held {
    Held(DeviceAddress address, std::vector<Idle>& home) : address(address), home(home) {}
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() { home.push_back({address}); }

    const DeviceAddress address;
    std::vector<Idle>& home;
  };
  const auto held = std::make_shared<Held>(blocks.back().address, blocks);
  blocks.pop_back();
  return Lease(held, &held->address);
}

void TensorPool::Trim() {
  for (auto& [bytes, blocks] : idle_) {
    for (const Idle& block : blocks) {
      if (block.is_stale) driver_->Free(block.address);
    }
    std::erase_if(blocks, [](const Idle& block) { return block.is_stale; });
    for (Idle& block : blocks) block.is_stale = true;
  }
}

}  // namespace cinn_like
