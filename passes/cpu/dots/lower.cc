#include <algorithm>
#include <vector>

#include "passes/cpu/dots/dots.h"
#include "passes/cpu/dots/lines.h"
#include "passes/cpu/dots/patch_tile.h"
#include "passes/cpu/dots/reduce_columns.h"

namespace cinn_like::cpu {
namespace {

using kir::Id;

class Matmul {
 public:
  Matmul(LoweringContext& context, const OperandTraits& traits, const Tiling& tiling)
      : context_(context),
        b_(context.builder),
        traits_(traits),
        shape_(traits.dots.shape),
        tiling_(tiling),
        pitch_(DivideUp(std::min<int64_t>(tiling.n, shape_.n.range().max), traits.lanes) *
               traits.lanes),
        down_(CeilDiv(shape_.m, tiling.m)),
        across_(CeilDiv(shape_.n, tiling.n)),
        // Even a sum of nothing takes a step, which gives its zeros.
        steps_(Max(CeilDiv(shape_.k, tiling.k), 1)),
        reduction_(context, traits, tiling) {}

  void Lower() const {
    const Expr tiles = shape_.batch * down_ * across_;
    tiling_.splits > 1 ? LowerSplit(tiles) : LowerWhole(tiles);
    reduction_.Finish();
  }

 private:
  struct Tile {
    DotTask task;
    Stretch rows;
    Stretch columns;
  };

  void FinishTile(const Tile& tile, TileResult result) const {
    if (!traits_.dots.needs_whole_rows) StoreTile(tile.task, tile.rows, tile.columns, result);
    reduction_.AddTile(tile.task, tile.rows, tile.columns, result);
  }

  void LowerWhole(Expr tiles) const {
    b_.Parallel("tile", tiles, [&](Expr number) {
      const Tile tile = TileNumbered(number);
      const std::vector<int> sums = Sum(tile, 0, steps_);
      FinishTile(tile, [&](int product, Expr row, Expr column, Id mask) {
        return b_.Load(sums[product], row * pitch_ + column, mask);
      });
    });
  }

  // Neighbouring tasks share a tile of the greater operand, so that it leaves memory once.
  Tile TileNumbered(Expr number) const {
    const bool rows_first = Typical(shape_.m) < Typical(shape_.n);
    const Expr inner = Max(rows_first ? down_ : across_, 1);
    const Expr outer = Max(rows_first ? across_ : down_, 1);
    const Expr fast = b_.Bind("fast", number % inner, inner);
    const Expr slow = b_.Bind("slow", number / inner % outer, outer);
    const DotTask task{context_, b_, traits_, tiling_,
                       b_.Bind("matrix", number / inner / outer, Max(shape_.batch, 1))};
    return {task, task.Cut(Axis::kM, rows_first ? fast : slow, tiling_.m),
            task.Cut(Axis::kN, rows_first ? slow : fast, tiling_.n)};
  }

  // Leaves the term that the short product adds to the result in `sums`.
  void TakeHeadStart(const Tile& tile, int sums) const {
    const DotTask& task = tile.task;
    const HeadStart& start = traits_.dots.head_start.value();
    const Stretch terms{Axis::kDepth, 0, shape_.depth, shape_.depth.range().max};
    const OperandTile left = ReadTile(task, traits_.operands[start.product.left], tile.rows, terms);
    const OperandTile right =
        ReadTile(task, traits_.operands[start.product.right], tile.columns, terms);
    Multiply(task,
             {left, right, sums, pitch_, tile.rows.count, tile.columns.count, terms.count, 0});
    task.Repeat("line", tile.rows.count, [&](Expr row) {
      task.ForVectors(tile.columns.count, [&](Expr first, Id mask) {
        const Expr column = first + b_.lane();
        Point point = task.At(tile.rows, row, tile.columns, column, mask);
        point.SetResult(start.product.stage, {b_.Load(sums, row * pitch_ + column)});
        b_.Store(sums, row * pitch_ + column, point.Value(start.addend));
      });
    });
  }

  // Returns the scratch that holds each product's sums over these steps, of which there are some.
  std::vector<int> Sum(const Tile& tile, Expr first_step, Expr steps) const {
    const DotTask& task = tile.task;
    std::vector<int> sums(traits_.dots.products.size());
    std::optional<PatchColumns> wider;
    if (traits_.HasHaloColumns(tiling_.patches))
      wider.emplace(task, *traits_.patch(), tile.columns);
    const int64_t pitch = wider ? wider->pitch() : pitch_;
    for (int& buffer : sums) buffer = task.Scratch(tiling_.m * pitch);
    if (traits_.dots.head_start) TakeHeadStart(tile, sums[0]);
    task.Repeat("step", steps, [&](Expr step) {
      const Stretch terms = task.Cut(Axis::kK, first_step + step, tiling_.k);
      std::vector<OperandTile> tiles;
      for (const TileOperand& operand : traits_.operands) {
        OperandTile& read = tiles.emplace_back();
        if (!operand.is_streamed()) continue;
        read = ReadTile(task, operand, operand.kept == Axis::kN ? tile.columns : tile.rows, terms);
        if (!operand.is_in_panels || !operand.in_place) continue;
        // That is the first panel of the next step, or after the last step that of the next tile.
        const Expr onward = terms.count * read.summed_step;
        const Expr aside =
            tiling_.n / traits_.panel() * read.kept_step - terms.first * read.summed_step;
        read.next = read.start + onward + (step + 1) / steps * (aside - onward);
      }
      for (size_t i = 0; i < sums.size(); ++i) {
        const DotProduct& product = traits_.dots.products[i];
        const TileProduct both{tiles[product.left],
                               tiles[product.right],
                               sums[i],
                               pitch,
                               tile.rows.count,
                               wider ? wider->count() : tile.columns.count,
                               terms.count,
                               traits_.dots.head_start ? 1 : step};
        if (traits_.multiplies_lines) {
          MultiplyLines(task, both,
                        /*fetches=*/traits_.operands[product.right].in_place.has_value());
        } else {
          Multiply(task, both);
        }
      }
    });
    for (int& buffer : sums)
      buffer = wider ? wider->WithoutHalo(buffer, tile.rows.count, pitch_) : buffer;
    return sums;
  }

  // The parts meet in the workspace, and are added in their order.
  void LowerSplit(Expr tiles) const {
    const Expr splits = Min(steps_, tiling_.splits);
    const Expr products = static_cast<int64_t>(traits_.dots.products.size());
    const int parts = b_.Allocate(kir::Buffer::kWorkspace, traits_.dots.sum_type(),
                                  tiles * splits * products * tiling_.m * pitch_);
    const auto place = [&](Expr tile, Expr split, int product, Expr row, Expr column) {
      return (((tile * splits + split) * products + product) * tiling_.m + row) * pitch_ + column;
    };
    b_.Parallel("part", tiles * splits, [&](Expr number) {
      const Expr split = b_.Bind("split", number % splits, splits);
      const Tile tile = TileNumbered(number / splits);
      const Expr first = b_.Bind("first", split * steps_ / splits, steps_);
      const Expr steps = b_.Bind("steps", (split + 1) * steps_ / splits - first - 1, steps_) + 1;
      const std::vector<int> sums = Sum(tile, first, steps);
      tile.task.Repeat("line", tile.rows.count, [&](Expr row) {
        tile.task.Repeat("vector", CeilDiv(tile.columns.count, b_.lanes()), [&](Expr vector) {
          const Expr column = vector * b_.lanes() + b_.lane();
          for (int i = 0; i < sums.size(); ++i)
            b_.Store(parts, place(number / splits, split, i, row, column),
                     b_.Load(sums[i], row * pitch_ + column));
        });
      });
    });
    b_.Parallel("tile", tiles, [&](Expr number) {
      const Tile tile = TileNumbered(number);
      FinishTile(tile, [&](int product, Expr row, Expr column, Id mask) {
        Id sum = b_.Load(parts, place(number, 0, product, row, column), mask);
        b_.For({"split", 1, splits}, {&sum}, [&](Expr split) {
          const Id part = b_.Load(parts, place(number, split, product, row, column), mask);
          sum = b_.Apply(ScalarOp::kAdd, {sum, part});
        });
        return sum;
      });
    });
  }

  LoweringContext& context_;
  kir::Builder& b_;
  const OperandTraits& traits_;
  const DotShape& shape_;
  const Tiling& tiling_;
  // Of the sums.
  const int64_t pitch_;
  const Expr down_;
  const Expr across_;
  const Expr steps_;
  const ColumnReduction reduction_;
};

}  // namespace

void LowerMatmuls(LoweringContext& context, const OperandTraits& traits, const Tiling& tiling) {
  Matmul(context, traits, tiling).Lower();
}

}  // namespace cinn_like::cpu
