#include <google/protobuf/text_format.h>

#include <limits>
#include <map>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "hlir/readers/dimensions.h"
#include "hlir/readers/graph/constant_syntax.h"
#include "hlir/readers/graph/extent_syntax.h"
#include "hlir/readers/graph/graph_format.h"
#include "hlir/readers/graph/graph_ops.h"
#include "proto/graph.pb.h"

namespace cinn_like {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Inputs keep their names. Other nodes get theirs, with a number after it if it is taken.
std::vector<std::string> UniqueNames(const Graph& graph) {
  std::vector<std::string> names(graph.size());
  absl::flat_hash_set<std::string> taken;
  for (NodeId id : graph.inputs()) taken.insert(names[id] = graph[id].As<op::Parameter>()->name);
  // Backwards, so that the last node of a composite op, which is its result, keeps the plain name.
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (graph[id].Is<op::Parameter>()) continue;
    std::string name = graph[id].name.empty() ? OpName(graph[id].op) : graph[id].name;
    while (!taken.insert(name).second) absl::StrAppend(&name, ".", id);
    names[id] = name;
  }
  return names;
}

absl::Status WriteDimensions(const Graph& graph, proto::Graph& file) {
  std::map<std::string, const Atom*> symbols;
  for (const Node& node : graph.nodes()) {
    Shape extents = node.type.shape;
    if (const auto* iota = node.As<op::Iota>()) extents.push_back(iota->start);
    if (const auto* view = node.As<op::View>()) {
      extents.insert(extents.end(), view->starts.begin(), view->starts.end());
    }
    for (Expr extent : extents) {
      for (const Atom* symbol : SymbolsOf(extent)) {
        if (symbol->name.empty() || symbol->b != 0) {
          return BadInput("the symbol '", symbol->name, "' is not a named dimension");
        }
        if (symbols.emplace(symbol->name, symbol).first->second != symbol) {
          return BadInput("two different dimensions are named '", symbol->name, "'");
        }
      }
    }
  }
  for (const auto& [name, symbol] : symbols) {
    proto::Graph::Dim& dim = *file.add_dim();
    dim.set_name(name);
    if (symbol->range.min != kAnyExtent.min) dim.set_min(symbol->range.min);
    if (symbol->range.max != kAnyExtent.max) dim.set_max(symbol->range.max);
    if (symbol->divisor != 1) dim.set_divisor(symbol->divisor);
    dim.set_hint(symbol->hint);
  }
  return absl::OkStatus();
}

// Fills in the fields that say which primitive a node is.
struct OpWriter {
  const Type& type;
  GraphEncoding encoding;
  proto::Graph::Node& node;

  // Parameters are written as inputs.
  void operator()(const op::Parameter& /*parameter*/) const {}

  void operator()(const op::Constant& constant) const {
    node.set_op("constant");
    node.set_type(FormatType(type));
    if (encoding == GraphEncoding::kText) {
      node.set_value(FormatNumbers(constant.value));
    } else {
      node.set_data(constant.value.data(), constant.value.byte_size());
    }
  }

  void operator()(const op::Iota& iota) const {
    node.set_op("iota");
    node.set_shape(FormatShape(type.shape));
    if (iota.start != 0) node.set_start(FormatExtent(iota.start));
  }

  void operator()(const op::Map& map) const {
    node.set_op(std::string(Info(map.op).name));
    if (map.to) node.set_to(std::string(Name(*map.to)));
    if (map.approximate) node.set_approximate(true);
  }

  void operator()(const op::Reshape& reshape) const {
    node.set_op("reshape");
    node.set_shape(FormatShape(reshape.shape));
  }

  void operator()(const op::View& view) const {
    node.set_op("view");
    node.set_shape(FormatShape(type.shape));
    for (const op::View::Axis& axis : view.axes) {
      node.add_axes(axis.source);
      node.add_steps(axis.step);
    }
    if (view.starts != Shape(view.starts.size())) node.set_starts(FormatShape(view.starts));
  }

  void operator()(const op::Concat& concat) const {
    node.set_op("concat");
    node.set_axis(concat.axis);
  }

  void operator()(const op::Gather& gather) const {
    node.set_op("general_gather");
    node.mutable_axes()->Add(gather.follows.begin(), gather.follows.end());
    if (gather.clamps) node.set_clamps(true);
  }

  void operator()(const op::Reduce& reduce) const {
    node.set_op("reduce");
    node.set_combiner(std::string(Name(reduce.combiner)));
    node.mutable_axes()->Add(reduce.axes.begin(), reduce.axes.end());
    if (reduce.field != 0) node.set_field(reduce.field);
  }

  void operator()(const op::Dot& dot) const {
    node.set_op("dot");
    if (dot.tf32) node.set_tf32(true);
    if (dot.packing != op::Dot::kUnpacked)
      node.set_packing(std::string(kPackings[dot.packing].name));
    if (dot.sum != op::Dot::kRounded) node.set_sum(std::string(kDotSumNames[dot.sum]));
  }

  void operator()(const op::Words& /*words*/) const { node.set_op("words"); }

  void operator()(const op::Scan& scan) const {
    node.set_op("scan");
    node.set_combiner(std::string(Name(scan.combiner)));
    node.set_axis(scan.axis);
  }

  void operator()(const op::Sort& sort) const {
    node.set_op("sort_keys");
    node.set_axis(sort.axis);
    node.set_count(FormatExtent(sort.count));
  }

  void operator()(const op::WeightedSelect& select) const {
    node.set_op("weighted_select");
    if (select.exceeds) node.set_exceeds(true);
  }

  void operator()(const op::RaggedReduce& reduce) const {
    node.set_op("ragged_reduce");
    node.set_combiner(std::string(Name(reduce.combiner)));
  }

  void operator()(const op::Scatter& scatter) const {
    node.set_op("scatter");
    if (scatter.combiner) node.set_combiner(std::string(Name(*scatter.combiner)));
  }
};

// One line for each entry, with lists in brackets. Protobuf's own layout takes a line for each
// field.
template <typename Entry>
void AppendEntries(absl::string_view kind, const google::protobuf::RepeatedPtrField<Entry>& entries,
                   std::string& text) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  if (!entries.empty()) text += '\n';
  for (const Message& entry : entries) {
    absl::StrAppend(&text, kind, " {");
    std::vector<const FieldDescriptor*> fields;
    entry.GetReflection()->ListFields(entry, &fields);
    for (const FieldDescriptor* field : fields) {
      const bool list = field->is_repeated();
      std::vector<std::string> values(list ? entry.GetReflection()->FieldSize(entry, field) : 1);
      for (int i = 0; i < values.size(); ++i) {
        printer.PrintFieldValueToString(entry, field, list ? i : -1, &values[i]);
      }
      absl::StrAppend(&text, " ", field->name(), list ? ": [" : ": ", absl::StrJoin(values, ", "),
                      list ? "]" : "");
    }
    text += " }\n";
  }
}

std::string ToText(const proto::Graph& file) {
  std::string text = absl::StrCat("version: ", file.version(), "\n");
  AppendEntries("dim", file.dim(), text);
  AppendEntries("input", file.input(), text);
  AppendEntries("node", file.node(), text);
  AppendEntries("output", file.output(), text);
  return text;
}

absl::Status CheckSize(size_t bytes) {
  if (bytes <= std::numeric_limits<int32_t>::max()) return absl::OkStatus();
  return BadInput("the graph takes ", bytes, " bytes, more than the 2 GiB that Protobuf can read");
}

}  // namespace

absl::StatusOr<std::string> WriteGraph(const Graph& graph, GraphEncoding encoding) {
  RETURN_IF_ERROR(Verify(graph));
  if (graph.notes().structure != nullptr)
    return BadInput("a graph with branches or loops cannot be written back");
  proto::Graph file;
  file.set_version(kGraphFormatVersion);
  RETURN_IF_ERROR(WriteDimensions(graph, file));
  const std::vector<std::string> names = UniqueNames(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].Is<op::Parameter>()) {
      proto::Graph::Input& input = *file.add_input();
      input.set_name(names[id]);
      input.set_type(FormatType(graph[id].type));
      continue;
    }
    proto::Graph::Node& node = *file.add_node();
    node.set_name(names[id]);
    for (NodeId operand : graph[id].operands) node.add_args(names[operand]);
    std::visit(OpWriter{graph[id].type, encoding, node}, graph[id].op);
  }
  for (const auto& [name, id] : graph.outputs()) {
    proto::Graph::Output& output = *file.add_output();
    output.set_name(name);
    if (names[id] != name) output.set_from(names[id]);
  }
  RETURN_IF_ERROR(CheckSize(file.ByteSizeLong()));
  std::string contents = encoding == GraphEncoding::kText ? ToText(file) : file.SerializeAsString();
  RETURN_IF_ERROR(CheckSize(contents.size()));
  return contents;
}

}  // namespace cinn_like
