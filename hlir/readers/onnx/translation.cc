#include "hlir/readers/onnx/translation.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "hlir/readers/model_limits.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

// Exporters invent names for the dimensions of outputs, so only sizes are compared.
bool HasDeclaredShape(const OnnxDeclaration& declared, const Shape& shape) {
  const auto agrees = [](const OnnxDeclaration::Extent& claim, Expr extent) {
    const auto* size = std::get_if<int64_t>(&claim);
    return size == nullptr || !extent.is_constant() || extent == *size;
  };
  return !declared.shape || std::ranges::equal(*declared.shape, shape, agrees);
}

std::string DeclaredShapeText(const std::vector<OnnxDeclaration::Extent>& shape) {
  const auto append = [](std::string* text, const OnnxDeclaration::Extent& extent) {
    const auto* size = std::get_if<int64_t>(&extent);
    text->append(size != nullptr ? absl::StrCat(*size) : "?");
  };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", append), "]");
}

class Translator {
 public:
  Translator(const OnnxModel& model, SizeRequirements& requirements)
      : model_(model), requirements_(requirements), builder_(&requirements) {}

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
        return Within(node->Place(), added);
      }
      RETURN_IF_ERROR(CheckOpCount(builder_.graph().size()));
      ++progress.nodes_built;
    }
    for (const OnnxDeclaration& output : model_.outputs) {
      RETURN_IF_ERROR(CheckPublicName(output.name));
      RETURN_IF_ERROR(
          Within(absl::StrCat("output '", output.name, "'"), AddOutput(output, progress.warnings)));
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
    requirements_.SetNode(LabelFor(node.name));
    OnnxCall call(node, std::move(inputs), builder_, known_, model_);
    const Values results = op.build(call);
    call.RejectUnreadAttributes();
    RETURN_IF_ERROR(builder_.status());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size()) return BadInput("has no output ", i, " for '", node.outputs[i], "'");
      if (model_.initializers.contains(node.outputs[i]))
        return BadInput("'", node.outputs[i], "' is defined twice");
      for (Expr extent : results[i].shape()) requirements_.RequireNonNegative(extent);
      RETURN_IF_ERROR(Define(node.outputs[i], Folded(results[i])));
    }
    return absl::OkStatus();
  }

  absl::Status AddOutput(const OnnxDeclaration& output, std::vector<std::string>& warnings) {
    ASSIGN_OR_RETURN(const Value value, Find(output.name));
    builder_.Output(output.name, value);
    const std::string computed = absl::StrCat(", but is computed as ", value.type().ToString());
    if (output.element_type != 0) {
      ASSIGN_OR_RETURN(const DType dtype, OnnxElementType(output.element_type));
      if (dtype != value.dtype()) return BadInput("is declared as ", Name(dtype), computed);
    }
    // Tools that change a model's inputs or nodes often leave its outputs as they were.
    if (!HasDeclaredShape(output, value.shape())) {
      warnings.push_back(absl::StrCat("output '", output.name, "' is declared with the shape ",
                                      DeclaredShapeText(*output.shape), computed));
    }
    return absl::OkStatus();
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

  absl::Status Define(const std::string& name, Value value) {
    if (values_.emplace(name, value).second) return absl::OkStatus();
    return BadInput("'", name, "' is defined twice");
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
  SizeRequirements& requirements_;
  Builder builder_;
  KnownValues known_{builder_.graph()};
  absl::flat_hash_map<std::string, Value> values_;
};

}  // namespace

OnnxTranslation TranslateOnnx(const OnnxModel& model, absl::Span<const OnnxNode* const> nodes,
                              const OnnxInputs& inputs, SizeRequirements& requirements) {
  requirements.Restart();
  Translator translator(model, requirements);
  OnnxTranslation result;
  result.graph = translator.Translate(nodes, inputs, result);
  result.effort = translator.effort() + static_cast<int64_t>(result.nodes_built);
  return result;
}

}  // namespace cinn_like
