#include "hlir/readers/model_limits.h"

#include <google/protobuf/stubs/common.h>

#include <algorithm>

#include "absl/strings/escaping.h"

namespace cinn_like {
namespace {

constexpr size_t kLongestName = 4096;
constexpr size_t kLongestLabel = 512;

// By the rule that Protobuf applies to a program's strings.
bool IsUtf8(absl::string_view text) {
  return google::protobuf::internal::IsStructurallyValidUTF8(text.data(),
                                                             static_cast<int>(text.size()));
}

}  // namespace

absl::Status CheckOpCount(int64_t ops) {
  if (ops <= kMaxOps) return absl::OkStatus();
  return BadInput("the model passes the limit of ", kMaxOps, " ops");
}

absl::Status CheckDimensionCount(int64_t dimensions) {
  if (dimensions <= kMaxDimensions) return absl::OkStatus();
  return BadInput("the model passes the limit of ", kMaxDimensions, " symbolic dimensions");
}

absl::Status CheckPublicName(absl::string_view name) {
  if (name.size() > kLongestName) {
    return BadInput("a name of ", name.size(), " bytes passes the limit of ", kLongestName);
  }
  if (name.find('\0') != name.npos) return BadInput("the name '", LabelFor(name), "' holds a NUL");
  if (IsUtf8(name)) return absl::OkStatus();
  return BadInput("the name '", LabelFor(name), "' is not UTF-8; save the model in that encoding");
}

std::string LabelFor(absl::string_view name) {
  size_t end = std::min(name.size(), kLongestLabel);
  // Not in the middle of a character.
  while (end > 0 && end < name.size() && (name[end] & 0xC0) == 0x80) --end;
  const absl::string_view kept = name.substr(0, end);
  return absl::StrCat(IsUtf8(kept) ? std::string(kept) : absl::CHexEscape(kept),
                      end < name.size() ? "..." : "");
}

}  // namespace cinn_like
