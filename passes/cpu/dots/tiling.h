// The schedule of a group of dots on a CPU: how its results and its sums are cut into tiles.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace cinn_like {

// A right operand is read in panels of this many columns. passes/cpu/print/multiply_tile.h
// agrees, and stored programs hold their weights so.
constexpr int PanelColumns(int lanes) { return 4 * lanes; }

struct CpuTiling {
  // A task takes m by n results, and k of each sum in one step. `n` is whole panels, and so is the
  // `m` of an attention.
  int m = 1, n = 1, k = 1;
  // This many tasks share each sum, and a second loop adds up their parts.
  int splits = 1;
  // libxsmm multiplies the panels.
  bool library = false;

  std::string ToString() const {
    return absl::StrCat("tiles ", m, " x ", n, " x ", k,
                        splits > 1 ? absl::StrCat(", k split ", splits, " ways") : "",
                        library ? ", by libxsmm" : "");
  }
  bool operator==(const CpuTiling&) const = default;
};

}  // namespace cinn_like
