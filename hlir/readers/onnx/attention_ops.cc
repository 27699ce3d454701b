// ONNX's ops for transformers. Attention is spelled as exporters spell it, and a graph pass finds
// it.
#include <array>
#include <utility>

#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

// [batch, length, heads * size] as [batch, length, heads, size].
Value SplitHeads(OnnxCall& call, Value x, absl::string_view attribute) {
  const int64_t heads = call.Int(attribute, 0);
  const Shape shape = x.shape();
  if (x.rank() == 3 && heads > 0 &&
      RequireEqual(call.builder(), shape[2] / heads * heads, shape[2])) {
    return Reshape(x, {shape[0], shape[1], heads, shape[2] / heads});
  }
  return call.builder().Fail(BadInput("cannot split ", x.type().ToString(), " into the ", heads,
                                      " heads of '", attribute, "'"));
}

Value SwapHeadsAndLength(Value x) { return Transpose(x, {0, 2, 1, 3}); }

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

Value AfterPast(OnnxCall& call, int index, Value x) {
  const std::optional<Value> past = call.OptionalInput(index);
  return past ? Concat({*past, x}, 2) : x;
}

Value ShareAmong(OnnxCall& call, Value x, Expr heads) {
  if (!ProvablyDivisible(heads, x.shape()[1])) x = Fitted(x, 1, heads);
  const Expr own = x.shape()[1];
  if (own == heads) return x;
  if (own == 0 || !ProvablyDivisible(heads, own)) {
    call.Fail(heads.ToString(), " query heads cannot share ", own.ToString(), " heads");
  }
  return Repeated(x, 1, heads / own);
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

  const Value keys = Transpose(ShareAmong(call, k, shape[1]), {0, 1, 3, 2});
  const Value product = Converted(MatMul(q, keys, {.sum = op::Dot::kUnrounded}), wide);
  const std::optional<double> scale = call.Attribute<double>("scale");
  const Value scaled =
      product * (scale ? ScalarLike(product, *scale)
                       : Reciprocal(Sqrt(Cast(call.builder().Extent(shape[3]), wide))));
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

  Value y =
      Converted(MatMul(Converted(weights, v.dtype()), ShareAmong(call, v, shape[1])), q.dtype());
  if (call.Input(0).rank() == 3) {
    y = Reshape(SwapHeadsAndLength(y), {shape[0], shape[2], shape[1] * v.shape()[3]});
  }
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
  Shape shape = x.shape();
  const Expr size = shape[3];
  const Expr turned = given == 0 ? size : given;
  if (!ProvablyDivisible(turned, 2) || !ProvablyAtMost(turned, size)) {
    return call.Fail("cannot rotate ", turned.ToString(), " of ", size.ToString(),
                     " elements in pairs");
  }
  shape[3] = turned / 2;
  const auto factors = [&](int index) {
    const std::optional<Value> positions = call.OptionalInput(3);
    const Value table = Fitted(
        positions ? Gather(call.Input(index), *positions, 0) : call.Input(index), 2, shape[3]);
    if (table.rank() != 3 || table.shape()[2] != shape[3]) {
      call.Fail("input ", index, " is ", call.Input(index).type().ToString(),
                ", but each position needs ", shape[3].ToString(), " angles");
    }
    return BroadcastTo(Unsqueezed(table, heads_first ? 1 : 2), shape);
  };
  const Value cos = factors(1);
  const Value sin = factors(2);
  const int64_t step = interleaved ? 2 : 1;
  const Value real = Slice(x, 3, 0, shape[3], step);
  const Value imaginary = Slice(x, 3, interleaved ? 1 : shape[3], shape[3], step);
  const int pair_axis = interleaved ? 4 : 3;
  const Value pairs = Concat({Unsqueezed(real * cos - imaginary * sin, pair_axis),
                              Unsqueezed(real * sin + imaginary * cos, pair_axis)},
                             pair_axis);
  shape[3] = turned;
  Value y = Reshape(pairs, shape);
  if (turned != size) y = Concat({y, Slice(x, 3, turned, size - turned)}, 3);
  return {Reshape(y, input.shape())};
}

constexpr auto kAttentionOps = std::to_array<OnnxOp>({
    {"Attention", 7, BuildAttention},
    {"RotaryEmbedding", 4, BuildRotaryEmbedding},
});

}  // namespace

absl::Span<const OnnxOp> OnnxAttentionOps() { return kAttentionOps; }

}  // namespace cinn_like
