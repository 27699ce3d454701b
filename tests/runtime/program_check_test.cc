#include "runtime/program_check.h"

#include "tests/runtime/sample_program.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

// Validates the sample with `text` merged into it.
absl::Status ValidateWith(const std::string& text) {
  proto::Program program = SampleProgram();
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(text, &program));
  return ValidateProgram(program);
}

absl::Status ValidateArgument(const std::string& text) {
  return ValidateWith("launches { blocks: 1 threads: 1 arguments {" + text + "} }");
}

TEST(ProgramCheck, TakesAnyArchitectureFromSm80) {
  EXPECT_EQ(ParseArch("sm_121").value(), 121);
  for (const char* name : {"", "90", "sm_75", "sm_90a", "sm_+90", "sm_090", "cpu"}) {
    EXPECT_THAT(ParseArch(name), FailsWith("is not a GPU of sm_80 or later")) << name;
  }
}

TEST(ProgramCheck, ChecksTensorsAndSizes) {
  EXPECT_THAT(ValidateWith(""), Succeeds());
  EXPECT_THAT(ValidateWith("inputs { name: 'x' dtype: 'bool' }"), FailsWith("two inputs"));
  EXPECT_THAT(ValidateWith("inputs { name: 'z' dtype: 'half' }"), FailsWith("unknown type 'half'"));
  EXPECT_THAT(ValidateWith("inputs { dtype: 'bool' shape: -1 }"), FailsWith("negative extent"));
  EXPECT_THAT(ValidateWith("outputs { dtype: 'bool' shape: [4294967296, 4294967296] }"),
              FailsWith("above the limit"));
  EXPECT_THAT(ValidateWith("outputs { name: 'z' dtype: 'bool' }"), FailsWith("writes output 'z'"));
  EXPECT_THAT(ValidateWith("arena_bytes: -1"), FailsWith("the arena's size is -1"));
  EXPECT_THAT(ValidateWith("counter_bytes: -1"), FailsWith("the counters' size is -1"));
  EXPECT_THAT(ValidateWith("kernels { name: 'k' }"), FailsWith("'k' has not been compiled"));
  EXPECT_THAT(ValidateWith("report { launches {} }"), FailsWith("the report has 1 launches"));
}

TEST(ProgramCheck, ChecksLaunches) {
  EXPECT_THAT(ValidateWith("launches { kernel: -1 }"), FailsWith("launch 2: the kernel is -1"));
  EXPECT_THAT(ValidateWith("launches { threads: 1 }"), FailsWith("the block count is 0"));
  EXPECT_THAT(ValidateWith("launches { blocks: 1 threads: 1025 }"), FailsWith("the block size"));
  EXPECT_THAT(ValidateWith("launches { blocks: 1 threads: 1 shared_bytes: -1 }"),
              FailsWith("the shared memory"));
  EXPECT_THAT(ValidateWith("launches { blocks: 3 threads: 1 cluster: 2 }"),
              FailsWith("do not divide"));
}

TEST(ProgramCheck, KeepsArgumentsInsideTheirBuffers) {
  EXPECT_THAT(ValidateArgument("space: ARENA offset: 264"), Succeeds());
  EXPECT_THAT(ValidateArgument("space: 6"), FailsWith("argument 0: the space is 6"));
  EXPECT_THAT(ValidateArgument("space: CONSTANT index: 1"), FailsWith("the index is 1"));
  EXPECT_THAT(ValidateArgument("space: INPUT offset: -4"), FailsWith("the offset is -4"));
  EXPECT_THAT(ValidateArgument("space: OUTPUT offset: 4 size: 5"), FailsWith("the size is 5"));
  EXPECT_THAT(ValidateArgument("space: STATUS size: 8"), FailsWith("the size is 8"));
  EXPECT_THAT(ValidateArgument("space: ARENA offset: 8 size: 0x7fffffffffffffff"),
              FailsWith("the size is"));
  EXPECT_THAT(ValidateArgument("space: INPUT written: true"), FailsWith("writes to an input"));
}

}  // namespace
}  // namespace cinn_like
