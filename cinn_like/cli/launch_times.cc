#include "cinn_like/cli/launch_times.h"

#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "cinn_like/cli/words.h"
#include "hlir/parallel.h"
#include "proto/report.pb.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/executor/device_buffers.h"
#include "runtime/system/host_memory.h"

namespace cinn_like::cli {
namespace {

constexpr int kWarmUps = 3;
constexpr int kSamples = 9;
// On a GPU, a launch takes turns on copies of its tensors that add up to this many times L2.
constexpr int64_t kL2Multiple = 3;
constexpr int64_t kMostCopies = 256;
constexpr int64_t kFewestLaunchesInSample = 10;
constexpr int64_t kAlignment = 256;
// On a CPU, short programs are run until this much time has passed.
constexpr double kCpuMicroseconds = 50'000;

double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

// A CPU's launches end before the next starts, so each can be timed in its place in a run.
absl::StatusOr<std::vector<double>> TimeInPlace(const Layout& layout, Driver& driver) {
  std::vector<std::vector<double>> samples(layout.launches.size());
  double total = 0;
  for (int run = 0; run < kSamples || total < kCpuMicroseconds; ++run) {
    for (size_t i = 0; i < samples.size(); ++i) {
      ASSIGN_OR_RETURN(samples[i].emplace_back(), driver.Time({&layout.launches[i], 1}));
      total += std::max(samples[i].back(), 1.0);
    }
  }
  std::vector<double> times(samples.size());
  std::ranges::transform(samples, times.begin(), Median);
  return times;
}

// Events between a GPU's launches would cost more than the short ones do. So one is timed as a
// whole program is: many times in a row, on cold copies of what it is about to read.
absl::StatusOr<double> TimeAlone(const KernelLaunch& launch, const std::vector<int>& pointers,
                                 Driver& driver) {
  // A tensor may be passed several times, as when it is written in place.
  std::map<DeviceAddress, int64_t> extents, offsets;
  for (int i : pointers) {
    int64_t& extent = extents[launch.arguments[i].bits];
    extent = std::max(extent, launch.arguments[i].extent);
  }
  std::string image;
  for (const auto& [address, extent] : extents) {
    offsets[address] = std::ssize(image);
    image.resize(image.size() + (extent / kAlignment + 1) * kAlignment);
    if (extent > 0)
      RETURN_IF_ERROR(driver.Download(image.data() + offsets[address], address, extent));
  }
  const int64_t count =
      std::min(kL2Multiple * driver.cache_bytes() / (std::ssize(image) + 1) + 1, kMostCopies);
  DeviceBuffers copies(&driver, static_cast<int>(count));
  for (int copy = 0; copy < count; ++copy) {
    RETURN_IF_ERROR(copies.Reserve(copy, "a copy for timing", std::ssize(image)));
    RETURN_IF_ERROR(copies.Upload(copy, image));
  }
  std::vector<KernelLaunch> batch;
  while (std::ssize(batch) < kFewestLaunchesInSample) {
    for (DeviceAddress base : copies.addresses()) {
      KernelLaunch& copy = batch.emplace_back(launch);
      for (int i : pointers) copy.arguments[i].bits = base + offsets[launch.arguments[i].bits];
    }
  }
  std::vector<double> samples(kWarmUps + kSamples);
  for (double& sample : samples) {
    ASSIGN_OR_RETURN(sample, driver.Time(batch));
  }
  return Median({samples.begin() + kWarmUps, samples.end()}) / static_cast<double>(batch.size());
}

absl::StatusOr<std::vector<double>> TimeEachAlone(const Layout& layout, Driver& driver) {
  std::vector<std::vector<int>> pointers(layout.launches.size());
  for (const Layout::Pointer& pointer : layout.pointers) {
    if (pointer.buffer != layout.numbers.status())
      pointers[pointer.launch].push_back(pointer.argument);
  }
  // Repeated layers make the same launch again and again.
  std::map<std::vector<int64_t>, double> known;
  std::vector<double> times;
  for (size_t i = 0; i < layout.launches.size(); ++i) {
    const KernelLaunch& launch = layout.launches[i];
    std::vector<int64_t> key = {launch.kernel, launch.grid.x, launch.library.has_value()};
    for (const KernelArgument& argument : launch.arguments)
      key.push_back(argument.extent > 0 ? argument.extent : static_cast<int64_t>(argument.bits));
    if (!known.contains(key)) {
      ASSIGN_OR_RETURN(known[key], TimeAlone(launch, pointers[i], driver));
    }
    times.push_back(known[key]);
    RETURN_IF_ERROR(driver.Launch({&launch, 1}));
  }
  return times;
}

// In bytes per microsecond, read and written: the best of a few copies that outgrow the caches.
absl::StatusOr<double> CopyBandwidth(int threads) {
  constexpr int64_t kMiB = 1 << 20;
  const int64_t share =
      std::clamp<int64_t>(2 * sysconf(_SC_LEVEL3_CACHE_SIZE), 64 * kMiB, 256 * kMiB) / threads;
  ASSIGN_OR_RETURN(const HostMemory memory, AllocateHostMemory(2 * share * threads));
  double best = 0;
  for (int trial = 0; trial < 4; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(ParallelFor(threads, threads, [&](int64_t i, int /*worker*/) {
      char* const own = memory.get() + 2 * share * i;
      // Pages that were never written would all be read from one.
      trial == 0 ? std::memset(own, 1, 2 * share) : std::memcpy(own + share, own, share);
      return absl::OkStatus();
    }));
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    if (trial > 0) best = std::max(best, static_cast<double>(2 * share * threads) / taken.count());
  }
  return best;
}

}  // namespace

absl::Status TimeLaunches(const Layout& layout, Driver& driver, int cpu_threads,
                          bool at_typical_sizes, proto::Report& report) {
  if (report.launches().empty() || layout.launches.empty()) return absl::OkStatus();

  std::vector<double> times = {report.median_us()};
  if (layout.launches.size() > 1 || !report.launches(layout.origins[0].step).within().empty()) {
    ASSIGN_OR_RETURN(times,
                     (driver.is_asynchronous() ? TimeEachAlone : TimeInPlace)(layout, driver));
  }
  double bandwidth = driver.bandwidth().value_or(0);
  if (bandwidth == 0) {
    ASSIGN_OR_RETURN(bandwidth, CopyBandwidth(Threading::For(cpu_threads).threads));
  }
  report.set_attainable_gb_per_s(bandwidth / 1000);
  for (size_t i = 0; i < times.size(); ++i) {
    proto::LaunchReport& launch = *report.mutable_launches(layout.origins[i].step);
    launch.set_measured_us(times[i]);
    if (at_typical_sizes && times[i] > 0)
      launch.set_bandwidth_share(static_cast<double>(launch.bytes_moved()) / times[i] / bandwidth);
  }
  return absl::OkStatus();
}

absl::Status RunMarked(const Layout& layout, Driver& driver, const proto::Report& report) {
  constexpr size_t kOpsWidth = 60;
  nvtxDomainHandle_t domain = nvtxDomainCreateA("cinn_like");
  const auto range = [&](const std::string& name) {
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = name.c_str();
    nvtxDomainRangePushEx(domain, &attributes);
    return absl::Cleanup([&] { nvtxDomainRangePop(domain); });
  };
  const auto run = range("run");
  for (size_t i = 0; i < layout.launches.size(); ++i) {
    const int step = layout.origins[i].step;
    const auto launch = range(absl::StrCat(
        step + 1, report.launches().empty() ? "" : ": " + Ops(report, step, kOpsWidth)));
    RETURN_IF_ERROR(driver.Launch({&layout.launches[i], 1}));
  }
  return driver.Synchronize();
}

}  // namespace cinn_like::cli
