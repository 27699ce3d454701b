// Groups with dots. docs/cpu.md shows how the parts of a kernel fit together.
#pragma once

#include "hlir/target.h"
#include "passes/cpu/dots/operands.h"
#include "passes/kernel/point.h"
#include "passes/schedule.h"

namespace cinn_like::cpu {

// Best first, and never empty.
std::vector<RatedSchedule> RankTilings(const Group& group, const Cpu& cpu);

// See Backend::CheckEdited.
absl::StatusOr<RatedSchedule> Check(const Group& group, const Cpu& cpu, const Tiling& proposed,
                                    const Tiling& edited);

void LowerMatmuls(LoweringContext& context, const OperandTraits& traits, const Tiling& tiling);
// A task takes a tile of queries and streams over their keys. Its scores are transposed, with a
// query in each lane, so nothing is reduced across lanes and the keys are read where they lie.
void LowerChain(LoweringContext& context, const OperandTraits& traits, const Tiling& tiling);

}  // namespace cinn_like::cpu
