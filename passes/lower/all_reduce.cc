#include "passes/lower/all_reduce.h"

#include <algorithm>

#include "hlir/target.h"

namespace cinn_like {
namespace {

using kir::Id;
using kir::Opcode;

// How many of the axis's threads one warp holds.
int LanesInWarp(ThreadAxis axis) {
  return std::clamp(Target::kWarpSize / axis.stride, 1, axis.threads);
}

void Butterfly(kir::Builder& builder, ThreadAxis axis, int64_t lanes,
               const Accumulators& accumulators) {
  for (int64_t distance = lanes / 2; distance > 0; distance /= 2) {
    for (Accumulator* accumulator : accumulators) {
      State other;
      for (Id value : accumulator->state) {
        other.push_back(builder.Emit({.opcode = Opcode::kShuffle,
                                      .dtype = builder.TypeOf(value),
                                      .operands = {value},
                                      .immediate = distance * axis.stride}));
      }
      accumulator->Merge(other);
    }
  }
}

}  // namespace

Mailbox::Mailbox(kir::Builder& builder, kir::Buffer::Space space, Accumulators accumulators,
                 int64_t slots)
    : builder_(&builder), accumulators_(std::move(accumulators)) {
  for (const Accumulator* accumulator : accumulators_) {
    std::vector<int>& buffers = buffers_.emplace_back();
    for (Id value : accumulator->state)
      buffers.push_back(builder.Allocate(space, builder.TypeOf(value), slots));
  }
}

Mailbox Mailbox::For(Accumulators accumulators) const {
  Mailbox other = *this;
  other.accumulators_ = std::move(accumulators);
  return other;
}

void Mailbox::Put(Expr slot, Id mask) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    for (size_t part = 0; part < buffers_[i].size(); ++part) {
      builder_->Store(buffers_[i][part], slot, accumulators_[i]->state[part], mask);
    }
  }
}

void Mailbox::Collect(Expr first, int64_t stride, int64_t count,
                      absl::FunctionRef<Expr(Expr)> slot_of, Id mask) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    Accumulator& accumulator = *accumulators_[i];
    const State identity = accumulator.Identity();
    for (int64_t offset = 0; offset < count; offset += stride) {
      const Id exists = builder_->Both(mask, builder_->Below(first + offset, count));
      State other;
      for (size_t part = 0; part < identity.size(); ++part) {
        const Id value = builder_->Load(buffers_[i][part], slot_of(first + offset), exists);
        other.push_back(builder_->Select(exists, value, identity[part]));
      }
      if (offset == 0) {
        accumulator.state = other;
      } else {
        accumulator.Merge(other);
      }
    }
  }
}

void Mailbox::CollectFromPeers(Expr first, int64_t stride, int64_t count, Expr slot) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    accumulators_[i]->state = accumulators_[i]->Identity();
    for (int64_t offset = 0; offset < count; offset += stride) {
      State other;
      for (int buffer : buffers_[i]) {
        other.push_back(builder_->Emit({.opcode = Opcode::kPeerLoad,
                                        .dtype = builder_->kernel().buffers[buffer].dtype,
                                        .buffer = buffer,
                                        .index = slot,
                                        .second = first + offset}));
      }
      accumulators_[i]->Merge(other);
    }
  }
}

void AllReduceInBlock(kir::Builder& builder, ThreadAxis axis, const Accumulators& accumulators) {
  const int lanes = LanesInWarp(axis);
  Butterfly(builder, axis, lanes, accumulators);
  const int warps = axis.threads / lanes;
  if (warps == 1 || accumulators.empty()) return;

  // Slots are in the order of the threads that fill them, so no access has a bank conflict.
  const Expr along = axis.Along(builder.thread());
  const Expr across = axis.Across(builder.thread());
  const auto slot_of = [&](Expr warp) {
    return axis.stride == 1 ? across * warps + warp : warp * axis.stride + across;
  };
  const Mailbox mailbox(builder, kir::Buffer::kShared, accumulators,
                        builder.kernel().threads / lanes);
  mailbox.Put(slot_of(along / lanes), builder.Below(along % lanes, 1));
  builder.Emit({.opcode = Opcode::kBarrier});
  // Four slots are one vector, which is cheaper for each thread to read than to share out.
  const int readers = axis.stride == 1 && warps <= 4 ? 1 : std::min(lanes, warps);
  mailbox.Collect(along % readers, readers, warps, slot_of);
  Butterfly(builder, axis, readers, accumulators);
}

void AllReduceInCluster(kir::Builder& builder, ThreadAxis axis, int64_t blocks,
                        const Accumulators& accumulators) {
  const Expr along = axis.Along(builder.thread());
  const Expr across = axis.Across(builder.thread());
  const Mailbox mailbox(builder, kir::Buffer::kShared, accumulators,
                        builder.kernel().threads / axis.threads);
  mailbox.Put(across, builder.Below(along, 1));
  builder.Emit({.opcode = Opcode::kClusterArrive});
  builder.Emit({.opcode = Opcode::kClusterWait});
  const int64_t readers = std::min<int64_t>(LanesInWarp(axis), blocks);
  mailbox.CollectFromPeers(along % readers, readers, blocks, across);
  Butterfly(builder, axis, readers, accumulators);
}

}  // namespace cinn_like
