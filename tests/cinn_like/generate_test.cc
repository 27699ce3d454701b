// From a plan to a program: targets, fallbacks, shared kernels and faults.
#include "passes/cuda/print/print_cuda.h"
#include "proto/program.pb.h"
#include "runtime/executor/executor.h"
#include "runtime/jit/jit.h"
#include "tests/cinn_like/kernel_harness.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Ne;
using ::testing::Not;

TEST(Generate, KernelsCompileAndRunForEveryTarget) {
  Builder b;
  const Value probabilities = Softmax(b.Input("x", kBF16, {1, 40000}), -1);
  const Value table = Tanh(Cast(Reshape(probabilities, {625, 64}) * 1000, kF16));
  b.Output("y", Gather(table, b.Input("ids", kI32, {5}), 0));
  b.Output("columns", ReduceMax(table, {0}));
  for (const Gpu& target : KnownGpus()) {
    const Outcome outcome = Execute(b, {.target = target, .simulate = true});
    ASSERT_THAT(outcome, MatchesReference()) << target.name();
    EXPECT_EQ(outcome.program->target(), target.name());
  }
}

TEST(Generate, IdenticalGroupsCompileOnce) {
  Builder b;
  Value x = b.Input("x", kF32, {8, 96});
  for (int layer = 0; layer < 6; ++layer)
    x = LogSoftmax(MatMul(x, b.Input(absl::StrCat("w", layer), kF32, {96, 96})), -1);
  b.Output("y", x);
  const Outcome outcome = Execute(b, {.target = SmallGpu()});
  ASSERT_THAT(outcome, MatchesReference());
  EXPECT_EQ(outcome.program->steps_size(), 12);
  // On a GPU the first reads an input, and so may load before the launch ahead of it ends.
  EXPECT_EQ(outcome.program->kernels_size(), TestsTheCpu() ? 2 : 3);
}

// Plans a softmax with `first` ahead of the schedules that were ranked.
Outcome SoftmaxTryingFirst(const Schedule& first) {
  Builder b;
  b.Output("y", Softmax(b.Input("x", kF32, {2, 16384}), -1));
  const auto insert = [&](Plan& plan) {
    std::vector<RatedSchedule>& schedules = plan.launches[0][0].schedules;
    schedules.insert(schedules.begin(), {first, schedules[0].estimate});
  };
  return Execute(b, {.target = SmallGpu(), .edit_plan = insert});
}

TEST(Generate, AKernelThatSpillsTakesAnotherSchedule) {
  // 64 values for each thread, in at most 40 registers.
  const RowSchedule cramped{.rows = {.blocks = 2},
                            .inner = {.threads = 256, .vector = 4},
                            .residence = Residence::kRegisters,
                            .blocks_per_sm = 6};
  const Outcome outcome = SoftmaxTryingFirst(cramped);
  ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel(Ne(cramped))));
  EXPECT_EQ(outcome.program->report().launches(0).spill_bytes(), 0);
}

TEST(Generate, ACooperativeGridThatDoesNotFitTakesAnotherSchedule) {
  // Each block keeps 16 KiB of its row, and an SM has 32.
  const RowSchedule crowded{.rows = {.blocks = 2},
                            .inner = {.blocks = 4, .threads = 256, .vector = 4},
                            .residence = Residence::kShared,
                            .exchange = Exchange::kGrid,
                            .blocks_per_sm = 3};
  EXPECT_THAT(SoftmaxTryingFirst(crowded), AllOf(MatchesReference(), IsOneKernel(Ne(crowded))));
}

TEST(Generate, ASumOfSmallDigitsIsNotOfferedToTheDp2aMatcher) {
  proto::Program program;
  program.set_target("sm_90");
  proto::Kernel& kernel = *program.add_kernels();
  kernel.set_name("digits");
  kernel.set_source(absl::StrCat(cuda::DevicePrelude(), R"(
      extern "C" __global__ void __launch_bounds__(128) digits(const u16* in, u16* out) {
        const i32 thread = threadIdx.x;
        const i32 row = blockIdx.x * 8 + (thread >> 4);
        const i32 inner = thread & 15;
        const i64 given = convert<i64>(int_mod(convert<i32>(in[row]), i32(159)));
        const i32 gathered = u64(159u) <= convert<u64>(given) ? i64(0) : given;
        out[thread] = in[quotient(inner, 3) * 954 + residue(inner, 3) * 477 + gathered * 3 + residue(row, 3)];
      })"));
  ASSERT_TRUE(CompileKernels({}, &program).ok());
  EXPECT_EQ(kernel.ptx().find("dp2a"), std::string::npos);
}

TEST(Generate, AnIndexOutOfRangeNamesItsNodeAndTheNextRunWorks) {
  Builder b;
  const Value table = b.Input("table", kF32, {5});
  const Value signed_ids = b.Input("signed", kI64, {2});
  const Value unsigned_ids = b.Input("unsigned", kU64, {2});
  b.SetName("first_lookup");
  const Value first = Gather(table, signed_ids, 0);
  b.SetName("second_lookup");
  b.Output("y", first + Gather(table, unsigned_ids, 0));
  const Outcome outcome = CompileOnly(b);
  ASSERT_THAT(outcome.status, Succeeds());
  const std::shared_ptr<Driver> driver = OpenTestDevice(TestGpu());
  const auto executor = Executor::Create(*outcome.runnable, driver.get()).value();
  const auto run = [&](int64_t as_signed, int64_t as_unsigned) {
    NamedTensors inputs = {{"table", Tensor::FromDoubles(kF32, {5}, {1, 2, 4, 8, 16})},
                           {"signed", Tensor(kI64, {2})},
                           {"unsigned", Tensor(kU64, {2})}};
    inputs[1].tensor.Set(1, Scalar::FromInt(kI64, as_signed));
    inputs[2].tensor.Set(1, Scalar::FromInt(kU64, as_unsigned));
    return executor->Run(inputs);
  };
  for (int64_t outside : {int64_t{5}, int64_t{-6}, int64_t{1} << 32, Range().min, Range().max}) {
    EXPECT_THAT(run(outside, 0), FailsWith("node 'first_lookup': an index is out of range"));
    EXPECT_THAT(run(0, outside), FailsWith("node 'second_lookup': an index is out of range"));
  }
  EXPECT_THAT(run(0, -1), FailsWith("second_lookup"));
  const absl::StatusOr<NamedTensors> outputs = run(-5, 4);
  ASSERT_THAT(outputs, Succeeds());
  EXPECT_THAT((*outputs)[0].tensor.ToDoubles(), ::testing::ElementsAre(2, 17));
}

// Such a load could move above the wait. NVRTC 13.0 made one of a plain copy, unasked.
TEST(Generate, WhatAnEarlierLaunchWritesIsNotLoadedAsReadOnlyBesideAnInput) {
  Builder b;
  const Value sums =
      Slice(b.Add(op::Scan{.combiner = Combiner::kSum}, {b.Input("x", kBF16, {7})}), 0, 6, 7, -1);
  b.Output("y", Select(b.Input("mask", kBool, {7}), sums, b.Input("other", kBF16, {7})));
  const Outcome outcome = CompileOnly(b, {.target = H100()});
  ASSERT_THAT(outcome.status, Succeeds());
  ASSERT_EQ(outcome.program->kernels_size(), 2);
  EXPECT_THAT(outcome.program->kernels(1).ptx(), Not(HasSubstr("ld.global.nc")));
}

TEST(Generate, WhatAnEarlierLaunchWritesIsNeverLoadedAsReadOnly) {
  for (bool copies : {false, true}) {
    Builder b;
    const Value x = b.Input("x", kF32, {64, 64});
    const Value product = MatMul(x, x);
    b.Output("y", copies ? Slice(product, 0, 0, 32) : Softmax(product, 0));
    const Outcome outcome = CompileOnly(b, {.target = H100()});
    ASSERT_THAT(outcome.status, Succeeds());
    ASSERT_EQ(outcome.program->kernels_size(), 2);
    EXPECT_THAT(outcome.program->kernels(1).ptx(),
                AllOf(HasSubstr("griddepcontrol.wait"), Not(HasSubstr("ld.global.nc"))));
  }
}

}  // namespace
}  // namespace cinn_like
