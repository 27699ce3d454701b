// A Driver that interprets PTX on the CPU, checks what a GPU would let pass in silence, and counts
// memory traffic. It knows nothing of the compiler. docs/simulator.md describes the checks.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/driver.h"
#include "runtime/sim/counters.h"

namespace cinn_like {

struct SimulatorOptions {
  // 0 takes every core. Results and counters do not depend on it.
  int host_threads = 0;
  // Runs only about this many blocks of each launch, spread evenly from the first to the last, in
  // whole clusters; 0 runs all. A cooperative grid always runs whole, since its blocks wait for
  // each other. What the other blocks would have written stays undefined, and once that happens
  // undefined values may be stored and downloaded: ask DefinedBytes which results are real.
  int64_t sample_blocks = 0;
  // A warp that runs more instructions than this is taken to be in an endless loop.
  int64_t instruction_limit = int64_t{1} << 31;
};

// Launches finish before they return. A fault is a Status that names the kernel, block, thread, PTX
// line and buffer, and the simulator stays usable after it. Not thread-safe.
class Simulator : public GpuDriver {
 public:
  explicit Simulator(Gpu target, SimulatorOptions options = {});
  ~Simulator() override;

  std::string name() const override { return "simulator"; }
  absl::string_view kind() const override { return "sim"; }
  const Gpu& card() const override;

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) override;
  absl::StatusOr<MappedWord> AllocateMappedWord() override;
  void Free(DeviceAddress address) override;
  absl::Status Upload(DeviceAddress to, const void* from, int64_t bytes) override;
  // Unless blocks are sampled, it is an error to download a byte that was never written.
  absl::Status Download(void* to, DeviceAddress from, int64_t bytes) override;

  absl::StatusOr<KernelHandle> Load(const KernelImage& image) override;
  // A kernel may touch global memory only within the `extent` of its arguments and in its module's
  // own variables, and may store only to arguments that are marked `written`.
  absl::Status Launch(absl::Span<const KernelLaunch> launches) override;
  absl::Status Synchronize() override { return absl::OkStatus(); }
  // The host's wall time, which says nothing about a GPU.
  absl::StatusOr<double> Time(absl::Span<const KernelLaunch> launches) override;

  // One entry for each launch that the last call of Launch or Time completed.
  const std::vector<LaunchCounters>& counters() const;

  // For each of the bytes at `from`, whether it holds a value that was uploaded or computed.
  absl::StatusOr<std::vector<bool>> DefinedBytes(DeviceAddress from, int64_t bytes) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cinn_like
