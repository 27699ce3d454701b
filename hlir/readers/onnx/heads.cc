#include "hlir/readers/onnx/heads.h"

namespace cinn_like {
namespace {

Value ShareAmong(OnnxCall& call, Value x, Expr heads) {
  if (!ProvablyDivisible(heads, x.shape()[1])) x = Fitted(x, 1, heads);
  const Expr own = x.shape()[1];
  if (own == heads) return x;
  if (own == 0 || !ProvablyDivisible(heads, own)) {
    call.Fail(heads.ToString(), " query heads cannot share ", own.ToString(), " heads");
  }
  return Repeated(x, 1, heads / own);
}

}  // namespace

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

Value JoinHeads(Value x) {
  if (x.rank() != 4) return x;
  const Shape shape = x.shape();
  return Reshape(SwapHeadsAndLength(x), {shape[0], shape[2], shape[1] * shape[3]});
}

Value AfterPast(OnnxCall& call, int index, Value x) {
  const std::optional<Value> past = call.OptionalInput(index);
  return past ? Concat({*past, x}, 2) : x;
}

Value ScaledScores(OnnxCall& call, Value queries, Value keys, DType wide,
                   std::optional<double> scale) {
  if (call.failed()) return queries;
  const Shape shape = queries.shape();
  const Value shared = Transpose(ShareAmong(call, keys, shape[1]), {0, 1, 3, 2});
  const Value product = Converted(MatMul(queries, shared, {.sum = op::Dot::kUnrounded}), wide);
  return product * (scale ? ScalarLike(product, *scale)
                          : Reciprocal(Sqrt(Cast(call.builder().Extent(shape[3]), wide))));
}

Value WeightedValues(OnnxCall& call, Value weights, Value values) {
  if (call.failed()) return weights;
  return MatMul(Converted(weights, values.dtype()), ShareAmong(call, values, weights.shape()[1]));
}

Value Rotated(OnnxCall& call, Value x, Expr turned, Value cos, Value sin, bool interleaved) {
  if (call.failed()) return x;
  Shape shape = x.shape();
  const Expr size = shape[3];
  if (!ProvablyDivisible(turned, 2) || !ProvablyAtMost(turned, size))
    return call.Fail("cannot rotate ", turned.ToString(), " of ", size.ToString(),
                     " elements in pairs")[0];
  shape[3] = turned / 2;
  for (Value* factors : {&cos, &sin}) {
    *factors = Fitted(*factors, 3, shape[3]);
    if (factors->rank() != 4 || factors->shape()[3] != shape[3])
      call.Fail("each position needs ", shape[3].ToString(), " angles, but they are ",
                factors->type().ToString());
    *factors = BroadcastTo(*factors, shape);
  }
  const int64_t step = interleaved ? 2 : 1;
  const Value real = Slice(x, 3, 0, shape[3], step);
  const Value imaginary = Slice(x, 3, interleaved ? 1 : shape[3], shape[3], step);
  const int pair_axis = interleaved ? 4 : 3;
  const Value pairs = Concat({Unsqueezed(real * cos - imaginary * sin, pair_axis),
                              Unsqueezed(real * sin + imaginary * cos, pair_axis)},
                             pair_axis);
  shape[3] = turned;
  const Value y = Reshape(pairs, shape);
  return turned == size ? y : Concat({y, Slice(x, 3, turned, size - turned)}, 3);
}

}  // namespace cinn_like
