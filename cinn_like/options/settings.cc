#include "cinn_like/options/settings.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "hlir/readers/suggestion.h"
#include "runtime/cpu/team.h"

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

absl::Status ParseDims(absl::string_view text, Settings& settings) {
  for (absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const size_t equals = item.rfind('=');
    const absl::string_view value = equals == item.npos ? "" : item.substr(equals + 1);
    const std::string name(absl::StripAsciiWhitespace(item.substr(0, equals)));
    if (settings.dims.contains(name) || settings.open_dims.contains(name)) {
      return BadInput("--dims: '", name, "' is given twice");
    }
    if (value.find("..") != value.npos) {
      const absl::StatusOr<OpenDimension> open = ParseRange(value);
      RETURN_IF_ERROR(Within(absl::StrCat("--dims: '", item, "'"), open.status()));
      settings.open_dims[name] = *open;
    } else if (!ParseSize(value, &settings.dims[name])) {
      return BadInput("--dims: '", item,
                      "' is not NAME=SIZE with a whole SIZE of 0 or more, or NAME=MIN..MAX");
    }
  }
  return absl::OkStatus();
}

absl::Status ParseTargets(absl::string_view text, std::vector<Target>& targets) {
  for (absl::string_view name : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(const Target target, TargetNamed(name));
    if (std::ranges::count(targets, target.name(), &Target::name) > 0) {
      return BadInput("--target: ", name, " is given twice");
    }
    targets.push_back(target);
  }
  std::ranges::sort(targets, {}, [](const Target& target) {
    return std::pair(target.cpu ? target.cpu->isa + 1 : 0, target.arch);
  });
  return absl::OkStatus();
}

absl::Status ParseInPlace(absl::string_view text, std::map<std::string, std::string>& in_place) {
  for (absl::string_view item : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> names = absl::StrSplit(item, absl::MaxSplits('=', 1));
    if (names.second.empty()) return BadInput("--in_place: '", item, "' is not OUTPUT=INPUT");
    if (!in_place.insert(names).second)
      return BadInput("--in_place: '", names.first, "' is given twice");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> ParseThreads(absl::string_view value) {
  int threads = 0;
  if (absl::SimpleAtoi(value, &threads) && threads >= 0 && threads <= kMaxThreads) return threads;
  return BadInput("--threads=", value, ": give 1 to ", kMaxThreads, ", or 0 for every core");
}

absl::Status Settings::Set(absl::string_view flag, absl::string_view value) {
  const auto choose_from = [&](absl::string_view choices) {
    return BadInput("--", flag, "=", value, ": choose one of ", choices);
  };
  if (flag == "dims") return ParseDims(value, *this);
  if (flag == "target") return ParseTargets(value, targets);
  if (flag == "in_place") return ParseInPlace(value, in_place);
  if (flag == "disable") return controls.Disable(value);
  if (flag == "schedule") return controls.AddSchedules(value);
  if (flag == "numerics") {
    if (value != "default" && value != "strict") return choose_from("default, strict");
    numerics = value == "strict" ? Numerics::kStrict : Numerics::kDefault;
  } else if (flag == "precision") {
    precision = ParseDType(value);
    if (!precision || !IsNarrowFloat(*precision)) return choose_from("float16, bfloat16");
  } else if (flag == "tf32" || flag == "libraries" || flag == "tune") {
    bool& setting = flag == "tf32" ? tf32 : flag == "tune" ? tune : libraries;
    if (!absl::SimpleAtob(value, &setting)) return choose_from("true, false");
  } else if (flag == "fusion") {
    if (!absl::SimpleAtob(value, &controls.fusion)) return choose_from("true, false");
  } else if (flag == "reserved_sms") {
    if (!absl::SimpleAtoi(value, &reserved_sms) || reserved_sms < 0)
      return BadInput("--reserved_sms=", value, ": give a whole number of 0 or more");
  } else if (flag == "keep") {
    controls.keep = absl::StrSplit(value, ',', absl::SkipEmpty());
  } else if (flag == "dump_ir") {
    controls.dump_ir = std::string(value);
  } else if (flag == "cache_dir") {
    cache_dir = std::string(value);
  } else if (flag == "inputs") {
    inputs = std::string(value);
  } else if (flag == "as_inputs") {
    as_inputs = absl::StrSplit(value, ',', absl::SkipEmpty());
  } else {
    return BadInput("--", flag, " is not a flag", Suggestion(flag, kSettingFlags));
  }
  return absl::OkStatus();
}

}  // namespace cinn_like
