#include "passes/cuda/dots/nibble_pairs.h"

#include <cmath>

namespace cinn_like::cuda {

using kir::Id;
using kir::Opcode;

std::optional<NibblePairs> NibblePairs::Match(const DotTraits& traits, const DotOperand& operand,
                                              const Tiling& tiling) {
  if (tiling.instruction != Tiling::kWarp || !IsNarrowFloat(traits.dtype) ||
      operand.lanes % kLanes != 0 || operand.fast != Axis::kK || operand.summed != Axis::kK ||
      !ProvablyDivisible(traits.shape.k, kLanes))
    return std::nullopt;
  for (int side : {0, 1}) {
    NibblePairs pairs(traits.group, traits.dtype);
    const TermId value = operand.value;
    const TermId product = pairs.Is(value, ScalarOp::kCast) ? pairs.term(value).operands[0] : value;
    if (pairs.MatchProduct(product, side)) return pairs;
  }
  return std::nullopt;
}

// In float32 a small whole number times a 16-bit scale is exact, so either way it is rounded once.
bool NibblePairs::MatchProduct(TermId product, int side) {
  const DType computed = term(product).dtype;
  if (!Is(product, ScalarOp::kMul) || (computed != dtype_ && computed != kF32)) return false;
  scale_ = term(product).operands[1 - side];
  TermId steps = term(product).operands[side];
  if (Is(steps, ScalarOp::kSub)) {
    zero_ = term(steps).operands[1];
    steps = term(steps).operands[0];
    const double constant = term(zero_).constant.ToDouble();
    if (term(zero_).kind == Term::kConstant && constant == std::floor(constant) &&
        std::abs(constant) < 16) {
      offset_ = constant;
      zero_ = kNoTerm;
    } else if (computed != dtype_ && !IsByte(zero_)) {
      return false;
    }
  }
  // Less a byte, signed steps may need the nine bits that bfloat16 lacks.
  return IsExact(scale_) && MatchSteps(steps) &&
         (computed == dtype_ || dtype_ == kF16 || zero_ == kNoTerm || offset_ == 0);
}

bool NibblePairs::MatchSteps(TermId id) {
  if (!IsByte(id) || !Is(term(id).operands[0], ScalarOp::kCast)) return false;
  const Term& byte = term(term(id).operands[0]);
  nibble_ = byte.operands[0];
  if (Is(nibble_, ScalarOp::kAdd) && IsSigned(byte.dtype)) {
    const Term& added = term(term(nibble_).operands[1]);
    if (added.kind != Term::kConstant || added.constant != Scalar::FromInt(kI32, -8)) return false;
    offset_ += 8;
    nibble_ = term(nibble_).operands[0];
  }
  return Is(nibble_, ScalarOp::kNibble);
}

bool NibblePairs::IsExact(TermId id) const {
  if (term(id).dtype == dtype_) return true;
  if (!Is(id, ScalarOp::kCast)) return false;
  const Term& narrow = term(term(id).operands[0]);
  return narrow.dtype == dtype_ && narrow.kind == Term::kLoad;
}

bool NibblePairs::IsByte(TermId id) const {
  if (!Is(id, ScalarOp::kCast)) return false;
  const DType from = term(term(id).operands[0]).dtype;
  return from == kI8 || from == kU8;
}

bool NibblePairs::JoinsBias() const {
  return zero_ == kNoTerm || (dtype_ == kF16 && IsByte(zero_));
}

// For a pair: a permutation, a mask and the multiply-adds. Each word is shifted once.
double NibblePairs::Instructions() const { return (JoinsBias() ? 4 : 5) / 2.0 + 1.0 / kLanes; }

Id NibblePairs::Evaluate(kir::Builder& b, absl::Span<Point> points) const {
  using enum ScalarOp;
  const Id wanted = points[0].On(Axis::kK).mask;
  const auto number = [&](double value) { return b.Constant(kF32, value); };
  const auto twice = [&](double value) { return b.Pack(dtype_, {number(value), number(value)}); };
  const auto emit = [&](Opcode opcode, int lanes, absl::InlinedVector<Id, 3> operands) {
    return b.Emit(
        {.opcode = opcode, .dtype = dtype_, .lanes = lanes, .operands = std::move(operands)});
  };
  // The least power of two whose last bit is worth 1, and so the one that holds the nibbles.
  const double bias = (dtype_ == kF16 ? 1024 : 128) + offset_;

  absl::InlinedVector<Id, 3> pairs;
  for (size_t i = 0; i < points.size(); i += 2) {
    const auto both = [&](TermId id, absl::FunctionRef<Id(Id)> then) {
      const auto at = [&](size_t lane) {
        return then(b.Select(wanted, points[lane].Value(id), number(0)));
      };
      return b.Pack(dtype_, {at(i), at(i + 1)});
    };
    absl::InlinedVector<Id, 3> sources;
    for (Point& point : points.subspan(i, 2)) {
      for (TermId operand : term(nibble_).operands) sources.push_back(point.Value(operand));
    }
    Id pair = emit(Opcode::kBiasedNibbles, 2, sources);
    const auto add = [&](Id other) {
      pair = emit(Opcode::kFmaOfPairs, 2, {pair, twice(1), other});
    };
    const bool is_joined = zero_ != kNoTerm && JoinsBias();
    if (!is_joined) add(twice(-bias));
    if (zero_ != kNoTerm)
      add(both(zero_,
               [&](Id zero) { return b.Apply(kSub, {number(is_joined ? -bias : -0.0), zero}); }));
    pairs.push_back(
        emit(Opcode::kFmaOfPairs, 2, {pair, both(scale_, std::identity()), twice(-0.0)}));
  }
  return emit(Opcode::kJoinPairs, kLanes, pairs);
}

}  // namespace cinn_like::cuda
