#include <algorithm>
#include <cstdlib>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "hlir/expr_bounds.h"
#include "hlir/expr_sizes.h"
#include "passes/kernel/kernel_passes.h"

namespace cinn_like::kir {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
// Half of what fits, which covers the rounding of sums in doubles.
constexpr int64_t kLargestWide = int64_t{1} << 62;
// An atom with no larger a range is bounded by that, whatever the sizes.
constexpr double kSmallRange = 1 << 10;

// Finds what may pass `limit` while a kernel computes its indices, in whatever order their sums go.
class Overflows {
 public:
  Overflows(const Kernel& kernel, int64_t limit) : limit_(limit) {
    for (const Buffer& buffer : kernel.buffers) {
      if (!buffer.offset.is_constant()) Include(buffer.offset);
    }
    ForEachInstruction(kernel, kernel.body, [&](Id id) {
      const Instruction& instruction = kernel[id];
      Include(instruction.index);
      Include(instruction.symbol);
      // A loop's counter takes one step past its limit.
      Include(instruction.second +
              (instruction.opcode == Opcode::kFor ? instruction.immediate : 0));
      // On a CPU, the lanes of a vector lie `second` apart.
      if (instruction.lanes > 1 && instruction.opcode != Opcode::kBind)
        Include(instruction.index + instruction.second * kernel.lane);
    });
  }

  // Sizes that may pass the limit. No part of an index does unless one of them does.
  std::vector<Expr> Bounds() const {
    std::vector<Expr> bounds;
    for (Expr variable : order_) {
      const Expr bound = variable + constants_.at(variable);
      if (bound.range().max <= limit_) continue;
      const auto covers = [](Expr a, Expr b) { return (a - b).range().min >= 0; };
      if (std::ranges::any_of(bounds, [&](Expr other) { return covers(other, bound); })) continue;
      std::erase_if(bounds, [&](Expr other) { return covers(bound, other); });
      bounds.push_back(bound);
    }
    return bounds;
  }

 private:
  void Include(Expr expr) {
    for (const auto& [coefficient, atom] : expr.addends()) {
      if (atom->kind == Atom::kSymbol || !seen_.insert(atom).second) continue;
      Include(atom->a);
      Include(atom->b);
    }
    if (LargestPartialSum(expr) > static_cast<double>(limit_)) AddBound(Magnitude(expr));
  }

  void AddBound(Expr bound) {
    const auto [found, added] = constants_.try_emplace(bound.variable_part(), 0);
    if (added) order_.push_back(found->first);
    found->second = std::max(found->second, bound.constant_part());
  }

  Expr Magnitude(Expr expr) {
    Expr sum = Max(expr.constant_part(), -Expr(expr.constant_part()));
    for (const auto& [coefficient, atom] : expr.addends()) {
      if (!magnitudes_.contains(atom)) magnitudes_.emplace(atom, Magnitude(atom));
      sum = sum + magnitudes_.at(atom) * std::abs(coefficient);
    }
    return sum;
  }

  Expr Magnitude(const Atom* atom) {
    const Expr self = Expr::Of(atom);
    if (IsSize(atom)) return atom->range.min >= 0 ? self : Max(self, -self);
    if (LargestValue(atom) <= kSmallRange || atom->kind == Atom::kXor || !HasOpenSize(self))
      return Max(atom->range.max, -Expr(atom->range.min));
    const Expr a = Magnitude(atom->a);
    const Expr b = Magnitude(atom->b);
    switch (atom->kind) {
      case Atom::kSymbol:
      case Atom::kMod:
        return b;
      case Atom::kProduct:
        return a * b;
      case Atom::kDiv:
        return IsSize(atom->b) ? a / Max(atom->b, 1) + 1 : a;
      default:
        return Max(a, b);
    }
  }

  const int64_t limit_;
  absl::flat_hash_set<const Atom*> seen_;
  absl::flat_hash_map<const Atom*, Expr> magnitudes_;
  // Bounds that differ only in their constants count once.
  absl::flat_hash_map<Expr, int64_t> constants_;
  std::vector<Expr> order_;
};

}  // namespace

void ChooseIndexType(Kernel& kernel, bool may_guard) {
  std::vector<Expr> bounds = Overflows(kernel, kLargest).Bounds();
  const bool narrow = std::ranges::all_of(
      bounds, [&](Expr bound) { return may_guard && bound.valid() && bound.hint() <= kLargest; });
  kernel.index_type = narrow ? kI32 : kI64;
  // The grid has the same limit under either type.
  if (!narrow) bounds.assign(may_guard && kernel.blocks.range().max > kLargest, kernel.blocks);
  for (Expr bound : bounds) kernel.conditions.push_back(kLargest - bound);
}

void ProveIndices(Kernel& kernel) {
  if (kernel.index_type == kI32) return;
  for (Expr bound : Overflows(kernel, kLargestWide).Bounds()) {
    const Expr slack = kLargestWide - bound;
    kernel.indices_fit &= slack.valid() && slack.range().max >= 0;
    kernel.index_slacks.push_back(slack);
  }
}

}  // namespace cinn_like::kir
