// Small real kernels that use each feature of Driver, with no compiler in between. They run on the
// GPU if there is one and in the simulator otherwise; CINN_LIKE_TEST_DEVICE=cuda or sim forces one.
#include <cstdlib>

#include "proto/program.pb.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/executor/executor.h"
#include "runtime/jit/jit.h"
#include "runtime/sim/simulator.h"
#include "tests/runtime/sample_program.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class DriverContract : public ::testing::Test {
 protected:
  void SetUp() override {
    const absl::string_view forced = absl::NullSafeStringView(std::getenv("CINN_LIKE_TEST_DEVICE"));
    absl::StatusOr<std::unique_ptr<GpuDriver>> gpu = absl::UnavailableError("not wanted");
    if (forced != "sim") gpu = OpenCudaDriver();
    ASSERT_TRUE(gpu.ok() || forced != "cuda") << gpu.status();
    driver_ = gpu.ok() ? *std::move(gpu) : std::make_unique<Simulator>(H100());
  }

  // Makes `source` the program's only kernel.
  void Compile(const std::string& source, proto::Program* program) const {
    program->set_target(driver_->card().name());
    program->clear_kernels();
    proto::Kernel* kernel = program->add_kernels();
    kernel->set_name("kernel");
    kernel->set_source("extern \"C\" __global__ void kernel" + source);
    EXPECT_THAT(CompileKernels({}, program), Succeeds());
  }
  KernelHandle Load(const std::string& source) {
    proto::Program program;
    Compile(source, &program);
    return driver_->Load({"kernel", program.kernels(0).ptx(), program.kernels(0).binary()}).value();
  }

  KernelArgument Ints(int count, int value = 0) {
    const std::vector<int> values(count, value);
    const int64_t bytes = count * sizeof(int);
    const DeviceAddress address = driver_->Allocate(bytes).value();
    EXPECT_THAT(driver_->Upload(address, values.data(), bytes), Succeeds());
    return {.bits = address, .extent = bytes, .written = true, .name = "ints"};
  }
  std::vector<int> ValuesOf(const KernelArgument& ints) {
    std::vector<int> values(ints.extent / sizeof(int));
    EXPECT_THAT(driver_->Download(values.data(), ints.bits, ints.extent), Succeeds());
    return values;
  }

  std::unique_ptr<GpuDriver> driver_;
};

TEST_F(DriverContract, ARepeatedChainKeepsItsOrderAndFollowsItsPointers) {
  // Each block reads what another block of the launch before it wrote.
  const KernelHandle kernel = Load(R"((int* to, const int* from, int step) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = from[gridDim.x * blockDim.x - 1 - i] + step;
  })");
  constexpr int kBlocks = 512, kThreads = 128, kCount = kBlocks * kThreads;
  const KernelArgument a = Ints(kCount), b = Ints(kCount);
  std::vector<KernelArgument> inputs, outputs;
  for (int run = 0; run < 5; ++run) {
    inputs.push_back(Ints(kCount, 100 * run));
    outputs.push_back(Ints(kCount));
  }
  for (uint64_t run = 0; run < 5; ++run) {
    const auto add = [&](const KernelArgument& to, const KernelArgument& from) {
      return KernelLaunch{
          .kernel = kernel, .grid = {kBlocks}, .block = {kThreads}, .arguments = {to, from, {run}}};
    };
    ASSERT_THAT(driver_->Launch({add(a, inputs[run]), add(b, a), add(a, b), add(outputs[run], a)}),
                Succeeds());
  }
  for (int run = 0; run < 5; ++run) EXPECT_THAT(ValuesOf(outputs[run]), Each(104 * run));
}

TEST_F(DriverContract, AKernelMayUseAllOfSharedMemory) {
  const KernelHandle kernel = Load(R"((int* out, int count) {
    extern __shared__ int shared[];
    shared[count - 1 - threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = shared[count - 4 + threadIdx.x];
  })");
  const int64_t bytes = driver_->card().shared_bytes_per_block;
  const KernelArgument out = Ints(4), count = {bytes / sizeof(int)};
  ASSERT_THAT(
      driver_->Launch(
          {{.kernel = kernel, .block = {4}, .shared_bytes = bytes, .arguments = {out, count}}}),
      Succeeds());
  EXPECT_THAT(ValuesOf(out), ElementsAre(3, 2, 1, 0));
}

TEST_F(DriverContract, ClustersSurviveReplayWithNewPointers) {
  if (driver_->card().max_cluster == 1) GTEST_SKIP() << "the card has no clusters";
  KernelLaunch launch = {.grid = {8}, .cluster = 4};
  launch.kernel = Load(R"((int* out) {
    int rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    out[blockIdx.x] += rank;
  })");
  for (int run = 0; run < 3; ++run) {
    launch.arguments = {Ints(8)};
    ASSERT_THAT(driver_->Launch({launch, launch}), Succeeds());
    EXPECT_THAT(ValuesOf(launch.arguments[0]), ElementsAre(0, 2, 4, 6, 0, 2, 4, 6));
  }
}

TEST_F(DriverContract, ACooperativeGridMeetsAtABarrierOrIsRefused) {
  const int blocks = driver_->card().sm_count;
  KernelLaunch launch = {.grid = {blocks}, .cooperative = true};
  launch.kernel = Load(R"((int* arrived, int* out) {
    const int everyone = (atomicAdd(arrived, 1) / gridDim.x + 1) * gridDim.x;
    while (atomicAdd(arrived, 0) < everyone) {}
    out[blockIdx.x] = everyone;
  })");
  for (int run = 0; run < 3; ++run) {
    launch.arguments = {Ints(1), Ints(blocks)};
    ASSERT_THAT(driver_->Launch({launch, launch}), Succeeds());
    EXPECT_THAT(ValuesOf(launch.arguments[1]), Each(2 * blocks));
  }
  launch.grid.x = blocks * driver_->card().blocks_per_sm + 1;
  EXPECT_THAT(driver_->Launch({launch}), ::testing::Not(Succeeds()));
}

TEST_F(DriverContract, AProgramRunsReportsAFaultAndIsTimed) {
  Program program = SampleProgram();
  Compile(R"((const float* a, const float* b, float* sum, unsigned* status, unsigned*) {
    if (a[threadIdx.x] < 0) *status = 1;
    sum[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
  })",
          &program.code);
  const auto executor = Executor::Create(program, driver_.get()).value();
  const NamedTensors good = {{"x", Tensor::FromDoubles(kF32, {2}, {1, 2})}};
  EXPECT_THAT(executor->Run({{"x", Tensor::FromDoubles(kF32, {2}, {1, -2})}}),
              FailsWith("a value is negative"));
  EXPECT_THAT(executor->Run(good).value()[0].tensor.ToDoubles(), ElementsAre(3, 6));
  EXPECT_THAT(executor->MedianMicroseconds(good), Succeeds());
  EXPECT_THAT(executor->DownloadOutputs().value()[0].tensor.ToDoubles(), ElementsAre(3, 6));
}

TEST_F(DriverContract, OneProgramServesEverySize) {
  Program program = OpenProgram();
  Compile(R"((const float* a, const float* b, float* sum, unsigned*, unsigned*, long long n) {
    const long long i = n - 1 - (blockIdx.x * blockDim.x + threadIdx.x);
    sum[i] = a[i] + b[i];
  })",
          &program.code);
  const auto executor = Executor::Create(program, driver_.get()).value();
  for (const int n : {8, 0, 1, 1000, 7, 8, 8}) {
    const Tensor x = Tensor::FromDoubles(kF32, {n}, std::vector<double>(n, n));
    EXPECT_EQ(executor->Run({{"x", x}}).value()[0].tensor.ToDoubles(),
              std::vector<double>(n, 3 * n));
  }
}

// On a GPU with cuBLASLt, this holds the library's result to the kernel's.
TEST_F(DriverContract, ALibraryCallAndItsKernelAgree) {
  KernelLaunch launch = {.grid = {8}, .block = {16}};
  launch.kernel =
      Load(R"((const float* a, const float* b, const float* bias, const float* c, float* d) {
    const int row = blockIdx.x, column = threadIdx.x;
    float sum = bias[column] + c[row * 16 + column];
    for (int k = 0; k < 32; ++k) sum += a[row * 32 + k] * b[column * 32 + k];
    d[row * 16 + column] = sum > 0 ? sum : 0;
  })");
  for (const int count : {8 * 32, 16 * 32, 16, 8 * 16, 8 * 16}) {
    std::vector<float> values(count);
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i * i % 7 - 2);
    const KernelArgument& argument = launch.arguments.emplace_back(Ints(count));
    ASSERT_THAT(driver_->Upload(argument.bits, values.data(), argument.extent), Succeeds());
  }
  ASSERT_THAT(driver_->Launch({launch}), Succeeds());
  const std::vector<int> expected = ValuesOf(launch.arguments[4]);
  launch.library = {.m = 8,
                    .n = 16,
                    .k = 32,
                    .a = {0, 0, 32},
                    .b = {1, 0, 32, 0, true},
                    .d = {4, 0, 16},
                    .c = MatrixArgument{3, 0, 16},
                    .bias = MatrixArgument{2},
                    .activation = MatmulCall::kRelu};
  for (int run = 0; run < 4; ++run) {
    if (run != 1) launch.arguments[4] = Ints(8 * 16);
    ASSERT_THAT(driver_->Launch({launch, launch}), Succeeds());
    EXPECT_EQ(ValuesOf(launch.arguments[4]), expected);
  }
}

}  // namespace
}  // namespace cinn_like
