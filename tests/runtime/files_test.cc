#include "runtime/system/files.h"

#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "runtime/system/temporary_folder.h"
#include "tests/runtime/ordinary_user.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::ElementsAre;

TEST(Files, ReadsBackWhatWasWritten) {
  const ScratchFolder folder;
  const std::string binary("a\0b", 3), large(100'000, 'x');
  ASSERT_THAT(WritePartsAtomically(folder / "f", {binary, "", large}), Succeeds());
  EXPECT_EQ(ReadFile(folder / "f").value(), binary + large);
  ASSERT_THAT(WriteFileAtomically(folder / "f", ""), Succeeds());
  EXPECT_EQ(ReadFile(folder / "f").value(), "");
}

TEST(Files, ErrorsNameTheFileAndTheCause) {
  const ScratchFolder folder;
  EXPECT_THAT(ReadFile(folder / "gone"), FailsWith("gone: cannot read: No such file"));
  EXPECT_THAT(ReadFile(folder.path()), FailsWith("Is a directory"));
  EXPECT_THAT(WriteFileAtomically(folder / "no/f", "x"), FailsWith("no/f: cannot write: No such"));
  EXPECT_THAT(WriteFileAtomically(folder.path(), "x"), FailsWith("Is a directory"));
}

TEST(Files, AWriteThatRunsOutOfRoomLeavesTheOldFileAndNothingElse) {
  const ScratchFolder folder;
  ASSERT_THAT(WriteFileAtomically(folder / "f", "old"), Succeeds());
  rlimit usual;
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight = {10, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const absl::Status status = WriteFileAtomically(folder / "f", std::string(100, 'x'));
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(status, FailsWith("cannot write"));
  EXPECT_THAT(folder.Files(), ElementsAre(folder / "f"));
  EXPECT_EQ(ReadFile(folder / "f").value(), "old");
}

TEST(Files, WhatAKilledWriterLeftGoesWithAWriteAnHourLater) {
  const ScratchFolder folder;
  for (const char* name : {"f", "cinn_like-backup", ".partial-1"})
    ASSERT_THAT(WriteFileAtomically(folder / name, "old"), Succeeds());
  const ScratchVariable place("TMPDIR", folder.path());
  EXPECT_EXIT(
      {
        const TemporaryFolder unfinished = TemporaryFolder::Make().value();
        WriteFileAtomically(unfinished.PathOf("f"), "").IgnoreError();
        for (const int limit : {RLIMIT_FSIZE, RLIMIT_CORE}) {
          rlimit tight = {};
          getrlimit(limit, &tight);
          tight.rlim_cur = std::min<rlim_t>(10, tight.rlim_max);
          setrlimit(limit, &tight);
        }
        std::signal(SIGXFSZ, SIG_DFL);
        WriteFileAtomically(folder / "f", std::string(100, 'x')).IgnoreError();
      },
      ::testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(ReadFile(folder / "f").value(), "old");
  // They might still be in use.
  ASSERT_THAT(WriteFileAtomically(folder / "f", "new"), Succeeds());
  EXPECT_EQ(folder.Files().size(), 5);

  for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
    last_write_time(entry, entry.last_write_time() - std::chrono::minutes(61));
  ASSERT_THAT(WriteFileAtomically(folder / "f", "newer"), Succeeds());
  EXPECT_THAT(folder.Files(), ::testing::UnorderedElementsAre(folder / "f", folder / ".partial-1",
                                                              folder / "cinn_like-backup"));
}

TEST(Files, KeepsThePermissionsOfWhatItReplacesAndHeedsThem) {
  using std::filesystem::perms;
  const ScratchFolder folder;
  EXPECT_TRUE(SucceedsAsAnOrdinaryUser(folder, [&] {
    ASSERT_THAT(WriteFileAtomically(folder / "f", "old"), Succeeds());
    for (const perms mode : {perms{0600}, perms{0764}}) {
      std::filesystem::permissions(folder / "f", mode);
      ASSERT_THAT(WriteFileAtomically(folder / "f", "new"), Succeeds());
      EXPECT_EQ(std::filesystem::status(folder / "f").permissions(), mode);
    }
    std::filesystem::permissions(folder / "f", perms::owner_read);
    EXPECT_THAT(WriteFileAtomically(folder / "f", "newer"), FailsWith("Permission denied"));
    EXPECT_EQ(ReadFile(folder / "f").value(), "new");
  }));
}

TEST(Files, WritesThroughASymbolicLink) {
  const ScratchFolder folder;
  ASSERT_THAT(WriteFileAtomically(folder / "real", "old"), Succeeds());
  std::filesystem::create_symlink("real", folder / "link");
  ASSERT_THAT(WriteFileAtomically(folder / "link", "new"), Succeeds());
  EXPECT_EQ(ReadFile(folder / "real").value(), "new");
}

TEST(Files, WritesIntoAPipeAndReadsOneToItsEnd) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const std::string contents(10'000, 'x');
  EXPECT_THAT(WriteFileAtomically(absl::StrCat("/dev/fd/", ends[1]), contents), Succeeds());
  close(ends[1]);
  EXPECT_EQ(ReadFile(absl::StrCat("/dev/fd/", ends[0])).value(), contents);
  close(ends[0]);
}

}  // namespace
}  // namespace cinn_like
