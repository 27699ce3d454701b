#include "passes/cuda/rows/schedule.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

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

}  // namespace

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

std::string RowSchedule::ToString() const {
  constexpr std::array kResidences = {"in registers", "in shared memory", "streamed"};
  constexpr std::array kExchanges = {"", "across a cluster", "across the grid",
                                     "finished by the last block"};
  std::vector<std::string> clauses;
  Describe("rows", rows, grows_with_rows, clauses);
  Describe("inner", inner, /*grows=*/false, clauses);
  if (rows_fastest && rows.threads > 1 && inner.threads > 1) clauses.emplace_back("rows fastest");
  if (transposes_in_shared) clauses.emplace_back("transposing in shared memory");
  clauses.emplace_back(kResidences[static_cast<int>(residence)]);
  if (exchange != Exchange::kNone) clauses.emplace_back(kExchanges[static_cast<int>(exchange)]);
  if (blocks_per_sm > 0) clauses.push_back(absl::StrCat(blocks_per_sm, " resident per SM"));
  return absl::StrJoin(clauses, ", ");
}

}  // namespace cinn_like::cuda
