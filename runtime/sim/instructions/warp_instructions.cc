// Instructions that exchange values between the lanes of a warp. In each op the member mask is the
// first input.
#include <algorithm>
#include <functional>

#include "runtime/sim/instructions/instruction_set.h"
#include "runtime/sim/machine/warp.h"

namespace cinn_like::sim {
namespace {

// The member masks once the lanes that they name have arrived, and until then null.
const Lanes* Members(const Op& op, Warp& warp, LaneMask lanes) {
  const Lanes& members = warp.ReadDefined(op, op.inputs[0], lanes, "used as a member mask").lanes;
  return warp.Converge(op, lanes, members) ? &members : nullptr;
}

enum ShuffleMode : uint8_t { kUp, kDown, kButterfly, kIndex };

// A value from a lane that does not take part is undefined.
template <ShuffleMode kMode>
void RunShuffle(const Op& op, Warp& warp, LaneMask lanes) {
  const Lanes* members = Members(op, warp, lanes);
  if (members == nullptr) return;
  const Word& data = warp.Read(op.inputs[1]);
  const Word& distance = warp.Read(op.inputs[2]);
  const Word& segments = warp.Read(op.inputs[3]);
  Lanes sources;
  Lanes in_range;
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto b = static_cast<int>(distance.lanes[lane] & 31);
    const auto segment = static_cast<int>(segments.lanes[lane] >> 8 & 31);
    const int limit = (lane & segment) | (static_cast<int>(segments.lanes[lane] & 31) & ~segment);
    const int source =
        std::array{lane - b, lane + b, lane ^ b, (lane & segment) | (b & ~segment)}[kMode];
    in_range[lane] = (kMode == kUp ? source >= limit : source <= limit) ? 1 : 0;
    sources[lane] = in_range[lane] != 0 ? source : lane;
  }

  Lanes values;
  const LaneMask bad_operands = distance.undefined_lanes() | segments.undefined_lanes();
  LaneMask absent = bad_operands;
  for (int lane = 0; lane < kLanes; ++lane) {
    values[lane] = data.lanes[sources[lane]];
    absent |= (~((*members)[lane] & lanes) >> sources[lane] & 1) << lane;
  }
  UndefinedBytes undefined = WhollyUndefined(absent);
  if ((data.undefined_lanes() & lanes) != 0) {
    for (int byte = 0; byte < 4; ++byte) {
      undefined[byte] |=
          LanesWhere([&](int lane) { return (data.undefined[byte] >> sources[lane] & 1) != 0; });
    }
  }
  warp.Write(op.outputs[0]).Set(lanes, values, undefined);
  warp.Write(op.outputs[1]).Set(lanes, in_range, WhollyUndefined(bad_operands));
}

void Shuffle(Instruction& in) {
  static constexpr std::array kHandlers = {RunShuffle<kUp>, RunShuffle<kDown>,
                                           RunShuffle<kButterfly>, RunShuffle<kIndex>};
  in.Require({"sync"});
  in.Require({"b32"});
  const Handler handler = kHandlers[in.Require({"up", "down", "bfly", "idx"})];
  const Value value = in.assembler().Temporary(4);
  const Value in_range = in.assembler().Temporary(4);
  in.assembler().Effect(
      handler,
      {in.Read(4, kB32).low, in.Read(1, kB32).low, in.Read(2, kB32).low, in.Read(3, kB32).low},
      {value.low, in_range.low});
  const Operand& to = in.operand(0);
  if (to.kind != Operand::kPair) return in.Write(to, kB32, value);
  in.Write(to.elements[0], kB32, value);
  in.Write(to.elements[1], kPred, in_range);
}

// Gives each lane `kCombine(values, group)`, where its group is the lanes of its mask that are
// here.
template <auto kCombine>
void RunCollective(const Op& op, Warp& warp, LaneMask lanes) {
  const Lanes* members = Members(op, warp, lanes);
  if (members == nullptr) return;
  const Word data = warp.Read(op.inputs[1]);
  for (LaneMask rest = lanes; rest != 0;) {
    const LaneMask group = (*members)[FirstLane(rest)] & lanes;
    Lanes values;
    values.fill(kCombine(data, group));
    const bool undefined = (data.undefined_lanes() & group) != 0;
    warp.Write(op.outputs[0]).Set(group & rest, values, WhollyUndefined(undefined ? group : 0));
    rest &= ~group;
  }
}

void EmitCollective(Instruction& in, Handler handler, Type result_type, Type operand_type) {
  in.Require({"sync"});
  const Value result = in.assembler().Temporary(4);
  in.assembler().Effect(handler, {in.Read(2, kB32).low, in.Read(1, operand_type).low},
                        {result.low});
  in.Write(0, result_type, result);
}

constexpr auto kBallot = [](const Word& votes, LaneMask group) {
  return votes.true_lanes() & group;
};
constexpr auto kAll = [](const Word& votes, LaneMask group) {
  return kBallot(votes, group) == group;
};
constexpr auto kAny = [](const Word& votes, LaneMask group) { return kBallot(votes, group) != 0; };
constexpr auto kUniform = [](const Word& votes, LaneMask group) {
  return kAll(votes, group) || !kAny(votes, group);
};

void Vote(Instruction& in) {
  static constexpr std::array kHandlers = {RunCollective<kBallot>, RunCollective<kAll>,
                                           RunCollective<kAny>, RunCollective<kUniform>};
  EmitCollective(in, kHandlers[in.Require({"ballot", "all", "any", "uni"})], in.TakeType(), kPred);
}

template <typename T, auto kOperator>
uint32_t Fold(const Word& data, LaneMask group) {
  auto result = static_cast<T>(data.lanes[FirstLane(group)]);
  for (const int lane : LanesOf(group & (group - 1)))
    result = kOperator(result, static_cast<T>(data.lanes[lane]));
  return result;
}

constexpr auto kLeastOfLanes = [](auto a, auto b) { return std::min(a, b); };
constexpr auto kGreatestOfLanes = [](auto a, auto b) { return std::max(a, b); };

template <typename T>
constexpr std::array kReductions = {
    RunCollective<Fold<T, std::plus<>{}>>,    RunCollective<Fold<T, kLeastOfLanes>>,
    RunCollective<Fold<T, kGreatestOfLanes>>, RunCollective<Fold<T, std::bit_and<>{}>>,
    RunCollective<Fold<T, std::bit_or<>{}>>,  RunCollective<Fold<T, std::bit_xor<>{}>>};

void Reduce(Instruction& in) {
  const int operation = in.Require({"add", "min", "max", "and", "or", "xor"});
  const bool is_signed = in.Require({"s32", "u32", "b32"}) == 0;
  EmitCollective(in, (is_signed ? kReductions<int32_t> : kReductions<uint32_t>)[operation], kB32,
                 kB32);
}

// The ISA leaves the choice of the leader open, but makes it the same each time.
void RunElect(const Op& op, Warp& warp, LaneMask lanes) {
  const Lanes* members = Members(op, warp, lanes);
  if (members == nullptr) return;
  Lanes leaders;
  Lanes elected;
  for (int lane = 0; lane < kLanes; ++lane) {
    leaders[lane] = FirstLane((*members)[lane] & lanes);
    elected[lane] = leaders[lane] == lane ? 1 : 0;
  }
  warp.Write(op.outputs[0]).Set(lanes, leaders);
  warp.Write(op.outputs[1]).Set(lanes, elected);
}

void Elect(Instruction& in) {
  in.Require({"sync"});
  const Value leader = in.assembler().Temporary(4);
  const Value elected = in.assembler().Temporary(4);
  in.assembler().Effect(RunElect, {in.Read(1, kB32).low}, {leader.low, elected.low});
  const std::vector<Operand> to = in.Members(0);
  if (to.size() != 2) {
    in.Fail("expected a pair of results");
    return;
  }
  in.Write(to[0], kB32, leader);
  in.Write(to[1], kPred, elected);
}

void RunActiveMask(const Op& op, Warp& warp, LaneMask lanes) {
  warp.Write(op.outputs[0]).Fill(lanes, lanes);
}

void ActiveMask(Instruction& in) {
  in.Require({"b32"});
  const Value mask = in.assembler().Temporary(4);
  in.assembler().Effect(RunActiveMask, {}, {mask.low});
  in.Write(0, kB32, mask);
}

}  // namespace

std::vector<Opcode> WarpOpcodes() {
  return {{"shfl", Shuffle},
          {"vote", Vote},
          {"redux", Reduce},
          {"activemask", ActiveMask},
          {"elect", Elect}};
}

}  // namespace cinn_like::sim
