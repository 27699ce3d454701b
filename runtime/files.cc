#include "runtime/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <new>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "runtime/temporary_folder.h"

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

// Standard output or error if it leads to that file, as /dev/stdout does after `>> log`. Else -1.
int StandardStreamTo(const struct stat& file) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat info = {};
    if (fstat(stream, &info) == 0 && info.st_dev == file.st_dev && info.st_ino == file.st_ino)
      return stream;
  }
  return -1;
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
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (const int stream = exists ? StandardStreamTo(old) : -1;
      exists && (stream >= 0 || !S_ISREG(old.st_mode))) {
    const int file =
        stream >= 0 ? fcntl(stream, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), O_WRONLY | O_CLOEXEC);
    return file >= 0 && WriteAndClose(file, parts) ? absl::OkStatus() : LastError(path, "write");
  }
  // A rename heeds neither the old file's permissions, nor that it is a symbolic link.
  const bool inherits = exists && access == FileAccess::kByUmask;
  if (inherits && eaccess(path.c_str(), W_OK) != 0) return LastError(path, "write");
  std::error_code error;
  const std::filesystem::path destination = inherits && std::filesystem::is_symlink(path, error)
                                                ? std::filesystem::canonical(path, error)
                                                : std::filesystem::path(path);
  const std::filesystem::path temporary = NewTemporaryPath(destination.parent_path());

  const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                        exists || access == FileAccess::kOwnerOnly ? 0600 : 0666);
  if (file < 0) return LastError(path, "write");
  if (inherits) fchmod(file, old.st_mode & 0777);
  if (WriteAndClose(file, parts) && rename(temporary.c_str(), destination.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status failure = LastError(path, "write");
  unlink(temporary.c_str());
  return failure;
}

}  // namespace cinn_like
