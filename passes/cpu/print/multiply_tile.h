// The multiplication of one cache-sized tile, which is Opcode::kMultiplyTile. This text is part of
// every kernel's source.
//
// Each result is a chain of multiply-adds over the tile's terms in their order, from zero, and is
// then added to what was there. Every path here does just that, so no bit depends on which one
// ran.
#ifndef CINN_LIKE_PASSES_CPU_PRINT_MULTIPLY_TILE_H_
#define CINN_LIKE_PASSES_CPU_PRINT_MULTIPLY_TILE_H_

#include "passes/cpu/print/scalar_ops.h"

#define CINN_LIKE_UNROLLED _Pragma("GCC unroll 8")

namespace cinn_like::simd {
namespace tile {

// The flags of multiply_tile.
constexpr int kAdjacentTerms = 1;
constexpr int kOfWords = 2;
constexpr int kFetchesAhead = 4;
// A row of the left operand is runs of `left_term` adjacent terms, and holds the address of each.
constexpr int kIndirect = 8;
// The right operand's terms do not step evenly, and a table has the offset of each.
constexpr int kTermsAtOffsets = 16;
// With each term it fetches that of a tile at `next`, which keeps memory busy beside few rows.
constexpr int kFetchesEachTerm = 32;

constexpr int kPanelVectors = 4;
constexpr int kPanel = kPanelVectors * kLanes;
constexpr int kMostRows = 6;
// A block that is one vector wide needs so many sums to hide their latency.
constexpr int kNarrowRows = 8;
constexpr int kUnroll = 4;
#if defined(CINN_LIKE_AVX512) || defined(CINN_LIKE_NEON)
constexpr int kSumRegisters = 24;
#else
constexpr int kSumRegisters = 12;
#endif

// How many vectors of each of so many rows fit in the registers.
template <class T>
constexpr int vectors_for(int rows) {
  int vectors = kPanelVectors;
  while (vectors > 1 && rows * vectors * sizeof(Lane<T>) / 4 > kSumRegisters) vectors /= 2;
  return vectors;
}

// What the blocks of one panel share.
struct Panel {
  i64 left_row, left_term, right_term, pitch, depth;
  bool adds;
  // The blocks fetch the next panel between them, this many bytes in each trip of their loops.
  i64 fetch_step;
  const char* fetch;
  const i64* right_offsets;
  // From the right operand to the next tile.
  i64 next_tile;
};

CINN_LIKE_INLINE void set_terms(Panel& panel, i64 step) { panel.right_term = step; }
CINN_LIKE_INLINE void set_terms(Panel& panel, const i64* offsets) { panel.right_offsets = offsets; }

template <int kForm, class T>
CINN_LIKE_INLINE Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> sum) {
  if constexpr ((kForm & kOfWords) != 0 && same<T, i32>) return dot_bytes(a, b, sum);
#if defined(CINN_LIKE_AVX512) && defined(__AVX512BF16__)
  if constexpr ((kForm & kOfWords) != 0 && same<T, f32>) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.part[0]) : "v"(a.part[0]), "v"(b.part[0]));
    return sum;
  }
#else
  static_assert((kForm & kOfWords) == 0 || same<T, i32>);
#endif
#if defined(CINN_LIKE_AVX2) || defined(CINN_LIKE_AVX512)
  // With all but one register in use, g++ would move the sums about and spill one.
  if constexpr (same<T, f32>) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.part[0]) : "v"(a.part[0]), "v"(b.part[0]));
    return sum;
  }
#endif
#if defined(__FMA__) || defined(__aarch64__)
  if constexpr (is_real<T>) return fma(a, b, sum);
#endif
  return add(mul(a, b), sum);
}

// A block of results that stays in registers. One at the edge may have fewer rows, and fewer
// columns in its last vector.
template <int kRows, int kVectors, int kForm, bool kEdge, class L, class R, class T>
CINN_LIKE_OUTLINE void multiply_block(Panel& panel, const L* left, const R* right, T* to,
                                      i64 rows = kRows, i64 columns = 0) {
  constexpr bool kAdjacent = (kForm & kAdjacentTerms) != 0;
  constexpr bool kInRuns = (kForm & kIndirect) != 0;
  const i64 left_term = kAdjacent ? 1 : panel.left_term;
  constexpr bool kAtOffsets = (kForm & kTermsAtOffsets) != 0;
  const i64 right_term = panel.right_term;
  const i64* offsets = panel.right_offsets;
  const i64 next_tile = panel.next_tile;
  const Mask mask = lanes_below(columns - (kVectors - 1) * kLanes);
  const T* lines[kRows];
  Vector<T> sums[kRows][kVectors];
  CINN_LIKE_UNROLLED for (int r = 0; r < kRows; ++r) {
    CINN_LIKE_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = Vector<T>{};
  }
  const auto take = [&](i64 at, int more) CINN_LIKE_LAMBDA {
    const R* term = right;
    if constexpr (kAtOffsets) {
      term += *offsets++;
      asm("" : "+r"(term), "+r"(offsets));
    }
    if constexpr ((kForm & kFetchesEachTerm) != 0) {
      CINN_LIKE_UNROLLED for (int i = 0; i < kVectors * kLanes; i += 64 / int{sizeof(R)}) {
        prefetch(term + next_tile + i);
      }
    }
    Vector<T> factors[kVectors];
    CINN_LIKE_UNROLLED for (int v = 0; v < kVectors; ++v) {
      factors[v] = cast<T>(kEdge && v == kVectors - 1 ? load(term + v * kLanes, mask)
                                                      : load(term + v * kLanes));
    }
    CINN_LIKE_UNROLLED for (int r = 0; r < kRows; ++r) {
      const Vector<T> factor = splat((lines[r] + more)[at]);
      CINN_LIKE_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = multiply_add<kForm>(factor, factors[v], sums[r][v]);
      }
    }
    if constexpr (!kAtOffsets) {
      right += right_term;
      asm("" : "+r"(right));
    }
  };
  const i64 run = kInRuns ? panel.left_term : panel.depth;
  // If this loop's body were a lambda, g++ would keep the sums in memory.
  for (i64 rest = panel.depth; rest > 0; rest -= run, ++left) {
    CINN_LIKE_UNROLLED for (int r = 0; r < kRows; ++r) {
      const L* const row = left + (kEdge ? minimum<i64>(r, rows - 1) : r) * panel.left_row;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      lines[r] = kInRuns ? reinterpret_cast<const T*>(u64(*row)) : reinterpret_cast<const T*>(row);
    }
    i64 at = 0;
    i64 remaining = run;
    if constexpr (!kEdge && kRows > kMostRows / 2) {
      const i64 fetch_step = panel.fetch_step;
      const char* fetch = panel.fetch;
      for (; remaining >= kUnroll; remaining -= kUnroll, fetch += fetch_step) {
        prefetch(fetch);
        // Otherwise g++ gives each load an induction variable, and spills them.
        asm("" : "+r"(at));
        CINN_LIKE_UNROLLED for (int i = 0; i < kUnroll; ++i) {
          take(at, kAdjacent ? i : 0);
          if (!kAdjacent) at += left_term;
        }
        if (kAdjacent) at += kUnroll;
      }
      panel.fetch = fetch;
    }
#pragma GCC unroll 1
    for (; remaining > 0; --remaining, at += left_term) take(at, 0);
  }

  const i64 pitch = panel.pitch;
  if (panel.adds) {
    CINN_LIKE_UNROLLED for (int r = 0; r < kRows; ++r) {
      if (kEdge && r >= rows) break;
      CINN_LIKE_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = add(load(to + r * pitch + v * kLanes), sums[r][v]);
      }
    }
  }
  CINN_LIKE_UNROLLED for (int r = 0; r < kRows; ++r) {
    if (kEdge && r >= rows) break;
    CINN_LIKE_UNROLLED for (int v = 0; v < kVectors; ++v) {
      store(to + r * pitch + v * kLanes, sums[r][v]);
    }
  }
}

// As many whole blocks as these rows have in the panel. Returns their columns.
template <int kRows, int kForm, class L, class R, class T>
CINN_LIKE_INLINE i64 multiply_rows(Panel& panel, const L* left, const R* right, T* to, i64 rows,
                                   i64 columns) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_rows<kRows - 1, kForm>(panel, left, right, to, rows, columns);
  }
  constexpr int kVectors = vectors_for<T>(kRows);
  i64 column = 0;
#pragma GCC unroll 1
  for (; column + kVectors * kLanes <= columns; column += kVectors * kLanes)
    multiply_block<kRows, kVectors, kForm, false>(panel, left, right + column, to + column);
  return column;
}

// The widest block that has a part in each of its vectors. Returns its columns.
template <int kVectors, int kForm, class L, class R, class T>
CINN_LIKE_INLINE i64 multiply_edge(Panel& panel, const L* left, const R* right, T* to, i64 rows,
                                   i64 columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes)
      return multiply_edge<kVectors - 1, kForm>(panel, left, right, to, rows, columns);
  }
  multiply_block<kMostRows, kVectors, kForm, true>(panel, left, right, to, rows, columns);
  return kVectors * kLanes;
}

// The rows are shared out evenly, since a block of few cannot hide the latency of its sums.
template <int kForm, class L, class R, class T>
__attribute__((noinline, visibility("hidden"))) void multiply_panel(Panel& panel, const L* left,
                                                                    const R* right, T* to, i64 rows,
                                                                    i64 columns) {
  if constexpr (kNarrowRows * sizeof(Lane<T>) / 4 <= kSumRegisters) {
    for (; columns == kLanes && rows >= kNarrowRows; rows -= kNarrowRows) {
      multiply_block<kNarrowRows, 1, kForm, false>(panel, left, right, to);
      left += kNarrowRows * panel.left_row;
      to += kNarrowRows * panel.pitch;
    }
    if (rows == 0) return;
  }
  const i64 blocks = quotient(rows + kMostRows - 1, kMostRows);
  const i64 fewest = quotient(rows, blocks);
  for (i64 block = 0; block < blocks; ++block) {
    const i64 own = fewest + (block < rows - fewest * blocks ? 1 : 0);
    i64 column = multiply_rows<kMostRows, kForm>(panel, left, right, to, own, columns);
    while (column < columns)
      column += multiply_edge<vectors_for<T>(kMostRows), kForm>(panel, left, right + column,
                                                                to + column, own, columns - column);
    left += own * panel.left_row;
    to += own * panel.pitch;
  }
}

}  // namespace tile

// Multiplies [rows, depth] by [depth, columns] into `to`, whose rows have room for whole vectors.
// It adds to what is there unless `step` is 0. The right operand may have 16 bits. It lies in
// panels of adjacent columns, and `next` is the panel that is likely to follow the last.
template <int kFlags, class L, class R, class Terms, class T>
CINN_LIKE_INLINE void multiply_tile(const KernelHost* host, const L* left, i64 left_row,
                                    i64 left_term, const R* right, i64 right_panel,
                                    Terms right_terms, const R* next, T* to, i64 pitch, i64 rows,
                                    i64 columns, i64 depth, i64 step) {
  using namespace tile;
  if (rows <= 0) return;
  Panel panel{left_row, left_term, 0, pitch, depth, step != 0, 0, nullptr, nullptr, next - right};
  set_terms(panel, right_terms);
  if constexpr ((kFlags & kFetchesAhead) != 0) {
    const i64 blocks =
        quotient(rows + kMostRows - 1, kMostRows) * kPanelVectors / vectors_for<T>(kMostRows);
    panel.fetch_step =
        minimum<i64>(quotient(kUnroll * kPanel * sizeof(R) + blocks - 1, blocks), 64);
  }
#pragma GCC unroll 1
  for (; columns > 0; columns -= kPanel, right += right_panel, to += kPanel) {
    panel.fetch = reinterpret_cast<const char*>(columns > kPanel ? right + right_panel : next);
    multiply_panel<kFlags & ~kFetchesAhead>(panel, left, right, to, rows,
                                            minimum<i64>(columns, kPanel));
  }
}

}  // namespace cinn_like::simd

// A panel's code would be three quarters of the time that a dot takes to compile, so kernels share
// it: see CompileWithCxx. A source that is compiled alone makes its own.
#ifdef CINN_LIKE_LINKAGE
#define CINN_LIKE_COMMON_PANEL(form, L, R, T)                                                     \
  namespace cinn_like::simd::tile {                                                               \
  CINN_LIKE_LINKAGE template void multiply_panel<form>(Panel&, const L*, const R*, T*, i64, i64); \
  }
#else
#define CINN_LIKE_COMMON_PANEL(form, L, R, T)
#endif

#endif  // CINN_LIKE_PASSES_CPU_PRINT_MULTIPLY_TILE_H_
