// Host memory in which a kernel's stray access shows.
#pragma once

#include <cstddef>

namespace cinn_like::random {

// It lies against a page that cannot be touched, as nearly as its alignment lets it. What is left
// of its pages holds a pattern, which it starts with too.
class FencedMemory {
 public:
  enum Side : bool { kFenceBefore, kFenceAfter };

  // The address is `offset` more than a multiple of 16.
  FencedMemory(size_t bytes, Side side, size_t offset = 0);
  FencedMemory(const FencedMemory&) = delete;
  FencedMemory& operator=(const FencedMemory&) = delete;
  ~FencedMemory();

  char* data() const { return data_; }
  bool IsIntactAround() const;

 private:
  size_t bytes_;
  size_t room_;
  char* pages_;
  char* data_;
};

}  // namespace cinn_like::random
