#include "passes/group/subgraph.h"

#include <algorithm>
#include <queue>

#include "hlir/cancellation.h"

namespace cinn_like {

Subgraph::Subgraph(const Graph& graph, const GroupRequest& request) : graph_(graph) {
  Checkpoint();
  // Going from the last node to the first, all the uses of a node are known when it is reached.
  std::priority_queue<std::pair<NodeId, int64_t>> uses;
  for (NodeId store : request.stores) uses.emplace(store, kMaxElements);
  while (!uses.empty()) {
    Entry entry{.id = uses.top().first};
    const Node& node = graph[entry.id];
    entry.elements = node.type.elements();
    for (; !uses.empty() && uses.top().first == entry.id; uses.pop()) {
      entry.used = std::min(Typical(entry.elements), entry.used + uses.top().second);
    }
    entry.loaded =
        !IsInlinedEverywhere(node) && !std::ranges::binary_search(request.members, entry.id);
    if (!entry.loaded) entry.elements = WrittenType(graph, entry.id).elements();
    entries_.push_back(entry);
    if (entry.loaded) continue;
    const int64_t used = IsReduction(node) || node.Is<op::Words>() ? kMaxElements : entry.used;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      // A scatter reads of its data only what it folds into.
      const auto* scatter = node.As<op::Scatter>();
      const int64_t of_data = scatter != nullptr && scatter->combiner ? Typical(entry.elements) : 0;
      uses.emplace(node.operands[i], scatter != nullptr && i == 0 ? of_data : used);
    }
  }
  std::ranges::reverse(entries_);
  place_.reserve(entries_.size());
  for (Entry& entry : entries_) {
    place_[entry.id] = static_cast<int>(&entry - entries_.data());
    const Node& node = graph[entry.id];
    if (entry.loaded) continue;
    if (node.Is<op::Concat>() && PartsOf(node).size() > kMostTestedParts)
      entry.wide_concat = entry.id;
    if (!node.Is<op::Map>() && !node.Is<op::Reshape>()) continue;
    for (NodeId operand : node.operands)
      entry.wide_concat = std::max(entry.wide_concat, At(operand).wide_concat);
  }
}

std::vector<NodeId> Subgraph::PartsOf(const Node& concat) const {
  std::vector<NodeId> parts;
  for (NodeId id : concat.operands) {
    const Node& inner = graph_[id];
    if ((*this)[id].wide_concat == id &&
        inner.As<op::Concat>()->axis == concat.As<op::Concat>()->axis) {
      parts.insert(parts.end(), inner.operands.begin(), inner.operands.end());
    } else {
      parts.push_back(id);
    }
  }
  // Each part is a stage to compile, even if it repeats a tensor.
  return parts.size() <= kMaxOperands ? parts : concat.operands;
}

std::vector<int> Subgraph::Structure(const GroupRequest& request, NodeClasses& classes,
                                     bool constants) const {
  const auto anchor = place_.find(request.anchor);
  std::vector<int> key = {static_cast<int>(entries_.size()), request.allow_cross_row ? 1 : 0,
                          anchor == place_.end() ? -1 : anchor->second};
  key.reserve(4 * entries_.size());
  for (const Entry& entry : entries_) {
    const Node& node = graph_[entry.id];
    if (entry.loaded || (!constants && node.Is<op::Constant>())) {
      key.insert(key.end(), {entry.loaded ? -1 : -2, classes.OfType(entry.id)});
      continue;
    }
    key.push_back(classes.OfOp(entry.id));
    for (NodeId operand : node.operands) key.push_back(PlaceOf(operand));
  }
  for (NodeId store : request.stores) key.push_back(PlaceOf(store));
  key.push_back(-1);
  return key;
}

void Subgraph::FindRows(NodeId anchor, Expr rows) {
  rows_ = rows;
  for (Entry& entry : entries_) entry.split.reset();
  const Expr elements = At(anchor).elements;
  const Expr position = RowSplit::Position(elements);
  if (const int axis = OrderedAxis(graph_[anchor]); axis >= 0) {
    Shape others = graph_[anchor].type.shape;
    Coordinates at = Unflatten(position, others);
    at[axis] = 0;
    others[axis] = 1;
    At(anchor).split = RowSplit::Create(Flatten(at, others), elements, rows);
  } else {
    At(anchor).split = RowSplit::Create(position / (elements / rows), elements, rows);
  }
  // Results come first, so that whatever reads the anchor takes its rows from there.
  for (bool spread = true; spread;) {
    spread = false;
    for (Entry& entry : entries_) spread |= SpreadToResult(entry);
    for (size_t i = entries_.size(); i-- > 0;) spread |= SpreadToOperands(entries_[i]);
  }
}

bool Subgraph::SpreadToResult(Entry& entry) {
  if (entry.loaded) return false;
  const Node& node = graph_[entry.id];
  for (NodeId operand : node.operands) entry.after_rows |= At(operand).after_rows;
  if (entry.split || entry.after_rows) return false;
  for (int i = 0; i < node.operands.size(); ++i) {
    if (!At(node.operands[i]).split) continue;
    entry.split = Carry(entry, i, /*to_result=*/true);
    if (entry.split) return true;
    entry.after_rows = node.Is<op::Reduce>();
  }
  return false;
}

bool Subgraph::SpreadToOperands(const Entry& entry) {
  if (entry.loaded || !entry.split) return false;
  const Node& node = graph_[entry.id];
  bool spread = false;
  for (int i = 0; i < node.operands.size(); ++i) {
    Entry& operand = At(node.operands[i]);
    if (operand.split || operand.elements % rows_ != 0) continue;
    operand.split = Carry(entry, i, /*to_result=*/false);
    spread |= operand.split.has_value();
  }
  return spread;
}

std::optional<RowSplit> Subgraph::Carry(const Entry& result, int operand, bool to_result) const {
  const Node& node = graph_[result.id];
  const Entry& source = (*this)[node.operands[operand]];
  const Entry& known = to_result ? source : result;
  const Entry& sought = to_result ? result : source;
  if (IsOnlyStored(node)) return operand + 1 == node.operands.size() ? known.split : std::nullopt;
  if (node.Is<op::RaggedReduce>() || (IsOnlyStored(graph_[source.id]) && !source.loaded))
    return std::nullopt;
  if (!known.split || node.Is<op::Map>() || node.Is<op::Reshape>()) return known.split;

  const Shape& known_shape = graph_[known.id].type.shape;
  const Coordinates at =
      Unflatten(RowSplit::Position(sought.elements), graph_[sought.id].type.shape);
  Coordinates there(known_shape.size());
  const auto shared = SharedAxes(graph_, result.id, operand);
  for (int axis = 0; axis < shared.size(); ++axis) {
    if (shared[axis] < 0) continue;
    there[to_result ? shared[axis] : axis] = at[to_result ? axis : shared[axis]];
  }
  return RowSplit::Create(known.split->RowOf(Flatten(there, known_shape)), sought.elements, rows_);
}

}  // namespace cinn_like
