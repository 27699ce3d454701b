#include "passes/parameters.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "passes/cuda/dots/propose.h"
#include "passes/edited_schedule.h"

namespace cinn_like {
namespace {

constexpr int64_t kGreatestValue = int64_t{1} << 30;

using Words = absl::Span<const absl::string_view>;
constexpr absl::string_view kTruths[] = {"false", "true"};
constexpr absl::string_view kResidences[] = {"registers", "shared", "streamed"};
constexpr absl::string_view kExchanges[] = {"none", "cluster", "grid", "last_block"};
constexpr absl::string_view kInstructions[] = {"scalar", "mma", "wgmma"};

// Some parameters decide the form of a kernel. Those only choose among the proposed schedules.
enum Freedom : bool { kChosen, kFree };

// Calls visit(name, field, freedom, words), where `words` name the values of all but numbers.
void ForEachParameter(auto& schedule, auto visit) {
  const auto number = [&](const char* name, auto& field, Freedom freedom) {
    visit(name, field, freedom, Words());
  };
  if (auto& tiling = schedule.tiling) {
    visit("instruction", tiling->instruction, kChosen, Words(kInstructions));
    number("m", tiling->m, kChosen);
    number("n", tiling->n, kChosen);
    number("k", tiling->k, kFree);
    number("warps_m", tiling->warps_m, kChosen);
    number("warps_n", tiling->warps_n, kChosen);
    number("stages", tiling->stages, kFree);
    number("splits", tiling->splits, kFree);
    number("teams", tiling->teams, kChosen);
    number("cluster", tiling->cluster, kChosen);
    visit("library", tiling->library, kChosen, Words(kTruths));
  } else if (auto& tiles = schedule.cpu_tiling) {
    number("m", tiles->m, kFree);
    number("n", tiles->n, kFree);
    number("k", tiles->k, kFree);
    number("splits", tiles->splits, kFree);
    visit("library", tiles->library, kChosen, Words(kTruths));
  } else if (auto& loops = schedule.cpu) {
    visit("lanes_across_rows", loops->lanes_across_rows, kChosen, Words(kTruths));
    number("rows_per_task", loops->rows_per_task, kFree);
    number("points_per_task", loops->points_per_task, kFree);
    number("unroll", loops->unroll, kFree);
    visit("keeps_values", loops->keeps_values, kFree, Words(kTruths));
    visit("transposes", loops->transposes, kChosen, Words(kTruths));
    visit("streams", loops->streams, kFree, Words(kTruths));
  } else {
    number("rows.unroll", schedule.rows.unroll, kFree);
    number("rows.threads", schedule.rows.threads, kFree);
    number("rows.vector", schedule.rows.vector, kFree);
    number("inner.blocks", schedule.inner.blocks, kFree);
    number("inner.unroll", schedule.inner.unroll, kFree);
    number("inner.threads", schedule.inner.threads, kFree);
    number("inner.vector", schedule.inner.vector, kFree);
    visit("residence", schedule.residence, kFree, Words(kResidences));
    visit("exchange", schedule.exchange, kChosen, Words(kExchanges));
    visit("rows_fastest", schedule.rows_fastest, kChosen, Words(kTruths));
    visit("transposes", schedule.transposes_in_shared, kChosen, Words(kTruths));
  }
}

// Of those with these names, or of all.
std::string Listed(const Schedule& schedule, const std::set<std::string>* names = nullptr) {
  std::string text;
  ForEachParameter(schedule, [&](const char* name, auto field, Freedom, Words words) {
    if (names != nullptr && !names->contains(name)) return;
    const auto value = static_cast<int64_t>(field);
    absl::StrAppend(&text, text.empty() ? "" : ",", name, "=",
                    words.empty() ? absl::StrCat(value) : std::string(words[value]));
  });
  return text;
}

std::vector<std::string> NamesOf(const Schedule& schedule) {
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
  const int threads = schedule.threads();
  absl::Status status;
  ForEachParameter(schedule,
                   [&]<typename T>(const char* name, T& field, Freedom freedom, Words words) {
                     const auto found = given.find(name);
                     if (found == given.end()) return;
                     const absl::StatusOr<int64_t> value = ParseValue(name, found->second, words);
                     status.Update(value.status());
                     field = static_cast<T>(value.value_or(0));
                     if (freedom == kChosen) chosen.insert(name);
                   });
  RETURN_IF_ERROR(status);
  // What was not given follows what was.
  if (given.contains("inner.threads") && !given.contains("rows.threads") &&
      !schedule.rows_fastest && schedule.exchange == Exchange::kNone)
    schedule.rows.threads = std::max(threads / std::max(schedule.inner.threads, 1), 1);
  if (schedule.residence == Residence::kRegisters && !given.contains("inner.unroll"))
    schedule.inner.unroll = 1;
  return schedule;
}

}  // namespace

std::string ParametersOf(const Schedule& schedule) { return Listed(schedule); }

bool HasParameters(const Schedule& schedule, const ScheduleParameters& given) {
  const std::vector<std::string> names = NamesOf(schedule);
  return std::ranges::all_of(
      given, [&](const auto& parameter) { return std::ranges::count(names, parameter.first) > 0; });
}

absl::StatusOr<RatedSchedule> ScheduleWith(const Group& group, const Target& target,
                                           std::vector<RatedSchedule> ranked,
                                           const ScheduleParameters& given) {
  const Schedule best = ranked.front().schedule;
  for (const auto& parameter : given) {
    if (HasParameters(best, {parameter})) continue;
    return BadInput("its group has no parameter '", parameter.first, "', but ",
                    absl::StrJoin(NamesOf(best), ", "));
  }
  if (best.tiling) {
    std::ranges::copy(RateEveryTileShape(group, target), std::back_inserter(ranked));
    // cuBLASLt would run instead of the kernel that the parameters describe.
    if (!given.contains("library"))
      std::erase_if(ranked,
                    [](const RatedSchedule& rated) { return rated.schedule.tiling->library; });
  }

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
    absl::StatusOr<RatedSchedule> rated = CheckEdited(group, target, ranked[i].schedule, edits[i]);
    if (rated.ok()) return rated;
    fault.Update(rated.status());
  }
  RETURN_IF_ERROR(fault);
  return BadInput("its group has no schedule with ", Listed(edits[0], &chosen), ", but ",
                  absl::StrJoin(forms, " or "));
}

}  // namespace cinn_like
