#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/graph/epilogues.h"
#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

// Whether it is an output, or something could be computed from it as it is stored.
bool HasEpilogue(const Graph& graph, NodeId id) {
  return graph.IsOutput(id) || std::ranges::any_of(graph.consumers(id), [&](NodeId reader) {
           return graph[reader].Is<op::Map>() ||
                  (graph[reader].Is<op::Reshape>() && HasEpilogue(graph, reader));
         });
}

// A dot that may join its siblings.
struct Projection {
  NodeId dot;
  // What its readers see, with the bias if there is one.
  NodeId result;
  NodeId bias = kKeep;
};

std::optional<Projection> AsProjection(const Graph& graph, const Epilogues& epilogues, NodeId dot) {
  Projection projection{dot, dot};
  NodeId x = dot;
  if (const NodeId next = epilogues.Next(x); next != kKeep && KeepsRows(graph, graph[next]))
    x = next;
  if (const NodeId next = epilogues.Next(x); next != kKeep && graph[next].Is(ScalarOp::kAdd)) {
    projection.bias = epilogues.ColumnOperand(next, x);
    if (projection.bias != kKeep) projection.result = next;
  }
  // What else may read an unrounded sum would get a slice of a rounded one.
  if (graph[dot].IsUnroundedSum() && projection.bias == kKeep) return std::nullopt;
  return projection;
}

NodeId JointDot(const Graph& graph, const std::vector<Projection>& siblings, Rewriter& r) {
  const Node& first = graph[siblings[0].dot];
  std::vector<NodeId> weights;
  std::vector<NodeId> biases;
  // Those that have a bias must agree on whether it is added to a rounded sum.
  std::set<bool> unrounded;
  for (const auto& [dot, result, bias] : siblings) {
    if (bias != kKeep) unrounded.insert(graph[dot].IsUnroundedSum());
    if (unrounded.size() > 1) return kKeep;
    weights.push_back(CopyAhead(graph, graph[dot].operands[1], r));
    if (!IsWeight(weights.back(), r)) return kKeep;
    const Type& type = graph[dot].type;
    biases.push_back(bias != kKeep
                         ? FirstRow(graph, bias, r)
                         : r.Splat(Scalar::FromDouble(type.dtype, -0.0), {type.shape[1]}));
  }
  const bool transposed = IsStoredTransposed(weights[0], r);
  for (NodeId& part : weights) part = transposed ? Transposed(part, r) : part;
  const NodeId all = Evaluated(r.Add(op::Concat{transposed ? 0 : 1}, weights), r);
  op::Dot op = *first.As<op::Dot>();
  if (unrounded.contains(true)) op.sum = op::Dot::kUnrounded;
  const NodeId joint =
      r.Add(op, {r.CopyOf(first.operands[0]), transposed ? Transposed(all, r) : all});
  if (joint == kKeep || unrounded.empty()) return joint;
  return r.Map(ScalarOp::kAdd, {joint, Spread(Evaluated(r.Add(op::Concat{0}, biases), r),
                                              r[joint].type.shape, 1, r)});
}

}  // namespace

Graph JoinSiblingDots(const Graph& graph,
                      absl::FunctionRef<bool(const Type& result, bool has_epilogue)> joins) {
  const Epilogues epilogues(graph);
  struct Family {
    std::vector<Projection> siblings;
    std::optional<NodeId> joint;
    Expr columns = 0;
  };
  // By their left operand, and whether they round it.
  std::map<std::pair<NodeId, bool>, Family> families;
  // For each result, where it starts in the joint one.
  absl::flat_hash_map<NodeId, std::pair<Family*, Expr>> places;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto projection =
        epilogues.HasWeights(id) ? AsProjection(graph, epilogues, id) : std::nullopt;
    if (!projection || !joins(graph[id].type, HasEpilogue(graph, projection->result))) continue;
    Family& family = families[{graph[id].operands[0], graph[id].As<op::Dot>()->tf32}];
    family.siblings.push_back(*projection);
    places[projection->result] = {&family, family.columns};
    family.columns = family.columns + graph[id].type.shape[1];
  }
  if (families.size() == places.size()) return graph;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const auto found = places.find(id);
    if (found == places.end() || found->second.first->siblings.size() == 1) return kKeep;
    auto& [family, start] = found->second;
    if (!family->joint) family->joint = JointDot(graph, family->siblings, r);
    Shape shape = graph[id].type.shape;
    op::View slice = op::View::Whole(shape);
    slice.starts.back() = start;
    shape.back() = family->columns;
    return r.Add(std::move(slice), {r.Reshape(*family->joint, shape)});
  });
}

}  // namespace cinn_like
