// Branches, exits and the barriers of blocks and clusters.
#include "absl/strings/str_cat.h"
#include "runtime/sim/instructions/instruction_set.h"
#include "runtime/sim/machine/cluster.h"

namespace cinn_like::sim {
namespace {

void RunBranch(const Op& op, Warp& warp, LaneMask lanes) { warp.Jump(op, op.targets[0], lanes); }

void RunIndexedBranch(const Op& op, Warp& warp, LaneMask lanes) {
  const Lanes& indices = warp.ReadDefined(op, op.inputs[0], lanes, "decides a branch").lanes;
  while (lanes != 0) {
    const uint32_t index = indices[FirstLane(lanes)];
    if (index >= op.targets.size()) {
      return warp.Fail(op, FirstLane(lanes), absl::StrCat("out-of-bounds branch index ", index));
    }
    const LaneMask same = lanes & LanesWhere([&](int lane) { return indices[lane] == index; });
    warp.Jump(op, op.targets[index], same);
    lanes &= ~same;
  }
}

void RunExit(const Op& op, Warp& warp, LaneMask lanes) { warp.Exit(op, lanes); }

void RunTrap(const Op& op, Warp& warp, LaneMask lanes) { warp.Fail(op, FirstLane(lanes), "trap"); }

void Divert(Instruction& in, Handler handler, std::vector<int> labels = {},
            std::vector<Slot> inputs = {}) {
  Op& op = in.assembler().Effect(handler, std::move(inputs));
  op.diverts = true;
  op.targets = std::move(labels);
}

void Branch(Instruction& in) {
  in.Take("uni");
  Divert(in, RunBranch, {in.Label(in.operand(0))});
}

void IndexedBranch(Instruction& in) {
  in.Require({"idx"});
  in.Take("uni");
  const std::vector<Operand>* table = in.symbols().FindBranchTable(in.scope(), in.operand(1).name);
  if (table == nullptr) {
    in.Fail("unknown table of targets");
    return;
  }
  std::vector<int> labels;
  for (const Operand& target : *table) labels.push_back(in.Label(target));
  Divert(in, RunIndexedBranch, labels, {in.Read(0, kB32).low});
}

void Exit(Instruction& in) { Divert(in, RunExit); }

void Trap(Instruction& in) { Divert(in, RunTrap); }

void Return(Instruction& in) {
  in.Take("uni");
  const Function& function = in.symbols().function();
  if (function.is_entry) return Exit(in);
  Divert(in, RunBranch, {in.symbols().LabelAt(function.statements.size())});
}

// The bits of a barrier op's `immediate`.
constexpr int64_t kAligned = 1;
constexpr int64_t kWaits = 2;

// The inputs are the barrier's number, its count and a vote.
void RunBarrier(const Op& op, Warp& warp, LaneMask lanes) {
  const int lane = FirstLane(lanes);
  const uint32_t barrier = warp.ReadDefined(op, op.inputs[0], lanes, "names a barrier").lanes[lane];
  const uint32_t count = warp.ReadDefined(op, op.inputs[1], lanes, "sizes a barrier").lanes[lane];
  if (barrier >= Block::kBarriers || count % kLanes != 0 || count > Gpu::kMaxThreadsPerBlock) {
    return warp.Fail(op, lane,
                     absl::StrCat("there is no barrier ", barrier, " for ", count, " threads"));
  }
  warp.block().Arrive(
      op, warp, lanes,
      {.barrier = static_cast<int>(barrier),
       .count = static_cast<int>(count),
       .aligned = (op.immediate & kAligned) != 0,
       .waits = (op.immediate & kWaits) != 0,
       .votes = warp.ReadDefined(op, op.inputs[2], lanes, "votes at a barrier").true_lanes()});
}

// `immediate` chooses among .popc, .and and .or.
void RunReadTally(const Op& op, Warp& warp, LaneMask lanes) {
  const Block::Tally tally = warp.block().tally(warp);
  const int results[] = {tally.votes, int{tally.votes == tally.threads}, int{tally.votes > 0}};
  warp.Write(op.outputs[0]).Fill(lanes, results[op.immediate]);
}

void BlockBarrier(Instruction& in) {
  enum Kind : uint8_t { kSync, kArrive, kReduce };
  in.Take("cta");
  const int kind = in.Require({"sync", "arrive", "red"});
  const bool aligned = in.name() == "bar" || in.Take("aligned");
  // A reduction has a result before the barrier's number, and a predicate after its count.
  const int extra = kind == kReduce ? 1 : 0;
  const bool counted = kind == kArrive || in.operand_count() == 2 + 2 * extra;
  const Value barrier = in.Read(extra, kB32);
  const Value count = counted ? in.Read(extra + 1, kB32) : in.Constant(0);
  const Value vote = kind == kReduce ? in.Read(counted ? 3 : 2, kPred) : in.Constant(0);
  in.assembler().Effect(RunBarrier, {barrier.low, count.low, vote.low}).immediate =
      (aligned ? kAligned : 0) | (kind != kArrive ? kWaits : 0);
  if (kind != kReduce) return;
  const int reduction = in.Require({"popc", "and", "or"});
  const Value result = in.assembler().Temporary(4);
  in.assembler().Effect(RunReadTally, {}, {result.low}).immediate = reduction;
  in.Write(0, in.TakeType(), result);
}

void RunWarpBarrier(const Op& op, Warp& warp, LaneMask lanes) {
  const Lanes& members = warp.ReadDefined(op, op.inputs[0], lanes, "used as a member mask").lanes;
  if (!warp.Converge(op, lanes, members)) return;
  while (lanes != 0) {
    const LaneMask group = members[FirstLane(lanes)] & lanes;
    warp.block().SynchronizeLanes(warp, group);
    lanes &= ~group;
  }
}

void RunClusterArrive(const Op& op, Warp& warp, LaneMask lanes) {
  warp.block().cluster().Arrive(op, warp, lanes);
}

void RunClusterWait(const Op& op, Warp& warp, LaneMask lanes) {
  warp.block().cluster().Await(op, warp, lanes);
}

void ClusterBarrier(Instruction& in) {
  in.Take("aligned");
  if (in.Take("wait")) {
    in.Take("acquire");
    in.assembler().Effect(RunClusterWait);
    return;
  }
  in.Require({"arrive"});
  in.assembler().Effect(RunClusterArrive).access.release =
      in.Take("release") || !in.Take("relaxed");
}

void Barrier(Instruction& in) {
  if (in.Take("cluster")) return ClusterBarrier(in);
  if (!in.Take("warp")) return BlockBarrier(in);
  in.Require({"sync"});
  in.assembler().Effect(RunWarpBarrier, {in.Read(0, kB32).low});
}

// Any sleep may be as short as zero.
void Sleep(Instruction& in) {
  in.Read(0, in.TakeType());
  in.assembler().Effect(RunNothing);
}

// Launches never overlap here, so the grids that this one depends on have finished.
void GridDependency(Instruction& in) {
  in.Require({"wait", "launch_dependents"});
  in.assembler().Effect(RunNothing);
}

}  // namespace

std::vector<Opcode> ControlOpcodes() {
  return {
      {"bra", Branch},      {"brx", IndexedBranch}, {"ret", Return},
      {"exit", Exit},       {"trap", Trap},         {"bar", Barrier},
      {"barrier", Barrier}, {"nanosleep", Sleep},   {"griddepcontrol", GridDependency},
  };
}

}  // namespace cinn_like::sim
