#include <gmock/gmock.h>

#include "hlir/op.h"

namespace cinn_like {
namespace {

using enum ScalarOp;
using testing::HasSubstr;

// The result's type, or the error.
std::string Infer(const Op& op, const std::vector<Type>& operands) {
  std::vector<const Type*> pointers;
  for (const Type& operand : operands) pointers.push_back(&operand);
  const absl::StatusOr<Type> type = InferType(op, pointers);
  return type.ok() ? type->ToString() : std::string(type.status().message());
}

class InferTypeTest : public testing::Test {
 protected:
  const Type x{kF32, {4, 6}};
  const Type ints{kI32, {4, 6}};
  const Type bools{kBool, {4, 6}};
  const Type transposed{kF32, {6, 4}};
  const Expr n = Expr::Symbol("n", {1, 1000});
};

TEST_F(InferTypeTest, Shapes) {
  const auto parameter = [](Shape shape) {
    return Infer(op::Parameter{"p", {kU8, std::move(shape)}}, {});
  };
  EXPECT_EQ(parameter({n, 0}), "uint8[n, 0]");
  EXPECT_THAT(parameter({-n}), HasSubstr("negative extent"));
  EXPECT_THAT(parameter({1 << 30, 1 << 30}), HasSubstr("2^40"));
  EXPECT_THAT(parameter(Shape(33, 1)), HasSubstr("rank 33"));
  EXPECT_THAT(Infer(op::Iota{2, INT64_MAX}, {}), HasSubstr("overflow"));
}

TEST_F(InferTypeTest, Map) {
  EXPECT_EQ(Infer(op::Map{kLess}, {x, x}), "bool[4, 6]");
  EXPECT_EQ(Infer(op::Map{kSelect}, {bools, ints, ints}), "int32[4, 6]");
  EXPECT_EQ(Infer(op::Map{kAdd}, {x}), "needs 2 operands, but has 1");
  EXPECT_EQ(Infer(op::Map{kAdd}, {x, transposed}),
            "shapes differ: float32[4, 6] and float32[6, 4]");
  EXPECT_THAT(Infer(op::Map{kAdd}, {x, ints}), HasSubstr("element types differ"));
  EXPECT_EQ(Infer(op::Map{kExp}, {ints}), "does not apply to int32");
  EXPECT_THAT(Infer(op::Map{kSelect}, {x, x, x}), HasSubstr("not bool"));
  EXPECT_THAT(Infer(op::Map{kCast}, {x}), HasSubstr("only a cast"));
  EXPECT_THAT(Infer(op::Map{kLog, {}, true}, {x}), HasSubstr("no approximation"));
}

TEST_F(InferTypeTest, ReshapeAndView) {
  EXPECT_EQ(Infer(op::Reshape{{3, 2 * n}}, {{kF32, {n, 6}}}), "float32[3, 2*n]");
  EXPECT_THAT(Infer(op::Reshape{{25}}, {x}), HasSubstr("element counts differ"));
  EXPECT_EQ(Infer(op::View{{{4, 1, 1}, {3, 1, 1}, {n}}, {3, 0}}, {x}), "float32[4, 3, n]");
  EXPECT_THAT(Infer(op::View{{{4, 1, 1}, {4, 1, 1}}, {0, 0}}, {x}), HasSubstr("reads 0 to 6"));
  EXPECT_THAT(Infer(op::View{{{3, 0, -1}}, {1, 0}}, {x}), HasSubstr("reads -1 to 1"));
  EXPECT_THAT(Infer(op::View{{{2, 2, 1}}, {0, 0}}, {x}), HasSubstr("no axis 2"));
  EXPECT_THAT(Infer(op::View{{{2, 0, 0}}, {0, 0}}, {x}), HasSubstr("step of 0"));
  EXPECT_THAT(Infer(op::View{{}, {0}}, {x}), HasSubstr("1 starts"));
}

TEST_F(InferTypeTest, ConcatAndGather) {
  EXPECT_EQ(Infer(op::Concat{0}, {x, {kF32, {n, 6}}}), "float32[n + 4, 6]");
  EXPECT_THAT(Infer(op::Concat{0}, {x, transposed}), HasSubstr("other axes differ"));
  EXPECT_THAT(Infer(op::Concat{2}, {x}), HasSubstr("no axis 2"));
  EXPECT_EQ(Infer(op::Gather{{1, -1}}, {transposed, ints}), "float32[4, 6]");
  EXPECT_THAT(Infer(op::Gather{{-1, 1}}, {transposed, ints}), HasSubstr("do not fit axis 1"));
  EXPECT_THAT(Infer(op::Gather{{0, 1}}, {x, ints}), HasSubstr("must index one axis"));
  EXPECT_THAT(Infer(op::Gather{{-1, 1}}, {x, x}), HasSubstr("not integers"));
}

TEST_F(InferTypeTest, ReduceAndDot) {
  EXPECT_EQ(Infer(op::Reduce{Combiner::kArgMax, {0}}, {x}), "int64[6]");
  EXPECT_THAT(Infer(op::Reduce{Combiner::kArgMax, {0}}, {{kF32, {0}}}), HasSubstr("is empty"));
  EXPECT_THAT(Infer(op::Reduce{Combiner::kSum, {1, 0}}, {x}), HasSubstr("not ascending"));
  EXPECT_EQ(Infer(op::Reduce{Combiner::kSum, {0}, 1}, {x}), "has no field 1");
  EXPECT_EQ(Infer(op::Reduce{Combiner::kMoments, {0}}, {ints}), "does not apply to int32");
  EXPECT_EQ(Infer(op::Dot{}, {x, transposed}), "float32[4, 4]");
  EXPECT_EQ(Infer(op::Dot{}, {x, x}), "cannot multiply float32[4, 6] by float32[4, 6]");
}

}  // namespace
}  // namespace cinn_like
