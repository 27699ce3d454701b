// Runs a compiled program through a Driver.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "hlir/status.h"
#include "hlir/tensor.h"
#include "runtime/driver.h"
#include "runtime/tensor_spec.h"

namespace cinn_like {

namespace proto {
class Argument;
class Program;
}  // namespace proto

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
  static absl::StatusOr<std::unique_ptr<Executor>> Create(const proto::Program& program,
                                                          Driver* driver);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  const std::vector<TensorSpec>& inputs() const { return inputs_; }
  const std::vector<TensorSpec>& outputs() const { return outputs_; }

  // Launch, then DownloadOutputs.
  absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs);

  // Checks the inputs as MatchInputs does, uploads them, runs every launch and waits for the last.
  // A fault that a kernel reports comes back as an error with the program's message for it.
  absl::Status Launch(const NamedTensors& inputs);
  // The outputs of the last Launch, in the program's order.
  absl::StatusOr<NamedTensors> DownloadOutputs();
  // Where outputs()[index] lies on the device: the same for every launch, and 0 if it is empty.
  DeviceAddress output_address(int index) const;

  // The median time of a steady-state run, without the copies to and from the host.
  absl::StatusOr<double> MedianMicroseconds(const NamedTensors& inputs,
                                            const TimingOptions& options = {});

  // The median time for which starting a run keeps the calling thread, once it is replayed.
  absl::StatusOr<double> MedianHostMicroseconds(const NamedTensors& inputs,
                                                const TimingOptions& options = {});

 private:
  class Buffers;
  struct Binding;

  explicit Executor(Driver* driver);

  absl::Status AllocateBuffers(const proto::Program& program);
  absl::Status LoadLaunches(const proto::Program& program);
  void AddArgument(const proto::Argument& argument);
  size_t arena_index() const;
  size_t counters_index() const;
  std::vector<KernelLaunch> LaunchesOn(const Buffers& buffers) const;

  absl::Status StartRun(const NamedTensors& inputs);
  absl::Status FinishRun();

  absl::StatusOr<double> Measure(const TimingOptions& options);
  absl::StatusOr<std::vector<Buffers>> CopiesToOutgrowL2();

  Driver* driver_;
  std::vector<TensorSpec> inputs_;
  std::vector<TensorSpec> outputs_;
  std::vector<std::string> faults_;
  // Inputs, outputs, constants, the arena and the counters, in that order.
  std::unique_ptr<Buffers> buffers_;
  MappedWord status_word_;
  // These point into `buffers_`. `bindings_` says how, so that they can be aimed at a copy.
  std::vector<KernelLaunch> launches_;
  std::vector<Binding> bindings_;
  // False before the first run, and after one that did not finish.
  bool counters_ready_ = false;
};

}  // namespace cinn_like
