// ONNX ops whose results come from attributes and shapes, not from the elements of the model's
// inputs.
#include <algorithm>
#include <array>
#include <cmath>

#include "hlir/ops.h"
#include "hlir/readers/onnx_ops.h"

namespace cinn_like {
namespace {

Tensor Int64Vector(const Ints& ints) {
  Tensor tensor(kI64, {std::ssize(ints)});
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, Scalar::FromInt(kI64, ints[i]));
  return tensor;
}

Values BuildConstant(OnnxCall& call) {
  Builder& b = call.builder();
  if (auto tensor = call.Attribute<Tensor>("value")) return {b.Constant(*tensor)};
  if (auto real = call.Attribute<double>("value_float")) return {b.Constant(kF32, *real)};
  if (auto integer = call.Attribute<int64_t>("value_int")) return {b.Extent(*integer)};
  if (auto ints = call.Attribute<Ints>("value_ints")) return {b.Constant(Int64Vector(*ints))};
  if (auto reals = call.Attribute<std::vector<double>>("value_floats")) {
    return {b.Constant(Tensor::FromDoubles(kF32, {std::ssize(*reals)}, *reals))};
  }
  call.RejectUnreadAttributes();
  return call.Fail("has no value");
}

Values BuildConstantOfShape(OnnxCall& call) {
  const Ints shape = call.Require(call.KnownInts(0), "a shape");
  const Tensor value = call.Attribute<Tensor>("value").value_or(Tensor(kF32, {}));
  if (value.size() != 1) return call.Fail("its value is ", value.TypeString(), ", not one element");
  return {BroadcastTo(call.builder().Constant(value.Reshaped({})), {shape.begin(), shape.end()})};
}

// How many steps of `delta` from `start` stay short of `limit`. It may be too many for a tensor.
double CountSteps(Scalar start, Scalar limit, Scalar delta) {
  if (IsFloat(start.type())) {
    return std::ceil((limit.ToDouble() - start.ToDouble()) / delta.ToDouble());
  }
  // In unsigned arithmetic, where the distance between any two int64s fits.
  const bool up = delta.ToInt() > 0;
  if (up ? limit.ToInt() <= start.ToInt() : limit.ToInt() >= start.ToInt()) return 0;
  const uint64_t distance = static_cast<uint64_t>(limit.ToInt()) - start.ToInt();
  const uint64_t step = delta.ToInt();
  const uint64_t count = ((up ? distance : -distance) - 1) / (up ? step : -step) + 1;
  return static_cast<double>(count);
}

Values BuildRange(OnnxCall& call) {
  call.Ignore("stash_type");  // 16-bit floats are always computed in float32.
  const DType dtype = call.Input(0).dtype();
  std::array<Scalar, 3> scalars;
  for (int i = 0; i < scalars.size(); ++i) {
    const Tensor tensor = call.Require(call.KnownInput(i), "a start, a limit and a delta");
    if (tensor.size() != 1 || tensor.dtype() != dtype) {
      return call.Fail("input ", i, " is ", tensor.TypeString(), ", not one ", Name(dtype));
    }
    scalars[i] = tensor.Get(0);
  }
  const auto [start, limit, delta] = scalars;
  if (delta.ToDouble() == 0) return call.Fail("its delta is 0");
  const double steps = CountSteps(start, limit, delta);
  if (!(steps <= kMaxElements)) return call.Fail("has ", steps, " elements");
  const auto count = static_cast<int64_t>(std::max(steps, 0.0));

  Builder& b = call.builder();
  if (IsInteger(dtype) && delta.ToInt() == 1) return {Cast(b.Iota(count, start.ToInt()), dtype)};
  const DType wide = ComputeType(dtype);
  const auto constant = [&](Scalar x) { return b.Constant(Tensor::FromScalar(x.CastTo(wide))); };
  const Value offsets = Map(ScalarOp::kMul, {Cast(b.Iota(count), wide), constant(delta)});
  return {Cast(offsets + constant(start), dtype)};
}

Values BuildShape(OnnxCall& call) {
  const Shape whole = call.Input(0).shape();
  const int64_t rank = std::ssize(whole);
  const auto position = [&](int64_t axis) {
    return whole.begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto first = position(call.Int("start", 0));
  const Shape shape(first, std::max(first, position(call.Int("end", rank))));
  Builder& b = call.builder();
  if (const std::optional<Ints> sizes = StaticShape(shape))
    return {b.Constant(Int64Vector(*sizes))};
  Values extents;
  for (Expr extent : shape) extents.push_back(b.Iota(1, extent));
  return {Concat(extents, 0)};
}

constexpr auto kOps = std::to_array<OnnxOp>({
    {"Constant", 0, BuildConstant},
    {"ConstantOfShape", 1, BuildConstantOfShape},
    {"Range", 3, BuildRange},
    {"Shape", 1, BuildShape},
});

}  // namespace

absl::Span<const OnnxOp> OnnxSourceOps() { return kOps; }

}  // namespace cinn_like
