// Proposes patches, and counts the work that goes into staging them and reading them back.
#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "passes/cuda/rows/patch.h"
#include "passes/cuda/rows/taps.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

// For each vector that is copied: its two masks, and for each access its address and the request.
constexpr double kMaskInstructions = 4;
constexpr double kCopyInstructions = 3;
// To find the patch's image and corner, and the thread's place in it.
constexpr double kCornerInstructions = 24;
constexpr double kBarrierMicroseconds = 0.05;
// The cells that a thread reads ahead of their use.
constexpr int kCellsInFlight = 2;
// The others serve if ptxas spills the best, and for tuning.
constexpr size_t kMostOffered = 6;

class PatchRater {
 public:
  PatchRater(const Group& group, const Halo& halo, const Gpu& target)
      : group_(group),
        halo_(halo),
        target_(target),
        traits_(halo.after),
        last_cells_(LastCells(halo)),
        taps_(TapsOf(halo.after)) {
    for (const Halo::Source& source : halo.sources) AddSource(source);
    for (const Operand& input : group.inputs) {
      const auto loads = [&](const Term& term) {
        return term.kind == Term::kLoad && term.node == input.node;
      };
      if (std::ranges::none_of(halo.after.terms, loads))
        staged_bytes_ += static_cast<double>(input.bytes);
    }
  }

  // Offers blocks of several heights, whose threads each take `lines` of `pixels`.
  void Offer(AxisSplit inner, int lines, int pixels, int across) {
    const int64_t height = halo_.lines.results;
    const int64_t width = halo_.columns.results;
    if (lines > height || (across > 1 && int64_t{across} * pixels >= 2 * width) || pixels > width)
      return;
    const ThreadTile tile = TileOf({.rows = {.unroll = lines, .vector = pixels}, .inner = inner});
    for (int down : {1, 2, 4, 7, 8, 14, 16, 32}) {
      RowSchedule schedule{.rows = {.unroll = lines, .threads = down * across, .vector = pixels},
                           .inner = inner,
                           .grows_with_rows = !group_.rows.is_constant(),
                           .rows_fastest = group_.length == 1,
                           .residence = Residence::kRegisters,
                           .stages_taps = !taps_.empty(),
                           .patch = {across, height, width}};
      if (schedule.threads() % Gpu::kWarpSize != 0 || schedule.threads() > 512 ||
          (schedule.threads() > Gpu::kWarpSize && schedule.patch_lines() >= 2 * height))
        continue;
      schedule.rows.blocks = schedule.TilesFor(Typical(group_.rows)).value();
      if (schedule.blocks() > kMostBlocks) continue;
      const StagingCost staging = CostOfStaging(schedule, tile);
      for (const bool widens_taps : {false, true}) {
        if (widens_taps && std::ranges::none_of(taps_, IsNarrowFloat, &Taps::dtype)) break;
        schedule.widens_taps = widens_taps;
        if (const auto estimate = EstimateCost(traits_, schedule, target_, staging))
          rated_.push_back({schedule, *estimate});
      }
    }
  }

  std::vector<RatedSchedule> Best() && {
    SortByTime(rated_);
    rated_.resize(std::min(rated_.size(), kMostOffered));
    return std::move(rated_);
  }

 private:
  // For each element of a source.
  struct SourceWork {
    int loads = 0;
    int loaded_bytes = 0;
    double instructions = 0;
  };
  // What does not depend on the size of the block.
  struct ThreadTile {
    // By source, the cells that a thread reads.
    std::vector<std::set<Shift>> cells;
    int registers = 0;
  };

  void AddSource(const Halo::Source& source) {
    const std::vector<Term>& terms = halo_.before.terms;
    const std::vector<bool> needed = TermsBehind(halo_.before, {source.value});
    SourceWork& work = work_.emplace_back();
    const bool is_copied = terms[source.value].kind == Term::kLoad;
    for (TermId id = 0; id <= source.value; ++id) {
      const Term& term = terms[id];
      if (!needed[id] || !term.varies_by_row()) continue;
      if (!is_copied) work.instructions += CostOf(term);
      if (term.kind != Term::kLoad) continue;
      ++work.loads;
      work.loaded_bytes += SizeOf(term.dtype);
    }
  }

  ThreadTile TileOf(const RowSchedule& shape) const {
    const int pixels = shape.rows_per_thread();
    ThreadTile tile{.cells = std::vector<std::set<Shift>>(work_.size())};
    for (int row = 0; row < pixels; ++row) {
      const Shift own = CellOfRow(halo_, shape, row);
      for (const Halo::Tap& tap : halo_.taps)
        tile.cells[tap.source].insert(
            {own.lines + tap.shift.lines, own.columns + tap.shift.columns});
    }
    // A weight is live from the thread's first pixel to its last.
    std::vector<Shift> weights;
    for (size_t id = 0; id < last_cells_.size(); ++id) {
      const Term& term = halo_.after.terms[id];
      if (term.kind == Term::kLoad && !term.varies_by_row()) weights.push_back(last_cells_[id]);
    }
    std::ranges::sort(weights);
    const Shift reach = CellOfRow(halo_, shape, pixels - 1);
    int64_t live = 0;
    for (auto first = weights.begin(); first != weights.end(); ++first) {
      const Shift end{first->lines + reach.lines, first->columns + reach.columns};
      live = std::max(live, std::upper_bound(first, weights.end(), end) - first);
    }
    const int words = SizeOf(halo_.sources[0].dtype) > 4 ? 2 : 1;
    tile.registers =
        static_cast<int>(pixels * shape.StepsFor(group_.length) + live + kCellsInFlight) *
        shape.inner.vector * words;
    return tile;
  }

  StagingCost CostOfStaging(const RowSchedule& schedule, const ThreadTile& tile) const {
    StagingCost cost{.instructions = kCornerInstructions,
                     .stall = kBarrierMicroseconds - kCacheLatency,
                     .registers = tile.registers,
                     .dram_bytes = staged_bytes_};
    for (size_t i = 0; i < work_.size(); ++i) {
      const Halo::Source& source = halo_.sources[i];
      const SourceWork& work = work_[i];
      const PatchLayout layout(halo_, source, schedule);
      const auto size = static_cast<double>(SizeOf(source.dtype));
      const auto lanes = static_cast<double>(layout.lanes);
      const auto copies = static_cast<double>(layout.copies());
      const double requests = work.loads * (layout.transposes ? lanes : 1);
      cost.instructions += copies * (kMaskInstructions + kCopyInstructions * (requests + 1) +
                                     work.instructions * lanes);
      cost.l1_bytes += copies * lanes * (work.loaded_bytes + size);
      // The first batch waits for DRAM, as any thread's loads do.
      cost.stall +=
          kCacheLatency * static_cast<double>(DivideUp(layout.copies(), kPatchLoadsAhead));
      cost.bytes_in_flight = static_cast<int>(std::min(layout.copies(), kPatchLoadsAhead) *
                                              layout.lanes * work.loaded_bytes);
      cost.registers = std::max(cost.registers, cost.bytes_in_flight / 4);
      cost.shared_bytes += layout.elements() * SizeOf(source.dtype);

      // The elements that lie together in memory come in whole sectors.
      const bool along_lines = layout.transposes || group_.length == 1;
      const auto run = static_cast<double>(along_lines ? layout.columns : layout.channels);
      const double sectors = std::ceil(run * work.loaded_bytes / work.loads / kSectorBytes);
      cost.l2_bytes += static_cast<double>(layout.lines * layout.columns * layout.channels) / run *
                       sectors * kSectorBytes * work.loads;

      // Each read is one instruction, as its offset is a constant. Each 16-bit float is widened.
      std::set<Shift> vectors;
      const int64_t together = group_.length == 1 ? layout.read_lanes : 1;
      for (Shift cell : tile.cells[i])
        vectors.insert({cell.lines, (cell.columns - layout.first_column) / together});
      const auto steps = static_cast<double>(schedule.StepsFor(group_.length));
      const double reads = static_cast<double>(vectors.size()) * steps;
      cost.instructions += reads;
      if (IsNarrowFloat(source.dtype))
        cost.instructions +=
            static_cast<double>(tile.cells[i].size()) * steps * schedule.inner.vector;
      cost.l1_bytes += reads * std::max(static_cast<double>(layout.read_lanes) * size, 4.0);
    }
    return cost;
  }

  const Group& group_;
  const Halo& halo_;
  const Gpu& target_;
  const RowTraits traits_;
  const std::vector<Shift> last_cells_;
  const std::vector<Taps> taps_;
  std::vector<SourceWork> work_;
  // Of the inputs that only the sources read.
  double staged_bytes_ = 0;
  std::vector<RatedSchedule> rated_;
};

// A pixel is one element. The threads of a line read adjacent vectors, which no bank holds two of.
void OfferWithoutChannels(const Halo& halo, int widest, PatchRater& rater) {
  if (halo.columns.step != 1) return;
  for (int pixels : {8, 4, 2, 1}) {
    const auto apart = static_cast<uint64_t>(pixels * halo.columns.stride);
    if (apart > widest || !std::has_single_bit(apart) || halo.columns.results % pixels != 0)
      continue;
    for (int across : {4, 8, 16, 32, 64}) {
      for (int lines : {1, 2, 4, 7, 8}) {
        if (across * apart >= widest) rater.Offer({}, lines, pixels, across);
      }
    }
  }
}

// A reduction needs all the channels in one block, whose threads may take them in three or five
// steps rather than stay idle. Otherwise a block takes as few as fill its requests.
std::vector<AxisSplit> SplitsOfChannels(const Group& group, int lanes) {
  const int64_t vectors = group.length.value() / lanes;
  const auto threads_for = [&](int steps) {
    return static_cast<int>(std::bit_ceil<uint64_t>(
        std::min<int64_t>(DivideUp(vectors, steps), Gpu::kMaxThreadsPerBlock)));
  };
  std::vector<AxisSplit> splits;
  if (group.reduces()) {
    for (int steps : {1, 3, 5}) {
      if (steps == 1 || threads_for(steps) * steps < threads_for(1))
        splits.push_back({.threads = threads_for(steps), .vector = lanes});
    }
    return splits;
  }
  for (int threads = std::min(threads_for(1), 8);
       threads <= std::min(threads_for(1), Gpu::kWarpSize); threads *= 2)
    splits.push_back({.blocks = DivideUp(vectors, threads), .threads = threads, .vector = lanes});
  return splits;
}

void OfferWithChannels(const Group& group, int widest, PatchRater& rater) {
  const int64_t length = group.length.value();
  for (int lanes : {4, 2, 1}) {
    if (lanes > widest || length % lanes != 0 || (lanes == 1 && length % 2 == 0)) continue;
    for (const AxisSplit& inner : SplitsOfChannels(group, lanes)) {
      if (inner.threads * lanes < widest) continue;
      // The sides of most networks' images are multiples of 8 or of 7.
      for (const auto& [lines, pixels] :
           {std::pair(1, 14), {2, 7}, {2, 8}, {4, 4}, {1, 8}, {1, 7}, {2, 4}, {1, 4}}) {
        rater.Offer(inner, lines, pixels, /*across=*/1);
        // Only then are the threads that read at once all in one cell.
        if (int64_t{inner.threads} * lanes * kVectorBytes >= widest * kBankRowBytes)
          rater.Offer(inner, lines, pixels, /*across=*/2);
      }
    }
  }
}

}  // namespace

std::vector<RatedSchedule> RatePatches(const Group& group, const Gpu& target) {
  const std::optional<Halo> halo = FindHalo(group);
  if (!halo) return {};
  int size = 1;
  for (const Halo::Source& source : halo->sources) size = std::max(size, SizeOf(source.dtype));
  PatchRater rater(group, *halo, target);
  if (group.length == 1) {
    OfferWithoutChannels(*halo, kVectorBytes / size, rater);
  } else {
    OfferWithChannels(group, kVectorBytes / size, rater);
  }
  return std::move(rater).Best();
}

}  // namespace cinn_like::cuda
