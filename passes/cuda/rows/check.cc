// What lowering relies on in a schedule. The heuristics keep to it by construction, and a user's
// schedule is held to it here.
#include "passes/cuda/rows/rows.h"

namespace cinn_like::cuda {
namespace {

constexpr int64_t kMostEditedBlocks = int64_t{1} << 30;

absl::Status CheckSplits(const Group& group, const RowSchedule& proposed,
                         const RowSchedule& edited) {
  const bool across_rows = group.folds_rows();
  // The blocks that share a row were counted for the tile of rows that they have.
  const bool rows_are_set = proposed.exchange != Exchange::kNone;
  const int along = group.length == 1 ? 1 : Gpu::kMaxThreadsPerBlock;
  RETURN_IF_ERROR(
      PARAMETER(rows.threads).PowerOfTwo(1, rows_are_set ? 1 : Gpu::kMaxThreadsPerBlock));
  RETURN_IF_ERROR(PARAMETER(rows.unroll).PowerOfTwo(1, rows_are_set || across_rows ? 1 : 16));
  RETURN_IF_ERROR(PARAMETER(rows.vector).PowerOfTwo(1, rows_are_set ? 1 : proposed.rows.vector));
  RETURN_IF_ERROR(PARAMETER(inner.threads).PowerOfTwo(1, along));
  RETURN_IF_ERROR(PARAMETER(inner.unroll).PowerOfTwo(1, std::min(along, 16)));
  RETURN_IF_ERROR(PARAMETER(inner.vector).PowerOfTwo(1, proposed.inner.vector));
  RETURN_IF_ERROR(
      proposed.exchange == Exchange::kCluster
          ? PARAMETER(inner.blocks).PowerOfTwo(2, 8)
          : PARAMETER(inner.blocks).Multiple(1, 2, proposed.inner.blocks > 1 ? 4096 : 0));
  if (edited.threads() < Gpu::kWarpSize || edited.threads() > Gpu::kMaxThreadsPerBlock) {
    return BadInput("rows.threads x inner.threads is ", edited.threads(), ", and a block has from ",
                    Gpu::kWarpSize, " to ", Gpu::kMaxThreadsPerBlock);
  }
  if (edited.residence != proposed.residence && (across_rows || rows_are_set || along == 1))
    return BadInput("this schedule cannot change its residence");
  if (edited.residence == Residence::kRegisters && edited.inner.unroll > 1)
    return BadInput("a row in registers is unrolled whole, so inner.unroll must be 1");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<RatedSchedule>> Check(const Group& group, const Gpu& target,
                                                   const RowSchedule& proposed,
                                                   RowSchedule edited) {
  if (group.Has(Stage::kInOrder))
    return BadInput("a scan or a scatter has only its proposed schedule");
  if (proposed.transposes_in_shared)
    return BadInput("a transpose through shared memory has only its proposed sizes");
  RETURN_IF_ERROR(CheckSplits(group, proposed, edited));
  const Expr tiles = CeilDiv(group.rows, edited.rows_per_block());
  if (group.folds_rows()) {
    edited.rows.blocks =
        std::min(tiles.range().max, int64_t{edited.blocks_per_sm} * target.sm_count);
  } else if (edited.exchange != Exchange::kGrid) {
    edited.rows.blocks = std::min(DivideUp(Typical(group.rows), edited.rows_per_block()),
                                  kMostEditedBlocks / edited.inner.blocks);
  }
  const std::optional<Estimate> estimate = EstimateCost(RowTraits(group), edited, target);
  if (!estimate) return std::nullopt;
  return RatedSchedule{edited, *estimate};
}

}  // namespace cinn_like::cuda
