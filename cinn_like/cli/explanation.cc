#include "cinn_like/cli/explanation.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cinn_like/cli/repeats.h"
#include "cinn_like/cli/words.h"
#include "cinn_like/options/controls.h"
#include "proto/report.pb.h"

namespace cinn_like::cli {
namespace {

using absl::StrAppend;
using absl::StrAppendFormat;
using absl::StrCat;

constexpr size_t kExplainedOpsWidth = 60;
constexpr size_t kCutsShown = 3;

std::string Table(const proto::Report& report) {
  constexpr char kRow[] = "%4s  %-12s%10s%11s  %s\n";
  return absl::StrFormat(kRow, "", "kind", "traffic", "estimate", "nodes, and schedule") +
         FoldedRows(report, [&](int i) {
           const proto::LaunchReport& launch = report.launches(i);
           return Place(report, i) +
                  absl::StrFormat(kRow, StrCat(i + 1), Shown(launch.pattern_kind()),
                                  Bytes(launch.bytes_moved()), Duration(launch.estimated_us()),
                                  Ops(report, i, kExplainedOpsWidth)) +
                  absl::StrFormat(kRow, "", "", "", "", "  " + Shown(launch.schedule()));
         });
}

std::string TotalsTable(const proto::Report& report) {
  double microseconds = 0;
  for (const proto::LaunchReport& launch : report.launches()) microseconds += launch.estimated_us();
  std::string text;
  StrAppendFormat(&text, "      %-12s%10s%11s  %s\n", "this plan", Bytes(TotalBytes(report)),
                  Duration(microseconds), Launches(report.launches_size()));
  StrAppendFormat(&text, "      %-12s%10s%11s  %s\n", "unfused", Bytes(report.unfused_bytes()), "",
                  Launches(report.unfused_launches()));
  StrAppendFormat(&text, "      %-12s%10s%11s  %s\n", "floor",
                  Bytes(report.floor_bytes() + report.weight_bytes()), "",
                  report.weight_bytes() > 0 ? "the inputs, outputs and weights, once"
                                            : "the inputs and outputs, once");
  return text;
}

std::string Label(const proto::GroupReport& group) {
  return StrCat(Shown(group.name()), " (launch ", group.launch() + 1, ")");
}

std::string Describe(const proto::Report& report, const proto::RefusalReport& cut) {
  return StrCat("  ", Label(report.groups(cut.producer_group())),
                cut.siblings() ? " beside " : " -> ", Label(report.groups(cut.consumer_group())),
                " costs ", Bytes(cut.bytes()), "\n",
                Wrapped(StrCat(Shown(cut.reason()), " [", Shown(cut.rule()), "]"), 6));
}

std::string CostliestCuts(const proto::Report& report) {
  const std::vector<Repeat> repeats = FindRepeats(report);
  const auto is_folded = [&](int launch) {
    return std::ranges::any_of(repeats, [&](const Repeat& repeat) {
      return launch >= repeat.first + repeat.length && launch < repeat.end();
    });
  };
  std::vector<const proto::RefusalReport*> cuts;
  int count = 0;
  for (const proto::RefusalReport& cut : report.refusals()) {
    if (cut.siblings()) continue;
    ++count;
    if (!is_folded(report.groups(cut.producer_group()).launch())) cuts.push_back(&cut);
  }
  if (cuts.empty()) return "";
  std::ranges::stable_sort(cuts, std::greater(), &proto::RefusalReport::bytes);
  cuts.resize(std::min(cuts.size(), kCutsShown));
  std::string text = cuts.size() == count
                         ? "\nNot fused:\n"
                         : StrCat("\nThe costliest of ", count,
                                  " edges that are not fused; --why=NODE explains any:\n");
  for (const proto::RefusalReport* cut : cuts) text += Describe(report, *cut);
  return text;
}

std::string Describe(const proto::Report& report, const proto::GroupReport& group) {
  std::vector<std::string> nodes;
  for (const proto::OpReport& op : group.ops()) {
    if (std::ranges::count(nodes, Shown(op.name())) == 0) nodes.push_back(Shown(op.name()));
  }
  const proto::ScheduleReport& schedule = group.schedules(0);
  const auto field = [](absl::string_view name, const std::string& value) {
    return Wrapped(value, 12).replace(2, name.size(), name.data(), name.size());
  };
  return StrCat(
      Label(group), ": ", Shown(group.pattern_kind()), ", ", Shown(group.extent()), "\n",
      field("fuses", absl::StrJoin(nodes, ", ")), field("schedule", Shown(schedule.description())),
      "            ",
      Shown(ShellWord(StrCat("--schedule=", group.name(), ":", schedule.parameters()))), "\n",
      field("takes", StrCat(DialectOf(report.target()).resources(report.launches(group.launch())),
                            "; ", Bytes(group.bytes_moved()), " of traffic, and an estimated ",
                            Duration(schedule.estimated_us()))));
}

}  // namespace

absl::Status RequireGroups(const proto::Report& report) {
  const auto within = [](int index, const auto& list) { return index >= 0 && index < list.size(); };
  const auto is_tensor = [&](int index) { return within(index, report.tensors()); };
  const auto is_whole = [&](const proto::GroupReport& group) {
    return within(group.launch(), report.launches()) && !group.schedules().empty() &&
           std::ranges::all_of(group.reads(), is_tensor) &&
           std::ranges::all_of(group.writes(), is_tensor);
  };
  const auto joins_groups = [&](const proto::RefusalReport& cut) {
    return within(cut.producer_group(), report.groups()) &&
           within(cut.consumer_group(), report.groups());
  };
  if (report.groups_size() >= report.launches_size() &&
      std::ranges::all_of(report.groups(), is_whole) &&
      std::ranges::all_of(report.refusals(), joins_groups))
    return absl::OkStatus();
  return BadInput("it does not describe its groups: compile the model again with this version");
}

std::string Explanation(const proto::Report& report) {
  return StrCat(Heading(report), Table(report), "\n", TotalsTable(report),
                RequireGroups(report).ok() ? CostliestCuts(report) : "");
}

absl::StatusOr<std::string> Why(const proto::Report& report, const std::string& pattern) {
  const auto matches = [&](const proto::OpReport& op) { return NameMatches(pattern, op.name()); };
  std::vector<std::vector<const proto::RefusalReport*>> cuts(report.groups_size());
  for (const proto::RefusalReport& cut : report.refusals()) {
    // Nobody expects two to share a loop when one depends on the other from afar.
    if (cut.siblings() && cut.rule() == "cycle") continue;
    for (int group : {cut.producer_group(), cut.consumer_group()}) cuts[group].push_back(&cut);
  }
  std::vector<std::string> parts;
  std::vector<absl::string_view> names;
  for (int i = 0; i < report.groups_size(); ++i) {
    const proto::GroupReport& group = report.groups(i);
    for (const proto::OpReport& op : group.ops()) names.emplace_back(op.name());
    if (std::ranges::none_of(group.ops(), matches)) continue;
    std::string& text = parts.emplace_back(Describe(report, group));
    text +=
        cuts[i].empty()
            ? "No edge of it is cut: it reads only inputs and weights, and writes only outputs.\n"
            : "Not fused:\n";
    for (const proto::RefusalReport* cut : cuts[i]) text += Describe(report, *cut);
  }

  std::vector<std::string> removed;
  for (const std::string& name : report.removed_nodes()) {
    names.emplace_back(name);
    if (NameMatches(pattern, name)) removed.push_back(Shown(name));
  }
  if (!removed.empty()) {
    parts.push_back(
        "No op is left of these nodes. Each only rearranges elements, changes nothing, repeats "
        "another,\n"
        "or was worked out while compiling:\n" +
        Wrapped(absl::StrJoin(removed, ", "), 2));
  }
  if (parts.empty()) return NoNodeMatches("why", pattern, names);
  return absl::StrJoin(parts, "\n");
}

}  // namespace cinn_like::cli
