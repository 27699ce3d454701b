#include "runtime/sim/instructions/tensor_copy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>

#include "runtime/sim/instructions/mbarrier_operand.h"
#include "runtime/sim/races/accessor.h"

namespace cinn_like::sim {
namespace {

constexpr int kMaxRank = 5;
constexpr int kMaxBoxSide = 256;
constexpr int kSharedAlignment = 128;

constexpr int kMapInput = 2;
// Those of a copy to shared memory. A store has its coordinates in their place.
constexpr int kMbarrierInput = 4;
// The blocks of a multicast as bits, or else 0.
constexpr int kReceiversInput = 6;

// Such a map may be passed, but the CUDA back end leaves its bytes zero.
bool IsEmpty(const TensorMap& map) { return std::ranges::count(map.extents, 0) > 0; }

// One lane's box: where it lies in the array, and in shared memory.
class Box {
 protected:
  // `first_coordinate` is the number of that input.
  Box(const Op& op, Warp& warp, int lane, size_t argument, int first_coordinate)
      : op_(op),
        warp_(warp),
        block_(warp.block()),
        lane_(lane),
        map_(*block_.grid().launch.arguments[argument].tensor_map),
        buffer_(block_.grid().buffers[argument]),
        traffic_(block_.cluster().counters().buffers[argument]),
        now_(block_.ordering().Now(warp.index(), {}).InLane(lane)),
        row_bytes_(int64_t{map_.box[0]} * map_.element_bytes),
        bytes_(std::reduce(map_.box.begin(), map_.box.end(), int64_t{map_.element_bytes},
                           std::multiplies<int64_t>())),
        first_coordinate_(first_coordinate) {}

  template <typename... Parts>
  bool Fail(const Parts&... parts) {
    warp_.Fail(op_, lane_, absl::StrCat(parts...));
    return false;
  }

  // Reads the coordinates, for a box at this offset of shared memory. False after a fault.
  bool Locate(uint64_t shared) {
    if (IsEmpty(map_)) return Fail("a tensor copy uses a map with an extent of 0");
    const size_t rank = op_.inputs.size() - first_coordinate_;
    if (rank != map_.box.size())
      return Fail("a copy of ", rank, " axes uses a tensor map of ", map_.box.size());
    for (size_t axis = 0; axis < rank; ++axis) {
      const Word& word = warp_.ReadDefined(op_, op_.inputs[first_coordinate_ + axis],
                                           kLaneBit[lane_], "used as a coordinate");
      corner_[axis] = static_cast<int32_t>(word.lanes[lane_]);
    }
    if (corner_[0] * map_.element_bytes % kChunkBytes != 0)
      return Fail("misaligned tensor copy: its rows start at element ", corner_[0]);
    if (shared % kSharedAlignment != 0)
      return Fail("misaligned tensor copy at offset ", shared, " of shared memory");
    if (shared + bytes_ > block_.shared_memory().size()) {
      return Fail("out-of-bounds tensor copy of ", bytes_, " bytes at offset ", shared,
                  " of shared memory, which has ", block_.shared_memory().size(), " bytes");
    }
    return !block_.cluster().failed();
  }

  uint32_t InShared(uint64_t unswizzled) const {
    return Swizzled(unswizzled, std::max(map_.swizzle_bytes, kChunkBytes));
  }

  // A row of the box would start at `start` in the buffer. Its bytes from `first` to below `end`
  // lie within the array.
  struct Row {
    int64_t start = 0, first = 0, end = 0;
  };
  Row RowInArray(int64_t row) const {
    const int64_t left = corner_[0] * map_.element_bytes;
    int64_t start = map_.offset_bytes + left;
    for (size_t axis = 1; axis < map_.box.size(); ++axis) {
      const int64_t at = corner_[axis] + row % map_.box[axis];
      row /= map_.box[axis];
      if (at < 0 || at >= map_.extents[axis]) return {};
      start += at * map_.stride_bytes[axis - 1];
    }
    return {start, std::max<int64_t>(-left, 0),
            std::min(row_bytes_, map_.extents[0] * map_.element_bytes - left)};
  }

  // Checks and counts an access to the buffer.
  bool Touch(int64_t offset, int64_t bytes, bool writes) {
    const auto place = [&] {
      return absl::StrCat("tensor copy of ", bytes, " bytes at offset ", offset, " of buffer '",
                          buffer_.name, "'");
    };
    if (offset < 0 || offset > buffer_.extent - bytes)
      return Fail("out-of-bounds ", place(), ", which has ", buffer_.extent, " bytes");
    if (writes && !buffer_.written)
      return Fail("forbidden ", place(), ", which is not marked as written");
    CountRun(buffer_.offset + offset, bytes, buffer_.offset / 64 * 64, buffer_.touched.get(),
             traffic_);
    if (buffer_.shadow == nullptr) return true;
    const int step = bytes % kChunkBytes == 0 ? kChunkBytes : map_.element_bytes;
    RaceShadow::Cursor cursor(buffer_.shadow, block_.ordering(), step);
    for (int64_t at = buffer_.offset + offset; at < buffer_.offset + offset + bytes; at += step) {
      const Conflict conflict = writes ? cursor.Write(at, now_) : cursor.Read(at, now_);
      if (!conflict.stamp.empty())
        return Fail("race: ", place(), " is not ordered after a ",
                    Describe(block_.grid(), conflict));
    }
    return true;
  }

  const Op& op_;
  Warp& warp_;
  Block& block_;
  int lane_;
  const TensorMap& map_;
  Buffer& buffer_;
  BufferTraffic& traffic_;
  Stamp now_;
  int64_t row_bytes_;
  int64_t bytes_;
  int first_coordinate_;
  std::array<int64_t, kMaxRank> corner_{};
};

// From shared memory to the array, of which it writes no byte outside the extents.
class BoxStore : Box {
 public:
  BoxStore(const Op& op, Warp& warp, int lane, size_t argument)
      : Box(op, warp, lane, argument, kMbarrierInput),
        id_(block_.async_shadow().Add(
            {AsyncAccess::kTensorCopy, op.line, block_.copies(warp).AddStore(warp, lane)})) {}

  void Run(uint64_t source) {
    if (!Locate(source)) return;
    if (std::ranges::min(corner_) < 0 || map_.extents[0] * map_.element_bytes % kChunkBytes != 0) {
      Fail("a tensor store needs coordinates that are not negative, and rows of whole 16 bytes");
      return;
    }
    block_.cluster().NoteProgress();
    for (int64_t row = 0; row * row_bytes_ < bytes_; ++row) {
      const auto [start, first, end] = RowInArray(row);
      if (first < end && !Touch(start, end, /*writes=*/true)) return;
      for (int64_t at = 0; at < end; at += kChunkBytes) {
        if (!CopyChunk(InShared(source + row * row_bytes_ + at), buffer_.offset + start + at))
          return;
      }
    }
  }

 private:
  bool CopyChunk(uint32_t from, int64_t to) {
    const Ordering& ordering = block_.ordering();
    AsyncShadow& shadow = block_.async_shadow();
    const auto race = [&](const auto&... complaint) {
      return Fail("race: tensor copy from offset ", from, " of shared memory", complaint...);
    };
    if (const AsyncAccess* copy =
            shadow.UnfinishedWrite(from, kChunkBytes, {ordering, now_.thread()}))
      return race(copy->Complaint());
    for (const Stamp write : block_.shared_shadow().Writes(from, kChunkBytes)) {
      const bool races = ordering.Races(write, now_);
      if (write.empty() || (!races && ordering.ProxyFenced(write, now_))) continue;
      return race(races ? " is not ordered after a " : " has no fence.proxy.async after a ",
                  Describe(block_.grid(), {write, true}));
    }
    shadow.MarkChunkRead(from, WarpgroupOf(warp_), id_);

    const Memory& shared = block_.shared_memory();
    const uint32_t undefined = shared.UndefinedMask<kChunkBytes>(from);
    if (undefined != 0 && !block_.cluster().excuses_undefined()) {
      warp_.UseUndefined(op_, lane_,
                         absl::StrCat("stored at ", Region{.buffer = &buffer_}.Place(to)));
      return false;
    }
    std::memcpy(buffer_.memory->data() + to, shared.data() + from, kChunkBytes);
    buffer_.memory->SetUndefinedMask<kChunkBytes>(to, block_.cluster().tainted() ? ~0U : undefined);
    return true;
  }

  AsyncShadow::Id id_;
};

// From the array to the shared memory of one block, with zeros for what lies outside the extents.
class BoxCopy : Box {
 public:
  BoxCopy(const Op& op, Warp& warp, int lane, size_t argument, Block& receiver)
      : Box(op, warp, lane, argument, kReceiversInput + 1), receiver_(receiver) {}

  void Run(uint64_t destination, Mbarrier& barrier) {
    if (!Locate(destination)) return;
    id_ = receiver_.async_shadow().Add(
        {AsyncAccess::kTensorCopy, op_.line, barrier.channel->Complete()});
    for (int64_t row = 0; row * row_bytes_ < bytes_ && !block_.cluster().failed(); ++row)
      CopyRow(row, destination + row * row_bytes_);
    barrier.unawaited_copy = &op_;
    barrier.copy_phase = barrier.phase;
    Mbarriers::Count(op_, warp_, lane_, barrier, 0, bytes_);
  }

 private:
  void CopyRow(int64_t row, uint64_t destination) {
    const auto [start, first, end] = RowInArray(row);
    if (first < end && !Touch(start + first, end - first, /*writes=*/false)) return;

    RaceShadow::Cursor cursor(&receiver_.shared_shadow(), block_.ordering(), kChunkBytes);
    Memory& shared = receiver_.shared_memory();
    for (int64_t at = 0; at < row_bytes_; at += kChunkBytes) {
      const uint32_t to = InShared(destination + at);
      if (!CheckWrite(cursor, to)) return;
      std::memset(shared.data() + to, 0, kChunkBytes);
      uint32_t undefined = 0;
      if (at >= first && at < end) {
        const int64_t from = buffer_.offset + start + at;
        if (end - at >= kChunkBytes) {
          std::memcpy(shared.data() + to, buffer_.memory->data() + from, kChunkBytes);
          undefined = buffer_.memory->UndefinedMask<kChunkBytes>(from);
        } else {
          std::memcpy(shared.data() + to, buffer_.memory->data() + from, end - at);
          for (int byte = 0; byte < end - at; ++byte)
            undefined |= buffer_.memory->UndefinedMask<1>(from + byte) << byte;
        }
      }
      shared.SetUndefinedMask<kChunkBytes>(to, undefined);
      if (undefined != 0)
        block_.cluster().NoteUndefinedLoad(op_, Region{.buffer = &buffer_}.Name(), true);
    }
  }

  bool CheckWrite(RaceShadow::Cursor& cursor, uint32_t offset) {
    const auto race = [&](const auto&... complaint) {
      return Fail("race: tensor copy to offset ", offset, " of shared memory", complaint...);
    };
    AsyncShadow& shadow = receiver_.async_shadow();
    const Ordering& ordering = block_.ordering();
    if (const AsyncAccess* other = shadow.UnfinishedAccess(
            offset, kChunkBytes, {ordering, now_.thread(), &receiver_ == &block_}))
      return race(other->Complaint());
    if (shadow.ChunkWriters(offset)[0] != AsyncShadow::kLanded) {
      for (const Stamp write : receiver_.shared_shadow().Writes(offset, kChunkBytes)) {
        if (write.empty() || ordering.Races(write, now_) || ordering.ProxyFenced(write, now_))
          continue;
        return race(" has no fence.proxy.async after a ", Describe(block_.grid(), {write, true}));
      }
    }
    if (const Conflict conflict = cursor.HandOver(offset, now_); !conflict.stamp.empty())
      return race(" is not ordered after a ", Describe(block_.grid(), conflict));
    shadow.MarkWritten(offset, kChunkBytes, id_);
    return true;
  }

  Block& receiver_;
  AsyncShadow::Id id_ = AsyncShadow::kNone;
};

// The position of the argument whose map the lane names; nothing after a fault.
std::optional<size_t> FindMap(const Op& op, Warp& warp, int lane) {
  const auto word = [&](int input) -> uint64_t {
    return warp.ReadDefined(op, op.inputs[input], kLaneBit[lane], "used as an address").lanes[lane];
  };
  const uint64_t offset = (word(kMapInput + 1) << 32 | word(kMapInput)) - Tagged(kParameterTag, 0);
  const std::vector<KernelArgument>& arguments = warp.block().grid().launch.arguments;
  const size_t index = offset / kTensorMapBytes;
  if (offset % kTensorMapBytes == 0 && index < arguments.size() && arguments[index].tensor_map)
    return index;
  warp.Fail(op, lane, "the tensor map is not the generic address of a parameter that holds one");
  return std::nullopt;
}

// Null after a fault.
Block* Receiver(const Op& op, Warp& warp, int lane, int rank) {
  Cluster& cluster = warp.block().cluster();
  if (rank >= warp.block().grid().launch.cluster) {
    warp.Fail(op, lane, absl::StrCat("a multicast to block ", rank, ", which the cluster lacks"));
    return nullptr;
  }
  Block& block = cluster.block(rank);
  return &block == &warp.block() || cluster.Visit(op, warp, lane, block) ? &block : nullptr;
}

}  // namespace

absl::Status CheckTensorMap(const KernelArgument& argument) {
  const TensorMap& map = *argument.tensor_map;
  const size_t rank = map.extents.size();
  if (rank < 1 || rank > kMaxRank || map.box.size() != rank || map.stride_bytes.size() != rank - 1)
    return BadInput("it needs 1 to 5 extents, as many sides of a box, and one stride fewer");
  if (IsEmpty(map)) return absl::OkStatus();
  if (argument.extent <= 0) return BadInput("the pointer has no extent");
  if (std::ranges::count(std::array{1, 2, 4, 8}, map.element_bytes) == 0)
    return BadInput("no type has ", map.element_bytes, " bytes");
  if ((argument.bits + map.offset_bytes) % kChunkBytes != 0)
    return BadInput("its first element is not aligned to 16 bytes");
  for (const int64_t extent : map.extents) {
    if (extent < 1 || extent > int64_t{1} << 32)
      return BadInput("an extent of ", extent, " is not from 1 to 2^32");
  }
  for (const int64_t stride : map.stride_bytes) {
    if (stride < 0 || stride >= int64_t{1} << 40 || stride % kChunkBytes != 0)
      return BadInput("a stride of ", stride, " bytes is not a multiple of 16 below 2^40");
  }
  for (const int side : map.box) {
    if (side < 1 || side > kMaxBoxSide)
      return BadInput("a box's side of ", side, " is not from 1 to 256");
  }
  const int row_bytes = map.box[0] * map.element_bytes;
  if (row_bytes % kChunkBytes != 0)
    return BadInput("a box's row of ", row_bytes, " bytes is not a multiple of 16");
  if (map.swizzle_bytes == 0) return absl::OkStatus();
  if (std::ranges::count(std::array{32, 64, 128}, map.swizzle_bytes) == 0)
    return BadInput("there is no swizzle of ", map.swizzle_bytes, " bytes");
  if (row_bytes > map.swizzle_bytes)
    return BadInput("a box's row of ", row_bytes, " bytes exceeds the swizzle of ",
                    map.swizzle_bytes);
  // The driver takes these, but no fixture shows where their rows go.
  if (row_bytes < map.swizzle_bytes)
    return absl::UnimplementedError(
        "a box's row that is narrower than its swizzle is not simulated");
  return absl::OkStatus();
}

void RunTensorStore(const Op& op, Warp& warp, LaneMask lanes) {
  for (const int lane : LanesOf(lanes)) {
    RegionSplitter source(op, warp, kLaneBit[lane], "tensor copy");
    const std::optional<size_t> argument = FindMap(op, warp, lane);
    if (!argument || !source.NextInOwnBlock()) return;
    BoxStore(op, warp, lane, *argument).Run(source.request().offsets[lane]);
  }
}

void RunTensorCopy(const Op& op, Warp& warp, LaneMask lanes) {
  for (const int lane : LanesOf(lanes)) {
    RegionSplitter destination(op, warp, kLaneBit[lane], "tensor copy");
    const std::optional<size_t> argument = FindMap(op, warp, lane);
    if (!argument || !destination.NextInOwnBlock()) return;
    ForEachMbarrier(
        op, warp, kLaneBit[lane], kMbarrierInput, [&](Mbarrier& barrier, LaneMask /*group*/) {
          const uint64_t offset = destination.request().offsets[lane];
          const uint32_t receivers = warp.ReadDefined(op, op.inputs[kReceiversInput],
                                                      kLaneBit[lane], "used as a mask of blocks")
                                         .lanes[lane] &
                                     0xffff;
          if (receivers == 0)
            return BoxCopy(op, warp, lane, *argument, warp.block()).Run(offset, barrier);
          for (const int rank : LanesOf(receivers)) {
            Block* receiver = Receiver(op, warp, lane, rank);
            Mbarrier* theirs = receiver == nullptr
                                   ? nullptr
                                   : receiver->mbarriers().Find(op, warp, lane, barrier.offset);
            if (theirs == nullptr) return;
            BoxCopy(op, warp, lane, *argument, *receiver).Run(offset, *theirs);
          }
        });
  }
}

}  // namespace cinn_like::sim
