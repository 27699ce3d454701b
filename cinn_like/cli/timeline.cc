#include "cinn_like/cli/timeline.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cinn_like/cli/repeats.h"
#include "cinn_like/cli/words.h"
#include "proto/report.pb.h"

namespace cinn_like::cli {
namespace {

constexpr size_t kTimelineOpsWidth = 40;

std::string LaunchTimes(const proto::Report& report) {
  constexpr char kRow[] = "%4s  %-12s%11s%11s%11s  %s\n";
  std::string text =
      "\n" + absl::StrFormat(kRow, "", "kind", "measured", "estimate", "bandwidth", "nodes");
  text += FoldedRows(report, [&](int i) {
    const proto::LaunchReport& launch = report.launches(i);
    const double share = launch.bandwidth_share();
    return Place(report, i) +
           absl::StrFormat(kRow, absl::StrCat(i + 1), Shown(launch.pattern_kind()),
                           Duration(launch.measured_us()), Duration(launch.estimated_us()),
                           share > 0 ? absl::StrFormat("%.0f%%", 100 * share) : "",
                           Ops(report, i, kTimelineOpsWidth));
  });
  double measured = 0, estimated = 0;
  for (const proto::LaunchReport& launch : report.launches()) {
    measured += launch.measured_us();
    estimated += launch.estimated_us();
  }
  const Dialect dialect = DialectOf(report.target());
  if (report.launches_size() > 1) {
    absl::StrAppendFormat(&text, kRow, "", "sum", Duration(measured), Duration(estimated), "",
                          dialect.how_timed);
  }
  absl::StrAppendFormat(&text, "Bandwidth is a share of the attainable %.0f GB/s: %s.\n",
                        report.attainable_gb_per_s(), dialect.attainable_bandwidth);
  return text;
}

}  // namespace

std::string Timing(const proto::Report& report, bool on_hardware) {
  if (!on_hardware) {
    return absl::StrFormat(
        "\nOne run on the %s took %.1f ms of this machine's time. That says nothing about a GPU.\n",
        report.device(), report.median_us() / 1000);
  }
  const double gigabytes_per_second =
      static_cast<double>(TotalBytes(report)) / std::max(report.median_us(), 1e-3) / 1000;
  // With open dimensions, the report's bytes need not be those of this run.
  const std::string rate =
      report.dims().empty() ? absl::StrFormat(", %.0f GB/s", gigabytes_per_second) : "";
  const std::string host =
      DialectOf(report.target()).has_host
          ? absl::StrFormat(" Starting a run takes the host %.1f us.", report.host_us())
          : "";
  return absl::StrFormat("%s\nMedian on the %s: %.2f us%s.%s\n",
                         report.attainable_gb_per_s() > 0 ? LaunchTimes(report) : "",
                         report.device(), report.median_us(), rate, host);
}

std::string ChromeTrace(const proto::Report& report) {
  using Json = nlohmann::json;
  Json events = Json::array();
  const auto add_track = [&](int track, const std::string& title, auto time_of) {
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", 1},
                      {"tid", track},
                      {"args", {{"name", title}}}});
    double start = 0;
    for (int i = 0; i < report.launches_size(); ++i) {
      const proto::LaunchReport& launch = report.launches(i);
      const double time = (launch.*time_of)();
      const Json details = {{"kernel", launch.name()},
                            {"nodes", std::vector(launch.ops().begin(), launch.ops().end())},
                            {"schedule", launch.schedule()},
                            {"bytes_moved", launch.bytes_moved()},
                            {"bandwidth_share", launch.bandwidth_share()}};
      events.push_back({{"ph", "X"},
                        {"name", absl::StrCat(i + 1, ": ", Ops(report, i, kTimelineOpsWidth))},
                        {"cat", launch.pattern_kind()},
                        {"pid", 1},
                        {"tid", track},
                        {"ts", start},
                        {"dur", time},
                        {"args", details}});
      start += time;
    }
  };
  if (report.attainable_gb_per_s() > 0)
    add_track(1, "measured on the " + report.device(), &proto::LaunchReport::measured_us);
  add_track(2, "estimated for " + report.target(), &proto::LaunchReport::estimated_us);
  return Json{{"traceEvents", events}}.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace cinn_like::cli
