#include "cinn_like/generate/size_limits.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "hlir/expr_sizes.h"
#include "hlir/model_notes.h"
#include "runtime/program/size_writer.h"
#include "runtime/program/sizes.h"

namespace cinn_like {
namespace {

class LimitSearch {
 public:
  explicit LimitSearch(const Graph& graph) : graph_(graph) {}

  void Visit(const SizeCheck& check) {
    node_ = check.node;
    Require(check.slack);
  }

  void Visit(const Node& node) {
    node_ = node.name;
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
    if (const auto* sort = node.As<op::Sort>()) {
      Require(operand[sort->axis] - sort->count);
      Require(op::Sort::kLongest - operand[sort->axis]);
    }
    if (node.Is<op::Scatter>()) {
      Require(op::Sort::kLongest - graph_[node.operands[1]].type.shape.back());
      Require(op::Scatter::kMostRows - operand.end()[-2]);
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
    if (ProvablyAtMost(0, slack) || unless_empty == 0) return;
    if (seen_.emplace(slack, unless_empty).second)
      limits.push_back({std::string(node_), slack, unless_empty});
  }

  const Graph& graph_;
  absl::string_view node_;
  absl::flat_hash_set<std::pair<Expr, Expr>> seen_;
};

// Returns false unless the limit is linear in one dimension.
bool NarrowDimension(const SizeLimit& limit, proto::Program& program) {
  if (limit.slack.addends().size() != 1) return false;
  const auto [factor, symbol] = limit.slack.addends()[0];
  // A size that is too small may be just what leaves nothing to read.
  if (symbol->kind != Atom::kSymbol ||
      (factor > 0 && limit.unless_empty.DependsOn(Expr::Of(symbol))))
    return false;
  auto& dimensions = *program.mutable_dimensions();
  const auto dimension = std::ranges::find(dimensions, symbol->name, &proto::Dimension::name);
  if (dimension == dimensions.end()) return false;
  const int64_t step = dimension->divisor();
  const int64_t edge = (Expr(limit.slack.constant_part()) / std::abs(factor) / step).value() * step;
  if (factor > 0 && -edge > dimension->min()) {
    dimension->set_min(-edge);
    dimension->set_min_node(limit.node);
    dimension->set_typical(std::max(dimension->typical(), -edge));
  } else if (factor < 0 && edge < dimension->max()) {
    dimension->set_max(edge);
    dimension->set_max_node(limit.node);
    dimension->set_typical(std::min(dimension->typical(), edge));
  }
  return true;
}

}  // namespace

std::vector<SizeLimit> SizeLimitsOf(const Graph& graph) {
  LimitSearch search(graph);
  for (const SizeCheck& check : graph.notes().checks) search.Visit(check);
  for (const Node& node : graph.nodes()) search.Visit(node);
  return std::move(search.limits);
}

absl::Status WriteSizeLimits(const std::vector<SizeLimit>& limits, SizeWriter& writer,
                             proto::Program& program) {
  for (const SizeLimit& limit : limits) {
    if (NarrowDimension(limit, program)) continue;
    proto::SizeCheck& check = *program.add_size_checks();
    check.set_node(limit.node);
    *check.mutable_slack() = writer(ForHost(Max(limit.slack, -limit.unless_empty)));
  }
  for (const proto::Dimension& dimension : program.dimensions()) {
    if (dimension.min() <= dimension.max()) continue;
    const std::string& node =
        dimension.max_node().empty() ? dimension.min_node() : dimension.max_node();
    return BadInput("no size of '", dimension.name(), "' in its range fits node '", node, "'");
  }
  return absl::OkStatus();
}

void WriteModelNotes(const ModelNotes& notes, proto::Program& program) {
  for (proto::Dimension& dimension : *program.mutable_dimensions()) {
    const auto found = notes.causes.find(dimension.name());
    if (found == notes.causes.end()) continue;
    if (dimension.min_node().empty()) dimension.set_min_node(found->second.min);
    if (dimension.max_node().empty()) dimension.set_max_node(found->second.max);
    dimension.set_divisor_node(found->second.divisor);
  }
  for (proto::TensorSpec& input : *program.mutable_inputs()) {
    for (int axis = 0; axis < input.shape_size(); ++axis) {
      const auto found = notes.tied_axes.find({input.name(), axis});
      if (found == notes.tied_axes.end()) continue;
      while (input.tied_by_size() < axis) input.add_tied_by();
      input.add_tied_by(found->second);
    }
  }
  for (const std::string& name : notes.default_inputs) program.add_default_inputs(name);
  for (const std::string& warning : notes.warnings) program.add_warnings(warning);
}

}  // namespace cinn_like
