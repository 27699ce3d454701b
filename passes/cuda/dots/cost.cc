#include <algorithm>
#include <cmath>

#include "passes/analysis/row_traits.h"
#include "passes/cuda/dots/dots.h"
#include "passes/cuda/dots/nibble_pairs.h"
#include "passes/cuda/dots/packed_weights.h"
#include "passes/cuda/dots/tensor_ops.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

// In microseconds.
constexpr double kLatencyUnderLoad = 1.0;
constexpr double kStepBarrier = 0.04;
// For the two waits and the shuffles of an attention's step.
constexpr double kSoftmaxLatency = 0.15;
// From the last step of one tile to the second of the next, steps that overlap have nothing to
// overlap with. This and the share below are fitted to FlashAttention-3, which has the same design.
constexpr double kChainRamp = 3.0;
constexpr double kSplitExchange = 1.5;
constexpr double kWarpgroupSetUp = 0.7;
constexpr double kClusterSetUp = 0.5;

// From L2 to one SM.
constexpr double kFeedBandwidth = kL1Bandwidth / 2;
// Blocks that read the same tile at the same time get it faster than kCacheSpeedup allows.
constexpr double kTileCacheSpeedup = 3;
// The share of the peak rate that a main loop reaches.
constexpr double kIssueShare = 0.85;

// The share of a chain's weighing for which the tensor cores wait, if two warpgroups take turns.
constexpr double kUnhiddenWeighing = 0.15;

constexpr int kMostResidentBlocks = 4;
// Of a row of a staged operand.
constexpr int kLongestStepBytes = 512;
constexpr int kTileAddressRegisters = 40;
constexpr int kReductionRegisters = 16;
// No reduction has a larger state.
constexpr int kStateWords = 3;
// What a computing warpgroup has once the loading one has given up its own.
constexpr int kRegistersBesideTensorCopies = 232;
constexpr int kRegistersBesideAddresses = 208;
constexpr int kLeastWarpgroupCopyBytes = 8;
constexpr double kSoftmaxInstructions = 7;
// For each result: to change hands in shared memory, or else to be rounded in a pair, with its
// share of a `stmatrix` and of the ten instructions around a tensor store.
constexpr double kStagingInstructions = 2;
constexpr double kTensorStoreInstructions = 0.5 + 1.0 / 8 + 10.0 / 16;
// Each has a tensor map, which takes 128 of the 4,096 bytes of a launch's parameters.
constexpr int kMostTensorStores = 3;
constexpr int kMostSpelledProducts = 1024;
constexpr double kMostUnrolledInstructions = 16384;

class Model {
 public:
  Model(const DotTraits& traits, const Tiling& tiling, const Gpu& target)
      : p_(traits),
        t_(tiling),
        target_(target),
        op_(TensorOpFor(traits, target)),
        size_(SizeOf(traits.dtype)),
        scores_(static_cast<int>(traits.scores.size())),
        depth_(scores_ * tiling.ExtentOf(traits.shape, Axis::kDepth)),
        columns_(tiling.n * static_cast<int>(traits.products.size())),
        threads_(tiling.warps() * Gpu::kWarpSize) {}

  bool Applies() const {
    if (t_.instruction != Tiling::kScalar && op_ == nullptr) return false;
    if (p_.is_chain() && t_.warps_n > 1) return false;
    if (t_.splits > 1 && (p_.head_start || !t_.CanSplit(p_))) return false;
    if (t_.k * size_ > kLongestStepBytes && !t_.unpacks && !p_.is_chain()) return false;
    if (p_.needs_whole_rows ? !HoldsWholeRows() : t_.side_by_side) return false;

    double unrolled =
        (p_.epilogue_instructions * t_.n + p_.score_instructions * t_.k) * t_.m / threads_;
    for (const DotOperand& operand : p_.operands)
      unrolled += InstructionsFor(operand) * Elements(operand) * t_.stages / threads_;
    if (unrolled > kMostUnrolledInstructions) return false;
    // Scalar code spells out the product of scores and values. Only an attention is worth so much.
    if (t_.instruction == Tiling::kScalar && p_.is_chain() && !p_.softmax &&
        t_.k * t_.n > kMostSpelledProducts)
      return false;
    if (!warpgroups() || p_.is_chain()) {
      if (t_.consumers > 1 || t_.cluster > 1) return false;
    }
    if (!warpgroups()) return true;
    const auto is_strided = [](const DotOperand& operand) { return operand.strided.has_value(); };
    const auto is_copied = [&](const DotOperand& operand) {
      return operand.copied != kNoTerm && operand.lanes * size_ >= kLeastWarpgroupCopyBytes;
    };
    // It transposes only elements of 16 bits.
    const auto runs_along_k = [](const DotOperand& operand) {
      return operand.fast == operand.summed;
    };
    const bool has_form =
        op_->warpgroups == TensorOp::kAnyLayout ||
        (op_->warpgroups == TensorOp::kAlongK && std::ranges::all_of(p_.operands, runs_along_k));
    return target_.has_warpgroup_mma() && has_form &&
           Registers() <= (std::ranges::all_of(p_.operands, is_strided)
                               ? kRegistersBesideTensorCopies
                               : kRegistersBesideAddresses) &&
           std::ranges::all_of(p_.operands, is_copied) &&
           (t_.consumers == 1 || t_.persistent_blocks > 0) &&
           (t_.cluster == 1 || t_.side_by_side || PairsShareColumns());
  }

  int Registers() const {
    const int words = SizeOf(p_.sum_type()) > 4 ? 2 : 1;
    double count = kTileAddressRegisters +
                   1.0 * words * t_.m *
                       (columns_ + (p_.is_chain() ? t_.k * (OverlapsSteps(p_, t_) ? 1.5 : 1.25) *
                                                        std::max(scores_, 1)
                                                  : 0)) /
                       threads_;
    if (is_promoted()) count += 1.0 * t_.m * columns_ / threads_;
    count += kReductionRegisters * static_cast<double>(p_.reductions.size());

    const double sides = 1.0 * t_.m / t_.warps_m + 1.0 * columns_ / t_.warps_n;
    if (t_.instruction == Tiling::kWarpgroup) return static_cast<int>(count);
    count += std::min(sides / 2, p_.is_chain() ? 32.0 : 64.0) * words;
    for (const DotOperand& operand : p_.operands) {
      // A vector of addresses or of loaded data for each access.
      const double accesses = std::ceil(Elements(operand) / operand.lanes / threads_);
      const double each =
          t_.Copies(operand) ? 1 : 0.5 + std::ceil(operand.loaded_bytes * operand.lanes / 4.0);
      // What has no stage waits here while the step before is multiplied.
      if (operand.is_streamed()) count += accesses * each * (t_.Stages(operand) ? 1 : 2);
    }
    return static_cast<int>(count);
  }

  int64_t SharedBytes() const {
    // Each tile may start at the next multiple of 1 KiB, and the barriers take less than another.
    int64_t bytes = 1024 + int64_t{t_.warps()} * t_.consumers * kStagedRows * kStagedColumns *
                               SizeOf(p_.sum_type());
    if (t_.warps_n > 1 || t_.side_by_side)
      bytes += int64_t{t_.table_copies()} * t_.warps_n * t_.m * StateBytes();
    for (const DotOperand& operand : p_.operands) {
      const int stages = operand.is_streamed() ? t_.stages : 1;
      if (t_.Stages(operand))
        bytes += DivideUp(static_cast<int64_t>(Elements(operand)) * size_ * stages, 1024) * 1024;
    }
    return bytes;
  }

  // For all the steps of all the tiles, with this many blocks resident on an SM.
  void AddTime(int resident, Estimate& estimate) const {
    const double items =
        static_cast<double>(std::max<int64_t>(t_.Tiles(p_.shape).hint(), 1)) * t_.splits;
    const double at_once = t_.persistent_blocks > 0 && !p_.key_bounds.empty() ? 2 : 1;
    const int sms = SmsForClusters(target_, t_.cluster);
    const double turns = std::ceil(items / at_once / sms) * at_once;
    const double together = std::min<double>(resident, turns);
    // A last turn that few SMs take leaves more of L2's bandwidth to each.
    const double feed =
        std::min(kFeedBandwidth, kTileCacheSpeedup * target_.dram_bandwidth / (items / turns));

    double steps = std::ceil(static_cast<double>(p_.shape.k.hint()) / t_.k / t_.splits);
    if (!p_.key_bounds.empty() && p_.shape.m.hint() > t_.m) steps = (steps + 1.0 * t_.m / t_.k) / 2;
    if (p_.head_start) steps += 1.0 * t_.ExtentOf(p_.shape, Axis::kDepth) / t_.k + 1;
    const double busy =
        std::max({MathTime(), SharedTime(), IssueTime(together), StepBytes() / feed});
    // A stage is in turn filled and read, and the two limits blend where they are close.
    const double pipelined = (kLatencyUnderLoad / together + busy) / StagesInUse();
    const double step = std::pow(std::pow(busy, 4) + std::pow(pipelined, 4), 0.25) +
                        (warpgroups() ? 0 : kStepBarrier / together / together);
    const double epilogue = EpilogueTime(together);
    // The loads of whole rows start only when the sums are done.
    const double late_loads = p_.needs_whole_rows ? kMemoryLatency / together : 0;
    const double idle = late_loads + kMemoryLatency / (t_.persistent_blocks > 0 ? turns : together);
    const double loop = steps * (step + (p_.is_chain() ? kSoftmaxLatency / together : 0));
    // One consumer's epilogue runs beside the other's loop, all but the last.
    const double tail = epilogue + late_loads;
    const double hidden = t_.consumers > 1 ? std::min(tail, (loop + tail) / 2) : 0;
    const double ramp = OverlapsSteps(p_, t_) ? kChainRamp : 0;
    const double on_chip =
        turns * (loop + epilogue / std::sqrt(together) + idle) + (turns - 1) * (ramp - hidden);

    const double partials = t_.splits > 1 ? 1.0 * t_.m * columns_ * SizeOf(p_.sum_type()) : 0;
    // The tiles that leave a part of each row's states.
    const double parts = p_.reductions.empty() || p_.needs_whole_rows
                             ? 1
                             : std::ceil(TypicalCount(p_.shape.n) / t_.n);
    const double states = parts > 1 ? 1.0 * t_.m * StateBytes() : 0;
    const double memory =
        (p_.bytes + 2 * items * (partials + states) / kCacheSpeedup) / target_.dram_bandwidth;
    const double exposed = std::max(epilogue - hidden, 0.0);
    estimate.throughput_microseconds =
        std::max(memory, items * (steps * busy + exposed + ramp) / target_.sm_count);
    estimate.microseconds =
        kLaunchMicroseconds + kCacheLatency + std::max(on_chip, WithRamp(memory) + kMemoryLatency) +
        kUnhiddenInMatmul * std::min(memory, items * steps * MathTime() / target_.sm_count);
    // The last warp's four threads for a row take its parts one after another.
    if (parts > 1) estimate.microseconds += kSplitExchange + parts / 4 * kCacheLatency;
    if (!p_.matrix_reductions.empty()) estimate.microseconds += kSplitExchange;
    if (warpgroups()) estimate.microseconds += kWarpgroupSetUp;
    if (t_.cluster > 1) estimate.microseconds += kClusterSetUp;
    if (t_.splits > 1)
      estimate.microseconds += kSplitExchange + t_.splits * (partials / feed + kMemoryLatency / 4);
  }

 private:
  bool warpgroups() const { return t_.instruction == Tiling::kWarpgroup; }

  bool is_promoted() const { return op_ != nullptr && op_->is_promoted; }

  double EpilogueTime(double together) const {
    double instructions = p_.epilogue_instructions + kStagingInstructions;
    double draining = 0;
    if (t_.stores_by_tensor) {
      instructions = p_.epilogue_instructions - p_.store_instructions +
                     (p_.softmax ? 0 : static_cast<double>(p_.products.size())) +
                     p_.stored_bytes / 2 * kTensorStoreInstructions;
      // It ends when only its last patches are still on their way to L2.
      const double staged = t_.warps() * kStagedRows * kStagedColumns * SizeOf(p_.sum_type());
      draining = (p_.stored_bytes * t_.m * t_.n - staged) / kFeedBandwidth;
    }
    // Its points are independent, so 8 warps are enough to keep an SM busy with it.
    const double rate = target_.sm_instruction_rate * std::min(1.0, t_.warps() * together / 8);
    const double passes = t_.side_by_side ? static_cast<double>(p_.ReductionsByPass().size()) : 0;
    return std::max(instructions * t_.m * t_.n / rate, draining) + passes * kClusterExchange;
  }

  // The results are staged when they are finished, and so in the type of the sums.
  bool HoldsWholeRows() const {
    const auto can_stage = [&](const Stage& stage) {
      const Term& value = p_.group.terms[stage.value];
      const bool keeps_bits = value.kind == Term::kMap && (value.map.op == ScalarOp::kBitCast ||
                                                           value.map.op == ScalarOp::kCopy);
      return stage.kind != Stage::kStore || !stage.keeps.Has(Axis::kN) ||
             (ComputeType(value.dtype) == p_.sum_type() && !keeps_bits);
    };
    if (!std::ranges::all_of(p_.group.stages, can_stage)) return false;
    if (!t_.side_by_side) return p_.shape.n.range().max <= t_.n;
    return CeilDiv(p_.shape.n, t_.n) == t_.cluster && t_.cluster <= target_.max_cluster &&
           t_.band == 1 && t_.persistent_blocks % t_.cluster == 0;
  }

  // For each row.
  int StateBytes() const {
    int bytes = 0;
    for (int number : p_.reductions) {
      const Stage& stage = p_.group.stages[number];
      bytes += std::max(SizeOf(ComputeType(p_.group.terms[stage.value].dtype)), 4) *
               (FoldCost(stage) > 1 ? kStateWords : 1);
    }
    return bytes;
  }

  // Whether each even item and the next are tiles one above the other, which tensor copies can
  // fill.
  bool PairsShareColumns() const {
    const Expr m = p_.shape.m;
    return t_.cluster <= target_.max_cluster && m.is_constant() &&
           DivideUp(m.value(), t_.m) % t_.cluster == 0 && t_.band % t_.cluster == 0 &&
           t_.persistent_blocks % t_.cluster == 0 && t_.CanMulticast(p_);
  }

  double Elements(const DotOperand& operand) const {
    return 1.0 * t_.StagedExtentOf(p_.shape, operand.kept) * t_.ExtentOf(p_.shape, operand.summed);
  }

  // To bring one element into its tile.
  double InstructionsFor(const DotOperand& operand) const {
    const std::optional<NibblePairs> pairs = NibblePairs::Match(p_, operand, t_);
    if (!pairs) return operand.instructions;
    if (t_.Stages(operand)) return pairs->Instructions() + 1;
    // Each warp moves the left fragments into place, a pair at a time.
    return pairs->Instructions() + 0.25 + 0.5 * t_.m * t_.warps_n / t_.n;
  }

  // The rest are for one step of one block.
  double MultiplyAdds() const { return 1.0 * t_.m * t_.k * (columns_ + depth_); }

  double StepBytes() const {
    double bytes = 0;
    for (const DotOperand& operand : p_.operands) {
      // The rows of a tile that lie past the end are not read.
      const int64_t extent = Typical(p_.shape.ExtentOf(operand.kept));
      const int side = std::max(t_.StagedExtentOf(p_.shape, operand.kept), 1);
      const double filled =
          static_cast<double>(extent) / static_cast<double>(DivideUp(extent, side) * side);
      if (operand.is_streamed())
        bytes += Elements(operand) * filled * operand.loaded_bytes / t_.Sharers(p_, operand);
    }
    return bytes;
  }

  // What passes through registers has only those to wait in.
  double StagesInUse() const {
    const auto waits = [&](const DotOperand& operand) {
      return operand.is_streamed() && t_.Stages(operand) && !t_.Copies(operand);
    };
    if (std::ranges::any_of(p_.operands, waits)) return 1.25;
    return t_.unpacks ? 2 : t_.stages;
  }

  double MathTime() const {
    if (t_.instruction == Tiling::kScalar) return 0;
    const double share = warpgroups() ? kPeakShare : target_.warp_mma_share;
    // With nothing else to run meanwhile, the tensor cores wait for the softmax.
    double waiting = t_.warps() > 4 ? 0.4 : 0.8;
    if (OverlapsSteps(p_, t_)) waiting = t_.warps() > 4 ? kUnhiddenWeighing : 0.4;
    const double softmax =
        p_.is_chain() ? WeighingInstructions() / target_.sm_instruction_rate * waiting : 0;
    return MultiplyAdds() * size_ / 2 / (target_.sm_tensor_rate * share) + softmax;
  }

  double SharedTime() const {
    // A warpgroup reads the right operand once for every 64 rows.
    const double readers = warpgroups() ? t_.m / 64.0 : t_.unpacks ? 0 : t_.warps_m;
    const double left = p_.is_chain()
                            ? 1.0 * t_.m * depth_
                            : 1.0 * t_.m * t_.k * (warpgroups() ? columns_ / t_.n : t_.warps_n);
    // Scalar code reads each element for several lanes, and half as many in a cycle.
    const double repeats = t_.instruction == Tiling::kScalar ? 2 : 1;
    return ((left + readers * t_.k * (columns_ + depth_)) * size_ * repeats +
            (warpgroups() ? 0 : StepBytes())) /
           kL1Bandwidth;
  }

  // From a step's scores to its weights.
  double WeighingInstructions() const {
    if (!p_.softmax) return t_.m * t_.k * (p_.score_instructions + 1);
    const double score = p_.key_bounds.empty() ? p_.score_instructions : p_.score_instructions / 4;
    return t_.m * (t_.k * (kSoftmaxInstructions + score) + t_.n);
  }

  // An SM needs 15 warps to issue at its full rate.
  double IssueRate(double together) const {
    const double warps = t_.warps() * together;
    return target_.sm_instruction_rate * kIssueShare * std::min(1.0, 1.2 * warps / (warps + 3));
  }

  double IssueTime(double together) const {
    double count = p_.is_chain() ? WeighingInstructions() : 0;
    for (const DotOperand& operand : p_.operands) {
      if (operand.is_streamed() && !(warpgroups() && operand.strided))
        count += InstructionsFor(operand) * Elements(operand);
    }
    const double loads_for_each = 4.0 * t_.warps_m / t_.m + 2.0 * t_.warps_n / t_.n;
    if (t_.instruction == Tiling::kScalar)
      count += MultiplyAdds() * (std::max(1, size_ / 4) + loads_for_each);
    if (t_.instruction == Tiling::kWarp)
      count += MultiplyAdds() * size_ * (op_->rounds() ? 4 : 2) / 128;
    if (is_promoted()) count += 1.0 * t_.m * columns_;
    return count / IssueRate(together);
  }

  const DotTraits& p_;
  const Tiling& t_;
  const Gpu& target_;
  const TensorOp* const op_;
  const int size_;
  const int scores_;
  // These two are of all the dots together.
  const int depth_;
  const int columns_;
  // That compute.
  const int threads_;
};

int ResidentBlocks(const Tiling& tiling, const Estimate& estimate, const Gpu& target) {
  // Warpgroups share out all of an SM's registers among themselves.
  if (tiling.instruction == Tiling::kWarpgroup)
    return std::min(target.ResidentBlocks(tiling.threads(), 1, estimate.shared_bytes), 1);
  return std::min(
      target.ResidentBlocks(tiling.threads(), estimate.registers, estimate.shared_bytes),
      kMostResidentBlocks);
}

}  // namespace

std::optional<RatedSchedule> Rate(const DotTraits& traits, Tiling tiling, const Gpu& target) {
  tiling.async_copies = target.has_async_copies();
  if (tiling.splits > 1) tiling.persistent_blocks = 0;
  tiling.unpacks = UnpacksIntoFragments(traits, tiling);
  // A residual is better read in whole vectors, after the results have changed hands.
  tiling.stores_by_tensor = tiling.instruction == Tiling::kWarpgroup && traits.stores_matrices &&
                            traits.stored_bytes / 2 <= kMostTensorStores &&
                            tiling.n % kStagedColumns == 0 &&
                            (traits.needs_whole_rows || !traits.loads_for_each_result);
  const Model model(traits, tiling, target);
  if (!model.Applies()) return std::nullopt;
  Estimate estimate{.registers = model.Registers(), .shared_bytes = model.SharedBytes()};
  tiling.blocks_per_sm = ResidentBlocks(tiling, estimate, target);
  if (tiling.blocks_per_sm == 0) return std::nullopt;
  model.AddTime(tiling.blocks_per_sm, estimate);
  return RatedSchedule{tiling, estimate};
}

}  // namespace cinn_like::cuda
