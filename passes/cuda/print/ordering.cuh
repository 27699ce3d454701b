// The primitives of radix sorts and selections, which follow those of device.cuh. All the threads
// of a block call them together. Their atomics are on integers, so the order of those changes
// nothing.

// The sum of this lane's value and those before it.
template <class T>
DEVICE T warp_scan(T x) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T other = __shfl_up_sync(~0u, x, distance);
    if (threadIdx.x % 32 >= distance) x += other;
  }
  return x;
}

// Radix sort --------------------------------------------------------------------------------------
//
// A pass orders a row by one digit of kBits, and keeps the order of equal digits. Each warp has one
// stretch of the row. `counts` is shared memory for a count of each digit for each warp, and two
// more such rows. `table` is global memory for one such row for each block.

// Calls `visit(key, exists)` on the warp's keys in order, 32 at a time.
template <class Visit>
DEVICE void for_each_key(const u64* keys, u32 length, u32 block, u32 blocks, u32 threads,
                         Visit visit) {
  constexpr int kInFlight = 8;
  const u32 each = (length + blocks * threads - 1) / (blocks * threads) * 32;
  const u32 first = (block * threads + threadIdx.x) / 32 * each;
  const u32 end = min(first + each, length);
#pragma unroll 1
  for (u32 start = first; start < end; start += 32 * kInFlight) {
    const u32 own = start + threadIdx.x % 32;
    const u64* const from = keys + own;
    u64 batch[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) batch[i] = own + 32 * i < end ? from[32 * i] : 0;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (start + 32 * i < end) visit(batch[i], own + 32 * i < end);
    }
  }
}

// Leaves the block's counts in the table, and with each warp the counts of the warps before it.
template <int kBits>
DEVICE void count_digits(const u64* keys, u32* counts, u32* table, u32 shift, u32 length, u32 block,
                         u32 blocks, u32 threads) {
  constexpr u32 kDigits = 1 << kBits;
  const u32 warps = threads / 32;
  for (u32 i = threadIdx.x; i < (warps + 2) * kDigits; i += threads) counts[i] = 0;
  __syncthreads();
  u32* const own = counts + threadIdx.x / 32 * kDigits;
  for_each_key(keys, length, block, blocks, threads, [&](u64 key, bool exists) {
    if (exists) atomicAdd(own + (u32)(key >> shift) % kDigits, 1);
  });
  __syncthreads();
  if (threadIdx.x >= kDigits) return;
  u32 sum = 0;
  for (u32 warp = 0; warp < warps; ++warp) {
    const u32 count = counts[warp * kDigits + threadIdx.x];
    counts[warp * kDigits + threadIdx.x] = sum;
    sum += count;
  }
  table[block * kDigits + threadIdx.x] = sum;
}

// Once the table is complete, moves each key to its place in `to`.
template <int kBits>
DEVICE void place_keys(u64* to, const u64* keys, u32* counts, const u32* table, u32 shift,
                       u32 length, u32 block, u32 blocks, u32 threads) {
  constexpr u32 kDigits = 1 << kBits;
  u32* const earlier = counts + threads / 32 * kDigits;
  u32* const totals = earlier + kDigits;
  u32 before = 0, total = 0;
#pragma unroll 8
  for (u32 other = threadIdx.x / kDigits; other < blocks; other += threads / kDigits) {
    const u32 count = table[other * kDigits + threadIdx.x % kDigits];
    total += count;
    if (other < block) before += count;
  }
  atomicAdd(earlier + threadIdx.x % kDigits, before);
  atomicAdd(totals + threadIdx.x % kDigits, total);
  __syncthreads();

  // Where the warp's next key of each digit goes.
  u32* const next = counts + threadIdx.x / 32 * kDigits;
  const u32 lane = threadIdx.x % 32;
  u32 lesser = 0;
#pragma unroll
  for (u32 first = 0; first < kDigits; first += 32) {
    const u32 count = totals[first + lane];
    const u32 through = lesser + warp_scan(count);
    next[first + lane] += through - count + earlier[first + lane];
    lesser = __shfl_sync(~0u, through, 31);
  }
  for_each_key(keys, length, block, blocks, threads, [&](u64 key, bool exists) {
    const u32 digit = (u32)(key >> shift) % kDigits;
    u32 alike = __ballot_sync(~0u, exists);
#pragma unroll
    for (int bit = 0; bit < kBits; ++bit) {
      const bool is_set = (digit & 1 << bit) != 0;
      alike &= __ballot_sync(~0u, is_set) ^ (is_set ? 0 : ~0u);
    }
    const u32 ahead = __popc(alike & (1u << lane) - 1);
    __syncwarp();
    const u32 place = next[digit] + ahead;
    __syncwarp();
    if (alike >> lane == 1) next[digit] = place + 1;
    if (exists) to[place] = key;
  });
}

// Weighted selection ------------------------------------------------------------------------------
//
// A radix selection over a row that a block or a cluster holds: its ranks in shared memory, and its
// weights in registers. Each round sums the weights in a range of ranks into 32 bins, and goes on
// with the bin in which the running sum reaches the limit. Once one rank is left, the rounds do the
// same with its elements' positions. Each thread has bins of its own, so the sums have a fixed
// order. What is done for every point is in assembly, since NVRTC's own code is half as long again.

// A block's results of one round, for each bin. Rounds take turns at two, since a block's peers may
// still be reading one while it fills the other.
struct __align__(16) Tally {
  f32 sum[32];
  u32 low[32];
  u32 high[32];
  u32 overflows;
};

// What is left after a round.
struct __align__(16) Remainder {
  enum State : u32 { kFound, kNotFound, kOverflowed };
  u32 low, high;
  // The weight of all that comes before it.
  f32 before;
  State state;
};

struct SelectionMail {
  Tally tallies[2];
  Remainder remainder;
};

DEVICE u32 warp_minimum(u32 x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(~0u, x);
#else
  for (int distance = 1; distance < 32; distance *= 2) x = min(x, shuffle_xor(x, distance));
  return x;
#endif
}
DEVICE u32 warp_maximum(u32 x) { return ~warp_minimum(~x); }

// The address of shared memory, as if worked out anew. NVRTC would otherwise work out all that
// follow from it before the first round, and keep each in a register.
DEVICE u32 afresh(const void* pointer) {
  u32 address = in_shared(pointer);
  asm volatile("" : "+r"(address));
  return address;
}

DEVICE f32 pin(f32 x) {
  asm volatile("" : "+f"(x));
  return x;
}

DEVICE uint4 load_four(u32 address) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(address)
               : "memory");
  return v;
}

template <int kThreads, int kPoints>
struct Selection {
#define MEMBER __device__ __forceinline__
  // A thread lists up to so many candidates. The list has room for one vector of ranks more.
  static constexpr int kListed = 8;
  // After so many rounds, a thread usually has fewer candidates than that.
  static constexpr int kRoundsBeforeListing = kPoints <= kListed       ? 0
                                              : kPoints <= 2 * kListed ? 1
                                                                       : 2;

  const u32* ranks;
  // A row of kThreads for each bin, and then for each entry of the lists. It is aligned to 128
  // bytes.
  f32* bins;
  SelectionMail* mail;
  f32 limit;
  bool exceeds;
  u32 length, vector, block, blocks;
  f32 weights[kPoints];

  MEMBER bool reaches(f32 sum) const { return exceeds ? !(sum <= limit) : !(sum < limit); }
  MEMBER f32& bin(u32 number) const { return (bins + threadIdx.x)[number * kThreads]; }
  MEMBER f32* list() const { return &bin(32); }
  MEMBER u32 first_position() const { return (block * kThreads + threadIdx.x) * vector; }
  MEMBER u32 offset_of(u32 point) const {
    return point / vector * blocks * kThreads * vector + point % vector;
  }

  // Calls `visit(point, rank)` on each of the thread's points.
  template <class Visit>
  MEMBER void for_each_point(Visit visit) const {
    const u32 own = afresh(ranks + 4 * threadIdx.x);
#pragma unroll
    for (int first = 0; first < kPoints; first += 4) {
      const uint4 four = load_four(own + 4 * first * kThreads);
      const u32 each[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(first + i, each[i]);
    }
  }

  // Unlike load_from_peer, it takes no pair of registers for each address.
  template <class T>
  MEMBER T from_block(u32 number, const T& own) const {
    if (blocks == 1) return own;
    u32 word;
    asm volatile("mapa.shared::cluster.u32 %0, %1, %2;\n\tld.shared::cluster.u32 %0, [%0];"
                 : "=r"(word)
                 : "r"(in_shared(&own)), "r"(number)
                 : "memory");
    return from_bits<T>(word);
  }

  MEMBER void add_to_bin(u32 number, f32 weight) const {
    asm volatile(
        "{\n.reg .u32 at;\n.reg .f32 sum;\nmad.lo.u32 at, %0, %3, %2;\nld.shared.f32 sum, [at];\n"
        "add.f32 sum, sum, %1;\nst.shared.f32 [at], sum;\n}" ::"r"(number),
        "f"(weight), "r"(in_shared(&bin(0))), "n"(4 * kThreads)
        : "memory");
  }

  // Waits for every block's tally. The first warp then works out the remainder for all the others.
  template <class Decide>
  MEMBER Remainder exchange(Decide decide) const {
    if (blocks == 1) {
      __syncthreads();
    } else {
      cluster_arrive();
      cluster_wait();
    }
    if (threadIdx.x < 32) {
      const Remainder left = decide();
      if (threadIdx.x == 0) mail->remainder = left;
    }
    __syncthreads();
    return mail->remainder;
  }

  // By the first warp.
  MEMBER void clear(Tally& tally) const {
    tally.low[threadIdx.x] = ~0u;
    tally.high[threadIdx.x] = 0;
    if (threadIdx.x == 0) tally.overflows = 0;
  }

  // Returns the sum of 32 neighbouring threads' parts of one bin, and clears them. Threads start at
  // different vectors, so that they read different banks.
  template <bool kSums>
  MEMBER f32 drain() const {
    const u32 first = afresh(bins + 32 * threadIdx.x + 4 * (threadIdx.x % 8));
    f32 sum = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if constexpr (kSums) {
        const uint4 four = load_four(first ^ 16 * i);
        sum += (from_bits<f32>(four.x) + from_bits<f32>(four.y)) +
               (from_bits<f32>(four.z) + from_bits<f32>(four.w));
      }
      asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"r"(first ^ 16 * i) : "memory");
    }
    return sum;
  }

  // The least and the greatest rank of the elements that have weight, or of `all`.
  MEMBER Remainder find_range(bool all) const {
    u32 low = ~0u, high = 0;
    for_each_point([&](int point, u32 rank) {
      asm("{\n.reg .pred p;\nsetp.ne.u32 p, %4, 0;\nsetp.neu.or.f32 p, %3, 0f00000000, p;\n"
          "@p min.u32 %0, %0, %2;\n@p max.u32 %1, %1, %2;\n}"
          : "+r"(low), "+r"(high)
          : "r"(rank), "f"(weights[point]), "r"((u32)all));
    });
    low = warp_minimum(low), high = warp_maximum(high);
    Tally& tally = mail->tallies[0];
    if (threadIdx.x % 32 == 0)
      tally.low[threadIdx.x / 32] = low, tally.high[threadIdx.x / 32] = high;
    return exchange([&] {
      const u32 warp = threadIdx.x % (kThreads / 32);
#pragma unroll
      for (u32 other = 0; other < blocks; ++other) {
        low = min(low, from_block(other, tally.low[warp]));
        high = max(high, from_block(other, tally.high[warp]));
      }
      clear(mail->tallies[1]);
      return Remainder{warp_minimum(low), warp_maximum(high), 0, Remainder::kFound};
    });
  }

  // Lists the weights of the points in the range, and returns those points as bits.
  MEMBER u64 make_list(const Remainder& left) const {
    u32 points[2] = {}, end = in_shared(list());
    const u32 full = in_shared(list() + kListed * kThreads);
    for_each_point([&](int point, u32 rank) {
      if (point % 4 == 0) end = min(end, full);
      asm volatile(
          "{\n.reg .pred p;\nsetp.le.u32 p, %2, %3;\n@p st.shared.f32 [%0], %4;\n"
          "@p add.u32 %0, %0, %5;\n@p or.b32 %1, %1, %6;\n}"
          : "+r"(end), "+r"(points[point / 32])
          : "r"(rank - left.low), "r"(left.high - left.low), "f"(weights[point]), "n"(4 * kThreads),
            "r"(1u << point % 32)
          : "memory");
    });
    return (u64)points[1] << 32 | points[0];
  }

  // By the first warp, with a lane for each bin. A bin's tally has its exact range if `is_listed`.
  MEMBER Remainder choose_bin(const Tally& tally, const Remainder& left, u32 shift, bool is_listed,
                              bool is_first) const {
    const u32 own = threadIdx.x;
    f32 sum = 0;
#pragma unroll
    for (u32 other = 0; other < blocks; ++other) sum += from_block(other, tally.sum[own]);
    // Bins may lie past the range. One lies partly so only where no element has weight.
    if (own << shift > left.high - left.low) sum = 0;
    u32 low = left.low + (own << shift);
    u32 high = low + min(left.high - low, (1u << shift) - 1);
    if (is_listed) {
      low = ~0u, high = 0;
#pragma unroll
      for (u32 other = 0; other < blocks; ++other) {
        low = min(low, from_block(other, tally.low[own]));
        high = max(high, from_block(other, tally.high[own]));
      }
      if (__any_sync(~0u, from_block(own % blocks, tally.overflows) != 0))
        return {left.low, left.high, left.before, Remainder::kOverflowed};
    }
    const f32 through = left.before + warp_scan(sum);
    const u32 filled = __ballot_sync(~0u, sum != 0);
    const u32 reached = __ballot_sync(~0u, reaches(through)) & filled;
    if ((is_first ? reached : filled) == 0) return {0, 0, 0, Remainder::kNotFound};
    // The round before found the limit in this range. Summed in another order, it may fall just
    // short.
    const int chosen = 31 - __clz(reached != 0 ? reached & 0 - reached : filled);
    const f32 before = __shfl_sync(~0u, through, max(chosen - 1, 0));
    return {__shfl_sync(~0u, low, chosen), __shfl_sync(~0u, high, chosen),
            chosen == 0 ? left.before : before, Remainder::kFound};
  }

  MEMBER u64 run() {
    // If a sum of nothing reaches the limit, the result is the first element, whatever its weight.
    const bool at_once = reaches(0) && length != 0;
    // Without this, ptxas would keep the ranks in the registers from which they were stored.
    __syncwarp();
    drain<false>();
    Remainder left = find_range(at_once);
    if (left.low > left.high) return ~0ull;
    if (at_once) left.high = left.low, limit = 0.5f;

    // Once `is_tied`, all that is left has the rank `tie`, and the range is one of positions.
    bool is_tied = false, is_listed = false, is_first = true;
    u32 tie = 0;
    u64 listed = 0, candidates = 0;
#pragma unroll 1
    for (int round = 0; !is_tied || left.low != left.high; ++round) {
      Tally& tally = mail->tallies[~round & 1];
      const bool is_single = left.low == left.high;
      const bool tries_list = !is_listed && !is_tied && !at_once &&
                              left.state == Remainder::kFound &&
                              (round >= kRoundsBeforeListing || is_single);
      if (tries_list) {
        listed = candidates = make_list(left);
        is_listed = true;
        if (__popcll(listed) > kListed) atomicMax(&tally.overflows, 1), candidates = 0;
      }
      if (is_single) is_tied = true, tie = left.low, left.low = 0, left.high = length - 1;
      const u32 span = left.high - left.low;
      const u32 shift = max(27 - __clz(span), 0);

      if (is_listed) {
        for (u64 rest = candidates; rest != 0; rest &= rest - 1) {
          const u64 bit = rest & 0 - rest;
          const u32 point = __popcll(bit - 1);
          const u32 rank = ranks[(point / 4 * kThreads + threadIdx.x) * 4 + point % 4];
          const f32 weight = list()[__popcll(listed & bit - 1) * kThreads];
          const u32 key = is_tied ? first_position() + offset_of(point) : rank;
          if (key - left.low > span || weight == 0 || (is_tied && rank != tie)) {
            candidates ^= bit;
            continue;
          }
          const u32 number = key - left.low >> shift;
          bin(number) += weight;
          atomicMin(&tally.low[number], key);
          atomicMax(&tally.high[number], key);
        }
      } else if (is_tied) {
        const u32 first = opaque(first_position() - left.low);
        for_each_point([&](int point, u32 rank) {
          const u32 key = first + offset_of(point);
          if (rank == tie && key <= span)
            bin(key >> shift) = at_once ? 1 : bin(key >> shift) + weights[point];
        });
      } else {
        // What has no bin goes to the list, which is not in use. Only a first round has the widest
        // bins, and nothing outside its range has weight.
        const u32 outside = shift == 27 ? ~0u : 32 << shift;
        for_each_point([&](int point, u32 rank) {
          add_to_bin(min(rank - left.low, outside) >> shift, weights[point]);
        });
      }

      __syncthreads();
      const u32 drained = threadIdx.x / (kThreads / 32);
      f32 sum = !is_listed || tally.low[drained] <= tally.high[drained] ? drain<true>() : 0;
#pragma unroll
      for (int distance = 1; distance < kThreads / 32; distance *= 2)
        sum += shuffle_xor(sum, distance);
      if (threadIdx.x % (kThreads / 32) == 0) tally.sum[drained] = sum;
      left = exchange([&] {
        clear(mail->tallies[round & 1]);
        return choose_bin(tally, left, shift, is_listed, is_first);
      });
      if (left.state == Remainder::kNotFound) return ~0ull;
      is_listed &= left.state == Remainder::kFound;
      is_first &= left.state != Remainder::kFound;
    }
    return (u64)tie << 32 | left.low;
  }
#undef MEMBER
};

// op::WeightedSelect, among the `blocks` of a cluster. A thread's points come in vectors, which lie
// in the row in the order of step, block and thread. Their number is a multiple of 4, and each 4 of
// their ranks lie beside the next thread's. A point past the row has the greatest rank and no
// weight.
template <int kThreads, class... Weights>
DEVICE u64 weighted_select(const u32* ranks, f32* bins, u32* mail, f32 limit, bool exceeds,
                           u32 length, u32 vector, u32 block, u32 blocks, Weights... weights) {
  return Selection<kThreads, sizeof...(Weights)>{
      ranks, bins,   (SelectionMail*)mail, limit, exceeds, length, vector,
      block, blocks, {weights...}}
      .run();
}
