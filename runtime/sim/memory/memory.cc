#include "runtime/sim/memory/memory.h"

namespace cinn_like::sim {

void Memory::Reset() {
  std::memset(data_.get(), 0, size_);
  std::memset(defined_.get(), 0, size_ / 8 + 1);
}

void Memory::Define(int64_t offset, int64_t bytes) {
  int64_t end = offset + bytes;
  while (offset < end && offset % 8 != 0) SetUndefinedMask<1>(offset++, 0);
  while (offset < end && end % 8 != 0) SetUndefinedMask<1>(--end, 0);
  std::memset(&defined_[offset / 8], 0xff, (end - offset) / 8);
}

std::optional<int64_t> Memory::FirstUndefined(int64_t offset, int64_t bytes) const {
  for (const int64_t end = offset + bytes; offset < end;) {
    if (offset % 32 == 0 && offset + 32 <= end && UndefinedMask<32>(offset) == 0) {
      offset += 32;
    } else if (IsDefined(offset)) {
      ++offset;
    } else {
      return offset;
    }
  }
  return std::nullopt;
}

}  // namespace cinn_like::sim
