// The sort of one row, which is Opcode::kSortKeys. This text is part of every kernel's source.
#ifndef CINN_LIKE_PASSES_CPU_PRINT_SORT_KEYS_H_
#define CINN_LIKE_PASSES_CPU_PRINT_SORT_KEYS_H_

#include "passes/cpu/print/vector.h"

namespace cinn_like::simd {
namespace sorting {

// op::Sort::kPositionBits. Keys usually come in the order of these low bits.
constexpr int kPositionBits = 30;
constexpr i64 kLongestInsertion = 32;
constexpr int kMostDigitBits = 11;

template <class Key>
CINN_LIKE_INLINE void insertion_sort(Key* keys, i64 length) {
  for (i64 i = 1; i < length; ++i) {
    const Key key = keys[i];
    i64 place = i;
    for (; place > 0 && key < keys[place - 1]; --place) keys[place] = keys[place - 1];
    keys[place] = key;
  }
}

// From the lowest digit up, over only the bits that are not in order yet.
template <class Key>
CINN_LIKE_OUTLINE void radix_sort(Key* keys, Key* spare, i64 length) {
  if (length <= kLongestInsertion) return insertion_sort(keys, length);
  constexpr Key kPositions = (Key{1} << kPositionBits) - 1;
  Key differing = 0, descents = 0;
  for (i64 i = 1; i < length; ++i) {
    differing |= keys[i] ^ keys[i - 1];
    descents |= (keys[i] & kPositions) - (keys[i - 1] & kPositions);
  }
  if (descents >> 63 == 0) differing &= ~kPositions;
  const int most_bits = minimum(63 - __builtin_clzll(length), kMostDigitBits);
  Key* from = keys;
  Key* to = spare;
  while (differing != 0) {
    const int shift = __builtin_ctzll(differing);
    const int left = 64 - __builtin_clzll(differing) - shift;
    const int digits = (left + most_bits - 1) / most_bits;
    const Key mask = (Key{1} << (left + digits - 1) / digits) - 1;
    u32 starts[1 << kMostDigitBits];
    __builtin_memset(starts, 0, (mask + 1) * sizeof(u32));
    for (i64 i = 0; i < length; ++i) ++starts[from[i] >> shift & mask];
    for (u32 digit = 0, start = 0; digit <= mask; ++digit) {
      const u32 count = starts[digit];
      starts[digit] = start;
      start += count;
    }
    for (i64 i = 0; i < length; ++i) to[starts[from[i] >> shift & mask]++] = from[i];
    differing &= ~(mask << shift);
    Key* const sorted = to;
    to = from;
    from = sorted;
  }
  if (from != keys) __builtin_memcpy(keys, from, length * sizeof(Key));
}

}  // namespace sorting

// Leaves the `count` least of the keys at their start, in order. `spare` has room for as many.
template <class Key>
CINN_LIKE_OUTLINE void sort_keys(Key* keys, Key* spare, i64 length, i64 count) {
  const i64 room = 2 * count + sorting::kLongestInsertion;
  if (count == 0 || 4 * room > length) return sorting::radix_sort(keys, spare, length);
  // Only a key below the last of the best so far can join them, and soon few are.
  i64 held = room;
  for (i64 next = room; held > count;) {
    sorting::radix_sort(keys, spare, held);
    const Key bound = keys[count - 1];
    for (held = count; next < length && held < room; ++next) {
      if (keys[next] < bound) keys[held++] = keys[next];
    }
  }
}

}  // namespace cinn_like::simd

#endif  // CINN_LIKE_PASSES_CPU_PRINT_SORT_KEYS_H_
