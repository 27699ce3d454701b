// Calibrates the tensor cores and the asynchronous copies on fixtures/triton_matmuls.py.
#include <bit>

#include "absl/strings/str_replace.h"
#include "hlir/tensor.h"
#include "tests/runtime/sim/product.h"

namespace cinn_like {
namespace {

class TritonMatmul : public testing::Test, protected Rig {
 protected:
  // Triton follows each map with its extents and strides, which these kernels do not read, and adds
  // two parameters of its own.
  absl::Status Launch(const std::string& fixture, const std::string& kernel,
                      const std::vector<KernelArgument>& given) {
    std::string ptx = Fixture("triton_" + fixture);
    if (!planted_.first.empty()) {
      EXPECT_GT(absl::StrReplaceAll({planted_}, &ptx), 0);
    }
    std::vector<KernelArgument> arguments;
    for (const KernelArgument& argument : given) {
      arguments.push_back(argument);
      if (argument.tensor_map)
        arguments.resize(arguments.size() + 2 * argument.tensor_map->box.size());
    }
    arguments.resize(arguments.size() + 2);
    return Rig::Run(ptx, kernel,
                    {.block = {128},
                     .shared_bytes = std::stoi(ptx.substr(ptx.find(':') + 1)),
                     .arguments = arguments});
  }

  absl::Status Multiply(const std::string& fixture, const std::string& kernel, const Matrix& a,
                        const Matrix& b, const KernelArgument& left, const KernelArgument& right) {
    const KernelArgument c = Output<float>(static_cast<size_t>(a.rows) * b.columns);
    RETURN_IF_ERROR(Launch(fixture, kernel, {left, right, c, Number(a.columns)}));
    EXPECT_EQ(Read<float>(c), (a * b).values);
    return absl::OkStatus();
  }

  // Five and a half steps, so that the stages are reused and the last is filled with zeros.
  absl::Status MultiplyHalves(const std::string& fixture, int side) {
    const Matrix a = Matrix::Random(side, 176, 1);
    const Matrix b = Matrix::Random(176, side, 2);
    return Multiply(fixture, "matmul", a, b, Input(a.Bits()), Input(b.Bits()));
  }

  absl::Status MultiplyMapped(const std::string& fixture, int columns, int step) {
    const Matrix a = Matrix::Random(64, 5 * step + 8, 1);
    const Matrix b = Matrix::Random(a.columns, columns, 2);
    return Multiply(fixture, "tma_matmul", a, b, Mapped(*this, a, 64, step),
                    Mapped(*this, b, step, std::min(columns, 64)));
  }

  absl::Status Chain(const std::string& fixture) {
    const Matrix a = Matrix::Random(64, 32, 1, 2);
    const Matrix b = Matrix::Random(32, 32, 2, 2);
    const Matrix v = Matrix::Random(32, 32, 3, 2);
    const KernelArgument c = Output<uint16_t>(a.values.size());
    RETURN_IF_ERROR(
        Launch(fixture, "chained", {Input(a.Bits()), Input(b.Bits()), Input(v.Bits()), c}));
    EXPECT_EQ(Read<uint16_t>(c), (a * b * v).Bits());
    return absl::OkStatus();
  }

  // The last of three tiles is cut off by the map's extent.
  absl::Status MultiplyAndStore() {
    const Matrix a = Matrix::Random(150, 32, 1, 2);
    const Matrix b = Matrix::Random(32, 32, 2, 2);
    const KernelArgument left = Mapped(*this, a, 64, 32);
    KernelArgument c = Output<uint16_t>(a.values.size());
    c.tensor_map = left.tensor_map;
    RETURN_IF_ERROR(
        Launch("tma_stores", "tma_stores", {left, Mapped(*this, b, 32, 32), c, Number(3)}));
    EXPECT_EQ(Read<uint16_t>(c), (a * b).Bits());
    return absl::OkStatus();
  }

  // Later launches have that text of the fixture replaced.
  void Plant(absl::string_view correct, absl::string_view faulty) { planted_ = {correct, faulty}; }

 private:
  std::pair<absl::string_view, absl::string_view> planted_;
};

TEST_F(TritonMatmul, MmaOfHalves) {
  ASSERT_THAT(MultiplyHalves("mma_f16", 32), Succeeds());
  EXPECT_EQ(counters().mma_instructions, 32 * 32 * 192 / (16 * 8 * 16));
  EXPECT_EQ(counters().wgmma_instructions, 0);
  EXPECT_EQ(counters().tensor_multiply_adds, 32 * 32 * 192);
  EXPECT_EQ(counters().buffers[0].accessed_bytes, 32 * 176 * 2);
  EXPECT_EQ(counters().buffers[0].distinct_bytes, 32 * 176 * 2);
}

TEST_F(TritonMatmul, MmaOverSeveralFragmentsAWarp) {
  EXPECT_THAT(MultiplyHalves("mma_f16_large", 128), Succeeds());
}

TEST_F(TritonMatmul, MmaOfTransposedBrainFloats) {
  const Matrix a = Matrix::Random(32, 80, 1);
  const Matrix b = Matrix::Random(80, 32, 2);
  EXPECT_THAT(Multiply("mma_bf16_transposed", "matmul", a, b, Input(a.Transposed().Bits(true)),
                       Input(b.Transposed().Bits(true))),
              Succeeds());
}

TEST_F(TritonMatmul, MmaOfTensorFloatsIgnoresTheLowBits) {
  const Matrix a = Matrix::Random(32, 80, 1);
  const Matrix b = Matrix::Random(80, 32, 2);
  const auto noisy = [&](std::vector<float> values) {
    for (float& value : values)
      value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) | 0x1fff);
    return Input(values);
  };
  EXPECT_THAT(Multiply("mma_tf32", "matmul", a, b, noisy(a.values), noisy(b.values)), Succeeds());
}

TEST_F(TritonMatmul, OperandsOfEightBits) {
  const auto bytes = [&](const Matrix& matrix, DType type) {
    const Tensor tensor =
        Tensor::FromDoubles(type, {std::ssize(matrix.values)},
                            std::vector<double>(matrix.values.begin(), matrix.values.end()));
    return Input(std::vector<uint8_t>(tensor.bytes().begin(), tensor.bytes().end()));
  };
  for (const auto& [fixture, side, left, right] : {std::tuple("mma_s8", 32, kI8, kI8),
                                                   {"wgmma_s8", 64, kI8, kI8},
                                                   {"mma_float8", 32, kE4M3, kE5M2},
                                                   {"wgmma_float8", 64, kE5M2, kE4M3}}) {
    const Matrix a = Matrix::Random(side, 320, 1);
    const Matrix b = Matrix::Random(320, side, 2);
    ASSERT_THAT(
        Multiply(fixture, "bytes_matmul", a, b, bytes(a, left), bytes(b.Transposed(), right)),
        Succeeds());
    EXPECT_GT(side == 32 ? counters().mma_instructions : counters().wgmma_instructions, 0)
        << fixture;
  }
}

TEST_F(TritonMatmul, WgmmaAfterCpAsync) {
  ASSERT_THAT(MultiplyHalves("wgmma_f16", 64), Succeeds());
  EXPECT_EQ(counters().wgmma_instructions, 192 / 16);
  EXPECT_EQ(counters().mma_instructions, 0);
}

TEST_F(TritonMatmul, TensorCopiesWithTwoPanelsOf128Bytes) {
  ASSERT_THAT(MultiplyMapped("tma_f16", 128, 64), Succeeds());
  EXPECT_EQ(counters().buffers[1].accessed_bytes, 328 * 128 * 2);
  EXPECT_EQ(counters().buffers[1].distinct_bytes, 328 * 128 * 2);
  EXPECT_EQ(counters().buffers[1].sectors, 328 * 128 * 2 / 32);
}

TEST_F(TritonMatmul, TensorCopiesWithSwizzlesOf32Bytes) {
  EXPECT_THAT(MultiplyMapped("tma_f16_narrow", 16, 16), Succeeds());
}

TEST_F(TritonMatmul, TensorCopiesOfTransposedBrainFloats) {
  const Matrix a = Matrix::Random(64, 168, 1);
  const Matrix b = Matrix::Random(168, 32, 2);
  EXPECT_THAT(Multiply("tma_bf16_transposed", "tma_matmul", a, b,
                       Mapped(*this, a.Transposed(), 32, 64, true),
                       Mapped(*this, b.Transposed(), 32, 32, true)),
              Succeeds());
}

TEST_F(TritonMatmul, AProductFeedsTheNextFromRegisters) {
  EXPECT_THAT(Chain("mma_chained"), Succeeds());
  EXPECT_THAT(Chain("wgmma_chained"), Succeeds());
}

TEST_F(TritonMatmul, ABoxOfThreeAxesReadsZerosOutsideTheExtents) {
  std::vector<uint16_t> ramp(2000);
  std::iota(ramp.begin(), ramp.end(), 1);
  KernelArgument x = Input(ramp);
  // The planes overlap, and a row ends within a chunk.
  x.tensor_map = {32, 2, {43, 11, 3}, {192, 16}, {32, 8, 2}, 64};
  for (const auto [plane, row, column] :
       {std::array{0, 0, 0}, {2, 5, 24}, {-1, -3, -8}, {1, 2, 48}, {3, 0, 0}}) {
    const KernelArgument y = Output<uint16_t>(512);
    ASSERT_THAT(Launch("tma_box", "tma_box", {x, y, Number(plane), Number(row), Number(column)}),
                Succeeds());
    std::vector<uint16_t> expected;
    for (int i = 0; i < 512; ++i) {
      const int p = plane + i / 256;
      const int r = row + i / 32 % 8;
      const int c = column + i % 32;
      const bool inside = p >= 0 && p < 3 && r >= 0 && r < 11 && c >= 0 && c < 43;
      expected.push_back(inside ? ramp[16 + p * 8 + r * 96 + c] : 0);
    }
    EXPECT_EQ(Read<uint16_t>(y), expected) << plane << " " << row << " " << column;
  }
}

TEST_F(TritonMatmul, StmatrixAndTensorStores) {
  ASSERT_THAT(MultiplyAndStore(), Succeeds());
  EXPECT_EQ(counters().buffers[2].accessed_bytes, 150 * 32 * 2);
}

TEST_F(TritonMatmul, ATensorStoreNeedsItsFenceItsBarrierAndItsWaits) {
  Plant("fence.proxy.async.shared::cta;", "");
  EXPECT_THAT(MultiplyAndStore(), FailsWith("race: tensor copy from.*no fence.proxy.async"));
  Plant("fence.proxy.async.shared::cta;\nbar.sync 0;", "fence.proxy.async.shared::cta;");
  EXPECT_THAT(MultiplyAndStore(), FailsWith("race: tensor copy from|undefined"));
  Plant("wait_group.read 0;\nbar.sync 0;\nstmatrix", "wait_group.read 1;\nbar.sync 0;\nstmatrix");
  EXPECT_THAT(MultiplyAndStore(), FailsWith("race: store.*a wait for the tensor copy"));
  Plant(":\ncp.async.bulk.wait_group.read 0;", ":");
  EXPECT_THAT(MultiplyAndStore(), FailsWith("without a wait for its tensor store"));
}

TEST_F(TritonMatmul, AMissingOrShortWaitForCpAsyncIsARace) {
  Plant("cp.async.wait_group 2", "cp.async.wait_group 3");
  EXPECT_THAT(MultiplyHalves("mma_f16", 32), FailsWith("race: load.*a wait for the cp.async"));
  EXPECT_THAT(MultiplyHalves("wgmma_f16", 64), FailsWith("race: wgmma.*a wait for the cp.async"));
}

TEST_F(TritonMatmul, AMissingBarrierAfterTheWaitIsARace) {
  Plant("cp.async.wait_group 2;\nbar.sync 0;", "cp.async.wait_group 2;");
  EXPECT_THAT(MultiplyHalves("mma_f16", 32), FailsWith("race: load"));
  EXPECT_THAT(MultiplyHalves("wgmma_f16", 64), FailsWith("race: wgmma"));
}

TEST_F(TritonMatmul, ACopyIntoAStageThatWgmmaMayStillReadIsARace) {
  Plant("wgmma.wait_group.sync.aligned 1", "wgmma.wait_group.sync.aligned 2");
  EXPECT_THAT(MultiplyHalves("wgmma_f16", 64), FailsWith("race: cp.async.*a wait for the wgmma"));
  EXPECT_THAT(MultiplyMapped("tma_f16_narrow", 16, 16),
              FailsWith("race: tensor copy.*a wait for the wgmma"));
}

TEST_F(TritonMatmul, AccumulatorsNeedTheirWaitAndTheirFence) {
  Plant("wgmma.wait_group.sync.aligned 0;", "");
  EXPECT_THAT(MultiplyMapped("tma_f16_narrow", 16, 16), FailsWith("accumulator is used before"));
  Plant("wgmma.fence.sync.aligned;", "");
  EXPECT_THAT(MultiplyMapped("tma_f16_narrow", 16, 16), FailsWith("no wgmma.fence"));
}

TEST_F(TritonMatmul, OrdinaryStoresNeedAProxyFenceOnEitherSideOfTheBarrier) {
  Plant("fence.proxy.async.shared::cta;", "");
  EXPECT_THAT(Chain("wgmma_chained"), FailsWith("no fence.proxy.async after a write"));
  Plant("fence.proxy.async.shared::cta;\nbar.sync 0;", "bar.sync 0; fence.proxy.async;");
  EXPECT_THAT(Chain("wgmma_chained"), Succeeds());
}

TEST_F(TritonMatmul, AWrongCountOfBytesIsADeadlockOrARace) {
  Plant(", 2560;", ", 2576;");
  EXPECT_THAT(MultiplyMapped("tma_f16_narrow", 16, 16),
              FailsWith("deadlock: warp 0 waits.*phase 0.*lacks 0 arrivals and 16 bytes"));
  Plant(", 2560;", ", 2048;");
  EXPECT_THAT(MultiplyMapped("tma_f16_narrow", 16, 16),
              FailsWith("race: wgmma.*a wait for the tensor copy"));
}

}  // namespace
}  // namespace cinn_like
