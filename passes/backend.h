// The boundary between the compiler and a kind of processor. A back end ranks the schedules of a
// group, lowers a launch and prints its kernel. Nothing outside its folder asks which one it has.
#pragma once

#include <memory>

#include "hlir/target.h"
#include "passes/analysis/guards.h"
#include "passes/kernel/kernel_pattern.h"
#include "passes/kernel/point.h"
#include "passes/lower.h"

namespace cinn_like {

// Whether a dot may become a call of a library.
enum class Libraries : bool { kUnused, kAllowed };

// What the other passes need to know of a back end.
struct Capabilities {
  bool has_fma = true;
  bool has_tensor_cores = false;
  // Those for which it has kernels.
  Packings packings;
  // If not 0, sums of ScalarOp::kDotBytes want so many columns side by side.
  int byte_panel = 0;
  // Its rsqrt is 1/sqrt(x) itself.
  bool has_exact_rsqrt = false;
  // A softmax of more than this takes its maximum and its sum in one pass, and so do the mean and
  // variance of more than that.
  int64_t longest_two_pass_softmax = 0;
  int64_t longest_two_pass_moments = 0;
  // The fewest adjacent elements of a window that it reads well.
  int shortest_run = 0;
  // Neighbouring windows share their loads only as maps, and not as a loop.
  bool unrolls_windows = false;
  // If not 0, a dot's weights are stored in panels of this many columns.
  int weight_panel = 0;
  // Kernels read a program's constants where they lie, so those must be aligned.
  bool reads_constants_in_place = false;
  // One thread can write a scatter's updates in turn, which for few or short ones beats sorting
  // them.
  bool scatters_in_order = false;
  // The longest row for which it has an op::WeightedSelect.
  int64_t longest_selection = 0;

  // For open sizes: what a kernel assumes of the typical ones, and less for its stand-ins.
  Assumptions assumptions;
  std::vector<Assumptions> weaker_assumptions;
  // Whether groups may share a launch, and the time of the least launch.
  bool packs = false;
  double launch_microseconds = 0;
  // A kernel may start while the launch before it still runs, and waits for that itself.
  bool overlaps_launches = false;
};

class Backend {
 public:
  // The last two are for the first part of a sequence, and for the others.
  enum Use : uint8_t { kAlone, kWithoutLibrary, kPacked, kLeading, kFollowing };

  virtual ~Backend() = default;
  const Capabilities& capabilities() const { return capabilities_; }

  // Ranks the schedules of a group, under the conditions that suit its typical sizes.
  OrRefusal<ScheduledGroup> ScheduleAlone(const Graph& graph, Group group) const;
  // Those that fit the processor, best first. A single op always has some by itself.
  virtual std::vector<RatedSchedule> Rank(const Group& group, Use use) const = 0;
  // Whether packing is worth this schedule, to a group that takes `alone` microseconds by itself.
  virtual bool IsWorthPacking(const RatedSchedule& /*packed*/, double /*alone*/) const {
    return false;
  }
  virtual bool CanShareLaunch(const Schedule& /*a*/, const Schedule& /*b*/) const { return false; }
  void KeepThoseBeside(const Schedule& lead, std::vector<RatedSchedule>& schedules) const {
    std::erase_if(schedules,
                  [&](const auto& rated) { return !CanShareLaunch(rated.schedule, lead); });
  }

  // Adjusts the schedules to what runs before and after them.
  virtual void FitToPlan(const Graph& /*graph*/, std::vector<PlannedLaunch>& /*launches*/) const {}
  // For sizes past 32-bit indices. Those are rare, so the smallest code that will do comes first.
  virtual void FitToAnySize(const Group& /*group*/, std::vector<RatedSchedule>& /*schedules*/,
                            bool /*library*/) const {}
  // Changes a schedule whose kernel has spilled, if there is a change that may help.
  virtual bool AvoidSpills(Schedule& /*schedule*/) const { return false; }

  // The forms that a user may choose beside those of Rank.
  virtual std::vector<RatedSchedule> OtherForms(const Group& /*group*/) const { return {}; }
  // `edited` is `proposed`, one of the group's own, with other sizes but the same form. Holds it to
  // what lowering relies on, works out what follows from those sizes, and rates the result.
  virtual absl::StatusOr<RatedSchedule> CheckEdited(const Group& group, const Schedule& proposed,
                                                    const Schedule& edited) const = 0;

  // The kernel depends on no name or number from the graph, other than those of its faults, so
  // equal groups give equal kernels.
  LoweredLaunch Lower(const Graph& graph, const PlannedLaunch& launch,
                      const LowerOptions& options) const;
  // The kernel's own text, which needs the prelude before it and nothing else.
  virtual std::string Print(const kir::Kernel& kernel) const = 0;
  virtual std::string Prelude() const = 0;
  // That text without its sizes, if a kernel may as well be given those when it runs; and the lines
  // with which it then reads them from its first arguments.
  virtual std::optional<KernelPattern> PrintPattern(const kir::Kernel& /*kernel*/) const {
    return std::nullopt;
  }
  virtual std::string ReadConstants(absl::Span<const std::string> /*names*/) const { return ""; }
  // Once its registers are known: whether it can run, and the share of threads that it then keeps
  // busy.
  virtual bool Fits(const kir::Kernel& /*kernel*/, int /*registers*/) const { return true; }
  virtual double Occupancy(const kir::Kernel& /*kernel*/, int /*registers*/) const { return 0; }

 protected:
  using KernelPass = std::pair<absl::string_view, std::function<void(kir::Kernel&)>>;

  explicit Backend(Capabilities capabilities) : capabilities_(std::move(capabilities)) {}

 private:
  // The steps of Lower.
  virtual kir::Builder StartKernel(const PlannedLaunch& launch) const = 0;
  virtual std::optional<LibraryCall> Emit(LoweringContext& context, const PlannedLaunch& launch,
                                          const LowerOptions& options) const = 0;
  virtual std::vector<KernelPass> KernelPasses(const LowerOptions& options) const = 0;

  const Capabilities capabilities_;
};

std::unique_ptr<Backend> BackendFor(const Target& target, Libraries libraries = Libraries::kUnused);

// Each is in the backend.cc of its folder.
std::unique_ptr<Backend> MakeBackend(const Gpu& gpu, Libraries libraries);
std::unique_ptr<Backend> MakeBackend(const Cpu& cpu, Libraries libraries);

}  // namespace cinn_like
