#include "passes/schedule/cpu/choose_cpu_tiling.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "passes/schedule/cpu/cpu_cost.h"
#include "passes/schedule/cpu/cpu_dot_profile.h"

namespace cinn_like {
namespace {

// In the generated multiplication's blocks.
constexpr int kBlockRows = 6;
// A step's sums are rounded apart from the others', so this also bounds their error.
constexpr int kLongestStep = 576;
// Few rows wait for memory, which is fastest when only a few long rows of it are read together.
constexpr int kStreamingStep = 16;
constexpr int kKeysInStep = 128;
constexpr int kMostSplits = 4 * cpu::kCores;
constexpr size_t kMostRivals = 3;

// In instructions' time: a multiply-add, a block's way in and out of its registers for each vector
// of sums, a task's start, and a score's way to its weight.
constexpr double kMultiplyAdd = 1.1;
constexpr double kBlockEnds = 6;
constexpr double kTaskStart = 400;
constexpr double kWeighing = 20;
// A core fetches this many bytes from the shared cache in that time, beside its other work.
constexpr double kBytesPerInstruction = 32;

double Count(Expr size) { return static_cast<double>(Typical(size)); }
double RoundedUp(double count, double unit) { return std::ceil(count / unit) * unit; }

// The length, in whole units, of the fewest equal pieces that are no longer than about `most`.
int EvenPiece(Expr extent, int64_t most, int unit) {
  most = std::max<int64_t>(most / unit, 1) * unit;
  const int64_t length = extent.is_constant() ? Typical(extent) : extent.range().max;
  if (!extent.is_constant() && length > most) return static_cast<int>(most);
  const int64_t piece = DivideUp(length, std::max<int64_t>(DivideUp(length, most), 1));
  return static_cast<int>(std::max<int64_t>(DivideUp(piece, unit), 1) * unit);
}

class TilingCost {
 public:
  TilingCost(const CpuDotProfile& profile, const CpuTiling& tiling)
      : profile_(profile), dots_(profile.dots), shape_(dots_.shape), tiling_(tiling) {}

  Estimate Run() const {
    const double m = Count(shape_.m), n = Count(shape_.n);
    // A band of scores is about half of them.
    const double k = Count(shape_.k) * (dots_.key_bounds.empty() ? 1 : 0.6);
    const double down = std::ceil(m / tiling_.m), across = std::ceil(n / tiling_.n);
    const auto products = static_cast<double>(dots_.products.size());
    const double results = m * Vectors(n);

    double work = products * results * (kMultiplyAdd * k + kBlockEnds * std::ceil(k / tiling_.k)) +
                  results * (dots_.epilogue_instructions + 2 * products * (tiling_.splits - 1));
    if (dots_.attends()) {
      work += Vectors(m) * k *
              (kMultiplyAdd * Count(shape_.depth) + kWeighing + dots_.score_instructions);
    }
    for (const CpuOperand& operand : profile_.operands) {
      const double kept = operand.kept == DotAxis::kK ? k : Count(ExtentOf(shape_, operand.kept));
      const double summed = operand.summed == DotAxis::kK ? k : Count(shape_.depth);
      const double reads = operand.kept == DotAxis::kM ? across : down;
      work += reads * kept * summed * operand.loaded_bytes / kBytesPerInstruction;
      if (operand.IsReadInPlace(tiling_)) continue;
      work += reads * operand.copy_instructions *
              (operand.fast == operand.kept ? Vectors(kept) * summed : kept * Vectors(summed));
    }
    const double tasks = Count(shape_.batch) * down * across * tiling_.splits;
    work = work * Count(shape_.batch) + tasks * kTaskStart;
    // The cores take turns, and wait at the end for about a quarter of one.
    const double turns = std::ceil(tasks / cpu::kCores) + 0.25;
    const double busy = std::min<double>(tasks, cpu::kCores);
    return cpu::EstimateWork(work / tasks * turns * busy, dots_.bytes, tasks,
                             tiling_.splits > 1 ? 2 : 1);
  }

  // What a step reads more than once.
  bool FitsCache() const {
    int64_t elements = static_cast<int64_t>(dots_.products.size()) * tiling_.m * tiling_.n;
    for (const CpuOperand& operand : profile_.operands) {
      const int in_use = operand.IsReadInPlace(tiling_) ? profile_.panel() : tiling_.n;
      elements += int64_t{tiling_.k} * (operand.is_right ? in_use : tiling_.m);
    }
    return elements * SizeOf(dots_.sum_type()) <= cpu::kCoreCacheBytes * 3 / 4;
  }

 private:
  // In registers.
  double Vectors(double elements) const {
    return RoundedUp(elements, profile_.lanes) / profile_.lanes *
           (SizeOf(dots_.sum_type()) == 8 ? 2 : 1);
  }

  const CpuDotProfile& profile_;
  const DotProfile& dots_;
  const DotShape& shape_;
  const CpuTiling& tiling_;
};

std::vector<CpuTiling> AttentionTilings(const CpuDotProfile& profile) {
  const DotShape& shape = profile.dots.shape;
  const int panel = profile.panel();
  std::vector<CpuTiling> tilings;
  for (int rows : {panel, 64, 128}) {
    // The keys of a tile's last row are multiplied for all its rows.
    const bool wasteful = !profile.dots.key_bounds.empty() && rows * 8 > Typical(shape.k);
    if (rows > panel && wasteful) break;
    tilings.push_back({EvenPiece(shape.m, rows, panel),
                       EvenPiece(shape.n, shape.n.range().max + panel - 1, panel),
                       EvenPiece(shape.k, kKeysInStep, profile.lanes)});
  }
  return tilings;
}

std::vector<CpuTiling> MatmulTilings(const CpuDotProfile& profile) {
  const DotShape& shape = profile.dots.shape;
  const bool streams_rows =
      shape.m.range().max <= kFewRows && profile.run == 0 &&
      Typical(shape.n) > 8 * profile.panel() &&
      std::ranges::any_of(profile.operands, [](const CpuOperand& operand) {
        return operand.is_right && operand.fast == DotAxis::kN && !operand.is_in_panels;
      });
  const int step = EvenPiece(shape.k, streams_rows ? kStreamingStep : kLongestStep,
                             profile.run != 0 ? profile.run : std::max(profile.lanes, 16));
  // An open number of rows may be small, and the columns alone must then give every core work.
  const int64_t widest = shape.m.is_constant() ? 4096 : std::max<int64_t>(Typical(shape.n) / 4, 64);
  std::vector<CpuTiling> tilings;
  for (int blocks : {2, 4, 6, 8, 11, 16, 22}) {
    int rows = EvenPiece(shape.m, int64_t{blocks} * kBlockRows, 1);
    if (!tilings.empty() && rows == tilings.back().m) continue;
    for (int64_t most = std::min<int64_t>(widest, Typical(shape.n) + profile.panel());;
         most = most * 2 / 3) {
      CpuTiling tiling{rows, EvenPiece(shape.n, most, profile.panel()), step};
      const double tiles = Count(shape.batch) * Count(CeilDiv(shape.m, tiling.m)) *
                           Count(CeilDiv(shape.n, tiling.n));
      const bool is_short = tiling.n <= profile.panel();
      if (!streams_rows || tiling.n >= 8 * profile.panel() || tilings.empty()) {
        tilings.push_back(tiling);
        tiling.splits =
            static_cast<int>(std::min(kMostSplits / tiles, Count(CeilDiv(shape.k, tiling.k))));
        if (tiles < cpu::kCores && tiling.splits > 1) tilings.push_back(tiling);
      }
      if (is_short) break;
    }
  }
  return tilings;
}

// The library has float32 and x86 alone. It is held to one instruction set, so that its results
// are the same on all machines.
bool SuitsLibrary(const CpuDotProfile& profile, const CpuTiling& tiling, const Cpu& cpu) {
  return cpu.isa == Cpu::kAvx2 && profile.dots.sum_type() == kF32 && !profile.dots.attends() &&
         std::ranges::all_of(profile.operands, [&](const CpuOperand& operand) {
           if (operand.is_right) return true;
           return operand.IsReadInPlace(tiling) ? operand.even->summed_step == 1
                                                : operand.fast == DotAxis::kK;
         });
}

}  // namespace

std::vector<RatedSchedule> RankCpuTilings(const Group& group, const Cpu& cpu, Libraries libraries) {
  const CpuDotProfile profile(group, cpu.lanes);
  const bool attends = profile.dots.attends();
  std::vector<CpuTiling> tilings = attends ? AttentionTilings(profile) : MatmulTilings(profile);
  const auto fits = [&](const CpuTiling& tiling) {
    return TilingCost(profile, tiling).FitsCache();
  };
  if (!attends && std::ranges::any_of(tilings, fits)) std::erase_if(tilings, std::not_fn(fits));
  std::vector<std::pair<Estimate, CpuTiling>> rated;
  rated.reserve(tilings.size());
  for (const CpuTiling& tiling : tilings)
    rated.emplace_back(TilingCost(profile, tiling).Run(), tiling);
  std::ranges::stable_sort(rated, {}, [](const auto& each) { return each.first.microseconds; });

  std::vector<RatedSchedule> ranked;
  for (const auto& [estimate, tiling] : rated) {
    const Schedule schedule{.cpu_tiling = tiling};
    if (ranked.size() < kMostRivals &&
        std::ranges::count(ranked, schedule, &RatedSchedule::schedule) == 0)
      ranked.push_back({schedule, estimate});
  }
  if (libraries == Libraries::kAllowed && SuitsLibrary(profile, rated.front().second, cpu)) {
    RatedSchedule call = ranked.front();
    call.schedule.cpu_tiling->library = true;
    ranked.insert(ranked.begin() + 1, call);
  }
  return ranked;
}

}  // namespace cinn_like
