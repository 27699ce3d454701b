// x86-64 and AArch64 processors.
#include "passes/backend.h"

#include "passes/cpu/dots/dots.h"
#include "passes/cpu/lanes.h"
#include "passes/cpu/ordered/ordered.h"
#include "passes/cpu/print/print_cpp.h"
#include "passes/cpu/rows/rows.h"
#include "passes/cpu/rows/series.h"

namespace cinn_like {
namespace cpu {
namespace {

// Smaller results displace little, and a caller is likely to read them at once.
constexpr int64_t kLeastStreamedBytes = int64_t{128} << 10;

// No groups share a launch: starting a loop costs little, and equal groups that stay apart compile
// once. Vectors need no alignment, and rows no room on chip, so kernels assume neither.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Cpu& cpu)
      : Backend({.has_fma = cpu.isa != Cpu::kSse2,
                 .packings = Packings()
                                 .set(op::Dot::kUnpacked)
                                 .set(op::Dot::kBytes)
                                 .set(op::Dot::kPairs, cpu.has_bf16),
                 .byte_panel = cpu.lanes,
                 .has_exact_rsqrt = true,
                 // To read a row again from a cache is cheaper than to take its exponentials twice.
                 .longest_two_pass_softmax = int64_t{1} << 20,
                 .longest_two_pass_moments = int64_t{1} << 14,
                 .shortest_run = cpu.lanes,
                 .weight_panel = PanelColumns(cpu.lanes),
                 .reads_constants_in_place = true,
                 .scatters_in_order = true,
                 .assumptions = {.unstretched = true, .few_rows = true}}),
        cpu_(cpu) {}

  std::vector<RatedSchedule> Rank(const Group& group, Use /*use*/) const override {
    if (group.stores_in_order()) return {OrderedSchedule(group)};
    return group.dot ? RankTilings(group, cpu_) : RankRowSchedules(group, cpu_);
  }

  // Results get non-temporal stores if they would leave the caches before they are next used.
  void FitToPlan(const Graph& graph, std::vector<PlannedLaunch>& launches) const override {
    // The traffic before each launch, and in all.
    std::vector<double> clock = {0};
    for (const PlannedLaunch& launch : launches)
      clock.push_back(clock.back() + static_cast<double>(BytesMoved(graph, launch)));
    absl::flat_hash_map<NodeId, double> next_read;
    for (size_t i = launches.size(); i-- > 0;) {
      ScheduledGroup& part = launches[i].front();
      int64_t bytes = 0;
      bool is_evicted = true;
      for (const Operand& output : part.group.outputs) {
        const auto read = next_read.find(output.node);
        bytes += output.bytes;
        is_evicted &=
            (read == next_read.end() ? clock.back() : read->second - clock[i]) > kSharedCacheBytes;
      }
      for (const Operand& input : part.group.inputs) next_read[input.node] = clock[i];
      for (RatedSchedule& rated : part.schedules) {
        auto* const rows = std::get_if<RowSchedule>(&rated.schedule);
        if (rows != nullptr && is_evicted && bytes >= kLeastStreamedBytes)
          rows->streams = CanStream(part.group, *rows);
      }
    }
  }

  absl::StatusOr<RatedSchedule> CheckEdited(const Group& group, const Schedule& proposed,
                                            const Schedule& edited) const override {
    return group.dot
               ? Check(group, cpu_, std::get<Tiling>(proposed), std::get<Tiling>(edited))
               : Check(group, cpu_, std::get<RowSchedule>(proposed), std::get<RowSchedule>(edited));
  }

  std::string Print(const kir::Kernel& kernel) const override { return PrintCpp(kernel); }
  std::string Prelude() const override { return CpuPrelude(cpu_.lanes); }
  std::optional<KernelPattern> PrintPattern(const kir::Kernel& kernel) const override {
    return PrintCppPattern(kernel);
  }
  std::string ReadConstants(absl::Span<const std::string> names) const override {
    return ReadCppConstants(names);
  }

 private:
  kir::Builder StartKernel(const PlannedLaunch& /*launch*/) const override {
    return kir::Builder(cpu_.lanes);
  }

  std::optional<LibraryCall> Emit(LoweringContext& context, const PlannedLaunch& launch,
                                  const LowerOptions& /*options*/) const override {
    const Group& group = launch[0].group;
    const Schedule& schedule = launch[0].schedule();
    if (group.dot) {
      const OperandTraits traits(group, cpu_.lanes);
      (traits.dots.is_chain() ? LowerChain : LowerMatmuls)(context, traits,
                                                           std::get<Tiling>(schedule));
    } else if (const auto& rows = std::get<RowSchedule>(schedule); group.stores_in_order()) {
      LowerOrdered(context, group, rows);
    } else if (const std::vector<Series> all = FindSeries(context, group, rows); !all.empty()) {
      LowerSeries(context, all, rows);
    } else if (const LaneGroup lanes(context, group, rows); rows.lanes_across_rows) {
      (rows.points_per_task > 0 ? LowerAcrossSplitRows : LowerAcrossRows)(lanes);
    } else {
      (rows.points_per_task > 0 ? LowerAlongSplitRows : LowerAlongRows)(lanes);
    }
    return std::nullopt;
  }

  std::vector<KernelPass> KernelPasses(const LowerOptions& /*options*/) const override {
    return {{"SpreadLanes", SpreadLanes}};
  }

  const Cpu cpu_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> MakeBackend(const Cpu& cpu, Libraries /*libraries*/) {
  return std::make_unique<cpu::CpuBackend>(cpu);
}

}  // namespace cinn_like
