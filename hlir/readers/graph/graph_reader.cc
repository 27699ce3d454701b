#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "hlir/readers/dimensions.h"
#include "hlir/readers/graph/graph_format.h"
#include "hlir/readers/graph/graph_ops.h"
#include "hlir/readers/model_limits.h"
#include "hlir/readers/onnx/model.h"

namespace cinn_like {
namespace {

// Nodes named "fc1", "fc1#2" and "fc1#3" are the parts of one op of the user's.
std::string WithoutPartNumber(const std::string& name) {
  const size_t mark = name.find_last_not_of("0123456789");
  const bool has_number =
      mark != name.npos && mark > 0 && mark + 1 < name.size() && name[mark] == '#';
  return has_number ? name.substr(0, mark) : name;
}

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
  parser.SetRecursionLimit(16);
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
  Reader(const proto::Graph& file, const TextFormat::ParseInfoTree& lines)
      : file_(file), lines_(lines) {}

  absl::StatusOr<Graph> Read(const ReadOptions& options) {
    RETURN_IF_ERROR(CheckDimensionCount(file_.dim_size()));
    RETURN_IF_ERROR(CheckOpCount(int64_t{file_.input_size()} + file_.node_size()));
    RETURN_IF_ERROR(ReadAll("dim", file_.dim(), &Reader::DeclareDimension));
    RETURN_IF_ERROR(ReadAll("input", file_.input(), &Reader::DeclareInput));
    ASSIGN_OR_RETURN(Substitution sizes, BindDimensions(dimensions_, inputs_, options));
    for (const Dimension& dimension : dimensions_) {
      scope_.dimensions[dimension.symbol.atom()->name] = sizes(dimension.symbol);
    }
    RETURN_IF_ERROR(ReadAll("input", file_.input(), &Reader::AddInput));
    RETURN_IF_ERROR(ReadAll("node", file_.node(), &Reader::AddNode));
    RETURN_IF_ERROR(ReadAll("output", file_.output(), &Reader::AddOutput));
    return builder_.Build();
  }

 private:
  // Calls `read` on each entry of the field `kind`, and says where a failure is.
  template <typename Entry>
  absl::Status ReadAll(const std::string& kind,
                       const google::protobuf::RepeatedPtrField<Entry>& entries,
                       absl::Status (Reader::*read)(const Entry&)) {
    for (int i = 0; i < entries.size(); ++i) {
      const std::string& name = entries[i].name();
      const absl::Status status =
          name.empty() ? BadInput("has no name") : (this->*read)(entries[i]);
      if (status.ok()) continue;
      const auto* field = proto::Graph::descriptor()->FindFieldByName(kind);
      // Binary files have no lines, and a list of entries in brackets has one for all of them.
      const bool located = lines_.GetLocation(field, entries.size() - 1).line >= 0;
      const std::string line =
          located ? absl::StrCat("line ", lines_.GetLocation(field, i).line + 1, ": ") : "";
      const std::string label = name.empty() ? "" : absl::StrCat(" '", LabelFor(name), "'");
      return Within(absl::StrCat(line, kind, label), status);
    }
    return absl::OkStatus();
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
    return Define(input.name(), builder_.Input(input.name(), type.dtype, type.shape));
  }

  absl::Status AddNode(const proto::Graph::Node& node) {
    builder_.SetName(LabelFor(WithoutPartNumber(node.name())));
    const Value value = BuildGraphNode(node, scope_, builder_);
    RETURN_IF_ERROR(Define(node.name(), value));
    RETURN_IF_ERROR(CheckOpCount(builder_.graph().size()));
    return node.has_type() ? CheckClaim(node.type(), value) : absl::OkStatus();
  }

  absl::Status AddOutput(const proto::Graph::Output& output) {
    RETURN_IF_ERROR(CheckPublicName(output.name()));
    ASSIGN_OR_RETURN(const Value value,
                     scope_.Find(output.has_from() ? output.from() : output.name()));
    builder_.Output(output.name(), value);
    return output.has_type() ? CheckClaim(output.type(), value) : absl::OkStatus();
  }

  absl::Status Define(const std::string& name, Value value) {
    RETURN_IF_ERROR(builder_.status());
    return scope_.values.emplace(name, value).second ? absl::OkStatus()
                                                     : BadInput("is defined twice");
  }

  absl::Status CheckClaim(const std::string& claim, Value value) const {
    ASSIGN_OR_RETURN(const Type type, ParseType(claim, scope_.dimensions));
    if (type == value.type()) return absl::OkStatus();
    return BadInput("is declared as ", type.ToString(), ", but is computed as ",
                    value.type().ToString());
  }

  const proto::Graph& file_;
  const TextFormat::ParseInfoTree& lines_;
  std::vector<Dimension> dimensions_;
  std::vector<op::Parameter> inputs_;
  GraphScope scope_;
  Builder builder_;
};

}  // namespace

absl::StatusOr<Graph> ReadGraph(const std::string& contents, GraphEncoding encoding,
                                const ReadOptions& options) {
  proto::Graph file;
  TextFormat::ParseInfoTree lines;
  RETURN_IF_ERROR(encoding == GraphEncoding::kText ? ParseText(contents, file, lines)
                                                   : ParseBinary(contents, file));
  return Reader(file, lines).Read(options);
}

}  // namespace cinn_like
