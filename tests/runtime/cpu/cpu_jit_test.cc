#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <string>

#include "proto/program.pb.h"
#include "runtime/jit/cxx_compiler.h"
#include "runtime/jit/jit.h"
#include "runtime/system/files.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::IsEmpty;

absl::StatusOr<std::string> ObjectOf(const std::string& body, const JitOptions& options = {},
                                     const Target& target = HostCpu()) {
  proto::Program program;
  program.set_target(target.name());
  proto::Kernel& kernel = *program.add_kernels();
  kernel.set_name("entry");
  kernel.set_source("extern \"C\" int entry() {" + body + "}");
  RETURN_IF_ERROR(CompileKernels(options, &program));
  return kernel.binary();
}

std::string Script(const std::string& path, const std::string& commands) {
  EXPECT_THAT(WriteFileAtomically(path, "#!/bin/sh\n" + commands + "\n"), Succeeds());
  std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  return path;
}

TEST(CpuJit, AWarmHitStartsNoProcessAndAnotherCompilerMisses) {
  const ScratchFolder folder, temporary;
  const std::string commands = absl::StrCat("printf x >> \"$(dirname \"$0\")/starts\"; exec '",
                                            FindCxxCompiler(HostCpu())->path, "' \"$@\"");
  const ScratchVariable compiler("CINN_LIKE_CXX", Script(folder / "c++ $HOME;", commands));
  const ScratchVariable place("TMPDIR", temporary.path());
  const JitOptions cached = {.cache_dir = folder / "cache"};
  const std::string cold = ObjectOf("return 1;", cached).value();
  EXPECT_EQ(ObjectOf("return 1;", cached).value(), cold);
  EXPECT_EQ(ReadFile(folder / "starts").value(), "x");

  Script(folder / "c++ $HOME;", commands + " # upgraded");
  EXPECT_EQ(ObjectOf("return 1;", cached).value(), cold);
  EXPECT_EQ(ReadFile(folder / "starts").value(), "xx");
  EXPECT_THAT(temporary.Files(), IsEmpty());
}

TEST(CpuJit, ThreadsCompileACommonPartOnce) {
  const ScratchFolder folder;
  const std::string commands = absl::StrCat("printf x >> \"$(dirname \"$0\")/starts\"; exec '",
                                            FindCxxCompiler(HostCpu())->path, "' \"$@\"");
  const ScratchVariable compiler("CINN_LIKE_CXX", Script(folder / "c++", commands));
  proto::Program program;
  program.set_target(HostCpu().name());
  for (int i = 0; i < 3; ++i) {
    program.add_kernels()->set_source(
        absl::StrCat("#define CINN_LIKE_COMMON_PART CINN_LIKE_LINKAGE int part;\n",
                     "CINN_LIKE_COMMON_PART\nint entry() { return part + ", i, "; }"));
  }
  ASSERT_THAT(CompileKernels({folder / "cache", 3}, &program), Succeeds());
  EXPECT_EQ(ReadFile(folder / "starts").value(), "xxxx");
}

TEST(CpuJit, SaysThatThereIsNoCompiler) {
  const ScratchFolder empty;
  const ScratchVariable path("PATH", empty.path()), unset("CINN_LIKE_CXX", "");
  EXPECT_THAT(ObjectOf("return 1;"), AllOf(FailsWith("needs a C++ compiler"), FailsWith("g++")));
  const ScratchVariable named("CINN_LIKE_CXX", "g++ -O3");
  EXPECT_THAT(ObjectOf("return 1;"), FailsWith("CINN_LIKE_CXX is 'g++ -O3', which is not"));
}

TEST(CpuJit, TellsACompilerThatCannotServeFromABadKernel) {
  EXPECT_THAT(ObjectOf("return nothing;"),
              AllOf(FailsWith("failed on kernel 'entry'"), FailsWith("nothing")));

  const ScratchVariable own("CINN_LIKE_CXX", FindCxxCompiler(HostCpu())->path);
  const Target foreign = CpuTarget(HostHas(Cpu::kNeon) ? Cpu::kAvx2 : Cpu::kNeon);
  EXPECT_THAT(ObjectOf("return 1;", {}, foreign),
              FailsWith("cannot make code for " + foreign.name()));

  const ScratchFolder folder;
  const ScratchVariable idle("CINN_LIKE_CXX", Script(folder / "idle", "exit 0"));
  EXPECT_THAT(ObjectOf("return 1;"), FailsWith("made no shared object"));
}

TEST(CpuJit, ACompilerThatStopsHalfWayLeavesNothingBehind) {
  const ScratchFolder folder, temporary;
  const std::string real = absl::StrCat("'", FindCxxCompiler(HostCpu())->path, "' \"$@\"; ");
  const ScratchVariable place("TMPDIR", temporary.path());
  for (const auto& [commands, message] :
       {std::pair<std::string, std::string>(real + "truncate -s -9 \"$3\"", "only part of one"),
        {"mktemp; kill -KILL $$", "ended by signal 9"}}) {
    const ScratchVariable compiler("CINN_LIKE_CXX", Script(folder / "c++", commands));
    EXPECT_THAT(ObjectOf("return 1;", {.cache_dir = temporary / "cache"}), FailsWith(message));
    EXPECT_THAT(temporary.Files(), IsEmpty());
  }
}

TEST(CpuJit, NamesATemporaryFolderThatIsMissing) {
  const ScratchFolder folder;
  const ScratchVariable place("TMPDIR", folder / "absent");
  EXPECT_THAT(ObjectOf("return 1;"), FailsWith("absent: cannot make a temporary folder"));
}

}  // namespace
}  // namespace cinn_like
