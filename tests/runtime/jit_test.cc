#include "runtime/jit/jit.h"

#include "absl/strings/substitute.h"
#include "hlir/target.h"
#include "proto/program.pb.h"
#include "runtime/jit/nvrtc.h"
#include "runtime/system/files.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

void AddKernel(const std::string& name, const std::string& body, proto::Program* program) {
  proto::Kernel* kernel = program->add_kernels();
  kernel->set_name(name);
  kernel->set_source(absl::Substitute(
      "extern \"C\" __global__ void __launch_bounds__(1024, 2) $0(float* x) { $1 }", name, body));
}

proto::Program OneKernel(const std::string& body = "x[0] = x[1] * x[2] + x[3];",
                         const std::string& target = "sm_90") {
  proto::Program program;
  program.set_target(target);
  AddKernel("first", body, &program);
  return program;
}

TEST(Jit, GivesUncontractedPtxAndACubinForEveryTarget) {
  for (const Gpu& target : KnownGpus()) {
    proto::Program program = OneKernel();
    program.set_target(target.name());
    ASSERT_THAT(CompileKernels({}, &program), Succeeds());
    const proto::Kernel& kernel = program.kernels(0);
    EXPECT_THAT(kernel.ptx(), AllOf(HasSubstr(".target " + target.name()), HasSubstr("mul.rn.f32"),
                                    Not(HasSubstr("fma")), Not(HasSubstr(std::string(1, '\0')))));
    EXPECT_THAT(kernel.binary(), StartsWith("\177ELF"));
    EXPECT_THAT(kernel.registers(), AllOf(::testing::Gt(0), ::testing::Le(32)));
    EXPECT_EQ(kernel.spill_bytes(), 0);
  }
}

TEST(Jit, ReportsSpills) {
  proto::Program program = OneKernel(R"(
      volatile float* p = x + threadIdx.x;
      float kept[64];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) kept[i] = p[i];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) p[i] = kept[63 - i];)");
  ASSERT_THAT(CompileKernels({}, &program), Succeeds());
  EXPECT_EQ(program.kernels(0).registers(), 32);
  EXPECT_GT(program.kernels(0).spill_bytes(), 0);
}

TEST(Jit, ThreadsAndTheCacheDoNotChangeTheResult) {
  const ScratchFolder cache;
  proto::Program serial = OneKernel();
  for (int i = 0; i < 3; ++i)
    AddKernel(absl::StrCat("k", i), absl::StrCat("*x = ", i, ";"), &serial);
  proto::Program cold = serial, warm = serial;
  ASSERT_THAT(CompileKernels({.threads = 1}, &serial), Succeeds());
  ASSERT_THAT(CompileKernels({cache.path(), 4}, &cold), Succeeds());
  ASSERT_THAT(CompileKernels({cache.path(), 4}, &warm), Succeeds());
  EXPECT_EQ(cold.SerializeAsString(), serial.SerializeAsString());
  EXPECT_EQ(warm.SerializeAsString(), serial.SerializeAsString());
  EXPECT_EQ(cache.Files().size(), 4);
}

TEST(Jit, TheCacheTellsSourcesAndTargetsApart) {
  const ScratchFolder cache;
  for (auto program : {OneKernel("*x = 1;"), OneKernel("*x = 2;"), OneKernel("*x = 1;", "sm_80")}) {
    ASSERT_THAT(CompileKernels({cache.path()}, &program), Succeeds());
  }
  EXPECT_EQ(cache.Files().size(), 3);
}

TEST(Jit, AHitDoesNotLoadNvrtcAndAnotherNvrtcMisses) {
  const ScratchFolder cache, elsewhere;
  proto::Program program = OneKernel();
  ASSERT_THAT(CompileKernels({cache.path()}, &program), Succeeds());

  // It has the real library's name, size and date, and nothing in it.
  const fs::path real = FindNvrtc().value().path;
  const std::string hollow = elsewhere / real.filename();
  ASSERT_THAT(WriteFileAtomically(hollow, ""), Succeeds());
  fs::resize_file(hollow, fs::file_size(real));
  fs::last_write_time(hollow, fs::last_write_time(real));
  const ScratchVariable chosen("CINN_LIKE_NVRTC", hollow);
  EXPECT_THAT(CompileKernels({cache.path()}, &program), Succeeds());

  fs::last_write_time(hollow, fs::last_write_time(real) + std::chrono::hours(1));
  EXPECT_THAT(CompileKernels({cache.path()}, &program), FailsWith("cannot load NVRTC"));
}

TEST(Jit, ErrorsNameTheirCause) {
  const auto compile = [](proto::Program program) { return CompileKernels({}, &program); };
  EXPECT_THAT(compile(OneKernel("*x = oops;")), AllOf(FailsWith("kernel 'first' did not compile"),
                                                      FailsWith("\"oops\" is undefined")));
  EXPECT_THAT(compile(OneKernel("", "sm_70")), FailsWith("not a GPU of sm_75 or later"));
  EXPECT_THAT(compile(OneKernel("", "sm_990")), FailsWith("cannot compile for sm_990, only for"));

  proto::Program misnamed = OneKernel();
  misnamed.mutable_kernels(0)->set_name("second");
  EXPECT_THAT(compile(misnamed),
              FailsWith("kernel 'second': its source has no extern \"C\" entry"));

  const ScratchFolder empty;
  const ScratchVariable chosen("CINN_LIKE_NVRTC", empty.path());
  EXPECT_THAT(compile(OneKernel()), FailsWith("there is no NVRTC library there"));
}

TEST(Jit, TheDefaultCacheFollowsXdg) {
  const ScratchVariable home("HOME", "/home/me");
  const ScratchVariable relative("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(DefaultCacheDir(), "/home/me/.cache/cinn_like");
  const ScratchVariable absolute("XDG_CACHE_HOME", "/caches");
  EXPECT_EQ(DefaultCacheDir(), "/caches/cinn_like");
}

TEST(Jit, AnExceptionOnAnyThreadReachesTheCaller) {
  proto::Program program = OneKernel();
  AddKernel("second", "x[0] = 2;", &program);
  const auto fail = [](int64_t, int64_t) { throw std::bad_alloc(); };
  EXPECT_THROW(CompileKernels({.threads = 2, .progress = fail}, &program).IgnoreError(),
               std::bad_alloc);
}

TEST(JitProgress, CountsEachKernel) {
  proto::Program program = OneKernel();
  AddKernel("second", "x[0] = 2;", &program);
  std::vector<std::pair<int64_t, int64_t>> heard;
  const auto listen = [&](int64_t done, int64_t total) { heard.emplace_back(done, total); };
  ASSERT_THAT(CompileKernels({.progress = listen}, &program), Succeeds());
  EXPECT_THAT(heard, ::testing::ElementsAre(::testing::Pair(1, 2), ::testing::Pair(2, 2)));
}

}  // namespace
}  // namespace cinn_like
