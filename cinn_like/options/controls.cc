#include "cinn_like/options/controls.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cinn_like/compile.h"
#include "hlir/readers/suggestion.h"

namespace cinn_like {

absl::Status Controls::Disable(absl::string_view rules) {
  const std::vector<absl::string_view> fusions = FusionRules();
  const std::vector<absl::string_view> passes = OptionalPasses();
  for (absl::string_view rule : absl::StrSplit(rules, ',', absl::SkipEmpty())) {
    if (std::ranges::count(fusions, rule) + std::ranges::count(passes, rule) == 0) {
      return BadInput("--disable: ", Quoted(rule),
                      " is nothing that can be switched off. The fusion rules are ",
                      absl::StrJoin(fusions, ", "), ". The graph passes are ",
                      absl::StrJoin(passes, ", "));
    }
    disabled.emplace(rule);
  }
  return absl::OkStatus();
}

absl::Status Controls::AddSchedules(absl::string_view text) {
  for (absl::string_view item : absl::StrSplit(text, ';', absl::SkipEmpty())) {
    const absl::Status malformed =
        BadInput("--schedule: ", Quoted(item), " is not NODE:PARAMETER=VALUE,...");
    // A node's name may have colons of its own.
    const size_t colon = item.rfind(':');
    if (colon == item.npos || colon == 0) return malformed;
    GivenSchedule& given = schedules.emplace_back();
    given.node = std::string(item.substr(0, colon));
    for (absl::string_view part : absl::StrSplit(item.substr(colon + 1), ',')) {
      const std::pair<std::string, std::string> parameter =
          absl::StrSplit(absl::StripAsciiWhitespace(part), absl::MaxSplits('=', 1));
      if (parameter.first.empty() || parameter.second.empty()) return malformed;
      if (!given.parameters.insert(parameter).second)
        return BadInput("--schedule: ", Quoted(parameter.first), " is given twice");
    }
  }
  return absl::OkStatus();
}

bool NameMatches(const std::string& pattern, const std::string& name) {
  const std::string escaped = absl::StrReplaceAll(pattern, {{"[", "[[]"}});
  return fnmatch(escaped.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

absl::Status NoNodeMatches(absl::string_view flag, const std::string& pattern,
                           absl::Span<const absl::string_view> names) {
  return BadInput("--", flag, ": no node that computes anything is named ", Quoted(pattern),
                  Suggestion(pattern, names));
}

absl::Status NoNodeMatches(absl::string_view flag, const std::string& pattern, const Graph& graph) {
  std::vector<absl::string_view> names;
  for (const Node& node : graph.nodes()) {
    if (!node.operands.empty()) names.emplace_back(node.name);
  }
  return NoNodeMatches(flag, pattern, names);
}

}  // namespace cinn_like
