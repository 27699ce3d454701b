// Whole-file reads and writes. Every message names the file.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "hlir/status.h"

namespace cinn_like {

absl::StatusOr<std::string> ReadFile(const std::string& path);

enum class FileAccess { kByUmask, kOwnerOnly };

// Afterwards `path` holds either all of `contents` or what it held before, also if the process is
// killed or the disk fills. A device or a pipe, such as /dev/stdout, is written in place.
absl::Status WriteFileAtomically(const std::string& path, absl::string_view contents,
                                 FileAccess access = FileAccess::kByUmask);
// The same for contents in several parts, which saves joining large ones.
absl::Status WritePartsAtomically(const std::string& path,
                                  absl::Span<const absl::string_view> parts,
                                  FileAccess access = FileAccess::kByUmask);

}  // namespace cinn_like
