#include <cmath>
#include <numbers>
#include <random>

#include "hlir/tensor.h"
#include "runtime/cuda/blas_api.h"
#include "runtime/executor/workspace_borrower.h"
#include "tests/runtime/cuda/cuda_fixture.h"
#include "tests/runtime/cuda/mock_blas.h"

namespace cinn_like {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

class LibraryCall : public CudaDriver {
 protected:
  static constexpr int kElements = 256;

  int Below(int limit) { return static_cast<int>(random_() % limit); }

  // Gives an argument new memory, which holds small multiples of a half.
  void Refill(int argument) {
    std::vector<double>& values = values_[argument];
    values.resize(kElements);
    for (double& value : values) value = Below(5) / 2.0 - 1;
    const Tensor tensor = Tensor::FromDoubles(call().dtype, {kElements}, values);
    const DeviceAddress address = launch_.arguments[argument].bits =
        driver_->Allocate(tensor.byte_size()).value();
    EXPECT_THAT(driver_->Upload(address, tensor.data(), tensor.byte_size()), Succeeds());
  }

  void Prepare(const MatmulCall& call) {
    launch_ = {.kernel = waiting_, .arguments = std::vector<KernelArgument>(5), .library = call};
    for (int i = 0; i < 5; ++i) Refill(i);
  }
  void PrepareSmall() {
    ASSERT_THAT(Open(), Succeeds());
    Prepare({.m = 2,
             .n = 3,
             .k = 4,
             .a = {0, 0, 4},
             .b = {1, 0, 3},
             .d = {2, 0, 3},
             .bias = MatrixArgument{4}});
  }
  MatmulCall& call() { return launch_.library.value(); }

  static int64_t Index(const MatrixArgument& matrix, int batch, int row, int column) {
    if (matrix.column_major) std::swap(row, column);
    return matrix.offset + batch * matrix.batch_stride + row * matrix.leading + column;
  }

  double Expected(int batch, int row, int column) {
    const auto at = [&](const MatrixArgument& matrix, int i, int j) {
      return values_[matrix.argument][Index(matrix, batch, i, j)];
    };
    double x = (call().c ? at(*call().c, row, column) : 0) +
               (call().bias ? at(*call().bias, 0, column) : 0);
    for (int k = 0; k < call().k; ++k) x += at(call().a, row, k) * at(call().b, k, column);
    if (call().activation == MatmulCall::kRelu) return std::max(x, 0.0);
    if (call().activation == MatmulCall::kNone) return x;
    return x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * x * (1 + 0.044715 * x * x)));
  }

  // What lies between D's elements must be as it was.
  void ExpectProduct() {
    std::vector<double> expected = values_[2];
    for (int batch = 0; batch < call().batch; ++batch) {
      for (int i = 0; i < call().m * call().n; ++i) {
        const int row = i / call().n, column = i % call().n;
        expected[Index(call().d, batch, row, column)] = Expected(batch, row, column);
      }
    }
    Tensor d(call().dtype, {kElements});
    ASSERT_THAT(driver_->Download(d.data(), launch_.arguments[2].bits, d.byte_size()), Succeeds());
    EXPECT_THAT(d.ToDoubles(),
                Pointwise(DoubleNear(1e-6),
                          Tensor::FromDoubles(d.dtype(), {kElements}, expected).ToDoubles()));
  }

  // What runs for the launch.
  std::string Runner() {
    EXPECT_THAT(driver_->Launch({launch_}), Succeeds());
    EXPECT_THAT(driver_->Synchronize(), Succeeds());
    return mock_.launches.back().kernel;
  }

  MockBlas& blas_ = ResetMockBlas();
  std::mt19937 random_{1};
  KernelLaunch launch_;
  std::vector<double> values_[5];
};

TEST_F(LibraryCall, ComputesEveryLayoutTypeAndEpilogue) {
  ASSERT_THAT(Open(), Succeeds());
  for (int trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(trial);
    MatmulCall made = {.dtype = std::array{kF16, kBF16, kF32, kF64}[Below(4)],
                       .m = 1 + Below(5),
                       .n = 1 + Below(5),
                       .k = 1 + Below(5),
                       .batch = 1 + Below(3),
                       .activation = static_cast<MatmulCall::Activation>(Below(3))};
    const auto matrix = [&](int argument, int64_t rows, int64_t columns) {
      MatrixArgument drawn = {
          .argument = argument, .offset = Below(9), .column_major = argument < 2 && Below(2) == 0};
      if (drawn.column_major) std::swap(rows, columns);
      drawn.leading = columns + Below(3);
      drawn.batch_stride = argument != 2 && Below(3) == 0 ? 0 : rows * drawn.leading + Below(4);
      if (rows == 1 && Below(2) == 0) drawn.leading = 0;
      return drawn;
    };
    made.a = matrix(0, made.m, made.k);
    made.b = matrix(1, made.k, made.n);
    made.d = matrix(2, made.m, made.n);
    if (Below(2) == 0) made.c = matrix(3, made.m, made.n);
    if (Below(2) == 0) made.bias = MatrixArgument{4, 8 * Below(3)};
    Prepare(made);
    ASSERT_EQ(Runner(), "cuBLASLt");
    ExpectProduct();
  }
}

TEST_F(LibraryCall, NeverLowersPrecisionUnasked) {
  PrepareSmall();
  for (const auto& [type, tf32, compute] : {std::tuple(kF32, false, cuda::blas::kCompute32),
                                            {kF32, true, cuda::blas::kComputeTf32},
                                            {kF16, true, cuda::blas::kCompute32}}) {
    call().dtype = type;
    call().tf32 = tf32;
    ASSERT_EQ(Runner(), "cuBLASLt");
    EXPECT_EQ(blas_.compute_type, compute);
    EXPECT_EQ(blas_.reduction_schemes, cuda::blas::kReduceInComputeType);
  }
}

TEST_F(LibraryCall, TheKernelStandsInWhereTheLibraryCannot) {
  const std::vector<std::function<void()>> causes = {
      [&] { options_.libraries = false; }, [&] { options_.blas_library = "libabsent.so"; },
      [&] { blas_.starts = false; }, [&] { blas_.has_algorithm = false; }};
  for (const auto& cause : causes) {
    const CudaOptions options = options_;
    cause();
    PrepareSmall();
    EXPECT_EQ(Runner(), "increment");
    EXPECT_FALSE(driver_->UsesLibrary(launch_));
    options_ = options;
    blas_ = {};
  }
  PrepareSmall();
  EXPECT_TRUE(driver_->UsesLibrary(launch_));
  EXPECT_EQ(Runner(), "cuBLASLt");
  launch_.arguments[4].bits += 4;
  EXPECT_EQ(Runner(), "increment");
  launch_.arguments[4].bits -= 4;
  blas_.failure = 13;
  EXPECT_THAT(driver_->Launch({launch_}), FailsWith("cuBLASLt failed with status 13"));
  blas_.failure = cuda::blas::kNotSupported;
  EXPECT_EQ(Runner(), "increment");
}

TEST_F(LibraryCall, AStrictDriverFailsWhereTheLibraryDoes) {
  const CudaOptions options = options_;
  const std::vector<std::function<void()>> causes = {
      [&] { options_.blas_library = "libabsent.so"; }, [&] { blas_.starts = false; },
      [&] { blas_.has_algorithm = false; }, [&] { blas_.failure = cuda::blas::kNotSupported; }};
  for (const auto& cause : causes) {
    options_.strict = true;
    cause();
    PrepareSmall();
    for (int run = 0; run < 2; ++run)
      EXPECT_THAT(driver_->Launch({launch_}), FailsWith("cuBLASLt"));
    options_ = options;
    blas_ = {};
  }
}

TEST_F(LibraryCall, AStrictDriverRunsTheKernelWhereWeChooseIt) {
  options_.strict = true;
  PrepareSmall();
  EXPECT_EQ(Runner(), "cuBLASLt");
  call().a.leading = int64_t{1} << 31;
  EXPECT_EQ(Runner(), "increment");
  PrepareSmall();
  launch_.arguments[4].bits += 4;
  EXPECT_EQ(Runner(), "increment");
  options_.libraries = false;
  PrepareSmall();
  EXPECT_EQ(Runner(), "increment");
}

TEST_F(LibraryCall, JoinsAGraphUntilItsPointersChangeAndThenStaysBetweenTwo) {
  PrepareSmall();
  driver_->OpenLibrary();
  KernelLaunch other = Increment(Cell(), Cell());
  other.kernel = waiting_;
  const KernelLaunch steady = other;
  const auto run = [&] {
    mock_.launches.clear();
    const int allocations = mock_.calls["cuMemAlloc"];
    EXPECT_THAT(driver_->Launch({steady, other, launch_, other, steady}), Succeeds());
    EXPECT_EQ(mock_.calls["cuMemAlloc"], allocations);
    ExpectProduct();
    EXPECT_THAT(Flags(&MockLaunch::dependent), ElementsAre(0, 1, 0, 0, 1));
    return Flags(&MockLaunch::from_graph);
  };
  EXPECT_THAT(run(), ElementsAre(0, 0, 0, 0, 0));
  EXPECT_THAT(run(), ElementsAre(1, 1, 1, 1, 1));
  for (const int argument : {0, 4, 2, 1}) {
    Refill(argument);
    other.arguments[0].bits = Cell();
    EXPECT_THAT(run(), ElementsAre(1, 1, 0, 1, 1));
    EXPECT_EQ(ValueOf(other.arguments[0].bits), 1);
  }
  EXPECT_EQ(mock_.calls["cuGraphInstantiateWithFlags"], 3);
}

TEST_F(LibraryCall, FollowsALentWorkspaceAndAllocatesItsOwnOnlyWithoutOne) {
  PrepareSmall();
  const std::vector launches = {Increment(Cell(), Cell()), launch_};
  auto& borrower = dynamic_cast<WorkspaceBorrower&>(*driver_);
  const int allocations = mock_.calls["cuMemAlloc"];
  EXPECT_EQ(borrower.OpenLibraryWithoutWorkspace(), 32 << 20);
  const MockStream stream;
  for (const DeviceAddress workspace : {256, 256, 512, 768}) {
    ASSERT_THAT(borrower.LaunchWithWorkspace(stream.get(), {}, launches, workspace), Succeeds());
    EXPECT_EQ(blas_.workspace, workspace);
    ExpectProduct();
  }
  stream.Capture([&] {
    EXPECT_THAT(driver_->LaunchOn(stream.get(), {}, launches), FailsWith("run once before it"));
  });
  EXPECT_EQ(mock_.calls["cuMemAlloc"], allocations);
  ASSERT_THAT(driver_->Launch(launches), Succeeds());
  EXPECT_EQ(mock_.calls["cuMemAlloc"], allocations + 1);
  EXPECT_GT(blas_.workspace, 768);
}

TEST_F(LibraryCall, WorksAfterItsWorkspaceCouldNotBeAllocated) {
  PrepareSmall();
  mock_.shortages["cuMemAlloc"] = mock_.calls["cuMemAlloc"] + 1;
  EXPECT_THAT(driver_->Launch({launch_}), FailsWith("allocating cuBLASLt's workspace failed"));
  ASSERT_EQ(Runner(), "cuBLASLt");
  ExpectProduct();
}

TEST_F(LibraryCall, IsTimed) {
  PrepareSmall();
  for (int run = 0; run < 2; ++run) EXPECT_EQ(driver_->Time({launch_, launch_}).value(), 2000);
  EXPECT_EQ(mock_.launches.back().kernel, "cuBLASLt");
}

}  // namespace
}  // namespace cinn_like
