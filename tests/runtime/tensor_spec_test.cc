#include "runtime/tensors/tensor_spec.h"

#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

absl::StatusOr<NamedTensors> Match(const NamedTensors& inputs) {
  return MatchInputs({{"a", kBF16, {1, 2}}, {"b", kI64, {}}}, inputs);
}

TEST(MatchInputs, OrdersThemAndRoundsFloat32ToBFloat16) {
  const Tensor a = Tensor::FromDoubles(kF32, {1, 2}, {1.005, -3}), b(kI64, {});
  EXPECT_THAT(Match({{"b", b}, {"a", a}}).value(),
              ElementsAre(FieldsAre("a", Tensor::FromDoubles(kBF16, {1, 2}, {1.0078125, -3})),
                          FieldsAre("b", b)));
}

TEST(MatchInputs, ErrorsNameTheTensor) {
  const NamedTensor a = {"a", Tensor(kBF16, {1, 2})}, b = {"b", Tensor(kI64, {})};
  EXPECT_THAT(Match({a}), FailsWith("input 'b' (int64[]) is missing; given: 'a'"));
  EXPECT_THAT(Match({a, b, {"c"}}), FailsWith("input 'c' is unknown; the model takes: 'a', 'b'"));
  EXPECT_THAT(Match({a, b, a}), FailsWith("input 'a' is given twice"));
  EXPECT_THAT(Match({a, {"b", Tensor(kI32, {})}}),
              FailsWith("input 'b' is int32[], but the model takes int64[]: the type differs"));
  EXPECT_THAT(Match({{"a", Tensor(kBF16, {2})}, b}), FailsWith("the rank differs"));
  EXPECT_THAT(Match({{"a", Tensor(kF32, {1, 3})}, b}), FailsWith("axis 1 differs"));
}

TEST(AllocateTensor, RefusesMoreThanTheHostHas) {
  EXPECT_THAT(AllocateTensor(kF64, {kMaxElements}), FailsWith("too many for this host's memory"));
  EXPECT_THAT(AllocateTensor(kF64, {-1}), FailsWith("negative"));
}

}  // namespace
}  // namespace cinn_like
