#include "passes/cpu/lanes.h"

namespace cinn_like::cpu {

using kir::Id;
using kir::Opcode;

void ReduceAcrossLanes(kir::Builder& builder, Accumulator& accumulator) {
  for (int distance = builder.lanes() / 2; distance > 0; distance /= 2)
    accumulator.MergeShuffled(distance);
  for (Id& part : accumulator.state)
    part = builder.Emit(
        {.opcode = Opcode::kUniform, .dtype = builder.TypeOf(part), .operands = {part}});
}

void TransposeSquare(kir::Builder& builder, absl::Span<Id> vectors) {
  for (int distance = 1; distance < builder.lanes(); distance *= 2) {
    for (int i = 0; i < builder.lanes(); ++i) {
      if ((i & distance) != 0) continue;
      const Id a = vectors[i];
      const Id b = vectors[i + distance];
      const auto swapped = [&](int64_t side) {
        return builder.Emit({.opcode = Opcode::kSwapBlocks,
                             .dtype = builder.TypeOf(a),
                             .operands = {a, b},
                             .immediate = side});
      };
      vectors[i] = swapped(-distance);
      vectors[i + distance] = swapped(distance);
    }
  }
}

}  // namespace cinn_like::cpu
