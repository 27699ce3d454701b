// ldmatrix and mma.sync, which a whole warp executes together.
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

// The inputs are four words of A, two of B and four of C. `immediate` is the Element.
void RunMultiply(const Op& op, Warp& warp, LaneMask lanes) {
  if (!warp.ConvergeWhole(op, lanes)) return;
  const auto element = static_cast<Element>(op.immediate);
  const auto in = [&](int i) { return &warp.Read(op.inputs[i]); };
  const auto out = [&](int i) { return &warp.Write(op.outputs[i]); };
  MultiplyAdd(LeftTile(element, {in(0), in(1), in(2), in(3)}), RightTile(element, {in(4), in(5)}),
              {in(6), in(7), in(8), in(9)}, {out(0), out(1), out(2), out(3)});
  LaunchCounters& counters = warp.block().cluster().counters();
  ++counters.mma_instructions;
  counters.tensor_multiply_adds += int64_t{16} * 8 * 16;
}

void MultiplyMatrices(Instruction& in) {
  for (const char* modifier : {"sync", "aligned", "row", "col"}) in.Require({modifier});
  const Element type = TakeProductTypes(in);
  in.Require({IsByte(type) ? "s32" : "f32"});
  in.Require({type == Element::kTensorFloat ? "m16n8k8" : IsByte(type) ? "m16n8k32" : "m16n8k16"});
  const int element = static_cast<int>(type);
  std::vector<Slot> inputs = in.ReadWords(1, 4);
  for (const Slot word : in.ReadWords(2, 2)) inputs.push_back(word);
  for (const Slot word : in.ReadWords(3, 4)) inputs.push_back(word);
  in.assembler().Effect(RunMultiply, inputs, in.WrittenWords(0, 4)).immediate = element;
}

}  // namespace

Element TakeProductTypes(Instruction& in) {
  const bool of_bytes = in.Require({"f32", "s32"}) == 1;
  const auto left = static_cast<Element>(in.Require({"f16", "bf16", "tf32", "u8", "s8"}));
  const auto right = static_cast<Element>(in.Require({"f16", "bf16", "tf32", "u8", "s8"}));
  if (IsByte(left) != of_bytes || right != (of_bytes ? Element::kSignedByte : left))
    in.FailOnType();
  return left;
}

std::vector<Opcode> MatrixOpcodes() {
  return {{"ldmatrix", LoadMatrix}, {"mma", MultiplyMatrices}};
}

}  // namespace cinn_like::sim
