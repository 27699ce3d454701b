// ONNX's spectra of signals. A last axis of 2 holds the parts of complex numbers, and one of 1 a
// real number.
#include <array>

#include "hlir/fourier.h"
#include "hlir/readers/onnx/ops.h"
#include "hlir/size_requirements.h"

namespace cinn_like {
namespace {

// The parts of x, each as a matrix of rows along the axis before the last.
Complex ToRows(OnnxCall& call, Value x) {
  const Shape shape = x.shape();
  if (x.rank() < 2 || (shape.back() != 1 && shape.back() != 2) || !IsFloat(x.dtype()))
    return {call.Fail(x.type().ToString(), " does not hold real or complex numbers")[0]};
  const Shape matrix = {Product(absl::MakeSpan(shape).first(x.rank() - 2)), shape.end()[-2]};
  const auto part = [&](int which) { return Reshape(Widened(At(x, -1, which)), matrix); };
  return {part(0), shape.back() == 2 ? std::optional(part(1)) : std::nullopt};
}

// The way back, for rows of any length.
Value FromRows(const Values& parts, Type like) {
  if (!parts[0].builder().status().ok()) return parts[0];
  like.shape.end()[-2] = parts[0].shape()[1];
  like.shape.back() = std::ssize(parts);
  return Converted(Reshape(Stacked(parts, 2), like.shape), like.dtype);
}

// The whole spectrum of a real signal of length n, from its first half.
Complex Mirrored(const Complex& half, Expr n) {
  Builder& b = half.real.builder();
  const Value place = b.Iota(n), mirror = b.Extent(n) - place;
  const auto extended = [&](Value part) { return Gather(part, Min(place, mirror), 1); };
  if (!half.imaginary) return {extended(half.real)};
  const Value imaginary = extended(*half.imaginary);
  return {extended(half.real), Select(Less(mirror, place), -imaginary, imaginary)};
}

Values BuildDft(OnnxCall& call) {
  Builder& b = call.builder();
  const bool inverts = call.Flag("inverse", false);
  const bool is_onesided = call.Flag("onesided", false);
  const Ints axes =
      call.opset() < 20 ? Ints{call.Int("axis", 1)} : call.KnownInts(2).value_or(Ints{-2});
  const int rank = call.Input(0).rank();
  const std::optional<int> axis =
      NormalizeAxis(call.Input(0), axes.size() == 1 ? axes[0] : rank, rank);
  if (axis == rank - 1) call.Fail("it cannot transform the last axis, which holds the parts");
  if (call.failed()) return {};
  Value x = MoveAxis(call.Input(0), *axis, -2);
  const Expr given = x.shape()[rank - 2];
  const bool to_real = inverts && is_onesided;
  const Expr n = call.OptionalInput(1) ? call.Extent(1, Sign::kNotNegative)
                 : to_real             ? 2 * (given - 1)
                                       : given;
  const Expr taken = to_real ? n / 2 + 1 : n;
  x = Slice(Pad(x, -2, 0, Max(taken - given, 0), ScalarLike(x, 0)), -2, 0, taken);
  Complex rows = ToRows(call, x);
  if (call.failed()) return {};
  if (to_real) rows = Mirrored(rows, n);
  // The inverse is the conjugate of the transform of the conjugate, over n.
  if (inverts && rows.imaginary) rows.imaginary = -*rows.imaginary;
  const Complex y = FourierTransform(rows, is_onesided && !inverts ? n / 2 + 1 : n);
  const Value size = Cast(b.Extent(n), y.real.dtype());
  Values parts =
      inverts ? Values{y.real / size, -*y.imaginary / size} : Values{y.real, *y.imaginary};
  if (to_real) parts.pop_back();
  return {MoveAxis(FromRows(parts, x.type()), -2, *axis)};
}

// ONNX has no atan2, so exporters write a phase with atan(y / x) and a test of y > 0. Where y is
// exactly 0, as at a real signal's first frequency, that gives -pi for pi, or NaN. So we move y up
// by far less than its rounding error.
Value AboveZero(Value imaginary, Value frames) {
  return imaginary + ReduceMax(Abs(frames), {1}, kKeepDims) * 0x1p-60;
}

Values BuildStft(OnnxCall& call) {
  Builder& b = call.builder();
  // PyTorch leaves out the last axis of a real signal.
  const Value signal = call.Input(0).rank() == 2 ? Unsqueezed(call.Input(0), 2) : call.Input(0);
  const Ints step = call.Require(call.KnownInts(1), "a step");
  const std::optional<Value> window = call.OptionalInput(2);
  if (step.size() != 1 || step[0] < 1) call.Fail("its step is not one positive number");
  if (!window && !call.OptionalInput(3)) call.Fail("needs a window or a frame's length");
  if (!HasRank(call, signal, 3)) return {};
  const Expr n =
      call.OptionalInput(3) ? call.Extent(3, Sign::kNotNegative) : window->type().elements();
  const Shape shape = signal.shape();
  if (!call.failed() && !b.requirements()->RequireNonNegative(shape[1] - n))
    call.Fail(signal.type().ToString(), " is shorter than a frame of ", n.ToString());
  const Expr count = (shape[1] - n) / step[0] + 1;
  const op::View view{{{shape[0], 0, 1}, {count, 1, step[0]}, {n, 1, 1}, {shape[2], 2, 1}},
                      Shape(3)};
  Value frames = Widened(b.Add(view, {signal}));
  if (window) frames = frames * Reshape(Converted(*window, frames.dtype()), {n, 1});
  const Complex rows = ToRows(call, frames);
  const Complex y = FourierTransform(rows, call.Flag("onesided", true) ? n / 2 + 1 : n);
  return {FromRows({y.real, AboveZero(*y.imaginary, rows.real)}, {signal.dtype(), frames.shape()})};
}

// A triangle for each band. Their corners are whole bins, evenly spaced on the mel scale.
Values BuildMelWeightMatrix(OnnxCall& call) {
  Builder& b = call.builder();
  const Expr bands = call.Extent(0, Sign::kNotNegative),
             length = call.Extent(1, Sign::kNotNegative);
  const auto real = [](Value x) { return Converted(Reshape(x, {}), kF64); };
  // The scale's constant factor cancels.
  const auto mel = [&](int index) {
    return Map(ScalarOp::kLog1p, {real(call.Input(index)) / 700});
  };
  const Value spacing = (mel(4) - mel(3)) / real(b.Extent(bands + 2));
  const auto corner = [&](int offset) {
    const Value hertz =
        Map(ScalarOp::kExpm1, {Cast(b.Iota(bands, offset), kF64) * spacing + mel(3)}) * 700;
    return Floor(hertz * real(b.Extent(length + 1)) / real(call.Input(2)));
  };
  const Value low = corner(0), top = corner(1), high = corner(2);
  const Value bin = Cast(Along(b.Iota(length / 2 + 1), 0, 2), kF64);
  const Value one = ScalarLike(bin, 1);
  const Value slope = Select(Less(bin, top), (bin - low) / Max(top - low, one),
                             (high - bin) / Max(high - top, one));
  return {Cast(Select(Equal(bin, top), one, Relu(slope)),
               call.ElementType("output_datatype").value_or(kF32))};
}

constexpr auto kSignalOps = std::to_array<OnnxOp>({
    {"DFT", 3, BuildDft},
    {"MelWeightMatrix", 5, BuildMelWeightMatrix},
    {"STFT", 4, BuildStft},
});

}  // namespace

absl::Span<const OnnxOp> OnnxSignalOps() { return kSignalOps; }

}  // namespace cinn_like
