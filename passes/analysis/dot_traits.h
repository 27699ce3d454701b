// How a group of dots reads its operands and writes its results, whatever its tiling. Unlike those
// of RowTraits, the vectors and strides here are proved, and lowering relies on them.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "hlir/attention_form.h"
#include "passes/analysis/row_traits.h"
#include "passes/group/group.h"

namespace cinn_like {

// Why the stages of a group with dots cannot run on tiles of results, if they cannot. Those that
// can are the stores and one of these:
// - Up to three matmuls, or one with a head start. Reductions of their columns may follow, and then
//   of the rows.
// - A chain: up to two dots give scores, and those become the weights of one product by a softmax,
//   or of up to two by maps alone.
std::optional<Refusal> WhyNotTiled(const Graph& graph, const Group& group);

// A dot's left operand is the softmax of the value that a stage reduces. The sum can then run with
// the greatest score so far, and be rescaled when a greater one comes.
struct OnlineSoftmaxStage {
  int stage;
  TermId score;
  ZeroRows zeros;
  // If dropout follows, the softmax itself. The operand is linear in that.
  TermId undropped = kNoTerm;
};
std::optional<OnlineSoftmaxStage> MatchSoftmax(const Group& group, TermId weight);

// A product with a short sum has a head start on the group's other one, if all that it gives is a
// term that is added to the other's result. The other's sums can start from that term, which this
// returns, and the two need only one set of accumulators.
std::optional<TermId> MatchHeadStart(const Group& group);

// Whether a stage that visits the columns reads a reduction of them, as a norm does. A row must
// then be held whole until that is known.
bool NeedsWholeRows(const Group& group);

// A mask that is a band of an attention's scores, such as a causal one, so that tiles outside it
// can be skipped. The score is -inf wherever k lies beyond `last_seen`: above it, or else below it.
struct KeyBound {
  // It does not fall as m rises.
  Expr last_seen;
  bool above = true;
  // The comparison that says so, and its value on the side that is seen.
  TermId condition = kNoTerm;
  bool where_seen = false;
  bool operator==(const KeyBound&) const = default;
};

// For the score of a softmax, and for a weight, which is then 0 where that would be -inf.
std::vector<KeyBound> BoundsOfScore(const Group& group, TermId score);
std::vector<KeyBound> BoundsOfWeight(const Group& group, TermId weight);

// An int64 term that is the same for a whole matrix of scores, which are -inf wherever k is above
// it.
std::optional<TermId> LastKeyOfScore(const Group& group, TermId score);

// If a maximum has only the one column whose number a term gives, that term.
std::optional<TermId> PickedColumn(const Group& group, const Stage& stage);

// A position that is offset + slow * stride + fast. Only the offset depends on the batch.
struct StridedMatrix {
  Expr offset;
  Expr stride;
};
std::optional<StridedMatrix> AsStrided(const DotShape& shape, Expr position, Axis slow, Axis fast);

// What fills one tile of shared memory.
struct DotOperand {
  TermId value = kNoTerm;
  Axis kept = Axis::kM;
  Axis summed = Axis::kK;
  // The one of those two along which memory runs. The tile runs the same way.
  Axis fast = Axis::kK;
  // Its loads are aligned vectors of this many elements.
  int lanes = 1;
  // The value is loads and zeros, between which concats choose.
  bool only_moves = false;
  // If the value is one load, or that amid zeros, and so needs no registers on its way.
  TermId copied = kNoTerm;
  // The position of that load, wherever its guard holds.
  Expr source;
  // If tensor copies can read it too.
  std::optional<StridedMatrix> strided;
  // For each element.
  double loaded_bytes = 0;
  double instructions = 0;

  // The others, such as the queries of an attention, are read once for the whole tile.
  bool is_streamed() const { return kept == Axis::kK || summed == Axis::kK; }
  Axis slow() const { return fast == kept ? summed : kept; }
};

// A stage, and the numbers of its two operands. The left of a chain is in registers, and has
// none.
struct DotProduct {
  static constexpr int kInRegisters = -1;
  int stage, left, right;
};

struct HeadStart {
  DotProduct product;
  TermId addend;
};

struct DotTraits {
  explicit DotTraits(const Group& group);

  // Whether it streams over k, and computes its left operands on the way.
  bool is_chain() const { return softmax || !scores.empty(); }
  // Under a causal mask they take longest, and so should start first.
  bool last_rows_see_most() const { return std::ranges::any_of(key_bounds, &KeyBound::above); }
  // The `reductions`, split into the visits to a row that they need.
  std::vector<std::vector<int>> ReductionsByPass() const;
  DType sum_type() const { return ComputeType(dtype); }

  const Group& group;
  const DotShape& shape;
  // Of the tiles.
  DType dtype = kF32;
  std::vector<DotOperand> operands;
  std::vector<DotProduct> scores;
  std::optional<OnlineSoftmaxStage> softmax;
  std::optional<HeadStart> head_start;
  // The stages that reduce the products' columns, and those that then reduce the rows.
  std::vector<int> reductions;
  std::vector<int> matrix_reductions;
  bool needs_whole_rows = false;
  // Whether anything is stored for each row, and for each result.
  bool stores_statistics = false;
  bool stores_results = false;
  std::vector<DotProduct> products;
  std::vector<KeyBound> key_bounds;
  // From LastKeyOfScore.
  std::optional<TermId> last_key;

  // The first store is of aligned vectors of this many results, along this axis.
  Axis store_axis = Axis::kN;
  int store_lanes = 1;
  // Every store of results is a strided matrix of 16-bit floats, which tensor copies can write.
  bool stores_matrices = false;
  // The stores read a tensor that has an element for each result, such as a residual.
  bool loads_for_each_result = false;
  // For each result. The stores' instructions are a part of the epilogue's.
  double stored_bytes = 0;
  double store_instructions = 0;
  // For each result, and each score.
  double epilogue_instructions = 0;
  double score_instructions = 0;
  // Every tensor once.
  double bytes = 0;
};

}  // namespace cinn_like
