// Calibrates on fixtures/cute.cu and fixtures/narrow.cu, and plants faults in CUTLASS's pipeline.
#include <bit>
#include <limits>

#include "absl/strings/str_replace.h"
#include "tests/runtime/sim/product.h"

namespace cinn_like {
namespace {

TEST(Cute, DescriptorsOfBothMajorAxesAndEverySwizzle) {
  const std::string ptx = Fixture("cute_sm90");
  const std::pair<const char*, int> kernels[] = {{"k_none", 16}, {"k_32", 8},     {"k_64", 24},
                                                 {"k_128", 16},  {"mn_none", 16}, {"mn_32", 32},
                                                 {"mn_64", 96},  {"mn_128", 256}};
  Rig rig;
  for (const auto& [name, columns] : kernels) {
    const Matrix a = Matrix::Random(64, 64, 1);
    const Matrix b = Matrix::Random(columns, 64, 2);
    const KernelArgument c = rig.Output<float>(size_t{64} * columns);
    ASSERT_THAT(rig.Run(ptx, name,
                        {.block = {128},
                         .shared_bytes = (64 + columns) * int64_t{128},
                         .arguments = {rig.Input(a.Bits()), rig.Input(b.Bits()), c}}),
                Succeeds());
    EXPECT_EQ(rig.Read<float>(c), (a * b.Transposed()).values) << name;
  }
}

TEST(Cute, NarrowCopiesSignalAnMbarrierAndFeedNarrowLdmatrix) {
  constexpr int kDepth = 10;
  const Matrix a = Matrix::Random(16, 16, 1);
  const Matrix b = Matrix::Random(16, 8, 2);
  Matrix cut = b;
  std::fill(cut.values.begin() + int64_t{kDepth} * b.columns, cut.values.end(), 0);
  Rig rig;
  for (const bool by_rows : {true, false}) {
    const KernelArgument c = rig.Output<float>(size_t{16} * 8);
    ASSERT_THAT(rig.Run(Fixture("cute_sm90"), by_rows ? "mma_by_rows" : "mma_by_columns",
                        {.block = {64},
                         .shared_bytes = 1024,
                         .arguments = {rig.Input((by_rows ? a : a.Transposed()).Bits()),
                                       rig.Input((by_rows ? b.Transposed() : b).Bits()), c,
                                       Number(kDepth)}}),
                Succeeds());
    EXPECT_EQ(rig.Read<float>(c), (a * cut).values) << by_rows;
  }
}

TEST(Cute, TheSmallerShapesOfTuring) {
  const Matrix a = Matrix::Random(16, 32, 1);
  const Matrix b = Matrix::Random(16, 32, 2);
  const std::vector<float> product = (a * b.Transposed()).values;
  Rig rig;
  const auto run = [&](const char* kernel, const std::vector<KernelArgument>& arguments) {
    return rig.Run(Fixture("turing_sm75"), kernel, {.block = {32}, .arguments = arguments});
  };
  const KernelArgument floats = rig.Output<float>(product.size());
  ASSERT_THAT(run("halves", {rig.Input(a.Bits()), rig.Input(b.Bits()), floats}), Succeeds());
  EXPECT_EQ(rig.Read<float>(floats), product);
  const auto bytes = [&](const Matrix& x) {
    return rig.Input(std::vector<int8_t>(x.values.begin(), x.values.end()));
  };
  const KernelArgument sums = rig.Output<int32_t>(product.size());
  ASSERT_THAT(run("bytes", {bytes(a), bytes(b), sums}), Succeeds());
  EXPECT_EQ(rig.Read<int32_t>(sums), std::vector<int32_t>(product.begin(), product.end()));
}

// Three tiles of four steps go through the ring of three stages.
absl::Status RunSpecialized(absl::string_view correct = "", absl::string_view faulty = "") {
  std::string ptx = Fixture("cute_sm90");
  if (!correct.empty()) {
    EXPECT_GT(absl::StrReplaceAll({{correct, faulty}}, &ptx), 0);
  }
  const Matrix a = Matrix::Random(3 * 128, 4 * 64, 1);
  const Matrix b = Matrix::Random(16, a.columns, 2);
  Rig rig;
  const KernelArgument c = rig.Output<float>(static_cast<size_t>(a.rows) * b.rows);
  RETURN_IF_ERROR(rig.Run(ptx, "specialized",
                          {.block = {384},
                           .shared_bytes = 56000,
                           .arguments = {Mapped(rig, a, 128, 64, true),
                                         Mapped(rig, b, 16, 64, true), c, Number(3), Number(4)}}));
  EXPECT_EQ(rig.Read<float>(c), (a * b.Transposed()).values);
  return absl::OkStatus();
}

TEST(SpecializedPipeline, RunsWithoutAFault) { EXPECT_THAT(RunSpecialized(), Succeeds()); }

TEST(SpecializedPipeline, AnEarlyReleaseOfAStageIsARace) {
  EXPECT_THAT(RunSpecialized("wait_group.sync.aligned 1", "wait_group.sync.aligned 2"),
              FailsWith("race: tensor copy.*a wait for the wgmma"));
}

TEST(SpecializedPipeline, TooFewExpectedReleasesAreARaceOrADeadlock) {
  EXPECT_THAT(RunSpecialized("mov.u32 %r96, 256;", "mov.u32 %r96, 128;"),
              FailsWith("race|deadlock"));
}

TEST(SpecializedPipeline, AWrongParityIsARaceOrADeadlock) {
  // The computing warps' first, then their later ones, and then the loading thread's first.
  EXPECT_THAT(RunSpecialized("mov.u32 %r249, %r239;", "mov.u32 %r249, 1;"),
              FailsWith("race|deadlock"));
  EXPECT_THAT(RunSpecialized("xor.b32 %r249, %r249, %r156;", ""), FailsWith("race|deadlock"));
  EXPECT_THAT(RunSpecialized("mov.u32 %r252, 1;", "mov.u32 %r252, 0;"),
              FailsWith("deadlock: warp 0 waits.*lacks 256 arrivals"));
}

TEST(SpecializedPipeline, MbarriersNeedABarrierAfterTheyAreMade) {
  EXPECT_THAT(RunSpecialized("bar.sync 0;", ""), FailsWith("not ordered after its mbarrier.init"));
}

TEST(SpecializedPipeline, RegistersComeFromTheBlocksPool) {
  EXPECT_THAT(RunSpecialized("u32 232;", "u32 240;"), FailsWith("deadlock: setmaxnreg.inc"));
  EXPECT_THAT(RunSpecialized("u32 232;", "u32 160;"),
              FailsWith("cannot raise 168 registers to 160"));
  EXPECT_THAT(RunSpecialized("u32 232;", "u32 230;"), FailsWith("multiple of 8"));
}

absl::Status RunMulticast(absl::string_view correct = "", absl::string_view faulty = "") {
  std::string ptx = Fixture("multicast_sm90");
  if (!correct.empty()) {
    EXPECT_GT(absl::StrReplaceAll({{correct, faulty}}, &ptx), 0);
  }
  const Matrix a = Matrix::Random(128, 5 * 64, 1);
  const Matrix b = Matrix::Random(16, a.columns, 2);
  Rig rig;
  const KernelArgument c = rig.Output<float>(static_cast<size_t>(a.rows) * b.rows);
  RETURN_IF_ERROR(
      rig.Run(ptx, "multicast",
              {.grid = {2},
               .block = {256},
               .shared_bytes = 21000,
               .cluster = 2,
               .arguments = {Mapped(rig, a, 64, 64), Mapped(rig, b, 8, 64), c, Number(5)}}));
  EXPECT_EQ(rig.Read<float>(c), (a * b.Transposed()).values);
  return absl::OkStatus();
}

TEST(Multicast, FillsBothBlocksStages) { EXPECT_THAT(RunMulticast(), Succeeds()); }

TEST(Multicast, AStageMustBeFreeInEveryBlock) {
  // If the loading thread gets stuck, it is its warp's barrier that fails.
  EXPECT_THAT(RunMulticast("mov.u32 %r65, 2;", "mov.u32 %r65, 1;"),
              FailsWith("race|member mask not met"));
}

TEST(Multicast, ItsBlocksMustExistAndStayToTheEnd) {
  EXPECT_THAT(RunMulticast("%rs1, 3;", "%rs1, 7;"), FailsWith("block 2, which the cluster lacks"));
  EXPECT_THAT(RunMulticast("barrier.cluster.wait.aligned;\nret;", "ret;"), FailsWith("has exited"));
}

TEST(Toolkit, DotProductsOfBytes) {
  const auto a = RandomValues<uint32_t>(32, 0, 0x1p32, 1);
  const auto b = RandomValues<uint32_t>(32, 0, 0x1p32, 2);
  Rig rig;
  const KernelArgument out = rig.Output<uint32_t>(size_t{6} * 32);
  ASSERT_THAT(rig.Run(Fixture("narrow_sm80"), "dots",
                      {.block = {32}, .arguments = {rig.Input(a), rig.Input(b), out}}),
              Succeeds());
  std::vector<uint32_t> expected;
  for (size_t i = 0; i < a.size(); ++i) {
    const auto dot = [&]<typename A, typename B>(A, B, int first) {
      const auto x = std::bit_cast<std::array<A, 4 / sizeof(A)>>(a[i]);
      const auto y = std::bit_cast<std::array<B, 4>>(b[i]);
      expected.push_back(std::inner_product(x.begin(), x.end(), y.begin() + first, 7));
    };
    dot(int8_t{}, int8_t{}, 0);
    dot(uint8_t{}, uint8_t{}, 0);
    for (const int first : {0, 2}) dot(int16_t{}, int8_t{}, first);
    for (const int first : {0, 2}) dot(uint16_t{}, uint8_t{}, first);
  }
  EXPECT_EQ(rig.Read<uint32_t>(out), expected);
}

TEST(Toolkit, TensorFloatsRoundTiesAwayFromZero) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<float> x = {0x1.002p0, -0x1.002p0, 0x1.001ffp0,
                                0x1.ffep0, kInfinity,  std::nanf("")};
  Rig rig;
  const KernelArgument y = rig.Output<float>(x.size());
  ASSERT_THAT(
      rig.Run(Fixture("narrow_sm80"), "to_tf32", {.block = {6}, .arguments = {rig.Input(x), y}}),
      Succeeds());
  EXPECT_THAT(rig.Read<float>(y),
              testing::ElementsAre(0x1.004p0, -0x1.004p0, 1, 2, kInfinity, testing::IsNan()));
}

TEST(Toolkit, APartialCopyReadsOnlyItsPartAndFillsTheRest) {
  const auto x = RandomValues<uint8_t>(31 * 16 + 11, 1, 255);
  Rig rig;
  const KernelArgument y = rig.Output<uint8_t>(512);
  ASSERT_THAT(rig.Run(Fixture("narrow_sm80"), "partial_copy",
                      {.block = {32}, .arguments = {rig.Input(x), y}}),
              Succeeds());
  const auto copied = rig.Read<uint8_t>(y);
  for (int i = 0; i < 512; ++i) ASSERT_EQ(copied[i], i % 16 < 11 ? x[i ^ 16] : 0) << i;
}

}  // namespace
}  // namespace cinn_like
