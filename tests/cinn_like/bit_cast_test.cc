// A bit-cast keeps every bit, and so does whatever only moves a value to it or from it.
#include "hlir/bit_cast.h"

#include <functional>
#include <random>

#include "hlir/index_ops.h"
#include "hlir/reference/evaluate.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

constexpr int64_t kPatternSide = 19;

DType SignedLike(DType real) { return SizeOf(real) == 2 ? kI16 : SizeOf(real) == 4 ? kI32 : kI64; }

// Three in four are NaNs, of either sign, and half of those signal.
Tensor MostlyNans(DType real, uint64_t seed) {
  std::mt19937_64 random(seed);
  Tensor bits(SignedLike(real), {kPatternSide, kPatternSide});
  for (int64_t i = 0; i < bits.size(); ++i) {
    const uint64_t exponent = i % 4 == 0 ? 0 : Scalar::Highest(real).bits();
    bits.Set(i, Scalar::FromBits(bits.dtype(), random() | exponent));
  }
  return bits;
}

// One value after each kind of move. `fill` is a scalar.
std::vector<Value> EveryMove(Value x, Value y, Value fill, Value mask, Value rows) {
  const Value turned = Transpose(x, {1, 0});
  const Value chosen = Select(mask, turned, Select(Transpose(mask, {1, 0}), y, fill));
  const Value joined = Gather(Concat({Pad(chosen, 0, 1, 0, fill), y}, 0), rows, 0);
  const Value updates = Slice(y, 0, 0, rows.shape()[0]);
  return {x,
          Map(ScalarOp::kCopy, {x}),
          turned,
          BroadcastTo(Slice(x, 1, 1, 1), x.shape()),
          chosen,
          joined,
          ScatterNd(x, Reshape(rows, {rows.shape()[0], 1}), updates, std::nullopt)};
}

class BitCasts : public ::testing::TestWithParam<DType> {
 protected:
  struct Moving {
    Builder builder;
    NamedTensors inputs;
  };

  // Takes the patterns as `given`, moves them as `moved`, and returns them as `returned`.
  static void Build(DType given, DType moved, DType returned, Moving& graph) {
    Builder& b = graph.builder;
    const DType real = GetParam();
    const auto input = [&](const char* name, const Tensor& tensor) {
      graph.inputs.push_back({name, tensor});
      return b.Input(name, tensor.dtype(), Shape(tensor.shape().begin(), tensor.shape().end()));
    };
    const Value x = input("x", MostlyNans(real, 1).Reinterpreted(given));
    const Value y = input("y", MostlyNans(real, 2).Reinterpreted(given));
    const Value mask = input("mask", RandomIntegers(kBool, {kPatternSide, kPatternSide}, 0, 1));
    const Value rows = input("rows", Tensor::FromDoubles(kI64, {4}, {0, 17, 3, 8}));
    const Value fill =
        b.Constant(Tensor::FromScalar(Scalar::FromBits(given, Scalar::Highest(real).bits() + 5)));
    for (Value value :
         EveryMove(BitCast(x, moved), BitCast(y, moved), BitCast(fill, moved), mask, rows))
      b.Output(absl::StrCat("z", b.graph().outputs().size()), BitCast(value, returned));
  }

  static void ExpectAsIntegersMove(DType given, DType returned) {
    const DType integer = SignedLike(GetParam());
    Moving integers, reals;
    Build(integer, integer, integer, integers);
    Build(given, GetParam(), returned, reals);
    const NamedTensors expected = Evaluate(integers.builder.graph(), integers.inputs).value();
    const Outcome outcome = Execute(reals.builder, {.inputs = reals.inputs});
    ASSERT_EQ(outcome.status, absl::OkStatus());
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(outcome.expected[i].tensor.bytes() == expected[i].tensor.bytes())
          << "the evaluator's " << expected[i].name;
      EXPECT_TRUE(outcome.outputs[i].tensor.bytes() == expected[i].tensor.bytes())
          << "the kernel's " << expected[i].name;
    }
  }
};

TEST_P(BitCasts, SeeTheBitsOfFloatsThatWereMoved) {
  ExpectAsIntegersMove(GetParam(), SignedLike(GetParam()));
}

TEST_P(BitCasts, GiveFloatsThatKeepTheirBitsWhileTheyMove) {
  ExpectAsIntegersMove(SignedLike(GetParam()), GetParam());
}

INSTANTIATE_TEST_SUITE_P(BitCast, BitCasts, ::testing::Values(kF16, kBF16, kF32, kF64),
                         [](const auto& info) { return std::string(Name(info.param)); });

TEST(BitCast, TakesAComputedValueRoundedAndGivesOneToComputeWith) {
  Builder b;
  const Value x = b.Input("x", kF16, {67});
  const Value square = x * x;
  const Value bits = BitCast(square, kU16);
  b.Output("bits", bits);
  b.Output("next", BitCast(bits + ScalarLike(bits, 1), kF16) - square);
  b.Output("other", BitCast(x, kBF16) * 2);
  EXPECT_THAT(Execute(b), MatchesReferenceExactly());
}

}  // namespace
}  // namespace cinn_like
