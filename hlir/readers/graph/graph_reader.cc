#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "hlir/fitting_ops.h"
#include "hlir/readers/dimensions.h"
#include "hlir/readers/graph/graph_format.h"
#include "hlir/readers/graph/graph_nodes.h"
#include "hlir/readers/model_limits.h"
#include "hlir/readers/onnx/model.h"
#include "hlir/size_requirements.h"

namespace cinn_like {

struct GraphFile {
  proto::Graph graph;
  SourceLines lines;
};

namespace {

using google::protobuf::TextFormat;

// Protobuf's message for a misspelled field does not say what the fields are.
std::string FieldsFor(absl::string_view error) {
  const std::vector<std::string> parts = absl::StrSplit(error, '"');
  if (parts.size() < 3 || parts[2] != " has no field named ") return "";
  const auto* type = proto::Graph::descriptor()->file()->pool()->FindMessageTypeByName(parts[1]);
  if (type == nullptr) return "";
  std::vector<absl::string_view> names;
  for (int i = 0; i < type->field_count(); ++i) names.push_back(type->field(i)->name());
  return absl::StrCat(" Its fields are ", absl::StrJoin(names, ", "), ".");
}

struct FirstError : google::protobuf::io::ErrorCollector {
  void AddError(int line, int column, const std::string& message) override {
    status.Update(
        BadInput("line ", line + 1, ", column ", column + 1, ": ", message, FieldsFor(message)));
  }
  absl::Status status;
};

absl::Status CheckVersion(const proto::Graph& file) {
  if (file.version() > kGraphFormatVersion) {
    return BadInput("has format version ", file.version(), ", but this cinn_like reads up to ",
                    kGraphFormatVersion, "; use a newer cinn_like");
  }
  if (file.version() >= 1) return absl::OkStatus();
  return BadInput(
      "has no format version; a cinn_like graph has the line `version: ", kGraphFormatVersion, "`");
}

absl::Status ParseText(absl::string_view contents, proto::Graph& file,
                       TextFormat::ParseInfoTree& lines) {
  // Without a byte-order mark, the first character still has a zero byte.
  if (absl::StartsWith(contents, "\xFF\xFE") || absl::StartsWith(contents, "\xFE\xFF") ||
      absl::StrContains(contents.substr(0, 2), '\0')) {
    return BadInput("is in UTF-16 or UTF-32; save it as UTF-8");
  }
  // Protobuf ends a comment at a line feed alone.
  const std::string text = absl::StrReplaceAll(absl::StripPrefix(contents, "\xEF\xBB\xBF"),
                                               {{"\r\n", "\n"}, {"\r", "\n"}});
  FirstError error;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&lines);
  // One level more than the builder takes, so that the message is its own.
  parser.SetRecursionLimit(2 * kDeepestNesting + 4);
  if (parser.ParseFromString(text, &file)) return CheckVersion(file);
  // A field that we do not know may be one of a newer version.
  parser.AllowUnknownField(true);
  parser.ParseFromString(text, &file);
  return file.version() > kGraphFormatVersion ? CheckVersion(file) : error.status;
}

absl::Status ParseBinary(const std::string& bytes, proto::Graph& file) {
  const bool parsed = file.ParseFromString(bytes) && file.has_version();
  if (parsed) RETURN_IF_ERROR(CheckVersion(file));
  const size_t size = file.ByteSizeLong();
  file.DiscardUnknownFields();
  if (parsed && file.ByteSizeLong() == size) return absl::OkStatus();
  if (IsOnnxModel(bytes)) return BadInput("is an ONNX model; give it the extension .onnx");
  return BadInput("is not a binary cinn_like graph, or is cut short; a text graph ends in .pbtxt");
}

absl::StatusOr<Dimension> ToDimension(const proto::Graph::Dim& dim) {
  const Range range{dim.has_min() ? dim.min() : kAnyExtent.min,
                    dim.has_max() ? dim.max() : kAnyExtent.max};
  if (range.min > range.max) return BadInput("its min is above its max");
  if (dim.divisor() < 1) return BadInput("its divisor is below 1");
  // A range of one size is a constant, which nothing checks later.
  if (range.min == range.max &&
      (range.min % dim.divisor() != 0 || (dim.has_size() && dim.size() != range.min))) {
    return BadInput("its min and max allow only ", range.min, ", unlike its size or divisor");
  }
  const int64_t hint = dim.has_hint() ? dim.hint() : kTypicalExtent;
  return Dimension{Expr::Symbol(dim.name(), range, dim.divisor(), hint),
                   dim.has_size() ? std::optional(dim.size()) : std::nullopt};
}

class Reader {
 public:
  Reader(const GraphFile& file, Builder& builder)
      : file_(file.graph), lines_(file.lines), builder_(builder), nodes_(builder, builder.name()) {}

  absl::StatusOr<Graph> Read(const ReadOptions& options) {
    RETURN_IF_ERROR(Declare());
    ASSIGN_OR_RETURN(Substitution sizes, BindDimensions(dimensions_, inputs_, options));
    for (const Dimension& dimension : dimensions_) {
      scope_.dimensions[dimension.symbol.atom()->name] = sizes(dimension.symbol);
    }
    RETURN_IF_ERROR(ReadAll("input", file_.input(), &Reader::AddInput));
    RETURN_IF_ERROR(AddNodes());
    for (const auto& [name, value] : outputs_) builder_.Output(name, value);
    ASSIGN_OR_RETURN(Graph graph, builder_.Build());
    graph.SetNotes({.structure = graph.notes().structure, .checks = checks_});
    return graph;
  }

  absl::StatusOr<Values> Apply(Values operands, std::map<std::string, Value> attributes) {
    RETURN_IF_ERROR(Declare());
    if (operands.size() > inputs_.size())
      return BadInput("it has ", operands.size(), " inputs, but its graph has ", inputs_.size());
    while (operands.size() < inputs_.size()) {
      const std::string& name = inputs_[operands.size()].name;
      const auto attribute = attributes.extract(name);
      if (!attribute)
        return BadInput("it has no input or attribute for its graph's input '", name, "'");
      operands.push_back(attribute.mapped());
    }
    if (!attributes.empty())
      return BadInput("its graph has no input for the attribute '", attributes.begin()->first, "'");
    RETURN_IF_ERROR(BindTo(operands));
    RETURN_IF_ERROR(AddNodes());
    Values results;
    for (const auto& [name, value] : outputs_) results.push_back(value);
    return results;
  }

 private:
  template <typename Entry>
  absl::Status ReadAll(const std::string& kind,
                       const google::protobuf::RepeatedPtrField<Entry>& entries,
                       absl::Status (Reader::*read)(const Entry&)) {
    return ReadEntries<proto::Graph>(
        kind, entries, &lines_,
        [&](const Entry& entry, const SourceLines*) { return (this->*read)(entry); });
  }

  absl::Status Declare() {
    RETURN_IF_ERROR(CheckDimensionCount(file_.dim_size()));
    RETURN_IF_ERROR(CheckOpCount(int64_t{file_.input_size()} + file_.node_size()));
    RETURN_IF_ERROR(ReadAll("dim", file_.dim(), &Reader::DeclareDimension));
    return ReadAll("input", file_.input(), &Reader::DeclareInput);
  }

  absl::Status DeclareDimension(const proto::Graph::Dim& dim) {
    RETURN_IF_ERROR(CheckPublicName(dim.name()));
    ASSIGN_OR_RETURN(const Dimension dimension, ToDimension(dim));
    if (!dimension.symbol.is_constant()) dimensions_.push_back(dimension);
    const bool is_new = scope_.dimensions.emplace(dim.name(), dimension.symbol).second;
    return is_new ? absl::OkStatus() : BadInput("is defined twice");
  }

  absl::Status DeclareInput(const proto::Graph::Input& input) {
    RETURN_IF_ERROR(CheckPublicName(input.name()));
    if (!input.has_type()) return BadInput("needs a type, such as \"float32[8, 128]\"");
    ASSIGN_OR_RETURN(Type type, ParseType(input.type(), scope_.dimensions));
    inputs_.push_back({input.name(), std::move(type)});
    return absl::OkStatus();
  }

  absl::Status AddInput(const proto::Graph::Input& input) {
    ASSIGN_OR_RETURN(const Type type, ParseType(input.type(), scope_.dimensions));
    return nodes_.Define(input.name(), builder_.Input(input.name(), type.dtype, type.shape));
  }

  // Each dimension takes the extent of the first axis that is declared as it alone.
  absl::Status BindTo(const Values& operands) {
    for (const auto& [symbol, default_size] : dimensions_) {
      std::optional<Expr> size;
      for (size_t i = 0; i < operands.size() && !size; ++i) {
        const Shape& shape = inputs_[i].type.shape;
        const auto axis = std::ranges::find(shape, symbol) - shape.begin();
        if (axis < std::min<int64_t>(std::ssize(shape), operands[i].rank()))
          size = operands[i].shape()[axis];
      }
      if (!size && !default_size)
        return BadInput("no input gives its graph's dim '", symbol.ToString(), "' a size");
      scope_.dimensions[symbol.atom()->name] = size ? *size : *default_size;
    }
    for (int i = 0; i < operands.size(); ++i) {
      ASSIGN_OR_RETURN(const Type type, ParseType(file_.input(i).type(), scope_.dimensions));
      const Value operand = Fitted(operands[i], type.shape);
      if (operand.type() != type) {
        return BadInput("its graph's input '", inputs_[i].name, "' is ", inputs_[i].type.ToString(),
                        ", but is given ", operands[i].type().ToString());
      }
      RETURN_IF_ERROR(nodes_.Define(inputs_[i].name, operand));
    }
    return absl::OkStatus();
  }

  absl::Status AddRequirement(const proto::Graph::Requirement& requirement) {
    ASSIGN_OR_RETURN(const Expr slack, ParseExtent(requirement.value(), scope_.dimensions));
    if (ProvablyLess(slack, 0)) return BadInput("does not hold at these sizes");
    if (!ProvablyAtMost(0, slack)) checks_.push_back({LabelFor(requirement.name()), slack});
    if (builder_.requirements() != nullptr) builder_.requirements()->RequireNonNegative(slack);
    return absl::OkStatus();
  }

  absl::Status AddNodes() {
    RETURN_IF_ERROR(ReadAll("require", file_.require(), &Reader::AddRequirement));
    RETURN_IF_ERROR(ReadEntries<proto::Graph>("node", file_.node(), &lines_,
                                              std::bind_front(&NodeReader::Add, &nodes_)));
    return ReadAll("output", file_.output(), &Reader::AddOutput);
  }

  absl::Status AddOutput(const proto::Graph::Output& output) {
    RETURN_IF_ERROR(CheckPublicName(output.name()));
    ASSIGN_OR_RETURN(const Value value,
                     scope_.Find(output.has_from() ? output.from() : output.name()));
    outputs_.emplace_back(output.name(), value);
    return output.has_type() ? nodes_.CheckClaim(output.type(), value) : absl::OkStatus();
  }

  const proto::Graph& file_;
  const SourceLines& lines_;
  Builder& builder_;
  NodeReader nodes_;
  GraphScope& scope_ = nodes_.scope();
  std::vector<Dimension> dimensions_;
  std::vector<op::Parameter> inputs_;
  std::vector<std::pair<std::string, Value>> outputs_;
  std::vector<SizeCheck> checks_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const GraphFile>> ParseGraphFile(const std::string& contents,
                                                                GraphEncoding encoding) {
  const auto file = std::make_shared<GraphFile>();
  RETURN_IF_ERROR(encoding == GraphEncoding::kText ? ParseText(contents, file->graph, file->lines)
                                                   : ParseBinary(contents, file->graph));
  return file;
}

absl::StatusOr<Graph> ReadGraph(const std::string& contents, GraphEncoding encoding,
                                const ReadOptions& options) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const GraphFile> file, ParseGraphFile(contents, encoding));
  Builder builder;
  return Reader(*file, builder).Read(options);
}

Values ApplyGraph(const GraphFile& file, Builder& builder, const Values& operands,
                  const std::map<std::string, Value>& attributes) {
  if (!builder.status().ok()) return {};
  const absl::StatusOr<Values> results = Reader(file, builder).Apply(operands, attributes);
  builder.SetStatus(results.status());
  return results.value_or(Values());
}

}  // namespace cinn_like
