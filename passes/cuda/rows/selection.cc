#include "passes/cuda/rows/selection.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;

// These follow ordering.cuh. A thread's points are the bits of a word.
constexpr int kMostPoints = 64;
constexpr int kRanksInVector = 4;
constexpr int kBins = 32;
constexpr int kListed = 8;
constexpr int kBinAndListWords = kBins + kListed + kRanksInVector;
constexpr int kMailWords = 204;
constexpr int kWordBytes = 4;

// With more, a thread would have fewer than 128 registers.
constexpr int kMostThreads = 512;

// Counted in the machine code for sm_90. For each point: to find the range, to sum it in a round,
// to list it, and to store its rank or read it for a later pass.
constexpr double kRangeInstructions = 3.25;
constexpr double kSweepInstructions = 6.25;
constexpr double kListInstructions = 6;
constexpr double kRankInstructions = 0.5;
// For each round: of every thread, to drain bins that are not empty, and of the first warp alone.
constexpr double kRoundInstructions = 65;
constexpr double kDrainInstructions = 60;
constexpr double kChoiceInstructions = 170;
// A warp takes these for each candidate in its longest list, in each round.
constexpr double kCandidateInstructions = 60;

int64_t PointsOf(const Stage& stage, const RowSchedule& schedule) {
  return DivideUp(schedule.MostStepsFor(stage.length) * schedule.VectorFor(stage.length),
                  kRanksInVector) *
         kRanksInVector;
}

bool IsNeeded(const Term& term, int pass, const Batch& batch) {
  return term.length == batch.length && term.length != 1 && (term.passes >> pass & 1) != 0;
}

}  // namespace

int64_t LongestSelection(const Gpu& target) {
  // For the tallies, and the partial results of the reductions beside it.
  constexpr int kSpareBytes = 6 * 1024;
  int64_t longest = 0;
  for (int threads = Gpu::kWarpSize; threads <= kMostThreads; threads *= 2) {
    const int64_t room =
        (target.shared_bytes_per_block - kSpareBytes) / kWordBytes / threads - kBinAndListWords;
    longest = std::max(
        longest, std::min<int64_t>(room, kMostPoints) / kVectorBytes * kVectorBytes * threads);
  }
  return longest * target.max_cluster;
}

std::vector<RowSchedule> SelectionSchedules(const Group& group, const Gpu& target, int vector) {
  std::vector<RowSchedule> schedules;
  for (int blocks = 1; blocks <= target.max_cluster; blocks *= 2) {
    for (int threads = Gpu::kWarpSize; threads <= kMostThreads; threads *= 2) {
      RowSchedule schedule{.inner = {.blocks = blocks, .threads = threads, .vector = vector},
                           .residence = Residence::kRegisters,
                           .exchange = blocks > 1 ? Exchange::kCluster : Exchange::kNone};
      const int64_t points = schedule.MostStepsFor(group.length) * schedule.VectorFor(group.length);
      if (points > kMostPoints || (points <= kListed / 2 && threads > Gpu::kWarpSize)) continue;
      // Left to itself, ptxas would take the registers of the SM's other blocks.
      schedule.blocks_per_sm = std::min(
          kMostThreads / threads,
          target.ResidentBlocks(threads, 1, SelectionCost(group, schedule).shared_bytes + 1024));
      schedules.push_back(schedule);
    }
  }
  return schedules;
}

bool HoldsSelection(const Group& group, const Stage& stage, const RowSchedule& schedule) {
  return schedule.residence == Residence::kRegisters && schedule.rows_per_block() == 1 &&
         (schedule.inner.blocks == 1 || schedule.exchange == Exchange::kCluster) &&
         !group.Has(Stage::kScan) && PointsOf(stage, schedule) <= kMostPoints &&
         ProvablyDivisible(stage.length, schedule.VectorFor(stage.length));
}

SelectionCost::SelectionCost(const Group& group, const RowSchedule& schedule) {
  const int threads = schedule.inner.threads;
  std::set<TermId> ranks;
  for (const Stage& stage : group.stages) {
    if (stage.kind != Stage::kSelect) continue;
    const auto points = static_cast<double>(PointsOf(stage, schedule));
    if (ranks.empty()) shared_bytes += int64_t{kBinAndListWords} * kWordBytes * threads;
    if (ranks.insert(stage.value).second)
      shared_bytes += PointsOf(stage, schedule) * kWordBytes * threads;
    shared_bytes += int64_t{kMailWords} * kWordBytes;
    registers = std::max(registers, static_cast<int>(points));

    // The first round leaves an eighth of the row, each other one bin, and the last finds the
    // position.
    const double first_left = TypicalCount(stage.length) / 8;
    const double rounds = 2 + std::max(std::log2(first_left), 0.0) / std::log2(kBins);
    const double sweeps = points <= kListed ? 0 : points <= 2 * kListed ? 1 : 2;
    const double listed = sweeps == 0 ? points : points / 8 / std::pow(kBins, sweeps - 1);
    // A warp drains some of the bins, and skips that if its block has no candidate in them.
    double drains = 0;
    for (int round = 0; round < rounds; ++round) {
      const double candidates = round <= sweeps
                                    ? kBins
                                    : first_left / std::pow(kBins, round - 1) * Gpu::kWarpSize /
                                          static_cast<double>(threads * schedule.inner.blocks);
      drains += std::min(rounds - round, 1.0) * std::min(candidates, 1.0);
    }
    instructions +=
        points * (kRangeInstructions + sweeps * kSweepInstructions + kListInstructions +
                  kRankInstructions) +
        (rounds + 1) * (kRoundInstructions + kChoiceInstructions * Gpu::kWarpSize / threads) +
        drains * kDrainInstructions + 2 * (1 + listed) * kCandidateInstructions;
    shared_traffic += kWordBytes * (points * (4 + 3 * sweeps) + (2 * drains + 1) * kBins);
    stall += (rounds + 1) *
             (kBlockReduce + kWarpReduce + (schedule.inner.blocks > 1 ? kClusterExchange : 0));
  }
}

Expr Selections::SlotOf(int64_t point) const {
  return (point / kRanksInVector * schedule_.inner.threads + b_.thread()) * kRanksInVector +
         point % kRanksInVector;
}

void Selections::LoadRanks(int pass, const Batch& batch, std::vector<Point>& points) const {
  for (const auto& [id, buffer] : ranks_) {
    if (!IsNeeded(group_.terms[id], pass, batch)) continue;
    for (int64_t i = 0; i < points.size(); ++i) points[i].SetLoaded(id, b_.Load(buffer, SlotOf(i)));
  }
  for (const auto& [id, values] : kept_) {
    if (!IsNeeded(group_.terms[id], pass, batch)) continue;
    for (size_t i = 0; i < points.size(); ++i) points[i].SetLoaded(id, values[i]);
  }
}

void Selections::KeepValues(int pass, const Batch& batch, std::vector<Point>& points) {
  // Only a selection's own axis is sure to be visited in one batch.
  const auto ranks_batch = [&](const auto& ranks) {
    return group_.terms[ranks.first].length == batch.length;
  };
  if (std::ranges::none_of(ranks_, ranks_batch)) return;
  for (TermId id = 0; id < group_.terms.size(); ++id) {
    const Term& term = group_.terms[id];
    if (term.kind != Term::kMap || !IsNeeded(term, pass, batch) || ranks_.contains(id) ||
        kept_.contains(id))
      continue;
    // NVRTC would put off the last step of a later selection's weights, and keep both its operands.
    const bool pins = std::ranges::any_of(group_.stages, [&](const Stage& stage) {
      return stage.kind == Stage::kSelect && stage.right == id && stage.pass > pass;
    });
    for (Point& point : points) {
      const Id value = point.Value(id);
      kept_[id].push_back(
          pins ? b_.Emit({.opcode = kir::Opcode::kPin, .dtype = kF32, .operands = {value}})
               : value);
    }
  }
}

void Selections::Take(int index, std::vector<Point>& points) {
  const Stage& stage = group_.stages[index];
  const int threads = schedule_.inner.threads;
  const int64_t count = PointsOf(stage, schedule_);
  const auto value_at = [&](int64_t i, TermId term, Id past_the_row) {
    return i < points.size()
               ? b_.Select(points[i].On(Axis::kInner).mask, points[i].Value(term), past_the_row)
               : past_the_row;
  };
  // Selections of different lengths may have one rank for all their elements.
  const bool is_new =
      !ranks_.contains(stage.value) || group_.terms[stage.value].length != stage.length;
  if (is_new) ranks_[stage.value] = b_.Allocate(kir::Buffer::kShared, kU32, count * threads);
  const int ranks = ranks_.at(stage.value);
  if (!bins_)
    bins_ = b_.Allocate(kir::Buffer::kShared, kF32, kBinAndListWords * threads, kBins * kWordBytes);

  kir::Instruction& call = calls_[index] = {
      .opcode = kir::Opcode::kWeightedSelect,
      .dtype = kU64,
      .operands = {b_.Address(ranks, 0), b_.Address(*bins_, 0),
                   b_.Address(b_.Allocate(kir::Buffer::kShared, kU32, kMailWords), 0),
                   points[0].Value(stage.limit),
                   b_.Constant(kBool, context_.graph[stage.node].As<op::WeightedSelect>()->exceeds
                                          ? 1
                                          : 0)},
      .immediate = threads};
  for (Expr size : {stage.length, Expr(schedule_.VectorFor(stage.length)), layout_.inner_block,
                    layout_.grid.inner})
    call.operands.push_back(b_.IndexValue(size));
  for (int64_t i = 0; i < count; ++i) {
    if (is_new)
      b_.Store(ranks, SlotOf(i), value_at(i, stage.value, b_.Constant(Scalar::Highest(kU32))));
    call.operands.push_back(value_at(i, stage.right, b_.Constant(kF32, 0)));
    // Past the row any value will do, and this one is in a register already.
    if (i < points.size() && group_.terms[stage.right].length == stage.length)
      points[i].SetLoaded(stage.right, call.operands.back());
  }
}

bool Selections::Run(RowResults& results) {
  for (const auto& [stage, call] : calls_)
    results[stage].emplace(b_, Combiner::kMin, kU64).state = {b_.Emit(call)};
  return !std::exchange(calls_, {}).empty();
}

}  // namespace cinn_like::cuda
