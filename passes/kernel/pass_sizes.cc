#include <algorithm>

#include "absl/strings/str_cat.h"
#include "hlir/expr_sizes.h"
#include "passes/kernel/kernel_passes.h"

namespace cinn_like::kir {
namespace {

// As Divisor in device.cuh has it.
constexpr int64_t kReciprocalScale = int64_t{1} << 62;

class SizePassing {
 public:
  explicit SizePassing(Kernel& kernel) : kernel_(kernel) {}

  std::optional<Expr> Replace(const Atom* atom, ExprRewriter& rewrite) {
    if (IsSize(atom)) return ParameterFor(Expr::Of(atom)).symbol;
    if (IsIndex(*atom)) {
      if (!HasOpenSize(atom->b)) return Expr::Of(atom);
      return Expr::Index(atom->name, std::min(atom->range.max, Range().max - 1) + 1);
    }
    if (atom->kind == Atom::kProduct) {
      const auto [size, rest] = SplitScale({1, atom});
      if (size == 1) return std::nullopt;
      const Expr scale = ParameterFor(size).symbol;
      return scale * rewrite(rest);
    }
    if ((atom->kind != Atom::kDiv && atom->kind != Atom::kMod) || atom->b.is_constant())
      return std::nullopt;
    const Expr dividend = rewrite(atom->a);
    const Expr divisor = IsSize(atom->b) ? Divisor(atom->b) : Max(rewrite(atom->b), 1);
    return atom->kind == Atom::kDiv ? dividend / divisor : dividend % divisor;
  }

 private:
  // What divides by 0 is masked, or belongs to a launch without blocks, so any result will do.
  Expr Divisor(Expr size) {
    const Expr positive = Max(size, 1);
    if (positive.is_constant()) return positive;
    SizeParameter& parameter = ParameterFor(positive);
    if (kernel_.index_type == kI32) parameter.reciprocal = (kReciprocalScale - 1) / positive + 1;
    return parameter.symbol;
  }

  SizeParameter& ParameterFor(Expr value) {
    std::vector<SizeParameter>& sizes = kernel_.sizes;
    const auto found = std::ranges::find(sizes, value, &SizeParameter::value);
    if (found != sizes.end()) return *found;
    // Only the sign matters from here on, and more would make the text depend on it.
    const int64_t least = value.range().min;
    const Range range{least < 0 ? Range().min : std::min<int64_t>(least, 1), Range().max};
    sizes.push_back({Expr::Symbol(absl::StrCat("size", sizes.size()), range), value});
    return sizes.back();
  }

  Kernel& kernel_;
};

}  // namespace

void PassSizes(Kernel& kernel) {
  SizePassing passing(kernel);
  ExprRewriter rewrite(
      [&](const Atom* atom, ExprRewriter& self) { return passing.Replace(atom, self); });
  for (Buffer& buffer : kernel.buffers) buffer.offset = rewrite(buffer.offset);
  ForEachInstruction(kernel, kernel.body, [&](Id id) {
    Instruction& instruction = kernel[id];
    instruction.index = rewrite(instruction.index);
    instruction.symbol = rewrite(instruction.symbol);
    // A binding's extent is not printed.
    instruction.second = instruction.opcode == Opcode::kBind ? 0 : rewrite(instruction.second);
  });
}

}  // namespace cinn_like::kir
