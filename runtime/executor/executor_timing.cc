#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "runtime/executor/executor.h"

namespace cinn_like {
namespace {

// Timing cycles through buffers that add up to this many times L2.
constexpr int64_t kL2Multiple = 3;
// A sample times a batch of runs, which spreads the cost of starting and stopping the clock.
constexpr int64_t kFewestRunsPerSample = 10;
// Bounds the batch, and with it the copies, of a program with very little data.
constexpr int64_t kMostLaunchesPerSample = 1024;
// On a CPU, a sample is the mean of as many runs as take this long.
constexpr double kCpuSampleMicroseconds = 2000;

}  // namespace

absl::StatusOr<std::vector<DeviceBuffers>> Executor::CopiesToOutgrowL2() {
  int64_t bytes = 1;
  for (int number = 0; number < numbers_.status(); ++number) bytes += layout_.buffer_bytes[number];
  const int64_t count = std::min(kL2Multiple * driver_->cache_bytes() / bytes,
                                 kMostLaunchesPerSample / std::ssize(layout_.launches));
  std::vector<DeviceBuffers> copies;
  for (int64_t i = 0; i < count; ++i) copies.emplace_back(driver_, numbers_.count());
  if (copies.empty()) return copies;

  for (int number = 0; number < numbers_.status(); ++number) {
    const bool is_output = number >= numbers_.output(0) && number < numbers_.constant(0);
    std::string contents(is_output || number == numbers_.arena() ? 0 : layout_.buffer_bytes[number],
                         '\0');
    RETURN_IF_ERROR(buffers_.Download(number, contents.data(), std::ssize(contents)));
    for (DeviceBuffers& copy : copies) {
      RETURN_IF_ERROR(copy.Reserve(number, "a copy for timing", layout_.buffer_bytes[number]));
      RETURN_IF_ERROR(copy.Upload(number, contents));
    }
  }
  return copies;
}

absl::StatusOr<double> Executor::MedianMicroseconds(const NamedTensors& inputs,
                                                    const TimingOptions& options) {
  RETURN_IF_ERROR(StartRun(inputs));
  absl::StatusOr<double> microseconds = 0.0;
  if (!layout_.launches.empty()) {
    microseconds = driver_->measures_time() ? Measure(options) : driver_->Time(layout_.launches);
  }
  RETURN_IF_ERROR(microseconds.status());
  RETURN_IF_ERROR(FinishRun());
  return microseconds;
}

absl::StatusOr<double> Executor::MedianHostMicroseconds(const NamedTensors& inputs,
                                                        const TimingOptions& options) {
  RETURN_IF_ERROR(StartRun(inputs));
  std::vector<double> samples;
  for (int i = -options.warm_up_samples; i < std::max(options.samples, 1); ++i) {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(driver_->Launch(layout_.launches));
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    if (i >= 0) samples.push_back(taken.count());
    RETURN_IF_ERROR(driver_->Synchronize());
  }
  RETURN_IF_ERROR(FinishRun());
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

absl::StatusOr<double> Executor::MeasureRunByRun(const TimingOptions& options) {
  // The first run also starts the threads and touches the pages.
  RETURN_IF_ERROR(driver_->Launch(layout_.launches));
  std::vector<double> samples;
  for (int i = -options.warm_up_samples; i < std::max(options.samples, 1); ++i) {
    double total = 0;
    int runs = 0;
    for (; total < kCpuSampleMicroseconds; ++runs) {
      ASSIGN_OR_RETURN(const double microseconds, driver_->Time(layout_.launches));
      total += microseconds;
    }
    if (i >= 0) samples.push_back(total / runs);
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

absl::StatusOr<double> Executor::Measure(const TimingOptions& options) {
  if (!driver_->is_asynchronous()) return MeasureRunByRun(options);
  std::vector<DeviceBuffers> copies;
  if (options.rotate_buffers) {
    ASSIGN_OR_RETURN(copies, CopiesToOutgrowL2());
  }
  std::vector<std::vector<DeviceAddress>> rotation = {addresses_};
  for (const DeviceBuffers& copy : copies) {
    rotation.emplace_back(copy.addresses())[numbers_.status()] = status_word_.device;
  }

  std::vector<KernelLaunch> batch;
  int64_t runs = 0;
  while (runs < kFewestRunsPerSample && std::ssize(batch) < kMostLaunchesPerSample) {
    for (const std::vector<DeviceAddress>& addresses : rotation) {
      batch.insert(batch.end(), layout_.launches.begin(), layout_.launches.end());
      layout_.Aim(addresses, absl::MakeSpan(batch).last(layout_.launches.size()));
      ++runs;
    }
  }

  for (int i = 0; i < options.warm_up_samples; ++i) RETURN_IF_ERROR(driver_->Time(batch).status());
  std::vector<double> samples(std::max(options.samples, 1));
  for (double& sample : samples) {
    ASSIGN_OR_RETURN(sample, driver_->Time(batch));
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2] / static_cast<double>(runs);
}

}  // namespace cinn_like
