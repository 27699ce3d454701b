// cp.async and its bulk tensor form: copies between global and shared memory that end later.
#include <array>
#include <bit>
#include <cstring>

#include "runtime/sim/instructions/instruction_set.h"
#include "runtime/sim/instructions/mbarrier_operand.h"
#include "runtime/sim/instructions/tensor_copy.h"
#include "runtime/sim/races/accessor.h"

namespace cinn_like::sim {
namespace {

// A copy's inputs are the two words of each address, and how many bytes it reads.
constexpr int kSourceInput = 2;
constexpr int kSizeInput = 4;

// Zeros, but for what has been read.
struct Staged {
  PerLane<std::array<uint8_t, kChunkBytes>> bytes{};
  Lanes undefined{};
};

// Reads kBytes at `start` from each lane's source.
template <int kBytes>
void Fetch(const Op& op, Warp& warp, LaneMask lanes, int start, Staged& staged) {
  if (lanes == 0) return;
  const Access access{.space = Space::kGlobal, .bytes = kBytes};
  for (RegionSplitter splitter(op, warp, lanes, "load", access, kSourceInput, start);
       splitter.Next();) {
    const Region& region = splitter.region();
    Accessor accessor(warp, splitter);
    uint32_t any_undefined = 0;
    for (const int lane : LanesOf(splitter.request().lanes)) {
      const uint64_t offset = splitter.request().offsets[lane];
      if (!accessor.CheckRead(lane, offset)) return;
      std::memcpy(&staged.bytes[lane][start], region.memory->data() + offset, kBytes);
      staged.undefined[lane] |= region.memory->UndefinedMask<kBytes>(offset) << start;
      any_undefined |= staged.undefined[lane];
    }
    if (any_undefined != 0) warp.block().cluster().NoteUndefinedLoad(op, region.Name(), true);
  }
}

// For a lane that reads some of its bytes but not all.
void FetchPart(const Op& op, Warp& warp, int lane, uint32_t size, Staged& staged) {
  if (size > op.access.bytes)
    return warp.Fail(op, lane, absl::StrCat("a source size of ", size, " exceeds the copy's"));
  if (warp.Read(op.inputs[kSourceInput]).lanes[lane] % op.access.bytes != 0)
    return warp.Fail(op, lane, "misaligned source of cp.async");
  static constexpr std::array kPieces = {Fetch<1>, Fetch<2>, Fetch<4>, Fetch<8>};
  for (int piece = 0; piece < kPieces.size(); ++piece) {
    if ((size >> piece & 1) == 0) continue;
    kPieces[piece](op, warp, kLaneBit[lane], static_cast<int>(size >> (piece + 1) << (piece + 1)),
                   staged);
  }
}

template <int kBytes>
void RunCopyAsync(const Op& op, Warp& warp, LaneMask lanes) {
  const Lanes& sizes = warp.ReadDefined(op, op.inputs[kSizeInput], lanes, "sizes a copy").lanes;
  const LaneMask whole = lanes & LanesWhere([&](int lane) { return sizes[lane] == kBytes; });
  const LaneMask empty = LanesWhere([&](int lane) { return sizes[lane] == 0; });
  Staged staged;
  Fetch<kBytes>(op, warp, whole, 0, staged);
  for (const int lane : LanesOf(lanes & ~whole & ~empty))
    FetchPart(op, warp, lane, sizes[lane], staged);

  Block& block = warp.block();
  const AsyncShadow::Id id = block.async_shadow().Add({AsyncAccess::kCopy, op.line});
  RegionSplitter splitter(op, warp, lanes, "cp.async");
  if (!splitter.NextInOwnBlock()) return;
  Accessor accessor(warp, splitter);
  for (const int lane : LanesOf(lanes)) {
    const uint64_t offset = splitter.request().offsets[lane];
    if (!accessor.CheckAsyncWrite(lane, offset, id)) return;
    std::memcpy(block.shared_memory().data() + offset, staged.bytes[lane].data(), kBytes);
    block.shared_memory().SetUndefinedMask<kBytes>(offset, staged.undefined[lane]);
  }
  block.copies(warp).Add(op, splitter.request());
}

void RunCommit(const Op& /*op*/, Warp& warp, LaneMask lanes) {
  warp.block().copies(warp).Commit(lanes);
}

void RunWait(const Op& op, Warp& warp, LaneMask lanes) {
  warp.block().copies(warp).Await(warp, lanes, op.immediate);
}

// `immediate` is 1 for .noinc. Without it, the arrival only makes up for a raised count.
void RunArriveWhenCopied(const Op& op, Warp& warp, LaneMask lanes) {
  ForEachMbarrier(op, warp, lanes, 0, [&](Mbarrier& barrier, LaneMask group) {
    warp.block().copies(warp).EndAt(warp, group, barrier.channel->Complete());
    Mbarriers::Count(op, warp, FirstLane(group), barrier, op.immediate * std::popcount(group), 0);
  });
}

// A cache policy changes no result.
void SkipCacheHint(Instruction& in, int index) {
  if (in.Take("L2::cache_hint")) in.Read(index, kB64);
}

void CopyAsync(Instruction& in) {
  const bool only_chunks = in.Require({"ca", "cg"}) == 1;
  in.Require({"shared", "shared::cta"});
  in.Require({"global"});
  in.TakeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  const int64_t bytes = in.Literal(2);
  if (bytes != 16 && (only_chunks || (bytes != 4 && bytes != 8))) in.Fail("unsupported size");
  const bool hinted = in.Take("L2::cache_hint");
  if (hinted) in.Read(in.operand_count() - 1, kB64);
  std::vector<Slot> inputs = AddressWords(in, 0);
  for (const Slot word : AddressWords(in, 1)) inputs.push_back(word);
  inputs.push_back(in.Read(in.operand_count() > (hinted ? 4 : 3) ? 3 : 2, kB32).low);
  const Handler handler = bytes == 16  ? RunCopyAsync<16>
                          : bytes == 8 ? RunCopyAsync<8>
                                       : RunCopyAsync<4>;
  in.assembler().Effect(handler, inputs).access = {.space = Space::kShared,
                                                   .bytes = static_cast<uint8_t>(bytes)};
}

// Its inputs are those of runtime/sim/instructions/tensor_copy.h.
void CopyTensor(Instruction& in) {
  const int rank = 1 + in.Require({"1d", "2d", "3d", "4d", "5d"});
  const bool stores = in.Take("bulk_group");
  const bool in_cluster = in.Require({"shared::cta", "shared::cluster"}) == 1;
  in.Require({"global"});
  if (!stores) in.Require({"mbarrier::complete_tx::bytes"});
  in.Take("tile");
  const bool multicast = in_cluster && in.Take("multicast::cluster");
  SkipCacheHint(in, stores ? 2 : multicast ? 4 : 3);
  const std::vector<Operand>& box = in.operand(stores ? 0 : 1).elements;
  if (box.size() != rank + 1) {
    in.Fail("expected a tensor map and a coordinate for each axis");
    return;
  }
  std::vector<Slot> inputs = AddressWords(in, stores ? 1 : 0);
  const Value map = in.Read(box[0], kB64);
  inputs.insert(inputs.end(), {map.low, map.high});
  if (!stores) {
    for (const Slot word : AddressWords(in, 2)) inputs.push_back(word);
    inputs.push_back((multicast ? in.Read(3, kB16) : in.Constant(0)).low);
  }
  for (int axis = 0; axis < rank; ++axis) inputs.push_back(in.Read(box[axis + 1], kB32).low);
  in.assembler().Effect(stores ? RunTensorStore : RunTensorCopy, inputs).access = {
      .space = in_cluster ? Space::kSharedCluster : Space::kShared, .bytes = kChunkBytes};
}

void RunCommitStores(const Op& /*op*/, Warp& warp, LaneMask lanes) {
  warp.block().copies(warp).CommitStores(lanes);
}

void RunWaitForStores(const Op& op, Warp& warp, LaneMask lanes) {
  warp.block().copies(warp).AwaitStores(warp, lanes, op.immediate);
}

void CopyBulk(Instruction& in) {
  const int kind = in.Require({"tensor", "commit_group", "wait_group"});
  if (kind == 0) return CopyTensor(in);
  if (kind == 1) {
    in.assembler().Effect(RunCommitStores);
    return;
  }
  in.Require({"read"});
  in.assembler().Effect(RunWaitForStores).immediate = in.Literal(0);
}

void Copy(Instruction& in) {
  in.Require({"async"});
  if (in.Take("bulk")) return CopyBulk(in);
  if (in.Take("commit_group")) {
    in.assembler().Effect(RunCommit);
  } else if (in.Take("wait_group")) {
    in.assembler().Effect(RunWait).immediate = in.Literal(0);
  } else if (in.Take("wait_all")) {
    in.assembler().Effect(RunCommit);
    in.assembler().Effect(RunWait);
  } else if (in.Take("mbarrier")) {
    in.Require({"arrive"});
    in.Require({"b64"});
    Op& op = in.assembler().Effect(RunArriveWhenCopied, AddressWords(in, 0));
    op.access.space = TakeSpace(in);
    op.immediate = in.Take("noinc") ? 1 : 0;
  } else {
    CopyAsync(in);
  }
}

}  // namespace

std::vector<Opcode> CopyOpcodes() { return {{"cp", Copy}}; }

}  // namespace cinn_like::sim
