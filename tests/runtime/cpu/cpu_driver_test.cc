#include "runtime/cpu/cpu_driver.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "runtime/executor/executor.h"
#include "runtime/jit/jit.h"
#include "runtime/program/program_check.h"
#include "runtime/program/program_file.h"
#include "runtime/system/files.h"
#include "runtime/system/host_memory.h"
#include "tests/runtime/sample_program.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::ElementsAre;

// Gives `program` one kernel, named "add", with this body.
Program WithKernel(Program program, const std::string& body) {
  program.code.set_target(HostCpu().name());
  proto::Kernel& kernel = *program.code.mutable_kernels(0);
  kernel.clear_ptx();
  kernel.set_source(ReadFile("runtime/cpu/kernel_abi.h").value() +
                    "extern \"C\" void add(const cinn_like::KernelHost* host, "
                    "const unsigned long long* arguments) {" +
                    body + "}");
  EXPECT_THAT(CompileKernels({}, &program.code), Succeeds());
  return program;
}

// Each task adds one element, by way of all of its scratch, and reports a negative one.
const Program& OpenSum() {
  static const Program kProgram = [] {
    Program program = WithKernel(OpenProgram(), R"(
      host->parallel_for(host, arguments[5], [](const void* closure, long long i, char* scratch) {
        const auto* arguments = (const unsigned long long*)closure;
        const float a = ((const float*)arguments[0])[i], b = ((const float*)arguments[1])[i];
        volatile float* const own = (float*)scratch;
        for (int k = 0; k < 2000; ++k) own[k] = a;
        if (a < 0 || (unsigned long long)scratch % 64 != 0) *(unsigned*)arguments[3] = 1;
        ((float*)arguments[2])[i] = own[0] + b;
      }, arguments);)");
    for (proto::Step& step : *program.code.mutable_steps()) {
      for (proto::Launch& launch : *step.mutable_variants())
        launch.mutable_shared_bytes()->set_constant(8000);
    }
    return program;
  }();
  return kProgram;
}

// Writes the low halves of the addresses of its second argument and its output.
const Program& AddressReporter() {
  static const Program kProgram = WithKernel(SampleProgram(), R"(
      ((unsigned*)arguments[2])[0] = arguments[1];
      ((unsigned*)arguments[2])[1] = arguments[2];)");
  return kProgram;
}

uint32_t LowHalf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

struct Session {
  explicit Session(const Program& program, int threads = 2)
      : driver(OpenCpuDriver(threads).value()),
        executor(Executor::Create(program, driver.get()).value()) {}

  absl::Status Run(void* x, void* y, int64_t n) const {
    const std::array shape = {n};
    return executor->RunOn({{kF32, shape, x, true}}, {{kF32, shape, y, true}}, nullptr);
  }

  std::unique_ptr<Driver> driver;
  std::unique_ptr<Executor> executor;
};

TEST(CpuDriver, RunsEverySizeWithAnyThreads) {
  for (const int threads : {1, 2, 5}) {
    const Session session(OpenSum(), threads);
    for (const int n : {1000, 0, 1, 3}) {
      std::vector<float> x(n), y(n);
      std::iota(x.begin(), x.end(), 1.0f);
      ASSERT_THAT(session.Run(x.data(), y.data(), n), Succeeds());
      for (int i = 0; i < n; ++i) ASSERT_EQ(y[i], 3 * x[i]) << threads << " threads, n = " << n;
    }
  }
}

TEST(CpuDriver, SessionsComeRunAndGoOnSeveralThreads) {
  std::vector<std::jthread> users(4);
  for (std::jthread& user : users) {
    user = std::jthread([] {
      for (int n = 50; n < 55; ++n) {
        const Session session(OpenSum(), 3);
        std::vector<float> x(n, n), y(n);
        for (int run = 0; run < 3; ++run)
          ASSERT_THAT(session.Run(x.data(), y.data(), n), Succeeds());
        EXPECT_THAT(y, ::testing::Each(3 * n));
      }
    });
  }
}

TEST(CpuDriver, ReportsAFaultAndRecovers) {
  const Session session(OpenSum());
  alignas(16) float x[] = {1, -1}, y[2];
  EXPECT_THAT(session.Run(x, y, 2), FailsWith("a value is negative"));
  x[1] = 2;
  EXPECT_THAT(session.Run(x, y, 2), Succeeds());
  EXPECT_THAT(y, ElementsAre(3, 6));
}

TEST(CpuDriver, TakesTensorsAtAnyOffsetAndOverlap) {
  const Session session(OpenSum());
  for (const int x : {0, 1, 4, 16}) {
    for (const int y : {0, 3, 4, 16}) {
      alignas(16) std::array<float, 24> memory, expected;
      std::iota(memory.begin(), memory.end(), 0.0f);
      expected = memory;
      for (int i = 0; i < 8; ++i) expected[y + i] = 3 * memory[x + i];
      ASSERT_THAT(session.Run(&memory[x], &memory[y], 8), Succeeds());
      EXPECT_EQ(memory, expected) << "x at " << x << ", y at " << y;
    }
  }
}

TEST(CpuDriver, UsesInputsAndAlignedOutputsInPlace) {
  Program program = AddressReporter();
  program.code.mutable_steps(1)->mutable_variants(0)->mutable_arguments(1)->set_space(
      proto::Argument::INPUT);
  const Session session(program);
  alignas(16) uint32_t x[3] = {}, y[3] = {};
  ASSERT_THAT(session.Run(x, y, 2), Succeeds());
  EXPECT_THAT(y, ElementsAre(LowHalf(x), LowHalf(y), 0));
  ASSERT_THAT(session.Run(x + 1, y + 1, 2), Succeeds());
  EXPECT_EQ(y[1], LowHalf(x + 1));
  EXPECT_EQ(y[2] % 16, 0);
}

TEST(CpuDriver, ReadsPackedAndLoadedConstantsInPlace) {
  const ScratchFolder folder;
  Program packed = AddressReporter();
  packed.constants.emplace_back(std::string(3, 'a'));
  packed.constants.emplace_back(std::string(5, 'b'));
  ASSERT_THAT(PackForCpu(packed.constants), Succeeds());
  EXPECT_EQ(packed.constants[2].view(), "bbbbb");
  EXPECT_EQ(LowHalf(packed.constants[2].view().data()) % kCacheLineBytes, 0);
  std::vector<Program> programs = {packed};
  for (const int bytes : {1, 2 << 20}) {
    packed.constants.emplace_back(std::string(bytes, 'c'));
    ASSERT_THAT(SavePrograms({packed}, folder / "m.cinn"), Succeeds());
    programs.push_back(LoadPrograms(folder / "m.cinn").value().front());
    EXPECT_EQ(programs.back().constants.back().view(), packed.constants.back().view());
  }
  for (const Program& program : programs) {
    alignas(16) uint32_t x[2] = {}, y[2];
    ASSERT_THAT(Session(program).Run(x, y, 2), Succeeds());
    EXPECT_EQ(y[0], LowHalf(program.constants[0].view().data()));
  }
}

TEST(CpuDriver, KeepsManyKernelsApartAndNoFileOpen) {
  const auto open_files = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = open_files();
  const Session sum(OpenSum()), reporter(AddressReporter());
  EXPECT_EQ(open_files(), before);
  alignas(16) float x[] = {1, 2};
  alignas(16) uint32_t y[2];
  ASSERT_THAT(reporter.Run(x, y, 2), Succeeds());
  EXPECT_EQ(y[1], LowHalf(y));
  ASSERT_THAT(sum.Run(x, x, 2), Succeeds());
  EXPECT_THAT(x, ElementsAre(3, 6));
}

TEST(CpuDriver, KernelsMayCallLibcAndLibm) {
  const Session session(WithKernel(SampleProgram(), R"(
      const float* x = (const float*)arguments[0];
      const float y[] = {(float)__builtin_tgamma((double)x[0]), (float)__builtin_pow((double)x[1], (double)x[1])};
      volatile unsigned long bytes = sizeof y;
      __builtin_memmove((void*)arguments[2], y, bytes);)"));
  alignas(16) float x[] = {4, 2}, y[2];
  ASSERT_THAT(session.Run(x, y, 2), Succeeds());
  EXPECT_THAT(y, ElementsAre(::testing::FloatEq(120), 256));
}

TEST(CpuDriver, RefusesWhatIsNoKernel) {
  const std::unique_ptr<Driver> driver = OpenCpuDriver().value();
  EXPECT_THAT(driver->Load({"add", "", "\177ELF and no more"}), FailsWith("cannot be loaded"));
  EXPECT_THAT(driver->Load({"other", "", OpenSum().code.kernels(0).binary()}),
              FailsWith("has no function 'other'"));
  EXPECT_THAT(Executor::Create(SampleProgram(), driver.get()), FailsWith("compiled for sm_90"));
  EXPECT_THAT(OpenCpuDriver(-1), FailsWith("the number of threads"));
  EXPECT_TRUE(absl::IsResourceExhausted(driver->Allocate(int64_t{1} << 60).status()));
}

TEST(CpuDriver, ChoosesTheWidestSetThatItHasAndNamesWhatItLacks) {
  const std::unique_ptr<Driver> driver = OpenCpuDriver().value();
  std::vector<Program> all;
  for (const InstructionSet& set : InstructionSets()) {
    const Cpu::Isa isa = set.cpu.isa;
    Program& program = all.emplace_back(SampleProgram());
    program.code.set_target(CpuTarget(isa).name());
    const absl::StatusOr<size_t> chosen = ChooseProgram({&program, 1}, *driver);
    if (HostHas(isa)) {
      EXPECT_THAT(chosen, Succeeds());
    } else {
      EXPECT_THAT(chosen, FailsWith(absl::StrCat("lacks ", FeaturesOf(CpuTarget(isa)))));
    }
  }
  all.push_back(SampleProgram());
  EXPECT_EQ(all[ChooseProgram(all, *driver).value()].code.target(), HostCpu().name());
}

TEST(CpuDriver, AlignsLargeAllocationsForHugePages) {
  const std::unique_ptr<Driver> driver = OpenCpuDriver().value();
  EXPECT_EQ(driver->Allocate(1).value() % 256, 0);
  const std::string bytes((3 << 20) + 1, 'x');
  const DeviceAddress large = driver->Allocate(std::ssize(bytes)).value();
  EXPECT_EQ(large % (2 << 20), 0);
  EXPECT_THAT(driver->Upload(large, bytes.data(), std::ssize(bytes)), Succeeds());
}

}  // namespace
}  // namespace cinn_like
