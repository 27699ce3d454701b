// Plans a Builder's graph for a described GPU, and says things about the plan.
#pragma once

#include <gmock/gmock.h>

#include <ostream>
#include <string>

#include "cinn_like/compile.h"
#include "hlir/ops.h"
#include "tests/cinn_like/schedule_records.h"

namespace cinn_like {

struct Planned {
  Graph graph;
  Plan plan;

  int64_t bytes() const {
    int64_t total = 0;
    for (const PlannedLaunch& launch : plan.launches) total += BytesMoved(graph, launch);
    return total;
  }
  int64_t floor() const {
    int64_t total = 0;
    for (NodeId id : graph.inputs()) total += TypicalBytes(graph[id]);
    for (const Output& output : graph.outputs()) total += TypicalBytes(graph[output.node]);
    return total;
  }
  const ScheduledGroup& first() const { return plan.launches.at(0).at(0); }

  // Each launch's groups with their ops, sizes and schedules.
  std::string ToString() const {
    std::string text;
    for (const PlannedLaunch& launch : plan.launches) {
      text += "\nlaunch";
      for (const ScheduledGroup& part : launch) {
        absl::StrAppend(&text, "\n  ", part.group.rows.ToString(), " x ",
                        part.group.length.ToString(), ":");
        for (NodeId id : part.group.members) absl::StrAppend(&text, " ", OpName(graph[id].op));
        absl::StrAppend(&text, "; ", cinn_like::ToString(part.schedule()));
      }
    }
    return text;
  }
  friend std::ostream& operator<<(std::ostream& out, const Planned& planned) {
    return out << planned.ToString();
  }
};

inline Planned PlanFor(const Builder& builder, const Target& target = H100()) {
  Planned planned{Optimize(builder.Build().value(), Numerics::kDefault)};
  planned.plan = PlanFusion(planned.graph, *BackendFor(target));
  return planned;
}

MATCHER_P(HasLaunches, count, "") { return arg.plan.launches.size() == count; }

MATCHER(MovesOnlyTheFloor, "") {
  *result_listener << arg.bytes() << " bytes for a floor of " << arg.floor();
  return arg.bytes() == arg.floor();
}

MATCHER_P(IsCutBy, rule, "") {
  for (const Cut& cut : arg.plan.cuts) {
    *result_listener << "[" << cut.refusal.rule << "] " << cut.refusal.reason << "\n";
    if (cut.refusal.rule == rule && !cut.refusal.reason.empty()) return true;
  }
  return false;
}

}  // namespace cinn_like
