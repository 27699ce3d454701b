// One ONNX node, as the function that builds it sees it.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "hlir/builder.h"
#include "hlir/readers/onnx/context.h"
#include "hlir/readers/onnx/model.h"

namespace cinn_like {

using Ints = std::vector<int64_t>;

// As with the Builder, a mistake is recorded and a harmless value returned, so that an op's
// function reads straight through.
class OnnxCall {
 public:
  OnnxCall(const OnnxNode& node, std::vector<std::optional<Value>> inputs, OnnxContext& context)
      : node_(node), inputs_(std::move(inputs)), context_(context) {}

  const OnnxNode& node() const { return node_; }
  OnnxContext& context() const { return context_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  int64_t opset() const { return node_.opset; }
  Builder& builder() const { return builder_; }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool HasOutput(int index) const {
    return index < output_count() && !node_.outputs[index].empty();
  }
  bool failed() const { return !builder_.status().ok(); }

  Value Input(int index) const;
  std::optional<Value> OptionalInput(int index) const;
  // Fails if the node has this input, which would change the result in a way that we do not follow.
  void RejectInput(int index, absl::string_view name) const {
    if (OptionalInput(index)) Fail("its input '", name, "' is not supported");
  }
  // Likewise for an attribute that has another value than this.
  void RejectUnless(absl::string_view name, int64_t value) {
    if (const int64_t given = Int(name, value); given != value)
      Fail("attribute '", name, "' is ", given, ", and only ", value, " is supported");
  }
  // All the inputs of an op that takes any number; never empty.
  Values Inputs() const;

  // What the model declares for an axis of the node's input or output, if that is one of its own.
  std::optional<OnnxDeclaration::Extent> DeclaredInput(int index, int axis) const {
    return Declared(context_.model.inputs, node_.inputs[index], axis);
  }
  std::optional<OnnxDeclaration::Extent> DeclaredOutput(int index, int axis) const {
    return HasOutput(index) ? Declared(context_.model.outputs, node_.outputs[index], axis)
                            : std::nullopt;
  }

  // The value of an input that decides a shape; nothing if it is left out or is not constant.
  std::optional<Tensor> KnownInput(int index);
  std::optional<Ints> KnownInts(int index);
  // Whether the input's value depends on open dimensions, and on no input's elements.
  bool IsOpen(int index) {
    return OptionalInput(index) && known_.IsShapeArithmetic(Input(index).id());
  }
  bool IsConstant(int index) const {
    return OptionalInput(index) && builder_.graph()[Input(index).id()].Is<op::Constant>();
  }
  // Whether KnownInput would give its value, if need be by making given inputs constants.
  bool IsKnown(int index);
  // The value of an input of whole numbers that decide a shape. They may depend on open dimensions,
  // or on what a run computes.
  std::optional<Shape> Extents(int index, Sign sign = Sign::kAny);
  Expr Extent(int index, Sign sign = Sign::kAny);
  // A list that was the attribute `name` until opset `moved_in` made it input `index`.
  std::optional<Ints> AttributeOrInput(absl::string_view name, int64_t moved_in, int index);
  std::optional<Shape> ExtentsInAttributeOrInput(absl::string_view name, int64_t moved_in,
                                                 int index, Sign sign = Sign::kAny);

  // T is one of OnnxAttribute's types.
  template <typename T>
  std::optional<T> Attribute(absl::string_view name) {
    const OnnxAttribute* attribute = Find(name);
    if (attribute == nullptr) return std::nullopt;
    if (const T* value = std::get_if<T>(attribute)) return *value;
    Fail("attribute '", name, "' has the wrong type");
    return std::nullopt;
  }
  int64_t Int(absl::string_view name, int64_t fallback);
  bool Flag(absl::string_view name, bool fallback) { return Int(name, fallback ? 1 : 0) != 0; }
  double Float(absl::string_view name, double fallback);
  std::string String(absl::string_view name, absl::string_view fallback);
  // The position among `choices` of a string attribute. The first is the default.
  int Choice(absl::string_view name, absl::Span<const absl::string_view> choices);
  // An attribute that holds one of ONNX's codes for element types. 0 counts as left out.
  std::optional<DType> ElementType(absl::string_view name);
  // Accepts an attribute that makes no difference to us.
  void Ignore(absl::string_view name) { Find(name); }

  // An attribute that holds a graph; an empty one after a failure.
  const OnnxGraph& Subgraph(absl::string_view name);
  // The first result of another of ONNX's ops.
  Value Apply(absl::string_view type, const Values& inputs, OnnxAttributes attributes = {}) const;

  // What `value` holds; an error that names `what` if that is nothing.
  template <typename T>
  T Require(std::optional<T> value, absl::string_view what) const {
    if (!value) Fail("needs ", what);
    return value.value_or(T{});
  }

  template <typename... Parts>
  Values Fail(const Parts&... parts) const {
    return {builder_.Fail(BadInput(parts...))};
  }

  // Fails for an attribute that the op's function never asked for, since it may change the result.
  void RejectUnreadAttributes() const;

 private:
  static std::optional<OnnxDeclaration::Extent> Declared(const std::vector<OnnxDeclaration>& all,
                                                         const std::string& name, int axis) {
    const auto found = std::ranges::find(all, name, &OnnxDeclaration::name);
    if (found == all.end() || !found->shape || axis >= found->shape->size()) return std::nullopt;
    return (*found->shape)[axis];
  }

  void FailUnknown(int index, const absl::Status& cause) const;
  const OnnxAttribute* Find(absl::string_view name);

  const OnnxNode& node_;
  std::vector<std::optional<Value>> inputs_;
  OnnxContext& context_;
  Builder& builder_ = context_.builder;
  KnownValues& known_ = context_.known;
  std::set<absl::string_view> read_;
};

}  // namespace cinn_like
