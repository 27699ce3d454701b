// The simulator as a driver: memory, launch limits, counters and sampling.
#include "tests/runtime/sim/rig.h"

namespace cinn_like {
namespace {

using testing::ElementsAre;

TEST(Memory, DownloadingAByteThatWasNeverWrittenIsAnError) {
  Simulator simulator(H100());
  const DeviceAddress address = simulator.Allocate(200).value();
  EXPECT_EQ(address % 256, 0);
  std::vector<uint8_t> bytes(200, 7);
  ASSERT_THAT(simulator.Upload(address + 3, bytes.data(), 150), Succeeds());
  EXPECT_THAT(simulator.Download(bytes.data(), address + 3, 150), Succeeds());
  EXPECT_THAT(simulator.Download(bytes.data(), address + 3, 151), FailsWith("byte 150.*undefined"));
  EXPECT_THAT(simulator.DefinedBytes(address + 1, 4).value(),
              ElementsAre(false, false, true, true));
}

TEST(Memory, CopiesAndArgumentsLieWithinALiveAllocation) {
  Rig rig;
  Simulator& simulator = rig.simulator();
  const KernelArgument out = rig.Output<uint32_t>(1);
  const uint64_t value = 1;
  EXPECT_THAT(simulator.Upload(out.bits, &value, 5), FailsWith("not within an allocation"));
  simulator.Free(out.bits);
  EXPECT_THAT(rig.Run(KernelWith(""), "k", {.arguments = {out, Number(0)}}),
              FailsWith("argument 'out'.*not within an allocation"));
  EXPECT_FALSE(simulator.Allocate(0).ok());
  EXPECT_FALSE(simulator.Allocate(int64_t{1} << 60).ok());
}

TEST(Memory, AnyNumberOfThreadsMaySetAMappedWord) {
  Rig rig;
  const MappedWord word = rig.simulator().AllocateMappedWord().value();
  EXPECT_EQ(*word.host, 0);
  ASSERT_THAT(
      rig.Run(
          KernelWith("st.global.u32 [%out], 9;"), "k",
          {.grid = {4}, .block = {64}, .arguments = {{word.device, 4, true, "flag"}, Number(0)}}),
      Succeeds());
  EXPECT_EQ(*word.host, 9);
}

TEST(Launch, ThreadsKnowTheirPlaceInThreeDimensions) {
  Rig rig;
  const KernelArgument out = rig.Output<uint32_t>(1);
  const std::string ptx =
      KernelWith(R"(mov.u32 %r0, %tid.y; mov.u32 %r1, %tid.z; mov.u32 %r2, %ctaid.y;
      mad.lo.u32 %r0, %r0, 10, %t; mad.lo.u32 %r0, %r1, 100, %r0; mad.lo.u32 %r0, %r2, 1000, %r0;
      setp.eq.u32 %p0, %r0, 2314; @%p0 trap;)");
  EXPECT_THAT(
      rig.Run(ptx, "k", {.grid = {1, 3}, .block = {5, 3, 4}, .arguments = {out, Number(0)}}),
      FailsWith(R"(block \(0, 2, 0\), thread \(4, 1, 3\))"));
}

absl::Status TryLaunch(KernelLaunch launch, absl::string_view directives = "",
                       const Gpu& target = H100()) {
  launch.arguments.resize(2);
  return Rig({.sample_blocks = 2}, target).Run(KernelWith("", directives), "k", launch);
}

TEST(Limits, BlocksAndGrids) {
  EXPECT_THAT(TryLaunch({.grid = {(1LL << 31) - 1}, .block = {1024}}), Succeeds());
  EXPECT_THAT(TryLaunch({.grid = {1LL << 31}}), FailsWith("grid.*too large"));
  EXPECT_THAT(TryLaunch({.grid = {1, 65536}}), FailsWith("grid.*too large"));
  EXPECT_THAT(TryLaunch({.grid = {0}}), FailsWith("grid.*empty"));
  EXPECT_THAT(TryLaunch({.block = {33, 32}}), FailsWith("block.*too large"));
  EXPECT_THAT(TryLaunch({.block = {64}}, ".maxntid 64, 1, 1"), Succeeds());
  EXPECT_THAT(TryLaunch({.block = {65}}, ".maxntid 64, 1, 1"), FailsWith("maxntid"));
  EXPECT_THAT(TryLaunch({.block = {64}}, ".reqntid 64"), Succeeds());
  EXPECT_THAT(TryLaunch({.block = {32}}, ".reqntid 64"), FailsWith("reqntid"));
}

TEST(Limits, StaticAndDynamicSharedMemoryCountTogether) {
  EXPECT_THAT(TryLaunch({.shared_bytes = 223 * 1024}), Succeeds());
  EXPECT_THAT(TryLaunch({.shared_bytes = 223 * 1024 + 1}), FailsWith("shared memory exceed"));
  EXPECT_THAT(Rig().RunBody(".shared .b8 more[45057]; mov.u32 %r0, more;"),
              FailsWith("static shared memory"));
}

TEST(Limits, Clusters) {
  EXPECT_THAT(TryLaunch({.grid = {16}, .cluster = 8}), Succeeds());
  EXPECT_THAT(TryLaunch({.grid = {16}, .cluster = 16}), FailsWith("limit of 8"));
  EXPECT_THAT(TryLaunch({.grid = {9}, .cluster = 2}), FailsWith("do not divide"));
  EXPECT_THAT(TryLaunch({.grid = {2}, .cluster = 2}, "", NearestGpu(80).value()),
              FailsWith("limit of 1"));
  EXPECT_THAT(TryLaunch({.grid = {4}, .cluster = 2}, ".reqnctapercluster 4, 1, 1"),
              FailsWith("reqnctapercluster"));
}

TEST(Limits, ACooperativeGridMustBeResident) {
  EXPECT_THAT(TryLaunch({.grid = {264}, .block = {1024}, .cooperative = true}), Succeeds());
  EXPECT_THAT(TryLaunch({.grid = {265}, .block = {1024}, .cooperative = true}),
              FailsWith("264 that can be resident"));
  EXPECT_THAT(TryLaunch({.grid = {133}, .shared_bytes = 120000, .cooperative = true}),
              FailsWith("132 that can be resident"));
}

TEST(Limits, RegistersCountWhenTheCubinGivesThem) {
  Simulator simulator(H100());
  const KernelHandle kernel =
      simulator.Load({"k", KernelWith(""), Fixture("many_registers", "cubin")}).value();
  const auto run = [&](int64_t blocks) {
    return simulator.Launch({{.kernel = kernel,
                              .grid = {blocks},
                              .block = {1024},
                              .cooperative = true,
                              .arguments = {Number(0), Number(0)}}});
  };
  EXPECT_THAT(run(132), Succeeds());
  EXPECT_THAT(run(133), FailsWith("132 that can be resident"));
}

TEST(Limits, Parameters) {
  const auto run = [](int parameters, int arguments) {
    std::string ptx = ".version 9.0\n.target sm_80\n.entry k(.param .u64 p";
    for (int i = 1; i < parameters; ++i) absl::StrAppend(&ptx, ", .param .u64 p", i);
    return Rig().Run(ptx + ") { ret; }", "k",
                     {.arguments = std::vector<KernelArgument>(arguments)});
  };
  EXPECT_THAT(run(512, 512), Succeeds());
  EXPECT_THAT(run(513, 513), FailsWith("4104 bytes of parameters"));
  EXPECT_THAT(run(3, 2), FailsWith("2 arguments were given for 3"));
}

TEST(Limits, PtxForANewerCardOrAnotherKernelDoesNotLoad) {
  EXPECT_THAT(Rig().Run(Fixture("libdevice_sm120"), "in_float", {}),
              FailsWith("sm_120 cannot run on sm_90"));
  EXPECT_THAT(Rig().Run(KernelWith(""), "other", {}), FailsWith("'other'.*no such entry"));
}

TEST(Counters, VectorAccessesUseWholeSectors) {
  Rig rig;
  const auto x = RandomValues<float>(6 * 512, -4, 4);
  const KernelArgument y = rig.Output<float>(x.size(), "y");
  ASSERT_THAT(rig.Run(Fixture("fused_sm90"), "softmax",
                      {.grid = {6}, .block = {128}, .arguments = {rig.Input(x, "x"), y}}),
              Succeeds());
  const int64_t bytes = y.extent;
  EXPECT_THAT(rig.counters().buffers,
              ElementsAre(BufferTraffic{"x", bytes, bytes, bytes, bytes, bytes / 32, bytes},
                          BufferTraffic{"y", bytes, bytes, bytes, bytes, bytes / 32, bytes}));
  EXPECT_EQ(rig.counters().blocks_run, 6);
  EXPECT_EQ(rig.counters().bank_conflicts, 0);
}

TEST(Counters, StridesAndBroadcastsWasteSectors) {
  Rig rig;
  ASSERT_THAT(
      rig.RunBody("sub.u32 %r0, 31, %t; mad.wide.u32 %d0, %r0, 64, %in; ld.global.u32 %r0, [%d0];",
                  32, 2),
      Succeeds());
  EXPECT_EQ(rig.counters().buffers[1], (BufferTraffic{"in", 4096, 128, 256, 0, 64, 256}));
  ASSERT_THAT(rig.RunBody("ld.global.u16 %h0, [%in+6];", 64), Succeeds());
  EXPECT_EQ(rig.counters().buffers[1], (BufferTraffic{"in", 4096, 2, 128, 0, 2, 4}));
}

TEST(Counters, PaddingRemovesTheBankConflictsOfATranspose) {
  const auto conflicts = [](int64_t pitch) {
    Rig rig;
    EXPECT_THAT(rig.Run(Fixture("fused_sm90"), "transpose",
                        {.block = {128},
                         .shared_bytes = 32 * pitch * 4,
                         .arguments = {rig.Input(std::vector<float>(1024)), rig.Output<float>(1024),
                                       Number(pitch)}}),
                Succeeds());
    return rig.counters().bank_conflicts;
  };
  EXPECT_EQ(conflicts(32), 32 * 31);
  EXPECT_EQ(conflicts(34), 32);
  EXPECT_EQ(conflicts(33), 0);
}

TEST(Counters, WideSharedAccessesConflictWithinAQuarterWarp) {
  for (const auto& [stride, expected] : {std::pair(0, 0), {16, 0}, {32, 4}, {48, 0}, {128, 28}}) {
    Rig rig;
    ASSERT_THAT(rig.RunBody(absl::StrCat("mul.lo.u32 %r0, %t, ", stride,
                                         "; ld.shared.v2.u64 {%d0, %d1}, [%r0];")),
                Succeeds());
    EXPECT_EQ(rig.counters().bank_conflicts, expected) << stride;
  }
}

TEST(Counters, InstructionsAreCountedForTheThreadsThatReachThem) {
  Rig rig;
  ASSERT_THAT(rig.RunBody("", 40), Succeeds());
  const int64_t empty = rig.counters().thread_instructions;
  EXPECT_EQ(empty, 40 * 10);
  ASSERT_THAT(
      rig.RunBody("setp.ge.u32 %p0, %t, 7; @%p0 bra end; add.ftz.sat.f32 %r0, 1.0, 2.0; end:", 40),
      Succeeds());
  EXPECT_EQ(rig.counters().thread_instructions - empty, 2 * 40 + 7);
}

// The blocks whose word of `out` is defined.
std::vector<int> BlocksWritten(Rig& rig, const KernelArgument& out) {
  const std::vector<bool> defined = rig.simulator().DefinedBytes(out.bits, out.extent).value();
  std::vector<int> blocks;
  for (int byte = 0; byte < defined.size(); byte += 4) {
    if (defined[byte]) blocks.push_back(byte / 4);
  }
  return blocks;
}

std::vector<int> Sample(int64_t sample_blocks, KernelLaunch launch) {
  Rig rig({.sample_blocks = sample_blocks});
  launch.arguments = {rig.Output<uint32_t>(launch.grid.x), Number(0)};
  EXPECT_THAT(rig.Run(KernelWith("st.global.u32 [%mine], %b;"), "k", launch), Succeeds());
  const std::vector<uint32_t> values = rig.Read<uint32_t>(launch.arguments[0]);
  std::vector<int> blocks = BlocksWritten(rig, launch.arguments[0]);
  for (const int block : blocks) EXPECT_EQ(values[block], block);
  EXPECT_EQ(rig.counters().blocks_run, blocks.size());
  return blocks;
}

TEST(Sampling, SpreadsWholeClustersFromTheFirstToTheLast) {
  EXPECT_THAT(Sample(4, {.grid = {100}}), ElementsAre(0, 33, 66, 99));
  EXPECT_THAT(Sample(1, {.grid = {100}}), ElementsAre(0, 99));
  EXPECT_THAT(Sample(9, {.grid = {3}}), ElementsAre(0, 1, 2));
  EXPECT_THAT(Sample(5, {.grid = {102}, .cluster = 2}), ElementsAre(0, 1, 50, 51, 100, 101));
  EXPECT_THAT(Sample(2, {.grid = {4}, .cooperative = true}), ElementsAre(0, 1, 2, 3));
}

TEST(Sampling, WhatDependsOnASkippedBlockStaysUndefined) {
  for (const char* use : {"st.global.u32 [%mine], %r0;",
                          "setp.eq.u32 %p0, %r0, 7; @%p0 ret; st.global.u32 [%mine], 1;"}) {
    Rig rig({.sample_blocks = 3});
    const KernelArgument first = rig.Output<uint32_t>(9);
    const KernelArgument second = rig.Output<uint32_t>(3);
    ASSERT_THAT(rig.Run(KernelWith("st.global.u32 [%mine], %b;"), "k",
                        {.grid = {9}, .arguments = {first, Number(0)}}),
                Succeeds());
    const std::string ptx =
        KernelWith(absl::StrCat("mad.wide.u32 %d0, %b, 8, %in; ld.global.u32 %r0, [%d0];", use));
    ASSERT_THAT(rig.Run(ptx, "k", {.grid = {3}, .arguments = {second, first}}), Succeeds());
    EXPECT_THAT(BlocksWritten(rig, second), ElementsAre(0, 2));
  }
}

TEST(Sampling, DoesNotExcuseAnUndefinedRegister) {
  EXPECT_THAT(Rig({.sample_blocks = 2}).RunBody("st.global.u32 [%mine], %r0;", 32, 9),
              FailsWith("undefined"));
}

}  // namespace
}  // namespace cinn_like
