// Whole-file reads and writes. Every message names the file.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "hlir/status.h"

namespace cinn_like {

absl::StatusOr<std::string> ReadFile(const std::string& path);
// The same for a user's file, which joins the SourceFiles. It refuses a Git LFS pointer that stands
// in for the file.
absl::StatusOr<std::string> ReadDataFile(const std::string& path);

// Reads a file and parses its bytes, which the result may not point into.
template <typename Result>
absl::StatusOr<Result> ParseFile(const std::string& path,
                                 absl::StatusOr<Result> (*parse)(absl::string_view)) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadDataFile(path));
  absl::StatusOr<Result> result = parse(bytes);
  RETURN_IF_ERROR(Within(path, result.status()));
  return result;
}

// With those above it. It may exist already.
absl::Status MakeFolder(const std::string& path);

// Fails if `path` leads to one of the SourceFiles.
absl::Status CheckIsNoSource(const std::string& path);

enum class FileUse {
  // It has the permissions of the file that it replaces, or the umask's, and outlasts a power cut.
  kForUser,
  // A cache entry or a temporary file. Only its owner may read it, and it is not synced.
  kInternal,
};

// Afterwards `path` holds either all of `contents` or what it held before, also if the process is
// killed or the disk fills. A device or a pipe, such as /dev/stdout, is written in place. Fails
// if `path` leads to one of the SourceFiles.
absl::Status WriteFileAtomically(const std::string& path, absl::string_view contents,
                                 FileUse use = FileUse::kForUser);
// The same for contents in several parts, which saves joining large ones.
absl::Status WritePartsAtomically(const std::string& path,
                                  absl::Span<const absl::string_view> parts,
                                  FileUse use = FileUse::kForUser);

}  // namespace cinn_like
