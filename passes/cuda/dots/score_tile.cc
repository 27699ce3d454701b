#include "passes/cuda/dots/score_tile.h"

#include <algorithm>

namespace cinn_like::cuda {

using kir::Id;

ScoreTile::ScoreTile(const DotContext& context, const TileWork& work, const WarpPlace& place,
                     Expr first_key)
    : dots(std::max<size_t>(context.traits.scores.size(), 1),
           Fragments(context, place, context.tiling.k)),
      context_(context),
      work_(work),
      first_key_(first_key) {}

std::vector<Id> ScoreTile::Evaluate(TermId term, TermId given, absl::Span<const Id> its) const {
  const DotTraits& traits = context_.traits;
  std::vector<std::vector<Id>> sums;
  sums.reserve(dots.size());
  for (const Fragments& each : dots) sums.push_back(each.Values());
  const std::vector<Term>& terms = traits.group.terms;
  // ptxas copes with the rounding of a softmax's scores.
  const bool settles = !traits.softmax && std::ranges::any_of(terms, [&](const Term& term) {
    if (!IsNarrowFloat(term.dtype)) return false;
    if (term.kind == Term::kResult) return bool{context_.lowering.rounded[term.node]};
    return term.kind == Term::kMap && term.map.rounds() &&
           terms[term.operands[0]].kind == Term::kResult;
  });
  std::vector<Id> values(layout().size());
  for (int i = 0; i < layout().size(); ++i) {
    Point point = context_.At(work_.batch, Axis::kM, work_.m + layout().Row(i), Axis::kK,
                              first_key_ + layout().Column(i));
    for (size_t dot = 0; dot < traits.scores.size(); ++dot)
      point.SetResult(traits.scores[dot].stage,
                      {settles ? context_.Settled(sums[dot][i]) : sums[dot][i]});
    for (const KeyBound& bound : traits.key_bounds)
      point.SetLoaded(bound.condition, context_.builder.Constant(kBool, bound.where_seen ? 1 : 0));
    if (given != kNoTerm) point.SetLoaded(given, its[i]);
    values[i] = point.Value(term);
  }
  return values;
}

// Only a tile that a bound or the end of the keys runs through pays for masks.
void ScoreTile::HideEdges(std::vector<Id>& values, Id hidden) const {
  kir::Builder& b = context_.builder;
  const Id clear = AllSeen(work_.m, context_.tiling.m, first_key_, context_.tiling.k);
  if (clear == kir::kNone) return;
  std::vector<Id*> carried;
  carried.reserve(values.size());
  for (Id& value : values) carried.push_back(&value);
  b.If(b.Apply(ScalarOp::kNot, {clear}), carried, [&] {
    for (int i = 0; i < values.size(); ++i) {
      const int own = i % layout().size();
      values[i] =
          b.Select(AllSeen(work_.m + layout().Row(own), 1, first_key_ + layout().Column(own), 1),
                   values[i], hidden);
    }
  });
}

Id ScoreTile::AllSeen(Expr first_row, int rows, Expr first_key, int keys) const {
  kir::Builder& b = context_.builder;
  const DotShape& shape = context_.traits.shape;
  const Expr last_key = first_key + keys - 1;
  Id seen = b.Below(last_key, shape.k);
  for (const KeyBound& bound : context_.traits.key_bounds) {
    const Expr last_seen = bound.last_seen - shape.m_index() + first_row;
    seen = b.Both(seen, bound.above ? b.Below(last_key, last_seen + 1)
                                    : b.Below(last_seen + rows - 1, first_key + 1));
  }
  return seen;
}

}  // namespace cinn_like::cuda
