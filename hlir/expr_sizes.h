// Sizes: the Exprs that are known before a kernel starts, because they hold no index symbol.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "hlir/expr.h"

namespace cinn_like {

inline bool IsIndex(const Atom& atom) { return atom.kind == Atom::kSymbol && atom.b != 0; }
bool IsSize(const Atom* atom);
bool IsSize(Expr expr);
// Whether it holds a symbol that is no index, even if only in the extent of one.
bool HasOpenSize(Expr expr);
// The symbols in `expr`. One may come more than once.
std::vector<const Atom*> SymbolsOf(Expr expr);

// An addend as size * rest, where no factor of `rest` is a size. Either may be constant.
struct Scaled {
  Expr size = 1;
  Expr rest = 1;
};
Scaled SplitScale(Addend addend);
// `expr` as a sum of such products, with each `rest` once.
absl::InlinedVector<Scaled, 4> CollectScales(Expr expr);

// What to plan for. It is at least 1, and small enough to multiply by a size in bytes.
inline int64_t Typical(Expr size) {
  return std::clamp<int64_t>(size.is_constant() ? size.constant_part() : size.hint(), 1,
                             int64_t{1} << 56);
}

// A symbol that stands for `value`, and of which more is known. Whoever makes it sees to it that
// it is used only where `value` lies in `range`. It keeps `value` in its atom's `a`.
Expr Narrowed(Expr value, Range range, int64_t hint);

// The SMs that the device lets a resident grid fill, or the end of `range` if it has more.
Expr SmCount(Range range, int64_t hint);

// The same size in the model's own symbols, with a value whatever theirs are: a divisor that is not
// positive counts as 1.
Expr ForHost(Expr size);

// Rebuilds Exprs around replaced atoms. It remembers what it has done, so keep one for many Exprs.
class ExprRewriter {
 public:
  // Gives an atom's replacement, or nothing to have its operands or its extent rewritten.
  using Rule = std::function<std::optional<Expr>(const Atom*, ExprRewriter&)>;

  explicit ExprRewriter(Rule rule) : rule_(std::move(rule)) {}
  // Replaces a product of atoms, also where it is part of a larger one.
  static ExprRewriter Replacing(const Atom* product, Expr replacement);

  // Leaves an Expr without open sizes as it is.
  Expr operator()(Expr expr);

 private:
  Expr Apply(const Atom* atom);

  Rule rule_;
  absl::flat_hash_map<const Atom*, Expr> done_;
};

}  // namespace cinn_like
