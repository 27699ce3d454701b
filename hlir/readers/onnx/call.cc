#include "hlir/readers/onnx/call.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {

Value OnnxCall::Input(int index) const {
  const std::optional<Value> input = OptionalInput(index);
  return input ? *input : builder_.Fail(BadInput("input ", index, " is missing"));
}

std::optional<Value> OnnxCall::OptionalInput(int index) const {
  return index < inputs_.size() ? inputs_[index] : std::nullopt;
}

Values OnnxCall::Inputs() const {
  Values all = {Input(0)};
  for (int i = 1; i < inputs_.size(); ++i) all.push_back(Input(i));
  return all;
}

std::optional<Tensor> OnnxCall::KnownInput(int index) {
  const std::optional<Value> input = OptionalInput(index);
  if (!input || !builder_.status().ok()) return std::nullopt;
  const absl::StatusOr<Tensor> value = known_.Of(input->id());
  if (value.ok()) return *value;
  FailUnknown(index, value.status());
  return std::nullopt;
}

std::optional<Ints> OnnxCall::KnownInts(int index) {
  const std::optional<Tensor> tensor = KnownInput(index);
  if (!tensor) return std::nullopt;
  if (!IsInteger(tensor->dtype()) || tensor->shape().size() > 1) {
    Fail("'", node_.inputs[index], "' is ", tensor->TypeString(), ", not a list of integers");
    return std::nullopt;
  }
  Ints ints;
  for (int64_t i = 0; i < tensor->size(); ++i) ints.push_back(tensor->Get(i).ToInt());
  return ints;
}

bool OnnxCall::IsKnown(int index) {
  const Value x = Input(index);
  return failed() || known_.Of(x.id()).ok() || known_.FollowsFromGivenInputs(x.id());
}

std::optional<Shape> OnnxCall::Extents(int index, Sign sign) {
  const std::optional<Value> input = OptionalInput(index);
  if (!input || failed()) return std::nullopt;
  if (input->rank() > 1 || input->dtype() == kBool) {
    Fail("'", node_.inputs[index], "' is ", input->type().ToString(), ", not a list of integers");
    return std::nullopt;
  }
  const absl::StatusOr<Shape> extents = known_.ExtentsOf(input->id());
  if (extents.ok()) return *extents;
  if (!known_.Of(input->id()).ok() && !known_.FollowsFromGivenInputs(input->id()))
    return context_.computed.Of(*input, sign);
  FailUnknown(index, extents.status());
  return std::nullopt;
}

Expr OnnxCall::Extent(int index, Sign sign) {
  const Shape extents = Extents(index, sign).value_or(Shape{});
  if (extents.size() == 1) return extents[0];
  Fail("input ", index, " is ", Input(index).type().ToString(), ", not one number");
  return 0;
}

std::optional<Shape> OnnxCall::ExtentsInAttributeOrInput(absl::string_view name, int64_t moved_in,
                                                         int index, Sign sign) {
  if (opset() >= moved_in) return Extents(index, sign);
  const std::optional<Ints> ints = AttributeOrInput(name, moved_in, index);
  return ints ? std::optional(Shape(ints->begin(), ints->end())) : std::nullopt;
}

std::optional<Ints> OnnxCall::AttributeOrInput(absl::string_view name, int64_t moved_in,
                                               int index) {
  if (opset() >= moved_in) return KnownInts(index);
  if (OptionalInput(index))
    Fail("'", name, "' is an attribute in opset ", opset(), ", not an input");
  return Attribute<Ints>(name);
}

int64_t OnnxCall::Int(absl::string_view name, int64_t fallback) {
  return Attribute<int64_t>(name).value_or(fallback);
}

double OnnxCall::Float(absl::string_view name, double fallback) {
  return Attribute<double>(name).value_or(fallback);
}

std::string OnnxCall::String(absl::string_view name, absl::string_view fallback) {
  return Attribute<std::string>(name).value_or(std::string(fallback));
}

int OnnxCall::Choice(absl::string_view name, absl::Span<const absl::string_view> choices) {
  const std::string given = String(name, choices[0]);
  const auto* found = std::find(choices.begin(), choices.end(), given);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  Fail(name, " is '", given, "', not one of '", absl::StrJoin(choices, "', '"), "'");
  return 0;
}

std::optional<DType> OnnxCall::ElementType(absl::string_view name) {
  const int64_t code = Int(name, 0);
  if (code == 0) return std::nullopt;
  const absl::StatusOr<DType> type = OnnxElementType(code);
  if (!type.ok()) Fail("attribute '", name, "': ", type.status().message());
  return type.value_or(kF32);
}

const OnnxGraph& OnnxCall::Subgraph(absl::string_view name) {
  static const OnnxGraph kNone;
  const OnnxSubgraph graph =
      Require(Attribute<OnnxSubgraph>(name), absl::StrCat("the attribute '", name, "'"));
  return graph != nullptr ? *graph : kNone;
}

Value OnnxCall::Apply(absl::string_view type, const Values& inputs,
                      OnnxAttributes attributes) const {
  const OnnxNode node{.inputs = std::vector<std::string>(inputs.size()),
                      .attributes = std::move(attributes),
                      .opset = opset()};
  OnnxCall call(node, {inputs.begin(), inputs.end()}, context_);
  const Values results = FindOnnxOp(type)->build(call);
  return failed() ? inputs[0] : results[0];
}

void OnnxCall::FailUnknown(int index, const absl::Status& cause) const {
  context_.wanted_input = known_.InputBehind(Input(index).id());
  Fail("'", node_.inputs[index], "' must be known when the model is compiled, but ",
       cause.message());
}

void OnnxCall::RejectUnreadAttributes() const {
  for (const auto& [name, attribute] : node_.attributes) {
    if (!read_.contains(name)) Fail("attribute '", name, "' is not supported in opset ", opset());
  }
}

const OnnxAttribute* OnnxCall::Find(absl::string_view name) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  read_.insert(found->first);
  if (const auto* error = std::get_if<absl::Status>(&found->second)) {
    Fail("attribute '", name, "': ", error->message());
  }
  return &found->second;
}

}  // namespace cinn_like
