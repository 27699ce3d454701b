#include "hlir/readers/model_file.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <limits>
#include <memory>
#include <system_error>

namespace cinn_like {
namespace {

constexpr absl::string_view kLfsPointerStart = "version https://git-lfs";
constexpr int64_t kLargestLfsPointer = 1024;

absl::Status LastError() {
  const int error = errno;
  return {absl::ErrnoToStatusCode(error),
          absl::StrCat("cannot read: ", std::generic_category().message(error))};
}

absl::StatusOr<std::string> ReadRange(const std::string& path, int64_t offset, int64_t count) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr || fseeko(file.get(), offset, SEEK_SET) != 0) return LastError();
  std::string bytes(count, '\0');
  if (std::fread(bytes.data(), 1, count, file.get()) == count) return bytes;
  return std::ferror(file.get()) != 0 ? LastError() : BadInput("it shrank while it was read");
}

}  // namespace

absl::StatusOr<int64_t> ModelFileSize(const std::string& path) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return LastError();
  if (S_ISDIR(info.st_mode)) return BadInput("is a folder, not a file");
  if (!S_ISREG(info.st_mode)) return BadInput("is not a regular file");
  if (info.st_size >= kLfsPointerStart.size() && info.st_size <= kLargestLfsPointer) {
    ASSIGN_OR_RETURN(const std::string start, ReadRange(path, 0, kLfsPointerStart.size()));
    if (start == kLfsPointerStart) {
      return BadInput("is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`");
    }
  }
  return info.st_size;
}

absl::StatusOr<std::string> ReadModelBytes(const std::string& path, int64_t offset, int64_t count) {
  ASSIGN_OR_RETURN(const int64_t size, ModelFileSize(path));
  if (offset < 0 || count < 0 || offset > size || count > size - offset) {
    return BadInput("has ", size, " bytes, too few for ", count, " at offset ", offset);
  }
  return ReadRange(path, offset, count);
}

absl::StatusOr<std::string> ReadMessageFile(const std::string& path) {
  ASSIGN_OR_RETURN(const int64_t size, ModelFileSize(path));
  if (size == 0) return BadInput("the file is empty");
  if (size > std::numeric_limits<int32_t>::max()) {
    return BadInput("has ", size, " bytes, more than the 2 GiB that Protobuf can read");
  }
  return ReadRange(path, 0, size);
}

}  // namespace cinn_like
