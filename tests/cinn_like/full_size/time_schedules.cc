// Times many schedules for each launch of a model, beside their estimates. That is on a GPU,
// or with --device=cpu on one thread.
//
//     time_schedules LOCK_FILE MOST_SCHEDULES MODEL [--FLAG=VALUE...]
//
// It holds the lock while it uses the card, so several can compile side by side. Each line has the
// launch, the measured and the estimated microseconds, the registers, the spilled bytes, the error
// against the first schedule as a share of the allowance, and the schedule.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "cinn_like/compile_model.h"
#include "cinn_like/generate/assemble.h"
#include "cinn_like/options/flags.h"
#include "runtime/cpu/cpu_driver.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/executor/executor.h"
#include "runtime/jit/jit.h"
#include "runtime/program/program.h"
#include "runtime/sim/simulator.h"
#include "runtime/tensors/compare.h"
#include "runtime/tensors/random_inputs.h"
#include "tests/cinn_like/full_size/rivals.h"

namespace cinn_like {
namespace {

constexpr int64_t kL2Multiple = 3;
constexpr int64_t kMostCopies = 32;
constexpr size_t kRunsPerSample = 10;
constexpr int kWarmUpSamples = 2;
constexpr int kSamples = 5;
constexpr int kLowestPriority = 19;
// A random input repeats this many values.
constexpr int64_t kPeriod = 500'009;
// Results are compared at the end of each output.
constexpr int64_t kComparedElements = 1 << 16;

// Times the rivals of one launch on the same rotating buffers, which are filled only once.
class Stopwatch {
 public:
  Stopwatch(Driver& driver, std::vector<const Tensor*> given)
      : driver_(driver), given_(std::move(given)) {}

  // The microseconds, and the error.
  absl::StatusOr<std::pair<double, double>> Time(const Program& program) {
    ASSIGN_OR_RETURN(const auto executor, Executor::Create(program, &driver_));
    const Layout& layout = executor->layout();
    if (copies_.empty()) RETURN_IF_ERROR(Fill(layout));
    for (int i = 0; i < layout.numbers.outputs; ++i) RETURN_IF_ERROR(driver_.Zero(Tail(layout, i)));
    DeviceBuffers scratch(&driver_, layout.numbers.count());
    for (int number = layout.numbers.arena(); number < layout.numbers.count(); ++number)
      RETURN_IF_ERROR(scratch.Reserve(number, "scratch", layout.buffer_bytes[number] + 4));
    const int counters = layout.numbers.counters();
    RETURN_IF_ERROR(driver_.Zero({scratch.addresses()[counters], layout.buffer_bytes[counters]}));

    std::vector<KernelLaunch> batch;
    do {
      for (const DeviceBuffers& copy : copies_) {
        std::vector<DeviceAddress> addresses = scratch.addresses();
        std::ranges::copy(copy.addresses(), addresses.begin());
        layout.Aim(addresses, {&batch.emplace_back(layout.launches[0]), 1});
      }
    } while (driver_.is_asynchronous() && driver_.measures_time() && batch.size() < kRunsPerSample);
    std::vector<double> samples(driver_.measures_time() ? kWarmUpSamples + kSamples : 1);
    for (double& sample : samples) {
      ASSIGN_OR_RETURN(sample, driver_.Time(batch));
    }
    std::ranges::sort(samples);
    ASSIGN_OR_RETURN(const double error, Error(layout));
    return std::pair(samples[std::min<size_t>(kSamples, samples.size()) / 2] / std::ssize(batch),
                     error);
  }

 private:
  absl::Status Fill(const Layout& layout) {
    const int tensors = layout.numbers.constant(0);
    int64_t bytes = 1;
    for (int number = 0; number < tensors; ++number) bytes += layout.buffer_bytes[number];
    const int64_t more = std::min(kL2Multiple * driver_.cache_bytes() / bytes, kMostCopies);
    for (int64_t i = 0; i <= (driver_.is_asynchronous() && driver_.measures_time() ? more : 0);
         ++i) {
      DeviceBuffers& copy = copies_.emplace_back(&driver_, tensors);
      for (int number = 0; number < tensors; ++number)
        RETURN_IF_ERROR(copy.Reserve(number, "a copy", layout.buffer_bytes[number]));
    }
    for (int number = 0; number < layout.numbers.inputs; ++number) {
      const TensorSpec& spec = layout.inputs[number];
      const int64_t size = spec.byte_size();
      const int64_t period = std::min(kPeriod, size / SizeOf(spec.dtype));
      ASSIGN_OR_RETURN(const NamedTensors random,
                       RandomInputs({TensorSpec{spec.name, spec.dtype, {period}}}));
      const Tensor* given = given_[std::stoi(spec.name)];
      const Tensor& values = given != nullptr ? *given : random[0].tensor;
      for (const DeviceBuffers& copy : copies_) {
        for (int64_t at = 0; at < size; at += values.byte_size()) {
          RETURN_IF_ERROR(driver_.Upload(copy.addresses()[number] + at, values.data(),
                                         std::min(values.byte_size(), size - at)));
        }
      }
    }
    return absl::OkStatus();
  }

  DeviceRange Tail(const Layout& layout, int output) const {
    const TensorSpec& spec = layout.outputs[output];
    const int64_t bytes = std::min(spec.byte_size(), kComparedElements * SizeOf(spec.dtype));
    return {copies_[0].addresses()[layout.numbers.output(output)] + spec.byte_size() - bytes,
            bytes};
  }

  absl::StatusOr<double> Error(const Layout& layout) {
    double worst = 0;
    for (int i = 0; i < layout.numbers.outputs; ++i) {
      const auto [address, bytes] = Tail(layout, i);
      Tensor tail(layout.outputs[i].dtype, {bytes / SizeOf(layout.outputs[i].dtype)});
      RETURN_IF_ERROR(driver_.Download(tail.data(), address, bytes));
      if (first_.size() == i) first_.push_back(tail);
      if (tail != first_[i]) worst = std::max(worst, Compare(tail, first_[i]).ratio);
    }
    return worst;
  }

  Driver& driver_;
  // For each of the kernel's parameters; null for random values.
  std::vector<const Tensor*> given_;
  std::vector<DeviceBuffers> copies_;
  std::vector<Tensor> first_;
};

struct Race {
  size_t number;
  std::vector<PlannedLaunch> rivals;
  std::vector<BuiltLaunch> built;
};

absl::Status Run(const Race& race, const Graph& graph, const KernelSet& kernels,
                 const NamedTensors& inputs, Driver& driver) {
  std::vector<const Tensor*> given;
  for (NodeId id : race.built[0].lowered.tensors) {
    const auto found = std::ranges::find(inputs, graph[id].name, &NamedTensor::name);
    given.push_back(found == inputs.end() ? nullptr : &found->tensor);
  }
  Stopwatch stopwatch(driver, given);
  for (size_t k = 0; k < race.built.size(); ++k) {
    const BuiltLaunch& built = race.built[k];
    if (!kernels.Fits(built)) continue;
    const auto timed = stopwatch.Time(AssembleAlone(graph, built, kernels, driver.target()));
    const std::string schedule = ToString(race.rivals[k][0].schedule());
    RETURN_IF_ERROR(Within(schedule, timed.status()));
    absl::PrintF("%d\t%.2f\t%.2f\t%d\t%d\t%.2f\t%s\n", race.number, timed->first,
                 EstimatedMicroseconds(race.rivals[k]), built.code->registers(),
                 built.code->spill_bytes(), timed->second, schedule);
    std::fflush(stdout);
  }
  return absl::OkStatus();
}

// Without a card the simulator checks the results, and its times mean nothing. A card that is there
// and fails to open must not be taken for that.
absl::StatusOr<std::unique_ptr<Driver>> OpenTimedDriver(const Invocation& settings) {
  if (settings.device == Device::kCpu) return OpenCpuDriver(/*threads=*/1);
  absl::StatusOr<std::unique_ptr<GpuDriver>> card = OpenCudaDriver();
  if (absl::IsUnavailable(card.status())) return std::make_unique<Simulator>(H100());
  return card;
}

absl::Status Main(absl::Span<char* const> words) {
  size_t most = 0;
  if (words.size() < 3 || !absl::SimpleAtoi(words[1], &most))
    return BadInput("usage: time_schedules LOCK_FILE MOST_SCHEDULES MODEL [--FLAG=VALUE...]");
  const std::vector<std::string> flags(words.begin() + 3, words.end());
  ASSIGN_OR_RETURN(const Invocation settings, ParseFlags(Command::kApiCompile, flags));
  ASSIGN_OR_RETURN(NamedTensors inputs, ReadInputs(words[2], settings));
  ASSIGN_OR_RETURN(const Graph read, ReadGraphToCompile(words[2], settings, inputs));
  RETURN_IF_ERROR(RequireSizes(read));
  ASSIGN_OR_RETURN(const std::unique_ptr<Driver> driver, OpenTimedDriver(settings));
  const CompileOptions options{.target = driver->target(), .cache_dir = DefaultCacheDir()};
  const Graph graph = Optimize(read, options.numerics);
  const auto backend =
      BackendFor(options.target, settings.libraries ? Libraries::kAllowed : Libraries::kUnused);
  const Plan plan = PlanFusion(graph, *backend);

  KernelSet kernels(graph, plan, *backend, FindOverwrites(graph, plan), options);
  std::vector<Race> races;
  std::set<std::string> seen;
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    if (!seen.insert(kernels.Text(plan.launches[i])).second) continue;
    const auto* gpu = dynamic_cast<const GpuDriver*>(driver.get());
    Race& race =
        races.emplace_back(Race{i, gpu != nullptr ? ManyRivals(plan.launches[i], gpu->card(), most)
                                                  : RankedRivals(plan.launches[i], most)});
    std::vector<const PlannedLaunch*> launches;
    launches.reserve(race.rivals.size());
    for (const PlannedLaunch& rival : race.rivals) launches.push_back(&rival);
    // At a low priority, so as not to delay another process's timing.
    const auto build = [&] {
      setpriority(PRIO_PROCESS, gettid(), kLowestPriority);
      return kernels.Build(launches);
    };
    ASSIGN_OR_RETURN(race.built, std::async(std::launch::async, build).get());
    if (race.built[0].lowered.library) driver->OpenLibrary();
  }

  const int lock = open(words[0], O_CREAT | O_RDWR, 0600);
  if (lock < 0 || flock(lock, LOCK_EX) != 0) return BadInput("cannot lock ", words[0]);
  absl::PrintF("# %s\n", driver->name());
  for (const Race& race : races) RETURN_IF_ERROR(Run(race, graph, kernels, inputs, *driver));
  flock(lock, LOCK_UN);
  return absl::OkStatus();
}

}  // namespace
}  // namespace cinn_like

int main(int argc, char** argv) {
  const absl::Status status = cinn_like::Main(absl::MakeConstSpan(argv + 1, argc - 1));
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
