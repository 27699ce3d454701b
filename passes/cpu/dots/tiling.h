// The schedule of a group of dots on a CPU: how its results and its sums are cut into tiles.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "hlir/expr.h"
#include "passes/parameter.h"

namespace cinn_like::cpu {

// A right operand is read in panels of this many columns. passes/cpu/print/multiply_tile.h
// agrees, and stored programs hold their weights so.
constexpr int PanelColumns(int lanes) { return 4 * lanes; }

// The length, in whole units, of the fewest equal pieces that are no longer than about `most`.
int EvenPiece(Expr extent, int64_t most, int unit);

struct Tiling {
  // A task takes m by n results, and k of each sum in one step. `n` is a multiple of
  // OperandTraits::column_unit. The `m` of an attention is whole panels, unless it has few queries.
  int m = 1, n = 1, k = 1;
  // This many tasks share each sum, and a second loop adds up their parts.
  int splits = 1;
  // Windows are read as a patch, of which a tile has whole channels: see patch.h.
  bool patches = false;

  std::string ToString() const {
    return absl::StrCat("tiles ", m, " x ", n, " x ", k, patches ? ", in patches" : "",
                        splits > 1 ? absl::StrCat(", k split ", splits, " ways") : "");
  }
  void ForEachParameter(auto visit) {
    for (auto [name, field] : {std::pair("m", &m), {"n", &n}, {"k", &k}, {"splits", &splits}})
      visit(name, *field, Freedom::kFree);
    visit("patches", patches, Freedom::kChosen);
  }
  bool operator==(const Tiling&) const = default;
};

}  // namespace cinn_like::cpu
