// The executor over the CUDA driver, on its caller's streams and memory.
#include <atomic>
#include <cstdlib>
#include <new>

#include "runtime/executor/executor.h"
#include "tests/runtime/cuda/cuda_fixture.h"
#include "tests/runtime/sample_program.h"

namespace {
std::atomic<int64_t> host_allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++host_allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace cinn_like {
namespace {

class CallersStreams : public CudaDriver {
 protected:
  void SetUp() override {
    // OpenProgram's kernel. It leaves n in its counter, and cannot start on that of another n.
    mock_.kernels["add"] = {
        6, [](const std::vector<uint64_t>& arguments) {
          const auto floats = [&](int i) { return reinterpret_cast<float*>(arguments[i]); };
          const uint32_t counter =
              std::exchange(*reinterpret_cast<uint32_t*>(arguments[4]), arguments[5]);
          if (counter != 0 && counter != arguments[5]) return CUDA_ERROR_LAUNCH_FAILED;
          for (uint64_t i = 0; i < arguments[5]; ++i) floats(2)[i] = floats(0)[i] + floats(1)[i];
          return CUDA_SUCCESS;
        }};
    ASSERT_THAT(Open(), Succeeds());
    executor_ = Executor::Create(OpenProgram(), driver_.get()).value();
    rows_[0][0] = 1;
  }
  ~CallersStreams() override {
    executor_.reset();
    driver_.reset();
  }

  // Row `from + 1` becomes three times row `from`.
  absl::Status Triple(int from, int64_t n, const MockStream& stream, bool to_host = false) {
    return executor_->RunOn({{kF32, {&n, 1}, rows_[from]}},
                            {{kF32, {&n, 1}, rows_[from + 1], to_host}}, stream.get());
  }

  MockStream first_, second_;
  std::unique_ptr<Executor> executor_;
  alignas(16) float rows_[8][400] = {};
};

TEST_F(CallersStreams, RunsAreQueuedThereAndTakeTurns) {
  for (int i = 0; i < 5; ++i)
    ASSERT_THAT(Triple(i, i < 3 ? 8 : 5, i % 2 == 0 ? first_ : second_), Succeeds());
  EXPECT_TRUE(mock_.launches.empty());
  ASSERT_EQ(first_.Synchronize(), CUDA_SUCCESS);
  EXPECT_EQ(rows_[5][0], 243);
  ASSERT_THAT(Triple(5, 8, second_), Succeeds());
  ASSERT_THAT(executor_->Wait(), Succeeds());
  EXPECT_EQ(rows_[6][0], 729);
}

TEST_F(CallersStreams, AnOutputOnTheHostIsCompleteOnReturn) {
  ASSERT_THAT(Triple(0, 8, first_), Succeeds());
  ASSERT_THAT(Triple(1, 400, second_, /*to_host=*/true), Succeeds());
  EXPECT_EQ(rows_[2][0], 9);
}

TEST_F(CallersStreams, ACapturedRunOutlivesRunsAtOtherSizes) {
  first_.Capture(
      [&] { EXPECT_THAT(Triple(0, 8, first_), FailsWith("run once with them before")); });
  for (int i = 0; i < 2; ++i) ASSERT_THAT(Triple(0, 8, first_), Succeeds());
  first_.Capture([&] {
    EXPECT_THAT(Triple(0, 8, first_, /*to_host=*/true), FailsWith("cannot be captured"));
  });
  const auto replay = first_.Capture([&] { EXPECT_THAT(Triple(1, 8, first_), Succeeds()); });
  for (int i = 1; i < 3; ++i) {
    rows_[0][0] = i;
    ASSERT_THAT(Triple(0, 400, first_), Succeeds());
    ASSERT_EQ(replay(), CUDA_SUCCESS);
    EXPECT_EQ(rows_[2][0], 9 * i);
  }
  EXPECT_EQ(mock_.calls["cuMemFree"], 0);
}

TEST_F(CallersStreams, RunsOnTheCallersWorkspacesTakeNoMemoryAndMayBeCaptured) {
  std::vector<std::vector<char>> workspaces;
  const auto triple = [&](int from, int64_t n) {
    const TensorView x = {kF32, {&n, 1}, rows_[from]}, y = {kF32, {&n, 1}, rows_[from + 1]};
    std::vector<char>& memory = workspaces.emplace_back(executor_->WorkspaceBytesFor({x}).value());
    EXPECT_THAT(
        executor_->RunOn({x}, {y}, first_.get(), Workspace{memory.data(), std::ssize(memory)}),
        Succeeds());
  };
  triple(0, 8);
  const int allocations = mock_.calls["cuMemAlloc"];
  for (int from = 1; from < 4; ++from) triple(from, 8);
  const auto replay = first_.Capture([&] { triple(5, 400); });
  triple(4, 12);
  ASSERT_EQ(replay(), CUDA_SUCCESS);
  EXPECT_EQ(rows_[6][0], 729);
  EXPECT_EQ(mock_.calls["cuMemAlloc"], allocations);
}

TEST_F(CallersStreams, WhicheverCallRunsOutOfMemoryTheNextTryIsRight) {
  mock_.attributes[CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 256;
  // A step that fails for want of memory must work when it is repeated.
  const auto retry = [](const std::function<absl::Status()>& step) {
    const absl::Status first = step();
    ASSERT_THAT(absl::IsResourceExhausted(first) ? step() : first, Succeeds());
  };
  const auto whole_life = [&] {
    executor_.reset();
    retry([&] { return Open(); });
    retry([&]() -> absl::Status {
      ASSIGN_OR_RETURN(executor_, Executor::Create(OpenProgram(), driver_.get()));
      return absl::OkStatus();
    });
    for (const int n : {8, 8, 8, 40, 400, 400}) {
      rows_[0][n - 1] = rows_[1][n - 1] = rows_[2][n - 1] = n;
      retry([&] { return Triple(0, n, first_); });
      retry([&] { return Triple(1, n, second_, /*to_host=*/true); });
      EXPECT_EQ(rows_[2][n - 1], 9 * n);
    }
    const Tensor x = Tensor::FromDoubles(kF32, {8}, std::vector<double>(8, 1));
    retry([&] { return executor_->MedianMicroseconds({{"x", x}}, {0, 1}).status(); });
    EXPECT_THAT(executor_->DownloadOutputs().value()[0].tensor.ToDoubles(), ::testing::Each(3));
  };
  for (const char* name :
       {"cuDevicePrimaryCtxRetain", "cuStreamCreate", "cuEventCreate", "cuModuleLoadData",
        "cuModuleGetFunction", "cuMemAlloc", "cuMemHostAlloc", "cuMemHostGetDevicePointer",
        "cuLaunchKernelEx", "cuGraphInstantiateWithFlags", "cuGraphLaunch"}) {
    for (int nth = 1; nth == 1 || mock_.calls[name] >= nth; ++nth) {
      SCOPED_TRACE(absl::StrCat("call ", nth, " of ", name));
      mock_.calls.clear();
      mock_.shortages = {{name, nth}};
      whole_life();
    }
    EXPECT_GT(mock_.calls[name], 0) << name;
  }
}

TEST_F(CallersStreams, ASteadyRunAllocatesNothingEvenWithNewPointers) {
  for (int i = 0; i < 3; ++i) ASSERT_THAT(Triple(i, 8, first_), Succeeds());
  // The mock would allocate to queue these, so now they only succeed.
  for (const char* name :
       {"cuStreamWaitEvent", "cuGraphExecKernelNodeSetParams", "cuGraphLaunch", "cuEventRecord"}) {
    mock_.failures[name] = CUDA_SUCCESS;
  }
  const int64_t before = host_allocations;
  const absl::Status status = Triple(3, 8, first_);
  EXPECT_EQ(host_allocations - before, 0);
  EXPECT_THAT(status, Succeeds());
  EXPECT_EQ(mock_.calls["cuGraphLaunch"], 3);
}

}  // namespace
}  // namespace cinn_like
