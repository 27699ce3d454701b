// The narrow interface through which the executor reaches a device. The CUDA driver, the simulator
// and the CPU implement it, so everything above it is the same code with and without a card.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "hlir/dtype.h"
#include "hlir/status.h"
#include "hlir/target.h"

namespace cinn_like {

using DeviceAddress = uint64_t;

struct DeviceRange {
  DeviceAddress address = 0;
  int64_t bytes = 0;
};

// A word that kernels write through `device` and the host reads through `host`.
struct MappedWord {
  DeviceAddress device = 0;
  volatile uint32_t* host = nullptr;
};

// One entry point, in both forms: a GPU or a CPU loads the machine code in `binary`, and the
// simulator interprets the PTX.
struct KernelImage {
  std::string name;
  absl::string_view ptx;
  absl::string_view binary;
};

// Valid for the life of the driver that returned it.
using KernelHandle = int;

struct Dim3 {
  int64_t x = 1, y = 1, z = 1;
};

// What the tensor memory accelerator needs to copy boxes of a strided array to shared memory. Axes
// run from the innermost, whose elements are adjacent. What lies outside the extents reads as zero.
struct TensorMap {
  // Of the first element, from the argument's pointer.
  int64_t offset_bytes = 0;
  int element_bytes = 0;
  std::vector<int64_t> extents;
  // For each axis but the first; multiples of 16.
  std::vector<int64_t> stride_bytes;
  std::vector<int> box;
  // 32, 64 or 128; 0 for none.
  int swizzle_bytes = 0;

  bool operator==(const TensorMap&) const = default;
};

// A kernel parameter of up to 8 bytes. For a pointer, `extent` and `written` say what the kernel
// may do through it; the simulator holds it to that.
struct KernelArgument {
  uint64_t bits = 0;
  int64_t extent = 0;
  bool written = false;
  // For messages and counters.
  std::string name;
  // If set, the kernel takes this map of the pointer's memory instead, as a 128-byte parameter.
  std::optional<TensorMap> tensor_map;
};

// A batch of matrices in the memory of one of a launch's arguments. All sizes are in elements.
struct MatrixArgument {
  int argument = 0;
  int64_t offset = 0;
  int64_t leading = 0;
  int64_t batch_stride = 0;
  bool column_major = false;

  bool operator==(const MatrixArgument&) const = default;
};

// proto::MatmulCall, with its sizes known.
struct MatmulCall {
  enum Activation : uint8_t { kNone, kRelu, kGeluTanh };

  DType dtype = kF32;
  bool tf32 = false;
  int64_t m = 0, n = 0, k = 0, batch = 1;
  MatrixArgument a, b, d;
  std::optional<MatrixArgument> c, bias;
  Activation activation = kNone;

  bool operator==(const MatmulCall&) const = default;
};

struct KernelLaunch {
  KernelHandle kernel = 0;
  Dim3 grid;
  Dim3 block;
  int64_t shared_bytes = 0;
  // Blocks per cluster, along x.
  int cluster = 1;
  // All blocks are resident at once, or the launch fails.
  bool cooperative = false;
  std::vector<KernelArgument> arguments;
  // Does what the kernel does. A driver whose library can make this call makes it instead.
  std::optional<MatmulCall> library;
};

// Work runs in the order in which it was given. Destroying a driver frees all that it allocated.
class Driver {
 public:
  virtual ~Driver() = default;

  // Such as "NVIDIA H100 80GB HBM3" or "simulator".
  virtual std::string name() const = 0;
  virtual Target target() const = 0;
  // What --device calls it.
  virtual absl::string_view kind() const = 0;
  // The SMs that resident grids may fill, if so many are left to other work.
  virtual int UsableSms(int /*reserved*/) const { return 0; }
  // Whether Launch may return before the launches finish. Those of such a device are timed in
  // batches, on enough copies of their tensors to outgrow a cache of `cache_bytes`.
  virtual bool is_asynchronous() const { return false; }
  virtual int64_t cache_bytes() const { return 0; }
  // Attainable, in bytes per microsecond, if that is known without measuring.
  virtual std::optional<double> bandwidth() const { return std::nullopt; }

  // Whether its addresses are the host's own pointers.
  virtual bool shares_host_memory() const { return false; }

  // `bytes` is positive. The memory is aligned to 256 bytes and its contents are undefined.
  virtual absl::StatusOr<DeviceAddress> Allocate(int64_t bytes) = 0;
  // The word starts as zero.
  virtual absl::StatusOr<MappedWord> AllocateMappedWord() = 0;
  // Takes either kind of allocation.
  virtual void Free(DeviceAddress address) = 0;
  // Copies wait for earlier work, and are complete when they return.
  virtual absl::Status Upload(DeviceAddress to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Download(void* to, DeviceAddress from, int64_t bytes) = 0;

  virtual absl::StatusOr<KernelHandle> Load(const KernelImage& image) = 0;
  // Failures of an asynchronous device may come from a later call.
  virtual absl::Status Launch(absl::Span<const KernelLaunch> launches) = 0;
  virtual absl::Status Synchronize() = 0;
  // Runs the launches and returns the microseconds that they took on this device.
  virtual absl::StatusOr<double> Time(absl::Span<const KernelLaunch> launches) = 0;
  // Whether Time reads a clock, so that noise and warm caches affect it, rather than a model.
  virtual bool measures_time() const { return false; }

  absl::Status Zero(DeviceRange range) {
    if (range.bytes == 0) return absl::OkStatus();
    return Upload(range.address, std::vector<char>(range.bytes).data(), range.bytes);
  }
  // Zero and Launch, but also in order with the work on a stream of the caller's, if the device has
  // streams. If that stream is capturing, the work is recorded instead, and ordered with no other.
  virtual absl::Status LaunchOn(void* /*stream*/, DeviceRange zeroed,
                                absl::Span<const KernelLaunch> launches) {
    RETURN_IF_ERROR(Zero(zeroed));
    return Launch(launches);
  }
  // A copy within the device, in the same order as LaunchOn's work.
  virtual absl::Status CopyOn(void* /*stream*/, DeviceAddress to, DeviceRange from) {
    std::vector<char> bytes(from.bytes);
    RETURN_IF_ERROR(Download(bytes.data(), from.address, from.bytes));
    return Upload(to, bytes.data(), from.bytes);
  }
  // While it is, nothing but LaunchOn and CopyOn may be called.
  virtual bool IsCapturing(void* /*stream*/) { return false; }

  // Readies the library and its workspace now, if there is one, and not at the first library call.
  virtual void OpenLibrary() {}
  // Whether Launch would make the launch's library call rather than run its kernel.
  virtual bool UsesLibrary(const KernelLaunch& /*launch*/) { return false; }
};

// A card, real or simulated.
class GpuDriver : public Driver {
 public:
  virtual const Gpu& card() const = 0;

  Target target() const final { return card(); }
  int UsableSms(int reserved) const final { return card().Reserving(reserved).sm_count; }
  bool is_asynchronous() const final { return true; }
  int64_t cache_bytes() const final { return card().l2_bytes; }
  std::optional<double> bandwidth() const final { return card().dram_bandwidth; }
};

}  // namespace cinn_like
