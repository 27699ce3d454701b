// Simulated bytes, each with a bit that says whether it has been given a value.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>

namespace cinn_like::sim {

struct FreeDeleter {
  void operator()(void* pointer) const { std::free(pointer); }
};

template <typename T>
using ZeroedArray = std::unique_ptr<T[], FreeDeleter>;

// Pages of a large array cost nothing until they are used, which matters when blocks are sampled.
// Null if the host has no room.
template <typename T>
ZeroedArray<T> AllocateZeroed(int64_t count) {
  return ZeroedArray<T>(static_cast<T*>(std::calloc(count + 1, sizeof(T))));
}

class Memory {
 public:
  // The bytes start undefined.
  explicit Memory(int64_t size)
      : size_(size),
        data_(AllocateZeroed<uint8_t>(size)),
        defined_(AllocateZeroed<uint8_t>(size / 8)) {}

  // False if the host had no room.
  bool ok() const { return data_ != nullptr && defined_ != nullptr; }
  int64_t size() const { return size_; }
  uint8_t* data() const { return data_.get(); }

  // Makes every byte undefined again.
  void Reset();
  void Define(int64_t offset, int64_t bytes);
  bool IsDefined(int64_t offset) const { return (defined_[offset / 8] >> (offset % 8) & 1) != 0; }
  std::optional<int64_t> FirstUndefined(int64_t offset, int64_t bytes) const;

  // These two take an aligned access of up to 32 bytes, and a mask with a bit for each byte.
  template <int kBytes>
  uint32_t UndefinedMask(uint64_t offset) const {
    uint32_t bits = 0;
    std::memcpy(&bits, &defined_[offset / 8], (kBytes + 7) / 8);
    return ~(bits >> (kBytes < 8 ? offset % 8 : 0)) & kAll<kBytes>;
  }

  template <int kBytes>
  void SetUndefinedMask(uint64_t offset, uint32_t undefined) {
    uint8_t& first = defined_[offset / 8];
    if constexpr (kBytes < 8) {
      first =
          (first | kAll<kBytes> << (offset % 8)) & ~((undefined & kAll<kBytes>) << (offset % 8));
    } else {
      const uint32_t bits = ~undefined;
      std::memcpy(&first, &bits, kBytes / 8);
    }
  }

 private:
  template <int kBytes>
  static constexpr uint32_t kAll = ~0U >> (32 - kBytes);

  int64_t size_;
  ZeroedArray<uint8_t> data_;
  ZeroedArray<uint8_t> defined_;
};

}  // namespace cinn_like::sim
