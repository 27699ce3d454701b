#include "hlir/readers/onnx/restrictions.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "hlir/expr_sizes.h"
#include "hlir/extent_limits.h"

namespace cinn_like {
namespace {

// A dimension's divisor grows by at most this factor at once. Each remainder needs a proof.
constexpr int64_t kLongestPeriod = 128;
// The least size that a stack of strided windows takes leaves one element at its end. The typical
// size should leave several, and more if one sample of the input stays small, as a sound's does.
constexpr Range kTypicalOverLeast = {2, 32};
constexpr int64_t kSmallSample = 1 << 14;

bool DependsOnlyOn(Expr size, const Atom* symbol) {
  const std::vector<const Atom*> symbols = SymbolsOf(size);
  return !symbols.empty() && std::ranges::count(symbols, symbol) == std::ssize(symbols);
}

// A requirement on one dimension. It counts sizes in units of that dimension's divisor.
class OneDimension {
 public:
  OneDimension(const Atom* symbol, Expr slack, int64_t& effort)
      : symbol_(symbol),
        slack_(slack),
        units_{CeilDiv(symbol->range.min, symbol->divisor).value(),
               symbol->range.max / symbol->divisor},
        effort_(effort) {}

  // The dimension without those sizes at its ends, or between multiples, that provably do not fit.
  // Up to `small_size`, a larger typical size costs little.
  Expr Narrowest(int64_t small_size = 0) {
    if (FailsThroughout(units_.min, units_.max)) return Expr::Of(symbol_);
    const int64_t period = Period();
    const int64_t divisor = symbol_->divisor * period;
    const int64_t least =
        CeilDiv(FirstNotFailing(units_.min, units_.max), period).value() * divisor;
    int64_t most = FirstNotFailing(units_.max, units_.min) / period * divisor;
    // No tensor comes near the end of an unbounded range, so that end is not worth moving.
    if (most > kMaxElements / 2) most = symbol_->range.max;
    if (least > most ||
        (period == 1 && least <= units_.min * divisor && most >= units_.max * divisor))
      return Expr::Of(symbol_);
    const int64_t ample =
        std::clamp(small_size, least * kTypicalOverLeast.min, least * kTypicalOverLeast.max);
    const int64_t hint =
        least > symbol_->range.min ? std::max(symbol_->hint, ample) : symbol_->hint;
    return Expr::Symbol(symbol_->name, {least, most}, divisor,
                        CeilDiv(hint, divisor).value() * divisor);
  }

 private:
  bool FailsAt(Expr units) {
    effort_ += CountOperations(slack_);
    const Expr slack = Substitution{{Expr::Of(symbol_), units * symbol_->divisor}}(slack_);
    return slack.valid() && ProvablyLess(slack, 0);
  }

  bool FailsThroughout(int64_t one_end, int64_t other_end) {
    return FailsAt(Expr::Symbol("", {std::min(one_end, other_end), std::max(one_end, other_end)}));
  }

  // Going from one end of the range towards the other, where not all can fail.
  int64_t FirstNotFailing(int64_t from, int64_t towards) {
    if (!FailsAt(from)) return from;
    int64_t failing = from;
    while (std::abs(towards - failing) > 1) {
      const int64_t middle = std::midpoint(failing, towards);
      (FailsThroughout(from, middle) ? failing : towards) = middle;
    }
    return towards;
  }

  // A number whose multiples alone can fit.
  int64_t Period() {
    int64_t period = 0;
    const int64_t last = std::min(units_.max, units_.min + kLongestPeriod);
    for (int64_t units = units_.min; units <= last && period != 1; ++units) {
      if (!FailsAt(units)) period = std::gcd(period, units);
    }
    if (period == 0 || period > kLongestPeriod) return 1;
    const Expr multiple = Expr::Symbol("", {units_.min / period, units_.max / period}) * period;
    for (int64_t remainder = 1; remainder < period; ++remainder) {
      if (!FailsAt(multiple + remainder)) return 1;
    }
    return period;
  }

  const Atom* symbol_;
  const Expr slack_;
  const Range units_;
  int64_t& effort_;
};

class InputRestriction {
 public:
  InputRestriction(const std::set<std::string>& kept, std::vector<op::Parameter>& inputs,
                   ModelNotes& notes, int64_t& effort)
      : kept_(kept), inputs_(inputs), notes_(notes), effort_(effort) {
    for (const op::Parameter& input : inputs) {
      for (Expr extent : input.type.shape) {
        for (const Atom* symbol : SymbolsOf(extent)) ranks_.emplace(symbol->name, ranks_.size());
      }
    }
  }

  void Meet(const SizeRequirement& requirement) {
    // What a run computes says nothing of the inputs.
    for (const Atom* symbol : SymbolsOf(requirement.slack)) {
      if (!ranks_.contains(symbol->name)) return;
    }
    if (requirement.equal && Equate(Current(requirement.equal->first),
                                    Current(requirement.equal->second), requirement.node)) {
      return;
    }
    const Expr slack = Current(requirement.slack);
    const std::vector<const Atom*> symbols = SymbolsOf(slack);
    if (symbols.empty() || !DependsOnlyOn(slack, symbols[0])) return;
    const Atom& old = *symbols[0];
    const Expr narrowed = OneDimension(&old, slack, effort_).Narrowest(SmallSizeOf(old));
    if (narrowed.atom() == &old || (narrowed.is_constant() && kept_.contains(old.name))) return;
    if (narrowed.is_constant()) tied_by_[old.name] = requirement.node;
    replacements_[&old] = narrowed;
    DimensionCauses& causes = notes_.causes[old.name];
    if (narrowed.range().min != old.range.min) causes.min = requirement.node;
    if (narrowed.range().max != old.range.max) causes.max = requirement.node;
    if (narrowed.divisor() != old.divisor) causes.divisor = requirement.node;
  }

  bool Finish() {
    for (auto& [name, type] : inputs_) {
      for (int axis = 0; axis < type.rank(); ++axis) {
        for (const Atom* symbol : SymbolsOf(type.shape[axis])) {
          const auto tie = tied_by_.find(symbol->name);
          if (tie != tied_by_.end()) notes_.tied_axes.try_emplace({name, axis}, tie->second);
        }
        type.shape[axis] = Current(type.shape[axis]);
      }
    }
    return !replacements_.empty();
  }

 private:
  Expr Current(Expr size) {
    return ExprRewriter([&](const Atom* atom, ExprRewriter& rewrite) -> std::optional<Expr> {
      ++effort_;
      const auto found = replacements_.find(atom);
      return found == replacements_.end() ? std::nullopt : std::optional(rewrite(found->second));
    })(size);
  }

  // The size up to which the inputs that have this dimension are small, but for their first axis.
  int64_t SmallSizeOf(const Atom& symbol) {
    int64_t size = kSmallSample;
    for (const op::Parameter& input : inputs_) {
      bool has_it = false;
      int64_t room = kSmallSample;
      for (int axis = 0; axis < input.type.rank(); ++axis) {
        const Expr extent = Current(input.type.shape[axis]);
        if (extent.DependsOn(Expr::Of(&symbol))) {
          has_it = true;
        } else if (axis > 0) {
          room /= std::max<int64_t>(extent.hint(), 1);
        }
      }
      if (has_it) size = std::min(size, room);
    }
    return size;
  }

  bool CanReplace(Expr size, Expr other) const {
    const Atom* symbol = size.atom();
    return symbol != nullptr && symbol->kind == Atom::kSymbol && !other.DependsOn(size) &&
           CheckExtent(other).ok() && other.range().max >= 0 && !kept_.contains(symbol->name);
  }

  // What was known of the dimension that goes is found again by the next reading.
  bool Equate(Expr a, Expr b, const std::string& node) {
    // Of two dimensions, the one that the inputs name first stays.
    if (CanReplace(b, a) && (!CanReplace(a, b) || ranks_[a.atom()->name] < ranks_[b.atom()->name]))
      std::swap(a, b);
    if (!CanReplace(a, b)) return false;
    replacements_[a.atom()] = b;
    tied_by_[a.atom()->name] = node;
    return true;
  }

  const std::set<std::string>& kept_;
  std::vector<op::Parameter>& inputs_;
  ModelNotes& notes_;
  int64_t& effort_;
  // A replacement may hold symbols that have been replaced since.
  absl::flat_hash_map<const Atom*, Expr> replacements_;
  // Both are by a dimension's name.
  absl::flat_hash_map<std::string, size_t> ranks_;
  absl::flat_hash_map<std::string, std::string> tied_by_;
};

}  // namespace

bool RestrictInputs(const std::vector<SizeRequirement>& requirements,
                    const std::set<std::string>& kept, std::vector<op::Parameter>& inputs,
                    ModelNotes& notes, int64_t& effort) {
  InputRestriction restriction(kept, inputs, notes, effort);
  for (const SizeRequirement& requirement : requirements) {
    if (effort > kMostImportEffort) break;
    restriction.Meet(requirement);
  }
  return restriction.Finish();
}

std::optional<int64_t> OnlySizeThatFits(const Atom* symbol, Expr slack) {
  if (!DependsOnlyOn(slack, symbol)) return std::nullopt;
  int64_t effort = 0;
  const Expr narrowed = OneDimension(symbol, slack, effort).Narrowest();
  return narrowed.is_constant() ? std::optional(narrowed.value()) : std::nullopt;
}

}  // namespace cinn_like
