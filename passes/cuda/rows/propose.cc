#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "passes/cuda/rows/rows.h"
#include "passes/cuda/rows/selection.h"
#include "passes/cuda/rows/taps.h"

namespace cinn_like::cuda {
namespace {

constexpr int kWarp = Gpu::kWarpSize;
// Another proposal must look this many times faster than the first. The estimate is too coarse to
// overrule the heuristics for less.
constexpr double kMargin = 1.03;
// For each thread. More than this is work for more than one cluster.
constexpr int kMostRowsInOneCluster = 8;

int PowerOfTwo(int64_t at_least, int low, int high) {
  return static_cast<int>(std::clamp<int64_t>(std::bit_ceil<uint64_t>(at_least), low, high));
}

// The proposals for one group, in order of preference.
class Proposals {
 public:
  Proposals(const Group& group, const Gpu& target, bool packed)
      : group(group),
        target(target),
        traits(group),
        packed(packed),
        rows(Typical(group.rows)),
        length(Typical(group.length)) {}

  // Completes a schedule in which the inner axis is settled: rows get the rest of a block of at
  // least `threads`, and as many blocks as they need unless that is set.
  RowSchedule Complete(RowSchedule schedule, int threads) const {
    if (group.is_ragged()) {
      // A thread's rows share one loop, whose length only the data know.
      while (!ProvablyDivisible(group.stages[0].ragged_width, schedule.rows.vector))
        schedule.rows.vector /= 2;
      schedule.rows.unroll = schedule.inner.vector = 1;
      schedule.inner.unroll =
          group.stages[0].mean_length > 1 ? PowerOfTwo(schedule.StepsFor(group.length), 1, 4) : 1;
      schedule.residence = Residence::kStreamed;
    }
    schedule.rows.threads = std::max(schedule.rows.threads,
                                     (packed ? kPackedThreads : threads) / schedule.inner.threads);
    schedule.rows.blocks = std::min(Tiles(schedule), kMostBlocks / schedule.inner.blocks);
    schedule.grows_with_rows = !group.rows.is_constant() && !IsCooperative(group, schedule);
    if (schedule.residence == Residence::kRegisters) schedule.inner.unroll = 1;
    return schedule;
  }
  // The rows of a scan or a selection have no heads or tails.
  int InnerVector() const {
    int vector = traits.VectorAlongInner();
    for (const Stage& stage : group.stages) {
      const bool is_ordered = stage.kind == Stage::kScan || stage.kind == Stage::kSelect;
      while (is_ordered && !ProvablyDivisible(stage.length, vector)) vector /= 2;
    }
    return vector;
  }
  int64_t Tiles(const RowSchedule& schedule) const {
    return DivideUp(rows, schedule.rows_per_block());
  }

  void Offer(const RowSchedule& schedule) {
    const bool waits = IsCooperative(group, schedule) || schedule.exchange == Exchange::kCluster;
    if (packed && (waits || schedule.threads() != kPackedThreads)) return;
    if (schedule.inner.blocks > kMostBlocks) return;
    if (std::ranges::count(rated, Schedule(schedule), &RatedSchedule::schedule) > 0) return;
    if (const auto estimate = EstimateCost(traits, schedule, target))
      rated.push_back({schedule, *estimate});
  }

  const Group& group;
  const Gpu& target;
  const RowTraits traits;
  const bool packed;
  // At the typical sizes.
  const int64_t rows;
  const int64_t length;
  std::vector<RatedSchedule> rated;
};

// One vector for each thread, or several where that is too little to keep memory busy.
void Pointwise(Proposals& p) {
  if (p.group.length != 1 || p.group.folds_rows()) return;
  RowSchedule schedule{.rows_fastest = true, .residence = Residence::kRegisters};
  const auto affordable =
      static_cast<int64_t>(std::bit_floor(size_t{2} * kMaxTerms / p.group.terms.size()));
  schedule.rows.vector =
      static_cast<int>(std::min<int64_t>(p.traits.VectorAlongRows(), affordable));
  const int loaded = std::max(p.traits.longest().loaded_bytes, 1) * schedule.rows.vector;
  const bool large = p.rows >= int64_t{1024} * schedule.rows.vector;
  schedule.rows.unroll =
      large && p.traits.longest().loaded_bytes > 0 ? PowerOfTwo(16 / loaded, 1, 4) : 1;
  p.Offer(p.Complete(schedule, 128));
  if (!large) return;
  // More elements for each thread share the work that is the same for all of them.
  for (int unroll : {2, 4}) {
    schedule.rows.unroll = unroll;
    p.Offer(p.Complete(schedule, 256));
  }
}

// Spreads each row over several blocks, for rows too long for one or too few to fill the GPU.
// `shape` has the vector widths, the direction, and the threads across rows.
void AcrossBlocks(Proposals& p, RowSchedule shape) {
  const auto with_threads = [&](int threads, Residence residence, Exchange exchange) {
    RowSchedule schedule = shape;
    // A transposing tile keeps its shape.
    if (shape.inner.threads == 1)
      schedule.inner = {
          .unroll = 4, .threads = threads / shape.rows.threads, .vector = shape.inner.vector};
    schedule.residence = residence;
    schedule.exchange = exchange;
    return schedule;
  };
  const int64_t tiles = p.Tiles(shape);
  const int64_t sms = p.target.sm_count;
  const int64_t steps =
      with_threads(256, Residence::kStreamed, Exchange::kNone).StepsFor(p.group.length);
  if (steps < 8) return;

  const auto ends_in_scalars = [](const Stage& stage) {
    return stage.pass == 0 || (stage.stores_row() && stage.length == 1);
  };
  if (std::ranges::all_of(p.group.stages, ends_in_scalars)) {
    // Fewer, larger blocks leave the last one less to sum.
    for (auto [threads, blocks_per_sm] : {std::pair(256, 4), {512, 1}}) {
      RowSchedule split = with_threads(threads, Residence::kStreamed,
                                       p.group.reduces() ? Exchange::kLastBlock : Exchange::kNone);
      split.inner.blocks =
          std::min(sms * blocks_per_sm / tiles, split.StepsFor(p.group.length) / 4);
      if (split.inner.blocks > 1) p.Offer(p.Complete(split, 0));
    }
    return;
  }

  if (shape.transposes_in_shared) return;
  for (Residence residence : {Residence::kRegisters, Residence::kShared}) {
    for (int blocks = 2; blocks <= p.target.max_cluster; blocks *= 2) {
      for (int threads : {256, 512}) {
        RowSchedule cluster = with_threads(threads, residence, Exchange::kCluster);
        cluster.inner.blocks = blocks;
        const int64_t points =
            cluster.MostStepsFor(p.group.length) * cluster.inner.vector * cluster.rows_per_thread();
        if (residence == Residence::kRegisters ? points <= 64 : points > 32)
          p.Offer(p.Complete(cluster, 0));
      }
    }
  }

  // In waves of as many tiles as the shared memory of the whole GPU holds.
  RowSchedule grid = with_threads(512, Residence::kShared, Exchange::kGrid);
  grid.blocks_per_sm = 1;
  for (int64_t together = std::min(tiles, sms / 2); together > 0; --together) {
    grid.rows.blocks = DivideUp(tiles, DivideUp(tiles, together));
    grid.inner.blocks = std::min(sms / grid.rows.blocks, steps / 2);
    if (EstimateSharedBytes(p.traits, grid) > p.target.shared_bytes_per_block) continue;
    p.Offer(grid);
    break;
  }
  grid.residence = Residence::kStreamed;
  grid.rows.blocks = tiles;
  grid.inner.blocks = std::min(sms / tiles, steps / 2);
  if (grid.inner.blocks > 1) p.Offer(grid);
}

// Each row within one block: in registers if it fits, else in shared memory, else read again.
void WithinBlock(Proposals& p, RowSchedule schedule, int threads) {
  const int64_t steps = schedule.MostStepsFor(p.group.length);
  schedule.residence = Residence::kRegisters;
  if (steps <= (std::has_single_bit(p.traits.longest().passes) ? 4 : 16))
    p.Offer(p.Complete(schedule, threads));
  if (steps <= 4) return;
  // A loop over an open length pays for all that it unrolls, however short the row is.
  schedule.inner.unroll = PowerOfTwo(schedule.StepsFor(p.group.length), 1, 4);
  schedule.residence = Residence::kShared;
  if (p.traits.longest().kept_bytes > 0) p.Offer(p.Complete(schedule, threads));
  schedule.residence = Residence::kStreamed;
  p.Offer(p.Complete(schedule, threads));
}

// Threads run along the inner axis: norms, softmax and sums over the last axis.
void AlongRows(Proposals& p) {
  const RowTraits& traits = p.traits;
  if (p.group.length == 1 || p.group.folds_rows() ||
      traits.bytes_along_inner * 8 < traits.bytes_along_rows) {
    return;
  }
  RowSchedule schedule{.inner = {.vector = p.InnerVector()}};
  schedule.inner.vector = schedule.VectorFor(p.group.length);
  const int64_t vectors = schedule.StepsFor(p.group.length);
  // Too few rows to fill the GPU are better split.
  const RowSchedule shape = schedule;
  const bool few = p.rows < p.target.sm_count;
  if (few) AcrossBlocks(p, shape);
  if (p.group.length.range().max < 8 && p.group.length % 4 != 0 && p.rows >= 4096) {
    // Rows shorter than a vector: a thread takes enough whole ones to make vectors of them.
    p.Offer(p.Complete({.rows = {.vector = 8}, .residence = Residence::kRegisters}, 128));
  }
  // Four vectors for each thread, but a short row has enough threads to fill its sectors.
  const int least = PowerOfTwo(static_cast<int64_t>(std::bit_floor<uint64_t>(vectors)), 1, 16);
  // The threads that hold a segment are in one row of the block.
  const auto sharing = PowerOfTwo(p.group.segment / schedule.inner.vector, 1, kPackedThreads);
  const int usual =
      PowerOfTwo(DivideUp(vectors, 4), std::max(least, sharing), p.packed ? kPackedThreads : 512);
  for (int threads : {usual, usual * 2, usual / 2, usual * 4}) {
    if (threads != usual &&
        (threads < kWarp || threads > std::min<int64_t>(vectors, Gpu::kMaxThreadsPerBlock)))
      continue;
    schedule.inner.threads = threads;
    const int64_t loaded = std::max(traits.longest().loaded_bytes, 1) *
                           schedule.StepsFor(p.group.length) * schedule.inner.vector;
    const bool may_unroll = p.group.length % schedule.inner.vector == 0 && p.rows >= 4096;
    schedule.rows.unroll = may_unroll ? PowerOfTwo(16 / loaded, 1, 4) : 1;
    WithinBlock(p, schedule, 128);
  }
  if (!few) AcrossBlocks(p, shape);
}

// Threads run across the rows: reductions over outer and middle axes.
void AlongColumns(Proposals& p) {
  const RowTraits& traits = p.traits;
  if (p.group.length == 1 || p.group.rows == 1 || p.group.folds_rows() ||
      traits.bytes_along_rows * 8 <= traits.bytes_along_inner) {
    return;
  }
  RowSchedule shape{.rows = {.vector = std::min(traits.VectorAlongRows(), 8)},
                    .rows_fastest = true};
  // 128 bytes across, or a warp of scalars.
  shape.rows.threads =
      PowerOfTwo(DivideUp(p.rows, shape.rows.vector), 1, shape.rows.vector >= 4 ? 8 : kWarp);
  RowSchedule schedule = shape;
  schedule.inner.threads = PowerOfTwo(DivideUp(p.length, 4), 1, 256 / shape.rows.threads);
  WithinBlock(p, schedule, 256);
  // With rows enough, each thread folds its own and nothing is shared.
  schedule.inner.threads = 1;
  WithinBlock(p, schedule, 128);
  AcrossBlocks(p, shape);
}

// Every row reads the same long operands, as for all distances between two sets of points. A thread
// folds several rows by itself, and loads each shared element once for all of them.
void AllPairs(Proposals& p) {
  if (p.group.length == 1 || p.group.folds_rows() ||
      p.traits.bytes * 16 > TypicalCount(p.group.rows) * TypicalCount(p.group.length))
    return;
  for (int rows : {1, 2, 4, 8}) {
    for (int threads : {1, 4, 16}) {
      p.Offer(p.Complete({.rows = {.unroll = rows},
                          .inner = {.unroll = 8, .threads = threads},
                          .rows_fastest = true},
                         128));
    }
  }
}

// A thread takes a few channels of neighbouring pixels, whose windows share most of their elements.
void SlidingWindows(Proposals& p) {
  if (p.group.slides_over == kNoNode || p.group.length == 1 || p.group.folds_rows()) return;
  for (int vector = std::min(p.InnerVector(), 4); vector >= std::min(p.InnerVector(), 2);
       vector /= 2) {
    if (p.group.length % vector != 0) continue;
    // The lines of most networks' images are multiples of 8 or of 7.
    for (int pixels : {14, 8, 7, 4, 2}) {
      // They do not unless they are sure to lie in one line.
      if (p.group.rows % pixels != 0 || p.traits.SharingAmong(pixels).of_loads > 0.9) continue;
      RowSchedule schedule{.rows = {.vector = pixels}, .inner = {.vector = vector}};
      const int64_t vectors = schedule.MostStepsFor(p.group.length);
      schedule.residence = Residence::kRegisters;
      schedule.stages_taps = !TapsOf(p.group).empty();
      if (p.group.reduces()) {
        schedule.inner.threads = PowerOfTwo(vectors, 1, p.packed ? kPackedThreads : 512);
      } else {
        schedule.inner.threads = PowerOfTwo(vectors & -vectors, 8, kWarp);
        schedule.inner.blocks = DivideUp(vectors, schedule.inner.threads);
      }
      if (schedule.MostStepsFor(p.group.length) == 1) p.Offer(p.Complete(schedule, 128));
    }
  }
}

// A block takes a rectangle of pixels, and loads what their windows read only once.
void Patches(Proposals& p) {
  if (!p.packed) std::ranges::copy(RatePatches(p.group, p.target), std::back_inserter(p.rated));
}

// Every row repeats some work, such as the norm of the vector that a matrix multiplies. A thread
// does that once for several rows.
void SharingWork(Proposals& p) {
  const Sweep& sweep = p.traits.longest();
  if (p.group.length == 1 || p.group.folds_rows() || p.group.passes < 3 ||
      2 * sweep.shared_cost < sweep.cost)
    return;
  for (int rows : {2, 4}) {
    for (int threads : {64, 128, 256}) {
      RowSchedule schedule{.rows = {.unroll = rows},
                           .inner = {.threads = threads, .vector = p.InnerVector()}};
      WithinBlock(p, schedule, 128);
    }
  }
}

// The parts of a wide concat, in too few rows to fill the GPU. A thread takes one vector of each
// part, and small blocks spread a row over the SMs.
void ManyParts(Proposals& p) {
  if (p.group.stages.size() <= kMostTestedParts || p.group.length == 1 ||
      p.rows >= p.target.sm_count || !std::ranges::all_of(p.group.stages, &Stage::stores_row))
    return;
  for (int threads : {kWarp, kPackedThreads}) {
    RowSchedule schedule{.inner = {.threads = threads, .vector = p.InnerVector()}};
    schedule.inner.vector = schedule.VectorFor(p.group.length);
    schedule.inner.blocks = schedule.StepsFor(p.group.length);
    if (schedule.inner.blocks > 1) p.Offer(p.Complete(schedule, threads));
  }
}

// A segment of any length is some whole steps of a warp, and each trip takes one.
void LongSegments(Proposals& p) {
  if (p.group.segment == 1 || p.group.folds_rows()) return;
  const int vector = std::gcd(p.InnerVector(), static_cast<int>(p.group.segment % kVectorBytes));
  const auto threads = static_cast<int>(std::gcd<int64_t>(p.group.segment / vector, kWarp));
  const int64_t steps = p.group.segment / vector / threads;
  if (steps > 1 && steps <= 16)
    p.Offer(p.Complete(
        {.inner = {.unroll = static_cast<int>(steps), .threads = threads, .vector = vector}}, 128));
}

// To merge two threads' least values costs as much as to sort many more, so few share a row.
void LeastValues(Proposals& p) {
  const auto keeps_least = [](const Stage& stage) {
    return stage.kind == Stage::kReduce && stage.least != 0;
  };
  if (std::ranges::none_of(p.group.stages, keeps_least) || p.length > 512) return;
  for (int threads : {2, 4, 8})
    WithinBlock(p, {.inner = {.threads = threads, .vector = p.InnerVector()}}, 128);
}

// Scans and sorts of long rows. A resident grid shares each row, and its blocks meet as they go.
void ScansAndSorts(Proposals& p) {
  const bool sorts = p.group.Has(Stage::kSort);
  if (!sorts && !p.group.Has(Stage::kScan)) return;
  RowSchedule schedule{.inner = {.unroll = 4, .vector = p.InnerVector()}};
  if (sorts) {
    const int64_t most =
        std::min<int64_t>(p.group.length.range().max, std::max<int64_t>(p.length, 1024));
    schedule.inner.threads =
        PowerOfTwo(DivideUp(most, kKeysPerThread), 1, p.packed ? kPackedThreads : 512);
    p.Offer(p.Complete(schedule, 128));
  }
  schedule.inner.threads = 512;
  schedule.exchange = Exchange::kGrid;
  schedule.blocks_per_sm = 1;
  const int64_t sms = p.target.sm_count;
  schedule.rows.blocks = DivideUp(p.rows, DivideUp(p.rows, sms / 2));
  for (int points : {8, 16, 32}) {
    schedule.inner.unroll = std::clamp(points / schedule.inner.vector, 1, 16);
    schedule.inner.blocks =
        std::min(sms / schedule.rows.blocks, DivideUp(p.length, int64_t{512} * points));
    if (schedule.inner.blocks > 1) p.Offer(schedule);
  }
}

// A block or a cluster holds each row that it selects from. No other heuristic suits such a group.
void SelectingRows(Proposals& p) {
  for (const RowSchedule& schedule : SelectionSchedules(p.group, p.target, p.InnerVector()))
    p.Offer(p.Complete(schedule, 0));
}

// Some tensors run along the rows and others across them.
void Transposing(Proposals& p) {
  const double lesser = std::min(p.traits.bytes_along_rows, p.traits.bytes_along_inner);
  if (p.group.length == 1 || p.group.folds_rows() || lesser * 8 < p.traits.bytes) return;
  const auto offer = [&](RowSchedule schedule) {
    if (!p.group.reduces()) {
      schedule.inner.blocks = DivideUp(schedule.StepsFor(p.group.length), schedule.inner.unroll);
    } else if (p.traits.longest().kept_bytes > 0 && !schedule.transposes_in_shared) {
      RowSchedule kept = schedule;
      kept.residence = Residence::kShared;
      p.Offer(p.Complete(kept, 0));
    }
    p.Offer(p.Complete(schedule, 0));
    if (p.group.reduces()) AcrossBlocks(p, schedule);
  };
  // Each thread transposes a tile in its registers, so that every access is a vector in its own
  // direction, and a warp covers whole sectors both ways.
  const int across = std::min(p.traits.VectorAlongRows(), 8);
  const int along = std::min(p.traits.VectorAlongInner(), 8);
  const auto offer_register_tiles = [&](int row_threads, int threads) {
    if (across == 1 || along == 1 || p.group.length % along != 0) return;
    offer({.rows = {.threads = row_threads, .vector = across},
           .inner = {.unroll = std::max(1, 16 / (across * along)),
                     .threads = (p.packed ? kPackedThreads : threads) / row_threads,
                     .vector = along},
           .rows_fastest = true});
  };
  offer_register_tiles(8, p.group.reduces() ? 256 : 128);
  // Fewer rows in a block make more blocks, and leave room for longer rows.
  if (p.group.reduces()) offer_register_tiles(4, 128);
  offer({.rows = {.unroll = 4, .threads = 8},
         .inner = {.unroll = 2, .threads = kWarp},
         .transposes_in_shared = true});
}

// A grid that stays resident walks the rows, with the sums across them in registers.
void ColumnSumsInRegisters(Proposals& p) {
  if (!p.group.folds_rows()) return;
  const bool has_columns =
      std::ranges::any_of(p.group.stages, [](const Stage& stage) { return stage.columns > 1; });
  RowSchedule schedule{.inner = {.unroll = 4, .vector = p.traits.VectorAlongInner()}};
  // A column must stay with one thread, which a row's own head would undo.
  for (const Stage& stage : p.group.stages) {
    while (stage.columns > 1 && stage.columns % schedule.inner.vector != 0)
      schedule.inner.vector /= 2;
  }
  const int64_t vectors = schedule.StepsFor(p.group.length);
  for (int steps : {1, 2, 4, 8}) {
    schedule.inner.threads = PowerOfTwo(DivideUp(vectors, has_columns ? steps : 4), 1, 512);
    const bool short_rows = vectors <= 2048 && p.group.length.is_constant();
    schedule.residence = has_columns || short_rows ? Residence::kRegisters : Residence::kStreamed;
    for (auto [threads, blocks_per_sm] : {std::pair(512, 2), {256, 3}, {512, 1}, {256, 1}}) {
      RowSchedule resident = p.Complete(schedule, threads);
      resident.blocks_per_sm = blocks_per_sm;
      // The grid does not grow with the rows, so it is made for the most that there can be.
      const int64_t most = CeilDiv(p.group.rows, resident.rows_per_block()).range().max;
      resident.rows.blocks = std::min<int64_t>(most, int64_t{blocks_per_sm} * p.target.sm_count);
      p.Offer(resident);
      // Beside the sums of a long row, the registers may not hold the row too. A column stays with
      // its thread, since one trip takes the whole row.
      if (!has_columns || p.group.open || steps == 1 || p.traits.longest().kept_bytes == 0)
        continue;
      resident.residence = Residence::kShared;
      resident.inner.unroll = PowerOfTwo(resident.StepsFor(p.group.length), 1, 8);
      p.Offer(resident);
    }
  }
}

// Fits any group that has no stage across rows, whatever its size.
void General(Proposals& p) {
  if (p.group.folds_rows()) return;
  RowSchedule schedule{.inner = {.threads = PowerOfTwo(p.length, 1, kPackedThreads)}};
  // The stage that is typically the longest need not be the one that can grow the most.
  const bool one_step = std::ranges::all_of(p.group.stages, [&](const Stage& stage) {
    return stage.length.range().max <= schedule.inner.threads;
  });
  if (one_step && p.group.terms.size() <= kMaxTerms / 8) schedule.residence = Residence::kRegisters;
  p.Offer(p.Complete(schedule, 128));
  // Each thread of a sort takes shared memory.
  schedule.inner.threads = std::min(schedule.inner.threads, kWarp);
  if (p.rated.empty()) p.Offer(p.Complete(schedule, kWarp));
}

constexpr std::array kHeuristics = {
    Pointwise,      Transposing,           AlongRows, AlongColumns, AllPairs,
    SlidingWindows, SharingWork,           ManyParts, LongSegments, LeastValues,
    ScansAndSorts,  ColumnSumsInRegisters, General,   Patches};

}  // namespace

std::vector<RatedSchedule> RankRowSchedules(const Group& group, const Gpu& target, bool packed) {
  Proposals proposals(group, target, packed);
  if (group.Has(Stage::kSelect)) {
    SelectingRows(proposals);
  } else {
    for (const auto& heuristic : kHeuristics) heuristic(proposals);
  }

  std::vector<std::pair<double, size_t>> order;
  order.reserve(proposals.rated.size());
  for (size_t i = 0; i < proposals.rated.size(); ++i) {
    order.emplace_back(proposals.rated[i].estimate.microseconds * (i == 0 ? 1 : kMargin), i);
  }
  std::ranges::sort(order);
  std::vector<RatedSchedule> ranked;
  ranked.reserve(order.size());
  for (const auto& [cost, i] : order) ranked.push_back(proposals.rated[i]);
  return ranked;
}

std::vector<RatedSchedule> RankInOneCluster(const Group& group, const Gpu& target) {
  Proposals proposals(group, target, /*packed=*/true);
  for (const RatedSchedule& rated : RankRowSchedules(group, target, /*packed=*/true)) {
    RowSchedule schedule = std::get<RowSchedule>(rated.schedule);
    const int64_t rounds = DivideUp(schedule.rows.blocks, target.max_cluster);
    if (schedule.inner.blocks > 1 || rounds * schedule.rows.unroll > kMostRowsInOneCluster)
      continue;
    schedule.rows.unroll *= PowerOfTwo(rounds, 1, kMostRowsInOneCluster);
    proposals.Offer(proposals.Complete(schedule, 0));
  }
  SortByTime(proposals.rated);
  return std::move(proposals.rated);
}

}  // namespace cinn_like::cuda
