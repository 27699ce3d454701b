// The one integer algebra: extents, indices, masks and launch sizes are all Exprs.
//
// An Expr is a constant plus a sum of coefficient * atom, kept in a canonical form and interned, so
// that `==` is a pointer comparison and doubles as a proof of equality. Unequal Exprs may still
// have equal values: every query here is sound, and none is complete.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace cinn_like {

// Both ends are included. The ends of int64 stand for "unbounded".
struct Range {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();

  friend bool operator==(const Range&, const Range&) = default;
};

struct Atom;

struct Addend {
  int64_t coefficient;
  const Atom* atom;

  friend bool operator==(const Addend&, const Addend&) = default;
};

class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)

  // An unknown with these facts. Proofs never use `hint`; costs may. Equal arguments give the same
  // symbol.
  static Expr Symbol(std::string name, Range range, int64_t divisor = 1, int64_t hint = 0);
  // A symbol that runs over [0, extent).
  static Expr Index(absl::string_view name, Expr extent);
  // What overflow and division by a non-positive constant give. It spreads through all arithmetic.
  static Expr Invalid();
  static Expr Of(const Atom* atom);

  bool valid() const;
  bool is_constant() const { return sum_ == nullptr; }
  // The value of an Expr that is constant.
  int64_t value() const;

  int64_t constant_part() const { return constant_; }
  Expr variable_part() const { return {0, sum_}; }
  absl::Span<const Addend> addends() const;
  // The atom, if this is exactly one; else null.
  const Atom* atom() const;

  Range range() const;
  // A number that provably divides every value; 0 for the constant 0.
  int64_t divisor() const;
  bool DependsOn(Expr symbol) const;
  // The value when each symbol takes its hint.
  int64_t hint() const;

  // Such as "4*n + m/2 + 1", where / and % are floored.
  std::string ToString() const;

  friend bool operator==(const Expr&, const Expr&) = default;
  // The same in every process, so that it may order things.
  uint64_t fingerprint() const;
  template <typename H>
  friend H AbslHashValue(H state, const Expr& expr) {
    return H::combine(std::move(state), expr.constant_, expr.sum_);
  }

  friend Expr operator+(Expr a, Expr b);
  friend Expr operator*(Expr a, Expr b);

 private:
  struct Sum;
  friend class ExprTable;
  Expr(int64_t constant, const Sum* sum) : constant_(constant), sum_(sum) {}

  int64_t constant_ = 0;
  const Sum* sum_ = nullptr;
};

// A part of an Expr that is not a sum. Atoms live as long as the process.
struct Atom {
  enum Kind : uint8_t { kSymbol, kProduct, kDiv, kMod, kMin, kMax, kXor, kInvalid };

  Kind kind = kInvalid;
  // The operands. An index symbol keeps its extent in `b`.
  Expr a, b;
  std::string name;
  Range range;
  int64_t divisor = 1;
  int64_t hint = 0;
  // Of a symbol: the device gives its value, and not the model's inputs. See SmCount.
  bool counts_sms = false;

  // Derived from the above.
  uint64_t fingerprint = 0;
  std::vector<const Atom*> symbols;
  // For kMod, a / b.
  Expr quotient;
};

Expr operator+(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
inline Expr operator-(Expr a) { return a * -1; }
inline Expr operator-(Expr a, Expr b) { return a + -b; }
// Floored. A divisor that is not constant is taken to be positive.
Expr operator/(Expr a, Expr b);
Expr operator%(Expr a, Expr b);
inline Expr CeilDiv(Expr a, Expr b) { return (a + b - 1) / b; }
Expr Min(Expr a, Expr b);
Expr Max(Expr a, Expr b);
// For the swizzles of shared memory. Both must be provably in [0, 2^62).
Expr Xor(Expr a, Expr b);
Expr Product(absl::Span<const Expr> factors);

bool ProvablyLess(Expr a, Expr b);
inline bool ProvablyAtMost(Expr a, Expr b) { return ProvablyLess(a, b + 1); }
inline bool ProvablyDivisible(Expr a, Expr b) { return a % b == 0; }

// Replaces symbols and simplifies again. It remembers what it has done, so keep one for many Exprs.
// The result is right wherever each replacement lies in the range of its symbol.
class Substitution {
 public:
  Substitution() = default;
  Substitution(std::initializer_list<std::pair<Expr, Expr>> replacements);

  // Call this before any Expr with `symbol` in it is substituted.
  void Replace(Expr symbol, Expr replacement) { done_[symbol.atom()] = replacement; }
  Expr operator()(Expr expr);

 private:
  Expr Apply(const Atom* atom);

  absl::flat_hash_map<const Atom*, Expr> done_;
};

}  // namespace cinn_like
