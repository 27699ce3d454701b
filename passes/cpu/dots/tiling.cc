#include "passes/cpu/dots/tiling.h"

#include <algorithm>

#include "hlir/expr_sizes.h"

namespace cinn_like::cpu {

int EvenPiece(Expr extent, int64_t most, int unit) {
  most = std::max<int64_t>(most / unit, 1) * unit;
  const int64_t length = extent.is_constant() ? Typical(extent) : extent.range().max;
  if (!extent.is_constant() && length > most) return static_cast<int>(most);
  const int64_t piece = DivideUp(length, std::max<int64_t>(DivideUp(length, most), 1));
  return static_cast<int>(std::max<int64_t>(DivideUp(piece, unit), 1) * unit);
}

}  // namespace cinn_like::cpu
