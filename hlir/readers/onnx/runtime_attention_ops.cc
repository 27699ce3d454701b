// The attentions and the rotary embedding of ONNX Runtime's own domain.
#include <array>
#include <limits>

#include "hlir/index_ops.h"
#include "hlir/readers/onnx/heads.h"

namespace cinn_like {
namespace {

// 0 stands for the usual one.
Value ScoresOf(OnnxCall& call, Value queries, Value keys) {
  const double scale = call.Float("scale", 0);
  return ScaledScores(call, queries, keys, ComputeType(queries.dtype()),
                      scale == 0 ? std::nullopt : std::optional(scale));
}

Value HeadsOf(OnnxCall& call, Value x, absl::string_view attribute = "num_heads") {
  return SwapHeadsAndLength(SplitHeads(call, x, attribute));
}

// Which keys count, as a length for each entry, or 1 for each key of an entry or of a query.
Value KeptKeys(OnnxCall& call, Value mask, const Shape& scores) {
  mask = Cast(mask, kI64);
  if (mask.rank() == 1) {
    if (!RequireEqual(call.builder(), mask.shape()[0], scores[0]))
      call.Fail("a mask of one axis must have one length for each entry of the batch");
    return Less(call.builder().Iota(scores[3]), Along(Fitted(mask, 0, scores[0]), 0, 4));
  }
  if (mask.rank() != 2 && mask.rank() != 3)
    call.Fail("a mask of ", mask.rank(), " axes is not supported");
  const Value kept = Unsqueezed(Less(ScalarLike(mask, 0), mask), 1);
  return mask.rank() == 2 ? Unsqueezed(kept, 1) : kept;
}

// What Attention and MultiHeadAttention do with their heads. A padding mask is a finite addend, and
// a causal one starts after the keys of the past.
Value MaskedAttention(OnnxCall& call, Value queries, Value keys, Value values, Expr past, int mask,
                      int bias) {
  const double filter = call.Float("mask_filter_value", -10000);
  const bool is_causal = call.Flag("unidirectional", false);
  Value scores = ScoresOf(call, queries, keys);
  if (call.failed()) return scores;
  const Shape shape = scores.shape();
  if (call.OptionalInput(bias)) scores = scores + BroadcastTo(Widened(call.Input(bias)), shape);
  if (call.OptionalInput(mask)) {
    const Value kept = KeptKeys(call, call.Input(mask), shape);
    scores = scores +
             BroadcastTo(Select(kept, ScalarLike(scores, 0), ScalarLike(scores, filter)), shape);
  }
  if (is_causal) {
    Builder& b = call.builder();
    Value last = b.Iota(shape[2], past);
    // ONNX Runtime hides nothing from the last query, however many keys there are.
    if (past + shape[2] != shape[3])
      last = Select(Less(last, b.Extent(past + shape[2] - 1)), last, b.Extent(shape[3]));
    const Value seen = AtMost(b.Iota(shape[3]), Along(last, 2, 4));
    scores = Select(BroadcastTo(seen, shape), scores,
                    ScalarLike(scores, std::numeric_limits<float>::lowest()));
  }
  return JoinHeads(WeightedValues(call, Softmax(scores, -1), values));
}

// It projects its input itself, and keeps the keys and the values of its past in one tensor.
Values BuildProjectingAttention(OnnxCall& call) {
  call.RejectUnless("do_rotary", 0);
  call.RejectUnless("past_present_share_buffer", 0);
  call.Ignore("rotary_embedding_dim");
  call.RejectInput(6, "past_sequence_length");
  const std::optional<Value> bias = call.OptionalInput(2);
  Value all =
      MatMul(call.Input(0), call.Input(1), {.sum = bias ? op::Dot::kUnrounded : op::Dot::kRounded});
  if (bias) all = all + *bias;
  const std::optional<Ints> given = call.Attribute<Ints>("qkv_hidden_sizes");
  if (call.failed() || all.rank() != 3) return call.Fail("its input must have three axes");
  const Shape widths = given ? Shape(given->begin(), given->end()) : Shape(3, all.shape()[2] / 3);
  if (widths.size() != 3 || widths[0] + widths[1] + widths[2] != all.shape()[2])
    return call.Fail("cannot split ", all.type().ToString(), " into queries, keys and values");
  Values heads;
  Expr start = 0;
  for (Expr width : widths) {
    Value& part = heads.emplace_back(HeadsOf(call, Slice(all, 2, start, width)));
    start = start + width;
    const std::optional<Value> past = call.OptionalInput(4);
    if (!past || heads.size() == 1 || call.failed()) continue;
    if (past->rank() != 5)
      return call.Fail("its past is ", past->type().ToString(), ", not five axes");
    const Shape shape = past->shape();
    part = Concat(
        {Reshape(Slice(*past, 0, std::ssize(heads) - 2, 1), {shape.begin() + 1, shape.end()}),
         part},
        2);
  }
  if (call.failed()) return {};
  const Value y = MaskedAttention(call, heads[0], heads[1], heads[2],
                                  heads[1].shape()[2] - heads[0].shape()[2], 3, 5);
  if (!call.HasOutput(1)) return {y};
  return {y, Concat({Unsqueezed(heads[1], 0), Unsqueezed(heads[2], 0)}, 0)};
}

Values BuildMultiHeadAttention(OnnxCall& call) {
  call.RejectInput(8, "past_sequence_length");
  call.RejectInput(9, "cache_indirection");
  Values heads;
  Expr start = 0;
  for (int index : {0, 1, 2}) {
    Value x = call.Input(index);
    // Keys and values that come as heads already have had their bias.
    const bool is_split = index > 0 && x.rank() == 4;
    if (!is_split && x.rank() != 3)
      return call.Fail("input ", index, " is ", x.type().ToString(),
                       ", and packed heads are not supported");
    if (!is_split && call.OptionalInput(3)) x = x + Slice(call.Input(3), 0, start, x.shape()[2]);
    if (!is_split) start = start + x.shape()[2];
    x = is_split ? x : HeadsOf(call, x);
    heads.push_back(index == 0 ? x : AfterPast(call, 5 + index, x));
  }
  const std::optional<Value> past = call.OptionalInput(6);
  if (call.failed()) return {};
  return {MaskedAttention(call, heads[0], heads[1], heads[2], past ? past->shape()[2] : 0, 4, 5),
          heads[1], heads[2]};
}

// Turns heads of [batch, heads, length, size] by the tables' rows at [batch or 1, length].
Value RotatedAt(OnnxCall& call, Value x, Value positions, int tables, bool interleaved) {
  const Value cos = call.Input(tables);
  if (cos.rank() != 2)
    return call.Fail("its table is ", cos.type().ToString(), ", not a matrix")[0];
  const auto rows = [&](Value table) { return Unsqueezed(Gather(table, positions, 0), 1); };
  const Value cosines = rows(cos);
  return Rotated(call, x, cos.shape()[1] * 2, cosines, rows(call.Input(tables + 1)), interleaved);
}

Values BuildRuntimeRotaryEmbedding(OnnxCall& call) {
  call.RejectUnless("is_packed_batching", 0);
  if (call.Float("scale", 1) != 1) call.Fail("a scale is not supported");
  const Value input = call.Input(0);
  const Value table = call.Input(2);
  const int64_t turned = call.Int("rotary_embedding_dim", 0);
  const bool interleaved = call.Flag("interleaved", false);
  const bool has_heads = call.Int("num_heads", 0) > 0;
  if (table.rank() != 2 || (input.rank() != 3 && input.rank() != 4) ||
      (turned != 0 && table.shape()[1] * 2 != turned))
    return call.Fail("cannot rotate ", input.type().ToString(), " by ", table.type().ToString());
  Value x = input;
  if (input.rank() == 3) {
    const Shape shape = input.shape();
    const Expr size = table.shape()[1] * 2;
    x = has_heads
            ? HeadsOf(call, x)
            : SwapHeadsAndLength(Reshape(x, {shape[0], shape[1], shape[2] / Max(size, 1), size}));
  }
  if (call.failed()) return {};
  Value positions = Cast(call.Input(1), kI64);
  // One number is the position of the first token.
  if (positions.rank() < 2)
    positions = Unsqueezed(Reshape(positions, {}) + call.builder().Iota(x.shape()[2]), 0);
  const Value y = RotatedAt(call, x, positions, 2, interleaved);
  return {input.rank() == 3 ? JoinHeads(y) : y};
}

// The queries, the keys and the values, which may come in one tensor.
Values GroupedHeads(OnnxCall& call) {
  const Value first = call.Input(0);
  if (call.OptionalInput(1))
    return {HeadsOf(call, first), HeadsOf(call, call.Input(1), "kv_num_heads"),
            HeadsOf(call, call.Input(2), "kv_num_heads")};
  const int64_t heads = call.Int("num_heads", 0);
  const int64_t shared = call.Int("kv_num_heads", 0);
  if (first.rank() != 3 || std::min(heads, shared) < 1 || std::max(heads, shared) > kMaxElements ||
      !ProvablyDivisible(first.shape()[2], heads + 2 * shared))
    return call.Fail("cannot split ", first.type().ToString(), " into ", heads, " heads and twice ",
                     shared);
  const Expr size = first.shape()[2] / (heads + 2 * shared);
  return {HeadsOf(call, Slice(first, 2, 0, size * heads)),
          HeadsOf(call, Slice(first, 2, size * heads, size * shared), "kv_num_heads"),
          HeadsOf(call, Slice(first, 2, size * (heads + shared), size * shared), "kv_num_heads")};
}

// The present is as long as the past, if that has room for all the tokens, and else just long
// enough.
Expr LengthOfPresent(OnnxCall& call, Expr tokens) {
  const std::optional<Value> past = call.OptionalInput(3);
  if (!past || past->rank() != 4) return tokens;
  const Expr room = past->shape()[2];
  if (call.IsOpen(6) || call.IsConstant(6)) return Max(call.Extent(6), room);
  // The total is only known as the model runs, so its declarations decide, whatever sizes are
  // given.
  const auto present = call.DeclaredOutput(1, 2);
  if (present && std::holds_alternative<int64_t>(*present))
    return Max(std::get<int64_t>(*present), room);
  const auto declared = call.DeclaredInput(3, 2);
  const bool is_fixed = declared ? std::holds_alternative<int64_t>(*declared) : room.is_constant();
  return is_fixed && room != 0 ? room : room + tokens;
}

Values BuildGroupQueryAttention(OnnxCall& call) {
  constexpr std::array kUnsupported = {"head_sink",     "k_scale",       "v_scale",
                                       "q_norm_weight", "k_norm_weight", "query_seqlens"};
  for (int i = 0; i < kUnsupported.size(); ++i) call.RejectInput(11 + i, kUnsupported[i]);
  call.RejectUnless("causal", 1);
  call.RejectUnless("qk_output", 0);
  if (call.Int("smooth_softmax", -1) > 0) call.Fail("'smooth_softmax' is not supported");
  const bool interleaved = call.Flag("rotary_interleaved", false);
  Values heads = GroupedHeads(call);
  if (call.failed()) return {};
  Builder& b = call.builder();
  const Expr batch = heads[0].shape()[0];
  const Expr tokens = heads[0].shape()[2];
  // Each entry's length is given less one. A first prompt may be padded to more than that.
  const Value lengths = Reshape(FittedForReshape(Cast(call.Input(5), kI64), {batch}), {batch}) + 1;
  const Value starts = Max(lengths - b.Extent(tokens), b.Extent(0));
  const Value positions = Unsqueezed(starts, 1) + b.Iota(tokens);
  for (int i = 0; i < 2 && call.Flag("do_rotary", false); ++i)
    heads[i] = RotatedAt(call, heads[i], call.OptionalInput(9).value_or(positions), 7, interleaved);

  const Expr length = LengthOfPresent(call, tokens);
  for (int i : {1, 2}) {
    const std::optional<Value> past = call.OptionalInput(2 + i);
    if (!past || call.failed()) continue;
    if (past->rank() != 4)
      return call.Fail("its past is ", past->type().ToString(), ", not four axes");
    Shape shape = heads[i].shape();
    shape[2] = past->shape()[2];
    const Value cache = Pad(Fitted(*past, shape), 2, 0, length - shape[2], ScalarLike(*past, 0));
    heads[i] = UpdateCache(cache, heads[i], starts, 2, /*circular=*/false);
  }

  Value scores = ScoresOf(call, heads[0], heads[1]);
  if (const double cap = call.Float("softcap", 0); cap > 0) scores = Tanh(scores / cap) * cap;
  const int64_t window = call.Int("local_window_size", -1);
  if (call.failed()) return {};
  if (const std::optional<Value> bias = call.OptionalInput(10); bias && bias->rank() > 0)
    scores =
        scores + Pad(Widened(*bias), -1, 0, length - bias->shape().back(), ScalarLike(scores, 0));
  const Value query = Reshape(positions, {batch, 1, tokens, 1});
  const Value key = b.Iota(length);
  if (window >= 0)
    scores = Select(Less(query - b.Extent(window), key), scores, -InfinityLike(scores));
  scores = Select(Less(query, key), -InfinityLike(scores), scores);
  return {JoinHeads(WeightedValues(call, Softmax(scores, -1), heads[2])), heads[1], heads[2]};
}

constexpr auto kRuntimeAttentionOps = std::to_array<OnnxOp>({
    {"com.microsoft.Attention", 7, BuildProjectingAttention},
    {"com.microsoft.GroupQueryAttention", 17, BuildGroupQueryAttention},
    {"com.microsoft.MultiHeadAttention", 10, BuildMultiHeadAttention},
    {"com.microsoft.RotaryEmbedding", 4, BuildRuntimeRotaryEmbedding},
});

}  // namespace

absl::Span<const OnnxOp> OnnxRuntimeAttentionOps() { return kRuntimeAttentionOps; }

}  // namespace cinn_like
