#include "runtime/jit/kernel_cache.h"

#include <atomic>
#include <thread>

#include "runtime/system/files.h"
#include "tests/runtime/ordinary_user.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

namespace fs = std::filesystem;

CompiledKernel Sample() { return {"ptx", std::string("cu\0bin", 6), 32, 8}; }

TEST(KernelCache, FindsWhatAnotherInstanceStored) {
  const ScratchFolder folder;
  KernelCache(folder / "new/folder").Store("key", Sample());
  EXPECT_EQ(KernelCache(folder / "new/folder").Find("key"), Sample());
  EXPECT_EQ(KernelCache(folder / "new/folder").Find("other key"), std::nullopt);
}

TEST(KernelCache, AnyDamageIsAMissThatTheNextStoreMends) {
  const ScratchFolder folder;
  const KernelCache cache(folder.path());
  cache.Store("key", Sample());
  const std::string path = folder.Files().at(0), entry = ReadFile(path).value();
  for (size_t i = 0; i < entry.size(); ++i) {
    std::string flipped = entry;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, entry.substr(0, i)}) {
      ASSERT_THAT(WriteFileAtomically(path, damaged), Succeeds());
      EXPECT_EQ(cache.Find("key"), std::nullopt) << "at byte " << i;
    }
  }
  cache.Store("key", Sample());
  EXPECT_EQ(cache.Find("key"), Sample());
}

TEST(KernelCache, KeepsNothingWithoutAUsableFolder) {
  const ScratchFolder folder;
  ASSERT_THAT(WriteFileAtomically(folder / "file", ""), Succeeds());
  for (const std::string& place : {std::string(), folder / "file", folder / "file/below"}) {
    const KernelCache cache(place);
    cache.Store("key", Sample());
    EXPECT_EQ(cache.Find("key"), std::nullopt);
  }
}

TEST(KernelCache, IsPrivateAndDistrustsAFolderThatIsNot) {
  const ScratchFolder folder;
  KernelCache(folder.path()).Store("key", Sample());
  for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none);
  }
  fs::permissions(*fs::directory_iterator(folder.path()), fs::perms::all);
  EXPECT_EQ(KernelCache(folder.path()).Find("key"), std::nullopt);
}

TEST(KernelCache, DistrustsAnotherUsersFolderAndALinkToItsOwn) {
  const ScratchFolder folder;
  KernelCache(folder / "real").Store("key", Sample());
  const fs::path root = *fs::directory_iterator(folder / "real");
  fs::create_symlink(root, folder / root.filename());
  EXPECT_EQ(KernelCache(folder.path()).Find("key"), std::nullopt);
  if (chown(root.c_str(), kNobody, kNobody) != 0) GTEST_SKIP() << "only root can give it away";
  EXPECT_EQ(KernelCache(folder / "real").Find("key"), std::nullopt);
}

TEST(KernelCache, KeepsToTheFolderThatItChecked) {
  const ScratchFolder folder;
  KernelCache(folder / "other").Store("key", Sample());
  const KernelCache cache(folder / "own");
  fs::rename(folder / "own", folder / "moved");
  fs::rename(folder / "other", folder / "own");
  EXPECT_EQ(cache.Find("key"), std::nullopt);
  cache.Store("later", Sample());
  EXPECT_EQ(KernelCache(folder / "own").Find("later"), std::nullopt);
  EXPECT_EQ(KernelCache(folder / "moved").Find("later"), Sample());
}

TEST(KernelCache, WhenReadOnlyStillHitsAndKeepsNothingNew) {
  const ScratchFolder folder;
  EXPECT_TRUE(SucceedsAsAnOrdinaryUser(folder, [&] {
    KernelCache(folder.path()).Store("key", Sample());
    const auto change_all = [&](fs::perm_options how) {
      for (const auto& entry : fs::recursive_directory_iterator(folder.path()))
        fs::permissions(entry, fs::perms::owner_write, how);
    };
    change_all(fs::perm_options::remove);
    const KernelCache cache(folder.path());
    cache.Store("other", Sample());
    EXPECT_EQ(cache.Find("other"), std::nullopt);
    EXPECT_EQ(cache.Find("key"), Sample());
    change_all(fs::perm_options::add);
    cache.Store("other", Sample());
    EXPECT_EQ(cache.Find("other"), Sample());
  }));
}

TEST(KernelCache, AnEntryThatIsTooLargeDrivesOutNoOther) {
  const ScratchFolder folder;
  const KernelCache cache(folder.path(), 16'000);
  cache.Store("key", Sample());
  for (int i = 0; i < 100; ++i) cache.StoreBytes(absl::StrCat(i), std::string(2000, 'x'));
  EXPECT_EQ(cache.Find("key"), Sample());
}

TEST(KernelCache, PastItsLimitDropsWhatWasUnusedForLongest) {
  const ScratchFolder folder;
  constexpr int64_t kLimit = 64'000;
  const KernelCache cache(folder.path(), kLimit);
  const CompiledKernel kernel = {std::string(1000, 'p'), "cubin"};
  cache.Store("favourite", kernel);
  for (int i = 0; i < 200; ++i) {
    // The file system's clock is too coarse to order these, so each round is made a day old.
    for (const std::string& file : folder.Files()) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::days(1));
    }
    ASSERT_EQ(cache.Find("favourite"), kernel);
    cache.Store(absl::StrCat(i), kernel);
  }
  int64_t total = 0;
  for (const std::string& file : folder.Files()) total += fs::file_size(file);
  EXPECT_LE(total, kLimit);
  EXPECT_EQ(cache.Find("199"), kernel);
}

TEST(KernelCache, ReadersNeverSeeAWriteInProgress) {
  const ScratchFolder folder;
  const CompiledKernel kernel = {std::string(50'000, 'p'), "cubin"};
  std::atomic<int> hits = 0;
  {
    std::vector<std::jthread> users;
    for (int i = 0; i < 8; ++i) {
      users.emplace_back([&] {
        const KernelCache cache(folder.path());
        for (int round = 0; round < 20; ++round) {
          cache.Store("key", kernel);
          hits += cache.Find("key") == kernel ? 1 : 0;
        }
      });
    }
  }
  EXPECT_EQ(hits, 160);
  EXPECT_EQ(folder.Files().size(), 1);
}

}  // namespace
}  // namespace cinn_like
