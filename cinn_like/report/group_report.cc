// The part of the report from which a plan can be drawn.
#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "cinn_like/report/plan_report.h"
#include "passes/analysis/row_traits.h"
#include "passes/parameters.h"
#include "proto/report.pb.h"

namespace cinn_like {
namespace {

constexpr size_t kMostSchedules = 4;

std::string ExtentOf(const Group& group) {
  if (group.dot) {
    const DotShape& shape = *group.dot;
    return absl::StrCat(shape.batch == 1 ? "" : shape.batch.ToString() + " times ",
                        shape.m.ToString(), " x ", shape.n.ToString(), " results, each a sum of ",
                        shape.k.ToString());
  }
  if (group.length == 1) return group.rows.ToString() + " elements";
  return absl::StrCat(group.rows.ToString(), group.rows == 1 ? " row of " : " rows of ",
                      group.length.ToString());
}

// The members, and the views that the model has between them.
std::set<NodeId> OpsOf(const Graph& graph, const Group& group) {
  std::set<NodeId> ops(group.members.begin(), group.members.end());
  for (NodeId member : group.members) {
    for (NodeId id : graph[member].operands) {
      for (; IsView(graph[id]); id = graph[id].operands[0]) {
        if (graph[id].name != graph[member].name) ops.insert(id);
      }
    }
  }
  return ops;
}

class GroupReporter {
 public:
  GroupReporter(const Graph& graph, proto::Report& report) : graph_(graph), report_(report) {
    for (const Output& output : graph.outputs()) outputs_[StorageOf(graph, output.node)] = &output;
  }

  void AddGroup(int launch, const ScheduledGroup& part, bool is_alone) {
    const Group& group = part.group;
    proto::GroupReport& entry = *report_.add_groups();
    entry.set_launch(launch);
    entry.set_name(NameOf(graph_[group.anchor]));
    entry.set_pattern_kind(std::string(Name(group.pattern.kind)));
    entry.set_extent(ExtentOf(group));
    for (NodeId id : OpsOf(graph_, group)) {
      proto::OpReport& op = *entry.add_ops();
      op.set_name(NameOf(graph_[id]));
      op.set_op(OpName(graph_[id].op));
      op.set_type(graph_[id].type.ToString());
      op.set_view(IsView(graph_[id]));
    }
    for (size_t i = 0; i < std::min(part.schedules.size(), kMostSchedules); ++i) {
      proto::ScheduleReport& schedule = *entry.add_schedules();
      schedule.set_description(ToString(part.schedules[i].schedule));
      schedule.set_parameters(ParametersOf(part.schedules[i].schedule));
      schedule.set_estimated_us(part.schedules[i].estimate.microseconds);
    }
    int64_t bytes = 0;
    for (const auto& [node, read] : part.InputTraffic()) bytes += read;
    for (const auto& [node, read] : group.inputs) {
      Use& use = UseOf(node);
      entry.add_reads(use.tensor);
      ++use.readers;
      use.bytes_read += read;
    }
    for (const auto& [node, written] : group.outputs) {
      Use& use = UseOf(node);
      entry.add_writes(use.tensor);
      use.writer = static_cast<int>(groups_.size());
      bytes += written;
    }
    // Only the launch knows its workspace.
    entry.set_bytes_moved(is_alone ? report_.launches(launch).bytes_moved() : bytes);
    groups_.push_back(&group);
  }

  // After the groups.
  void AddCut(const Cut& cut) {
    proto::RefusalReport& refusal = *report_.add_refusals();
    refusal.set_producer(NameOf(graph_[cut.first]));
    refusal.set_consumer(NameOf(graph_[cut.second]));
    refusal.set_siblings(cut.relation == Relation::kHorizontal);
    refusal.set_rule(std::string(cut.refusal.rule));
    refusal.set_reason(cut.refusal.reason);
    refusal.set_producer_group(UseOf(cut.first).writer);
    refusal.set_consumer_group(UseOf(cut.second_store).writer);
    refusal.set_bytes(BytesBetween(refusal.producer_group(), refusal.consumer_group()));
  }

  int64_t WeightBytes() const {
    int64_t bytes = 0;
    for (const auto& [node, use] : uses_) {
      if (graph_[node].Is<op::Constant>())
        bytes += std::min(use.bytes_read, TypicalBytes(graph_[node]));
    }
    return bytes;
  }

 private:
  struct Use {
    int tensor = 0;
    int writer = -1;
    int readers = 0;
    int64_t bytes_read = 0;
  };

  Use& UseOf(NodeId id) {
    const auto [found, is_new] = uses_.try_emplace(id, Use{report_.tensors_size()});
    if (!is_new) return found->second;
    const Node& node = graph_[id];
    const auto output = outputs_.find(id);
    const bool is_output = output != outputs_.end();
    proto::TensorReport& tensor = *report_.add_tensors();
    tensor.set_name(is_output ? output->second->name : NameOf(node));
    tensor.set_type(graph_[is_output ? output->second->node : id].type.ToString());
    tensor.set_bytes(TypicalBytes(node));
    tensor.set_role(node.Is<op::Parameter>()  ? "input"
                    : node.Is<op::Constant>() ? "weight"
                    : is_output               ? "output"
                                              : "temporary");
    return found->second;
  }

  // What the second reads of the first, the writing of what it alone reads, and the second reading
  // of what both read.
  int64_t BytesBetween(int first, int second) const {
    const std::vector<Operand>& others = groups_[first]->inputs;
    int64_t bytes = 0;
    for (const auto& [node, read] : groups_[second]->inputs) {
      const Use& use = uses_.at(node);
      const bool is_private = use.readers == 1 && !outputs_.contains(node);
      if (use.writer == first) bytes += read + (is_private ? TypicalBytes(graph_[node]) : 0);
      if (const auto other = std::ranges::find(others, node, &Operand::node); other != others.end())
        bytes += std::min(read, other->bytes);
    }
    return bytes;
  }

  const Graph& graph_;
  proto::Report& report_;
  absl::flat_hash_map<NodeId, const Output*> outputs_;
  absl::flat_hash_map<NodeId, Use> uses_;
  std::vector<const Group*> groups_;
};

}  // namespace

void ReportGroups(const Graph& graph, const Plan& plan, proto::Report& report) {
  GroupReporter reporter(graph, report);
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    for (const ScheduledGroup& part : plan.launches[i])
      reporter.AddGroup(static_cast<int>(i), part, plan.launches[i].size() == 1);
  }
  for (const Cut& cut : plan.cuts) reporter.AddCut(cut);
  report.set_weight_bytes(reporter.WeightBytes());
}

}  // namespace cinn_like
