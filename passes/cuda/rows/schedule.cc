#include "passes/cuda/rows/schedule.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "passes/cuda/rows/rows.h"

namespace cinn_like::cuda {
namespace {

// A row this long stays nowhere.
constexpr int64_t kBeyondAnyChip = int64_t{1} << 32;

void Describe(absl::string_view name, const AxisSplit& split, bool grows,
              std::vector<std::string>& clauses) {
  std::vector<std::string> factors;
  if (grows) factors.emplace_back("enough blocks");
  if (split.blocks > 1 && !grows) factors.push_back(absl::StrCat(split.blocks, " blocks"));
  if (split.unroll > 1) factors.push_back(absl::StrCat(split.unroll, " unrolled"));
  if (split.threads > 1) factors.push_back(absl::StrCat(split.threads, " threads"));
  if (split.vector > 1) factors.push_back(absl::StrCat(split.vector, " lanes"));
  if (!factors.empty()) clauses.push_back(absl::StrCat(name, " ", absl::StrJoin(factors, " x ")));
}

// What lowering relies on. The heuristics keep to it by construction.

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
  if (across_rows && edited.residence == Residence::kShared &&
      edited.inner.unroll < edited.StepsFor(group.length))
    return BadInput(
        "a row beside its column sums is taken in one trip, so inner.unroll must be at least ",
        edited.StepsFor(group.length));
  if (edited.residence == Residence::kRegisters && edited.inner.unroll > 1)
    return BadInput("a row in registers is unrolled whole, so inner.unroll must be 1");
  return absl::OkStatus();
}

}  // namespace

Expr RowSchedule::TilesFor(Expr all_rows) const {
  if (!has_patch()) return CeilDiv(all_rows, rows_per_block());
  return all_rows / (patch.image_lines * patch.image_columns) *
         DivideUp(patch.image_lines, patch_lines()) *
         DivideUp(patch.image_columns, patch_columns());
}

int RowSchedule::VectorFor(Expr length) const {
  if (inner.vector == 1) return 1;
  const bool fits_head = rows_per_thread() == 1 && Typical(length) >= int64_t{4} * inner.vector;
  return fits_head || length.divisor() % inner.vector == 0 ? inner.vector : 1;
}

int64_t RowSchedule::StepsFor(Expr length) const {
  return DivideUp(std::max<int64_t>(Typical(length) / VectorFor(length), 1),
                  inner.blocks * inner.threads);
}

int64_t RowSchedule::MostStepsFor(Expr length) const {
  if (length.is_constant()) return StepsFor(length);
  return DivideUp(std::min(length.range().max, kBeyondAnyChip) / VectorFor(length),
                  inner.blocks * inner.threads);
}

void RowSchedule::FollowEdits(const RowSchedule& before,
                              absl::FunctionRef<bool(const char*)> is_given) {
  if (is_given("inner.threads") && !is_given("rows.threads") && !rows_fastest &&
      exchange == Exchange::kNone)
    rows.threads = std::max(before.threads() / std::max(inner.threads, 1), 1);
  if (residence == Residence::kRegisters && !is_given("inner.unroll")) inner.unroll = 1;
}

int ChunksInAMerge(const Stage& stage, const RowSchedule& schedule) {
  const int64_t each = DivideUp(Typical(stage.length),
                                schedule.inner.blocks * schedule.inner.threads * kKeysPerThread);
  const int64_t most =
      std::min<int64_t>({Typical(stage.least) / kKeysPerThread, schedule.inner.threads, 16});
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(2 * each - 1, 1, std::max<int64_t>(most, 1))));
}

bool SeeksPositions(const Group& group, const RowSchedule& schedule) {
  constexpr int kFewestTrips = 8;
  const auto seeks = [](const Stage& stage) {
    return stage.length == 1 ||
           (stage.reduces_row() && stage.pass == 0 &&
            (stage.combiner == Combiner::kArgMax || stage.combiner == Combiner::kArgMin));
  };
  return schedule.residence == Residence::kStreamed && group.length.is_constant() &&
         schedule.inner.unroll * schedule.inner.vector >= 8 &&
         schedule.StepsFor(group.length) > int64_t{kFewestTrips} * schedule.inner.unroll &&
         std::ranges::all_of(group.stages, seeks);
}

std::string RowSchedule::ToString() const {
  constexpr std::array kResidences = {"in registers", "in shared memory", "streamed"};
  constexpr std::array kExchanges = {"", "across a cluster", "across the grid",
                                     "finished by the last block"};
  std::vector<std::string> clauses;
  Describe("rows", rows, grows_with_rows, clauses);
  Describe("inner", inner, /*grows=*/false, clauses);
  if (rows_fastest && rows.threads > 1 && inner.threads > 1) clauses.emplace_back("rows fastest");
  if (transposes_in_shared) clauses.emplace_back("transposing in shared memory");
  if (has_patch()) {
    clauses.push_back(
        absl::StrCat("a patch of ", patch_lines(), " x ", patch_columns(), " with its halo"));
  }
  if (stages_taps)
    clauses.emplace_back(widens_taps ? "taps in shared memory as float32"
                                     : "taps in shared memory");
  clauses.emplace_back(kResidences[static_cast<int>(residence)]);
  if (exchange != Exchange::kNone) clauses.emplace_back(kExchanges[static_cast<int>(exchange)]);
  if (blocks_per_sm > 0) clauses.push_back(absl::StrCat(blocks_per_sm, " resident per SM"));
  return absl::StrJoin(clauses, ", ");
}

absl::StatusOr<std::optional<RatedSchedule>> Check(const Group& group, const Gpu& target,
                                                   const RowSchedule& proposed,
                                                   RowSchedule edited) {
  if (proposed.transposes_in_shared)
    return BadInput("a transpose through shared memory has only its proposed sizes");
  if (proposed.has_patch()) return BadInput("a patch has only its proposed sizes");
  RETURN_IF_ERROR(CheckSplits(group, proposed, edited));
  edited.stages_taps &=
      edited.residence == Residence::kRegisters && edited.MostStepsFor(group.length) == 1;
  const Expr tiles = CeilDiv(group.rows, edited.rows_per_block());
  if (group.folds_rows()) {
    edited.rows.blocks =
        std::min(tiles.range().max, int64_t{edited.blocks_per_sm} * target.sm_count);
  } else if (edited.exchange != Exchange::kGrid) {
    edited.rows.blocks = std::min(DivideUp(Typical(group.rows), edited.rows_per_block()),
                                  kMostBlocks / edited.inner.blocks);
  }
  const std::optional<Estimate> estimate = EstimateCost(RowTraits(group), edited, target);
  if (!estimate) return std::nullopt;
  return RatedSchedule{edited, *estimate};
}

}  // namespace cinn_like::cuda
