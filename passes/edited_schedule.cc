#include "passes/edited_schedule.h"

#include <algorithm>
#include <bit>

#include "passes/cpu/dots/operands.h"
#include "passes/cpu/dots/propose.h"
#include "passes/cpu/rows/cost.h"
#include "passes/cuda/dots/cost.h"

namespace cinn_like {
namespace {

constexpr int64_t kMostEditedBlocks = int64_t{1} << 30;
// On a CPU, longer runs of one sum would lose accuracy.
constexpr int kMostTermsInOneSum = 576;

// One parameter, which may always keep the value that was proposed.
struct Parameter {
  absl::string_view name;
  int64_t value;
  int64_t proposed;

  absl::Status Fixed() const {
    if (value == proposed) return absl::OkStatus();
    return BadInput(name, "=", value, ": in this schedule it can only be ", proposed);
  }
  absl::Status PowerOfTwo(int64_t least, int64_t most) const {
    if (least >= most || value == proposed) return Fixed();
    if (value >= least && value <= most && std::has_single_bit<uint64_t>(value))
      return absl::OkStatus();
    return BadInput(name, "=", value, ": it must be a power of two from ", least, " to ", most);
  }
  absl::Status Multiple(int64_t unit, int64_t least, int64_t most) const {
    if (least >= most || value == proposed) return Fixed();
    if (value >= least && value <= most && value % unit == 0) return absl::OkStatus();
    return BadInput(name, "=", value, ": it must be ",
                    unit > 1 ? absl::StrCat("a multiple of ", unit, " ") : "", "from ", least,
                    " to ", most);
  }
};
#define PARAMETER(field) (Parameter{#field, edited.field, proposed.field})

absl::Status DoesNotFit(const Target& target) {
  return BadInput("it would need more registers, shared memory or resident blocks than ",
                  target.name(), " has, or too much unrolled code");
}

absl::Status CheckSplits(const Group& group, const Schedule& proposed, const Schedule& edited) {
  const bool across_rows = group.Has(Stage::kCrossRow);
  // The blocks that share a row were counted for the tile of rows that they have.
  const bool rows_are_set = proposed.exchange != Exchange::kNone;
  const int along = group.length == 1 ? 1 : Target::kMaxThreadsPerBlock;
  RETURN_IF_ERROR(
      PARAMETER(rows.threads).PowerOfTwo(1, rows_are_set ? 1 : Target::kMaxThreadsPerBlock));
  RETURN_IF_ERROR(PARAMETER(rows.unroll).PowerOfTwo(1, rows_are_set || across_rows ? 1 : 16));
  RETURN_IF_ERROR(PARAMETER(rows.vector).PowerOfTwo(1, rows_are_set ? 1 : proposed.rows.vector));
  RETURN_IF_ERROR(PARAMETER(inner.threads).PowerOfTwo(1, along));
  RETURN_IF_ERROR(PARAMETER(inner.unroll).PowerOfTwo(1, std::min(along, 16)));
  RETURN_IF_ERROR(PARAMETER(inner.vector).PowerOfTwo(1, proposed.inner.vector));
  RETURN_IF_ERROR(
      proposed.exchange == Exchange::kCluster
          ? PARAMETER(inner.blocks).PowerOfTwo(2, 8)
          : PARAMETER(inner.blocks).Multiple(1, 2, proposed.inner.blocks > 1 ? 4096 : 0));
  if (edited.threads() < Target::kWarpSize || edited.threads() > Target::kMaxThreadsPerBlock) {
    return BadInput("rows.threads x inner.threads is ", edited.threads(), ", and a block has from ",
                    Target::kWarpSize, " to ", Target::kMaxThreadsPerBlock);
  }
  if (edited.residence != proposed.residence && (across_rows || rows_are_set || along == 1))
    return BadInput("this schedule cannot change its residence");
  if (edited.residence == Residence::kRegisters && edited.inner.unroll > 1)
    return BadInput("a row in registers is unrolled whole, so inner.unroll must be 1");
  return absl::OkStatus();
}

absl::StatusOr<RatedSchedule> CheckRows(const Group& group, const Target& target,
                                        const Schedule& proposed, Schedule edited) {
  if (proposed.transposes_in_shared)
    return BadInput("a transpose through shared memory has only its proposed sizes");
  RETURN_IF_ERROR(CheckSplits(group, proposed, edited));
  const Expr tiles = CeilDiv(group.rows, edited.rows_per_block());
  if (group.Has(Stage::kCrossRow)) {
    edited.rows.blocks =
        std::min(tiles.range().max, int64_t{edited.blocks_per_sm} * target.sm_count);
  } else if (edited.exchange != Exchange::kGrid) {
    edited.rows.blocks = std::min(DivideUp(Typical(group.rows), edited.rows_per_block()),
                                  kMostEditedBlocks / edited.inner.blocks);
  }
  const std::optional<Estimate> estimate = EstimateCost(Profile(group), edited, target);
  if (!estimate) return DoesNotFit(target);
  return RatedSchedule{edited, *estimate};
}

absl::StatusOr<RatedSchedule> CheckTiling(const Group& group, const Target& target,
                                          const Tiling& proposed, const Tiling& edited) {
  if (proposed.library) return BadInput("a call of cuBLASLt takes no other parameter");
  const DotProfile profile(group);
  const int line = 64 / SizeOf(profile.dtype);
  if (edited.instruction == Tiling::kWarpgroup) {
    RETURN_IF_ERROR(PARAMETER(k).PowerOfTwo(64, profile.attends() ? 128 : 64));
  } else if (profile.attends()) {
    RETURN_IF_ERROR(PARAMETER(k).PowerOfTwo(16, edited.instruction == Tiling::kScalar ? 32 : 128));
  } else {
    RETURN_IF_ERROR(PARAMETER(k).PowerOfTwo(line, int64_t{8} * line));
  }
  RETURN_IF_ERROR(PARAMETER(stages).Multiple(1, 2, 6));
  const int64_t most_splits = edited.instruction == Tiling::kWarpgroup
                                  ? 1
                                  : std::min<int64_t>(32, profile.shape.k.hint() / edited.k / 2);
  RETURN_IF_ERROR(PARAMETER(splits).PowerOfTwo(1, std::max<int64_t>(most_splits, proposed.splits)));
  const std::optional<Estimate> estimate = EstimateCost(profile, edited, target);
  if (!estimate) return DoesNotFit(target);
  return RatedSchedule{
      {.blocks_per_sm = ResidentBlocks(edited, *estimate, target), .tiling = edited}, *estimate};
}

absl::StatusOr<RatedSchedule> CheckCpuLoops(const Group& group, const Cpu& cpu,
                                            const CpuSchedule& proposed,
                                            const CpuSchedule& edited) {
  const bool split = proposed.points_per_task > 0;
  const int unit = edited.lanes_across_rows || edited.transposes ? cpu.lanes : 1;
  // These have a table or a tile in scratch for the rows of a task.
  const bool holds_rows = edited.transposes || (split && edited.lanes_across_rows);
  const int64_t most_rows = group.Has(Stage::kCrossRow) ? kMostTermsInOneSum
                            : holds_rows                ? 4096
                                                        : 1 << 24;
  RETURN_IF_ERROR(PARAMETER(rows_per_task).Multiple(unit, unit, most_rows));
  RETURN_IF_ERROR(PARAMETER(unroll).PowerOfTwo(1, split && edited.lanes_across_rows ? 8 : 4));
  if (split && edited.lanes_across_rows) {
    RETURN_IF_ERROR(PARAMETER(points_per_task).Multiple(8, 8, kMostTermsInOneSum));
    if (edited.points_per_task % edited.unroll != 0)
      return BadInput("unroll must divide points_per_task");
  } else {
    const int64_t most = !split ? 0 : edited.transposes ? 1024 : 1 << 24;
    RETURN_IF_ERROR(PARAMETER(points_per_task).PowerOfTwo(int64_t{4} * cpu.lanes, most));
  }
  if (edited.keeps_values && !proposed.keeps_values)
    return BadInput("this schedule has no values to keep");
  if (edited.streams && !cpu::CanStream(group, edited))
    return BadInput("this schedule does not store in order, so it cannot stream");
  const Profile profile(group);
  const bool cached = cpu::StaysInCache(profile, edited, cpu);
  return RatedSchedule{
      {.residence = cached ? Residence::kShared : Residence::kStreamed, .cpu = edited},
      cpu::EstimateCost(profile, edited, cpu)};
}

absl::StatusOr<RatedSchedule> CheckCpuTiling(const Group& group, const Cpu& cpu,
                                             const CpuTiling& proposed, const CpuTiling& edited) {
  const CpuDotProfile profile(group, cpu.lanes);
  const DotShape& shape = profile.dots.shape;
  const bool attends = profile.dots.attends();
  const int m_unit = attends ? profile.panel() : cpu.lanes;
  const int k_unit = attends ? cpu.lanes : profile.run != 0 ? profile.run : 16;
  const bool may_split = !attends && (shape.batch * shape.m * shape.n).is_constant();
  RETURN_IF_ERROR(PARAMETER(m).Multiple(m_unit, m_unit, 1024));
  RETURN_IF_ERROR(PARAMETER(n).Multiple(profile.panel(), profile.panel(), attends ? 0 : 4096));
  RETURN_IF_ERROR(PARAMETER(k).Multiple(k_unit, k_unit, kMostTermsInOneSum));
  RETURN_IF_ERROR(PARAMETER(splits).Multiple(1, 1, may_split ? 16 : 1));
  return RatedSchedule{{.cpu_tiling = edited}, EstimateCost(profile, edited)};
}

#undef PARAMETER

}  // namespace

absl::StatusOr<RatedSchedule> CheckEdited(const Group& group, const Target& target,
                                          const Schedule& proposed, Schedule edited) {
  if (group.Has(Stage::kInOrder))
    return BadInput("a scan or a scatter has only its proposed schedule");
  if (edited.tiling) return CheckTiling(group, target, *proposed.tiling, *edited.tiling);
  if (edited.cpu) return CheckCpuLoops(group, *target.cpu, *proposed.cpu, *edited.cpu);
  if (edited.cpu_tiling)
    return CheckCpuTiling(group, *target.cpu, *proposed.cpu_tiling, *edited.cpu_tiling);
  return CheckRows(group, target, proposed, edited);
}

}  // namespace cinn_like
