#include "cinn_like/cli/destinations.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "runtime/system/files.h"

namespace cinn_like::cli {
namespace {

namespace fs = std::filesystem;

struct File {
  absl::string_view role;
  std::string path;
};

// Equal for two names of one file, whether or not it exists yet.
fs::path Resolved(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : resolved;
}

absl::Status CheckWritable(const File& file, const std::string& dump_dir) {
  std::error_code error;
  if (fs::is_directory(file.path, error))
    return BadInput(file.path, ": cannot write: it is a folder");
  if (access(file.path.c_str(), W_OK) != 0 && errno == EACCES)
    return BadInput(file.path, ": cannot write: ", std::generic_category().message(errno));
  const fs::path folder = Resolved(file.path).parent_path() / "";
  // The dump makes its folder, and those above it, first.
  if (!dump_dir.empty() && (Resolved(dump_dir) / "").native().starts_with(folder.native()))
    return absl::OkStatus();
  if (access(folder.c_str(), W_OK) == 0) return absl::OkStatus();
  return BadInput(file.path, ": cannot write: ", std::generic_category().message(errno));
}

std::vector<File> FilesToWrite(const Invocation& invocation) {
  return {{"--output", invocation.output}, {"--outputs", invocation.outputs},
          {"--report", invocation.report}, {"--html", invocation.html},
          {"--dot", invocation.dot},       {"--trace", invocation.trace}};
}

}  // namespace

absl::Status CheckDestinations(const Invocation& invocation) {
  std::vector<File> taken;
  for (const File& file : FilesToWrite(invocation)) {
    // A device or a pipe, such as /dev/stdout, is written in place and replaces nothing.
    if (std::error_code error; file.path.empty() || fs::is_other(file.path, error)) continue;
    RETURN_IF_ERROR(CheckWritable(file, invocation.dump_dir));
    for (const File& other : taken) {
      if (Resolved(other.path) == Resolved(file.path))
        return BadInput(file.path, ": ", file.role, " would overwrite ", other.role);
    }
    taken.push_back(file);
  }
  return absl::OkStatus();
}

absl::Status CheckDestinationsSpareSources(const Invocation& invocation) {
  for (const File& file : FilesToWrite(invocation))
    RETURN_IF_ERROR(Within(file.role, CheckIsNoSource(file.path)));
  return absl::OkStatus();
}

}  // namespace cinn_like::cli
