#include "hlir/readers/onnx/import.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "hlir/readers/dimensions.h"
#include "hlir/readers/model_limits.h"
#include "hlir/readers/onnx/functions.h"
#include "hlir/readers/onnx/node_order.h"
#include "hlir/readers/onnx/ops.h"
#include "hlir/readers/onnx/restrictions.h"
#include "hlir/readers/onnx/translation.h"

namespace cinn_like {
namespace {

using NodesByType = std::map<std::string, std::vector<absl::string_view>>;

void FindUnsupported(const std::vector<OnnxNode>& nodes, const UserOps& given, NodesByType& found) {
  for (const OnnxNode& node : nodes) {
    if (FindOnnxOp(node.type) == nullptr && !given.contains(node.type))
      found[node.type].push_back(node.name);
    for (const OnnxGraph* inner : node.Subgraphs()) FindUnsupported(inner->nodes, given, found);
  }
}

absl::Status CheckSupport(const std::vector<OnnxNode>& nodes, const UserOps& given) {
  constexpr size_t kMostNodesShown = 5;
  NodesByType unsupported;
  FindUnsupported(nodes, given, unsupported);
  std::string list;
  for (const auto& [type, names] : unsupported) {
    const auto shown = absl::MakeConstSpan(names).subspan(0, kMostNodesShown);
    absl::StrAppend(&list, "\n  ", type, " at '", absl::StrJoin(shown, "', '"), "'");
    const size_t more = names.size() - shown.size();
    if (more > 0) absl::StrAppend(&list, " and ", more, " more");
  }
  if (!list.empty()) {
    return BadInput("these ops are not supported:", list,
                    "\nYou can give each as a graph or as your own function, with --ops.");
  }
  for (const OnnxNode& node : nodes) {
    if (node.opset < 1) return BadInput("the model names no opset; it may be cut short");
  }
  return absl::OkStatus();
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

// An input with a default value is one only for a caller who gives it. For all others it is a
// constant, which the compiler can fold and lay out.
absl::StatusOr<std::vector<OnnxDeclaration>> TakenInputs(const OnnxModel& model,
                                                         const ReadOptions& options) {
  std::set<std::string> given = options.as_inputs;
  if (options.inputs != nullptr) {
    for (const NamedTensor& input : *options.inputs) given.insert(input.name);
  }
  std::vector<OnnxDeclaration> taken = model.inputs;
  for (const OnnxDeclaration& input : model.inputs_with_defaults) {
    if (given.contains(input.name)) taken.push_back(input);
  }
  for (const OnnxDeclaration& input : taken) given.erase(input.name);
  for (const std::string& name : options.as_inputs) {
    if (given.contains(name))
      return BadInput("--as_inputs names '", name, "', but the model lists no such input");
  }
  return taken;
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
  ASSIGN_OR_RETURN(const std::vector<OnnxDeclaration> declared, TakenInputs(model, options));
  for (const OnnxDeclaration& input : declared) {
    RETURN_IF_ERROR(CheckPublicName(input.name));
    if (input.element_type == 0) return BadInput("input '", input.name, "' is not a tensor");
    const absl::StatusOr<DType> dtype = OnnxElementType(input.element_type);
    RETURN_IF_ERROR(Within(absl::StrCat("input '", input.name, "'"), dtype.status()));
    ASSIGN_OR_RETURN(const auto extents, DeclaredShape(input, options));
    if (extents.size() > kMaxRank) {
      return BadInput("input '", input.name, "': rank ", extents.size(), " is above the limit of ",
                      kMaxRank);
    }
    Shape shape;
    for (const OnnxDeclaration::Extent& extent : extents) {
      const auto* name = std::get_if<std::string>(&extent);
      if (name != nullptr) RETURN_IF_ERROR(CheckPublicName(*name));
      shape.push_back(name == nullptr ? std::get<int64_t>(extent)
                      : name->empty() ? symbol(absl::StrCat(input.name, "_", shape.size()))
                                      : symbol(*name));
    }
    inputs.push_back({input.name, {*dtype, std::move(shape)}});
    RETURN_IF_ERROR(CheckDimensionCount(std::ssize(dimensions)));
  }
  ASSIGN_OR_RETURN(Substitution sizes, BindDimensions(dimensions, inputs, options));
  for (op::Parameter& input : inputs) {
    for (Expr& extent : input.type.shape) extent = sizes(extent);
  }
  return inputs;
}

// Makes the input `name` a constant, if its value is given. Returns whether it is.
absl::StatusOr<bool> FixInput(const std::string& name, const ReadOptions& options,
                              OnnxInputs& inputs) {
  if (options.inputs == nullptr) return false;
  const auto given = std::ranges::find(*options.inputs, name, &NamedTensor::name);
  if (given == options.inputs->end()) return false;
  const auto input = std::ranges::find(inputs.parameters, name, &op::Parameter::name);
  if (input == inputs.parameters.end()) return false;
  if (given->tensor.dtype() != input->type.dtype) {
    return BadInput("input '", name, "' is given as ", given->tensor.TypeString(),
                    ", but the model needs ", input->type.ToString());
  }
  inputs.fixed.emplace(name, given->tensor);
  inputs.parameters.erase(input);
  return true;
}

// Reads the model again whenever its nodes show that they need more of the inputs than those
// declare.
class Importer {
 public:
  Importer(const OnnxModel& model, std::vector<OnnxNode> nodes, OnnxInputs inputs,
           const ReadOptions& options)
      : model_(model),
        nodes_(std::move(nodes)),
        inputs_(std::move(inputs)),
        options_(options),
        requirements_(/*dimensions_stretch=*/!options.invents_inputs) {}

  absl::StatusOr<Graph> Import() {
    while (true) {
      const size_t settled = requirements_.settled_count();
      OnnxTranslation attempt = Translate(nodes_, inputs_);
      if (effort_ > kMostImportEffort)
        return attempt.graph.ok() ? Finish(attempt) : OutOfEffort(attempt);
      if (attempt.wanted_input) {
        ASSIGN_OR_RETURN(const bool fixed, FixInput(*attempt.wanted_input, options_, inputs_));
        if (!fixed) return attempt.graph.status();
      } else if (!RestrictInputs(requirements_.all(), options_.open, inputs_.parameters, notes_,
                                 effort_) &&
                 requirements_.settled_count() == settled && !GuessAgain(attempt)) {
        return attempt.graph.ok() ? Finish(attempt) : WithAdvice(attempt);
      }
    }
  }

 private:
  // Takes the other branch at the last If before a failure that was decided by a guess.
  bool GuessAgain(const OnnxTranslation& attempt) {
    for (const OnnxNode* node : attempt.doubtful_guesses | std::views::reverse) {
      if (inputs_.second_guesses.insert(node).second) return true;
    }
    return false;
  }

  static absl::Status OutOfEffort(const OnnxTranslation& failed) {
    return BadInput(failed.graph.status().message(),
                    "; working out what the model needs of its inputs passed the limit of ",
                    kMostImportEffort, " ops, so give the dimensions sizes with --dims");
  }

  OnnxTranslation Translate(absl::Span<const OnnxNode> nodes, const OnnxInputs& inputs) {
    OnnxTranslation translation = TranslateOnnx(model_, nodes, inputs, requirements_);
    effort_ += translation.effort;
    return translation;
  }

  absl::StatusOr<Graph> Finish(OnnxTranslation& last) {
    const auto is_fixed = [&](const NamedTensor& x) { return inputs_.fixed.contains(x.name); };
    if (options_.inputs != nullptr) std::erase_if(*options_.inputs, is_fixed);
    notes_.checks.assign(requirements_.all().begin(), requirements_.all().end());
    notes_.warnings = std::move(last.warnings);
    notes_.structure = last.graph->notes().structure;
    for (const OnnxDeclaration& input : model_.inputs_with_defaults) {
      const auto& taken = inputs_.parameters;
      if (std::ranges::count(taken, input.name, &op::Parameter::name) == 0 &&
          !inputs_.fixed.contains(input.name) && CheckPublicName(input.name).ok())
        notes_.default_inputs.push_back(input.name);
    }
    last.graph->SetNotes(std::move(notes_));
    return std::move(last.graph);
  }

  // Points to --dims if the node that failed works for some sizes.
  absl::Status WithAdvice(const OnnxTranslation& failed) {
    const absl::Status& error = failed.graph.status();
    if (absl::StrContains(error.message(), "--dims")) return error;
    const auto nodes = absl::MakeConstSpan(nodes_).subspan(0, failed.nodes_built + 1);
    for (const bool typical : {true, false}) {
      ExprRewriter sized([&](const Atom* atom, ExprRewriter&) -> std::optional<Expr> {
        if (atom->kind != Atom::kSymbol) return std::nullopt;
        return typical ? atom->hint : std::max(atom->range.min, atom->divisor);
      });
      OnnxInputs inputs = inputs_;
      bool is_open = false;
      for (op::Parameter& input : inputs.parameters) {
        is_open |= !StaticShape(input.type.shape);
        for (Expr& extent : input.type.shape) extent = sized(extent);
      }
      if (is_open && Translate(nodes, inputs).nodes_built > failed.nodes_built)
        return BadInput(error.message(), "; give the dimensions sizes with --dims");
    }
    return error;
  }

  const OnnxModel& model_;
  const std::vector<OnnxNode> nodes_;
  OnnxInputs inputs_;
  const ReadOptions& options_;
  SizeRequirements requirements_;
  ModelNotes notes_;
  int64_t effort_ = 0;
};

}  // namespace

absl::StatusOr<Graph> ImportOnnx(const OnnxModel& model, const ReadOptions& options) {
  ASSIGN_OR_RETURN(std::vector<OnnxNode> nodes, InlineFunctions(model));
  OnnxInputs inputs;
  ASSIGN_OR_RETURN(inputs.user_ops, LoadUserOps(options.ops));
  RETURN_IF_ERROR(CheckSupport(nodes, inputs.user_ops));
  RETURN_IF_ERROR(SortNodes(nodes));
  ASSIGN_OR_RETURN(inputs.parameters, BindInputs(model, options));
  if (options.inputs != nullptr) {
    for (const NamedTensor& input : *options.inputs) inputs.given.insert(input.name);
  }
  return Importer(model, std::move(nodes), std::move(inputs), options).Import();
}

}  // namespace cinn_like
