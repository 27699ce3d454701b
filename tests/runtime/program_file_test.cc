#include "runtime/program/program_file.h"

#include <xxhash.h>

#include <cstring>

#include "runtime/system/files.h"
#include "tests/runtime/sample_program.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

std::string Text(const std::vector<Program>& programs) {
  std::string text;
  for (const Program& program : programs) {
    text += program.code.DebugString();
    for (const SharedBytes& constant : program.constants)
      absl::StrAppend(&text, "constant ", constant.view(), "\n");
  }
  return text;
}

class ProgramFile : public ::testing::Test {
 protected:
  std::string Save(const Program& program) { return SaveAll({program}); }
  std::string SaveAll(const std::vector<Program>& programs) {
    EXPECT_THAT(SavePrograms(programs, path_), Succeeds());
    return ReadFile(path_).value();
  }
  absl::StatusOr<std::vector<Program>> Load(const std::string& bytes) {
    EXPECT_THAT(WriteFileAtomically(path_, bytes), Succeeds());
    return LoadPrograms(path_);
  }

  const ScratchFolder folder_;
  const std::string path_ = folder_ / "m.cinn";
};

TEST_F(ProgramFile, RoundTrips) {
  Program program = SampleProgram();
  program.constants.emplace_back(std::string());
  program.constants.emplace_back(std::string(1000, 'w'));
  for (const char* name : {"a", "b"}) program.code.mutable_report()->add_launches()->set_name(name);
  EXPECT_EQ(Text(Load(Save(program)).value()), Text({program}));
}

TEST_F(ProgramFile, StillOpensFormatVersion2) {
  EXPECT_EQ(Text(LoadPrograms("tests/runtime/fixtures/version2.cinn").value()),
            Text({SampleProgram(), OpenProgram()}));
}

TEST_F(ProgramFile, TargetsShareTheirEqualConstants) {
  std::string weights(100'000, 'w');
  std::vector programs = {SampleProgram(), SampleProgram()};
  programs[0].code.set_target("sm_80");
  programs[0].constants.emplace_back(weights);
  programs[1].constants.insert(programs[1].constants.end(),
                               {SharedBytes(weights + "1"), SharedBytes(weights)});
  weights[0] = '2';
  programs[1].constants.emplace_back(weights);
  const std::string bytes = SaveAll(programs);
  EXPECT_EQ(bytes.size() / weights.size(), 3);
  const std::vector<Program> loaded = Load(bytes).value();
  EXPECT_TRUE(Text(loaded) == Text(programs));
  EXPECT_EQ(loaded[0].constants[1].view().data(), loaded[1].constants[2].view().data());
}

TEST_F(ProgramFile, MeasurementsDoNotChangeTheBytes) {
  Program program = SampleProgram();
  program.code.mutable_report()->add_launches();
  const std::string plain = Save(program);
  program.code.mutable_report()->set_compile_ms(12);
  program.code.mutable_report()->set_median_us(3);
  program.code.mutable_report()->set_device("simulator");
  program.code.mutable_report()->mutable_launches(0)->mutable_simulated()->set_blocks_run(1);
  EXPECT_EQ(Save(program), plain);
}

TEST_F(ProgramFile, EveryTruncationAndEveryFlippedByteIsNoticed) {
  const std::string bytes = Save(SampleProgram());
  for (size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_THAT(Load(bytes.substr(0, i)), FailsWith("m.cinn: the file is truncated")) << i;
    std::string flipped = bytes;
    // The lowest bit would turn version 3 into 2, which reads as the same program.
    flipped[i] ^= 4;
    EXPECT_THAT(Load(flipped), FailsWith("m.cinn: ")) << i;
  }
}

TEST_F(ProgramFile, OtherFilesAreCalledWhatTheyAre) {
  std::string newer = Save(SampleProgram());
  newer[8] = 4;
  EXPECT_THAT(Load(newer), FailsWith("from a newer version of cinn_like"));
  std::string older = Save(SampleProgram());
  older[8] = 1;
  EXPECT_THAT(Load(older), FailsWith("compile the model again"));
  EXPECT_THAT(Load("some text"), FailsWith("not a compiled cinn_like program"));
  EXPECT_THAT(Load("version https://git-lfs.github.com/spec/v1\n"), FailsWith("Git LFS pointer"));
}

TEST_F(ProgramFile, AGoodChecksumIsNotEnough) {
  Program invalid = SampleProgram();
  invalid.code.mutable_arena(0)->clear_bytes();
  EXPECT_THAT(Load(Save(invalid)), FailsWith("invalid program: step 0: argument 2"));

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
