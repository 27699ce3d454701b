#include "passes/analysis/guards.h"

#include <gmock/gmock.h>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "hlir/ops.h"
#include "hlir/readers/graph/graph_format.h"
#include "runtime/system/files.h"

namespace cinn_like {
namespace {

// Rows of up to 7 floats are whole vectors only at 0 and 4, where h - 4 is not positive.
TEST(Guards, OneThatOnlyEmptyTensorsMeetIsLeftOut) {
  const Expr h = Expr::Symbol("h", {0, 7}, 1, /*hint=*/4);
  Builder b;
  const NodeId sum = ReduceSum(b.Input("x", kF32, {64, h}), {1}).id();
  Group group = std::get<Group>(MakeGroup(b.graph(), {.members = {sum}, .stores = {sum}}));
  ASSERT_TRUE(Guarded(group, {.aligned = true}).has_value());

  group.terms.push_back(
      {.kind = Term::kPosition, .dtype = kI64, .position = group.row() / (h - 4)});
  EXPECT_FALSE(Guarded(group, {.aligned = true}).has_value());
}

// Of the lines "# group: MEMBER... -> STORE..." in a graph's text.
std::vector<GroupRequest> StoredPlan(absl::string_view text, const Graph& graph) {
  std::vector<GroupRequest> plan;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::ConsumePrefix(&line, "# group: ")) continue;
    GroupRequest& request = plan.emplace_back();
    std::vector<NodeId>* list = &request.members;
    for (absl::string_view word : absl::StrSplit(line, ' ')) {
      if (word == "->") list = &request.stores;
      for (NodeId id = 0; id < graph.size(); ++id) {
        if (graph[id].name == word) list->push_back(id);
      }
    }
  }
  return plan;
}

TEST(Guards, LeaveEveryIndexOfAStoredPlanDefined) {
  const std::string text = ReadFile("tests/cinn_like/fixtures/empty_guard.pbtxt").value();
  const Graph graph = ReadGraph(text, GraphEncoding::kText).value();
  const std::vector<GroupRequest> plan = StoredPlan(text, graph);
  ASSERT_EQ(plan.size(), 3);
  for (const GroupRequest& request : plan) {
    const Group group = std::get<Group>(MakeGroup(graph, request));
    EXPECT_EQ(group.members, request.members);
    const Group guarded = Guarded(group, {.aligned = true}).value_or(group);
    for (const Term& term : guarded.terms)
      EXPECT_TRUE(term.position.valid()) << graph[request.stores[0]].name;
  }
}

}  // namespace
}  // namespace cinn_like
