#include "cinn_like/options/settings.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace cinn_like {
namespace {

bool ParseSize(absl::string_view text, int64_t* size) {
  return absl::SimpleAtoi(text, size) && *size >= 0;
}

// MIN..MAX, or MIN..MAX:TYPICAL.
absl::StatusOr<OpenDimension> ParseRange(absl::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, absl::MaxSplits(':', 1));
  const std::pair<absl::string_view, absl::string_view> ends =
      absl::StrSplit(parts[0], absl::MaxSplits("..", 1));
  OpenDimension open;
  if (!ParseSize(ends.first, &open.range.min) || !ParseSize(ends.second, &open.range.max) ||
      (parts.size() > 1 && !ParseSize(parts[1], &open.typical.emplace()))) {
    return BadInput("a range is MIN..MAX or MIN..MAX:TYPICAL, with whole sizes of 0 or more");
  }
  const auto [min, max] = open.range;
  if (min > max) return BadInput("the range is empty");
  if (max > kMaxElements) return BadInput("the range passes the limit of 2^40");
  if (open.typical && (*open.typical < min || *open.typical > max))
    return BadInput("the typical size is outside the range");
  return open;
}

}  // namespace

absl::Status Settings::AddDims(absl::string_view text) {
  for (absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const size_t equals = item.rfind('=');
    const absl::string_view value = equals == item.npos ? "" : item.substr(equals + 1);
    const std::string name(absl::StripAsciiWhitespace(item.substr(0, equals)));
    if (dims.contains(name) || open_dims.contains(name)) {
      return BadInput("--dims: '", name, "' is given twice");
    }
    if (value.find("..") != value.npos) {
      const absl::StatusOr<OpenDimension> open = ParseRange(value);
      RETURN_IF_ERROR(Within(absl::StrCat("--dims: '", item, "'"), open.status()));
      open_dims[name] = *open;
    } else if (!ParseSize(value, &dims[name])) {
      return BadInput("--dims: '", item,
                      "' is not NAME=SIZE with a whole SIZE of 0 or more, or NAME=MIN..MAX");
    }
  }
  return absl::OkStatus();
}

absl::Status Settings::AddTargets(absl::string_view text) {
  for (absl::string_view name : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(const Target target, TargetNamed(name));
    if (std::ranges::count(targets, target.name(), &Target::name) > 0) {
      return BadInput("--target: ", name, " is given twice");
    }
    targets.push_back(target);
  }
  std::ranges::sort(targets, {}, &Target::age);
  return absl::OkStatus();
}

absl::Status Settings::AddInPlace(absl::string_view text) {
  for (absl::string_view item : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> names = absl::StrSplit(item, absl::MaxSplits('=', 1));
    if (names.second.empty()) return BadInput("--in_place: '", item, "' is not OUTPUT=INPUT");
    if (!in_place.insert(names).second)
      return BadInput("--in_place: '", names.first, "' is given twice");
  }
  return absl::OkStatus();
}

absl::Status Settings::AddOps(absl::string_view text) {
  for (absl::string_view item : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> op = absl::StrSplit(item, absl::MaxSplits('=', 1));
    if (!ops.insert(op).second) return BadInput("--ops: '", op.first, "' is given twice");
  }
  return absl::OkStatus();
}

}  // namespace cinn_like
