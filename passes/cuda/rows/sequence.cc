#include "passes/cuda/rows/sequence.h"

#include <algorithm>

#include "passes/cuda/rows/rows.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

using kir::Opcode;

// A sector of L2.
constexpr int kPrefetchedBytes = 32;
// With more to read, a group deserves the whole GPU.
constexpr int64_t kMostSequencedBytes = int64_t{1} << 20;

}  // namespace

std::vector<RatedSchedule> RankInSequence(const Group& group, const Gpu& target, bool follows) {
  if (group.dot || group.Has(Stage::kSort) || group.Has(Stage::kSelect) ||
      TotalBytes(group.inputs) > kMostSequencedBytes)
    return {};
  std::vector<RatedSchedule> ranked = RankInOneCluster(group, target);
  // A meeting takes the place of the launch, and the first loads come from L2.
  constexpr double kSaved = kLaunchMicroseconds - kClusterExchange + kMemoryLatency - kCacheLatency;
  for (RatedSchedule& rated : ranked) rated.estimate.microseconds -= follows ? kSaved : 0;
  return ranked;
}

int64_t BlocksOfSequence(const PlannedLaunch& launch) {
  int64_t blocks = 1;
  for (const ScheduledGroup& part : launch)
    blocks = std::max(blocks, std::get<RowSchedule>(part.schedule()).blocks());
  return blocks;
}

void PrefetchForSequence(LoweringContext& context, const PlannedLaunch& launch) {
  kir::Builder& b = context.builder;
  const int64_t threads = BlocksOfSequence(launch) * b.kernel().threads;
  for (const ScheduledGroup& part : launch) {
    for (const auto& [id, bytes] : part.group.inputs) {
      const Node& node = context.graph[id];
      if (!part.follows || IsComputed(node) || bytes != TypicalBytes(node)) continue;
      const int64_t sectors = DivideUp(bytes, kPrefetchedBytes);
      b.For({"sector", b.block() * b.kernel().threads + b.thread(), sectors, threads}, {},
            [&](Expr sector) {
              b.Emit({.opcode = Opcode::kPrefetch,
                      .buffer = context.buffers.at(id),
                      .index = sector * (kPrefetchedBytes / SizeOf(node.type.dtype))});
            });
    }
  }
}

void LowerSequence(LoweringContext& context, const PlannedLaunch& launch) {
  kir::Builder& b = context.builder;
  const int64_t cluster = BlocksOfSequence(launch);
  b.kernel().cluster = static_cast<int>(cluster);
  for (const ScheduledGroup& part : launch) {
    if (part.follows) b.Do(Opcode::kBarrier);
    if (part.follows && cluster > 1) {
      b.Do(Opcode::kClusterArrive);
      b.Do(Opcode::kClusterWait);
    }
    const auto& schedule = std::get<RowSchedule>(part.schedule());
    b.If(b.Below(b.block(), schedule.blocks()), [&] {
      LowerRows(context, part.group, schedule, b.Bind("block", b.block(), schedule.blocks()));
    });
  }
}

}  // namespace cinn_like::cuda
