#include "passes/analysis/halo.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "passes/analysis/image_axes.h"

namespace cinn_like {
namespace {

// A source that is read at fewer shifts is computed where it is needed.
constexpr size_t kFewestShifts = 2;

// The results [first, last] on an axis.
struct Interval {
  bool empty() const { return first > last; }

  int64_t first;
  int64_t last;
};

// The results whose element at this shift lies before the image, within it, and after it.
std::array<Interval, 3> Regions(const ImageAxis& axis, int64_t shift) {
  const auto first_from = [&](int64_t element) {
    return std::min(DivideUp(std::max<int64_t>(element - shift, 0), axis.stride), axis.results);
  };
  const int64_t begin = first_from(0);
  const int64_t end = first_from(axis.elements);
  return {{{0, begin - 1}, {begin, end - 1}, {end, axis.results - 1}}};
}

// Taps differ in their guards and selects, since each tests only the edges that it can meet. Within
// one region of the results those tests are all constant. So this folds a term once for the region
// that is inside the image and once for each that is outside, and numbers equal results equally.
class TapFinder {
 public:
  TapFinder(const Group& group, Halo axes) : group_(group), halo_(std::move(axes)) {
    Substitution in_pixels{{group.row(), halo_.row()}};
    for (const Term& term : group.terms) {
      Facts own{.position = in_pixels(term.position)};
      own.varies = halo_.VariesByPixel(own.position) || term.kind == Term::kResult;
      if (term.kind == Term::kLoad && own.varies) {
        own.load = AsShifted(group, term, halo_, in_pixels);
        if (own.load) own.shift = own.load->shift;
        own.mixes = !own.load;
      }
      for (TermId operand : term.operands) {
        const Facts& from = facts_[operand];
        own.varies |= from.varies;
        own.mixes |= from.mixes || (own.shift && from.shift && own.shift != from.shift);
        if (from.shift) own.shift = from.shift;
      }
      own.varies |= term.guard != kNoTerm && facts_[term.guard].varies;
      facts_.push_back(own);
    }
  }

  std::optional<Halo> Run() && {
    std::map<TermId, std::set<Shift>> shifts;
    for (TermId id = 0; id < group_.terms.size(); ++id) {
      Facts& own = facts_[id];
      if (own.shift && !own.mixes) own.source = AsSource(id);
      if (own.source) shifts[own.source->value].insert(*own.shift);
    }
    for (Facts& own : facts_) {
      if (own.source && shifts[own.source->value].size() < kFewestShifts) own.source.reset();
    }
    std::vector<TermId> roots;
    for (const Stage& stage : group_.stages) roots.push_back(stage.value);
    const std::vector<bool> needed =
        TermsBehind(group_, roots, [&](TermId id) { return facts_[id].source.has_value(); });
    for (TermId id = 0; id < group_.terms.size(); ++id) {
      if (needed[id] && facts_[id].source) AddTap(id);
    }
    if (halo_.taps.empty()) return std::nullopt;
    MakeAfter(roots);
    return std::move(halo_);
  }

 private:
  struct Facts {
    // In the symbols of the results.
    Expr position;
    // Between the pixels of an image.
    bool varies = false;
    std::optional<ShiftedLoad> load;
    // That of the loads behind it, unless it `mixes` several or has another that varies.
    std::optional<Shift> shift;
    bool mixes = false;
    std::optional<Halo::Source> source;
  };
  struct Region {
    Interval lines;
    Interval columns;
    bool is_inside;
  };

  std::optional<Halo::Source> AsSource(TermId id) {
    const Shift shift = *facts_[id].shift;
    const std::array<Interval, 3> lines = Regions(halo_.lines, shift.lines);
    const std::array<Interval, 3> columns = Regions(halo_.columns, shift.columns);
    Halo::Source source{kNoTerm};
    for (int number = 0; number < 9; ++number) {
      const Region region{lines[number / 3], columns[number % 3], number == 4};
      if (region.lines.empty() || region.columns.empty()) continue;
      folded_.clear();
      const TermId folded = Fold(id, region);
      TermId& known = region.is_inside ? source.value : source.padding;
      if (folded == kNoTerm || (known != kNoTerm && known != folded)) return std::nullopt;
      known = folded;
    }
    if (source.value == kNoTerm) return std::nullopt;
    return source;
  }

  // The term of `before` that this one equals throughout the region, or kNoTerm.
  TermId Fold(TermId id, const Region& region) {
    if (const auto found = folded_.find(id); found != folded_.end()) return found->second;
    const TermId folded = FoldAnew(id, region);
    return folded_[id] = folded;
  }

  TermId FoldAnew(TermId id, const Region& region) {
    Term term = group_.terms[id];
    term.position = facts_[id].position;
    term.axes.Set(Axis::kRow, false);
    if (term.kind == Term::kLoad) return FoldLoad(std::move(term), facts_[id], region);
    if (term.kind == Term::kIndex || term.kind == Term::kResult) return kNoTerm;
    if (halo_.VariesByPixel(term.position))
      return term.kind == Term::kNegative ? FoldTest(term.position, region) : kNoTerm;
    // Those of concats, which round nothing.
    const bool selects = term.node == kNoNode && term.map.op == ScalarOp::kSelect;
    const bool joins = term.node == kNoNode && term.map.op == ScalarOp::kAnd;
    for (size_t i = 0; i < term.operands.size(); ++i) {
      const TermId operand = term.operands[i] = Fold(term.operands[i], region);
      if (operand == kNoTerm) return kNoTerm;
      if (selects && i == 0 && IsConstant(operand))
        return Fold(term.operands[operand == Truth(true) ? 1 : 2], region);
      term.axes.Add(halo_.before.terms[operand].axes);
    }
    if (selects && term.operands[1] == term.operands[2]) return term.operands[1];
    for (int i = 0; joins && i < 2; ++i) {
      if (IsConstant(term.operands[i]))
        return term.operands[term.operands[i] == Truth(true) ? 1 - i : i];
    }
    return Number(std::move(term));
  }

  TermId FoldLoad(Term load, const Facts& facts, const Region& region) {
    const TermId guard = load.guard == kNoTerm ? Truth(true) : Fold(load.guard, region);
    if (guard == Truth(false)) return Constant(Scalar::FromInt(load.dtype, 0));
    if (guard == kNoTerm || !load.operands.empty()) return kNoTerm;
    load.guard = guard == Truth(true) ? kNoTerm : guard;
    if (halo_.VariesByPixel(load.position)) {
      if (!facts.load || !region.is_inside) return kNoTerm;
      load.position = facts.load->position;
      load.axes.Set(Axis::kRow, true);
    }
    return Number(std::move(load));
  }

  TermId FoldTest(Expr position, const Region& region) {
    Range range{position.constant_part(), position.constant_part()};
    for (const auto& [factor, atom] : position.addends()) {
      const bool of_lines = Expr::Of(atom) == halo_.lines.result;
      if (!of_lines && Expr::Of(atom) != halo_.columns.result) return kNoTerm;
      const auto [first, last] = of_lines ? region.lines : region.columns;
      range.min += std::min(factor * first, factor * last);
      range.max += std::max(factor * first, factor * last);
    }
    return range.max < 0 || range.min >= 0 ? Truth(range.max < 0) : kNoTerm;
  }

  bool IsConstant(TermId id) const { return halo_.before.terms[id].kind == Term::kConstant; }
  TermId Truth(bool holds) { return Constant(Scalar::FromInt(kBool, holds ? 1 : 0)); }
  TermId Constant(Scalar value) { return Number({.dtype = value.type(), .constant = value}); }

  TermId Number(Term term) {
    const bool is_constant = term.kind == Term::kConstant;
    std::vector<Term>& terms = halo_.before.terms;
    const auto [found, is_new] = numbers_.try_emplace(
        Key{term.kind, term.dtype, is_constant ? kNoNode : term.node, term.map.op,
            is_constant ? term.constant.bits() : 0, term.position, term.operands, term.guard},
        static_cast<TermId>(terms.size()));
    if (is_new) terms.push_back(std::move(term));
    return found->second;
  }

  void AddTap(TermId id) {
    const Halo::Source& own = *facts_[id].source;
    std::vector<Halo::Source>& sources = halo_.sources;
    auto source = std::ranges::find_if(sources, [&](const Halo::Source& other) {
      return other.value == own.value &&
             (other.padding == own.padding || std::min(other.padding, own.padding) == kNoTerm);
    });
    if (source == sources.end()) source = sources.insert(source, own);
    source->padding = std::max(source->padding, own.padding);
    const std::vector<Term>& terms = halo_.before.terms;
    const bool is_rounded = terms[source->value].is_rounded() &&
                            (source->padding == kNoTerm || terms[source->padding].is_rounded());
    const DType dtype = terms[source->value].dtype;
    source->dtype = is_rounded ? dtype : ComputeType(dtype);

    const Shift shift = *facts_[id].shift;
    for (const auto& [axis, by] :
         {std::pair(&halo_.lines, shift.lines), {&halo_.columns, shift.columns}}) {
      axis->least = halo_.taps.empty() ? by : std::min(axis->least, by);
      axis->most = halo_.taps.empty() ? by : std::max(axis->most, by);
    }
    halo_.taps.push_back({id, static_cast<int>(source - sources.begin()), shift});
  }

  void MakeAfter(absl::Span<const TermId> roots) {
    Group& after = halo_.after = group_;
    after.slides_over = kNoNode;
    absl::flat_hash_map<TermId, Halo::Tap> taps;
    for (const Halo::Tap& tap : halo_.taps) taps[tap.term] = tap;
    for (TermId id = 0; id < after.terms.size(); ++id) {
      Term& term = after.terms[id];
      // A 16-bit float is computed in float32 anyway, so its cast to that is the same tap.
      if (term.kind == Term::kMap && term.map.op == ScalarOp::kCast && term.dtype == kF32 &&
          taps.contains(term.operands[0]) && IsNarrowFloat(after.terms[term.operands[0]].dtype)) {
        Halo::Tap tap = taps.at(term.operands[0]);
        tap.term = id;
        halo_.taps.push_back(taps[id] = tap);
      }
      term.axes.Set(Axis::kRow, facts_[id].varies);
      if (!taps.contains(id)) continue;
      term = {.kind = Term::kStaged,
              .dtype = term.dtype,
              .axes = term.axes,
              .length = term.length,
              .passes = term.passes};
    }
    const std::vector<bool> needed = TermsBehind(after, roots);
    for (TermId id = 0; id < after.terms.size(); ++id) {
      if (!needed[id]) after.terms[id] = {};
    }
    std::erase_if(halo_.taps, [&](const Halo::Tap& tap) { return !needed[tap.term]; });
  }

  using Key = std::tuple<Term::Kind, DType, NodeId, ScalarOp, uint64_t, Expr,
                         absl::InlinedVector<TermId, 3>, TermId>;

  const Group& group_;
  Halo halo_;
  std::vector<Facts> facts_;
  absl::flat_hash_map<Key, TermId> numbers_;
  // In the region at hand.
  absl::flat_hash_map<TermId, TermId> folded_;
};

}  // namespace

std::optional<Halo> FindHalo(const Group& group) {
  const auto is_plain = [&](const Stage& stage) {
    return (stage.length == group.length || stage.length == 1) &&
           (stage.reduces_row() ? stage.least == 0 && !stage.is_ragged()
                                : stage.stores_row() && !stage.scatters());
  };
  if (group.slides_over == kNoNode || !group.length.is_constant() || group.segment > 1 ||
      !std::ranges::all_of(group.stages, is_plain))
    return std::nullopt;
  std::optional<Halo> axes = FindImageAxes(group);
  return axes ? TapFinder(group, *std::move(axes)).Run() : std::nullopt;
}

}  // namespace cinn_like
