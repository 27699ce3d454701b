#include "runtime/sim/instructions/special_registers.h"

#include <numeric>
#include <utility>

#include "runtime/sim/machine/block.h"

namespace cinn_like::sim {
namespace {

const KernelLaunch& LaunchOf(const Warp& warp) { return warp.block().grid().launch; }

Dim3 BlockSize(const Warp& warp) { return LaunchOf(warp).block; }
Dim3 BlockInGrid(const Warp& warp) {
  return Coordinates(warp.block().index(), LaunchOf(warp).grid);
}
Dim3 GridSize(const Warp& warp) { return LaunchOf(warp).grid; }
Dim3 BlockInCluster(const Warp& warp) { return {warp.block().rank(), 0, 0}; }
Dim3 ClusterSize(const Warp& warp) { return {LaunchOf(warp).cluster, 1, 1}; }

// Clusters lie along x.
template <Dim3 (*kInBlocks)(const Warp&)>
Dim3 InClusters(const Warp& warp) {
  Dim3 value = kInBlocks(warp);
  value.x /= LaunchOf(warp).cluster;
  return value;
}

int64_t WarpInBlock(const Warp& warp) { return warp.index(); }
int64_t WarpSize(const Warp& /*warp*/) { return kLanes; }
int64_t DynamicSharedBytes(const Warp& warp) { return LaunchOf(warp).shared_bytes; }

template <int64_t (*kValue)(const Warp&)>
void Uniform(const Op& op, Warp& warp, LaneMask lanes) {
  warp.Write(op.outputs[0]).Fill(lanes, kValue(warp));
}

template <Dim3 (*kValue)(const Warp&), int64_t Dim3::* kAxis>
void Axis(const Op& op, Warp& warp, LaneMask lanes) {
  warp.Write(op.outputs[0]).Fill(lanes, kValue(warp).*kAxis);
}

template <int64_t Dim3::* kAxis>
void ThreadInBlock(const Op& op, Warp& warp, LaneMask lanes) {
  const Dim3 size = BlockSize(warp);
  Lanes values;
  if (kAxis == &Dim3::x && size.x == Volume(size)) {
    std::iota(values.begin(), values.end(), warp.thread(0));
  } else {
    for (int lane = 0; lane < kLanes; ++lane)
      values[lane] = Coordinates(warp.thread(lane), size).*kAxis;
  }
  warp.Write(op.outputs[0]).Set(lanes, values);
}

uint32_t LaneNumber(int lane) { return lane; }
uint32_t OwnLane(int lane) { return kLaneBit[lane]; }
uint32_t LanesBelow(int lane) { return kLaneBit[lane] - 1; }
uint32_t LanesUpTo(int lane) { return LanesBelow(lane) | OwnLane(lane); }
uint32_t LanesAbove(int lane) { return ~LanesUpTo(lane); }
uint32_t LanesFrom(int lane) { return ~LanesBelow(lane); }

template <uint32_t (*kValue)(int)>
void ByLane(const Op& op, Warp& warp, LaneMask lanes) {
  Lanes values;
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = kValue(lane);
  warp.Write(op.outputs[0]).Set(lanes, values);
}

using Triple = std::array<Handler, 3>;

template <Dim3 (*kValue)(const Warp&)>
constexpr Triple kAxes = {Axis<kValue, &Dim3::x>, Axis<kValue, &Dim3::y>, Axis<kValue, &Dim3::z>};

constexpr std::pair<absl::string_view, Triple> kVectors[] = {
    {"%tid", {ThreadInBlock<&Dim3::x>, ThreadInBlock<&Dim3::y>, ThreadInBlock<&Dim3::z>}},
    {"%ntid", kAxes<BlockSize>},
    {"%ctaid", kAxes<BlockInGrid>},
    {"%nctaid", kAxes<GridSize>},
    {"%cluster_ctaid", kAxes<BlockInCluster>},
    {"%cluster_nctaid", kAxes<ClusterSize>},
    {"%clusterid", kAxes<InClusters<BlockInGrid>>},
    {"%nclusterid", kAxes<InClusters<GridSize>>},
};

constexpr std::pair<absl::string_view, Handler> kScalars[] = {
    {"%laneid", ByLane<LaneNumber>},
    {"%lanemask_eq", ByLane<OwnLane>},
    {"%lanemask_lt", ByLane<LanesBelow>},
    {"%lanemask_le", ByLane<LanesUpTo>},
    {"%lanemask_gt", ByLane<LanesAbove>},
    {"%lanemask_ge", ByLane<LanesFrom>},
    {"%warpid", Uniform<WarpInBlock>},
    {"WARP_SZ", Uniform<WarpSize>},
    {"%cluster_ctarank", kAxes<BlockInCluster>[0]},
    {"%cluster_nctarank", kAxes<ClusterSize>[0]},
    {"%dynamic_smem_size", Uniform<DynamicSharedBytes>},
};

}  // namespace

Handler FindSpecialRegister(absl::string_view name) {
  for (const auto& [spelling, handler] : kScalars) {
    if (name == spelling) return handler;
  }
  for (const auto& [spelling, handlers] : kVectors) {
    for (int axis = 0; axis < 3; ++axis) {
      if (name == std::string(spelling) + '.' + "xyz"[axis]) return handlers[axis];
    }
  }
  return nullptr;
}

}  // namespace cinn_like::sim
