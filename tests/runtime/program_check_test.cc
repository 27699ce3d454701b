#include "runtime/program/program_check.h"

#include "absl/strings/str_replace.h"
#include "tests/runtime/sample_program.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

// Validates the sample with `text` merged into it. In it, <5> is the size 5.
absl::Status ValidateWith(const std::string& text) {
  Program program = SampleProgram();
  Merge(absl::StrReplaceAll(text, {{"<", "{ constant: "}, {">", "}"}}), program.code);
  return ValidateProgram(program);
}

absl::Status ValidateLaunch(const std::string& text) {
  return ValidateWith("steps { variants { blocks <1> threads: 1 " + text + "} }");
}

absl::Status ValidateArgument(const std::string& text) {
  return ValidateLaunch("arguments {" + text + "}");
}

// A 1x2 by 2x1 product of x with itself, into y.
absl::Status ValidateCall(const std::string& text) {
  return ValidateLaunch(
      "arguments { size <8> } arguments { space: OUTPUT size <8> written: true } "
      "library { dtype: 'float32' m <1> n <1> k <2> batch <1> a {} b { leading <1> } d { argument: "
      "1 } " +
      text + "}");
}

TEST(ProgramCheck, TakesAnyArchitectureFromSm80) {
  EXPECT_EQ(ParseArch("sm_121").value(), 121);
  for (const char* name : {"", "90", "sm_70", "sm_90a", "sm_+90", "sm_090", "cpu"}) {
    EXPECT_THAT(ParseArch(name), FailsWith("is not a GPU of sm_75 or later")) << name;
  }
}

TEST(ProgramCheck, ChecksTensorsAndSizes) {
  EXPECT_THAT(ValidateWith(""), Succeeds());
  EXPECT_THAT(ValidateWith("inputs { name: 'x' dtype: 'bool' }"), FailsWith("two inputs"));
  EXPECT_THAT(ValidateWith("inputs { name: 'z' dtype: 'half' }"), FailsWith("unknown type 'half'"));
  EXPECT_THAT(ValidateWith("inputs { dtype: 'bool' shape <-1> }"), FailsWith("negative extent"));
  EXPECT_THAT(ValidateWith("inputs { dtype: 'bool' shape <4294967296> shape <4294967296> }"),
              FailsWith("above the limit"));
  EXPECT_THAT(ValidateWith("outputs { name: 'z' dtype: 'bool' }"), FailsWith("writes output 'z'"));
  EXPECT_THAT(ValidateWith("arena { bytes <-1> }"), FailsWith("a slice's size is -1"));
  EXPECT_THAT(ValidateWith("counter_bytes <-1>"), FailsWith("the counters' size is -1"));
  EXPECT_THAT(ValidateWith("kernels { name: 'k' }"), FailsWith("'k' has not been compiled"));
  EXPECT_THAT(ValidateWith("report { launches {} }"), FailsWith("the report has 1 launches"));
}

TEST(ProgramCheck, NothingRefersForwardOrToWhatIsAbsent) {
  EXPECT_THAT(ValidateWith("formulas { op: ADD a { formula: 1 } }"),
              FailsWith("formula 0: an operand is 1"));
  EXPECT_THAT(ValidateWith("formulas {}"), FailsWith("the dimension is 0"));
  EXPECT_THAT(ValidateWith("formulas { op: 99 }"), FailsWith("the operation is 99"));
  EXPECT_THAT(ValidateWith("arena { after: 1 }"), FailsWith("slice 1: a slice before it is 1"));
  EXPECT_THAT(ValidateWith("dimensions { name: 'n' }"), FailsWith("dimension 'n'"));
  EXPECT_THAT(ValidateWith("counter_bytes { formula: 1 }"), FailsWith("a formula's number"));
  EXPECT_THAT(ValidateArgument("space: VALUE value { formula: -1 }"),
              FailsWith("a formula's number"));
}

TEST(ProgramCheck, ChecksLaunches) {
  EXPECT_THAT(ValidateLaunch("kernel: -1"), FailsWith("step 2: variant 0: the kernel is -1"));
  EXPECT_THAT(ValidateLaunch("blocks <-1>"), FailsWith("the block count is -1"));
  EXPECT_THAT(ValidateLaunch("threads: 1025"), FailsWith("the block size"));
  EXPECT_THAT(ValidateLaunch("shared_bytes <-1>"), FailsWith("the shared memory"));
  EXPECT_THAT(ValidateLaunch("blocks <3> cluster: 2"), FailsWith("do not divide"));
  EXPECT_THAT(ValidateLaunch("conditions <1>"), FailsWith("always applies"));
  EXPECT_THAT(ValidateWith("steps {}"), FailsWith("always applies"));
}

TEST(ProgramCheck, KeepsArgumentsInsideTheirBuffers) {
  EXPECT_THAT(ValidateArgument("space: ARENA offset <264>"), Succeeds());
  EXPECT_THAT(ValidateArgument("space: 7"), FailsWith("argument 0: the space is 7"));
  EXPECT_THAT(ValidateArgument("space: CONSTANT index: 1"), FailsWith("the index is 1"));
  EXPECT_THAT(ValidateArgument("space: ARENA index: 1"), FailsWith("the index is 1"));
  EXPECT_THAT(ValidateArgument("space: INPUT offset <-4>"), FailsWith("the offset is -4"));
  EXPECT_THAT(ValidateArgument("space: OUTPUT offset <4> size <5>"), FailsWith("the size is 5"));
  EXPECT_THAT(ValidateArgument("space: STATUS size <8>"), FailsWith("the size is 8"));
  EXPECT_THAT(ValidateArgument("space: ARENA offset <8> size <0x7fffffffffffffff>"),
              FailsWith("the size is"));
  EXPECT_THAT(ValidateArgument("space: INPUT written: true"), FailsWith("writes to an input"));
}

TEST(ProgramCheck, KeepsTensorMapsInsideTheirArguments) {
  const auto map = [](const std::string& text) {
    return ValidateArgument(
        "space: ARENA size <256> tensor_map { element_bytes: 4 extents <4> box: [4, 1] " + text +
        "}");
  };
  EXPECT_THAT(map("extents <16> stride_bytes <16>"), Succeeds());
  EXPECT_THAT(map("extents <16> stride_bytes <16> offset_bytes <16>"),
              FailsWith("reaches past its 256"));
  EXPECT_THAT(map("extents <0> stride_bytes <16> offset_bytes <1024>"), Succeeds());
  EXPECT_THAT(map("extents <16>"), FailsWith("differ in rank"));
}

TEST(ProgramCheck, KeepsMatricesInsideTheirArguments) {
  EXPECT_THAT(ValidateCall(""), Succeeds());
  EXPECT_THAT(ValidateCall("a { offset <1> }"), FailsWith("A reaches past its 8 bytes"));
  EXPECT_THAT(ValidateCall("b { leading <2> }"), FailsWith("B reaches past"));
  EXPECT_THAT(ValidateCall("b { leading <2> column_major: true }"), Succeeds());
  EXPECT_THAT(ValidateCall("batch <3> d { batch_stride <1> }"), FailsWith("D reaches past"));
  EXPECT_THAT(ValidateCall("bias { offset <2> }"), FailsWith("the bias reaches past"));
  EXPECT_THAT(ValidateCall("c { argument: 2 }"), FailsWith("a matrix's argument is 2"));
  EXPECT_THAT(ValidateCall("d { argument: 0 }"), FailsWith("D is not writable"));
  EXPECT_THAT(ValidateCall("dtype: 'int8'"), FailsWith("not a float type"));
}

}  // namespace
}  // namespace cinn_like
