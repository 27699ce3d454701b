// What the files that implement Expr share. Nothing else includes this.
#pragma once

#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/hash/hash.h"
#include "hlir/expr.h"
#include "hlir/upper_bound.h"

namespace cinn_like {

using Addends = absl::InlinedVector<Addend, 8>;

// Beyond these an Expr counts as overflowed, so that no product of sums fills the memory.
inline constexpr size_t kMostAddends = 2048;
inline constexpr size_t kMostFactors = 128;

struct Expr::Sum {
  // Ordered by their atoms' fingerprints, with no atom twice and no coefficient 0.
  std::vector<Addend> addends;
  uint64_t fingerprint = 0;
  Range range;
  int64_t divisor = 0;
  int64_t hint = 0;
};

class ExprTable {
 public:
  // Orders and collects the addends, and nothing more.
  static Expr MakeSum(Addends addends, int64_t constant);
  // Takes an atom whose derived fields, other than `quotient`, are not yet set.
  static Expr MakeAtom(Atom atom);
};

// Remembers the recent results of one operation on this thread. Planning asks the same questions
// for each merge that it tries, and for each layer of a model.
template <Expr (*kOperation)(Expr, Expr)>
Expr Remembered(Expr a, Expr b) {
  struct Entry {
    Expr a, b, result;
    bool filled = false;
  };
  thread_local std::vector<Entry> entries(1024);
  Entry& entry = entries[absl::Hash<std::pair<Expr, Expr>>()({a, b}) % 1024];
  if (!entry.filled || entry.a != a || entry.b != b) entry = {a, b, kOperation(a, b), true};
  return entry.result;
}

// Applies the operation of an atom that is no symbol.
Expr Rebuild(Atom::Kind kind, Expr a, Expr b);

// x == high * radix + low.
struct Split {
  Expr high, low;
  // `low` is provably in [0, radix).
  bool exact;
};
// Moves to `high` every part of x that is plainly a multiple of `radix`.
Split SplitAt(Expr x, int64_t radix);

// The rules for a dividend that is one quotient or remainder. They hold for any divisors.
std::optional<Expr> DivideNested(Expr x, Expr d);
std::optional<Expr> RemainderNested(Expr x, Expr m);

// For a divisor that is not constant.
Expr DivideByOpen(Expr dividend, Expr d);
Expr RemainderByOpen(Expr dividend, Expr m);
// a / b where one divides the other as a product, as in 6*n*m / (2*n).
std::optional<Expr> DivideAddends(Addend a, Addend b);

// Puts digits back together: x%m + m*(x/m) is x.
Expr RecombineDigits(Expr sum);

// False for anything but a size. It relates quotients, minima and maxima to their operands.
bool IsProvablyNegativeSize(Expr expr);

// Splits a product into atoms that are not products.
absl::InlinedVector<const Atom*, 4> FactorsOf(const Atom* atom);

// Interval arithmetic, where an unbounded end stays unbounded and an overflow becomes so.
Range AddRanges(Range a, Range b);
Range MultiplyRanges(Range a, Range b);
Range DivideRange(Range range, int64_t divisor);

}  // namespace cinn_like
