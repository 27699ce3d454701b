#include "hlir/readers/onnx_import.h"

#include <functional>
#include <map>
#include <queue>
#include <utility>

#include "absl/strings/str_join.h"
#include "hlir/readers/dimensions.h"
#include "hlir/readers/onnx_ops.h"

namespace cinn_like {
namespace {

const OnnxOp* FindOp(absl::string_view type) {
  for (absl::Span<const OnnxOp> family : {OnnxElementwiseOps(), OnnxShapeOps(), OnnxReductionOps(),
                                          OnnxSourceOps(), OnnxWindowOps()}) {
    for (const OnnxOp& op : family) {
      if (op.type == type) return &op;
    }
  }
  return nullptr;
}

std::string Place(const OnnxNode& node) {
  return absl::StrCat("node '", node.name, "' (", node.type, ")");
}

absl::Status CheckSupport(const OnnxModel& model) {
  constexpr size_t kMostNodesShown = 5;
  std::map<std::string, std::vector<absl::string_view>> unsupported;
  for (const OnnxNode& node : model.nodes) {
    if (FindOp(node.type) == nullptr) unsupported[node.type].push_back(node.name);
  }
  std::string list;
  for (const auto& [type, names] : unsupported) {
    const auto shown = absl::MakeConstSpan(names).subspan(0, kMostNodesShown);
    absl::StrAppend(&list, "\n  ", type, " at '", absl::StrJoin(shown, "', '"), "'");
    const size_t more = names.size() - shown.size();
    if (more > 0) absl::StrAppend(&list, " and ", more, " more");
  }
  if (!list.empty()) return BadInput("these ops are not supported:", list);
  if (model.opset < 1) return BadInput("the model names no opset; it may be cut short");
  return absl::OkStatus();
}

// Each node after those that it reads, and otherwise in the order of the file.
absl::StatusOr<std::vector<const OnnxNode*>> SortNodes(const std::vector<OnnxNode>& nodes) {
  absl::flat_hash_map<absl::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) producers.emplace(output, i);
  }
  producers.erase("");
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> awaited(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& input : nodes[i].inputs) {
      const auto producer = producers.find(input);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<const OnnxNode*> sorted;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(&nodes[next]);
    for (size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] > 0) return BadInput(Place(nodes[i]), " depends on a cycle of nodes");
  }
  return sorted;
}

// A model may leave out even the rank of an input. The given tensor then supplies its shape.
absl::StatusOr<std::vector<OnnxDeclaration::Extent>> DeclaredShape(const OnnxDeclaration& input,
                                                                   const ReadOptions& options) {
  if (input.shape) return *input.shape;
  if (options.inputs != nullptr) {
    for (const auto& [name, tensor] : *options.inputs) {
      if (name != input.name) continue;
      return std::vector<OnnxDeclaration::Extent>(tensor.shape().begin(), tensor.shape().end());
    }
  }
  return BadInput("input '", input.name, "' has no declared shape; give a tensor with --inputs");
}

absl::StatusOr<std::vector<op::Parameter>> BindInputs(const OnnxModel& model,
                                                      const ReadOptions& options) {
  std::vector<op::Parameter> inputs;
  std::vector<Dimension> dimensions;
  absl::flat_hash_map<std::string, Expr> symbols;
  const auto symbol = [&](const std::string& name) {
    const auto [found, is_new] =
        symbols.emplace(name, Expr::Symbol(name, kAnyExtent, 1, kTypicalExtent));
    if (is_new) dimensions.push_back({found->second});
    return found->second;
  };
  for (const OnnxDeclaration& input : model.inputs) {
    if (input.element_type == 0) return BadInput("input '", input.name, "' is not a tensor");
    const absl::StatusOr<DType> dtype = OnnxElementType(input.element_type);
    RETURN_IF_ERROR(Within(absl::StrCat("input '", input.name, "'"), dtype.status()));
    ASSIGN_OR_RETURN(const auto extents, DeclaredShape(input, options));
    Shape shape;
    for (const OnnxDeclaration::Extent& extent : extents) {
      const auto* name = std::get_if<std::string>(&extent);
      shape.push_back(name == nullptr ? std::get<int64_t>(extent)
                      : name->empty() ? symbol(absl::StrCat(input.name, "_", shape.size()))
                                      : symbol(*name));
    }
    inputs.push_back({input.name, {*dtype, std::move(shape)}});
  }
  ASSIGN_OR_RETURN(Substitution sizes, BindDimensions(dimensions, inputs, options));
  for (op::Parameter& input : inputs) {
    for (Expr& extent : input.type.shape) extent = sizes(extent);
  }
  return inputs;
}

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

class Importer {
 public:
  explicit Importer(const OnnxModel& model) : model_(model) {}

  absl::Status AddInput(const op::Parameter& input) {
    const Value value = builder_.Input(input.name, input.type.dtype, input.type.shape);
    RETURN_IF_ERROR(builder_.status());
    return Define(input.name, value);
  }

  absl::Status AddNode(const OnnxNode& node) {
    const OnnxOp& op = *FindOp(node.type);
    if (node.outputs.empty()) return BadInput("has no outputs");
    if (node.inputs.size() > op.most_inputs) {
      return BadInput("has ", node.inputs.size(), " inputs, but takes at most ", op.most_inputs);
    }
    std::vector<std::optional<Value>> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.inputs[i].empty()) continue;
      ASSIGN_OR_RETURN(inputs[i], Find(node.inputs[i]));
    }
    builder_.SetName(node.name);
    OnnxCall call(node, model_.opset, std::move(inputs), builder_, known_);
    const Values results = op.build(call);
    call.RejectUnreadAttributes();
    RETURN_IF_ERROR(builder_.status());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size()) return BadInput("has no output ", i, " for '", node.outputs[i], "'");
      RETURN_IF_ERROR(Define(node.outputs[i], results[i]));
    }
    return absl::OkStatus();
  }

  absl::Status AddOutput(const OnnxDeclaration& output) {
    ASSIGN_OR_RETURN(const Value value, Find(output.name));
    builder_.Output(output.name, value);
    return CheckDeclaration(output, value.type());
  }

  absl::StatusOr<Graph> Build() const { return builder_.Build(); }

 private:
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
    builder_.SetName(name);
    return values_.emplace(name, builder_.Constant(*tensor)).first->second;
  }

  const OnnxModel& model_;
  Builder builder_;
  KnownValues known_{builder_.graph()};
  absl::flat_hash_map<std::string, Value> values_;
};

}  // namespace

absl::StatusOr<Graph> ImportOnnx(const OnnxModel& model, const ReadOptions& options) {
  RETURN_IF_ERROR(CheckSupport(model));
  ASSIGN_OR_RETURN(const std::vector<const OnnxNode*> nodes, SortNodes(model.nodes));
  ASSIGN_OR_RETURN(const std::vector<op::Parameter> inputs, BindInputs(model, options));
  Importer importer(model);
  for (const op::Parameter& input : inputs) {
    RETURN_IF_ERROR(Within(absl::StrCat("input '", input.name, "'"), importer.AddInput(input)));
  }
  for (const OnnxNode* node : nodes) RETURN_IF_ERROR(Within(Place(*node), importer.AddNode(*node)));
  for (const OnnxDeclaration& output : model.outputs) {
    RETURN_IF_ERROR(Within(absl::StrCat("output '", output.name, "'"), importer.AddOutput(output)));
  }
  return importer.Build();
}

}  // namespace cinn_like
