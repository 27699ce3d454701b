#include "runtime/executor/device_buffers.h"

#include <algorithm>
#include <utility>

namespace cinn_like {

DeviceBuffers::~DeviceBuffers() {
  for (int number = 0; number < capacities_.size(); ++number) Release(number);
  for (const DeviceAddress address : pinned_) driver_->Free(address);
}

absl::Status DeviceBuffers::Reserve(int number, absl::string_view name, int64_t bytes) {
  if (Holds(number, bytes)) return absl::OkStatus();
  // Room to spare keeps a length that creeps up, as in decoding, from allocating on every run.
  int64_t capacity = std::max(bytes, capacities_[number] * 3 / 2);
  Release(number);
  absl::StatusOr<DeviceAddress> address = driver_->Allocate(capacity);
  if (!address.ok() && std::exchange(capacity, bytes) > bytes) address = driver_->Allocate(bytes);
  if (!address.ok()) return Within(absl::StrCat("allocating '", name, "'"), address.status());
  addresses_[number] = *address;
  capacities_[number] = capacity;
  return absl::OkStatus();
}

void DeviceBuffers::Pin(int number) {
  if (capacities_[number] > 0 && std::ranges::count(pinned_, addresses_[number]) == 0) {
    pinned_.push_back(addresses_[number]);
  }
}

void DeviceBuffers::Release(int number) {
  if (std::exchange(capacities_[number], 0) == 0) return;
  const DeviceAddress address = std::exchange(addresses_[number], 0);
  if (std::ranges::count(pinned_, address) == 0) driver_->Free(address);
}

absl::Status DeviceBuffers::Upload(int number, absl::string_view bytes) {
  if (bytes.empty()) return absl::OkStatus();
  return driver_->Upload(addresses_[number], bytes.data(), std::ssize(bytes));
}

absl::Status DeviceBuffers::Download(int number, void* to, int64_t bytes) const {
  return bytes > 0 ? driver_->Download(to, addresses_[number], bytes) : absl::OkStatus();
}

}  // namespace cinn_like
