#include "runtime/sim/memory/memory_access.h"

#include <array>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "runtime/sim/races/accessor.h"

namespace cinn_like::sim {
namespace {

constexpr int kFirstDataInput = 2;

template <int kBytes>
constexpr int kWords = (kBytes + 3) / 4;

// One lane's data.
template <int kBytes>
using Payload = std::array<uint32_t, kWords<kBytes>>;

// A bit for each undefined byte that a lane holds in the op's data inputs.
uint32_t UndefinedInputBytes(const Op& op, const Warp& warp, int lane) {
  uint32_t mask = 0;
  for (int byte = 0; byte < op.access.bytes; ++byte) {
    const Word& word = warp.Read(op.inputs[kFirstDataInput + byte / 4]);
    mask |= (word.undefined[byte % 4] >> lane & 1) << byte;
  }
  return mask;
}

// What a load or an atomic has read, until all lanes have used their addresses.
template <int kBytes>
class Loaded {
 public:
  // Returns the first word.
  uint32_t Take(const Memory& memory, uint64_t offset, int lane) {
    Payload<kBytes> payload{};
    std::memcpy(payload.data(), memory.data() + offset, kBytes);
    for (int word = 0; word < kWords<kBytes>; ++word) words_[word][lane] = payload[word];
    if (const uint32_t mask = memory.UndefinedMask<kBytes>(offset); mask != 0) {
      for (int byte = 0; byte < kBytes; ++byte)
        undefined_[byte / 4][byte % 4] |= (mask >> byte & 1) << lane;
      saw_undefined_ = true;
    }
    return payload[0];
  }

  void Deliver(const Op& op, Warp& warp, LaneMask lanes, const Region& region) {
    if (saw_undefined_)
      warp.block().cluster().NoteUndefinedLoad(op, region.Name(), region.buffer != nullptr);
    for (size_t word = 0; word < op.outputs.size(); ++word) {
      warp.Write(op.outputs[word]).Set(lanes, words_[word], undefined_[word]);
    }
  }

 private:
  std::array<Lanes, kWords<kBytes>> words_{};
  std::array<UndefinedBytes, kWords<kBytes>> undefined_{};
  bool saw_undefined_ = false;
};

template <int kBytes>
void LoadLanes(const Op& op, Warp& warp, LaneMask lanes) {
  const bool strong = op.access.reach != Reach::kNone;
  for (RegionSplitter splitter(op, warp, lanes, "load"); splitter.Next();) {
    const Request& request = splitter.request();
    const Memory& memory = *splitter.region().memory;
    if (const Buffer* buffer = splitter.region().buffer;
        op.access.non_coherent && buffer != nullptr && buffer->in_flux) {
      return warp.Fail(op, FirstLane(request.lanes),
                       absl::StrCat("ld.global.nc may move above griddepcontrol.wait, and the "
                                    "launch before writes ",
                                    splitter.region().Name()));
    }
    Loaded<kBytes> loaded;
    if (splitter.region().shadow == nullptr && !strong) {
      for (const int lane : LanesOf(request.lanes))
        loaded.Take(memory, request.offsets[lane], lane);
    } else {
      Accessor accessor(warp, splitter);
      for (const int lane : LanesOf(request.lanes)) {
        const uint64_t offset = request.offsets[lane];
        if (!accessor.CheckRead(lane, offset)) return;
        const uint32_t value = loaded.Take(memory, offset, lane);
        if (strong) accessor.SynchronizeRead(lane, offset, value);
      }
    }
    loaded.Deliver(op, warp, request.lanes, splitter.region());
  }
}

// Undefined bytes may pass through shared and local memory, but not into a buffer.
template <int kBytes>
void StoreLanes(const Op& op, Warp& warp, LaneMask lanes) {
  std::array<const Word*, kWords<kBytes>> words;
  LaneMask suspects = 0;
  for (int word = 0; word < kWords<kBytes>; ++word) {
    words[word] = &warp.Read(op.inputs[kFirstDataInput + word]);
    suspects |= words[word]->undefined_lanes();
  }
  Cluster& cluster = warp.block().cluster();
  for (RegionSplitter splitter(op, warp, lanes, "store"); splitter.Next();) {
    const Request& request = splitter.request();
    Memory& memory = *splitter.region().memory;
    const bool global = splitter.region().buffer != nullptr;
    const uint32_t taint = global && cluster.tainted() ? ~0U : 0;
    if (global && op.access.reach == Reach::kNone) cluster.NoteProgress();
    Accessor accessor(warp, splitter);
    for (const int lane : LanesOf(request.lanes)) {
      const uint64_t offset = request.offsets[lane];
      const uint32_t undefined =
          (suspects >> lane & 1) != 0 ? UndefinedInputBytes(op, warp, lane) : 0;
      if (undefined != 0 && global && !cluster.excuses_undefined()) {
        return warp.UseUndefined(op, lane,
                                 absl::StrCat("stored at ", splitter.region().Place(offset)));
      }
      Payload<kBytes> payload;
      for (int word = 0; word < kWords<kBytes>; ++word) payload[word] = words[word]->lanes[lane];
      if (!accessor.CheckWrite(lane, offset, payload.data())) return;
      if (op.access.reach != Reach::kNone) accessor.SynchronizeWrite(lane, offset, payload.data());
      std::memcpy(memory.data() + offset, payload.data(), kBytes);
      memory.SetUndefinedMask<kBytes>(offset, undefined | taint);
    }
  }
}

template <int kBytes>
void AtomicLanes(const Op& op, Warp& warp, LaneMask lanes) {
  std::array<const Word*, 4> words;
  LaneMask undefined_operands = 0;
  for (int word = 0; word < 4; ++word) {
    words[word] = &warp.Read(op.inputs[kFirstDataInput + word]);
    undefined_operands |= words[word]->undefined_lanes();
  }
  Cluster& cluster = warp.block().cluster();
  for (RegionSplitter splitter(op, warp, lanes, "atomic"); splitter.Next();) {
    const Request& request = splitter.request();
    const Region& region = splitter.region();
    Loaded<kBytes> loaded;
    Accessor accessor(warp, splitter);
    for (const int lane : LanesOf(request.lanes)) {
      const uint64_t offset = request.offsets[lane];
      uint64_t old = 0;
      std::memcpy(&old, region.memory->data() + offset, kBytes);
      const uint64_t value = op.access.update(old, ReadLane<uint64_t>(words.data(), lane),
                                              ReadLane<uint64_t>(words.data() + 2, lane));
      const bool undefined = (undefined_operands >> lane & 1) != 0 ||
                             region.memory->UndefinedMask<kBytes>(offset) != 0;
      if (undefined && region.buffer != nullptr && !warp.block().grid().sampled) {
        return warp.UseUndefined(op, lane, absl::StrCat("in an atomic at ", region.Place(offset)));
      }
      // What it acquires orders the access itself, and what it releases includes it.
      accessor.SynchronizeRead(lane, offset, old);
      if (!accessor.CheckWrite(lane, offset, &value)) return;
      accessor.SynchronizeWrite(lane, offset, &value);
      loaded.Take(*region.memory, offset, lane);
      std::memcpy(region.memory->data() + offset, &value, kBytes);
      region.memory->SetUndefinedMask<kBytes>(offset, undefined || cluster.tainted() ? ~0U : 0);
    }
    loaded.Deliver(op, warp, request.lanes, region);
  }
}

int Log2(int bytes) { return std::countr_zero(static_cast<unsigned>(bytes)); }

}  // namespace

Handler LoadHandler(int bytes) {
  return std::array{LoadLanes<1>, LoadLanes<2>,  LoadLanes<4>,
                    LoadLanes<8>, LoadLanes<16>, LoadLanes<32>}[Log2(bytes)];
}

Handler StoreHandler(int bytes) {
  return std::array{StoreLanes<1>, StoreLanes<2>,  StoreLanes<4>,
                    StoreLanes<8>, StoreLanes<16>, StoreLanes<32>}[Log2(bytes)];
}

Handler AtomicHandler(int bytes) { return bytes == 8 ? AtomicLanes<8> : AtomicLanes<4>; }

}  // namespace cinn_like::sim
