// ONNX ops that keep some of a tensor's elements, so that a run computes how many there are.
#include <array>

#include "hlir/control_flow.h"
#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

// Writes each of `values` to its place in a vector of `count`. No two have one place within that,
// and those outside it are dropped.
Value Placed(Value values, Value places, Expr count) {
  Builder& b = values.builder();
  const Values operands = {Zeros(b, {values.dtype(), {count, 1}}), places, Unsqueezed(values, 1)};
  return Reshape(b.Add(op::Scatter{.distinct = true}, operands), {count});
}

// Whether x is one number but 0, repeated. Old exporters take NonZero of that for a range.
bool IsAllNonZero(Value x) {
  const Graph& graph = x.builder().graph();
  NodeId id = x.id();
  while (graph[id].Is<op::View>() || graph[id].Is<op::Reshape>()) id = graph[id].operands[0];
  const auto* constant = graph[id].As<op::Constant>();
  return constant != nullptr && constant->value.size() == 1 &&
         constant->value.Get(0).ToDouble() != 0;
}

Values BuildNonZero(OnnxCall& call) {
  const Value x = call.Input(0);
  if (call.failed()) return {};
  const Value positions = IsAllNonZero(x) ? call.builder().Iota(x.type().elements())
                                          : TruePositions(call, Converted(x, kBool));
  return {Stacked(Unravelled(positions, x.rank() == 0 ? Shape{1} : x.shape()), 0)};
}

Values BuildCompress(OnnxCall& call) {
  Value x = call.Input(0);
  const std::optional<int64_t> given = call.Attribute<int64_t>("axis");
  if (!given) x = Reshape(x, {x.type().elements()});
  const std::optional<int> axis = NormalizeAxis(x, given.value_or(0), x.rank());
  const Value mask = Converted(call.Input(1), kBool);
  if (!HasRank(call, mask, 1)) return {};
  const Value within = Slice(mask, 0, 0, Min(mask.shape()[0], x.shape()[*axis]));
  return {Gather(x, TruePositions(call, within), *axis)};
}

// The positions of a matrix's rows in ascending order: a stable sort by each column, from the last.
Value OrderOfRows(Value rows) {
  Builder& b = rows.builder();
  const Expr count = rows.shape()[0], width = rows.shape()[1];
  const Values order =
      Loop(b, {.trips = width, .carried = {b.Iota(count)}}, [&](Value trip, const Values& so_far) {
        const Value keys = Gather(Gather(rows, b.Extent(width - 1) - trip, 1), so_far[0], 0);
        return Values{Gather(so_far[0], Sort(keys, 0, count, Order::kAscending).positions, 0)};
      });
  return order.empty() ? rows : order[0];
}

Values BuildUnique(OnnxCall& call) {
  Builder& b = call.builder();
  Value x = call.Input(0);
  const std::optional<int64_t> axis = call.Attribute<int64_t>("axis");
  const bool sorts = call.Flag("sorted", true);
  if (!axis) x = Reshape(x, {x.type().elements()});
  const Value items = MoveAxis(x, axis.value_or(0), 0);
  if (call.failed()) return {};
  const Shape shape = items.shape();
  const Expr size = shape[0];
  const Value rows = Reshape(items, {size, Product(absl::MakeSpan(shape).subspan(1))});
  if (call.failed()) return {};
  const Value order = OrderOfRows(rows);
  const Value ranks = b.Iota(size);
  const Value before = GatherClamped(order, ranks - 1, 0);
  const Value differs = Map(ScalarOp::kNotEqual, {Gather(rows, order, 0), Gather(rows, before, 0)});
  const Value is_first = Map(ScalarOp::kOr, {ReduceMax(differs, {1}), Equal(ranks, b.Extent(0))});
  const Value starts = TruePositions(call, is_first);
  const Expr count = starts.type().elements();
  const Value ends = Slice(Pad(starts, 0, 0, 1, b.Extent(size)), 0, 1, count);
  Value firsts = Gather(order, starts, 0);
  Value counts = ends - starts;
  Value inverse = Placed(Scan(Combiner::kSum, Cast(is_first, kI64), 0) - 1, order, size);
  if (!sorts) {
    const auto [in_order, sources] = Sort(firsts, 0, count, Order::kAscending);
    firsts = in_order;
    counts = Gather(counts, sources, 0);
    inverse = Gather(Placed(b.Iota(count), sources, count), inverse, 0);
  }
  return {Gather(x, firsts, axis.value_or(0)), firsts, inverse, counts};
}

constexpr auto kSelectionOps = std::to_array<OnnxOp>({
    {"Compress", 2, BuildCompress},
    {"NonZero", 1, BuildNonZero},
    {"Unique", 1, BuildUnique},
});

}  // namespace

Value TruePositions(OnnxCall& call, Value mask) {
  Builder& b = call.builder();
  const Expr size = mask.type().elements();
  mask = Reshape(mask, {size});
  const Value ones = Cast(mask, kI64);
  const Expr count = call.context().computed.Count(ReduceSum(ones, {0}), size);
  const Value places = Select(mask, Scan(Combiner::kSum, ones, 0) - 1, b.Extent(count));
  return Placed(b.Iota(size), places, count);
}

absl::Span<const OnnxOp> OnnxSelectionOps() { return kSelectionOps; }

}  // namespace cinn_like
