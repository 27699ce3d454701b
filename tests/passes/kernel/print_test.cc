// The kernel IR's own text, and its CUDA.
#include <cmath>

#include "passes/cuda/print/print_cuda.h"
#include "passes/kernel/kernel_passes.h"
#include "tests/passes/kernel/kernel_fixture.h"

namespace cinn_like::kir {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using enum ScalarOp;

class Printing : public KernelTest {
 protected:
  std::string Cuda() {
    Kernel kernel = Finish();
    kernel.name = "example";
    ChooseIndexType(kernel);
    return cuda::PrintCuda(kernel);
  }

  void SumRows() {
    Id sum = b.Constant(kF32, 0);
    b.For({"i", 0, 8}, {&sum},
          [&](Expr i) { sum = b.Apply(kAdd, {sum, b.Load(in, i * kThreads + b.thread())}); });
    b.Store(out, b.thread(), sum, b.Below(b.thread(), 50));
  }
};

TEST_F(Printing, TheIrHasALineForEachInstruction) {
  SumRows();
  EXPECT_EQ(ToString(Finish()), R"(thread = thread_index
block = block_index
%2 = constant.float32 0x0
i0 = for (0) (8) #1 %3 from %2
  %4 = load.float32 b0[64*i0 + thread]
  %5 = add.float32 %3, %4
  yield %5
%7 = negative.bool (thread - 50)
store.float32 b1[thread] %3 if %7
)");
}

TEST_F(Printing, AnIndexThatOverflowedDoesNotCompile) {
  b.Store(out, Expr::Invalid(), b.Constant(kF32, 0));
  EXPECT_THAT(Cuda(), HasSubstr("#error An index is too large"));
}

TEST_F(Printing, CudaReadsAsOneStatementPerValue) {
  SumRows();
  EXPECT_EQ(Cuda(), R"(extern "C" __global__ void __launch_bounds__(64) example(
    const f32* __restrict__ in0,
    f32* out0) {
  const i32 thread = threadIdx.x;
  const i32 block = blockIdx.x;
  f32 acc0 = 0.0f;
  #pragma unroll 1
  for (i32 i0 = 0; i0 < 8; i0 += 1) {
    const f32 v1 = in0[i0 * 64 + thread];
    const f32 v2 = acc0 + v1;
    acc0 = v2;
  }
  if (thread < 50) out0[thread] = acc0;
}
)");
}

TEST_F(Printing, InlinedOperandsKeepTheirGrouping) {
  const Id x = b.Load(in, 0);
  const Id negated = b.Apply(kNeg, {b.Constant(kF32, -2)});
  b.Store(out, 0, b.Apply(kSub, {x, b.Apply(kSub, {x, negated})}));
  EXPECT_THAT(Cuda(), HasSubstr("out0[0] = v0 - (v0 - (-(-2.0f)));"));
}

TEST_F(Printing, ConstantsKeepEveryBit) {
  for (double value : {0.1, -0.0, 0.375, HUGE_VAL}) b.Store(out, 0, b.Constant(kF32, value));
  EXPECT_THAT(Cuda(), AllOf(HasSubstr("= 0x1.99999ap-4f;"), HasSubstr("= -0.0f;"),
                            HasSubstr("= 0.375f;"), HasSubstr("= from_bits<f32>(0x7f800000);")));
}

TEST_F(Printing, AMaskedLoadTouchesNoMemory) {
  b.Store(out, 0, b.Load(in, b.thread(), b.Below(b.thread(), 5)));
  EXPECT_THAT(Cuda(), HasSubstr("(thread < 5) ? in0[thread] : f32{}"));
}

TEST_F(Printing, ALoadStaysAboveABarrierAndAShuffleOutsideAMask) {
  const Id loaded = b.Load(b.Allocate(Buffer::kShared, kF32, 1), 0);
  b.Emit({.opcode = Opcode::kBarrier});
  const Id other =
      b.Emit({.opcode = Opcode::kShuffle, .dtype = kF32, .operands = {loaded}, .immediate = 1});
  b.Store(out, 0, other, b.Below(b.thread(), 1));
  EXPECT_THAT(Cuda(), HasSubstr(R"(  const f32 v0 = shared0[0];
  __syncthreads();
  const f32 v1 = shuffle_xor(v0, 1);
  if (thread < 1) out0[0] = v1;
)"));
}

TEST_F(Printing, DivisionIsFlooredOnlyWhereADividendMayBeNegative) {
  b.Store(out, b.thread() / 7, b.Load(in, (b.block() - b.thread()) % 67));
  EXPECT_THAT(Cuda(), AllOf(HasSubstr("= quotient(thread, 7);"), HasSubstr("= floor_residue(")));
}

TEST_F(Printing, AnIndexFromABranchIsComputedAgainAfterIt) {
  const Id zero = b.Constant(kF32, 0);
  b.If(b.Below(b.block(), 2), [&] { b.Store(out, b.thread() / 7, zero); });
  b.Store(out, b.thread() / 7, zero);
  EXPECT_THAT(Cuda(), ContainsRegex("quotient.thread, 7.*\\}.*quotient.thread, 7"));
}

TEST_F(Printing, CarriedValuesThatTradePlacesAreReadBeforeEitherIsWritten) {
  Id first = b.Constant(kF32, 1);
  Id second = b.Constant(kF32, 2);
  b.For({"i", 0, 3}, {&first, &second}, [&](Expr) { std::swap(first, second); });
  EXPECT_THAT(Cuda(), ContainsRegex("v2 = acc1;.*v3 = acc0;.*acc0 = v2;.*acc1 = v3;"));
}

TEST_F(Printing, WhatThePreviousLaunchWritesIsNotRestrict) {
  b.AddParameter(Buffer::kProduced, kF16);
  EXPECT_THAT(Cuda(), HasSubstr("const f16* in1)"));
}

}  // namespace
}  // namespace cinn_like::kir
