// Checks the full-size kernels of the matmul workloads on sampled blocks, and tabulates them.
//
// The evaluator would take many minutes at these sizes. So the inputs repeat after a prime number
// of rows or heads, which no tile lines up with, and it computes one period.
#include <algorithm>
#include <cstring>
#include <iostream>
#include <string>

#include "absl/strings/str_format.h"
#include "cinn_like/compile.h"
#include "hlir/readers/read_model.h"
#include "hlir/reference/evaluate.h"
#include "passes/analysis/dot_traits.h"
#include "passes/group/prepare.h"
#include "runtime/executor/executor.h"
#include "runtime/jit/jit.h"
#include "runtime/program/program.h"
#include "runtime/sim/simulator.h"
#include "runtime/tensors/compare.h"
#include "runtime/tensors/random_inputs.h"
#include "tests/cinn_like/schedule_records.h"

namespace cinn_like {
namespace {

constexpr int kSampledBlocks = 4;
constexpr double kWeightScale = 0.02;

struct Workload {
  // Its path under examples/.
  std::string name;
  ReadOptions period;
};

Tensor Repeated(const Tensor& period, const Type& type) {
  Tensor whole(type.dtype, StaticShape(type.shape).value());
  for (int64_t at = 0; at < whole.byte_size(); at += period.byte_size())
    std::memcpy(whole.data() + at, period.data(),
                std::min(period.byte_size(), whole.byte_size() - at));
  return whole;
}

// Compares what each launch stored, and then fills in what its other blocks would have.
class CheckingSimulator : public Simulator {
 public:
  CheckingSimulator(const Gpu& target, bool whole)
      : Simulator(target, {.sample_blocks = whole ? 0 : kSampledBlocks}) {}

  absl::Status Launch(absl::Span<const KernelLaunch> launches) override {
    for (const KernelLaunch& launch : launches) {
      RETURN_IF_ERROR(Simulator::Launch({launch}));
      Row& row = rows.emplace_back(Row{counters()[0]});
      for (const KernelArgument& argument : launch.arguments) {
        for (int i = 0; argument.written && i < expected.size(); ++i) {
          if (executor->output_address(i) == argument.bits)
            RETURN_IF_ERROR(Check(argument.bits, expected[i], row));
        }
      }
    }
    return absl::OkStatus();
  }

  struct Row {
    LaunchCounters counters;
    int64_t compared = 0;
    double error = 0;
  };
  // By the executor's outputs, which have no addresses until it launches.
  const Executor* executor = nullptr;
  std::vector<Tensor> expected;
  std::vector<Row> rows;

 private:
  absl::Status Check(DeviceAddress address, const Tensor& right, Row& row) {
    Tensor actual(right.dtype(), right.shape());
    RETURN_IF_ERROR(Download(actual.data(), address, actual.byte_size()));
    ASSIGN_OR_RETURN(const std::vector<bool> bytes, DefinedBytes(address, actual.byte_size()));
    std::vector<bool> written(actual.size());
    for (int64_t i = 0; i < actual.size(); ++i) written[i] = bytes[i * SizeOf(actual.dtype())];
    row.compared += std::count(written.begin(), written.end(), true);
    row.error = std::max(row.error, Compare(actual, right, &written).ratio);
    return Upload(address, right.data(), right.byte_size());
  }
};

absl::StatusOr<NamedTensors> InputsFor(const Graph& graph) {
  std::vector<TensorSpec> specs;
  for (NodeId id : graph.inputs())
    specs.push_back({graph[id].As<op::Parameter>()->name, graph[id].type.dtype,
                     StaticShape(graph[id].type.shape).value()});
  ASSIGN_OR_RETURN(NamedTensors inputs, RandomInputs(specs));
  for (auto& [name, tensor] : inputs) {
    const bool is_weight = IsFloat(tensor.dtype()) && (name[0] == 'w' || name == "scale");
    for (int64_t i = 0; is_weight && i < tensor.size(); ++i)
      tensor.Set(i, Scalar::FromDouble(tensor.dtype(), tensor.Get(i).ToDouble() * kWeightScale));
  }
  return inputs;
}

// Returns whether every launch was right.
absl::StatusOr<bool> Check(const Workload& workload, const Gpu& target) {
  const std::string path = absl::StrCat("examples/", workload.name, ".pbtxt");
  ASSIGN_OR_RETURN(Graph full, ReadModel(path));
  ASSIGN_OR_RETURN(Graph period, ReadModel(path, workload.period));
  full = Optimize(full, Numerics::kDefault);
  Plan plan = PlanFusion(full, *BackendFor(target));
  // The tensors between launches become outputs, which changes no kernel. The names of the model's
  // nodes say which they are in the graph that was not optimised.
  bool splits = false;
  for (const PlannedLaunch& launch : plan.launches) {
    const Group& group = launch[0].group;
    if (const auto* tiling = std::get_if<Tiling>(&launch[0].schedule())) {
      const DotTraits traits(group);
      splits |= tiling->splits > 1 || (!traits.reductions.empty() && !traits.needs_whole_rows &&
                                       group.dot->n.hint() > tiling->n);
    }
    const NodeId stored = group.outputs[0].node;
    const auto is_stored = [&](const Output& output) {
      return StorageOf(full, output.node) == stored;
    };
    if (std::ranges::any_of(full.outputs(), is_stored)) continue;
    NodeId same = period.size() - 1;
    while (period[same].name != full[stored].name) --same;
    full.AddOutput(full[stored].name, stored);
    period.AddOutput(full[stored].name, same);
  }
  ASSIGN_OR_RETURN(const Program program,
                   Generate(full, plan, {.target = target, .cache_dir = DefaultCacheDir()}));

  ASSIGN_OR_RETURN(NamedTensors inputs, InputsFor(period));
  ASSIGN_OR_RETURN(const NamedTensors outputs, Evaluate(period, inputs, Numerics::kDefault));
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i].tensor = Repeated(inputs[i].tensor, full[full.inputs()[i]].type);
  // A sample would have no last block to finish a split, or a reduction over several tiles.
  CheckingSimulator simulator(target, /*whole=*/splits);
  ASSIGN_OR_RETURN(const auto executor, Executor::Create(program, &simulator));
  simulator.executor = executor.get();
  for (int i = 0; i < outputs.size(); ++i)
    simulator.expected.push_back(Repeated(outputs[i].tensor, full[full.outputs()[i].node].type));
  RETURN_IF_ERROR(executor->Launch(inputs));

  bool right = std::ranges::none_of(program.code.kernels(), IsSerialised);
  for (int i = 0; i < simulator.rows.size(); ++i) {
    const auto& [counters, compared, error] = simulator.rows[i];
    const proto::LaunchReport& launch = program.code.report().launches(i);
    std::cout << absl::StrFormat("| %s | %s | %s | %d | %d | %d | %d of %d | %d | %.2f |",
                                 workload.name, target.name(), launch.schedule(),
                                 launch.registers(), launch.spill_bytes(), counters.bank_conflicts,
                                 counters.blocks_run, launch.grid(0), compared, error)
              << std::endl;
    right &=
        compared > 0 && error <= 1 && launch.spill_bytes() == 0 && counters.bank_conflicts == 0;
  }
  return right;
}

}  // namespace
}  // namespace cinn_like

int main() {
  using cinn_like::Workload;
  const std::vector<Workload> workloads = {
      {"workloads/linear_gelu", {.dims = {{"m", 131}}}},
      {"workloads/linear_residual", {.dims = {{"m", 131}}}},
      {"workloads/swiglu_mlp", {.dims = {{"m", 37}}}},
      {"workloads/dequant_linear", {}},
      {"workloads/attention", {.dims = {{"batch", 1}, {"heads", 3}}}},
      {"chains/attention_backward", {.dims = {{"heads", 3}}}},
      {"chains/head_log_sum", {.dims = {{"m", 7}}}},
      {"chains/late_interaction", {.dims = {{"documents", 131}}}},
      {"chains/linear_norm", {.dims = {{"m", 131}}}},
      {"chains/lora", {.dims = {{"m", 37}}}}};
  std::cout << "| workload | target | schedule | registers | spilled | bank conflicts | blocks run "
               "| results compared | error / allowance |\n"
               "|---|---|---|--:|--:|--:|--:|--:|--:|\n";
  int status = 0;
  for (int arch : {90, 80}) {
    for (const Workload& workload : workloads) {
      const absl::StatusOr<bool> right =
          cinn_like::Check(workload, cinn_like::NearestGpu(arch).value());
      if (!right.ok()) std::cerr << workload.name << ": " << right.status().message() << "\n";
      if (!right.value_or(false)) status = 1;
    }
  }
  return status;
}
