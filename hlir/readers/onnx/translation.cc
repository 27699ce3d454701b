#include "hlir/readers/onnx/translation.h"

#include <algorithm>
#include <ranges>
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
  Translator(const OnnxModel& model, const OnnxInputs& inputs, SizeRequirements& requirements)
      : context_(model, inputs, requirements), requirements_(requirements), scopes_{{&model}} {
    context_.build = std::bind_front(&Translator::BuildSubgraph, this);
  }

  OnnxTranslation Translate(absl::Span<const OnnxNode> nodes) {
    constexpr int64_t kStepsPerPrimitive = 64;
    OnnxTranslation result;
    result.graph = BuildModel(nodes, result.nodes_built);
    result.effort = builder_.graph().size() + known_.steps() / kStepsPerPrimitive + context_.work;
    result.wanted_input = context_.wanted_input;
    result.doubtful_guesses = context_.guesses;
    if (result.graph.ok()) result.doubtful_guesses.resize(context_.doubtful_guesses);
    result.warnings = std::move(context_.warnings);
    return result;
  }

 private:
  // The values that a graph has defined so far.
  struct Scope {
    const OnnxGraph* graph;
    absl::flat_hash_map<std::string, Value> values;
  };

  absl::StatusOr<Graph> BuildModel(absl::Span<const OnnxNode> nodes, size_t& nodes_built) {
    const OnnxInputs& inputs = context_.inputs;
    for (const op::Parameter& input : inputs.parameters) {
      RETURN_IF_ERROR(Within(absl::StrCat("input '", input.name, "'"), AddInput(input)));
    }
    for (const auto& [name, tensor] : inputs.fixed) {
      builder_.SetName(LabelFor(name));
      RETURN_IF_ERROR(Define(name, builder_.Constant(tensor)));
    }
    for (const OnnxNode& node : nodes) {
      RETURN_IF_ERROR(Within(node.Place(), AddNode(node)));
      ++nodes_built;
    }
    for (const OnnxDeclaration& output : context_.model.outputs) {
      RETURN_IF_ERROR(CheckPublicName(output.name));
      RETURN_IF_ERROR(Within(absl::StrCat("output '", output.name, "'"), AddOutput(output)));
    }
    return builder_.Build();
  }

  Values BuildSubgraph(const OnnxGraph& graph, const Values& arguments) {
    if (!builder_.status().ok()) return {};
    const std::string name = builder_.name();
    scopes_.push_back({&graph});
    const absl::StatusOr<Values> results = AddSubgraph(graph, arguments);
    scopes_.pop_back();
    builder_.SetStatus(results.status());
    SetName(name);
    return results.value_or(Values());
  }

  absl::StatusOr<Values> AddSubgraph(const OnnxGraph& graph, const Values& arguments) {
    if (graph.inputs.size() != arguments.size())
      return BadInput("its graph has ", graph.inputs.size(), " inputs, not ", arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i)
      RETURN_IF_ERROR(Define(graph.inputs[i].name, arguments[i]));
    for (const OnnxNode& node : graph.nodes) RETURN_IF_ERROR(Within(node.Place(), AddNode(node)));
    Values results;
    for (const OnnxDeclaration& output : graph.outputs) {
      ASSIGN_OR_RETURN(const Value value, Find(output.name));
      results.push_back(value);
    }
    context_.work += std::ssize(arguments) + std::ssize(results) + 1;
    RETURN_IF_ERROR(CheckWork(context_));
    return results;
  }

  void SetName(const std::string& name) {
    builder_.SetName(name);
    requirements_.SetNode(name);
  }

  absl::Status AddInput(const op::Parameter& input) {
    const Value value = builder_.Input(input.name, input.type.dtype, input.type.shape);
    RETURN_IF_ERROR(builder_.status());
    return Define(input.name, value);
  }

  absl::Status AddNode(const OnnxNode& node) {
    const OnnxOp& op =
        context_.inputs.user_ops.contains(node.type) ? kUserOp : *FindOnnxOp(node.type);
    if (node.outputs.empty()) return BadInput("has no outputs");
    if (node.inputs.size() > op.most_inputs) {
      return BadInput("has ", node.inputs.size(), " inputs, but takes at most ", op.most_inputs);
    }
    std::vector<std::optional<Value>> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.inputs[i].empty()) continue;
      ASSIGN_OR_RETURN(inputs[i], Find(node.inputs[i]));
      if (!op.takes_sequences && context_.SequenceOf(*inputs[i]) != nullptr)
        return BadInput("'", node.inputs[i], "' is a sequence, not a tensor");
    }
    SetName(LabelFor(node.name));
    OnnxCall call(node, std::move(inputs), context_);
    const Values results = op.build(call);
    call.RejectUnreadAttributes();
    RETURN_IF_ERROR(builder_.status());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size()) return BadInput("has no output ", i, " for '", node.outputs[i], "'");
      if (scopes_.back().graph->initializers.contains(node.outputs[i]))
        return BadInput("'", node.outputs[i], "' is defined twice");
      for (Expr extent : results[i].shape()) requirements_.RequireNonNegative(extent);
      RETURN_IF_ERROR(Define(node.outputs[i], Folded(results[i])));
    }
    ++context_.work;
    return CheckWork(context_);
  }

  absl::Status AddOutput(const OnnxDeclaration& output) {
    ASSIGN_OR_RETURN(const Value value, Find(output.name));
    if (context_.SequenceOf(value) != nullptr) return BadInput("is a sequence, not a tensor");
    builder_.Output(output.name, value);
    const std::string computed = absl::StrCat(", but is computed as ", value.type().ToString());
    if (output.element_type != 0) {
      ASSIGN_OR_RETURN(const DType dtype, OnnxElementType(output.element_type));
      if (dtype != value.dtype()) return BadInput("is declared as ", Name(dtype), computed);
    }
    // Tools that change a model's inputs or nodes often leave its outputs as they were.
    if (!HasDeclaredShape(output, value.shape())) {
      context_.warnings.push_back(absl::StrCat("output '", output.name,
                                               "' is declared with the shape ",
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
    if (scopes_.back().values.emplace(name, value).second) return absl::OkStatus();
    return BadInput("'", name, "' is defined twice");
  }

  // An initializer becomes a node when it is first read.
  absl::StatusOr<Value> Find(const std::string& name) {
    for (auto& [graph, values] : scopes_ | std::views::reverse) {
      if (const auto found = values.find(name); found != values.end()) return found->second;
      const auto initializer = graph->initializers.find(name);
      if (initializer == graph->initializers.end()) continue;
      const absl::StatusOr<Tensor>& tensor = initializer->second;
      RETURN_IF_ERROR(Within(absl::StrCat("initializer '", name, "'"), tensor.status()));
      builder_.SetName(LabelFor(name));
      return values.emplace(name, builder_.Constant(*tensor)).first->second;
    }
    return BadInput("nothing defines '", name, "'");
  }

  OnnxContext context_;
  SizeRequirements& requirements_;
  Builder& builder_ = context_.builder;
  KnownValues& known_ = context_.known;
  // The model's is the first.
  std::vector<Scope> scopes_;
};

}  // namespace

OnnxTranslation TranslateOnnx(const OnnxModel& model, absl::Span<const OnnxNode> nodes,
                              const OnnxInputs& inputs, SizeRequirements& requirements) {
  requirements.Restart();
  return Translator(model, inputs, requirements).Translate(nodes);
}

}  // namespace cinn_like
