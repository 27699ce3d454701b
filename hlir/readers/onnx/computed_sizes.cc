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

bool ComputedSizes::IsComputed(Expr size) const {
  return std::ranges::any_of(builder_.nesting().symbols,
                             [&](Expr x) { return !x.is_constant() && size.DependsOn(x); });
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
  if (node.Is<op::Concat>() || node.Is<op::Reshape>() || node.Is<op::View>()) return true;
  // Narrower integers would wrap where sizes do not. Two values that are both new, such as two
  // times of day, need not be within the limits on sizes.
  const auto is_new = [&](NodeId x) {
    return !known_.ExtentsOf(x).ok() && !Recall(x, /*saturates=*/false);
  };
  return (node.Is(kCast) || node.Is(kAdd) || node.Is(kSub) || node.Is(kMul)) &&
         node.type.dtype == kI64 && std::ranges::count_if(node.operands, is_new) <= 1;
}

std::optional<Value> ComputedSizes::Recall(NodeId id, bool saturates) {
  const auto found = stand_ins_.find({id, saturates});
  if (found == stand_ins_.end()) return std::nullopt;
  const std::vector<Expr>& symbols = builder_.nesting().symbols;
  const auto& [value, count, last] = found->second;
  const bool is_in_scope = count <= symbols.size() && (count == 0 || symbols[count - 1] == last);
  return is_in_scope ? std::optional(value) : std::nullopt;
}

Value ComputedSizes::StandInFor(Value x, Sign sign, int depth) {
  if (!builder_.status().ok() || known_.ExtentsOf(x.id()).ok()) return x;
  const bool saturates = sign == Sign::kSaturating;
  if (const std::optional<Value> known = Recall(x.id(), /*saturates=*/false)) return *known;
  if (const std::optional<Value> known = Recall(x.id(), saturates)) return *known;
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
    const Range range = {sign == Sign::kNotNegative ? 0 : -kMaxElements, kMaxElements};
    const Value read = saturates ? Clamp(Converted(x, kI64), builder_.Extent(range.min),
                                         builder_.Extent(range.max))
                                 : x;
    const Value list = ExtentList(builder_, ReadSizes(read, range, kTypicalExtent));
    stand_in = Converted(Reshape(list, x.shape()), x.dtype());
  }
  const std::vector<Expr>& symbols = builder_.nesting().symbols;
  stand_ins_.insert_or_assign(
      std::pair(x.id(), saturates),
      StandIn{stand_in, symbols.size(), symbols.empty() ? 0 : symbols.back()});
  return stand_in;
}

}  // namespace cinn_like
