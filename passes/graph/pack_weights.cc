#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/passes.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

// A batch of matrices within a constant. All figures are in elements.
struct Matrices {
  Tensor source;
  int64_t offset;
  // The batch axes, then k and n.
  std::vector<int64_t> extents;
  std::vector<int64_t> steps;
};

std::optional<Matrices> MatricesOf(NodeId id, const Rewriter& r) {
  const Strides strides = StridesOf(id, r);
  const auto* constant = r[strides.source].As<op::Constant>();
  const std::optional<std::vector<int64_t>> extents = StaticShape(strides.type.shape);
  if (constant == nullptr || !extents || !strides.offset.is_constant()) return std::nullopt;
  // A broadcast could make it any size.
  if (strides.type.elements().value() > constant->value.size()) return std::nullopt;
  Matrices matrices{constant->value, strides.offset.value(), *extents};
  for (const std::optional<Expr>& step : strides.steps) {
    if (!step || !step->is_constant()) return std::nullopt;
    matrices.steps.push_back(step->value());
  }
  return matrices;
}

// The lines of one panel's columns stay in cache, whichever way the source runs.
template <int kBytes>
void CopyPanel(const char* from, int64_t k_step, int64_t n_step, int64_t k, int64_t n, int panel,
               char* to) {
  for (int64_t row = 0; row < k; ++row) {
    for (int64_t column = 0; column < n; ++column)
      std::memcpy(to + (row * panel + column) * kBytes,
                  from + (row * k_step + column * n_step) * kBytes, kBytes);
  }
}

// As [batch, panels, k, panel], with zeros after the last column.
Tensor Packed(const Matrices& from, int panel) {
  const int rank = static_cast<int>(from.extents.size());
  const int64_t k = from.extents[rank - 2];
  const int64_t n = from.extents[rank - 1];
  int64_t batch = 1;
  for (int axis = 0; axis < rank - 2; ++axis) batch *= from.extents[axis];
  Tensor packed(from.source.dtype(), {batch, (n + panel - 1) / panel, k, panel});
  const int bytes = SizeOf(packed.dtype());
  const auto copy = bytes == 1   ? CopyPanel<1>
                    : bytes == 2 ? CopyPanel<2>
                    : bytes == 4 ? CopyPanel<4>
                                 : CopyPanel<8>;
  char* to = packed.data();
  for (int64_t matrix = 0; matrix < batch; ++matrix) {
    int64_t start = from.offset;
    for (int64_t axis = rank - 3, rest = matrix; axis >= 0; rest /= from.extents[axis--])
      start += rest % from.extents[axis] * from.steps[axis];
    for (int64_t column = 0; column < n; column += panel, to += k * panel * bytes)
      copy(from.source.data() + (start + column * from.steps[rank - 1]) * bytes,
           from.steps[rank - 2], from.steps[rank - 1], k, std::min<int64_t>(n - column, panel),
           panel, to);
  }
  return packed;
}

// The same value as `id`, as a view of its panels.
NodeId InPanels(NodeId id, int panel, bool has_many_rows, Rewriter& r) {
  const std::optional<Matrices> matrices = MatricesOf(id, r);
  if (!matrices || r[id].type.elements() == 0) return id;
  // Padding would more than double a narrow matrix. Few rows read it as it is, but many would
  // transpose it for each of their tiles.
  if (const int64_t columns = matrices->extents.back(); 2 * columns < panel) {
    if (!has_many_rows || matrices->steps.back() == 1 || columns == 1) return id;
    panel = static_cast<int>(std::bit_ceil<uint64_t>(columns));
  }
  const NodeId packed = r.Add(op::Constant{Packed(*matrices, panel)}, {});
  Shape padded = r[id].type.shape;
  padded.back() = CeilDiv(padded.back(), panel) * panel;
  const op::View unpadded = op::View::Whole(r[id].type.shape);
  const NodeId view = r.Add(unpadded, {r.Reshape(r.Transpose(packed, {0, 2, 1, 3}), padded)});
  return view == kKeep ? id : view;
}

// A quantised weight is packed beneath the maps that widen it, if its columns are adjacent already.
// Otherwise its scales would likely lie across the panels.
NodeId WithPanels(NodeId id, int panel, bool has_many_rows, Rewriter& r) {
  if (MatricesOf(id, r)) return InPanels(id, panel, has_many_rows, r);
  return ChangedBeneathMaps(id, r, [&](NodeId part) {
    const std::optional<Matrices> matrices = MatricesOf(part, r);
    if (!matrices) return kKeep;
    return matrices->steps.back() == 1 ? InPanels(part, panel, has_many_rows, r) : part;
  });
}

}  // namespace

Graph PackWeights(const Graph& graph, int panel) {
  const std::vector<bool> attending = AttendingNodes(graph);
  const std::vector<bool> constant = FromConstants(graph);
  absl::flat_hash_map<NodeId, NodeId> packed;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!node.Is<op::Dot>() || attending[id] || !constant[node.operands[1]]) return kKeep;
    const NodeId right = r.CopyOf(node.operands[1]);
    const Expr rows = node.type.shape[node.type.rank() - 2];
    if (!packed.contains(right)) packed[right] = WithPanels(right, panel, Typical(rows) > panel, r);
    return r.Add(node.op, {r.CopyOf(node.operands[0]), packed[right]});
  });
}

}  // namespace cinn_like
