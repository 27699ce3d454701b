// Each thread makes a few neighbouring results of a merge. A binary search finds where
// those start in the two runs, which is the merge path of Odeh and others, and a network does the
// rest.
#include <algorithm>
#include <bit>
#include <vector>

#include "passes/cuda/rows/lower.h"
#include "passes/cuda/rows/radix_sort.h"

namespace cinn_like::cuda {
namespace {

using enum ScalarOp;
using kir::Id;

constexpr int kLogKeysPerThread = std::countr_zero<unsigned>(kKeysPerThread);

// Of the least power of two that is no less than the size can be.
int MostBits(Expr size) {
  return std::bit_width<uint64_t>(std::clamp<int64_t>(size.range().max, 1, op::Sort::kLongest) - 1);
}

// The keys from `first` on, of which `exists` says which there are. The others count as the
// greatest.
State LoadKeys(kir::Builder& b, const KeyRow& row, Expr first, absl::FunctionRef<Id(int)> exists) {
  State keys;
  for (int i = 0; i < kKeysPerThread; ++i) {
    keys.push_back(b.Select(exists(i), b.Load(row.buffer, row.SlotOf(first + i), exists(i)),
                            b.Constant(Scalar::Highest(kU64))));
  }
  return keys;
}

}  // namespace

RowSort::RowSort(kir::Builder& builder, const Stage& stage, const RowSchedule& schedule,
                 const ThreadLayout& layout, Expr row, Expr rows)
    : b_(builder),
      stage_(stage),
      layout_(layout),
      tile_length_(int64_t{kKeysPerThread} * schedule.inner.threads),
      log_wanted_(std::max(MostBits(stage.least), kLogKeysPerThread)),
      chunks_(ChunksInAMerge(stage, schedule)),
      by_digits_(SortsByDigits(stage, schedule)),
      row_(row),
      rows_(rows) {
  const int64_t bank = tile_length_ + schedule.inner.threads;
  if (!by_digits_) {
    tile_ = {{b_.Allocate(kir::Buffer::kShared, kU64, 2 * bank * schedule.rows.threads),
              layout.row_thread * bank, /*padded=*/true},
             bank * schedule.rows.threads};
  }
  if (SortsInShared(stage, schedule)) return;
  spilled_ = {
      {b_.Allocate(kir::Buffer::kWorkspace, kU64, 2 * rows * stage.length), row * stage.length},
      rows * stage.length};
}

KeyRow RowSort::Run() const {
  layout_.Meet(b_);
  if (!spilled_) return SortTile(0);
  if (by_digits_) return SortByDigits(b_, stage_, layout_, *spilled_, row_, rows_);
  const int64_t kept = std::min(tile_length_, int64_t{1} << log_wanted_);
  b_.For({"tile", layout_.inner_block, CeilDiv(stage_.length, tile_length_), layout_.grid.inner},
         {}, [&](Expr tile) {
           const KeyRow sorted = SortTile(tile * tile_length_);
           for (int64_t first = 0; first < kept; first += layout_.inner_axis.threads) {
             const Expr rank = first + layout_.inner_thread;
             const Expr place = tile * tile_length_ + rank;
             const Id exists = b_.Both(b_.Below(rank, kept), b_.Below(place, stage_.length));
             b_.Store(unsorted().buffer, unsorted().SlotOf(place),
                      b_.Load(sorted.buffer, sorted.SlotOf(rank), exists), exists);
           }
           b_.Do(kir::Opcode::kBarrier);
         });
  layout_.Meet(b_);
  return MergeRuns(*spilled_, stage_.length, tile_length_, /*in_block=*/false);
}

KeyRow RowSort::SortTile(Expr first) const {
  const Expr own = layout_.inner_thread * kKeysPerThread;
  std::vector<Contribution> keys;
  for (Id key : LoadKeys(b_, unsorted(), first + own,
                         [&](int i) { return b_.Below(first + own + i, stage_.length); }))
    keys.push_back({key, kir::kNone, 0});
  Accumulator run(b_, Combiner::kMin, kU64, kKeysPerThread);
  run.Add(keys);
  for (int i = 0; i < kKeysPerThread; ++i)
    b_.Store(tile_.row.buffer, tile_.row.SlotOf(own + i), run.state[i]);
  b_.Do(kir::Opcode::kBarrier);
  return MergeRuns(tile_, spilled_ ? tile_length_ : stage_.length, kKeysPerThread,
                   /*in_block=*/true);
}

// The first bank has sorted runs of this length.
KeyRow RowSort::MergeRuns(const KeyBanks& banks, Expr length, int64_t run, bool in_block) const {
  const int first = std::countr_zero<uint64_t>(run);
  if (MostBits(length) <= first) return banks.row;
  Id bank = b_.Constant(kI32, 0);
  b_.For({"level", first, MostBits(length)}, {&bank}, [&](Expr level) {
    const Id log_run = b_.Convert(b_.IndexValue(level), kI32);
    const Id has_two_runs = b_.Apply(kLess, {b_.Apply(kShiftLeft, {b_.Constant(kI32, 1), log_run}),
                                             b_.Convert(b_.IndexValue(length), kI32)});
    b_.If(length.is_constant() ? kir::kNone : has_two_runs, {&bank}, [&] {
      const Expr from = b_.BindValue("bank", bank, 2);
      MergeOnce(banks.Bank(from), banks.Bank(1 - from), length, log_run, in_block);
      in_block ? b_.Do(kir::Opcode::kBarrier) : layout_.Meet(b_);
      bank = b_.Convert(b_.IndexValue(1 - from), kI32);
    });
  });
  return banks.Bank(b_.BindValue("bank", bank, 2));
}

void RowSort::MergeOnce(const KeyRow& from, const KeyRow& to, Expr length, Id log_run,
                        bool in_block) const {
  const int threads = layout_.inner_axis.threads;
  const Expr self = layout_.inner_thread + (in_block ? 0 : layout_.inner_block * threads);
  const Expr workers = in_block ? threads : layout_.grid.inner * threads;
  const int chunks = in_block ? 1 : chunks_;
  const int log_item = kLogKeysPerThread + std::countr_zero<unsigned>(chunks);
  const auto f = [&](ScalarOp op, Id x, Id y) { return b_.Apply(op, {x, y}); };
  const auto number = [&](Expr value) { return b_.Convert(b_.IndexValue(value), kI32); };
  // No place that is read or written lies past the row.
  const auto place = [&](Id value) {
    return b_.BindValue("place", f(kMin, value, number(length)), length + 1);
  };
  const Id one = number(1);
  const Id log_pair = f(kAdd, log_run, one);
  const Id log_kept = f(kMin, log_run, number(log_wanted_));
  const Id kept = f(kShiftLeft, one, log_kept);
  // Each pair of runs has 2 to this power of items.
  const Id log_items = f(kSub, f(kMin, log_pair, number(log_wanted_)), number(log_item));
  const Id pairs = f(kAdd, f(kShiftRight, number(length - 1), log_pair), one);

  b_.For({"item", self, place(f(kShiftLeft, pairs, log_items)), workers}, {}, [&](Expr item) {
    const Id pair = f(kShiftRight, number(item), log_items);
    Id done =
        f(kShiftLeft, f(kSub, number(item), f(kShiftLeft, pair, log_items)), number(log_item));
    const Id a = f(kShiftLeft, pair, log_pair);
    const Id b = f(kAdd, a, f(kShiftLeft, one, log_run));
    const Id a_length = f(kMin, f(kSub, number(length), a), kept);
    const Id b_length = f(kMax, f(kMin, f(kSub, number(length), b), kept), number(0));

    // How many of the results before this thread's come from the first run.
    Id low = f(kMax, f(kSub, done, b_length), number(0));
    Id high = f(kMin, done, a_length);
    b_.For({"probe", 0, b_.BindValue("probes", f(kAdd, log_kept, one), 32)}, {&low, &high},
           [&](Expr /*probe*/) {
             const Id is_open = f(kLess, low, high);
             const Id middle = f(kShiftRight, f(kAdd, low, high), one);
             const auto key = [&](Id at) {
               return b_.Load(from.buffer, from.SlotOf(place(at)), is_open);
             };
             const Id is_low = f(kLessEqual, key(f(kAdd, a, middle)),
                                 key(f(kSub, f(kAdd, b, done), f(kAdd, middle, one))));
             low = b_.Select(b_.Both(is_open, is_low), f(kAdd, middle, one), low);
             high = b_.Select(is_low, high, middle);
           });

    const auto next_keys = [&](Id start, Id taken, Id count) {
      return LoadKeys(b_, from, place(f(kAdd, start, taken)),
                      [&](int i) { return f(kLess, number(i), f(kSub, count, taken)); });
    };
    Repeat(b_, "chunk", 0, chunks, {&low, &done}, [&](Expr /*chunk*/) {
      Accumulator least(b_, Combiner::kMin, kU64, kKeysPerThread);
      least.state = next_keys(a, low, a_length);
      const State others = next_keys(b, f(kSub, done, low), b_length);
      for (int i = 0; i < kKeysPerThread; ++i)
        low = f(kAdd, low, b_.Convert(f(kLessEqual, least.state[i], others.end()[-1 - i]), kI32));
      least.Merge(others);
      const Id left = f(kSub, f(kAdd, a_length, b_length), done);
      const Expr first = place(f(kAdd, a, done));
      for (int i = 0; i < kKeysPerThread; ++i)
        b_.Store(to.buffer, to.SlotOf(first + i), least.state[i], f(kLess, number(i), left));
      done = f(kAdd, done, number(kKeysPerThread));
    });
  });
}

}  // namespace cinn_like::cuda
