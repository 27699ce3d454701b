#include "passes/cpu/lanes.h"

namespace cinn_like::cpu {
namespace {

using kir::Id;
using kir::Opcode;

void SwapBlocks(kir::Builder& builder, int distance, Id& a, Id& b) {
  const auto swapped = [&, both = std::pair(a, b)](int64_t side) {
    return builder.Emit({.opcode = Opcode::kSwapBlocks,
                         .dtype = builder.TypeOf(both.first),
                         .operands = {both.first, both.second},
                         .immediate = side});
  };
  a = swapped(-distance);
  b = swapped(distance);
}

}  // namespace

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

Id SumEachVector(kir::Builder& builder, absl::Span<Id> vectors, int apart) {
  for (int half = static_cast<int>(vectors.size()) / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) {
      SwapBlocks(builder, half * apart, vectors[i], vectors[i + half]);
      vectors[i] = builder.Apply(ScalarOp::kAdd, {vectors[i], vectors[i + half]});
    }
  }
  return vectors[0];
}

void TransposeSquare(kir::Builder& builder, absl::Span<Id> vectors) {
  for (int distance = 1; distance < builder.lanes(); distance *= 2) {
    for (int i = 0; i < builder.lanes(); ++i) {
      if ((i & distance) == 0) SwapBlocks(builder, distance, vectors[i], vectors[i + distance]);
    }
  }
}

}  // namespace cinn_like::cpu
