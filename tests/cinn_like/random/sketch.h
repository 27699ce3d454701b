// A random graph in the making: its sizes, its inputs, and the values that later ops may read.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/cinn_like/random/case.h"
#include "tests/cinn_like/random/draws.h"
#include "tests/cinn_like/random/whole_numbers.h"

namespace cinn_like::random {

using Extents = std::vector<int64_t>;

inline constexpr int64_t kMostElements = 200000;

class Sketch : public Draws {
 public:
  Sketch(uint64_t seed, int halvings);

  bool open() const { return open_; }
  // No run has more.
  int64_t Most(Expr extent) { return largest_(extent).value(); }
  int64_t Count(const Shape& shape) { return Most(Product(shape)); }
  // In an open graph, some of these become symbols that go up to them.
  Shape ShapeUpTo(const Extents& extents);
  Extents SomeAxes(int rank);
  DType AnyType();

  // Whole numbers from `low` to `high`, as an input or at times a constant.
  Value Feed(DType type, const Shape& shape, Expr low, Expr high, int constant_one_in = 12);
  // Small numbers, and in some graphs NaN, infinities and the ends of integer types. At times it is
  // a strided part of a larger input.
  Bounded Input(DType type, const Shape& shape);
  // Often a constant, which passes may then rework.
  Bounded Weights(DType type, const Shape& shape);
  // A value that broadcasts to x's shape, from the graph so far where one does.
  Bounded Partner(Value x, DType type);
  Bounded Recent() { return OneIn(2) ? pool.back() : OneOf(pool); }

  // If the graph is open: at its typical sizes, its largest, and among 0, 1 and those between.
  std::vector<Run> Runs();

  Builder builder;
  std::vector<Bounded> pool;
  // Matrices have sides that are multiples of 8, as tensor copies need.
  bool aligned = false;

 private:
  struct Recipe {
    op::Parameter input;
    Expr low, high;
    uint64_t seed;
    bool extreme = false;
  };
  static Tensor Fill(const Recipe& recipe, Substitution& sizes, int run);
  Value Add(Recipe recipe, bool constant);

  const int halvings_;
  const bool open_;
  const bool extreme_;
  std::vector<Recipe> recipes_;
  std::vector<Expr> symbols_;
  Substitution largest_;
};

Value SwapLastAxes(Value x);

}  // namespace cinn_like::random
