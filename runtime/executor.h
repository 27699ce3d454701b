// Runs a compiled program through a Driver.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hlir/status.h"
#include "hlir/tensor.h"
#include "runtime/driver.h"
#include "runtime/layout.h"
#include "runtime/signature.h"
#include "runtime/tensor_spec.h"

namespace cinn_like {

namespace proto {
class Program;
}  // namespace proto
struct Program;

// For devices that measure time. On one that models it, a single run gives the answer.
struct TimingOptions {
  int warm_up_samples = 3;
  int samples = 21;
  // Successive runs use different copies of the buffers, so that none finds its data in L2.
  bool rotate_buffers = true;
};

// Owns the program's device memory. One thread uses an executor at a time. After an error the next
// run starts afresh.
class Executor {
 public:
  // Validates the program, loads its kernels and uploads its constants. `driver` must outlive the
  // executor; `program` need not.
  static absl::StatusOr<std::unique_ptr<Executor>> Create(const Program& program, Driver* driver);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  // Later runs must have these sizes, which serve for a dimension that no input's shape decides.
  // Until the next run, the other dimensions have their typical sizes.
  absl::Status FixDimensions(NamedSizes fixed);

  // These describe the last run. With open dimensions, they are empty before it or FixDimensions.
  const Layout& layout() const { return layout_; }
  const std::vector<TensorSpec>& inputs() const { return layout_.inputs; }
  const std::vector<TensorSpec>& outputs() const { return layout_.outputs; }

  // Launch, then DownloadOutputs.
  absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs);

  // Takes the dimensions' sizes from the inputs, checks those as MatchInputs does, uploads them,
  // runs every launch and waits for the last. A fault that a kernel reports comes back as an error
  // with the program's message for it.
  absl::Status Launch(const NamedTensors& inputs);
  // The outputs of the last Launch, in the program's order.
  absl::StatusOr<NamedTensors> DownloadOutputs();
  // Where outputs()[index] lies on the device: the same for every launch at the same sizes.
  DeviceAddress output_address(int index) const;

  // The median time of a steady-state run, without the copies to and from the host.
  absl::StatusOr<double> MedianMicroseconds(const NamedTensors& inputs,
                                            const TimingOptions& options = {});

  // The median time for which starting a run keeps the calling thread, once it is replayed.
  absl::StatusOr<double> MedianHostMicroseconds(const NamedTensors& inputs,
                                                const TimingOptions& options = {});

 private:
  class Buffers;

  explicit Executor(Driver* driver);

  absl::Status Load(const Program& program);
  absl::Status Resize(const Sizes& sizes);

  absl::Status StartRun(const NamedTensors& inputs);
  absl::Status FinishRun();

  absl::StatusOr<double> Measure(const TimingOptions& options);
  absl::StatusOr<std::vector<Buffers>> CopiesToOutgrowL2();

  Driver* driver_;
  // Without its kernels and its report.
  std::unique_ptr<proto::Program> code_;
  std::vector<KernelHandle> kernels_;
  std::vector<int64_t> constant_bytes_;
  NamedSizes fixed_;
  // Those of `layout_`, whose launches point into `buffers_`.
  std::optional<Sizes> sizes_;
  Layout layout_;
  std::unique_ptr<Buffers> buffers_;
  MappedWord status_word_;
  // False before the first run at some sizes, and after one that did not finish.
  bool counters_ready_ = false;
};

}  // namespace cinn_like
