#include "passes/cuda/dots/tiling.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "passes/cuda/dots/dots.h"

namespace cinn_like::cuda {

bool Tiling::CanMulticast(const DotTraits& traits) const {
  return std::ranges::all_of(traits.operands, [&](const DotOperand& operand) {
    return operand.kept != shared_axis() ||
           (operand.strided &&
            ExtentOf(traits.shape, operand.slow()) % (cluster * kSwizzleRows) == 0);
  });
}

std::string Tiling::ToString() const {
  constexpr std::array kNames = {"scalar", "mma.sync", "wgmma"};
  std::string text =
      absl::StrCat(library ? "cuBLASLt, else " : "", kNames[instruction], ", tiles ", m, " x ", n,
                   " x ", k, ", ", warps_m, " x ", warps_n, " warps, ", stages, " stages");
  if (unpacks) absl::StrAppend(&text, ", unpacking into fragments");
  if (stores_by_tensor) absl::StrAppend(&text, ", tensor stores");
  if (consumers > 1) absl::StrAppend(&text, ", ping-pong");
  if (cluster > 1)
    absl::StrAppend(&text, ", clusters of ", cluster, side_by_side ? " side by side" : "");
  if (splits > 1) absl::StrAppend(&text, ", k split ", splits, " ways");
  if (persistent_blocks > 0) absl::StrAppend(&text, ", ", persistent_blocks, " persistent blocks");
  return text;
}

absl::StatusOr<std::optional<RatedSchedule>> Check(const Group& group, const Gpu& target,
                                                   const Tiling& proposed, Tiling edited) {
  if (proposed.library) return BadInput("a call of cuBLASLt takes no other parameter");
  const DotTraits traits(group);
  const int line = 64 / SizeOf(traits.dtype);
  if (edited.instruction == Tiling::kWarpgroup) {
    RETURN_IF_ERROR(PARAMETER(k).PowerOfTwo(traits.is_chain() ? 32 : 2 * line,
                                            traits.is_chain() ? 128 : 2 * line));
  } else if (traits.is_chain()) {
    RETURN_IF_ERROR(PARAMETER(k).PowerOfTwo(16, edited.instruction == Tiling::kScalar ? 32 : 128));
  } else {
    RETURN_IF_ERROR(PARAMETER(k).PowerOfTwo(line, int64_t{edited.unpacks ? 16 : 8} * line));
  }
  RETURN_IF_ERROR(PARAMETER(stages).Multiple(1, 2, 6));
  const int64_t most_splits =
      edited.CanSplit(traits) ? std::min<int64_t>(32, traits.shape.k.hint() / edited.k / 2) : 1;
  RETURN_IF_ERROR(
      PARAMETER(splits).Multiple(1, 1, std::max<int64_t>(most_splits, proposed.splits)));
  return Rate(traits, edited, target);
}

}  // namespace cinn_like::cuda
