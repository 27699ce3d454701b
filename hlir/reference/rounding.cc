#include "hlir/reference/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "hlir/model_notes.h"
#include "hlir/reference/primitives.h"
#include "hlir/reference/steps.h"
#include "hlir/sensitive_values.h"

namespace cinn_like::reference {
namespace {

constexpr double kLeastNormalF16 = 0x1p-14;
constexpr double kSubnormalSpacingF16 = 0x1p-24;

// Larger than a real rounding error, so that a few samples bound one: 2 roundings of a 16-bit
// type, and more of a type in which functions are computed and long sums kept.
double PerturbationOf(DType type) {
  return type == kF16 ? 0x1p-10 : type == kBF16 ? 0x1p-7 : type == kF32 ? 0x1p-19 : 0x1p-42;
}

// From 0.5 to 1.5 in magnitude, with either sign. The mixing is SplitMix64's.
double RandomError(uint64_t stream, int64_t position) {
  uint64_t bits = stream + 0x9e3779b97f4a7c15 * static_cast<uint64_t>(position + 1);
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  bits ^= bits >> 31;
  const double magnitude = 0.5 + static_cast<double>(bits >> 11) * 0x1p-53;
  return bits % 2 == 0 ? magnitude : -magnitude;
}

// Looks at its whole storage, which a slice does not use all of.
template <typename Predicate>
bool AnyStored(const Strided& value, const Predicate& holds) {
  if (!IsFloat(value.dtype()) || value.storage.size() == 0) return false;
  const Strided all = Strided::RowMajor(value.storage);
  Cursor cursor(all, 0);
  for (int64_t i = 0; i < value.storage.size(); ++i) {
    if (holds(cursor.Next<double>())) return true;
  }
  return false;
}

// Whether sums of `count` products, of an element from each, are exact in float32 in any order.
bool AreSmallWholeNumbers(absl::Span<const Strided> factors, int64_t count) {
  auto bound = static_cast<double>(count);
  for (const Strided& factor : factors) {
    double greatest = 0;
    const auto has_fraction = [&](double x) {
      greatest = std::max(greatest, std::abs(x));
      return x != std::trunc(x);
    };
    if (AnyStored(factor, has_fraction)) return false;
    bound *= greatest;
  }
  return bound <= 0x1p24;
}

bool IsAnyOf(const Node& node, std::initializer_list<ScalarOp> ops) {
  return std::ranges::any_of(ops, [&](ScalarOp op) { return node.Is(op); });
}

bool RoundsAsItFolds(Combiner combiner) {
  return combiner != Combiner::kMax && combiner != Combiner::kMin;
}

// The terms of a sum or a product whose order is the compiler's choice.
struct FoldedTerms {
  // The operand that takes their errors.
  int operand = 0;
  // For each result.
  int64_t count = 1;
};

std::optional<FoldedTerms> TermsOf(const Node& node, const Call& call) {
  if (node.Is<op::Dot>()) {
    const bool left = call.operands[0].storage.size() < call.operands[1].storage.size();
    return FoldedTerms{left ? 0 : 1, call.operands[0].axes.back().extent};
  }
  if (const auto* reduce = node.As<op::Reduce>(); reduce != nullptr && !reduce->picks_element())
    return FoldedTerms{0, call.operands[0].size() / node.type.elements().value()};
  if (const auto* scan = node.As<op::Scan>(); scan != nullptr && RoundsAsItFolds(scan->combiner))
    return FoldedTerms{0, call.shape[scan->axis]};
  const auto* ragged = node.As<op::RaggedReduce>();
  if (ragged != nullptr && RoundsAsItFolds(ragged->combiner))
    return FoldedTerms{0, call.operands[0].axes.end()[-2].extent};
  const auto* scatter = node.As<op::Scatter>();
  if (scatter != nullptr && scatter->combiner && RoundsAsItFolds(*scatter->combiner))
    return FoldedTerms{2, call.operands[1].axes.back().extent};
  return std::nullopt;
}

class Perturber {
 public:
  Perturber(const Graph& graph, Numerics numerics, const Perturbation& perturbation)
      : graph_(graph),
        relaxed_(numerics == Numerics::kDefault),
        perturbation_(perturbation),
        sensitive_(SensitiveValues(graph)) {}

  absl::StatusOr<Strided> operator()(NodeId id, Call call, RunCall run) const {
    const Node& node = graph_[id];
    const DType type = node.type.dtype;
    if (!IsFloat(type) || IsStorageType(type) || HasOneRightResult(id)) return run(call);
    const bool narrow = RoundsFreely(type);
    Errors result{.stream = StreamOf(2 * id),
                  .size = PerturbationOf(narrow ? type : ComputeType(type)),
                  .exact_in = type};
    if (const std::optional<FoldedTerms> terms = TermsOf(node, call)) {
      const auto* dot = node.As<op::Dot>();
      // The bits of its operands are no numbers.
      if (dot != nullptr && dot->packing != op::Dot::kUnpacked) return run(call);
      const auto factors = absl::MakeConstSpan(call.operands).last(dot != nullptr ? 2 : 1);
      if (!OnlyAdds(node) || !AreSmallWholeNumbers(factors, terms->count)) {
        // The error of a chain of additions grows with its root, but long chains are split.
        const double growth = std::clamp(std::sqrt(terms->count) / 16, 1.0, 8.0);
        Errors errors{StreamOf(2 * id + 1), growth * PerturbationOf(ComputeType(type))};
        // A dot's operands may be scaled, and rounded again.
        const DType given = graph_[node.operands.back()].type.dtype;
        if (dot != nullptr && (dot->tf32 || RoundsFreely(given)))
          errors.size += PerturbationOf(dot->tf32 ? kF16 : given);
        Strided& operand = call.operands[terms->operand];
        ASSIGN_OR_RETURN(operand, WithErrors(operand, errors, ComputeType(type)));
        result.exact_in.reset();
      }
    } else if (node.Is<op::Constant>() ||
               (node.Is(ScalarOp::kCast) && !node.As<op::Map>()->approximate)) {
      if (!narrow || (node.Is<op::Constant>() && !perturbation_.conversions)) return run(call);
      // That leaves subnormals, such as an attention's weights, which a kernel rounds at another
      // scale.
      if (!perturbation_.conversions) result.size = 0;
      if (node.Is<op::Constant>() && node.type.elements() != 1) result.exact_in.reset();
    } else if (!MayRoundOtherwise(node, narrow)) {
      return run(call);
    }
    // Such a result is not known to be exact.
    if (type == kF64 && node.Is<op::Map>()) result.exact_in.reset();
    const DType rounded = std::exchange(call.dtype, kF64);
    ASSIGN_OR_RETURN(const Strided precise, run(call));
    // A tensor that underflows as a whole is lost, which no rounding should excuse.
    result.in_subnormals = narrow && type == kF16 && AnyStored(precise, [](double x) {
                             return std::abs(x) >= kLeastNormalF16;
                           });
    return WithErrors(precise, result, rounded);
  }

 private:
  struct Errors {
    uint64_t stream;
    // Relative to each element.
    double size;
    // An element that this type holds gets none.
    std::optional<DType> exact_in;
    // A subnormal of float16 gets an error of about their spacing.
    bool in_subnormals = false;
  };

  uint64_t StreamOf(int64_t number) const {
    return (perturbation_.seed << 32 | static_cast<uint64_t>(number)) * 0xd1342543de82ef95;
  }

  // Whether the compiler chooses where values of this type are rounded to it.
  bool RoundsFreely(DType type) const {
    return IsNarrowFloat(type) && (relaxed_ || perturbation_.conversions);
  }

  static bool OnlyAdds(const Node& node) {
    return std::visit(
        Cases{[](const op::Dot&) { return true; },
              [](const op::Reduce& reduce) { return reduce.combiner == Combiner::kSum; },
              [](const op::Scan& scan) { return scan.combiner == Combiner::kSum; },
              [](const op::RaggedReduce& reduce) { return reduce.combiner == Combiner::kSum; },
              [](const op::Scatter& scatter) { return scatter.combiner == Combiner::kSum; },
              [](const auto&) { return false; }},
        node.op);
  }

  // A sensitive value is computed as written, but a converted graph is not what the user wrote.
  bool HasOneRightResult(NodeId id) const {
    using enum ScalarOp;
    const Node& node = graph_[id];
    return sensitive_[id] && (IsArithmetic(node) || IsAnyOf(node, {kSqrt, kCast})) &&
           !(perturbation_.conversions && IsNarrowFloat(node.type.dtype));
  }

  static bool MayRoundOtherwise(const Node& node, bool narrow) {
    using enum ScalarOp;
    if (!node.Is<op::Map>() || IsAnyOf(node, {kCopy, kBitCast, kSelect, kNeg, kAbs, kSign, kFloor,
                                              kCeil, kRound, kMax, kMin}))
      return false;
    return narrow || !IsArithmetic(node);
  }

  static bool IsArithmetic(const Node& node) {
    using enum ScalarOp;
    return IsAnyOf(node, {kAdd, kSub, kMul, kDiv, kRem, kMod, kFma});
  }

  // Elements that share their storage share their error.
  absl::StatusOr<Strided> WithErrors(const Strided& value, const Errors& errors, DType to) const {
    ASSIGN_OR_RETURN(Tensor changed, Allocate(to, value.storage.shape()));
    const Strided all = Strided::RowMajor(value.storage);
    const double sign = perturbation_.mirrored ? -1 : 1;
    ForEachRange(changed.size(), 4, [&](int64_t begin, int64_t end) {
      Cursor cursor(all, begin);
      std::array<double, kChunk> buffer;
      for (int64_t first = begin; first < end; first += kChunk) {
        const auto chunk = absl::MakeSpan(buffer).subspan(0, end - first);
        cursor.Read(chunk);
        for (size_t i = 0; i < chunk.size(); ++i) {
          double& x = chunk[i];
          if (x == 0 ||
              (errors.exact_in && Scalar::FromDouble(*errors.exact_in, x).ToDouble() == x))
            continue;
          const double error = sign * RandomError(errors.stream, first + static_cast<int64_t>(i));
          x = errors.in_subnormals && std::abs(x) < kLeastNormalF16
                  ? std::copysign(x + error * kSubnormalSpacingF16, x)
                  : x * (1 + error * errors.size);
        }
        Store(changed, first, chunk);
      }
    });
    return Strided{std::move(changed), value.axes, value.offset};
  }

  const Graph& graph_;
  const bool relaxed_;
  const Perturbation perturbation_;
  const std::vector<bool> sensitive_;
};

}  // namespace
}  // namespace cinn_like::reference

namespace cinn_like {

absl::StatusOr<NamedTensors> EvaluatePerturbed(const Graph& graph, const NamedTensors& inputs,
                                               Numerics numerics,
                                               const Perturbation& perturbation) {
  if (graph.notes().structure != nullptr) {
    return RunSteps(graph, inputs, [&](const Graph& part, const NamedTensors& given) {
      return EvaluatePerturbed(part, given, numerics, perturbation);
    });
  }
  return reference::EvaluateThrough(graph, inputs, numerics,
                                    reference::Perturber(graph, numerics, perturbation));
}

absl::StatusOr<std::optional<NodeId>> FirstOverflow(const Graph& graph, const NamedTensors& inputs,
                                                    Numerics numerics) {
  std::optional<NodeId> first;
  const auto watch = [&](NodeId id, const reference::Call& call, reference::RunCall run) {
    absl::StatusOr<reference::Strided> value = run(call);
    const DType type = graph[id].type.dtype;
    if (first || !value.ok() || !IsNarrowFloat(type) || call.operands.empty()) return value;
    const auto too_large = [&](double x) {
      return std::isinf(Scalar::FromDouble(type, x).ToDouble());
    };
    const auto has_infinity = [](const reference::Strided& operand) {
      return reference::AnyStored(operand, [](double x) { return std::isinf(x); });
    };
    if (reference::AnyStored(*value, too_large) &&
        std::ranges::none_of(call.operands, has_infinity))
      first = id;
    return value;
  };
  RETURN_IF_ERROR(reference::EvaluateThrough(graph, inputs, numerics, watch).status());
  return first;
}

}  // namespace cinn_like
