#include "hlir/expr_table.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>
#include <tuple>

namespace cinn_like {
namespace {

__extension__ using Wide = __int128;

constexpr Range kUnbounded;

int64_t Saturate(Wide value) {
  return static_cast<int64_t>(std::clamp<Wide>(value, kUnbounded.min, kUnbounded.max));
}

uint64_t Mix(uint64_t state, uint64_t value) {
  state = (state ^ value) * 0x9e3779b97f4a7c15ULL + 0x632be59bd9b4e019ULL;
  return state ^ state >> 29;
}

// Keeps one of each T for the life of the process.
template <typename T>
class Pool {
 public:
  template <typename Matches, typename Make>
  const T* Intern(uint64_t fingerprint, const Matches& matches, const Make& make) {
    const std::lock_guard lock(mutex_);
    // A collision moves on to the next key.
    for (uint64_t key = fingerprint;; ++key) {
      const T*& entry = by_key_[key];
      if (entry == nullptr) return entry = &entries_.emplace_back(make(key));
      if (matches(*entry)) return entry;
    }
  }

  static Pool& Get() {
    static auto* const kPool = new Pool;
    return *kPool;
  }

 private:
  std::mutex mutex_;
  std::deque<T> entries_;
  absl::flat_hash_map<uint64_t, const T*> by_key_;
};

// The hint of an atom that is no symbol is derived.
auto Identity(const Atom& atom) {
  return std::tuple_cat(std::tie(atom.kind, atom.a, atom.b, atom.name, atom.range, atom.divisor),
                        std::tuple(atom.kind == Atom::kSymbol ? atom.hint : 0, atom.counts_sms));
}

int64_t DeriveHint(const Atom& atom) {
  const int64_t a = atom.a.hint();
  const int64_t b = atom.b.hint();
  if (atom.kind == Atom::kProduct) return Saturate(Wide{a} * b);
  return atom.kind == Atom::kInvalid ? 0 : Rebuild(atom.kind, a, b).constant_part();
}

}  // namespace

Range AddRanges(Range a, Range b) {
  const bool no_min = a.min == kUnbounded.min || b.min == kUnbounded.min;
  const bool no_max = a.max == kUnbounded.max || b.max == kUnbounded.max;
  return {no_min ? kUnbounded.min : Saturate(Wide{a.min} + b.min),
          no_max ? kUnbounded.max : Saturate(Wide{a.max} + b.max)};
}

Range MultiplyRanges(Range a, Range b) {
  const auto times = [](int64_t x, int64_t y) { return Saturate(Wide{x} * y); };
  const auto [min, max] = std::minmax(
      {times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
  // An unbounded end times -1 is the one product that stops short of the other end.
  return {min == -kUnbounded.max ? kUnbounded.min : min, max};
}

uint64_t Expr::fingerprint() const { return Mix(sum_ ? sum_->fingerprint : 0, constant_); }

Expr ExprTable::MakeSum(Addends addends, int64_t constant) {
  std::sort(addends.begin(), addends.end(), [](const Addend& a, const Addend& b) {
    return a.atom->fingerprint < b.atom->fingerprint;
  });
  Addends collected;
  for (const Addend& addend : addends) {
    if (collected.empty() || collected.back().atom != addend.atom) {
      collected.push_back({0, addend.atom});
    }
    int64_t& coefficient = collected.back().coefficient;
    if (__builtin_add_overflow(coefficient, addend.coefficient, &coefficient) ||
        coefficient == kUnbounded.min) {
      return Expr::Invalid();
    }
    if (coefficient == 0) collected.pop_back();
  }
  if (collected.empty()) return constant;
  if (collected.size() > kMostAddends) return Expr::Invalid();

  uint64_t fingerprint = 1;
  for (const Addend& addend : collected) {
    fingerprint = Mix(Mix(fingerprint, addend.atom->fingerprint), addend.coefficient);
  }
  const auto matches = [&](const Expr::Sum& sum) {
    return std::equal(sum.addends.begin(), sum.addends.end(), collected.begin(), collected.end());
  };
  const auto make = [&](uint64_t key) {
    Expr::Sum sum{{collected.begin(), collected.end()}, key, {0, 0}, 0};
    for (const auto& [coefficient, atom] : collected) {
      sum.range = AddRanges(sum.range, MultiplyRanges({coefficient, coefficient}, atom->range));
      int64_t divisor = 0;
      if (__builtin_mul_overflow(std::abs(coefficient), atom->divisor, &divisor))
        divisor = coefficient;
      sum.divisor = std::gcd(sum.divisor, divisor);
      sum.hint = Saturate(Wide{coefficient} * atom->hint + sum.hint);
    }
    return sum;
  };
  return {constant, Pool<Expr::Sum>::Get().Intern(fingerprint, matches, make)};
}

Expr ExprTable::MakeAtom(Atom atom) {
  if (atom.range.min == atom.range.max) return atom.range.min;
  uint64_t fingerprint = Mix(Mix(atom.kind, atom.a.fingerprint()), atom.b.fingerprint());
  for (char c : atom.name) fingerprint = Mix(fingerprint, static_cast<unsigned char>(c));
  for (int64_t fact : {atom.range.min, atom.range.max, atom.divisor, atom.hint}) {
    fingerprint = Mix(fingerprint, fact);
  }
  const auto matches = [&](const Atom& other) { return Identity(other) == Identity(atom); };
  // Deriving it may intern other atoms, so it cannot wait for the lock.
  const int64_t hint = atom.kind == Atom::kSymbol ? 0 : DeriveHint(atom);
  const auto make = [&](uint64_t key) {
    atom.fingerprint = key;
    if (atom.kind == Atom::kSymbol) return std::move(atom);
    atom.hint = hint;
    for (Expr operand : {atom.a, atom.b}) {
      for (const Addend& addend : operand.addends()) {
        if (addend.atom->kind == Atom::kSymbol) atom.symbols.push_back(addend.atom);
        atom.symbols.insert(atom.symbols.end(), addend.atom->symbols.begin(),
                            addend.atom->symbols.end());
      }
    }
    std::sort(atom.symbols.begin(), atom.symbols.end(),
              [](const Atom* a, const Atom* b) { return a->fingerprint < b->fingerprint; });
    atom.symbols.erase(std::unique(atom.symbols.begin(), atom.symbols.end()), atom.symbols.end());
    return std::move(atom);
  };
  return Expr::Of(Pool<Atom>::Get().Intern(fingerprint, matches, make));
}

absl::InlinedVector<const Atom*, 4> FactorsOf(const Atom* atom) {
  absl::InlinedVector<const Atom*, 4> factors;
  for (; atom->kind == Atom::kProduct; atom = atom->a.atom()) factors.push_back(atom->b.atom());
  factors.push_back(atom);
  return factors;
}

}  // namespace cinn_like
