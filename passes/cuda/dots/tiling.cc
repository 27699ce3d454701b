#include "passes/cuda/dots/tiling.h"

#include <array>

#include "absl/strings/str_cat.h"

namespace cinn_like {

std::string Tiling::ToString() const {
  constexpr std::array kNames = {"scalar", "mma.sync", "wgmma"};
  std::string text =
      absl::StrCat(library ? "cuBLASLt, else " : "", kNames[instruction], ", tiles ", m, " x ", n,
                   " x ", k, ", ", warps_m, " x ", warps_n, " warps, ", stages, " stages");
  if (teams > 1) absl::StrAppend(&text, ", ", teams, " teams");
  if (cluster > 1) absl::StrAppend(&text, ", clusters of ", cluster);
  if (splits > 1) absl::StrAppend(&text, ", k split ", splits, " ways");
  if (persistent_blocks > 0) absl::StrAppend(&text, ", ", persistent_blocks, " persistent blocks");
  return text;
}

}  // namespace cinn_like
