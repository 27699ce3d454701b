#include "runtime/system/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

namespace cinn_like {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kHugePageBytes = size_t{2} << 20;

size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Only a range that is aligned to a huge page can get one, so this maps more and trims the ends.
HostMemory MapHugePages(size_t bytes) {
  void* const mapped = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return {};
  const size_t head = -reinterpret_cast<uintptr_t>(mapped) % kHugePageBytes;
  char* const start = static_cast<char*>(mapped) + head;
  if (head > 0) munmap(mapped, head);
  munmap(start + bytes, kHugePageBytes - head);
  madvise(start, bytes, MADV_HUGEPAGE);
  return {start, {bytes}};
}

}  // namespace

void HostMemoryRelease::operator()(char* memory) const {
  if (mapped_bytes > 0) {
    munmap(memory, mapped_bytes);
  } else {
    std::free(memory);
  }
}

absl::StatusOr<HostMemory> AllocateHostMemory(int64_t bytes) {
  const size_t size = RoundUp(std::max<int64_t>(bytes, 1), kAlignment);
  HostMemory memory = size >= kHugePageBytes / 2
                          ? MapHugePages(RoundUp(size, kHugePageBytes))
                          : HostMemory(static_cast<char*>(std::aligned_alloc(kAlignment, size)));
  if (memory != nullptr) return memory;
  return absl::ResourceExhaustedError(absl::StrCat("out of host memory for ", bytes, " bytes"));
}

}  // namespace cinn_like
