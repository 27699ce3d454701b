#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// Whether each result is an element of an operand, so that rounding may come before it or after.
bool OnlyMoves(const Node& node) {
  const auto* reduce = node.As<op::Reduce>();
  return IsView(node) || node.Is<op::Concat>() || node.Is<op::Gather>() || node.Is(kCopy) ||
         (reduce != nullptr && reduce->picks_element() && FieldCount(reduce->combiner) == 1);
}

// Whether the op's results need no more range than its operands, or a product's.
bool IsTame(const Node& node) {
  return std::ranges::any_of(
      std::array{kAdd, kSub, kMul, kMax, kMin, kNeg, kAbs, kSelect, kSigmoid, kTanh},
      [&](ScalarOp op) { return node.Is(op); });
}

// Whether `dtype` would leave few digits or none of a float32 tensor, or of one of its rows or
// columns. What is computed from such a one may be scaled up again, as by a norm. Small weights
// among larger ones lose only what rounding those does.
bool Underflows(const Tensor& weights, DType dtype) {
  if (weights.size() == 0) return false;
  const bool has_rows = weights.shape().size() > 1;
  // The greatest magnitudes for each position on the first axis, and on the last.
  std::vector<float> rows(has_rows ? weights.shape().front() : 1);
  std::vector<float> columns(has_rows ? weights.shape().back() : 1);
  const char* at = weights.data();
  for (float& row : rows) {
    for (int64_t done = 0; done < weights.size() / std::ssize(rows); done += std::ssize(columns)) {
      for (float& column : columns) {
        float x = 0;
        std::memcpy(&x, std::exchange(at, at + sizeof(x)), sizeof(x));
        row = std::max(row, std::abs(x));
        column = std::max(column, std::abs(x));
      }
    }
  }
  const float least_normal = dtype == kF16 ? 0x1p-14F : 0x1p-126F;
  const auto is_subnormal = [&](float greatest) { return greatest > 0 && greatest < least_normal; };
  // One element is no row.
  const auto has_subnormal = [&](const std::vector<float>& lines) {
    return std::ssize(lines) < weights.size() && std::ranges::any_of(lines, is_subnormal);
  };
  return is_subnormal(std::ranges::max(rows)) || has_subnormal(rows) || has_subnormal(columns);
}

// Gives every float32 node a form in both types. Those that nothing reads are dropped as dead code.
class Conversion {
 public:
  Conversion(const Graph& graph, DType dtype)
      : graph_(graph),
        dtype_(dtype),
        from_constants_(FromConstants(graph)),
        fates_(graph.size()),
        kinds_(graph.size()),
        narrow_(graph.size(), kKeep) {
    for (NodeId id = graph.size(); id-- > 0;) FindFate(id);
  }

  // Returns the float32 form.
  NodeId Convert(NodeId id, Rewriter& r) {
    const Node& node = graph_[id];
    if (node.type.dtype != kF32) return kKeep;
    const NodeId wide = r.Add(node.op, r.OperandsOf(node));
    kinds_[id] = IsComputedOutOfRange(id, wide, r) ? kOutOfRange : KindOf(id);
    if (node.Is<op::Constant>()) {
      narrow_[id] =
          kinds_[id] == kOutOfRange ? r.Cast(wide, dtype_) : Evaluated(r.Cast(wide, dtype_), r);
    } else if (OnlyMoves(node) || kinds_[id] == kNarrow) {
      Op op = node.op;
      if (auto* dot = std::get_if<op::Dot>(&op))
        *dot = {.sum = std::min(dot->sum, op::Dot::kUnrounded)};
      narrow_[id] = r.Add(std::move(op), NarrowOperands(node, r));
    } else {
      narrow_[id] = r.Cast(wide, dtype_);
      // A value that is stored in 16 bits for a dot need not be stored in 32 for the others.
      if (fates_[id].is_operand && kinds_[id] == kWide && !node.Is<op::Parameter>() &&
          !graph_.IsOutput(id))
        kinds_[id] = kNarrow;
    }
    return kinds_[id] == kNarrow ? r.Cast(narrow_[id], kF32) : wide;
  }

 private:
  enum Kind : uint8_t {
    kWide,
    // The 16-bit form is the value.
    kNarrow,
    // Constants, and views of them: a scalar that 16 bits hold exactly, any that they hold roughly,
    // and one that they would make infinite or flush.
    kExact,
    kRough,
    kOutOfRange,
  };

  struct Fate {
    // A dot reads all its elements as they are.
    bool is_operand = false;
    bool reaches_dot = false;
    // Nothing but sums and the like read it, or what they alone read.
    bool only_summed = false;
  };

  // An outer product gains nothing, and is how rotary embeddings multiply positions by frequencies.
  bool IsConvertibleDot(const Node& node) const {
    return node.Is<op::Dot>() && node.As<op::Dot>()->packing == op::Dot::kUnpacked &&
           graph_[node.operands[0]].type.dtype == kF32 &&
           graph_[node.operands[0]].type.shape.back() != 1;
  }

  void FindFate(NodeId id) {
    Fate& fate = fates_[id];
    fate.only_summed = !graph_.IsOutput(id);
    for (NodeId reader : graph_.consumers(id)) {
      const Node& node = graph_[reader];
      if (node.type.dtype != kF32) {
        fate.only_summed = false;
        continue;
      }
      const bool moves = OnlyMoves(node);
      const bool reads_all =
          !node.Is<op::Gather>() &&
          (!IsView(node) || node.type.elements().hint() >= graph_[id].type.elements().hint());
      fate.is_operand |=
          IsConvertibleDot(node) || (moves && reads_all && fates_[reader].is_operand);
      fate.reaches_dot |= IsConvertibleDot(node) || fates_[reader].reaches_dot;
      fate.only_summed &= (!moves && (node.Is<op::Reduce>() || node.Is<op::Scan>())) ||
                          (node.Is<op::Map>() && fates_[reader].only_summed);
    }
  }

  Kind KindOfConstant(const Tensor& value) const {
    const Scalar greatest = Scalar::FromDouble(kF32, GreatestFinite(value));
    const Scalar rounded = greatest.CastTo(dtype_);
    if (std::isinf(rounded.ToDouble())) return kOutOfRange;
    if (value.size() == 1 && rounded.CastTo(kF32) == greatest) return kExact;
    return Underflows(value, dtype_) ? kOutOfRange : kRough;
  }

  // For a dot's weights that the model computes, as by scaling or dequantising them.
  bool IsComputedOutOfRange(NodeId id, NodeId wide, const Rewriter& r) const {
    if (!from_constants_[id] || !fates_[id].is_operand || !graph_[id].Is<op::Map>()) return false;
    const std::optional<Tensor> value = ValueOfWeight(wide, r);
    return value && KindOfConstant(*value) == kOutOfRange;
  }

  Kind KindOf(NodeId id) const {
    const Node& node = graph_[id];
    if (const auto* constant = node.As<op::Constant>()) return KindOfConstant(constant->value);
    const auto count = [&](Kind kind) {
      return std::ranges::count_if(node.operands, [&](NodeId x) {
        return graph_[x].type.dtype == kF32 && kinds_[x] == kind;
      });
    };
    if (IsView(node) || node.Is(kCopy)) return kinds_[node.operands[0]];
    if (IsConvertibleDot(node)) return count(kOutOfRange) == 0 ? kNarrow : kWide;
    if ((node.Is<op::Concat>() || node.Is<op::Gather>()) && count(kOutOfRange) > 0)
      return kOutOfRange;
    if (node.Is<op::Gather>()) {
      const bool embeds =
          count(kRough) > 0 && graph_[node.operands[0]].type.rank() > 1 && fates_[id].reaches_dot;
      return embeds || count(kNarrow) > 0 ? kNarrow : kWide;
    }
    if (count(kNarrow) == 0 || count(kWide) + count(kOutOfRange) > 0) return kWide;
    if (node.Is<op::Concat>()) return kNarrow;
    if (node.Is<op::Reduce>()) return OnlyMoves(node) && fates_[id].is_operand ? kNarrow : kWide;
    // A bias may be rounded, but not a norm's mean or gain, or a coefficient.
    const bool rounds_constant = count(kRough) > 0 && !(node.Is(kAdd) && !AddsScalar(node));
    return IsTame(node) && !rounds_constant && !fates_[id].only_summed ? kNarrow : kWide;
  }

  bool AddsScalar(const Node& node) const {
    return std::ranges::any_of(node.operands, [&](NodeId x) {
      for (int step = 0; step < kMaxSteps && IsView(graph_[x]); ++step) x = graph_[x].operands[0];
      return graph_[x].Is<op::Constant>() && graph_[x].type.elements() == 1;
    });
  }

  std::vector<NodeId> NarrowOperands(const Node& node, const Rewriter& r) const {
    std::vector<NodeId> operands;
    for (NodeId x : node.operands)
      operands.push_back(graph_[x].type.dtype == kF32 ? narrow_[x] : r.CopyOf(x));
    return operands;
  }

  const Graph& graph_;
  const DType dtype_;
  const std::vector<bool> from_constants_;
  std::vector<Fate> fates_;
  std::vector<Kind> kinds_;
  std::vector<NodeId> narrow_;
};

}  // namespace

Graph ConvertPrecision(const Graph& graph, DType dtype) {
  CHECK(IsNarrowFloat(dtype));
  Conversion conversion(graph, dtype);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) { return conversion.Convert(id, r); });
}

Graph AllowTf32(const Graph& graph) {
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!node.Is<op::Dot>() || node.type.dtype != kF32) return kKeep;
    op::Dot dot = *node.As<op::Dot>();
    dot.tf32 = dot.packing == op::Dot::kUnpacked;
    return r.Add(dot, r.OperandsOf(node));
  });
}

}  // namespace cinn_like
