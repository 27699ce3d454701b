// Each kind of fault within a block or an ordinary grid, beside a twin that is correct.
#include "tests/runtime/sim/twins.h"

namespace cinn_like {
namespace {

using testing::Each;

TEST(Bounds, AFaultNamesKernelBlockThreadLineAndBuffer) {
  ExpectOnlyTheFaultyTwinFails({"st.global.u32 [%mine+?], 1;", "4", "0",
                                "^kernel 'k': block 2, thread 39, PTX line 10: out-of-bounds store "
                                "of 4 bytes at offset 480 of buffer 'out', which has 480 bytes$",
                                40, 3});
}

TEST(Bounds, GlobalLoadsStayWithinTheExtent) {
  ExpectOnlyTheFaultyTwinFails(
      {"ld.global.u8 %h0, [%in+?];", "-1", "0", "out-of-bounds.*offset -1"});
  ExpectOnlyTheFaultyTwinFails(
      {"ld.global.u8 %h0, [%in+?];", "4096", "4095", "out-of-bounds.*'in'"});
  ExpectOnlyTheFaultyTwinFails(
      {"mov.u64 %d0, ?; ld.global.u8 %h0, [%d0];", "0", "%in", "no argument"});
}

TEST(Bounds, AnOverrunIntoTheNextSliceOfAnArenaIsCaught) {
  Rig rig;
  const KernelArgument arena = rig.Output<uint32_t>(64);
  const KernelLaunch launch = {
      .block = {32},
      .arguments = {{arena.bits, 128, true, "first"}, {arena.bits + 128, 128, true, "second"}}};
  EXPECT_THAT(rig.Run(KernelWith("st.global.u32 [%mine+4], 1;"), "k", launch),
              FailsWith("out-of-bounds.*'first'"));
  EXPECT_THAT(rig.Run(KernelWith("st.global.u32 [%mine], 1;"), "k", launch), Succeeds());
}

TEST(Bounds, OnlyWrittenArgumentsTakeStores) {
  ExpectOnlyTheFaultyTwinFails(
      {"red.global.add.u32 [?], 1;", "%in", "%out", "'in', which is not marked as written"});
  ExpectOnlyTheFaultyTwinFails({"st.global.u32 [?], 1;", "%in", "%out", "not marked as written"});
}

TEST(Bounds, TheLastOfFourElementsMayLieOutsideIfNothingReadsIt) {
  Rig rig;
  KernelArgument three = rig.Output<uint32_t>(4);
  three.extent = 12;
  const auto run = [&](absl::string_view read) {
    const std::string body = absl::StrCat(
        "ld.global.v4.u32 {%r4, %r5, %r6, %r7}, [%out]; add.u32 %r0, %r6, ", read, ";");
    return rig.Run(KernelWith(body), "k", {.block = {1}, .arguments = {three, three}});
  };
  EXPECT_THAT(run("%r5"), Succeeds());
  EXPECT_THAT(run("%r7"), FailsWith("out-of-bounds load of 16 bytes"));
}

TEST(Bounds, SharedAndLocalMemoryEnd) {
  ExpectOnlyTheFaultyTwinFails(
      {"st.shared.u32 [%slot+?], 1;", "3972", "3968", "thread 31.*out-of-bounds.*shared"});
  ExpectOnlyTheFaultyTwinFails(
      {"st.shared.u32 [%slot+?], 1;", "-4", "0", "thread 0.*out-of-bounds"});
  ExpectOnlyTheFaultyTwinFails(
      {".local .u32 frame[3]; st.local.u32 [frame+?], 1;", "12", "8", "out-of-bounds.*local"});
}

TEST(Bounds, AccessesAreAlignedToTheirWholeSize) {
  ExpectOnlyTheFaultyTwinFails({"ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%in+?];", "8", "16",
                                "misaligned load of 16 bytes"});
  ExpectOnlyTheFaultyTwinFails({"st.shared.u16 [%slot+?], 1;", "1", "2", "misaligned.*shared"});
  ExpectOnlyTheFaultyTwinFails(
      {".local .u32 frame[3]; st.local.u32 [frame+?], 1;", "2", "4", "misaligned.*local"});
}

TEST(Bounds, AMaskedOffLaneMayHoldAnyAddress) {
  ExpectOnlyTheFaultyTwinFails(
      {"setp.lt.u32 %p0, %t, ?; @%p0 st.global.u32 [%mine+64], 1;", "17", "16", "thread 16"});
}

TEST(Races, WarpsNeedABarrierBetweenAWriteAndARead) {
  ExpectOnlyTheFaultyTwinFails(
      {"st.shared.u32 [%slot], %t; ? xor.b32 %r0, %slot, 128; ld.shared.u32 %r1, [%r0];",
       "bar.warp.sync -1;", "bar.sync 0;", "race: .*shared memory.* by block 0, thread 0", 64});
}

TEST(Races, LanesNeedABarrierToo) {
  const char* body =
      "st.shared.u32 [%slot], %t; ? xor.b32 %r0, %slot, 4; ld.shared.u32 %r1, [%r0];";
  ExpectOnlyTheFaultyTwinFails(
      {body, "", "bar.warp.sync -1;", "thread 0.*race: load.*write by block 0, thread 1"});
  ExpectOnlyTheFaultyTwinFails(
      {body, "shfl.sync.bfly.b32 %r2, %t, 1, 31, -1;", "bar.sync 0;", "race"});
}

TEST(Races, AWarpBarrierOrdersOnlyItsMembers) {
  ExpectOnlyTheFaultyTwinFails({R"(st.shared.u32 [%slot], %t;
      setp.lt.u32 %p0, %t, 16; selp.b32 %r2, 0xffff, 0xffff0000, %p0; bar.warp.sync %r2;
      xor.b32 %r0, %slot, ?; ld.shared.u32 %r1, [%r0];)",
                                "64", "32", "race"});
}

TEST(Races, AWriteMustFollowEveryEarlierRead) {
  // The writer is also the last reader, and its own warp has synchronized.
  ExpectOnlyTheFaultyTwinFails(
      {R"(st.shared.u32 [%slot], 1; bar.sync 0; ld.shared.u32 %r0, [array]; ?
      setp.eq.u32 %p0, %t, 31; @%p0 st.shared.u32 [array], 2;)",
       "bar.warp.sync -1;", "bar.sync 0;", "race: store.*after a read", 64});
}

TEST(Races, LanesMayStoreOneValueButNotSeveral) {
  ExpectOnlyTheFaultyTwinFails(
      {"st.shared.u32 [array], ?;", "%t", "7", "race: store.*after a write"});
}

TEST(Races, AccessesOfDifferentWidthsMeetByteByByte) {
  ExpectOnlyTheFaultyTwinFails(
      {R"(setp.eq.u32 %p0, %t, 0; @%p0 st.shared.v4.u32 [array], {1, 2, 3, 4};
      setp.eq.u32 %p0, %t, 1; @%p0 st.shared.u8 [array+?], 9;)",
       "15", "16", "race"});
}

TEST(Races, NamedBarriersOrderAProducerAndAConsumer) {
  ExpectOnlyTheFaultyTwinFails({R"(setp.lt.u32 %p0, %t, 32; @%p0 bra consume;
      setp.ge.u32 %p0, %t, 64; @%p0 ret;
      ? ret;
      consume: bar.sync 1, 64; ld.shared.u32 %r0, [%slot+128];)",
                                "bar.arrive 1, 64; st.shared.u32 [%slot], 1;",
                                "st.shared.u32 [%slot], 1; bar.arrive 1, 64;", "race", 96});
}

TEST(Races, BlocksMayNotShareAnOutput) {
  ExpectOnlyTheFaultyTwinFails(
      {"?.u32 [%out], 1;", "st.global", "red.global.add", "race: store.*'out'", 1, 2});
  ExpectOnlyTheFaultyTwinFails(
      {"red.?.global.add.u32 [%out], 1;", "cta", "gpu", "race: atomic", 1, 2});
  ExpectOnlyTheFaultyTwinFails({"st.global.u32 [%mine], 1; bar.sync 0; ld.global.u32 %r0, [?];",
                                "%out", "%mine", "race", 32, 2});
}

TEST(Races, ThreadsOfABlockNeedABarrierInGlobalMemoryToo) {
  ExpectOnlyTheFaultyTwinFails({"st.global.u32 [%mine], 1; ? ld.global.u32 %r0, [%out];",
                                "membar.gl;", "bar.sync 0;", "race: load", 64});
}

TEST(Races, TwoArgumentsThatAliasAreOneMemory) {
  Rig rig;
  const KernelArgument out = rig.Updated(std::vector<uint32_t>(32));
  const KernelLaunch launch = {.block = {32}, .arguments = {out, {out.bits, 128, false, "in"}}};
  const auto copy = [](const char* index) {
    return KernelWith(
        absl::StrCat("mad.wide.u32 %d0, ", index,
                     ", 4, %in; ld.global.u32 %r0, [%d0]; st.global.u32 [%mine], %r0;"));
  };
  EXPECT_THAT(rig.Run(copy("0"), "k", launch), FailsWith("race"));
  EXPECT_THAT(rig.Run(copy("%t"), "k", launch), Succeeds());
}

TEST(Races, TheReadOnlyCacheMayNotSeeWritesOfTheLaunch) {
  ExpectOnlyTheFaultyTwinFails({"st.global.u32 [%mine], 1; ld.global?.u32 %r0, [%mine];", ".nc", "",
                                "ld.global.nc of data"});
  ExpectOnlyTheFaultyTwinFails({"ld.global?.u32 %r0, [%mine]; st.global.u32 [%mine], 1;", ".nc", "",
                                "ld.global.nc of data"});
}

TEST(Races, NorWritesOfTheLaunchBeforeIfTheKernelMayStartEarly) {
  for (const char* wait : {"", "griddepcontrol.wait;"}) {
    Rig rig;
    const std::string ptx = absl::StrReplaceAll(
        KernelWith(absl::StrCat(wait, "ld.global.nc.u32 %r0, [%in]; st.global.u32 [%out], %r0;")),
        {{"sm_80", "sm_90"}});
    const KernelHandle copy = rig.simulator().Load({"k", ptx}).value();
    const KernelArgument x = rig.Input<uint32_t>({1}), between = rig.Output<uint32_t>(1, "between");
    const KernelLaunch first{.kernel = copy, .arguments = {between, x}};
    const KernelLaunch second{.kernel = copy, .arguments = {rig.Output<uint32_t>(1), between}};
    EXPECT_THAT(rig.simulator().Launch({first, first}), Succeeds());
    if (*wait == '\0') {
      EXPECT_THAT(rig.simulator().Launch({first, second}), Succeeds());
    } else {
      EXPECT_THAT(rig.simulator().Launch({first, second}), FailsWith("may move above.*'between'"));
    }
  }
}

TEST(Barriers, AllThreadsMustReachTheSameOne) {
  ExpectOnlyTheFaultyTwinFails(
      {"setp.lt.u32 %p0, ?, 40; @%p0 bra other; bar.sync 0; ret;\nother: bar.sync 0;", "%t", "%b",
       "divergent barrier: other threads wait at the one on PTX line 1[01]", 64});
  ExpectOnlyTheFaultyTwinFails({"setp.ge.u32 %p0, ?, 32; @%p0 ret; bar.sync 0;", "%t", "%b",
                                "divergent barrier: 32 threads exited", 64});
  ExpectOnlyTheFaultyTwinFails(
      {"setp.lt.u32 %p0, %t, 5; @%p0 ret; ? 0;", "bar.sync", "barrier.sync", "divergent barrier"});
}

TEST(Barriers, OneThatNeverFillsIsADeadlock) {
  ExpectOnlyTheFaultyTwinFails({"bar.sync 1, ?;", "96", "64", "deadlock: too few threads", 64});
  ExpectOnlyTheFaultyTwinFails({"shr.u32 %r0, %t, ?; bar.sync %r0;", "5", "6", "deadlock", 64});
}

TEST(Shuffles, TheMaskMustBeMet) {
  ExpectOnlyTheFaultyTwinFails(
      {"setp.ge.u32 %p0, %t, 16; @%p0 bra join; shfl.sync.bfly.b32 %r0, %t, 1, 31, ?; join: "
       "bar.sync 0;",
       "-1", "0xffff", "member mask not met: other lanes"});
  ExpectOnlyTheFaultyTwinFails(
      {"shfl.sync.idx.b32 %r0, %t, 0, 31, ?;", "0xffff", "-1", "thread 16.*own lane"});
}

TEST(Shuffles, WaitForALaneThatIsStillSpinning) {
  Rig rig;
  ASSERT_THAT(rig.RunBody(R"(st.shared.u32 [%slot], 0; bar.sync 0;
      mov.u32 %r0, 0; setp.ne.u32 %p0, %t, 32; @%p0 bra skip;
      spin: ld.volatile.shared.u32 %r0, [array]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin;
      skip: setp.eq.u32 %p0, %t, 0; @%p0 st.volatile.shared.u32 [array], 5; @%p0 mov.u32 %r0, 5;
      shfl.sync.idx.b32 %r1, %r0, 0, 31, -1; st.global.u32 [%mine], %r1;)",
                          64),
              Succeeds());
  EXPECT_THAT(rig.out(), Each(5));
}

TEST(Shuffles, AnExitedLaneGivesAnUndefinedValue) {
  ExpectOnlyTheFaultyTwinFails(
      {"setp.ge.u32 %p0, %t, 16; @%p0 ret; shfl.sync.bfly.b32 %r0, %t, ?, 31, -1; st.global.u32 "
       "[%mine], %r0;",
       "16", "8", "undefined value stored"});
}

TEST(Deadlock, ASpinYieldsToTheLaneOrWarpThatEndsIt) {
  const char* body = R"(st.shared.u32 [%slot], 0; bar.sync 0;
      setp.eq.u32 %p0, %t, ?; @%p0 bra signal;
      spin: ld.acquire.cta.shared.u32 %r0, [array]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin;
      ld.shared.u32 %r1, [array+4]; ret;
      signal: st.shared.u32 [array+4], 5; st.release.cta.shared.u32 [array], 1;)";
  ExpectOnlyTheFaultyTwinFails({body, "99", "9", "deadlock: the thread spins"});
  ExpectOnlyTheFaultyTwinFails({body, "99", "63", "deadlock: the thread spins", 64});
}

TEST(Deadlock, AnEndlessLoopMeetsTheInstructionLimit) {
  ExpectOnlyTheFaultyTwinFails(
      {"mov.u32 %r0, 0; loop: add.u32 %r0, %r0, 2; setp.ne.u32 %p0, %r0, ?; @%p0 bra loop;", "101",
       "100", "endless loop"});
}

TEST(Deadlock, ATrapOrAWildIndexedBranchStopsTheLaunch) {
  ExpectOnlyTheFaultyTwinFails({"setp.eq.u32 %p0, %t, ?; @%p0 trap;", "3", "32", "thread 3.*trap"});
  ExpectOnlyTheFaultyTwinFails(
      {"table: .branchtargets a, a; brx.idx ?, table; a:", "2", "1", "branch index 2"});
}

TEST(Undefined, IsReportedWhereItIsStoredAddressedOrBranchedOn) {
  ExpectOnlyTheFaultyTwinFails({"add.u32 %r1, ?, 1;\nst.global.u32 [%mine], %r1;", "%r0", "%t",
                                "line 11: undefined value stored at offset 0 of buffer 'out'"});
  ExpectOnlyTheFaultyTwinFails({"mad.wide.u32 %d0, ?, 4, %in; ld.global.u32 %r1, [%d0];", "%r0",
                                "%t", "undefined value used as an address"});
  ExpectOnlyTheFaultyTwinFails({"setp.eq.u32 %p0, ?, 4; @%p0 bra end; end:", "%r0", "%t",
                                "undefined value decides a branch"});
  ExpectOnlyTheFaultyTwinFails(
      {"red.global.add.u32 [%out], ?;", "%r0", "%t", "undefined value in an atomic"});
}

TEST(Undefined, SharedAndLocalMemoryStartUndefinedInEveryBlock) {
  ExpectOnlyTheFaultyTwinFails(
      {"setp.lt.u32 %p0, %b, ?; @%p0 st.shared.u32 [%slot], 1; ld.shared.u32 %r0, [%slot]; "
       "st.global.u32 [%mine], %r0;",
       "99", "100", "block 99.*undefined value stored.*from the shared memory", 32, 100});
  ExpectOnlyTheFaultyTwinFails(
      {".local .u32 frame[2]; st.local.u32 [frame], 1; ld.local.u32 %r0, [frame+?]; st.global.u32 "
       "[%mine], %r0;",
       "4", "0", "undefined.*local memory"});
}

TEST(Undefined, ABufferThatWasNeverWrittenIsNamed) {
  Rig rig;
  const std::string copy = KernelWith("ld.global.u32 %r0, [%in]; st.global.u32 [%out], %r0;");
  const KernelArgument out = rig.Output<uint32_t>(1);
  EXPECT_THAT(rig.Run(copy, "k", {.arguments = {out, rig.Output<uint32_t>(1, "temporary")}}),
              FailsWith("undefined.*from buffer 'temporary'"));
  EXPECT_THAT(rig.Run(copy, "k", {.arguments = {out, rig.Input<uint32_t>({1})}}), Succeeds());
}

TEST(Undefined, SelectTakesOnlyTheChosenSide) {
  ExpectOnlyTheFaultyTwinFails(
      {R"(setp.lt.u32 %p0, %t, 9; setp.lt.u32 %p1, %t, ?; @%p0 ld.global.u32 %r0, [%in];
      selp.b32 %r1, %r0, 0, %p1; st.global.u32 [%mine], %r1;)",
       "10", "9", "thread 9.*undefined"});
}

TEST(Undefined, AFalsePredicateDecidesAnAnd) {
  ExpectOnlyTheFaultyTwinFails(
      {"setp.eq.u32 %p1, %r0, 1; and.pred %p0, %p1, ?; @%p0 ret;", "1", "0", "undefined"});
}

TEST(Undefined, TheUnusedHalfOfAPackedRegisterMayBeDropped) {
  const char* body = "mov.b16 %h0, 5; mov.b32 %r0, {%h0, %h1}; ? st.global.u32 [%mine], %r1;";
  ExpectOnlyTheFaultyTwinFails(
      {body, "shr.u32 %r1, %r0, 16;", "shl.b32 %r1, %r0, 16;", "undefined"});
  ExpectOnlyTheFaultyTwinFails(
      {body, "and.b32 %r1, %r0, 0x1ffff;", "and.b32 %r1, %r0, 0xffff;", "undefined"});
  ExpectOnlyTheFaultyTwinFails(
      {body, "prmt.b32 %r1, %r0, 0, 0x1210;", "prmt.b32 %r1, %r0, 0, 0x1010;", "undefined"});
  ExpectOnlyTheFaultyTwinFails(
      {body, "xor.b32 %r1, %r0, %r7;", "cvt.u32.u16 %r1, %r0;", "undefined"});
  ExpectOnlyTheFaultyTwinFails(
      {body, "dp2a.hi.u32.u32 %r1, %t, %r0, 0;", "dp2a.lo.u32.u32 %r1, %t, %r0, 0;", "undefined"});
}

TEST(Undefined, ARegisterKeepsItsValueAcrossLoopsAndBranches) {
  Rig rig;
  ASSERT_THAT(rig.RunBody(R"(mov.u32 %r0, 0; mov.u32 %r3, 0;
      loop: setp.eq.u32 %p0, %r0, 0; @%p0 bra first;
      add.u32 %r3, %r3, %r1;
      first: mul.lo.u32 %r2, %r0, 10; add.u32 %r1, %r2, 1;
      add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 4; @%p1 bra loop;
      st.global.u32 [%mine], %r3;)"),
              Succeeds());
  EXPECT_THAT(rig.out(), Each(1 + 11 + 21));
}

TEST(Divergence, LanesMeetAtAJoinThatPrecedesItsSideBlocks) {
  Rig rig;
  ASSERT_THAT(rig.RunBody(R"(table: .branchtargets join, one, two;
      mov.u32 %r1, 0; rem.u32 %r0, %t, 3; brx.idx %r0, table;
      join: activemask.b32 %r2; add.u32 %r2, %r2, %r1; st.global.u32 [%mine], %r2; ret;
      one: mov.u32 %r1, 10; bra join;
      two: mov.u32 %r1, 20; bra join;)"),
              Succeeds());
  const std::vector<uint32_t> out = rig.out();
  for (uint32_t t = 0; t < 32; ++t) EXPECT_EQ(out[t], 0xffffffff + t % 3 * 10);
}

}  // namespace
}  // namespace cinn_like
