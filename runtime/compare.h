// The accuracy rules by which the tests and `--check` hold an output against the reference.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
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

// An element's spread is how far rounding has been seen to move it. This raises each to the
// distance between its two values, if that is finite. `spread` may be empty at first.
void WidenSpread(const Tensor& unperturbed, const Tensor& perturbed, std::vector<double>& spread);

struct SpreadComparison {
  Comparison worst;
  // How many elements are outside their allowance. It is 0 if no spread could make `worst` pass.
  int64_t outside = 0;
};

// As Compare, but large elements lend small ones no allowance: in place of the rms there is a scale
// that ignores outliers, however many. A float may instead be off by twice its spread, and an
// integer, int8 too, only by its spread. An empty `spread` is all zeros.
SpreadComparison CompareWithSpread(const Tensor& actual, const Tensor& expected,
                                   absl::Span<const double> spread,
                                   const std::vector<bool>* mask = nullptr, DType precision = kF64);

}  // namespace cinn_like
