#include "runtime/program_file.h"

#include <xxhash.h>

#include <cstring>

#include "runtime/files.h"
#include "tests/runtime/sample_program.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

class ProgramFile : public ::testing::Test {
 protected:
  std::string Save(const proto::Program& program) {
    EXPECT_THAT(SaveProgram(program, path_), Succeeds());
    return ReadFile(path_).value();
  }
  absl::StatusOr<proto::Program> Load(const std::string& bytes) {
    EXPECT_THAT(WriteFileAtomically(path_, bytes), Succeeds());
    return LoadProgram(path_);
  }

  const ScratchFolder folder_;
  const std::string path_ = folder_ / "m.cinn";
};

TEST_F(ProgramFile, RoundTrips) {
  proto::Program program = SampleProgram();
  program.add_constants("");
  program.add_constants(std::string(1000, 'w'));
  for (const char* name : {"a", "b"}) program.mutable_report()->add_launches()->set_name(name);
  EXPECT_EQ(Load(Save(program)).value().DebugString(), program.DebugString());
}

TEST_F(ProgramFile, StillOpensFormatVersion1) {
  EXPECT_EQ(LoadProgram("tests/runtime/fixtures/version1.cinn").value().DebugString(),
            SampleProgram().DebugString());
}

TEST_F(ProgramFile, MeasurementsDoNotChangeTheBytes) {
  proto::Program program = SampleProgram();
  program.mutable_report()->add_launches();
  const std::string plain = Save(program);
  program.mutable_report()->set_compile_ms(12);
  program.mutable_report()->set_median_us(3);
  program.mutable_report()->set_device("simulator");
  program.mutable_report()->mutable_launches(0)->mutable_simulated()->set_blocks_run(1);
  EXPECT_EQ(Save(program), plain);
}

TEST_F(ProgramFile, EveryTruncationAndEveryFlippedByteIsNoticed) {
  const std::string bytes = Save(SampleProgram());
  for (size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_THAT(Load(bytes.substr(0, i)), FailsWith("m.cinn: the file is truncated")) << i;
    std::string flipped = bytes;
    flipped[i] ^= 1;
    EXPECT_THAT(Load(flipped), FailsWith("m.cinn: ")) << i;
  }
}

TEST_F(ProgramFile, OtherFilesAreCalledWhatTheyAre) {
  std::string newer = Save(SampleProgram());
  newer[8] = 2;
  EXPECT_THAT(Load(newer), FailsWith("from a newer version of cinn_like"));
  EXPECT_THAT(Load("some text"), FailsWith("not a compiled cinn_like program"));
  EXPECT_THAT(Load("version https://git-lfs.github.com/spec/v1\n"), FailsWith("Git LFS pointer"));
}

TEST_F(ProgramFile, AGoodChecksumIsNotEnough) {
  proto::Program invalid = SampleProgram();
  invalid.set_arena_bytes(1);
  EXPECT_THAT(Load(Save(invalid)), FailsWith("invalid program: launch 0: argument 2"));

  // The section count, and the first section's offset and size.
  for (const int field : {32, 48, 56}) {
    std::string bytes = Save(SampleProgram());
    std::memset(&bytes[field], 0xff, 8);
    const uint64_t checksum = XXH3_64bits(&bytes[32], bytes.size() - 32);
    std::memcpy(&bytes[24], &checksum, 8);
    EXPECT_THAT(Load(bytes), FailsWith("a section is out of place")) << field;
  }
}

}  // namespace
}  // namespace cinn_like
