#include <algorithm>
#include "hlir/indexing.h"

#include "passes/analysis/dot_traits.h"
#include "passes/cuda/dots/dots.h"
#include "passes/cuda/dots/tensor_ops.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

using enum Axis;

class CallMatcher {
 public:
  CallMatcher(const Group& group, const std::vector<NodeId>& tensors)
      : group_(group), tensors_(tensors), shape_(*group.dot) {}

  std::optional<LibraryCall> Match() {
    const Stage& dot = group_.stages.front();
    const Stage& store = group_.stages.back();
    call_ = {.shape = shape_, .dtype = group_.terms[dot.right].dtype};
    const auto a = Operand(dot.value, kM, kK);
    const auto b = Operand(dot.right, kK, kN);
    const auto d = Matrix(store.node, store.position, kM, kN);
    if (!a || !b || !d || store.scatters() || !IsFloat(call_.dtype) ||
        shape_.packing != op::Dot::kUnpacked || group_.terms[store.value].dtype != call_.dtype)
      return std::nullopt;
    call_.a = *a;
    call_.b = *b;
    call_.d = *d;

    // The library rounds once, at the end.
    TermId value = store.value;
    if (group_.terms[value].map.op == ScalarOp::kCast) value = group_.terms[value].operands[0];
    return AddSummands(RemoveActivation(value)) && results_ == 1 ? std::optional(call_)
                                                                 : std::nullopt;
  }

 private:
  // The library's tanh is a fast one, which only a 16-bit result hides. Its ReLU is of no use: it
  // does not promise to keep a NaN.
  TermId RemoveActivation(TermId id) {
    const std::optional<TermId> argument =
        IsNarrowFloat(call_.dtype) ? ArgumentOfGeluTanh(group_, id) : std::nullopt;
    call_.gelu_tanh = argument.has_value();
    return argument.value_or(id);
  }

  bool AddSummands(TermId id) {
    const Term& term = group_.terms[id];
    if (term.kind == Term::kResult) return ++results_ == 1;
    if (term.kind == Term::kMap) {
      const bool keeps = term.map == op::Map{ScalarOp::kCast, ComputeType(call_.dtype)} ||
                         (term.map.to && !term.map.rounds()) ||
                         (term.map.op == ScalarOp::kCopy && term.operands.size() == 1);
      if (keeps) return AddSummands(term.operands[0]);
      return term.map.op == ScalarOp::kAdd && AddSummands(term.operands[0]) &&
             AddSummands(term.operands[1]);
    }
    if (!IsPlainLoad(term)) return false;
    const Expr offset = Substitution{{shape_.n_index(), 0}}(term.position);
    if (!call_.bias && offset.is_constant() && term.position == offset + shape_.n_index()) {
      call_.bias = {.tensor = PlaceOf(term.node), .offset = offset};
      return true;
    }
    if (call_.residual) return false;
    call_.residual = Matrix(term.node, term.position, kM, kN);
    return call_.residual.has_value();
  }

  bool IsPlainLoad(const Term& term) const {
    return term.kind == Term::kLoad && term.dtype == call_.dtype && term.guard == kNoTerm &&
           term.operands.empty();
  }

  std::optional<LibraryMatrix> Operand(TermId id, Axis rows, Axis columns) const {
    const Term& term = group_.terms[id];
    if (!IsPlainLoad(term)) return std::nullopt;
    if (auto plain = Matrix(term.node, term.position, rows, columns)) return plain;
    std::optional<LibraryMatrix> transposed = Matrix(term.node, term.position, columns, rows);
    if (transposed) transposed->transposed = true;
    return transposed;
  }

  std::optional<LibraryMatrix> Matrix(NodeId node, Expr position, Axis slow, Axis fast) const {
    const std::optional<StridedMatrix> strided = AsStrided(shape_, position, slow, fast);
    if (!strided || !ProvablyAtMost(shape_.ExtentOf(fast), strided->stride)) return std::nullopt;
    const Expr batch = shape_.batch_index();
    const Expr offset = Substitution{{batch, 0}}(strided->offset);
    const std::optional<Expr> step = StrideAlong(strided->offset, batch);
    if (!step || step->range().min < 0) return std::nullopt;
    return LibraryMatrix{PlaceOf(node), offset, strided->stride, *step};
  }

  int PlaceOf(NodeId node) const {
    return static_cast<int>(std::ranges::find(tensors_, node) - tensors_.begin());
  }

  const Group& group_;
  const std::vector<NodeId>& tensors_;
  const DotShape& shape_;
  LibraryCall call_;
  int results_ = 0;
};

// In microseconds, beyond those of the least kernel.
constexpr double kSetUp = 0.5;
// A tile's steps along k follow each other. The library splits a longer sum than this.
constexpr double kMicrosecondsPerTerm = 0.0006;
constexpr double kLongestSum = 4096;

// On one SM, in a microsecond. TF32 takes twice as long as 16 bits, and float64 as float32.
double PeakMultiplyAdds(const DotTraits& traits, const Gpu& target) {
  const double size = SizeOf(traits.dtype);
  return TensorOpFor(traits, target) != nullptr
             ? target.sm_tensor_rate * 2 / size
             : target.sm_instruction_rate * 4 / std::max(size, 4.0);
}

}  // namespace

std::optional<LibraryCall> MatchLibraryCall(const Group& group) {
  if (!group.dot || group.stages.size() != 2) return std::nullopt;
  return CallMatcher(group, TensorsOf(group)).Match();
}

double LibraryMicroseconds(const DotTraits& traits, const Gpu& target) {
  const DotShape& shape = traits.shape;
  const double k = TypicalCount(shape.k);
  // The library knows nothing of our margin.
  const int sms = target.sm_count + target.reserved_sms;
  const double compute = TypicalCount(shape.batch) * TypicalCount(shape.m) * TypicalCount(shape.n) *
                         k * static_cast<double>(traits.products.size()) /
                         (PeakMultiplyAdds(traits, target) * kPeakShare * sms);
  const double memory = traits.bytes / target.dram_bandwidth;
  return kLeastKernelMicroseconds + kSetUp + kMicrosecondsPerTerm * std::min(k, kLongestSum) +
         std::max(memory, compute) + kUnhiddenInMatmul * std::min(memory, compute);
}

}  // namespace cinn_like::cuda
