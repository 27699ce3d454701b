// Generated from the table of scalar ops, so a new row is tested on the device with no edit here.
#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

std::vector<Scalar> EdgeValues(DType type) {
  if (type == kBool) return {Scalar::FromInt(type, 0), Scalar::FromInt(type, 1)};
  const int bits = BitsOf(type);
  const uint64_t top = uint64_t{1} << (bits - 1);
  std::vector<Scalar> values;
  if (IsInteger(type)) {
    for (int64_t value : {0, 1, -1, 2, -2, 3, -7, 31, 64, 100})
      values.push_back(Scalar::FromInt(type, value));
    for (uint64_t pattern : {top, top - 1, top + 1, top / 2 + 1, uint64_t{0x123456789abcdef5}})
      values.push_back(Scalar::FromBits(type, pattern));
    return values;
  }
  for (double value : {0.0, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 11.0, 90.0, 1e3, HUGE_VAL}) {
    values.push_back(Scalar::FromDouble(type, value));
    values.push_back(Scalar::FromDouble(type, -value));
  }
  // The least subnormal, a larger one, and the greatest finite number.
  for (uint64_t pattern : {uint64_t{1}, uint64_t{0x55}, Scalar::Highest(type).bits() - 1}) {
    values.push_back(Scalar::FromBits(type, pattern));
    values.push_back(Scalar::FromBits(type, pattern | top));
  }
  values.push_back(Scalar::FromDouble(type, NAN));
  return values;
}

// Also the neighbours of each narrower type's limits, and of the ties that rounding twice breaks.
std::vector<Scalar> CastValues(DType type) {
  std::vector<Scalar> values = EdgeValues(type);
  const auto add_around = [&](double value) {
    for (double signed_value : {value, -value}) {
      const uint64_t bits = Scalar::FromDouble(type, signed_value).bits();
      for (uint64_t near : {bits - 1, bits, bits + 1})
        values.push_back(Scalar::FromBits(type, near));
    }
  };
  if (type == kBool) return values;
  for (uint64_t bits = 0; SizeOf(type) == 1 && bits < 256; ++bits)
    values.push_back(Scalar::FromBits(type, bits));
  // Every tie between two float8 values, and the one past the greatest.
  for (DType narrow : {kE4M3, kE5M2}) {
    const auto number = [&](uint64_t bits) { return Scalar::FromBits(narrow, bits).ToDouble(); };
    for (uint64_t bits = 1; IsFloat(type) && bits < OverflowBits(narrow); ++bits) {
      for (int side : {-1, 1})
        add_around(number(bits) + side * (number(bits) - number(bits - 1)) / 2);
    }
  }
  for (int power : {3, 4, 7, 8, 15, 16, 31, 32, 63, 64}) add_around(std::ldexp(1, power));
  for (int precision : {8, 11, 24}) {
    for (int power : {0, 14, 30, 62}) add_around(std::ldexp(1 + std::ldexp(1, -precision), power));
  }
  for (double value : {65520.0, 0x1p-25, 0x1p-134, 0x1p-150, 0x1.ffp127}) add_around(value);
  return values;
}

// Element i is values[i / period], cyclically, so operands of different periods meet in all pairs.
Tensor Cycle(const std::vector<Scalar>& values, int64_t period, int64_t size) {
  Tensor tensor(values[0].type(), {size});
  for (int64_t i = 0; i < size; ++i) tensor.Set(i, values[i / period % values.size()]);
  return tensor;
}

// The bounds that the CUDA Math API documents, and one more for the reference's own rounding. All
// other ops are correctly rounded.
int AllowedUlps(const op::Map& map, DType type) {
  int ulps = 0;
  for (ScalarOp op : {kExpm1, kLog, kLog1p}) ulps = map.op == op ? 2 : ulps;
  for (ScalarOp op : {kRsqrt, kExp, kTanh, kErf, kSin, kCos, kAsin, kAcos, kAtan, kCosh})
    ulps = map.op == op ? 3 : ulps;
  for (ScalarOp op : {kTan, kSinh, kAsinh, kAcosh, kAtanh}) ulps = map.op == op ? 4 : ulps;
  if (map.op == kPow || map.op == kSigmoid || map.approximate) ulps = 4;
  return IsNarrowFloat(type) ? std::min(ulps, 1) : ulps;
}

bool IsClose(Scalar actual, Scalar expected, int ulps) {
  if (actual == expected || !IsFloat(actual.type())) return actual == expected;
  if (std::isnan(actual.ToDouble()) || std::isnan(expected.ToDouble()))
    return std::isnan(actual.ToDouble()) && std::isnan(expected.ToDouble());
  // Opposite signs are far apart by this measure, even on zeros.
  return std::max(actual.bits(), expected.bits()) - std::min(actual.bits(), expected.bits()) <=
         ulps;
}

// A graph with many outputs, each of which is one op on inputs.
class OpsOnEdges {
 public:
  Value Input(Tensor tensor) {
    const std::string name = absl::StrCat("x", inputs_.size());
    inputs_.push_back({name, tensor});
    return builder_.Input(name, tensor.dtype(), {tensor.size()});
  }
  void Output(Value value) { builder_.Output(absl::StrCat("y", value.id()), value); }

  void ExpectReference(Numerics numerics, const std::function<void(Plan&)>& edit_plan = {}) const {
    const Outcome outcome =
        Execute(builder_, {.numerics = numerics, .inputs = inputs_, .edit_plan = edit_plan});
    ASSERT_EQ(outcome.status, absl::OkStatus());
    for (size_t i = 0; i < outcome.outputs.size(); ++i) {
      const Node& node = builder_.graph()[builder_.graph().outputs()[i].node];
      const Node& compiled = outcome.optimized[outcome.optimized.outputs()[i].node];
      ExpectClose(node, compiled.Is<op::Map>() ? *compiled.As<op::Map>() : op::Map{},
                  outcome.outputs[i].tensor, outcome.expected[i].tensor);
    }
  }

 private:
  void ExpectClose(const Node& node, const op::Map& map, const Tensor& actual,
                   const Tensor& expected) const {
    int failures = 0;
    for (int64_t i = 0; i < actual.size() && failures < 4; ++i) {
      if (IsClose(actual.Get(i), expected.Get(i), AllowedUlps(map, actual.dtype()))) continue;
      ++failures;
      std::string operands;
      for (NodeId operand : node.operands) operands += Show(inputs_[operand].tensor.Get(i)) + " ";
      ADD_FAILURE() << OpName(node.op) << " of " << operands << "is " << Show(actual.Get(i))
                    << ", expected " << Show(expected.Get(i));
    }
  }

  static std::string Show(Scalar value) {
    return absl::StrFormat("%s(%.9g = 0x%x)", Name(value.type()), value.ToDouble(), value.bits());
  }

  Builder builder_;
  // They are the graph's first nodes.
  NamedTensors inputs_;
};

// Compiles each op once and not for every lane, which is ten times quicker.
void DropVectors(Plan& plan) {
  for (PlannedLaunch& launch : plan.launches) {
    for (ScheduledGroup& part : launch) {
      std::ranges::stable_partition(part.schedules, [](const RatedSchedule& rated) {
        const auto* rows = std::get_if<RowSchedule>(&rated.schedule);
        return rows == nullptr || rows->rows_per_thread() == 1;
      });
    }
  }
}

class OnEachType : public ::testing::TestWithParam<DType> {};

TEST_P(OnEachType, EveryOpMatchesTheReferenceOnEdgeValues) {
  const DType type = GetParam();
  const std::vector<Scalar> values = EdgeValues(type);
  const auto count = std::ssize(values);
  const int64_t size = count * count * count;
  OpsOnEdges graph;
  const std::vector<Value> operands = {graph.Input(Cycle(values, 1, size)),
                                       graph.Input(Cycle(values, count, size)),
                                       graph.Input(Cycle(values, count * count, size))};
  const Value condition = graph.Input(RandomIntegers(kBool, {size}, 0, 1));
  for (const ScalarOpInfo& info : ScalarOps()) {
    if (info.Spelling(type) == nullptr || info.rule == TypeRule::kCast) continue;
    std::vector<Value> taken(operands.begin(), operands.begin() + info.arity);
    if (info.rule == TypeRule::kSelect) taken[0] = condition;
    graph.Output(Map(info.op, taken));
  }
  graph.ExpectReference(Numerics::kStrict, DropVectors);
  graph.ExpectReference(Numerics::kDefault, DropVectors);
}

TEST_P(OnEachType, CastsToEveryTypeRoundOnceAndSaturate) {
  const std::vector<Scalar> values = CastValues(GetParam());
  OpsOnEdges graph;
  // Whole vectors and a scalar tail, which narrow by different instructions.
  const Value vectors = graph.Input(Cycle(values, 1, DivideUp(std::ssize(values), 16) * 16 + 1));
  for (DType to : kAllDTypes) graph.Output(vectors.builder().Add(op::Map{kCast, to}, {vectors}));
  graph.ExpectReference(Numerics::kStrict);
  graph.ExpectReference(Numerics::kDefault);
}

TEST_P(OnEachType, ConstantsArePrintedExactly) {
  const DType type = GetParam();
  Builder b;
  const Value x = b.Input("x", type, {2});
  const Value condition = b.Input("condition", kBool, {2});
  for (Scalar value : EdgeValues(type)) {
    b.Output(absl::StrCat("y", b.graph().size()),
             Select(condition, b.Constant(Tensor::FromScalar(value)), x));
  }
  const Outcome outcome =
      Execute(b, {.inputs = {{"condition", Tensor::FromDoubles(kBool, {2}, {1, 0})}}});
  ASSERT_THAT(outcome, MatchesReferenceExactly());
  for (size_t i = 0; i < outcome.outputs.size(); ++i)
    EXPECT_TRUE(IsClose(outcome.outputs[i].tensor.Get(0), EdgeValues(type)[i], 0)) << i;
}

INSTANTIATE_TEST_SUITE_P(ScalarOp, OnEachType, ::testing::ValuesIn(kAllDTypes),
                         [](const auto& info) { return std::string(Name(info.param)); });

Outcome AddAndTakeAway(DType type, double large, Numerics numerics) {
  Builder b;
  const Value y = b.Input("y", type, {1});
  b.Output("z", b.Input("x", type, {1}) + y - y);
  return Execute(b, {.numerics = numerics,
                     .inputs = {{"x", Tensor::FromDoubles(type, {1}, {1})},
                                {"y", Tensor::FromDoubles(type, {1}, {large})}}});
}

TEST(ScalarOpRounding, StrictModeRoundsAfterEveryOpAndTheDefaultKeepsFloat32) {
  for (DType type : {kF16, kBF16}) {
    for (auto [numerics, result] : {std::pair(Numerics::kStrict, 0), {Numerics::kDefault, 1}}) {
      const Outcome outcome = AddAndTakeAway(type, 4096, numerics);
      ASSERT_THAT(outcome, MatchesReferenceExactly());
      EXPECT_EQ(outcome.outputs[0].tensor.Get(0).ToDouble(), result);
    }
  }
}

TEST(ScalarOpRounding, StrictModeNeverContractsAMultiplyAndAnAdd) {
  Builder b;
  for (DType type : {kF16, kBF16, kF32, kF64}) {
    const auto input = [&](const char* name) {
      return b.Input(absl::StrCat(name, Name(type)), type, {256});
    };
    const Value x = input("x");
    const Value y = input("y");
    b.Output(std::string(Name(type)), (x * y + input("z")) / y - x);
  }
  EXPECT_THAT(Execute(b, {.numerics = Numerics::kStrict}), MatchesReferenceExactly());
}

TEST(ScalarOpRounding, AStoredValueIsRoundedForAllItsReaders) {
  Builder b;
  const Value x = b.Input("x", kF16, {256});
  const Value sum = x + b.Input("y", kF16, {256});
  b.Output("sum", sum);
  b.Output("difference", sum - x);
  EXPECT_THAT(Execute(b), MatchesReferenceExactly());
}

Tensor EveryValue(DType type) {
  Tensor x(type, {1 << 16});
  for (int64_t bits = 0; bits < x.size(); ++bits) x.Set(bits, Scalar::FromBits(type, bits));
  return x;
}

// In units in the last place of a 16-bit float.
double Ulps(Scalar actual, double exact) {
  const auto [digits, least] = actual.type() == kF16 ? std::pair(11, -14) : std::pair(8, -126);
  return std::ldexp(std::abs(actual.ToDouble() - exact),
                    digits - 1 - std::max(std::ilogb(exact), least));
}

class OnEverySixteenBitValue : public ::testing::TestWithParam<std::tuple<DType, Numerics>> {};

// It prints each op that does not always give the nearest value.
TEST_P(OnEverySixteenBitValue, EachUnaryOpKeepsItsStatedError) {
  constexpr double kMostUlps = 0.51;
  const auto [type, numerics] = GetParam();
  const Tensor x = EveryValue(type);
  const std::vector<double> values = x.ToDoubles();
  Builder b;
  const Value input = b.Input("x", type, {x.size()});
  for (const ScalarOpInfo& info : ScalarOps()) {
    if (info.arity == 1 && info.rule != TypeRule::kCast && info.Spelling(type) != nullptr)
      b.Output(std::string(info.name), Map(info.op, {input}));
  }
  const Outcome outcome =
      Execute(b, {.numerics = numerics, .inputs = {{"x", x}}, .edit_plan = DropVectors});
  ASSERT_EQ(outcome.status, absl::OkStatus());
  for (size_t i = 0; i < outcome.outputs.size(); ++i) {
    const auto& [name, actual] = outcome.outputs[i];
    if (!IsFloat(actual.dtype())) {
      EXPECT_EQ(actual, outcome.expected[i].tensor) << name;
      continue;
    }
    const ScalarOpInfo& info = Info(ParseScalarOp(name).value());
    double worst = 0, at = 0;
    int misses = 0;
    for (int64_t k = 0; k < x.size(); ++k) {
      const double exact = info.real(values[k], 0, 0);
      if (IsClose(actual.Get(k), Scalar::FromDouble(type, exact), 0)) continue;
      ++misses;
      const bool comparable = std::signbit(exact) == std::signbit(actual.Get(k).ToDouble());
      if (const double error = comparable ? Ulps(actual.Get(k), exact) : NAN; !(error <= worst))
        std::tie(worst, at) = std::pair(std::isnan(error) ? HUGE_VAL : error, values[k]);
    }
    if (misses > 0) absl::PrintF("%s: %d misses, worst %.4f ulp at %g\n", name, misses, worst, at);
    // The hardware's own is within 2^-11, which adds up to 1 ulp of a float16.
    const bool approximate = info.op == kTanh && numerics == Numerics::kDefault;
    EXPECT_LE(worst, kMostUlps + (approximate ? 1 : 0)) << name << " of " << at;
  }
}

INSTANTIATE_TEST_SUITE_P(
    ScalarOp, OnEverySixteenBitValue,
    ::testing::Combine(::testing::Values(kF16, kBF16, kI16, kU16),
                       ::testing::Values(Numerics::kDefault, Numerics::kStrict)),
    [](const auto& info) {
      return absl::StrCat(Name(std::get<DType>(info.param)),
                          std::get<Numerics>(info.param) == Numerics::kStrict ? "_strict" : "");
    });

TEST(ScalarOp, GeluWithTheApproximateErfIsCloseOnEveryFloat16) {
  const Tensor x = EveryValue(kF16);
  Builder b;
  b.Output("y", Gelu(b.Input("x", kF16, {x.size()})));
  const Outcome outcome = Execute(b, {.inputs = {{"x", x}}});
  ASSERT_EQ(outcome.status, absl::OkStatus());
  for (int64_t i = 0; i < x.size(); ++i) {
    const Scalar actual = outcome.outputs[0].tensor.Get(i);
    const Scalar expected = outcome.expected[0].tensor.Get(i);
    const double allowed = std::min(std::abs(x.Get(i).ToDouble()), 5.0) * 2e-7;
    ASSERT_TRUE(IsClose(actual, expected, 1) ||
                std::abs(actual.ToDouble() - expected.ToDouble()) <= allowed)
        << x.Get(i).ToDouble();
  }
}

}  // namespace
}  // namespace cinn_like
