// mbarrier. In each op the first two inputs are the object's address.
#include <cstdint>

#include "runtime/sim/instructions/instruction_set.h"
#include "runtime/sim/instructions/mbarrier_operand.h"
#include "runtime/sim/races/accessor.h"

namespace cinn_like::sim {
namespace {

const Lanes& Counts(const Op& op, Warp& warp, LaneMask lanes, int input) {
  return warp.ReadDefined(op, op.inputs[input], lanes, "given to an mbarrier").lanes;
}

void RunInit(const Op& op, Warp& warp, LaneMask lanes) {
  Block& block = warp.block();
  const Lanes& counts = Counts(op, warp, lanes, 2);
  const AsyncShadow::Id id = block.async_shadow().Add({AsyncAccess::kMbarrier, op.line});
  RegionSplitter splitter(op, warp, lanes, "mbarrier.init");
  if (!splitter.NextInOwnBlock()) return;
  Accessor accessor(warp, splitter);
  for (const int lane : LanesOf(lanes)) {
    const auto offset = static_cast<uint32_t>(splitter.request().offsets[lane]);
    if (counts[lane] < 1 || counts[lane] > kMaxMbarrierCount)
      return warp.Fail(op, lane,
                       absl::StrCat("an mbarrier cannot count ", counts[lane], " arrivals"));
    if (!accessor.CheckAsyncWrite(lane, offset, id)) return;
    block.shared_memory().SetUndefinedMask<kMbarrierBytes>(offset, ~0U);
    block.mbarriers().Add({.offset = offset,
                           .initialized = block.ordering().Now(warp.index(), {}).InLane(lane),
                           .channel = &block.cluster().channels().Get(&block.mbarriers(), offset),
                           .expected_arrivals = counts[lane],
                           .missing_arrivals = counts[lane]});
  }
}

void RunInvalidate(const Op& op, Warp& warp, LaneMask lanes) {
  ForEachMbarrier(op, warp, lanes, 0, [&](Mbarrier& barrier, LaneMask /*group*/) {
    warp.block().async_shadow().MarkWritten(barrier.offset, kMbarrierBytes, AsyncShadow::kNone);
    warp.block().mbarriers().Remove(barrier.offset);
  });
}

// The other inputs are each lane's arrivals, and the bytes that it adds to those expected.
void RunArrive(const Op& op, Warp& warp, LaneMask lanes) {
  const Lanes& counts = Counts(op, warp, lanes, 2);
  const Lanes& expected = Counts(op, warp, lanes, 3);
  ForEachMbarrier(
      op, warp, lanes, 0,
      [&](Mbarrier& barrier, LaneMask group) {
        int64_t arrivals = 0;
        int64_t bytes = 0;
        for (const int lane : LanesOf(group)) {
          arrivals += counts[lane];
          bytes += expected[lane];
        }
        if (op.access.release)
          warp.block().ordering().Publish(*barrier.channel, warp.index(), group, op.access.reach);
        Mbarriers::Count(op, warp, FirstLane(group), barrier, arrivals, -bytes);
      },
      /*in_any_block=*/true);
}

// The last input is the parity.
void RunTest(const Op& op, Warp& warp, LaneMask lanes) {
  const Lanes parities = Counts(op, warp, lanes, 2);
  const LaneMask invalid = lanes & LanesWhere([&](int lane) { return parities[lane] > 1; });
  if (invalid != 0) return warp.Fail(op, FirstLane(invalid), "a phase's parity must be 0 or 1");
  const LaneMask odd = LanesWhere([&](int lane) { return parities[lane] == 1; });
  ForEachMbarrier(op, warp, lanes, 0, [&](Mbarrier& barrier, LaneMask group) {
    for (const uint32_t parity : {0, 1}) {
      const LaneMask asking = group & (parity == 1 ? odd : ~odd);
      if (asking == 0) continue;
      const bool complete = warp.block().mbarriers().Test(op, warp, asking, barrier, parity);
      warp.Write(op.outputs[0]).Fill(asking, complete ? 1 : 0);
    }
  });
}

// The state that an arrival returns is for waits without .parity, which are not supported, so it is
// left undefined.
void RunUndefined(const Op& op, Warp& warp, LaneMask lanes) {
  for (const Slot slot : op.outputs) warp.Write(slot).Set(lanes, {}, WhollyUndefined(lanes));
}

void DecodeMbarrier(Instruction& in) {
  enum Kind : uint8_t { kArrive, kExpect, kInit, kInvalidate, kTryWait, kTestWait };
  const int kind = in.Require({"arrive", "expect_tx", "init", "inval", "try_wait", "test_wait"});
  in.Require({"b64"});
  const Reach reach = in.TakeOneOf({"cta", "cluster"}) == 1 ? Reach::kCluster : Reach::kBlock;
  const Access access{
      .space = TakeSpace(in), .bytes = kMbarrierBytes, .reach = reach, .release = kind == kArrive};
  const auto emit = [&](Handler handler, int address, std::initializer_list<Value> operands,
                        std::vector<Slot> outputs = {}) {
    std::vector<Slot> inputs = AddressWords(in, address);
    for (const Value& operand : operands) inputs.push_back(operand.low);
    in.assembler().Effect(handler, inputs, std::move(outputs)).access = access;
  };
  if (kind == kInit) return emit(RunInit, 0, {in.Read(1, kB32)});
  if (kind == kInvalidate) return emit(RunInvalidate, 0, {});
  if (kind == kExpect) {
    in.Take("relaxed");
    return emit(RunArrive, 0, {in.Constant(0), in.Read(1, kB32)});
  }
  if (kind == kArrive) {
    in.Take("release");
    const bool expects = in.Take("expect_tx");
    const Value count = !expects && in.operand_count() == 3 ? in.Read(2, kB32) : in.Constant(1);
    emit(RunArrive, 1, {count, expects ? in.Read(2, kB32) : in.Constant(0)});
    if (in.operand(0).name == "_") return;
    const Value state = in.assembler().Temporary(8);
    in.assembler().Effect(RunUndefined, {}, {state.low, state.high});
    return in.Write(0, kB64, state);
  }
  in.Require({"parity"});
  in.Take("acquire");
  // How long the thread may sleep.
  if (kind == kTryWait && in.operand_count() == 4) in.Read(3, kB32);
  const Value complete = in.assembler().Temporary(4);
  emit(RunTest, 1, {in.Read(2, kB32)}, {complete.low});
  in.Write(0, kPred, complete);
}

}  // namespace

std::vector<Opcode> MbarrierOpcodes() { return {{"mbarrier", DecodeMbarrier}}; }

}  // namespace cinn_like::sim
