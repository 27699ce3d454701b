#include "runtime/executor/executor.h"

#include <cstring>
#include <map>
#include <set>

#include "tests/runtime/sample_program.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::_;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;

// Device memory is host memory, and every kernel is SampleProgram's: it adds two arrays, reports a
// negative value, and refuses to start on a counter that is not zero.
struct HostDriver : GpuDriver {
  template <typename T>
  static T* At(DeviceAddress address) {
    return reinterpret_cast<T*>(address);
  }

  std::string name() const override { return "the host"; }
  absl::string_view kind() const override { return "cuda"; }
  const Gpu& card() const override { return gpu; }
  bool measures_time() const override { return has_clock; }

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override {
    EXPECT_GT(bytes, 0);
    ++allocations;
    if (bytes > largest_allocation) return absl::ResourceExhaustedError("out of memory");
    std::vector<char> garbage(bytes, '\x55');
    const auto address = reinterpret_cast<DeviceAddress>(garbage.data());
    memory[address] = std::move(garbage);
    return address;
  }
  absl::StatusOr<MappedWord> AllocateMappedWord() override {
    ASSIGN_OR_RETURN(const DeviceAddress address, Allocate(4));
    *At<uint32_t>(address) = 0;
    return MappedWord{address, At<uint32_t>(address)};
  }
  void Free(DeviceAddress address) override { EXPECT_EQ(memory.erase(address), 1); }
  absl::Status Upload(DeviceAddress to, const void* from, int64_t bytes) override {
    std::memcpy(At<char>(to), from, bytes);
    return absl::OkStatus();
  }
  absl::Status Download(void* to, DeviceAddress from, int64_t bytes) override {
    std::memcpy(to, At<char>(from), bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<KernelHandle> Load(const KernelImage&) override { return 0; }
  absl::Status Launch(absl::Span<const KernelLaunch> launches) override {
    last.assign(launches.begin(), launches.end());
    for (const KernelLaunch& launch : launches) {
      const auto floats = [&](int index) { return At<float>(launch.arguments[index].bits); };
      uint32_t& counter = *At<uint32_t>(launch.arguments[4].bits);
      if (counter++ != 0) return absl::InternalError("the counter is not zero");
      if (std::exchange(fail_once, false)) return absl::InternalError("stopped half way");
      for (int i = 0; i < launch.grid.x * launch.block.x; ++i) {
        if (floats(0)[i] < 0) *At<uint32_t>(launch.arguments[3].bits) = 1;
        floats(2)[i] = floats(0)[i] + floats(1)[i];
      }
      counter = 0;
      sums_seen.insert(floats(2)[0]);
    }
    return absl::OkStatus();
  }
  absl::Status Synchronize() override { return absl::OkStatus(); }
  // The nth timing takes n * n microseconds for each launch.
  absl::StatusOr<double> Time(absl::Span<const KernelLaunch> launches) override {
    RETURN_IF_ERROR(Launch(launches));
    ++timings;
    return timings * timings * launches.size();
  }

  Gpu gpu = H100();
  bool has_clock = false;
  bool fail_once = false;
  int64_t largest_allocation = 1 << 20;
  std::map<DeviceAddress, std::vector<char>> memory;
  std::vector<KernelLaunch> last;
  std::set<float> sums_seen;
  int timings = 0;
  int allocations = 0;
};

NamedTensors X(double first, double second) {
  return {{"x", Tensor::FromDoubles(kF32, {2}, {first, second})}};
}

class ExecutorTest : public ::testing::Test {
 protected:
  ~ExecutorTest() override { EXPECT_THAT(driver_.memory, IsEmpty()); }

  std::unique_ptr<Executor> Create() { return Executor::Create(program_, &driver_).value(); }

  Program program_ = SampleProgram();
  HostDriver driver_;
};

TEST_F(ExecutorTest, RunsAgainOnNewInputs) {
  const auto executor = Create();
  EXPECT_THAT(executor->Run(X(1, 2)).value(),
              ElementsAre(FieldsAre("y", Tensor::FromDoubles(kF32, {2}, {3, 6}))));
  EXPECT_THAT(executor->Run(X(10, 20)).value()[0].tensor.ToDoubles(), ElementsAre(12, 24));
  EXPECT_EQ(*HostDriver::At<float>(executor->output_address(0)), 12);
}

TEST_F(ExecutorTest, DescribesEachArgument) {
  ASSERT_THAT(Create()->Launch(X(1, 2)), Succeeds());
  EXPECT_THAT(driver_.last[0].arguments,
              ElementsAre(FieldsAre(_, 8, false, "x", _), FieldsAre(_, 8, false, "constant 0", _),
                          FieldsAre(_, 8, true, "arena+256", _), FieldsAre(_, 4, true, "status", _),
                          FieldsAre(_, 4, true, "counters", _)));
}

TEST_F(ExecutorTest, TheRunAfterAnyFailureWorks) {
  const auto executor = Create();
  EXPECT_THAT(executor->Run({}), FailsWith("input 'x' (float32[2]) is missing"));
  EXPECT_THAT(executor->Run(X(1, 2)), Succeeds());
  EXPECT_THAT(executor->Run(X(1, -2)), FailsWith("a value is negative"));
  EXPECT_THAT(executor->Run(X(1, 2)), Succeeds());
  driver_.fail_once = true;
  EXPECT_THAT(executor->Run(X(1, 2)), FailsWith("stopped half way"));
  EXPECT_THAT(executor->Run(X(1, 2)), Succeeds());
}

TEST_F(ExecutorTest, AFaultWithoutAMessageIsStillAnError) {
  program_.code.clear_faults();
  EXPECT_THAT(Create()->Run(X(-1, 0)), FailsWith("unknown fault 1"));
}

TEST_F(ExecutorTest, EmptyTensorsNeedNoMemoryAndNoLaunch) {
  program_.code.clear_steps();
  program_.code.mutable_inputs(0)->mutable_shape(0)->Clear();
  program_.code.mutable_outputs(0)->add_shape();
  const auto executor = Create();
  const NamedTensors inputs = {{"x", Tensor(kF32, {0})}};
  EXPECT_EQ(executor->Run(inputs).value()[0].tensor, Tensor(kF32, {2, 0}));
  EXPECT_EQ(executor->output_address(0), 0);
  EXPECT_EQ(executor->MedianMicroseconds(inputs).value(), 0);
}

TEST_F(ExecutorTest, RefusesWhatCannotRun) {
  const auto create = [&] { return Executor::Create(program_, &driver_).status(); };
  driver_.largest_allocation = 100;
  EXPECT_THAT(Create()->Run(X(1, 2)), FailsWith("allocating 'arena': out of memory"));
  program_.code.set_target("sm_80");
  EXPECT_THAT(create(), FailsWith("compiled for sm_80, but the host is sm_90"));
  program_.code.mutable_steps(0)->mutable_variants(0)->set_kernel(1);
  EXPECT_THAT(create(), FailsWith("invalid program: step 0"));
}

TEST_F(ExecutorTest, RunsOnALaterCardOfTheSameGeneration) {
  program_.code.set_target("sm_80");
  driver_.gpu = NearestGpu(89).value();
  EXPECT_THAT(Create()->Run(X(1, 2)), Succeeds());
}

TEST_F(ExecutorTest, WithoutARealClockOneRunIsTimed) {
  EXPECT_EQ(Create()->MedianMicroseconds(X(1, 2)).value(), 2);
  EXPECT_EQ(driver_.timings, 1);
}

TEST_F(ExecutorTest, TimingTakesTheMedianPerRunAfterWarmingUp) {
  driver_.has_clock = true;
  const TimingOptions options = {.warm_up_samples = 2, .samples = 3};
  EXPECT_EQ(Create()->MedianMicroseconds(X(1, 2), options).value(), 4 * 4 * 2);
  EXPECT_THAT(Create()->MedianMicroseconds(X(-1, 2), options), FailsWith("a value is negative"));
}

TEST_F(ExecutorTest, HostTimingRunsTheProgramAndReportsItsFaults) {
  EXPECT_THAT(Create()->MedianHostMicroseconds(X(1, 2)), Succeeds());
  EXPECT_EQ(driver_.last.size(), program_.code.steps_size());
  EXPECT_EQ(driver_.timings, 0);
  EXPECT_THAT(Create()->MedianHostMicroseconds(X(-1, 2)), FailsWith("a value is negative"));
}

TEST_F(ExecutorTest, TimingRotatesThroughFullCopiesThatOutgrowL2) {
  driver_.has_clock = true;
  driver_.gpu.l2_bytes = 2000;
  const auto distinct_inputs = [&](bool rotate) {
    EXPECT_THAT(Create()->MedianMicroseconds(X(1, 2), {.rotate_buffers = rotate}), Succeeds());
    std::set<uint64_t> addresses;
    for (size_t i = 0; i < driver_.last.size(); i += 2) {
      addresses.insert(driver_.last[i].arguments[0].bits);
    }
    return addresses.size();
  };
  constexpr int kBytesPerCopy = 3 * 8 + 264 + 4;
  EXPECT_GE(distinct_inputs(true) * kBytesPerCopy, 3 * driver_.gpu.l2_bytes);
  EXPECT_THAT(driver_.sums_seen, ElementsAre(2, 3));
  EXPECT_EQ(distinct_inputs(false), 1);
}

NamedTensors Ones(int n) {
  return {{"x", Tensor::FromDoubles(kF32, {n}, std::vector<double>(n, 1))}};
}

TEST_F(ExecutorTest, TheFirstVariantThatAppliesRunsAndAnEmptyGridDoesNot) {
  program_ = OpenProgram();
  const auto executor = Create();
  for (const auto& [n, threads] : {std::pair(8, 4), {7, 1}, {1, 1}, {1000, 4}}) {
    EXPECT_EQ(executor->Run(Ones(n)).value()[0].tensor.ToDoubles(), std::vector<double>(n, 3));
    EXPECT_EQ(driver_.last[1].block.x, threads);
    EXPECT_EQ(driver_.last[1].arguments[5].bits, n);
  }
  EXPECT_EQ(executor->Run(Ones(0)).value()[0].tensor, Tensor(kF32, {0}));
  EXPECT_THAT(driver_.last, IsEmpty());
  EXPECT_THAT(executor->Run(Ones(1001)),
              FailsWith("n is 1001 by axis 0 of input 'x', but must be from 0 to 1000"));
}

TEST_F(ExecutorTest, OnlyARunThatNeedsMoreMemoryAllocates) {
  program_ = OpenProgram();
  const auto executor = Create();
  for (int n = 1; n <= 1000; ++n) ASSERT_THAT(executor->Launch(Ones(n)), Succeeds());
  EXPECT_LT(std::exchange(driver_.allocations, 0), 50);
  for (const int n : {3, 1000, 0, 500}) ASSERT_THAT(executor->Launch(Ones(n)), Succeeds());
  EXPECT_EQ(driver_.allocations, 0);
}

TEST_F(ExecutorTest, TheRunAfterOneThatRanOutOfMemoryWorks) {
  program_ = OpenProgram();
  driver_.largest_allocation = 1000;
  const auto executor = Create();
  ASSERT_THAT(executor->Launch(Ones(150)), Succeeds());
  EXPECT_THAT(executor->Launch(Ones(151)), Succeeds());
  EXPECT_THAT(executor->Launch(Ones(200)), FailsWith("out of memory"));
  EXPECT_EQ(executor->Run(Ones(151)).value()[0].tensor.ToDoubles(), std::vector<double>(151, 3));
}

class CallersTensors : public ExecutorTest {
 protected:
  TensorView At(int first, bool on_host = false) {
    return {kF32, shape_, &floats_[first], on_host};
  }

  int64_t shape_[1] = {2};
  alignas(16) float floats_[12] = {1, 2, 0, 0, 0, 0, 0, 0, -1, 0};
};

TEST_F(CallersTensors, MayEachBeOnTheHostOrOnTheDevice) {
  const auto executor = Create();
  for (const int sides : {0, 1, 2, 3}) {
    floats_[1] = sides;
    ASSERT_THAT(executor->RunOn({At(0, sides & 1)}, {At(4, sides & 2)}, nullptr), Succeeds());
    EXPECT_EQ(floats_[5], sides + 4);
    EXPECT_EQ(driver_.last[0].arguments[0].bits == At(0).address(), (sides & 1) == 0);
  }
}

TEST_F(CallersTensors, AreChecked) {
  const auto executor = Create();
  const auto run = [&](TensorView x, TensorView y) { return executor->RunOn({x}, {y}, nullptr); };
  EXPECT_THAT(executor->RunOn({}, {At(4)}, nullptr), FailsWith("has 1 inputs, but 0 are given"));
  EXPECT_THAT(executor->RunOn({At(0)}, {}, nullptr), FailsWith("has 1 outputs, but 0 are given"));
  EXPECT_THAT(run(At(1), At(4)), FailsWith("input 'x' is not aligned to 16 bytes"));
  EXPECT_THAT(run(At(0), At(0)), FailsWith("output 'y' shares memory with 'x'"));
  EXPECT_THAT(run(At(0), {kF32, shape_}), FailsWith("output 'y' has no data"));
  EXPECT_THAT(run({kI32, shape_, floats_}, At(4)),
              FailsWith("input 'x' is int32[2], but must be float32[2]"));
  EXPECT_THAT(run(At(0), {kF32, {}, floats_}), FailsWith("output 'y' is float32[]"));
  EXPECT_THAT(run(At(1, true), At(1, true)), Succeeds());
}

TEST_F(CallersTensors, AWorkspaceOfAnyAlignmentServesAsTheArena) {
  driver_.largest_allocation = 100;
  const auto executor = Create();
  const int64_t bytes = executor->WorkspaceBytesFor({At(0)}).value();
  for (const int offset : {0, 1, 255}) {
    std::vector<char> memory(offset + bytes, 77);
    floats_[1] = offset;
    ASSERT_THAT(executor->RunOn({At(0)}, {At(4)}, nullptr, Workspace{&memory[offset], bytes}),
                Succeeds());
    EXPECT_EQ(floats_[5], offset + 4);
    const uint64_t sum = driver_.last[0].arguments[2].bits;
    EXPECT_EQ(sum % 256, 0);
    EXPECT_LE(sum + 8 - reinterpret_cast<uint64_t>(&memory[offset]), bytes);
  }
}

TEST_F(CallersTensors, AWorkspaceIsChecked) {
  const auto executor = Create();
  const auto run = [&](Workspace given) {
    return executor->RunOn({At(0)}, {At(4)}, nullptr, given);
  };
  EXPECT_THAT(run({&floats_[8], 16}), FailsWith("has 16 bytes, but these shapes need 520"));
  EXPECT_THAT(run({nullptr, 520}), FailsWith("has 0 bytes"));
  EXPECT_THAT(run({&floats_[5], 520}), FailsWith("the workspace shares memory with 'y'"));
}

TEST_F(CallersTensors, AQueuedRunsFaultComesFromWaitAndNotFromALaterRun) {
  const auto executor = Create();
  EXPECT_THAT(executor->RunOn({At(8)}, {At(4)}, nullptr), Succeeds());
  EXPECT_THAT(executor->RunOn({At(0, true)}, {At(4)}, nullptr), Succeeds());
  EXPECT_THAT(executor->Wait(), FailsWith("a value is negative"));
  EXPECT_THAT(executor->RunOn({At(8, true)}, {At(4)}, nullptr), FailsWith("a value is negative"));
  EXPECT_THAT(executor->RunOn({At(0)}, {At(4)}, nullptr), Succeeds());
  EXPECT_THAT(executor->Wait(), Succeeds());
}

}  // namespace
}  // namespace cinn_like
