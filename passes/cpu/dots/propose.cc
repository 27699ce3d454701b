#include "passes/cpu/dots/propose.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "passes/cpu/dots/operands.h"
#include "passes/cpu/rows/cost.h"

namespace cinn_like {
namespace {

constexpr int kMostRows = 216;
constexpr int kMostColumns = 4096;
// A step's sums are rounded apart from the others', so this also bounds their error.
constexpr int kLongestStep = 576;
constexpr int kShortestStep = 144;
// Few rows wait for memory, which is fastest when only a few long rows of it are read together.
constexpr int kStreamingStep = 16;
constexpr int kStreamedPanels = 8;
constexpr int kKeysInStep = 128;
constexpr int kMostSplits = 4 * cpu::kCores;
constexpr int kLibraryRows = 512;
constexpr size_t kMostRivals = 3;

// In instructions' time: a multiply-add, a block's way in and out of its registers for each vector
// of sums, a task's start, and a score's way to its weight.
constexpr double kMultiplyAdd = 1.1;
constexpr double kBlockEnds = 6;
constexpr double kTaskStart = 400;
constexpr double kWeighing = 20;
// The wait for the start of each line that is copied, which nothing has fetched ahead.
constexpr double kLineStart = 30;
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
      if (operand.in_place) continue;
      const bool along_kept = operand.fast == operand.kept;
      const double length = along_kept ? kept : summed;
      const double lines = along_kept ? summed : kept;
      const bool in_runs = operand.fast == DotAxis::kK && profile_.run != 0;
      const double vectors =
          in_runs ? length / profile_.run * Vectors(profile_.run) : Vectors(length);
      const double starts = operand.is_in_panels ? 0 : std::ceil(length / TileAlong(operand.fast));
      work += reads * lines * (vectors * operand.copy_instructions + starts * kLineStart);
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
      const int in_use = operand.in_place ? profile_.panel() : tiling_.n;
      elements += int64_t{tiling_.k} * (operand.is_right ? in_use : tiling_.m);
    }
    return elements * SizeOf(dots_.sum_type()) <= cpu::kCoreCacheBytes * 3 / 4;
  }

 private:
  double TileAlong(DotAxis axis) const {
    if (axis == DotAxis::kDepth) return Count(shape_.depth);
    return axis == DotAxis::kM ? tiling_.m : axis == DotAxis::kN ? tiling_.n : tiling_.k;
  }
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

// The pieces into which an axis may be cut, from the longest that is about `most` to `least`.
std::vector<int> Pieces(Expr extent, int64_t most, int64_t least, int unit) {
  std::vector<int> pieces = {EvenPiece(extent, most, unit)};
  for (most = pieces[0] * 2 / 3; most >= least; most = most * 2 / 3) {
    const int piece = EvenPiece(extent, most, unit);
    if (piece != pieces.back()) pieces.push_back(piece);
  }
  return pieces;
}

std::vector<CpuTiling> MatmulTilings(const CpuDotProfile& profile) {
  const DotShape& shape = profile.dots.shape;
  const int panel = profile.panel();
  const bool streams_rows = profile.has_few_rows() && profile.run == 0 &&
                            Typical(shape.n) > kStreamedPanels * panel &&
                            std::ranges::any_of(profile.operands, [](const CpuOperand& operand) {
                              return operand.fast == DotAxis::kN && !operand.is_in_panels;
                            });
  const bool along_m = profile.dots.store_axis == DotAxis::kM ||
                       std::ranges::count(profile.operands, DotAxis::kM, &CpuOperand::fast) > 0;
  // An open number of rows may be small, and the columns alone must then give every core work.
  const int64_t widest =
      shape.m.is_constant() ? kMostColumns : std::clamp<int64_t>(Typical(shape.n) / 16, 64, 128);
  const std::vector<int> heights = Pieces(shape.m, kMostRows, 16, along_m ? profile.lanes : 1);
  const std::vector<int> widths =
      Pieces(shape.n, widest, streams_rows ? kStreamedPanels * panel : panel, panel);
  const std::vector<int> steps = Pieces(shape.k, streams_rows ? kStreamingStep : kLongestStep,
                                        kShortestStep, profile.run != 0 ? profile.run : 16);
  std::vector<CpuTiling> tilings;
  for (int m : heights) {
    for (int n : widths) {
      const double tiles =
          Count(shape.batch) * Count(CeilDiv(shape.m, m)) * Count(CeilDiv(shape.n, n));
      for (int k : steps) {
        tilings.push_back({m, n, k});
        const auto splits =
            static_cast<int>(std::min(kMostSplits / tiles, Count(CeilDiv(shape.k, k))));
        // Only with known sizes are the tiles sure to stay few, and the workspace small.
        const bool is_known = (shape.batch * shape.m * shape.n).is_constant();
        if (is_known && tiles < cpu::kCores && splits > 1) tilings.push_back({m, n, k, splits});
      }
    }
  }
  return tilings;
}

// The library has float32 and x86 alone. It is held to one instruction set, so that its results
// are the same on all machines. It keeps code for each size, so few of those may be open.
bool SuitsLibrary(const CpuDotProfile& profile, const Cpu& cpu) {
  return cpu.isa == Cpu::kAvx2 && profile.dots.sum_type() == kF32 && !profile.dots.attends() &&
         profile.dots.shape.k.is_constant() && Typical(profile.dots.shape.n) >= profile.panel() &&
         std::ranges::all_of(profile.operands, [&](const CpuOperand& operand) {
           if (!operand.in_place) return operand.is_right || operand.fast == DotAxis::kK;
           return operand.in_place->kept_step.is_constant() &&
                  operand.in_place->summed_step.is_constant() &&
                  (operand.is_right || operand.in_place->summed_step == 1);
         });
}

// It is a little faster on a right operand that has just been copied, and slower on one that has to
// come from memory, since it fetches nothing ahead.
bool LibraryIsFaster(const CpuDotProfile& profile) {
  return Typical(profile.dots.shape.m) >= kLibraryRows &&
         std::ranges::none_of(profile.operands, [](const CpuOperand& operand) {
           return operand.is_right && operand.in_place;
         });
}

}  // namespace

Estimate EstimateCost(const CpuDotProfile& profile, const CpuTiling& tiling) {
  return TilingCost(profile, tiling).Run();
}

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
  if (libraries == Libraries::kAllowed && SuitsLibrary(profile, cpu)) {
    RatedSchedule call = ranked.front();
    call.schedule.cpu_tiling->library = true;
    // Second at the worst, so that tuning always times it.
    ranked.insert(ranked.begin() + (LibraryIsFaster(profile) ? 0 : 1), call);
  }
  return ranked;
}

}  // namespace cinn_like
