// Random choices that a seed fixes on every machine, which the standard's distributions do not.
// Give each draw a statement of its own, since C++ leaves the order of arguments open.
#pragma once

#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace cinn_like::random {

class Draws {
 public:
  // Each `stream` of a seed is independent of the others.
  explicit Draws(uint64_t seed, uint64_t stream = 0) {
    std::seed_seq words{seed, seed >> 32, stream};
    engine_.seed(words);
  }

  uint64_t Bits() { return engine_(); }
  // Both ends are included.
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Bits() % (high - low + 1));
  }
  bool OneIn(int count) { return Between(1, count) == 1; }
  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[Between(0, std::ssize(choices) - 1)];
  }
  template <typename T>
  void Shuffle(std::vector<T>& values) {
    for (int64_t i = 1; i < values.size(); ++i) std::swap(values[i], values[Between(0, i)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace cinn_like::random
