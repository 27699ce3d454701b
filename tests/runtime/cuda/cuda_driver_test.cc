#include "runtime/cuda/cuda_driver.h"

#include <thread>

#include "tests/runtime/cuda/cuda_fixture.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::ElementsAre;

TEST_F(CudaDriver, SaysWhyItCannotOpen) {
  EXPECT_THAT(OpenCudaDriver({.library = "libabsent.so.1"}), FailsWith("no NVIDIA driver"));
  mock_.failures["cuEventCreate"] = CUDA_ERROR_OUT_OF_MEMORY;
  EXPECT_THAT(Open(), FailsWith("creating an event failed"));
  SetArch(7, 0);
  EXPECT_THAT(Open(), FailsWith("Mock GPU (sm_70) is too old"));
  options_.device = 1;
  EXPECT_THAT(Open(), FailsWith("there is no GPU 1"));
  mock_.devices = 0;
  EXPECT_EQ(Open(), absl::UnavailableError("no NVIDIA GPU is visible"));
  mock_.missing_symbol = "cuLaunchKernelEx";
  EXPECT_THAT(Open(), FailsWith("the NVIDIA driver lacks cuLaunchKernelEx"));
  mock_.driver_version = 11080;
  EXPECT_THAT(Open(), FailsWith("it supports CUDA 11.8, and CUDA 12.3 or later is needed"));
}

TEST_F(CudaDriver, TheTargetIsTheNearestKnownOneCorrectedByTheCard) {
  SetArch(10, 3);
  mock_.attributes[CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 2'619'000;
  mock_.attributes[CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120;
  ASSERT_THAT(Open(), Succeeds());
  EXPECT_EQ(driver_->name(), "Mock GPU");
  EXPECT_EQ(driver_->card().name(), "sm_103");
  EXPECT_EQ(driver_->card().sm_count, 114);
  EXPECT_NEAR(driver_->card().dram_bandwidth, 0.9 * 3.35e6, 1e4);
  EXPECT_EQ(driver_->card().l2_bytes, NearestGpu(100)->l2_bytes);
}

TEST_F(CudaDriver, WorksFromAnyThreadAndLeavesNoContextCurrent) {
  ASSERT_THAT(Open(), Succeeds());
  std::jthread([&] {
    const MappedWord word = driver_->AllocateMappedWord().value();
    EXPECT_EQ(*word.host, 0);
    EXPECT_THAT(driver_->Launch({Increment(word.device, Cell(41))}), Succeeds());
    EXPECT_THAT(driver_->Synchronize(), Succeeds());
    EXPECT_EQ(*word.host, 42);
    driver_->Free(word.device);
    EXPECT_EQ(MockContextDepth(), 0);
  }).join();
  EXPECT_EQ(mock_.calls["cuMemFreeHost"], 1);
}

TEST_F(CudaDriver, SeveralComeRunAndGoOnSeveralThreads) {
  std::vector<std::jthread> users(4);
  for (std::jthread& user : users) {
    user = std::jthread([&] {
      const std::unique_ptr<GpuDriver> driver = OpenCudaDriver(options_).value();
      const MappedWord word = driver->AllocateMappedWord().value();
      const KernelLaunch launch = {.kernel = driver->Load({"increment", "", "\177ELF"}).value(),
                                   .arguments = {{word.device}, {word.device}}};
      for (int run = 0; run < 20; ++run) ASSERT_THAT(driver->Launch({launch, launch}), Succeeds());
      ASSERT_THAT(driver->Synchronize(), Succeeds());
      EXPECT_EQ(*word.host, 40);
    });
  }
}

TEST_F(CudaDriver, FreeWaitsForTheLaunchesThatUseTheMemory) {
  ASSERT_THAT(Open(), Succeeds());
  const DeviceAddress from = Cell(1), to = Cell();
  ASSERT_THAT(driver_->Launch({Increment(to, from)}), Succeeds());
  driver_->Free(from);
  EXPECT_EQ(ValueOf(to), 2);
}

TEST_F(CudaDriver, FailuresNameWhatWasBeingDone) {
  ASSERT_THAT(Open(), Succeeds());
  EXPECT_THAT(driver_->Load({"increment", "", ""}), FailsWith("no machine code"));
  EXPECT_THAT(driver_->Load({"other", "", "\177ELF"}), FailsWith("finding its entry point"));
  EXPECT_THAT(Try({.kernel = 7}), FailsWith("no kernel has the handle 7"));
  EXPECT_THAT(Try({.grid = {.x = (1LL << 32) + 1}}), FailsWith("kernel 'increment': a size"));

  mock_.failures["cuMemAlloc"] = CUDA_ERROR_OUT_OF_MEMORY;
  EXPECT_EQ(driver_->Allocate(64).status(),
            absl::ResourceExhaustedError(
                "taking 64 bytes of GPU memory failed: mock error (CUDA_ERROR_OUT_OF_MEMORY)"));
  ASSERT_THAT(driver_->Launch({Increment(0, 0)}), Succeeds());
  EXPECT_THAT(driver_->Synchronize(), FailsWith("(700); this process can no longer use CUDA"));
}

TEST_F(CudaDriver, SaysWhichFailuresEndCudaForTheProcess) {
  ASSERT_THAT(Open(), Succeeds());
  for (const CUresult code : {CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_ECC_UNCORRECTABLE,
                              CUDA_ERROR_ASSERT, CUDA_ERROR_HARDWARE_STACK_ERROR}) {
    mock_.failures["cuStreamSynchronize"] = code;
    EXPECT_THAT(driver_->Synchronize(), FailsWith("can no longer use CUDA")) << code;
  }
  mock_.failures["cuStreamSynchronize"] = CUDA_ERROR_INVALID_VALUE;
  EXPECT_THAT(driver_->Synchronize(), ::testing::Not(FailsWith("can no longer use CUDA")));
}

TEST_F(CudaDriver, ItsWholeLifeLeavesSomeoneElsesCaptureAlone) {
  MockStream().Capture([&] {
    ASSERT_THAT(Open(), Succeeds());
    const DeviceAddress cell = Cell();
    for (int run = 0; run < 3; ++run)
      ASSERT_THAT(driver_->Launch(std::vector(2, Increment(cell, cell))), Succeeds());
    EXPECT_EQ(ValueOf(cell), 6);
    driver_.reset();
  });
  EXPECT_EQ(mock_.spoiled_captures, 0);
}

TEST_F(CudaDriver, PassesSizesOnAndOptsInToSharedMemoryAndLargeClusters) {
  ASSERT_THAT(Open(), Succeeds());
  const KernelLaunch large = {
      .grid = {32, 2, 3}, .block = {4, 5, 6}, .shared_bytes = 200'000, .cluster = 16};
  ASSERT_THAT(Try(large), Succeeds());
  EXPECT_THAT(mock_.launches[0].grid_and_block, ElementsAre(32, 2, 3, 4, 5, 6));
  EXPECT_EQ(mock_.launches[0].shared_bytes, 200'000);
  EXPECT_EQ(mock_.launches[0].cluster, 16);
  ASSERT_THAT(Try({.shared_bytes = 100}), Succeeds());
  EXPECT_THAT(Try(large), Succeeds());
  EXPECT_THAT(Try({.shared_bytes = 300'000}), FailsWith("needs 300000 bytes of shared memory"));
}

TEST_F(CudaDriver, ACooperativeGridMustBeResident) {
  ASSERT_THAT(Open(), Succeeds());
  EXPECT_THAT(Try({.grid = {228}, .shared_bytes = 100'000, .cooperative = true}), Succeeds());
  EXPECT_THAT(Try({.grid = {229}, .cooperative = true}),
              FailsWith("needs 229 blocks resident at once, and the card holds 228"));
  EXPECT_THAT(Try({.grid = {64}, .cluster = 8, .cooperative = true}), FailsWith("card holds 56"));
  EXPECT_THAT(Flags(&MockLaunch::cooperative), ElementsAre(true));
}

TEST_F(CudaDriver, RefusesClustersOnACardWithoutThem) {
  mock_.attributes[CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH] = 0;
  ASSERT_THAT(Open(), Succeeds());
  EXPECT_THAT(Try({.grid = {2}, .cluster = 2}), FailsWith("the card has no clusters"));
}

TEST_F(CudaDriver, ARepeatedSequenceReplaysAsAGraphThatFollowsItsPointers) {
  ASSERT_THAT(Open(), Succeeds());
  const DeviceAddress in = Cell(10), middle = Cell();
  const std::vector outs = {Cell(), Cell(), Cell(), Cell()};
  for (const DeviceAddress out : outs) {
    ASSERT_THAT(driver_->Launch({Increment(middle, in), Increment(out, middle)}), Succeeds());
  }
  for (const DeviceAddress out : outs) EXPECT_EQ(ValueOf(out), 12);
  EXPECT_THAT(Flags(&MockLaunch::from_graph), ElementsAre(0, 0, 1, 1, 1, 1, 1, 1));
  EXPECT_EQ(mock_.calls["cuGraphInstantiateWithFlags"], 1);
  EXPECT_EQ(mock_.calls["cuGraphExecKernelNodeSetParams"], 2);
}

TEST_F(CudaDriver, ASequenceWhosePointersMostlyChangeWaitsForThemToSettle) {
  ASSERT_THAT(Open(), Succeeds());
  const std::vector cells = {Cell(), Cell()};
  std::vector<bool> replayed;
  for (const int cell : {0, 1, 0, 1, 1, 1, 0, 0, 0}) {
    ASSERT_THAT(driver_->Launch(std::vector(6, Increment(cells[cell], cells[cell]))), Succeeds());
    replayed.push_back(Flags(&MockLaunch::from_graph).back());
  }
  EXPECT_THAT(replayed, ElementsAre(0, 0, 0, 0, 1, 1, 0, 0, 1));
  EXPECT_EQ(ValueOf(cells[0]), 5 * 6);
  EXPECT_EQ(mock_.calls["cuGraphExecKernelNodeSetParams"], 0);
}

TEST_F(CudaDriver, EachShapeHasItsOwnGraphAndOnlySomeAreKept) {
  ASSERT_THAT(Open(), Succeeds());
  const DeviceAddress cell = Cell();
  std::vector launches(2, Increment(cell, cell));
  for (int blocks = 1; blocks <= 100; ++blocks) {
    launches[1].grid.x = blocks;
    for (int run = 0; run < 2; ++run) ASSERT_THAT(driver_->Launch(launches), Succeeds());
    ASSERT_EQ(ValueOf(cell), 4 * blocks);
    ASSERT_EQ(mock_.launches.back().grid_and_block[0], blocks);
  }
  EXPECT_LT(mock_.live_objects, 50);
}

TEST_F(CudaDriver, GoesOnWithoutAGraphThatCannotBeMadeOrUpdated) {
  for (const char* function : {"cuStreamGetCaptureInfo", "cuGraphInstantiateWithFlags",
                               "cuGraphExecKernelNodeSetParams"}) {
    ASSERT_THAT(Open(), Succeeds());
    mock_.failures = {{function, CUDA_ERROR_NOT_SUPPORTED}};
    for (int run = 0; run < 4; ++run) {
      const DeviceAddress cell = Cell();
      ASSERT_THAT(driver_->Launch({Increment(cell, cell), Increment(cell, cell)}), Succeeds());
      EXPECT_EQ(ValueOf(cell), 2) << function;
    }
  }
}

TEST_F(CudaDriver, AStrictOneFailsWithoutItsGraph) {
  const ScratchVariable strict("CINN_LIKE_CUDA_STRICT", "1");
  options_.strict = CudaOptions::FromEnvironment().strict;
  for (const char* function : {"cuStreamGetCaptureInfo", "cuGraphInstantiateWithFlags",
                               "cuGraphExecKernelNodeSetParams"}) {
    ASSERT_THAT(Open(), Succeeds());
    mock_.failures = {{function, CUDA_ERROR_NOT_SUPPORTED}};
    const auto run = [&] {
      const DeviceAddress cell = Cell();
      return driver_->Launch({Increment(cell, cell), Increment(cell, cell)});
    };
    ASSERT_THAT(run(), Succeeds());
    run().IgnoreError();
    EXPECT_THAT(run(), FailsWith("making a CUDA graph")) << function;
  }
}

TEST_F(CudaDriver, OnlyNeighboursThatWaitAndAreNotCooperativeOverlap) {
  ASSERT_THAT(Open(), Succeeds());
  std::vector launches(8, Increment(Cell(), Cell()));
  for (const int i : {0, 1, 3, 4, 5, 6, 7}) launches[i].kernel = waiting_;
  launches[5].cooperative = true;
  for (const char* way : {"directly", "as a graph"}) {
    mock_.launches.clear();
    ASSERT_THAT(driver_->Launch(launches), Succeeds());
    EXPECT_THAT(Flags(&MockLaunch::dependent), ElementsAre(0, 1, 0, 0, 1, 0, 0, 1)) << way;
  }
}

TEST_F(CudaDriver, TheEnvironmentTurnsGraphsAndOverlapOff) {
  const ScratchVariable graphs("CINN_LIKE_CUDA_GRAPHS", "0");
  const ScratchVariable overlap("CINN_LIKE_CUDA_DEPENDENT_LAUNCH", "0");
  const std::string library = std::exchange(options_, CudaOptions::FromEnvironment()).library;
  options_.library = library;
  ASSERT_THAT(Open(), Succeeds());
  std::vector launches(2, Increment(Cell(), Cell()));
  launches[0].kernel = launches[1].kernel = waiting_;
  for (int run = 0; run < 2; ++run) ASSERT_THAT(driver_->Launch(launches), Succeeds());
  EXPECT_THAT(Flags(&MockLaunch::from_graph), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(Flags(&MockLaunch::dependent), ElementsAre(0, 0, 0, 0));
}

TEST_F(CudaDriver, ATensorMapIsEncodedAgainWhenItsPointerOrItsSizesChange) {
  mock_.kernels["increment"].body = [](const std::vector<uint64_t>&) { return CUDA_SUCCESS; };
  ASSERT_THAT(Open(), Succeeds());
  KernelLaunch launch = Increment(7, 4096);
  TensorMap& map =
      launch.arguments[1].tensor_map.emplace(TensorMap{32, 2, {100, 9}, {208}, {64, 8}, 128});
  const auto run = [&] {
    EXPECT_THAT(driver_->Launch({launch, launch}), Succeeds());
    EXPECT_THAT(driver_->Synchronize(), Succeeds());
    EXPECT_EQ(mock_.launches.back().arguments[0], 7);
    return mock_.maps.at(mock_.launches.back().arguments[1] - 1);
  };
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(run(), ::testing::FieldsAre(CU_TENSOR_MAP_DATA_TYPE_UINT16, 4096 + 32,
                                            ElementsAre(100, 9), ElementsAre(208),
                                            ElementsAre(64, 8), CU_TENSOR_MAP_SWIZZLE_128B));
  }
  EXPECT_EQ(mock_.maps.size(), 2);
  launch.arguments[1].bits = 8192;
  EXPECT_EQ(run().address, 8192 + 32);
  map.extents[1] = 10;
  EXPECT_THAT(run().extents, ElementsAre(100, 10));
  EXPECT_TRUE(mock_.launches.back().from_graph);

  map.stride_bytes[0] = 200;
  for (int i = 0; i < 2; ++i)
    EXPECT_THAT(driver_->Launch({launch, launch}), FailsWith("encoding a tensor map failed"));
  map.extents[1] = 0;
  EXPECT_THAT(driver_->Launch({launch, launch}), Succeeds());
}

TEST_F(CudaDriver, TimeCoversTheGivenLaunchesAlone) {
  ASSERT_THAT(Open(), Succeeds());
  const KernelLaunch launch = Increment(Cell(), Cell());
  ASSERT_THAT(driver_->Launch({launch}), Succeeds());
  for (int run = 0; run < 2; ++run) EXPECT_EQ(driver_->Time({launch, launch}).value(), 2000);
}

}  // namespace
}  // namespace cinn_like
