#include "hlir/readers/onnx/user_ops.h"

#include "absl/strings/match.h"
#include "hlir/readers/model_file.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

absl::StatusOr<std::shared_ptr<const GraphFile>> LoadDefinition(const std::string& path) {
  const bool is_text = absl::EndsWithIgnoreCase(path, ".pbtxt");
  if (!is_text && !absl::EndsWithIgnoreCase(path, ".pb"))
    return BadInput("the extension is not that of a graph: .pb or .pbtxt");
  ASSIGN_OR_RETURN(const std::string contents, ReadMessageFile(path));
  return ParseGraphFile(contents, is_text ? GraphEncoding::kText : GraphEncoding::kBinary);
}

// Numbers are int64 or float32, and a string is its bytes.
Value AttributeAsValue(OnnxCall& call, const std::string& name, const OnnxAttribute& attribute) {
  Builder& b = call.builder();
  call.Ignore(name);
  return std::visit(
      Cases{[&](int64_t number) { return b.Extent(number); },
            [&](double number) { return b.Constant(kF32, number); },
            [&](const Tensor& tensor) { return b.Constant(tensor); },
            [&](const Ints& list) { return ExtentList(b, {list.begin(), list.end()}); },
            [&](const std::vector<double>& list) {
              return b.Constant(Tensor::FromDoubles(kF32, {std::ssize(list)}, list));
            },
            [&](const std::string& text) {
              return b.Constant(*Tensor::FromBytes(kU8, {std::ssize(text)}, text));
            },
            [&](const auto&) { return call.Fail("attribute '", name, "' cannot be a tensor")[0]; }},
      attribute);
}

}  // namespace

absl::StatusOr<UserOps> LoadUserOps(const std::map<std::string, std::string>& paths) {
  UserOps ops;
  for (const auto& [type, path] : paths) {
    ops[type] = nullptr;
    if (path.empty()) continue;
    const absl::StatusOr<std::shared_ptr<const GraphFile>> file = LoadDefinition(path);
    RETURN_IF_ERROR(Within(absl::StrCat("op '", type, "': ", path), file.status()));
    ops[type] = *file;
  }
  return ops;
}

Values BuildUserOp(OnnxCall& call) {
  const OnnxNode& node = call.node();
  Values operands;
  for (int i = 0; i < call.input_count(); ++i) {
    if (call.OptionalInput(i)) operands.push_back(call.Input(i));
  }
  std::map<std::string, Value> attributes;
  for (const auto& [name, attribute] : node.attributes)
    attributes.emplace(name, AttributeAsValue(call, name, attribute));
  if (const GraphFile* file = call.context().inputs.user_ops.at(node.type).get())
    return ApplyGraph(*file, call.builder(), operands, attributes);
  for (const auto& [name, value] : attributes) operands.push_back(value);
  const std::vector<Type> results(call.output_count(), call.Input(0).type());
  return CallFunction(call.builder(), node.type, operands, results);
}

}  // namespace cinn_like
