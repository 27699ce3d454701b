// One element of a tensor that is computed from open dimensions.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "hlir/expr.h"
#include "hlir/scalar_op.h"

namespace cinn_like {

// A fraction in lowest terms, since exporters scale sizes in floats. A bool is 0 or 1. Sizes are
// taken to fit int32 and to be exact in float32, as the model itself must assume when it casts
// them.
struct SymbolicNumber {
  Expr numerator;
  int64_t denominator = 1;
  // A float32 that is no simple fraction, such as 0.8, times a whole numerator. Only the floor of
  // that product can be taken.
  float scale = 1;

  // Nothing for a float that cannot be held so.
  static std::optional<SymbolicNumber> From(Scalar value);

  bool is_whole() const { return denominator == 1 && scale == 1; }
  bool is_constant() const { return numerator.is_constant(); }
  // For a constant.
  Scalar ToScalar(DType type) const;
};

// 1 if a < b, else 0.
Expr LessAsNumber(Expr a, Expr b);

// `type` is the result's. Nothing if no expression gives the result.
std::optional<SymbolicNumber> ApplySymbolically(ScalarOp op, DType type,
                                                absl::Span<const SymbolicNumber> operands);

}  // namespace cinn_like
