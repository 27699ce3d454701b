// What runs a compiled program on a device, whether or not it has branches and loops.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "hlir/status.h"
#include "hlir/tensor.h"
#include "runtime/driver.h"
#include "runtime/executor/layout.h"
#include "runtime/program/signature.h"
#include "runtime/tensors/tensor_spec.h"
#include "runtime/tensors/tensor_view.h"

namespace cinn_like {

struct Program;

// Scratch memory of a caller's, with any alignment and any contents.
struct Workspace {
  void* data = nullptr;
  int64_t bytes = 0;
  bool on_host = false;
};

// For devices that measure time. On one that models it, a single run gives the answer.
struct TimingOptions {
  int warm_up_samples = 3;
  int samples = 21;
  // Successive runs use different copies of the buffers, so that none finds its data in a
  // GPU's L2. A CPU always runs on the same buffers.
  bool rotate_buffers = true;
};

// One thread uses it at a time. After an error the next run starts afresh.
class Runner {
 public:
  // Gives memory for the output of that index.
  using OutputSource = absl::FunctionRef<absl::StatusOr<TensorView>(int, const TensorSpec&)>;
  // Reads the first tensors and fills the second. All are on the host.
  using Function =
      std::function<absl::Status(absl::Span<const TensorView>, absl::Span<const TensorView>)>;

  // Validates the program, loads its kernels and uploads its constants. Every run must have the
  // sizes in `fixed`, which also serve for a dimension that no input's shape decides. `driver` must
  // outlive the runner; `program` need not. Resident grids leave `reserved_sms` of a GPU's SMs to
  // other work.
  static absl::StatusOr<std::unique_ptr<Runner>> Open(const Program& program, Driver* driver,
                                                      NamedSizes fixed = {}, int reserved_sms = 0);
  virtual ~Runner() = default;

  // From now on, a kernel on a GPU traps once it has reported a fault, as a device-side assertion
  // does. The next synchronisation then fails, whoever makes it, and so does all later use of CUDA.
  virtual void TrapOnFaults() = 0;
  // Gives the program's calls of that name their function.
  virtual absl::Status Define(const std::string& name, Function function);

  // Takes the dimensions' sizes from the inputs, checks those as MatchInputs does, and runs. A
  // fault that a kernel reports comes back as an error with the program's message for it.
  virtual absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs) = 0;

  // The outputs that these inputs give, unless only a run can tell. Their data is not looked at.
  virtual absl::StatusOr<std::vector<TensorSpec>> OutputsFor(
      absl::Span<const TensorView> inputs) const = 0;
  // Runs on the caller's tensors, which are in the program's order. If they are all on the device,
  // this may only queue the run on the caller's `stream`, and Wait reports its faults. Otherwise
  // the run is complete when this returns. `workspace` serves instead of the runner's own arena and
  // the driver's memory for library calls, if the device can reach it.
  virtual absl::Status RunOn(absl::Span<const TensorView> inputs,
                             absl::Span<const TensorView> outputs, void* stream,
                             std::optional<Workspace> workspace = {}) = 0;
  // The same, but it asks for each output's memory once its shape is known.
  virtual absl::Status RunInto(absl::Span<const TensorView> inputs, OutputSource outputs,
                               void* stream);
  // What RunOn needs of a workspace for these inputs. Their data is not looked at.
  virtual absl::StatusOr<int64_t> WorkspaceBytesFor(absl::Span<const TensorView> inputs) = 0;
  // Waits for the queued runs, and reports one of the faults that they have had since the last
  // call.
  virtual absl::Status Wait() = 0;
  // The same for the faults that they have had so far, without waiting.
  virtual absl::Status Poll() = 0;

  // The median time of a steady-state run, without the copies to and from the host.
  virtual absl::StatusOr<double> MedianMicroseconds(const NamedTensors& inputs,
                                                    const TimingOptions& options = {}) = 0;
  // The launches of the last run, each once. While a dimension has had no size, it is empty.
  virtual const Layout& layout() const = 0;
};

// SizesForShapes, for the caller's tensors.
absl::StatusOr<Sizes> SizesForViews(const proto::Program& program,
                                    absl::Span<const TensorView> inputs, const NamedSizes& fixed);

}  // namespace cinn_like
