#include "hlir/readers/onnx/computed_sizes.h"

#include <algorithm>

#include "hlir/readers/dimensions.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

// Beyond this many ops, a value is read and not worked out from its operands.
constexpr int kLongestChain = 32;

bool IsShortList(const Type& type) {
  return IsSigned(type.dtype) && StaticShape(type.shape) && type.elements().value() <= kMaxRank;
}

}  // namespace

Expr AnyCount() { return Expr::Symbol("", kAnyExtent, 1, 2 * kTypicalExtent); }

Shape ComputedSizes::Of(Value list, Sign sign) {
  const Value stand_in = StandInFor(IsFloat(list.dtype()) ? Cast(list, kI64) : list, sign, 0);
  if (!builder_.status().ok()) return {};
  const absl::StatusOr<Shape> extents = known_.ExtentsOf(stand_in.id());
  if (!extents.ok()) builder_.Fail(extents.status());
  return extents.value_or(Shape());
}

bool ComputedSizes::IsOpaque(Value list) {
  return !known_.ExtentsOf(list.id()).ok() && !CanFollow(list.id());
}

Expr ComputedSizes::Count(Value count, Expr most) {
  if (!builder_.status().ok()) return 0;
  if (const absl::StatusOr<Shape> known = known_.ExtentsOf(count.id()); known.ok())
    return known->front();
  const Range range = {0, std::clamp<int64_t>(most.range().max, 0, kMaxElements)};
  const Shape read = ReadSizes(count, range, std::max(most.hint() / 2, int64_t{2}));
  return read.empty() ? 0 : read[0];
}

bool ComputedSizes::CanFollow(NodeId id) {
  using enum ScalarOp;
  const Node& node = builder_.graph()[id];
  const auto is_short = [&](NodeId x) { return IsShortList(builder_.graph()[x].type); };
  if (!is_short(id) || !std::ranges::all_of(node.operands, is_short)) return false;
  if (node.Is<op::Gather>()) return known_.Of(node.operands[1]).ok();
  // Narrower integers would wrap where sizes do not.
  const bool is_exact = node.Is(kCast) || node.Is(kAdd) || node.Is(kSub) || node.Is(kMul);
  return node.Is<op::Concat>() || node.Is<op::Reshape>() || node.Is<op::View>() ||
         (is_exact && node.type.dtype == kI64);
}

Value ComputedSizes::StandInFor(Value x, Sign sign, int depth) {
  if (!builder_.status().ok() || known_.ExtentsOf(x.id()).ok()) return x;
  const std::vector<Expr>& symbols = builder_.nesting().symbols;
  if (const auto found = stand_ins_.find(x.id()); found != stand_ins_.end()) {
    const auto& [value, count, last] = found->second;
    if (count <= symbols.size() && (count == 0 || symbols[count - 1] == last)) return value;
  }
  Value stand_in = x;
  if (depth < kLongestChain && CanFollow(x.id())) {
    const Node node = builder_.graph()[x.id()];
    const bool keeps_all =
        node.Is<op::Concat>() || node.Is<op::Reshape>() || node.Is(ScalarOp::kCast);
    Values operands;
    for (NodeId id : node.operands)
      operands.push_back(
          StandInFor(builder_.ValueOf(id), keeps_all ? sign : Sign::kAny, depth + 1));
    stand_in = builder_.Add(node.op, operands);
  }
  if (builder_.status().ok() && !known_.ExtentsOf(stand_in.id()).ok()) {
    const Range range = {sign == Sign::kAny ? -kMaxElements : 0, kMaxElements};
    const Value list = ExtentList(builder_, ReadSizes(x, range, kTypicalExtent));
    stand_in = Converted(Reshape(list, x.shape()), x.dtype());
  }
  stand_ins_.insert_or_assign(
      x.id(), StandIn{stand_in, symbols.size(), symbols.empty() ? 0 : symbols.back()});
  return stand_in;
}

}  // namespace cinn_like
