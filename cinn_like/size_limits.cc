#include "cinn_like/size_limits.h"

#include <utility>

#include "absl/container/flat_hash_set.h"

namespace cinn_like {
namespace {

class LimitSearch {
 public:
  explicit LimitSearch(const Graph& graph) : graph_(graph) {}

  void Visit(const Node& node) {
    for (Expr extent : node.type.shape) Require(extent);
    if (node.operands.empty()) return;
    const Shape& operand = graph_[node.operands[0]].type.shape;
    if (const auto* view = node.As<op::View>()) Visit(*view, operand);
    if (const auto* gather = node.As<op::Gather>()) {
      for (size_t axis = 0; axis < operand.size(); ++axis) {
        const int followed = gather->follows[axis];
        if (followed != op::Gather::kIndexed) Require(operand[axis] - node.type.shape[followed]);
      }
    }
    const auto* reduce = node.As<op::Reduce>();
    if (reduce != nullptr &&
        (reduce->combiner == Combiner::kArgMax || reduce->combiner == Combiner::kArgMin)) {
      for (int axis : reduce->axes) Require(operand[axis] - 1);
    }
  }

  std::vector<SizeLimit> limits;

 private:
  // An element that is repeated no times may still be loaded, so it must exist.
  void Visit(const op::View& view, const Shape& operand) {
    Shape first = view.starts;
    Shape last = view.starts;
    Expr taken = 1;
    for (const auto& [extent, source, step] : view.axes) {
      if (step == 0 && extent != 0) continue;
      taken = taken * extent;
      if (step == 0) continue;
      Expr& end = step > 0 ? last[source] : first[source];
      end = end + (extent - 1) * step;
    }
    for (size_t axis = 0; axis < operand.size(); ++axis) {
      Require(first[axis], taken);
      Require(operand[axis] - 1 - last[axis], taken);
    }
  }

  void Require(Expr slack, Expr unless_empty = 1) {
    if (slack.range().min >= 0 || unless_empty == 0) return;
    if (seen_.emplace(slack, unless_empty).second) limits.push_back({slack, unless_empty});
  }

  const Graph& graph_;
  absl::flat_hash_set<std::pair<Expr, Expr>> seen_;
};

}  // namespace

std::vector<SizeLimit> SizeLimitsOf(const Graph& graph) {
  LimitSearch search(graph);
  for (const Node& node : graph.nodes()) search.Visit(node);
  return std::move(search.limits);
}

}  // namespace cinn_like
