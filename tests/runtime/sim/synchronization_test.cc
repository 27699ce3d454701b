// Blocks that work together: clusters, cooperative grids, and atomics with fences.
#include <algorithm>
#include <numeric>

#include "tests/runtime/sim/rig.h"

namespace cinn_like {
namespace {

using testing::Each;
using testing::ElementsAre;

// Runs the kernels of fixtures/synchronization.cu, which explains each flaw.
class Synchronization : public testing::Test, protected Rig {
 protected:
  Synchronization() : Rig({.host_threads = 3}) {}

  absl::Status Launch(const std::string& name, KernelLaunch launch, int flaw) {
    launch.arguments.push_back(Number(flaw));
    return Rig::Run(Fixture("synchronization_sm90"), name, launch);
  }

  absl::Status InClusters(const std::string& name, int cluster, int flaw) {
    x_ = RandomValues<int32_t>(16 * 64, -1000, 1000);
    out_ = Output<int32_t>(x_.size());
    return Launch(name,
                  {.grid = {16}, .block = {64}, .cluster = cluster, .arguments = {Input(x_), out_}},
                  flaw);
  }

  absl::Status Rotate(int64_t blocks, bool cooperative, int flaw) {
    x_ = RandomValues<int32_t>(blocks * 64, -1000, 1000);
    out_ = Updated(x_);
    return Launch("rotate",
                  {.grid = {blocks},
                   .block = {64},
                   .cooperative = cooperative,
                   .arguments = {out_, Output<int32_t>(x_.size(), "workspace"),
                                 Updated<uint32_t>({0}, "arrivals")}},
                  flaw);
  }

  absl::Status LastBlockSums(int flaw) {
    x_ = RandomValues<int32_t>(500 * 32, -1000, 1000);
    out_ = Output<int32_t>(1);
    return Launch("last_block_sums",
                  {.grid = {500},
                   .block = {32},
                   .arguments = {Input(x_), Output<int32_t>(500, "partials"),
                                 Updated<uint32_t>({0}, "arrivals"), out_}},
                  flaw);
  }

  absl::Status LockedIncrement(int flaw) {
    out_ = Updated<int32_t>({0}, "count");
    return Launch("locked_increment",
                  {.grid = {3}, .block = {40}, .arguments = {Updated<uint32_t>({0}, "lock"), out_}},
                  flaw);
  }

  std::vector<int32_t> x_;
  KernelArgument out_;
};

TEST_F(Synchronization, BlocksOfAClusterReadEachOthersSharedMemory) {
  for (const int cluster : {1, 2, 8}) {
    ASSERT_THAT(InClusters("cluster_sum", cluster, 0), Succeeds());
    const auto sums = Read<int32_t>(out_);
    for (int i = 0; i < sums.size(); ++i) {
      const int rank = i / 64 % cluster;
      int expected = rank;
      for (int other = 0; other < cluster; ++other) expected += x_[(i ^ 63) + (other - rank) * 64];
      ASSERT_EQ(sums[i], expected) << i;
    }
  }
}

TEST_F(Synchronization, AClusterNeedsItsBarrierBeforeAndAfterRemoteAccesses) {
  EXPECT_THAT(InClusters("cluster_sum", 4, 1), FailsWith("(race|undefined).*shared memory"));
  EXPECT_THAT(InClusters("cluster_sum", 4, 2), FailsWith("may not have started"));
  EXPECT_THAT(InClusters("cluster_sum", 4, 3), FailsWith("has exited"));
}

TEST_F(Synchronization, AnMbarrierOrdersAnotherBlocksStoresOnlyAtTheClustersScope) {
  ASSERT_THAT(InClusters("hand_over", 2, 0), Succeeds());
  const auto values = Read<int32_t>(out_);
  for (int i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], x_[i ^ 64]) << i;
  for (const int flaw : {1, 2})
    EXPECT_THAT(InClusters("hand_over", 2, flaw), FailsWith("race: load.*shared memory")) << flaw;
}

TEST_F(Synchronization, AGridBarrierOrdersAWorkspaceThatIsUsedAgain) {
  ASSERT_THAT(Rotate(1056, /*cooperative=*/true, 0), Succeeds());
  std::rotate(x_.begin(), x_.end() - 3 * 65, x_.end());
  EXPECT_EQ(Read<int32_t>(out_), x_);
  EXPECT_EQ(counters().blocks_run, 1056);
}

TEST_F(Synchronization, AGridBarrierNeedsItsFence) {
  EXPECT_THAT(Rotate(8, /*cooperative=*/true, 1), FailsWith("race: load.*'workspace'"));
}

TEST_F(Synchronization, AWorkspaceMayNotBeReadThroughTheReadOnlyCache) {
  EXPECT_THAT(Rotate(8, /*cooperative=*/true, 2), FailsWith("ld.global.nc of data.*'workspace'"));
}

TEST_F(Synchronization, AWorkspaceNeedsABarrierBeforeItIsWrittenAgain) {
  EXPECT_THAT(Rotate(8, /*cooperative=*/true, 3), FailsWith("race: .*'workspace'"));
}

TEST_F(Synchronization, AGridBarrierInAnOrdinaryLaunchIsADeadlock) {
  EXPECT_THAT(Rotate(2, /*cooperative=*/false, 0),
              FailsWith("block 0, thread 0.*deadlock.*only a cooperative launch"));
}

TEST_F(Synchronization, TheLastBlockToArriveSeesAllPartialResults) {
  ASSERT_THAT(LastBlockSums(0), Succeeds());
  EXPECT_THAT(Read<int32_t>(out_), ElementsAre(std::accumulate(x_.begin(), x_.end(), 0)));
}

TEST_F(Synchronization, TheLastBlockNeedsABarrierAndBothFences) {
  for (const int flaw : {1, 2, 3})
    EXPECT_THAT(LastBlockSums(flaw), FailsWith("race: load.*'partials'")) << flaw;
}

TEST_F(Synchronization, ALockOrdersItsHoldersIfItIsReleased) {
  ASSERT_THAT(LockedIncrement(0), Succeeds());
  EXPECT_THAT(Read<int32_t>(out_), ElementsAre(120));
  EXPECT_THAT(LockedIncrement(1), FailsWith("race: .*'count'"));
  EXPECT_THAT(LockedIncrement(2), FailsWith("deadlock"));
}

absl::Status RunInPairs(Rig& rig, absl::string_view body, const KernelArgument& out) {
  return rig.Run(KernelWith(body), "k",
                 {.grid = {4}, .block = {32}, .cluster = 2, .arguments = {out, Number(0)}});
}

TEST(Clusters, RemoteSharedMemoryIsCheckedLikeAnyOther) {
  constexpr absl::string_view kSync = "barrier.cluster.arrive; barrier.cluster.wait;";
  constexpr absl::string_view kWrite = "st.shared.u32 [%slot], %b;";
  constexpr absl::string_view kRead = R"(mov.u32 %r0, %cluster_ctarank; xor.b32 %r0, %r0, 1;
      mapa.shared::cluster.u32 %r1, %slot, %r0; ld.shared::cluster.u32 %r2, [%r1]; st.global.u32 [%mine], %r2;)";
  Rig rig;
  const KernelArgument out = rig.Output<uint32_t>(128);
  const auto run = [&](auto... parts) { return RunInPairs(rig, absl::StrCat(parts...), out); };

  ASSERT_THAT(run(kWrite, kSync, kRead, kSync), Succeeds());
  const auto peers = rig.Read<uint32_t>(out);
  for (uint32_t i = 0; i < 128; ++i) EXPECT_EQ(peers[i], (i / 32) ^ 1);

  EXPECT_THAT(run(kWrite, kRead, kSync), FailsWith("may not have started"));
  EXPECT_THAT(run(kWrite, kSync, kRead), FailsWith("has exited"));
  EXPECT_THAT(run(kWrite, kSync, kRead, "barrier.cluster.arrive;"), FailsWith("has exited"));
  EXPECT_THAT(run(kWrite, kSync, kRead, kWrite, kSync), FailsWith("race"));
  EXPECT_THAT(run(kWrite, "barrier.cluster.arrive.relaxed; barrier.cluster.wait;", kRead, kSync),
              FailsWith("race"));
  EXPECT_THAT(
      run(kSync, "mapa.shared::cluster.u32 %r1, %slot, 2; ld.shared::cluster.u32 %r2, [%r1];"),
      FailsWith("out-of-bounds"));
  EXPECT_THAT(run("barrier.cluster.wait;"), FailsWith("deadlock"));
  EXPECT_THAT(run("barrier.cluster.arrive; barrier.cluster.arrive;"), FailsWith("second arrival"));
}

TEST(CooperativeGrids, ABarrierThatOneBlockSkipsIsADeadlock) {
  const auto run = [](const char* skipper) {
    Rig rig;
    return rig.Run(
        KernelWith(absl::StrCat("setp.eq.u32 %p0, %b, ", skipper, R"(; @%p0 ret;
        atom.acq_rel.gpu.global.add.u32 %r0, [%out], 1;
        spin: ld.acquire.gpu.global.u32 %r0, [%out]; setp.lt.u32 %p0, %r0, 6; @%p0 bra spin;)")),
        "k",
        {.grid = {6}, .cooperative = true, .arguments = {rig.Updated<uint32_t>({0}), Number(0)}});
  };
  EXPECT_THAT(run("4"), FailsWith("deadlock: the thread spins"));
  EXPECT_THAT(run("6"), Succeeds());
}

TEST(Atomics, HappenInTheSameOrderOnAnyNumberOfHostThreads) {
  const auto tickets = [](int host_threads) {
    Rig rig({.host_threads = host_threads});
    const KernelArgument out = rig.Output<uint32_t>(300 * 64);
    EXPECT_THAT(
        rig.Run(KernelWith("atom.global.add.u32 %r0, [%in], 1; st.global.u32 [%mine], %r0;"), "k",
                {.grid = {300}, .block = {64}, .arguments = {out, rig.Updated<uint32_t>({0})}}),
        Succeeds());
    return std::pair(rig.Read<uint32_t>(out), rig.counters());
  };
  EXPECT_EQ(tickets(1), tickets(4));
}

TEST(DependentLaunches, SeeTheWritesOfTheLaunchBefore) {
  Rig rig;
  const std::string ptx = KernelWith(R"(griddepcontrol.wait; ld.global.u32 %r0, [%mine];
      add.u32 %r0, %r0, 1; st.global.u32 [%mine], %r0; griddepcontrol.launch_dependents;)");
  const KernelArgument out = rig.Updated(std::vector<uint32_t>(32));
  const KernelLaunch launch = {.kernel = rig.simulator().Load({"k", ptx}).value(),
                               .block = {32},
                               .arguments = {out, Number(0)}};
  ASSERT_THAT(rig.simulator().Launch({launch, launch}), Succeeds());
  EXPECT_THAT(rig.Read<uint32_t>(out), Each(2));
  EXPECT_EQ(rig.simulator().counters().size(), 2);
}

}  // namespace
}  // namespace cinn_like
