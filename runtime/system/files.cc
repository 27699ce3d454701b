#include "runtime/system/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <new>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "hlir/source_files.h"
#include "runtime/system/temporary_folder.h"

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

bool WriteParts(int file, absl::Span<const absl::string_view> parts) {
  for (absl::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t count = write(file, part.data(), part.size());
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) part.remove_prefix(count);
    }
  }
  return true;
}

// A file system that cannot sync at all is no failure.
bool SyncToDisk(int file) {
  return TEMP_FAILURE_RETRY(fsync(file)) == 0 || errno == EINVAL || errno == ENOTSUP;
}

// Closes `file` whatever happens. On failure errno has the cause.
bool WriteAndClose(int file, absl::Span<const absl::string_view> parts, bool syncs = false) {
  if (WriteParts(file, parts) && (!syncs || SyncToDisk(file))) return close(file) == 0;
  const int error = errno;
  close(file);
  errno = error;
  return false;
}

// Makes a rename last. Should this fail, a power cut still leaves one whole file or the other.
void SyncFolder(const std::filesystem::path& path) {
  const int folder = open((path / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  SyncToDisk(folder);
  close(folder);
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
  SourceFiles::Note(path);
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  if (!bytes.starts_with("version https://git-lfs")) return bytes;
  return BadInput(path, ": this is a Git LFS pointer, not the data: run `git lfs pull`");
}

absl::Status MakeFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? BadInput(path, ": cannot make this folder: ", error.message()) : absl::OkStatus();
}

absl::Status CheckIsNoSource(const std::string& path) {
  const std::optional<std::string> source = SourceFiles::Find(path);
  if (!source) return absl::OkStatus();
  return BadInput(path, ": writing it would overwrite ", *source, ", which the command reads");
}

absl::Status WriteFileAtomically(const std::string& path, absl::string_view contents, FileUse use) {
  return WritePartsAtomically(path, {contents}, use);
}

absl::Status WritePartsAtomically(const std::string& path,
                                  absl::Span<const absl::string_view> parts, FileUse use) {
  RETURN_IF_ERROR(CheckIsNoSource(path));
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (const int stream = exists ? StandardStreamTo(old) : -1;
      exists && (stream >= 0 || !S_ISREG(old.st_mode))) {
    const int file =
        stream >= 0 ? fcntl(stream, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), O_WRONLY | O_CLOEXEC);
    return file >= 0 && WriteAndClose(file, parts) ? absl::OkStatus() : LastError(path, "write");
  }
  // A rename heeds neither the old file's permissions, nor that it is a symbolic link.
  const bool for_user = use == FileUse::kForUser;
  const bool inherits = exists && for_user;
  if (inherits && eaccess(path.c_str(), W_OK) != 0) return LastError(path, "write");
  std::error_code error;
  const std::filesystem::path destination = inherits && std::filesystem::is_symlink(path, error)
                                                ? std::filesystem::canonical(path, error)
                                                : std::filesystem::path(path);
  const std::filesystem::path temporary = NewTemporaryPath(destination.parent_path());

  const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                        exists || !for_user ? 0600 : 0666);
  if (file < 0) return LastError(path, "write");
  if (inherits) fchmod(file, old.st_mode & 0777);
  if (WriteAndClose(file, parts, /*syncs=*/for_user) &&
      rename(temporary.c_str(), destination.c_str()) == 0) {
    if (for_user) SyncFolder(destination.parent_path());
    return absl::OkStatus();
  }
  absl::Status failure = LastError(path, "write");
  unlink(temporary.c_str());
  return failure;
}

}  // namespace cinn_like
