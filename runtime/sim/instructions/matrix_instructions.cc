// ldmatrix, stmatrix and mma.sync, which a whole warp executes together.
#include <cstring>

#include "runtime/sim/instructions/fragments.h"
#include "runtime/sim/instructions/instruction_set.h"
#include "runtime/sim/races/accessor.h"

namespace cinn_like::sim {
namespace {

// Eight lanes give the addresses of each output's rows, and the reads count as theirs.
template <bool kTransposed>
void RunLoadMatrix(const Op& op, Warp& warp, LaneMask lanes) {
  if (!warp.ConvergeWhole(op, lanes)) return;
  const LaneMask rows = kAllLanes >> (kLanes - kFragmentRows * op.outputs.size());
  RegionSplitter splitter(op, warp, rows, "load");
  if (!splitter.NextInOwnBlock()) return;
  const PerLane<uint64_t>& offsets = splitter.request().offsets;
  Accessor accessor(warp, splitter);
  for (const int lane : LanesOf(rows)) {
    if (!accessor.CheckRead(lane, offsets[lane])) return;
  }
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    Word& fragment = warp.Write(op.outputs[i]);
    LoadFragment(*splitter.region().memory, &offsets[i * kFragmentRows], kTransposed, fragment);
    if (fragment.undefined_lanes() != 0)
      warp.block().cluster().NoteUndefinedLoad(op, splitter.region().Name(), /*global=*/false);
  }
}

void LoadMatrix(Instruction& in) {
  for (const char* modifier : {"sync", "aligned", "m8n8", "b16"}) in.Require({modifier});
  const int count = 1 << in.Require({"x1", "x2", "x4"});
  const Handler handler = in.Take("trans") ? RunLoadMatrix<true> : RunLoadMatrix<false>;
  in.assembler().Effect(handler, AddressWords(in, 1), in.WrittenWords(0, count)).access = {
      .space = TakeSpace(in), .bytes = kChunkBytes};
}

// Four matrices follow the address. Each lane gives the address of one row, which four lanes hold,
// and the write counts as its own.
void RunStoreMatrix(const Op& op, Warp& warp, LaneMask lanes) {
  constexpr int kFirstMatrixInput = 2;
  constexpr int kHolders = kLanes / kFragmentRows;
  if (!warp.ConvergeWhole(op, lanes)) return;
  RegionSplitter splitter(op, warp, lanes, "store");
  if (!splitter.NextInOwnBlock()) return;
  Memory& memory = *splitter.region().memory;
  Accessor accessor(warp, splitter);
  for (const int lane : LanesOf(lanes)) {
    const Word& matrix = warp.Read(op.inputs[kFirstMatrixInput + lane / kFragmentRows]);
    const int first = lane % kFragmentRows * kHolders;
    const uint64_t offset = splitter.request().offsets[lane];
    if (!accessor.CheckWrite(lane, offset, &matrix.lanes[first])) return;
    uint32_t undefined = 0;
    for (int byte = 0; byte < kChunkBytes; ++byte)
      undefined |= (matrix.undefined[byte % 4] >> (first + byte / 4) & 1) << byte;
    std::memcpy(memory.data() + offset, &matrix.lanes[first], kChunkBytes);
    memory.SetUndefinedMask<kChunkBytes>(offset, undefined);
  }
}

void StoreMatrix(Instruction& in) {
  for (const char* modifier : {"sync", "aligned", "m8n8", "x4", "b16"}) in.Require({modifier});
  std::vector<Slot> inputs = AddressWords(in, 0);
  for (const Slot word : in.ReadWords(1, 4)) inputs.push_back(word);
  in.assembler().Effect(RunStoreMatrix, inputs).access = {.space = TakeSpace(in),
                                                          .bytes = kChunkBytes};
}

// The inputs are kLeft words of A, then B and C, and `immediate` has a byte for `.satfinite` and
// for each Element. The shapes of sm_75 have one or two of A's four quarters, and the rest count as
// zeros.
template <int kLeft>
void RunMultiply(const Op& op, Warp& warp, LaneMask lanes) {
  if (!warp.ConvergeWhole(op, lanes)) return;
  constexpr int kRight = (kLeft + 2) / 3;
  constexpr int kSums = kLeft == 1 ? 2 : 4;
  Word zero, unused;
  if constexpr (kLeft < 4) zero.Set(kAllLanes, Lanes{}, UndefinedBytes{});
  const auto a = [&](int i) { return i < kLeft ? &warp.Read(op.inputs[i]) : &zero; };
  const auto b = [&](int i) { return i < kRight ? &warp.Read(op.inputs[kLeft + i]) : &zero; };
  const auto c = [&](int i) {
    return i < kSums ? &warp.Read(op.inputs[kLeft + kRight + i]) : &zero;
  };
  const auto d = [&](int i) { return i < kSums ? &warp.Write(op.outputs[i]) : &unused; };
  MultiplyAdd(LeftTile(static_cast<Element>(op.immediate >> 8 & 0xff), {a(0), a(1), a(2), a(3)}),
              RightTile(static_cast<Element>(op.immediate & 0xff), {b(0), b(1)}),
              {c(0), c(1), c(2), c(3)}, {d(0), d(1), d(2), d(3)},
              /*saturates=*/op.immediate >> 16 != 0);
  LaunchCounters& counters = warp.block().cluster().counters();
  ++counters.mma_instructions;
  counters.tensor_multiply_adds += int64_t{kLeft} * 8 * 8 * 8;
}

template <int kLeft>
void AssembleMultiply(Instruction& in, std::array<Element, 2> types) {
  constexpr int kSums = kLeft == 1 ? 2 : 4;
  std::vector<Slot> inputs = in.ReadWords(1, kLeft);
  for (const Slot word : in.ReadWords(2, (kLeft + 2) / 3)) inputs.push_back(word);
  for (const Slot word : in.ReadWords(3, kSums)) inputs.push_back(word);
  in.assembler().Effect(RunMultiply<kLeft>, inputs, in.WrittenWords(0, kSums)).immediate =
      (IsWhole(types[0]) && in.Take("satfinite") ? 1 << 16 : 0) | static_cast<int>(types[0]) << 8 |
      static_cast<int>(types[1]);
}

void MultiplyMatrices(Instruction& in) {
  for (const char* modifier : {"sync", "aligned", "row", "col"}) in.Require({modifier});
  const std::array<Element, 2> types = TakeProductTypes(in);
  const Element type = types[0];
  in.Require({IsWhole(type) ? "s32" : "f32"});
  if (IsWhole(type) && in.Take("m8n8k16")) return AssembleMultiply<1>(in, types);
  if (type == Element::kHalf && in.Take("m16n8k8")) return AssembleMultiply<2>(in, types);
  in.Require({type == Element::kTensorFloat ? "m16n8k8" : IsByte(type) ? "m16n8k32" : "m16n8k16"});
  AssembleMultiply<4>(in, types);
}

}  // namespace

std::array<Element, 2> TakeProductTypes(Instruction& in) {
  const bool is_whole = in.Require({"f32", "s32"}) == 1;
  std::array<Element, 2> types{};
  for (Element& type : types) {
    type = static_cast<Element>(in.Require({"f16", "bf16", "tf32", "e4m3", "e5m2", "u8", "s8"}));
    if (IsWhole(type) != is_whole) in.FailOnType();
  }
  if (types[0] != types[1] && !(IsByte(types[0]) && IsByte(types[1]))) in.FailOnType();
  return types;
}

std::vector<Opcode> MatrixOpcodes() {
  return {{"ldmatrix", LoadMatrix}, {"stmatrix", StoreMatrix}, {"mma", MultiplyMatrices}};
}

}  // namespace cinn_like::sim
