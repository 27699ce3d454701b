#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "passes/analysis/guards.h"
#include "passes/cpu/dots/dots.h"
#include "passes/cpu/rows/cost.h"

namespace cinn_like::cpu {
namespace {

constexpr int kMostRows = 216;
constexpr int kMostColumns = 4096;
constexpr int kMostRowsOverRuns = 512;
constexpr int kMostColumnsInRuns = 640;
constexpr int kMostColumnsInPatches = 2048;
constexpr int kShortestStep = 144;
// Few rows wait for memory, which is fastest when only a few long rows of it are read together.
constexpr int kStreamingStep = 16;
constexpr int kStreamedPanels = 8;
constexpr int kKeysInStep = 128;
constexpr int kKeysInShortStep = 64;
constexpr int kFewestKeysInASplit = 256;
constexpr int kMostSplits = 4 * kCores;
constexpr size_t kMostRivals = 3;

// In instructions' time: a multiply-add, a block's way in and out of its registers for each vector
// of sums, a task's start, and a score's way to its weight.
constexpr double kMultiplyAdd = 1.1;
constexpr double kBlockEnds = 6;
constexpr double kTaskStart = 400;
constexpr double kWeighing = 20;
// To sum the lanes of one vector, among as many as it has lanes.
constexpr double kSummingLanes = 3;
// To reduce the lanes of one row of a tile, and later to merge that with the other tiles.
constexpr double kAcrossLanesOfARow = 60;
// The wait for the start of each line that is copied, which nothing has fetched ahead.
constexpr double kLineStart = 30;
// To move a vector of sums out of a patch's columns, and to write and read where a tap lies.
constexpr double kDroppingHalo = 3;
constexpr double kTableEntry = 4;
// A core fetches this many bytes from the shared cache in that time, beside its other work.
constexpr double kBytesPerInstruction = 32;

class TilingCost {
 public:
  TilingCost(const OperandTraits& traits, const Tiling& tiling)
      : traits_(traits), dots_(traits.dots), shape_(dots_.shape), tiling_(tiling) {}

  Estimate Run() const {
    const double m = TypicalCount(shape_.m), n = TypicalCount(shape_.n);
    // A band of scores is about half of them.
    const double k = TypicalCount(shape_.k) * (dots_.key_bounds.empty() ? 1 : 0.6);
    const double down = std::ceil(m / tiling_.m), across = std::ceil(n / tiling_.n);
    const auto products = static_cast<double>(dots_.products.size());
    const double results =
        m * (traits_.column_run != 0 ? n / tiling_.n * Vectors(tiling_.n) : Vectors(n));
    const double sums =
        has_halo_columns() ? m * n / tiling_.n * Vectors(ColumnsWithHalo()) : results;

    double work = products * sums * (kMultiplyAdd * k + kBlockEnds * std::ceil(k / tiling_.k)) +
                  results * (dots_.epilogue_instructions + 2 * products * (tiling_.splits - 1));
    if (has_halo_columns()) work += products * results * kDroppingHalo;
    work += m * across * kAcrossLanesOfARow * static_cast<double>(dots_.reductions.size());
    if (traits_.multiplies_lines)
      work += products * m * n * kSummingLanes * std::ceil(k / tiling_.k);
    if (dots_.head_start)
      work += results * (kMultiplyAdd * TypicalCount(shape_.depth) + kBlockEnds);
    // Each visit to a whole row computes its values again.
    if (dots_.needs_whole_rows) work += results * dots_.epilogue_instructions;
    if (traits_.has_few_queries()) {
      work += m * (k * (kMultiplyAdd * Vectors(TypicalCount(shape_.depth)) + kSummingLanes) +
                   Vectors(k) * (kWeighing + dots_.score_instructions));
    } else if (dots_.is_chain()) {
      work +=
          Vectors(m) * k *
          (kMultiplyAdd * TypicalCount(shape_.depth) * std::max<double>(dots_.scores.size(), 1) +
           (dots_.softmax ? kWeighing : kBlockEnds) + dots_.score_instructions);
    }
    for (const TileOperand& input : traits_.score_inputs)
      work += m * (Vectors(k) * input.copy_instructions + std::ceil(k / tiling_.k) * kLineStart);
    for (const TileOperand& operand : traits_.operands) {
      const double kept =
          operand.kept == Axis::kK ? k : TypicalCount(shape_.ExtentOf(operand.kept));
      const double summed = operand.summed == Axis::kK ? k : TypicalCount(shape_.depth);
      const double reads = operand.kept == Axis::kM ? across : down;
      if (operand.patch && tiling_.patches) {
        work += reads * kept * summed * PatchWork(operand);
        continue;
      }
      work += reads * kept * summed * operand.loaded_bytes / kBytesPerInstruction;
      if (operand.in_place) continue;
      // With few rows nothing hides the wait for what is transposed.
      if (operand.is_right && operand.fast == operand.summed && m <= kFewRows)
        work += kept * summed * operand.loaded_bytes * kCores / kBandwidth * kVectorInstructionRate;
      const bool along_kept = operand.fast == operand.kept;
      const double length = along_kept ? kept : summed;
      const double lines = along_kept ? summed : kept;
      const int run = traits_.RunAlong(operand.fast);
      const double vectors = run != 0 ? length / run * Vectors(run) : Vectors(length);
      const double starts = operand.is_in_panels || operand.addressed_run
                                ? 0
                                : std::ceil(length / TileAlong(operand.fast));
      work += reads * lines * (vectors * operand.copy_instructions + starts * kLineStart);
    }
    const double tasks = TypicalCount(shape_.batch) * down * across * tiling_.splits;
    work = work * TypicalCount(shape_.batch) + tasks * kTaskStart;
    // The cores take turns, and wait at the end for about a quarter of one.
    const double turns = std::ceil(tasks / kCores) + 0.25;
    const double busy = std::min<double>(tasks, kCores);
    return EstimateWork(work / tasks * turns * busy, dots_.bytes, tasks,
                        tiling_.splits > 1 || (across > 1 && !dots_.reductions.empty()) ? 2 : 1);
  }

  // What a step reads more than once.
  bool FitsCache() const {
    int64_t elements = static_cast<int64_t>(dots_.products.size()) * tiling_.m * tiling_.n;
    for (const TileOperand& operand : traits_.operands) {
      const int in_use = operand.in_place ? traits_.panel() : tiling_.n;
      const int64_t tile = int64_t{tiling_.k} * (operand.kept == Axis::kN ? in_use : tiling_.m);
      elements += operand.patch && tiling_.patches ? std::lround(tile * PatchShare()) : tile;
    }
    return elements * SizeOf(dots_.sum_type()) <= kCoreCacheBytes * 3 / 4;
  }

 private:
  bool has_halo_columns() const { return traits_.HasHaloColumns(tiling_.patches); }
  // These two are for the average tile.
  double PatchLines() const {
    const Patch& patch = *traits_.patch();
    const double own = TileAlong(patch.pixel_axis) / patch.width;
    const bool may_cross = patch.MostLines(std::lround(own)) > own + patch.halo_y;
    return own +
           patch.halo_y * (1 + (may_cross ? (own - 1) / static_cast<double>(patch.height) : 0));
  }
  double ColumnsWithHalo() const {
    const Patch& patch = *traits_.patch();
    return (PatchLines() - patch.halo_y) * patch.pitch() - patch.halo_x;
  }
  // These two are for each element of the windows that the patch stands for.
  double PatchShare() const {
    const Patch& patch = *traits_.patch();
    return static_cast<double>(patch.planes.size()) / static_cast<double>(patch.taps.size()) *
           PatchLines() * patch.pitch() / TileAlong(patch.pixel_axis);
  }
  double PatchWork(const TileOperand& operand) const {
    const Patch& patch = *operand.patch;
    const double line = Vectors(patch.pitch()) * operand.copy_instructions + kLineStart;
    const double table = operand.is_right ? 1 / TileAlong(Axis::kN) : 1.0 / patch.width;
    return PatchShare() * (line / patch.pitch() + operand.loaded_bytes / kBytesPerInstruction) +
           table * kTableEntry;
  }

  double TileAlong(Axis axis) const {
    if (axis == Axis::kDepth) return TypicalCount(shape_.depth);
    return axis == Axis::kM ? tiling_.m : axis == Axis::kN ? tiling_.n : tiling_.k;
  }
  // In registers.
  double Vectors(double elements) const {
    return std::ceil(elements / traits_.lanes) * (SizeOf(dots_.sum_type()) == 8 ? 2 : 1);
  }

  const OperandTraits& traits_;
  const DotTraits& dots_;
  const DotShape& shape_;
  const Tiling& tiling_;
};

std::vector<Tiling> ChainTilings(const OperandTraits& traits) {
  const DotShape& shape = traits.dots.shape;
  const int panel = traits.panel();
  const int columns = EvenPiece(shape.n, shape.n.range().max + panel - 1, panel);
  if (traits.has_few_queries()) {
    // An open number of keys may be far more than is typical.
    const int64_t most = shape.k.range().max / kFewestKeysInASplit;
    const int64_t splits =
        std::min<int64_t>(std::bit_ceil<uint64_t>(DivideUp(
                              kMostSplits / 2, std::max<int64_t>(Typical(shape.batch), 1))),
                          most);
    return {{traits.lanes, columns, EvenPiece(shape.k, kKeysInShortStep, traits.lanes),
             static_cast<int>(std::max<int64_t>(splits, 1))}};
  }
  std::vector<Tiling> tilings;
  for (int rows : {panel, 64, 128}) {
    // The keys of a tile's last row are multiplied for all its rows.
    const bool wasteful = !traits.dots.key_bounds.empty() && rows * 8 > Typical(shape.k);
    if (rows > panel && wasteful) break;
    tilings.push_back(
        {EvenPiece(shape.m, rows, panel), columns, EvenPiece(shape.k, kKeysInStep, traits.lanes)});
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

// A tile whose runs nearly fill whole panels wastes the least.
std::vector<int> WidthsInRuns(const OperandTraits& traits) {
  const int run = traits.column_run;
  const int64_t most = std::min<int64_t>(traits.dots.shape.n.range().max, kMostColumnsInRuns);
  std::vector<int> widths = {run};
  for (int width = 2 * run; width <= most; width += run) {
    if (width % traits.panel() == 0 || width % traits.panel() + run > traits.panel() ||
        width == most)
      widths.push_back(width);
  }
  return widths;
}

// What a tile's extent on an axis must be a multiple of, beyond `unit`.
int UnitWithTaps(const OperandTraits& traits, bool patches, Axis axis, int unit) {
  if (!patches || traits.patch()->tap_axis != axis) return unit;
  const auto taps = static_cast<int>(traits.patch()->taps.size());
  return axis == Axis::kK && traits.run != 0 ? std::lcm(taps, traits.run) : taps;
}

std::vector<Tiling> MatmulTilings(const OperandTraits& traits, bool patches) {
  const DotShape& shape = traits.dots.shape;
  const int panel = traits.panel();
  const bool streams_rows = traits.has_few_rows() && traits.run == 0 && traits.column_run == 0 &&
                            Typical(shape.n) > kStreamedPanels * panel &&
                            std::ranges::any_of(traits.operands, [](const TileOperand& operand) {
                              return operand.fast == Axis::kN && !operand.is_in_panels;
                            });
  const bool along_m = traits.dots.store_axis == Axis::kM ||
                       std::ranges::count(traits.operands, Axis::kM, &TileOperand::fast) > 0;
  // An open number of rows may be small, and the columns alone must then give every core work.
  const int64_t widest =
      shape.m.is_constant() ? kMostColumns : std::clamp<int64_t>(Typical(shape.n) / 16, 64, 128);
  // Each tile of rows copies the runs again.
  const std::vector<int> heights =
      Pieces(shape.m, traits.column_run != 0 ? kMostRowsOverRuns : kMostRows, 16,
             UnitWithTaps(traits, patches, Axis::kM, along_m ? traits.lanes : 1));
  std::vector<int> widths =
      traits.HasHaloColumns(patches)
          ? Pieces(shape.n, kMostColumnsInPatches, panel, traits.column_unit())
      : traits.column_run != 0
          ? WidthsInRuns(traits)
          : Pieces(shape.n, widest, streams_rows ? kStreamedPanels * panel : traits.column_unit(),
                   traits.column_unit());
  if (traits.dots.needs_whole_rows) {
    // Every task then reads all the weights, which costs more than it saves unless they stay in
    // cache.
    const double weights =
        TypicalCount(shape.k) * TypicalCount(shape.n) * SizeOf(traits.dots.sum_type());
    if (shape.n.range().max > kMostColumns || traits.dots.store_axis != Axis::kN ||
        weights > kCoreCacheBytes / 4.0)
      return {};
    widths = {EvenPiece(shape.n, shape.n.range().max + panel - 1, panel)};
  }

  // Each lane of a product of lines has a sum of its own.
  const int longest =
      traits.multiplies_lines ? kMostTermsInOneSum * traits.lanes / 2 : kMostTermsInOneSum;
  const int step_unit = UnitWithTaps(traits, patches, Axis::kK, traits.run != 0 ? traits.run : 16);
  if (step_unit > longest) return {};
  const std::vector<int> steps =
      Pieces(shape.k, streams_rows ? kStreamingStep : longest,
             traits.multiplies_lines ? longest : kShortestStep, step_unit);
  std::vector<Tiling> tilings;
  for (int m : heights) {
    for (int n : widths) {
      const double tiles = TypicalCount(shape.batch) * TypicalCount(CeilDiv(shape.m, m)) *
                           TypicalCount(CeilDiv(shape.n, n));
      for (int k : steps) {
        tilings.push_back({m, n, k, 1, patches});
        const auto splits =
            static_cast<int>(std::min(kMostSplits / tiles, TypicalCount(CeilDiv(shape.k, k))));
        // Only with known sizes are the tiles sure to stay few, and the workspace small.
        const bool is_known = (shape.batch * shape.m * shape.n).is_constant();
        if (is_known && !traits.dots.head_start && tiles < kCores && splits > 1)
          tilings.push_back({m, n, k, splits, patches});
      }
    }
  }
  return tilings;
}

}  // namespace

std::vector<RatedSchedule> RankTilings(const Group& group, const Cpu& cpu) {
  const OperandTraits traits(group, cpu.lanes);
  const bool is_chain = traits.dots.is_chain();
  std::vector<Tiling> tilings = is_chain ? ChainTilings(traits) : MatmulTilings(traits, false);
  if (traits.patch() != nullptr)
    std::ranges::copy(MatmulTilings(traits, /*patches=*/true), std::back_inserter(tilings));
  const auto fits = [&](const Tiling& tiling) { return TilingCost(traits, tiling).FitsCache(); };
  if (!is_chain && std::ranges::any_of(tilings, fits)) std::erase_if(tilings, std::not_fn(fits));
  std::vector<RatedSchedule> ranked;
  ranked.reserve(tilings.size());
  for (const Tiling& tiling : tilings) ranked.push_back({tiling, TilingCost(traits, tiling).Run()});
  SortByTime(ranked);
  ranked.erase(std::ranges::unique(ranked, {}, &RatedSchedule::schedule).begin(), ranked.end());
  // Past the best few, only the best of the other way to read windows is worth timing.
  const auto patches = [](const RatedSchedule& rated) {
    return std::get<Tiling>(rated.schedule).patches;
  };
  std::vector<RatedSchedule> kept;
  for (const RatedSchedule& rated : ranked) {
    if (kept.size() < kMostRivals || std::ranges::count(kept, patches(rated), patches) == 0)
      kept.push_back(rated);
  }
  return kept;
}

absl::StatusOr<RatedSchedule> Check(const Group& group, const Cpu& cpu, const Tiling& proposed,
                                    const Tiling& edited) {
  const OperandTraits traits(group, cpu.lanes);
  const DotShape& shape = traits.dots.shape;
  const bool is_chain = traits.dots.is_chain();
  const int m_unit =
      UnitWithTaps(traits, edited.patches, Axis::kM,
                   is_chain && !traits.has_few_queries() ? traits.panel() : cpu.lanes);
  const int k_unit = UnitWithTaps(traits, edited.patches, Axis::kK,
                                  is_chain          ? cpu.lanes
                                  : traits.run != 0 ? traits.run
                                                    : 16);
  const bool may_split =
      is_chain ? traits.has_few_queries()
               : !traits.dots.head_start && (shape.batch * shape.m * shape.n).is_constant();
  RETURN_IF_ERROR(PARAMETER(m).Multiple(m_unit, m_unit, 1024));
  const int n_unit = traits.column_unit();
  RETURN_IF_ERROR(
      PARAMETER(n).Multiple(n_unit, n_unit, is_chain || traits.dots.needs_whole_rows ? 0 : 4096));
  RETURN_IF_ERROR(PARAMETER(k).Multiple(
      k_unit, k_unit, kMostTermsInOneSum * (traits.multiplies_lines ? cpu.lanes : 1)));
  RETURN_IF_ERROR(PARAMETER(splits).Multiple(1, 1, may_split ? 16 : 1));
  return RatedSchedule{edited, TilingCost(traits, edited).Run()};
}

}  // namespace cinn_like::cpu
