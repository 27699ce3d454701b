// A described GPU or CPU. The planner's limits and costs, and the simulator's launch limits, all
// come from this record, so tests can plan for a card that the machine lacks, or for a tiny one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "hlir/cases.h"
#include "hlir/status.h"

namespace cinn_like {

// An instruction set. It says nothing of a machine's cores or caches, so that a plan, and with it
// the order of every sum, is the same on all machines that have the set.
struct Cpu {
  enum Isa : uint8_t {
    kSse2,
    kAvx2,
    kAvx2Vnni,
    kAvx512,
    kAvx512Vnni,
    kAvx512Bf16,
    kNeon,
    kNeonDot
  };

  Isa isa = kSse2;
  // Of 32 bits, in one vector register.
  int lanes = 4;
  int vector_registers = 16;
  // It has an instruction for ScalarOp::kDotBytes.
  bool has_vnni = false;
  // And one for op::Dot::kPairs.
  bool has_bf16 = false;

  // Such as "cpu_avx2".
  std::string name() const;
  bool is_arm() const { return isa == kNeon || isa == kNeonDot; }
  int generation() const { return isa; }
  // Its plans depend on no number of processors.
  static int processors() { return 0; }
  Cpu Reserving(int /*processors*/) const { return *this; }
};

struct Gpu {
  // Compute capability times ten: 90 for sm_90.
  int arch = 0;
  int sm_count = 0;
  int threads_per_sm = 0;
  int blocks_per_sm = 0;
  // The most that one block can opt in to. An SM has 1 KiB more, and each block takes 1 KiB extra.
  int64_t shared_bytes_per_block = 0;
  // The largest portable cluster; 1 where there are none.
  int max_cluster = 1;
  int64_t l2_bytes = 0;
  // Attainable, in bytes per microsecond.
  double dram_bandwidth = 0;
  // In thread-instructions per microsecond on one SM.
  double sm_instruction_rate = 0;
  // Dense 16-bit multiply-adds into float32, per microsecond on one SM's tensor cores.
  double sm_tensor_rate = 0;
  // The share of that which a main loop of `mma.sync` reaches.
  double warp_mma_share = 0;
  // SMs that the card has beyond `sm_count`, and that our resident grids leave to other work.
  int reserved_sms = 0;

  static constexpr int kOldestArch = 75;
  static constexpr int kWarpSize = 32;
  static constexpr int kMaxThreadsPerBlock = 1024;
  static constexpr int kRegistersPerSm = 65536;
  static constexpr int kMaxRegistersPerThread = 255;
  static constexpr int kMaxParameterBytes = 4096;
  // Every program runs on a card of this many SMs, or on any with more.
  static constexpr int kFewestSms = 8;

  // Such as "sm_90".
  std::string name() const { return absl::StrCat("sm_", arch); }

  int generation() const { return arch; }
  int processors() const { return sm_count; }

  bool has_async_copies() const { return arch >= 80; }
  // Whether it has `wgmma`, which no later architecture kept.
  bool has_warpgroup_mma() const { return arch == 90; }

  // The same GPU, less this many SMs that are left to other work. It keeps at least kFewestSms.
  Gpu Reserving(int sms) const;

  // How many blocks with these needs fit on one SM at once.
  int ResidentBlocks(int threads, int registers_per_thread, int64_t shared_bytes) const;
};

// Each has a back end: see passes/backend.h.
struct Target : std::variant<Gpu, Cpu> {
  using variant::variant;

  std::string name() const {
    return std::visit([](const auto& processor) { return processor.name(); }, *this);
  }
  // Those of one kind come together, the oldest first.
  std::pair<size_t, int> age() const {
    return {index(), std::visit([](const auto& kind) { return kind.generation(); }, *this)};
  }
  // How many its plans are for.
  int processors() const {
    return std::visit([](const auto& kind) { return kind.processors(); }, *this);
  }
  Target Reserving(int processors) const {
    return std::visit([&](const auto& kind) -> Target { return kind.Reserving(processors); },
                      *this);
  }
};

// The usual card of an architecture such as "sm_90", an instruction set such as "cpu_avx2", or
// HostCpu for "cpu". Else an error that lists the known ones.
absl::StatusOr<Target> TargetNamed(absl::string_view name);
// The usual card of the newest known architecture that is not newer than `arch`, with that `arch`.
// Nothing if it is older than all.
std::optional<Gpu> NearestGpu(int arch);
// The GPUs, oldest first.
const std::vector<Gpu>& KnownGpus();
Gpu H100();

Cpu CpuTarget(Cpu::Isa isa);
// Whether this processor and its operating system can run the set.
bool HostHas(Cpu::Isa isa);

struct InstructionSet {
  Cpu cpu;
  absl::string_view name;
  // For the C++ compiler, and in words.
  std::vector<std::string> options;
  absl::string_view features;
};
// In the order of Cpu::Isa.
const std::vector<InstructionSet>& InstructionSets();
// The widest set that this processor can run.
Cpu HostCpu();

}  // namespace cinn_like
