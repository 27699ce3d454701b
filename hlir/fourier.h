// The discrete Fourier transform of any length, in time n log n.
#pragma once

#include <optional>

#include "hlir/builder.h"

namespace cinn_like {

// Float32 or float64 tensors of one shape.
struct Complex {
  Value real;
  // Nothing stands for zeros.
  std::optional<Value> imaginary;
};

// The first `count` frequencies of each row of a matrix. The result has both parts.
Complex FourierTransform(const Complex& rows, Expr count);

}  // namespace cinn_like
