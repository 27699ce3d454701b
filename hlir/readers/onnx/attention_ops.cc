// ONNX's ops for transformers. Attention is spelled as exporters spell it, and a graph pass finds
// it.
#include <array>
#include <utility>

#include "hlir/readers/onnx/heads.h"

namespace cinn_like {
namespace {

// Input `index` as [batch, heads, length, size].
Value Heads(OnnxCall& call, int index, absl::string_view attribute) {
  const Value x = call.Input(index);
  if (x.rank() != 4) return SwapHeadsAndLength(SplitHeads(call, x, attribute));
  const std::optional<int64_t> heads = call.Attribute<int64_t>(attribute);
  if (heads && !RequireEqual(call.builder(), x.shape()[1], *heads)) {
    call.Fail("'", attribute, "' is ", *heads, ", but input ", index, " is ", x.type().ToString());
  }
  return heads ? Fitted(x, 1, *heads) : x;
}

// Scores, [batch, heads, queries, keys], on their way through the masks.
struct MaskedScores {
  Value scores;
  bool may_hide_row = false;

  void Keep(Value where) {
    scores = Select(BroadcastTo(where, scores.shape()), scores, -InfinityLike(scores));
  }
};

void ApplyGivenMask(OnnxCall& call, Value mask, MaskedScores& masked) {
  const Expr keys = masked.scores.shape()[3];
  const bool is_bool = mask.dtype() == kBool;
  if (!is_bool) mask = Converted(mask, masked.scores.dtype());
  const Expr given = mask.rank() == 0 ? keys : mask.shape().back();
  // Since opset 24 a short mask hides the remaining keys.
  if (given != keys && call.opset() >= 24 && !ProvablyLess(keys, given)) {
    mask = Pad(mask, -1, 0, keys - given, is_bool ? ScalarLike(mask, 0) : -InfinityLike(mask));
  }
  masked.may_hide_row = true;
  if (is_bool) {
    masked.Keep(mask);
  } else {
    masked.scores = masked.scores + BroadcastTo(mask, masked.scores.shape());
  }
}

// The masks that compare positions. `past` keys come before the first query.
void ApplyPositionMasks(OnnxCall& call, Expr past, MaskedScores& masked) {
  Builder& b = call.builder();
  const Shape shape = masked.scores.shape();
  const Value key = b.Iota(shape[3]);
  Value query = Along(b.Iota(shape[2], past), 2, 4);
  if (const std::optional<Value> lengths = call.OptionalInput(6)) {
    const Value length = Along(*lengths, 0, 4);
    masked.Keep(Less(key, length));
    masked.may_hide_row = true;
    if (past == 0) query = query + (length - b.Extent(shape[2]));
  }
  if (call.Flag("is_causal", false)) masked.Keep(AtMost(key, query));
  if (const int64_t left = call.Int("left_window_size", -1); left >= 0) {
    masked.Keep(AtMost(query - key, b.Extent(left)));
    masked.may_hide_row |= !ProvablyAtMost(past + shape[2], shape[3]);
  }
  if (const int64_t right = call.Int("right_window_size", -1); right >= 0) {
    masked.Keep(AtMost(key - query, b.Extent(right)));
  }
}

Values BuildAttention(OnnxCall& call) {
  const Value q = Heads(call, 0, "q_num_heads");
  const Value new_keys = Heads(call, 1, "kv_num_heads");
  const Value k = AfterPast(call, 4, new_keys);
  const Value v = AfterPast(call, 5, Heads(call, 2, "kv_num_heads"));
  const int64_t shown = call.Int("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) call.Fail("qk_matmul_output_mode is ", shown, ", not 0 to 3");
  if (call.failed()) return {};
  const Shape shape = q.shape();
  const DType wide = call.ElementType("softmax_precision") == kF64 ? kF64 : ComputeType(q.dtype());

  const Value scaled = ScaledScores(call, q, k, wide, call.Attribute<double>("scale"));
  const double cap = call.Float("softcap", 0);
  const Value capped = cap > 0 ? Tanh(scaled / cap) * cap : scaled;
  MaskedScores masked{capped};
  if (call.OptionalInput(3) && !call.failed()) ApplyGivenMask(call, call.Input(3), masked);
  if (call.failed()) return {};
  ApplyPositionMasks(call, k.shape()[2] - new_keys.shape()[2], masked);
  Value weights = Softmax(masked.scores, -1);
  if (masked.may_hide_row) {
    const Value hidden = Equal(ReduceMax(masked.scores, {-1}, kKeepDims), -InfinityLike(weights));
    weights = Select(hidden, ScalarLike(weights, 0), weights);
  }

  Value y = Converted(WeightedValues(call, weights, v), q.dtype());
  if (call.Input(0).rank() == 3) y = JoinHeads(y);
  if (!call.HasOutput(3)) return {y, k, v};
  return {y, k, v, Converted(std::array{scaled, capped, masked.scores, weights}[shown], q.dtype())};
}

Values BuildRotaryEmbedding(OnnxCall& call) {
  const Value input = call.Input(0);
  const bool heads_first = input.rank() == 4;
  const Value x = heads_first ? input : SplitHeads(call, input, "num_heads");
  call.Ignore("num_heads");
  const bool interleaved = call.Flag("interleaved", false);
  const int64_t given = call.Int("rotary_embedding_dim", 0);
  if (call.failed()) return {};
  const Expr turned = given == 0 ? x.shape()[3] : given;
  const auto factors = [&](int index) {
    const std::optional<Value> positions = call.OptionalInput(3);
    const Value table = positions ? Gather(call.Input(index), *positions, 0) : call.Input(index);
    return Unsqueezed(table, heads_first ? 1 : 2);
  };
  const Value cos = factors(1);
  return {Reshape(Rotated(call, x, turned, cos, factors(2), interleaved), input.shape())};
}

constexpr auto kAttentionOps = std::to_array<OnnxOp>({
    {"Attention", 7, BuildAttention},
    {"RotaryEmbedding", 4, BuildRotaryEmbedding},
});

}  // namespace

absl::Span<const OnnxOp> OnnxAttentionOps() { return kAttentionOps; }

}  // namespace cinn_like
