// Runs a program's launches one at a time, for a clock or for a profiler. The layout is that of an
// executor which has just run on the driver, a GPU or a CPU.
#pragma once

#include "hlir/status.h"
#include "runtime/executor/layout.h"

namespace cinn_like::proto {
class Report;
}  // namespace cinn_like::proto

namespace cinn_like::cli {

// Sets each launch's time, and the attainable bandwidth. Its share of that needs the report's
// bytes, which are for the typical sizes. The report has the time of a whole run already.
absl::Status TimeLaunches(const Layout& layout, Driver& driver, int cpu_threads,
                          bool at_typical_sizes, proto::Report& report);

// One run in the NVTX range "run" of the domain "cinn_like", with a range for each launch.
absl::Status RunMarked(const Layout& layout, Driver& driver, const proto::Report& report);

}  // namespace cinn_like::cli
