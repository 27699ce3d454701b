#include "hlir/target.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace cinn_like {
namespace {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = kKiB * kKiB;

}  // namespace

Gpu Gpu::Reserving(int sms) const {
  Gpu rest = *this;
  rest.sm_count = std::max(sm_count - sms, std::min(sm_count, kFewestSms));
  rest.reserved_sms += sm_count - rest.sm_count;
  return rest;
}

int Gpu::ResidentBlocks(int threads, int registers_per_thread, int64_t shared_bytes) const {
  if (shared_bytes > shared_bytes_per_block || registers_per_thread > kMaxRegistersPerThread)
    return 0;
  const int warps = (threads + kWarpSize - 1) / kWarpSize;
  // Each of an SM's four schedulers hands out its quarter of the registers, 8 per thread at a time.
  const int registers_per_warp = (std::max(registers_per_thread, 1) + 7) / 8 * 8 * kWarpSize;
  const int by_registers = kRegistersPerSm / 4 / registers_per_warp * 4 / warps;
  const auto by_shared =
      static_cast<int>((shared_bytes_per_block + kKiB) / ((shared_bytes + 127) / 128 * 128 + kKiB));
  return std::min({blocks_per_sm, threads_per_sm / kWarpSize / warps, by_registers, by_shared});
}

const std::vector<Gpu>& KnownGpus() {
  // Bandwidths are 90% of the datasheet's, and rates are lanes times the clock.
  static const auto* const kTargets = new std::vector<Gpu>{
      // A T4, an A100, an A10 and an L40S.
      {75, 40, 1024, 16, 64 * kKiB, 1, 4 * kMiB, 0.288e6, 64 * 1590.0, 512 * 1590.0, 0.8},
      {80, 108, 2048, 32, 163 * kKiB, 1, 40 * kMiB, 1.8e6, 64 * 1410.0, 1024 * 1410.0, 0.8},
      {86, 72, 1536, 16, 99 * kKiB, 1, 6 * kMiB, 0.54e6, 128 * 1695.0, 512 * 1695.0, 0.8},
      {89, 142, 1536, 24, 99 * kKiB, 1, 96 * kMiB, 0.78e6, 128 * 2520.0, 512 * 2520.0, 0.8},
      // An H100 and a B200, whose full rates need their own instructions, and an RTX 5090.
      {90, 132, 2048, 32, 227 * kKiB, 8, 50 * kMiB, 3.0e6, 128 * 1755.0, 2048 * 1755.0, 0.62},
      {100, 148, 2048, 32, 227 * kKiB, 8, 126 * kMiB, 7.0e6, 128 * 1900.0, 4096 * 1900.0, 0.22},
      {120, 170, 1536, 24, 99 * kKiB, 8, 96 * kMiB, 1.6e6, 128 * 2410.0, 256 * 2410.0, 0.8},
  };
  return *kTargets;
}

absl::StatusOr<Target> TargetNamed(absl::string_view name) {
  std::vector<std::string> known;
  for (const Gpu& target : KnownGpus()) {
    if (target.name() == name) return target;
    known.push_back(target.name());
  }
  if (name == "cpu") return HostCpu();
  known.emplace_back("cpu");
  for (const InstructionSet& set : InstructionSets()) {
    if (set.name == name) return set.cpu;
    known.emplace_back(set.name);
  }
  int arch = 0;
  const bool old =
      absl::SimpleAtoi(absl::StripPrefix(name, "sm_"), &arch) && arch < Gpu::kOldestArch;
  return BadInput("target '", name, old ? "' is too old" : "' is unknown", ": the targets are ",
                  absl::StrJoin(known, ", "));
}

std::optional<Gpu> NearestGpu(int arch) {
  std::optional<Gpu> nearest;
  for (const Gpu& known : KnownGpus()) {
    if (known.arch <= arch) nearest = known;
  }
  if (nearest) nearest->arch = arch;
  return nearest;
}

Gpu H100() { return std::get<Gpu>(TargetNamed("sm_90").value()); }

}  // namespace cinn_like
