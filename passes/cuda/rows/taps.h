// The weights of a depthwise convolution, as they are usually stored: all the taps of one channel
// together. Threads run along the channels, so each request for a tap would touch a line for every
// thread. A block copies its channels' taps to shared memory instead, as they lie.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/cuda/rows/rows.h"
#include "passes/kernel/point.h"

namespace cinn_like::cuda {

struct Taps {
  DType StagedType(const RowSchedule& schedule) const {
    return schedule.widens_taps && IsNarrowFloat(dtype) ? kF32 : dtype;
  }

  NodeId node;
  DType dtype;
  // For each channel.
  int64_t count;
};

// The group's inputs that hold each channel's taps together.
std::vector<Taps> TapsOf(const Group& group);

// For a schedule whose blocks each have one stretch of the channels.
class StagedTaps {
 public:
  // Copies those of the block's channels.
  StagedTaps(LoweringContext& context, const Group& group, const RowSchedule& schedule,
             Expr inner_block);

  bool Has(const Term& term) const {
    return term.kind == Term::kLoad && copies_.contains(term.node);
  }
  // Sets the value of `load` at the point, from shared memory.
  void Load(TermId load, Point& point) const;

 private:
  struct Copy {
    int buffer;
    // The position in the input at which it starts.
    Expr first;
  };

  kir::Builder& b_;
  const Group& group_;
  absl::flat_hash_map<NodeId, Copy> copies_;
};

}  // namespace cinn_like::cuda
