// Which device a command runs on.
#pragma once

#include <memory>
#include <string>

#include "absl/types/span.h"
#include "cinn_like/cli/progress.h"
#include "cinn_like/options/flags.h"
#include "runtime/driver.h"

namespace cinn_like {
struct Program;
}  // namespace cinn_like

namespace cinn_like::cli {

struct OpenedDevice {
  std::unique_ptr<Driver> driver;
  // What to compile a graph for.
  Target target;
  // The driver, if it is the simulator.
  WatchedSimulator* simulator = nullptr;
  // Tells the user of a choice that --device=auto made for want of a GPU.
  std::string remark;
};

// By --device, which is not `reference`, and by what there is code for: `programs` if the model is
// compiled already, and otherwise --target.
absl::StatusOr<OpenedDevice> OpenDevice(const Invocation& flags,
                                        absl::Span<const Program> programs);

}  // namespace cinn_like::cli
