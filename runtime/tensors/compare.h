// The accuracy rules by which the tests and `--check` hold an output against the reference.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "hlir/dtype.h"
#include "hlir/tensor.h"

namespace cinn_like {

struct Comparison {
  // The worst error over its allowance; infinite where there is no allowance.
  double ratio = 0;
  // The row-major position of the worst element, or -1 if no element is to blame.
  int64_t position = -1;
  Scalar actual;
  Scalar expected;
  // Such as "at [3, 17]: 0.52, expected 0.5 (2.1 times the allowance)", or "exact".
  std::string description = "exact";

  bool ok() const { return ratio <= 1; }
};

// 5e-3 for float16, 4e-2 for bfloat16, 1e-5 for float32 and 1e-12 for float64.
double Tolerance(DType type);

// A float may be off by Tolerance(actual.dtype()) * (|expected| + rms(expected)), so that small
// outputs such as probabilities are held to their own scale; NaN and infinities must match in
// place. Integers are exact, except that int8, being rounded floats, may be off by one in 0.1% of
// places. Shapes must agree, and so must types unless both are floats.
//
// `mask`, if given, has an entry per element; the rule then sees only those whose entry is true.
// A result that was worked out in `precision` has that type's tolerance, if it is the larger.
Comparison Compare(const Tensor& actual, const Tensor& expected,
                   const std::vector<bool>* mask = nullptr, DType precision = kF64);

// The values that rounding has been seen to give each element of an output.
class RoundingSpread {
 public:
  // It excuses nothing.
  RoundingSpread() = default;
  // A float, or an integer that `is_amount`, may also lie between the samples. An index may not.
  RoundingSpread(Tensor unperturbed, bool is_amount);

  // Elements that are not finite are ignored.
  void Add(const Tensor& sample);

  // How far an element may be from `expected`, on the side where `actual` is. It is 0 if `expected`
  // is itself outside the spread by more than `slack`, as when a conversion has lost the value.
  double Allowance(const Tensor& actual, const Tensor& expected, int64_t position,
                   double slack) const;

 private:
  struct Range {
    double low = 0;
    double high = 0;
  };

  Tensor unperturbed_;
  // Less the unperturbed value. Empty for indices.
  std::vector<Range> ranges_;
  // For indices: each position that a sample has changed, and what to.
  absl::flat_hash_set<std::pair<int64_t, int64_t>> changes_;
};

struct SpreadComparison {
  Comparison worst;
  // How many elements are outside their allowance. It is 0 if no spread could make `worst` pass.
  int64_t outside = 0;
};

// As Compare, but large elements lend small ones no allowance: in place of the rms there is a scale
// that ignores outliers, and is capped by each element's own magnitude. A float may instead be off
// by what its spread allows, and an integer, int8 too, only by that.
SpreadComparison CompareWithSpread(const Tensor& actual, const Tensor& expected,
                                   const RoundingSpread& spread,
                                   const std::vector<bool>* mask = nullptr, DType precision = kF64);

}  // namespace cinn_like
