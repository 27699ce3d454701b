// NVIDIA GPUs of sm_75 and later.
#include "passes/backend.h"

#include <algorithm>

#include "passes/cuda/dots/dots.h"
#include "passes/cuda/dots/tensor_ops.h"
#include "passes/cuda/grid.h"
#include "passes/cuda/prefetch.h"
#include "passes/cuda/print/print_cuda.h"
#include "passes/cuda/rows/rows.h"
#include "passes/cuda/rows/selection.h"
#include "passes/cuda/rows/sequence.h"
#include "passes/cuda/times.h"
#include "passes/cuda/vectorize.h"
#include "passes/kernel/kernel_passes.h"

namespace cinn_like {
namespace cuda {
namespace {

// A shorter row stays in one block's registers, where a second pass costs less than a tuple does.
constexpr int64_t kLongestTwoPassRow = 16384;
// A launch gives every block the registers and shared memory of its hungriest part, so only groups
// that leave room for this many blocks on an SM share one.
constexpr int kLeastResidentBlocks = 3;
constexpr int64_t kMostPackedBlocks = int64_t{1} << 24;
// Enough to keep an SM busy while they take turns at the tiles.
constexpr int kBlocksForAnySize = 32;

// Calls the function for the schedule's record.
template <typename Rows, typename Dots>
auto Match(auto& schedule, Rows rows, Dots dots) {
  auto* const tiling = std::get_if<Tiling>(&schedule);
  return tiling != nullptr ? dots(*tiling) : rows(std::get<RowSchedule>(schedule));
}
auto Match(auto& schedule, auto either) { return Match(schedule, either, either); }

int ThreadsOf(const Schedule& schedule) {
  return Match(schedule, [](const auto& record) { return record.threads(); });
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Gpu& gpu, Libraries libraries)
      : Backend({.has_tensor_cores = true,
                 .packings = PackingsOf(gpu),
                 .longest_two_pass_softmax = kLongestTwoPassRow,
                 .longest_two_pass_moments = kLongestTwoPassRow,
                 .unrolls_windows = true,
                 .longest_selection = LongestSelection(gpu),
                 .assumptions =
                     {.aligned = true, .bounded = true, .unstretched = true, .few_rows = true},
                 .weaker_assumptions = {{.bounded = true, .unstretched = true},
                                        {.aligned = true, .unstretched = true}},
                 .packs = true,
                 .launch_microseconds = kLeastKernelMicroseconds,
                 .overlaps_launches = gpu.arch >= 90}),
        gpu_(gpu),
        libraries_(libraries) {}

  std::vector<RatedSchedule> Rank(const Group& group, Use use) const override {
    if (use == kLeading || use == kFollowing) return RankInSequence(group, gpu_, use == kFollowing);
    if (!group.dot) return RankRowSchedules(group, gpu_, use == kPacked);
    return RankTilings(group, gpu_, use == kAlone && libraries_ == Libraries::kAllowed);
  }

  bool IsWorthPacking(const RatedSchedule& packed, double alone) const override {
    const Estimate& estimate = packed.estimate;
    const auto* rows = std::get_if<RowSchedule>(&packed.schedule);
    return rows == nullptr || (estimate.microseconds < alone + kLeastKernelMicroseconds &&
                               rows->blocks() <= kMostPackedBlocks &&
                               gpu_.ResidentBlocks(kPackedThreads, estimate.registers,
                                                   estimate.shared_bytes) >= kLeastResidentBlocks);
  }

  // They must agree on the size of a block and of a cluster, and on what a block's warps do.
  bool CanShareLaunch(const Schedule& a, const Schedule& b) const override {
    const auto work = [](const Schedule& schedule) {
      return Match(
          schedule, [](const RowSchedule&) { return std::pair(-1, 1); },
          [](const Tiling& tiling) { return std::pair(int{tiling.instruction}, tiling.cluster); });
    };
    return ThreadsOf(a) == ThreadsOf(b) && work(a) == work(b);
  }

  void FitToAnySize(const Group& group, std::vector<RatedSchedule>& schedules,
                    bool library) const override {
    std::ranges::stable_sort(schedules, {}, [](const RatedSchedule& rated) {
      const int registers = rated.estimate.registers;
      return Match(
          rated.schedule,
          [&](const RowSchedule& s) {
            return std::tuple(s.exchange != Exchange::kNone, registers,
                              s.rows_per_thread() * s.inner.vector * s.inner.unroll);
          },
          [&](const Tiling& t) {
            return std::tuple(t.instruction == Tiling::kWarpgroup, registers, t.k);
          });
    });
    if (const auto small = group.dot ? ShortestTiling(group, gpu_) : std::nullopt)
      schedules.insert(schedules.begin(), *small);
    for (RatedSchedule& rated : schedules) {
      Match(
          rated.schedule,
          [&](RowSchedule& rows) {
            // A grid that grew with the rows could pass the largest that there is.
            if (!rows.grows_with_rows || rows.exchange != Exchange::kNone) return;
            rows.grows_with_rows = false;
            rows.rows.blocks = int64_t{kBlocksForAnySize} * gpu_.sm_count;
          },
          [&](Tiling& tiling) {
            tiling.library = library;
            tiling.splits = 1;
          });
    }
  }

  // Left to itself, ptxas may spill a little to fit more blocks on an SM. This tells it not to.
  bool AvoidSpills(Schedule& schedule) const override {
    return Match(schedule, [](auto& record) {
      return std::exchange(record.blocks_per_sm, std::max(record.blocks_per_sm, 1)) == 0;
    });
  }

  std::vector<RatedSchedule> OtherForms(const Group& group) const override {
    return group.dot ? RateEveryTileShape(group, gpu_) : std::vector<RatedSchedule>();
  }

  absl::StatusOr<RatedSchedule> CheckEdited(const Group& group, const Schedule& proposed,
                                            const Schedule& edited) const override {
    const auto check = [&]<typename T>(const T& record) {
      return Check(group, gpu_, std::get<T>(proposed), record);
    };
    ASSIGN_OR_RETURN(const std::optional<RatedSchedule> rated, Match(edited, check));
    if (rated) return *rated;
    return BadInput("it would need more registers, shared memory or resident blocks than ",
                    gpu_.name(), " has, or too much unrolled code",
                    group.segment > 1 ? ", or it would split the segments that are reduced" : "");
  }

  std::string Print(const kir::Kernel& kernel) const override { return PrintCuda(kernel); }
  std::string Prelude() const override { return std::string(DevicePrelude()); }

  bool Fits(const kir::Kernel& kernel, int registers) const override {
    // A cooperative grid counts on this many blocks for each SM, however few the card has.
    const int needed = kernel.cooperative ? std::max(kernel.blocks_per_sm, 1) : 1;
    return gpu_.ResidentBlocks(kernel.threads, registers, kernel.shared_bytes) >= needed;
  }

  double Occupancy(const kir::Kernel& kernel, int registers) const override {
    return 1.0 * gpu_.ResidentBlocks(kernel.threads, registers, kernel.shared_bytes) *
           kernel.threads / gpu_.threads_per_sm;
  }

 private:
  Expr BlocksFor(absl::Span<const ScheduledGroup> parts) const {
    Expr blocks = 0;
    for (const ScheduledGroup& part : parts) {
      blocks = blocks +
               Match(
                   part.schedule(),
                   [&](const RowSchedule& rows) { return GridOf(part.group, rows, sms_).blocks(); },
                   [&](const Tiling& tiling) { return BlocksOf(*part.group.dot, tiling, sms_); });
    }
    return blocks;
  }

  // Gives each part its own range of blocks, found by bisection.
  void ForEachPart(kir::Builder& b, absl::Span<const ScheduledGroup> parts, Expr first_block,
                   absl::FunctionRef<void(const ScheduledGroup&, Expr block)> emit) const {
    if (parts.size() > 1) {
      const auto lower = parts.first(parts.size() / 2);
      const Expr middle = first_block + BlocksFor(lower);
      return b.If(
          b.Below(b.block(), middle), [&] { ForEachPart(b, lower, first_block, emit); },
          [&] { ForEachPart(b, parts.subspan(lower.size()), middle, emit); });
    }
    const Expr blocks = BlocksFor(parts);
    emit(parts[0], blocks == b.kernel().blocks ? b.block()
                                               : b.Bind("block", b.block() - first_block, blocks));
  }

  void EmitParts(LoweringContext& context, const PlannedLaunch& launch) const {
    kir::Builder& b = context.builder;
    ForEachPart(b, launch, 0, [&](const ScheduledGroup& part, Expr block) {
      const Group& group = part.group;
      Match(
          part.schedule(),
          [&](const RowSchedule& rows) {
            LowerRows(context, group, rows, block);
            b.kernel().cooperative = IsCooperative(group, rows);
            if (rows.exchange == Exchange::kCluster)
              b.kernel().cluster = static_cast<int>(rows.inner.blocks);
          },
          [&](const Tiling& tiling) {
            LowerDots(context, group, tiling, block);
            b.kernel().cluster = tiling.cluster;
          });
    });
  }

  // Only the first blocks can start before the launch before has ended.
  void EmitPrefetches(LoweringContext& context, const PlannedLaunch& launch) const {
    kir::Builder& b = context.builder;
    const auto streams = [&](const ScheduledGroup& part) {
      return StreamsWeights(context.graph, part.group);
    };
    if (!std::ranges::all_of(launch, streams)) return;
    b.If(b.Below(b.block(), gpu_.sm_count * gpu_.threads_per_sm / b.kernel().threads), [&] {
      ForEachPart(b, launch, 0, [&](const ScheduledGroup& part, Expr block) {
        Match(part.schedule(),
              [&](const auto& record) { PrefetchWeights(context, part.group, record, block); });
      });
    });
  }

  kir::Builder StartKernel(const PlannedLaunch& launch) const override {
    return {IsSequence(launch) ? BlocksOfSequence(launch) : BlocksFor(launch),
            ThreadsOf(launch[0].schedule())};
  }

  std::optional<LibraryCall> Emit(LoweringContext& context, const PlannedLaunch& launch,
                                  const LowerOptions& options) const override {
    const Schedule& first = launch[0].schedule();
    context.sms = sms_;
    if (IsSequence(launch)) PrefetchForSequence(context, launch);
    if (options.overlaps_previous && !IsSequence(launch)) EmitPrefetches(context, launch);
    if (options.overlaps_previous) context.builder.Emit({.opcode = kir::Opcode::kAwaitPrevious});
    IsSequence(launch) ? LowerSequence(context, launch) : EmitParts(context, launch);
    context.builder.kernel().blocks_per_sm =
        Match(first, [](const auto& record) { return record.blocks_per_sm; });
    return CallsLibrary(first) ? MatchLibraryCall(launch[0].group) : std::nullopt;
  }

  std::vector<KernelPass> KernelPasses(const LowerOptions& options) const override {
    return {
        {"Vectorize", kir::Vectorize},
        {"WidenNarrowStores", kir::WidenNarrowStores},
        {"RemoveDeadCode", kir::RemoveDeadCode},
        {"ChooseIndexType", [&](kir::Kernel& k) { kir::ChooseIndexType(k, options.may_guard); }}};
  }

  const Gpu gpu_;
  const Libraries libraries_;
  const Expr sms_ = UsableSms(gpu_);
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> MakeBackend(const Gpu& gpu, Libraries libraries) {
  return std::make_unique<cuda::CudaBackend>(gpu, libraries);
}

}  // namespace cinn_like
