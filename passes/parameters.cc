#include "passes/parameters.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"

namespace cinn_like {
namespace {

constexpr int64_t kGreatestValue = int64_t{1} << 30;

constexpr absl::string_view kTruths[] = {"false", "true"};

// Calls visit(name, field, freedom, words), where `words` name the values of all but numbers.
void ForEachParameter(Schedule& schedule, auto visit) {
  const auto each = [&]<typename T>(const char* name, T& field, Freedom freedom, Words words = {}) {
    visit(name, field, freedom, std::is_same_v<T, bool> ? Words(kTruths) : words);
  };
  std::visit([&](auto& record) { record.ForEachParameter(each); }, schedule);
}

// Of those with these names, or of all.
std::string Listed(Schedule schedule, const std::set<std::string>* names = nullptr) {
  std::string text;
  ForEachParameter(schedule, [&](const char* name, auto field, Freedom, Words words) {
    if (names != nullptr && !names->contains(name)) return;
    const auto value = static_cast<int64_t>(field);
    absl::StrAppend(&text, text.empty() ? "" : ",", name, "=",
                    words.empty() ? absl::StrCat(value) : std::string(words[value]));
  });
  return text;
}

std::vector<std::string> NamesOf(Schedule schedule) {
  std::vector<std::string> names;
  ForEachParameter(schedule,
                   [&](const char* name, auto, Freedom, Words) { names.emplace_back(name); });
  return names;
}

absl::StatusOr<int64_t> ParseValue(absl::string_view name, absl::string_view text, Words words) {
  if (!words.empty()) {
    const auto* found = std::ranges::find(words, text);
    if (found != words.end()) return found - words.begin();
    return BadInput(name, "=", text, ": choose one of ", absl::StrJoin(words, ", "));
  }
  int64_t value = 0;
  if (absl::SimpleAtoi(text, &value) && value >= 0 && value <= kGreatestValue) return value;
  return BadInput(name, "=", text, ": give a whole number from 0 to 2^30");
}

// `chosen` gets the names of the given parameters that are not free.
absl::StatusOr<Schedule> Edited(Schedule schedule, const ScheduleParameters& given,
                                std::set<std::string>& chosen) {
  const Schedule before = schedule;
  absl::Status status;
  ForEachParameter(schedule,
                   [&]<typename T>(const char* name, T& field, Freedom freedom, Words words) {
                     const auto found = given.find(name);
                     if (found == given.end()) return;
                     const absl::StatusOr<int64_t> value = ParseValue(name, found->second, words);
                     status.Update(value.status());
                     field = static_cast<T>(value.value_or(0));
                     if (freedom == Freedom::kChosen) chosen.insert(name);
                   });
  RETURN_IF_ERROR(status);
  const auto follow = [&]<typename T>(T& record) {
    if constexpr (requires { &T::FollowEdits; })
      record.FollowEdits(std::get<T>(before),
                         [&](const char* name) { return given.contains(name); });
  };
  std::visit(follow, schedule);
  return schedule;
}

}  // namespace

std::string ParametersOf(const Schedule& schedule) { return Listed(schedule); }

bool HasParameters(const Schedule& schedule, const ScheduleParameters& given) {
  const std::vector<std::string> names = NamesOf(schedule);
  return std::ranges::all_of(
      given, [&](const auto& parameter) { return std::ranges::count(names, parameter.first) > 0; });
}

absl::StatusOr<RatedSchedule> ScheduleWith(const Group& group, const Backend& backend,
                                           std::vector<RatedSchedule> ranked,
                                           const ScheduleParameters& given) {
  const Schedule best = ranked.front().schedule;
  for (const auto& parameter : given) {
    if (HasParameters(best, {parameter})) continue;
    return BadInput("its group has no parameter '", parameter.first, "', but ",
                    absl::StrJoin(NamesOf(best), ", "));
  }
  std::ranges::copy(backend.OtherForms(group), std::back_inserter(ranked));
  // The library would run instead of the kernel that the parameters describe.
  if (!given.contains("library"))
    std::erase_if(ranked, [](const RatedSchedule& rated) { return CallsLibrary(rated.schedule); });

  std::set<std::string> chosen;
  std::vector<Schedule> edits;
  for (const RatedSchedule& rated : ranked) {
    ASSIGN_OR_RETURN(edits.emplace_back(), Edited(rated.schedule, given, chosen));
    if (edits.back() == rated.schedule) return rated;
  }
  absl::Status fault;
  std::set<std::string> forms;
  for (size_t i = 0; i < ranked.size(); ++i) {
    const std::string form = Listed(ranked[i].schedule, &chosen);
    forms.insert(form);
    if (form != Listed(edits[i], &chosen)) continue;
    absl::StatusOr<RatedSchedule> rated = backend.CheckEdited(group, ranked[i].schedule, edits[i]);
    if (rated.ok()) return rated;
    fault.Update(rated.status());
  }
  RETURN_IF_ERROR(fault);
  return BadInput("its group has no schedule with ", Listed(edits[0], &chosen), ", but ",
                  absl::StrJoin(forms, " or "));
}

}  // namespace cinn_like
