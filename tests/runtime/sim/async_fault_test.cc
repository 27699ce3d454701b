// The rules of asynchronous copies, mbarriers and the tensor cores, each beside a correct twin.
#include <functional>

#include "tests/runtime/sim/twins.h"

namespace cinn_like {
namespace {

TEST(CpAsync, EvenItsOwnThreadMustWaitForACommittedGroup) {
  const char* body = "cp.async.ca.shared.global [%slot], [%in], 4; ? ld.shared.u32 %r0, [%slot];";
  const char* message = "race: load.*a wait for the cp.async";
  ExpectOnlyTheFaultyTwinFails({body, "", "cp.async.wait_all;", message});
  ExpectOnlyTheFaultyTwinFails(
      {body, "cp.async.wait_group 0;", "cp.async.commit_group; cp.async.wait_group 0;", message});
}

TEST(CpAsync, OtherLanesNeedAWarpBarrierAfterTheWait) {
  ExpectOnlyTheFaultyTwinFails(
      {"cp.async.ca.shared.global [%slot], [%in], 4; ? ld.shared.u32 %r0, [array];",
       "bar.warp.sync -1; cp.async.wait_all;", "cp.async.wait_all; bar.warp.sync -1;",
       "race: load.*write by"});
}

TEST(CpAsync, ItMustFollowOtherWarpsReads) {
  ExpectOnlyTheFaultyTwinFails(
      {"ld.shared.u32 %r0, [array+252]; ? cp.async.ca.shared.global [%slot], [%in], 4;", "",
       "bar.sync 0;", "race: cp.async.*read by", 64});
}

TEST(CpAsync, OnlyAnEmptySourceMayBeAnywhere) {
  ExpectOnlyTheFaultyTwinFails(
      {"cp.async.ca.shared.global [%slot], [%in+4096], 4, ?;", "1", "0", "out-of-bounds load"});
  ExpectOnlyTheFaultyTwinFails(
      {"cp.async.ca.shared.global [%slot], [%in+2], 4, ?;", "2", "0", "misaligned"});
  ExpectOnlyTheFaultyTwinFails(
      {"cp.async.ca.shared.global [%slot], [%in], 4, ?;", "5", "4", "source size of 5"});
}

TEST(BankConflicts, CountForCpAsyncAndForEachMatrixOfLdmatrix) {
  const auto conflicts = [](int stride, const char* access) {
    Rig rig;
    EXPECT_THAT(rig.RunBody(absl::StrCat("mul.lo.u32 %r0, %t, ", stride, ";", access)), Succeeds());
    return rig.counters().bank_conflicts;
  };
  const char* copy = "cp.async.cg.shared.global [%r0], [%in], 16;";
  const char* load = "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}, [%r0];";
  EXPECT_EQ(conflicts(48, copy), 0);
  EXPECT_EQ(conflicts(128, copy), 4 * 7);
  EXPECT_EQ(conflicts(48, load), 0);
  EXPECT_EQ(conflicts(64, load), 2 * 3);
}

TEST(Mma, AnUndefinedElementSpoilsOnlyItsRowOrColumn) {
  // Lane 9 holds part of A's row 2, or of B's column 2. Lane 1 holds C's (0, 2) and (0, 3).
  const auto store = [](const char* operands, int lane, const char* word) {
    return Rig().RunBody(
        absl::StrCat("setp.ne.u32 %p0, %t, 9; @%p0 mov.u32 %r4, 0; mov.u32 %r5, 0;",
                     "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r0, %r1, %r2, %r3}, ",
                     operands, ", {%r5, %r5, %r5, %r5}; setp.eq.u32 %p1, %t, ", lane,
                     "; @%p1 st.global.u32 [%mine], ", word, ";"));
  };
  const char* in_a = "{%r5, %r5, %r4, %r5}, {%r5, %r5}";
  EXPECT_THAT(store(in_a, 11, "%r1"), FailsWith("undefined"));
  EXPECT_THAT(store(in_a, 11, "%r2"), Succeeds());
  EXPECT_THAT(store(in_a, 12, "%r0"), Succeeds());
  const char* in_b = "{%r5, %r5, %r5, %r5}, {%r5, %r4}";
  EXPECT_THAT(store(in_b, 1, "%r2"), FailsWith("undefined"));
  EXPECT_THAT(store(in_b, 1, "%r1"), Succeeds());
  EXPECT_THAT(store(in_b, 2, "%r0"), Succeeds());
}

TEST(Mma, ItNeedsAWholeWarp) {
  ExpectOnlyTheFaultyTwinFails(
      {"setp.lt.u32 %p0, %t, ?; @%p0 ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [array];",
       "16", "32", "member mask not met"});
}

// Makes an mbarrier for one arrival. %p0 marks thread 0.
constexpr const char* kMakeMbarrier =
    "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [array+4088], 1; bar.sync 0;";

void ExpectWithMbarrier(const char* rest, const char* faulty, const char* correct,
                        const char* message) {
  const std::string body = absl::StrCat(kMakeMbarrier, rest);
  ExpectOnlyTheFaultyTwinFails({body.c_str(), faulty, correct, message, 64});
}

TEST(Mbarrier, OrdersOnlyWhatPrecedesTheArrival) {
  ExpectWithMbarrier(
      "? spin: mbarrier.try_wait.parity.shared.b64 %p1, [array+4088], 0; @!%p1 bra spin; "
      "ld.shared.u32 %r0, [array];",
      "@%p0 mbarrier.arrive.shared.b64 _, [array+4088]; @%p0 st.shared.u32 [array], 1;",
      "@%p0 st.shared.u32 [array], 1; @%p0 mbarrier.arrive.shared.b64 _, [array+4088];", "race");
}

TEST(Mbarrier, MisusesAreNamed) {
  ExpectWithMbarrier("? mbarrier.arrive.shared.b64 _, [array+4088];", "", "@%p0",
                     "too many arrivals");
  ExpectWithMbarrier("@%p0 mbarrier.arrive.shared.b64 _, [array+?];", "4080", "4088",
                     "no mbarrier");
  ExpectWithMbarrier("@%p0 st.shared.u32 [array+?], 1;", "4092", "4084", "overlaps the mbarrier");
  ExpectWithMbarrier("mbarrier.try_wait.parity.shared.b64 %p1, [array+4088], ?;", "2", "1",
                     "parity");
}

// Multiplies zeros. Its accumulators are %r0 to %r3, and A is four times %r4.
void ExpectAroundWgmma(const char* steps, const char* faulty, const char* correct,
                       const char* message) {
  const std::string body = absl::StrCat(
      "st.shared.u32 [%slot], 0; fence.proxy.async; bar.sync 0; mov.u64 %d0, 0; and.b32 %r4, %t, "
      "0; wgmma.fence.sync.aligned;",
      absl::StrReplaceAll(
          steps, {{"MULTIPLY",
                   "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, "
                   "{%r4, %r4, %r4, %r4}, %d0, 0, 1, 1, 0; wgmma.commit_group.sync.aligned;"}}));
  ExpectOnlyTheFaultyTwinFails({body.c_str(), faulty, correct, message, 128});
}

constexpr const char* kWait = "wgmma.wait_group.sync.aligned 0;";

TEST(Wgmma, ItsRegistersAreOutOfBoundsUntilItsWait) {
  ExpectAroundWgmma("MULTIPLY mov.b32 %r5, %r0; ? st.global.u32 [%mine], %r5;", "", kWait,
                    "accumulator is used");
  ExpectAroundWgmma("MULTIPLY ? add.u32 %r4, %t, 1;", "", kWait, "A is overwritten");
}

TEST(Wgmma, ARegisterThatWasWrittenNeedsAFence) {
  const char* fence = "wgmma.fence.sync.aligned;";
  ExpectAroundWgmma("and.b32 %r4, %t, 0; ? MULTIPLY", "", fence, "no wgmma.fence.*its A");
  ExpectAroundWgmma("and.b32 %r1, %t, 0; ? MULTIPLY", "", fence, "no wgmma.fence.*an accumulator");
}

TEST(Wgmma, ItReadsSharedMemoryUntilItsWait) {
  ExpectAroundWgmma("MULTIPLY ? st.shared.u32 [%slot], 1;", "bar.sync 0;", kWait,
                    "race: store.*the wgmma");
}

TEST(Wgmma, AllFourWarpsIssueItAlike) {
  ExpectAroundWgmma("setp.ge.u32 %p0, %t, ?; @%p0 exit; MULTIPLY", "96", "128",
                    "deadlock.*warpgroup");
  ExpectAroundWgmma("setp.ge.u32 %p0, %t, ?; @%p0 mov.u64 %d0, 8; MULTIPLY", "96", "128",
                    "different descriptors");
  ExpectAroundWgmma("mov.u64 %d0, ?; MULTIPLY", "249", "248", "out-of-bounds wgmma");
}

// One thread copies a box of 8 rows of 32 bytes from 16 such rows. `change` may spoil the argument.
absl::Status CopyBox(const std::function<void(KernelArgument&)>& change,
                     absl::string_view correct = "ret;", absl::string_view faulty = "ret;") {
  constexpr absl::string_view kPtx = R"(.version 9.0
      .target sm_90a
      .address_size 64
      .visible .entry k(.param .align 64 .b8 map[128]) {
      .reg .pred %p; .reg .b64 %d; .shared .align 1024 .b8 array[1024];
      mov.b64 %d, map; cvta.param.u64 %d, %d; mbarrier.init.shared.b64 [array+1016], 1;
      mbarrier.arrive.expect_tx.shared.b64 _, [array+1016], 256;
      cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
          [array], [%d, {0, 8}], [array+1016];
      spin: mbarrier.try_wait.parity.shared.b64 %p, [array+1016], 0; @!%p bra spin;
      ret; })";
  Rig rig;
  KernelArgument x = rig.Input(std::vector<uint16_t>(256));
  x.tensor_map = {0, 2, {16, 16}, {32}, {16, 8}, 32};
  change(x);
  return rig.Run(absl::StrReplaceAll(kPtx, {{correct, faulty}}), "k", {.arguments = {x}});
}

TEST(TensorCopy, MapsThatTheDriverRefusesAreRefused) {
  const std::pair<TensorMap, const char*> maps[] = {
      {{8, 2, {16, 16}, {32}, {16, 8}, 32}, "not aligned to 16"},
      {{0, 3, {16, 16}, {32}, {16, 8}, 32}, "no type has 3 bytes"},
      {{0, 2, {16, 0}, {32}, {16, 8}, 32}, "extent of 0"},
      {{0, 2, {16, 16}, {40}, {16, 8}, 32}, "stride of 40"},
      {{0, 2, {16, 16}, {}, {16, 8}, 32}, "one stride fewer"},
      {{0, 2, {16, 16}, {32}, {16, 257}, 32}, "side of 257"},
      {{0, 2, {16, 16}, {32}, {12, 8}, 0}, "row of 24 bytes"},
      {{0, 2, {16, 16}, {32}, {32, 8}, 32}, "exceeds the swizzle"},
      {{0, 2, {16, 16}, {32}, {16, 8}, 64}, "narrower than its swizzle"},
      {{0, 2, {256}, {}, {16}, 32}, "2 axes uses a tensor map of 1"}};
  for (const auto& row : maps)
    EXPECT_THAT(CopyBox([&](KernelArgument& x) { x.tensor_map = row.first; }),
                FailsWith(row.second));
  EXPECT_THAT(CopyBox([](KernelArgument& x) { x.tensor_map.reset(); }), FailsWith("does not fit"));
}

TEST(TensorCopy, ItIsHeldToBothMemoriesAndToItsWait) {
  const auto same = [](KernelArgument& /*x*/) {};
  EXPECT_THAT(CopyBox(same), Succeeds());
  EXPECT_THAT(CopyBox([](KernelArgument& x) { --x.extent; }),
              FailsWith("out-of-bounds.*offset 480"));
  EXPECT_THAT(CopyBox(same, "[array],", "[array+896],"), FailsWith("out-of-bounds tensor copy"));
  EXPECT_THAT(CopyBox(same, "[array],", "[array+768],"), FailsWith("overlaps the mbarrier"));
  EXPECT_THAT(CopyBox(same, "[array],", "[array+64],"), FailsWith("misaligned"));
  EXPECT_THAT(CopyBox(same, "{0, 8}", "{4, 8}"), FailsWith("misaligned"));
  EXPECT_THAT(CopyBox(same, "cvta.param.u64 %d, %d;", ""), FailsWith("generic address"));
  EXPECT_THAT(CopyBox(same, "spin:", "exit; spin:"), FailsWith("exits without a wait"));
  EXPECT_THAT(CopyBox(same, "cp.async", "st.shared.u32 [array], 1; cp.async"),
              FailsWith("no fence.proxy.async"));
  EXPECT_THAT(CopyBox(same, "cp.async", "st.shared.u32 [array], 1; fence.proxy.async; cp.async"),
              Succeeds());
}

}  // namespace
}  // namespace cinn_like
