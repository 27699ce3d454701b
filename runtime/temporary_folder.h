// A folder that only this user can enter, and that goes with its contents.
#pragma once

#include <string>
#include <utility>

#include "hlir/status.h"

namespace cinn_like {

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
