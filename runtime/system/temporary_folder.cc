#include "runtime/system/temporary_folder.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <random>
#include <system_error>

#include "absl/strings/match.h"

namespace cinn_like {
namespace {

namespace fs = std::filesystem;

// What has this prefix gets removed, so it must not be a name that a person would choose.
constexpr absl::string_view kPrefix = ".cinn_like-temporary-";
// Age tells what is abandoned where a lock or a process's number cannot: on a disk that several
// machines or containers share.
constexpr time_t kAbandonedAfterSeconds = 3600;

void RemoveAbandoned(const fs::path& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir((folder / ".").c_str()), closedir);
  if (listing == nullptr) return;
  while (const dirent* const entry = readdir(listing.get())) {
    if (!absl::StartsWith(entry->d_name, kPrefix)) continue;
    const fs::path path = folder / entry->d_name;
    struct stat info = {};
    if (lstat(path.c_str(), &info) == 0 && info.st_uid == geteuid() &&
        info.st_mtime < std::time(nullptr) - kAbandonedAfterSeconds) {
      std::error_code ignored;
      fs::remove_all(path, ignored);
    }
  }
}

}  // namespace

fs::path NewTemporaryPath(const fs::path& folder) {
  RemoveAbandoned(folder);
  std::random_device random;
  return folder / absl::StrCat(kPrefix, absl::Hex(random()), absl::Hex(random()));
}

absl::StatusOr<TemporaryFolder> TemporaryFolder::Make() {
  const char* const named = std::getenv("TMPDIR");
  std::error_code ignored;
  const fs::path parent =
      fs::absolute(named != nullptr && named[0] != '\0' ? named : "/tmp", ignored);
  std::string path = NewTemporaryPath(parent);
  if (mkdir(path.c_str(), 0700) == 0) return TemporaryFolder(std::move(path));
  const std::string cause = std::generic_category().message(errno);
  return absl::FailedPreconditionError(absl::StrCat(parent.string(),
                                                    ": cannot make a temporary folder: ", cause,
                                                    "; TMPDIR names another place"));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  if (!path_.empty()) fs::remove_all(path_, ignored);
}

}  // namespace cinn_like
