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
  const NibblePairs blank(traits.group, traits.dtype);
  TermId value = operand.value;
  if (blank.Is(value, ScalarOp::kCast) && blank.term(blank.term(value).operands[0]).dtype == kF32)
    value = blank.term(value).operands[0];
  if (NibblePairs pairs = blank; pairs.MatchDifference(value)) return pairs;
  for (int side : {0, 1}) {
    if (NibblePairs pairs = blank; pairs.MatchProduct(value, side)) return pairs;
  }
  return std::nullopt;
}

// In float32 a product of 16-bit values is exact, so in either type it is rounded once.
bool NibblePairs::MatchProduct(TermId product, int side) {
  if (!Is(product, ScalarOp::kMul)) return false;
  scale_ = term(product).operands[1 - side];
  return IsExact(scale_) && MatchDifference(term(product).operands[side]);
}

// The difference is exact in 16 bits, or else the graph takes it in them. Then it may be rounded,
// as it can neither overflow nor underflow.
bool NibblePairs::MatchDifference(TermId id) {
  if (term(id).dtype != dtype_ && term(id).dtype != kF32) return false;
  if (!Is(id, ScalarOp::kSub)) return MatchSteps(id);
  const TermId zero = term(id).operands[1];
  const double constant = term(zero).constant.ToDouble();
  if (term(zero).kind == Term::kConstant && constant == std::floor(constant) &&
      std::abs(constant) < 16) {
    offset_ = constant;
  } else if (IsByte(zero) || (term(id).dtype == dtype_ && IsExact(zero))) {
    zero_ = zero;
  } else {
    return false;
  }
  // Less a byte, signed steps may need the nine bits that bfloat16 lacks.
  return MatchSteps(term(id).operands[0]) &&
         (term(id).dtype == dtype_ || dtype_ == kF16 || zero_ == kNoTerm || offset_ == 0);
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
  if (term(id).dtype == kF32 && Is(id, ScalarOp::kCast)) id = term(id).operands[0];
  return term(id).dtype == dtype_ && term(id).is_rounded();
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
double NibblePairs::Instructions() const {
  return ((JoinsBias() ? 3 : 4) + (scale_ == kNoTerm ? 0 : 1)) / 2.0 + 1.0 / kLanes;
}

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
        const Id value = id == kNoTerm ? number(1) : points[lane].Value(id);
        return then(b.Select(wanted, value, number(0)));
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
    if (scale_ != kNoTerm || wanted != kir::kNone)
      pair = emit(Opcode::kFmaOfPairs, 2, {pair, both(scale_, std::identity()), twice(-0.0)});
    pairs.push_back(pair);
  }
  return emit(Opcode::kJoinPairs, kLanes, pairs);
}

}  // namespace cinn_like::cuda
