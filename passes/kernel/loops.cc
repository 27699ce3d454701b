#include "passes/kernel/loops.h"

#include <algorithm>

namespace cinn_like {

void AddStates(Accumulator& accumulator, Carried& carried) {
  for (kir::Id& value : accumulator.state) carried.push_back(&value);
}

void Repeat(kir::Builder& builder, absl::string_view name, Expr first, Expr limit,
            const Carried& carried, absl::FunctionRef<void(Expr)> body) {
  if ((limit - first).range().max <= 0) return;
  if (limit - first == 1) return body(first);
  builder.For({name, first, limit}, carried, body);
}

void Fold(kir::Builder& builder, absl::string_view name, Expr first, Expr limit, Expr most,
          const std::vector<Accumulator*>& accumulators, absl::FunctionRef<void(Expr)> body,
          const Carried& others) {
  constexpr int64_t kBlock = 256;
  Carried states = others;
  for (Accumulator* accumulator : accumulators) AddStates(*accumulator, states);
  if (accumulators.empty() || most.range().max <= kBlock)
    return Repeat(builder, name, first, limit, states, body);
  Repeat(builder, "block", 0, CeilDiv(limit - first, kBlock), states, [&](Expr block) {
    std::vector<State> before;
    before.reserve(accumulators.size());
    for (Accumulator* accumulator : accumulators) {
      before.push_back(accumulator->state);
      std::ranges::copy(accumulator->Identity(), accumulator->state.begin());
    }
    const Expr start = first + block * kBlock;
    Repeat(builder, name, start, Min(start + kBlock, limit), states, body);
    for (size_t i = 0; i < accumulators.size(); ++i) accumulators[i]->Merge(before[i]);
  });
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

State StateTable::GetFromPeer(Expr slot, Expr block) const {
  State state;
  for (int buffer : buffers_) {
    state.push_back(builder_->Emit({.opcode = kir::Opcode::kPeerLoad,
                                    .dtype = builder_->kernel().buffers[buffer].dtype,
                                    .buffer = buffer,
                                    .index = slot,
                                    .second = block}));
  }
  return state;
}

void StateTable::Put(Expr slot, const State& state, kir::Id mask) const {
  for (size_t i = 0; i < buffers_.size(); ++i) builder_->Store(buffers_[i], slot, state[i], mask);
}

Accumulator StateTable::Merged(Accumulator accumulator, Expr first, Expr stride, Expr count) const {
  Fold(*builder_, "part", 0, count, count, {&accumulator},
       [&](Expr i) { accumulator.Merge(Get(first + i * stride)); });
  return accumulator;
}

}  // namespace cinn_like
