#include "cinn_like/cli/present.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "proto/program.pb.h"
#include "runtime/files.h"

namespace cinn_like::cli {
namespace {

using absl::StrAppend;
using absl::StrAppendFormat;

constexpr int kLaunchesInSummary = 12;
constexpr size_t kOpsWidth = 88;

// A model's names are text: none can move the terminal's cursor.
std::string Shown(absl::string_view name) { return absl::Utf8SafeCEscape(name); }

std::string Bytes(int64_t count) {
  const auto bytes = static_cast<double>(count);
  if (count < 10'000) return absl::StrCat(count, " B");
  if (count < 1'000'000) return absl::StrFormat("%.1f kB", bytes / 1e3);
  return count < 10'000'000'000 ? absl::StrFormat("%.1f MB", bytes / 1e6)
                                : absl::StrFormat("%.1f GB", bytes / 1e9);
}

std::string Launches(int count) {
  return absl::StrCat(count, count == 1 ? " launch" : " launches");
}

std::string Ops(const proto::LaunchReport& launch, size_t width) {
  std::string text;
  for (int i = 0; i < launch.ops_size(); ++i) {
    if (i > 0 && text.size() + launch.ops(i).size() > width)
      return absl::StrCat(text, " and ", launch.ops_size() - i, " more");
    StrAppend(&text, i > 0 ? ", " : "", Shown(launch.ops(i)));
  }
  return text;
}

int64_t TotalBytes(const proto::Report& report) {
  int64_t bytes = 0;
  for (const proto::LaunchReport& launch : report.launches()) bytes += launch.bytes_moved();
  return bytes;
}

bool IsCpu(absl::string_view target) { return absl::StartsWith(target, "cpu"); }

std::string Resources(const proto::LaunchReport& launch, bool on_cpu) {
  if (on_cpu) return absl::StrCat(Bytes(launch.shared_bytes()), " of scratch for each thread");
  return absl::StrFormat("%d registers, %s shared, %s spilled, %.0f%% occupancy",
                         launch.registers(), Bytes(launch.shared_bytes()),
                         Bytes(launch.spill_bytes()), 100 * launch.occupancy());
}

std::string Heading(const proto::Report& report) {
  return absl::StrCat(Launches(report.launches_size()), " for ", Shown(report.target()), ":\n");
}

std::string Row(int number, const proto::LaunchReport& launch, absl::string_view rest) {
  return absl::StrFormat("%4d  %-12s%10s  %s\n", number, Shown(launch.pattern_kind()),
                         Bytes(launch.bytes_moved()), rest);
}

std::string Totals(const proto::Report& report) {
  const int64_t bytes = TotalBytes(report);
  std::string text = absl::StrCat("Memory traffic: ", Bytes(bytes));
  if (report.unfused_bytes() > bytes) {
    const double saved =
        100 * (1 - static_cast<double>(bytes) / static_cast<double>(report.unfused_bytes()));
    StrAppendFormat(&text, ", %.0f%% less than %s in %s unfused", saved,
                    Bytes(report.unfused_bytes()), Launches(report.unfused_launches()));
  }
  return absl::StrCat(text, ". Inputs and outputs alone are ", Bytes(report.floor_bytes()), ".\n");
}

}  // namespace

std::string Summary(const proto::Report& report) {
  std::string text = Heading(report);
  for (int i = 0; i < std::min(report.launches_size(), kLaunchesInSummary); ++i) {
    text += Row(i + 1, report.launches(i), Ops(report.launches(i), kOpsWidth - 28));
  }
  if (report.launches_size() > kLaunchesInSummary)
    text += "      ... `cinn_like explain` lists them all\n";
  return text + Totals(report);
}

std::string Explanation(const proto::Report& report) {
  std::string text = Heading(report);
  for (int i = 0; i < report.launches_size(); ++i) {
    const proto::LaunchReport& launch = report.launches(i);
    StrAppend(&text, "\n", Row(i + 1, launch, Shown(launch.name())), "      ops       ",
              Ops(launch, 4 * kOpsWidth), "\n      schedule  ", Shown(launch.schedule()), "\n");
    StrAppendFormat(&text, "      uses      %s; an estimated %.1f us\n",
                    Resources(launch, IsCpu(report.target())), launch.estimated_us());
  }
  StrAppend(&text, "\n", Totals(report));
  std::string cuts;
  for (const proto::RefusalReport& refusal : report.refusals()) {
    if (refusal.siblings()) continue;
    StrAppend(&cuts, "  ", Shown(refusal.producer()), " -> ", Shown(refusal.consumer()), ": ",
              absl::StrReplaceAll(Shown(refusal.reason()), {{"\\'", "'"}}), " [",
              Shown(refusal.rule()), "]\n");
  }
  return cuts.empty() ? text : absl::StrCat(text, "\nNot fused:\n", cuts);
}

std::string OpenDimensions(const proto::Program& program) {
  if (program.dimensions().empty()) return "";
  std::string text = "These figures are for the typical sizes of the open dimensions:\n";
  for (const proto::Dimension& dimension : program.dimensions()) {
    StrAppend(&text, "  ", Shown(dimension.name()), " = ", dimension.typical(), ", from ",
              dimension.min());
    if (dimension.max() < kMaxElements) StrAppend(&text, " to ", dimension.max());
    if (dimension.divisor() > 1) StrAppend(&text, " in multiples of ", dimension.divisor());
    text += "\n";
  }
  return text;
}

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
      IsCpu(report.target())
          ? ""
          : absl::StrFormat(" Starting a run takes the host %.1f us.", report.host_us());
  return absl::StrFormat("\nMedian on the %s: %.2f us%s.%s\n", report.device(), report.median_us(),
                         rate, host);
}

std::string Listing(const NamedTensors& tensors, const std::vector<std::string>& remarks) {
  size_t width = 0;
  for (const NamedTensor& named : tensors) width = std::max(width, Shown(named.name).size());
  std::string text;
  for (size_t i = 0; i < tensors.size(); ++i) {
    StrAppendFormat(&text, "  %-*s  %s%s\n", width, Shown(tensors[i].name),
                    tensors[i].tensor.TypeString(), remarks.empty() ? "" : "  " + remarks[i]);
  }
  return text;
}

void AddCounters(const std::vector<LaunchCounters>& counters, const Layout& layout,
                 proto::Report& report) {
  if (report.launches().empty()) return;
  for (size_t i = 0; i < std::min(counters.size(), layout.origins.size()); ++i) {
    proto::SimulatedLaunch& launch =
        *report.mutable_launches(layout.origins[i].step)->mutable_simulated();
    launch.set_blocks_run(counters[i].blocks_run);
    launch.set_thread_instructions(counters[i].thread_instructions);
    launch.set_bank_conflicts(counters[i].bank_conflicts);
    launch.set_mma_instructions(counters[i].mma_instructions);
    launch.set_wgmma_instructions(counters[i].wgmma_instructions);
    for (const BufferTraffic& counted : counters[i].buffers) {
      proto::SimulatedTraffic& traffic = *launch.add_buffers();
      traffic.set_name(counted.name);
      traffic.set_size_bytes(counted.size_bytes);
      traffic.set_distinct_bytes(counted.distinct_bytes);
      traffic.set_accessed_bytes(counted.accessed_bytes);
      traffic.set_vector_bytes(counted.vector_bytes);
      traffic.set_sectors(counted.sectors);
      traffic.set_sector_bytes_used(counted.sector_bytes_used);
    }
  }
}

absl::Status WriteReport(const proto::Report& report, const std::string& path) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = options.always_print_primitive_fields =
      options.preserve_proto_field_names = true;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(report, &json, options);
  if (!status.ok()) return BadInput(path, ": ", status.ToString());
  return WriteFileAtomically(path, json);
}

absl::Status DumpKernels(const proto::Program& program, const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return BadInput(folder, ": cannot make this folder: ", error.message());
  for (int i = 0; i < program.kernels_size(); ++i) {
    const proto::Kernel& kernel = program.kernels(i);
    // A name read from a .cinn file must not choose the path.
    std::string name = kernel.name();
    std::erase_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
    const std::string stem = absl::StrFormat("%s/%03d_%s", folder, i, name);
    const bool on_cpu = IsCpu(program.target());
    RETURN_IF_ERROR(WriteFileAtomically(stem + (on_cpu ? ".cc" : ".cu"), kernel.source()));
    if (!on_cpu) RETURN_IF_ERROR(WriteFileAtomically(stem + ".ptx", kernel.ptx()));
  }
  return absl::OkStatus();
}

}  // namespace cinn_like::cli
