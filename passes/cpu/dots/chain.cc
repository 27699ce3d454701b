#include <algorithm>
#include <optional>

#include "passes/cpu/dots/dots.h"
#include "passes/cpu/dots/lines.h"
#include "passes/cpu/lanes.h"
#include "passes/kernel/online_softmax.h"

namespace cinn_like::cpu {
namespace {

using enum ScalarOp;
using kir::Id;

class Chain {
 public:
  Chain(const DotTask& task, OnlineSoftmax& softmax, Expr row_tile)
      : task_(task),
        b_(task.b),
        dots_(task.traits.dots),
        tiling_(task.tiling),
        softmax_(softmax),
        rows_(task.Cut(Axis::kM, row_tile, tiling_.m)),
        columns_(task.Cut(Axis::kN, 0, tiling_.n)),
        depth_(task.Cut(Axis::kDepth, 0, std::max<int64_t>(dots_.shape.depth.range().max, 1))),
        scores_(Tiles(std::max(dots_.scores.size(), dots_.products.size()), tiling_.k)),
        sums_(Tiles(dots_.products.size(), tiling_.n)),
        most_(task.Scratch(tiling_.m)),
        total_(task.Scratch(tiling_.m)),
        factor_(task.Scratch(tiling_.m)) {}

  // Over this share of the keys that the rows see.
  void Sum(Expr split) {
    std::vector<OperandTile> queries;
    for (const DotProduct& scores : dots_.scores)
      queries.push_back(ReadTile(task_, Operand(scores.left), rows_, depth_));
    if (dots_.softmax) StartRows();

    Expr first = 0;
    Expr limit = dots_.shape.k;
    for (const KeyBound& bound : dots_.key_bounds) {
      if (bound.above) limit = Min(limit, LastSeen(bound, rows_.count - 1) + 1);
      if (!bound.above) first = Max(first, LastSeen(bound, 0));
    }
    if (dots_.last_key)
      limit = Min(
          limit,
          task_.At(rows_, 0, columns_, 0, kir::kNone).Count(*dots_.last_key, dots_.shape.k) + 1);
    Expr seen = b_.Bind("seen", Max(limit - first, 0), dots_.shape.k + 1);
    if (tiling_.splits > 1) {
      const Expr steps = CeilDiv(seen, int64_t{tiling_.splits} * tiling_.k);
      const Expr before =
          b_.Bind("before", Min(split * steps * tiling_.k, seen), dots_.shape.k + 1);
      first = first + before;
      seen = b_.Bind("seen", Max(Min(seen - before, steps * tiling_.k), 0), dots_.shape.k + 1);
    }
    first = first == 0 ? 0 : b_.Bind("first", Min(first, dots_.shape.k), dots_.shape.k + 1);
    // Even rows that see no key take a step, which gives their zeros.
    task_.Repeat("step", Max(CeilDiv(seen, tiling_.k), 1), [&](Expr step) {
      const Expr count = b_.Bind("count", Min(seen - step * tiling_.k, tiling_.k), tiling_.k + 1);
      Step(queries, {Axis::kK, first + step * tiling_.k, count, tiling_.k}, step);
    });
  }

  // The elements that a split leaves in the workspace: the rows' maxima, totals and sums.
  static int64_t PartSize(const Tiling& tiling) { return int64_t{tiling.m} * (2 + tiling.n); }

  void LeavePart(int parts, Expr start) const {
    ForWholeVectors(rows_, [&](Expr row) {
      b_.Store(parts, start + row, b_.Load(most_, row));
      b_.Store(parts, start + tiling_.m + row, b_.Load(total_, row));
    });
    ForSums([&](Expr /*row*/, Expr at) {
      b_.Store(parts, start + 2 * tiling_.m + at, b_.Load(sums_[0], at));
    });
  }

  // In their order.
  void MergeParts(int parts, Expr first) const {
    const auto for_parts = [&](absl::FunctionRef<void(Expr)> body) {
      task_.Repeat("split", tiling_.splits,
                   [&](Expr split) { body(first + split * PartSize(tiling_)); });
    };
    StartRows();
    ForSums([&](Expr /*row*/, Expr at) { b_.Store(sums_[0], at, Number(0)); });
    for_parts([&](Expr start) {
      ForWholeVectors(rows_, [&](Expr row) {
        b_.Store(most_, row, b_.Apply(kMax, {b_.Load(most_, row), b_.Load(parts, start + row)}));
      });
    });
    const auto add = [&](int to, Expr at, Expr row, Expr from) {
      const Id part = b_.Apply(kMul, {b_.Load(parts, from + at), b_.Load(factor_, row)});
      b_.Store(to, at, b_.Apply(kAdd, {b_.Load(to, at), part}));
    };
    for_parts([&](Expr start) {
      ForWholeVectors(rows_, [&](Expr row) {
        b_.Store(factor_, row,
                 softmax_.Weight(b_.Load(parts, start + row), softmax_.Pivot(b_.Load(most_, row))));
        add(total_, row, row, start + tiling_.m);
      });
      ForSums([&](Expr row, Expr at) { add(sums_[0], at, row, start + 2 * tiling_.m); });
    });
  }

  void Finish() const {
    if (!dots_.softmax) {
      return StoreTile(task_, rows_, columns_, [&](int product, Expr row, Expr column, Id mask) {
        return b_.Load(sums_[product], row * tiling_.n + column, mask);
      });
    }
    ForWholeVectors(rows_, [&](Expr row) {
      b_.Store(factor_, row, b_.Apply(kDiv, {Number(1), b_.Load(total_, row)}));
    });
    if (dots_.stores_statistics) StoreStatistics();
    if (dots_.softmax->undropped != kNoTerm) ZeroFactorsOfDroppedRows();
    StoreTile(task_, rows_, columns_,
              [&](int, Expr row, Expr column, Id mask) { return Normalized(row, column, mask); });
  }

 private:
  void StartRows() const {
    ForWholeVectors(rows_, [&](Expr row) {
      b_.Store(most_, row, softmax_.Masked());
      b_.Store(total_, row, Number(0));
    });
  }

  void Step(const std::vector<OperandTile>& queries, const Stretch& keys, Expr step) {
    for (size_t i = 0; i < queries.size(); ++i) MultiplyScores(i, queries[i], keys);
    inputs_.clear();
    for (const TileOperand& input : task_.traits.score_inputs)
      inputs_.push_back(ReadTile(task_, input, rows_, keys));
    if (along_keys_) {
      task_.Repeat("line", rows_.count, [&](Expr row) { WeighAlongKeys(keys, row); });
    } else {
      task_.ForVectors(rows_.count, [&](Expr first, Id mask) {
        dots_.softmax ? WeighBySoftmax(keys, first + b_.lane(), mask)
                      : WeighByMaps(keys, first + b_.lane(), mask);
      });
    }
    if (dots_.softmax) b_.If(b_.Below(0, step), [&] { ShrinkSums(); });
    for (size_t i = 0; i < sums_.size(); ++i) {
      const OperandTile values = ReadTile(task_, Operand(dots_.products[i].right), columns_, keys);
      Multiply(task_, {{scores_[i], 0, ScoreAt(0, 1), ScoreAt(1, 0)},
                       values,
                       sums_[i],
                       tiling_.n,
                       rows_.count,
                       columns_.count,
                       keys.count,
                       step});
    }
  }

  void MultiplyScores(size_t number, const OperandTile& queries, const Stretch& keys) const {
    const TileOperand& operand = Operand(dots_.scores[number].right);
    const OperandTile tile = ReadTile(task_, operand, keys, depth_);
    const int scores = scores_[number];
    if (!along_keys_)
      return Multiply(task_,
                      {tile, queries, scores, tiling_.m, keys.count, rows_.count, depth_.count, 0});
    const TileProduct product{queries,     tile,       scores,       tiling_.k,
                              rows_.count, keys.count, depth_.count, 0};
    if (operand.is_right) return Multiply(task_, product);
    MultiplyLines(task_, product, /*fetches=*/operand.in_place.has_value());
  }

  void ShrinkSums() const {
    ForSums([&](Expr row, Expr at) {
      b_.Store(sums_[0], at, b_.Apply(kMul, {b_.Load(sums_[0], at), b_.Load(factor_, row)}));
    });
  }

  // Replaces the scores of a vector of rows by the left operands of the products.
  void WeighByMaps(const Stretch& keys, Expr row, Id mask) const {
    b_.For({"key", 0, keys.count}, {}, [&](Expr key) {
      auto [point, seen] = At(keys, key, row, mask);
      for (size_t i = 0; i < sums_.size(); ++i) {
        const Id weight = point.Value(dots_.group.stages[dots_.products[i].stage].value);
        b_.Store(scores_[i], ScoreAt(key, row), b_.Select(seen, weight, Number(0)));
      }
    });
  }

  // Replaces the scores of a vector of rows by weights, relative to the greatest so far, and says
  // by what factor the earlier sums shrink.
  void WeighBySoftmax(const Stretch& keys, Expr row, Id mask) {
    Id most = b_.Load(most_, row);
    b_.For({"key", 0, keys.count}, {&most}, [&](Expr key) {
      const Id score = Score(keys, key, row, mask);
      b_.Store(scores_[0], ScoreAt(key, row), score);
      // Unless the maximum is stored, a NaN need not win here, since its weight is NaN.
      most = dots_.stores_statistics ? b_.Apply(kMax, {most, score})
                                     : b_.Select(b_.Apply(kLess, {most, score}), score, most);
    });
    const Id pivot = softmax_.Pivot(most);
    Id total = Number(0);
    b_.For({"key", 0, keys.count}, {&total}, [&](Expr key) {
      const Id weight = softmax_.Weight(b_.Load(scores_[0], ScoreAt(key, row)), pivot);
      b_.Store(scores_[0], ScoreAt(key, row), Dropped(weight, keys, key, row, mask));
      total = b_.Apply(kAdd, {total, weight});
    });
    UpdateRow(row, most, total);
  }

  // The same for one row.
  void WeighAlongKeys(const Stretch& keys, Expr row) {
    const auto fold = [&](Combiner combiner, absl::FunctionRef<Id(Expr)> value) {
      Accumulator all(b_, combiner, dots_.sum_type());
      b_.For({"vector", 0, CeilDiv(keys.count, b_.lanes())}, {&all.state[0]}, [&](Expr vector) {
        all.Add({{value(vector * b_.lanes() + b_.lane()), kir::kNone, 0}});
      });
      ReduceAcrossLanes(b_, all);
      return all.state[0];
    };
    task_.ForVectors(keys.count, [&](Expr first, Id mask) {
      const Expr key = first + b_.lane();
      b_.Store(scores_[0], ScoreAt(key, row),
               b_.Select(mask, Score(keys, key, row, mask), softmax_.Masked()));
    });
    const auto score = [&](Expr key) { return b_.Load(scores_[0], ScoreAt(key, row)); };
    const Id most = b_.Apply(kMax, {b_.Load(most_, row), fold(Combiner::kMax, score)});
    const Id pivot = softmax_.Pivot(most);
    UpdateRow(row, most, fold(Combiner::kSum, [&](Expr key) {
                const Id weight = softmax_.Weight(score(key), pivot);
                b_.Store(scores_[0], ScoreAt(key, row), weight);
                return weight;
              }));
  }

  // `total` is that of one step's weights.
  void UpdateRow(Expr row, Id most, Id total) const {
    const Id factor = softmax_.Weight(b_.Load(most_, row), softmax_.Pivot(most));
    b_.Store(most_, row, most);
    b_.Store(factor_, row, factor);
    b_.Store(total_, row, b_.Apply(kAdd, {b_.Apply(kMul, {b_.Load(total_, row), factor}), total}));
  }

  Id Dropped(Id weight, const Stretch& keys, Expr key, Expr row, Id mask) const {
    if (dots_.softmax->undropped == kNoTerm) return weight;
    Point point = At(keys, key, row, mask).first;
    point.SetLoaded(dots_.softmax->undropped, weight);
    return point.Value(dots_.group.stages[dots_.products[0].stage].value);
  }

  Id Score(const Stretch& keys, Expr key, Expr row, Id mask) {
    auto [point, seen] = At(keys, key, row, mask);
    Id score = point.Value(dots_.softmax->score);
    softmax_.TakeOutScale({&score, 1});
    return b_.Select(seen, score, softmax_.Masked());
  }

  // A point with its scores, as if no key bound hid it, and whether none does.
  std::pair<Point, Id> At(const Stretch& keys, Expr key, Expr row, Id mask) const {
    Point point = task_.At(rows_, row, keys, key, mask);
    for (size_t i = 0; i < dots_.scores.size(); ++i)
      point.SetResult(dots_.scores[i].stage, {b_.Load(scores_[i], ScoreAt(key, row))});
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const int panel = task_.traits.panel();
      const Expr at =
          row / panel * inputs_[i].kept_step + key * inputs_[i].summed_step + row % panel;
      point.SetLoaded(task_.traits.score_inputs[i].value, b_.Load(inputs_[i].buffer, at));
    }
    // A comparison of indices is cheaper than the graph's own, which is of 64-bit values.
    Id seen = kir::kNone;
    for (const KeyBound& bound : dots_.key_bounds) {
      point.SetLoaded(bound.condition, b_.Constant(kBool, bound.where_seen ? 1 : 0));
      const Expr beyond = keys.first + key - LastSeen(bound, row);
      seen = b_.Both(seen, b_.Below(bound.above ? beyond : -beyond, 1));
    }
    return {std::move(point), seen};
  }

  void StoreStatistics() const {
    task_.ForVectors(rows_.count, [&](Expr first, Id mask) {
      const Expr row = first + b_.lane();
      Point point = task_.At(rows_, row, columns_, 0, mask);
      const Id most = b_.Load(most_, row);
      point.SetResult(dots_.softmax->stage, softmax_.Results(most, b_.Load(total_, row)));
      point.StoreAll({Axis::kBatch, Axis::kM});
    });
  }

  void ZeroFactorsOfDroppedRows() const {
    const Stretch keys{Axis::kK, 0, dots_.shape.k, dots_.shape.k.range().max};
    task_.Repeat("line", rows_.count, [&](Expr row) {
      const Id survives = softmax_.SurvivesDropout(dots_, b_.Load(total_, row), [&](Expr key) {
        return task_.At(rows_, row, keys, key, kir::kNone);
      });
      b_.Store(factor_, row, b_.Select(survives, b_.Load(factor_, row), Number(0)));
    });
  }

  Id Normalized(Expr row, Expr column, Id mask) const {
    Id counts = softmax_.Counts(dots_, b_.Load(total_, row));
    if (dots_.softmax->undropped != kNoTerm)
      counts = b_.Both(counts, b_.Apply(kNotEqual, {b_.Load(factor_, row), Number(0)}));
    const Id sum = b_.Load(sums_[0], row * tiling_.n + column, mask);
    return b_.Select(counts, b_.Apply(kMul, {sum, b_.Load(factor_, row)}), Number(0));
  }

  // For scratch, which has room past the end.
  void ForWholeVectors(const Stretch& stretch, absl::FunctionRef<void(Expr)> body) const {
    task_.Repeat("vector", CeilDiv(stretch.count, b_.lanes()),
                 [&](Expr vector) { body(vector * b_.lanes() + b_.lane()); });
  }

  void ForSums(absl::FunctionRef<void(Expr row, Expr at)> body) const {
    task_.Repeat("line", rows_.count, [&](Expr row) {
      ForWholeVectors(columns_, [&](Expr column) { body(row, row * tiling_.n + column); });
    });
  }

  Expr ScoreAt(Expr key, Expr row) const {
    return along_keys_ ? row * tiling_.k + key : key * tiling_.m + row;
  }
  Expr LastSeen(const KeyBound& bound, Expr row) const {
    return bound.last_seen - dots_.shape.m_index() + rows_.first + row;
  }
  std::vector<int> Tiles(size_t count, int64_t length) const {
    std::vector<int> buffers(count);
    for (int& buffer : buffers) buffer = task_.Scratch(length * tiling_.m);
    return buffers;
  }

  const TileOperand& Operand(int number) const { return task_.traits.operands[number]; }
  Id Number(double value) const { return b_.Constant(dots_.sum_type(), value); }

  const DotTask& task_;
  kir::Builder& b_;
  const DotTraits& dots_;
  const Tiling& tiling_;
  OnlineSoftmax& softmax_;
  const bool along_keys_ = task_.traits.has_few_queries();
  const Stretch rows_;
  const Stretch columns_;
  const Stretch depth_;
  // Scratch: a tile for each score and then each weight, [rows, columns] for each product,
  // and for a softmax three values for each row.
  const std::vector<int> scores_;
  const std::vector<int> sums_;
  const int most_;
  const int total_;
  const int factor_;
  // A step's tile of each of the traits' `score_inputs`.
  std::vector<OperandTile> inputs_;
};

}  // namespace

void LowerChain(LoweringContext& context, const OperandTraits& traits, const Tiling& tiling) {
  kir::Builder& b = context.builder;
  const DotShape& shape = traits.dots.shape;
  const Expr tiles = CeilDiv(shape.m, tiling.m);
  OnlineSoftmax softmax(b, traits.dots.sum_type(), OnlineSoftmax::kFastExp2);
  const auto with_tile = [&](Expr number, absl::FunctionRef<void(Chain&)> body) {
    const Expr down = Max(tiles, 1);
    const DotTask task{context, b, traits, tiling,
                       b.Bind("matrix", number / down, Max(shape.batch, 1))};
    const Expr rows = traits.dots.last_rows_see_most() ? down - 1 - number % down : number % down;
    Chain chain(task, softmax, b.Bind("rows", rows, down));
    body(chain);
  };
  const int64_t size = Chain::PartSize(tiling);
  int parts = -1;
  if (tiling.splits > 1) {
    const Expr count = shape.batch * tiles * tiling.splits;
    parts = b.Allocate(kir::Buffer::kWorkspace, traits.dots.sum_type(), count * size);
    b.Parallel("part", count, [&](Expr number) {
      with_tile(number / tiling.splits, [&](Chain& chain) {
        chain.Sum(number % tiling.splits);
        chain.LeavePart(parts, number * size);
      });
    });
  }
  b.Parallel("tile", shape.batch * tiles, [&](Expr number) {
    with_tile(number, [&](Chain& chain) {
      tiling.splits > 1 ? chain.MergeParts(parts, number * tiling.splits * size) : chain.Sum(0);
      chain.Finish();
    });
  });
}

}  // namespace cinn_like::cpu
