#include "tests/cinn_like/random/fenced_memory.h"

#include <glog/logging.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace cinn_like::random {
namespace {

// A NaN in every float type.
constexpr char kPattern = '\xff';

size_t PageBytes() { return sysconf(_SC_PAGESIZE); }

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

FencedMemory::FencedMemory(size_t bytes, Side side, size_t offset)
    : bytes_(bytes), room_(RoundUp(bytes + offset + 1, PageBytes())) {
  void* all = mmap(nullptr, room_ + 2 * PageBytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  PCHECK(all != MAP_FAILED);
  pages_ = static_cast<char*>(all) + PageBytes();
  PCHECK(mprotect(pages_, room_, PROT_READ | PROT_WRITE) == 0);
  std::fill_n(pages_, room_, kPattern);
  data_ = pages_ + offset + (side == kFenceAfter ? room_ - RoundUp(bytes + offset, 16) : 0);
}

FencedMemory::~FencedMemory() { munmap(pages_ - PageBytes(), room_ + 2 * PageBytes()); }

bool FencedMemory::IsIntactAround() const {
  const auto is_pattern = [](char byte) { return byte == kPattern; };
  return std::all_of(pages_, data_, is_pattern) &&
         std::all_of(data_ + bytes_, pages_ + room_, is_pattern);
}

}  // namespace cinn_like::random
