#include "hlir/expr_bounds.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "hlir/expr_sizes.h"

namespace cinn_like {
namespace {

constexpr double kLargestPlannedIndex = 0x1p56;

class IndexMeter {
 public:
  // Visits each atom once.
  int DepthOf(Expr expr) {
    too_large |= LargestPartialSum(expr) > kLargestPlannedIndex && !HasOpenSize(expr);
    int depth = 0;
    for (const Addend& addend : expr.addends()) depth = std::max(depth, DepthOf(addend.atom));
    return depth;
  }

  int divisions = 0;
  bool too_large = false;

 private:
  int DepthOf(const Atom* atom) {
    if (atom->kind == Atom::kSymbol || IsSize(atom)) return 0;
    if (const auto found = depths_.find(atom); found != depths_.end()) return found->second;
    const int own = atom->kind == Atom::kDiv || atom->kind == Atom::kMod ? 1 : 0;
    divisions += own;
    const int depth = own + std::max(DepthOf(atom->a), DepthOf(atom->b));
    return depths_[atom] = depth;
  }

  absl::flat_hash_map<const Atom*, int> depths_;
};

}  // namespace

double LargestValue(const Atom* atom) {
  return std::max(-static_cast<double>(atom->range.min), static_cast<double>(atom->range.max));
}

double LargestPartialSum(Expr expr) {
  double sum = std::abs(static_cast<double>(expr.constant_part()));
  for (const auto& [coefficient, atom] : expr.addends())
    sum += std::abs(static_cast<double>(coefficient)) * LargestValue(atom);
  return sum;
}

bool IsTooIntricate(Expr index, IndexBudget budget) {
  return IsTooIntricate(absl::MakeConstSpan(&index, 1), budget);
}

bool IsTooIntricate(absl::Span<const Expr> coordinates, IndexBudget budget) {
  IndexMeter meter;
  for (Expr coordinate : coordinates) {
    if (!coordinate.valid() || meter.DepthOf(coordinate) > budget.depth) return true;
  }
  return meter.divisions > budget.divisions || meter.too_large;
}

}  // namespace cinn_like
