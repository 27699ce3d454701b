#include "passes/analysis/sharing.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace cinn_like {
namespace {

// Whether the rows lie in one line of the image. Where a line ends between them, they may read the
// same address under different masks.
bool LieInOneLine(const Group& group, const Expr& first, int rows) {
  Substitution at_first{{group.row(), first}};
  Substitution at_last{{group.row(), first + (rows - 1)}};
  return std::ranges::all_of(group.terms, [&](const Term& term) {
    return term.kind != Term::kNegative ||
           (at_last(term.position) - at_first(term.position)).is_constant();
  });
}

}  // namespace

Sharing::Sharing(const Group& group, int rows) : shares(group.terms.size()) {
  const Expr first = Expr::Index("team", CeilDiv(group.rows, rows)) * rows;
  const bool in_one_line = LieInOneLine(group, first, rows);
  // Equal values get equal numbers, as they will when the kernel is built.
  using Value = std::tuple<int, NodeId, Expr, absl::InlinedVector<int, 4>>;
  absl::flat_hash_map<Value, int> numbers;
  std::vector<int> own(group.terms.size());
  absl::flat_hash_set<int> loaded;
  int loads = 0;
  for (int row = 0; row < rows; ++row) {
    Substitution here{{group.row(), first + row}};
    for (size_t id = 0; id < own.size(); ++id) {
      const Term& term = group.terms[id];
      Value value{
          term.kind, term.kind == Term::kLoad ? term.node : kNoNode, here(term.position), {}};
      auto& operands = std::get<3>(value);
      for (TermId operand : term.operands) operands.push_back(own[operand]);
      if (term.guard != kNoTerm && !in_one_line) operands.push_back(row);
      if (term.kind == Term::kMap) {
        operands.push_back(static_cast<int>(term.map.op));
      } else if (term.kind != Term::kLoad && term.kind != Term::kNegative) {
        operands.insert(operands.end(), {static_cast<int>(id), term.varies_by_row() ? row : 0});
      }
      const auto [found, is_new] = numbers.try_emplace(value, static_cast<int>(numbers.size()));
      own[id] = found->second;
      if (is_new) shares[id] += 1.0 / rows;
      if (term.kind != Term::kLoad || term.node != group.slides_over) continue;
      ++loads;
      loaded.insert(own[id]);
    }
  }
  of_loads = static_cast<double>(loaded.size()) / loads;
}

}  // namespace cinn_like
