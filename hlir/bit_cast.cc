#include "hlir/bit_cast.h"

#include <algorithm>

#include "hlir/ops.h"

namespace cinn_like {
namespace {

// Whether each result is an element of one of the operands that are 16-bit floats.
bool MovesNarrowFloats(const Node& node) {
  const auto* scatter = node.As<op::Scatter>();
  return IsNarrowFloat(node.type.dtype) &&
         (node.Is(ScalarOp::kCopy) || node.Is(ScalarOp::kSelect) || node.Is<op::Reshape>() ||
          node.Is<op::View>() || node.Is<op::Concat>() || node.Is<op::Gather>() ||
          (scatter != nullptr && !scatter->combiner));
}

}  // namespace

Value BitCast(Value x, DType to) {
  if (SizeOf(to) != SizeOf(x.dtype())) {
    return x.builder().Fail(BadInput(Name(x.dtype()), " and ", Name(to), " differ in size"));
  }
  if (to == x.dtype()) return x;
  if (!IsFloat(to) && !IsFloat(x.dtype()) && BitsOf(to) == BitsOf(x.dtype())) return Cast(x, to);
  return x.builder().Add(op::Map{ScalarOp::kBitCast, to}, {x});
}

std::vector<bool> BitCarriers(const Graph& graph) {
  std::vector<bool> from_cast(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    from_cast[id] = (node.Is(ScalarOp::kBitCast) && IsNarrowFloat(node.type.dtype)) ||
                    (MovesNarrowFloats(node) &&
                     std::ranges::any_of(node.operands, [&](NodeId x) { return from_cast[x]; }));
  }
  std::vector<bool> to_cast(graph.size());
  std::vector<bool> carries(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!MovesNarrowFloats(graph[id])) continue;
    bool is_kept = graph.IsOutput(id);
    for (NodeId reader : graph.consumers(id)) {
      if (graph[reader].Is(ScalarOp::kBitCast) || to_cast[reader]) to_cast[id] = true;
      is_kept |= carries[reader];
    }
    carries[id] = to_cast[id] || (from_cast[id] && is_kept);
  }
  return carries;
}

}  // namespace cinn_like
