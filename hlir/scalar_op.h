// Operations on single elements. An op is an enumerator here and one row of the table in
// scalar_op.cc; type checks, the evaluator, the cost model, the printer and the tests read the row.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "hlir/dtype.h"

namespace cinn_like {

// clang-format off
enum class ScalarOp : uint8_t {
  kCopy, kCast, kBitCast, kSelect,
  kNeg, kAbs, kSign, kNot, kIsNan, kFloor, kCeil, kRound,
  kSqrt, kRsqrt, kExp, kExpm1, kLog, kLog1p, kTanh, kSigmoid, kErf, kSin, kCos,
  kTan, kAsin, kAcos, kAtan, kSinh, kCosh, kAsinh, kAcosh, kAtanh,
  kAdd, kSub, kMul, kDiv, kRem, kMod, kPow, kMax, kMin, kAnd, kOr, kXor,
  kShiftLeft, kShiftRight,
  kEqual, kNotEqual, kLess, kLessEqual,
  kFma, kDotBytes, kNibble,
};
// clang-format on

// Operands share one type, except the condition of a select.
enum class TypeRule : uint8_t {
  kSame,       // The result has the operands' type.
  kPredicate,  // The result is a bool.
  kSelect,     // A bool, then the two choices.
  kCast,       // The node says the result's type.
};

// CUDA C++ with $0, $1 and $2 for the operands. The op applies to exactly the types that have a
// spelling. Functions that CUDA lacks are in passes/cuda/print/device.cuh.
struct CudaSpelling {
  // For float32 and float64, by overloading.
  const char* real = nullptr;
  const char* integer = nullptr;
  const char* boolean = nullptr;
  // A hardware approximation for float32; see docs/numerics.md for where it may be used.
  const char* approximate = nullptr;
};

struct ScalarOpInfo {
  ScalarOp op;
  absl::string_view name;
  int arity;
  TypeRule rule;
  // Instructions for one float32 element, exactly and by the approximation.
  int cost;
  int approximate_cost;
  // The reference. Unused operands are 0, and the caller rounds or wraps the result to its type.
  // Integers and bools come extended to 64 bits. Both are null for casts and selects.
  double (*real)(double a, double b, double c);
  int64_t (*integer)(int64_t a, int64_t b, int64_t c, DType type);
  CudaSpelling cuda;
  bool only_int32 = false;

  // Null if the op does not apply to operands of this type.
  const char* Spelling(DType type) const {
    if (only_int32 && type != kI32) return nullptr;
    if (IsStorageType(type) && rule != TypeRule::kCast && rule != TypeRule::kSelect &&
        op != ScalarOp::kCopy)
      return nullptr;
    return IsFloat(type) ? cuda.real : IsInteger(type) ? cuda.integer : cuda.boolean;
  }
};

absl::Span<const ScalarOpInfo> ScalarOps();
inline const ScalarOpInfo& Info(ScalarOp op) { return ScalarOps()[static_cast<int>(op)]; }
std::optional<ScalarOp> ParseScalarOp(absl::string_view name);

}  // namespace cinn_like
