// Numbers as the graph format spells them: "1", "-0.0", "2.5e-3", "inf", "nan", "true", or an
// element's bits in hexadecimal, "0x7fc00001".
#pragma once

#include <string>
#include <vector>

#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

// Whether `text` is a number of some type.
bool IsNumber(absl::string_view text);

// Floats round to `dtype`. A number beyond its range, or a fraction for an integer, is an error.
absl::StatusOr<Scalar> ParseNumber(absl::string_view text, DType dtype);

// Numbers with commas or spaces between them, as a vector. Brackets are for the eye, and are
// skipped.
absl::StatusOr<Tensor> ParseNumbers(absl::string_view text, DType dtype);

// The elements in row-major order, each in the fewest digits that parse back to the same bits.
std::string FormatNumbers(const Tensor& tensor);

}  // namespace cinn_like
