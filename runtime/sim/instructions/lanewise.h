// Turns a scalar function into a vectorized one over a warp's words, so that an instruction's
// meaning is written once, for one thread.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "runtime/sim/machine/lanes.h"

namespace cinn_like::sim {

// Computes all lanes, active or not, so it must not trap on any input.
using LaneFunction = void (*)(const Word* const* inputs, Lanes* outputs);

template <typename T>
inline constexpr int kWordsOf = sizeof(T) == 8 ? 2 : 1;

template <typename T>
T ReadLane(const Word* const* words, int lane) {
  const uint32_t low = words[0]->lanes[lane];
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(uint64_t{words[1]->lanes[lane]} << 32 | low);
  } else if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(low);
  } else if constexpr (std::is_same_v<T, bool>) {
    return (low & 1) != 0;
  } else {
    return static_cast<T>(low);
  }
}

// A narrow integer fills its word according to its sign.
template <typename T>
void WriteLane(Lanes* words, int lane, T value) {
  if constexpr (sizeof(T) == 8) {
    words[0][lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value));
    words[1][lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value) >> 32);
  } else if constexpr (sizeof(T) == 4) {
    words[0][lane] = std::bit_cast<uint32_t>(value);
  } else {
    words[0][lane] = static_cast<uint32_t>(int32_t{value});
  }
}

// `Scalar` is a stateless callable, applied to the argument types of `Signature`.
template <typename Signature, typename Scalar>
class Lanewise;

template <typename Result, typename... Arguments, typename Scalar>
class Lanewise<Result(Arguments...), Scalar> {
 public:
  static constexpr int kResultWords = kWordsOf<Result>;
  static constexpr std::array<int, sizeof...(Arguments)> kArgumentWords = {kWordsOf<Arguments>...};

  static LaneFunction ForThisProcessor() {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &RunWithAvx2;
#endif
    return &Run;
  }

 private:
  static constexpr auto kFirstWord = [] {
    std::array<int, sizeof...(Arguments) + 1> first{};
    for (size_t i = 0; i < sizeof...(Arguments); ++i) first[i + 1] = first[i] + kArgumentWords[i];
    return first;
  }();

  template <size_t... kIndex>
  static void Loop(const Word* const* inputs, Lanes* outputs,
                   std::index_sequence<kIndex...> /*arguments*/) {
    for (int lane = 0; lane < kLanes; ++lane) {
      WriteLane(
          outputs, lane,
          static_cast<Result>(Scalar{}(ReadLane<Arguments>(inputs + kFirstWord[kIndex], lane)...)));
    }
  }

  [[gnu::flatten]] static void Run(const Word* const* inputs, Lanes* __restrict outputs) {
    Loop(inputs, outputs, std::index_sequence_for<Arguments...>());
  }

#ifdef __x86_64__
  [[gnu::flatten, gnu::target("avx2,fma")]] static void RunWithAvx2(const Word* const* inputs,
                                                                    Lanes* __restrict outputs) {
    Loop(inputs, outputs, std::index_sequence_for<Arguments...>());
  }
#endif
};

}  // namespace cinn_like::sim
