#include "cinn_like/cli/present.h"

#include <glog/logging.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "cinn_like/cli/words.h"
#include "proto/program.pb.h"
#include "runtime/system/files.h"

namespace cinn_like::cli {
namespace {

using absl::StrAppend;
using absl::StrAppendFormat;

constexpr int kLaunchesInSummary = 12;
constexpr size_t kOpsWidth = 60;
constexpr size_t kLongestFileName = 200;

std::string Totals(const proto::Report& report) {
  const int64_t bytes = TotalBytes(report);
  std::string text = absl::StrCat("Memory traffic: ", Bytes(bytes));
  if (report.unfused_bytes() > bytes) {
    const double saved =
        100 * (1 - static_cast<double>(bytes) / static_cast<double>(report.unfused_bytes()));
    StrAppendFormat(&text, ", %.0f%% less than %s in %s unfused", saved,
                    Bytes(report.unfused_bytes()), Launches(report.unfused_launches()));
  }
  return absl::StrCat(
      text, report.weight_bytes() > 0 ? ". Inputs, outputs and weights" : ". Inputs and outputs",
      " alone are ", Bytes(report.floor_bytes() + report.weight_bytes()), ".\n");
}

}  // namespace

std::string Summary(const proto::Report& report) {
  std::string text = Heading(report);
  for (int i = 0; i < std::min(report.launches_size(), kLaunchesInSummary); ++i) {
    const proto::LaunchReport& launch = report.launches(i);
    text += Place(report, i);
    StrAppendFormat(&text, "%4d  %-12s%10s  %s\n", i + 1, Shown(launch.pattern_kind()),
                    Bytes(launch.bytes_moved()), Ops(report, i, kOpsWidth));
  }
  if (report.launches_size() > kLaunchesInSummary)
    text += "      ... `cinn_like explain` lists them all\n";
  return text + Totals(report);
}

std::string OpenDimensions(const proto::Program& program) {
  if (program.dimensions().empty()) return "";
  std::string text = "These figures are for the typical sizes of the open dimensions:\n";
  for (const proto::Dimension& dimension : program.dimensions()) {
    StrAppend(&text, "  ", Shown(dimension.name()), " = ", dimension.typical());
    if (dimension.computed()) {
      text += ", computed by each run\n";
      continue;
    }
    StrAppend(&text, ", from ", dimension.min());
    if (dimension.max() < kMaxElements) StrAppend(&text, " to ", dimension.max());
    if (dimension.divisor() > 1) StrAppend(&text, " in multiples of ", dimension.divisor());
    text += "\n";
  }
  return text;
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
    launch.set_tensor_multiply_adds(counters[i].tensor_multiply_adds);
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

std::string ToJson(const proto::Report& report) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = options.always_print_primitive_fields =
      options.preserve_proto_field_names = true;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(report, &json, options);
  CHECK(status.ok()) << status.ToString();
  return json;
}

absl::Status DumpKernels(const proto::Program& program, const std::string& folder) {
  RETURN_IF_ERROR(MakeFolder(folder));
  for (int i = 0; i < program.flow().parts_size(); ++i)
    RETURN_IF_ERROR(DumpKernels(program.flow().parts(i).code(), absl::StrCat(folder, "/part_", i)));
  for (int i = 0; i < program.kernels_size(); ++i) {
    const proto::Kernel& kernel = program.kernels(i);
    // A name read from a .cinn file must not choose the path.
    std::string name = kernel.name();
    std::erase_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
    name.resize(std::min(name.size(), kLongestFileName));
    const std::string stem = absl::StrFormat("%s/%03d_%s", folder, i, name);
    RETURN_IF_ERROR(
        WriteFileAtomically(stem + DialectOf(program.target()).source_extension, kernel.source()));
    if (!kernel.ptx().empty()) RETURN_IF_ERROR(WriteFileAtomically(stem + ".ptx", kernel.ptx()));
  }
  return absl::OkStatus();
}

}  // namespace cinn_like::cli
