#include "passes/cpu/lanes.h"

namespace cinn_like::cpu {

using kir::Id;
using kir::Opcode;

void ReduceAcrossLanes(kir::Builder& builder, Accumulator& accumulator) {
  const auto each_part = [&](Opcode opcode, int64_t immediate) {
    State state = accumulator.state;
    for (Id& part : state) {
      part = builder.Emit({.opcode = opcode,
                           .dtype = builder.TypeOf(part),
                           .operands = {part},
                           .immediate = immediate});
    }
    return state;
  };
  for (int distance = builder.lanes() / 2; distance > 0; distance /= 2)
    accumulator.Merge(each_part(Opcode::kShuffle, distance));
  accumulator.state = each_part(Opcode::kUniform, 0);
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

StateTable::StateTable(kir::Builder& builder, kir::Buffer::Space space, const Accumulator& like,
                       Expr slots)
    : builder_(&builder) {
  for (Id part : like.state)
    buffers_.push_back(builder.Allocate(space, builder.TypeOf(part), slots));
}

State StateTable::Get(Expr slot) const {
  State state;
  for (int buffer : buffers_) state.push_back(builder_->Load(buffer, slot));
  return state;
}

void StateTable::Put(Expr slot, const State& state) const {
  for (size_t i = 0; i < buffers_.size(); ++i) builder_->Store(buffers_[i], slot, state[i]);
}

Accumulator StateTable::Merged(Accumulator accumulator, Expr first, Expr stride, Expr count) const {
  Fold(*builder_, "part", 0, count, count, {&accumulator},
       [&](Expr i) { accumulator.Merge(Get(first + i * stride)); });
  return accumulator;
}

}  // namespace cinn_like::cpu
