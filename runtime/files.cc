#include "runtime/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <new>
#include <random>
#include <system_error>

#include "absl/cleanup/cleanup.h"

namespace cinn_like {
namespace {

absl::Status LastError(absl::string_view path, absl::string_view action) {
  const int error = errno;
  return {absl::ErrnoToStatusCode(error),
          absl::StrCat(path, ": cannot ", action, ": ", std::generic_category().message(error))};
}

absl::StatusOr<std::string> ReadToEnd(int file, const std::string& path) {
  // The size is only a hint: a pipe has none. One byte more lets the last read see the end.
  struct stat info = {};
  fstat(file, &info);
  std::string contents(std::max<size_t>(info.st_size + 1, 4096), '\0');
  for (size_t filled = 0;;) {
    if (filled == contents.size()) contents.resize(2 * filled);
    const ssize_t count = read(file, contents.data() + filled, contents.size() - filled);
    if (count < 0 && errno != EINTR) return LastError(path, "read");
    if (count > 0) filled += count;
    if (count == 0) {
      contents.resize(filled);
      return contents;
    }
  }
}

// Closes `file` whatever happens. On failure errno has the cause.
bool WriteAndClose(int file, absl::Span<const absl::string_view> parts) {
  for (absl::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t count = write(file, part.data(), part.size());
      if (count >= 0) {
        part.remove_prefix(count);
      } else if (const int error = errno; error != EINTR) {
        close(file);
        errno = error;
        return false;
      }
    }
  }
  return close(file) == 0;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return LastError(path, "read");
  const absl::Cleanup close_file = [file] { close(file); };
  try {
    return ReadToEnd(file, path);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(absl::StrCat(path, ": too large for this host's memory"));
  }
}

absl::StatusOr<std::string> ReadDataFile(const std::string& path) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  if (!bytes.starts_with("version https://git-lfs")) return bytes;
  return BadInput(path, ": this is a Git LFS pointer, not the data: run `git lfs pull`");
}

absl::Status MakeFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? BadInput(path, ": cannot make this folder: ", error.message()) : absl::OkStatus();
}

absl::Status WriteFileAtomically(const std::string& path, absl::string_view contents,
                                 FileAccess access) {
  return WritePartsAtomically(path, {contents}, access);
}

absl::Status WritePartsAtomically(const std::string& path,
                                  absl::Span<const absl::string_view> parts, FileAccess access) {
  struct stat info = {};
  if (stat(path.c_str(), &info) == 0 && !S_ISREG(info.st_mode)) {
    const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    return file >= 0 && WriteAndClose(file, parts) ? absl::OkStatus() : LastError(path, "write");
  }

  // Renaming onto a symbolic link would replace the link, not the file that it names.
  std::error_code is_new;
  std::filesystem::path destination = std::filesystem::canonical(path, is_new);
  if (is_new) destination = path;
  std::random_device random;
  const std::filesystem::path temporary =
      destination.parent_path() /
      absl::StrCat(".partial-", absl::Hex(random()), absl::Hex(random()));

  const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                        access == FileAccess::kOwnerOnly ? 0600 : 0666);
  if (file < 0) return LastError(path, "write");
  if (WriteAndClose(file, parts) && rename(temporary.c_str(), destination.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status failure = LastError(path, "write");
  unlink(temporary.c_str());
  return failure;
}

}  // namespace cinn_like
