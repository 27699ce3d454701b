#include "hlir/scalar_op.h"

#include <gtest/gtest.h>

#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

double Real(ScalarOp op, double a, double b = 0) { return Info(op).real(a, b, 0); }
int64_t Integer(ScalarOp op, int64_t a, int64_t b, DType type = kI64) {
  return Info(op).integer(a, b, 0, type);
}

TEST(ScalarOp, EveryRowIsComplete) {
  for (const ScalarOpInfo& info : ScalarOps()) {
    SCOPED_TRACE(info.name);
    EXPECT_EQ(ParseScalarOp(info.name), info.op);
    const CudaSpelling& cuda = info.cuda;
    for (const char* spelling : {cuda.real, cuda.integer, cuda.boolean, cuda.approximate}) {
      for (int i = 0; i < 3 && spelling != nullptr; ++i) {
        EXPECT_EQ(absl::StrContains(spelling, absl::StrCat("$", i)), i < info.arity) << spelling;
      }
    }
    EXPECT_EQ(cuda.approximate != nullptr, info.approximate_cost > 0);
    if (info.rule == TypeRule::kCast || info.rule == TypeRule::kSelect) continue;
    EXPECT_EQ(info.real != nullptr, cuda.real != nullptr);
    EXPECT_EQ(info.integer != nullptr, cuda.integer != nullptr || cuda.boolean != nullptr);
  }
}

TEST(ScalarOp, NanPassesThroughEveryFloatResult) {
  for (const ScalarOpInfo& info : ScalarOps()) {
    if (info.rule != TypeRule::kSame || info.real == nullptr) continue;
    EXPECT_TRUE(std::isnan(info.real(NAN, 2, 3))) << info.name;
    // 1 is in the domain of every unary op.
    EXPECT_EQ(std::isnan(info.real(info.arity > 1 ? 2 : 1, NAN, 3)), info.arity > 1) << info.name;
  }
}

TEST(ScalarOp, IntegerAndFloatReferencesAgree) {
  for (const ScalarOpInfo& info : ScalarOps()) {
    if (info.real == nullptr || info.integer == nullptr) continue;
    for (int a : {-7, -2, -1, 1, 2, 7}) {
      for (int b : {-7, -2, -1, 1, 2, 7}) {
        EXPECT_EQ(info.integer(a, b, 0, kI32), std::trunc(info.real(a, b, 0)))
            << info.name << " " << a << " " << b;
      }
    }
  }
}

TEST(ScalarOp, IntegerDivisionTruncatesAndNeverTraps) {
  EXPECT_EQ(Integer(kDiv, -7, 2), -3);
  EXPECT_EQ(Integer(kRem, -7, 2), -1);
  EXPECT_EQ(Integer(kMod, -7, 2), 1);
  EXPECT_EQ(Integer(kDiv, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(Integer(kDiv, -1, 2, kU64), INT64_MAX);
  for (ScalarOp op : {kDiv, kRem, kMod}) EXPECT_EQ(Integer(op, 5, 0), 0);
}

TEST(ScalarOp, ZerosAreOrderedAndHalvesRoundToEven) {
  EXPECT_FALSE(std::signbit(Real(kMax, -0.0, 0.0)) || std::signbit(Real(kMax, 0.0, -0.0)));
  EXPECT_TRUE(std::signbit(Real(kMin, -0.0, 0.0)) && std::signbit(Real(kMin, 0.0, -0.0)));
  EXPECT_EQ(Real(kRound, 2.5), 2);
  EXPECT_EQ(Real(kRound, -3.5), -4);
}

}  // namespace
}  // namespace cinn_like
