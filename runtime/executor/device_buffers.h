// Device memory for the buffers of a run, by their numbers.
#pragma once

#include <cstdint>
#include <vector>

#include "hlir/status.h"
#include "runtime/driver.h"

namespace cinn_like {

// A buffer starts empty, at the address 0. It grows and never shrinks.
class DeviceBuffers {
 public:
  DeviceBuffers(Driver* driver, int count)
      : driver_(driver), addresses_(count), capacities_(count) {}
  DeviceBuffers(DeviceBuffers&&) = default;
  ~DeviceBuffers();

  const std::vector<DeviceAddress>& addresses() const { return addresses_; }
  bool Holds(int number, int64_t bytes) const { return bytes <= capacities_[number]; }

  // Loses the buffer's contents if it has to grow. `name` is for the message.
  absl::Status Reserve(int number, absl::string_view name, int64_t bytes);
  // The buffer's present memory stays valid to the end, even once the buffer has outgrown it.
  void Pin(int number);

  absl::Status Upload(int number, absl::string_view bytes);
  absl::Status Download(int number, void* to, int64_t bytes) const;

 private:
  void Release(int number);

  Driver* driver_;
  std::vector<DeviceAddress> addresses_;
  std::vector<int64_t> capacities_;
  std::vector<DeviceAddress> pinned_;
};

}  // namespace cinn_like
