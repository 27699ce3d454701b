#include "cinn_like/report/ir_dump.h"

#include <array>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/system/files.h"

namespace cinn_like {
namespace {

using absl::StrAppend;

std::string WithNames(const Graph& graph) {
  std::string text;
  NodeId id = 0;
  const std::string lines = ToString(graph);
  for (absl::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    const bool named = id < graph.size() && !graph[id].name.empty();
    StrAppend(&text, line, named ? "  # " + absl::Utf8SafeCEscape(graph[id].name) : "", "\n");
    ++id;
  }
  return text;
}

std::string Nodes(const std::vector<NodeId>& ids) {
  return absl::StrJoin(ids, " ", [](std::string* text, NodeId id) { StrAppend(text, "%", id); });
}

std::string AxesText(AxisSet axes) {
  constexpr std::array kNames = {"row", "inner", "segment", "batch", "m", "n", "k", "depth"};
  std::vector<absl::string_view> names;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (axes.Has(static_cast<Axis>(i))) names.emplace_back(kNames[i]);
  }
  return absl::StrCat("[", absl::StrJoin(names, ", "), "]");
}

std::string GroupText(const Group& group) {
  constexpr std::array kStages = {"reduce", "dot", "scan", "sort", "select", "store"};
  static_assert(kStages.size() == Stage::kStore + 1);
  std::string text =
      absl::StrCat("group %", group.anchor, ": ", Name(group.pattern.kind), ", ",
                   group.rows.ToString(), " rows\n  computes ", Nodes(group.members), "\n");
  for (const Operand& input : group.inputs)
    StrAppend(&text, "  reads %", input.node, ", ", input.bytes, " bytes\n");
  for (const Stage& stage : group.stages) {
    StrAppend(&text, "  pass ", stage.pass, ": ", kStages.at(stage.kind), " %", stage.node,
              ", keeps ", AxesText(stage.keeps), ", folds ", AxesText(stage.folds), ", length ",
              stage.length.ToString(), "\n");
  }
  return text;
}

}  // namespace

void IrDump::Write(absl::string_view pass, const std::string& text) {
  if (status_.ok()) status_ = MakeFolder(folder_);
  if (status_.ok())
    status_ = WriteFileAtomically(absl::StrFormat("%s/%02d_%s.txt", folder_, files_++, pass), text);
}

void IrDump::AfterPass(absl::string_view pass, const Graph& graph) {
  if (!folder_.empty()) Write(pass, WithNames(graph));
}

void IrDump::Fusion(const Graph& graph, const Policy& policy, const Plan& plan) {
  if (folder_.empty()) return;
  if (!policy.restraints.kept.empty()) AfterPass("JoinKept", graph);
  std::string requests, groups, launches;
  for (const GroupRequest& request : FuseOps(graph, policy))
    StrAppend(&requests, "computes ", Nodes(request.members), ", stores ", Nodes(request.stores),
              "\n");
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    StrAppend(&launches, "launch ", i + 1, "\n");
    for (const ScheduledGroup& part : plan.launches[i]) {
      groups += GroupText(part.group);
      StrAppend(&launches, "  group %", part.group.anchor, ": ", ToString(part.schedule()), "\n");
    }
  }
  Write("FuseOps", requests);
  Write("MergeGroups", groups);
  Write("PackGroups", launches);
}

absl::Status IrDump::Kernels(const Plan& plan, const std::vector<BuiltStep>& steps,
                             const KernelSet& kernels) const {
  std::set<const proto::Kernel*> seen;
  for (size_t i = 0; i < steps.size() && !folder_.empty(); ++i) {
    if (!seen.insert(steps[i].front().code.get()).second) continue;
    IrDump dump(absl::StrFormat("%s/launch_%03d", folder_, i + 1));
    kernels.Replay(plan.launches[i], [&](absl::string_view pass, const kir::Kernel& kernel) {
      dump.Write(pass, kir::ToString(kernel));
    });
    RETURN_IF_ERROR(dump.status());
  }
  return absl::OkStatus();
}

}  // namespace cinn_like
