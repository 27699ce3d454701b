#include "passes/cpu/dots/lines.h"

#include <algorithm>
#include <vector>

#include "passes/cpu/lanes.h"
#include "passes/cpu/rows/cost.h"

namespace cinn_like::cpu {
namespace {

using kir::Id;

constexpr int kMostRowsInBlock = 4;
// A trip then takes at least a cache line of 16-bit values, with the widest vectors.
constexpr int kVectorsInTrip = 2;
// A processor's own prefetcher follows a few streams, once each runs on for a page.
constexpr int64_t kShortestStreamBytes = 4096;

// A *block* is a few rows by a few lines, whose sums are in registers together. Each line is so
// read once for all of those rows, and from start to end. The blocks of a vector of columns leave
// their sums in scratch, with the lanes partly added up.
class LineProduct {
 public:
  LineProduct(const DotTask& task, const TileProduct& product, Expr rows, bool fetches)
      : task_(task),
        b_(task.b),
        product_(product),
        rows_(rows),
        fetches_(fetches),
        block_rows_(EvenPiece(rows, kMostRowsInBlock, /*unit=*/1)),
        // Only AVX-512 is sure to have 32 registers.
        block_lines_(block_rows_ == 1 || (b_.lanes() == 16 && SizeOf(type()) == 4) ? 4 : 2),
        down_(CeilDiv(rows, block_rows_)),
        across_(b_.lanes() / block_lines_),
        is_interleaved_(LineBytes() * across_ >= kShortestStreamBytes),
        waiting_(task.Scratch(down_.range().max * block_rows_ * across_ * b_.lanes())) {}

  void Run() const {
    task_.ForVectors(product_.columns, [&](Expr first, Id mask) {
      task_.Repeat("lines", across_, [&](Expr across) {
        task_.Repeat("rows", down_,
                     [&](Expr down) { Sum({first, across, down, mask == kir::kNone}); });
      });
      task_.Repeat("line", rows_, [&](Expr row) { Finish(row, first); });
    });
  }

 private:
  struct Block {
    // Of its vector of columns.
    Expr first;
    Expr across, down;
    // Whether all of that vector's columns exist.
    bool is_whole;
  };

  // Line `i` of the block that comes so many later. Adjacent blocks have lines 0 to 3, then 4 to 7.
  // Interleaved ones have 0, 4, 8 and 12, then 1, 5, 9 and 13, and so read four long streams.
  Expr LineOf(const Block& block, Expr i, int64_t later = 0) const {
    const Expr across = block.across + later;
    const Expr line = is_interleaved_
                          ? across / across_ * b_.lanes() + across % across_ + i * across_
                          : across * block_lines_ + i;
    return block.is_whole ? block.first + line : Min(block.first + line, product_.columns - 1);
  }

  void Sum(const Block& block) const {
    std::vector<Id> sums(block_rows_ * block_lines_, b_.Constant(type(), 0));
    Carried carried;
    for (Id& sum : sums) carried.push_back(&sum);
    const auto add = [&](Expr vector, Id mask) { AddTerms(block, vector, mask, sums); };
    const Expr vectors = product_.depth / b_.lanes();
    const Expr trips = vectors / kVectorsInTrip;
    b_.For({"terms", 0, trips}, carried, [&](Expr trip) {
      if (fetches_ && block.is_whole) FetchAhead(block, trip);
      for (int i = 0; i < kVectorsInTrip; ++i) add(trip * kVectorsInTrip + i, kir::kNone);
    });
    Repeat(b_, "rest", 0, vectors % kVectorsInTrip, carried,
           [&](Expr vector) { add(trips * kVectorsInTrip + vector, kir::kNone); });
    const Expr last_terms = product_.depth % b_.lanes();
    b_.If(b_.Below(0, last_terms), carried, [&] { add(vectors, b_.Below(b_.lane(), last_terms)); });
    for (int row = 0; row < block_rows_; ++row) {
      const auto own = absl::MakeSpan(sums).subspan(row * block_lines_, block_lines_);
      b_.Store(waiting_, WaitingAt(block.down * block_rows_ + row, block.across),
               SumEachVector(b_, own, is_interleaved_ ? across_ : 1));
    }
  }

  void AddTerms(const Block& block, Expr vector, Id mask, std::vector<Id>& sums) const {
    const auto load = [&](const OperandTile& tile, Expr line) {
      const Expr term = vector * b_.lanes() + b_.lane();
      const Id value =
          b_.Load(tile.buffer, tile.start + line * tile.kept_step + term * tile.summed_step, mask);
      return b_.Select(mask, b_.Convert(value, type()), b_.Constant(type(), 0));
    };
    std::vector<Id> right(block_lines_);
    for (int i = 0; i < block_lines_; ++i) right[i] = load(product_.right, LineOf(block, i));
    for (int row = 0; row < block_rows_; ++row) {
      const Id left = load(product_.left, Min(block.down * block_rows_ + row, rows_ - 1));
      for (int i = 0; i < block_lines_; ++i) {
        Id& sum = sums[row * block_lines_ + i];
        sum = MultiplyAdd(b_, task_.traits.dots.shape, left, right[i], sum);
      }
    }
  }

  void FetchAhead(const Block& block, Expr trip) const {
    const int64_t later = DivideUp(kBytesAheadOfASum, LineBytes() * block_lines_);
    const auto fetch = [&](Expr i, int64_t terms) {
      for (int64_t term = 0; term < terms; term += kCacheLineBytes / ElementBytes())
        Fetch(task_, product_.right, LineOf(block, i, later), trip * terms + term);
    };
    // The blocks of rows share the lines, so that memory is busy throughout.
    const int64_t each = DivideUp(block_lines_, std::max<int64_t>(Typical(down_), 1));
    const Expr own = block.down * each % block_lines_;
    const int64_t terms = int64_t{kVectorsInTrip} * b_.lanes();
    // Memory is twice as fast in its own order.
    if (!is_interleaved_ && product_.right.kept_step == product_.depth)
      return fetch(own, each * terms);
    for (int64_t i = 0; i < each; ++i) fetch(own + i, terms);
  }

  void Finish(Expr row, Expr first) const {
    std::vector<Id> parts(across_);
    for (int i = 0; i < across_; ++i) parts[i] = b_.Load(waiting_, WaitingAt(row, i));
    Id sum = SumEachVector(b_, absl::MakeSpan(parts), is_interleaved_ ? 1 : block_lines_);
    const Expr at = row * product_.pitch + first + b_.lane();
    b_.If(b_.Below(0, product_.step), {&sum},
          [&] { sum = b_.Apply(ScalarOp::kAdd, {b_.Load(product_.sums, at), sum}); });
    b_.Store(product_.sums, at, sum);
  }

  Expr WaitingAt(Expr row, Expr across) const {
    return (row * across_ + across) * b_.lanes() + b_.lane();
  }
  DType type() const { return task_.traits.dots.sum_type(); }
  int ElementBytes() const { return SizeOf(b_.kernel().buffers[product_.right.buffer].dtype); }
  int64_t LineBytes() const {
    return std::max<int64_t>(Typical(product_.depth), 1) * ElementBytes();
  }

  const DotTask& task_;
  kir::Builder& b_;
  const TileProduct& product_;
  const Expr rows_;
  const bool fetches_;
  const int block_rows_;
  const int block_lines_;
  // The numbers of blocks in a vector of columns.
  const Expr down_;
  const int across_;
  const bool is_interleaved_;
  const int waiting_;
};

}  // namespace

void MultiplyLines(const DotTask& task, const TileProduct& product, bool fetches) {
  task.b.If(
      task.b.Below(product.rows, 2), [&] { LineProduct(task, product, 1, fetches).Run(); },
      [&] { LineProduct(task, product, product.rows, fetches).Run(); });
}

}  // namespace cinn_like::cpu
