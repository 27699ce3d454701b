// ONNX ops on sequences of tensors. Each is a list while the model is read, or one tensor if its
// length is open, so nothing is left of them in the graph.
#include <algorithm>
#include <array>

#include "hlir/control_flow.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

OnnxSequence SequenceInput(OnnxCall& call, int index) {
  const OnnxSequence* sequence = call.context().SequenceOf(call.Input(index));
  if (sequence == nullptr) return {.items = call.Fail("input ", index, " is not a sequence")};
  call.context().work += std::ssize(sequence->items) / 16;
  return *sequence;
}

void FailForOpenLength(OnnxCall& call) {
  call.Fail(
      "it needs the length of its sequence, which is not known when the model is compiled; if a "
      "dimension decides that, give it with --dims");
}

Values ItemsOf(OnnxCall& call, int index) {
  const OnnxSequence sequence = SequenceInput(call, index);
  if (sequence.stack || sequence.carried) FailForOpenLength(call);
  return sequence.items;
}

// The item at a position from 0, among items of any extents.
Value Chosen(absl::Span<const Value> items, Value position) {
  if (items.size() == 1) return items[0];
  const size_t half = items.size() / 2;
  const Value middle = position.builder().Extent(static_cast<int64_t>(half));
  const Values chosen = Branch(
      Less(position, middle), [&] { return Values{Chosen(items.first(half), position)}; },
      [&] { return Values{Chosen(items.subspan(half), position - middle)}; });
  return chosen.empty() ? position : chosen[0];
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
  return {call.context().NewSequence({.items = call.Inputs()})};
}

Values BuildSequenceLength(OnnxCall& call) {
  const OnnxSequence sequence = SequenceInput(call, 0);
  if (sequence.carried) FailForOpenLength(call);
  return {call.builder().Extent((sequence.stack ? sequence.stack->shape()[0] : 0) +
                                std::ssize(sequence.items))};
}

Values BuildSequenceAt(OnnxCall& call) {
  const OnnxSequence sequence = SequenceInput(call, 0);
  const Values& items = sequence.items;
  if (sequence.stack || sequence.carried || (!call.IsKnown(1) && !items.empty())) {
    const Value position = Reshape(ItemInput(call, 1), {});
    if (sequence.stack || sequence.carried ||
        std::ranges::all_of(items, [&](Value x) { return x.type() == items[0].type(); }))
      return {Gather(StackOf(call, sequence), position, 0)};
    return {Chosen(items, Gather(call.builder().Iota(std::ssize(items)), position, 0))};
  }
  const int64_t place = PlaceIn(call, 1, std::ssize(items), std::ssize(items));
  return call.failed() ? Values() : Values{items[place]};
}

Values BuildSequenceInsert(OnnxCall& call) {
  if (!call.OptionalInput(2)) {
    OnnxSequence sequence = SequenceInput(call, 0);
    sequence.items.push_back(ItemInput(call, 1));
    return {call.context().NewSequence(sequence)};
  }
  Values items = ItemsOf(call, 0);
  const int64_t place = PlaceIn(call, 2, std::ssize(items), std::ssize(items) + 1);
  if (call.failed()) return {};
  items.insert(items.begin() + place, ItemInput(call, 1));
  return {call.context().NewSequence({.items = items})};
}

Values BuildSequenceErase(OnnxCall& call) {
  Values items = ItemsOf(call, 0);
  const int64_t place = PlaceIn(call, 1, std::ssize(items), std::ssize(items));
  if (call.failed()) return {};
  items.erase(items.begin() + place);
  return {call.context().NewSequence({.items = items})};
}

Values BuildConcatFromSequence(OnnxCall& call) {
  const OnnxSequence sequence = SequenceInput(call, 0);
  const int64_t axis = call.Require(call.Attribute<int64_t>("axis"), "the attribute 'axis'");
  const bool adds_axis = call.Flag("new_axis", false);
  if (!adds_axis && !sequence.stack && !sequence.carried && !sequence.items.empty())
    return {Concat(sequence.items, axis)};
  const Value stack = StackOf(call, sequence);
  const std::optional<int> place = NormalizeAxis(stack, axis, stack.rank() - (adds_axis ? 0 : 1));
  const Value moved = MoveAxis(stack, 0, place.value_or(0));
  if (adds_axis || call.failed()) return {moved};
  Shape shape = moved.shape();
  shape[*place + 1] = shape[*place] * shape[*place + 1];
  shape.erase(shape.begin() + *place);
  return {Reshape(moved, shape)};
}

Values BuildSplitToSequence(OnnxCall& call) {
  const Value x = call.Input(0);
  const std::optional<int> axis = NormalizeAxis(x, call.Int("axis", 0), x.rank());
  const bool keeps_axis = call.Flag("keepdims", true) || call.OptionalInput(1);
  if (call.OptionalInput(1) && !StaticShape(call.Input(1).shape())) FailForOpenLength(call);
  Shape sizes = call.Extents(1, Sign::kNotNegative).value_or(Shape{1});
  if (call.failed()) return {};
  const Expr extent = x.shape()[*axis];
  if (!call.OptionalInput(1) || call.Input(1).rank() == 0) {
    const Expr size = sizes[0];
    const Expr count = CeilDiv(extent, size);
    if (!count.is_constant() && size == 1) {
      const Value stack = MoveAxis(x, *axis, 0);
      return {
          call.context().NewSequence({.stack = keeps_axis ? Unsqueezed(stack, *axis + 1) : stack})};
    }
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
  return {call.context().NewSequence({.items = items})};
}

Values BuildSequenceMap(OnnxCall& call) {
  OnnxContext& context = call.context();
  const OnnxGraph& body = call.Subgraph("body");
  const size_t length = ItemsOf(call, 0).size();
  std::vector<Values> mapped(body.outputs.size());
  for (size_t i = 0; i < length && !call.failed(); ++i) {
    Values arguments = call.Inputs();
    for (int j = 0; j < arguments.size(); ++j) {
      if (context.SequenceOf(arguments[j]) == nullptr) continue;
      const Values items = ItemsOf(call, j);
      if (items.size() != length) return call.Fail("its sequences differ in length");
      arguments[j] = items[i];
    }
    const Values results = context.build(body, arguments);
    for (size_t j = 0; j < results.size(); ++j) mapped[j].push_back(results[j]);
  }
  Values sequences;
  for (const Values& items : mapped) sequences.push_back(context.NewSequence({.items = items}));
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

Value StackOf(OnnxCall& call, const OnnxSequence& sequence) {
  if (sequence.carried) FailForOpenLength(call);
  Values parts;
  if (sequence.stack) parts.push_back(*sequence.stack);
  for (Value item : sequence.items) parts.push_back(Unsqueezed(item, 0));
  return parts.empty() ? call.Fail("its sequence is empty")[0] : Concat(parts, 0);
}

absl::Span<const OnnxOp> OnnxSequenceOps() { return kSequenceOps; }

}  // namespace cinn_like
