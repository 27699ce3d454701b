#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <limits>
#include <map>
#include <numbers>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "hlir/dtype.h"
#include "hlir/scalar_op.h"
#include "tests/passes/cpu/prelude_fixture.h"

namespace cinn_like {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The bounds that docs/cpu.md states for float32. Other results are the reference's exactly.
const std::map<std::string, double> kUlps = {
    {"exp", 3},        {"expm1", 2},      {"log", 2},         {"log1p", 2},
    {"tanh", 3},       {"sigmoid", 4},    {"erf", 3},         {"rsqrt", 1.5},
    {"sin", 2.5},      {"cos", 2.5},      {"pow", 0.51},      {"fast_exp2", 3},
    {"div_approx", 2}, {"exp_approx", 3}, {"tanh_approx", 3}, {"sigmoid_approx", 4}};

// In units of the last place of `exact` as a float32, with 2^128 standing for infinity. Infinite if
// a NaN or a sign is wrong, or if a true zero or infinity is missed.
double Ulps(float got, double exact) {
  if (std::isnan(got) || std::isnan(exact))
    return std::isnan(got) && std::isnan(exact) ? 0 : kInfinity;
  if (std::signbit(got) != std::signbit(exact)) return kInfinity;
  if (exact == 0 || std::isinf(exact)) return got == exact ? 0 : kInfinity;
  const double size = std::min(std::fabs(exact), 0x1p128);
  const double error = std::fabs(std::min<double>(std::fabs(got), 0x1p128) - size);
  return std::ldexp(error, 23 - std::clamp(std::ilogb(size), -126, 127));
}

// erf_approx is bounded absolutely.
bool IsClose(const std::string& name, float got, double exact) {
  if (name != "erf_approx") return Ulps(got, exact) <= kUlps.at(name);
  return std::isnan(exact) ? std::isnan(got) : std::fabs(got - exact) <= 4e-7;
}

bool Same(Scalar a, Scalar b) {
  return a == b || (IsFloat(a.type()) && std::isnan(a.ToDouble()) && std::isnan(b.ToDouble()));
}

std::vector<Scalar> EdgeValues(DType type) {
  std::vector<Scalar> values = {Scalar::Lowest(type), Scalar::Highest(type)};
  if (type == kBool) return values;
  for (const int sign : {1, -1}) {
    if (IsFloat(type)) {
      for (const double x : {0.0,
                             0.25,
                             0.5,
                             1.0,
                             1.5,
                             2.0,
                             2.5,
                             3.0,
                             88.5,
                             100.0,
                             127.5,
                             255.5,
                             65504.0,
                             65520.0,
                             0x1p23 - 0.5,
                             0x1p23 + 1,
                             0x1p31,
                             0x1p32,
                             0x1p52 + 1,
                             0x1p63,
                             0x1p64,
                             0x1.8p126,
                             0x1.fffffep127,
                             1e308,
                             0x1p-25,
                             0x1p-126,
                             0x1.8p-130,
                             0x1p-149,
                             5e-324,
                             kNan}) {
        values.push_back(Scalar::FromDouble(type, sign * x));
      }
    } else {
      for (const int x : {0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 256, 65535}) {
        values.push_back(Scalar::FromInt(type, sign * x));
      }
    }
  }
  // For floats, NaNs with the smallest payload and the largest.
  values.push_back(Scalar::FromBits(type, Scalar::Highest(type).bits() + 1));
  values.push_back(Scalar::FromBits(type, ~uint64_t{0}));
  return values;
}

Scalar RandomValue(DType type, std::mt19937_64& random) {
  if (type == kBool) return Scalar::FromInt(type, random() % 2);
  const int64_t any_size = static_cast<int64_t>(random()) >> random() % 64;
  switch (random() % 4) {
    case 0:
      return Scalar::FromBits(type, random());
    case 1:
      return Scalar::FromInt(type, any_size);
    case 2: {
      // On or next to a tie of a shorter float, where rounding twice goes wrong.
      const int bits = std::array{9, 12, 25}[random() % 3];
      const uint64_t tie = random() >> (64 - bits) | 1 | uint64_t{1} << (bits - 1);
      if (!IsFloat(type))
        return Scalar::FromBits(type, (tie << random() % (8 * SizeOf(type))) + random() % 3 - 1);
      const Scalar x =
          Scalar::FromDouble(type, std::ldexp(tie, static_cast<int>(random() % 48) - 40));
      return Scalar::FromBits(type, x.bits() + random() % 3 - 1);
    }
    default:
      return Scalar::FromDouble(type, std::normal_distribution(0.0, 5.0)(random));
  }
}

using Operands = std::array<Scalar, 3>;

// Every pair of edge values, or each of them for one operand, and then random ones.
std::vector<Operands> Cases(DType first, DType rest, int arity) {
  std::mt19937_64 random(1);
  std::vector<Operands> cases;
  const std::vector<Scalar> edges = EdgeValues(rest);
  for (const Scalar a : EdgeValues(first)) {
    for (size_t i = 0; i < (arity == 1 ? 1 : edges.size()); ++i) {
      cases.push_back({a, edges[i], edges[random() % edges.size()]});
    }
  }
  const size_t count = cases.size() / 16 * 16 + 1024;
  while (cases.size() < count) {
    cases.push_back(
        {RandomValue(first, random), RandomValue(rest, random), RandomValue(rest, random)});
  }
  return cases;
}

std::vector<Scalar> Results(Probe probe, int lanes, const std::vector<Operands>& cases,
                            DType type) {
  std::array<std::vector<char>, 3> in;
  for (int k = 0; k < 3; ++k) {
    const int size = SizeOf(cases[0][k].type());
    in[k].resize(cases.size() * size);
    for (size_t i = 0; i < cases.size(); ++i) {
      const uint64_t bits = cases[i][k].bits();
      std::memcpy(&in[k][i * size], &bits, size);
    }
  }
  std::vector<char> out(cases.size() * SizeOf(type));
  for (size_t i = 0; i < cases.size(); i += lanes) {
    const auto at = [&](int k) { return &in[k][i * SizeOf(cases[0][k].type())]; };
    probe(at(0), at(1), at(2), &out[i * SizeOf(type)]);
  }
  std::vector<Scalar> results;
  for (size_t i = 0; i < cases.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &out[i * SizeOf(type)], SizeOf(type));
    if (type == kBool) {
      EXPECT_LE(bits, 1);
    }
    results.push_back(Scalar::FromBits(type, bits));
  }
  return results;
}

// The row of a probe such as "and_", "exp_approx" or "max_zero".
const ScalarOpInfo& RowOf(const std::string& name) {
  if (name == "fast_exp2") return Info(ScalarOp::kExp);
  if (const auto op = ParseScalarOp(name)) return Info(*op);
  return Info(ParseScalarOp(name.substr(0, name.find('_'))).value());
}

double FastExp2(double x) { return x < -126 ? 0 : std::exp2(x); }

// The reference's result, before a float is rounded to its type.
Scalar Reference(const std::string& name, const ScalarOpInfo& row, Operands x, DType result) {
  if (row.op == ScalarOp::kCast) return x[0].CastTo(result);
  if (row.op == ScalarOp::kBitCast) return Scalar::FromBits(result, x[0].bits());
  if (row.op == ScalarOp::kSelect) return x[0].bits() != 0 ? x[1] : x[2];
  if (!IsFloat(x[0].type()))
    return Scalar::FromBits(result,
                            row.integer(x[0].ToInt(), x[1].ToInt(), x[2].ToInt(), x[0].type()));
  if (name == "fast_exp2") return Scalar::FromDouble(kF64, FastExp2(x[0].ToDouble()));
  double b = x[1].ToDouble();
  // These probes have a constant operand, for which max and min take another path.
  if (name.ends_with("_zero")) b = name.ends_with("minus_zero") ? -0.0 : 0.0;
  if (name.ends_with("_one")) b = 1;
  if (name.ends_with("_nan")) b = kNan;
  return Scalar::FromDouble(kF64, row.real(x[0].ToDouble(), b, x[2].ToDouble()));
}

class CpuOps : public PreludeTest {
 protected:
  const OpProbe* Find(const std::string& name, DType operand, DType result) const {
    for (int i = 0; i < probes_.op_count; ++i) {
      const OpProbe& op = probes_.ops[i];
      if ((op.name == name || op.name == name + "_") && op.operand_type == operand &&
          op.result_type == result)
        return &op;
    }
    return nullptr;
  }

  std::vector<float> Apply(const std::string& name, const std::vector<float>& a,
                           const std::vector<float>& b) const {
    std::vector<float> results(a.size());
    const Probe probe = Find(name, kF32, kF32)->vector;
    for (size_t i = 0; i < a.size(); i += probes_.lanes) probe(&a[i], &b[i], &b[i], &results[i]);
    return results;
  }

  // Checks and prints the worst errors on every float32 whose bits are a multiple of `step`.
  void Sweep(uint64_t step) const {
    for (const std::string name : {"exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf",
                                   "rsqrt", "sin", "cos", "fast_exp2", "erf_approx"}) {
      const auto real = RowOf(name).real;
      const bool is_exp2 = name == "fast_exp2";
      const bool bounded = name == "tanh" || name == "sigmoid" || name == "sin" || name == "cos" ||
                           name.starts_with("erf");
      double worst = 0, worst_at = 0, absolute = 0, largest = 0;
      std::vector<float> x(4096);
      for (uint64_t bits = 0; bits >> 32 == 0;) {
        for (float& value : x) value = std::bit_cast<float>(static_cast<uint32_t>(bits += step));
        const std::vector<float> y = Apply(name, x, x);
        for (size_t i = 0; i < x.size(); ++i) {
          const double exact = is_exp2 ? FastExp2(x[i]) : real(x[i], 0, 0);
          const double error = Ulps(y[i], exact);
          if (error > worst) worst = error, worst_at = x[i];
          if (!bounded || std::isnan(exact)) continue;
          absolute = std::max(absolute, std::fabs(y[i] - exact));
          largest = std::max<double>(largest, std::fabs(y[i]));
        }
      }
      std::cout << name << ": " << worst << " ulp at " << worst_at;
      if (bounded) std::cout << ", and " << absolute << " absolutely";
      std::cout << '\n';
      if (kUlps.contains(name)) {
        EXPECT_LE(worst, kUlps.at(name)) << name;
      }
      EXPECT_LE(absolute, 4e-7) << name;
      EXPECT_LE(largest, 1) << name;
    }
  }
};
FOR_EACH_INSTRUCTION_SET(CpuOps);

TEST_P(CpuOps, EveryRowHasAFunctionForEachOfItsTypes) {
  for (const ScalarOpInfo& row : ScalarOps()) {
    for (const DType type : kAllDTypes) {
      if (IsNarrowFloat(type) || IsStorageType(type) || row.Spelling(type) == nullptr) continue;
      EXPECT_NE(Find(std::string(row.name), type, row.rule == TypeRule::kPredicate ? kBool : type),
                nullptr)
          << row.name << " of " << Name(type);
    }
  }
}

TEST_P(CpuOps, ScalarsAndVectorsAgreeWithEachOtherAndTheReference) {
  std::map<std::array<int, 3>, std::vector<Operands>> known_cases;
  for (int p = 0; p < probes_.op_count; ++p) {
    const OpProbe& op = probes_.ops[p];
    const std::string name = op.name;
    const ScalarOpInfo& row = RowOf(name);
    const auto type = static_cast<DType>(op.operand_type),
               result = static_cast<DType>(op.result_type);
    const DType first = row.op == ScalarOp::kSelect ? kBool : type;
    std::vector<Operands>& cases = known_cases[{first, type, row.arity}];
    if (cases.empty()) cases = Cases(first, type, row.arity);
    const std::vector<Scalar> scalars = Results(op.scalar, 1, cases, result);
    const std::vector<Scalar> vectors = Results(op.vector, probes_.lanes, cases, result);
    const bool inexact = result == kF32 && (kUlps.contains(name) || name == "erf_approx");
    for (size_t i = 0; i < cases.size(); ++i) {
      const Scalar exact = Reference(name, row, cases[i], result);
      const bool right = inexact ? IsClose(name, vectors[i].ToDouble(), exact.ToDouble())
                                 : Same(vectors[i], exact.CastTo(result));
      if (right && Same(scalars[i], vectors[i])) continue;
      ADD_FAILURE() << name << " of " << Name(type) << " " << cases[i][0].ToDouble() << ", "
                    << cases[i][1].ToDouble() << ", " << cases[i][2].ToDouble() << " is "
                    << Name(result) << " " << exact.ToDouble() << std::hex << ", or 0x"
                    << exact.CastTo(result).bits() << ", but a scalar is 0x" << scalars[i].bits()
                    << " and a lane 0x" << vectors[i].bits();
      break;
    }
  }
}

TEST_P(CpuOps, EverySixteenBitFloatSurvivesATripThroughFloat32) {
  for (const DType type : {kF16, kBF16}) {
    std::vector<Operands> narrow, wide;
    for (int bits = 0; bits < 65536; ++bits) {
      const Scalar x = Scalar::FromBits(type, bits), y = x.CastTo(kF32);
      narrow.push_back({x, x, x});
      wide.push_back({y, y, y});
    }
    const std::vector<Scalar> widened =
        Results(Find("cast", type, kF32)->vector, probes_.lanes, narrow, kF32);
    const std::vector<Scalar> narrowed =
        Results(Find("cast", kF32, type)->vector, probes_.lanes, wide, type);
    for (int bits = 0; bits < 65536; ++bits) {
      ASSERT_TRUE(Same(widened[bits], wide[bits][0]) && Same(narrowed[bits], narrow[bits][0]))
          << Name(type) << " " << bits;
    }
  }
}

TEST_P(CpuOps, FunctionsKeepTheirStatedErrors) { Sweep(16411); }

// Checks the same bounds on every 61st float32. It takes minutes.
TEST_P(CpuOps, DISABLED_FunctionsKeepTheirStatedErrorsOnADenseSample) { Sweep(61); }

// GELU multiplies 1 + erf or 1 + tanh by an x of any size, and softmax needs exp(0) to be 1.
TEST_P(CpuOps, LimitsAreExact) {
  const auto at = [&](const char* name, float x) {
    const std::vector<float> lanes(16, x);
    return Apply(name, lanes, lanes)[0];
  };
  for (const char* name : {"tanh", "erf", "tanh_approx", "erf_approx"}) {
    EXPECT_EQ(at(name, -10), -1) << name;
    EXPECT_EQ(at(name, kInfinity), 1) << name;
  }
  for (const char* name : {"exp", "fast_exp2", "cos"}) EXPECT_EQ(at(name, 0), 1) << name;
  EXPECT_EQ(at("sigmoid", 0), 0.5);
  EXPECT_EQ(at("sigmoid", 20), 1);
  EXPECT_EQ(at("expm1", -kInfinity), -1);
}

TEST_P(CpuOps, PowersThatFloat32CanHoldAreExact) {
  std::vector<float> bases, exponents;
  for (int base = -64; base < 64; ++base) {
    for (int exponent = 1; exponent <= 4; ++exponent)
      bases.push_back(base), exponents.push_back(exponent);
    bases.push_back(base * base), exponents.push_back(0.5);
  }
  const std::vector<float> powers = Apply("pow", bases, exponents);
  for (size_t i = 0; i < powers.size(); ++i) {
    EXPECT_EQ(powers[i], std::pow(double{bases[i]}, exponents[i]))
        << bases[i] << "^" << exponents[i];
  }
}

// The logarithm's error grows with the exponent, so these reach for the ends of the range.
TEST_P(CpuOps, LargePowersKeepTheStatedError) {
  std::mt19937_64 random(2);
  std::vector<float> bases, exponents;
  for (int i = 0; i < 65536; ++i) {
    bases.push_back(std::uniform_real_distribution(0.5, 2.0)(random));
    exponents.push_back(std::uniform_real_distribution(-150.0, 129.0)(random) /
                        std::log2(bases[i]));
  }
  const std::vector<float> powers = Apply("pow", bases, exponents);
  double worst = 0;
  for (size_t i = 0; i < powers.size(); ++i) {
    worst = std::max(worst, Ulps(powers[i], std::pow(double{bases[i]}, exponents[i])));
  }
  EXPECT_LE(worst, kUlps.at("pow"));
}

TEST_P(CpuOps, SinesKeepTheStatedErrorNextToTheirZeros) {
  std::vector<float> angles;
  for (int i = 0; i < 24000; ++i) angles.push_back(i * std::numbers::pi / 2);
  for (const char* name : {"sin", "cos"}) {
    const std::vector<float> results = Apply(name, angles, angles);
    double worst = 0;
    for (size_t i = 0; i < angles.size(); ++i) {
      worst = std::max(worst, Ulps(results[i], RowOf(name).real(angles[i], 0, 0)));
    }
    EXPECT_LE(worst, kUlps.at(name)) << name;
  }
}

}  // namespace
}  // namespace cinn_like
