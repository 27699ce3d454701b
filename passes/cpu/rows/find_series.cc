#include <algorithm>
#include <map>
#include <optional>

#include "passes/cpu/rows/series.h"

namespace cinn_like::cpu {
namespace {

// What turns one store into another.
struct Difference {
  Difference Times(int factor) const {
    Difference scaled = *this;
    scaled.store = store * factor;
    for (auto& [term, distance] : scaled.positions) distance = distance * factor;
    for (auto& [node, distance] : scaled.parameters) distance *= factor;
    return scaled;
  }
  bool operator==(const Difference&) const = default;

  Expr store;
  // By the first one's terms, and by the tensors that it loads.
  std::map<TermId, Expr> positions;
  std::map<NodeId, int> parameters;
};

class StoreMatcher {
 public:
  StoreMatcher(const LoweringContext& context, const Group& group)
      : context_(context), group_(group) {}

  std::optional<Difference> Between(const Stage& first, const Stage& second) {
    partners_.clear();
    inner_ = Group::Inner(first.length);
    difference_ = {second.position - first.position};
    if (first.length != second.length || !IsFixed(difference_.store) ||
        !Match(first.value, second.value))
      return std::nullopt;
    return difference_;
  }

 private:
  bool IsFixed(Expr distance) const {
    return !distance.DependsOn(inner_) && !distance.DependsOn(group_.row());
  }

  bool IsRounded(const Term& term) const {
    return term.kind == Term::kMap && term.node != kNoNode && context_.rounded[term.node];
  }

  bool Match(TermId first, TermId second) {
    if (first == kNoTerm || second == kNoTerm) return first == second;
    if (const auto [found, is_new] = partners_.try_emplace(first, second); !is_new)
      return found->second == second;
    const Term& a = group_.terms[first];
    const Term& b = group_.terms[second];
    const Expr distance = difference_.positions[first] = b.position - a.position;
    if (a.kind != b.kind || a.kind == Term::kIndex || a.dtype != b.dtype || a.map != b.map ||
        a.constant != b.constant || a.length != b.length || IsRounded(a) != IsRounded(b) ||
        !IsFixed(distance))
      return false;
    if (a.kind == Term::kLoad) {
      const int apart = context_.buffers.at(b.node) - context_.buffers.at(a.node);
      if (difference_.parameters.try_emplace(a.node, apart).first->second != apart) return false;
    }
    return Match(a.guard, b.guard) &&
           std::ranges::equal(a.operands, b.operands,
                              [&](TermId x, TermId y) { return Match(x, y); });
  }

  const LoweringContext& context_;
  const Group& group_;
  Expr inner_;
  std::map<TermId, TermId> partners_;
  Difference difference_;
};

// `count` stores, each a `step` from the one before.
struct Stretch {
  size_t first;
  int count = 1;
  Difference step;
};

Series AsSeries(const Group& group, const Stretch& stretch) {
  Series series{group, stretch.count};
  Group& own = series.group;
  own.stages = {group.stages[stretch.first]};
  Stage& store = own.stages[0];
  own.length = store.length;
  own.rows = group.rows * stretch.count;
  Substitution in_parts;
  if (!group.row().is_constant()) in_parts.Replace(group.row(), own.row() / stretch.count);
  const Expr part = own.row() % stretch.count;
  store.position = in_parts(store.position) + part * stretch.step.store;
  const std::vector<bool> needed = TermsBehind(group, {store.value});
  for (TermId id = 0; id < own.terms.size(); ++id) {
    Term& term = own.terms[id];
    term.position = needed[id] ? in_parts(term.position) : 0;
    if (!needed[id]) term.passes = 0;
  }
  for (const auto& [id, distance] : stretch.step.positions)
    own.terms[id].position = own.terms[id].position + part * distance;
  for (const auto& [node, apart] : stretch.step.parameters) {
    if (apart != 0) series.tensors.emplace_back(node, apart);
  }
  return series;
}

}  // namespace

bool MayBeSeries(const Group& group) {
  const auto is_plain = [](const Stage& stage) { return stage.stores_row() && !stage.scatters(); };
  return group.stages.size() > kMostTestedParts && group.outputs.size() == 1 &&
         std::ranges::all_of(group.stages, is_plain);
}

std::vector<Series> FindSeries(const LoweringContext& context, const Group& group,
                               const RowSchedule& schedule) {
  const std::vector<Stage>& stages = group.stages;
  if (!MayBeSeries(group) || schedule.lanes_across_rows || schedule.transposes) return {};
  StoreMatcher matcher(context, group);
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < stages.size(); ++i) {
    Stretch* const last = stretches.empty() ? nullptr : &stretches.back();
    const std::optional<Difference> whole =
        last == nullptr ? std::nullopt : matcher.Between(stages[last->first], stages[i]);
    if (!whole || (last->count > 1 && *whole != last->step.Times(last->count))) {
      stretches.push_back({i});
    } else if (last->count++ == 1) {
      last->step = *whole;
    }
  }
  std::vector<Series> all;
  for (size_t i = 0; 2 * stretches.size() <= stages.size() && i < stretches.size(); ++i)
    all.push_back(AsSeries(group, stretches[i]));
  return all;
}

}  // namespace cinn_like::cpu
