// Prints how fast the simulator runs the kernels of fixtures/fused.cu and two of Triton's matrix
// products, with all checks on.
//
//     sim_benchmark [HOST_THREADS]
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "hlir/dtype.h"
#include "runtime/sim/simulator.h"

namespace cinn_like {
namespace {

constexpr int64_t kBytes = int64_t{32} << 20;
constexpr int kThreads = 128;
constexpr int64_t kDepth = kBytes / 256;
constexpr int64_t kProductSharedBytes = int64_t{80} * 1024;

struct Workload {
  std::string kernel;
  int64_t bytes_per_thread;
  std::vector<KernelArgument> arguments;
  int64_t shared_bytes = 0;
};

template <typename T>
absl::StatusOr<KernelArgument> RandomInput(Simulator& simulator, T (*convert)(double)) {
  std::minstd_rand generator;
  std::uniform_real_distribution<double> distribution(-3, 3);
  std::vector<T> values(kBytes / sizeof(T));
  for (T& value : values) value = convert(distribution(generator));
  ASSIGN_OR_RETURN(const DeviceAddress address, simulator.Allocate(kBytes));
  RETURN_IF_ERROR(simulator.Upload(address, values.data(), kBytes));
  return KernelArgument{address, kBytes, false, "x"};
}

absl::Status Measure(Simulator& simulator, const std::string& ptx, const Workload& workload) {
  ASSIGN_OR_RETURN(const KernelHandle kernel, simulator.Load({workload.kernel, ptx}));
  const KernelLaunch launch = {.kernel = kernel,
                               .grid = {kBytes / workload.bytes_per_thread / kThreads},
                               .block = {kThreads},
                               .shared_bytes = workload.shared_bytes,
                               .arguments = workload.arguments};
  // Processor time, so that other work on the machine does not count.
  const std::clock_t start = std::clock();
  ASSIGN_OR_RETURN(const double wall_us, simulator.Time({launch}));
  const double core_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  const double millions = static_cast<double>(simulator.counters()[0].thread_instructions) / 1e6;
  std::printf("%-10s %14.0f %8.2f %22.0f\n", workload.kernel.c_str(), millions, wall_us / 1e6,
              millions / core_seconds);
  return absl::OkStatus();
}

std::string ReadFixture(const std::string& name) {
  return (std::ostringstream() << std::ifstream(SIM_FIXTURES "/" + name + ".ptx").rdbuf()).str();
}

// One block makes a tile of `rows` by 128 over a long depth.
absl::Status MeasureProduct(Simulator& simulator, const std::string& fixture, const char* name,
                            int64_t rows, const std::vector<KernelArgument>& arguments) {
  const std::string ptx = ReadFixture(fixture);
  ASSIGN_OR_RETURN(const KernelHandle kernel, simulator.Load({name, ptx}));
  const std::clock_t start = std::clock();
  RETURN_IF_ERROR(simulator.Launch({{.kernel = kernel,
                                     .block = {kThreads},
                                     .shared_bytes = kProductSharedBytes,
                                     .arguments = arguments}}));
  const double core_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  std::printf("%-21s %6.1f G multiply-adds per second\n", fixture.c_str(),
              static_cast<double>(rows * 128 * kDepth) / 1e9 / core_seconds);
  return absl::OkStatus();
}

absl::Status MeasureProducts(Simulator& simulator, const KernelArgument& x,
                             const KernelArgument& y) {
  const KernelArgument depth = {.bits = kDepth};
  RETURN_IF_ERROR(
      MeasureProduct(simulator, "triton_mma_f16_large", "matmul", 128, {x, x, y, depth, {}, {}}));
  KernelArgument a = x;
  KernelArgument b = x;
  a.tensor_map = {0, 2, {kDepth, 64}, {2 * kDepth}, {64, 64}, 128};
  b.tensor_map = {0, 2, {128, kDepth}, {256}, {64, 64}, 128};
  return MeasureProduct(simulator, "triton_tma_f16", "tma_matmul", 64,
                        {a, {}, {}, {}, {}, b, {}, {}, {}, {}, y, depth, {}, {}});
}

absl::Status RunBenchmark(int host_threads) {
  const std::string ptx = ReadFixture("fused_sm90");
  Simulator simulator(H100(), {.host_threads = host_threads});
  ASSIGN_OR_RETURN(const KernelArgument halves, RandomInput(simulator, ToF16Bits));
  ASSIGN_OR_RETURN(const KernelArgument floats,
                   RandomInput(simulator, +[](double x) { return static_cast<float>(x); }));
  ASSIGN_OR_RETURN(const DeviceAddress output, simulator.Allocate(kBytes));
  const KernelArgument y = {output, kBytes, true, "y"};
  const Workload workloads[] = {
      {"bias_gelu", 16, {halves, halves, y}},
      {"softmax", 16, {floats, y}},
      {"add", 4, {floats, floats, y}},
      {"transpose", 32, {floats, y, {.bits = 33}}, int64_t{32} * 33 * 4},
  };
  std::printf("%-10s %14s %8s %22s\n", "kernel", "M instructions", "seconds",
              "M per second per core");
  for (const Workload& workload : workloads) RETURN_IF_ERROR(Measure(simulator, ptx, workload));
  return MeasureProducts(simulator, halves, y);
}

}  // namespace
}  // namespace cinn_like

int main(int argc, char** argv) {
  const absl::Status status = cinn_like::RunBenchmark(argc > 1 ? std::atoi(argv[1]) : 1);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
