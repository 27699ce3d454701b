#include "cinn_like/report/plan_report.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "proto/program.pb.h"

namespace cinn_like {
namespace {

// What reading this value costs: views move nothing, and read no more than any of them holds.
int64_t BytesBehind(const Graph& graph, NodeId id) {
  int64_t bytes = TypicalBytes(graph[id]);
  while (IsInlinedEverywhere(graph[id])) {
    if (graph[id].operands.empty()) return 0;
    id = graph[id].operands[0];
    bytes = std::min(bytes, TypicalBytes(graph[id]));
  }
  return bytes;
}

// The inputs and the outputs, once. Of a state that is updated in place only the updates are
// written, and only what ops read of it is read.
int64_t FloorBytes(const Graph& graph) {
  std::vector<int64_t> read(graph.size());
  std::vector<int64_t> updated(graph.size());
  std::vector<NodeId> sources(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool passes_on = IsView(node) || node.Is<op::Scatter>();
    sources[id] = passes_on ? sources[node.operands[0]] : id;
    for (size_t i = passes_on ? 1 : 0; i < node.operands.size(); ++i) {
      const NodeId source = sources[node.operands[i]];
      read[source] = std::min(read[source] + BytesBehind(graph, node.operands[i]),
                              TypicalBytes(graph[source]));
    }
    if (node.Is<op::Scatter>() && !node.As<op::Scatter>()->undoes)
      updated[sources[id]] += WrittenType(graph, id).bytes().hint();
  }
  int64_t floor = 0;
  for (NodeId id : graph.inputs()) floor += updated[id] == 0 ? TypicalBytes(graph[id]) : read[id];
  for (const Output& output : graph.outputs()) {
    const NodeId start = UpdateChain(graph, output.node).back();
    floor += graph[start].Is<op::Parameter>() ? updated[start] : TypicalBytes(graph[output.node]);
  }
  return floor;
}

void AddTotals(const Graph& graph, proto::Report& report) {
  report.set_floor_bytes(FloorBytes(graph));
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!IsComputed(node)) continue;
    int64_t bytes = WrittenType(graph, id).bytes().hint();
    // A scatter does not read its data.
    const auto first = node.operands.begin() + (node.Is<op::Scatter>() ? 1 : 0);
    for (NodeId operand : absl::flat_hash_set<NodeId>(first, node.operands.end())) {
      bytes += BytesBehind(graph, operand);
    }
    report.set_unfused_bytes(report.unfused_bytes() + bytes);
    report.set_unfused_launches(report.unfused_launches() + 1);
  }
}

void Describe(const Graph& graph, const PlannedLaunch& planned, const BuiltLaunch& built,
              const Backend& backend, proto::LaunchReport& launch) {
  const kir::Kernel& kernel = built.lowered.kernel;
  launch.set_name(kernel.name);
  launch.set_library(built.lowered.library.has_value());
  PatternKind kind = PatternKind::kElementwise;
  absl::flat_hash_set<std::string> named;
  for (const ScheduledGroup& part : planned) {
    kind = std::max(kind, part.group.pattern.kind);
    for (NodeId member : part.group.members) {
      const std::string name = NameOf(graph[member]);
      if (named.insert(name).second) launch.add_ops(name);
    }
  }
  launch.set_pattern_kind(std::string(Name(kind)));
  launch.set_schedule(planned.size() == 1 ? ToString(planned[0].schedule())
                                          : absl::StrCat(planned.size(), " groups ",
                                                         IsSequence(planned) ? "one after another"
                                                                             : "side by side"));
  for (int64_t extent : {kernel.blocks.hint(), int64_t{1}, int64_t{1}}) launch.add_grid(extent);
  for (int extent : {kernel.threads, 1, 1}) launch.add_block(extent);
  launch.set_registers(built.code->registers());
  launch.set_spill_bytes(built.code->spill_bytes());
  launch.set_shared_bytes(kernel.shared_bytes + kernel.scratch_bytes.hint());
  launch.set_occupancy(backend.Occupancy(kernel, built.code->registers()));
  // Workspace is written once and read back.
  launch.set_bytes_moved(BytesMoved(graph, planned) +
                         (built.lowered.library ? 0 : 2 * kernel.workspace_bytes.hint()));
  launch.set_estimated_us(EstimatedMicroseconds(planned));
}

}  // namespace

proto::Report ReportPlan(const Graph& graph, const Plan& plan, const std::vector<BuiltStep>& steps,
                         const Target& target) {
  proto::Report report;
  report.set_target(target.name());
  AddTotals(graph, report);
  const std::unique_ptr<Backend> backend = BackendFor(target);
  for (size_t i = 0; i < steps.size(); ++i)
    Describe(graph, plan.launches[i], steps[i].front(), *backend, *report.add_launches());
  ReportGroups(graph, plan, report);
  return report;
}

}  // namespace cinn_like
