// Writes the group at fault as files for a bug report.
#pragma once

#include <string>

#include "cinn_like/cli/check.h"
#include "cinn_like/cli/excerpt.h"

namespace cinn_like::proto {
class FaultReport;
}  // namespace cinn_like::proto

namespace cinn_like::cli {

struct Trial {
  Excerpt excerpt;
  // For --schedule, or empty.
  std::string schedule;
};

// Writes to --repro_dir the first trial that shows the fault when it is compiled and run, or else
// the first of all, and notes that in `fault`, or why nothing was written.
absl::Status WriteReproducer(const CheckedRun& run, absl::Span<const Trial> trials,
                             proto::FaultReport& fault);

}  // namespace cinn_like::cli
