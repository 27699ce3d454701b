// Temporary files and folders, of which a process that is killed leaves none behind for long.
#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include "hlir/status.h"

namespace cinn_like {

// A name in `folder` that nothing has. This also removes whatever of this user's has had such a
// name there, unchanged, for an hour.
std::filesystem::path NewTemporaryPath(const std::filesystem::path& folder);

// A folder that only this user can enter, and that goes with its contents.
class TemporaryFolder {
 public:
  // Within $TMPDIR, or /tmp.
  static absl::StatusOr<TemporaryFolder> Make();
  TemporaryFolder(TemporaryFolder&& other) noexcept : path_(std::exchange(other.path_, "")) {}
  ~TemporaryFolder();

  // An absolute path.
  std::string PathOf(absl::string_view name) const { return absl::StrCat(path_, "/", name); }

 private:
  explicit TemporaryFolder(std::string path) : path_(std::move(path)) {}

  std::string path_;
};

}  // namespace cinn_like
