#include "passes/graph/sorted_values.h"

#include <algorithm>
#include <cmath>

#include "hlir/ops.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

Expr LeadingElements(const Shape& shape) {
  return Product(absl::MakeConstSpan(shape).first(shape.size() - 1));
}

bool IsFew(Expr count) {
  return count.is_constant() && count.value() >= 1 &&
         count.value() <= SortedValues::kMostSelections;
}

// Whether it picks from the last axis of its data, and each row from its own.
bool GathersInRows(const Graph& graph, const Node& node) {
  const std::vector<int>& follows = node.As<op::Gather>()->follows;
  const Shape& data = graph[node.operands[0]].type.shape;
  for (int axis = 0; axis + 1 < follows.size(); ++axis) {
    if (follows[axis] != axis || node.type.shape[axis] != data[axis]) return false;
  }
  return true;
}

NodeId BeneathCastsOfBools(const Graph& graph, NodeId id) {
  NodeId source = StorageOf(graph, id);
  while (graph[source].Is(kCast) && !IsStorageType(graph[source].type.dtype))
    source = StorageOf(graph, graph[source].operands[0]);
  return graph[source].type.dtype == kBool ? source : id;
}

// For an index that is never negative: PyTorch's lowerings replace those that are.
NodeId BeneathSignTest(const Graph& graph, NodeId id) {
  id = StorageOf(graph, id);
  const Node& node = graph[id];
  if (!node.Is(kSelect)) return id;
  const Node& test = graph[node.operands[0]];
  const bool tests_sign = test.Is(kLess) && test.operands[0] == node.operands[2] &&
                          SplatOf(graph, test.operands[1]) == 0;
  return tests_sign ? StorageOf(graph, node.operands[2]) : id;
}

// What a view repeats in every row, if that is a vector taken from its start.
NodeId BeneathRepeatedRow(const Graph& graph, NodeId id) {
  const auto* view = graph[id].As<op::View>();
  if (view == nullptr || view->starts != Shape{0} || view->axes.empty() ||
      view->axes.back().step != 1 || view->Slides(static_cast<int>(view->axes.size()) - 1))
    return id;
  return graph[id].operands[0];
}

}  // namespace

SortedValues::SortedValues(const Graph& graph, const SortNodes& sort,
                           const std::vector<bool>& is_sorted, Rebuild& rebuild)
    : graph_(graph),
      sort_(sort),
      is_sorted_(is_sorted),
      rebuild_(rebuild),
      b_(rebuild.builder()),
      rows_(rebuild.CopyOf(sort.x), sort.order) {}

std::optional<Value> SortedValues::WithoutSort(NodeId id) {
  const Node& node = graph_[id];
  b_.SetName(node.name);
  if (node.Is<op::Reduce>()) return Reduced(id);
  if (node.Is<op::Gather>()) return Gathered(id);
  if (node.Is<op::View>()) return Sliced(id);
  return node.Is<op::Scatter>() ? ScatteredBack(id) : std::nullopt;
}

// Shapes
// -------------------------------------------------------------------------------------------

bool SortedValues::HasRows(NodeId id) const {
  const Shape& shape = graph_[id].type.shape;
  return !shape.empty() && LeadingElements(shape) == LeadingElements(graph_[sort_.x].type.shape);
}

SortedValues::Stretch SortedValues::StretchOf(NodeId id) const {
  const Node& node = graph_[id];
  if (!IsView(node) || !HasRows(id) || !HasRows(node.operands[0])) return {id, 0};
  Expr first = 0;
  if (const auto* view = node.As<op::View>()) {
    const Shape& from = graph_[node.operands[0]].type.shape;
    const int last = static_cast<int>(from.size()) - 1;
    int previous = -1;
    for (const auto& [extent, source, step] :
         absl::MakeConstSpan(view->axes).first(view->axes.size() - 1)) {
      if (extent == 1) continue;
      if (step != 1 || source <= previous || source == last || extent != from[source])
        return {id, 0};
      previous = source;
    }
    if (view->axes.back().source != last || view->axes.back().step != 1) return {id, 0};
    first = view->starts.back();
  }
  const Stretch inner = StretchOf(node.operands[0]);
  return {inner.whole, inner.first + first};
}

// Whether it is the start of the sort's positions, perhaps after checks that they cannot fail.
bool SortedValues::IsPositions(NodeId id) const {
  NodeId source = StorageOf(graph_, id);
  if (const Node& check = graph_[source];
      check.Is<op::Gather>() && graph_[check.operands[0]].op == Op(op::Iota{rows_.length(), 0}))
    source = check.operands[1];
  const auto [whole, first] = StretchOf(BeneathSignTest(graph_, source));
  return HasRows(id) && whole == sort_.positions && first == 0;
}

// What follows the one zero at the start of each row.
std::optional<NodeId> SortedValues::AfterZero(NodeId id) const {
  const auto [whole, first] = StretchOf(id);
  const Node& node = graph_[whole];
  if (first != 0 || !node.Is<op::Concat>() || node.As<op::Concat>()->axis != node.type.rank() - 1 ||
      node.operands.size() != 2 || ExtentOf(node.operands[0]) != 1 ||
      SplatOf(graph_, node.operands[0]) != 0)
    return std::nullopt;
  return node.operands[1];
}

// A value for each element
// -------------------------------------------------------------------------

std::optional<Value> SortedValues::Unsorted(NodeId id, bool delayed) {
  if (const auto found = unsorted_.find({id, delayed}); found != unsorted_.end())
    return found->second;
  const std::string reader = b_.name();
  b_.SetName(graph_[id].name);
  const std::optional<Value> value = HasRows(id) ? Make(id, delayed) : std::nullopt;
  b_.SetName(reader);
  return unsorted_[{id, delayed}] = value;
}

std::optional<Value> SortedValues::Make(NodeId id, bool delayed) {
  const Node& node = graph_[id];
  if (!is_sorted_[id]) {
    const std::optional<Value> same = OfRow(id);
    return same ? rows_.ForEachElement(*same) : delayed ? std::nullopt : OfPlaceTest(id);
  }
  if (id == sort_.values || id == sort_.positions) {
    if (delayed) return std::nullopt;
    return id == sort_.values ? rows_.values() : rows_.positions();
  }
  if (node.Is<op::Map>()) return OfMap(id, delayed);
  if (const auto [whole, first] = StretchOf(id); whole != id)
    return first == 0 ? Unsorted(whole, delayed) : std::nullopt;
  if (delayed) return std::nullopt;
  if (node.Is<op::Concat>()) return OfConcat(id);
  if (!node.Is<op::Gather>() || !GathersInRows(graph_, node)) return std::nullopt;
  // Other data, taken in the sorted order.
  const NodeId data = node.operands[0];
  if (!IsPositions(node.operands[1]) || is_sorted_[data] || !HasRows(data) ||
      ExtentOf(data) != rows_.length())
    return std::nullopt;
  return Reshape(rebuild_.CopyOf(data), rows_.values().shape());
}

// The one value of each row, if it has only one.
std::optional<Value> SortedValues::OfRow(NodeId id) {
  const auto* view = graph_[id].As<op::View>();
  if (is_sorted_[id] || (ExtentOf(id) != 1 && (view == nullptr || view->axes.back().step != 0)))
    return std::nullopt;
  return rows_.ForEachRow(Slice(rebuild_.CopyOf(id), -1, 0, 1));
}

// A comparison of each place in the sorted row with a constant, or with a number for each row.
std::optional<Value> SortedValues::OfPlaceTest(NodeId id) {
  const NodeId test = BeneathRepeatedRow(graph_, id);
  const Node& node = graph_[test];
  if (!node.Is(kLess) && !node.Is(kLessEqual) && !node.Is(kEqual)) return std::nullopt;
  const auto is_place = [&](NodeId operand) {
    const auto* iota = graph_[BeneathRepeatedRow(graph_, operand)].As<op::Iota>();
    return iota != nullptr && iota->start == 0;
  };
  const int side = is_place(node.operands[0]) ? 0 : 1;
  if (!is_place(node.operands[side])) return std::nullopt;
  const NodeId other = node.operands[1 - side];
  const double fixed = SplatOf(graph_, other);
  const bool is_fixed = std::abs(fixed) <= op::Sort::kLongest && rows_.length().is_constant();
  const std::optional<Value> each = test == id ? OfRow(other) : std::nullopt;
  if (!is_fixed && !each) return std::nullopt;

  // Whether the place is below the other operand plus this.
  const auto is_below = [&](int more) {
    if (!is_fixed) return rows_.IsBefore(rows_.KeyAt(Cast(*each, kF32) + more));
    const int64_t count = static_cast<int64_t>(fixed) + more;
    const Value no = rows_.ForEachElement(b_.Constant(kBool, 0));
    return count <= 0 ? no : rows_.WithinFirst(count, b_.Constant(kBool, 1), no);
  };
  if (node.Is(kEqual)) return Map(kAnd, {is_below(1), Map(kNot, {is_below(0)})});
  return side == 0 ? is_below(node.Is(kLess) ? 0 : 1)
                   : Map(kNot, {is_below(node.Is(kLess) ? 1 : 0)});
}

std::optional<Value> SortedValues::OfMap(NodeId id, bool delayed) {
  const Node& node = graph_[id];
  if (const std::optional<Value> compared = Compared(id, delayed)) return compared;
  std::vector<Value> operands;
  for (NodeId operand : node.operands) {
    const std::optional<Value> value = Unsorted(operand, delayed);
    if (!value) return std::nullopt;
    operands.push_back(*value);
  }
  return b_.Add(node.op, operands);
}

// Each part stays in its place, or moves on by one.
std::optional<Value> SortedValues::OfConcat(NodeId id) {
  const Node& node = graph_[id];
  if (node.As<op::Concat>()->axis != node.type.rank() - 1) return std::nullopt;
  std::optional<Value> joined;
  Expr end = ExtentOf(id);
  for (size_t i = node.operands.size(); i-- > 0;) {
    const NodeId part = node.operands[i];
    const Expr start = end - ExtentOf(part);
    const auto [whole, first] = is_sorted_[part] ? StretchOf(part) : Stretch{part, start};
    if (!ProvablyLess(start, end) || (start != first && start != first + 1)) return std::nullopt;
    // Such a part's own places are not those of the row.
    if (!is_sorted_[part] && start != 0 && !OfRow(part)) return std::nullopt;
    const std::optional<Value> value = Unsorted(whole, /*delayed=*/start != first);
    if (!value || (joined && !ProvablyAtMost(end, rows_.length()))) return std::nullopt;
    joined = joined ? rows_.WithinFirst(end, *value, *joined) : *value;
    end = start;
  }
  return joined;
}

std::optional<SortedValues::RunningSum> SortedValues::RunningSumOf(NodeId id, bool delayed) {
  const auto [whole, first] = StretchOf(id);
  const Node& node = graph_[whole];
  if (!is_sorted_[id] || first != 0 || node.type.dtype != kF32) return std::nullopt;
  if (const std::optional<NodeId> sums = delayed ? std::nullopt : AfterZero(id))
    return RunningSumOf(*sums, /*delayed=*/true);
  if (node.op != Op(op::Scan{Combiner::kSum, node.type.rank() - 1}) ||
      !ProvablyAtMost(ExtentOf(whole), rows_.length()))
    return std::nullopt;
  const std::optional<NodeId> earlier = delayed ? std::nullopt : AfterZero(node.operands[0]);
  const std::optional<Value> weights = Unsorted(earlier.value_or(node.operands[0]));
  if (!weights || !IsNeverNegative(*weights)) return std::nullopt;
  return RunningSum{whole, rows_.WithinFirst(ExtentOf(whole), *weights, ScalarLike(*weights, 0)),
                    delayed || earlier};
}

// A comparison of a running sum with a limit.
std::optional<Value> SortedValues::Compared(NodeId id, bool delayed) {
  const Node& node = graph_[id];
  if (!node.Is(kLess) && !node.Is(kLessEqual)) return std::nullopt;
  const bool asks_below = is_sorted_[node.operands[0]];
  const std::optional<Value> limit = OfRow(node.operands[asks_below ? 1 : 0]);
  const std::optional<RunningSum> sum =
      limit ? RunningSumOf(node.operands[asks_below ? 0 : 1], delayed) : std::nullopt;
  if (!sum) return std::nullopt;

  const bool exceeds = node.Is(kLessEqual) == asks_below;
  const auto is_below = [&](Value x) { return Map(exceeds ? kLessEqual : kLess, {x, *limit}); };
  const Value zero = ScalarLike(*limit, 0);
  Value key = rows_.KeyReaching(sum->weights, *limit, exceeds);
  // The last sum was taken in another order. The two must agree on whether the limit is reached.
  if (const auto total = totals_.find(sum->scan); total != totals_.end()) {
    const Value last = rows_.GreatestKey(Map(kNotEqual, {sum->weights, zero}));
    key = Select(is_below(total->second), NoKey(b_), Select(is_below(zero), Min(key, last), key));
  }
  const Value below =
      sum->is_exclusive ? Map(kAnd, {rows_.IsUpTo(key), is_below(zero)}) : rows_.IsBefore(key);
  if (asks_below) {
    if (!sum->is_exclusive) prefixes_.emplace(id, Place{key, ExtentOf(sum->scan)});
    return below;
  }
  // From its first NaN on, the sum is neither below the limit nor above it.
  const Value nan = rows_.LeastKey(Map(kIsNan, {sum->weights}));
  const Value is_number = sum->is_exclusive ? rows_.IsUpTo(nan) : rows_.IsBefore(nan);
  return Map(kAnd, {Map(kNot, {Map(kOr, {below, Map(kIsNan, {*limit})})}), is_number});
}

// Values that do not depend on the order
// -----------------------------------------------------------

std::optional<Value> SortedValues::Reduced(NodeId id) {
  const Node& node = graph_[id];
  const op::Reduce& reduce = *node.As<op::Reduce>();
  const NodeId operand = node.operands[0];
  if (reduce.axes.empty() || reduce.axes.back() != graph_[operand].type.rank() - 1 ||
      !ProvablyAtMost(ExtentOf(operand), rows_.length()))
    return std::nullopt;
  if (reduce.combiner == Combiner::kArgMax) return PlaceOfFirstTrue(id);
  const std::optional<Value> value =
      reduce.combiner <= Combiner::kMin ? Unsorted(operand) : std::nullopt;
  if (!value) return std::nullopt;

  const DType dtype = value->dtype();
  const Scalar nothing = reduce.combiner == Combiner::kMax ? Scalar::Lowest(dtype)
                         : reduce.combiner == Combiner::kMin
                             ? Scalar::Highest(dtype)
                             : Scalar::FromInt(dtype, reduce.combiner == Combiner::kSum ? 0 : 1);
  Shape shape = graph_[operand].type.shape;
  const Expr extent = std::exchange(shape.back(), rows_.length());
  const auto prefix = prefixes_.find(BeneathCastsOfBools(graph_, operand));
  if (prefix != prefixes_.end() && prefix->second.extent == extent &&
      ExtentOf(prefix->first) == extent && reduce.combiner == Combiner::kSum &&
      reduce.axes.size() == 1 && SizeOf(dtype) >= 4)
    places_.emplace(id, prefix->second);
  return b_.Add(
      reduce, {Reshape(rows_.WithinFirst(extent, *value, b_.Constant(Tensor::FromScalar(nothing))),
                       shape)});
}

std::optional<Value> SortedValues::PlaceOfFirstTrue(NodeId id) {
  const Node& node = graph_[id];
  const NodeId operand = node.operands[0];
  if (node.As<op::Reduce>()->axes.size() != 1 ||
      graph_[BeneathCastsOfBools(graph_, operand)].type.dtype != kBool)
    return std::nullopt;
  const std::optional<Value> value = Unsorted(operand);
  if (!value) return std::nullopt;
  const Value found = rows_.LeastKey(
      rows_.WithinFirst(ExtentOf(operand), Cast(*value, kBool), b_.Constant(kBool, 0)));
  const Value key = Select(Map(kEqual, {found, NoKey(b_)}), rows_.KeyAt(0), found);
  places_.emplace(id, Place{key, ExtentOf(operand)});
  return Reshape(ReduceSum(Cast(rows_.IsBefore(key), kI64), {-1}), node.type.shape);
}

// Follows an index back to the count that it is, through casts and the bounds that keep it in
// range.
std::optional<SortedValues::Place> SortedValues::PlaceIn(NodeId id) {
  id = BeneathSignTest(graph_, id);
  if (const auto found = places_.find(id); found != places_.end()) return found->second;
  const Node& node = graph_[id];
  if (node.Is(kCast) && SizeOf(node.type.dtype) >= 4) return PlaceIn(node.operands[0]);
  for (int side = 0; side < 2 && (node.Is(kMin) || node.Is(kMax)); ++side) {
    const double bound = SplatOf(graph_, node.operands[side]);
    const std::optional<Place> place =
        std::isnan(bound) ? std::nullopt : PlaceIn(node.operands[1 - side]);
    if (place && node.Is(kMax) && bound <= 0) return place;
    if (place && node.Is(kMin) && place->extent.is_constant() &&
        bound + 1 == static_cast<double>(place->extent.value()))
      return Place{Min(place->key, rows_.KeyAt(place->extent - 1)), place->extent};
  }
  return std::nullopt;
}

std::optional<Value> SortedValues::Gathered(NodeId id) {
  const Node& node = graph_[id];
  const NodeId data = node.operands[0], indices = node.operands[1];
  if (is_sorted_[indices] || !GathersInRows(graph_, node)) return std::nullopt;
  const Expr extent = ExtentOf(data);
  const Expr count =
      Product(absl::MakeConstSpan(node.type.shape).subspan(graph_[data].type.rank() - 1));
  const std::optional<Value> values =
      IsFew(count) && ProvablyAtMost(extent, rows_.length()) ? Unsorted(data) : std::nullopt;
  if (!values) return std::nullopt;

  const bool clamps = node.As<op::Gather>()->clamps;
  if (const std::optional<Place> place = count == 1 ? PlaceIn(indices) : std::nullopt;
      place && place->extent == extent)
    return Reshape(
        rows_.At(*values, clamps ? Min(place->key, rows_.KeyAt(extent - 1)) : place->key),
        node.type.shape);
  Shape shape = values->shape();
  shape.back() = count;
  const Value places = b_.Add(op::Gather{{op::Gather::kIndexed}, clamps},
                              {b_.Iota(extent), Reshape(rebuild_.CopyOf(indices), shape)});
  std::vector<Value> parts;
  for (int i = 0; i < count.value(); ++i)
    parts.push_back(rows_.At(*values, rows_.KeyAt(Slice(places, -1, i, 1))));
  return Reshape(Concat(parts, -1), node.type.shape);
}

// A view of only a few places of each row.
std::optional<Value> SortedValues::Sliced(NodeId id) {
  const NodeId data = graph_[id].operands[0];
  if (!HasRows(data) || !ProvablyAtMost(ExtentOf(data), rows_.length())) return std::nullopt;
  op::View view = *graph_[id].As<op::View>();
  Shape shape = graph_[data].type.shape;
  const Expr first = std::exchange(view.starts.back(), 0);
  Expr count = 1;
  int64_t step = 0;
  for (op::View::Axis& axis : view.axes) {
    if (axis.source + 1 != shape.size() || axis.extent == 1 || axis.step == 0) continue;
    if (count != 1) return std::nullopt;
    count = axis.extent;
    step = std::exchange(axis.step, 1);
  }
  // Only the graph's own view would check an open place.
  if (!IsFew(count)) return std::nullopt;
  for (Expr place : {first, first + (count - 1) * step}) {
    if (!ProvablyAtMost(0, place) || !ProvablyLess(place, ExtentOf(data))) return std::nullopt;
  }
  shape.back() = count;

  std::vector<Value> parts;
  if (const std::optional<Value> values = Unsorted(data)) {
    for (int i = 0; i < count.value(); ++i)
      parts.push_back(rows_.At(*values, rows_.KeyAt(first + i * step)));
  } else {
    const std::optional<RunningSum> sum = RunningSumOf(data, /*delayed=*/false);
    if (!sum || sum->is_exclusive || count != 1 || first != ExtentOf(sum->scan) - 1)
      return std::nullopt;
    parts = {totals_.emplace(sum->scan, ReduceSum(sum->weights, {-1}, kKeepDims)).first->second};
  }
  return b_.Add(view, {Reshape(Concat(parts, -1), shape)});
}

// Sorted values that go back to the positions from which they came.
std::optional<Value> SortedValues::ScatteredBack(NodeId id) {
  const Node& node = graph_[id];
  const NodeId data = node.operands[0], updates = StorageOf(graph_, node.operands[2]);
  const Shape& shape = node.type.shape;
  if (node.As<op::Scatter>()->combiner || !IsPositions(node.operands[1]) || shape.back() != 1 ||
      shape.end()[-2] != rows_.length())
    return std::nullopt;
  const Expr count = ExtentOf(node.operands[1]);
  if (is_sorted_[data] && count != rows_.length()) return std::nullopt;
  const Value source = rebuild_.CopyOf(BeneathViews(graph_, updates));
  const bool is_filled = !is_sorted_[updates] && source.type().elements() == 1;
  const std::optional<Value> values = is_filled ? Reshape(source, {}) : Unsorted(updates);
  if (!values) return std::nullopt;
  const Value before = Reshape(rebuild_.CopyOf(data), rows_.values().shape());
  return Reshape(rows_.WithinFirst(count, *values, before), shape);
}

}  // namespace cinn_like
