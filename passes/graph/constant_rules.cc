#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "hlir/reference/evaluate.h"
#include "passes/graph/rules.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

// A folded result may be this large whatever it came from: enough for a table of frequencies.
constexpr int64_t kSmallBytes = 4096;
// More than this is quicker on the device than in the compiler.
constexpr double kMaxOperations = 1 << 20;

bool IsEmpty(const Type& type) { return std::ranges::count(type.shape, Expr(0)) > 0; }

// The value of one node of `graph`, as `dtype`.
std::optional<Tensor> ValueOf(Graph graph, NodeId id, DType dtype, Numerics numerics) {
  if (graph[id].type.dtype != dtype) id = graph.Add(op::Map{ScalarOp::kCast, dtype}, {id}).value();
  graph.AddOutput("value", id);
  absl::StatusOr<NamedTensors> outputs = Evaluate(graph, {}, numerics);
  return outputs.ok() ? std::optional(outputs->front().tensor) : std::nullopt;
}

Scalar ReductionOfNothing(op::Reduce reduce, DType dtype) {
  Graph graph;
  reduce.axes = {0};
  const NodeId nothing = graph.Add(op::Constant{Tensor(dtype, {0})}, {}).value();
  const NodeId result = graph.Add(reduce, {nothing}).value();
  return ValueOf(graph, result, dtype, Numerics::kStrict)->Get(0);
}

// The constant or iota that `id` is or views, if it is one.
const Node* KnownSource(NodeId id, const Rewriter& r) {
  const Node& source = r[r[id].Is<op::View>() ? r[id].operands[0] : id];
  const bool known = source.Is<op::Constant>() || source.Is<op::Iota>();
  return known && StaticShape(source.type.shape) && StaticShape(r[id].type.shape) ? &source
                                                                                  : nullptr;
}

bool TransposesMatrix(const Node& node, const Type& operand) {
  return operand.rank() == 2 &&
         node.op == Op(op::View{{{operand.shape[1], 1, 1}, {operand.shape[0], 0, 1}}, {0, 0}});
}

// Broadcasts and iotas cost no memory as they are, and a dot reads a matrix either way round.
bool IsFreeAlready(const Node& node, const Rewriter& r) {
  if (node.Is<op::Iota>()) return node.type.elements() != 1;
  if (!node.Is<op::View>() && !node.Is<op::Reshape>()) return false;
  if (r[node.operands[0]].type.rank() == 0) return true;
  if (node.type.elements() == 1) return false;
  if (TransposesMatrix(node, r[node.operands[0]].type))
    return node.type.bytes().value() > kSmallBytes;
  const auto repeats = [](const op::View::Axis& axis) {
    return axis.step == 0 && axis.extent != 1;
  };
  return !r[node.operands[0]].Is<op::Constant>() ||
         (node.Is<op::View>() && std::ranges::any_of(node.As<op::View>()->axes, repeats));
}

double Operations(const Node& node, const Rewriter& r) {
  if (node.Is<op::Reshape>()) return 0;  // It shares the elements.
  const Type& walked = node.Is<op::Reduce>() ? r[node.operands[0]].type : node.type;
  const Expr depth = node.Is<op::Dot>() ? r[node.operands[0]].type.shape.back() : 1;
  return static_cast<double>(walked.elements().value()) * static_cast<double>(depth.value());
}

bool IsWorthFolding(const Node& node, const Rewriter& r) {
  if (node.Is<op::Parameter>() || node.Is<op::Constant>()) return false;
  absl::flat_hash_set<const Node*> sources;
  int64_t stored_bytes = 0;
  for (NodeId operand : node.operands) {
    const Node* source = KnownSource(operand, r);
    if (source == nullptr) return false;
    if (source->Is<op::Iota>() && source->type.bytes().value() > kSmallBytes) return false;
    if (source->Is<op::Constant>() && sources.insert(source).second) {
      stored_bytes += source->type.bytes().value();
    }
  }
  return StaticShape(node.type.shape) && !IsFreeAlready(node, r) &&
         node.type.bytes().value() <= std::max(stored_bytes, kSmallBytes) &&
         Operations(node, r) <= kMaxOperations;
}

// Copies a node and the few that it depends on.
NodeId CopyInto(Graph& graph, const Node& node, const Rewriter& r) {
  std::vector<NodeId> operands = node.operands;
  for (NodeId& operand : operands) operand = CopyInto(graph, r[operand], r);
  return graph.Add(node.op, std::move(operands)).value();
}

bool SameValues(const Tensor& narrow, const Tensor& wide) {
  for (int64_t i = 0; i < wide.size(); ++i) {
    if (narrow.Get(i).CastTo(wide.dtype()) != wide.Get(i)) return false;
  }
  return true;
}

}  // namespace

NodeId RemoveEmptyTensors(const Node& node, Rewriter& r) {
  const auto& [dtype, shape] = node.type;
  const auto zeros = [&] { return r.Splat(Scalar::FromInt(node.type.dtype, 0), node.type.shape); };
  if (IsEmpty(node.type)) {
    if (node.Is<op::Constant>()) return kKeep;
    if (auto extents = StaticShape(shape)) return r.Add(op::Constant{Tensor(dtype, *extents)}, {});
    // No constant has a shape such as [n, 0], but a splat can.
    return node.Is<op::View>() && r[node.operands[0]].type.rank() == 0 ? kKeep : zeros();
  }
  const auto is_empty = [&](NodeId operand) { return IsEmpty(r[operand].type); };
  if (std::ranges::none_of(node.operands, is_empty)) return kKeep;
  if (const auto* reduce = node.As<op::Reduce>()) {
    return r.Splat(ReductionOfNothing(*reduce, dtype), shape);
  }
  if (const auto* ragged = node.As<op::RaggedReduce>())
    return r.Splat(ReductionOfNothing({ragged->combiner}, dtype), shape);
  if (node.Is<op::Concat>()) {
    std::vector<NodeId> parts = node.operands;
    std::erase_if(parts, is_empty);
    return parts.size() == 1 ? parts[0] : r.Add(node.op, std::move(parts));
  }
  if (node.Is<op::Scatter>()) return node.operands[0];
  // A dot, or a node whose symbolic extent can only be 0.
  return zeros();
}

NodeId ShrinkUniformConstant(const Node& node, Rewriter& r) {
  if (!node.Is<op::Constant>() || node.type.rank() == 0 || IsEmpty(node.type)) return kKeep;
  const Tensor& value = node.As<op::Constant>()->value;
  // All elements are equal if shifting by one changes nothing.
  const absl::string_view bytes = value.bytes();
  const size_t element = SizeOf(value.dtype());
  if (bytes.substr(element) != bytes.substr(0, bytes.size() - element)) return kKeep;
  return r.Splat(value.Get(0), node.type.shape);
}

NodeId TransposeConstantOperand(const Node& node, Rewriter& r) {
  const auto is_known = [&](NodeId operand) { return KnownSource(operand, r) != nullptr; };
  if (!node.Is<op::Map>() || std::ranges::all_of(node.operands, is_known)) return kKeep;
  std::vector<NodeId> operands = node.operands;
  for (NodeId& x : operands) {
    const Node* source = KnownSource(x, r);
    if (source != nullptr && TransposesMatrix(r[x], source->type)) x = Evaluated(x, r);
  }
  return operands == node.operands ? kKeep : r.Add(node.op, std::move(operands));
}

NodeId FoldConstants(const Node& node, Rewriter& r) {
  if (!r.has_room_for_constants() || !IsWorthFolding(node, r)) return kKeep;
  Graph graph;
  const NodeId id = CopyInto(graph, node, r);
  const DType dtype = node.type.dtype;
  std::optional<Tensor> value = ValueOf(graph, id, dtype, r.numerics());
  if (!value) return kKeep;
  // Only a bit-cast that is still there makes the moves after it keep a 16-bit NaN's bits.
  if (node.Is(ScalarOp::kBitCast) && IsNarrowFloat(dtype) &&
      std::ranges::any_of(value->ToDoubles(), [](double x) { return std::isnan(x); }))
    return kKeep;
  const bool computes = node.Is<op::Map>() || node.Is<op::Reduce>() || node.Is<op::Dot>() ||
                        node.Is<op::Scan>() || node.Is<op::RaggedReduce>() ||
                        node.Is<op::Scatter>();
  if (computes && IsNarrowFloat(dtype) &&
      (r.numerics() == Numerics::kDefault || node.IsUnroundedSum())) {
    const std::optional<Tensor> precise = ValueOf(graph, id, kF32, r.numerics());
    if (!precise || !SameValues(*value, *precise)) return kKeep;
  }
  return r.Add(op::Constant{*std::move(value)}, {});
}

}  // namespace cinn_like
