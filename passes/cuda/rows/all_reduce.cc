#include "passes/cuda/rows/all_reduce.h"

#include <algorithm>

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::Opcode;

// Bounds the registers that merging many partial results takes.
constexpr size_t kMostStatesHeld = 9;

void Butterfly(ThreadAxis axis, int64_t lanes, const Accumulators& accumulators) {
  for (int64_t distance = lanes / 2; distance > 0; distance /= 2) {
    for (Accumulator* accumulator : accumulators)
      accumulator->MergeShuffled(distance * axis.stride);
  }
}

}  // namespace

Mailbox::Mailbox(kir::Builder& builder, kir::Buffer::Space space, Accumulators accumulators,
                 Expr slots)
    : builder_(&builder), accumulators_(std::move(accumulators)) {
  for (const Accumulator* accumulator : accumulators_)
    tables_.emplace_back(builder, space, *accumulator, slots);
}

Mailbox Mailbox::For(Accumulators accumulators) const {
  Mailbox other = *this;
  other.accumulators_ = std::move(accumulators);
  return other;
}

void Mailbox::Put(Expr slot, Id mask) const {
  for (size_t i = 0; i < tables_.size(); ++i) tables_[i].Put(slot, accumulators_[i]->state, mask);
}

void Mailbox::Collect(Expr first, int64_t stride, Expr count, absl::FunctionRef<Expr(Expr)> slot_of,
                      Id mask) const {
  for (size_t i = 0; i < tables_.size(); ++i) {
    const State identity = accumulators_[i]->Identity();
    std::vector<State> states;
    for (int64_t offset = 0; offset < count.range().max; offset += stride) {
      if (states.size() == kMostStatesHeld) {
        accumulators_[i]->Assign(states);
        states = {accumulators_[i]->state};
      }
      const Id exists = builder_->Both(mask, builder_->Below(first + offset, count));
      State& state = states.emplace_back();
      for (size_t part = 0; part < identity.size(); ++part) {
        const Id value =
            builder_->Load(tables_[i].buffers()[part], slot_of(first + offset), exists);
        state.push_back(builder_->Select(exists, value, identity[part]));
      }
    }
    accumulators_[i]->Assign(states);
  }
}

void Mailbox::CollectFromPeers(Expr first, int64_t stride, int64_t count, Expr slot) const {
  for (size_t i = 0; i < tables_.size(); ++i) {
    std::vector<State> states;
    for (int64_t offset = 0; offset < count; offset += stride)
      states.push_back(tables_[i].GetFromPeer(slot, first + offset));
    accumulators_[i]->Assign(states);
  }
}

SharedRows::SharedRows(kir::Builder& builder, ThreadAxis axis, std::vector<Accumulators> rows)
    : builder_(builder), own_axis_(axis), axis_(axis), rows_(std::move(rows)) {
  const auto count = static_cast<int>(rows_.size());
  const int lanes = axis.lanes();
  if (count == 1 || axis.stride == 1 || axis.threads < std::max(count, 2 * lanes)) {
    for (const Accumulators& row : rows_)
      accumulators_.insert(accumulators_.end(), row.begin(), row.end());
    return;
  }
  axis_ = {axis.threads / count, axis.stride * count};
  dealt_.reserve(rows_[0].size());
  for (const Accumulator* accumulator : rows_[0])
    accumulators_.push_back(&dealt_.emplace_back(*accumulator));

  const int warps = axis.threads / lanes;
  const Expr along = axis.Along(builder.thread());
  const Mailbox mailbox(builder, kir::Buffer::kShared, accumulators_,
                        int64_t{warps} * axis_.stride);
  for (int row = 0; row < count; ++row) {
    Butterfly(axis, lanes, rows_[row]);
    mailbox.For(rows_[row])
        .Put(along / lanes * axis_.stride + SlotOf(row), builder.Below(along % lanes, 1));
  }
  builder.Do(Opcode::kBarrier);
  mailbox.Collect(axis_.Along(builder.thread()), axis_.threads, warps,
                  [&](Expr warp) { return warp * axis_.stride + axis_.Across(builder.thread()); });
}

void SharedRows::HandBack() const {
  if (dealt_.empty()) return;
  const Expr thread = builder_.thread();
  const Mailbox mailbox(builder_, kir::Buffer::kShared, accumulators_, axis_.stride);
  mailbox.Put(axis_.Across(thread), builder_.Below(axis_.Along(thread), 1));
  builder_.Do(Opcode::kBarrier);
  for (int row = 0; row < rows_.size(); ++row) {
    mailbox.For(rows_[row]).Collect(0, 1, 1, [&](Expr /*only*/) { return SlotOf(row); });
  }
}

Expr SharedRows::SlotOf(int row) const {
  return own_axis_.Across(builder_.thread()) + int64_t{row} * own_axis_.stride;
}

void AllReduceInBlock(kir::Builder& builder, ThreadAxis axis, const Accumulators& accumulators,
                      Expr bank) {
  const int lanes = axis.lanes();
  Butterfly(axis, lanes, accumulators);
  const int warps = axis.threads / lanes;
  if (warps == 1 || accumulators.empty()) return;

  // Slots are in the order of the threads that fill them, so no access has a bank conflict.
  const Expr along = axis.Along(builder.thread());
  const Expr across = axis.Across(builder.thread());
  const int slots = builder.kernel().threads / lanes;
  const auto slot_of = [&](Expr warp) {
    return bank * slots + (axis.stride == 1 ? across * warps + warp : warp * axis.stride + across);
  };
  const Mailbox mailbox(builder, kir::Buffer::kShared, accumulators,
                        slots * (bank.range().max + 1));
  mailbox.Put(slot_of(along / lanes), builder.Below(along % lanes, 1));
  builder.Do(Opcode::kBarrier);
  // Four slots are one vector, which is cheaper for each thread to read than to share out.
  const int readers = axis.stride == 1 && warps <= 4 ? 1 : std::min(lanes, warps);
  mailbox.Collect(along % readers, readers, warps, slot_of);
  Butterfly(axis, readers, accumulators);
}

void AllReduceInCluster(kir::Builder& builder, ThreadAxis axis, int64_t blocks,
                        const Accumulators& accumulators) {
  const Expr along = axis.Along(builder.thread());
  const Expr across = axis.Across(builder.thread());
  const Mailbox mailbox(builder, kir::Buffer::kShared, accumulators,
                        builder.kernel().threads / axis.threads);
  mailbox.Put(across, builder.Below(along, 1));
  builder.Do(Opcode::kClusterArrive);
  builder.Do(Opcode::kClusterWait);
  const int64_t readers = std::min<int64_t>(axis.lanes(), blocks);
  mailbox.CollectFromPeers(along % readers, readers, blocks, across);
  Butterfly(axis, readers, accumulators);
}

}  // namespace cinn_like::cuda
