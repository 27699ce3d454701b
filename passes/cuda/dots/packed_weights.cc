// The order of a sum is free. So in place of the pairs that `mma.sync` assigns, each of a column's
// four threads takes a run of neighbouring weights, and reads the left operand in the same order.
#include "passes/cuda/dots/packed_weights.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "passes/cuda/dots/nibble_pairs.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::Opcode;

// Runs of this length fill a sector of weights, and meet no bank conflicts in the left tile.
constexpr int kRun = 16;
constexpr int kStretch = kRun * kQuad;
// Of a thread's run, in one instruction.
constexpr int kTaken = 4;
constexpr int kColumns = 8;

class PackedWeights {
 public:
  PackedWeights(const DotContext& context, const TileWork& work, const WarpPlace& place)
      : context_(context),
        b_(context.builder),
        work_(work),
        place_(place),
        steps_(CeilDiv(context.traits.shape.k, context.tiling.k)) {
    for (const DotProduct& product : context.traits.products) PlanLoads(product);
  }

  // The loads of a step, which may lie past the last.
  std::vector<Id> Fetch(Expr number) const {
    const Id live = b_.Below(number, work_.limit);
    const Expr step = b_.Bind("step", number, steps_);
    std::vector<Id> loaded;
    for (const auto& [load, column, k] : fetched_)
      loaded.push_back(At(step, column, k, live).Loaded(load));
    return loaded;
  }

  void Multiply(const Pipeline& pipeline, Expr step, Expr stage, absl::Span<const Id> loaded,
                std::vector<Fragments>& sums) {
    for (int k = 0; k < OwnDepth(); k += kTaken) {
      if (k % NibblePairs::kLanes == 0) left_rows_.clear();
      for (size_t i = 0; i < sums.size(); ++i) {
        const DotProduct& product = context_.traits.products[i];
        std::vector<Id> left(place_.slabs);
        for (int slab = 0; slab < place_.slabs; ++slab)
          left[slab] = LeftFragment(pipeline.Tile(product.left, stage), slab, k);
        for (int column = 0; column < sums[i].columns(); column += 2 * kColumns)
          AddProduct(left, RightFragments(product, step, loaded, column, k), column, sums[i]);
      }
    }
  }

 private:
  // A load, and a weight by its column in the warp's first thread and its number in the thread.
  using Site = std::tuple<TermId, int, int>;

  int OwnDepth() const { return context_.tiling.k / kQuad; }
  Expr InTile(int k) const { return k / kRun * kStretch + place_.lane % kQuad * kRun + k % kRun; }
  Expr ColumnOf(int column) const { return work_.n + place_.column + column + place_.lane / kQuad; }
  Point At(Expr step, int column, int k, Id live = kir::kNone) const {
    return context_.At(work_.batch, Axis::kN, ColumnOf(column), Axis::kK,
                       step * context_.tiling.k + InTile(k), live);
  }

  // The weights that share a word or a scale get one slot, which the first of them fetches.
  void PlanLoads(const DotProduct& product) {
    const Group& group = context_.traits.group;
    const DotShape& shape = context_.traits.shape;
    const std::vector<bool> needed =
        TermsBehind(group, {context_.traits.operands[product.right].value});
    const Expr first = Expr::Index("any_step", steps_) * context_.tiling.k;
    for (TermId id = 0; id < needed.size(); ++id) {
      const Term& term = group.terms[id];
      if (!needed[id] || term.kind != Term::kLoad || !term.operands.empty() ||
          term.guard != kNoTerm)
        continue;
      for (int column = 0; column < context_.tiling.n / context_.tiling.warps_n;
           column += kColumns) {
        Expr before;
        for (int k = 0; k < OwnDepth(); ++k) {
          const Expr position =
              Substitution{{shape.IndexOf(Axis::kK), first + InTile(k)}}(term.position);
          if (k == 0 || position != before) fetched_.emplace_back(id, column, k);
          before = position;
          slots_[{product.stage, column, k}].emplace_back(id, fetched_.size() - 1);
        }
      }
    }
  }

  // For two groups of columns.
  Id RightFragments(const DotProduct& product, Expr step, absl::Span<const Id> loaded,
                    int first_column, int first_k) const {
    std::vector<Point> points;
    for (int column : {first_column, first_column + kColumns}) {
      for (int k = first_k; k < first_k + kTaken; ++k) {
        Point& point = points.emplace_back(At(step, column, k));
        for (const auto& [load, slot] : slots_.at({product.stage, column, k}))
          point.SetLoaded(load, loaded[slot]);
      }
    }
    return NibblePairs::Match(context_.traits, context_.traits.operands[product.right],
                              context_.tiling)
        .value()
        .Evaluate(b_, absl::MakeSpan(points));
  }

  Id LeftFragment(StagedTile left, int slab, int k) {
    const int rows = context_.tiling.StagedExtentOf(context_.traits.shape, Axis::kM);
    const auto row = [&](int below) {
      const Expr own = (place_.FirstRow(slab) + below + place_.lane / kQuad) % rows;
      const auto [found, is_new] = left_rows_.try_emplace({left.tile, own});
      if (!is_new) return found->second;
      return found->second = b_.Emit({.opcode = Opcode::kLoad,
                                      .dtype = context_.traits.dtype,
                                      .lanes = NibblePairs::kLanes,
                                      .buffer = left.tile->buffer(),
                                      .index = left.tile->At(left.stage, own, InTile(k))});
    };
    return b_.Emit({.opcode = Opcode::kZipPairs,
                    .dtype = context_.traits.dtype,
                    .lanes = NibblePairs::kLanes,
                    .operands = {row(0), row(Fragments::kSlabRows / 2)},
                    .immediate = k / kTaken % 2});
  }

  void AddProduct(absl::Span<const Id> left, Id right, int column, Fragments& sums) const {
    for (int slab = 0; slab < place_.slabs; ++slab) {
      for (int half : {0, 1}) {
        Id& part = sums.parts[(slab * sums.columns() + column) / kColumns + half];
        part = b_.Emit({.opcode = Opcode::kMma,
                        .dtype = b_.TypeOf(part),
                        .lanes = 4,
                        .operands = {left[slab], right, part},
                        .immediate = half | FormOf(context_)});
      }
    }
  }

  const DotContext& context_;
  kir::Builder& b_;
  const TileWork& work_;
  const WarpPlace& place_;
  const Expr steps_;
  std::vector<Site> fetched_;
  // By a product's stage and a weight: its loads, and their places among those fetched.
  absl::flat_hash_map<std::tuple<int, int, int>, std::vector<std::pair<TermId, size_t>>> slots_;
  absl::flat_hash_map<std::pair<const SharedTile*, Expr>, Id> left_rows_;
};

}  // namespace

bool UnpacksIntoFragments(const DotTraits& traits, const Tiling& tiling) {
  const auto unpacks = [&](const DotOperand& operand) {
    if (operand.kept != Axis::kN) return operand.fast == operand.summed;
    return operand.lanes % kRun == 0 && NibblePairs::Match(traits, operand, tiling);
  };
  return tiling.warps_m == 1 && tiling.k % kStretch == 0 && !traits.is_chain() &&
         !traits.head_start && std::ranges::all_of(traits.operands, unpacks);
}

void StreamPackedWeights(const DotContext& context, Pipeline& pipeline, const TileWork& work,
                         const WarpPlace& place, std::vector<Fragments>& sums) {
  PackedWeights weights(context, work, place);
  std::vector<Id> next = weights.Fetch(work.first);
  Steps steps;
  for (Fragments& each : sums) each.AddCarried(steps.carried);
  for (Id& value : next) steps.carried.push_back(&value);
  steps.body = [&](Expr step, Expr stage) {
    const std::vector<Id> loaded = next;
    std::ranges::copy(weights.Fetch(step + 1), next.begin());
    weights.Multiply(pipeline, step, stage, loaded, sums);
  };
  pipeline.Stream(work, steps);
}

}  // namespace cinn_like::cuda
