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

std::pair<Id, Id> ScanAcrossLanes(kir::Builder& builder, Combiner combiner, Id value) {
  const DType dtype = builder.TypeOf(value);
  const Id identity = builder.Constant(ScanIdentity(combiner, dtype));
  for (int distance = 1; distance < builder.lanes(); distance *= 2) {
    const Id earlier = builder.Emit({.opcode = Opcode::kShiftLanes,
                                     .dtype = dtype,
                                     .operands = {value, identity},
                                     .immediate = distance});
    value = builder.Apply(StepOf(combiner), {earlier, value});
  }
  const Id reversed = builder.Shuffle(value, builder.lanes() - 1);
  return {value,
          builder.Emit({.opcode = Opcode::kUniform, .dtype = dtype, .operands = {reversed}})};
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
