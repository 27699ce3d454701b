#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/container/flat_hash_set.h"
#include "passes/lower/kernel_passes.h"

namespace cinn_like::kir {
namespace {

// The largest magnitude that arises while computing some Exprs, in whatever order their sums go.
class Magnitude {
 public:
  void Include(Expr expr) {
    double sum = std::abs(static_cast<double>(expr.constant_part()));
    for (const auto& [coefficient, atom] : expr.addends()) {
      const double most =
          std::max(-static_cast<double>(atom->range.min), static_cast<double>(atom->range.max));
      sum += std::abs(static_cast<double>(coefficient)) * most;
      if (atom->kind == Atom::kSymbol || !seen_.insert(atom).second) continue;
      Include(atom->a);
      Include(atom->b);
    }
    largest_ = std::max(largest_, sum);
  }

  double largest() const { return largest_; }

 private:
  double largest_ = 0;
  absl::flat_hash_set<const Atom*> seen_;
};

}  // namespace

void ChooseIndexType(Kernel& kernel) {
  Magnitude magnitude;
  ForEachInstruction(kernel, kernel.body, [&](Id id) {
    const Instruction& instruction = kernel[id];
    magnitude.Include(instruction.index);
    magnitude.Include(instruction.symbol);
    // A loop's counter takes one step past its limit.
    magnitude.Include(instruction.second +
                      (instruction.opcode == Opcode::kFor ? instruction.immediate : 0));
  });
  kernel.index_type = magnitude.largest() <= std::numeric_limits<int32_t>::max() ? kI32 : kI64;
}

}  // namespace cinn_like::kir
