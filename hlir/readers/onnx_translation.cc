#include "hlir/readers/onnx_translation.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "hlir/readers/model_limits.h"
#include "hlir/readers/onnx_ops.h"

namespace cinn_like {
namespace {

// Exporters invent names for the dimensions of outputs, so only sizes are compared.
absl::Status CheckDeclaration(const OnnxDeclaration& declared, const Type& type) {
  const auto contradiction = [&](const auto&... claim) {
    return BadInput("is declared ", claim..., ", but is computed as ", type.ToString());
  };
  if (declared.element_type != 0) {
    ASSIGN_OR_RETURN(const DType dtype, OnnxElementType(declared.element_type));
    if (dtype != type.dtype) return contradiction("as ", Name(dtype));
  }
  if (!declared.shape) return absl::OkStatus();
  if (declared.shape->size() != type.rank()) {
    return contradiction("with rank ", declared.shape->size());
  }
  for (int axis = 0; axis < type.rank(); ++axis) {
    const auto* size = std::get_if<int64_t>(&(*declared.shape)[axis]);
    if (size != nullptr && type.shape[axis].is_constant() && type.shape[axis] != *size) {
      return contradiction("with size ", *size, " on axis ", axis);
    }
  }
  return absl::OkStatus();
}

class Translator {
 public:
  explicit Translator(const OnnxModel& model) : model_(model) {}

  // Notes in `progress` how far it comes.
  absl::StatusOr<Graph> Translate(absl::Span<const OnnxNode* const> nodes, const OnnxInputs& inputs,
                                  OnnxTranslation& progress) {
    for (const op::Parameter& input : inputs.parameters) {
      RETURN_IF_ERROR(Within(absl::StrCat("input '", input.name, "'"), AddInput(input)));
    }
    for (const auto& [name, tensor] : inputs.fixed) {
      builder_.SetName(LabelFor(name));
      RETURN_IF_ERROR(Define(name, builder_.Constant(tensor)));
    }
    for (const OnnxNode* node : nodes) {
      if (const absl::Status added = AddNode(*node); !added.ok()) {
        progress.wanted_input = known_.wanted_input();
        progress.shapes = ShapesAround(*node);
        return Within(node->Place(), added);
      }
      RETURN_IF_ERROR(CheckOpCount(builder_.graph().size()));
      ++progress.nodes_built;
    }
    for (const OnnxDeclaration& output : model_.outputs) {
      RETURN_IF_ERROR(CheckPublicName(output.name));
      RETURN_IF_ERROR(Within(absl::StrCat("output '", output.name, "'"), AddOutput(output)));
    }
    return builder_.Build();
  }

  int64_t effort() const {
    constexpr int64_t kStepsPerPrimitive = 64;
    return builder_.graph().size() + known_.steps() / kStepsPerPrimitive;
  }

 private:
  absl::Status AddInput(const op::Parameter& input) {
    const Value value = builder_.Input(input.name, input.type.dtype, input.type.shape);
    RETURN_IF_ERROR(builder_.status());
    return Define(input.name, value);
  }

  absl::Status AddNode(const OnnxNode& node) {
    const OnnxOp& op = *FindOnnxOp(node.type);
    if (node.outputs.empty()) return BadInput("has no outputs");
    if (node.inputs.size() > op.most_inputs) {
      return BadInput("has ", node.inputs.size(), " inputs, but takes at most ", op.most_inputs);
    }
    std::vector<std::optional<Value>> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.inputs[i].empty()) continue;
      ASSIGN_OR_RETURN(inputs[i], Find(node.inputs[i]));
    }
    builder_.SetName(LabelFor(node.name));
    OnnxCall call(node, std::move(inputs), builder_, known_);
    const Values results = op.build(call);
    call.RejectUnreadAttributes();
    RETURN_IF_ERROR(builder_.status());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size()) return BadInput("has no output ", i, " for '", node.outputs[i], "'");
      RETURN_IF_ERROR(Define(node.outputs[i], Folded(results[i])));
    }
    return absl::OkStatus();
  }

  absl::Status AddOutput(const OnnxDeclaration& output) {
    ASSIGN_OR_RETURN(const Value value, Find(output.name));
    builder_.Output(output.name, value);
    return CheckDeclaration(output, value.type());
  }

  // The extents that `value` holds, if it is a list of integers that open dimensions lead to.
  std::optional<Shape> HeldExtents(Value value) {
    if (!IsSigned(value.dtype()) || !known_.IsShapeArithmetic(value.id())) return std::nullopt;
    const absl::StatusOr<Shape> extents = known_.ExtentsOf(value.id());
    return extents.ok() ? std::optional(*extents) : std::nullopt;
  }

  // Keeps shape arithmetic out of the kernels: what is left of it is constants and iotas.
  Value Folded(Value value) {
    if (!known_.IsShapeArithmetic(value.id())) return value;
    if (const absl::StatusOr<Tensor> tensor = known_.Of(value.id()); tensor.ok()) {
      return builder_.Constant(*tensor);
    }
    const std::optional<Shape> extents = HeldExtents(value);
    if (!extents || extents->size() > kMaxRank) return value;
    return Converted(Reshape(ExtentList(builder_, *extents), value.shape()), value.dtype());
  }

  std::vector<Shape> ShapesAround(const OnnxNode& node) {
    std::vector<Shape> shapes;
    for (const std::string& name : node.inputs) {
      const auto found = values_.find(name);
      if (found == values_.end()) continue;
      const std::optional<Shape> held = HeldExtents(found->second);
      shapes.push_back(held && held->size() <= kMaxRank ? *held : found->second.shape());
    }
    return shapes;
  }

  absl::Status Define(const std::string& name, Value value) {
    if (model_.initializers.contains(name) || !values_.emplace(name, value).second) {
      return BadInput("'", name, "' is defined twice");
    }
    return absl::OkStatus();
  }

  // An initializer becomes a node when it is first read.
  absl::StatusOr<Value> Find(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto initializer = model_.initializers.find(name);
    if (initializer == model_.initializers.end()) return BadInput("nothing defines '", name, "'");
    const absl::StatusOr<Tensor>& tensor = initializer->second;
    RETURN_IF_ERROR(Within(absl::StrCat("initializer '", name, "'"), tensor.status()));
    builder_.SetName(LabelFor(name));
    return values_.emplace(name, builder_.Constant(*tensor)).first->second;
  }

  const OnnxModel& model_;
  Builder builder_;
  KnownValues known_{builder_.graph()};
  absl::flat_hash_map<std::string, Value> values_;
};

}  // namespace

OnnxTranslation TranslateOnnx(const OnnxModel& model, absl::Span<const OnnxNode* const> nodes,
                              const OnnxInputs& inputs) {
  Translator translator(model);
  OnnxTranslation result;
  result.graph = translator.Translate(nodes, inputs, result);
  result.effort = translator.effort() + static_cast<int64_t>(result.nodes_built);
  return result;
}

}  // namespace cinn_like
