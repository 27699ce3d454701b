#include "hlir/readers/onnx/model.h"

#include <google/protobuf/unknown_field_set.h>
#include <onnx/onnx_pb.h>

#include <array>
#include <bit>
#include <utility>

#include "absl/strings/numbers.h"
#include "hlir/readers/model_bytes.h"
#include "hlir/readers/model_file.h"
#include "hlir/readers/model_limits.h"
#include "hlir/readers/onnx/external_data.h"

namespace cinn_like {
namespace {

// By ONNX's code. Where we have the type, this is our name for it.
constexpr auto kElementTypes = std::to_array<absl::string_view>(
    {"undefined",      "float32",  "uint8",         "int8",           "uint16",
     "int16",          "int32",    "int64",         "string",         "bool",
     "float16",        "float64",  "uint32",        "uint64",         "complex64",
     "complex128",     "bfloat16", "float8_e4m3fn", "float8e4m3fnuz", "float8_e5m2",
     "float8e5m2fnuz", "uint4",    "int4",          "float4e2m1",     "float8e8m0"});

bool IsStandardDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

absl::StatusOr<Tensor> ExternalTensor(const onnx::TensorProto& proto, DType dtype,
                                      const std::vector<int64_t>& shape, ExternalData& external) {
  ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  const int64_t needed = count * SizeOf(dtype);
  std::string location;
  int64_t offset = 0;
  int64_t length = needed;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    int64_t* number = entry.key() == "offset"   ? &offset
                      : entry.key() == "length" ? &length
                                                : nullptr;
    if (number != nullptr && !absl::SimpleAtoi(entry.value(), number)) {
      return BadInput("its external data has the ", entry.key(), " '", entry.value(), "'");
    }
  }
  if (length != needed) return BadInput("needs ", needed, " bytes of data, but has ", length);
  absl::StatusOr<Tensor> result = external.Read(location, offset, dtype, shape);
  RETURN_IF_ERROR(Within(absl::StrCat("external data '", location, "'"), result.status()));
  return result;
}

// The low bytes of each number: ONNX widens small types, and keeps 16-bit floats as their bits.
template <typename Number>
std::string LowBytes(const google::protobuf::RepeatedField<Number>& numbers, int size) {
  static_assert(std::endian::native == std::endian::little);
  std::string bytes;
  for (const Number& number : numbers) bytes.append(reinterpret_cast<const char*>(&number), size);
  return bytes;
}

std::string TypedBytes(const onnx::TensorProto& proto, DType dtype) {
  const int size = SizeOf(dtype);
  if (dtype == kF32) return LowBytes(proto.float_data(), size);
  if (dtype == kF64) return LowBytes(proto.double_data(), size);
  if (dtype == kI64) return LowBytes(proto.int64_data(), size);
  if (dtype == kU32 || dtype == kU64) return LowBytes(proto.uint64_data(), size);
  return LowBytes(proto.int32_data(), size);
}

absl::StatusOr<Tensor> StoredTensor(const onnx::TensorProto& proto, DType dtype,
                                    const std::vector<int64_t>& shape, ExternalData& external) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    return ExternalTensor(proto, dtype, shape, external);
  }
  if (!proto.raw_data().empty()) return Tensor::FromBytes(dtype, shape, proto.raw_data());
  return Tensor::FromBytes(dtype, shape, TypedBytes(proto, dtype));
}

absl::StatusOr<Tensor> ToTensor(const onnx::TensorProto& proto, ExternalData& external) {
  ASSIGN_OR_RETURN(const DType dtype, OnnxElementType(proto.data_type()));
  const std::vector<int64_t> shape(proto.dims().begin(), proto.dims().end());
  if (BitsOf(dtype) != 4) return StoredTensor(proto, dtype, shape, external);
  // Two elements share each byte, the first in its low half.
  ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  ASSIGN_OR_RETURN(const Tensor bytes, StoredTensor(proto, kU8, {(count + 1) / 2}, external));
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < count; ++i)
    tensor.data()[i] = static_cast<char>(bytes.data()[i / 2] >> (i % 2 * 4) & 15);
  return tensor;
}

// Frees the message's copy, so that the weights are never all held twice.
absl::StatusOr<Tensor> TakeTensor(onnx::TensorProto& proto, ExternalData& external) {
  absl::StatusOr<Tensor> tensor = ToTensor(proto, external);
  onnx::TensorProto().Swap(&proto);
  return tensor;
}

absl::Status TakeGraph(onnx::GraphProto& proto, ExternalData& external, OnnxGraph& graph);

OnnxAttribute ToAttribute(onnx::AttributeProto& proto, ExternalData& external) {
  switch (proto.type()) {
    case onnx::AttributeProto::INT:
      return proto.i();
    case onnx::AttributeProto::FLOAT:
      return static_cast<double>(proto.f());
    case onnx::AttributeProto::STRING:
      return proto.s();
    case onnx::AttributeProto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case onnx::AttributeProto::FLOATS:
      return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case onnx::AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case onnx::AttributeProto::GRAPH: {
      const auto graph = std::make_shared<OnnxGraph>();
      const absl::Status status = TakeGraph(*proto.mutable_g(), external, *graph);
      return status.ok() ? OnnxAttribute(graph) : OnnxAttribute(status);
    }
    case onnx::AttributeProto::TENSOR: {
      const absl::StatusOr<Tensor> tensor = TakeTensor(*proto.mutable_t(), external);
      return tensor.ok() ? OnnxAttribute(*tensor) : OnnxAttribute(tensor.status());
    }
    default:
      return BadInput("its type, ", onnx::AttributeProto::AttributeType_Name(proto.type()),
                      ", is not supported");
  }
}

// The values of a field of strings or messages that is newer than the ONNX library may be.
std::vector<std::string> FieldByNumber(const google::protobuf::Message& message, int number) {
  const google::protobuf::UnknownFieldSet* fields =
      &message.GetReflection()->GetUnknownFields(message);
  google::protobuf::UnknownFieldSet all;
  if (message.GetDescriptor()->FindFieldByNumber(number) != nullptr) {
    all.ParseFromString(message.SerializeAsString());
    fields = &all;
  }
  std::vector<std::string> values;
  for (int i = 0; i < fields->field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields->field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED) {
      values.emplace_back(field.length_delimited());
    }
  }
  return values;
}

constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

std::string FullType(const std::string& domain, const std::string& name,
                     const std::vector<std::string>& overload) {
  std::string type = IsStandardDomain(domain) ? name : absl::StrCat(domain, ".", name);
  if (!overload.empty() && !overload.back().empty()) absl::StrAppend(&type, ":", overload.back());
  return type;
}

template <typename Proto>
int64_t StandardOpset(const Proto& proto) {
  for (const onnx::OperatorSetIdProto& imported : proto.opset_import()) {
    if (IsStandardDomain(imported.domain())) return imported.version();
  }
  return 0;
}

OnnxNode ToNode(onnx::NodeProto& proto, ExternalData& external) {
  OnnxNode node{.name = proto.name(),
                .inputs = {proto.input().begin(), proto.input().end()},
                .outputs = {proto.output().begin(), proto.output().end()}};
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
  for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
    if (attribute.ref_attr_name().empty()) {
      node.attributes[attribute.name()] = ToAttribute(attribute, external);
    } else {
      node.forwarded_attributes[attribute.name()] = attribute.ref_attr_name();
    }
  }
  node.type = FullType(proto.domain(), proto.op_type(), FieldByNumber(proto, kNodeOverloadField));
  return node;
}

absl::Status AddFunction(onnx::FunctionProto& proto, ExternalData& external, OnnxModel& model) {
  OnnxFunction function{.opset = StandardOpset(proto),
                        .inputs = {proto.input().begin(), proto.input().end()},
                        .outputs = {proto.output().begin(), proto.output().end()}};
  for (onnx::NodeProto& node : *proto.mutable_node())
    function.nodes.push_back(ToNode(node, external));
  const std::string type =
      FullType(proto.domain(), proto.name(), FieldByNumber(proto, kFunctionOverloadField));
  for (const std::string& bytes : FieldByNumber(proto, kFunctionDefaultsField)) {
    onnx::AttributeProto attribute;
    if (!attribute.ParseFromString(bytes)) return BadInput("function '", type, "' is damaged");
    function.defaults[attribute.name()] = ToAttribute(attribute, external);
  }
  if (model.functions.emplace(type, std::move(function)).second) return absl::OkStatus();
  return BadInput("two functions are named '", type, "'");
}

OnnxDeclaration ToDeclaration(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  OnnxDeclaration declaration{.name = proto.name(), .element_type = type.elem_type()};
  if (!type.has_shape()) return declaration;
  auto& shape = declaration.shape.emplace();
  for (const onnx::TensorShapeProto::Dimension& extent : type.shape().dim()) {
    // Some converters write -1 or "?" for a dimension without a name.
    if (extent.has_dim_value() && extent.dim_value() >= 0) {
      shape.emplace_back(extent.dim_value());
    } else {
      shape.emplace_back(extent.dim_param() == "?" ? "" : extent.dim_param());
    }
  }
  return declaration;
}

absl::Status TakeGraph(onnx::GraphProto& proto, ExternalData& external, OnnxGraph& graph) {
  RETURN_IF_ERROR(CheckOpCount(proto.node_size()));
  for (onnx::TensorProto& initializer : *proto.mutable_initializer()) {
    const std::string name = initializer.name();
    if (!graph.initializers.emplace(name, TakeTensor(initializer, external)).second) {
      return BadInput("two initializers are named '", name, "'");
    }
  }
  for (const onnx::SparseTensorProto& sparse : proto.sparse_initializer()) {
    graph.initializers.emplace(sparse.values().name(), BadInput("sparse data is not supported"));
  }
  for (const auto& input : proto.input()) {
    if (!graph.initializers.contains(input.name())) graph.inputs.push_back(ToDeclaration(input));
  }
  for (const auto& output : proto.output()) graph.outputs.push_back(ToDeclaration(output));
  for (onnx::NodeProto& node : *proto.mutable_node()) graph.nodes.push_back(ToNode(node, external));
  return absl::OkStatus();
}

// Protobuf does not say which. The limit is its own.
absl::Status Unreadable(absl::string_view what) {
  return BadInput("is not an ONNX ", what,
                  ", or is cut short, or has messages nested over 100 deep");
}

absl::Status ParseFile(const std::string& path, absl::string_view what,
                       google::protobuf::MessageLite& message) {
  ASSIGN_OR_RETURN(const bool parsed, ParseMessageFile(path, message));
  if (parsed) return absl::OkStatus();
  return Unreadable(what);
}

absl::StatusOr<OnnxModel> TakeModel(onnx::ModelProto& proto, const std::string& path) {
  if (!proto.has_graph()) return BadInput("is not an ONNX model: it has no graph");
  ExternalData external(path);
  OnnxModel model;
  model.opset = StandardOpset(proto);
  RETURN_IF_ERROR(TakeGraph(*proto.mutable_graph(), external, model));
  for (const onnx::ValueInfoProto& input : proto.graph().input()) {
    if (model.initializers.contains(input.name()))
      model.inputs_with_defaults.push_back(ToDeclaration(input));
  }
  for (onnx::FunctionProto& function : *proto.mutable_functions()) {
    RETURN_IF_ERROR(AddFunction(function, external, model));
  }
  return model;
}

}  // namespace

absl::StatusOr<OnnxModel> LoadOnnxModel(const std::string& path) {
  onnx::ModelProto proto;
  RETURN_IF_ERROR(ParseFile(path, "model", proto));
  return TakeModel(proto, path);
}

absl::StatusOr<OnnxModel> ParseOnnxModel(absl::string_view bytes) {
  onnx::ModelProto proto;
  if (!proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return Unreadable("model");
  return TakeModel(proto, "");
}

absl::StatusOr<NamedTensor> LoadOnnxTensor(const std::string& path) {
  onnx::TensorProto proto;
  RETURN_IF_ERROR(ParseFile(path, "tensor", proto));
  ExternalData external(path);
  ASSIGN_OR_RETURN(Tensor tensor, ToTensor(proto, external));
  return NamedTensor{proto.name(), std::move(tensor)};
}

bool IsOnnxModel(const std::string& bytes) {
  onnx::ModelProto proto;
  return proto.ParseFromString(bytes) && proto.has_graph() && proto.opset_import_size() > 0;
}

absl::StatusOr<DType> OnnxElementType(int64_t code) {
  if (code < 0 || code >= kElementTypes.size()) {
    return BadInput("element type ", code, " is not supported");
  }
  if (const std::optional<DType> dtype = ParseDType(kElementTypes[code])) return *dtype;
  return BadInput("element type ", kElementTypes[code], " is not supported");
}

}  // namespace cinn_like
