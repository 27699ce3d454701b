#include "passes/kernel/kernel_passes.h"

#include <limits>

#include "passes/cuda/vectorize.h"
#include "tests/passes/kernel/kernel_fixture.h"

namespace cinn_like::kir {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class DeadCode : public KernelTest {};

TEST_F(DeadCode, DropsUnreadChainsInsideLoopsToo) {
  b.Apply(ScalarOp::kExp, {b.Load(in, 0)});
  b.For({"i", 0, 4}, {}, [&](Expr i) { b.Apply(ScalarOp::kLog, {b.Load(in, i)}); });
  Kernel kernel = Finish();
  RemoveDeadCode(kernel);
  EXPECT_THAT(All(kernel, Opcode::kLoad), IsEmpty());
  EXPECT_THAT(All(kernel, Opcode::kScalar), IsEmpty());
}

TEST_F(DeadCode, KeepsWhatMasksFaultsAndLoopsRead) {
  Id sum = b.Load(in, 0);
  b.For({"i", 1, 4}, {&sum}, [&](Expr i) { sum = b.Apply(ScalarOp::kAdd, {sum, b.Load(in, i)}); });
  b.Store(out, 0, sum, b.Below(b.thread(), 1));
  b.Emit({.opcode = Opcode::kFault, .mask = b.Apply(ScalarOp::kIsNan, {b.Load(in, 9)})});
  Kernel kernel = Finish();
  const std::string before = ToString(kernel);
  RemoveDeadCode(kernel);
  EXPECT_EQ(ToString(kernel), before);
}

class Vectorization : public KernelTest {
 protected:
  void Copy(int from, int to, Expr first, int count, Id mask = kNone) {
    for (int lane = 0; lane < count; ++lane)
      b.Store(to, first + lane, b.Load(from, first + lane, mask), mask);
  }
  Kernel Vectorized() {
    Kernel kernel = Finish();
    Vectorize(kernel);
    RemoveDeadCode(kernel);
    return kernel;
  }
};

TEST_F(Vectorization, JoinsAlignedNeighboursIntoSixteenBytes) {
  Copy(in, out, b.thread() * 8, 8, b.Below(b.thread(), 9));
  const int bytes = b.AddParameter(Buffer::kInput, kU8);
  Copy(bytes, b.AddParameter(Buffer::kOutput, kU8), b.thread() * 16, 16);
  const Kernel kernel = Vectorized();
  EXPECT_THAT(LanesOf(kernel, Opcode::kLoad), ElementsAre(4, 4, 16));
  EXPECT_THAT(LanesOf(kernel, Opcode::kStore), ElementsAre(4, 4, 16));
}

TEST_F(Vectorization, TakesTheWidestVectorThatEachOffsetAligns) {
  Copy(in, out, b.thread() * 16 + 1, 8);
  EXPECT_THAT(LanesOf(Vectorized(), Opcode::kLoad), ElementsAre(1, 2, 4, 1));
}

TEST_F(Vectorization, NeedsAProofOfAlignmentForEveryThread) {
  Copy(in, out, b.thread() * 6, 4);
  Copy(in, out, b.thread() * 5 + 4096, 2);
  EXPECT_THAT(LanesOf(Vectorized(), Opcode::kStore), ElementsAre(2, 2, 1, 1));
}

TEST_F(Vectorization, NeverReadsPastALimitThatSplitsAVector) {
  for (int lane = 0; lane < 4; ++lane)
    Copy(in, out, b.thread() * 4 + lane, 1, b.Below(b.thread() * 4 + lane, 42));
  EXPECT_THAT(LanesOf(Vectorized(), Opcode::kLoad), ElementsAre(2, 2));
}

TEST_F(Vectorization, KeepsReversedLanesInPlace) {
  for (int lane = 0; lane < 4; ++lane) b.Store(out, lane, b.Load(in, 3 - lane));
  const Kernel kernel = Vectorized();
  std::vector<int64_t> lanes;
  const Instruction pack = All(kernel, Opcode::kPack).at(0);
  for (Id lane : pack.operands) lanes.push_back(kernel[lane].immediate);
  EXPECT_THAT(lanes, ElementsAre(3, 2, 1, 0));
}

TEST_F(Vectorization, MovesNoAccessAcrossABarrier) {
  const int shared = b.Allocate(Buffer::kShared, kF32, 2);
  Copy(in, shared, 0, 1);
  b.Emit({.opcode = Opcode::kBarrier});
  Copy(in, shared, 1, 1);
  EXPECT_THAT(LanesOf(Vectorized(), Opcode::kStore), ElementsAre(1, 1));
}

TEST_F(Vectorization, MovesNoLoadAboveAStoreToItsBuffer) {
  const int shared = b.Allocate(Buffer::kShared, kF32, 2);
  const Id first = b.Load(shared, 0);
  b.Store(shared, 1, first);
  b.Store(out, 0, b.Load(shared, 1));
  EXPECT_THAT(LanesOf(Vectorized(), Opcode::kLoad), ElementsAre(1, 1));
}

TEST_F(Vectorization, TheLastStoreToAnElementStaysLast) {
  const Id late = b.Constant(kF32, 2);
  b.Store(out, 0, b.Constant(kF32, 1));
  b.Store(out, 0, late);
  b.Store(out, 1, b.Constant(kF32, 3));
  const Kernel kernel = Vectorized();
  Id last = kNone;
  for (const Instruction& store : All(kernel, Opcode::kStore)) {
    if (store.index != 0) continue;
    last = store.lanes == 1 ? store.operands[0] : kernel[store.operands[0]].operands[0];
  }
  EXPECT_EQ(last, late);
}

TEST_F(Vectorization, RoundsToSixteenBitsWhilePacking) {
  Copy(in, b.AddParameter(Buffer::kOutput, kF16), b.thread() * 8, 8);
  const Kernel kernel = Vectorized();
  EXPECT_THAT(LanesOf(kernel, Opcode::kStore), ElementsAre(8));
  EXPECT_THAT(All(kernel, Opcode::kScalar), IsEmpty());
}

class NarrowStores : public Vectorization {
 protected:
  // Each thread stores eight bytes at `first`, and again 1024 further on.
  Kernel Widened(Expr first, Id mask = kNone) {
    const int bytes = b.AddParameter(Buffer::kOutput, kI8);
    for (int offset : {0, 1024}) Copy(in, bytes, first + offset, 8, mask);
    Kernel kernel = Vectorized();
    WidenNarrowStores(kernel);
    return kernel;
  }
};

TEST_F(NarrowStores, NeighboursTradeHalves) {
  const Expr thread = b.thread();
  const Kernel kernel = Widened(thread * 8);
  ASSERT_THAT(LanesOf(kernel, Opcode::kStore), ElementsAre(16));
  EXPECT_THAT(All(kernel, Opcode::kSwapHalves), SizeIs(1));
  const Expr index = All(kernel, Opcode::kStore)[0].index;
  EXPECT_EQ((Substitution{{thread, 2}}(index)), 16);
  EXPECT_EQ((Substitution{{thread, 3}}(index)), 1024 + 16);
}

TEST_F(NarrowStores, StayApartUnderAMask) {
  EXPECT_THAT(LanesOf(Widened(b.thread() * 8, b.Below(b.thread(), 5)), Opcode::kStore), Each(8));
}

TEST_F(NarrowStores, StayApartWhenThePairIsMisaligned) {
  EXPECT_THAT(LanesOf(Widened(b.thread() * 8 + 8), Opcode::kStore), Each(8));
}

TEST_F(NarrowStores, StayApartWhenNeighboursDoNotAdjoin) {
  EXPECT_THAT(LanesOf(Widened(b.thread() * 16), Opcode::kStore), Each(8));
}

class IndexType : public KernelTest {
 protected:
  static constexpr int64_t kMost = std::numeric_limits<int32_t>::max();

  DType Chosen() {
    Kernel kernel = Finish();
    ChooseIndexType(kernel);
    return kernel.index_type;
  }
};

TEST_F(IndexType, IsNarrowUpToTheLargestInt32) {
  b.Load(in, b.thread() + (kMost - (kThreads - 1)));
  EXPECT_EQ(Chosen(), kI32);
}

TEST_F(IndexType, IsWideOneBeyondThatEvenUnderAMask) {
  b.Load(in, b.thread() + (kMost - (kThreads - 2)), b.Below(b.thread(), 1));
  EXPECT_EQ(Chosen(), kI64);
}

TEST_F(IndexType, IsWideWhenOnlyADividendOverflows) {
  b.Load(in, (b.thread() * 100000007 + b.block()) / 1000003);
  EXPECT_EQ(Chosen(), kI64);
}

TEST_F(IndexType, IsWideWhenOnlyAPartialSumOverflows) {
  b.Load(in, b.thread() * (kMost / 100) + b.block() * (kMost / 5) - kMost / 2);
  EXPECT_EQ(Chosen(), kI64);
}

TEST_F(IndexType, IsWideWhenALoopStepsPastTheLargestInt32) {
  b.For({"i", 0, kMost - 5, 10}, {}, [](Expr) {});
  EXPECT_EQ(Chosen(), kI64);
}

TEST_F(IndexType, IgnoresTheSizeOfData) {
  b.Apply(ScalarOp::kAdd, {b.IndexValue(b.thread()), b.IndexValue(int64_t{1} << 40)});
  EXPECT_EQ(Chosen(), kI32);
}

class WideIndex : public KernelTest {
 protected:
  Kernel Proved(Expr index) {
    b.Store(out, 0, b.Load(in, index));
    Kernel kernel = Finish();
    ProveIndices(kernel);
    return kernel;
  }
};

TEST_F(WideIndex, IsProvedWellPast32Bits) {
  const Kernel kernel = Proved((b.thread() * (int64_t{1} << 50) + b.block()) / 1000003);
  EXPECT_TRUE(kernel.indices_fit);
  EXPECT_THAT(kernel.index_slacks, IsEmpty());
}

TEST_F(WideIndex, IsNotProvedWhenOnlyADividendOverflows) {
  EXPECT_FALSE(Proved((b.thread() * (int64_t{1} << 60) + b.block()) % 1000003).indices_fit);
}

TEST_F(WideIndex, LeavesOpenSizesToTheHost) {
  const Expr n = Expr::Symbol("n", {0, int64_t{1} << 40});
  const Kernel kernel = Proved(b.thread() * n * n);
  EXPECT_TRUE(kernel.indices_fit);
  ASSERT_THAT(kernel.index_slacks, SizeIs(1));
  EXPECT_GT(Substitution({{n, 1 << 20}})(kernel.index_slacks[0]).value(), 0);
  EXPECT_LT(Substitution({{n, 300000000}})(kernel.index_slacks[0]).value(), 0);
}

}  // namespace
}  // namespace cinn_like::kir
