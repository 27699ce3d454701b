#include <utility>
#include <vector>

#include "hlir/bit_cast.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewriter.h"

namespace cinn_like {
namespace {

NodeId Reinterpret(NodeId x, DType to, Rewriter& r) {
  if (r[x].type.dtype == to) return x;
  const auto* constant = r[x].As<op::Constant>();
  if (constant != nullptr && IsInteger(to))
    return r.Add(op::Constant{constant->value.Reinterpreted(to)}, {});
  return r.Add(op::Map{ScalarOp::kBitCast, to}, {x});
}

}  // namespace

Graph MoveBitsAsIntegers(const Graph& graph) {
  const std::vector<bool> carries = BitCarriers(graph);
  // The uint16 form of each carrier and bit-cast. Arithmetic goes on reading the float form.
  std::vector<NodeId> bits(graph.size(), kKeep);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const auto bits_of = [&](NodeId x) {
      return bits[x] != kKeep ? bits[x] : Reinterpret(r.CopyOf(x), kU16, r);
    };
    const Node& node = graph[id];
    const DType dtype = node.type.dtype;
    if (node.Is(ScalarOp::kBitCast) && SizeOf(dtype) == SizeOf(kU16)) {
      bits[id] = bits_of(node.operands[0]);
      return Reinterpret(bits[id], dtype, r);
    }
    if (!carries[id]) return kKeep;
    std::vector<NodeId> operands;
    for (NodeId x : node.operands)
      operands.push_back(graph[x].type.dtype == dtype ? bits_of(x) : r.CopyOf(x));
    bits[id] = r.Add(node.op, std::move(operands));
    return graph.IsOutput(id) ? Reinterpret(bits[id], dtype, r) : kKeep;
  });
}

}  // namespace cinn_like
