// Traces a mismatch or a NaN to its cause, by running the launches again one at a time. Each is
// held against the reference on the inputs that it really got, so none is blamed for what it
// inherited.
#pragma once

#include "cinn_like/cli/check.h"

namespace cinn_like::cli {

bool HasNan(const Tensor& tensor);

// Sets the report's fault, and writes the group at fault to --repro_dir. Without a `mismatch`, it
// looks only for the first NaN.
absl::Status FindFault(const CheckedRun& run, bool mismatch, proto::Report& report);

}  // namespace cinn_like::cli
