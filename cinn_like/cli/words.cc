#include "cinn_like/cli/words.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "hlir/cases.h"
#include "proto/report.pb.h"
#include "runtime/program/program_check.h"

namespace cinn_like::cli {

std::string ShownMessage(absl::string_view text) {
  std::string shown;
  while (!text.empty()) {
    // Some terminals obey U+0080 to U+009F too.
    const bool is_c1 = text.size() > 1 && text[0] == '\xC2' && (text[1] & 0xE0) == 0x80;
    const absl::string_view next = text.substr(0, is_c1 ? 2 : 1);
    const bool steers = is_c1 || (absl::ascii_iscntrl(text[0]) && text[0] != '\n');
    absl::StrAppend(&shown, steers ? absl::CEscape(next) : next);
    text.remove_prefix(next.size());
  }
  return shown;
}

std::string Shown(absl::string_view text) {
  return ShownMessage(absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\n", "\\n"}}));
}

std::string ShellWord(absl::string_view text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-+=:,./", c);
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('"'"')"}}), "'");
}

std::string Wrapped(absl::string_view text, size_t indent) {
  constexpr size_t kColumns = 100;
  std::string lines, line;
  const auto end_line = [&] { absl::StrAppend(&lines, std::string(indent, ' '), line, "\n"); };
  for (absl::string_view word : absl::StrSplit(text, ' ')) {
    if (!line.empty() && indent + line.size() + word.size() >= kColumns) {
      end_line();
      line.clear();
    }
    absl::StrAppend(&line, line.empty() ? "" : " ", word);
  }
  end_line();
  return lines;
}

std::string Bytes(int64_t count) {
  const auto bytes = static_cast<double>(count);
  if (count < 10'000) return absl::StrCat(count, " B");
  if (count < 1'000'000) return absl::StrFormat("%.1f kB", bytes / 1e3);
  return count < 1'000'000'000 ? absl::StrFormat("%.1f MB", bytes / 1e6)
                               : absl::StrFormat("%.1f GB", bytes / 1e9);
}

std::string Duration(double microseconds) {
  return microseconds < 10'000 ? absl::StrFormat("%.1f us", microseconds)
                               : absl::StrFormat("%.1f ms", microseconds / 1000);
}

std::string Launches(int count) {
  return absl::StrCat(count, count == 1 ? " launch" : " launches");
}

std::string Ops(const proto::Report& report, int launch, size_t width) {
  std::vector<std::string> names(report.launches(launch).ops().begin(),
                                 report.launches(launch).ops().end());
  if (const std::string all = absl::StrJoin(names, ", "); all.size() <= width) return Shown(all);
  const auto groups =
      std::ranges::equal_range(report.groups(), launch, {}, &proto::GroupReport::launch);
  std::ranges::stable_partition(names, [&](const std::string& name) {
    return std::ranges::count(groups, name, &proto::GroupReport::name) > 0;
  });
  std::string text;
  for (size_t i = 0; i < names.size(); ++i) {
    if (i > 0 && text.size() + names[i].size() > width)
      return absl::StrCat(text, " and ", names.size() - i, " more");
    absl::StrAppend(&text, i > 0 ? ", " : "", Shown(names[i]));
  }
  return text;
}

std::string Place(const proto::Report& report, int launch) {
  const auto of = [&](int i) {
    return i < 0 ? "" : absl::StrJoin(report.launches(i).within(), ", in ");
  };
  if (of(launch) == of(launch - 1)) return "";
  return of(launch).empty() ? "  Then:\n" : absl::StrCat("  In ", Shown(of(launch)), ":\n");
}

std::string Heading(const proto::Report& report) {
  return absl::StrCat(Launches(report.launches_size()), " for ", Shown(report.target()), ":\n");
}

int64_t TotalBytes(const proto::Report& report) {
  int64_t bytes = 0;
  for (const proto::LaunchReport& launch : report.launches()) bytes += launch.bytes_moved();
  return bytes;
}

Dialect DialectOf(absl::string_view target) {
  const auto of_gpu = [](const Gpu&) {
    return Dialect{".cu", "each timed alone, with none of its data in L2",
                   "90% of the memory's peak", true, [](const proto::LaunchReport& launch) {
                     return absl::StrFormat("%d registers, %s shared, %s spilled, %.0f%% occupancy",
                                            launch.registers(), Bytes(launch.shared_bytes()),
                                            Bytes(launch.spill_bytes()), 100 * launch.occupancy());
                   }};
  };
  const auto of_cpu = [](const Cpu&) {
    return Dialect{".cc", "each timed in its place in a run", "that of a copy beyond the caches",
                   false, [](const proto::LaunchReport& launch) {
                     return Bytes(launch.shared_bytes()) + " of scratch for each thread";
                   }};
  };
  return std::visit(Cases{of_gpu, of_cpu}, ParseTarget(target).value_or(Target()));
}

}  // namespace cinn_like::cli
