#include "hlir/reference/evaluate.h"

#include <new>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "hlir/bit_cast.h"
#include "hlir/model_notes.h"
#include "hlir/reference/primitives.h"
#include "hlir/reference/steps.h"
#include "hlir/sensitive_values.h"

namespace cinn_like {
namespace {

using reference::Strided;

constexpr NodeId kNever = -1;

// The operands whose elements `node` passes on unchanged.
absl::Span<const NodeId> MovedOperands(const Node& node) {
  if (node.Is<op::Concat>()) return node.operands;
  const auto* reduce = node.As<op::Reduce>();
  const bool moves = node.Is(ScalarOp::kCopy) || node.Is<op::Reshape>() || node.Is<op::View>() ||
                     node.Is<op::Gather>() || (reduce != nullptr && reduce->picks_element());
  return absl::MakeConstSpan(node.operands).first(moves ? 1 : 0);
}

class Evaluation {
 public:
  Evaluation(const Graph& graph, Numerics numerics, reference::Step step)
      : graph_(graph),
        numerics_(numerics),
        step_(step),
        last_reader_(graph.size(), kNever),
        stored_(graph.size()),
        sensitive_(SensitiveValues(graph)),
        values_(graph.size()) {
    for (const Output& output : graph.outputs()) {
      last_reader_[output.node] = graph.size();
      stored_[output.node] = true;
    }
    const std::vector<bool> carries_bits = BitCarriers(graph);
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
      if (last_reader_[id] == kNever) continue;
      for (NodeId operand : graph[id].operands) {
        if (last_reader_[operand] == kNever) last_reader_[operand] = id;
        // Tensor cores take their operands in 16 bits.
        if (graph[id].Is<op::Dot>() || graph[id].Is<op::Words>()) stored_[operand] = true;
        if (graph[id].Is(ScalarOp::kBitCast) || carries_bits[id]) stored_[operand] = true;
      }
      if (!stored_[id]) continue;
      for (NodeId operand : MovedOperands(graph[id])) stored_[operand] = true;
    }
  }

  absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs) {
    absl::flat_hash_map<absl::string_view, const Tensor*> by_name;
    for (const auto& [name, tensor] : inputs) by_name[name] = &tensor;
    for (NodeId id : graph_.inputs()) {
      const std::string& name = graph_[id].As<op::Parameter>()->name;
      RETURN_IF_ERROR(Within(absl::StrCat("input '", name, "'"), Bind(id, by_name[name])));
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (last_reader_[id] == kNever || values_[id]) continue;
      absl::StatusOr<Strided> value = Compute(id);
      if (!value.ok()) return Within(Describe(id), value.status());
      values_[id] = *std::move(value);
      for (NodeId operand : graph_[id].operands) {
        if (last_reader_[operand] == id) values_[operand].reset();
      }
    }
    NamedTensors outputs;
    for (const auto& [name, id] : graph_.outputs()) {
      absl::StatusOr<Tensor> tensor = Materialize(*values_[id], graph_[id].type.dtype);
      if (!tensor.ok()) return Within(absl::StrCat("output '", name, "'"), tensor.status());
      outputs.push_back({name, *std::move(tensor)});
    }
    return outputs;
  }

 private:
  absl::Status Bind(NodeId id, const Tensor* given) {
    const Type& type = graph_[id].type;
    if (given == nullptr) return BadInput("is missing; it must be ", type.ToString());
    const bool widened = given->dtype() == NumpyType(type.dtype);
    if ((given->dtype() != type.dtype && !widened) || StaticShape(type.shape) != given->shape()) {
      return BadInput("is ", given->TypeString(), ", but must be ", type.ToString());
    }
    ASSIGN_OR_RETURN(Tensor tensor, Materialize(Strided::RowMajor(*given), type.dtype));
    values_[id] = Strided::RowMajor(std::move(tensor));
    return absl::OkStatus();
  }

  absl::StatusOr<Strided> Compute(NodeId id) const {
    const Node& node = graph_[id];
    std::optional<std::vector<int64_t>> shape = StaticShape(node.type.shape);
    if (!shape) return BadInput("its type ", node.type.ToString(), " has an unknown extent");
    const bool rounds = !node.IsUnroundedSum() && (numerics_ == Numerics::kStrict || stored_[id] ||
                                                   sensitive_[id] || node.IsRoundingCast());
    reference::Call call{.shape = *std::move(shape),
                         .dtype = rounds ? node.type.dtype : ComputeType(node.type.dtype)};
    if (node.type.elements() == 0) return Strided::RowMajor(Tensor(call.dtype, call.shape));
    for (NodeId operand : node.operands) call.operands.push_back(*values_[operand]);

    using Result = absl::StatusOr<Strided>;
    return step_(id, call, [&](const reference::Call& given) {
      return std::visit(
          Cases{[&](const op::Parameter&) -> Result { return *values_[id]; },
                [](const op::Constant& constant) -> Result {
                  return Strided::RowMajor(constant.value);
                },
                [&](const auto& primitive) { return reference::Run(primitive, given); }},
          node.op);
    });
  }

  std::string Describe(NodeId id) const {
    const Node& node = graph_[id];
    const std::string label =
        node.name.empty() ? absl::StrCat("%", id) : absl::StrCat("'", node.name, "'");
    return absl::StrCat("node ", label, ": ", OpName(node.op));
  }

  const Graph& graph_;
  const Numerics numerics_;
  const reference::Step step_;
  // Past the last node for an output, and kNever for a node that no output needs.
  std::vector<NodeId> last_reader_;
  // The node's elements reach an output, a dot or a bit-cast unchanged.
  std::vector<bool> stored_;
  const std::vector<bool> sensitive_;
  std::vector<std::optional<Strided>> values_;
};

}  // namespace

absl::StatusOr<NamedTensors> Evaluate(const Graph& graph, const NamedTensors& inputs,
                                      Numerics numerics) {
  if (graph.notes().structure != nullptr) {
    return RunSteps(graph, inputs, [&](const Graph& part, const NamedTensors& given) {
      return Evaluate(part, given, numerics);
    });
  }
  return reference::EvaluateThrough(
      graph, inputs, numerics,
      [](NodeId, const reference::Call& call, reference::RunCall run) { return run(call); });
}

absl::StatusOr<NamedTensors> reference::EvaluateThrough(const Graph& graph,
                                                        const NamedTensors& inputs,
                                                        Numerics numerics, Step step) {
  try {
    return Evaluation(graph, numerics, step).Run(inputs);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the reference evaluator ran out of memory");
  }
}

}  // namespace cinn_like
