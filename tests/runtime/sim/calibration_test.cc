// Runs PTX that other people's compilers and libraries wrote, so that a misreading of the ISA
// cannot be shared by the kernel and the simulator. fixtures/make_fixtures.py makes the files.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "hlir/dtype.h"
#include "tests/runtime/sim/rig.h"

namespace cinn_like {
namespace {

using testing::ElementsAre;

class Triton : public testing::Test, protected Rig {
 protected:
  // Triton adds two parameters of its own, and says in the header how much shared memory it needs.
  absl::Status Launch(const std::string& name, int blocks, std::vector<KernelArgument> arguments) {
    const std::string ptx = Fixture("triton_" + name);
    arguments.resize(arguments.size() + 2);
    return Rig::Run(ptx, name,
                    {.grid = {blocks},
                     .block = {128},
                     .shared_bytes = std::stoi(ptx.substr(ptx.find(':') + 1)),
                     .arguments = arguments});
  }
};

TEST_F(Triton, SoftmaxOverMaskedRows) {
  constexpr int kRows = 5;
  constexpr int kLength = 331;
  const auto x = RandomValues<float>(kRows * kLength, -8, 8);
  const KernelArgument out = Output<float>(x.size());
  ASSERT_THAT(Launch("softmax", kRows, {Input(x), out, Number(kLength)}), Succeeds());
  const auto y = Read<float>(out);
  for (int start = 0; start < x.size(); start += kLength) {
    double sum = 0;
    for (int i = start; i < start + kLength; ++i) sum += std::exp(double{x[i]});
    for (int i = start; i < start + kLength; ++i)
      ASSERT_NEAR(y[i] * sum / std::exp(x[i]), 1, 3e-6) << i;
  }
}

TEST_F(Triton, LayerNormFromHalfToBrainFloat) {
  constexpr int kLength = 1024;
  std::vector<uint16_t> x;
  for (const float value : RandomValues<float>(3 * kLength, 1, 9)) x.push_back(ToF16Bits(value));
  const auto weight = RandomValues<float>(kLength, -2, 2, 2);
  const KernelArgument out = Output<uint16_t>(x.size());
  ASSERT_THAT(Launch("layer_norm", 3, {Input(x), Input(weight), out}), Succeeds());
  const auto y = Read<uint16_t>(out);
  for (int start = 0; start < x.size(); start += kLength) {
    double mean = 0;
    double variance = 0;
    for (int i = 0; i < kLength; ++i) mean += double{FromF16Bits(x[start + i])} / kLength;
    for (int i = 0; i < kLength; ++i)
      variance += std::pow(FromF16Bits(x[start + i]) - mean, 2) / kLength;
    for (int i = 0; i < kLength; ++i) {
      const double expected =
          (FromF16Bits(x[start + i]) - mean) / std::sqrt(variance + 1e-5) * weight[i];
      ASSERT_NEAR(FromBF16Bits(y[start + i]), expected, std::abs(expected) / 256 + 1e-6) << i;
    }
  }
}

TEST_F(Triton, GeluWithAPartialLastBlock) {
  const auto x = RandomValues<float>(300, -5, 5);
  const KernelArgument out = Output<float>(x.size());
  ASSERT_THAT(Launch("gelu", 3, {Input(x), out, Number(x.size())}), Succeeds());
  const auto y = Read<float>(out);
  for (size_t i = 0; i < x.size(); ++i)
    ASSERT_NEAR(y[i], x[i] * std::erfc(-x[i] / std::sqrt(2.0)) / 2, 1e-6) << i;
}

TEST_F(Triton, Casts) {
  const auto x = RandomValues<float>(1024, -127, 127);
  const std::vector arguments = {Input(x), Output<uint16_t>(1024), Output<uint16_t>(1024),
                                 Output<int8_t>(1024), Output<double>(1024)};
  ASSERT_THAT(Launch("casts", 2, arguments), Succeeds());
  const auto squares = Read<uint16_t>(arguments[1]);
  const auto brain = Read<uint16_t>(arguments[2]);
  const auto small = Read<int8_t>(arguments[3]);
  const auto wide = Read<double>(arguments[4]);
  for (size_t i = 0; i < x.size(); ++i) {
    const double half = FromF16Bits(ToF16Bits(x[i]));
    ASSERT_EQ(squares[i], ToF16Bits(half * half)) << i;
    ASSERT_EQ(brain[i], ToBF16Bits(x[i])) << i;
    ASSERT_EQ(small[i], static_cast<int8_t>(x[i])) << i;
    ASSERT_EQ(wide[i], std::trunc(x[i])) << i;
  }
}

TEST_F(Triton, IntegerArithmetic) {
  const auto x = RandomValues<int32_t>(128, -2e9, 2e9);
  const auto y = RandomValues<int32_t>(128, -1e5, 1e5, 2);
  const KernelArgument out = Output<int32_t>(6 * 128);
  ASSERT_THAT(Launch("integers", 1, {Input(x), Input(y), out}), Succeeds());
  const auto results = Read<int32_t>(out);
  for (int i = 0; i < 128; ++i) {
    const int32_t a = x[i];
    const int32_t b = y[i];
    const int32_t expected[] = {a / b,
                                a % b,
                                a / 7 + a % 1000,
                                ((a >> (b & 31)) ^ (a << 3)) | ~b,
                                a < b ? std::abs(a) : std::max(-a, b),
                                static_cast<int32_t>(int64_t{a} * b / 1000003)};
    for (int row = 0; row < 6; ++row) ASSERT_EQ(results[row * 128 + i], expected[row]) << row;
  }
}

TEST_F(Triton, ArgmaxTakesTheFirstOfEquals) {
  const auto whole = RandomValues<int>(4 * 512, 0, 100);
  const KernelArgument out = Output<int32_t>(4);
  ASSERT_THAT(Launch("argmax", 4, {Input(std::vector<float>(whole.begin(), whole.end())), out}),
              Succeeds());
  for (int64_t row = 0; row < 4; ++row) {
    const auto first = whole.begin() + row * 512;
    EXPECT_EQ(Read<int32_t>(out)[row], std::max_element(first, first + 512) - first);
  }
}

TEST_F(Triton, AtomicHistogram) {
  const auto x = RandomValues<float>(8 * 128, 0, 10);
  const KernelArgument counts = Updated(std::vector<int32_t>(10));
  const KernelArgument total = Updated<float>({0});
  ASSERT_THAT(Launch("histogram", 8, {Input(x), counts, total}), Succeeds());
  std::vector<int32_t> expected(10);
  for (const float value : x) ++expected[static_cast<int>(value)];
  EXPECT_EQ(Read<int32_t>(counts), expected);
  EXPECT_NEAR(Read<float>(total)[0], std::accumulate(x.begin(), x.end(), 0.0), 0.01);
}

TEST_F(Triton, TransposeThroughSwizzledSharedMemoryHasNoBankConflicts) {
  const auto x = RandomValues<float>(1024, -1, 1);
  const KernelArgument out = Output<float>(x.size());
  ASSERT_THAT(Launch("transpose", 1, {Input(x), out}), Succeeds());
  const auto y = Read<float>(out);
  for (int i = 0; i < 1024; ++i) ASSERT_EQ(y[i], x[i % 32 * 32 + i / 32]) << i;
  EXPECT_EQ(counters().bank_conflicts, 0);
}

TEST_F(Triton, PrefixSum) {
  auto x = RandomValues<int32_t>(256, -1000, 1000);
  const KernelArgument out = Output<int32_t>(x.size());
  ASSERT_THAT(Launch("prefix_sum", 1, {Input(x), out}), Succeeds());
  std::partial_sum(x.begin(), x.end(), x.begin());
  EXPECT_EQ(Read<int32_t>(out), x);
}

TEST(Cub, BlockScanAndReduce) {
  Rig rig;
  const auto x = RandomValues<int32_t>(96, -1000, 1000);
  const std::vector arguments = {rig.Input(x), rig.Output<int32_t>(96), rig.Output<double>(1),
                                 rig.Output<int32_t>(1)};
  ASSERT_THAT(rig.Run(Fixture("collectives_sm90"), "reduce_and_scan",
                      {.block = {96}, .arguments = arguments}),
              Succeeds());
  std::vector<int32_t> sums(96);
  std::exclusive_scan(x.begin(), x.end(), sums.begin(), 0);
  EXPECT_EQ(rig.Read<int32_t>(arguments[1]), sums);
  EXPECT_THAT(rig.Read<double>(arguments[2]), ElementsAre(0.5 * (sums.back() + x.back())));
  EXPECT_THAT(rig.Read<int32_t>(arguments[3]),
              ElementsAre(std::ranges::count_if(x, [](int a) { return a % 2 != 0; })));
}

TEST(WarpIntrinsics, VoteReduceAndShuffleWithinSegments) {
  Rig rig;
  const auto x = RandomValues<int32_t>(32, -1000, 1000);
  const KernelArgument out = rig.Output<int32_t>(128);
  ASSERT_THAT(rig.Run(Fixture("collectives_sm90"), "vote_and_reduce",
                      {.block = {32}, .arguments = {rig.Input(x), out}}),
              Succeeds());
  const auto y = rig.Read<int32_t>(out);
  for (int lane = 0; lane < 32; ++lane) {
    const auto half = x.begin() + (lane & 16);
    EXPECT_EQ((y[0] >> lane & 1) != 0, x[lane] > 0);
    EXPECT_EQ(y[32 + lane], *std::min_element(half, half + 16));
    EXPECT_EQ(y[64 + lane], x[lane / 8 * 8 + 3]);
    EXPECT_EQ(y[96 + lane], x[lane % 8 < 6 ? lane + 2 : lane]);
  }
}

TEST(WarpIntrinsics, TallyDigitsInSharedMemory) {
  Rig rig;
  const auto x = RandomValues<uint32_t>(32, 0, 4'000'000'000);
  const KernelArgument out = rig.Output<uint32_t>(size_t{7} * 32);
  ASSERT_THAT(rig.Run(Fixture("collectives_sm90"), "tally_digits",
                      {.block = {32}, .arguments = {rig.Input(x), out}}),
              Succeeds());
  const auto y = rig.Read<uint32_t>(out);
  for (size_t lane = 0; lane < 32; ++lane) {
    uint32_t bits = 0, least = ~0U, greatest = 0;
    for (uint32_t other : x) {
      if (other % 4 != x[lane] % 4) continue;
      bits += std::popcount(other);
      least = std::min(least, other);
      greatest = std::max(greatest, other);
    }
    EXPECT_THAT(absl::MakeConstSpan(y).subspan(7 * lane, 7),
                ElementsAre(bits, least, greatest, std::countl_zero(x[lane] >> lane),
                            2 * std::popcount(x[lane]), std::ranges::min(x), 1));
  }
}

TEST(WarpIntrinsics, LanesReconvergeAfterALoop) {
  Rig rig;
  const auto x = RandomValues<uint32_t>(32, 1, 1000);
  const KernelArgument out = rig.Output<int32_t>(32);
  ASSERT_THAT(rig.Run(Fixture("collectives_sm90"), "collatz",
                      {.block = {32}, .arguments = {rig.Input(x), out}}),
              Succeeds());
  const int primes[] = {2, 3, 5, 7, 11, 13, 17, 19};
  for (int lane = 0; lane < 32; ++lane) {
    int steps = 0;
    for (uint32_t n = x[31 - lane]; n != 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    EXPECT_EQ(rig.Read<int32_t>(out)[lane], steps * primes[steps % 8]);
  }
}

// Special values, ordinary ones, and some so large that sine and fmod take their slow paths.
template <typename T>
std::vector<T> MathsArguments(int seed) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {0,
                           -T{0},
                           1,
                           -1,
                           2.5,
                           Limits::infinity(),
                           -Limits::infinity(),
                           Limits::quiet_NaN(),
                           Limits::max(),
                           Limits::min(),
                           Limits::denorm_min()};
  for (const T value : RandomValues<T>(245, -6, 6, seed)) values.push_back(value);
  for (const T value : RandomValues<T>(256, -30, 70, seed + 1)) values.push_back(std::exp(value));
  std::ranges::shuffle(values, std::mt19937(seed));
  return values;
}

// Each function has an allowance in ulps, for the error of the library itself.
template <typename T>
void ExpectAccurateMaths(const std::string& fixture, const std::string& kernel) {
  constexpr int kFunctions = 16;
  const std::vector<T> x = MathsArguments<T>(1);
  const std::vector<T> y = MathsArguments<T>(3);
  Rig rig({}, NearestGpu(120).value());
  const KernelArgument out = rig.Output<T>(kFunctions * x.size());
  ASSERT_THAT(rig.Run(Fixture(fixture), kernel,
                      {.grid = {8}, .block = {64}, .arguments = {rig.Input(x), rig.Input(y), out}}),
              Succeeds());
  const std::vector<T> results = rig.Read<T>(out);
  for (size_t i = 0; i < x.size(); ++i) {
    const long double a = x[i];
    const long double b = y[i];
    const std::pair<long double, int> exact[kFunctions] = {
        {std::exp(a), 2},    {std::log(a), 1},     {std::log1p(a), 1},    {std::expm1(a), 1},
        {std::tanh(a), 2},   {std::erf(a), 2},     {std::sin(a), 2},      {std::cos(a), 2},
        {std::pow(a, b), 4}, {std::fmod(a, b), 0}, {std::rint(a), 0},     {std::floor(a), 0},
        {std::ceil(a), 0},   {std::sqrt(x[i]), 0}, {1 / std::sqrt(a), 2}, {x[i] / y[i], 0}};
    for (int function = 0; function < kFunctions; ++function) {
      const auto expected = static_cast<T>(exact[function].first);
      T actual = results[function * x.size() + i];
      for (int ulp = 0; ulp < exact[function].second; ++ulp)
        actual = std::nextafter(actual, expected);
      EXPECT_TRUE(actual == expected ||
                  (std::isnan(results[function * x.size() + i]) && std::isnan(expected)))
          << "function " << function << " of " << a << ", " << b << ": " << actual << " for "
          << expected;
    }
  }
}

TEST(Libdevice, Float32) {
  ExpectAccurateMaths<float>("libdevice_sm80", "in_float");
  ExpectAccurateMaths<float>("libdevice_sm120", "in_float");
}

TEST(Libdevice, Float64) {
  ExpectAccurateMaths<double>("libdevice_sm80", "in_double");
  ExpectAccurateMaths<double>("libdevice_sm120", "in_double");
}

}  // namespace
}  // namespace cinn_like
