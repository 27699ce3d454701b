// Dequantises 4-bit weights two at a time, in the 16-bit type that tensor cores take. Instructions
// limit a product of few rows, and this takes half as many as float32 arithmetic on each weight.
#pragma once

#include <optional>

#include "passes/cuda/dots/dots.h"
#include "passes/kernel/point.h"

namespace cinn_like::cuda {

// An operand that is (nibble - zero) * scale, and that 16-bit arithmetic rounds as its terms say.
class NibblePairs {
 public:
  static constexpr int kLanes = 8;

  static std::optional<NibblePairs> Match(const DotTraits& traits, const DotOperand& operand,
                                          const Tiling& tiling);

  // For each weight.
  double Instructions() const;
  // The operand at kLanes points, as a vector. It is zeros if the first lies past the end of the
  // sum.
  kir::Id Evaluate(kir::Builder& b, absl::Span<Point> points) const;

 private:
  NibblePairs(const Group& group, DType dtype) : terms_(&group.terms), dtype_(dtype) {}

  const Term& term(TermId id) const { return (*terms_)[id]; }
  bool Is(TermId id, ScalarOp op) const {
    return term(id).kind == Term::kMap && term(id).map.op == op;
  }
  bool MatchProduct(TermId product, int side);
  bool MatchDifference(TermId id);
  bool MatchSteps(TermId id);
  bool IsExact(TermId id) const;
  bool IsByte(TermId id) const;
  // Whether the bias can be taken off with the zero point, as their sum is exact.
  bool JoinsBias() const;

  const std::vector<Term>* terms_;
  DType dtype_;
  TermId nibble_ = kNoTerm;
  // A constant zero point, which is a whole number.
  double offset_ = 0;
  TermId zero_ = kNoTerm;
  // None where the epilogue applies it.
  TermId scale_ = kNoTerm;
};

}  // namespace cinn_like::cuda
