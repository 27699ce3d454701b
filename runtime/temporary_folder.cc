#include "runtime/temporary_folder.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace cinn_like {

absl::StatusOr<TemporaryFolder> TemporaryFolder::Make() {
  const char* const named = std::getenv("TMPDIR");
  std::error_code ignored;
  const std::filesystem::path parent =
      std::filesystem::absolute(named != nullptr && named[0] != '\0' ? named : "/tmp", ignored);
  std::string path = parent / "cinn_like-XXXXXX";
  if (mkdtemp(path.data()) != nullptr) return TemporaryFolder(std::move(path));
  const std::string cause = std::generic_category().message(errno);
  return absl::FailedPreconditionError(absl::StrCat(parent.string(),
                                                    ": cannot make a temporary folder: ", cause,
                                                    "; TMPDIR names another place"));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

}  // namespace cinn_like
