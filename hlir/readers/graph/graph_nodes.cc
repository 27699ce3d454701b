#include "hlir/readers/graph/graph_nodes.h"

#include <functional>

#include "hlir/readers/graph/graph_call.h"

namespace cinn_like {
namespace {

// Nodes named "fc1", "fc1#2" and "fc1#3" are the parts of one op of the user's.
std::string WithoutPartNumber(const std::string& name) {
  const size_t mark = name.find_last_not_of("0123456789");
  const bool has_number =
      mark != name.npos && mark > 0 && mark + 1 < name.size() && name[mark] == '#';
  return has_number ? name.substr(0, mark) : name;
}

}  // namespace

absl::Status NodeReader::Define(const std::string& name, Value value) {
  RETURN_IF_ERROR(builder_.status());
  if (!scope_.values.emplace(name, value).second) return BadInput("is defined twice");
  defined_.push_back(name);
  return absl::OkStatus();
}

absl::Status NodeReader::Add(const proto::Graph::Node& node, const SourceLines* lines) {
  builder_.SetName(label_.empty() ? LabelFor(WithoutPartNumber(node.name())) : label_);
  const auto body = [&](int index, const Values& arguments) {
    const auto* field = proto::Graph::Node::descriptor()->FindFieldByName("body");
    return BuildBody(node.body(index),
                     lines != nullptr ? lines->GetTreeForNested(field, index) : nullptr, arguments);
  };
  std::optional<Expr> size;
  const Values values = BuildGraphNode({node, scope_, builder_, body, size});
  RETURN_IF_ERROR(builder_.status());
  RETURN_IF_ERROR(CheckOpCount(builder_.graph().size()));
  if (size) {
    if (!scope_.dimensions.emplace(node.name(), *size).second)
      return BadInput("has the name of a dim");
    sized_.push_back(node.name());
  }
  if (node.results().empty() && values.size() == 1) {
    RETURN_IF_ERROR(Define(node.name(), values[0]));
    return node.has_type() ? CheckClaim(node.type(), values[0]) : absl::OkStatus();
  }
  if (node.results_size() != values.size())
    return BadInput("gives ", values.size(), " values, but 'results' names ", node.results_size());
  if (node.has_type()) return BadInput("takes no 'type' beside 'results'");
  for (int i = 0; i < values.size(); ++i)
    RETURN_IF_ERROR(Within(absl::StrCat("result '", LabelFor(node.results(i)), "'"),
                           Define(node.results(i), values[i])));
  return absl::OkStatus();
}

absl::Status NodeReader::CheckClaim(const std::string& claim, Value value) const {
  ASSIGN_OR_RETURN(const Type type, ParseType(claim, scope_.dimensions));
  if (type == value.type()) return absl::OkStatus();
  return BadInput("is declared as ", type.ToString(), ", but is computed as ",
                  value.type().ToString());
}

Values NodeReader::BuildBody(const proto::Graph::Body& body, const SourceLines* lines,
                             const Values& arguments) {
  if (!builder_.status().ok()) return {};
  const size_t values = defined_.size(), sizes = sized_.size();
  const absl::StatusOr<Values> results = AddBody(body, lines, arguments);
  for (; defined_.size() > values; defined_.pop_back()) scope_.values.erase(defined_.back());
  for (; sized_.size() > sizes; sized_.pop_back()) scope_.dimensions.erase(sized_.back());
  builder_.SetStatus(results.status());
  return results.value_or(Values());
}

absl::StatusOr<Values> NodeReader::AddBody(const proto::Graph::Body& body, const SourceLines* lines,
                                           const Values& arguments) {
  if (body.inputs_size() != arguments.size())
    return BadInput("its body has ", body.inputs_size(), " inputs, not ", arguments.size());
  for (int i = 0; i < arguments.size(); ++i)
    RETURN_IF_ERROR(Within(absl::StrCat("input '", LabelFor(body.inputs(i)), "'"),
                           Define(body.inputs(i), arguments[i])));
  RETURN_IF_ERROR(ReadEntries<proto::Graph::Body>("node", body.node(), lines,
                                                  std::bind_front(&NodeReader::Add, this)));
  Values results;
  for (const std::string& name : body.outputs()) {
    ASSIGN_OR_RETURN(const Value value, scope_.Find(name));
    results.push_back(value);
  }
  return results;
}

}  // namespace cinn_like
