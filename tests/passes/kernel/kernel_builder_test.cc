#include "passes/kernel/kernel_builder.h"

#include "tests/passes/kernel/kernel_fixture.h"

namespace cinn_like::kir {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class KernelBuilder : public KernelTest {};

TEST_F(KernelBuilder, ReusesEqualValuesButTellsZerosApart) {
  const Id x = b.Load(in, b.thread());
  EXPECT_EQ(b.Load(in, b.thread()), x);
  EXPECT_EQ(b.Apply(ScalarOp::kExp, {x}), b.Apply(ScalarOp::kExp, {x}));
  EXPECT_NE(b.Apply(ScalarOp::kExp, {x}),
            b.Apply(op::Map{.op = ScalarOp::kExp, .approximate = true}, {x}));
  EXPECT_NE(b.Load(in, b.thread(), b.Below(b.thread(), 5)), x);
  EXPECT_NE(b.Constant(kF32, 0.0), b.Constant(kF32, -0.0));
}

TEST_F(KernelBuilder, NeverReusesALoadOfMemoryThatTheKernelWrites) {
  for (Buffer::Space space : {Buffer::kShared, Buffer::kWorkspace}) {
    const int scratch = b.Allocate(space, kF32, 1);
    EXPECT_NE(b.Load(scratch, 0), b.Load(scratch, 0));
  }
}

TEST_F(KernelBuilder, ReusesValuesOnlyWithinTheirScope) {
  const Id outer = b.Load(in, 0);
  Id in_branch = kNone, in_loop = kNone, forgotten = kNone;
  b.If(b.Below(b.block(), 2), [&] {
    EXPECT_EQ(b.Load(in, 0), outer);
    in_branch = b.Load(in, 1);
  });
  b.For({"i", 0, 4}, {}, [&](Expr) { in_loop = b.Load(in, 2); });
  b.Forgetting([&] { forgotten = b.Load(in, 3); });
  EXPECT_NE(b.Load(in, 1), in_branch);
  EXPECT_NE(b.Load(in, 2), in_loop);
  EXPECT_NE(b.Load(in, 3), forgotten);
}

TEST_F(KernelBuilder, DecidesBoundsThatRangesProve) {
  EXPECT_EQ(b.Below(b.thread(), kThreads), kNone);
  EXPECT_TRUE(b.IsNever(b.Below(b.thread() + 7, 7)));
  for (int limit : {1, kThreads - 1}) {
    EXPECT_NE(b.Below(b.thread(), limit), kNone);
    EXPECT_FALSE(b.IsNever(b.Below(b.thread(), limit)));
  }
}

TEST_F(KernelBuilder, LanesShareAMaskExactlyWhenTheLimitFallsBetweenVectors) {
  const Expr first = b.thread() * 4;
  EXPECT_EQ(b.Below(first, 40), b.Below(first + 3, 40));
  EXPECT_EQ(b.Below(first, 42), b.Below(first + 1, 42));
  EXPECT_NE(b.Below(first + 1, 42), b.Below(first + 2, 42));
}

TEST_F(KernelBuilder, FoldsMasksThatAreKnown) {
  const Id never = b.Constant(kBool, 0);
  const Id some = b.Below(b.thread(), 5);
  const Id one = b.Constant(kF32, 1);
  const Id two = b.Constant(kF32, 2);
  EXPECT_EQ(b.Both(kNone, some), some);
  EXPECT_EQ(b.Both(some, never), never);
  EXPECT_EQ(b.Select(kNone, one, two), one);
  EXPECT_EQ(b.Select(never, one, two), two);
  EXPECT_EQ(b.Load(in, -1, never), b.Constant(kF32, 0));
  b.Store(out, -1, one, never);
  b.If(never, [&] { b.Store(out, 0, one); });
  EXPECT_THAT(All(Finish(), Opcode::kStore), IsEmpty());
}

TEST_F(KernelBuilder, UndoesWideningButNeverRounding) {
  const Id narrow = b.Load(b.AddParameter(Buffer::kInput, kF16), 0);
  const Id wide = b.Load(in, 0);
  EXPECT_EQ(b.Convert(b.Convert(narrow, kF32), kF16), narrow);
  EXPECT_NE(b.Convert(b.Convert(narrow, kF32), kBF16), narrow);
  EXPECT_NE(b.Convert(b.Convert(wide, kF16), kF32), wide);
}

TEST_F(KernelBuilder, ALoopCarriesValuesInAndOut) {
  const Id zero = b.Constant(kF32, 0);
  Id sum = zero;
  Id next = kNone;
  b.For({"i", 0, 8}, {&sum},
        [&](Expr i) { next = sum = b.Apply(ScalarOp::kAdd, {sum, b.Load(in, i)}); });
  const Instruction loop = All(Finish(), Opcode::kFor).at(0);
  EXPECT_THAT(loop.operands, ElementsAre(zero));
  EXPECT_THAT(loop.yields, ElementsAre(next));
  EXPECT_THAT(loop.carried, ElementsAre(sum));
}

TEST_F(KernelBuilder, BranchesOverlaySharedMemoryAndLaterBuffersClearBoth) {
  int first = 0, second = 0;
  b.Allocate(Buffer::kShared, kF32, 1);
  b.If(
      b.Below(b.block(), 2), [&] { first = b.Allocate(Buffer::kShared, kF32, 100); },
      [&] { second = b.Allocate(Buffer::kShared, kF32, 3); });
  const int later = b.Allocate(Buffer::kShared, kI8, 1);
  const Kernel kernel = Finish();
  EXPECT_EQ(kernel.buffers[first].offset, 16);
  EXPECT_EQ(kernel.buffers[second].offset, 16);
  EXPECT_EQ(kernel.buffers[later].offset, 416);
  EXPECT_EQ(kernel.shared_bytes, 432);
}

TEST_F(KernelBuilder, ReportsEachFaultOnce) {
  const Id outside = b.Below(b.thread(), 1);
  for (int number : {1, 1, 2})
    b.Emit({.opcode = Opcode::kFault, .mask = outside, .immediate = number});
  const Kernel kernel = Finish();
  EXPECT_TRUE(kernel.reports_faults);
  EXPECT_THAT(All(kernel, Opcode::kFault), SizeIs(2));
}

TEST_F(KernelBuilder, AValueThatIsBoundAgainAfterBeingForgottenGetsAnotherName) {
  const Id value = b.Constant(kI64, 0);
  Expr first;
  b.Forgetting([&] {
    first = b.BindValue("index", value, 10);
    EXPECT_EQ(b.BindValue("index", value, 10), first);
  });
  EXPECT_NE(b.BindValue("index", value, 10).ToString(), first.ToString());
}

}  // namespace
}  // namespace cinn_like::kir
