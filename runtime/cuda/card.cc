#include "runtime/cuda/card.h"

#include <algorithm>
#include <array>
#include <optional>

namespace cinn_like::cuda {
namespace {

// The share of the memory bus's peak that a good kernel reaches.
constexpr double kAttainableShare = 0.9;

}  // namespace

absl::StatusOr<Card> DescribeCard(const Api& api, int ordinal) {
  int count = 0;
  RETURN_IF_ERROR(api.Check(api.DeviceGetCount(&count), "counting the GPUs"));
  if (ordinal < 0 || ordinal >= count) {
    return absl::UnavailableError(
        absl::StrCat("there is no GPU ", ordinal, ": the driver sees ", count));
  }
  Card card;
  RETURN_IF_ERROR(api.Check(api.DeviceGet(&card.device, ordinal), "opening the GPU"));
  std::array<char, 256> name = {};
  RETURN_IF_ERROR(
      api.Check(api.DeviceGetName(name.data(), name.size() - 1, card.device), "naming the GPU"));
  card.name = name.data();

  // Zero where the card does not say, as integrated ones do of their memory bus.
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    return api.DeviceGetAttribute(&value, which, card.device) == CUDA_SUCCESS ? value : 0;
  };
  const auto correct = [](auto& field, auto reported) {
    if (reported > 0) field = reported;
  };

  const int arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const std::optional<Gpu> nearest = NearestGpu(arch);
  if (!nearest) {
    return absl::FailedPreconditionError(
        absl::StrCat(card.name, " (sm_", arch, ") is too old: sm_75 (Turing) or later is needed"));
  }
  Gpu& target = card.target = *nearest;
  correct(target.sm_count, attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  correct(target.threads_per_sm, attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR));
  correct(target.blocks_per_sm, attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR));
  correct(target.shared_bytes_per_block,
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  correct(target.l2_bytes, attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
  if (attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) == 0) target.max_cluster = 1;
  // The clock is in kHz and the width in bits, and memory transfers on both edges.
  const double cycles_per_us = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1e3;
  const double bytes_per_cycle = 2 * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8.0;
  correct(target.dram_bandwidth, kAttainableShare * cycles_per_us * bytes_per_cycle);
  return card;
}

}  // namespace cinn_like::cuda
