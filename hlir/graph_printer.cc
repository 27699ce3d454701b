#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "hlir/graph.h"

namespace cinn_like {
namespace {

constexpr int64_t kShownElements = 8;

std::string Quoted(absl::string_view name) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(name), "\"");
}

std::string Elements(const Tensor& tensor) {
  std::vector<std::string> shown;
  for (int64_t i = 0; i < std::min(tensor.size(), kShownElements); ++i) {
    const Scalar value = tensor.Get(i);
    shown.push_back(IsFloat(tensor.dtype())    ? absl::StrCat(value.ToDouble())
                    : IsSigned(tensor.dtype()) ? absl::StrCat(value.ToInt())
                                               : absl::StrCat(value.bits()));
  }
  if (tensor.size() > kShownElements) shown.emplace_back("...");
  return absl::StrJoin(shown, ", ");
}

// The operand's coordinates in terms of the result's, as in "i1, 2*i0 + 1".
std::string ViewCoordinates(const op::View& view) {
  Shape index = view.starts;
  for (size_t i = 0; i < view.axes.size(); ++i) {
    const op::View::Axis& axis = view.axes[i];
    if (axis.step == 0) continue;
    index[axis.source] = index[axis.source] + Expr::Symbol(absl::StrCat("i", i), {}) * axis.step;
  }
  return ToString(index);
}

std::string Attributes(const Op& op) {
  return std::visit(
      Cases{
          [](const op::Parameter& parameter) { return Quoted(parameter.name); },
          [](const op::Constant& constant) { return Elements(constant.value); },
          [](const op::Iota& iota) { return absl::StrCat("start=", iota.start.ToString()); },
          [](const op::Map& map) { return std::string(map.approximate ? "approximate" : ""); },
          [](const op::View& view) { return ViewCoordinates(view); },
          [](const op::Concat& concat) { return absl::StrCat("axis=", concat.axis); },
          [](const op::Gather& gather) {
            return absl::StrCat("follows=[", absl::StrJoin(gather.follows, ", "), "]",
                                gather.clamps ? ", clamps" : "");
          },
          [](const op::Reduce& reduce) {
            return absl::StrCat(
                "axes=[", absl::StrJoin(reduce.axes, ", "), "]",
                FieldCount(reduce.combiner) > 1 ? absl::StrCat(", field=", reduce.field) : "");
          },
          [](const op::Scan& scan) {
            return absl::StrCat(Name(scan.combiner), ", axis=", scan.axis);
          },
          [](const op::Sort& sort) { return absl::StrCat("axis=", sort.axis); },
          [](const op::WeightedSelect& select) {
            return std::string(select.exceeds ? "exceeds" : "");
          },
          [](const op::RaggedReduce& reduce) { return std::string(Name(reduce.combiner)); },
          [](const op::Scatter& scatter) {
            std::vector<absl::string_view> words;
            if (scatter.combiner) words.push_back(Name(*scatter.combiner));
            if (scatter.distinct) words.emplace_back("distinct");
            if (scatter.undoes) words.emplace_back("undoes");
            return absl::StrJoin(words, ", ");
          },
          [](const op::Dot& dot) {
            std::vector<absl::string_view> words;
            if (dot.tf32) words.emplace_back("tf32");
            if (dot.packing != op::Dot::kUnpacked) words.emplace_back(kPackings[dot.packing].name);
            if (dot.sum == op::Dot::kUnrounded) words.emplace_back("unrounded");
            return absl::StrJoin(words, ", ");
          },
          [](const auto& /*no_attributes*/) { return std::string(); },
      },
      op);
}

}  // namespace

std::string ToString(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    std::vector<std::string> arguments;
    arguments.reserve(node.operands.size() + 1);
    for (NodeId operand : node.operands) arguments.push_back(absl::StrCat("%", operand));
    if (std::string attributes = Attributes(node.op); !attributes.empty()) {
      arguments.push_back(std::move(attributes));
    }
    absl::StrAppend(&text, "%", id, " = ", OpName(node.op), "(", absl::StrJoin(arguments, ", "),
                    ") : ", node.type.ToString(), "\n");
  }
  for (const Output& output : graph.outputs()) {
    absl::StrAppend(&text, "output ", Quoted(output.name), " = %", output.node, "\n");
  }
  return text;
}

}  // namespace cinn_like
