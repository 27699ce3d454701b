// Runs a compiled program through a Driver.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "hlir/status.h"
#include "hlir/tensor.h"
#include "runtime/driver.h"
#include "runtime/executor/device_buffers.h"
#include "runtime/executor/layout.h"
#include "runtime/executor/runner.h"
#include "runtime/program/signature.h"
#include "runtime/tensors/tensor_spec.h"
#include "runtime/tensors/tensor_view.h"

namespace cinn_like {

namespace proto {
class Program;
}  // namespace proto
class SharedBytes;
class WorkspaceBorrower;

// Runs a program that has no Flow. It owns the program's device memory, which a run allocates only
// if it needs more than any before it.
class Executor final : public Runner {
 public:
  // See Runner::Open.
  static absl::StatusOr<std::unique_ptr<Executor>> Create(const Program& program, Driver* driver,
                                                          NamedSizes fixed = {},
                                                          int reserved_sms = 0);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() override;

  // Replaces `fixed`. Until the next run, the other dimensions have their typical sizes.
  absl::Status FixDimensions(NamedSizes fixed);

  void TrapOnFaults() override;

  // These describe the last run. While a dimension has had no size, they are empty.
  const Layout& layout() const override { return layout_; }
  const std::vector<TensorSpec>& inputs() const { return layout_.inputs; }
  const std::vector<TensorSpec>& outputs() const { return layout_.outputs; }

  // Launch, then DownloadOutputs.
  absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs) override;

  // Uploads the inputs, runs every launch and waits for the last.
  absl::Status Launch(const NamedTensors& inputs);
  // The outputs of the last Launch, in the program's order.
  absl::StatusOr<NamedTensors> DownloadOutputs();
  // Where the last Launch left outputs()[index] on the device.
  DeviceAddress output_address(int index) const;

  absl::StatusOr<std::vector<TensorSpec>> OutputsFor(
      absl::Span<const TensorView> inputs) const override;
  // It allocates nothing, not even on the host, if the shapes are those of the run before. A CPU
  // uses aligned tensors in place.
  absl::Status RunOn(absl::Span<const TensorView> inputs, absl::Span<const TensorView> outputs,
                     void* stream, std::optional<Workspace> workspace = {}) override;
  absl::StatusOr<int64_t> WorkspaceBytesFor(absl::Span<const TensorView> inputs) override;
  absl::Status Wait() override;
  absl::Status Poll() override;

  absl::StatusOr<double> MedianMicroseconds(const NamedTensors& inputs,
                                            const TimingOptions& options = {}) override;

  // The median time for which starting a run keeps the calling thread, once it is replayed.
  absl::StatusOr<double> MedianHostMicroseconds(const NamedTensors& inputs,
                                                const TimingOptions& options = {});

 private:
  Executor(const Program& program, Driver* driver, NamedSizes fixed, int reserved_sms);

  absl::Status Load(const Program& program);
  absl::Status Resize(const Sizes& sizes);
  absl::Status ResizeFor(absl::Span<const TensorView> inputs);
  // Aims the arena or the counters at the executor's own memory for them.
  absl::Status ReserveScratch(int number, bool capturing = false);
  // A caller's workspace holds the memory for library calls, and then the arena.
  int64_t WorkspaceBytes() const;
  absl::Status CheckWorkspace(const Workspace& workspace, absl::Span<const TensorView> inputs,
                              absl::Span<const TensorView> outputs) const;
  // Aims the buffer of an input or an output at the executor's own memory for it.
  absl::Status Stage(int number);
  // Whether the buffer of an input or an output needs that memory, rather than the caller's.
  bool NeedsStaging(int number, absl::Span<const TensorView> inputs,
                    absl::Span<const TensorView> outputs) const;
  absl::Status Attach(absl::Span<const TensorView> inputs, absl::Span<const TensorView> outputs,
                      void* stream);
  // What must be zeroed before the run that is about to start.
  DeviceRange StaleCounters();
  absl::Status FaultNumbered(uint32_t number) const;
  // Clears the fault that a kernel has reported, and returns its number, or 0.
  uint32_t TakeFault();
  // Waits for the device. After a trap, the error has the fault's message.
  absl::Status Synchronize();
  // Waits for the queued runs, and keeps their fault for Wait.
  absl::Status Drain();

  absl::Status StartRun(const NamedTensors& inputs);
  absl::Status FinishRun();

  absl::StatusOr<double> Measure(const TimingOptions& options);
  absl::StatusOr<double> MeasureRunByRun(const TimingOptions& options);
  absl::StatusOr<std::vector<DeviceBuffers>> CopiesToOutgrowL2();

  Driver* driver_;
  // What resident grids may fill.
  int sms_;
  // The driver, if it makes library calls for this program; and the bytes that they need.
  WorkspaceBorrower* borrower_ = nullptr;
  int64_t library_bytes_ = 0;
  // Without its kernels and its report.
  std::unique_ptr<proto::Program> code_;
  std::vector<KernelHandle> kernels_;
  std::vector<int64_t> constant_bytes_;
  BufferNumbers numbers_;
  NamedSizes fixed_;

  DeviceBuffers buffers_;
  // The constants that kernels read where the program has them.
  std::vector<SharedBytes> constants_in_place_;
  MappedWord status_word_;
  // What it holds while there is no fault.
  uint32_t clear_status_ = 0;
  // Of each buffer of a run: in `buffers_`, or in the caller's memory.
  std::vector<DeviceAddress> addresses_;
  OverlapCheck overlap_check_;

  // Those of `layout_`.
  std::optional<Sizes> sizes_;
  Layout layout_;
  // False before the first run at some sizes, and after one that did not finish.
  bool counters_ready_ = false;
  // The caller has a graph of some run, which it may replay between any two others.
  bool captured_ = false;
  bool has_queued_runs_ = false;
  uint32_t queued_fault_ = 0;
};

}  // namespace cinn_like
