#include "runtime/sim/memory/region.h"

#include "absl/strings/str_cat.h"
#include "runtime/sim/memory/address.h"

namespace cinn_like::sim {

std::string Region::Name() const {
  if (buffer != nullptr) return absl::StrCat("buffer '", buffer->name, "'");
  return owner != nullptr ? absl::StrCat("the shared memory of block ", owner->index())
                          : "local memory";
}

std::string Region::Place(uint64_t offset) const {
  const int64_t start = buffer != nullptr ? buffer->offset : 0;
  return absl::StrCat("offset ", static_cast<int64_t>(offset) - start, " of ", Name());
}

RegionSplitter::RegionSplitter(const Op& op, Warp& warp, LaneMask lanes, absl::string_view verb,
                               const Access& access, int input, uint64_t offset)
    : op_(op), warp_(warp), access_(access), remaining_(lanes), verb_(verb) {
  const Lanes& low = warp.ReadDefined(op, op.inputs[input], lanes, "used as an address").lanes;
  const Lanes& high = warp.ReadDefined(op, op.inputs[input + 1], lanes, "used as an address").lanes;
  const Space space = access.space;
  const bool shared = space == Space::kShared || space == Space::kSharedCluster;
  const uint64_t window = shared                   ? Tagged(kSharedTag, 0)
                          : space == Space::kLocal ? Tagged(kLocalTag, 0)
                                                   : 0;
  const uint64_t kept = window != 0 ? 0xffffffff : ~uint64_t{0};
  for (int lane = 0; lane < kLanes; ++lane) {
    addresses_[lane] = window | (((uint64_t{high[lane]} << 32 | low[lane]) + offset) & kept);
  }
  request_.bytes = access.bytes;
}

bool RegionSplitter::Next() {
  if (remaining_ == 0 || warp_.block().cluster().failed()) return false;
  const uint64_t first = addresses_[FirstLane(remaining_)];
  const uint64_t tag = TagOf(first);
  const int shift = tag == kSharedTag ? kRankShift : kTagShift;
  uint64_t differences = 0;
  for (const uint64_t address : addresses_) differences |= address ^ first;
  request_.lanes = remaining_;
  if (differences >> shift != 0) {
    request_.lanes &=
        LanesWhere([&](int lane) { return (addresses_[lane] ^ first) >> shift == 0; });
  }
  remaining_ &= ~request_.lanes;

  const bool global_only = access_.space == Space::kGlobal || access_.space == Space::kConst;
  if (tag == kSharedTag && !global_only)
    return EnterShared(static_cast<uint32_t>(first) >> kRankShift);
  if (tag == kLocalTag && !global_only) return EnterLocal();
  return EnterGlobal(tag);
}

bool RegionSplitter::NextInOwnBlock() {
  if (!Next()) return false;
  if (remaining_ == 0 && region_.owner == &warp_.block()) return true;
  warp_.Fail(
      op_, FirstLane(remaining_ != 0 ? remaining_ : request_.lanes),
      absl::StrCat("out-of-bounds ", verb_, ": it must be in the block's own shared memory"));
  return false;
}

bool RegionSplitter::EnterGlobal(uint64_t tag) {
  const int lane = FirstLane(request_.lanes);
  std::vector<Buffer>& buffers = warp_.block().grid().buffers;
  if (tag - 1 >= buffers.size() || buffers[tag - 1].memory == nullptr) {
    warp_.Fail(op_, lane,
               absl::StrCat("out-of-bounds ", verb_, " at address 0x", absl::Hex(addresses_[lane]),
                            ", which comes from no argument with an extent"));
    return false;
  }
  Buffer& buffer = buffers[tag - 1];
  region_ = {.memory = buffer.memory, .shadow = buffer.shadow, .buffer = &buffer};
  if (!Locate(buffer.base, buffer.offset, buffer.extent)) return false;
  if (verb_ != "load" && !buffer.written) {
    Fail(lane, "forbidden ", ", which is not marked as written");
    return false;
  }
  Cluster& cluster = warp_.block().cluster();
  if (access_.reach != Reach::kNone || buffer.mapped) cluster.TakeTurn();
  CountTraffic(request_, buffer.offset / 64 * 64, buffer.touched.get(),
               cluster.counters().buffers[tag - 1]);
  return true;
}

bool RegionSplitter::EnterShared(uint32_t rank_field) {
  Block& block = warp_.block();
  Cluster& cluster = block.cluster();
  // Any other field is left in the offset, which is then out of bounds.
  if (access_.space == Space::kShared || rank_field > block.grid().launch.cluster) rank_field = 0;
  Block& owner = rank_field == 0 ? block : cluster.block(static_cast<int>(rank_field) - 1);
  region_ = {.memory = &owner.shared_memory(), .shadow = &owner.shared_shadow(), .owner = &owner};
  if (!Locate(Tagged(kSharedTag, rank_field << kRankShift), 0, region_.memory->size()))
    return false;
  if (&owner != &block && !cluster.Visit(op_, warp_, FirstLane(request_.lanes), owner))
    return false;
  cluster.counters().bank_conflicts += CountBankConflicts(request_);
  return true;
}

bool RegionSplitter::EnterLocal() {
  region_ = {.memory = &warp_.local_memory()};
  if (!Locate(Tagged(kLocalTag, 0), 0, warp_.block().grid().kernel.local_bytes)) return false;
  for (int lane = 0; lane < kLanes; ++lane) request_.offsets[lane] += lane * warp_.local_stride();
  return true;
}

bool RegionSplitter::Locate(uint64_t base, uint64_t first, uint64_t extent) {
  const uint64_t bytes = request_.bytes;
  const uint64_t last = first + extent - bytes;
  // Offsets are far below 2^63, so one that is out of range sets the top bit of a difference.
  const auto flaws = [&](uint64_t offset) {
    return ((offset - first) | (last - offset)) >> 63 << 63 | (offset & (bytes - 1));
  };
  uint64_t any = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    request_.offsets[lane] = addresses_[lane] - base;
    any |= flaws(request_.offsets[lane]);
  }
  if (any == 0) return true;
  for (const int lane : LanesOf(request_.lanes)) {
    const uint64_t flaw = flaws(request_.offsets[lane]);
    if (flaw == 0) continue;
    if (flaw < bytes) {
      Fail(lane, "misaligned ", "");
    } else {
      Fail(lane, "out-of-bounds ", absl::StrCat(", which has ", extent, " bytes"));
    }
    return false;
  }
  return true;
}

void RegionSplitter::Fail(int lane, absl::string_view before, absl::string_view after) const {
  warp_.Fail(op_, lane,
             absl::StrCat(before, verb_, " of ", request_.bytes, " bytes at ",
                          region_.Place(request_.offsets[lane]), after));
}

}  // namespace cinn_like::sim
