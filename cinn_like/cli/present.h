// What the commands print, and the files in which they describe a program.
#pragma once

#include <string>
#include <vector>

#include "hlir/status.h"
#include "hlir/tensor.h"
#include "runtime/executor/layout.h"
#include "runtime/sim/counters.h"

namespace cinn_like::proto {
class Program;
class Report;
}  // namespace cinn_like::proto

namespace cinn_like::cli {

// The first launches with their ops, and the traffic that fusion saves.
std::string Summary(const proto::Report& report);
// Their typical sizes and limits; empty if there are none.
std::string OpenDimensions(const proto::Program& program);
// One line for each tensor, with its remark if there are any.
std::string Listing(const NamedTensors& tensors, const std::vector<std::string>& remarks = {});

// `counters` are those of the layout's launches.
void AddCounters(const std::vector<LaunchCounters>& counters, const Layout& layout,
                 proto::Report& report);
std::string ToJson(const proto::Report& report);
absl::Status DumpKernels(const proto::Program& program, const std::string& folder);

}  // namespace cinn_like::cli
