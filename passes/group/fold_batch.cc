#include <algorithm>
#include <functional>
#include <vector>

#include "passes/group/subgraph.h"

namespace cinn_like {
namespace {

// With more queries, each head fills its tiles by itself.
constexpr int64_t kMostFoldedQueries = 16;

// The group in which each `size` neighbours in the batch are one matrix.
Group WithBatchFolded(Group group, int64_t size) {
  const DotShape before = *group.dot;
  DotShape& shape = *group.dot;
  shape.batch = before.batch / size;
  shape.m = before.m * size;
  Substitution folded{
      {before.batch_index(), shape.batch_index() * size + shape.m_index() / before.m}};
  if (before.m != 1) folded.Replace(before.m_index(), shape.m_index() % before.m);
  for (Stage& stage : group.stages) stage.position = folded(stage.position);
  for (Term& term : group.terms) {
    term.position = folded(term.position);
    if (term.kind == Term::kResult) continue;
    for (Axis axis : {Axis::kBatch, Axis::kM}) {
      const auto varies = [&](TermId id) {
        return id != kNoTerm && group.terms[id].axes.Has(axis);
      };
      const Expr symbol = shape.IndexOf(axis);
      term.axes.Set(axis, (symbol != 0 && term.position.DependsOn(symbol)) || varies(term.guard) ||
                              std::ranges::any_of(term.operands, varies));
    }
  }
  return group;
}

}  // namespace

void FoldBatchIntoRows(Group& group) {
  const DotShape& shape = *group.dot;
  if (!shape.m.is_constant() || shape.m.value() > kMostFoldedQueries || shape.batch == 1) return;
  std::vector<int64_t> sizes = {shape.batch.divisor()};
  ForEachIndexAtom(group.Positions(), [&](const Atom* atom) {
    if (atom->kind == Atom::kDiv && atom->a == shape.batch_index() && atom->b.is_constant())
      sizes.push_back(atom->b.value());
  });
  std::ranges::sort(sizes, std::greater());
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  for (int64_t size : sizes) {
    if (size < 2 || !ProvablyDivisible(shape.batch, size)) continue;
    Group folded = WithBatchFolded(group, size);
    const auto differs_by_row = [&](const Stage& stage) {
      return stage.kind == Stage::kDot && folded.terms[stage.right].axes.Has(Axis::kM);
    };
    if (std::ranges::any_of(folded.stages, differs_by_row)) continue;
    group = std::move(folded);
    return;
  }
}

}  // namespace cinn_like
