// ONNX ops on sequences of tensors. The length of each is known when the model is read, so nothing
// is left of them in the graph.
#include <array>

#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

Values ItemsOf(OnnxCall& call, int index) {
  const Values* items = call.context().SequenceOf(call.Input(index));
  if (items == nullptr) return call.Fail("input ", index, " is not a sequence");
  call.context().work += std::ssize(*items) / 16;
  return *items;
}

Value ItemInput(OnnxCall& call, int index) {
  if (call.context().SequenceOf(call.Input(index)) != nullptr)
    call.Fail("input ", index, " is a sequence, not a tensor");
  return call.Input(index);
}

// One of the `places` in a sequence of `length`, or the last of them if the input is left out.
int64_t PlaceIn(OnnxCall& call, int index, int64_t length, int64_t places) {
  if (call.OptionalInput(index)) ItemInput(call, index);
  const Ints given = call.KnownInts(index).value_or(Ints{places - 1});
  const int64_t place = given.size() != 1 ? -1 : given[0] < 0 ? given[0] + length : given[0];
  if (place < 0 || place >= places) call.Fail("its position is not in a sequence of ", length);
  return place;
}

Values BuildSequenceEmpty(OnnxCall& call) {
  call.Ignore("dtype");
  return {call.context().NewSequence({})};
}

Values BuildSequenceConstruct(OnnxCall& call) {
  return {call.context().NewSequence(call.Inputs())};
}

Values BuildSequenceLength(OnnxCall& call) {
  return {call.builder().Extent(std::ssize(ItemsOf(call, 0)))};
}

Values BuildSequenceAt(OnnxCall& call) {
  const Values items = ItemsOf(call, 0);
  if (!call.IsKnown(1) && !items.empty())
    return {Gather(Stacked(items, 0), Reshape(ItemInput(call, 1), {}), 0)};
  const int64_t place = PlaceIn(call, 1, std::ssize(items), std::ssize(items));
  return call.failed() ? Values() : Values{items[place]};
}

Values BuildSequenceInsert(OnnxCall& call) {
  Values items = ItemsOf(call, 0);
  const int64_t place = PlaceIn(call, 2, std::ssize(items), std::ssize(items) + 1);
  if (call.failed()) return {};
  items.insert(items.begin() + place, ItemInput(call, 1));
  return {call.context().NewSequence(items)};
}

Values BuildSequenceErase(OnnxCall& call) {
  Values items = ItemsOf(call, 0);
  const int64_t place = PlaceIn(call, 1, std::ssize(items), std::ssize(items));
  if (call.failed()) return {};
  items.erase(items.begin() + place);
  return {call.context().NewSequence(items)};
}

Values BuildConcatFromSequence(OnnxCall& call) {
  const Values items = ItemsOf(call, 0);
  const int64_t axis = call.Require(call.Attribute<int64_t>("axis"), "the attribute 'axis'");
  if (items.empty()) return call.Fail("its sequence is empty");
  if (!call.Flag("new_axis", false)) return {Concat(items, axis)};
  return {Stacked(items, NormalizeAxis(items[0], axis, items[0].rank() + 1).value_or(0))};
}

Values BuildSplitToSequence(OnnxCall& call) {
  const Value x = call.Input(0);
  const std::optional<int> axis = NormalizeAxis(x, call.Int("axis", 0), x.rank());
  const bool keeps_axis = call.Flag("keepdims", true) || call.OptionalInput(1);
  Shape sizes = call.Extents(1, Sign::kNotNegative).value_or(Shape{1});
  if (call.failed()) return {};
  const Expr extent = x.shape()[*axis];
  if (!call.OptionalInput(1) || call.Input(1).rank() == 0) {
    const Expr size = sizes[0];
    const Expr count = CeilDiv(extent, size);
    if (!count.is_constant() || count.value() > kMaxOps) {
      return call.Fail("it would cut ", extent.ToString(), " into pieces of ", size.ToString(),
                       ", whose number must be known; give the dimensions sizes with --dims");
    }
    sizes.assign(count.value(), size);
    if (!sizes.empty()) sizes.back() = extent - size * (count - 1);
  }
  Values items;
  Expr start = 0;
  for (Expr size : sizes) {
    items.push_back(keeps_axis ? Slice(x, *axis, start, size) : At(x, *axis, start));
    start = start + size;
  }
  if (!RequireEqual(call.builder(), start, extent))
    return call.Fail("its sizes do not add up to ", extent.ToString());
  return {call.context().NewSequence(items)};
}

Values BuildSequenceMap(OnnxCall& call) {
  OnnxContext& context = call.context();
  const OnnxGraph& body = call.Subgraph("body");
  const size_t length = ItemsOf(call, 0).size();
  std::vector<Values> mapped(body.outputs.size());
  for (size_t i = 0; i < length && !call.failed(); ++i) {
    Values arguments = call.Inputs();
    for (Value& argument : arguments) {
      const Values* items = context.SequenceOf(argument);
      if (items == nullptr) continue;
      if (items->size() != length) return call.Fail("its sequences differ in length");
      argument = (*items)[i];
    }
    const Values results = context.build(body, arguments);
    for (size_t j = 0; j < results.size(); ++j) mapped[j].push_back(results[j]);
  }
  Values sequences;
  for (const Values& items : mapped) sequences.push_back(context.NewSequence(items));
  return sequences;
}

constexpr bool kOfSequences = true;
constexpr auto kSequenceOps = std::to_array<OnnxOp>({
    {"ConcatFromSequence", 1, BuildConcatFromSequence, kOfSequences},
    {"SequenceAt", 2, BuildSequenceAt, kOfSequences},
    {"SequenceConstruct", OnnxOp::kAnyNumber, BuildSequenceConstruct},
    {"SequenceEmpty", 0, BuildSequenceEmpty},
    {"SequenceErase", 2, BuildSequenceErase, kOfSequences},
    {"SequenceInsert", 3, BuildSequenceInsert, kOfSequences},
    {"SequenceLength", 1, BuildSequenceLength, kOfSequences},
    {"SequenceMap", OnnxOp::kAnyNumber, BuildSequenceMap, kOfSequences},
    {"SplitToSequence", 2, BuildSplitToSequence},
});

}  // namespace

absl::Span<const OnnxOp> OnnxSequenceOps() { return kSequenceOps; }

}  // namespace cinn_like
